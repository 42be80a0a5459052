"""The kernel of a CPU: one penalised regression on second moments W, by coordinate descent.

Only coefficients that are in use or about to be are touched, and each costs one row of W.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxggm._linalg.products import epsilon, over_classes
from jaxggm._runtime.cpu_kernel import (
    IndexList,
    find_nonzero_indices,
    multiply_sparse_row,
    read,
    write,
)
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.row_kernels import RowView, scan_rows

MAX_PASSES = 100  # in one visit
ROUNDING = 0.5  # epsilons; a coefficient that moves less than this has settled
# Each pass steps through the coefficients by another prime. In a fixed order, coordinate descent
# is many times slower on data with a dominant factor.
STRIDES = np.array([7919, 104729, 1299709, 15485863, 32452843, 49979687, 67867967, 86028121], "i4")


class Descent(NamedTuple):
    """A regression under way, with the squared moves of b in the last pass and in all."""

    b: Array
    change: Array  # of `b W`; added to it at each step, small moves would be lost to rounding
    last_moves: Array
    moves: Array
    passes: Array


def class_mean(A: Array) -> Array:
    """The mean over classes of one entry."""
    return over_classes(A)[0, 0] / len(A)


def run_coordinate_descent(
    row: Problem,
    W: Array,
    b: Array,
    j: Array,
    target: Array,
    turn: Array,
    scale: Any = 1.0,
    correct_stale_entries: Callable[
        [Array, Array, IndexList], Array
    ] = lambda product, b, members: product,
) -> tuple[Descent, Array, IndexList]:
    """Regress variable j until its moves are under `target`; also return `b W` and its support.

    `correct_stale_entries` corrects a product of b and W for entries of W that are out of date.
    """
    used = over_classes(jnp.abs(b))[0] > 0
    free = find_nonzero_indices(used)
    base = correct_stale_entries(multiply_sparse_row(b, free, lambda i: read(W, i, None)), b, free)
    gradient_magnitude = over_classes(jnp.abs(row.penalty.prox(row.w * (base - row.S), 1.0)))[0]
    free = find_nonzero_indices(
        (gradient_magnitude > 0) & ~used & (jnp.arange(len(used)) != j), free
    )

    def update(_: Array, carry: tuple[Array, ...], stride: Array) -> tuple[Array, ...]:
        b, change, moves, place = carry
        i = free.at(place)
        entry = row.at(None, i)
        old = read(b, 0, i)
        w = row.w
        step = 1 / over_classes(w * scale * read(W, i, i), jnp.maximum)[0, 0]
        miss = entry.S - read(base, 0, i) - read(change, 0, i)
        new = scale * entry.prox_of_coefficients(old / scale + step * w * miss, step)
        move = new - old

        def apply(b: Array, change: Array, moves: Array) -> tuple[Array, ...]:
            return (
                write(b, new, 0, i),
                change + move * read(W, i, None),
                moves + class_mean(move**2),
            )

        moved = lax.cond((move != 0).any(), apply, lambda *same: same, b, change, moves)
        place = place + stride
        return *moved, jnp.where(place < free.size, place, place - free.size)

    def one_pass(d: Descent) -> Descent:
        prime = read(jnp.asarray(STRIDES), (turn + d.passes) % len(STRIDES))[0]
        step = partial(update, stride=lax.rem(prime, jnp.maximum(free.size, 1)))
        b, change, moves, _ = lax.fori_loop(0, free.size, step, (d.b, d.change, zero, first))
        return Descent(b, change, moves, d.moves + moves, d.passes + 1)

    zero = jnp.zeros_like(target)
    first = jnp.zeros_like(free.size)
    target = jnp.maximum(target, free.size * (ROUNDING * epsilon(W)) ** 2)
    descent = lax.while_loop(
        lambda d: (d.last_moves > target) & (d.passes < MAX_PASSES),
        one_pass,
        Descent(b, jnp.zeros_like(base), zero + jnp.inf, zero, first),
    )
    return descent, correct_stale_entries(base + descent.change, descent.b, free), free


def run_coordinate_descent_on_rows(
    rows: Problem, W: Array, B: Array, targets: Array, turn: Any = 0
) -> Array:
    """Run coordinate descent from each row of the (1, r, p) B whose target is finite.

    Rows of S are the responses' moments. A response's own column must be banned by the penalty.
    """

    def step(view: RowView, B: Array) -> tuple[Array, None]:
        b = view.of(B)
        target = view.of(targets)[0, 0, 0]
        row = rows.at(view.j, None)
        none = jnp.int32(-1)
        b = lax.cond(
            target < jnp.inf,
            lambda: run_coordinate_descent(row, W, b, none, target, turn)[0].b,
            lambda: b,
        )
        return view.into(B, b), None

    return scan_rows(step, B, B.shape[1], True)[0]
