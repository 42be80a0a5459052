"""Textbook ADMM, one `eigh` a step: the baseline for derivatives and for accelerators."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.measure import ACCURACY, Rival, once, relative_error
from jaxggm.penalties import logdet_prox, soft_threshold

STRIDE = 5  # steps between checks of the error
MAX_STEPS = 300  # in float32 it may stall short of the accuracy
MAX_SECONDS = 20

State = tuple[Array, Array]  # the sparse iterate and the scaled dual


def start(S: Array) -> State:
    """The identity, with no dual."""
    return jnp.zeros_like(S) + jnp.eye(S.shape[-1], dtype=S.dtype), jnp.zeros_like(S)


def step_size(precision: Any) -> float:
    """A near-optimal `1 / rho`. It is taken from the answer, which favours the baseline."""
    return float(precision.diagonal(0, -2, -1).mean()) ** 2 / 1.5


@jax.jit(static_argnames="steps")
def advance(state: State, S: Array, lam: Any, lam2: Any, t: float, steps: int) -> State:
    """Take steps for the off-diagonal l1 penalty, plus a group penalty unless `lam2` is None."""
    free = jnp.eye(S.shape[-1], dtype=bool)

    def step(state: State, _: None) -> tuple[State, None]:
        Z, U = state
        V = logdet_prox(Z - U - t * S, t) + U
        Z = soft_threshold(V, t * lam)
        if lam2 is not None:
            Z *= 1 - t * lam2 / jnp.maximum(jnp.linalg.norm(Z, axis=0), t * lam2)
        Z = jnp.where(free, V, Z)
        return (Z, V - Z), None

    return lax.scan(step, state, length=steps)[0]


def until_accurate(S: Array, lam: Any, lam2: Any, exact: Any, axes: int = 2) -> tuple[Rival, int]:
    """ADMM stopped by hindsight, with the checks off the clock; and the steps that it took."""
    state, t, seconds, steps = start(S), step_size(exact), 0.0, 0
    compiled = advance.lower(state, S, lam, lam2, t, STRIDE).compile()
    error = math.inf
    while error > ACCURACY and steps < MAX_STEPS and seconds < MAX_SECONDS:
        spent, state = once(partial(compiled, state, S, lam, lam2, t))
        seconds, steps = seconds + spent, steps + STRIDE
        error = relative_error(state[0], exact, axes)
    return Rival("eigh ADMM", seconds, error, note=f"{steps} steps"), steps
