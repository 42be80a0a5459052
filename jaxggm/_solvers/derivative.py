"""Derivatives of a solution, from its optimality condition alone. No solver is differentiated.

For a Gaussian fit, `H(X) = w W X W` in the system of `linearized`, and

    dU = dU0 - H(dZ),        b = J(t dU0) + (the prox's change with P),

where dU0 is the change of `w (W - S)` with Z held still. Concave and nodewise fits have a penalty
that is smooth on their support, so there J is the projection on the support.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxggm._linalg.products import on_diagonal, sandwich
from jaxggm._runtime.device import by_platform
from jaxggm._solvers.linear_sweeps import solve_on_support
from jaxggm._solvers.linearized import Linear, System
from jaxggm._solvers.penalty import Entrywise
from jaxggm._solvers.problem import PrimalDual, Problem

SWEEP_FROM = 150  # variables; on fewer, sweeps would not repay their compile
SPARSE = 0.25  # the largest share of the entries at which they beat dense products


def linearize_at(problem: Problem, pair: PrimalDual, t: Array) -> System:
    """The linearised optimality condition of a Gaussian problem."""
    S, w, penalty = problem
    T = problem.sum_parts(pair.Z)
    W = problem.covariances(pair.U)[: len(S)]

    def H(X: Array) -> Array:
        return problem.apply_adjoint(w * sandwich(W, problem.sum_parts(X)))

    def H_inverse(X: Array) -> Array:
        joined = problem.sum_parts(X) / problem.operator_norm_squared
        inverse = problem.apply_adjoint(sandwich(T, joined) / w) / problem.operator_norm_squared
        return inverse if problem.parts == 1 else inverse + t * problem.project_to_null_space(X)

    slope = jax.linearize(lambda V: penalty.prox(V, t), pair.Z + t * pair.U)[1]
    return System(lambda X: slope(problem.symmetrized(X)), H, H_inverse, t)


def compute_solution_tangent(
    problem: Problem, tangent: Problem, pair: PrimalDual, solved: Array
) -> PrimalDual:
    """How the optimal pair moves with the problem; NaN where it was not solved."""
    # A failed fit is linearised at the identity, so that it passes NaN only to what depends on it.
    identity = on_diagonal(pair.Z).astype(pair.Z.dtype)
    S, w, penalty = problem = problem._replace(S=jnp.where(solved, problem.S, identity))
    Z, U = pair = PrimalDual(jnp.where(solved, pair.Z, identity), jnp.where(solved, pair.U, 0))
    t = lax.stop_gradient(jnp.where(solved, problem.natural_step(pair), 1))
    system = linearize_at(problem, pair, t)

    dU = problem.apply_adjoint(tangent.w * (problem.covariances(U)[: len(S)] - S) - w * tangent.S)
    b = jax.jvp(lambda P, V: P.prox(V, t), (penalty, Z + t * U), (tangent.penalty, t * dU))[1]
    # This term is zero, but in reverse it carries a NaN past the prox's masks to every input.
    b = b + 0 * sum(d.sum() for d in jax.tree.leaves(tangent) if d.dtype != jax.dtypes.float0)
    if (
        isinstance(penalty, Entrywise)
        and penalty.piecewise_linear
        and len(S) == 1
        and S.shape[-1] >= SWEEP_FROM
    ):
        dZ = system.solve_projected(b, solved, partial(_solve_by_sweeps, problem, pair, system))
    else:
        dZ = problem.symmetrized(system.solve(problem.symmetrized(b), solved))
    return PrimalDual(dZ, dU - system.H(dZ))


def _solve_by_sweeps(
    problem: Problem, pair: PrimalDual, system: System, G: Array
) -> tuple[Array, Array]:
    """The X on the support with `H(X) = G` there, and whether it was found. Only a CPU tries."""

    @sequential_vmap
    def attempt(T: Array, W: Array, free: Array, G: Array) -> tuple[Array, Array]:
        worthwhile = (free.sum() < SPARSE * free.size) & jnp.isfinite(G).all()
        return lax.cond(worthwhile, solve_on_support, decline, T, W, free, G)

    def decline(T: Array, W: Array, free: Array, G: Array) -> tuple[Array, Array]:
        return G, jnp.zeros_like(G, bool, ())

    given = pair.Z, problem.covariances(pair.U), system.J(jnp.ones_like(G)) != 0, G / problem.w
    return by_platform(*given, cpu=attempt, default=decline)


def follow_support(
    gradient: Callable[[Array], Array], J: Linear, H_inverse: Linear, like: Array, solved: Array
) -> Array:
    """A move of zero, whose derivatives keep `J(gradient(move))` at zero; NaN unless `solved`.

    Added to a solution, it leaves the values exactly as they are, and gives them derivatives in
    whatever `gradient` closes over.
    """
    move = lax.custom_root(
        lambda move: J(gradient(J(move))) + move - J(move),
        jnp.zeros_like(like),
        lambda _, start: start,
        lambda H, b: System(J, H, H_inverse, 1.0).solve(b, solved),
    )
    return J(move)
