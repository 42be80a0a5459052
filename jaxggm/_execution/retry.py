"""What happens after a fit fails: one table of fallbacks, and the one switch that limits it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from enum import IntEnum
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._execution.attempt import run_attempt
from jaxggm._execution.float64 import (
    can_solve_in_float64,
    cast_to_float32,
    cast_to_float64,
    make_float64_criteria,
    reject_if_singular,
)
from jaxggm._execution.options import DEFAULT_TOL
from jaxggm._execution.traced_fit import WarmStart, make_warm_start, rescale_problem
from jaxggm._results.base import Result, unwrap_result
from jaxggm._results.fit import Fit
from jaxggm._runtime.control_flow import store_results
from jaxggm._runtime.tracing import (
    is_concretely_true,
    is_traced,
    move_small_arrays_to_host,
    to_device,
)
from jaxggm._solvers.active_set import solve_by_active_set
from jaxggm._solvers.certificate import Status, StoppingCriteria
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.solve import SolverName, SolverNames
from jaxggm.penalties import L1


class Fallbacks(IntEnum):
    """How far a failed fit is pursued."""

    NONE = 0  # for a compiled loop or batch, whose failed elements the executor runs again
    WORKING_PRECISION = 1  # the most that traced code or a TPU can do
    ALL = 2


type Fallback = Literal["primary", "active_set", "secondary"]

# What is tried, in order, while the fit is retryable. The row for ALL runs in float64.
FALLBACK_TABLE: dict[Fallbacks, tuple[Fallback, ...]] = {
    Fallbacks.NONE: (),
    Fallbacks.WORKING_PRECISION: ("secondary",),
    Fallbacks.ALL: ("primary", "active_set", "secondary"),
}
# Those of an estimator or a user's procedure on a bad element, such as a constant column.
ELEMENT_ERRORS = ArithmeticError, RuntimeError, ValueError

allowed_fallbacks = jax.make_user_context(Fallbacks.ALL)  # part of the key of every `jit`


def limit_fallbacks(limit: Fallbacks) -> AbstractContextManager:
    """Return a context in which no fit goes past `limit`, even inside a user's function."""
    return allowed_fallbacks(min(limit, allowed_fallbacks.value))


def is_retryable(fit: Fit, criteria: StoppingCriteria) -> bool:
    """Return whether a concrete fit is `NOT_CONVERGED` with steps remaining."""
    return int(fit.status) == Status.NOT_CONVERGED and int(fit.steps) < criteria.max_steps


def needs_retry(result: Result) -> Array:
    """Return, for each element of a compiled batch, whether an eager call might do better.

    An eager Gaussian fit does not stop at float32's rounding limit, and a nodewise one does. A
    search that left candidates out may have chosen differently with them.
    """
    last_final = Status.CONVERGED if isinstance(unwrap_result(result), Fit) else Status.AT_FLOOR
    result = move_small_arrays_to_host(result)
    return (result.status > last_final) | (getattr(result, "num_failed", 0) > 0)


def is_retry_due(result: Result) -> bool:
    """Return whether a concrete result `needs_retry`. A traced one is final."""
    return is_concretely_true(needs_retry(result))


def solve_with_fallbacks(
    problem: Problem,
    start: WarmStart | None,
    criteria: StoppingCriteria,
    solvers: SolverNames,
    stacked: bool,
    limit: Fallbacks,
) -> Fit:
    """Run the primary solver on a concrete problem, and then the table's row for `limit`."""
    if not can_solve_in_float64(criteria):
        limit = min(limit, Fallbacks.WORKING_PRECISION)
    is_promoted = limit == Fallbacks.ALL and criteria.tol.dtype == np.float32
    first_criteria = criteria
    if is_promoted:  # float64 can pass the rounding limit, so ADMM leaves it half of the steps
        reserved_steps = criteria.max_steps // 2 if solvers[0] == "admm" else 0
        first_criteria = criteria._replace(
            max_steps=np.int32(criteria.max_steps - reserved_steps), accept_floor=np.False_
        )
    fit = run_attempt(problem, start, first_criteria, solvers[0], stacked)
    if not is_retryable(fit, criteria):
        return fit
    fallbacks = [name for name in FALLBACK_TABLE[limit] if is_promoted or name != "primary"]
    if limit < Fallbacks.ALL:
        return _run_fallbacks(fallbacks, problem, fit, criteria, solvers)

    input_dtype = problem.S.dtype
    with jax.enable_x64(True):
        criteria64 = make_float64_criteria(criteria, input_dtype)
        problem, fit = cast_to_float64((problem, fit))
        fit = _run_fallbacks(fallbacks, problem, fit, criteria64, solvers)
        # Every solver has stalled in the finest dtype, with a proof of float32's default accuracy.
        is_accurate = criteria.accept_floor and fit.error <= DEFAULT_TOL["float32"]
        if is_retryable(fit, criteria) and is_accurate:
            fit = replace(fit, status=jnp.int32(Status.AT_FLOOR))
        if input_dtype == np.float32:
            fit = reject_if_singular(problem, fit, criteria64)
        return cast_to_float32(fit, criteria) if is_promoted else fit


