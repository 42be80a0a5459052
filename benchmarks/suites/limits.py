"""Compile time, overhead, the price of float64, and the largest problems."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxggm as gg
from benchmarks.inputs import Inputs, chain_data, correlation
from benchmarks.measure import ACCURACY, Cases, Rival, Row, in_fresh_process, once, timed

LAM = 0.2
ROWS = 500
LANES = 4


def chain(p: int) -> np.ndarray:
    return correlation(chain_data(ROWS, p).astype(np.float32))


def time_eager_call(p: int) -> Row:
    return timed(partial(gg.glasso, chain(p), LAM))[0]


def screened(p: int, largest: int) -> Row:
    """Independent chains of many sizes, shuffled."""
    rng = np.random.default_rng(0)
    ends = np.cumsum(rng.integers(1, largest + 1, p))
    S, block = np.zeros((p, p), np.float32), chain(largest)
    components = np.split(rng.permutation(p), ends[ends < p])
    for members in components:
        S[np.ix_(members, members)] = block[: len(members), : len(members)]
    return timed(partial(gg.glasso, S, LAM))[0]._replace(note=f"{len(components)} components")


def compile_chain(K: int, p: int) -> Row:
    estimator = jax.jit(partial(gg.joint_glasso, penalty="chain"))
    S = jax.ShapeDtypeStruct((K, p, p), np.float32)
    seconds, _ = once(lambda: estimator.lower(S, LAM, LAM).compile())
    return Row(first=seconds, note="tracing and compiling only")


def double_precision(inputs: Inputs) -> Row:
    S = correlation(inputs.table("stocks"))
    row, _ = timed(partial(gg.glasso, S.astype(np.float32), LAM, tol=ACCURACY))
    with jax.enable_x64(True):
        double, _ = timed(partial(gg.glasso, S, LAM, tol=ACCURACY))
    return row._replace(rivals=(Rival("float64", double.seconds, tol=ACCURACY),))


def interface(name: str, p: int) -> Row:
    S = chain(p)
    call: Callable[[], Any]
    if name == "DataFrame":
        import pandas as pd

        call = partial(gg.glasso, pd.DataFrame(S).add_prefix("x").add_prefix("x", axis=0), LAM)
    elif name == "jit":
        call = partial(jax.jit(gg.glasso), jnp.asarray(S), LAM)
    elif name == "jit(grad)":
        gradient = jax.grad(lambda S, lam: jnp.sum(gg.glasso(S, lam).precision ** 2), 1)
        call = partial(jax.jit(gradient), jnp.asarray(S), LAM)
    else:
        call = partial(
            jax.jit(jax.vmap(gg.glasso, (None, 0))), jnp.asarray(S), jnp.full(LANES, LAM)
        )
    return timed(call)[0]


def cases(inputs: Inputs) -> Cases:
    size = inputs.size
    yield f"fresh process, p = {size(200)}", partial(in_fresh_process, time_eager_call, size(200))
    yield (
        f"connected chain, p = {size(5000)}",
        partial(in_fresh_process, time_eager_call, size(5000)),
    )
    p, largest = size(10_000, 100), size(200)
    case = partial(in_fresh_process, screened, p, largest)
    yield f"screened, p = {p:,}, components of at most {largest}", case
    case = partial(in_fresh_process, compile_chain, size(50), size(100))
    yield f"chain penalty, K = {size(50)}, p = {size(100)}", case
    case = partial(double_precision, inputs)
    yield f"float32 and float64 at equal tol: {inputs.label('stocks')}, lam = {LAM}", case
    for p in dict.fromkeys([10, size(500, 10)]):
        yield f"eager call, p = {p}", partial(time_eager_call, p)
        for name in ("DataFrame", "jit", f"jit(vmap) of {LANES}", "jit(grad)"):
            yield f"{name}, p = {p}", partial(interface, name, p)
