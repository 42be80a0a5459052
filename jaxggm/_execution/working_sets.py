"""Running nodewise regressions. An eager call gives each the smallest working set that holds it."""

from operator import itemgetter
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxggm._nodewise.derivative import attach_coefficient_derivative
from jaxggm._nodewise.design import Design, Group, Objectives
from jaxggm._nodewise.least_squares import solve_least_squares
from jaxggm._nodewise.losses import LeastSquares, Likelihood
from jaxggm._nodewise.newton import MAX_FILL_FRACTION, Coefficients, Task, make_regression_solver
from jaxggm._runtime.batching import batch_map, pad_indices
from jaxggm._runtime.cores import map_over_devices
from jaxggm._runtime.device import compute_batch_size, on_cpu
from jaxggm._runtime.tracing import Numbers, is_eager, is_traced, set_at_index, to_host
from jaxggm._solvers.certificate import Status, StoppingCriteria

MAX_COLUMNS_WITHOUT_WORKING_SET = 40  # with no more, a working set would not repay its compile
MIN_WORKING_SET_SIZE = 16
SUPPORT_GROWTH = 1.25  # how much a support is expected to grow from one point to the next
MIN_GATHER_RATIO = 1.5  # a working set must be this many times smaller than the design to pay
CHUNK_ENTRIES = 2**17  # the matrices of one thread's regressions stay in its cache


class GroupProblem(NamedTuple):
    """The regressions of one group of variables, at the (p,) penalties `lam`."""

    design: Design
    objectives: Objectives
    criteria: StoppingCriteria
    group: Group
    lam: Numbers


def solve_group(problem: GroupProblem, is_active: Numbers, point: Coefficients) -> Coefficients:
    """Return `point` with those regressions of the group solved that the (p,) mask marks."""
    column_count = point.B.shape[1]
    nodes = problem.group.nodes
    if not is_eager(problem[:3], problem.lam, is_active, point):
        steps = jnp.where(is_active, point.steps, problem.criteria.max_steps)
        point = _solve_subset(problem, slice(None), point._replace(steps=steps), column_count)
        return point._replace(steps=point.steps * is_active)

    is_active = np.asarray(is_active)
    is_wide = column_count > MAX_COLUMNS_WITHOUT_WORKING_SET
    if problem.group.kind == "continuous" and on_cpu() and is_wide and is_active[nodes].any():
        point = _solve_subset(problem, is_active[nodes], point, None)
        is_active = is_active & (point.status != Status.CONVERGED)
    is_pending = is_active[nodes]
    required_sizes = SUPPORT_GROWTH * point.support[nodes] / MAX_FILL_FRACTION
    size = MIN_WORKING_SET_SIZE
    while is_pending.any():
        is_last = not is_wide or MIN_GATHER_RATIO * size > column_count
        size = column_count if is_last else size
        is_selected = is_pending & (is_last | (required_sizes <= size))
        if is_selected.any():
            point = _solve_subset(problem, is_selected, point, size)
        is_full = (point.status == Status.NOT_CONVERGED) & (
            point.support > MAX_FILL_FRACTION * size
        )
        is_pending = is_pending & (~is_selected | is_full[nodes]) & (not is_last)
        size *= 2
    return point


def _solve_subset(
    problem: GroupProblem, subset: np.ndarray | slice, point: Coefficients, size: int | None
) -> Coefficients:
    """Solve by Newton's method in working sets of `size`, or if None by coordinate descent."""
    design, objectives, criteria, group, lam = problem
    loss = objectives.losses[group.kind]
    batch_size = 1
    if size is not None:
        row_count = loss.Z.shape[1] if isinstance(loss, Likelihood) else size
        batch_size = compute_batch_size(size * row_count, len(group.nodes), shared_data=True)
    indices = pad_indices(np.arange(len(group.nodes))[subset], batch_size)
    nodes = group.nodes[indices]
    rows = group.rows[indices]
    tasks = Task(
        rows=rows,
        lam=lam[nodes],
        spread=to_host(objectives.spread)[nodes],
        magnitude=to_host(objectives.magnitude)[nodes],
        start=point.B[rows],
        steps=point.steps[nodes],
        strengths=None if design.strengths is None else to_host(design.strengths)[nodes],
    )
    if size is None:
        gram = cast(LeastSquares, loss).gram
        B, *diagnostics = _solve_on_cores(gram, objectives.factors, criteria, tasks)
    else:
        solve = Partial(make_regression_solver(size), loss, objectives.factors, criteria)
        B, *diagnostics = to_host(batch_map(solve, tasks, batch_size=batch_size))
    pairs = zip(point[1:], diagnostics, strict=True)
    return Coefficients(
        set_at_index(point.B, rows, B), *(set_at_index(old, nodes, new) for old, new in pairs)
    )


def _solve_on_cores(
    gram: Array, factors: Array, criteria: StoppingCriteria, tasks: Task
) -> Coefficients:
    task_count = len(tasks.lam)
    chunk_size = min(max(CHUNK_ENTRIES // len(gram), 1), len(gram))
    chunks = list(pad_indices(np.arange(task_count), chunk_size).reshape(-1, chunk_size))

    def solve_chunk(indices: np.ndarray) -> Coefficients:
        chunk = jax.tree.map(itemgetter(indices), tasks)
        return to_host(solve_least_squares(gram, factors, criteria, chunk))

    results = map_over_devices(solve_chunk, chunks, 0)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:task_count], *results)


def attach_derivative(
    design: Design, objectives: Objectives, point: Coefficients, lam: Numbers
) -> Coefficients:
    """Give traced coefficients their derivatives in the data and in `lam`."""
    if not is_traced(point):
        return point
    return point._replace(
        B=attach_coefficient_derivative(design, objectives, point, jnp.asarray(lam))
    )
