"""Choosing the penalty of each regression, by any criterion."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxggm._estimators.nodewise import Regressions
from jaxggm._estimators.nodewise_report import compute_edge_weights
from jaxggm._estimators.paths import argsort_descending
from jaxggm._estimators.warm_start import PathHistory
from jaxggm._inputs.evidence import Evidence
from jaxggm._linalg.products import outer
from jaxggm._nodewise.design import Design, compute_deviances, compute_max_lams, make_objectives
from jaxggm._results.nodewise import Choice
from jaxggm._runtime.tracing import Numbers, Scalar, choose_array_namespace, to_device, to_host
from jaxggm._runtime.trees import STATIC, pytree
from jaxggm._selection.criteria import Criterion
from jaxggm._selection.grids import make_grid_ratios
from jaxggm._selection.nodewise_evidence import correct_deviances
from jaxggm._selection.resampled import (
    Resampled,
    ResampleScores,
    compute_stars_scores,
    find_stars_index,
)
from jaxggm._selection.search import GridScores, make_empty_scores, mask_missing_scores, search_grid
from jaxggm._selection.splits import Resamples
from jaxggm._solvers.certificate import Status

# The grid and the rules that end it are glmnet's, and so IsingFit's.
GRID_POINTS = {"cv": 50, "stars": 30}  # and 100 without resampling, which pays for each many times
MIN_RATIO, WIDE_MIN_RATIO = 1e-4, 1e-2  # of the largest lam; the second is for n < p
MIN_POINTS = 5
SATURATED = 0.999  # of the null deviance explained: the rest of the path only chases infinity
FLAT = 1e-5  # a smaller share gained from one point to the next ends the path
FLAT_DEVIANCE = 0.1  # unless n is so large that this share is still real evidence
MAX_SUPPORT = 0.5  # of the rows; nearer to interpolation the log of the RSS falls without bound
SHRINKAGE = 0.8  # a support may shrink as lam falls, but not below this share
# A path whose EBIC is this many edges' price above its best has only noise left.
MAX_EXCESS_EDGES = 30
MIN_LAMBDA_MAX = 1e-6  # keeps the grid positive for a response that is orthogonal to all others
DISTINCT = 0.95  # a step in lam shorter than this gains little even on a steep path


class NodewiseState(NamedTuple):
    """The warm start, and for each regression what decides when its path ends."""

    warm: PathHistory
    deviance: Numbers
    lowest: Numbers  # score
    is_active: Any
    visits: Scalar


@pytree
@dataclass(frozen=True)
class Neighborhoods:
    """The `Model` with a series for each variable, whose penalty is lam times its `lambda_max`."""

    regressions: Regressions
    standardize: Any
    used: Numbers  # the rows that it fits
    units: Any  # what each response was divided by, as a user's lam must be too
    lambda_max: Any
    penalty_per_parameter: Any
    evidence: Evidence | None
    rule: str = field(metadata=STATIC)
    # An eager fit sizes its working sets, so neither a step nor its resamples are compiled.
    batched: ClassVar = False
    is_small: ClassVar = False

    def make_empty_scores(self) -> GridScores:
        return make_empty_scores(len(self.lambda_max), self.lambda_max.dtype)

    def init_state(self, max_grid_size: int) -> NodewiseState:
        never, _, is_active, zero = self.make_empty_scores()
        return NodewiseState(self.regressions.init_state(), never, never, is_active, zero)

    def _advance(
        self, state: NodewiseState, lam: Any, is_requested: Numbers
    ) -> tuple[NodewiseState, GridScores, Any]:
        """Move down the path. The point's scores are the deviances, from so many rows."""
        design, objectives, _ = self.regressions
        xp = choose_array_namespace(self, state, lam, is_requested)
        before = state.warm.last_point[:, 0]
        lam = lam * self.lambda_max
        warm, fit = self.regressions.fit(state.warm, lam, is_requested)
        (deviance, rows), null = to_host(
            (compute_deviances(design, fit.B, self.used), objectives.null_deviance)
        )
        counts = xp.cumsum((fit.B[:, 1:] != 0).sum(1))[design.first + design.widths - 1]
        nonzeros = xp.diff(counts, prepend=0).astype(lam.dtype)
        good = fit.status <= Status.AT_FLOOR
        flat = (state.deviance - deviance < xp.minimum(FLAT * null, FLAT_DEVIANCE)) & (nonzeros > 0)
        flat &= (state.visits + 1 >= MIN_POINTS) & (lam < before * DISTINCT)
        spent = (deviance < (1 - SATURATED) * null) | (fit.support - 1 > MAX_SUPPORT * rows)
        is_active = is_requested & ~flat & ~spent
        failures = (is_requested & ~good).sum(dtype=np.int32)
        point = GridScores(xp.where(good, deviance, np.inf), nonzeros, is_active, failures)
        return NodewiseState(warm, deviance, state.lowest, is_active, state.visits + 1), point, rows

    def __call__(
        self, state: NodewiseState, lam: Scalar, active: Numbers
    ) -> tuple[NodewiseState, GridScores]:
        """`-2 loglik` plus the price of the nonzeros, as IsingFit scores a node."""
        state, point, rows = self._advance(state, lam, active)
        xp = choose_array_namespace(point)
        design = self.regressions.design
        deviance, count = point[:2]
        if self.evidence is not None:
            fit = state.warm.last.B, deviance, rows
            deviance, rows, count = to_host(
                correct_deviances(self.regressions, self.evidence, *fit)
            )
        cost = self.penalty_per_parameter * count
        scores = xp.where(active, _compute_misfit(design, deviance, rows) + cost, np.inf)
        lowest = xp.minimum(state.lowest, scores)
        # A deviance is never negative, so once the nonzeros alone cost more, no later fit can win.
        # The log of an RSS has no such bound. Any path also ends far above its best.
        bound = xp.where(design.continuous, -np.inf, SHRINKAGE * cost)
        score_bound = xp.maximum(scores - MAX_EXCESS_EDGES * self.penalty_per_parameter, bound)
        is_active = point.is_active & ~((score_bound > lowest) & xp.isfinite(scores))
        return state._replace(lowest=lowest), point._replace(scores=scores, is_active=is_active)

    def score_resample(
        self, split: Resamples, state: NodewiseState, lam: Scalar, active: Numbers
    ) -> tuple[NodewiseState, ResampleScores]:
        """A path that has ended keeps its last fit. A constant response is left out."""
        design, _, criteria = self.regressions
        objectives = make_objectives(design, split.train > 0, self.standardize)
        model = replace(
            self, regressions=Regressions(design, objectives, criteria), used=split.train > 0
        )
        xp = choose_array_namespace(objectives, state, lam, active)
        varies = to_host(objectives.varies)
        state, point, _ = model._advance(
            state, lam, active & varies & (state.is_active | (split.held is None))
        )
        left_out = ((state.visits == 1) & ~varies).sum(dtype=np.int32)
        B = state.warm.last.B
        good = varies & xp.isfinite(point.scores)
        point = point._replace(failures=point.failures + left_out)
        if split.held is None:
            edges = to_host(compute_edge_weights(design, B, self.rule)) != 0
            return state, ResampleScores(
                point, None, xp.where(outer(good), edges, -1).astype(np.int8)
            )
        losses, rows = to_host(compute_deviances(design, B, split.held > 0))
        losses = xp.where(good, losses, xp.where(varies, np.inf, 0)).astype(losses.dtype)
        return state, ResampleScores(point._replace(scores=losses), rows * varies * active, None)


