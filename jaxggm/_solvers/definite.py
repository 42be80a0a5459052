"""Proof that sparse matrices are positive definite, without a factorisation where that will do.

Write D for the diagonal of A. If `(|A| v) / (D v)` stays under 2 for some positive v, then A scaled
by v is diagonally dominant, and so definite. Power iteration finds the best v.
"""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from jaxggm._linalg.factorizations import is_positive_definite
from jaxggm._linalg.products import add_to_diagonal, diagonal, epsilon
from jaxggm._runtime.batched_loops import run_if_any
from jaxggm._runtime.cpu_kernel import compile_as_kernel, read
from jaxggm._runtime.device import by_platform
from jaxggm._solvers.row_kernels import multiply_absolute

ELIMINATE_TO = 48  # variables; up to here, a CPU takes longer to call LAPACK than to do the work
DOMINANCE_FROM = 300  # variables; a smaller factorisation costs less than the attempt
MAX_POWER_STEPS = 12


def is_definite(A: Array, by_row: bool, margin: float = 0.0) -> Array:
    """Whether each of the symmetric (K, p, p) matrices has every eigenvalue above `margin`."""

    def indefinite() -> Array:
        return ~is_positive_definite(add_to_diagonal(A, -margin) if margin else A)

    if A.shape[-1] <= ELIMINATE_TO:
        shifted = add_to_diagonal(A, -margin)
        return by_platform(shifted, cpu=_has_positive_pivots, default=is_positive_definite)
    if A.shape[-1] < DOMINANCE_FROM:
        return ~indefinite()
    doubtful = ~_is_dominant(A, by_row, margin)
    return ~run_if_any(doubtful, indefinite, doubtful)


def _has_positive_pivots(A: Array) -> Array:
    def eliminate(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        A, positive = state
        row = read(A, k, None)
        pivot = read(A, k, k)
        return A - row.mT * (row / pivot), positive & (pivot > 0).all()

    start = A, jnp.ones_like(A, bool, ())
    return compile_as_kernel(partial(lax.fori_loop, 0, jnp.int32(A.shape[-1]), eliminate))(start)[1]


def _is_dominant(A: Array, by_row: bool, margin: float) -> Array:
    d = diagonal(A)[..., None]
    limit = 2 * (1 - A.shape[-1] * epsilon(A)) - margin / d  # less the worst rounding of a sum

    def step(state: tuple) -> tuple:
        v, _, _, steps = state
        image = multiply_absolute(A, v, by_row) / d
        # Rayleigh's quotient is under the top eigenvalue, so it shows when there is no hope.
        hopeful = ((d * v * image).sum(1) < 2 * (d * v * v).sum(1)).all()
        return image, ((d > 0) & (v > 0) & (image < limit * v)).all(), hopeful, steps + 1

    zero = jnp.zeros_like(A, jnp.int32, ())
    start = lax.rsqrt(d), zero > 0, zero == 0, zero
    return lax.while_loop(lambda s: ~s[1] & s[2] & (s[3] < MAX_POWER_STEPS), step, start)[1]
