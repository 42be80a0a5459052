"""Correlation matrices of a table, or of any reweighting of its rows."""

from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._inputs import ranks
from jaxggm._inputs.compositions import basis_correlation, log_ratios
from jaxggm._inputs.labels import column_label
from jaxggm._inputs.moments import HOST_TABLE, has_gaps, read_weighted, rescaled, weighted_moments
from jaxggm._inputs.polychoric import MAX_LEVELS, polychoric
from jaxggm._inputs.polyserial import MAX_ITEM_LEVELS, ordinal_columns, polyserial
from jaxggm._inputs.tables import Table
from jaxggm._linalg.products import diagonal, outer
from jaxggm._results.base import Names
from jaxggm._runtime.arguments import require_choice
from jaxggm._runtime.compiling import cached_jit, jit_or_numpy
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.tracing import (
    Numbers,
    choose_array_namespace,
    get_array_namespace,
    is_traced,
    to_device,
)
from jaxggm._runtime.trees import STATIC, pytree

RANK_METHODS = {
    "spearman": ranks.spearman,
    "kendall": ranks.kendall,
    "nonparanormal": ranks.nonparanormal,
}
METHODS = ("pearson", *RANK_METHODS, "polychoric", "auto", "clr")
KENDALL_SORTS_FROM = 4000  # rows; about where sorting overtakes comparing every pair of rows


@run_on_input_device
def correlation(
    X: Any,
    *,
    method: str = "pearson",
    weights: Any = None,
    missing: str = "raise",
    continuity: bool = True,
) -> Array:
    """The (p, p) correlation matrix of the columns of X.

    Args:
        X: Data of shape (n, p), as a NumPy, JAX, pandas or polars table or as nested lists.
        method: "pearson"; "spearman", of midranks; "kendall", `sin(pi / 2 * tau_b)`;
            "nonparanormal", of the normal scores `Phi^-1(midrank / (n + 1))`; "polychoric",
            for ordinal columns of up to 20 levels; "auto", which is Pearson, polyserial or
            polychoric as neither, one or both columns are ordinal (ordered categories, or at most
            7 whole numbers); or "clr", of the log abundances behind compositional counts or
            proportions. Only "pearson" is meant to be differentiated in X.
        weights: Non-negative row weights, of shape (n,). Only their ratios matter.
        missing: What to do about NaN: "raise", use the "complete" rows, or compute each entry
            from the rows that its pair shares ("pairwise").
        continuity: Whether to correct the polychoric correlations that would be 1 or -1, as when
            a 2 x 2 table has an empty cell. No other entry changes.

    Kendall, polychoric, "auto" and pairwise matrices may be indefinite.

    >>> X = [[1, 1], [2, 10], [3, 1000]]
    >>> [round(float(correlation(X, method=m)[0, 1]), 3) for m in ("pearson", "spearman")]
    [0.87, 1.0]
    """
    require_choice("method", method, METHODS)
    table, weights = read_weighted(X, weights, missing, ordinal=method != "pearson")
    return to_device(table_correlation(table, method, missing, weights, bool(continuity))[0])


def table_correlation(
    table: Table, method: str, missing: str, weights: Numbers | None = None, continuity: bool = True
) -> tuple[Array, Array]:
    """The correlation matrix and standard deviations of a table that has been checked."""
    n = len(table.values)
    weights = np.ones(n, table.dtype) if weights is None else weights
    plain = not is_traced(table.values, weights) and np.ptp(np.asarray(weights)) == 0
    if method == "kendall" and plain and n >= KENDALL_SORTS_FROM:
        R = ranks.kendall_by_sorting(np.asarray(ranks.levels_of(table.values)))
        found = jnp.asarray(R, table.dtype), resampler(table, "pearson", missing)(weights)[1]
    else:
        found = resampler(table, method, missing, continuity)(weights)
    if not is_traced(found):
        _refuse_undefined(np.asarray(found[0]), table.names)
    return found


