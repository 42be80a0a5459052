"""Covariance matrices of data, with row weights and gaps."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxggm._inputs.classes import split_classes
from jaxggm._inputs.labels import column_label, in_order, row_labels
from jaxggm._inputs.matrices import ClassCovariances
from jaxggm._inputs.tables import Table, check_table, read_values, refuse_non_finite
from jaxggm._linalg.products import diagonal, long_matmul, on_diagonal, outer, symmetrize
from jaxggm._results.base import Names
from jaxggm._runtime.arguments import as_numbers
from jaxggm._runtime.compiling import jit_or_numpy
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.tracing import Numbers, get_array_namespace, is_traced, run_if, to_device

HOST_TABLE = 2**22  # entries; NumPy takes a smaller table in less time than a compile would
CANCELLATION = 4  # a squared mean up to this many variances costs less than a digit


@run_on_input_device
def covariance(
    X: Any, *, weights: Any = None, center: bool = True, missing: str = "raise"
) -> Array:
    """The covariance matrix `sum_a w_a (x_a - m)(x_a - m)' / sum_a w_a`: the divisor is n.

    Args:
        X: Data of shape (n, p), as a NumPy, JAX, pandas or polars table or as nested lists.
        weights: Non-negative row weights, of shape (n,). Only their ratios matter.
        center: Whether `m` is the weighted mean, or zero.
        missing: What to do about NaN: "raise", use the "complete" rows, or compute each entry
            from the rows that its pair shares ("pairwise"; the result may be indefinite).

    >>> covariance([[1, 2], [3, 6]]).tolist()
    [[1.0, 2.0], [2.0, 4.0]]
    """
    table, weights = read_weighted(X, weights, missing, keep_origin=not center)
    return table_covariance(table, weights, center, missing)


@run_on_input_device
def class_covariances(X: Any, labels: Any, *, missing: str = "raise") -> ClassCovariances:
    """The covariance of each class about its own mean, with divisor n, ready for `joint_glasso`.

    Args:
        X: Data of shape (n, p).
        labels: The class of each row, or the name of the column of X that holds it. Classes are
            sorted, or follow the order of the categories if the labels are categorical.
        missing: As in `covariance`. With "pairwise", `n` is each class's mean pair count.

    >>> found = class_covariances([[0, 0], [2, 4], [1, 5], [3, 3]], ["b", "b", "a", "a"])
    >>> found.classes, found.n.tolist(), found.S[0].tolist()
    (('a', 'b'), [2, 2], [[1.0, -1.0], [-1.0, 1.0]])
    """
    classes, tables = split_classes(X, labels, missing)
    S = [table_covariance(t, np.ones(len(t.values), t.dtype), True, missing) for t in tables]
    sizes = [effective_rows(table, missing) for table in tables]
    return ClassCovariances(jnp.stack(S), jnp.asarray(sizes), classes, tables[0].names)


def table_covariance(table: Table, weights: Numbers, center: bool, missing: str) -> Array:
    """`covariance` of a table that has been checked."""
    Z, scale = rescaled(table, center)
    S = _covariance(Z, scale, weights, center, has_gaps(table, missing))
    if not is_traced(S):
        _refuse_out_of_range(np.diag(S), table.names)
    return to_device(S)


def effective_rows(table: Table, missing: str) -> float | Array:
    """The n of an information criterion: with gaps, the mean number of rows that a pair shares."""
    n, p = table.values.shape
    if not has_gaps(table, missing):
        return n
    seen = (table.values == table.values) if is_traced(table.values) else _seen_on_host(table)
    each = seen.sum(1).astype(float)
    return each.sum() if p == 1 else (each * (each - 1) / (p * (p - 1))).sum()


def read_weighted(
    X: Any, weights: Any, missing: str, *, keep_origin: bool = False, ordinal: bool = False
) -> tuple[Table, Numbers]:
    """A checked table and its row weights, less the rows that do not count."""
    table = read_values(X, keep_origin=keep_origin, ordinal=ordinal)
    weights = _read_weights(in_order(weights, row_labels(X), "weights"), len(table.values))
    if not is_traced(table.values):
        keep = np.full(len(weights), True) if is_traced(weights) else np.asarray(weights) > 0
        values = np.asarray(table.values)
        if not keep.all():  # blanked, so that messages still give the user's row numbers
            values = np.where(keep[:, None], values, 0)
        refuse_non_finite(table._replace(values=values), missing)
        if missing == "complete" and (complete := keep & _seen_on_host(table).all(1)).sum() > 1:
            keep = complete
        if not keep.all():
            table, weights = table.take(np.flatnonzero(keep)), weights[keep]
    return check_table(table, missing), weights.astype(table.dtype)


def has_gaps(table: Table, missing: str) -> bool:
    """Whether the computation must allow for gaps."""
    return missing != "raise" and (is_traced(table.values) or not _seen_on_host(table).all())


def rescaled(table: Table, center: bool = True) -> tuple[Numbers, Numbers]:
    """The columns moved near zero and divided by a scale, in the working dtype; and that scale.

    Host data is rounded only afterwards, so offsets and units cost it no digits.
    """
    if is_traced(table.values):
        X = table.values
        X = X - lax.stop_gradient(jnp.nanmean(X, 0, keepdims=True)) if center else X
        size = lax.stop_gradient(jnp.nanmax(jnp.abs(X), 0))
        size = jnp.where(size > 0, size, 1)
        return X / size[None], size
    Z = np.array(table.values, float)
    if center:  # the median, since an outlier would drag the mean far from every other row
        Z -= np.nanmedian(Z, 0) if np.isnan(Z).any() else np.median(Z, 0)
    size = np.fmax.reduce(np.abs(Z))
    scale = np.exp2(np.floor(np.log2(np.where(size > 0, size, 1))))  # dividing by it is exact
    with np.errstate(over="ignore"):
        return (Z / scale).astype(table.dtype), scale.astype(table.dtype)


class Moments(NamedTuple):
    """Covariances (p, p); entry ij of `variance` is that of column i in the rows shared with j."""

    covariance: Array
    variance: Array

    @property
    def correlation(self) -> Array:
        """NaN wherever a variance is zero."""
        return normalized(self.covariance, self.variance)


def weighted_moments(Z: Array, weights: Array, gaps: bool, center: bool = True) -> Moments:
    """The second moments of Z under row weights. A constant column has exactly zero variance."""
    xp = get_array_namespace(Z, weights)
    seen = ~xp.isnan(Z) if gaps else xp.full(Z.shape, True)
    Z, w = xp.where(seen, Z, 0), xp.where(weights >= 0, weights, xp.nan)[:, None]
    w = w / w.sum()
    if center:
        used = seen & (w > 0)
        constant = Z.max(0, where=used, initial=-xp.inf) == Z.min(0, where=used, initial=xp.inf)
        mean = (w * Z).sum(0, keepdims=True) / (w * seen).sum(0, keepdims=True)
        Z = xp.where(seen & ~constant[None], Z - mean, 0)
    products = symmetrize(_cross_products(w * Z, Z))
    if not gaps:
        return Moments(products, xp.broadcast_to(diagonal(products)[:, None], products.shape))
    mask = seen.astype(Z.dtype)
    shared = symmetrize(_cross_products(w * mask, mask))
    means = _cross_products(w * Z, mask) / shared if center else xp.zeros_like(shared)
    squares = _cross_products(w * Z**2, mask) / shared
    moments = Moments(products / shared - means * means.T, squares - means**2)
    if not center:
        return moments
    # Where the shared rows of a pair lie far from a column's own mean, those differences cancel.
    far = (means**2 > CANCELLATION * moments.variance).any()
    return run_if(far, lambda: _pair_by_pair(Z, w * mask), moments)


def _pair_by_pair(Z: Array, weights: Array) -> Moments:
    """The moments, with each pair centred on its own rows. `weights` is zero at the gaps."""

    xp = get_array_namespace(Z, weights)

    def with_column(column: tuple[Array, Array]) -> tuple[Array, Array]:
        w = xp.where(column[1][:, None] > 0, weights, 0)
        w, heaviest = w / w.sum(0, keepdims=True), w.argmax(0)[None]

        def centred(A: Array) -> Array:
            A = A - xp.take_along_axis(A, heaviest, 0)  # exactly zero if the column is constant
            return A - (w * A).sum(0, keepdims=True)

        own, other = centred(xp.broadcast_to(column[0][:, None], Z.shape)), centred(Z)
        return (w * own * other).sum(0), (w * own**2).sum(0)

    if xp is np:
        return Moments(*np.stack([with_column(c) for c in zip(Z.T, weights.T, strict=True)], 1))
    # Without the checkpoint, a gradient would keep n p^2 numbers.
    return Moments(*lax.map(jax.checkpoint(with_column), (Z.T, weights.T)))


def normalized(products: Array, squares: Array) -> Array:
    """The correlations `products_ij / sqrt(squares_ij squares_ji)`; NaN where that is 0 / 0."""
    xp = get_array_namespace(products)
    root = xp.sqrt(xp.where(squares > 0, squares, xp.nan))
    R = xp.clip(mirrored(products / (root * root.T)), -1, 1)
    return xp.where(on_diagonal(R) & (squares > 0), 1, R)


def mirrored(A: Array) -> Array:
    """The upper triangle on both sides: symmetric however the compiler fuses and rounds."""
    xp = get_array_namespace(A)
    return xp.triu(A) + xp.triu(A, 1).T


@partial(jit_or_numpy, max_size=HOST_TABLE, static_argnames=("center", "gaps"))
def _covariance(Z: Array, scale: Array, weights: Array, center: bool, gaps: bool) -> Array:
    return mirrored(weighted_moments(Z, weights, gaps, center).covariance * outer(scale))


def _cross_products(A: Array, B: Array) -> Array:
    return long_matmul(A.T, B.T)


def _seen_on_host(table: Table) -> np.ndarray:
    return ~np.isnan(np.asarray(table.values))


def _read_weights(weights: Any, n: int) -> Numbers:
    if weights is None:
        return np.ones(n)
    weights = as_numbers(weights, "weights")
    if weights.shape != (n,):
        raise ValueError(f"weights must have shape ({n},), one for each row, not {weights.shape}.")
    if is_traced(weights):
        return weights
    weights = np.asarray(weights)
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if bad.size:
        raise ValueError(
            f"weights must be finite and non-negative, but weights[{bad[0]}] is {weights[bad[0]]}."
        )
    if (weights > 0).sum() < 2:
        raise ValueError("At least two rows must have positive weights.")
    return weights / np.exp2(np.floor(np.log2(weights.max())))  # exact, and in range for float32


def _refuse_out_of_range(variances: np.ndarray, names: Names) -> None:
    bad = np.flatnonzero(~(np.isfinite(variances) & (variances > 0)))
    if bad.size:
        raise ValueError(
            f"The variance of {column_label(bad[0], names)} is outside the range of "
            f"{variances.dtype}. Change its units, or use correlation."
        )
