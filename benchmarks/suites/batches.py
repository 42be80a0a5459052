"""Many small fits through `batch_map`. The error is that of the worst fit."""

from functools import partial

import jax
import numpy as np
from jax import Array

import jaxggm as gg
from benchmarks import peers
from benchmarks.inputs import Inputs, chain_data, correlation
from benchmarks.measure import (
    Cases,
    Rival,
    Row,
    best,
    compiled_memory,
    reference,
    relative_error,
    reserved,
    timed,
)
from benchmarks.report import number

LAM = 0.15
ROWS = 100


def fit_one(S: Array) -> gg.Fit:
    return gg.glasso(S, LAM)


def fit_tightly(S: np.ndarray, tol: float) -> gg.Fit:
    return gg.batch_map(lambda S: gg.glasso(S, LAM, tol=tol), S)


def race(count: int, p: int) -> Row:
    S = correlation(chain_data(count, ROWS, p))
    rounded, exact = S.astype(np.float32), reference(fit_tightly, S)
    row, fits = timed(partial(gg.batch_map, fit_one, rounded))
    vmapped = jax.jit(jax.vmap(fit_one)).lower(rounded).compile()
    seconds, together = best(partial(vmapped, rounded))
    plain = Rival(
        "plain jit(vmap)",
        seconds,
        relative_error(together.precision, exact),
        note=f"{number(reserved(vmapped) / 1e6)} MB",
    )
    return row._replace(
        memory=compiled_memory(partial(gg.batch_map, fit_one), rounded),
        error=relative_error(fits.precision, exact),
        rivals=(*peers.glasso_fast(S, LAM, exact), plain),
    )


def cases(inputs: Inputs) -> Cases:
    shapes = [(2000, 15), (2000, 20), (1000, 50), (500, 100)]
    for count, p in dict.fromkeys((inputs.size(count), inputs.size(p)) for count, p in shapes):
        yield f"{count} chains, p = {p}, n = {ROWS}, lam = {LAM}", partial(race, count, p)
