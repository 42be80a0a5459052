"""Proof that a problem has no solution.

Along the ray through a semidefinite Y of unit trace, the objective's slope tends to `tr(S Y)` plus
the slope of P. That is at least `tr(W Y)` for every feasible W, so it bounds W's smallest
eigenvalue. If it is negative, no feasible W is definite. If it is zero to within the rounding of S,
and P has no part in it, then S is singular in a direction that the penalty leaves free.
"""

import jax.numpy as jnp
from jax import Array

from jaxggm._linalg.products import add_to_diagonal, diagonal, epsilon, inner
from jaxggm._solvers.problem import Problem

SINGULAR = 16  # epsilons: an eigenvalue of a rescaled S that its rounding can explain


def ray_test(problem: Problem, X: Array, step: Array, resolution: Array) -> tuple[Array, Array]:
    """Whether the ray through X proves that, and whether W is too near singular for this dtype."""
    eps = epsilon(X)
    # A tiny step only meets the hard constraints. A huge one leaves only what is not penalised.
    whole, free = (_slopes(problem, X, size * step) for size in (eps, eps**-2))
    singular = (free[0] < SINGULAR * resolution) & (free[1] < resolution**2)
    return singular | (whole.sum() < -SINGULAR * resolution), whole.sum() < eps


def _slopes(problem: Problem, X: Array, step: Array) -> Array:
    """Those of the likelihood and of the penalty, along a ray near X, whose join is definite."""
    Z = problem.penalty.prox(X, step)
    far = 1 / epsilon(X)
    miss = problem.sum_parts(Z - X)
    first_block = (jnp.arange(len(Z)) < len(miss))[:, None, None]
    Z = add_to_diagonal(Z, first_block * jnp.sqrt(inner(miss, miss)))
    Z = Z / diagonal(problem.w * problem.sum_parts(Z)).sum()
    likelihood = inner(problem.w * problem.S, problem.sum_parts(Z))
    return jnp.stack([likelihood, problem.penalty.value(Z * far) / far])
