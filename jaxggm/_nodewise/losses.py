"""The smooth part of one regression, and its quadratic model on a working set of predictors.

Coefficients B have shape (K, m + 1): a row for each level of the response, and a column for each
standardised predictor after the intercept's.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxggm._linalg.products import (
    diagonal,
    einsum,
    epsilon,
    inner,
    long_matmul,
    matmul,
    outer,
    row_dot,
)
from jaxggm._nodewise.families import FAMILIES
from jaxggm._runtime.trees import STATIC, pytree

# Every family's curvature grows by at most exp(2 * SAFE_MOVE) while no linear predictor moves
# further than this, so such a step descends even where rounding hides the fall in the objective.
SAFE_MOVE = 0.25
MAX_HALVINGS = 40


class Quadratic(NamedTuple):
    """A Hessian in the coordinates `scale * b`, of predictors from which `centre` is removed."""

    hessian: Callable[[Array], Array]
    centre: Array
    scale: Array


def take(A: Array, index: Array | None, axis: int) -> Array:
    """The working set's part of one axis; None stands for all of it."""
    if index is None:
        return A
    return A.at[(slice(None),) * axis + (index,)].get(mode="promise_in_bounds")


@pytree
@dataclass(frozen=True)
class LeastSquares:
    """`RSS / 2n`, from the second moments of the predictors, whatever the number of rows."""

    gram: Array
    forcing: ClassVar[float] = 0.0  # the share of the present error that a step may leave

    def gradient(self, rows: Array, B: Array) -> Array:
        """The gradient at B, for the response at these rows of the design."""
        return matmul(B, self.gram) - self.gram[rows + 1]

    def quadratic(self, rows: Array, B: Array, index: Array | None) -> Quadratic:
        """The loss itself, since the predictors are centred and scaled already."""
        H = self.gram
        if index is not None:
            H = H.at[index[:, None], index[None, :]].get(mode="promise_in_bounds")
        ones = jnp.ones((1, len(H)), H.dtype)
        return Quadratic(lambda D: matmul(D, H), jnp.zeros_like(ones), ones)

    def step_length(self, rows: Array, B: Array, D: Array, penalty: Array) -> tuple[Array, Array]:
        """The model is exact, so the whole step is good and nothing can run away."""
        return jnp.ones((), B.dtype), jnp.zeros((), B.dtype)


@pytree
@dataclass(frozen=True)
class Likelihood:
    """The mean negative log-likelihood. `weights[i]` sums to 1 over the rows used for `Y[i]`."""

    Z: Array
    Y: Array
    weights: Array
    kind: str = field(metadata=STATIC)
    forcing: ClassVar[float] = 0.01  # the model is no better than this far from the optimum

    def gradient(self, rows: Array, B: Array) -> Array:
        """The gradient at B, for the response at these rows of the design."""
        residual = FAMILIES[self.kind].mean(matmul(B, self.Z)) - self.Y[rows]
        return long_matmul(self._weigh(rows, residual), self.Z)

    def quadratic(self, rows: Array, B: Array, index: Array | None) -> Quadratic:
        """Newton's model. Centring by the curvature frees the other steps from the intercept's."""
        Z = take(self.Z, index, 0)
        mean = FAMILIES[self.kind].mean
        eps = epsilon(B)
        eta = matmul(take(B, index, 1), Z)
        mu, response = jax.linearize(mean, eta)
        variance = mu * (1 - mu) if len(B) > 1 else response(jnp.ones_like(eta))
        w = self._weigh(rows, variance + eps).mean(0, keepdims=True)
        centre = (einsum("cn,kn->ck", w, Z) / w.sum()).at[:, 0].set(0)
        Z = Z - centre.T
        if len(B) == 1:
            H = einsum("jn,kn->jk", Z * w, Z)
            scale = jnp.sqrt(diagonal(H) + eps * w.sum())
            H = H / outer(scale)
            return Quadratic(lambda D: matmul(D, H), centre, scale[None])

        # With K levels the matrix would be K^2 times larger, so it is applied and never formed.
        scale = jnp.sqrt(row_dot(Z * w, Z).T + eps * w.sum())
        Z = Z / scale.T

        def hessian(D: Array) -> Array:
            return einsum("cn,kn->ck", self._weigh(rows, response(matmul(D, Z))), Z)

        return Quadratic(hessian, centre, scale)

    def step_length(self, rows: Array, B: Array, D: Array, penalty: Array) -> tuple[Array, Array]:
        """How much of the step D to take, and the most that all of it moves a linear predictor."""
        eta = matmul(B, self.Z)
        move = matmul(D, self.Z)
        used = self.weights[rows[0]] > 0
        max_predictor_change = jnp.where(used[None], jnp.abs(move), 0).max()

        def objective(t: Array) -> Array:
            losses = FAMILIES[self.kind].loss(eta + t * move, self.Y[rows])
            size = jnp.abs(B + t * D)
            fit = inner(self.weights[rows[0]], jnp.where(used, losses, 0))
            return fit + jnp.where(size > 0, penalty * size, 0).sum()

        whole = jnp.ones((), B.dtype)
        start = objective(0 * whole)

        def too_long(t: Array) -> Array:
            return (
                (t * max_predictor_change > SAFE_MOVE)
                & ~(objective(t) < start)
                & (t > 0.5**MAX_HALVINGS)
            )

        return lax.while_loop(too_long, lambda t: t / 2, whole), max_predictor_change

    def _weigh(self, rows: Array, values: Array) -> Array:
        # A row that is left out may have an infinite mean.
        weights = self.weights[rows]
        return jnp.where(weights > 0, weights * values, 0)


Loss = LeastSquares | Likelihood
