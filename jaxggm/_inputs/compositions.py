"""Correlations of log abundances, from counts or proportions that show only their ratios.

A row of logarithms is the log abundances plus an unknown constant. Centring each row, which gives
the centred log-ratios (clr), removes the constant, and turns the covariance Sigma into

    G_ij = Sigma_ij - a_i - a_j

for some vector a. G is singular, and its entries are biased downwards. The data say nothing about
a, so it is chosen on the assumption that most entries of Sigma are near zero.

That is only roughly true of a sparse graph, in which neighbours of neighbours are correlated too.
The error is of order 1 / p, so it shows above the noise from about n = p^2 rows. With that many, a
is chosen again, so that most entries of the precision matrix are near zero.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.stats import norm

from jaxggm._inputs.labels import column_label
from jaxggm._inputs.moments import normalized
from jaxggm._inputs.tables import Table
from jaxggm._linalg.factorizations import eigh
from jaxggm._linalg.products import diagonal, from_spectrum, inner, matmul, on_diagonal, outer
from jaxggm._runtime.tracing import choose_array_namespace, is_traced, to_host

MIN_PARTS = 4  # with three, some a makes every covariance zero
DETECTION_LIMIT = 0.5  # of one count: less than this is rounded to zero
IMPUTATION_STEPS = 50  # of EM, which is slow only for parts that are nearly always zero
POLISH_STEPS = 30  # of either fit of a; each is a half step, since a_i and a_j move at once
MIN_VARIANCE = 0.1  # of a part's clr variance, since a poor a can leave a negative one
MIN_EIGENVALUE = 0.5  # of the second smallest, which the ratios do determine
MIN_SPECTRUM = 1e-3  # of a correlation matrix, to be worth inverting in float32
EDGE_SIZE = 0.05  # a partial correlation well above this is an edge, and no guide to a


def log_ratios(table: Table) -> Array:
    """The centred log-ratios, with zeros filled in and NaN at gaps."""
    _refuse_non_compositions(table)
    X = to_host(table.values)
    xp = choose_array_namespace(X)
    # Proportions do not say what one count was, but a row with zeros usually has a single too.
    smallest = xp.where(X > 0, X, np.inf).min(1, keepdims=True)
    one_count = xp.where((X % 1 > 0).any(), smallest, 1)
    logs = xp.log(xp.where(X == 0, DETECTION_LIMIT * one_count, X))
    logs = xp.where(smallest < np.inf, logs - xp.log(smallest), np.nan)
    return _filled_and_centred(logs.astype(table.dtype), X == 0)


def basis_correlation(G: Array, n: int) -> tuple[Array, Array]:
    """The correlations and variances of the log abundances, from the clr covariance of n rows."""
    R, sd = _sparse_covariance(G)
    if n >= len(G) ** 2:
        R = _sparse_precision(R, 1 / sd)
    variance = diagonal(R)
    return normalized(R, jnp.broadcast_to(variance[:, None], R.shape)), variance * sd**2


def _sparse_covariance(G: Array) -> tuple[Array, Array]:
    """Sigma by median polish, in units of rough standard deviations; and those."""

    def polish(_: Array, a: Array) -> Array:
        others = jnp.where(on_diagonal(G), jnp.nan, G + a[:, None] + a[None, :])
        return a - jnp.nanmedian(others, 1) / 2

    a = lax.fori_loop(0, POLISH_STEPS, polish, jnp.zeros_like(G[0]))
    sd = jnp.sqrt(jnp.maximum(diagonal(G) + 2 * a, MIN_VARIANCE * diagonal(G)))
    R = jnp.where(on_diagonal(G), 1, (G + a[:, None] + a[None, :]) / outer(sd))
    # Adding a_i + a_j leaves every contrast its variance, so at most one eigenvalue is too small.
    values, vectors = eigh(jnp.where(jnp.isfinite(R), R, 0))
    return R + jnp.maximum(MIN_EIGENVALUE * values[1] - values[0], 0) * outer(vectors[:, 0]), sd


def _sparse_precision(R: Array, ones: Array) -> Array:
    """The matrix with the same log-ratios as R whose inverse is sparsest, if R is regular.

    The ratios determine K = T - u u', where T is the precision and u = T 1 / sqrt(1' T 1); `ones`
    is that 1 in the units of R. So fit -u u' to the off-diagonal of K, with Cauchy's weights.
    Each row is summed against `ones`, and not against u, because least squares would find the
    largest eigenvector of the noise in K.
    """
    values, vectors = eigh(jnp.where(jnp.isfinite(R), R, 0))
    T = from_spectrum(1 / jnp.maximum(values, MIN_SPECTRUM), vectors)
    u = matmul(T, ones) / jnp.sqrt(inner(T, outer(ones)))
    K, noise = T - outer(u), EDGE_SIZE**2 * outer(diagonal(T))

    def reweigh(_: Array, u: Array) -> Array:
        w = jnp.where(on_diagonal(K), 0, 1 / (noise + (K + outer(u)) ** 2))
        return (u - matmul(w * K, ones) / matmul(w, u * ones)) / 2

    T = K + outer(lax.fori_loop(0, POLISH_STEPS, reweigh, u))
    inverses, vectors = eigh(jnp.where(jnp.isfinite(T), T, 0))
    regular = (values[0] > MIN_SPECTRUM) & (inverses[0] > MIN_SPECTRUM)
    return jnp.where(regular, from_spectrum(1 / inverses, vectors), R)


@jax.jit
def _filled_and_centred(logs: Array, zero: Array) -> Array:
    """Replace each detection limit by the value expected below it, and centre the rows.

    A fixed pseudocount is too large in shallow rows and too small in deep ones, for every rare part
    at once, which correlates them. So fit `row effect + column effect + normal noise`, censored at
    the limits, by EM: the expected residuals then average zero at every depth.
    """

    def centred(A: Array) -> Array:
        return A - jnp.nanmean(A, 1, keepdims=True)

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        filled, uncertainty = state
        Z = centred(filled)
        residual = Z - jnp.nanmean(Z, 0, keepdims=True)
        sd = jnp.sqrt(jnp.nanmean(residual**2 + uncertainty, 0, keepdims=True))
        fitted = filled - residual
        limit = (logs - fitted) / sd
        mills = jnp.exp(norm.logpdf(limit) - norm.logcdf(limit))
        left = sd**2 * jnp.clip(1 - mills * (limit + mills), 0, 1)
        return jnp.where(zero, fitted - sd * mills, logs), jnp.where(zero, left, 0)

    return centred(lax.fori_loop(0, IMPUTATION_STEPS, step, (logs, jnp.zeros_like(logs)))[0])


def _refuse_non_compositions(table: Table) -> None:
    if (p := table.values.shape[1]) < MIN_PARTS:
        raise ValueError(
            f"'clr' needs at least {MIN_PARTS} columns, but X has {p}: the ratios of so few parts "
            "say nothing about their correlations."
        )
    if is_traced(table.values):
        return
    X = np.asarray(table.values)
    rows = np.arange(len(X)) if table.rows is None else table.rows
    if (X < 0).any():
        i, j = np.argwhere(X < 0)[0]
        raise ValueError(
            f"'clr' takes counts or proportions, but X is {X[i, j]:g} in row {rows[i]}, "
            f"{column_label(j, table.names)}. Give the values before any logarithm or centring."
        )
    if (empty := ~(X > 0).any(1)).any():
        raise ValueError(
            f"'clr' needs a positive value in every row, but row {rows[empty.argmax()]} of X has "
            f"none ({empty.sum()} in all). Drop such rows."
        )
