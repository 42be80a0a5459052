"""Penalties on the parts of a precision matrix.

As functions of the sum they have no closed prox, so the solver works on the stack of parts.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxggm._linalg.products import diagonal, on_diagonal
from jaxggm._linalg.proxes import (
    clip_spectrum,
    norm_shrinkage,
    safe_sqrt,
    scale_strength,
    soft_threshold,
)
from jaxggm._runtime.trees import pytree
from jaxggm._solvers.penalty import symmetric_strength, weighted_sum


class Parts(ABC):
    """A penalty on a stack Z, for `T = sum_k coefficients_k (Z_k + Z_k') / 2`.

    The first part is symmetric, has the coefficient 1, and bears no penalty on its diagonal.
    """

    coefficients: ClassVar[tuple[int, ...]]
    symmetric: ClassVar[tuple[bool, ...]]
    scales_each_variable: ClassVar[bool]  # whether `in_units` takes a matrix, or only a scalar

    def strengths(self) -> dict[str, Array]:
        """The strengths by name."""
        return dict(vars(self))

    @abstractmethod
    def value(self, Z: Array) -> Array:
        """The penalty, for parts that meet its constraints."""

    @abstractmethod
    def prox(self, V: Array, step: ArrayLike) -> Array:
        """The prox of `step * value`."""

    @abstractmethod
    def in_units(self, units: Array) -> Self:
        """The same penalty as a function of the parts times `units`."""


def _l1(lam: Array, A: Array) -> Array:
    return weighted_sum(jnp.where(on_diagonal(A), 0, lam), jnp.abs(A))


def _l1_prox(lam: Array, V: Array, step: ArrayLike) -> Array:
    return soft_threshold(V, scale_strength(jnp.where(on_diagonal(V), 0, lam), step))


@pytree
@dataclass(frozen=True)
class SparseMinusLowRank(Parts):
    """`sum_{i!=j} lam_ij |A_ij| + sum_i mu_i L_ii`, for `T = A - L` with L semidefinite."""

    lam: Any
    mu: Any
    coefficients = (1, -1)
    symmetric = (True, True)
    scales_each_variable = True

    def value(self, Z: Array) -> Array:
        return _l1(self.lam, Z[0]) + weighted_sum(self.mu, diagonal(Z[1:]))

    def prox(self, V: Array, step: ArrayLike) -> Array:
        low_rank = clip_spectrum(V[1] - jnp.where(on_diagonal(V[1]), step * self.mu, 0))
        return jnp.stack([_l1_prox(self.lam, V[0], step), low_rank])

    def in_units(self, units: Array) -> Self:
        # L can stand in for an entry of A at the price mu. So one that costs as much is never
        # needed, and banning it removes a tie on which the solver would crawl.
        lam = jnp.where(self.lam >= self.mu, jnp.inf, self.lam)
        return type(self)(symmetric_strength(lam) / units, self.mu / diagonal(units)[None])


@pytree
@dataclass(frozen=True)
class SparsePlusHubs(Parts):
    """`lam1` l1 of A, `lam2` l1 of V and `lam3` times its columns' norms, for `T = A + V + V'`."""

    lam1: Any
    lam2: Any
    lam3: Any
    coefficients = (1, 2)
    symmetric = (True, False)
    scales_each_variable = False

    def value(self, Z: Array) -> Array:
        norms = safe_sqrt((Z[1] ** 2).sum(0))
        return _l1(self.lam1, Z[0]) + _l1(self.lam2, Z[1]) + weighted_sum(self.lam3, norms)

    def prox(self, V: Array, step: ArrayLike) -> Array:
        hubs = jnp.where(on_diagonal(V[1]), 0, _l1_prox(self.lam2, V[1], step))
        kept = norm_shrinkage((hubs**2).sum(0, keepdims=True), scale_strength(self.lam3, step))
        return jnp.stack([_l1_prox(self.lam1, V[0], step), hubs * kept])

    def in_units(self, units: Array) -> Self:
        lam1, lam2 = map(symmetric_strength, (self.lam1, self.lam2))
        lam2 = jnp.where(lam2 >= 2 * lam1, jnp.inf, lam2)  # A can then stand in for V, as above
        return type(self)(lam1 / units, lam2 / units, self.lam3 / units)
