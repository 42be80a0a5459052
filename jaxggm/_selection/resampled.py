"""Cross-validation and StARS, over any model that can be fitted to a part of the rows."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self, cast

import numpy as np
from jax.tree_util import Partial

from jaxggm._execution.loops import map_with_retry
from jaxggm._execution.padding import pad_matrices
from jaxggm._runtime.compiling import jit_or_numpy
from jaxggm._runtime.control_flow import scan
from jaxggm._runtime.device import compute_batch_size
from jaxggm._runtime.tracing import (
    Numbers,
    Scalar,
    broadcast_tree,
    choose_array_namespace,
    disable_nan_checks,
    get_array_namespace,
    move_small_arrays_to_host,
    to_host,
)
from jaxggm._runtime.trees import STATIC, pytree
from jaxggm._selection.search import GridScores, Scorer, make_empty_scores
from jaxggm._selection.splits import Split

STARS_THRESHOLD = 0.05
# True edges that enter together make a spike of instability. It is taken for one only up to so
# many edges for each variable, and short of the complete graph, which is always stable.
SPIKE_EDGES = 5
COMPLETE = 0.9


class ResampleScores(NamedTuple):
    """What one resample gives at one lam."""

    point: GridScores  # its scores are sums over the held-out rows, or zero if it is left out
    rows: Any  # their number on each series
    graph: Any  # 1 for an edge, 0 for none, and -1 where a fit failed


class Model(Scorer, Protocol):
    """A scorer that can also be tried on a resample."""

    @property
    def batched(self) -> bool:
        """Whether resamples gain more from a batch than from a Python loop."""

    def score_resample(
        self, split: Any, state: Any, lam: Scalar, active: Numbers
    ) -> tuple[Any, ResampleScores]:
        """Fit the training part of a split, and score it on the rest if there is any."""


def _score_resample(
    model: Model, lam: Scalar, active: Numbers, element: Any
) -> tuple[Any, ResampleScores]:
    split, state = element
    return model.score_resample(split, state, lam, active)


def _step_resample(score_resample: Partial, _: None, element: Any) -> tuple[None, Any]:
    return None, move_small_arrays_to_host(score_resample(element))


def _find_failures(outputs: tuple[Any, ResampleScores]) -> np.ndarray:
    return np.asarray(outputs[1].point.failures) > 0


@pytree
@dataclass(frozen=True)
class Resampled:
    """The mean held-out loss on each series; or, if `stars`, the graph's instability on one."""

    model: Model
    splits: Any
    p: Any
    stars: bool = field(metadata=STATIC)

    @property
    def _count(self) -> int:
        return len(self.splits.train)

    @property
    def is_small(self) -> bool:
        return self.model.is_small

    def pad(self) -> Self:
        """Pad a Gaussian model and its splits. Held-out variances of 0 leave every score alone."""
        model = cast(Any, self.model).pad()
        size = model.estimator.S.shape[-1]
        train, test, rows = self.splits
        test = None if test is None else pad_matrices(test, size, diagonal_value=0)
        return replace(self, model=model, splits=Split(pad_matrices(train, size), test, rows))

    def make_empty_scores(self) -> GridScores:
        blank = self.model.make_empty_scores()
        return make_empty_scores(1, blank.scores.dtype) if self.stars else blank

    def init_state(self, max_grid_size: int) -> Any:
        return broadcast_tree(self.model.init_state(max_grid_size), self._count)

    def __call__(self, state: Any, lam: Scalar, active: Numbers) -> tuple[Any, GridScores]:
        score_resample = Partial(
            _score_resample, self.model, lam, active & self.model.make_empty_scores().is_active
        )
        with disable_nan_checks():
            if self.model.batched:
                batch_size = compute_batch_size(self.splits.train.shape[-1] ** 2, self._count)
                state, results = map_with_retry(
                    score_resample, (self.splits, state), _find_failures, batch_size=batch_size
                )
            else:
                state, results = scan(
                    Partial(_step_resample, score_resample), None, (self.splits, state)
                )[1]
        return state, to_host(
            _compute_instability(results, self.p) if self.stars else _compute_mean_loss(results)
        )


@jit_or_numpy
def _compute_mean_loss(results: ResampleScores) -> GridScores:
    xp = get_array_namespace(results.rows)
    losses, edges, is_active, failures = results.point
    rows = results.rows.sum(0)
    scores = xp.where(rows > 0, losses.sum(0) / rows, xp.inf)
    return GridScores(scores, edges.max(0), is_active.any(0), failures.sum(dtype=xp.int32))


@jit_or_numpy
def _compute_instability(results: ResampleScores, p: Any) -> GridScores:
    """The mean of `2 f (1 - f)` over pairs, where f is an edge's frequency."""
    xp = get_array_namespace(results.graph)
    dtype = results.point.scores.dtype
    judged = (results.graph >= 0).sum(0, dtype=dtype)
    f = (results.graph > 0).sum(0, dtype=dtype) / xp.maximum(judged, 1)
    score = xp.where(judged.max() > 1, (2 * f * (1 - f)).sum() / xp.maximum(p * (p - 1), 1), xp.inf)
    failures = results.point.failures.sum(dtype=xp.int32)
    edges = f.sum() / 2
    sparse = f.sum() < COMPLETE * p * (p - 1)
    is_active = sparse & (
        (score <= STARS_THRESHOLD) | (xp.isfinite(score) & (edges <= SPIKE_EDGES * p))
    )
    return GridScores(score[None], edges[None], is_active[None], failures)


def find_stars_index(lams: Numbers, points: GridScores) -> tuple[Any, Any]:
    """The index of the smallest stable lam that only a spike precedes, or else of the largest."""
    xp = choose_array_namespace(lams, points)
    raw = points.scores[:, 0]
    is_active = points.is_active[:, 0]
    scored = xp.isfinite(raw)
    above = (lams[None, :] > lams[:, None]) & scored[None, :]
    passes = raw <= STARS_THRESHOLD
    published = ~(above & ~passes[None, :]).any(1)
    chosen = passes & (published | (is_active & ~(above & ~is_active[None, :]).any(1)))
    largest = xp.argmax(xp.where(scored, lams, -1))
    return xp.where(chosen.any(), xp.argmin(xp.where(chosen, lams, np.inf)), largest), 0


def compute_stars_scores(lams: Numbers, points: GridScores) -> Any:
    """At each lam, the highest instability down to it, restarting below a spike."""
    xp = choose_array_namespace(lams, points)
    raw = points.scores[:, 0]
    scored = xp.isfinite(raw)
    chosen = xp.asarray(lams)[find_stars_index(lams, points)[0]]
    past = lams < xp.where((raw > STARS_THRESHOLD) & (lams > chosen), lams, np.inf).min()
    above = (lams[None, :] >= lams[:, None]) & scored[None, :] & (past[None, :] == past[:, None])
    return xp.where(scored, xp.where(above, raw[None, :], 0).max(1), np.inf)
