"""Telling that a large graph cannot win, without the refit that takes the longest on just those.

A graph's likelihood is about that of regressing each variable on its earlier neighbours, and
exactly so if it is chordal. Regressing each on all its neighbours explains about twice as much. So
that gives a score which the graph will not beat, at the cost of one sweep.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxggm._linalg.products import diagonal, epsilon, row_dot
from jaxggm._runtime.compiling import cached_jit
from jaxggm._selection.criteria import ScoreFunction
from jaxggm._solvers.descent import run_coordinate_descent_on_rows
from jaxggm._solvers.penalty import OnSupport
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.row_kernels import sparse_product

SETTLED = 1e-4  # the squared moves of a regression's last pass


@cached_jit
def exceeds_score_bound(score_function: ScoreFunction, labels: Array, best: Array) -> Array:
    """Whether one class's graph is worse than the `best` score so far, or than no graph."""
    S = score_function.S
    graph = labels > 0
    rows = score_function.rows[0]
    p = labels.shape[-1]
    variances = diagonal(S)[..., None]
    least = epsilon(S)
    each = 1 if score_function.evidence is None else score_function.evidence.for_graph(graph, rows)
    cost = score_function.penalty_per_parameter[0] * jnp.where(graph, each, 0).sum() / 2
    needed = cost + jnp.maximum(rows * variances.sum() - best, 0)

    def gain() -> Array:
        problem = Problem(S, jnp.ones_like(S[:, :1, :1]), OnSupport(graph))
        B = run_coordinate_descent_on_rows(problem, S, 0 * S, SETTLED + 0 * variances)
        noise = variances + row_dot(B, sparse_product(B, S) - 2 * S)
        return -rows * jnp.log(jnp.where(variances > 0, noise, 1).clip(least)).sum()

    most = -rows * p * jnp.log(least)
    return needed > lax.cond(needed < most, gain, lambda: most)
