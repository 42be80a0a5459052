"""Sparse precision matrices and Ising models, and Gaussian samples."""

import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._inputs.precisions import precision_and_factor, read_precision
from jaxggm._linalg.factorizations import eigh, lower_inverse
from jaxggm._linalg.products import diagonal, epsilon, matmul, on_diagonal, outer
from jaxggm._results.base import Result
from jaxggm._runtime.arguments import (
    as_numbers,
    read_count,
    read_number,
    require_choice,
    validate_concrete,
)
from jaxggm._runtime.device import require_memory
from jaxggm._runtime.tracing import is_concretely_true, stop_gradient
from jaxggm.ising.model import Ising
from jaxggm.simulate._graphs import KINDS

STRENGTH = 0.3
ROUNDING = 1e-4  # a share of the strength whose loss is not worth a warning
ARRAYS_HELD = 4  # of the size of the result, while it is made


def precision(
    key: Array,
    p: int,
    kind: str = "chain",
    *,
    degree: float | None = None,
    strength: Any = None,
    negative: Any = 0.0,
    min_eigenvalue: Any = 0.1,
) -> Array:
    """A sparse (p, p) precision matrix with a unit diagonal.

    Args:
        key: A JAX random key.
        p: The number of variables.
        kind: "chain", "band", "grid", "random", "hub", "cluster", "scale_free" or "neighborhood".
        degree: The mean number of neighbours (by default 4 for a band, 3 for a random or cluster
            graph, 2 for a scale-free one), for "hub" that of each hub (9), and for "neighborhood"
            the most (4). A chain and a grid have theirs fixed. It cannot be traced.
        strength: The partial correlation of each edge, by default 0.3, or a pair between which
            each is uniform. A well-connected graph cannot bear every strength, so all are lowered
            just enough to keep `min_eigenvalue`. An eager call then warns, if a strength was given.
        negative: The chance that an edge's sign is reversed.
        min_eigenvalue: The least that the smallest eigenvalue may be.

    >>> precision(jax.random.key(0), 3, "chain", strength=0.5).tolist()
    [[1.0, -0.5, 0.0], [-0.5, 1.0, -0.5], [0.0, -0.5, 1.0]]
    """
    options = {"strength": strength, "negative": negative, "min_eigenvalue": min_eigenvalue}
    return related_precisions(key, p, 1, kind, degree=degree, rewired=0.0, **options)[0]


def related_precisions(
    key: Array,
    p: int,
    num_classes: int = 2,
    kind: str = "chain",
    *,
    rewired: Any = 0.2,
    degree: float | None = None,
    strength: Any = None,
    negative: Any = 0.0,
    min_eigenvalue: Any = 0.1,
) -> Array:
    """Precisions (num_classes, p, p) that are variations on one graph, for joint studies.

    Each class moves its own random fraction `rewired` of the common graph's edges to random
    other pairs. An edge has exactly the same value in every class that has it. The other
    arguments are those of `precision`.

    >>> T = related_precisions(jax.random.key(0), 11, 2, "chain", rewired=0.2)
    >>> (jnp.triu(T, 1) != 0).sum((1, 2)).tolist()
    [10, 10]
    """
    rewired = read_number(rewired, "rewired", 0, 1, ends=True)
    least = read_number(min_eigenvalue, "min_eigenvalue", 1e-4, 1, ends=True)  # less is rounding
    A = _draw(key, p, num_classes, kind, degree, strength, negative, rewired, 1)
    T, share = _definite(A, least)
    if strength is not None and is_concretely_true(share < 1 - ROUNDING):
        fraction = float(stop_gradient(share))
        warnings.warn(
            f"This graph cannot bear that strength, so it has {fraction:.0%} of it. "
            "simulate.strength(truth) gives the result; a lower min_eigenvalue allows more.",
            skip_file_prefixes=(str(Path(__file__).parents[1]) + os.sep,),
        )
    return T


def ising(
    key: Array,
    p: int,
    kind: str = "chain",
    *,
    degree: float | None = None,
    strength: Any = None,
    negative: Any = 0.0,
) -> Ising:
    """An Ising model on spins, with no field, whose couplings are drawn as `precision`'s edges are.

    They are never lowered. `jaxggm.ising.sample` draws rows from it.

    >>> ising(jax.random.key(0), 3, strength=0.5).coupling[0].tolist()
    [0.0, 0.5, 0.0]
    """
    coupling = _draw(key, p, 1, kind, degree, strength, negative, 0.0, np.inf)[0]
    return Ising(coupling, jnp.zeros_like(coupling[0]))


