"""Each pair's effective sample size: how much noisier it is than n complete Gaussian rows make it.

Criteria and tests expect the deviance of a false edge to be chi-squared. It is larger by a factor,
its inflation, which has three parts.

- Heavy tails and serial dependence leave fewer effective rows to the pair, and to its partial
  correlation alike.
- So does a small sample: Bartlett's `m - 2.5`, less one for each variable conditioned on.
- Gaps and thresholds add an error to each correlation on its own. If those errors have variances
  E, they reach entry ij of the precision as `sum_ab T_ia^2 E_ab T_jb^2`, against `T_ii T_jj / n`.

The first two are applied only where they matter, so that ordinary tables keep the published scores.

These factors describe a pair under independence, and overstate the noise of one that is really
dependent. So each is bounded by tests that hold for any margins: the pair keeps the evidence of its
ranks, and of the likelihood-ratio statistic G of its 2 x 2 table.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from jax.scipy.stats import norm

from jaxggm._inputs.correlations import RANK_METHODS, Resampler
from jaxggm._inputs.moments import HOST_TABLE
from jaxggm._inputs.polychoric import MAX_CORRELATION
from jaxggm._linalg.products import diagonal, long_matmul, matmul, outer
from jaxggm._runtime.compiling import cached_jit, jit_or_numpy
from jaxggm._runtime.tracing import Numbers, get_array_namespace, run_if
from jaxggm._runtime.trees import STATIC, pytree

HEAVY = 3  # a variance ratio that Gaussian columns almost never reach by chance
LOST_ROWS = 2.5  # Bartlett's correction for one correlation
NEGLIGIBLE = 1.05  # a small-sample factor up to this is ignored, and a larger one is divided by it
FEWEST_ROWS = 0.05  # keeps the factor finite where no rows are left
SIGNIFICANT = 6.63  # the 1% point of chi-squared; a smaller statistic bounds no inflation


@pytree
@dataclass(frozen=True)
class Evidence:
    """The n rows behind a correlation matrix, and what each pair's deviance is inflated by.

    Attributes:
        shared: (p, p) the factor for tails and serial dependence.
        noise: (p, p) n times the variance that is a pair's own, if it is independent; or None.
        small: Whether to correct for a small sample.
    """

    n: Any
    shared: Any
    noise: Any = None
    small: bool = field(default=True, metadata=STATIC)

    @property
    def doubt(self) -> Any:
        """Each pair's inflation in the empty graph at a large n. Its effective n is n / doubt."""
        return self.shared if self.noise is None else self.shared + self.noise

    @property
    def max_inflation(self) -> Any:
        """The largest inflation of any pair in the empty graph, over all classes."""
        xp = get_array_namespace(self.n, self.shared)
        factors = self.for_rows(xp.asarray(self.n)[..., None, None], 0) + (self.doubt - self.shared)
        return xp.triu(factors, 1).max().clip(1)

    def count_independent_rows(self, n: Any, serial: Any) -> Any:
        """Return n, or for a time series the effective rows of its most persistent pair."""
        return n / get_array_namespace(self.shared, serial).where(serial, self.shared.max(), 1)

    def for_rows(self, rows: Any, given: Any) -> Array:
        """The first two parts, for pairs with these rows, given so many other variables."""
        xp = get_array_namespace(rows, given, self.shared)
        m = rows / self.shared
        factor = m / xp.maximum(m - LOST_ROWS - given, FEWEST_ROWS) / NEGLIGIBLE
        return self.shared * xp.maximum(factor, 1) if self.small else xp.asarray(self.shared)

    def for_noise(self, T: Array, W: Array, used: Any = True) -> Any:
        """The third part, for a fit (T, W) that depends on the correlations that are `used`."""
        xp = get_array_namespace(T, W)
        if self.noise is None:
            return 0
        units = outer(xp.sqrt(diagonal(W)))
        squares, E = (T * units) ** 2, used * self.noise * (1 - (W / units) ** 2) ** 2
        return matmul(matmul(squares, E), squares.mT) / outer(xp.sqrt(diagonal(squares)))

    def inflation(self, T: Array, W: Array, graph: Array, rows: Any) -> Array:
        """That of each edge of a fit of `graph`, whose values rest on these rows."""
        return self.for_graph(graph, rows) + self.for_noise(T, W, graph)

    def for_graph(self, graph: Array, rows: Any) -> Array:
        """The part of that which needs no fit."""
        others = graph.sum(-1, dtype=rows.dtype) - 1
        return self.for_rows(rows, (others[..., :, None] + others[..., None, :]) / 2)