def _run_fallbacks(
    fallbacks: list[Fallback],
    problem: Problem,
    fit: Fit,
    criteria: StoppingCriteria,
    solvers: SolverNames,
) -> Fit:
    for fallback in fallbacks:
        if not is_retryable(fit, criteria):
            break
        match fallback:
            case "primary":
                fit = _resume_with_solver(solvers[0], problem, fit, criteria)
            case "active_set" if start := _find_active_set_start(problem, fit, criteria):
                # One sweep certifies that start, and more would only add rounding error.
                one_step = criteria._replace(max_steps=np.asarray(fit.steps) + 1)
                fit = _resume_with_solver("sequential", problem, fit, one_step, start)
            case "secondary" if len(solvers) > 1:
                fit = _resume_with_solver(solvers[1], problem, fit, criteria)
    return fit


def _resume_with_solver(
    solver_name: SolverName,
    problem: Problem,
    fit: Fit,
    criteria: StoppingCriteria,
    start: WarmStart | None = None,
) -> Fit:
    """Give the remaining steps to a solver, and return the better fit."""
    remaining = criteria._replace(max_steps=criteria.max_steps - np.asarray(fit.steps))
    start = start or make_warm_start(fit, np.isfinite(float(fit.error)))
    resumed = run_attempt(problem, start, remaining, solver_name, fit.precision.ndim == 3)
    is_worse = int(resumed.status) == Status.NOT_CONVERGED and fit.error < resumed.error
    return replace(fit if is_worse else resumed, steps=fit.steps + resumed.steps)


def _find_active_set_start(
    problem: Problem, fit: Fit, criteria: StoppingCriteria
) -> WarmStart | None:
    if not (isinstance(problem.penalty, L1) and len(problem.S) == 1):
        return None
    task = jax.device_get(jax.jit(rescale_problem)(problem))
    S, w, penalty = task.problem
    units = task.units
    W = np.asarray(fit.covariance).reshape(S.shape[1:]) / units[0]
    solution = solve_by_active_set(S[0], penalty.lam / w[0], W, float(criteria.tol))
    return solution and WarmStart(solution[0] / units, solution[1] * units, np.True_)


def retry_in_float64[Tree](
    output: Tree,
    criteria: StoppingCriteria,
    input_dtype: np.dtype,
    rerun: Callable[..., Tree],
    *arguments: Any,
) -> Tree:
    """Repeat a whole computation in float64 if it stalled in float32, for one that cannot resume.

    Args:
        output: A pytree whose first `Result` is one fit or a path. It is kept if it is traced.
        criteria: Those of that result.
        input_dtype: The dtype in which the data was given.
        rerun: Computes `output` from criteria and `arguments`, which it gets in float64.
        *arguments: Pytrees of arrays.
    """
    if is_traced(output) or criteria.tol.dtype == np.float64 or not can_solve_in_float64(criteria):
        return output
    nodes = jax.tree.leaves(output, is_leaf=lambda node: isinstance(node, Result))
    result = next(node for node in nodes if isinstance(node, Result))
    if not np.any(needs_retry(result) & (np.asarray(result.status) <= Status.NOT_CONVERGED)):
        return output
    with jax.enable_x64(True):
        criteria64 = make_float64_criteria(criteria, input_dtype)
        return cast_to_float32(rerun(criteria64, *cast_to_float64(arguments)), criteria)


def retry_elements[Tree](
    results: Tree, indices: Iterable[int], rerun: Callable[[int], Tree]
) -> tuple[Tree, Exception | None]:
    """Replace elements of stacked results, which are consumed, by `rerun(index)`.

    Returns:
        The results, in which an element whose rerun raised is unchanged; and the first such error.
    """
    results = to_device(results)
    length = len(jax.tree.leaves(results)[0])
    first_error = None
    for index in indices:
        try:
            result = rerun(index)
        except ELEMENT_ERRORS as error:
            first_error = first_error or error
        else:
            results = store_results(results, index, result, length)
    return results, first_error
