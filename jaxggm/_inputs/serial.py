"""Telling a time series from independent rows, sorted or not.

Sorted rows are autocorrelated too, but they are a slow trend plus white noise. So their variogram,
the mean squared difference between rows at some lag, is flat over short lags, while that of a time
series rises. A table is a time series if at least two columns are autocorrelated, their pooled
variogram rises significantly, and the rise is too large to come from sorting into many strata.
"""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxggm._inputs.evidence import compute_midranks, compute_persistence, standardize_columns
from jaxggm._inputs.moments import HOST_TABLE
from jaxggm._inputs.tables import Table
from jaxggm._runtime.compiling import jit_or_numpy
from jaxggm._runtime.control_flow import while_loop
from jaxggm._runtime.decisions import get_decisions
from jaxggm._runtime.tracing import (
    Numbers,
    disable_nan_checks,
    get_array_namespace,
    is_traced,
    run_if,
    stop_gradient,
)

MIN_ROWS = 20  # fewer rows give too few blocks for the test
MAX_ROWS = 2048  # the first so many rows give the test all the power that it needs
MIN_AUTOCORRELATION = 0.2  # at lag 1; two such columns have 1.08 times the variance
MIN_T_STATISTIC = 4  # k jumps between sorted classes give at most about sqrt(k)
MIN_RISE = 0.25  # from lag 1 to lag 2; for an AR(1) series it equals the coefficient
DECAY_LAG = 12  # a noisy series has lost half of its autocorrelation by here; sorted strata not
BLOCK_MEMORIES = 5  # a block this many times the persistence keeps nine tenths of the variance
MIN_BLOCK_COUNT = 8
MAX_PERSISTENCE_COLUMNS = 64  # the block length needs only the most autocorrelated columns


def resolve_serial(serial: bool | None, tables: Sequence[Table]) -> bool | Array:
    """Return `serial` if it is given or already decided, and else whether any table is a series."""
    serial = get_decisions().serial if serial is None else serial
    if serial is not None:
        if not isinstance(serial, bool | np.bool_):
            raise ValueError(f"serial must be True, False or None, not {serial!r}.")
        return bool(serial)
    is_series: bool | Array = False
    for table in tables:
        row_count, column_count = table.values.shape
        if row_count >= MIN_ROWS and column_count > 1:
            # The columns of a very wide table are thinned, which bounds time and memory.
            stride = -(-min(row_count, MAX_ROWS) * column_count // HOST_TABLE)
            with disable_nan_checks():
                is_series = is_series | _is_series(stop_gradient(table.values[:MAX_ROWS, ::stride]))
    return is_series if is_traced(is_series) else bool(is_series)


def compute_block_length(tables: Sequence[Table]) -> int:
    """Return the length of the blocks in which to resample concrete time series."""
    persistence = 1.0
    for table in tables:
        with np.errstate(all="ignore"):
            z = np.nan_to_num(standardize_columns(compute_midranks(np.asarray(table.values))))
            order = np.argsort(-np.abs((z[:, 1:] * z[:, :-1]).sum(1)))
            factors = compute_persistence(z[order[:MAX_PERSISTENCE_COLUMNS]])
        persistence = max(persistence, np.triu(np.nan_to_num(factors), 1).max())
    max_length = sum(len(table.values) for table in tables) // MIN_BLOCK_COUNT
    return max(1, min(int(BLOCK_MEMORIES * persistence), max_length))


@partial(jit_or_numpy, max_size=HOST_TABLE)
def _is_series(X: Numbers) -> Array:
    xp = get_array_namespace(X)
    row_count, column_count = X.shape
    ranks = xp.where(xp.isnan(X), xp.nan, standardize_columns(compute_midranks(X)).T)
    autocorrelation = xp.nan_to_num(_compute_autocorrelation(ranks, 1))
    # One standard error above the largest autocorrelation expected among white columns.
    chance_level = float((np.sqrt(2 * np.log(column_count)) + 1) / np.sqrt(row_count))
    is_candidate = xp.abs(autocorrelation) > max(chance_level, MIN_AUTOCORRELATION)

    def test_candidates() -> Array:
        is_used = is_candidate & ~_find_sort_keys(ranks)
        # Flipping every other row turns negative autocorrelation into positive, and interleaved
        # classes into a constant.
        is_negative = xp.where(is_used, autocorrelation, 0).sum() < 0
        is_flipped = is_negative & (xp.arange(row_count) % 2 == 1)
        return (is_used.sum() > 1) & _has_rising_variogram(
            xp.where(is_flipped[:, None], -ranks, ranks), is_used
        )

    return run_if(is_candidate.sum() > 1, test_candidates, cast(Array, np.False_))


def _compute_column_means(A: Array) -> Array:
    """Return the mean of each column's observed entries, without NumPy's warning for none."""
    xp = get_array_namespace(A)
    return xp.nansum(A, 0) / (~xp.isnan(A)).sum(0, dtype=A.dtype)


def _compute_autocorrelation(z: Array, lag: int) -> Array:
    return _compute_column_means(z[lag:] * z[:-lag])


def _find_sort_keys(ranks: Array) -> Array:
    """Return the mask of the columns by which the rows are sorted, in any order of precedence."""
    xp = get_array_namespace(ranks)
    is_rising = ranks[1:] > ranks[:-1]
    is_falling = ranks[1:] < ranks[:-1]

    def add_keys(state: tuple[Array, Array]) -> tuple[Array, Array]:
        is_key = state[0]
        is_tied = ~((is_rising | is_falling) & is_key[None]).any(1, keepdims=True)
        is_monotone = (is_rising & is_tied).any(0) != (is_falling & is_tied).any(0)
        return is_key | is_monotone, is_monotone.any()

    state = xp.zeros_like(is_rising[0]), xp.ones_like(is_rising[0, 0])
    return while_loop(lambda state: state[1], Partial(add_keys), state)[0]


def _has_rising_variogram(ranks: Array, is_used: Array) -> Array:
    """Test the pooled variogram of the columns in the mask `is_used`."""
    xp = get_array_namespace(ranks)
    row_count = len(ranks)
    max_lag = round(row_count ** (1 / 3))

    def pool(values: Array) -> Array:
        weights = is_used.astype(ranks.dtype) / is_used.sum(dtype=ranks.dtype)
        return xp.nansum(values * xp.broadcast_to(weights, values.shape), -1)

    # Without its linear trend, a column that nearly equals a sort key is white noise.
    time = xp.linspace(-1, 1, row_count, dtype=ranks.dtype)[:, None] + 0 * ranks
    slope = _compute_column_means(time * ranks) / _compute_column_means(time**2)
    residuals = ranks - time * slope[None]
    squares = [
        (residuals[max_lag:] - residuals[max_lag - lag : -lag]) ** 2
        for lag in range(1, max_lag + 1)
    ]
    unit = _compute_column_means(squares[0])[None] + np.finfo(ranks.dtype).eps
    rises = pool((sum(squares[1:]) / (max_lag - 1) - squares[0]) / unit)
    # A t statistic over blocks of rows, so that a jump between two classes counts only once.
    block_count = len(rises) // max_lag
    block_sums = rises[: block_count * max_lag].reshape(block_count, max_lag).sum(1)
    is_significant = block_sums.mean() * block_count**0.5 > MIN_T_STATISTIC * block_sums.std(ddof=1)
    is_smooth = pool((squares[1] - squares[0]) / unit).mean() > MIN_RISE
    near, far = (pool(_compute_autocorrelation(ranks, lag)) for lag in (1, DECAY_LAG))
    return is_significant & (is_smooth | (far < near / 2))
