"""The distance to the solution, where the certificate alone does not bound it.

The certificate needs one subgradient of a convex penalty. A model with parts has one for each,
and they agree only in the limit; a concave penalty has none. What is left can be amplified without
bound, so the amplification is measured. A Newton step is the distance to first order, and the
response to noise of the size of rounding is what that step cannot see.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxggm._linalg.products import add_to_diagonal, epsilon, inner, matmul, symmetrize
from jaxggm._solvers.certificate import FLOOR_PROMISE, CertifiedIterate
from jaxggm._solvers.derivative import linearize_at
from jaxggm._solvers.linearized import System
from jaxggm._solvers.problem import Problem

SAFETY = 3  # at a double root, as where a split is about to be ambiguous, a step goes half way
DRIFT = 20  # the factor on the error when the split has as far to go as it is large
MAX_STEPS = 300  # of conjugate gradients; a distance needs only its first digit
FLOOR_DISTANCE = 1.2e-4  # a distance that keeps the promise of float32, given `SAFETY`


def norm(A: Array) -> Array:
    """The Frobenius norm of the whole array."""
    return jnp.sqrt(inner(A, A))


def within_floor(error: Array, bound: Array) -> Array:
    """Whether what `error` adds to a certificate's `bound` is no more than rounding may."""
    return error - bound < bound.clip(FLOOR_DISTANCE, FLOOR_PROMISE)


def newton_steps(system: System, residual: Array, rounding: Array) -> tuple[Array, Array]:
    """The step that removes a residual, stacked on that for noise; and whether H is definite."""
    index = jnp.arange(residual.size, dtype=residual.dtype).reshape(residual.shape)
    noise = 3 * rounding * symmetrize(jnp.cos((index % 9973) ** 1.5))  # no pattern

    def step(b: Array) -> tuple[Array, Array]:
        y, _, convex = system.iterate(b, MAX_STEPS)
        return system.J(y), convex

    steps, convex = lax.map(step, jnp.stack([residual, noise]))
    return steps, convex.all()


def with_split_error(
    problem: Problem, candidate: CertifiedIterate, step: Array
) -> CertifiedIterate:
    """A candidate, whose prox had this step, with the disagreement of its parts counted."""
    Z, U = pair = candidate.pair
    T = problem.sum_parts(Z)
    W = problem.covariances(U)
    miss = symmetrize(matmul(W[:1], add_to_diagonal(matmul(T, W), -1)))  # W - inv(T), by part
    # What each part's subgradient lacks: to stand for the inverse, and to be symmetric.
    residual = -np.array(problem.coefficients, Z.dtype)[:, None, None] * miss - (U - U.mT) / 2
    rounding = epsilon(Z) * (1 + jnp.abs(Z).sum(-1).max() / step)
    # Where the split is free to move, it can move only about as far as it is large.
    stiffness = (norm(W[1:] - W[:1]) + norm(U - U.mT) + rounding) / norm(Z)
    exact = linearize_at(problem, pair, problem.natural_step(pair))
    system = exact._replace(H=lambda X: exact.H(X) + stiffness * problem.project_to_null_space(X))
    (first, second), _ = newton_steps(system, residual, rounding)
    rounding_error = epsilon(Z) * norm(Z + step * U)  # of the prox's own result
    distance = (
        SAFETY
        * (norm(problem.sum_parts(first)) + norm(problem.sum_parts(second)) + rounding_error)
        / norm(T)
    )
    # A split that has far to drift will meet a change of support, which no linear model sees.
    error = (candidate.error + distance) * (1 + DRIFT * jnp.minimum(norm(first) / norm(Z), 1))
    error = jnp.where(jnp.isnan(error), jnp.inf, error)
    at_floor = candidate.at_floor & within_floor(error, candidate.error)
    return candidate._replace(error=error, at_floor=at_floor)
