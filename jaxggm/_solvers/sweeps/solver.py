"""The fast solver: sweeps over the variables, with a certificate whenever one looks likely to pass.

They can stall on an ill-conditioned problem, so ADMM stands behind them.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxggm._linalg.products import diagonal
from jaxggm._solvers.certificate import (
    MIN_REDUCTION_FACTOR,
    CertifiedIterate,
    SolverResult,
    StoppingCriteria,
    certify,
    make_uncertified_iterate,
    select_better_iterate,
    tighten_tolerance,
)
from jaxggm._solvers.problem import PrimalDual, Problem
from jaxggm._solvers.row_kernels import BY_ROW_FROM, RowView, scan_rows
from jaxggm._solvers.sweeps import extrapolated, parallel, sequential
from jaxggm._solvers.sweeps.regressions import (
    Regressions,
    SweepLimits,
    SweepState,
    init_sweep_state,
)

Kind = Literal["sequential", "extrapolated", "parallel"]
KINDS = {"sequential": sequential, "extrapolated": extrapolated, "parallel": parallel}
# The most sweeps on the estimate alone; a third of all so far, if that is more.
MAX_UNCHECKED_SWEEPS = 30


def _make_primal_dual(
    problem: Problem, fit: Regressions, old: PrimalDual, by_row: bool
) -> PrimalDual:
    """One prox step gives exact zeros, exact ties and an exactly complementary subgradient."""
    step = 0.3 * (1 / fit.noise).sum() / (problem.w[..., 0] * diagonal(fit.W)).sum()

    def fill(view: RowView, pair: PrimalDual) -> tuple[PrimalDual, None]:
        rows = problem.at(view.j, None)
        own = 1 / view.of(fit.noise)
        both = view.of(fit.B) / view.of(fit.noise) + view.mirrored(fit.B) / fit.noise.mT
        T = jnp.where(view.offset == 0, own, -both / 2)
        return view.into(pair, rows.pair(T + step * rows.w * (view.of(fit.W) - rows.S), step)), None

    return scan_rows(fill, old, fit.W.shape[-1], by_row)[0]


class SweepSolverState(NamedTuple):
    """The sweeps, the best certificate so far, and when the next one is due."""

    sweeps: SweepState
    best: CertifiedIterate
    lowest: Array  # error
    target: Array
    next_check_step: Array


def _compute_next_check_step(steps: Array) -> Array:
    return steps + jnp.maximum(MAX_UNCHECKED_SWEEPS, steps // 3)


@dataclass(frozen=True)
class SweepSolver:
    """The `Solver` that sweeps until it is certified, stalled or out of steps."""

    kind: Kind
    compacts_batch: ClassVar[bool] = False  # the parallel kernel does so itself, between its sweeps

    def is_row_wise(self, problem: Problem) -> bool:
        """Whether passes over the matrices go row by row."""
        return self.kind != "parallel" and problem.S.shape[-1] >= BY_ROW_FROM

    def init(
        self, problem: Problem, guess: PrimalDual, criteria: StoppingCriteria
    ) -> SweepSolverState:
        first = KINDS[self.kind].init(*init_sweep_state(problem, guess, self.is_row_wise(problem)))
        target = criteria.tol + jnp.zeros_like(first.residual)
        return SweepSolverState(
            first,
            make_uncertified_iterate(guess),
            target + jnp.inf,
            target,
            _compute_next_check_step(first.steps),
        )

    def _limit(self, criteria: StoppingCriteria) -> Array:
        return jnp.minimum(criteria.max_steps, KINDS[self.kind].MAX_SWEEPS)

    def should_continue(self, run: SweepSolverState, criteria: StoppingCriteria) -> Array:
        return run.sweeps.can_continue(self._limit(criteria)) & (run.best.error > criteria.tol)

    def step(
        self,
        problem: Problem,
        run: SweepSolverState,
        criteria: StoppingCriteria,
        segment_end: Array | None,
    ) -> SweepSolverState:
        # In a batch, an element that is certified comes here too, and must not sweep.
        limit = jnp.minimum(self._limit(criteria), run.next_check_step) * (
            run.best.error > criteria.tol
        )
        limits = SweepLimits(
            run.target, limit, limit if segment_end is None else segment_end, run.sweeps.steps
        )
        run = run._replace(sweeps=KINDS[self.kind].run_sweeps(problem, run.sweeps, limits))
        check = partial(self._check, problem, criteria.tol)
        if segment_end is None:
            return check(run)
        return lax.cond(run.sweeps.is_above_target(limits), lambda run: run, check, run)

    def _check(self, problem: Problem, tol: Array, run: SweepSolverState) -> SweepSolverState:
        state = run.sweeps
        by_row = self.is_row_wise(problem)
        candidate = certify(
            problem, _make_primal_dual(problem, state.fit, run.best.pair, by_row), by_row
        )
        # Each certificate recalibrates the estimate.
        target = tighten_tolerance(state.estimate, candidate.error, tol)
        # Rounding stalls the residual while slow modes still decay, which only a certificate shows.
        stalled_step_count = jnp.where(
            candidate.error < MIN_REDUCTION_FACTOR * run.lowest,
            0,
            state.stall_counter.stalled_step_count,
        )
        state = state._replace(
            stall_counter=state.stall_counter._replace(stalled_step_count=stalled_step_count)
        )
        # Sequential sweeps only ever gain, so the earlier pair is not worth its memory.
        best = select_better_iterate(candidate, run.best) if self.kind == "parallel" else candidate
        return SweepSolverState(
            state,
            best,
            jnp.minimum(run.lowest, best.error),
            target,
            _compute_next_check_step(state.steps),
        )

    def count_steps(self, run: SweepSolverState) -> Array:
        return run.sweeps.steps

    def estimate_error(self, run: SweepSolverState) -> Array:
        return jnp.fmin(run.sweeps.estimate, run.lowest)

    def get_result(self, run: SweepSolverState) -> SolverResult:
        return SolverResult(run.best, run.best.near_floor & False, run.sweeps.steps)
