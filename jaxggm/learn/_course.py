"""One run of an optimiser over the parameters, kept on the path where fits have edges."""

from contextlib import suppress
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import optax

from jaxggm._results.base import ConvergenceError
from jaxggm._runtime.tracing import to_host
from jaxggm._solvers.certificate import Status
from jaxggm.learn._objective import Evaluation, Objective, level_and_direction

ENTRY_STRIDE = float(np.log(4))  # in log strength, when looking for the path
MAX_ENTRY_MOVES = 40  # strides enough to cross 24 orders of magnitude
LEVEL_STRIDES = 0.5, 0.02  # the first and the last, in search of the best overall strength
MAX_RESTARTS = 5  # an optimiser that keeps leaving the path has its optimum at the end of it
MAX_FAILED_SEARCHES = 1  # a second line search that gains nothing has met rounding, or a kink


class Course:
    """Where an optimiser is, and whether it can go on."""

    def __init__(self, objective: Objective, optimizer: Any, start: Evaluation) -> None:
        self.objective, self.here = objective, start
        self._optimizer = optax.with_extra_args_support(optimizer)
        self._state = self._optimizer.init(start.params)
        self._restarts = self._failed_searches = 0

    @property
    def stuck(self) -> bool:
        """Whether more steps would be of no use."""
        spent = self._restarts > MAX_RESTARTS or self._failed_searches > MAX_FAILED_SEARCHES
        return spent or not self.here.num_edges

    def step(self) -> Evaluation:
        """The point that one step reaches. If it is off the path, the course returns to that."""
        before, objective, fits_before = self.here, self.objective, self.objective.num_fits
        if self.stuck:
            return before
        # With jit off, a line search is a Python loop around the one compiled evaluation.
        with jax.disable_jit():
            extra = {
                "value": before.loss,
                "grad": before.gradient,
                "value_fn": objective.around(before),
            }
            move, self._state = self._optimizer.update(
                before.gradient, self._state, before.params, **extra
            )
        searched, reached = (
            objective.num_fits > fits_before,
            objective.at(_moved(before.params, move)),
        )
        self._failed_searches += searched and not float(reached.loss) < float(before.loss)
        self._restarts += not reached.num_edges
        self.here = onto_path(objective, reached)
        return reached


_moved = jax.jit(optax.apply_updates)


def _upwards(objective: Objective, point: Evaluation) -> Any:
    return level_and_direction(objective.model, point.params, objective.splits.features)[1]


def _raised(objective: Objective, point: Evaluation, stride: float) -> Evaluation:
    move = jax.tree.map(lambda x: stride * x, to_host(_upwards(objective, point)))
    return objective.at(_moved(point.params, move))


def onto_path(objective: Objective, point: Evaluation) -> Evaluation:
    """Lower the strengths while no fit has an edge, and raise them while every fit fails."""
    stride = 0.0
    for _ in range(MAX_ENTRY_MOVES):
        if point.num_edges or (point.fits.status == Status.INVALID_INPUT).all():
            break
        sign = -1 if point.kept.any() else 1
        bracketed = sign * stride < 0 or 0 < abs(stride) < ENTRY_STRIDE
        stride = sign * (abs(stride) / 2 if bracketed else ENTRY_STRIDE)
        point = _raised(objective, point, stride)
    return point


def at_best_level(objective: Objective, point: Evaluation) -> Evaluation:
    """Move all strengths together to where the loss is lowest, which cannot overfit."""
    stride = LEVEL_STRIDES[0]
    for _ in range(MAX_ENTRY_MOVES):
        pairs = zip(
            *map(jax.tree.leaves, to_host((point.gradient, _upwards(objective, point)))),
            strict=True,
        )
        slope = sum(float(np.vdot(*pair)) for pair in pairs)
        if stride < LEVEL_STRIDES[1] or slope == 0:
            break
        tried = _raised(objective, point, -stride * float(np.sign(slope)))
        better = tried.num_edges and tried.rank < point.rank
        point, stride = (tried, stride) if better else (point, stride / 2)
    return point


def validate_step(objective: Objective, point: Evaluation) -> None:
    """Raise, with the estimator's own message, if the optimiser has made the penalty invalid."""
    if point.kept.any():
        return
    try:
        with suppress(ConvergenceError):
            objective.model.fit(point.params, jax.tree.map(itemgetter(0), objective.splits), None)
    except ValueError as error:
        raise ValueError(
            f"The optimizer made the penalty invalid before it gained anything: {error} Use a "
            "smaller step, or a log_penalty that keeps the strengths valid."
        ) from error


def first_point(objective: Objective, params: Any) -> Evaluation:
    """The start, moved onto the path; or an error that says why there is none."""
    point = onto_path(objective, objective.at(params))
    if point.num_edges:
        return point
    if point.kept.any():
        raise ValueError("No fit has an edge at any strength tried, so there is nothing to learn.")
    if point.fits.converged.any():
        raise ValueError("The loss or its gradient is NaN or inf on every split: check held_out.")
    # Called eagerly, the estimator names the cause.
    objective.model.fit(params, jax.tree.map(itemgetter(0), objective.splits), None)
    raise ConvergenceError("The fit of every split failed at every strength tried.")
