"""The search down the penalties, on a given grid or on one that finds its own range.

At each lam, a scorer scores one candidate of each series. A series is a pruning threshold and a
lam2 of a Gaussian model, or a variable of a nodewise one. Eager and traced calls run the same
steps, so they choose the same graph.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxggm._estimators.paths import argsort_descending
from jaxggm._execution.loops import run_search_step
from jaxggm._runtime.control_flow import scan, while_loop
from jaxggm._runtime.tracing import (
    Numbers,
    Scalar,
    choose_array_namespace,
    disable_nan_checks,
    get_static_count,
    run_if,
    select_tree,
    set_at_index,
    to_device,
)
from jaxggm._runtime.trees import STATIC, pytree

MAX_FINE_SEARCH_SIZE = 100  # variables; up to here fits are cheap enough for a finer search
MIN_LAMBDA_RATIO = 1e-6  # of the largest lam; a penalty below this is rounding
ROUNDING = 2e-7  # a score's relative rounding error in float32
MAX_CATCH_UP_STEPS = 50  # a series that would need more to reach the best score is not falling
MAX_DEFICIT_FRACTION = 0.1  # of the best gain; a series further behind is not worth large fits


class GridScores(NamedTuple):
    """What is kept from one lam."""

    scores: Any  # on each series; infinite if it failed or was not tried
    edges: Any  # of the candidate of each series
    is_active: Any  # the series that may still gain from a smaller lam
    failures: Any


class Scorer(Protocol):
    """A pytree that scores the candidates at one lam."""

    @property
    def is_small(self) -> bool:
        """Whether its fits are so quick that all those at one lam should be one compiled call."""

    def make_empty_scores(self) -> GridScores:
        """The point at which no series was tried."""

    def init_state(self, max_grid_size: int) -> Any:
        """The state before the first of at most `max_grid_size` penalties."""

    def __call__(self, state: Any, lam: Scalar, active: Numbers) -> tuple[Any, GridScores]:
        """The new state, and the scores of the active series."""


def make_empty_scores(series: int, dtype: Any) -> GridScores:
    """That point, for so many series."""
    zeros = np.zeros(series, dtype)
    return GridScores(zeros + np.inf, zeros, np.ones(series, bool), np.int32(0))


class SearchResult(NamedTuple):
    """The penalties tried, their points, and the scorer's last state."""

    lams: Any
    points: GridScores
    scorer_state: Any
    is_grid_exhausted: Scalar = True  # whether the grid ended before the scores said to stop


def _score_lambda(
    scorer: Scorer, scorer_state: Any, lam: Any, active: Any
) -> tuple[Any, GridScores]:
    step = partial(run_search_step, scorer, scorer_state, lam, active)
    return run_if(active.any(), step, (scorer_state, scorer.make_empty_scores()))


def _grid_step(scorer: Scorer, to_the_end: bool, state: Any, lam: Scalar) -> tuple[Any, GridScores]:
    scorer_state, point = _score_lambda(scorer, state[0], lam, state[1])
    return (scorer_state, state[1] & (point.is_active | to_the_end)), point


def search_grid(
    scorer: Scorer, lams: Numbers, progress: bool, to_the_end: bool = False
) -> SearchResult:
    """Score the lams from the largest down, on each series while it is active, or `to_the_end`."""
    state = (scorer.init_state(len(lams)), scorer.make_empty_scores().is_active)
    step = Partial(_grid_step, scorer, to_the_end)
    (scorer_state, _), points = scan(step, state, lams, argsort_descending(lams), progress=progress)
    return SearchResult(lams, points, scorer_state)


@pytree
@dataclass(frozen=True)
class AdaptiveGrid:
    """A grid from `lambda_max` down to `least` and past the optimum, and finer around that.

    `best(lams, points)` gives the index of the optimum, and its series. If `least` is None, the
    scorer alone says when to stop, and the optimum lies just before the next index.
    """

    lambda_max: Any
    least: Any
    floor: Scalar  # no lam is tried below this
    best: Callable[[Any, GridScores], tuple[Any, Any]] = field(metadata=STATIC)
    p: int = field(metadata=STATIC)

    @property
    def ratio(self) -> float:
        """That of each step down."""
        return 0.9 if self.p <= MAX_FINE_SEARCH_SIZE else 0.82

    @property
    def gaps(self) -> np.ndarray:
        """Those that a round of refinement halves. Gap 0 follows the optimum."""
        reach = 2 if self.p <= MAX_FINE_SEARCH_SIZE else 1
        return np.zeros(1, int) if self.least is None else np.arange(-reach, reach)

    @property
    def refinements(self) -> int:
        """The number of gaps halved in all."""
        return len(self.gaps) * (3 if self.p <= 4 * MAX_FINE_SEARCH_SIZE else 2)

    def steps_to(self, fraction: float) -> int:
        """The number of steps down to this share of the top."""
        return int(np.log(fraction) / np.log(self.ratio)) + 1


class _State(NamedTuple):
    scorer_state: Any
    lams: Any  # those tried, in that order, and then -1
    points: GridScores
    lambda_count: Any
    lam: Any  # the next, for the series that are `active`
    active: Any
    refinement_count: Any  # how many gaps have been taken up
    queue: Any  # the midpoints of this round
    is_refined: Any  # the series that it scores
    is_grid_exhausted: Scalar


