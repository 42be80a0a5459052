"""Small problems in a few sizes and one form, so that they share one compiled solver.

The padding is independent variables, and every strength becomes a matrix.
"""

from dataclasses import replace

import jax
import numpy as np

from jaxggm._execution.traced_fit import WarmStart, make_cold_start
from jaxggm._results.fit import Fit
from jaxggm._runtime.device import on_cpu
from jaxggm._runtime.sizes import round_up_size
from jaxggm._runtime.tracing import Numbers, move_small_arrays_to_host
from jaxggm._solvers.certificate import StoppingCriteria
from jaxggm._solvers.problem import Problem
from jaxggm.penalties import L1

MAX_SMALL_SIZE = 128  # variables
SIZE_UNIT = 16


def is_small(problem: Problem) -> bool:
    """Return whether a fit is so quick that a loop of them is better compiled than screened."""
    return problem.S.shape[-1] <= MAX_SMALL_SIZE and problem.has_sweeps


def should_pad(problem: Problem) -> bool:
    """Return whether to pad a concrete problem. That is done on the host, so only for a CPU."""
    return is_small(problem) and on_cpu()


def scale_tolerance_for_padding(
    criteria: StoppingCriteria, p: int, padding: int
) -> tuple[StoppingCriteria, float]:
    """Return the padded problem's criteria, and the factor by which it understates its error."""
    factor = (1 + padding / p) ** 0.5
    return criteria._replace(tol=criteria.tol.dtype.type(float(criteria.tol) / factor)), factor


def pad_matrices(A: Numbers, size: int, diagonal_value: int = 1) -> np.ndarray:
    """Extend (..., p, p) matrices to `size` with zeros, and `diagonal_value` on the diagonal."""
    p = A.shape[-1]
    padded = np.zeros((*A.shape[:-2], size, size), A.dtype)
    padded.reshape(-1, size * size)[:, :: size + 1] = diagonal_value
    padded[..., :p, :p] = A
    return padded


def pad_problem(
    problem: Problem, start: WarmStart | None, criteria: StoppingCriteria, size: int | None = None
) -> tuple[Problem, WarmStart, StoppingCriteria]:
    """Pad a problem with independent variables of unit variance. Host values are not rounded.

    Args:
        problem: A concrete problem with an entrywise penalty.
        start: The initial iterate, or None for a cold start.
        criteria: The stopping criteria of the unpadded problem.
        size: The output dimension. By default p is rounded up.

    Returns:
        The padded problem, its warm start, and criteria under which the unpadded fit meets `tol`.
    """
    S, w, penalty = problem
    p = S.shape[-1]
    size = size or round_up_size(p, unit=SIZE_UNIT)

    def pad(A: Numbers) -> np.ndarray:
        A = np.asarray(A, S.dtype)
        return pad_matrices(A if A.ndim else np.full((p, p), A), size)

    penalty = jax.tree.map(pad, penalty)
    if type(penalty) is L1:
        if not penalty.penalize_diagonal:  # an invalid diagonal entry stays invalid
            np.fill_diagonal(penalty.lam, np.minimum(penalty.lam.diagonal(), 0))
        penalty = L1(penalty.lam, penalize_diagonal=True)
    problem = Problem(pad(S), np.asarray(w, S.dtype), penalty)
    if start is None:
        start = make_cold_start(problem)
    else:
        start = WarmStart(pad(start.Z), pad(start.W), np.bool_(start.usable))
    return problem, start, scale_tolerance_for_padding(criteria, p, size - p)[0]


def unpad_fit(fit: Fit, p: int, criteria: StoppingCriteria) -> Fit:
    """Return the first p variables of one fit or a stack, whose problem may have been padded."""
    fit = move_small_arrays_to_host(fit)
    padding = fit.precision.shape[-1] - p
    if not padding:
        return fit
    factor = scale_tolerance_for_padding(criteria, p, padding)[1]
    return replace(fit.map_matrices(lambda A, _: A[..., :p, :p]), error=fit.error * factor)
