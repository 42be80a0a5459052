"""A stationary point under a concave penalty: how far away it is, and its derivatives.

On the free entries, `S - inv(T) + slope(|T|) sign(T) = 0`, and the others stay zero. The Jacobian
of that condition is the Hessian of the objective, which is positive definite at a strict minimum.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxggm._linalg.products import (
    add_to_diagonal,
    diagonal,
    epsilon,
    matmul,
    on_diagonal,
    outer,
    sandwich,
    symmetrize,
)
from jaxggm._solvers.derivative import follow_support
from jaxggm._solvers.distance import SAFETY, newton_steps, norm
from jaxggm._solvers.linearized import System


@jax.custom_jvp
def _inverse(T: Array, W: Array) -> Array:
    """The inverse of T, which is already known to be W."""
    return W


@_inverse.defjvp
def _inverse_rule(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    W = _inverse(*primals)
    return W, -sandwich(W, tangents[0])


class StationaryPoint(NamedTuple):
    """A precision T and its inverse W at unit variances, and the problem around them."""

    S: Array
    slopes: Callable[[Array], Array]
    T: Array
    W: Array
    free: Array
    units: Array
    solved: Array

    def _restrict(self, X: Array) -> Array:
        return jnp.where(self.free, symmetrize(X), 0)

    def _precondition(self, R: Array) -> Array:
        return sandwich(self.T, R)

    def _gradient(self, move: Array) -> Array:
        X = self.T + move
        signs = jnp.sign(self.T)
        sizes = jnp.where(signs == 0, 1, signs * X) / self.units  # a slope may be infinite at zero
        return (self.S + signs * self.slopes(sizes)) / self.units - _inverse(X, self.W)

    def distance(self) -> tuple[Array, Array]:
        """The relative distance to a strict minimum, or infinity; and Newton's guess at it."""
        gradient, H = jax.linearize(self._gradient, jnp.zeros_like(self.T))
        gradient += matmul(self.W, add_to_diagonal(matmul(self.T, self.W), -1))  # W is not exact
        system = System(self._restrict, H, self._precondition, 1.0)
        steps, convex = newton_steps(system, -gradient, jnp.full_like(self.T, epsilon(self.T)))
        distance = SAFETY * (norm(steps[0]) + norm(steps[1])) / norm(self.T)
        return jnp.where(convex, distance, jnp.inf), (self.T + steps[0]) / self.units

    def moves(self) -> tuple[Array, Array]:
        """Zeros that, added to T and W in the data's units, give them their derivatives."""
        move = follow_support(
            self._gradient, self._restrict, self._precondition, self.T, self.solved
        )
        return move / self.units, (_inverse(self.T + move, self.W) - self.W) * self.units


def make_stationary_point(
    S: Array, slopes: Callable[[Array], Array], T: Array, W: Array, weights: Array, solved: Array
) -> StationaryPoint:
    """The point of an l1 fit, at which the penalty's slopes are `weights`."""
    # A failed fit is linearised at the identity, so that it passes NaN only to what depends on it.
    eye = on_diagonal(S)
    free = (T != 0) | (weights == 0) | ~solved
    units = jnp.where(solved, outer(jnp.sqrt(diagonal(lax.stop_gradient(S)))), 1)
    T = jnp.where(solved, T * units, eye)
    W = jnp.where(solved, W / units, eye)
    return StationaryPoint(S, slopes, T, W, free, units, solved)