class Items(NamedTuple):
    """The (p,) fraction of its information that each column keeps after thresholding, and the
    (p, p) correlations that were estimated from the columns."""

    information: Any
    correlation: Any


def plain_evidence(n: Any, p: int, small: bool) -> Evidence:
    """That of n complete Gaussian rows."""
    return Evidence(n, np.ones((p, p), n.dtype), None, small)


@partial(jit_or_numpy, max_size=HOST_TABLE, static_argnames="gaps")
def measure(Z: Array, tails: Any, items: Items | None, gaps: bool, serial: Any) -> Evidence:
    """Measure the evidence in (n, p) values, with NaN for missing values.

    Args:
        Z: The values.
        tails: 1 for the pairs that are estimated from products of the values, or more if their
            deviance is known to be that much larger; and 0 for the others.
        items: What is known of the columns that are cut at thresholds, or None if there are none.
        gaps: Whether Z may hold NaN.
        serial: Whether the rows are a time series; None if they are known not to be.
    """
    xp = get_array_namespace(Z)
    is_observed = ~xp.isnan(Z)
    is_pair = ~xp.eye(Z.shape[1], dtype=bool)
    n = is_observed.any(1).sum(dtype=Z.dtype)
    observed = is_observed.T.astype(Z.dtype) if gaps else None
    counts = n if observed is None else long_matmul(observed, observed)
    z = standardize_columns(Z)
    square, ratio = _products(z, counts)
    ratio = xp.where(is_pair, xp.maximum(ratio * tails, 1), 1)

    def compute_robust_evidence() -> tuple[Array, Array]:
        """Return each pair's deviance per row by its ranks, and by its 2 x 2 table."""
        ranks = standardize_columns(compute_midranks(Z))
        rank_square, rank_ratio = _products(ranks, counts)
        G = _compute_g_statistic((ranks > 0).astype(Z.dtype), observed, counts)
        return rank_square / rank_ratio, xp.where(G > SIGNIFICANT, G / counts, 0)

    is_needed = items is not None or (ratio > 1).any()
    by_ranks, by_table = run_if(is_needed, compute_robust_evidence, (xp.zeros_like(ratio),) * 2)
    deviance = _compute_deviance(square)
    shared = ratio
    for observed_deviance, robust in ((square, by_ranks), (deviance, by_table)):
        bound = tails * observed_deviance / xp.where(robust > 0, robust, 1)
        shared = xp.where(robust > 0, xp.minimum(shared, bound).clip(1), shared)
    kept: Any = 1
    if items is not None:
        estimated = _compute_deviance(items.correlation**2).clip(np.finfo(np.float32).eps)
        kept = outer(items.information) / _rarity(z, counts) ** (tails == 0)
        # A polyserial estimate assumes a normal measurement, and is wild beside a skewed one.
        # It counts for what the values or ranks show, and at least for an independent pair's mean.
        supported = xp.maximum(deviance, shared * xp.maximum(by_ranks, 1 / counts))
        kept = xp.where(tails == 0, kept, xp.fmin(kept, supported / estimated))
        kept = xp.fmax(kept, xp.where(by_table > 0, xp.minimum(by_table / estimated, 1), 0))
    if serial is not None:
        independent = shared
        shared = run_if(
            serial, lambda: xp.where(is_pair, independent * compute_persistence(z), 1), independent
        )
    if not gaps and items is None:
        return Evidence(n, shared)
    rows = xp.maximum(counts / shared - LOST_ROWS, FEWEST_ROWS)
    noise = n / (rows * kept) - n / xp.maximum(n / shared - LOST_ROWS, FEWEST_ROWS)
    return Evidence(n, shared, xp.where(is_pair, noise.clip(0), 0))


def _compute_deviance(square: Array) -> Array:
    """Return the Gaussian deviance per row of squared correlations."""
    xp = get_array_namespace(square)
    return -xp.log1p(-xp.minimum(square, MAX_CORRELATION**2))


