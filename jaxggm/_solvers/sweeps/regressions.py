"""What all kinds of sweep share: a graph seen as p regressions, and where they start.

The classical algorithm regresses one variable on the rest, given the covariance W. The fitted
covariances, which are dual feasible, replace that variable's row of W. The fixed point is optimal.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxggm._linalg.products import diagonal, epsilon, inner, on_diagonal, over_classes
from jaxggm._solvers.certificate import StallCounter
from jaxggm._solvers.definite import is_definite
from jaxggm._solvers.problem import PrimalDual, Problem

# Sweeps without progress that make a stall; a third of all so far, if that is more.
MAX_STALLED_SWEEPS = 12
FIRST_DIAGONAL_SHIFT = 0.3  # on a unit diagonal; enough to make the first regressions easy
MAX_STARTS = 20  # the shift doubles at each, and ends above the norm of any correlation matrix
MARGIN = 84  # epsilons: the smallest eigenvalue of a usable start
MIN_NOISE_FRACTION = 0.3  # the least share of its noise that one step leaves a variable
FUSED_ASCENTS = 8  # in a sweep; with one, a fused diagonal takes three times the sweeps
FIRST_RATE, RATES = 0.5, (0.01, 1)  # of a `Scale`
LAG_LEFT = (-1, 0.2)  # a rate may halve at once, but grows slowly, since W moves the lag too


class Scale(NamedTuple):
    """Each variable's noise, followed with a lag. For a norm, it is relative to the classes' mean.

    Where coefficients are fused, a larger scale explains more and so leaves less noise. Full steps
    would then overshoot for ever, so each variable finds its own rate by the secant rule.
    """

    value: Array
    lag: Array
    rate: Array

    def follow(self, problem: Problem, noise: Array) -> "Scale":
        """Take one step towards this noise."""
        lag = _compute_scale(problem, noise) - self.value
        left = over_classes(lag * self.lag) / (over_classes(self.lag**2) + epsilon(lag) ** 2)
        rate = (self.rate / (1 - left.clip(*LAG_LEFT))[None]).clip(*RATES)
        return Scale(self.value + rate * lag, lag, rate)


class Regressions(NamedTuple):
    """Row i of B regresses variable i on the others, so that the precision is `(I - B) / noise`.

    The penalty ties the classes' precisions together, so it applies to `B / scale`.
    """

    W: Array
    B: Array
    noise: Array  # the unexplained variances, as columns
    scale: Scale


class SweepLimits(NamedTuple):
    """Sweeps end at an estimate under `target` or at `limit` steps; or pause at `segment_end`."""

    target: Array
    limit: Array
    segment_end: Array
    start_step: Array  # the steps at the start, after which there is at least one more


class SweepState(NamedTuple):
    """The state between two sweeps."""

    fit: Regressions
    kernel_state: Any  # whatever else one kind of sweep keeps
    residual: Array
    estimate: Array  # roughly the error, for free
    stall_counter: StallCounter
    steps: Array

    def can_continue(self, limit: Array) -> Array:
        """Whether another sweep is allowed, and may help."""
        stalled = self.stall_counter.stalled_step_count >= jnp.maximum(
            MAX_STALLED_SWEEPS, self.steps // 3
        )
        return (self.steps < limit) & ~stalled & jnp.isfinite(self.residual)

    def is_above_target(self, limits: SweepLimits) -> Array:
        """Whether to sweep again before a certificate."""
        return self.can_continue(limits.limit) & (self.estimate > limits.target)

    def is_due(self, limits: SweepLimits) -> Array:
        """Whether to sweep now: once, and then while that is wanted and no pause has come."""
        first = self.can_continue(limits.limit) & (self.steps == limits.start_step)
        return first | (self.is_above_target(limits) & (self.steps < limits.segment_end))

    def until(
        self, sweep: Callable[["SweepState"], "SweepState"], limits: SweepLimits
    ) -> "SweepState":
        """Sweep while that is due."""
        return lax.while_loop(lambda state: state.is_due(limits), sweep, self)


def project(problem: Problem, G: Array, size: Array | None = None) -> Array:
    """The nearest feasible `W - S`, by Moreau's identity; or the dual's prox for a step's `size`.

    For a norm those are the same.
    """
    if not problem.penalty.squared:
        return G - problem.penalty.prox(problem.w * G, 1.0) / problem.w
    size = jnp.full_like(G[:1], epsilon(G)) if size is None else size
    return G - size * problem.penalty.prox(problem.w * G / size, 1 / size[0]) / problem.w


def update_diagonal(own: Problem, variances: Array, noise: Array) -> Array:
    """Dual ascent for diagonal entries of W, given the problem's values there and their noise."""

    def step(_: Array, new: Array) -> Array:
        left = jnp.maximum(noise + new - variances, MIN_NOISE_FRACTION * noise)
        size = over_classes(own.w * left**2, jnp.minimum)[None]
        return own.S + project(own, new - own.S + size / (own.w * left), size)

    return lax.fori_loop(0, FUSED_ASCENTS if own.penalty.always_on_diagonal else 1, step, variances)


def _compute_scale(problem: Problem, noise: Array) -> Array:
    return noise if problem.penalty.squared else noise * len(noise) / over_classes(noise)[None]


def init_sweep_state(problem: Problem, guess: PrimalDual, by_row: bool) -> tuple[SweepState, Array]:
    """Make a guess feasible and definite: clip it, else shrink it towards S, else add a shift.

    Also returns that shift, by which the diagonal of W exceeds a feasible one.
    """
    S = problem.S
    G = guess.U / problem.w
    eye = on_diagonal(S)
    p = S.shape[-1]
    zero = jnp.zeros_like(S, shape=())
    clipped = project(problem, G)

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        n = carry[2]
        shrink = jnp.where(eye | (G == 0), 1, project(problem, G) / G).min().clip(0)
        diagonal_shift = jnp.where(n < 1, 0, FIRST_DIAGONAL_SHIFT * 2 ** (n - 1))
        return (
            S + jnp.where(eye, project(problem, G) + diagonal_shift, shrink * G),
            diagonal_shift,
            n + 1,
        )

    W, diagonal_shift, _ = lax.while_loop(
        lambda c: (c[2] < MAX_STARTS) & ~is_definite(c[0], by_row, MARGIN * epsilon(S)),
        attempt,
        (S + clipped, zero, zero),
    )
    moved = W - S - G
    noise = 1 / diagonal(guess.Z)[..., None]
    residual = jnp.sqrt(inner(moved, moved) / p).clip(1e-3, 0.5) * p**0.5
    scale = Scale(_compute_scale(problem, noise), 0 * noise, 0 * noise[:1] + FIRST_RATE)
    fit = Regressions(W, jnp.where(eye, 0, -guess.Z * noise), noise, scale)
    count = zero.astype(jnp.int32)
    return SweepState(
        fit, None, residual, zero + jnp.inf, StallCounter(zero + jnp.inf, count), count
    ), diagonal_shift
