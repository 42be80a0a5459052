"""Rank correlations under row weights. An integer weight acts as that many copies of its row."""

from collections.abc import Callable
from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxggm._inputs.moments import normalized, weighted_moments
from jaxggm._linalg.products import diagonal, matmul
from jaxggm._runtime.tracing import Numbers, is_traced

GAP = -1  # the level of a missing value

# From the weight below, at and above each level of a column, the scores of those levels.
Score = Callable[[Array, Array, Array], Array]


def levels_of(values: Numbers) -> Numbers:
    """Each value's place, from 0, among the distinct values of its column; `GAP` for NaN.

    Host data is ranked before it is rounded, so that rounding makes no ties.
    """
    if is_traced(values):
        n = len(values)
        unique = jax.vmap(lambda x: jnp.unique(x, return_inverse=True, size=n)[1], 1, 1)
        return jnp.where(jnp.isnan(values), GAP, unique(lax.stop_gradient(values)))
    levels = np.stack([np.unique(x, return_inverse=True)[1] for x in np.asarray(values).T], 1)
    return np.where(np.isnan(np.asarray(values)), GAP, levels).astype(np.int32)


def spearman(levels: Array, weights: Array, gaps: bool) -> Array:
    """The Pearson correlation of midranks."""

    def centred_rank(below: Array, tied: Array, above: Array) -> Array:
        return (below - above) / (below + tied + above)

    return _score_correlation(levels, weights, gaps, centred_rank)


def nonparanormal(levels: Array, weights: Array, gaps: bool) -> Array:
    """The Pearson correlation of the normal scores `Phi^-1(midrank / (n + 1))`."""
    one_row = weights.min(where=weights > 0, initial=jnp.inf)  # so that only ratios matter

    def normal_score(below: Array, tied: Array, above: Array) -> Array:
        # From the nearer end, since a probability next to 1 has few digits left.
        tail = (jnp.minimum(below, above) + (tied + one_row) / 2) / (below + tied + above + one_row)
        return jnp.where(below < above, 1, -1) * ndtri(tail)

    return _score_correlation(levels, weights, gaps, normal_score)


def kendall(levels: Array, weights: Array, gaps: bool) -> Array:
    """`sin(pi / 2 * tau)` for Kendall's tau-b, in O(n p + p^2) memory.

    Tau-b is the uncentred correlation of the signs of the differences between all pairs of
    rows. Pairing each row with the one `shift` places before it, cyclically, visits n at a time.
    """
    n, p = levels.shape

    def add_pairs(shift: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        partner = jnp.roll(levels, shift, 0)
        seen = ((levels != GAP) & (partner != GAP)).astype(weights.dtype)
        signs = seen * jnp.sign(levels - partner).astype(weights.dtype)
        # A shift of exactly n / 2 meets each pair from both of its ends.
        w = (weights * jnp.roll(weights, shift) * jnp.where(2 * shift == n, 0.5, 1))[:, None]
        products = matmul((w * signs).T, signs)
        untied = matmul((w * signs**2).T, seen) if gaps else diagonal(products)[:, None]
        return sums[0] + products, sums[1] + untied

    zeros = jnp.zeros_like(levels[:1].T + weights[0], shape=(p, p))
    return jnp.sin(
        jnp.pi / 2 * normalized(*lax.fori_loop(1, n // 2 + 1, add_pairs, (zeros, zeros)))
    )


def kendall_by_sorting(levels: np.ndarray) -> np.ndarray:
    """Unweighted `kendall` on the host, in time n log n for each pair of columns instead of n^2."""
    from scipy.stats import kendalltau  # slow to import, and seldom needed

    tau = np.eye(levels.shape[1])
    for i, j in combinations(range(len(tau)), 2):
        x, y = levels[:, i], levels[:, j]
        shared = (x != GAP) & (y != GAP)
        tau[i, j] = tau[j, i] = kendalltau(x[shared], y[shared]).statistic
    return np.sin(np.pi / 2 * tau)


def _score_correlation(levels: Array, weights: Array, gaps: bool, score: Score) -> Array:
    if not gaps:
        scores = jax.vmap(lambda x: _scores(x, weights, score), 1, 1)(levels)
        return weighted_moments(scores, weights, gaps=False).correlation

    def pair(x: Array, y: Array) -> Array:  # ranked afresh among the rows that the two share
        w = jnp.where((x != GAP) & (y != GAP), weights, 0)
        u, v = (s - (w * s).sum() / w.sum() for s in (_scores(x, w, score), _scores(y, w, score)))
        R = (w * u * v).sum() / jnp.sqrt((w * u**2).sum() * (w * v**2).sum())
        return jnp.where(_varies(x, w) & _varies(y, w), R, jnp.nan)

    R = lax.map(lambda x: jax.vmap(pair, (None, 1))(x, levels), levels.T)
    return normalized(R, jnp.where(jnp.isnan(R), 0, jnp.ones_like(R)))


def _scores(levels: Array, weights: Array, score: Score) -> Array:
    tied = jnp.zeros_like(weights).at[levels].add(weights)
    none = jnp.zeros_like(tied[:1])
    below = jnp.concatenate([none, jnp.cumsum(tied)[:-1]])
    above = jnp.concatenate([lax.cumsum(tied, reverse=True)[1:], none])
    return score(below, tied, above)[levels]


def _varies(levels: Array, weights: Array) -> Array:
    used = weights > 0
    return levels.max(where=used, initial=GAP) > levels.min(where=used, initial=len(levels))
