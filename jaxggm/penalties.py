"""The built-in penalties for `jaxggm.solve`, and the proximal steps to write others with.

A penalty is a pytree with `value(T)` and `prox(V, step)`. Strengths are scalars or symmetric
(p, p) matrices, in which `inf` forces a zero or a tie. Sums over i != j count both triangles.

>>> penalty = L1(0.5)
>>> penalty.prox(jnp.array([[2.0, -1.0], [-1.0, 2.0]]), 1.0).tolist()
[[2.0, -0.5], [-0.5, 2.0]]
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxggm._linalg.products import diagonal, einsum, on_diagonal, over_classes
from jaxggm._linalg.proxes import (
    fuse_chain,
    fuse_pairs,
    logdet_prox,
    norm_shrinkage,
    safe_sqrt,
    scale_strength,
    shrink_sorted,
    soft_threshold,
)
from jaxggm._runtime.trees import pytree
from jaxggm._solvers.checks import check
from jaxggm._solvers.penalty import Entrywise, Penalty, weighted_sum

__all__ = [
    "L1",
    "Block",
    "Chain",
    "ElasticNet",
    "Fused",
    "Group",
    "Penalty",
    "Signed",
    "Slope",
    "check",
    "logdet_prox",
    "soft_threshold",
]


@pytree
@dataclass(frozen=True)
class L1(Entrywise):
    """`sum_{i!=j} lam_ij |T_ij|`, in every class."""

    lam: Any
    piecewise_linear: ClassVar = True

    @property
    def linear_on_diagonal(self) -> bool:
        return True

    def diagonal_slope(self) -> ArrayLike:
        if not self.penalize_diagonal:
            return 0.0
        return diagonal(jnp.asarray(self.lam))[None] if jnp.ndim(self.lam) else self.lam

    def sizes(self, T: Array) -> tuple[Array, ...]:
        return (jnp.abs(T).sum(0),)

    def shrink(self, V: Array, *cuts: Array) -> Array:
        return soft_threshold(V, cuts[0][None])


@pytree
@dataclass(frozen=True)
class Signed(Entrywise):
    """`sum_{i!=j} max(-negative_ij T_ij, positive_ij T_ij)`, in every class.

    A positive entry of T is a negative partial correlation. `inf` forbids a sign, so
    `Signed(0, inf)` is total positivity (MTP2).
    """

    negative: Any
    positive: Any
    piecewise_linear: ClassVar = True
    on_positive: ClassVar = 1

    def sizes(self, T: Array) -> tuple[Array, ...]:
        return jnp.maximum(-T, 0).sum(0), jnp.maximum(T, 0).sum(0)

    def shrink(self, V: Array, *cuts: Array) -> Array:
        low, high = -cuts[0][None], cuts[1][None]
        return jnp.where((low < V) & (high > V), 0, V - jnp.where(low >= V, low, high))


@pytree
@dataclass(frozen=True)
class ElasticNet(Entrywise):
    """`sum_{i!=j} lam1_ij |T_ij| + lam2_ij T_ij^2 / 2`, in every class."""

    lam1: Any
    lam2: Any
    squared: ClassVar = ("lam2",)

    def sizes(self, T: Array) -> tuple[Array, ...]:
        return jnp.abs(T).sum(0), (T**2).sum(0) / 2

    def shrink(self, V: Array, *cuts: Array) -> Array:
        return soft_threshold(V, cuts[0][None]) / (1 + cuts[1][None])


@pytree
@dataclass(frozen=True)
class Group(Entrywise):
    """`lam1` l1 plus `lam2 sum_{i!=j} sqrt(sum_k T_kij^2)`: the classes tend to share edges."""

    lam1: Any
    lam2: Any

    def sizes(self, T: Array) -> tuple[Array, ...]:
        return jnp.abs(T).sum(0), safe_sqrt((T**2).sum(0))

    def shrink(self, V: Array, *cuts: Array) -> Array:
        A = soft_threshold(V, cuts[0][None])
        return A * norm_shrinkage(over_classes(A**2), cuts[1])[None]


@pytree
@dataclass(frozen=True)
class Fused(Entrywise):
    """`lam1` l1 plus `lam2 sum_{k<l} sum_ij |T_kij - T_lij|`, which fuses the diagonal too."""

    lam1: Any
    lam2: Any
    always_on_diagonal: ClassVar = ("lam2",)

    def sizes(self, T: Array) -> tuple[Array, ...]:
        return jnp.abs(T).sum(0), lax.map(lambda one: jnp.abs(T - one[None]).sum(0), T).sum(0) / 2

    def shrink(self, V: Array, *cuts: Array) -> Array:
        return soft_threshold(fuse_pairs(V, cuts[1]), cuts[0][None])


@pytree
@dataclass(frozen=True)
class Chain(Entrywise):
    """`lam1` l1 plus `lam2 sum_k sum_{i!=j} |T_{k+1,ij} - T_kij|`, for classes in an order."""

    lam1: Any
    lam2: Any

    def sizes(self, T: Array) -> tuple[Array, ...]:
        return jnp.abs(T).sum(0), jnp.abs(jnp.diff(T, axis=0)).sum(0)

    def shrink(self, V: Array, *cuts: Array) -> Array:
        return soft_threshold(fuse_chain(V, cuts[1]), cuts[0][None])


@pytree
@dataclass(frozen=True)
class Block:
    """`sum_{a!=b} lam_ab |T_ab|_F` over the blocks between groups of variables, in every class.

    `groups` gives each variable's group, as an integer from 0 to G - 1, and `lam` is a scalar or a
    (G, G) matrix. Within a group, the entries off the diagonal bear an l1 penalty of `within`.
    """

    lam: Any
    groups: Any
    within: Any = 0.0

    def strengths(self) -> dict[str, Array]:
        """The strengths by name."""
        return {"lam": self.lam, "within": self.within}

    def _layout(self, T: Array) -> tuple[Array, Array, Array, Array]:
        """The groups, each block's squared norm and strength, and each entry's l1 strength."""
        groups = jnp.asarray(self.groups).astype(int)
        count = len(self.lam) if np.ndim(self.lam) else len(groups)
        member = (groups[:, None] == jnp.arange(count)[None]).astype(T.dtype)
        squares = einsum("ia,...ij,jb->...ab", member, T**2, member)
        inside = (groups[:, None] == groups[None]) & ~on_diagonal(T)
        between = jnp.where(on_diagonal(squares), 0, jnp.broadcast_to(self.lam, squares.shape))
        return groups, squares, between, jnp.where(inside, self.within, 0)

    def value(self, T: Array) -> Array:
        """P(T)."""
        _, squares, between, inside = self._layout(T)
        return weighted_sum(between, safe_sqrt(squares)) + weighted_sum(inside, jnp.abs(T))

    def prox(self, V: Array, step: ArrayLike) -> Array:
        """The prox of `step * P`, for a scalar step."""
        groups, squares, between, inside = self._layout(V)
        factors = norm_shrinkage(squares, scale_strength(between, step))
        shrunk = V * factors[..., groups[:, None], groups[None]]
        return soft_threshold(shrunk, scale_strength(inside, step))


@pytree
@dataclass(frozen=True)
class Slope:
    """`2 sum_k lams_k |T|_(k)` over the pairs `i < j`, largest first, in every class.

    `lams` has an entry for each of the `p (p - 1) / 2` pairs, and never rises.
    """

    lams: Any

    def strengths(self) -> dict[str, Array]:
        """The strengths by name."""
        return {"lams": self.lams}

    def value(self, T: Array) -> Array:
        """P(T)."""
        sizes = jnp.abs(jnp.asarray(T))[..., *np.triu_indices(np.shape(T)[-1], 1)]
        lams = jnp.broadcast_to(jnp.asarray(self.lams), sizes.shape)
        return 2 * (lams * jnp.sort(sizes, descending=True)).sum()

    def prox(self, V: Array, step: ArrayLike) -> Array:
        """The prox of `step * P`, for a scalar step."""
        V, (i, j) = jnp.asarray(V), np.triu_indices(np.shape(V)[-1], 1)
        cuts = jnp.asarray(self.lams, V.dtype) * step
        x = jnp.vectorize(lambda v: shrink_sorted(v, cuts), signature="(m)->(m)")(V[..., i, j])
        return V.at[..., i, j].set(x).at[..., j, i].set(x)


# A subclass of one of these is a user's own.
BUILT_IN = (L1, Signed, ElasticNet, Group, Fused, Chain, Block, Slope)
