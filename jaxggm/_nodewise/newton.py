"""One l1-penalised regression, by proximal Newton steps on a working set of predictors.

Each step takes the nonzero coefficients and the zeros that are nearest to entering, and gives
their quadratic model to the lasso kernel. The optimality conditions of all predictors, recomputed
from the coefficients, alone decide when to stop.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxggm._linalg.products import epsilon
from jaxggm._linalg.proxes import soft_threshold
from jaxggm._nodewise.losses import SAFE_MOVE, Loss, Quadratic, take
from jaxggm._runtime.tracing import Numbers
from jaxggm._solvers.certificate import FLOOR_LIMIT, StallCounter, StoppingCriteria, select_status
from jaxggm._solvers.lasso import IterationLimits, Rows, solve_rows
from jaxggm._solvers.loop import run_loop

INNER_STEPS = 300  # then the gradient is recomputed, before its updates drift in float32
INNER_TOL_FRACTION = 0.5  # of the tolerance, so that one exact model is enough
MAX_FILL_FRACTION = (
    7 / 8
)  # a working set with more nonzeros than this leaves too little room for newcomers
# Adding equal terms rounds them all the same way, by up to this many times the usual noise.
LONG_SUM, STALL = 64, 8  # It is allowed for once this many steps have gained nothing.
REUSE = 0.1  # a Hessian serves again while each step leaves less than this share of the error
SEPARATION_STEP = 0.5  # Newton's steps vanish at an optimum, and stay near 1 under separation


class Task(NamedTuple):
    """One regression: where it is in the design, its penalty, and where to start."""

    rows: Any  # (K,) the response's rows
    lam: Any
    spread: Any  # the response's standard deviation, which is the unit of the error
    magnitude: Numbers  # its root mean square, which sets the rounding in a gradient
    start: Any
    steps: Any  # those already spent on it, in smaller working sets
    strengths: Any  # factors on lam for each column, or None


class Coefficients(NamedTuple):
    """Coefficients, their error, Newton steps, a `Status`, and how many predictors are in use."""

    B: Any
    error: Any
    steps: Any
    status: Any
    support: Numbers


class Regression(NamedTuple):
    """The problem of `NewtonSolver`: minimise `loss + sum(penalty * |B|)` for one task."""

    loss: Loss
    penalty: Array
    task: Task


class NewtonState(NamedTuple):
    """Coefficients B, the gradient G of the loss there, and what decides when to stop."""

    B: Array
    G: Array
    error: Array
    max_predictor_change: Array  # in the last step
    stall_counter: StallCounter
    steps: Array
    is_at_rounding_limit: Array


def compute_penalty(factors: Array, task: Task) -> Array:
    """The strength on each column: none on the intercept, and a ban on the response's own."""
    column = jnp.arange(len(factors))[None]
    own = (column == task.rows[:, None] + 1).any(0, keepdims=True)
    lam = task.lam if task.strengths is None else task.lam * task.strengths
    return jnp.where(own, jnp.inf, jnp.where(column == 0, 0, (lam * factors)[None]))


def compute_violation(B: Array, G: Array, penalty: Array) -> Array:
    """How far each coefficient is from its optimality condition, where the gradient is G."""
    excess = jnp.where(B == 0, jnp.abs(G) - penalty, jnp.abs(G + jnp.sign(B) * penalty))
    return jnp.where(jnp.isfinite(G), excess, jnp.inf)


@dataclass(frozen=True)
class NewtonSolver:
    """The `Solver` with working sets of at most `size` columns. It stops if nonzeros fill one.

    The error is the largest violation of the optimality conditions, over the response's spread.
    """

    size: int
    compacts_batch: ClassVar[bool] = False

    def init(self, problem: Regression, guess: Array, criteria: StoppingCriteria) -> NewtonState:
        zero = jnp.zeros_like(problem.task.lam)
        steps = problem.task.steps
        return _evaluate(problem, guess, zero, StallCounter(zero + jnp.inf, 0 * steps), steps)

    def should_continue(self, state: NewtonState, criteria: StoppingCriteria) -> Array:
        has_capacity = (self.size >= state.B.shape[1]) | (
            _count_support(state.B) <= MAX_FILL_FRACTION * self.size
        )
        is_unsolved = (state.error > criteria.tol) & jnp.isfinite(state.error)
        is_unsolved &= ~(criteria.accept_floor & state.is_at_rounding_limit)
        return is_unsolved & has_capacity & (state.steps < criteria.max_steps)

    def step(
        self,
        problem: Regression,
        state: NewtonState,
        criteria: StoppingCriteria,
        segment_end: Array | None,
    ) -> NewtonState:
        """Build one quadratic model, and take steps with it for as long as they gain enough."""
        loss, penalty, task = problem
        indices = (
            None
            if self.size >= state.B.shape[1]
            else _choose_working_set(state, penalty, self.size)
        )
        model = loss.quadratic(task.rows, state.B, indices)

        def update(carry: tuple[NewtonState, Array]) -> tuple[NewtonState, Array]:
            old = carry[0]
            target = task.spread * jnp.maximum(
                INNER_TOL_FRACTION * criteria.tol, loss.forcing * old.error
            )
            D = _compute_newton_step(model, old, penalty, indices, target)
            length, change = loss.step_length(task.rows, old.B, D, penalty)
            new = _evaluate(problem, old.B + length * D, change, old.stall_counter, old.steps + 1)
            is_reusable = (new.error < REUSE * old.error) & (change < SAFE_MOVE)
            return new, self.should_continue(new, criteria) & is_reusable

        initial = state, self.should_continue(state, criteria)
        return lax.while_loop(lambda carry: carry[1], update, initial)[0]

    def count_steps(self, state: NewtonState) -> Array:
        return state.steps

    def get_result(self, state: NewtonState) -> NewtonState:
        return state


