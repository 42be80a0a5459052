"""The cases of the gpu suite with no GPU: their work is counted, and they compile for an H100."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxggm as gg
from benchmarks import h100
from benchmarks.counts import Counts, counted
from benchmarks.inputs import Inputs, chain_data, correlation, graph_data
from benchmarks.measure import Cases, Row, once

PATH_LANES, BATCH_LANES = 15, 3584  # what an H100 takes at once
COUNTED_P, COUNTED_FITS = 200, 256  # small enough for a CPU to run


def path(S: Any) -> gg.Fit:
    return gg.glasso_path(S, np.geomspace(0.6, 0.07, 100), batch_size=PATH_LANES)


def described(counts: Counts, matrices: int = 1) -> str:
    work = (
        f"{counts.products / matrices:,.0f} products, {counts.coarse / counts.products:.0%} coarse"
    )
    return f"{work}, {counts.waits:,.0f} waits" + f", {counts.eigh:.0f} eigh" * bool(counts.eigh)


def target(
    function: Callable[..., gg.Fit], S: np.ndarray, full: tuple[int, ...], lanes: int = 1
) -> Row:
    fit, counts = counted(function, S.shape[-1])(S)
    if not fit.converged.all():
        raise RuntimeError("A counted fit did not converge.")
    seconds, program = once(partial(h100.compiled, function, full))
    compiled = f"{program.copies} copies, scratch {program.scratch / lanes:.1f}"
    return Row(first=seconds, note=f"{described(counts, S[..., 0, 0].size)}; {compiled}")


def singular_lane(p: int) -> Row:
    S, lams = correlation(chain_data(32, 100, p)), np.full(32, 0.2)
    batch, alone = counted(jax.vmap(gg.glasso), p), counted(gg.glasso, p)
    seconds, (_, clean) = once(partial(batch, S, lams))
    S[0], lams[0] = correlation(chain_data(p // 5, p)), 0
    parts = {"batch": batch(S, lams)[1], "clean": clean, "alone": alone(S[0], 0.0)[1]}
    return Row(first=seconds, note="; ".join(f"{k}: {described(c)}" for k, c in parts.items()))


def cases(inputs: Inputs) -> Cases:
    p, large, huge, small = (inputs.size(n) for n in (COUNTED_P, 1000, 10_000, 50))
    fit, joint = (
        partial(gg.glasso, lam=0.2),
        partial(gg.joint_glasso, lam1=0.1, lam2=0.05, penalty="group"),
    )
    S = correlation(graph_data("random", 500, p, 6))
    yield f"path of 100 points, p = {large}", partial(target, path, S, (large, large), PATH_LANES)
    S = correlation(chain_data(1000, p))
    yield f"connected chain, p = {huge:,}", partial(target, fit, S, (huge, huge))
    S, full = correlation(chain_data(COUNTED_FITS, 100, small)), (BATCH_LANES, small, small)
    yield f"each fit of a batch, p = {small}", partial(target, jax.vmap(fit), S, full)
    S = correlation(graph_data("random", 2500, p, 6).reshape(5, -1, p))
    yield (
        f"each class of a group fit, K = 5, p = {large}",
        partial(target, joint, S, (5, large, large)),
    )
    yield f"one singular lane of 32, p = {small}", partial(singular_lane, small)
