"""Choosing one Gaussian model, of one class or several, by any criterion."""

from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxggm._estimators.estimators import CustomEstimator, Estimator
from jaxggm._execution.loops import has_compiled_step, pad_if_eager, run_search_step
from jaxggm._execution.retry import is_retry_due
from jaxggm._inputs.dependence import NEAR_DUPLICATE, has_duplicates
from jaxggm._inputs.labels import column_label
from jaxggm._inputs.matrices import Matrix
from jaxggm._linalg.products import outer
from jaxggm._results.base import ConvergenceError, Names
from jaxggm._results.fit import Fit, in_units, mask_failed_fit
from jaxggm._runtime.compiling import jit_or_numpy
from jaxggm._runtime.control_flow import while_loop
from jaxggm._runtime.tracing import (
    Numbers,
    Scalar,
    choose_array_namespace,
    disable_nan_checks,
    get_array_namespace,
    get_working_dtype,
    is_concretely_true,
    move_small_arrays_to_host,
    to_device,
    to_host,
)
from jaxggm._selection.candidates import (
    MIN_LARGE_SIZE,
    PRUNE_FRACTIONS,
    BestCandidate,
    Candidates,
    SearchState,
)
from jaxggm._selection.criteria import Criterion, ScoreFunction
from jaxggm._selection.grids import compute_lambda_max
from jaxggm._selection.resampled import Resampled, compute_stars_scores, find_stars_index
from jaxggm._selection.result import Selection
from jaxggm._selection.search import (
    AdaptiveGrid,
    Scorer,
    SearchResult,
    find_best_index,
    mask_missing_scores,
    search_grid,
    search_range,
)
from jaxggm._selection.shrinkage import shrink_refit
from jaxggm._selection.splits import Split, draw_rows, split_matrices
from jaxggm._selection.stacked_samples import StackedSamples, compute_common_scale
from jaxggm._solvers.certificate import Status

DUPLICATE = 16  # roundings; a correlation this near to 1 or -1 is that of a duplicate
NEGLIGIBLE_WEIGHT = 1e-3  # of the usual one
# Doublings of the largest lam, in search of an empty graph under a user's estimator.
MAX_DOUBLINGS = 6


class SelectionProblem(NamedTuple):
    """The data of each class, and the estimator of their standardised matrices."""

    pool: StackedSamples
    estimator: Estimator
    weights: Any  # (K, p, p): what an entry of S must exceed, over lam, to be an edge
    lam2s: Any = None  # the second strengths of a joint penalty
    classes: Names = None
    settings: tuple[tuple[str, str], ...] = ()  # the options that `print` states


def choose_model(
    problem: SelectionProblem,
    criterion: Criterion,
    lams: Any,
    refit: bool,
    prune: bool | None,
    progress: bool,
) -> Selection:
    """Search the penalties, and fit the choice to the default accuracy."""
    if prune and (criterion.resamples or not refit):
        raise ValueError("prune=True needs an information criterion, with refitting.")
    if refit:
        _validate_no_duplicates(problem)
    settings = criterion.describe_resamples()
    settings |= {} if lams is None else {"grid": "as given"}
    settings |= {"prune": "no"} if prune is False else {}
    model = make_candidates(problem, criterion, refit, prune is not False, problem.pool.S[0].size)
    scorer, found = _search_penalties(
        problem, move_small_arrays_to_host(model), criterion, lams, progress
    )
    grid_index, series_index = (find_stars_index if criterion.name == "stars" else find_best_index)(
        found.lams, found.points
    )
    row, column = divmod(series_index, model.shape[1])
    lam = _take(found.lams, grid_index)
    lam2 = _take(problem.lam2s, row)
    best_candidate = _get_best_candidate(scorer, model, found.scorer_state, lam, series_index)
    fit, penalized = make_final_fits(model, best_candidate, model.point(lam, lam2))
    fit = _validate_choice(problem, found, fit, refit)
    shrinkage = 0 * model.n[0]
    if refit and not criterion.resamples and problem.lam2s is None:
        fit, shrinkage = shrink_refit(fit, problem.pool.samples[0])

    scores = found.points.scores.reshape(-1, *model.shape).min(2)
    if problem.lam2s is None:
        one: Any = 0
        index = grid_index
        lams = found.lams
        scores = (
            compute_stars_scores(lams, found.points) if criterion.name == "stars" else scores[:, 0]
        )
    else:
        xp = choose_array_namespace(found.lams, problem.lam2s)
        one = slice(None)
        lams = xp.stack(xp.meshgrid(found.lams, problem.lam2s, indexing="ij"), -1)
        index = (grid_index, row)
        lam = model.point(lam, lam2)
    (samples, _, S, scale, *_) = problem.pool
    first = problem.pool.samples[0]
    means = [sample.mean for sample in samples]
    label = Matrix(S, first.names, problem.classes).label
    spec = to_device(replace(first.spec, max_inflation=problem.pool.evidence.max_inflation))
    with disable_nan_checks():
        fit, penalized = (
            replace(label(to_device(in_units(mask_failed_fit(x), scale[one]))), data_spec=spec)
            for x in (fit, penalized)
        )
    numbers = {
        "lam": lam,
        "index": index,
        "lams": lams,
        "at_edge": _is_at_edge(found, grid_index, series_index, S.shape[-1])
        | _is_lam2_at_edge(problem, lam2, fit),
        "num_failed": found.points.failures.sum(),
        "threshold": _take(model.thresholds, column) if refit else 0 * model.n[0],
        "shrinkage": shrinkage,
        "n": model.n[one],
        "gamma": criterion.gamma,
    }
    return Selection(
        fit,
        penalized,
        scores=mask_missing_scores(scores),
        mean=None if means[0] is None else choose_array_namespace(means).stack(means)[one],
        criterion=criterion.name,
        refit=bool(refit),
        correlation=spec.correlation,
        settings=(*problem.settings, *settings.items()),
        **to_device(numbers),
    )


