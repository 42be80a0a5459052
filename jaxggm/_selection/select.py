"""From a table to a chosen graph."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from jaxggm._estimators.estimators import PenalizedEstimator, read_estimator
from jaxggm._estimators.glasso import make_unit_problem
from jaxggm._execution.options import Options
from jaxggm._inputs.frames import TableLike
from jaxggm._inputs.matrices import read_grid
from jaxggm._inputs.sample import Sample, read_sample
from jaxggm._inputs.types import GraphLike, MatrixLike
from jaxggm._results.fit import Fit, LatentFit
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.tracing import cast_like
from jaxggm._selection.criteria import read_criterion
from jaxggm._selection.gaussian import SelectionProblem, choose_model
from jaxggm._selection.result import Selection
from jaxggm._selection.stacked_samples import stack_samples
from jaxggm._solvers.problem import Problem
from jaxggm.penalties import L1


@run_on_input_device
def select(
    X: TableLike | None = None,
    *,
    S: MatrixLike | None = None,
    n: MatrixLike | None = None,
    estimator: Callable[..., Fit] | None = None,
    criterion: str = "ebic",
    gamma: float = 0.5,
    refit: bool | None = None,
    prune: bool | None = None,
    lams: MatrixLike | None = None,
    correlation: str = "pearson",
    missing: str = "raise",
    serial: bool | None = None,
    effective_n: bool = True,
    edge_weights: MatrixLike | None = None,
    zeros: GraphLike | None = None,
    key: Array | None = None,
    folds: Any = 5,
    subsamples: int = 20,
    progress: bool = False,
) -> Selection:
    """Fit a penalty path to standardised data, and choose one graph from it.

    Args:
        X: Data of shape (n, p). Or give a covariance or correlation matrix `S` and its `n`.
        estimator: `estimator(S, lam, init=fit)` in place of the graphical lasso. It must be
            traceable, and return a `Fit`.
        criterion: "aic", "bic" or "ebic", which is `n (tr(R T) - log det T) + E log n +
            4 E gamma log p` for E edges and the correlation matrix R; "cv", the held-out
            `tr(R T) - log det T` over `folds` folds; or "stars", over `subsamples` subsamples.
        refit: Whether to score and return each graph's unpenalised fit. By default, yes for the
            graphical lasso with an information criterion, and otherwise no.
        prune: Whether to add candidates made by thresholding each fit's partial correlations. By
            default, yes for an information criterion with refitting.
        lams: The penalties to try, on the correlation scale. By default the search finds its own
            range and refines it.
        correlation: The `method` of `jaxggm.correlation`, which `missing` is also passed to.
        serial: Whether the rows are a time series. By default that is detected.
        effective_n: Whether to allow for pairs that are known less well than n complete Gaussian
            rows would make them. False gives the published formulas.
        edge_weights: As in `glasso_path`, like `zeros`.
        key: The random key for resampling. The default is fixed, so results repeat.
        folds: Their number, a scikit-learn splitter, or pairs of training and held-out row indices.
        progress: Show a progress bar.

    >>> X = np.random.default_rng(0).standard_normal((200, 4)).cumsum(1)  # a random walk: a chain
    >>> np.argwhere(np.triu(select(X).fit.adjacency)).tolist()
    [[0, 1], [1, 2], [2, 3]]
    """
    rule = read_criterion(criterion, gamma, key=key, folds=folds, subsamples=subsamples)
    reading: Any = {"correlation": correlation, "missing": missing, "serial": serial}
    sample = read_sample(X, S, n, edge_weights, zeros, effective_n=effective_n, **reading)
    refit = not (rule.resamples or estimator) if refit is None else refit
    problem = make_l1_selection_problem(sample.independent(), edge_weights, zeros)
    R = problem.pool.S[0]
    if estimator is not None:
        if edge_weights is not None or zeros is not None:
            raise ValueError("Give edge_weights and zeros to the estimator itself.")
        model = read_estimator(estimator, R)
        if refit and isinstance(model.make_placeholder(), LatentFit):
            raise ValueError("A refit would drop the hidden variables. Pass refit=False.")
        if refit:  # a refit keeps the zeros, and frees any ties
            model = replace(model, shapes=replace(model.shapes, has_tied_magnitudes=False))
        problem = problem._replace(estimator=model, weights=np.ones((1, *R.shape), R.dtype))
    given = {"edge_weights": edge_weights, "zeros": zeros}
    settings = [(name, "as given") for name, value in given.items() if value is not None]
    if estimator is not None:
        function = getattr(estimator, "func", estimator)
        settings.append(("estimator", getattr(function, "__name__", type(function).__name__)))
    problem = problem._replace(settings=tuple(settings))
    lams = None if lams is None else read_grid(lams, "lams", R)
    return choose_model(problem, rule, lams, refit, prune, progress)


def make_l1_selection_problem(sample: Sample, edge_weights: Any, zeros: Any) -> SelectionProblem:
    """The graphical lasso of a sample, with more penalty on the pairs that are known less well."""
    unit = make_unit_problem(sample.matrix, edge_weights, zeros)
    pool = stack_samples([sample])
    # A full matrix also lets the penalised fits and the refits share one compile.
    weights = cast_like(unit.penalty.lam * pool.penalty_weights, pool.S)
    model = PenalizedEstimator(
        Problem(pool.S, unit.w, L1(weights)), Options().make_criteria(pool.S)
    )
    return SelectionProblem(pool, model, weights[None])