def strength(truth: Any) -> Array:
    """The mean size of a truth's partial correlations, or of its couplings, over its edges.

    >>> round(float(strength(precision(jax.random.key(0), 17, "hub", degree=16))), 3)
    0.225
    """
    if isinstance(truth, Result):
        sizes = jnp.abs(truth.weights)
    else:
        T = read_precision(truth, "truth")
        sizes = jnp.where(on_diagonal(T), 0, jnp.abs(T) / outer(jnp.sqrt(diagonal(T))))
    return sizes.sum((-2, -1)) / jnp.maximum((sizes != 0).sum((-2, -1)), 1)


def _draw(
    key: Array,
    p: int,
    count: int,
    kind: str,
    degree: Any,
    strength: Any,
    negative: Any,
    rewired: Any,
    most: float,
) -> Array:
    """The (count, p, p) weights of the edges, from arguments that have not been checked."""
    require_choice("kind", kind, KINDS)
    shape = read_count(count, "num_classes"), read_count(p, "p")
    degree = KINDS[kind].degree if degree is None else degree
    validate_concrete(degree, "degree decides which graph is drawn, so it cannot be traced.")
    _require_room((*shape, shape[1]))
    given = as_numbers(STRENGTH if strength is None else strength, "strength")
    if given.shape not in ((), (2,)):
        raise ValueError(f"strength must be a number or a pair, but has shape {given.shape}.")
    ends = [read_number(end, "strength", -most, most, ends=True) for end in given.reshape(-1)]
    negative = read_number(negative, "negative", 0, 1, ends=True)
    return _weights(
        key, rewired, ends, negative, shape, kind, float(read_number(degree, "degree", 0))
    )


def sample(key: Array, precision: Any, n: int) -> Array:
    """n rows from the Gaussian with mean zero and this precision: (..., p, p) gives (..., n, p).

    >>> sample(jax.random.key(0), jnp.eye(3), 100).shape
    (100, 3)
    """
    n = read_count(n, "n")
    _, L = precision_and_factor(precision)
    _require_room((n, *L.shape[:-1]))
    return _sample(key, L, n)


@partial(jax.jit, static_argnames="n")
def _sample(key: Array, L: Array, n: int) -> Array:
    # With T = L L', the rows of Z L^-1 have covariance T^-1.
    Z = jax.random.normal(key, (*L.shape[:-2], n, L.shape[-1]), L.dtype)
    return matmul(Z, lower_inverse(L))


@partial(jax.jit, static_argnames=("shape", "kind", "degree"))
def _weights(
    key: Array, rewired: Array, ends: list, negative: Array, shape: tuple, kind: str, degree: float
) -> Array:
    num_classes, p = shape
    graph_key, sign_key, class_key = jax.random.split(key, 3)
    graphs = jnp.triu(KINDS[kind].draw(graph_key, p, degree), 1)[None]
    if num_classes > 1:
        rewire = partial(_rewire, graph=graphs[0], fraction=rewired)
        graphs = jax.vmap(rewire)(jax.random.split(class_key, num_classes))
    signs = jnp.where(jax.random.uniform(sign_key, (1, p, p), jnp.float32) < negative, -1, 1)
    size = ends[0]
    if len(ends) > 1:
        share = jax.random.uniform(jax.random.fold_in(sign_key, 1), (1, p, p), jnp.float32)
        size = size + share * (ends[1] - size)
    A = jnp.where(graphs, signs, 0).astype(size.dtype) * size
    return jnp.where(jnp.isnan(rewired + negative), jnp.nan, A + A.mT)


@jax.jit
def _definite(A: Array, least: Array) -> tuple[Array, Array]:
    """`I - share * A`, for the largest share up to 1 that leaves this `least` eigenvalue."""
    largest = eigh(A)[0].max()
    share = jnp.where(largest <= 1 - least, 1, (1 - least) / jnp.maximum(largest, epsilon(A)))
    return on_diagonal(A).astype(A.dtype) - share.astype(A.dtype) * A, share


def _rewire(key: Array, graph: Array, fraction: Array) -> Array:
    free = jnp.triu(~graph, 1)
    moves = jnp.minimum(jnp.round(fraction * graph.sum()), free.sum())
    order = jax.random.permutation(key, graph.size)

    def pick(among: Array) -> Array:
        shuffled = among.ravel()[order]
        first = shuffled & (jnp.cumsum(shuffled) <= moves)
        return jnp.zeros_like(first).at[order].set(first).reshape(among.shape)

    return graph & ~pick(graph) | pick(free)


def _require_room(shape: tuple[int, ...]) -> None:
    size = np.prod(shape, dtype=float) * np.dtype(jnp.result_type(float)).itemsize
    require_memory(ARRAYS_HELD * size, f"An array of shape {shape}", "Simulate a smaller one.")