def make_candidates(
    problem: SelectionProblem, criterion: Criterion, refit: bool, prune: bool, pairs: int
) -> Candidates:
    """What to score, when an edge is one of so many `pairs`."""
    pool = problem.pool
    informed = not criterion.resamples
    n = pool.evidence.n
    p = pool.S.shape[-1]
    shares = np.array(
        PRUNE_FRACTIONS[:: 1 if p < MIN_LARGE_SIZE and pool.ties is None else 2], n.dtype
    )
    shares = shares if prune and informed else shares[:1]
    thresholds = shares * _compute_min_partial_correlation(criterion, pool) if refit else None
    # The lasso shrinks a false edge far more than a small sample inflates it.
    small = pool.evidence.small and (refit or isinstance(problem.estimator, CustomEstimator))
    evidence = replace(pool.evidence, small=bool(small)) if informed else None
    score_function = ScoreFunction(
        pool.S, n, criterion.penalty_per_parameter(n, pairs) * informed, evidence, pool.ties
    )
    information_fraction = (n / n.sum())[:, None, None] / pool.doubt
    return Candidates(
        problem.estimator,
        n,
        information_fraction,
        score_function,
        problem.lam2s,
        thresholds,
        not informed,
    )


def _compute_min_partial_correlation(criterion: Criterion, pool: StackedSamples) -> Any:
    """The partial correlation that just pays the price of an edge, for the best known pair."""
    n = pool.evidence.n
    return (criterion.penalty_per_parameter(n, pool.S[0].size).mean() * pool.least / n.sum()) ** 0.5


def _search_penalties(
    problem: SelectionProblem,
    model: Candidates,
    criterion: Criterion,
    lams: Numbers | None,
    progress: bool,
) -> tuple[Scorer, SearchResult]:
    scorer: Candidates | Resampled = model
    fitted = problem.estimator.S
    stars = criterion.name == "stars"
    p = fitted.shape[-1]
    if criterion.resamples:
        splits = _make_splits(problem, criterion, model.n)
        scorer = Resampled(model, splits, p, stars)
        fitted = splits.train
    scorer = pad_if_eager(scorer)
    if lams is not None:
        return scorer, search_grid(scorer, lams.astype(model.n.dtype), progress, to_the_end=True)
    lambda_max = _find_lambda_max(problem, fitted)
    pool = problem.pool
    xp = choose_array_namespace(lambda_max, problem.weights, pool.S, pool.doubt)
    size = _compute_min_partial_correlation(criterion, pool) * pool.doubt**0.5
    # The search goes on until every correlation that may yet pay for an edge has had its turn.
    waiting = (
        xp.triu(xp.abs(pool.S) >= size, 1) & xp.isfinite(problem.weights) & (problem.weights > 0)
    )
    turn = xp.where(waiting, size / xp.where(waiting, problem.weights, 1), lambda_max).min()
    # Without refitting, the first edges are shrunk too much to pay at once, so an information
    # criterion often rises before it falls.
    early = lambda_max / 3 if model.thresholds is None and not criterion.resamples else lambda_max
    least = None if stars else xp.minimum(turn, early)
    # The likelihood of a duplicate grows without bound as lam falls, and would buy every edge.
    floor = has_duplicates(pool.S) * turn / 2
    return scorer, search_range(
        scorer,
        AdaptiveGrid(lambda_max, least, floor, find_stars_index if stars else find_best_index, p),
        progress,
    )


