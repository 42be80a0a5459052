"""The zeros and ties of a joint fit, as a constraint under which to refit it.

A pattern labels each entry of (K, p, p). Zero marks an entry that is zero, and classes with the
same label at a position share their value there.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxggm._linalg.products import UNROLLED_CLASSES, epsilon, on_diagonal
from jaxggm._runtime.tracing import Numbers, choose_array_namespace, get_array_namespace
from jaxggm._runtime.trees import pytree
from jaxggm._solvers.penalty import Entrywise


def label_pattern(T: Array, penalty: str | None) -> Array:
    """The pattern of the edges of T. Only the "fused" and "chain" penalties tie values."""
    xp = get_array_namespace(T)
    labels = xp.broadcast_to(xp.arange(len(T))[:, None, None], T.shape)
    if penalty == "fused" and len(T) <= UNROLLED_CLASSES:
        labels = xp.stack([(one[None] == T).argmax(0) for one in T])
    elif penalty == "fused":
        labels = lax.map(lambda one: (one[None] == T).argmax(0), T)
    elif penalty == "chain":
        labels = xp.cumsum(xp.diff(T, axis=0, prepend=T[:1]) != 0, 0)
    return xp.where((T == 0) | on_diagonal(T), 0, labels + 1).astype(T.dtype)


def sum_over_ties(labels: Array, V: Array) -> Array:
    """At each entry, the sum of V over the classes that have its label."""

    if len(V) == 1:
        return V

    def add(k: Any, total: Array) -> Array:
        return total + get_array_namespace(labels, V).where(
            labels == labels[k, None], V[k, None], 0
        )

    if len(V) <= UNROLLED_CLASSES:
        return reduce(
            lambda total, k: add(k, total), range(len(V)), get_array_namespace(V).zeros_like(V)
        )
    labels = jnp.asarray(labels)
    V = jnp.asarray(V)
    return lax.fori_loop(0, len(V), add, jnp.zeros_like(V))


@pytree
@dataclass(frozen=True)
class Pattern(Entrywise):
    """Zero on the matrices that have a pattern, and infinite on all others."""

    labels: Any

    def sizes(self, T: Array) -> tuple[Array, ...]:
        return (jnp.abs(T - self.shrink(T)) > len(T) * epsilon(T) * jnp.abs(T),)

    def shrink(self, V: Array, *cuts: Array) -> Array:
        means = sum_over_ties(self.labels, V) / sum_over_ties(self.labels, jnp.ones_like(V))
        return jnp.where(self.labels == 0, 0, means)

    def value(self, T: Array) -> Array:
        return jnp.where(self.sizes(T)[0].any(), jnp.inf, 0).astype(T.dtype)

    def prox(self, V: Array, step: ArrayLike) -> Array:
        return self.shrink(V)

    def in_units(self, units: Array) -> Self:
        return self


def make_pattern_constraint(labels: Numbers) -> Pattern:
    """The constraint that holds the edges to a pattern, and leaves every diagonal free."""
    own = np.arange(1, len(labels) + 1, dtype=labels.dtype)[:, None, None]
    return Pattern(
        choose_array_namespace(labels).where(
            np.eye(labels.shape[-1], dtype=bool)[None], own, labels
        )
    )
