"""The loops over fits: in Python when every value can be seen, and compiled otherwise.

A Python loop lets each step screen, skip work, finish in float64 and show progress. A step is a
`Partial`, so that what it closes over can be seen too.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxggm._runtime.device import on_cpu
from jaxggm._runtime.progress import ProgressBar
from jaxggm._runtime.tracing import (
    Numbers,
    Scalar,
    disable_nan_checks,
    get_array_namespace,
    is_eager,
    mark_device_varying,
    to_host,
)


def scan[State](
    step: Partial,
    state: State,
    points: Any,
    order: Numbers | None = None,
    *,
    progress: bool = False,
) -> tuple[State, Any]:
    """`lax.scan(step, state, points)`, visiting points in `order` but stacking them as given."""
    if not is_eager(step, state, points, order):
        state = mark_device_varying((step, state, points), state)
        if order is None:
            return _scan_traced(step, state, points)
        state, results = _scan_traced(
            step, state, jax.tree.map(lambda x: jnp.asarray(x)[order], points)
        )
        return state, jax.tree.map(lambda y: y[jnp.argsort(order)], results)

    points = to_host(points) if on_cpu() else points
    results = None
    length = len(jax.tree.leaves(points)[0])
    visits = range(length) if order is None else np.asarray(order).tolist()
    for i in ProgressBar(visits) if progress else visits:
        state, result = step(state, jax.tree.map(lambda x, i=i: x[i], points))
        results = store_results(results, i, result, length)
    return state, results


def _scan_traced(step: Callable[..., Any], state: Any, points: Any) -> tuple[Any, Any]:
    """`lax.scan`, with the derivative rules of its steps kept for a second derivative.

    In reverse mode, older JAX drops them as it hoists constants out of the loop. It does not look
    inside a branch that depends on the step, so there each step is one that is always taken.
    """
    if jax.__version_info__ >= (0, 12, 2):
        return lax.scan(step, state, points)
    taken = jax.jit(lambda state, point: step(state, point))

    def never(*arguments: Any) -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(taken, *arguments))

    always = np.ones(len(jax.tree.leaves(points)[0]), bool)
    return lax.scan(lambda s, x: lax.cond(x[0], taken, never, s, x[1]), state, (always, points))


def map_sequentially(fn: Callable[[Any], Any], xs: Any) -> Any:
    """`lax.map`, on the same terms."""
    return _scan_traced(lambda _, x: (None, fn(x)), None, xs)[1]


def while_loop[State](
    should_continue: Callable[[State], Scalar],
    step: Partial,
    state: State,
    *,
    total: int | None = None,
) -> State:
    """`lax.while_loop`, with a progress bar if a `total` is expected."""
    if not is_eager(step, state):
        return lax.while_loop(should_continue, step, mark_device_varying((step, state), state))
    with ProgressBar(total=total, disable=total is None) as bar:
        while should_continue(state):
            state = step(state)
            bar.total = total and max(bar.total, bar.n + 1)
            bar.update()
        bar.total = total and bar.n
    return state


@disable_nan_checks()  # a failed fit holds NaN
def store_results[Tree](results: Tree | None, index: ArrayLike, values: Tree, length: int) -> Tree:
    """Write values into stacked results in place, so that they are in memory only once.

    Args:
        results: The stack, which is consumed; or None to allocate one, where `values` is.
        index: One index, or a vector of them with one for each element of `values`.
            Indices that are not below `length` mark padding, which is dropped.
        values: One result, or a stack of them.
        length: The length of the stack.
    """
    index_ndim = np.ndim(index)
    if get_array_namespace(*jax.tree.leaves((values, results))) is jnp:
        results = _allocate_results(values, length, index_ndim) if results is None else results
        return _write_results(results, index, values)
    if results is None:
        results = jax.tree.map(
            lambda y: np.empty((length, *np.shape(y)[index_ndim:]), np.result_type(y)), values
        )
    if index_ndim:
        is_kept = np.asarray(index) < length
        # Padding is usually at the end, where a slice drops it without a copy.
        kept = slice(is_kept.sum()) if is_kept[: is_kept.sum()].all() else is_kept
        index, values = jax.tree.map(itemgetter(kept), (np.asarray(index), values))
    jax.tree.map(lambda stack, y: stack.__setitem__(index, y), results, values)
    return results


@partial(jax.jit, static_argnums=(1, 2))
def _allocate_results[Tree](values: Tree, length: int, index_ndim: int) -> Tree:
    return jax.tree.map(lambda y: jnp.zeros((length, *y.shape[index_ndim:]), y.dtype), values)


@partial(jax.jit, donate_argnums=0)
def _write_results[Tree](results: Tree, index: ArrayLike, values: Tree) -> Tree:
    return jax.tree.map(
        lambda stack, y: stack.at[index].set(jnp.asarray(y, stack.dtype), mode="drop"),
        results,
        values,
    )
