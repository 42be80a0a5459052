"""Sweeps for an accelerator: all p regressions at once, by matrix products.

Each entry of W then has two proposals, from its row and its column, and their mean is still dual
feasible. Anderson extrapolation of that map needs 10 to 60 updates.

Every sweep starts from an exact gradient. Its other products multiply only changes, so they can be
coarse, and they are then so cheap that a sweep makes two updates. Slow sweeps are exact throughout.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxggm._linalg.anderson import History, empty_history, extrapolate
from jaxggm._linalg.products import (
    add_to_diagonal,
    coarse_matmul,
    diagonal,
    epsilon,
    matmul,
    on_diagonal,
    symmetrize,
)
from jaxggm._runtime.batched_loops import run_compacting_loop
from jaxggm._runtime.cpu_kernel import materialize_result
from jaxggm._solvers.lasso import IterationLimits
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.sweeps.regressions import SweepLimits, SweepState, project, update_diagonal
from jaxggm._solvers.sweeps.rows import Regressed, regress

HISTORY = 4  # a longer history saves fewer sweeps than its memory traffic costs
# The regressions' residual, relative to the last residual of W. Loose is cheaper, but on an
# ill-conditioned problem it stalls the sweeps, so it tightens while they are slow.
LOOSE = 0.6
TIGHT = 0.02
SLOW = 0.85  # the share of the residual that a slow update leaves
STABLE = 1.8  # an update is stable while the top eigenvalue of I - B is under 2
FIRST_PRODUCTS, SECOND_PRODUCTS = 2, 3  # all that the two updates of an easy problem need
# Sweeps become exact when this many coarse products leave this share, or after some that are idle.
COARSE_PRODUCTS = 32
COARSE_RESIDUAL_FRACTION = 0.7
MAX_STALLED_COARSE_SWEEPS = 3
MAX_PRODUCTS = 100  # in a sweep; with 30, sweeps stall for good past a condition number of 1e4
ALL_PRODUCTS = 12_000  # ADMM is faster on a problem that needs more
MAX_SWEEPS = 300
TIED = 0.7  # between 0, which suits a row with no ties, and 1, which suits one that is all ties


class ParallelSweepState(NamedTuple):
    """W is feasible for `S + shift * I`; a start that is not definite has a shift, which falls."""

    diagonal_shift: Array
    step: Array  # of each regression
    probes: Array  # (K, p, 2) power iterates for the top eigenvalues of I - B and of T
    history: History
    forcing: Array
    products: Array
    coarse: Array


def _power_steps(B: Array, noise: Array, probes: Array) -> tuple[Array, Array]:
    """Two power iterations for `I - B` and for T: the iterates and the largest eigenvalues."""
    scales = jnp.concatenate([jnp.ones_like(noise), noise], -1)
    for _ in range(2):
        probes = probes / jnp.linalg.norm(probes, axis=1, keepdims=True)
        probes = (probes - matmul(B, probes)) / scales
    return probes, jnp.linalg.norm(probes, axis=1).max(0)


def _update_variances(problem: Problem, W: Array, noise: Array, diagonal_shift: Array) -> Array:
    S, penalty, shifted_variances = jax.tree.map(
        lambda A: diagonal(A)[..., None], (problem.S, problem.penalty, W)
    )
    variances = shifted_variances - diagonal_shift
    rise = update_diagonal(Problem(S, problem.w, penalty), variances, noise) - variances
    if len(W) > 1:  # where ties hold the precision still, the noise follows only this slowly
        rise *= (2 * shifted_variances / noise - 1).min(0, keepdims=True).clip(1) ** TIED
    return variances + rise


def _update(problem: Problem, state: SweepState, regressed: Regressed) -> SweepState:
    """Move W towards the covariances that the regressions imply."""
    S = problem.S
    last = state.kernel_state
    root = problem.S.shape[-1] ** 0.5
    W, B, noise, _ = regressed.fit
    own = _update_variances(problem, W, noise, last.diagonal_shift) - diagonal(S)[..., None]
    U = materialize_result(
        symmetrize, jnp.where(on_diagonal(S), own, project(problem, regressed.G))
    )
    change = add_to_diagonal(S + U - W, last.diagonal_shift)
    probes, (stiffness, top) = _power_steps(B, noise, last.probes)
    held_back = 1 - jnp.minimum(1, STABLE / stiffness)
    mixed, history = extrapolate(last.history, U - held_back * change, change)
    residual = jnp.sqrt(history.gram[0, 0] + regressed.residual)  # W can be exact, and B far off
    forcing = last.forcing * jnp.where(residual > SLOW * state.residual, 0.7, 1.1)

    # Take half of W's smallest eigenvalue off the shift, once W's columns have settled to that.
    drop = jnp.where(residual * top < root, jnp.minimum(0.5 / top, last.diagonal_shift), 0)
    diagonal_shift = last.diagonal_shift - drop
    residual = residual + drop * root
    stall_counter = state.stall_counter.update(residual, reset=drop > 0.05 * last.diagonal_shift)
    stalled_step_count = stall_counter.stalled_step_count * jnp.where(
        regressed.residual == 0, 2, 1
    )  # only rounding is left
    easy = (regressed.products < COARSE_PRODUCTS) | (
        residual < COARSE_RESIDUAL_FRACTION * state.residual
    )
    coarse = last.coarse & easy & (stalled_step_count < MAX_STALLED_COARSE_SWEEPS)
    history = history.cleared(drop > 0)
    products = last.products + regressed.products
    return SweepState(
        regressed.fit._replace(W=add_to_diagonal(S + project(problem, mixed), diagonal_shift)),
        ParallelSweepState(
            diagonal_shift,
            regressed.step,
            probes,
            history,
            forcing.clip(TIGHT, LOOSE),
            products,
            coarse,
        ),
        residual,
        jnp.where(diagonal_shift > 0, jnp.inf, residual / noise.mean() / root),
        stall_counter._replace(
            stalled_step_count=jnp.where(products < ALL_PRODUCTS, stalled_step_count, MAX_SWEEPS)
        ),
        state.steps,
    )


def _is_sweep_due(coarse: bool, given: tuple[Problem, SweepLimits], state: SweepState) -> Array:
    return state.is_due(given[1]) & (state.kernel_state.coarse == coarse)


def _sweep(coarse: bool, given: tuple[Problem, SweepLimits], state: SweepState) -> SweepState:
    problem = given[0]
    (W, B, *_) = state.fit
    last = state.kernel_state
    target = jnp.maximum(last.forcing * state.residual, epsilon(W) * W.shape[-1] ** 0.5 / 2) ** 2
    # In a batch, an element that has ended comes here too, and must not keep the others waiting.
    limit = _is_sweep_due(coarse, given, state) * (COARSE_PRODUCTS if coarse else MAX_PRODUCTS)
    G = matmul(B, W) - problem.S
    limits = IterationLimits(FIRST_PRODUCTS, target, limit)
    first = regress(problem, state.fit, G, last.step, limits, coarse)
    state = _update(problem, state._replace(steps=state.steps + 1), first)
    if not coarse:
        return state
    G = first.G + coarse_matmul(state.fit.B, state.fit.W - W)
    second = regress(problem, state.fit, G, first.step, IterationLimits(SECOND_PRODUCTS), coarse)
    return _update(problem, state, second)


def init(state: SweepState, diagonal_shift: Array) -> SweepState:
    """Give a start, whose diagonal carries `diagonal_shift`, the state that these sweeps keep."""
    W = state.fit.W
    p = state.fit.W.shape[-1]
    probe = jnp.cos(jnp.arange(p, dtype=W.dtype) ** 1.5)[None, :, None]  # no pattern
    probes = probe + jnp.zeros_like(W, shape=(len(W), p, 2))
    history = empty_history(W, HISTORY)
    step = jnp.full_like(W, 0.5, shape=(p, 1))
    forcing = jnp.full_like(diagonal_shift, LOOSE)
    kernel_state = ParallelSweepState(
        diagonal_shift, step, probes, history, forcing, state.steps, state.steps == 0
    )
    return state._replace(kernel_state=kernel_state)


def run_sweeps(problem: Problem, state: SweepState, limits: SweepLimits) -> SweepState:
    """Sweep while that is due."""
    for coarse in (True, False):
        state = run_compacting_loop(
            partial(_is_sweep_due, coarse), partial(_sweep, coarse), (problem, limits), state
        )
    return state
