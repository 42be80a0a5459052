"""Telling an eager call, which can look at values, from one under a transformation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxggm._runtime.device import is_staging, on_cpu

Numbers = Array | np.ndarray
type Scalar = Numbers | np.number | np.bool_ | float  # one number or flag, on the host or traced


def is_traced(*trees: object) -> bool:
    """Whether any leaf is a tracer, so that its value cannot be looked at."""
    return _has_leaf_of_type(trees, jax.core.Tracer)


def _has_leaf_of_type(trees: object, kind: type) -> bool:
    one_of_each = {type(leaf): leaf for leaf in jax.tree.leaves(trees)}
    return any(isinstance(leaf, kind) for leaf in one_of_each.values())


def is_eager(*trees: object) -> bool:
    """Whether a computation on these would give concrete results, with no `jit` around it."""
    return not (is_staging() or is_traced(trees))


def choose_array_namespace(*trees: object) -> Any:
    """Return where to do bookkeeping: JAX if it is traced or on an accelerator, or else NumPy.

    NumPy saves a compile for each operation, so on a CPU it takes concrete JAX arrays too.
    """
    return jnp if _has_leaf_of_type(trees, jax.core.Tracer if on_cpu() else Array) else np


def get_array_namespace(*arrays: Any) -> Any:
    """Return JAX if any of these is a JAX array, or else NumPy, so that results keep the type."""
    return jnp if any(isinstance(A, Array) for A in arrays) else np


def to_host[Tree](tree: Tree) -> Tree:
    """The tree in NumPy, if it is concrete."""
    return tree if is_traced(tree) else jax.tree.map(np.asarray, tree)


def to_device(tree: Any) -> Any:
    """The tree in JAX's arrays, as results are given.

    A tracer is left alone: its `device_put` has broken the gradient of a loop before it.
    """
    if not is_traced(tree):
        return jax.device_put(tree)
    return jax.tree.map(lambda x: x if is_traced(x) else jax.device_put(x), tree)


def move_small_arrays_to_host[Tree](tree: Tree) -> Tree:
    """`to_host`, except that an accelerator is given the matrices, or keeps them."""

    def placed(x: Any) -> Any:
        if not isinstance(x, Numbers):
            return x
        return np.asarray(x) if x.ndim < 2 or on_cpu() else jnp.asarray(x)

    return tree if is_traced(tree) else jax.tree.map(placed, tree)


def stop_gradient[Tree](tree: Tree) -> Tree:
    """The tree with no derivative."""
    return lax.stop_gradient(tree) if is_traced(tree) else tree


def is_concretely_true(condition: Scalar) -> bool:
    """Whether a condition can be seen to hold anywhere. Under a trace nothing can."""
    return not is_traced(condition) and bool(np.any(condition))


def has_non_finite(x: Numbers) -> bool:
    """Return whether x is concrete, and holds NaN or an infinity."""
    return not is_traced(x) and not np.isfinite(np.asarray(x)).all()


def set_at_index(A: Any, index: Any, values: Any) -> Any:
    """A copy of A with `values` at `index`."""
    if is_traced(A, index, values):
        return jnp.asarray(A).at[index].set(values)
    A = np.array(A)
    A[index] = values
    return A


def broadcast_tree[Tree](tree: Tree, count: int) -> Tree:
    """Return `count` copies of each leaf, along a new leading axis."""
    return jax.tree.map(
        lambda x: choose_array_namespace(x).broadcast_to(x, (count, *np.shape(x))), tree
    )


def select_tree[Tree](condition: Scalar, new: Tree, old: Tree) -> Tree:
    """One of two pytrees, by a scalar condition."""
    if is_traced(condition):
        return jax.tree.map(lambda a, b: jnp.where(condition, a, b), new, old)
    return new if condition else old


def run_if[Tree](condition: Scalar, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`compute()` if the condition holds. Under `vmap` it is computed in any case."""
    if is_traced(condition):
        return lax.cond(condition, compute, lambda: otherwise)
    return compute() if condition else otherwise


def mark_device_varying[State](inputs: object, state: State) -> State:
    """A state that varies by device if any input does, as a loop's must under `shard_map`."""
    zero: Any = sum(jnp.zeros_like(leaf, jnp.int32, ()) for leaf in jax.tree.leaves(inputs))
    return jax.tree.map(lambda x: x + jnp.asarray(zero, jnp.result_type(x)), state)


def disable_nan_checks() -> Any:
    """A context in which NaN marks what is absent, and so is hidden from `jax_debug_nans`."""
    return jax.debug_nans(False)


def get_working_dtype(x: Numbers) -> np.dtype:
    """The dtype in which JAX will compute on x."""
    return np.dtype(jax.dtypes.canonicalize_dtype(x.dtype))


def cast_like(x: Numbers, S: Numbers) -> Numbers:
    """x in the dtype of S, which on the host may be finer than that in which JAX computes."""
    dtype = get_working_dtype(S) if isinstance(x, Array) else S.dtype
    return x if x.dtype == dtype else x.astype(dtype)


def get_static_count(count: Numbers | np.integer, upper_bound: int) -> int:
    """Return a count for use in a shape: its value, or `upper_bound` if it is traced."""
    return upper_bound if is_traced(count) else int(count)


def has_only_concrete_numbers(tree: object) -> bool:
    """Return whether every leaf is a number or an array that can be printed."""
    leaves = jax.tree.leaves(tree)
    types = Array | np.ndarray | np.generic | int | float
    return not is_traced(leaves) and all(isinstance(leaf, types) for leaf in leaves)