def _take(values: Numbers | None, index: Any) -> Any:
    return None if values is None else choose_array_namespace(values, index).asarray(values)[index]


def _make_splits(problem: SelectionProblem, criterion: Criterion, n: Numbers) -> Split:
    """Every resample's (K, p, p) matrices, standardised by its own training rows."""
    tables = [sample.table for sample in problem.pool.samples if sample.table is not None]
    if not tables:
        raise ValueError(f"criterion={criterion.name!r} resamples rows, so it needs X, not S.")
    spec: Any = problem.pool.samples[0].spec
    pairs = zip(
        tables,
        draw_rows(criterion._replace(serial=spec.serial), tables, spec.missing),
        strict=True,
    )
    with disable_nan_checks():
        classes = [
            split_matrices(table, spec.correlation, spec.missing, rows) for table, rows in pairs
        ]
        for splits, _ in classes:
            _validate_resamples(splits.train, criterion.name, tables[0].names)
        return _stack_class_splits(classes, n, problem.pool.ties)


def _validate_resamples(matrices: Numbers, criterion: str, names: Names) -> None:
    """Raise if over half of the (resamples, p, p) training matrices are undefined."""
    undefined_counts = (
        choose_array_namespace(matrices).isnan(move_small_arrays_to_host(matrices)).sum(-1)
    )
    failure_count = to_host((undefined_counts > 0).any(-1).sum())
    if is_concretely_true(2 * failure_count > len(matrices)):
        column = column_label(int(undefined_counts.sum(0).argmax()), names)
        raise ConvergenceError(
            f"criterion={criterion!r} cannot use {failure_count} of its {len(matrices)} resamples, "
            f"most often because {column} is constant in their rows. Drop columns that are nearly "
            "constant, or use criterion='ebic'."
        )


@partial(jit_or_numpy, static_argnames="ties")
def _stack_class_splits(classes: list[tuple[Split, Array]], n: Array, ties: str | None) -> Split:
    (train, test, rows), sds = jax.tree.map(
        lambda *parts: get_array_namespace(*parts).stack(parts, 1), *classes
    )
    factor = outer(sds / compute_common_scale(sds, n, ties))
    return Split(train * factor, None if test is None else test * factor, rows)


def _find_lambda_max(problem: SelectionProblem, fitted: Numbers) -> Any:
    """A lam at which no matrix has an edge; a resample may need a larger one than the whole."""
    estimator = problem.estimator
    tops = [
        to_host(compute_lambda_max(S, _raise_negligible_weights(problem.weights)))
        for S in (estimator.S, fitted)
    ]
    lambda_max = choose_array_namespace(tops).maximum(*tops)
    if not isinstance(estimator, CustomEstimator):
        return lambda_max
    state = lambda_max / 2, np.int32(0), np.True_
    return while_loop(
        lambda s: s[2] & (s[1] <= MAX_DOUBLINGS), Partial(_double_lambda, estimator), state
    )[0]


def _raise_negligible_weights(weights: Numbers) -> Any:
    """A pair with a negligible weight is as good as free, and must not set the top lam."""
    xp = choose_array_namespace(weights)
    counted = (weights > 0) & xp.isfinite(weights)
    usual = xp.exp(xp.log(xp.where(counted, weights, 1)).sum() / xp.maximum(counted.sum(), 1))
    return xp.where(counted, xp.maximum(weights, NEGLIGIBLE_WEIGHT * usual), weights).astype(
        weights.dtype
    )


def _double_lambda(estimator: CustomEstimator, state: Any) -> Any:
    lam = 2 * state[0]
    return (
        lam,
        state[1] + 1,
        to_host(estimator.fit(estimator.make_placeholder(), lam[None])[1].num_edges != 0),
    )


def _get_best_candidate(
    scorer: Scorer, model: Candidates, state: SearchState, lam: Numbers, series_index: Numbers
) -> BestCandidate | None:
    """Return the fits of all rows at the choice, if the search's compiled code can give them."""
    best = state.best_candidate
    if isinstance(scorer, Resampled):
        padded_model = cast(Candidates, scorer.model)
        if model.thresholds is not None or not has_compiled_step(scorer) or model.batched:
            return None
        # One more step, with all rows as every resample, costs less than compiling a single fit.
        train = np.broadcast_to(padded_model.estimator.S, scorer.splits.train.shape)
        scorer = replace(scorer, splits=scorer.splits._replace(train=train))
        is_active = np.arange(len(scorer.make_empty_scores().is_active)) == series_index
        state = run_search_step(scorer, scorer.init_state(1), lam, is_active)[0]
        best = jax.tree.map(itemgetter(0), to_host(state.best_candidate))
    unpad = model.estimator.unpad
    return best and best._replace(fit=unpad(best.fit), penalized=unpad(best.penalized))


