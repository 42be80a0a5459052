"""Two-step polychoric correlations: thresholds from the margins, then a likelihood for each pair.

Write the correlation as cos(t). Plackett's identity gives the bivariate normal distribution as

    Phi2(h, k) = Phi(min(h, k)) - integral from 0 to t of density(h, k, s) ds,
    density(h, k, s) = exp(-(h - k)^2 / (2 sin(s)^2) - h k / (1 + cos(s))) / (2 pi).

Integrating from perfect correlation, and not from independence, keeps the relative accuracy of
the tiny probabilities of cells far from the diagonal, on which the likelihood depends most.

A table with no discordant pair of rows, or no concordant one, has its maximum at 1 or -1 however
little evidence it holds. The continuity correction mixes it with the table expected under
independence. An empty corner that should hold E rows gets E / (2 E + 1): the customary half row if
E is large, but never more than E, so the correlation shrinks towards zero and cannot change sign.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri
from jax.tree_util import Partial

from jaxggm._linalg.products import matmul
from jaxggm._runtime.batching import batch_map
from jaxggm._runtime.device import compute_batch_size

MAX_LEVELS = 20  # beyond this a column is as good as continuous, and most cells are empty
MAX_CORRELATION = 0.9999  # an empty corner of a table can put the maximum at exactly 1
FAR = 20.0  # stands for an infinite threshold: the normal tail beyond it is under 1e-88
NODES = 64  # Gauss-Legendre nodes: enough for 1e-7 in the correlation
MAX_HALVINGS = 32  # of the bracket, down to the error of the quadrature


def polychoric(levels: Array, weights: Array, num_levels: int, continuity: bool) -> Array:
    """The correlations of the normal variables that, cut at thresholds, would give these levels."""
    p = levels.shape[1]
    indicators = jax.nn.one_hot(levels.T, num_levels, dtype=weights.dtype)  # zeros at gaps
    margins = matmul(weights, indicators)
    i, j = np.triu_indices(p, 1)
    pair = Partial(_pair, indicators, weights, cumulative_shares(margins), continuity)
    found = batch_map(pair, (i, j), batch_size=compute_batch_size(indicators[0].size))
    R = jnp.eye(p, dtype=weights.dtype).at[i, j].set(found).at[j, i].set(found)
    valid = ((margins > 0).sum(1) > 1) & (levels.max(0) < num_levels)
    return jnp.where(valid[:, None] & valid[None, :], R, jnp.nan)


def cumulative_shares(margins: Array) -> Array:
    """The share below each threshold, from exactly 0 to exactly 1, along the last axis."""
    below = jnp.cumsum(jnp.insert(margins, 0, 0, axis=-1), -1)
    above = jnp.cumsum(jnp.insert(margins[..., ::-1], 0, 0, axis=-1), -1)[..., ::-1]
    return jnp.where(above == 0, 1, jnp.clip(below / below[..., -1:], 0, 1))


def _corrected(counts: Array, n: Array) -> tuple[Array, Array, Array]:
    """A table of n rows after the continuity correction, and its own margins' cumulative shares."""
    shares = counts / counts.sum()
    independent = shares.sum(1, keepdims=True) * shares.sum(0, keepdims=True)
    rows, columns = cumulative_shares(shares.sum(1)), cumulative_shares(shares.sum(0))
    # Cut anywhere into 2 x 2, the table has an empty corner. Take the one that should hold most.
    corners = jnp.cumsum(jnp.cumsum(shares - independent, 0), 1)
    expected = n * jnp.abs(corners).max()
    return shares + (independent - shares) / (2 * expected + 1), rows, columns


def _has_concordant_pair(counts: Array) -> Array:
    at_or_before = jnp.cumsum(jnp.cumsum(counts, 0), 1)
    return ((counts[1:, 1:] > 0) & (at_or_before[:-1, :-1] > 0)).any()