def _compute_misfit(design: Design, deviance: Numbers, n: Numbers) -> Any:
    """`-2 loglik` up to a constant, at the best value of the dispersion where there is one.

    Real counts vary more than Poisson's law allows, which would make noise look like evidence. So
    their dispersion may rise above 1, as in a quasi-Poisson model.
    """
    xp = choose_array_namespace(deviance, n)
    profiled = n * xp.log(xp.maximum(deviance / n, np.finfo(deviance.dtype).tiny))
    overdispersed = (np.array(design.kinds) == "count") & (deviance > n)
    return xp.where(design.continuous, profiled, xp.where(overdispersed, profiled + n, deviance))


def choose_lams(
    model: Neighborhoods,
    criterion: Criterion,
    rows: Resamples | None,
    lams: Any,
    progress: bool,
) -> tuple[Any, Choice]:
    """Each variable's lam, in the user's units, from among `lams` or the default grid."""
    design, objectives, _ = model.regressions
    stars = criterion.name == "stars"
    columns, n = design.Z.shape
    xp = choose_array_namespace(model, lams)
    lambda_max = model.lambda_max
    units = model.units
    if lams is None:
        lambda_max, spread = to_host((compute_max_lams(design, objectives), objectives.spread))
        # A hair above the top, so that rounding lets no predictor in at the first point.
        lambda_max = xp.maximum(lambda_max, MIN_LAMBDA_MAX) * (
            1 + 4 * np.finfo(lambda_max.dtype).eps
        )
        # StARS takes one penalty for the whole graph, as a correlation with the response.
        lambda_max = (lambda_max / spread).max() * spread if stars else lambda_max
        ratio = WIDE_MIN_RATIO if stars or n < columns - 2 else MIN_RATIO
        lams = make_grid_ratios(GRID_POINTS.get(criterion.name, 100), ratio)
    lams = lams[argsort_descending(lams)].astype(lambda_max.dtype)
    counts = to_host(design.fitted)[design.first].sum(1).astype(lambda_max.dtype)
    model = replace(
        model,
        lambda_max=lambda_max,
        penalty_per_parameter=criterion.penalty_per_parameter(
            counts, len(design.owner) - design.widths
        ),
    )
    found = search_grid(
        model if rows is None else Resampled(model, rows, len(lambda_max), stars), lams, progress
    )

    grid = lams[:, None] * (lambda_max * units)[None]
    xp = choose_array_namespace(found, lambda_max)
    scores = found.points.scores
    index = found.points.scores.argmin(0)
    if stars:
        scores = xp.broadcast_to(compute_stars_scores(lams, found.points)[:, None], grid.shape)
        index = xp.full(len(lambda_max), find_stars_index(lams, found.points)[0])
    lams, index, at_edge = to_device((grid, index, index == len(grid) - 1))
    failed = to_device(found.points.failures.sum())
    choice = Choice(
        lams,
        mask_missing_scores(scores),
        index,
        at_edge,
        failed,
        to_device(criterion.gamma),
        criterion.name,
    )
    return xp.asarray(grid)[to_host(index), np.arange(len(lambda_max))], choice
