"""The bound on a candidate's error, which alone decides whether a fit has converged.

Let U be a subgradient of the penalty at T, and `W = S + U / w`. If W were the inverse of T, the
pair would be optimal. With `E = T W - I`, the miss has size `delta^2 = sum_k w_k tr(E_k^2) / min w`
in the local norm of the log determinant, and self-concordance bounds the distance from T to the
optimum, in that norm, by `delta / (1 - delta)`. The top eigenvalue of T converts it to the
Frobenius norm. Unlike the duality gap, none of this cancels to noise in float32.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxggm._linalg.products import diagonal, epsilon
from jaxggm._solvers.problem import PrimalDual, Problem
from jaxggm._solvers.row_kernels import RowView, multiply_absolute, scan_rows

FLOOR_LIMIT = 1e-2  # the largest bound that counts as converged at a rounding floor
FLOOR_WIDTH = 4  # rounding holds delta below this many times the noise level, in measurements
FLOOR_PROMISE = 1e-3  # the true error that a fit at its floor is to stay under
# So rounding S may be expected to cause this much, as it does at a condition number near 7e3. The
# true error can be over twice that expectation.
MAX_ROUNDING_ERROR_AT_FLOOR = 4.2e-4
POWER_STEPS = 3
MIN_REDUCTION_FACTOR = 0.9  # a smaller gain than this may be rounding
INPUT_NOISE = 0.5  # the share of the noise level that stands for rounding S and its units
WORST_NOISE = 7  # times its largest term: where a few entries dominate, errors do not average out


class Status(IntEnum):
    """How a fit ended. The first two count as converged."""

    CONVERGED = 0
    AT_FLOOR = 1
    NOT_CONVERGED = 2
    NO_SOLUTION = 3
    INVALID_INPUT = 4


def select_status(
    *,
    is_invalid: ArrayLike = False,
    has_no_solution: ArrayLike = False,
    is_converged: Array,
    is_at_floor: Array,
) -> Array:
    """Return the status of the first condition that holds, or else `NOT_CONVERGED`."""
    status = jnp.where(is_at_floor, Status.AT_FLOOR, Status.NOT_CONVERGED)
    status = jnp.where(is_converged, Status.CONVERGED, status)
    status = jnp.where(has_no_solution, Status.NO_SOLUTION, status)
    return jnp.where(is_invalid, Status.INVALID_INPUT, status).astype(jnp.int32)


class StoppingCriteria(NamedTuple):
    """When to stop."""

    tol: Any
    max_steps: Any
    accept_floor: Any  # whether a stall at the rounding floor counts as converged
    resolution: Any  # the epsilon of the dtype in which S was given, or is held if that is coarser


class CertifiedIterate(NamedTuple):
    """A pair with its certificate. The bound holds only if the precision is positive definite."""

    pair: PrimalDual
    delta: Array
    error: Array
    near_floor: Array  # rounding alone could explain delta
    at_floor: Array  # and the pair is accurate enough to count as converged there


class SolverResult(NamedTuple):
    """A solver's best candidate, whether it proved that there is no solution, and its steps."""

    best: CertifiedIterate
    no_solution: Any
    steps: Array


class StallCounter(NamedTuple):
    """The lowest value that a measure of error has reached, and the steps since it last fell."""

    lowest: Array
    stalled_step_count: Array

    def update(self, value: Array, reset: Array | bool = False) -> "StallCounter":
        """Record one more step; `reset` forgets the earlier ones."""
        better = reset | (value < MIN_REDUCTION_FACTOR * self.lowest)
        return StallCounter(
            jnp.where(better, value, self.lowest), jnp.where(better, 0, self.stalled_step_count + 1)
        )


