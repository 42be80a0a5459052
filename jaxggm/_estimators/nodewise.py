"""All p regressions along a sequence of penalties, each point starting from those before it."""

from typing import Any, NamedTuple

import numpy as np

from jaxggm._estimators.nodewise_report import make_neighborhood_fit
from jaxggm._estimators.warm_start import PathHistory, extrapolate_solution, init_history
from jaxggm._execution.working_sets import GroupProblem, attach_derivative, solve_group
from jaxggm._nodewise.design import Design, Objectives
from jaxggm._nodewise.newton import Coefficients
from jaxggm._results.nodewise import NeighborhoodFit
from jaxggm._runtime.tracing import (
    Numbers,
    Scalar,
    choose_array_namespace,
    disable_nan_checks,
    move_small_arrays_to_host,
    stop_gradient,
    to_host,
)
from jaxggm._solvers.certificate import Status, StoppingCriteria


class Regressions(NamedTuple):
    """The regressions on some rows. A lam is (p,), in the units of the standardised responses.

    In their `Coefficients`, B is (m, m + 1) and the rest are (p,).
    """

    design: Design
    objectives: Objectives
    criteria: StoppingCriteria

    def init_state(self) -> PathHistory:
        """The state before the first point."""
        null = to_host(self.objectives.null)
        zeros = np.zeros(len(self.design.kinds), np.int32)
        error = zeros.astype(null.dtype)
        return init_history(Coefficients(null, error, zeros, zeros, zeros + 1), error[:, None])

    def fit(
        self, history: PathHistory, lam: Any, is_active: Any = True
    ) -> tuple[PathHistory, Coefficients]:
        """Solve the active regressions; the others keep their last fit. It has no derivative."""
        self, history, lam = stop_gradient((self, history, lam))
        xp = choose_array_namespace(self, history, lam, is_active)
        last = history.last
        owner = self.design.owner
        lam, is_active = lam.astype(last.error.dtype), is_active & np.ones(len(lam), bool)
        smooth = is_active & (last.status <= Status.AT_FLOOR) & (lam > 0)
        extrapolation_factor = xp.where(
            smooth, history.compute_extrapolation_factor(lam[:, None]), 0
        )[owner, None]
        B = extrapolate_solution(
            last.B, history.before.B, extrapolation_factor, np.arange(len(owner) + 1)[None] == 0
        )
        lost = is_active & (~xp.isfinite(last.error) | (last.status == Status.NO_SOLUTION))
        B = xp.where(lost[owner, None], self.objectives.null, B)
        point = last._replace(B=B, steps=last.steps * ~is_active)
        for group in self.design.groups:
            problem = GroupProblem(self.design, self.objectives, self.criteria, group, lam)
            point = solve_group(problem, is_active, point)
        return history.append(
            point, xp.where(is_active[:, None], lam[:, None], history.last_point)
        ), point


def fit_at(
    rule: str,
    regressions: Regressions,
    units: Numbers,
    strict: Scalar,
    history: PathHistory,
    lam: Numbers,
) -> tuple[PathHistory, NeighborhoodFit]:
    """One step of a path, at a lam in the user's `units`: one number, or one for each variable."""
    lam = choose_array_namespace(lam).broadcast_to(lam, units.shape).astype(units.dtype)
    history, point = regressions.fit(history, lam / units)
    design = regressions.design
    point = attach_derivative(design, regressions.objectives, point, lam / units)
    with disable_nan_checks():
        return history, move_small_arrays_to_host(
            make_neighborhood_fit(design, point, lam, rule, strict)
        )