def make_final_fits(
    model: Candidates, best_candidate: BestCandidate | None, point: Numbers
) -> tuple[Fit, Fit]:
    """The chosen model and its penalised fit. The search may have found them already."""
    estimator = model.estimator
    if best_candidate is None or is_retry_due(best_candidate.penalized):
        penalized = estimator.fit(estimator.init_state(point), point)[1]
    else:
        penalized = best_candidate.penalized
    if model.thresholds is None:
        return penalized, penalized
    near = penalized if best_candidate is None else best_candidate.fit
    if best_candidate and not is_retry_due(near) and near.precision.shape[-1] < MIN_LARGE_SIZE:
        return near, penalized
    fit = model.refit(near)
    xp = choose_array_namespace(fit, near)
    return replace(
        fit, status=xp.where(xp.isfinite(near.error), fit.status, near.status)
    ), penalized


def _validate_choice(problem: SelectionProblem, found: SearchResult, fit: Fit, refit: bool) -> Fit:
    """Raise, or mark the fit, if failures left no real choice."""
    xp = choose_array_namespace(found.points)
    scores, edges, _, failures = found.points
    only_empty = (xp.isinf(scores) | (edges == 0)).all() & (failures > 0).any() & (edges > 0).any()
    has_no_valid_score = xp.isinf(scores).all() | (only_empty & refit)
    if is_concretely_true(has_no_valid_score):
        _validate_no_duplicates(problem, NEAR_DUPLICATE if refit else np.inf)
        raise ConvergenceError(
            "No graph with edges could be scored, since the fits failed or do not exist. Try "
            "larger penalties or refit=False; if resampling, drop columns that are nearly constant."
        )
    if is_concretely_true(to_host(fit.status) > Status.AT_FLOOR):
        raise ConvergenceError(
            f"The best graph is too ill-conditioned to certify (error bound {fit.error:.1e}). "
            "Try larger penalties, or refit=False."
        )
    return replace(
        fit,
        status=xp.maximum(to_host(fit.status), has_no_valid_score * np.int32(Status.NOT_CONVERGED)),
    )


def _is_at_edge(found: SearchResult, grid_index: Scalar, series_index: Scalar, p: int) -> Any:
    lams = found.lams
    points = found.points
    last = lams.argmin()
    lam = _take(lams, grid_index)
    scores = _take(points.scores, (grid_index, series_index))
    edges = _take(points.edges, grid_index).max()
    at_bottom = (lam == lams[last]) | (_take(points.scores, (last, 0)) == scores)
    return (at_bottom & (lams[last] > 0) & found.is_grid_exhausted & (p > 1)) | (
        (lam == lams.max()) & (edges > 0)
    )


def _is_lam2_at_edge(problem: SelectionProblem, lam2: Any, fit: Fit) -> Any:
    lam2s = problem.lam2s
    if lam2s is None or len(lam2s) == 1:
        return False
    T = to_host(fit.precision)
    unfused = choose_array_namespace(T).triu(T[:1] != T, 1).any()
    return ((lam2 > 0) & (lam2 == lam2s.min())) | ((lam2 == lam2s.max()) & unfused)


def _validate_no_duplicates(problem: SelectionProblem, limit: float | None = None) -> None:
    """Raise for a correlation above the limit, which by default is 1 but for rounding."""
    limit = limit or 1 - DUPLICATE * float(np.finfo(get_working_dtype(problem.estimator.S)).eps)
    for (R, names, _), _, evidence, *_ in problem.pool.samples:
        xp = choose_array_namespace(R, problem.weights, evidence)
        # A pair with two shared rows has a correlation of 1 or -1, and no evidence for it.
        counted = xp.isfinite(problem.weights).all(0) & (evidence.doubt < evidence.n)
        size = xp.triu(xp.where(counted, xp.abs(R), 0), 1)
        if is_concretely_true(size > limit):
            i, j = map(int, np.unravel_index(size.argmax(), size.shape))
            raise ValueError(
                f"{column_label(i, names)} and {column_label(j, names)} are duplicates, or nearly "
                f"(correlation {R[i, j]:.6f}), so no refitted model with that edge exists. "
                "Drop one of them, or pass refit=False."
            )