def certify(problem: Problem, pair: PrimalDual, by_row: bool = False) -> CertifiedIterate:
    """Bound the relative Frobenius error of a pair's precision, at the cost of one product."""
    T = problem.sum_parts(pair.Z)
    p = pair.Z.shape[-1]
    weight = problem.w / problem.w.min()
    eps = epsilon(T)
    sizes = jnp.abs(diagonal(T))[..., None]

    def covariances(view: RowView) -> Array:
        return problem._replace(S=view.of(problem.S)).covariances(view.of(pair.U))

    def squares(view: RowView) -> tuple[Array, Array]:
        """Those of W, and of W on the support."""
        whole = covariances(view)[: len(T)] ** 2
        return whole, jnp.where(view.of(T) != 0, whole, 0)

    def first(view: RowView, E: Array) -> tuple[Array, Any]:
        rows = view.of(T)
        offset = view.offset
        residual = view.times(rows, covariances) - (offset == 0)
        E = view.into(E, residual)  # only the rows so far, so each pair is taken below the diagonal
        products = jnp.where(offset > 0, 0, (1 - jnp.sign(offset)) * residual * view.mirrored(E))
        return E, (products, rows**2, jnp.abs(rows), [A * view.of(sizes) for A in squares(view)])

    products, lengths, v, input_sensitivity = scan_rows(first, jnp.zeros_like(pair.U), p, by_row)[1]
    delta = jnp.sqrt(jnp.abs((weight * products).sum()))
    # Relative changes of eps in W move delta by about `noise`. Those in S matter only on the
    # support: elsewhere the subgradient absorbs them.
    noise, input_sensitivity = (
        eps * jnp.sqrt((weight * sizes * sums.mT).sum()) for sums in input_sensitivity
    )
    variances = diagonal(problem.S) + diagonal(pair.U)[: len(T)] / problem.w[..., 0]
    largest = eps * (jnp.sqrt(weight) * sizes * variances[..., None]).max()
    total = delta + INPUT_NOISE * input_sensitivity + WORST_NOISE * largest

    # For any positive v, `max (|T| v) / v` bounds the top eigenvalue.
    v, image = lax.fori_loop(
        0, POWER_STEPS, lambda _, vs: (vs[1], multiply_absolute(T, vs[1], by_row)), (v.mT, v.mT)
    )
    bound = total * jnp.minimum(1, (image / v).max() / jnp.sqrt(lengths.sum()))
    # Taking off `bound` as well makes the error relative to the optimum's norm instead of T's.
    error = jnp.where(total + bound < 1, bound / (1 - total - bound) + 2 * eps, jnp.inf)
    delta = jnp.where(jnp.isnan(delta), jnp.inf, delta)
    near_floor = (delta <= FLOOR_WIDTH * noise) & jnp.isfinite(error)

    rounding_error = scan_rows(
        lambda view, _: (_, squares(view)[1] * view.of(lengths.mT)), None, p, by_row
    )[1]
    rounding_error = eps * jnp.sqrt((lengths * rounding_error).sum() / lengths.sum())
    at_floor = near_floor & (error < FLOOR_LIMIT) & (rounding_error < MAX_ROUNDING_ERROR_AT_FLOOR)
    return CertifiedIterate(pair, delta, error, near_floor, at_floor)


def make_uncertified_iterate(pair: PrimalDual) -> CertifiedIterate:
    """A pair about which nothing is known yet."""
    unknown = jnp.full_like(pair.Z, jnp.inf, shape=())
    return CertifiedIterate(pair, unknown, unknown, unknown < 0, unknown < 0)


def select_better_iterate(new: CertifiedIterate, old: CertifiedIterate) -> CertifiedIterate:
    """The candidate with the smaller bound, or the new one while neither has any."""
    keep = (old.error < new.error) | jnp.isinf(new.delta)
    return jax.tree.map(lambda a, b: jnp.where(keep, b, a), new, old)


def tighten_tolerance(estimate: Array, error: Array, tol: Array) -> Array:
    """The next target for a cheap estimate, which stood at `estimate` when the error was known."""
    return estimate * jnp.clip(0.8 * tol / error, 0.02, 0.7)
