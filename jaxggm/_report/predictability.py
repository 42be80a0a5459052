"""How well a model predicts each variable from the others, by the definitions of mgm."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxggm._inputs.frames import TableLike
from jaxggm._inputs.labels import names_of
from jaxggm._inputs.new_rows import correlate_new_rows, read_new_table
from jaxggm._inputs.precisions import precision_and_factor
from jaxggm._inputs.tables import Table, apply_missing_rule
from jaxggm._report.edges import import_extra, label_index
from jaxggm._report.network import one_graph, read_labels, read_network
from jaxggm._results.base import Result, unwrap_result
from jaxggm._results.data_spec import DataSpec
from jaxggm._results.nodewise import NeighborhoodFit

if TYPE_CHECKING:
    import pandas as pd


def predictability(result: Any, X: TableLike, *, missing: str | None = None) -> "pd.Series":
    """For each variable, how much of it the others predict in the rows of X.

    It is R squared for a continuous or count variable. For a binary or categorical one it is
    `(accuracy - m) / (1 - m)`, where m is the fraction of its most frequent level. X is read by the
    result's `data_spec`: levels are matched by label, and a Gaussian model is scored on the
    correlations of X by its own method, so on the scale of ranks or of latent variables.

    Args:
        result: A Gaussian, nodewise or Ising result, or a precision matrix.
        X: The rows that it was fitted to, or new ones.
        missing: "raise", "complete" or "pairwise". The default is "complete" if the result was
            fitted that way, and else "raise". With "pairwise", a Gaussian model gets an estimate of
            its R squared on complete rows, and other models get the mean of a missing predictor.

    Returns:
        A pandas Series by variable, with NaN for a variable that is constant in X.

    Raises:
        ValueError: If X lacks a variable or has an unknown level, or if a matrix is not a
            precision.

    >>> X = np.random.default_rng(0).normal(size=(1000, 2)).cumsum(1)
    >>> predictability(np.linalg.inv(np.cov(X.T)), X).round(1).tolist()
    [0.5, 0.5]
    """
    result = unwrap_result(result)
    spec = getattr(result, "data_spec", None) or DataSpec()
    if missing is None:
        missing = "complete" if spec.missing == "complete" else "raise"
    column_count = len(one_graph(read_network(result)).names)
    table = read_new_table(X, names_of(result), column_count, spec)
    if isinstance(result, NeighborhoodFit):
        scores = _score_nodewise(result, apply_missing_rule(table, missing), spec)
    elif hasattr(result, "coupling"):
        scores = _score_ising(result, apply_missing_rule(table, missing))
    else:
        scores = _score_gaussian(result, np.asarray(correlate_new_rows(table, spec, missing)))
    names = read_labels(names_of(result) or table.names, column_count, "names", "variable")
    return import_extra("pandas", "pandas").Series(
        scores, label_index(names), float, name="predictability"
    )


def _score_gaussian(model: Any, R: np.ndarray) -> list[float]:
    T = np.asarray(precision_and_factor(model, "result")[0], float)
    sd = np.sqrt(np.linalg.inv(T).diagonal())
    T = T * np.outer(sd, sd)
    to_residuals = T / T.diagonal()

    def compute_r_squared(B: np.ndarray) -> np.ndarray:
        # An indefinite R, as polychoric and pairwise ones may be, can give a negative variance.
        return 1 - (B * (np.nan_to_num(R) @ B)).sum(0).clip(0)

    scores = compute_r_squared(to_residuals)
    if not isinstance(model, Result):
        negated = compute_r_squared(2 * np.eye(len(T)) - to_residuals)
        if scores.mean() < 0 < negated.mean():
            raise ValueError(
                "result must be a precision matrix, but it predicts X only with its signs "
                "reversed, as a matrix of partial correlations does. Pass the fit, or its "
                "precision; to score this matrix as it is, pass jaxggm.as_fit(result)."
            )
    return np.where(np.isnan(R.diagonal()), np.nan, scores).tolist()


def _score_ising(model: Any, table: Table) -> list[float]:
    X = np.asarray(table.values, float)
    if not (np.isin(X, model.coding) | np.isnan(X)).all():
        raise ValueError(f"X must be coded as the model is, by {model.coding}.")
    linear = _impute_means(X) @ np.asarray(model.coupling, float) + np.asarray(model.field)
    return [
        _score_variable("binary", y, eta[:, None]) for y, eta in zip(X.T, linear.T, strict=True)
    ]


def _score_nodewise(fit: NeighborhoodFit, table: Table, spec: DataSpec) -> list[float]:
    X = np.asarray(table.values, float)
    terms = []
    for y, kind, levels in zip(X.T[:, :, None], spec.kinds, spec.levels, strict=True):
        indicators = np.where(np.isnan(y), np.nan, y == np.arange(len(levels))[None])
        terms.append(indicators if kind == "categorical" else y)
    design = _impute_means(np.concatenate(terms, 1))
    linear = design @ np.asarray(fit.coef, float).T + np.asarray(fit.intercept)
    by_variable = np.split(linear, np.cumsum([term.shape[1] for term in terms])[:-1], 1)
    return list(map(_score_variable, spec.kinds, X.T, by_variable))


def _impute_means(X: np.ndarray) -> np.ndarray:
    means = np.nansum(X, 0) / (~np.isnan(X)).sum(0).clip(1)
    return np.where(np.isnan(X), means, X)


def _score_variable(kind: str, y: np.ndarray, linear: np.ndarray) -> float:
    """Score the (n, terms) linear predictor of one variable, on the rows where y is observed."""
    linear = linear[~np.isnan(y)]
    y = y[~np.isnan(y)]
    level_counts = np.unique(y, return_counts=True)[1]
    if len(level_counts) < 2:
        return np.nan
    if kind in ("continuous", "count"):
        predicted = np.exp(linear[:, 0]) if kind == "count" else linear[:, 0]
        return 1 - ((y - predicted) ** 2).mean() / y.var()
    is_right = (
        y == linear.argmax(1) if kind == "categorical" else (y == y.max()) == (linear[:, 0] > 0)
    )
    baseline = level_counts.max() / len(y)
    return (is_right.mean() - baseline) / (1 - baseline)
