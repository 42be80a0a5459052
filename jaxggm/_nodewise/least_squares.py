"""Many least-squares regressions on a CPU, by the kernel of the graphical lasso's sweeps.

What this leaves unfinished, as collinear predictors may, goes on to Newton's method.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxggm._nodewise.newton import Coefficients, Task, compute_penalty, compute_violation
from jaxggm._runtime.compiling import cached_jit
from jaxggm._solvers.certificate import Status, StoppingCriteria
from jaxggm._solvers.descent import run_coordinate_descent_on_rows
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.row_kernels import sparse_product
from jaxggm.penalties import L1

MAX_ROUNDS = 12  # each adds the predictors that now violate their optimality condition
FIRST_MOVES, LAST_MOVES = 0.02, 0.5  # where a round stops: a share of the error, or of tol


@cached_jit
def solve_least_squares(
    gram: Array, factors: Array, criteria: StoppingCriteria, tasks: Task
) -> Coefficients:
    """Solve a batch of regressions with this Gram matrix, by coordinate descent."""
    penalty = jax.vmap(compute_penalty, (None, 0))(factors, tasks)[:, 0]
    moments = gram[tasks.rows[:, 0] + 1]
    rows = Problem(
        moments[None], jnp.ones_like(gram[None, :1, :1]), L1(penalty, penalize_diagonal=True)
    )

    def errors(B: Array) -> Array:
        G = sparse_product(B, gram[None])[0] - moments
        return compute_violation(B[0], G, penalty).max(1, initial=0) / tasks.spread

    def unfinished(state: tuple[Array, ...]) -> Array:
        return (state[1] > criteria.tol) & (state[2] < criteria.max_steps)

    def advance(carry: tuple) -> tuple:
        (B, error, steps), rounds = state, _ = carry
        moves = tasks.spread * jnp.where(rounds < 1, FIRST_MOVES * error, 0).clip(
            LAST_MOVES * criteria.tol
        )
        targets = jnp.where(unfinished(state), moves**2, jnp.inf)[None, :, None]
        B = run_coordinate_descent_on_rows(rows, gram[None], B, targets, rounds)
        return (B, errors(B), steps + unfinished(state)), rounds + 1

    start = tasks.start[None, :, 0]
    (B, error, steps), _ = lax.while_loop(
        lambda carry: unfinished(carry[0]).any() & (carry[1] < MAX_ROUNDS),
        advance,
        ((start, errors(start), tasks.steps), jnp.int32(0)),
    )
    status = jnp.where(error <= criteria.tol, Status.CONVERGED, Status.NOT_CONVERGED).astype(
        jnp.int32
    )
    return Coefficients(B[0, :, None], error, steps, status, (B[0] != 0).sum(1, dtype=jnp.int32))
