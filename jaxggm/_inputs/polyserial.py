"""Tables that mix ordinal items and measurements, and the polyserial correlation of such a pair.

An item is a standard normal variable cut at thresholds. Given a standardised measurement x whose
correlation with that variable is r, the level between the thresholds l and u has probability

    Phi(z(u)) - Phi(z(l)),  z(t) = (t - r x) / sqrt(1 - r^2),  dz/dr = (r t - x) / (1 - r^2)^1.5.

Thresholds come from the margin, and r then maximises the likelihood: the two-step estimate.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri
from jax.scipy.stats import norm
from jax.tree_util import Partial

from jaxggm._inputs.polychoric import MAX_CORRELATION, MAX_HALVINGS, cumulative_shares
from jaxggm._inputs.ranks import GAP
from jaxggm._inputs.tables import Table
from jaxggm._linalg.products import matmul
from jaxggm._runtime.batching import batch_map
from jaxggm._runtime.decisions import get_decisions
from jaxggm._runtime.device import compute_batch_size
from jaxggm._runtime.tracing import Numbers, choose_array_namespace, to_host

MAX_ITEM_LEVELS = 7  # qgraph's rule: a column of more whole numbers than this is a measurement
FAR = 1e4  # stands for an infinite threshold: beyond any standardised value of 1e8 rows


def ordinal_columns(table: Table, levels: Numbers) -> Numbers:
    """Which columns are ordered categories, or take only a few values, all whole numbers."""
    kinds = get_decisions().kinds
    if len(kinds) == len(table.types) and set(kinds) <= {"continuous", "ordinal"}:
        return np.array(kinds) == "ordinal"  # a resample may lack some of a measurement's values
    X = to_host(table.values)
    few = ~(choose_array_namespace(X).floor(X) < X).any(0) & (levels.max(0) < MAX_ITEM_LEVELS)
    return few | table.has_content("ordered")


def polyserial(Z: Array, levels: Array, weights: Array, num_levels: int) -> Array:
    """The correlation of each item, a column of `levels`, with each measurement, a column of Z."""
    shape = levels.shape[1], Z.shape[1]
    pair = Partial(_pair, *lax.stop_gradient((Z.T, levels.T, weights)), jnp.arange(num_levels))
    pairs = np.indices(shape).reshape(2, -1).T
    return batch_map(pair, pairs, batch_size=compute_batch_size(len(Z) * num_levels)).reshape(shape)


def _pair(Z: Array, levels: Array, weights: Array, all_levels: Array, pair: Array) -> Array:
    level, x = levels[pair[0]], Z[pair[1]]
    shared = (level != GAP) & ~jnp.isnan(x) & (weights > 0)
    w, x = jnp.where(shared, weights, 0), jnp.where(shared, x, 0)
    w = w / w.sum()
    x = x - (w * x).sum()
    x = x / jnp.sqrt((w * x**2).sum())
    margin = matmul(w, (level[:, None] == all_levels[None]).astype(w.dtype))
    thresholds = jnp.clip(ndtri(cumulative_shares(margin)), -FAR, FAR)
    bounds = thresholds[jnp.stack([level, level + 1])]

    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        r = (low + high) / 2
        rises = jnp.where(shared, w * _slopes(bounds, x[None], r), 0).sum() >= 0
        return jnp.where(rises, r, low), jnp.where(rises, high, r)

    limit = jnp.zeros_like(w[0]) + MAX_CORRELATION
    steps = min(MAX_HALVINGS, np.finfo(w.dtype).nmant)
    low, high = lax.fori_loop(0, steps, halve, (-limit, limit))
    return (low + high) / 2


def _slopes(bounds: Array, x: Array, r: Array) -> Array:
    """The derivative in r of each row's log likelihood, up to a positive factor."""
    z = (bounds - r * x) / jnp.sqrt(1 - r**2)
    # In logarithms, and reflected into the lower tail, so that an outlier keeps its digits.
    below = norm.logcdf(jnp.where(z.sum(0, keepdims=True) > 0, -z[::-1], z))
    log_probability = below[1:] + jnp.log(-jnp.expm1(below[:1] - below[1:]))
    lower, upper = jnp.exp(norm.logpdf(z) - log_probability) * (r * bounds - x)
    return upper - lower
