"""A long fit in segments, between which Python can handle Ctrl-C and show progress."""

import time
from functools import partial

import numpy as np
from jax import Array

from jaxggm._execution.traced_fit import (
    RescaledProblem,
    WarmStart,
    make_fit,
    make_initial_guess,
    rescale_problem,
)
from jaxggm._results.fit import Fit
from jaxggm._runtime.compiling import cached_jit
from jaxggm._runtime.progress import ProgressBar
from jaxggm._runtime.tracing import disable_nan_checks
from jaxggm._solvers.admm import AdmmState
from jaxggm._solvers.certificate import SolverResult, StoppingCriteria
from jaxggm._solvers.loop import run_loop
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.solve import SolverName, assign_status, check_definiteness, get_solver
from jaxggm._solvers.sweeps.solver import SweepSolverState

SEGMENT_SECONDS = 0.5
FIRST_SEGMENT_COST = 1e9  # steps times K p^3 that take about that long, at their slowest
MAX_SEGMENT_GROWTH = 8
PROGRESS_DELAY_SECONDS = 10  # after which a terminal shows how far one fit has come
BAR_FORMAT = "{n:.1f} of {total:.0f} digits |{bar}| {elapsed}<{remaining}"

type SolverState = SweepSolverState | AdmmState


@disable_nan_checks()  # a solver's state may hold NaN that it never uses
def fit_in_segments(
    problem: Problem,
    start: WarmStart | None,
    criteria: StoppingCriteria,
    solver_name: SolverName,
    stacked: bool,
) -> Fit:
    """Return what `fit_compiled` does for one solver, by several compiled calls."""
    task, state = _init_solver(problem, start, criteria, solver_name)
    step_count = FIRST_SEGMENT_COST / problem.S.size / problem.S.shape[-1]
    should_continue = bool(task.valid)
    digits = -np.log10(float(criteria.tol))
    with ProgressBar(
        total=digits, delay=PROGRESS_DELAY_SECONDS, disable=None, leave=False, bar_format=BAR_FORMAT
    ) as bar:
        while should_continue:
            start_time = time.perf_counter()
            step_count = float(np.clip(step_count, 1, criteria.max_steps))
            state, should_continue, error = _run_segment(
                task.problem, state, criteria, np.int32(step_count), solver_name
            )
            bar.update(np.clip(-np.log10(float(error) or criteria.tol), bar.n, digits) - bar.n)
            elapsed = time.perf_counter() - start_time
            step_count *= min(SEGMENT_SECONDS / elapsed, MAX_SEGMENT_GROWTH)
    result = get_solver(solver_name).get_result(state)
    del state  # frees its memory before the fit is made
    return _finalize_fit(task, result, criteria, solver_name, stacked)


@partial(cached_jit, static_argnames="solver_name")
def _init_solver(
    problem: Problem, start: WarmStart | None, criteria: StoppingCriteria, solver_name: SolverName
) -> tuple[RescaledProblem, SolverState]:
    task = rescale_problem(problem)
    guess = make_initial_guess(task, start)
    return task, get_solver(solver_name).init(task.problem, guess, criteria)


@partial(cached_jit, static_argnames="solver_name", donate_argnames="state")
def _run_segment(
    problem: Problem,
    state: SolverState,
    criteria: StoppingCriteria,
    step_count: Array,
    solver_name: SolverName,
) -> tuple[SolverState, Array, Array]:
    solver = get_solver(solver_name)
    state = run_loop(solver, problem, state, criteria, solver.count_steps(state) + step_count)
    return state, solver.should_continue(state, criteria), solver.estimate_error(state)


@partial(cached_jit, static_argnames=("solver_name", "stacked"))
def _finalize_fit(
    task: RescaledProblem,
    result: SolverResult,
    criteria: StoppingCriteria,
    solver_name: SolverName,
    stacked: bool,
) -> Fit:
    result = check_definiteness(get_solver(solver_name), task.problem, result)
    return make_fit(task, assign_status(task.problem, result, criteria, task.valid), False, stacked)
