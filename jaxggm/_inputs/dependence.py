"""Linear dependence among columns, under which the likelihood buys every edge that it can."""

from functools import partial
from typing import Any

import numpy as np
from jax import Array

from jaxggm._inputs.labels import some_columns
from jaxggm._inputs.moments import HOST_TABLE, weighted_moments
from jaxggm._linalg.factorizations import eigh, is_positive_definite
from jaxggm._linalg.products import diagonal, outer
from jaxggm._results.base import Names
from jaxggm._runtime.compiling import jit_or_numpy
from jaxggm._runtime.decisions import get_decisions
from jaxggm._runtime.tracing import (
    Numbers,
    choose_array_namespace,
    get_array_namespace,
    is_concretely_true,
    run_if,
    stop_gradient,
    to_host,
)

NEAR_DUPLICATE = 0.9999  # a correlation; a pair adds only its own edge, and is named elsewhere
EXACT = 1e-5  # an eigenvalue that is zero but for float32's rounding
NEAR = 2e-3  # one that rounded parts of a total leave, if it stands alone and spans most columns
BY_CHANCE = 3e-3  # of the smallest eigenvalue that independent columns of this shape have
ALONE = 30  # the least ratio of the next eigenvalue to it
INVOLVED = 0.25  # of an even share of the eigenvector
MIN_ROWS_PER_COLUMN = 2  # with fewer informative rows, columns can be dependent by chance


@jit_or_numpy
def _involved(R: Array, n: Array) -> Array:
    """The columns that take part in a dependence which few rows do not explain."""
    xp, p = get_array_namespace(R, n), len(R)
    copies, eye = xp.triu(xp.abs(R) > NEAR_DUPLICATE, 1).any(0), xp.eye(p, dtype=R.dtype)
    R = stop_gradient(xp.where(copies[:, None] | copies[None], eye, R))
    chance = BY_CHANCE * (1 - xp.sqrt(p / n)).clip(0) ** 2

    def look() -> Array:
        values, vectors = np.linalg.eigh(R) if xp is np else eigh(R)
        size, involved = xp.abs(values[0]), xp.abs(vectors[:, 0]) > INVOLVED / p**0.5
        broad = (involved.sum() >= max(5, 0.75 * p)) & (ALONE * size < values[1])
        return involved & (size < xp.minimum(chance, xp.where(broad, NEAR, EXACT)))

    suspect = (chance > EXACT / 5) & ~is_positive_definite(R - NEAR * eye) & xp.isfinite(R).all()
    return run_if(suspect, look, xp.zeros_like(copies))


@partial(jit_or_numpy, max_size=HOST_TABLE, static_argnums=1)
def correlate_complete_rows(Z: Array, has_missing: bool) -> tuple[Array, Array]:
    """Return Pearson correlations that show any dependence in Z, and their equivalent n.

    Pairwise correlations hide it, since each has its own error. So complete rows are used, for as
    many columns as leave enough rows, taken in order of their weight in the smallest eigenvector.
    The other columns are reported as uncorrelated.
    """
    xp, Z = get_array_namespace(Z), stop_gradient(Z)
    n, p = Z.shape
    R = weighted_moments(Z, xp.ones_like(Z[:, 0]), has_missing).correlation
    if not has_missing:
        return R, xp.asarray(n, Z.dtype)
    vectors = (np.linalg.eigh if xp is np else eigh)(xp.nan_to_num(R))[1]
    order = xp.argsort(-xp.abs(vectors[:, 0]))
    is_complete = xp.cumsum(xp.isnan(Z)[:, order], 1) == 0
    required_rows = np.minimum(MIN_ROWS_PER_COLUMN * np.arange(1, p + 1), n)
    column_count = (is_complete.sum(0) >= required_rows).sum().clip(1)
    weights = is_complete[:, column_count - 1].astype(Z.dtype)
    R = weighted_moments(xp.nan_to_num(Z), weights, False).correlation
    is_used = (xp.argsort(order) < column_count) & ~xp.isnan(diagonal(R))
    R = xp.where(outer(is_used), R, xp.eye(p, dtype=R.dtype))
    return R, weights.sum() * p / column_count.astype(Z.dtype)


def _is_supported_by_rows(values: Numbers, involved: Array) -> Any:
    """Return False if the `involved` columns vary in so few rows that chance explains them."""
    xp = choose_array_namespace(values, involved)
    is_atypical = xp.abs(values - xp.nanmedian(values, 0, keepdims=True)) > 0
    return (is_atypical & involved[None]).any(1).sum() > MIN_ROWS_PER_COLUMN * involved.sum()


def validate_independence(
    R: Any, n: Any, values: Numbers | None, names: Names, columns: np.ndarray | None = None
) -> Any:
    """Raise if columns are linearly dependent. Under a trace, return whether they are.

    Args:
        R: Their Pearson correlations.
        n: The number of independent rows behind R.
        values: Their values, or None if only a matrix was given.
        names: The names of the table's columns.
        columns: Their indices in the table, if they are not all of it.

    Raises:
        ValueError: If a dependence is found that few rows do not explain.
    """
    # A resample repeats or drops rows of a table that has passed this check.
    if len(R) < 3 or get_decisions().is_resample:
        return False
    involved = to_host(_involved(R, n))
    is_dependent = involved.any()
    if values is not None:
        is_supported = partial(_is_supported_by_rows, to_host(stop_gradient(values)), involved)
        is_dependent = run_if(is_dependent, is_supported, is_dependent)
    if is_concretely_true(is_dependent):
        indices = np.flatnonzero(involved) if columns is None else columns[involved]
        raise ValueError(
            f"X has linearly dependent columns: {some_columns(indices, names)}. Given the others, "
            "any one of them is fixed, so all would be joined. Drop a total, or one of the parts. "
            "For compositional counts, use jaxggm.select(X, correlation='clr')."
        )
    return is_dependent


def has_duplicates(R: Any) -> Any:
    """Whether two columns are copies, or nearly."""
    xp = choose_array_namespace(R)
    return xp.triu(xp.abs(R) > NEAR_DUPLICATE, 1).any()
