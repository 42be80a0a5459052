"""From a rescaled problem to a differentiable solution with a status."""

from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import zero_from_primal

from jaxggm._linalg.products import diagonal, epsilon, outer
from jaxggm._runtime.batched_loops import reduce_any_over_batch
from jaxggm._runtime.device import allow_dtype_promotion, by_platform
from jaxggm._runtime.tracing import mark_device_varying, select_tree
from jaxggm._solvers.admm import AdmmSolver
from jaxggm._solvers.certificate import (
    SolverResult,
    Status,
    StoppingCriteria,
    make_uncertified_iterate,
    select_status,
)
from jaxggm._solvers.definite import is_definite
from jaxggm._solvers.derivative import compute_solution_tangent
from jaxggm._solvers.loop import Solver, run_loop
from jaxggm._solvers.penalty import Entrywise, Scaled
from jaxggm._solvers.problem import PrimalDual, Problem
from jaxggm._solvers.sweeps.solver import Kind, SweepSolver

# The solvers to try, in order. An accelerator runs parallel sweeps in place of the other kinds.
SolverName = Kind | Literal["admm"]
SolverNames = tuple[SolverName, ...]
AUTO: SolverNames = ("sequential", "admm")
UNPENALIZED: SolverNames = ("extrapolated", "admm")

ADMM_HISTORY = 8
# A fallback reserves its state even when it does not run, so on large problems it keeps less.
SHORT_HISTORY, SHORT_FROM = 3, 2**19  # entries of S


class GaussianSolver(Solver[Problem, Any, SolverResult], Protocol):
    """A `Solver` of the Gaussian problem."""

    def is_row_wise(self, problem: Problem) -> bool:
        """Return whether passes over the matrices go row by row."""

    def estimate_error(self, state: Any) -> Array:
        """Return roughly the error so far, for a progress bar."""


class Solution(NamedTuple):
    """The best pair found, and how the search ended."""

    pair: PrimalDual
    error: Array
    steps: Array
    status: Array


def get_solver(solver_name: SolverName) -> GaussianSolver:
    """Return the solver of this name, configured to run alone."""
    return AdmmSolver(ADMM_HISTORY) if solver_name == "admm" else SweepSolver(solver_name)


def check_definiteness(
    solver: GaussianSolver, problem: Problem, found: SolverResult
) -> SolverResult:
    """Replace a candidate whose precision is indefinite: such a pair can have `delta = 0`."""
    best = found.best
    definite = is_definite(problem.sum_parts(best.pair.Z), solver.is_row_wise(problem))
    best = jax.tree.map(
        partial(jnp.where, definite), best, make_uncertified_iterate(problem.empty_graph())
    )
    return found._replace(best=best)


def assign_status(
    problem: Problem, outcome: SolverResult, criteria: StoppingCriteria, valid: Array
) -> Solution:
    """Give an outcome its status."""
    Z, U = outcome.best.pair
    best = outcome.best
    if isinstance(problem.penalty, Scaled):
        step = problem.natural_step(best.pair)
        valid &= problem.penalty.keeps_symmetry(Z + step * U, step)
        valid &= problem.penalty.matches_value(Z + step * U, step)
    status = select_status(
        is_invalid=~valid,
        has_no_solution=outcome.no_solution,
        is_converged=best.error <= criteria.tol,
        is_at_floor=best.at_floor & criteria.accept_floor,
    )
    Z = _zero_small_entries(Z) if isinstance(problem.penalty, Entrywise) else Z
    return Solution(PrimalDual(Z, U), best.error, outcome.steps, status)


def _zero_small_entries(Z: Array) -> Array:
    """Zero the entries that rounding leaves where an edge is exactly on the point of entering."""
    return jnp.where(jnp.abs(Z) < epsilon(Z) * outer(jnp.sqrt(diagonal(Z).min(0)))[None], 0, Z)


def solve(
    solvers: SolverNames,
    problem: Problem,
    guess: PrimalDual,
    criteria: StoppingCriteria,
    valid: Array,
) -> Solution:
    """Run the sweeps, ADMM, or ADMM where the sweeps fall short; no step is taken unless valid."""
    problem, guess = mark_device_varying((problem, guess, criteria), (problem, guess))
    return _solve(solvers, problem, guess, criteria, valid)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solve(
    solvers: SolverNames,
    problem: Problem,
    guess: PrimalDual,
    criteria: StoppingCriteria,
    valid: Array,
) -> Solution:
    if solvers[0] in ("admm", "parallel"):
        return _solve_with_fallback(solvers, problem, guess, criteria, valid)
    # A CPU takes a batch one problem at a time, so that each does only the work that it needs.
    cpu = sequential_vmap(partial(_solve_with_fallback, solvers))
    other = partial(_solve_with_fallback, ("parallel", *solvers[1:]))
    return by_platform(problem, guess, criteria, valid, cpu=cpu, default=other)


@partial(jax.jit, static_argnums=0)  # one trace of ADMM serves every platform
def _run_solver(
    solver: GaussianSolver, problem: Problem, guess: PrimalDual, criteria: StoppingCriteria
) -> SolverResult:
    state = run_loop(solver, problem, solver.init(problem, guess, criteria), criteria)
    return check_definiteness(solver, problem, solver.get_result(state))


def _solve_with_fallback(
    solvers: SolverNames,
    problem: Problem,
    guess: PrimalDual,
    criteria: StoppingCriteria,
    valid: Array,
) -> Solution:
    criteria = criteria._replace(max_steps=jnp.where(valid, criteria.max_steps, 0))
    first = _run_solver(get_solver(solvers[0]), problem, guess, criteria)
    if len(solvers) == 1:
        return assign_status(problem, first, criteria, valid)
    best = first.best
    left = criteria.max_steps - first.steps
    needed = (best.error > criteria.tol) & ~best.at_floor & (left > 0)

    def fall_back() -> SolverResult:
        start = select_tree(jnp.isfinite(best.error), best.pair, problem.empty_graph())
        solver = AdmmSolver(SHORT_HISTORY if problem.S.size >= SHORT_FROM else ADMM_HISTORY)
        # Under vmap, every element comes here if any does.
        second = _run_solver(
            solver, problem, start, criteria._replace(max_steps=jnp.where(needed, left, 0))
        )
        kept = select_tree(
            needed, second.best, best._replace(pair=second.best.pair)
        )  # still the start
        return SolverResult(kept, second.no_solution, first.steps + second.steps)

    return assign_status(
        problem, lax.cond(reduce_any_over_batch(needed), fall_back, lambda: first), criteria, valid
    )


@_solve.defjvp
@allow_dtype_promotion()  # a rule may be traced after the public call has returned
def _solve_rule(solvers: SolverNames, primals: tuple, tangents: tuple) -> tuple[Solution, Solution]:
    solution = _solve(
        solvers, *primals
    )  # the wrapped solver, so that this rule has derivatives too
    solved = solution.status <= Status.AT_FLOOR
    moved = compute_solution_tangent(primals[0], tangents[0], solution.pair, solved)
    return solution, Solution(moved, *zero_from_primal(solution[1:]))
