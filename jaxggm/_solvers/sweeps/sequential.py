"""Sweeps for a CPU: one variable at a time, as in the classical algorithm.

Each visit regresses a variable on the rest by coordinate descent, and replaces its row and column
of W. So a sweep costs p times the number of edges, where a parallel sweep costs p^3.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxggm._linalg.products import diagonal
from jaxggm._runtime.cpu_kernel import IndexList, compile_as_kernel, read, write
from jaxggm._solvers.descent import class_mean, run_coordinate_descent
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.sweeps.regressions import (
    MIN_NOISE_FRACTION,
    Regressions,
    SweepLimits,
    SweepState,
    update_diagonal,
)

FORCING = 0.15  # a regression's last pass moves it this much, relative to the last sweep
# The estimate runs low by up to this factor, and a sweep costs less than a certificate.
ESTIMATE_SAFETY_FACTOR = 3
# A column of a large W touches p pages of memory, so columns are written for a block at a time.
BLOCK = 16
BLOCKS_FROM = 700
MAX_SWEEPS = 3000  # each costs a small share of a step of ADMM


class RowUpdateState(NamedTuple):
    """What changes in a sweep. The diagonal of W tends to `variances` as fast as it safely can."""

    fit: Regressions
    variances: Array
    residual: Array


def _read_block(A: Array, corner: Array) -> Array:
    return lax.dynamic_slice_in_dim(A, corner, BLOCK, 1, allow_negative_indices=False)


def _correct_stale_entries(
    W: Array, corner: Array | None, product: Array, b: Array, members: IndexList
) -> Array:
    """`b W`, with the block's entries from its own rows, as the others do not have them yet."""
    if corner is None:
        return product

    def add(i: Array, total: Array) -> Array:
        return (
            total
            + read(b, 0, i)
            * lax.dynamic_slice(
                W, [0 * i, corner, i], (len(W), BLOCK, 1), allow_negative_indices=False
            ).mT
        )

    return write(product, members.fold(add, 0 * product[..., :BLOCK]), 0, corner)


@compile_as_kernel
def _update_row(
    problem: Problem,
    target: Array,
    turn: Array,
    corner: Array | None,
    j: Array,
    state: RowUpdateState,
) -> RowUpdateState:
    (W, B, noise, scales), variances, residual = state
    before = read(noise, j, None)
    own = problem.at(j, j)
    row_scale = jax.tree.map(lambda A: read(A, j, None), scales)
    scale = row_scale.value if problem.depends_on_residual_variance else 1.0
    (b, _, _, moves, _), proposal, free = run_coordinate_descent(
        problem.at(j, None),
        W,
        read(B, j, None),
        j,
        target * class_mean(before),
        turn,
        scale,
        partial(_correct_stale_entries, W, corner),
    )

    explained = free.fold(
        lambda i, total: total + read(b, 0, i) * read(proposal, 0, i), jnp.zeros_like(before)
    )
    last_variance = read(variances, j, None)
    variance = update_diagonal(
        own, last_variance, jnp.maximum(last_variance - explained, MIN_NOISE_FRACTION * before)
    )
    # W stays positive definite, whatever b is, as long as some variance is left unexplained.
    after = jnp.maximum(variance - explained, MIN_NOISE_FRACTION * before)
    diagonal_shift = jnp.where(after > variance - explained, after + explained - variance, 0)
    unsettled = class_mean((diagonal_shift**2 + (variance - last_variance) ** 2) / after**2)

    if problem.depends_on_residual_variance:
        scales = jax.tree.map(
            lambda A, a: write(A, a, j, None), scales, row_scale.follow(problem, after)
        )
    column = proposal.mT if corner is None else _read_block(proposal.mT, corner)
    W = write(
        write(write(W, proposal, j, None), column, corner, j), variance + diagonal_shift, j, j
    )
    return RowUpdateState(
        Regressions(W, write(B, b, j, None), write(noise, after, j, None), scales),
        write(variances, variance, j, None),
        residual + moves / class_mean(after) + unsettled,
    )


@compile_as_kernel
def _sweep(problem: Problem, state: SweepState) -> SweepState:
    p = problem.S.shape[-1]
    visit = partial(_update_row, problem, (FORCING * state.residual) ** 2 / p, state.steps)
    start = RowUpdateState(state.fit, state.kernel_state, jnp.zeros_like(state.residual))

    def visit_block(count: Array, state: RowUpdateState) -> RowUpdateState:
        first = BLOCK * count
        corner = jnp.minimum(BLOCK * count, p - BLOCK)
        visits = partial(lax.fori_loop, first, corner + BLOCK, partial(visit, corner))
        state = compile_as_kernel(visits)(state)
        W = write(state.fit.W, _read_block(state.fit.W, corner).mT, None, corner)
        return state._replace(fit=state.fit._replace(W=W))

    if p < BLOCKS_FROM:
        fit, variances, square = lax.fori_loop(0, jnp.int32(p), partial(visit, None), start)
    else:
        fit, variances, square = lax.fori_loop(0, jnp.int32(-(-p // BLOCK)), visit_block, start)
    residual = jnp.sqrt(square)
    # The moves measure the error before this sweep, which has since shrunk at about the same rate.
    estimate = (
        ESTIMATE_SAFETY_FACTOR * residual * jnp.minimum(residual / state.residual, 1) / p**0.5
    )
    estimate = jnp.where(residual > 0, estimate, 0)
    stall_counter = state.stall_counter.update(residual)
    return SweepState(fit, variances, residual, estimate, stall_counter, state.steps + 1)


def init(state: SweepState, diagonal_shift: Array) -> SweepState:
    """Give a start, whose diagonal carries `diagonal_shift`, the state that these sweeps keep."""
    return state._replace(kernel_state=diagonal(state.fit.W)[..., None] - diagonal_shift)


@compile_as_kernel
def run_sweeps(problem: Problem, state: SweepState, limits: SweepLimits) -> SweepState:
    """Sweep while that is due."""
    return state.until(partial(_sweep, problem), limits)
