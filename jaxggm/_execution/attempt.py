"""One eager run of one solver: within the memory limit, padded if small, in segments if long."""

from bisect import bisect_right

import numpy as np

from jaxggm._execution.components import round_block_size_coarsely
from jaxggm._execution.padding import pad_problem, should_pad, unpad_fit
from jaxggm._execution.segments import fit_in_segments
from jaxggm._execution.traced_fit import WarmStart, fit_compiled
from jaxggm._results.fit import Fit
from jaxggm._runtime.device import get_memory_bytes, on_cpu, require_memory
from jaxggm._solvers.certificate import StoppingCriteria
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.solve import SolverName

# The most arrays the size of S that each solver holds.
WORKING_MATRICES = {"sequential": 12, "extrapolated": 28, "parallel": 26, "admm": 48}
MIN_SEGMENTED_COST = 1e7  # K p^3 from which sweeps can take seconds; ADMM can at any size


def compute_max_component_size(dtype: np.dtype) -> int:
    """Return the most connected variables for which the primary solver has memory."""
    matrix_count = WORKING_MATRICES["sequential" if on_cpu() else "parallel"]
    max_size = int((get_memory_bytes() / matrix_count / dtype.itemsize) ** 0.5)
    return max(bisect_right(range(1, max_size + 1), max_size, key=round_block_size_coarsely), 1)


def run_attempt(
    problem: Problem,
    start: WarmStart | None,
    criteria: StoppingCriteria,
    solver_name: SolverName,
    stacked: bool,
) -> Fit:
    """Run one solver on a concrete problem, and return its best iterate.

    Raises:
        MemoryError: If the solver's state would not fit on the device.
    """
    if solver_name != "admm" and not on_cpu():
        solver_name = "parallel"
    p = problem.S.shape[-1]
    matrix_bytes = problem.parts * problem.S.size * criteria.tol.dtype.itemsize
    require_memory(
        WORKING_MATRICES[solver_name] * matrix_bytes,
        f"Solving for {p:,} connected variables",
        "Use fewer variables, or a larger penalty, which splits the graph into components.",
    )
    if solver_name in ("sequential", "extrapolated") and should_pad(problem):
        fit = fit_compiled(*pad_problem(problem, start, criteria), False, (solver_name,), stacked)
        return unpad_fit(fit, p, criteria)
    if solver_name == "admm" or problem.S.size * p >= MIN_SEGMENTED_COST:
        return fit_in_segments(problem, start, criteria, solver_name, stacked)
    return fit_compiled(problem, start, criteria, False, (solver_name,), stacked)
