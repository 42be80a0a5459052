"""The entry to every Gaussian fit, which alone decides between a traced and an eager run.

Under a transformation, a fit is one program, and a failure is a status. An eager call can read
values, so it screens, compiles a fallback only if one is needed, continues in float64, and raises.
"""

from functools import partial

from jax import Array

from jaxggm._execution.components import SizeRule, round_block_size, round_block_size_coarsely
from jaxggm._execution.options import Options
from jaxggm._execution.retry import (
    FALLBACK_TABLE,
    Fallbacks,
    allowed_fallbacks,
    is_retryable,
    solve_with_fallbacks,
)
from jaxggm._execution.screening import fit_by_components
from jaxggm._execution.traced_fit import WarmStart, fit_compiled
from jaxggm._inputs.matrices import Matrix
from jaxggm._inputs.problems import require_valid
from jaxggm._results.base import SolverFit
from jaxggm._results.failures import FailureContext, make_failure_error
from jaxggm._results.fit import Fit
from jaxggm._runtime.device import is_staging
from jaxggm._runtime.tracing import is_eager, is_traced, stop_gradient, to_device
from jaxggm._solvers.certificate import Status, StoppingCriteria
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.solve import AUTO, SolverNames


def solve_problem(
    problem: Problem,
    start: WarmStart | None,
    criteria: StoppingCriteria,
    solvers: SolverNames = AUTO,
    stacked: bool = False,
    *,
    strict: bool | Array = False,
    round_size: SizeRule = round_block_size_coarsely,
) -> Fit:
    """Fit a problem, and report a failure only by its status.

    Args:
        problem: The problem, whose S has shape (K, p, p).
        start: The initial iterate, or None for a cold start.
        criteria: When to stop.
        solvers: The primary solver, and the secondary one if there is any.
        stacked: Whether the result keeps its class axis.
        strict: Whether a traced fit that fails is NaN, and not its best iterate.
        round_size: The sizes to which screening pads its blocks.
    """
    limit = allowed_fallbacks.value
    inputs = problem, start, criteria
    with allowed_fallbacks(Fallbacks.ALL):  # so that every limit shares the solvers' code
        if is_eager(inputs):
            solve = partial(solve_with_fallbacks, solvers=solvers, limit=limit)
            fit = fit_by_components(*inputs, partial(solve, stacked=True), round_size)
            if fit is None:
                return solve(*inputs, stacked=stacked)
            return fit if stacked else fit.map_matrices(lambda A, _: A[0])
        has_fallback = len(solvers) > 1 and "secondary" in FALLBACK_TABLE[limit]
        # Under `grad` alone the status is concrete, so the fallback is compiled only if needed.
        if not has_fallback or (not is_staging() and not is_traced(stop_gradient(inputs))):
            fit = fit_compiled(*inputs, strict, solvers[:1], stacked)
            if not (has_fallback and is_retryable(stop_gradient(fit), criteria)):
                return fit
        return fit_compiled(*inputs, strict, solvers, stacked)


def fit_problem(problem: Problem, options: Options, matrix: Matrix, suggestion: str) -> Fit:
    """Fit the problem made from a user's matrix, and label the result.

    Raises:
        ValueError: If an eager call has invalid values.
        ConvergenceError: If an eager, strict call fails. It ends with `suggestion`.
    """
    start = options.read_warm_start(problem, matrix.names)
    criteria = options.make_criteria(problem.S)
    fit = solve_problem(
        problem,
        start,
        criteria,
        options.list_solvers(problem),
        stacked=matrix.S.ndim == 3,
        strict=options.strict,
        round_size=round_block_size,
    )
    if is_traced(fit.status):
        return matrix.label(fit)
    if int(fit.status) == Status.INVALID_INPUT:
        require_valid(problem, matrix.names)
    raise_if_failed(fit, criteria, options.strict, FailureContext(suggestion))
    return matrix.label(to_device(fit))


def raise_if_failed(
    fit: SolverFit, criteria: StoppingCriteria, strict: bool, context: FailureContext
) -> None:
    """Raise the error of a concrete fit whose input is invalid, or that failed and is `strict`."""
    if is_traced(fit.status):
        return
    status = int(fit.status)
    if status == Status.INVALID_INPUT or (status > Status.AT_FLOOR and strict):
        error = float(stop_gradient(fit.error))
        raise make_failure_error(status, error, int(fit.steps), criteria, context)
