"""The value and gradient of a held-out loss, with respect to a penalty on every pair."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxggm as gg
from benchmarks import plain_admm
from benchmarks.inputs import Inputs, chain_data, correlation
from benchmarks.measure import (
    REFERENCE_TOL,
    Cases,
    Rival,
    Row,
    best,
    in_fresh_process,
    once,
    reference,
    relative_error,
    reserved,
)
from benchmarks.report import number

LAM = 0.2


def split(X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The penalties, and the correlations of a training and a held-out half of the rows."""
    return np.full((X.shape[1],) * 2, LAM), correlation(X[::2]), correlation(X[1::2])


def loss(lam: Array, S: Array, held_out: Array, tol: float | None = None) -> Array:
    return -gg.log_likelihood(gg.glasso(S, lam, tol=tol).precision, held_out, 1)


def measured(function: Callable[..., Array], *args: np.ndarray) -> tuple[Row, Any]:
    """Times and reserved memory of `jit(function)` in float32, and its result."""
    args = tuple(jnp.asarray(arg, np.float32) for arg in args)
    compiling, compiled = once(lambda: jax.jit(function).lower(*args).compile())
    seconds, result = best(partial(compiled, *args))
    return Row(seconds, compiling + seconds, reserved(compiled)), result


def as_rival(name: str, row: Row, error: float | None = None) -> Rival:
    return Rival(name, row.seconds, error, note=f"{number(row.memory / 1e6)} MB")


def against_fit(data: Callable[[], np.ndarray]) -> Row:
    args = lam, S, _ = split(data())
    row, _ = measured(jax.value_and_grad(loss), *args)
    alone, _ = measured(gg.glasso, S, lam)
    note = f"{number(row.seconds / alone.seconds)} times the fit"
    return row._replace(rivals=(as_rival("fit alone", alone),), note=note)


def against_unrolling(inputs: Inputs, p: int) -> Row:
    """The errors are the gradients', and ADMM takes the steps that make its fit accurate."""
    args = lam, S, _ = split(inputs.table("stocks", p))
    with jax.enable_x64(True):
        exact = np.asarray(jax.jit(jax.grad(partial(loss, tol=REFERENCE_TOL)))(*args))
    precision = reference(gg.glasso, S, lam)
    _, steps = plain_admm.until_accurate(jnp.asarray(S), LAM, None, precision)
    t = plain_admm.step_size(precision)

    def unrolled(lam: Array, S: Array, held_out: Array) -> Array:
        T, _ = plain_admm.advance(plain_admm.start(S), S, lam, None, t, steps)
        return -gg.log_likelihood(T, held_out, 1)

    def error_of(gradient: Array) -> float:
        return relative_error(gradient + gradient.T, exact + exact.T)

    row, (_, ours) = measured(jax.value_and_grad(loss), *args)
    other, (_, theirs) = measured(jax.value_and_grad(unrolled), *args)
    rival = as_rival("unrolled ADMM", other, error_of(theirs))
    return row._replace(error=error_of(ours), rivals=(rival,), note=f"ADMM takes {steps} steps")


def large(p: int) -> Row:
    row, (_, gradient) = measured(jax.value_and_grad(loss), *split(chain_data(1000, p)))
    if not np.isfinite(gradient).all():
        raise RuntimeError("The gradient is not finite.")
    return row._replace(
        note=f"memory of the whole process; XLA reserves {number(row.memory / 1e6)} MB"
    )


def cases(inputs: Inputs) -> Cases:
    stocks, size = inputs.label("stocks"), inputs.size
    yield (
        f"{stocks}, p = {size(452)}, lam = {LAM}",
        partial(against_fit, partial(inputs.table, "stocks")),
    )
    yield (
        f"chain, p = {size(1000)}, lam = {LAM}",
        partial(against_fit, partial(chain_data, 1000, size(1000))),
    )
    yield f"{stocks}, first {size(200)}, lam = {LAM}", partial(against_unrolling, inputs, 200)
    yield f"chain, p = {size(2000)}, lam = {LAM}", partial(in_fresh_process, large, size(2000))