def search_range(scorer: Scorer, grid: AdaptiveGrid, progress: bool) -> SearchResult:
    """Search a range. Under a trace, the last lam is repeated to fill a fixed length."""
    max_grid_size = grid.steps_to(MIN_LAMBDA_RATIO) + grid.refinements
    empty_scores = scorer.make_empty_scores()
    zero = np.int32(0)
    lams = np.full(max_grid_size, -1, empty_scores.scores.dtype)
    points = jax.tree.map(lambda x: np.repeat(x[None], max_grid_size, 0), empty_scores)
    state = _State(
        scorer_state=scorer.init_state(max_grid_size),
        lams=lams,
        points=points,
        lambda_count=zero,
        lam=choose_array_namespace(grid).asarray(grid.lambda_max, lams.dtype),
        active=empty_scores.is_active,
        refinement_count=zero,
        queue=lams[grid.gaps],
        is_refined=empty_scores.is_active,
        is_grid_exhausted=np.False_,
    )
    total = grid.steps_to(0.05) + grid.refinements if progress else None
    state = while_loop(
        lambda s: s.refinement_count <= grid.refinements,
        Partial(_range_step, scorer, grid),
        state,
        total=total,
    )
    lambda_count = np.arange(get_static_count(state.lambda_count, max_grid_size))
    order = argsort_descending(state.lams)[
        choose_array_namespace(state).minimum(lambda_count, state.lambda_count - 1)
    ]
    lams, points = jax.tree.map(lambda x: x[order], (state.lams, state.points))
    return SearchResult(lams, points, state.scorer_state, state.is_grid_exhausted)


def _range_step(scorer: Scorer, grid: AdaptiveGrid, state: _State) -> _State:
    scorer_state, point = _score_lambda(scorer, state.scorer_state, state.lam, state.active)
    xp = choose_array_namespace(state, point)
    used = state.active.any()
    lams = set_at_index(state.lams, state.lambda_count, xp.where(used, state.lam, -1))
    points = jax.tree.map(
        lambda whole, x: set_at_index(whole, state.lambda_count, x), state.points, point
    )
    state = state._replace(
        scorer_state=scorer_state, lams=lams, points=points, lambda_count=state.lambda_count + used
    )

    active = state.active & point.is_active & (state.refinement_count == 0)
    if grid.least is not None:
        active &= _find_active_series(
            points.scores,
            state.lambda_count,
            state.lam <= grid.least,
            grid.p <= MAX_FINE_SEARCH_SIZE,
        )
    has_capacity = state.lambda_count < grid.steps_to(MIN_LAMBDA_RATIO)
    can_descend = has_capacity & (state.lam * grid.ratio > grid.floor)
    down = state._replace(lam=state.lam * grid.ratio, active=active)
    state = state._replace(
        is_grid_exhausted=state.is_grid_exhausted | (active.any() & (grid.lambda_max > 0))
    )
    return run_if(~(active.any() & can_descend), lambda: _refine_grid(grid, state), down)


@np.errstate(invalid="ignore")
def _find_active_series(
    scores: Numbers, lambda_count: Scalar, may_stop: Scalar, small: bool
) -> Any:
    """Which series to follow further, given the (lams, series) scores on the way down."""
    xp = choose_array_namespace(scores, lambda_count, may_stop)
    window_size = 4 if small else 2
    best = scores.min()
    recent = scores[xp.maximum(lambda_count - 1 + np.arange(-window_size, 1), 0)]
    noticeable = xp.maximum(ROUNDING * abs(best), (recent[1:] - best) / MAX_CATCH_UP_STEPS)
    falling = (recent[1:] + noticeable < recent[:-1]).any(0)
    behind = (scores.min(0) - best > MAX_DEFICIT_FRACTION * (scores[0].min() - best)) & (not small)
    rising = ((recent[1:] > recent[:-1]) | xp.isinf(recent[1:])).all(0)
    over = may_stop & ~(falling & ~behind).any()
    return (lambda_count <= window_size) | ~(over | (rising & behind))


def _refine_grid(grid: AdaptiveGrid, state: _State) -> _State:
    """Take up the next gap. Each round begins by finding the optimum."""
    xp = choose_array_namespace(state)
    order = argsort_descending(state.lams)
    lams, points = jax.tree.map(lambda x: x[order], (state.lams, state.points))
    grid_index, series_index = grid.best(lams, points)
    gaps = grid_index + grid.gaps
    slot = state.refinement_count % len(grid.gaps)
    upper, lower = (xp.sqrt(xp.abs(lams[xp.clip(gaps + end, 0, len(lams) - 1)])) for end in (0, 1))
    midpoints = xp.where((gaps >= 0) & (gaps + 1 < state.lambda_count), upper * lower, -1)
    is_refined = (xp.arange(len(state.active)) == series_index) | (grid.p <= MAX_FINE_SEARCH_SIZE)
    queue, is_refined = select_tree(
        slot == 0, (midpoints, is_refined), (state.queue, state.is_refined)
    )
    active = is_refined & (queue[slot] > 0)
    return state._replace(
        lam=queue[slot],
        active=active,
        refinement_count=state.refinement_count + 1,
        queue=queue,
        is_refined=is_refined,
    )


def find_best_index(lams: Numbers, points: GridScores) -> tuple[Any, Any]:
    """Return the lowest score's lam and series indices. Ties go to the largest lam."""
    xp = choose_array_namespace(lams, points)
    scores = points.scores.min(1)
    grid_index = xp.argmax(xp.where(scores == scores.min(), lams, -np.inf))
    return grid_index, xp.argmin(points.scores[grid_index])


def mask_missing_scores(scores: Numbers) -> Array:
    """Scores for users, with NaN for those that are missing."""
    xp = choose_array_namespace(scores)
    with disable_nan_checks():
        return to_device(xp.where(xp.isinf(scores), np.nan, scores))