def _pair(
    indicators: Array,
    weights: Array,
    cumulative: Array,
    continuity: Array,
    pair: tuple[Array, Array],
) -> Array:
    i, j = pair
    weights, cumulative = lax.stop_gradient((weights, cumulative))
    counts = matmul(indicators[i].T * weights[None], indicators[j])
    varies = ((counts.sum(0) > 0).sum() > 1) & ((counts.sum(1) > 0).sum() > 1)
    interior = _has_concordant_pair(counts) & _has_concordant_pair(counts[:, ::-1])
    shares = weights * indicators[i].sum(1) * indicators[j].sum(1) / counts.sum()
    n = 1 / (shares**2).sum()  # Kish's effective number of rows: only ratios of weights matter
    counts, rows, columns = jax.tree.map(
        Partial(jnp.where, continuity & ~interior),
        _corrected(counts, n),
        (counts, cumulative[i], cumulative[j]),
    )
    # Reversing one variable turns a negative correlation into a positive one.
    positive = _rises(counts, rows, columns, jnp.asarray(jnp.pi / 2, counts.dtype))
    oriented = jnp.where(positive, counts, counts[:, ::-1])
    columns = jnp.where(positive, columns, 1 - columns[::-1])

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        middle = (low + high) / 2
        rises = _rises(oriented, rows, columns, middle)
        return jnp.where(rises, low, middle), jnp.where(rises, middle, high)

    zero = jnp.zeros_like(counts[0, 0])
    bracket = zero + float(np.arccos(MAX_CORRELATION)), zero + jnp.pi / 2
    low, high = lax.fori_loop(0, min(MAX_HALVINGS, jnp.finfo(zero).nmant), halve, bracket)
    return jnp.where(varies, jnp.where(positive, 1, -1) * jnp.cos((low + high) / 2), jnp.nan)


def _rises(counts: Array, rows: Array, columns: Array, angle: Array) -> Array:
    """Whether the likelihood still rises with the correlation at `cos(angle)`."""
    h, k = (jnp.clip(ndtri(u), -FAR, FAR) for u in (rows[:, None, None], columns[None, :, None]))

    # s = angle * u^3 crowds the nodes near 0, where the density turns sharply if h is close to k.
    # A last node of no weight, at s = angle, gives the slope.
    u, du = np.polynomial.legendre.leggauss(NODES)
    u, du = (np.append(v, end).astype(counts.dtype) for v, end in (((u + 1) / 2, 1), (du / 2, 0)))
    s = angle * u**3
    # As a product, since a fused loop would take the sines again for every pair of thresholds.
    curves = jnp.stack([2 * jnp.sin(s) ** 2, 1 + jnp.cos(s)])
    exponent = matmul(jnp.concatenate([(h - k) ** 2, h * k], -1), -1 / curves)
    # The cell of one stray answer can have a probability that underflows. Only the ratio of slope
    # to probability matters, so each corner, and then each cell, is measured in its own unit.
    peak = exponent.max(-1)
    density = jnp.exp(exponent - peak[..., None]) / (2 * jnp.pi)
    integral = angle * matmul(density, 3 * u**2 * du)
    at_one = jnp.diff(jnp.diff(jnp.minimum(rows[:, None], columns[None, :]), axis=0), axis=1)
    log_unit = jnp.where(at_one > 0, 0, _corners(peak).max(0))
    signs = jnp.array([1, -1, -1, 1], counts.dtype)[:, None, None]
    factors = signs * jnp.exp(_corners(peak) - log_unit[None])
    probability = at_one - (factors * _corners(integral)).sum(0)
    slope = (factors * _corners(density[..., -1])).sum(0)
    # An occupied cell with no probability left says that the correlation is far too high.
    terms = jnp.where(probability > 0, counts * slope / probability, -jnp.inf)
    return jnp.where(counts > 0, terms, 0).sum() >= 0


def _corners(A: Array) -> Array:
    """From values on the grid of thresholds, those at the four corners of each cell."""
    return jnp.stack([A[1:, 1:], A[1:, :-1], A[:-1, 1:], A[:-1, :-1]])