def _compute_g_statistic(high: Array, observed: Array | None, counts: Array) -> Array:
    """Return the likelihood-ratio statistic of each pair's table of (p, n) indicators `high`."""
    xp = get_array_namespace(high)
    both = long_matmul(high, high)
    first = high.sum(1, keepdims=True) if observed is None else long_matmul(high, observed)
    second = first.T
    cells = (
        (both, first * second),
        (first - both, first * (counts - second)),
        (second - both, (counts - first) * second),
        (counts - first - second + both, (counts - first) * (counts - second)),
    )
    G = xp.zeros_like(both)
    for count, margins in cells:
        G = G + 2 * count * xp.log(xp.where(count > 0, count * counts / margins.clip(1), 1))
    return G


def standardize_columns(Z: Array) -> Array:
    """Return the standardised columns of Z as rows (p, n), with zero for missing values."""
    xp = get_array_namespace(Z)
    counts = (~xp.isnan(Z)).sum(0, dtype=Z.dtype, keepdims=True)
    z = xp.nan_to_num(Z - xp.nansum(Z, 0, keepdims=True) / counts)
    return (z / xp.sqrt((z**2).sum(0, keepdims=True) / counts)).T


def _products(z: Array, counts: Array) -> tuple[Array, Array]:
    """The squared correlations, and the variance of a product over that for Gaussian columns."""
    xp = get_array_namespace(z)
    square = (long_matmul(z, z) / counts) ** 2
    ratio = long_matmul(z**2, z**2) / counts / (1 + 2 * square)
    return square, xp.where(ratio > HEAVY, ratio, 1)


def _rarity(z: Array, counts: Array) -> Array:
    """A polychoric variance over its limit, as fitted to simulated pairs of rare items.

    It peaks near 1.2 where about five rows have both. With fewer, the continuity correction acts.
    """
    xp = get_array_namespace(z)
    skew = outer((z**3).sum(1) / (z**2).sum(1))
    inverse_rows = skew**2 / counts / xp.maximum(1 + skew * long_matmul(z, z) / counts, 1)
    return 1 + 2 * inverse_rows * xp.exp(-((inverse_rows / 0.3) ** 2))


def compute_midranks(Z: Numbers) -> Array:
    """Return twice each value's midrank in its column, less one; NaN where it is missing."""
    xp = get_array_namespace(Z)

    def of_column(x: Array) -> Array:
        ordered = xp.sort(x)
        ranks = xp.searchsorted(ordered, x, "left") + xp.searchsorted(ordered, x, "right")
        return ranks.astype(x.dtype) + 0 * x

    return xp.apply_along_axis(of_column, 0, Z)


def compute_persistence(z: Array) -> Array:
    """Bartlett's `sum_k rho_i(k) rho_j(k)` over all lags, as the mean product of two spectra."""
    xp = get_array_namespace(z)
    spectra = xp.abs(xp.fft.fft(z, 2 * z.shape[1])) ** 2
    spectra = spectra / spectra.mean(1, keepdims=True)
    return xp.maximum(long_matmul(spectra, spectra) / spectra.shape[1], 1)


def evidence_of(source: Resampler, R: Any, serial: bool | Array) -> Evidence:
    """That of a table whose correlations, by the method of `source`, are R."""
    is_series = None if serial is False else serial
    if source.levels is None:
        return measure(source.Z, True, None, source.gaps, is_series)
    scores, information, spread = _by_level(source.levels, source.Z)
    if source.method in RANK_METHODS:
        found = measure(scores, True, None, source.gaps, is_series)
        return (
            replace(found, shared=found.shared * outer(spread))
            if source.method == "kendall"
            else found
        )
    ordinal = source.ordinal
    Z = jnp.where(ordinal[None], scores, source.Z)
    items = Items(jnp.where(ordinal, information, 1), R)
    return measure(Z, ~outer(ordinal), items, source.gaps, is_series)


@cached_jit
@partial(jax.vmap, in_axes=1, out_axes=(1, 0, 0))
def _by_level(levels: Array, values: Array) -> tuple[Array, Array, Array]:
    """A column's normal scores, polychoric information, and factor in Kendall's variance."""
    seen = ~jnp.isnan(values)
    shares = jnp.zeros_like(values).at[levels].add(seen / seen.sum(dtype=values.dtype))
    above = jnp.cumsum(shares).clip(0, 1)
    drop = -jnp.diff(norm.pdf(ndtri(above)), prepend=0)
    means = jnp.where(shares > 0, drop / jnp.where(shares > 0, shares, 1), 0)
    spread = jnp.pi / 3 * (1 - (shares**3).sum()) / (1 - (shares**2).sum())
    return jnp.where(seen, means[levels], jnp.nan), (shares * means**2).sum(), spread
