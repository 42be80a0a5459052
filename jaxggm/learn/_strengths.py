"""From free parameters to strengths that are positive and symmetric, by way of their logarithms."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxggm._linalg.products import on_diagonal, symmetrize
from jaxggm._runtime.tracing import to_device
from jaxggm._runtime.trees import STATIC, pytree
from jaxggm.penalties import Slope


@pytree
@dataclass(frozen=True)
class Static:
    """A leaf of the parameters that is not a number, held as part of their structure."""

    leaf: Any = field(metadata=STATIC)


def as_arrays(tree: Any) -> Any:
    """A pytree of JAX arrays, in which nested lists are arrays and Python numbers are floats.

    Any other leaf, such as a network's activation function, becomes a `Static` node.
    """

    def is_numbers(x: Any) -> bool:
        return isinstance(x, list) and all(isinstance(v, int | float) for v in jax.tree.leaves(x))

    def as_array(x: Any) -> Array | Static:
        if callable(x) or isinstance(x, bool | str):
            return Static(x)
        return to_device(np.asarray(x, float if isinstance(x, int) else None))

    return jax.tree.map(as_array, tree, is_leaf=is_numbers)


def restore_static_leaves(tree: Any) -> Any:
    """Return the pytree with each `Static` node replaced by the leaf that it stands for."""

    def is_static(x: Any) -> bool:
        return isinstance(x, Static)

    return jax.tree.map(lambda x: x.leaf if is_static(x) else x, tree, is_leaf=is_static)


def _is_float(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)


def _is_square(x: Array) -> bool:
    return x.ndim >= 2 and x.shape[-1] == x.shape[-2]


def positive(logs: Any) -> Any:
    """The strengths that `minimize` makes of a pytree of log strengths.

    Square matrices are symmetrised first. `inf` stays a forced zero, `-inf` becomes no penalty,
    and integer arrays, such as the groups of a `Block`, are left alone. The strengths of a
    `Slope` are sorted, since they must never rise.

    >>> positive(jnp.array([[-jnp.inf, 1.0], [-1.0, jnp.inf]])).tolist()
    [[0.0, 1.0], [1.0, inf]]
    """

    def strength(x: Any) -> Any:
        if type(x) is Slope:
            return Slope(jnp.sort(strength(x.lams), descending=True))
        x = jnp.asarray(x)
        if not _is_float(x):
            return x
        x = symmetrize(x) if _is_square(x) else x
        fixed = jnp.isinf(x)
        return jnp.where(fixed, lax.stop_gradient(jnp.exp(x)), jnp.exp(jnp.where(fixed, 0, x)))

    return jax.tree.map(strength, logs, is_leaf=lambda x: type(x) is Slope)


def mean_level(logs: Any) -> Array:
    """The mean, over the leaves, of each one's mean finite log strength off the diagonal."""
    means = []
    for x in filter(_is_float, map(jnp.asarray, jax.tree.leaves(logs))):
        counted = jnp.isfinite(x) & (~on_diagonal(x) if _is_square(x) else True)
        means.append(jnp.where(counted, x, 0).sum() / jnp.maximum(counted.sum(), 1))
    return jnp.stack(means).mean()


def multiples_of(start: Any) -> tuple[Partial, Any]:
    """A log penalty that is `log(start) + params`, and the parameters at which it gives `start`."""
    start = jax.device_get(start)
    for path, leaf in jax.tree.leaves_with_path(start):
        if not (leaf >= 0).all():
            raise ValueError(
                f"start{jax.tree_util.keystr(path)} holds strengths, which must not be NaN or "
                "negative. For parameters of either sign, give log_penalty."
            )
    if not any(((x > 0) & (x < np.inf)).any() for x in jax.tree.leaves(start) if _is_float(x)):
        raise ValueError("start needs a positive, finite float: zeros and infinities stay fixed.")
    with np.errstate(divide="ignore"):
        logs = jax.tree.map(lambda x: np.log(x) if _is_float(x) else x, start)
    zeros = jax.tree.map(lambda x: 0.0 * np.zeros_like(x), start)
    return to_device((Partial(_shifted, logs), zeros))


def _shifted(logs: Any, params: Any) -> Any:
    return jax.tree.map(lambda x, shift: x + shift if _is_float(x) else x, logs, params)
