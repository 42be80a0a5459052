"""ADMM, which takes any prox and converges on every problem that has a solution.

It is written as Douglas-Rachford splitting in the one variable `V = Z + step * U`, where `step` is
1 / rho. A step splits V by the penalty's prox, solves the log-determinant subproblem by an
eigendecomposition, and adds the gap between the two to V, which is the dual update.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxggm._linalg.anderson import History, empty_history, extrapolate
from jaxggm._linalg.factorizations import eigh
from jaxggm._linalg.products import (
    add_to_diagonal,
    diagonal,
    from_spectrum,
    inner,
    matmul,
    outer,
    symmetrize,
)
from jaxggm._linalg.proxes import positive_root
from jaxggm._runtime.batched_loops import run_if_any, unroll_steps
from jaxggm._solvers.certificate import (
    FLOOR_PROMISE,
    CertifiedIterate,
    SolverResult,
    StallCounter,
    StoppingCriteria,
    certify,
    make_uncertified_iterate,
    select_better_iterate,
    tighten_tolerance,
)
from jaxggm._solvers.distance import with_split_error
from jaxggm._solvers.existence import ray_test
from jaxggm._solvers.problem import PrimalDual, Problem

UNROLLED_STEPS = 2  # steps for each test; each one too many costs an eigendecomposition
RETUNE_EVERY = 10  # steps; a new step size discards the history
RETUNE_RATIO = 2  # a smaller change of the step size is not worth that
MAX_RETUNE = 30  # the largest factor of one change
TYPICAL_RHO = 1.5  # times the curvature at the mean eigenvalue: the best on easy problems
SAFEGUARD = 2  # an extrapolation that multiplies the residual by more than this is undone
# Steps without progress that make a stall; hard problems have long plateaus.
MAX_STALLED_STEPS = 1000
MAX_STALLED_STEPS_NEAR_FLOOR = 100  # the same, once rounding could explain the error
MAX_STALLED_STEPS_AT_FLOOR = 15  # and once the error is also as small as a floor promises


class AdmmState(NamedTuple):
    """The iterate, and what is needed to undo an extrapolation or to stop."""

    V: Array
    step: Array
    history: History
    residual: Array  # at the last accepted iterate
    best: CertifiedIterate
    stall_counter: StallCounter
    target: Array  # for the bound of `best`
    split_checked: Any  # for parts, `best` with the error of its split allowed for
    no_solution: Array
    out_of_reach: Array
    steps: Array


def _smooth_prox(problem: Problem, V: Array, step: Array) -> tuple[Array, Array, Array]:
    """The prox of the likelihood at V, with its eigenvalues and eigenvectors."""
    t = step * problem.w
    values, Q = eigh(V - t * problem.S)
    x = positive_root(values, t[..., 0])
    X = symmetrize(from_spectrum(x, Q))
    if X.dtype == jnp.float32:
        # eigh alone stalls far above the certificate's floor. One Newton step on the equation
        # (X - V + t S) X = t I, solved in the eigenbasis, removes its error.
        F = matmul(Q.mT, matmul(add_to_diagonal(matmul(X - V + t * problem.S, X), -t), Q))
        F = (F + F.mT) / (x[..., None] + x[..., None, :]) / (1 + t / outer(x))
        X = X - symmetrize(matmul(Q, matmul(F, Q.mT)))
    return X, x, Q


def _balanced_step(problem: Problem, gap: Array, x: Array, Q: Array) -> Array:
    """Between the typical step and the one at which the gap costs the same in T as in W.

    Either alone fails on a tenth of ill-conditioned problems; their geometric mean does not.
    """
    energy = matmul(Q.mT, matmul(problem.sum_parts(gap), Q)) ** 2
    compliance = outer(x) / problem.w  # the inverse curvature of the likelihood
    balanced = jnp.sqrt(inner(energy, compliance) / inner(energy, 1 / compliance))
    typical = (x.mean(-1) ** 2 / problem.w[:, 0, 0]).mean() / TYPICAL_RHO
    # A split moves at the step's pace, so the more of the gap it holds, the longer the step.
    split = (
        problem.operator_norm_squared * inner(gap, gap) / energy.sum() if problem.parts > 1 else 1
    )
    return jnp.sqrt(balanced * typical * split)


def _step(problem: Problem, state: AdmmState, criteria: StoppingCriteria) -> AdmmState:
    V = state.V
    step = state.step
    pair = problem.pair(V, step)
    candidate = certify(problem, pair)
    reflected = 2 * pair.Z - V
    joined = problem.sum_parts(reflected)
    X, x, Q = _smooth_prox(problem, joined, step * problem.operator_norm_squared)
    gap = X - pair.Z
    if problem.parts > 1:
        gap = reflected - pair.Z + problem.apply_adjoint(X - joined) / problem.operator_norm_squared

    def worse(square: Array) -> Array:
        return (state.history.depth > 1) & ~(jnp.sqrt(square) <= SAFEGUARD * state.residual)

    mixed, history = extrapolate(state.history, V + gap, gap, worse)
    residual = jnp.sqrt(history.gram[0, 0])
    undo = worse(history.gram[0, 0])

    due = (state.steps % RETUNE_EVERY == RETUNE_EVERY - 1) & ~undo
    proposed_step_size, no_solution, out_of_reach = run_if_any(
        due,
        lambda: (
            _balanced_step(problem, gap, x, Q),
            *ray_test(problem, pair.Z + gap, step, criteria.resolution),
        ),
        (step, state.no_solution, state.out_of_reach),
    )
    proposed_step_size = jnp.clip(proposed_step_size, step / MAX_RETUNE, step * MAX_RETUNE)
    retune = jnp.abs(jnp.log(proposed_step_size / step)) > jnp.log(RETUNE_RATIO)
    return AdmmState(
        jnp.where(retune, pair.Z + proposed_step_size * pair.U, mixed),
        jnp.where(retune, proposed_step_size, step),
        history.cleared(undo | retune),
        residual,
        select_better_iterate(candidate, state.best),
        state.stall_counter.update(candidate.delta),
        state.target,
        state.split_checked,
        no_solution,
        out_of_reach,
        jnp.minimum(state.steps + 1, criteria.max_steps),  # a burst may run past it
    )


def _recheck_split_error(
    problem: Problem, criteria: StoppingCriteria, state: AdmmState
) -> AdmmState:
    split_checked = with_split_error(problem, state.best, state.step)
    missed = (split_checked.error > criteria.tol) & (state.best.error <= state.target)
    target = jnp.where(
        missed, tighten_tolerance(state.best.error, split_checked.error, criteria.tol), state.target
    )
    # The bound need not fall with the error, so the best candidate is reset.
    best = state.best._replace(error=jnp.where(missed, jnp.inf, state.best.error))
    return state._replace(
        best=best,
        target=target,
        split_checked=select_better_iterate(split_checked, state.split_checked),
    )


@dataclass(frozen=True)
class AdmmSolver:
    """The `Solver` that extrapolates from `history` earlier steps."""

    history: int
    compacts_batch: ClassVar[bool] = True

    def is_row_wise(self, problem: Problem) -> bool:
        """Return whether passes over the matrices go row by row."""
        return False

    def init(self, problem: Problem, guess: PrimalDual, criteria: StoppingCriteria) -> AdmmState:
        step = (
            problem.natural_step(guess) * diagonal(problem.sum_parts(guess.Z)).mean() / TYPICAL_RHO
        )
        V = guess.Z + step * guess.U
        zero = jnp.zeros_like(step)
        best = make_uncertified_iterate(guess)
        count = zero.astype(jnp.int32)
        split_checked = best if problem.parts > 1 else None
        history = empty_history(V, self.history)
        stall_counter = StallCounter(zero + jnp.inf, count)
        ends = zero + criteria.tol, split_checked, zero < 0, zero < 0
        return AdmmState(V, step, history, zero, best, stall_counter, *ends, count)

    def should_continue(self, state: AdmmState, criteria: StoppingCriteria) -> Array:
        best = state.split_checked or state.best
        max_stalled_steps = jnp.where(
            best.near_floor, MAX_STALLED_STEPS_NEAR_FLOOR, MAX_STALLED_STEPS
        )
        settled = best.at_floor & (best.error < FLOOR_PROMISE)
        return (
            (state.steps < criteria.max_steps)
            & (state.best.error > state.target)
            & (best.error > criteria.tol)
            & (
                state.stall_counter.stalled_step_count
                < jnp.where(settled, MAX_STALLED_STEPS_AT_FLOOR, max_stalled_steps)
            )
            & jnp.isfinite(state.residual)
            & ~(state.no_solution | state.out_of_reach)
        )

    def step(
        self,
        problem: Problem,
        state: AdmmState,
        criteria: StoppingCriteria,
        segment_end: Array | None,
    ) -> AdmmState:
        return unroll_steps(partial(self._checked_step, problem, criteria), UNROLLED_STEPS)(state)

    def _checked_step(
        self, problem: Problem, criteria: StoppingCriteria, state: AdmmState
    ) -> AdmmState:
        state = _step(problem, state, criteria)
        if state.split_checked is None:
            return state
        stalling = state.best.near_floor & (
            state.stall_counter.stalled_step_count == MAX_STALLED_STEPS_AT_FLOOR
        )
        due = ~self.should_continue(state, criteria) | stalling
        return run_if_any(due, partial(_recheck_split_error, problem, criteria, state), state)

    def count_steps(self, state: AdmmState) -> Array:
        return state.steps

    def estimate_error(self, state: AdmmState) -> Array:
        return state.best.error

    def get_result(self, state: AdmmState) -> SolverResult:
        return SolverResult(state.split_checked or state.best, state.no_solution, state.steps)