@pytree
@dataclass(frozen=True)
class Resampler:
    """A table's correlations under any row weights, such as a mask or bootstrap counts.

    It can be traced and never raises: a column that is constant within the resample, or a pair
    with no row, gives NaN.

    Attributes:
        Z: The values (n, p) in units of `scale`, with NaN at gaps; for "clr", the log-ratios.
        levels: Each value's place in its column, for the rank methods and ordinal columns.
        ordinal: Which columns (p,) are taken for normal variables cut at thresholds.
        num_levels: A bound on the levels of those columns.
        num_ordinal: How many of them there are; None if that is traced.
    """

    Z: Array
    scale: Array
    levels: Any
    ordinal: Array
    method: str = field(metadata=STATIC)
    gaps: bool = field(metadata=STATIC)
    num_levels: int = field(metadata=STATIC)
    num_ordinal: int | None = field(metadata=STATIC)
    continuity: bool = field(metadata=STATIC)

    def __call__(self, weights: Numbers) -> tuple[Array, Array]:
        """The correlation matrix and the standard deviations."""
        return (_pearson if self.method == "pearson" else _any_method)(self, weights)

    def _correlate(self, weights: Array) -> tuple[Array, Array]:
        xp, weights = get_array_namespace(self.Z), weights.astype(self.Z.dtype)
        moments = weighted_moments(self.Z, weights, self.gaps)
        R, variance = moments.correlation, diagonal(moments.variance)
        if self.method in RANK_METHODS:
            R = RANK_METHODS[self.method](self.levels, weights, self.gaps)
        elif self.method == "polychoric":
            R = polychoric(self.levels, weights, self.num_levels, self.continuity)
        elif self.method == "clr":
            R, variance = basis_correlation(moments.covariance, len(weights))
        elif self.num_ordinal != 0:
            R = self._mixed(R, weights)
        # Ranks would hide NaN, infinity or a negative weight that a trace has let through.
        return xp.where(xp.isnan(outer(variance)), np.nan, R), self.scale * xp.sqrt(variance)

    def _mixed(self, pearson: Array, weights: Array) -> Array:
        """Pearson's matrix, with polyserial and polychoric entries for the ordinal columns."""
        # If the kinds are traced, every column is tried as both.
        order = jnp.argsort(~self.ordinal)
        items, measurements = order[: self.num_ordinal], order[self.num_ordinal :]
        levels, serial = self.levels[:, items], pearson
        if len(measurements):
            found = polyserial(self.Z[:, measurements], levels, weights, self.num_levels)
            serial = serial.at[jnp.ix_(items, measurements)].set(found)
        found = polychoric(levels, weights, self.num_levels, self.continuity)
        both = pearson.at[jnp.ix_(items, items)].set(found)
        row, column = self.ordinal[:, None], self.ordinal[None, :]
        R = jnp.select([row & column, row, column], [both, serial, serial.T], pearson)
        return jnp.where(jnp.isnan(pearson), jnp.nan, R)

    @np.errstate(all="ignore")
    def split(self, train: Array, held: Array | None) -> tuple[Array, Array, Array | None]:
        """The same for the training rows, and the matrix to score a fit of them against.

        That is what the held rows add to the training matrix to make the matrix of both. It exists
        for every method and for a single row, and for Pearson's it is unbiased.
        """
        R, sd = self(train)
        if held is None:
            return R, sd, None
        train, held = train.astype(R.dtype), held.astype(R.dtype)
        both, both_sd = self(train + held)
        if self.method not in RANK_METHODS:  # ranks and ordinal columns have no units
            both = both * outer(
                choose_array_namespace(self.ordinal, sd).where(self.ordinal, 1, both_sd / sd)
            )
        return R, sd, R + (both - R) * (1 + train.sum() / held.sum())


_pearson, _any_method = (
    jit_or_numpy(Resampler._correlate, HOST_TABLE),
    cached_jit(Resampler._correlate),
)


def resampler(table: Table, method: str, missing: str, continuity: bool = True) -> Resampler:
    """The `Resampler` of a table that has been checked."""
    require_choice("The correlation method", method, METHODS)
    p = table.values.shape[1]
    Z, scale = (log_ratios(table), np.ones(p, table.dtype)) if method == "clr" else rescaled(table)
    levels: Any = None if method in ("pearson", "clr") else ranks.levels_of(table.values)
    ordinal = (
        ordinal_columns(table, levels) if method == "auto" else np.full(p, method == "polychoric")
    )
    if is_traced(levels) and method in ("auto", "polychoric"):
        num_levels = MAX_ITEM_LEVELS if method == "auto" else MAX_LEVELS
    else:
        num_levels = _count_levels(levels, ordinal, table.names) if ordinal.any() else 0
    num_ordinal = None if is_traced(ordinal) else int(ordinal.sum())
    Z, scale, levels, ordinal = to_device((Z, scale, levels, ordinal))
    gaps = has_gaps(table, missing)
    return Resampler(Z, scale, levels, ordinal, method, gaps, num_levels, num_ordinal, continuity)


def _count_levels(levels: Any, ordinal: Any, names: Names) -> int:
    counts = np.where(ordinal, levels.max(0) + 1, 0)
    if counts.max() > MAX_LEVELS:
        raise ValueError(
            f"Polychoric correlations are for ordinal columns of at most {MAX_LEVELS} levels, but "
            f"{column_label(int(counts.argmax()), names)} has {counts.max()} distinct values. "
            "Bin it, or use 'kendall' or 'nonparanormal'; 'auto' takes numbers beside items."
        )
    return int(counts.max())


def _refuse_undefined(R: np.ndarray, names: Names) -> None:
    if np.isnan(R).any():
        i, j = np.argwhere(np.isnan(R))[0]
        raise ValueError(
            f"The correlation of {column_label(i, names)} and {column_label(j, names)} is "
            "undefined: one of them is constant over the rows that they share. Drop one."
        )