def _evaluate(
    problem: Regression, B: Array, change: Array, stall_counter: StallCounter, steps: Array
) -> NewtonState:
    loss, penalty, task = problem
    G = loss.gradient(task.rows, B)
    error = compute_violation(B, G, penalty).max(initial=0) / task.spread
    stall_counter = stall_counter.update(error)
    noise = epsilon(B) * (1 + jnp.abs(B).sum()) * task.magnitude / task.spread
    noise *= jnp.where(stall_counter.stalled_step_count < STALL, 1, LONG_SUM)
    is_at_rounding_limit = error <= jnp.minimum(noise, FLOOR_LIMIT)
    return NewtonState(B, G, error, change, stall_counter, steps, is_at_rounding_limit)


@cache
def make_regression_solver(size: int) -> Callable[..., Coefficients]:
    """Return `solve_regression` for one size: one function per size, to reuse compiled code."""
    return lambda *arguments: solve_regression(NewtonSolver(size), *arguments)


def solve_regression(
    solver: NewtonSolver, loss: Loss, factors: Array, criteria: StoppingCriteria, task: Task
) -> Coefficients:
    """Minimise `loss + lam * sum(factors * |B|)`, with the response's own columns held at zero."""
    penalty = compute_penalty(factors, task)
    problem = Regression(loss, penalty, task)
    state = run_loop(solver, problem, solver.init(problem, task.start, criteria), criteria)
    result = solver.get_result(state)
    is_valid = jnp.isfinite(task.spread) & (task.lam >= 0) & (penalty >= 0).all()
    is_converged = result.error <= criteria.tol
    is_at_floor = criteria.accept_floor & result.is_at_rounding_limit
    is_separated = (penalty[:, 1:] == 0).any() & (result.max_predictor_change > SEPARATION_STEP)
    status = select_status(
        is_invalid=~is_valid | jnp.isnan(factors).any(),
        has_no_solution=is_separated & (is_converged | is_at_floor),
        is_converged=is_converged,
        is_at_floor=is_at_floor,
    )
    return Coefficients(result.B, result.error, result.steps, status, _count_support(result.B))


def _count_support(B: Array) -> Array:
    return (B != 0).any(0).sum(dtype=jnp.int32)


def _choose_working_set(state: NewtonState, penalty: Array, width: int) -> Array:
    """The intercept first, then the nonzeros, then the zeros with the least slack."""
    urgency = jnp.where(state.B != 0, jnp.inf, jnp.abs(state.G) - penalty).max(0)
    # The order needs few digits, and a CPU has a fast top_k only for float32.
    return lax.top_k(urgency.at[0].set(jnp.inf).astype(jnp.float32), width)[1]


def _compute_newton_step(
    model: Quadratic, state: NewtonState, penalty: Array, index: Array | None, target: Array
) -> Array:
    """The move that solves the quadratic model on the working set, to a gradient of `target`."""
    hessian, centre, scale = model
    B, G, penalty = (take(A, index, 1) for A in (state.B, state.G, penalty))
    start = B * scale
    threshold = (penalty / scale)[None]
    gradient = (G - G[:, :1] * centre) / scale
    solved, _, _ = solve_rows(
        Rows(start[:, None], gradient[:, None], jnp.ones_like(start, shape=(1, 1))),
        lambda D: hessian(D[:, 0])[:, None],
        lambda V, step: soft_threshold(V, step[None] * threshold),
        IterationLimits(0, (target / scale.max()) ** 2, INNER_STEPS),
    )
    # The kernel may end on a damped move, which leaves specks where there should be zeros.
    end = solved.B[:, 0]
    is_near_zero = soft_threshold(end - solved.G[:, 0], threshold[0]) == 0
    is_near_zero &= jnp.abs(end) * scale.max() < target
    D = jnp.where(is_near_zero | (end == 0), -B, (end - start) / scale)
    D = D.at[:, 0].add(-(D * centre).sum(1))
    return D if index is None else jnp.zeros_like(state.B).at[:, index].set(D, unique_indices=True)
