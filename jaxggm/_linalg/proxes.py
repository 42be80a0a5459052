"""Proximal steps, each written so that its derivative is right at zero and at ties."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxggm._linalg.factorizations import eigh
from jaxggm._linalg.products import epsilon, from_spectrum, matmul, over_classes, symmetrize

Elementwise = Callable[[Array], Array]


def scale_strength(strength: ArrayLike, factor: ArrayLike) -> Array:
    """`strength * factor`, where an infinite strength stays infinite and has no derivative."""
    is_forced_zero = jnp.isinf(strength)
    return jnp.where(is_forced_zero, strength, jnp.where(is_forced_zero, 0, strength) * factor)


def soft_threshold(V: ArrayLike, threshold: ArrayLike) -> Array:
    """Minimise `|X - V|^2 / 2 + sum(threshold * |X|)`, entry by entry.

    >>> soft_threshold(jnp.array([-3.0, 0.5, 2.0]), 1.0).tolist()
    [-2.0, 0.0, 1.0]
    """
    V = jnp.asarray(V)
    threshold = jnp.asarray(threshold)
    # The comparison is strict so that a zero threshold has the derivative of the identity.
    return jnp.where(jnp.abs(V) < threshold, 0, V - jnp.sign(V) * threshold)


def safe_sqrt(square: Array) -> Array:
    """The square root, with derivative zero at zero."""
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)


def norm_shrinkage(square: Array, threshold: Array) -> Array:
    """The factor by which the prox of `threshold * |x|` scales x, given `|x|^2`."""
    norm = safe_sqrt(square)
    kept = norm >= threshold
    return jnp.where(kept, 1 - jnp.where(kept, threshold, 0) / jnp.where(norm > 0, norm, 1), 0)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def map_spectrum(function: Elementwise, A: Array) -> Array:
    """Apply a function to the eigenvalues of each symmetric matrix."""
    values, vectors = eigh(A)
    return from_spectrum(function(values), vectors)


@map_spectrum.defjvp
def _divided_differences(
    function: Elementwise, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    # eigh's own derivative is NaN at repeated eigenvalues. In the eigenbasis, entry ij of the
    # tangent is scaled by the function's divided difference, which tends to its slope.
    values, vectors = eigh(primals[0])
    mapped, slope = jax.jvp(function, (values,), (jnp.ones_like(values),))
    gap = values[..., :, None] - values[..., None, :]
    size = jnp.abs(values[..., :, None]) + jnp.abs(values[..., None, :])
    close = jnp.abs(gap) <= jnp.finfo(values.dtype).eps ** (1 / 3) * size
    ratio = jnp.where(
        close,
        (slope[..., :, None] + slope[..., None, :]) / 2,
        (mapped[..., :, None] - mapped[..., None, :]) / jnp.where(close, 1, gap),
    )
    rotated = matmul(matmul(vectors.mT, symmetrize(tangents[0])), vectors)
    return map_spectrum(function, primals[0]), matmul(matmul(vectors, ratio * rotated), vectors.mT)


def clip_spectrum(V: Array) -> Array:
    """The nearest positive semidefinite matrix."""
    return map_spectrum(jax.nn.relu, V)


def positive_root(v: Array, step: ArrayLike = 1.0) -> Array:
    """The positive root of `x^2 - v x - step`, without cancellation at negative v."""
    large = (jnp.where(v < 0, -v, v) + jnp.sqrt(v * v + 4 * step)) / 2
    return jnp.where(v < 0, step / large, large)


def logdet_prox(V: ArrayLike, step: ArrayLike) -> Array:
    """Minimise `|X - V|^2 / 2 - step * log det X` over positive definite X, for symmetric V.

    >>> logdet_prox(jnp.zeros((2, 2)), 4.0).tolist()
    [[2.0, 0.0], [0.0, 2.0]]
    """
    unit = jnp.sqrt(step)
    return unit * map_spectrum(positive_root, jnp.asarray(V) / unit)


def _along_classes(values: Array, like: Array) -> Array:
    return values.reshape(-1, *(1,) * (like.ndim - 1))


def _finite_strength(y: Array, strength: Array) -> Array:
    high = over_classes(y, jnp.maximum)
    low = over_classes(y, jnp.minimum)
    # Past this cap every class is fused anyway; a larger strength would only swamp y in rounding.
    # The cap itself must stay above that rounding, or values that nearly agree would not be tied.
    return jnp.minimum(strength, len(y) * (high - low + epsilon(y) ** 0.5 * jnp.abs(high)))


@jax.custom_jvp
def fuse_chain(y: Array, strength: Array) -> Array:
    """Minimise `|x - y|^2 / 2 + strength * sum_k |x_{k+1} - x_k|` along the first axis, exactly.

    Dynamic programming: given x_{k+1}, the best x_k is x_{k+1} clipped to an interval. Its ends are
    where the slope of the cost of x_1..x_k is -+ strength, found by clipping partial means.
    """
    K = len(y)
    if K == 1:
        return y
    if K == 2:
        mean = (y[0] + y[1]) / 2
        half = soft_threshold((y[1] - y[0]) / 2, strength)
        return jnp.stack([mean - half, mean + half])
    strength = _finite_strength(y, strength)[None]
    _, sums = lax.scan(lambda total, row: (total + row,) * 2, jnp.zeros_like(y[0]), y)
    count = _along_classes(jnp.arange(1, K + 1, dtype=y.dtype), y)
    slack = jnp.where(count < K, strength, 0)  # the last class has no successor

    def narrow(ends: tuple[Array, ...], cut: tuple[Array, Array]) -> tuple[tuple[Array, ...], None]:
        j, before = (part[None] for part in cut)
        share = 1 / jnp.maximum(count - j, 1)
        tail = sums - before
        clipped = (
            jnp.clip(end, (tail + slope - strength) * share, (tail + slope + strength) * share)
            for end, slope in zip(ends, (-slack, slack), strict=True)
        )
        return tuple(jnp.where(count > j, a, b) for a, b in zip(clipped, ends, strict=True)), None

    start: tuple[Array, ...] = ((sums - slack) / count, (sums + slack) / count)
    ends, _ = lax.scan(narrow, start, (count[:-1], sums[:-1]))
    return lax.scan(lambda x, end: (jnp.clip(x, *end),) * 2, ends[0][-1], ends, reverse=True)[1]


@jax.custom_jvp
def fuse_pairs(y: Array, strength: Array) -> Array:
    """Minimise `|x - y|^2 / 2 + strength * sum_{k<l} |x_k - x_l|` along the first axis, exactly.

    x keeps the order of y, and on sorted x the penalty is linear. So this is an isotonic
    regression, solved by `x_i = max_{a<=i} min_{b>=i} mean(z_a..z_b)`.
    """
    K = len(y)
    if K <= 2:
        return fuse_chain(y, strength)
    strength = _finite_strength(y, strength)
    index = _along_classes(jnp.arange(K, dtype=y.dtype), y)

    def summed(term: Callable[[Array], Array]) -> Array:
        # Sorting by counting: K passes that vectorise over the entries, as a sort does not.
        return lax.fori_loop(0, K, lambda k, total: total + term(k), jnp.zeros_like(y))

    rank = summed(lambda k: ((y[k, None] < y) | ((y[k, None] == y) & (k < index))).astype(y.dtype))
    before = summed(
        lambda k: jnp.where(rank[k, None] < index, y[k, None], 0)
    )  # sums of the smallest

    def lower(carry: tuple[Array, ...], b: Array) -> tuple[tuple[Array, ...], None]:
        least, through, x = carry
        last = index[b, None]
        mean = (through[None] - before) / jnp.maximum(last - index + 1, 1)
        least = jnp.minimum(least, mean - strength[None] * (index + last + 1 - K))
        best = over_classes(jnp.where(index <= last, least, -jnp.inf), jnp.maximum)
        return (least, before[b], jnp.where(rank == last, best[None], x)), None

    start: tuple[Array, ...] = (jnp.full_like(y, jnp.inf), over_classes(y), y)
    return lax.scan(lower, start, jnp.arange(K), reverse=True)[0][2]


def _fused_tangent(
    tangents: tuple[Array, Array], strength: Array, group: Array, pull: Array
) -> Array:
    """A fused group moves by the mean of `dy - pull * dstrength`; at strength 0 none is fused."""
    dy, dstrength = tangents
    K = len(dy)
    group = jnp.where(
        jnp.broadcast_to(strength, dy.shape) > 0, group, _along_classes(jnp.arange(K), dy)
    ).reshape(K, -1)
    place = (group, jnp.arange(group.shape[1])[None])
    moves = (dy - pull * jnp.broadcast_to(dstrength, dy.shape)).reshape(K, -1)
    sizes = jnp.zeros(group.shape, dy.dtype).at[place].add(1)
    return (jnp.zeros_like(moves).at[place].add(moves)[place] / sizes[place]).reshape(dy.shape)


@fuse_chain.defjvp
def _chain_rule(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    x = fuse_chain(*primals)
    rise = jnp.sign(jnp.diff(x, axis=0, prepend=x[:1]))
    pull = rise - jnp.roll(rise, -1, axis=0)
    return x, _fused_tangent(tangents, primals[1], jnp.cumsum(rise != 0, axis=0), pull)


@fuse_pairs.defjvp
def _pairs_rule(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    x = fuse_pairs(*primals)
    below, above = lax.map(lambda value: ((x < value[None]).sum(0), (x > value[None]).sum(0)), x)
    return x, _fused_tangent(tangents, primals[1], below, (below - above).astype(x.dtype))


def shrink_sorted(v: Array, thresholds: Array) -> Array:
    """Minimise `|x - v|^2 / 2 + sum_k thresholds_k |x|_(k)`, for thresholds that never rise.

    Sizes keep their order. So they are the sorted sizes less the thresholds, made to fall again by
    pooling neighbours into their mean. All runs that rise are pooled at once, until none is left.
    """
    order = jnp.argsort(-jnp.abs(lax.stop_gradient(v)))
    signs = jnp.where(v < 0, -1, 1).astype(v.dtype)
    excess = (signs * v)[order] - thresholds

    def means(starts: Array, values: Array) -> Array:
        run = jnp.cumsum(starts, dtype=jnp.int32) - 1
        total = partial(
            jax.ops.segment_sum, segment_ids=run, num_segments=len(v), indices_are_sorted=True
        )
        return total(values)[run] / total(jnp.ones_like(values))[run]

    def pool(state: tuple[Array, Array]) -> tuple[Array, Array]:
        level = means(state[0], lax.stop_gradient(excess))
        rises = (jnp.diff(level, prepend=level[:1]) > 0) & (level > 0)  # the rest become zero
        return state[0] & ~rises, rises.any()

    every = jnp.ones_like(excess, bool)
    level = means(lax.while_loop(lambda state: state[1], pool, (every, every.any()))[0], excess)
    return signs * jnp.zeros_like(level).at[order].set(
        jnp.where(level < 0, 0, level), unique_indices=True
    )
