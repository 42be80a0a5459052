"""Concave penalties, by reweighted l1.

A concave penalty lies below its tangent, which is a weighted l1 penalty. So a graphical lasso
with the slopes at the current estimate as its strengths can only lower the objective.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxggm._estimators.glasso import make_l1_problem, make_unit_problem
from jaxggm._execution.executor import raise_if_failed, solve_problem
from jaxggm._execution.options import Options
from jaxggm._execution.retry import Fallbacks, limit_fallbacks, retry_in_float64
from jaxggm._execution.traced_fit import WarmStart, make_cold_start, make_warm_start
from jaxggm._inputs.matrices import read_matrix
from jaxggm._inputs.types import GraphLike, MatrixLike
from jaxggm._linalg.products import diagonal, epsilon, on_diagonal, outer
from jaxggm._results.failures import FailureContext
from jaxggm._results.fit import Fit, mask_failed_fit
from jaxggm._runtime.arguments import read_count
from jaxggm._runtime.compiling import jit_if_traced
from jaxggm._runtime.control_flow import while_loop
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.tracing import Numbers, stop_gradient, to_device
from jaxggm._runtime.trees import STATIC, list_node_classes, pytree
from jaxggm._solvers.certificate import StallCounter, Status, StoppingCriteria, select_status
from jaxggm._solvers.distance import norm, within_floor
from jaxggm._solvers.stationary import StationaryPoint, make_stationary_point
from jaxggm.penalties import L1

MAX_ROUNDS = 2000  # rounds converge linearly, and the late ones take a sweep or two each
SLOPE_ROUNDING = 100  # a slope that should vanish may be negative by this many roundings
INNER_TOL_FRACTION = 0.3  # of `tol`, for each l1 problem
# A round that moves less has settled on its point, and Newton's step may be tried.
MAX_SETTLED_CHANGE = 3e-3
MAX_STALLED_ROUNDS = 8  # rounds at the rounding floor without progress
FAILURE_CONTEXT = FailureContext(
    suggestion="raise lam or max_rounds, and check that the penalty is concave",
    causes={
        Status.NOT_CONVERGED: "The rounds of reweighting did not reach a stationary point.",
        Status.INVALID_INPUT: "The penalty's slopes must be symmetric, and not NaN or negative.",
    },
)


@run_on_input_device
def reweighted_glasso(
    S: MatrixLike,
    penalty: Callable[[Array], Array],
    *,
    zeros: GraphLike | None = None,
    max_rounds: int = MAX_ROUNDS,
    init: Fit | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    strict: bool = True,
) -> Fit:
    """A stationary point of `tr(S T) - log det T + sum_{i!=j} penalty(|T|)_ij`.

    The problem is not convex, so the point need not be the global minimum.

    Args:
        S: A (p, p) covariance or correlation matrix.
        penalty: A concave, non-decreasing function, applied entry by entry to a (p, p) matrix of
            sizes. Its slopes come from autodiff, and derivatives reach whatever it closes over.
            To change its parameters without recompiling, wrap it in `jax.tree_util.Partial`.
        max_rounds: The most l1 problems to solve. Rounds end within `tol` of the point.
        init: The fit at which to take the first slopes, which may change the point reached. The
            default is the empty graph, so that the first round is an ordinary graphical lasso.

    Other arguments are those of `glasso`; `max_steps` applies to each round.

    >>> fit = reweighted_glasso([[1.0, 0.6], [0.6, 1.0]], lambda size: 0.1 * jnp.log1p(size))
    >>> round(float(fit.covariance[0, 1]), 2)
    0.54
    """
    if not callable(penalty):
        raise ValueError(f"penalty must be a function of the sizes |T_ij|, not {penalty!r}.")
    max_rounds = read_count(max_rounds, "max_rounds", 2)
    matrix = read_matrix(S, zeros, init)
    unit = make_unit_problem(matrix, None, zeros)
    options = Options(init, tol, max_steps, strict)
    S = matrix.S
    start = options.read_warm_start(unit, matrix.names) or make_cold_start(unit)
    penalty = Partial(penalty) if jax.tree_util.all_leaves([penalty]) else penalty
    task = _Task(S, penalty, unit.penalty.lam == np.inf, list_node_classes(penalty))
    criteria = options.make_criteria(S)
    arguments = task, start, max_rounds
    # The first slopes are traced if anything that the penalty closes over is.
    reweight = jit_if_traced(_reweight, _init_round(task, start).weights, criteria)
    fit = retry_in_float64(reweight(criteria, *arguments), criteria, S.dtype, _reweight, *arguments)
    raise_if_failed(fit, criteria, strict, FAILURE_CONTEXT)
    return matrix.label(to_device(mask_failed_fit(fit, strict)))


def compute_entry_units(S: Array) -> Array:
    """`sqrt(S_ii S_jj)`: what takes each entry of S and of its inverse to unit variances."""
    return outer(jnp.sqrt(diagonal(S)))


def _compute_slopes(penalty: Callable[[Array], Array], sizes: Array) -> Array:
    slopes = jax.grad(lambda sizes: penalty(sizes).sum())(sizes)
    return jnp.where(on_diagonal(sizes), 0, slopes)


@pytree
@dataclass(frozen=True)
class _Task:
    S: Any
    penalty: Any
    is_forced_zero: Numbers
    classes: tuple[type, ...] = field(metadata=STATIC)

    def weights_at(self, sizes: Array) -> Array:
        slopes, units = lax.stop_gradient(
            (_compute_slopes(self.penalty, sizes), compute_entry_units(self.S))
        )
        slopes = jnp.where(
            slopes < -SLOPE_ROUNDING * epsilon(units) * units, slopes, slopes.clip(0)
        )
        return jnp.where(self.is_forced_zero, jnp.inf, slopes)

    def point(self, fit: Fit, weights: Array, solved: Array) -> StationaryPoint:
        slopes = partial(_compute_slopes, self.penalty)
        return make_stationary_point(self.S, slopes, fit.precision, fit.covariance, weights, solved)


class _Round(NamedTuple):
    fit: Fit  # of the last l1 problem
    start: WarmStart
    weights: Array  # for the next
    error: Array  # the distance to the stationary point
    stall_counter: StallCounter
    number: Array


@jax.jit
def _init_round(task: _Task, start: WarmStart) -> _Round:
    # A penalty with an infinite slope at zero would never let an edge in. There the first slope
    # is taken at the size that the entry has, to first order, in the inverse of S.
    S, start = lax.stop_gradient((task.S, start))
    units = compute_entry_units(S)
    weights = task.weights_at(jnp.where(start.usable, jnp.abs(start.Z[0]), 0).astype(S.dtype))
    weights = jnp.where(jnp.isinf(weights), task.weights_at(jnp.abs(S) / units / units), weights)
    start = WarmStart(start.Z.astype(S.dtype), start.W.astype(S.dtype), start.usable)
    zero = jnp.zeros((), S.dtype)
    count = jnp.int32(0)
    blank = jnp.zeros_like(S)
    fit = Fit(blank, blank, zero, count, count)
    far = zero + jnp.inf
    return _Round(fit, start, weights, far, StallCounter(far, count), count)


@jax.jit
def _advance_round(task: _Task, last: _Round, fit: Fit) -> _Round:
    T = fit.precision
    units = compute_entry_units(task.S)
    change = norm((T - last.fit.precision) * units) / norm(T * units)
    weights = task.weights_at(jnp.abs(T))
    distance, guess = lax.cond(
        change < MAX_SETTLED_CHANGE,
        lambda: task.point(fit, weights, fit.converged).distance(),
        lambda: (change + jnp.inf, T),
    )
    # An edge that the new slopes would let in is no part of Newton's step.
    excess = jnp.where(T == 0, jnp.abs(fit.covariance - task.S) - weights, 0).clip(0) / units
    error = fit.error + distance + norm(excess)
    at_floor = (change <= fit.error + last.fit.error) & jnp.isfinite(distance)  # not at a saddle
    stall_counter = last.stall_counter.update(error, reset=~at_floor)
    use_newton_step = (distance < 10 * MAX_SETTLED_CHANGE) & (error < last.error)
    weights = jnp.where(use_newton_step, task.weights_at((jnp.sign(T) * guess).clip(0)), weights)
    fit = replace(fit, steps=last.fit.steps + fit.steps)
    new = _Round(
        fit, make_warm_start(fit, fit.converged), weights, error, stall_counter, last.number + 1
    )
    return lax.stop_gradient(new)


@jax.jit
def _should_continue(r: _Round, criteria: StoppingCriteria, rounds: int) -> Array:
    more = (r.stall_counter.stalled_step_count < MAX_STALLED_ROUNDS) & (r.number < rounds)
    return more & r.fit.converged & ~(r.error <= criteria.tol)


def _reweight(criteria: StoppingCriteria, task: _Task, start: WarmStart, rounds: int) -> Fit:
    # The search carries no derivative: that comes from the condition that holds where it ends.
    fixed, criteria = stop_gradient((task, criteria))
    step = Partial(_run_round, fixed, criteria)
    first = _init_round(task, start)
    return _make_result(
        task, while_loop(lambda r: _should_continue(r, criteria, rounds), step, first), criteria
    )


def _run_round(task: _Task, criteria: StoppingCriteria, last: _Round) -> _Round:
    inner = criteria._replace(tol=INNER_TOL_FRACTION * criteria.tol, accept_floor=np.True_)
    # If float32 is not enough, all of the rounds are repeated in float64, not this one alone.
    is_float64 = criteria.tol.dtype == np.float64
    with limit_fallbacks(Fallbacks.ALL if is_float64 else Fallbacks.WORKING_PRECISION):
        fit = solve_problem(make_l1_problem(task.S, L1(last.weights)), last.start, inner)
    return _advance_round(task, last, fit)


@jax.jit
def _make_result(task: _Task, last: _Round, criteria: StoppingCriteria) -> Fit:
    stalled = criteria.accept_floor & (last.stall_counter.stalled_step_count >= MAX_STALLED_ROUNDS)
    fit = assign_total_error(last.fit, last.error, criteria._replace(accept_floor=stalled))
    dT, dW = task.point(fit, last.weights, fit.converged).moves()
    return replace(fit, precision=fit.precision + dT, covariance=fit.covariance + dW)


def assign_total_error(fit: Fit, error: Array, criteria: StoppingCriteria) -> Fit:
    """An l1 fit, judged by its whole error, which includes that of its strengths."""
    floor = criteria.accept_floor & within_floor(error, fit.error)
    status = select_status(is_converged=error <= criteria.tol, is_at_floor=floor)
    error = jnp.where(fit.converged, error, jnp.inf)
    return replace(fit, error=error, status=jnp.where(fit.converged, status, fit.status))
