"""Giving every row the margins of one group, so that groups can be mixed.

A mixture of groups with different means, scales or thresholds has another graph than any of them,
and a skewed item is noisier than a balanced one. Either would bias a permutation test. So a row
that is permuted into a group is first mapped to that group's margins.

Measurements are shifted and scaled. A discrete column is taken as a normal variable cut at each
group's own thresholds: its latent values are drawn given the whole row, and cut at the new ones.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from jaxggm._inputs.frames import TableLike, replace_columns
from jaxggm._inputs.polychoric import MAX_LEVELS
from jaxggm._inputs.tables import Table

GIBBS_SWEEPS = 100  # of stochastic EM, which is slowest for rare binary items
MAX_LATENT = 8.0  # standard deviations; keeps a draw from a negligible interval finite


def align_margins(
    X: TableLike,
    table: Table,
    members: Sequence[np.ndarray],
    is_equivalent: Callable[[TableLike], bool],
    generator: np.random.Generator,
) -> list[TableLike]:
    """Return for each group a copy of X in which all rows have that group's margins.

    Args:
        X: The container.
        table: Its values.
        members: The row indices of each group, whose rows are unchanged in its own copy.
        is_equivalent: Whether the procedure gives the same graphs for a changed container as for X.
            Scales are aligned only if it ignores them. If it needs the values as they are, as for
            counts, measurements are mapped by their quantiles, as discrete columns are.
        generator: The source of the latent draws.
    """
    values = np.asarray(table.values, float)
    level_counts = np.array([len(np.unique(x[~np.isnan(x)])) for x in values.T])
    observed_counts = (~np.isnan(values)).sum(0)
    is_measurement = table.has_content("number") & (level_counts > MAX_LEVELS)
    is_ordered = table.has_content("number", "boolean", "ordered") | (level_counts == 2)
    means, sds = _compute_group_moments(values, members)

    def map_linearly(columns: np.ndarray, sd: np.ndarray, group: int | None) -> dict:
        """Map `columns` to the mean and `sd` of a group, or to zero and one for None."""
        mapped = values.copy()
        for k, rows in enumerate(members):
            standardized = (values[rows] - means[k]) / sd[k]
            mapped[rows] = (
                standardized if group is None else means[group] + sd[group] * standardized
            )
        return {j: mapped[:, j].astype(table.values.dtype) for j in np.flatnonzero(columns)}

    def is_invariant(sd: np.ndarray) -> bool:
        return is_equivalent(replace_columns(X, {}, map_linearly(is_measurement, sd, None)))

    if not is_measurement.any() or is_invariant(sds):
        is_linear = is_measurement & (
            2 * level_counts > observed_counts
        )  # a shift would split ties
    else:
        sds = np.ones_like(sds)
        is_linear = is_measurement & is_invariant(sds)
    discrete = np.flatnonzero(is_ordered & ~is_linear).tolist()
    quantiles = np.zeros_like(values)
    if len(discrete):
        quantiles[:, is_ordered] = ndtr(_draw_latent(values[:, is_ordered], members, generator))
    return [
        replace_columns(
            X,
            {j: _find_source_rows(values[:, j], quantiles[:, j], rows) for j in discrete},
            map_linearly(is_linear, sds, k),
        )
        for k, rows in enumerate(members)
    ]


def _compute_group_moments(
    values: np.ndarray, members: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (groups, p) means and standard deviations, with 0 and 1 where there are none."""
    groups = [np.ma.masked_invalid(values[rows]) for rows in members]
    means = np.array([group.mean(0).filled(0) for group in groups])
    sds = np.array([group.std(0).filled(0) for group in groups])
    return means, np.where(sds > 0, sds, 1)


def _find_source_rows(column: np.ndarray, quantiles: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return for each entry the row, among `rows`, that holds its quantile of their values."""
    sources = np.arange(len(column))
    observed = rows[~np.isnan(column[rows])]
    if len(observed):
        is_mapped = ~np.isnan(column) & ~np.isin(sources, rows)
        ranks = (quantiles[is_mapped] * len(observed)).astype(int).clip(0, len(observed) - 1)
        sources[is_mapped] = observed[np.argsort(column[observed])][ranks]
    return sources


def _draw_latent(
    values: np.ndarray, members: Sequence[np.ndarray], generator: np.random.Generator
) -> np.ndarray:
    """Draw normal values within each entry's thresholds, under one correlation for all groups."""
    row_count, column_count = values.shape
    bounds = np.zeros((2, column_count, row_count))
    bounds[1] = 1
    for rows in members:
        for j, column in enumerate(values[rows].T):
            is_observed = ~np.isnan(column)
            ordered = np.sort(column[is_observed])
            below = np.searchsorted(ordered, column[is_observed], "left")
            at_or_below = np.searchsorted(ordered, column[is_observed], "right")
            bounds[:, j, rows[is_observed]] = np.array([below, at_or_below]) / max(len(ordered), 1)
    bounds = ndtri(bounds).clip(-MAX_LATENT, MAX_LATENT)
    Z = np.zeros((column_count, row_count))
    identity = np.eye(column_count)
    # A prior keeps a wide table's matrix regular. EM amplifies it, so a long table gets little.
    prior_rows = column_count**2 / row_count
    for _ in range(GIBBS_SWEEPS):
        T = np.linalg.inv((Z @ Z.T + prior_rows * identity) / (row_count + prior_rows))
        T = T if Z.any() else identity
        for j in range(column_count):
            mean = Z[j] - T[j] @ Z / T[j, j]
            sd = T[j, j] ** -0.5
            low, high = ndtr((bounds[:, j] - mean) / sd)
            draws = mean + sd * ndtri(low + (high - low) * generator.random(row_count))
            Z[j] = draws.clip(*bounds[:, j])
    return Z.T
