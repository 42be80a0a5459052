"""The kinds of graph. Each gives a (p, p) mask, of which the part above the diagonal counts."""

from collections.abc import Callable
from math import ceil, sqrt
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.stats import norm

CLUSTER_SIZE = 10  # small enough that a graph of a few dozen variables has several


def _pairs(p: int) -> tuple[Array, Array]:
    return jnp.arange(p)[:, None], jnp.arange(p)[None, :]


def chain(key: Array, p: int, degree: float) -> Array:
    """Each variable joined to the next."""
    i, j = _pairs(p)
    return j == i + 1


def band(key: Array, p: int, degree: float) -> Array:
    """Each variable joined to the `ceil(degree / 2)` on either side."""
    i, j = _pairs(p)
    return j - i <= min(ceil(degree / 2), p)


def grid(key: Array, p: int, degree: float) -> Array:
    """A square lattice, filled row by row; the last row may be short."""
    i, j = _pairs(p)
    width = ceil(sqrt(p))
    return (j == i + width) | ((j == i + 1) & (j % width != 0))


def random(key: Array, p: int, degree: float) -> Array:
    """Erdos and Renyi's graph, with this expected degree."""
    return jax.random.uniform(key, (p, p), jnp.float32) < degree / max(p - 1, 1)


def hub(key: Array, p: int, degree: float) -> Array:
    """Separate stars, each a hub followed by its `degree` leaves."""
    i, j = _pairs(p)
    return i == j - j % min(ceil(degree) + 1, p)


def cluster(key: Array, p: int, degree: float) -> Array:
    """Separate blocks of nearly equal size, each a random graph with this expected degree."""
    blocks = max(1, min(max(2, p // CLUSTER_SIZE), p // (ceil(degree) + 1)))
    i, j = _pairs(p)
    together = i * blocks // p == j * blocks // p
    others = together.sum(1, keepdims=True) - 1
    return together & (jax.random.uniform(key, (p, p), jnp.float32) * others < degree)


def scale_free(key: Array, p: int, degree: float) -> Array:
    """Barabasi and Albert's graph: each node joins `degree / 2` earlier ones, by their degree."""
    links, nodes = min(ceil(degree / 2), p), jnp.arange(p)

    def attach(degrees: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        new, noise = step
        # The largest Gumbel-perturbed log weights are a weighted sample without replacement.
        appeal = jnp.where(nodes < new, jnp.log(jnp.maximum(degrees, 1)) + noise, -jnp.inf)
        chosen = (nodes[:, None] == lax.top_k(appeal, links)[1][None]).any(1) & (nodes < new)
        return (degrees + chosen).at[new].set(chosen.sum().astype(degrees.dtype)), chosen

    noise = jax.random.gumbel(key, (p, p), jnp.float32)
    return lax.scan(attach, jnp.zeros_like(noise[0]), (nodes, noise))[1].T


def neighborhood(key: Array, p: int, degree: float) -> Array:
    """Meinshausen and Buhlmann's: points in the unit square, joined with chance `phi(d / sqrt p)`.

    Edges are then dropped in random order while either end has more than `degree`.
    """
    place_key, pair_key = jax.random.split(key)
    points = jax.random.uniform(place_key, (p, 2), jnp.float32)
    draws = jnp.triu(jax.random.uniform(pair_key, (2, p, p), jnp.float32), 1)
    distance = jnp.linalg.norm(points[:, None] - points[None], axis=-1)
    order = jnp.where(draws[0] < norm.pdf(distance / sqrt(p)), draws[1], 0)
    order = order + order.T
    last = lax.top_k(order, min(ceil(degree), p))[0][:, -1:]  # an edge stays if it is late at both
    return (order > 0) & (order >= last) & (order >= last.T)


class Kind(NamedTuple):
    """How to draw a kind of graph, and its default degree."""

    draw: Callable[[Array, int, float], Array]
    degree: float


KINDS = {
    "chain": Kind(chain, 2),
    "band": Kind(band, 4),
    "grid": Kind(grid, 4),
    "random": Kind(random, 3),
    "hub": Kind(hub, 9),
    "cluster": Kind(cluster, 3),
    "scale_free": Kind(scale_free, 2),
    "neighborhood": Kind(neighborhood, 4),
}
