"""Gaussian estimators as functions of a point on a path, which remember where they have been."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxggm._estimators.warm_start import PathHistory, extrapolate_solution, init_history
from jaxggm._execution.executor import solve_problem
from jaxggm._execution.padding import is_small, pad_problem, unpad_fit
from jaxggm._execution.traced_fit import WarmStart, make_cold_start, make_warm_start
from jaxggm._inputs.estimators import trace_estimator
from jaxggm._linalg.products import on_diagonal
from jaxggm._linalg.proxes import scale_strength
from jaxggm._results.base import ConvergenceError
from jaxggm._results.fit import Fit, unlabelled
from jaxggm._runtime.compiling import jit_or_numpy
from jaxggm._runtime.tracing import (
    Numbers,
    choose_array_namespace,
    get_array_namespace,
    get_working_dtype,
    select_tree,
    stop_gradient,
)
from jaxggm._runtime.trees import STATIC, list_node_classes, pytree
from jaxggm._solvers.certificate import Status, StoppingCriteria
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.solve import AUTO, SolverNames


class Estimator(Protocol):
    """A pytree that fits its own matrix at any penalty."""

    @property
    def S(self) -> Any:
        """That matrix, (K, p, p)."""

    @property
    def is_small(self) -> bool:
        """Whether its fits are so quick that a loop of them should be compiled."""

    def pad(self, size: int | None = None) -> Self:
        """Return the estimator of the padded matrix."""

    def unpad(self, fit: Fit) -> Fit:
        """Return a fit of this estimator, given one of itself or of `self.pad()`."""

    def with_matrix(self, S: Numbers) -> Self:
        """The same estimator of another matrix."""

    def init_state(self, point: Numbers) -> Any:
        """The state before the first point."""

    def make_placeholder(self) -> Fit:
        """A failed fit with the shapes of its results."""

    def fit(self, history: Any, point: Any, is_active: Any = True) -> tuple[Any, Fit]:
        """The new state and the best iterate. It never raises, and may idle unless `is_active`."""


def make_failed_fit(shapes: Any) -> Any:
    """A fit of these shapes that has not converged, and so is ignored as a start."""
    fit = jax.tree.map(lambda x: np.zeros(x.shape, get_working_dtype(x)), shapes)
    return replace(
        fit, error=fit.error + np.inf, status=fit.status + np.int32(Status.NOT_CONVERGED)
    )


@pytree
@dataclass(frozen=True)
class PenalizedEstimator:
    """The solver, for the penalty of `unit` with its strengths times the point's coordinates."""

    unit: Problem
    criteria: StoppingCriteria
    init: WarmStart | None = None
    solvers: SolverNames = field(default=AUTO, metadata=STATIC)
    stacked: bool = field(default=False, metadata=STATIC)

    @property
    def S(self) -> Any:
        return self.unit.S

    @property
    def is_small(self) -> bool:
        return is_small(self.unit)

    def pad(self, size: int | None = None) -> Self:
        unit, init, criteria = pad_problem(self.unit, self.init, self.criteria, size)
        return replace(self, unit=unit, init=init, criteria=criteria)

    def unpad(self, fit: Fit) -> Fit:
        return unpad_fit(fit, self.S.shape[-1], self.criteria)

    def with_matrix(self, S: Numbers) -> Self:
        return replace(self, unit=self.unit._replace(S=S))

    def init_state(self, point: Numbers) -> PathHistory:
        return init_history(self.init or make_cold_start(self.unit), point)

    def make_placeholder(self) -> Fit:
        S = self.S if self.stacked else self.S[0]
        count = self.criteria.max_steps
        return make_failed_fit(Fit(S, S, self.criteria.tol, count, count))

    def fit(
        self, history: PathHistory, point: Any, is_active: Any = True
    ) -> tuple[PathHistory, Fit]:
        weights, tree = jax.tree.flatten(self.unit.penalty)
        penalty = jax.tree.unflatten(
            tree, [scale_weights(w, point[k]) for k, w in enumerate(weights)]
        )
        criteria = self.criteria._replace(max_steps=self.criteria.max_steps * is_active)
        problem = self.unit._replace(penalty=penalty)
        start = _predict_start(history, point)
        fit = solve_problem(problem, start, criteria, self.solvers, self.stacked)
        return _update_history(history, fit, point), fit


def scale_weights(weights: Numbers, lam: Numbers) -> Any:
    """`scale_strength`, in NumPy where that will do. A zero, as in padding, stays one."""
    xp = choose_array_namespace(weights, lam)
    lam = xp.where((weights == 0) & xp.isinf(lam), 0, lam)
    if xp is jnp:
        return jax.jit(scale_strength)(weights, lam)
    weights, lam = map(np.asarray, (weights, lam))
    with np.errstate(invalid="ignore"):
        return np.where(np.isinf(weights), weights, weights * lam).astype(weights.dtype)


@jit_or_numpy
def _update_history(history: PathHistory, fit: Fit, point: Array) -> PathHistory:
    longer = history.append(make_warm_start(fit, True), point)
    return stop_gradient(select_tree(fit.converged, longer, history))


@jit_or_numpy
def _predict_start(history: PathHistory, point: Array) -> WarmStart:
    Z, W, usable = history.last
    before = history.before
    extrapolation_factor = history.compute_extrapolation_factor(stop_gradient(point))
    moved = extrapolate_solution(Z, before.Z, extrapolation_factor, False)
    return WarmStart(
        get_array_namespace(Z, moved).where(on_diagonal(Z) & (moved == 0), Z, moved),
        extrapolate_solution(W, before.W, extrapolation_factor, True),
        usable,
    )


@pytree
@dataclass(frozen=True)
class CustomEstimator:
    """A user's `estimator(S, lam, init=fit)`."""

    estimator: Partial
    S: Any
    shapes: Fit
    closed: Any  # what it closes over, which may be traced
    classes: tuple[type, ...] = field(metadata=STATIC)

    @property
    def is_small(self) -> bool:
        return False  # its cost is unknown

    def pad(self, size: int | None = None) -> Self:
        return self

    def unpad(self, fit: Fit) -> Fit:
        return fit

    def with_matrix(self, S: Numbers) -> Self:
        return replace(self, S=S)

    def init_state(self, point: Numbers) -> Fit:
        return self.shapes

    def make_placeholder(self) -> Fit:
        return self.shapes

    def fit(self, history: Fit, point: Any, is_active: Any = True) -> tuple[Fit, Fit]:
        try:
            fit = unlabelled(self.estimator(self.S[0], point[0], init=history))
        except ConvergenceError:
            return history, self.shapes
        fit = replace(fit, has_tied_magnitudes=self.shapes.has_tied_magnitudes)
        return lax.stop_gradient(select_tree(fit.converged, fit, history)), fit


def read_estimator(estimator: Any, S: Numbers) -> CustomEstimator:
    """A user's estimator of one matrix, traced once to learn the shapes of its results."""
    estimator, shapes, closed = trace_estimator(estimator, S)
    return CustomEstimator(
        estimator,
        S[None],
        make_failed_fit(unlabelled(shapes)),
        closed,
        list_node_classes(estimator),
    )
