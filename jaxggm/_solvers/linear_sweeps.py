"""The linear system of an l1 fit's derivative, solved by sweeps that cost what the fit's do.

We want the X on the support with `W X W = G` there. So `D = W X W` is the change in W, and -X
that in T, when the covariances on the support move by G. Row j of W is `b W`, where b regresses
variable j. So row j of D is `x W + b D`, where x, the change in b, is a regression too: the one
that makes that row equal G on the support. A sweep solves it for each j in turn.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxggm._linalg.products import diagonal, row_dot, symmetrize
from jaxggm._runtime.cpu_kernel import read, write
from jaxggm._solvers.descent import run_coordinate_descent
from jaxggm._solvers.penalty import OnSupport
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.row_kernels import RowView, scan_rows

FORCING = 0.2  # as in the fit's own sweeps
TOL = {"float32": 1e-5, "float64": 1e-10}  # the relative error to expect from the rate so far
MAX_SWEEPS = 200  # a slower rate would hide the error, and conjugate gradients are faster then


class _State(NamedTuple):
    D: Array
    x: Array
    moves: Array  # in the last sweep, relative to x
    estimate: Array
    steps: Array


def solve_on_support(T: Array, W: Array, free: Array, G: Array) -> tuple[Array, Array]:
    """X for (1, p, p) matrices, and whether the sweeps settled. G is zero where not `free`."""
    p = T.shape[-1]
    own = diagonal(T)[..., None]
    tiny = jnp.finfo(T.dtype).tiny
    scale = jnp.maximum(jnp.abs(G).max(), tiny)  # keeps squares in range
    G = G / scale
    w = jnp.ones_like(own[:, :1])
    size = row_dot(G, G).sum()

    def sweep(state: _State) -> _State:
        target = (FORCING * state.moves) ** 2 * size / p

        def visit(
            view: RowView, matrices: tuple[Array, Array]
        ) -> tuple[tuple[Array, Array], Array]:
            D, x = matrices
            j = view.j
            g = view.of(G)
            b = jnp.where(view.offset == 0, 0, view.of(T) * (-1 / view.of(own)))
            carried = view.times(b, lambda other: other.of(D))
            row = Problem(g - carried, w, OnSupport(view.of(free)))
            found, fitted, _ = run_coordinate_descent(row, W, view.of(x), j, target, state.steps)
            new = fitted + carried
            D = write(write(view.into(D, new), new.mT, None, j), read(G, j, j), j, j)
            return (D, view.into(x, found.b)), found.moves.reshape(1, 1, 1)

        (D, x), moves = scan_rows(visit, state[:2], p, True)
        moves = jnp.sqrt(moves[0, 0, 0] / (size + tiny))
        rate = jnp.where(state.steps > 0, moves / state.moves, 1).clip(0.3, 1)
        return _State(
            D, x, moves, jnp.where(moves == 0, 0, moves * rate / (1 - rate)), state.steps + 1
        )

    tol = TOL[T.dtype.name]
    one = jnp.ones_like(size)
    _, x, _, estimate, _ = lax.while_loop(
        lambda state: (state.estimate > tol) & (state.steps < MAX_SWEEPS),
        sweep,
        _State(G, 0 * G, one / 2, one, jnp.zeros_like(size, jnp.int32)),
    )
    # The noise `1 / T_jj` is `W_jj - b W_j`, and the rest of row j of T is `-b T_jj`.
    noise_change = row_dot(T, G) / own - row_dot(x, W)
    return scale * symmetrize(own * (x + T * noise_change)), estimate <= tol
