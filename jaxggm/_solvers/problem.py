"""The one problem that every solver takes, and its change of units.

    minimise  sum_k w_k (tr(S_k T_k) - log det T_k) + P(Z),   T = sum_parts(Z)

Z is T itself, unless the penalty is on `Parts` of T, which Z then stacks. At the optimum,
`U = apply_adjoint(w (W - S))` is a subgradient of P at Z, where W is the inverse of T.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxggm._linalg.products import diagonal, on_diagonal, outer, symmetrize
from jaxggm._runtime.cpu_kernel import read
from jaxggm._solvers.parts import Parts
from jaxggm._solvers.penalty import Entrywise, Scaled


class PrimalDual(NamedTuple):
    """A candidate solution Z, with a subgradient U of the penalty at Z."""

    Z: Array
    U: Array


class Problem(NamedTuple):
    """Covariances S of shape (K, p, p), class weights w of shape (K, 1, 1) and a penalty."""

    S: Any  # NumPy until it reaches compiled code
    w: Any
    penalty: Any

    @property
    def coefficients(self) -> tuple[int, ...]:
        """Those with which the parts add up to a precision matrix."""
        return self.penalty.coefficients if isinstance(self.penalty, Parts) else (1,)

    @property
    def parts(self) -> int:
        """How many there are."""
        return len(self.coefficients)

    @property
    def operator_norm_squared(self) -> int:
        """The factor by which `sum_parts(apply_adjoint(X))` exceeds X."""
        return sum(c * c for c in self.coefficients)

    @property
    def has_sweeps(self) -> bool:
        """Whether the penalty is entrywise, as the column sweeps need."""
        return isinstance(self.penalty, Entrywise)

    @property
    def depends_on_residual_variance(self) -> bool:
        """Whether a regression's penalty depends on its noise, as one class's norm does not."""
        return len(self.S) > 1 or bool(self.penalty.squared)

    def at(self, j: Array | None, i: Array | None) -> "Problem":
        """Row j and column i of a rescaled, entrywise problem; None takes them all."""
        S, penalty = jax.tree.map(lambda A: read(A, j, i), (self.S, self.penalty))
        return Problem(S, self.w, penalty)

    def sum_parts(self, Z: Array) -> Array:
        """The precision matrices that Z stands for."""
        if self.parts == 1:
            return Z
        terms = [c * part for c, part in zip(self.coefficients, self._mirrored(Z), strict=True)]
        return sum(terms[1:], terms[0])[None]

    def _mirrored(self, Z: Array) -> list[Array]:
        """The symmetric part of each part."""
        pairs = zip(Z, self.penalty.symmetric, strict=True)
        return [part if symmetric else symmetrize(part) for part, symmetric in pairs]

    def symmetrized(self, Z: Array) -> Array:
        """Z, with the parts made symmetric that should be."""
        if self.parts == 1:
            return symmetrize(Z)
        return jnp.where(np.array(self.penalty.symmetric)[:, None, None], symmetrize(Z), Z)

    def apply_adjoint(self, X: Array) -> Array:
        """The adjoint of `sum_parts`."""
        return jnp.concatenate([c * X for c in self.coefficients]) if self.parts > 1 else X

    def project_to_null_space(self, X: Array) -> Array:
        """The share of a change to the parts that leaves the precision as it is."""
        return X - self.apply_adjoint(self.sum_parts(X)) / self.operator_norm_squared

    def covariances(self, U: Array) -> Array:
        """The W that each part of U stands for; the first K are the estimate."""
        if self.parts > 1:
            U = jnp.stack(
                [u / c for u, c in zip(self._mirrored(U), self.coefficients, strict=True)]
            )
        return self.S + U / self.w

    def prox_of_coefficients(self, B: Array, step: Any) -> Array:
        """The prox for a regression, whose coefficients have the opposite signs to T."""
        return -self.penalty.prox(-B, step)

    def pair(self, V: Array, step: Array) -> PrimalDual:
        """Split V by the prox, into a point and a subgradient at exactly that point."""
        Z = self.penalty.prox(V, step)
        return PrimalDual(Z, (V - Z) / step)

    def natural_step(self, pair: PrimalDual) -> Array:
        """A step that puts Z and `step * U` on the same scale."""
        variances = self.w[..., 0] * diagonal(self.S) + diagonal(pair.U)[: len(self.S)]
        return diagonal(self.sum_parts(pair.Z)).sum() / variances.sum()

    def isolated_variances(self) -> Array:
        """The (K, p) diagonal of W if there were no edges; exact for `linear_on_diagonal`."""
        slope = self.penalty.diagonal_slope() if isinstance(self.penalty, Entrywise) else 0
        return diagonal(self.S) + slope / self.w[..., 0]

    def empty_graph(self) -> PrimalDual:
        """The pair with no edges, which is always definite."""
        eye = on_diagonal(self.S)
        variances = self.isolated_variances()[..., None]
        W = jnp.where(eye, variances, 0)
        Z = jnp.where(eye, 1 / variances, 0)
        Z = jnp.concatenate([Z, *[0 * Z] * (self.parts - 1)])
        return PrimalDual(Z, self.apply_adjoint(self.w * (W - self.S)))


def compute_scales(problem: Problem) -> Array:
    """The deviations by which S gets about a unit diagonal; or one variance for them all.

    The solution does not depend on them, so they carry no derivative.
    """
    variances = lax.stop_gradient(problem).isolated_variances().mean(0)
    variances = jnp.where((variances > 0) & jnp.isfinite(variances), variances, 1)
    if not getattr(problem.penalty, "scales_each_variable", True):
        # A power of two, so that what the prox leaves alone comes back exactly.
        return jnp.ldexp(
            jnp.ones((), variances.dtype), jnp.log2(variances).mean().round().astype(int)
        )
    return jnp.sqrt(variances)


def compute_units(scales: Array) -> Array:
    """The unit of each entry of S."""
    return outer(scales)[None] if scales.ndim else scales


def rescale(problem: Problem, units: Array) -> Problem:
    """The problem whose solution is `Z * units` and `U / units`."""
    S, w, penalty = problem
    if isinstance(penalty, Scaled):
        penalty = replace(penalty, unit=units)
    else:
        penalty = penalty.in_units(units[0] if units.ndim else units)
    return Problem(symmetrize(S) / units, w, penalty)
