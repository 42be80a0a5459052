"""The lasso kernel: many penalised quadratic problems, one per row, advanced together.

Each row takes proximal steps of Barzilai and Borwein's long size, unless their short size is much
shorter. The move was then far from an eigenvector, and the shortest recent size damps the stiff
directions first. That saves two thirds of the steps on an ill-conditioned problem.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxggm._linalg.products import epsilon, row_dot
from jaxggm._runtime.batched_loops import unroll_steps

DESCENT = 1.5  # a move lowers the objective while step * curvature stays under 2
MUCH_SHORTER = 0.5
FADING = 4  # the factor by which the shortest recent size grows at each step
UNROLLED_STEPS = 4  # steps for each test, on an accelerator
ROUNDING = 1.5  # epsilons; a move or a gradient this small is no residual


class Rows(NamedTuple):
    """Coefficients and gradients of shape (K, rows, columns), and one step size per row."""

    B: Array
    G: Array
    step: Array


class IterationLimits(NamedTuple):
    """Take `first` steps, and then up to `limit` in all while the residual is above `target`."""

    first: int
    target: Any = None
    limit: Any = None


class _LassoState(NamedTuple):
    rows: Rows
    short: Array
    steps: Array
    residual: Array


def solve_rows(
    start: Rows,
    hessian: Callable[[Array], Array],
    prox: Callable[[Array, Array], Array],
    limits: IterationLimits,
    gradient: Callable[[Array, Array], Array] = lambda B, G: G,
) -> tuple[Rows, Array, Array]:
    """Minimise `b' H b / 2 + c' b + P(b)` in every row, which spans the K classes.

    `hessian(D)` multiplies each row of D by its H, and `start.G` is `b' H + c'` at `start.B`. For a
    smooth function of such a quadratic, `gradient(B, G)` is that function's gradient.

    Returns the rows, the squared norm of their gradient mapping as the residual, and the steps.
    """
    tiny = float(jnp.finfo(start.B.dtype).tiny) ** (2 / 3)
    blur_B, blur_G = ((ROUNDING * epsilon(A)) ** 2 * row_dot(A, A).sum(0) for A in start[:2])

    def advance(search: _LassoState) -> _LassoState:
        B, G, step = search.rows
        slope, hessian_product = jax.linearize(gradient, B, G)
        D = prox(B - step[None] * slope, step) - B
        change = hessian(D)
        H = hessian_product(D, change)
        length, curvature, square = (
            row_dot(*pair).sum(0) for pair in [(D, D), (D, H), (H, jnp.where(D == 0, 0, H))]
        )
        damping = jnp.minimum(DESCENT * length / (step * jnp.abs(curvature) + tiny), 1)
        moved = (length > tiny) & (curvature > 0)
        long = length / jnp.where(moved, curvature, 1)
        short = curvature / (square + tiny)
        shortest = jnp.where(moved, jnp.minimum(short, FADING * search.short), search.short)
        size = jnp.where(moved, jnp.where(short < MUCH_SHORTER * long, shortest, long), step)
        rows = Rows(B + damping[None] * D, G + damping[None] * change, size)
        return _LassoState(
            rows, shortest, search.steps + 1, ((length - blur_B) / step**2 - blur_G).clip(0).sum()
        )

    def more(search: _LassoState) -> Array:
        return (search.steps < limits.limit) & (search.residual > limits.target)

    def burst(length: int, search: _LassoState) -> _LassoState:
        return lax.fori_loop(0, length, lambda _, search: advance(search), search)

    unknown = jnp.full_like(start.B, jnp.inf, shape=())
    search = _LassoState(start, start.step + unknown, jnp.zeros_like(unknown, jnp.int32), unknown)
    body = None
    if limits.first:  # such a caller is an accelerator's solver, which runs the same everywhere
        search = burst(limits.first, search)
        body = partial(burst, UNROLLED_STEPS)
    if limits.target is not None:
        search = lax.while_loop(more, body or unroll_steps(advance, UNROLLED_STEPS), search)
    return search.rows, search.residual, search.steps
