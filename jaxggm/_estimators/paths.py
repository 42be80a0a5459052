"""Fits along a sequence of penalties, each starting from the last good ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._estimators.estimators import Estimator, PenalizedEstimator, read_estimator
from jaxggm._execution.loops import run_path
from jaxggm._execution.options import Options
from jaxggm._inputs.matrices import Matrix, read_grid, read_matrix
from jaxggm._inputs.types import MatrixLike
from jaxggm._results.fit import Fit, mask_failed_fit
from jaxggm._runtime.arguments import read_count
from jaxggm._runtime.device import compute_batch_size, on_cpu, require_memory, run_on_input_device
from jaxggm._runtime.tracing import (
    Numbers,
    choose_array_namespace,
    disable_nan_checks,
    get_working_dtype,
    run_if,
    select_tree,
    to_host,
)
from jaxggm._runtime.trees import pytree
from jaxggm._solvers.certificate import Status
from jaxggm._solvers.problem import Problem

MAX_CONSECUTIVE_FAILURES = 2  # after which still smaller penalties are not tried


class _Failures(NamedTuple):
    """The latest run of fits that reached no bound at all."""

    length: Numbers | np.integer
    point: Numbers
    status: Any


type _PathState = tuple[Any, _Failures]  # the first is the estimator's own


@pytree
@dataclass(frozen=True)
class EstimatorPath:
    """The `PathModel` of an estimator.

    Attributes:
        strict: Whether a fit that fails is NaN.
        stop_after_failures: Whether to skip the smaller penalties after repeated failures.
    """

    estimator: Estimator
    strict: bool | Array
    stop_after_failures: bool | Array

    @property
    def is_small(self) -> bool:
        return self.estimator.is_small

    def pad(self) -> Self:
        return replace(self, estimator=self.estimator.pad())

    def unpad(self, fits: Fit) -> Fit:
        return self.estimator.unpad(fits)

    def make_placeholder(self) -> Fit:
        return self.estimator.make_placeholder()

    def init(self, point: Numbers) -> _PathState:
        no_failures = _Failures(np.int32(0), np.zeros(point.shape, point.dtype), np.int32(0))
        return self.estimator.init_state(point), no_failures

    def step(self, state: _PathState, point: Numbers) -> tuple[_PathState, Fit]:
        history, failures = state
        # Past repeated failures, a smaller penalty only makes the same problem harder.
        is_active = (failures.length < MAX_CONSECUTIVE_FAILURES) | (point > failures.point).any()
        history, fit = self.estimator.fit(history, point, is_active)
        status, error = to_host((fit.status, fit.error))
        fit = replace(fit, status=select_tree(is_active, fit.status, failures.status))
        has_no_bound = is_active & (error == np.inf) & (status != Status.INVALID_INPUT)
        extended = _Failures(failures.length + 1, point, status)
        failures = select_tree(self.stop_after_failures & has_no_bound, extended, failures)
        has_failed = status > Status.AT_FLOOR
        failures = failures._replace(length=failures.length * has_failed)
        with disable_nan_checks():
            fit = run_if(has_failed, partial(mask_failed_fit, fit, self.strict), fit)
        return (history, failures), fit


def fit_path(
    path: EstimatorPath, points: Numbers, order: Numbers, batch_size: int | None, progress: bool
) -> Fit:
    """Fit at all of the (L, d) points, visiting them in `order`, `batch_size` runs at a time."""
    count = len(points)
    S = path.estimator.S
    required_bytes = 2 * count * S.size * get_working_dtype(S).itemsize
    require_memory(
        required_bytes, f"A path of {count:,} fits", "Use fewer points, or jaxggm.select."
    )
    if batch_size is None:
        batch_size = 1 if on_cpu() else compute_batch_size(S.size, count)
    return run_path(path, points, order, min(read_count(batch_size, "batch_size"), count), progress)


def fit_penalized_path(
    unit: Problem, matrix: Matrix, points: Numbers, order: Numbers, options: Options, *batching: Any
) -> Fit:
    """`fit_path` for the strengths of `unit` times each point."""
    if isinstance(options.init, Fit) and np.ndim(options.init.status):  # start where that path did
        first = jnp.unravel_index(order[0], options.init.status.shape)
        options = options._replace(init=options.init[first])
    start = options.read_warm_start(unit, matrix.names)
    criteria = options.make_criteria(unit.S)
    estimator = PenalizedEstimator(
        unit, criteria, start, options.list_solvers(unit), matrix.S.ndim == 3
    )
    path = EstimatorPath(estimator, options.strict, options.strict & (options.max_steps is None))
    return matrix.label(fit_path(path, points, order, *batching))


@run_on_input_device
def estimator_path(
    S: MatrixLike,
    lams: MatrixLike,
    estimator: Callable[..., Fit],
    *,
    batch_size: int | None = None,
    progress: bool = False,
) -> Fit:
    """`estimator(S, lam, init=fit)` at each of `lams`, with order and failures as in `glasso_path`.

    >>> from jaxggm.learn import mcp_glasso
    >>> S = [[1.0, 0.6, 0.3], [0.6, 1.0, 0.5], [0.3, 0.5, 1.0]]
    >>> estimator_path(S, [0.7, 0.2], mcp_glasso).num_edges.tolist()
    [0, 2]
    """
    matrix = read_matrix(S)
    lams = read_grid(lams, "lams", matrix.S)
    custom = read_estimator(estimator, matrix.S)
    path = EstimatorPath(custom, strict=True, stop_after_failures=False)
    return matrix.label(
        fit_path(path, lams[:, None], argsort_descending(lams), batch_size, progress)
    )


def argsort_descending(lams: Numbers) -> Any:
    """The order in which every path takes its penalties."""
    return choose_array_namespace(lams).argsort(-lams, stable=True)
