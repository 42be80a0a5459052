"""Sequential sweeps with an Anderson step after every few, for fits without a penalty.

With nothing to shrink it, such a fit is often ill-conditioned and needs hundreds of plain sweeps.
Extrapolation saves two thirds of them. A penalised fit ends too soon to repay its cost.
"""

import jax.numpy as jnp
from jax import Array

from jaxggm._linalg.anderson import empty_history, extrapolate
from jaxggm._linalg.factorizations import is_positive_definite
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.sweeps import sequential
from jaxggm._solvers.sweeps.regressions import SweepLimits, SweepState

SWEEPS_PER_EXTRAPOLATION = 6  # sweeps; an extrapolation costs about as much as three
HISTORY = 3
MAX_SWEEPS = sequential.MAX_SWEEPS


def init(state: SweepState, diagonal_shift: Array) -> SweepState:
    """Give a start, whose diagonal carries `diagonal_shift`, the state that these sweeps keep."""
    state = sequential.init(state, diagonal_shift)
    return state._replace(kernel_state=(state.kernel_state, empty_history(state.fit.W, HISTORY)))


def run_sweeps(problem: Problem, state: SweepState, limits: SweepLimits) -> SweepState:
    """Sweep while that is due."""

    def sweep_and_extrapolate(before: SweepState) -> SweepState:
        variances, history = before.kernel_state
        short = limits._replace(
            segment_end=before.steps + SWEEPS_PER_EXTRAPOLATION, start_step=before.steps
        )
        state = sequential.run_sweeps(problem, before._replace(kernel_state=variances), short)
        W = state.fit.W
        mixed, history = extrapolate(history, W, W - before.fit.W)
        # A certificate needs the W that the regressions saw, and a sweep needs a definite one.
        use = state.is_above_target(limits) & is_positive_definite(mixed)
        fit = state.fit._replace(W=jnp.where(use, mixed, W))
        return state._replace(fit=fit, kernel_state=(state.kernel_state, history.cleared(~use)))

    return state.until(sweep_and_extrapolate, limits)
