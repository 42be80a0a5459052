"""Warm starts: where the next fit of a sequence begins."""

from typing import Any, NamedTuple

import numpy as np

from jaxggm._runtime.tracing import Numbers, choose_array_namespace, get_working_dtype

MAX_EXTRAPOLATION_FACTOR = 1.5  # times the last step; a longer extrapolation is worse than none


class PathHistory[Solution](NamedTuple):
    """The last two good solutions of a path, and their points, which are -1 until there are any."""

    last: Solution
    before: Solution
    last_point: Numbers
    before_point: Numbers

    def append(self, solution: Solution, point: Numbers) -> "PathHistory[Solution]":
        """With one more solution."""
        return PathHistory(solution, self.last, point, self.last_point)

    def compute_extrapolation_factor(self, point: Numbers) -> Any:
        """How many of the last steps ahead a point lies; the last axis holds its coordinates."""
        xp = choose_array_namespace(point, self)
        points = (point, self.last_point, self.before_point)
        usable = (self.before_point >= 0) & xp.isfinite(sum(points))
        new, last, before = (xp.where(usable, x, 0) for x in points)
        length = ((last - before) ** 2).sum(-1)
        extrapolation_factor = ((new - last) * (last - before)).sum(-1) / xp.where(
            length > 0, length, 1
        )
        return xp.where(
            (extrapolation_factor > 0) & (extrapolation_factor < MAX_EXTRAPOLATION_FACTOR),
            extrapolation_factor,
            0,
        )


def init_history[Solution](start: Solution, point: Numbers) -> PathHistory[Solution]:
    """The past of a path that has not begun."""
    none = np.full(point.shape, -1, get_working_dtype(point))
    return PathHistory(start, start, none, none)


def extrapolate_solution(last: Any, before: Any, extrapolation_factor: Any, may_cross: Any) -> Any:
    """The line through two solutions. An entry stops at zero, unless it `may_cross`.

    On one support, a covariance and a least-squares coefficient are exactly linear in lam.
    """
    xp = choose_array_namespace(last, before, extrapolation_factor)
    moved = last + xp.where(extrapolation_factor > 0, extrapolation_factor * (last - before), 0)
    return xp.where(may_cross | (xp.sign(moved) == xp.sign(last)), moved, 0)
