"""Four problems sized for an accelerator, beside plain ADMM and the device's rate of products."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jaxggm as gg
from benchmarks import plain_admm
from benchmarks.counts import counted
from benchmarks.inputs import Inputs, chain_data, correlation, graph_data
from benchmarks.measure import Cases, Rival, Row, compiled_memory, reference, relative_error, timed
from benchmarks.report import number
from benchmarks.suites.batches import LAM, ROWS, fit_one, fit_tightly

PATH_STRIDE = 10  # ADMM solves every tenth point of the path, side by side
ADMM_FITS = 500  # and this many fits of the batch
COUNTED_FITS = 20


@cache
def product_rate(p: int) -> float:
    """Operations per second in one large float32 product at full precision."""
    A = jnp.ones((p, p), np.float32)
    row, _ = timed(partial(jax.jit(partial(jnp.matmul, precision=lax.Precision.HIGHEST)), A, A))
    return 2 * p**3 / row.seconds


def operations(function: Callable[..., Any], S: Array) -> float:
    """The operations in the dense products of `function(S)`."""
    p = S.shape[-1]
    return 2 * p**3 * counted(function, p)(S)[1].products


def scaled(rival: Rival, timed_count: int, count: int) -> Rival:
    note = f"{rival.note}, scaled from {timed_count} of {count}"
    return rival._replace(seconds=rival.seconds * count / timed_count, note=note)


def with_share(row: Row, work: float, inputs: Inputs) -> Row:
    rate = product_rate(inputs.size(8192, 256))
    share = f"{work / row.seconds / rate:.1%} of {number(rate / 1e12)} TFLOP/s"
    return row._replace(note=f"dense products at {share}")


def path(inputs: Inputs, p: int, points: int) -> Row:
    S, lams = correlation(graph_data("random", 500, p, 6)), np.geomspace(0.6, 0.07, points)
    rounded, exact = jnp.asarray(S, np.float32), reference(gg.glasso_path, S, lams)
    row, fits = timed(partial(gg.glasso_path, rounded, lams))
    some = jnp.asarray(lams[::PATH_STRIDE, None, None], np.float32)
    copies = jnp.broadcast_to(rounded, (len(some), p, p))
    admm, _ = plain_admm.until_accurate(copies, some, None, exact[::PATH_STRIDE])
    row = row._replace(
        memory=compiled_memory(gg.glasso_path, rounded, lams),
        error=relative_error(fits.precision, exact),
        rivals=(scaled(admm, len(some), points),),
    )
    return with_share(
        row, operations(partial(gg.glasso_path, lams=lams, batch_size=1), rounded), inputs
    )


def one_fit(inputs: Inputs, estimator: Callable[..., gg.Fit], S: np.ndarray, *lams: float) -> Row:
    rounded, exact = jnp.asarray(S, np.float32), reference(estimator, S, *lams)
    call, lam2 = partial(estimator, rounded, *lams), lams[1] if len(lams) > 1 else None
    row, fit = timed(call)
    row = row._replace(
        memory=compiled_memory(estimator, rounded, *lams),
        error=relative_error(fit.precision, exact, S.ndim),
        rivals=(plain_admm.until_accurate(rounded, lams[0], lam2, exact, S.ndim)[0],),
    )
    return with_share(row, operations(lambda S: estimator(S, *lams), rounded), inputs)


def sparse(inputs: Inputs, p: int) -> Row:
    return one_fit(inputs, gg.glasso, correlation(chain_data(1000, p)), 0.2)


def joint(inputs: Inputs, K: int, p: int) -> Row:
    S = correlation(graph_data("random", 500 * K, p, 6).reshape(K, -1, p))
    return one_fit(inputs, partial(gg.joint_glasso, penalty="group"), S, 0.1, 0.05)


def batch(inputs: Inputs, count: int, p: int) -> Row:
    S = correlation(chain_data(count, ROWS, p))
    rounded, exact = jnp.asarray(S, np.float32), reference(fit_tightly, S)
    row, fits = timed(partial(gg.batch_map, fit_one, rounded))
    admm, _ = plain_admm.until_accurate(rounded[:ADMM_FITS], LAM, None, exact[:ADMM_FITS])
    row = row._replace(
        memory=compiled_memory(partial(gg.batch_map, fit_one), rounded),
        error=relative_error(fits.precision, exact),
        rivals=(scaled(admm, min(count, ADMM_FITS), count),),
    )
    some = rounded[:COUNTED_FITS]
    work = operations(partial(gg.batch_map, fit_one, batch_size=1), some)
    return with_share(row, work * count / len(some), inputs)


def cases(inputs: Inputs) -> Cases:
    p, points, huge, small = (inputs.size(n) for n in (1000, 100, 10_000, 50))
    count = inputs.size(10_000)
    yield f"path of {points} points, p = {p}", partial(path, inputs, p, points)
    yield f"connected chain, p = {huge:,}", partial(sparse, inputs, huge)
    yield f"{count:,} fits, p = {small}", partial(batch, inputs, count, small)
    yield f"group penalty, K = 5, p = {p}", partial(joint, inputs, 5, p)
