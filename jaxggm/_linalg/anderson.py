"""Anderson extrapolation of a fixed-point map, for the sweeps and for ADMM."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxggm._linalg.products import inner
from jaxggm._runtime.cpu_kernel import pin_row_major

RIDGE = 1e-5  # relative; keeps the weights finite when residuals are nearly dependent


class History(NamedTuple):
    """Recent images and residuals, in rings that are written in place.

    The `depth` that are in use run on from the slot `newest`. `gram` is in order of age.
    """

    images: Array
    residuals: Array
    gram: Array
    depth: Array
    newest: Array

    def cleared(self, when: Array) -> "History":
        """Forget the past where `when` holds, because the map has changed."""
        return self._replace(depth=jnp.where(when, 0, self.depth))


def empty_history(like: Array, length: int) -> History:
    """A history with room for `length` earlier steps."""
    blank = jnp.zeros_like(like, shape=(length, *like.shape))
    gram = jnp.zeros_like(like, shape=(length + 1,) * 2)
    zero = jnp.zeros_like(like, jnp.int32, ())
    return History(blank, blank, gram, zero, zero)


def extrapolate(
    history: History, image: Array, residual: Array, undo: Callable[[Array], Array] | None = None
) -> tuple[Array, History]:
    """The affine mix of this and earlier images whose mixed residual is smallest.

    If `undo` holds of the squared residual, it is the image before this one instead.
    """
    length = len(history.images)
    index = jnp.arange(length + 1)
    i = index[:, None]
    j = index[None, :]
    slots = index[:-1]
    overlaps = jnp.stack([inner(residual, other) for other in history.residuals])
    row = jnp.append(inner(residual, residual), overlaps[(history.newest + slots) % length])
    gram = jnp.where((i == 0) | (j == 0), row[i + j], history.gram[i - 1, j - 1])
    live = index <= history.depth
    system = jnp.where(live[i] & live[j], gram / row[0] * jnp.where(i == j, 1 + RIDGE, 1), i == j)
    weights = _solve_gram_system(system, live.astype(image.dtype))
    weights = weights / weights.sum()
    # A residual of exactly zero, as at a start that is already optimal, makes the system 0 / 0.
    weights = jnp.where(jnp.isfinite(weights).all(), weights, index == 0)
    weights = weights[1 + (slots - history.newest) % length]
    # Mixing differences leaves an entry exactly as it is when all images agree on it.
    mixed = image + sum(weights[k] * (history.images[k] - image) for k in range(length))
    if undo is not None:
        mixed = jnp.where(undo(row[0]), history.images[history.newest], mixed)
    # A ring that is written before it has been read would have to be copied.
    mixed, rings = lax.optimization_barrier((mixed, history[:2]))
    slot = (history.newest - 1) % length
    write = partial(lax.dynamic_update_index_in_dim, index=slot, axis=0)
    mixed, images, residuals = lax.optimization_barrier(
        (mixed, *pin_row_major(list(map(write, rings, (image, residual)))))
    )
    return mixed, History(images, residuals, gram, history.depth + 1, slot)


def _solve_gram_system(A: Array, b: Array) -> Array:
    """Gauss-Jordan elimination on a tiny definite system: one kernel, and it batches well."""
    rows = jnp.arange(len(b))[:, None]

    def eliminate(k: Array, M: Array) -> Array:
        pivot_row = M[k][None] / M[k, k]
        return jnp.where(rows == k, pivot_row, M - M[:, k][:, None] * pivot_row)

    return lax.fori_loop(0, len(b), eliminate, jnp.column_stack([A, b]))[:, -1]
