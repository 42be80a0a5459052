"""Very wide tables through `jaxggm.sparse`, each in a fresh process, compile included."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import jaxggm as gg
from benchmarks.inputs import Inputs
from benchmarks.measure import Cases, Row, in_fresh_process, once

ROWS = 250


def chains(p: int, length: int) -> np.ndarray:
    """Chains with correlation 0.6, whose variables are shuffled among each other's."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((length, p // length, ROWS), np.float32)
    for j in range(1, length):
        X[j] = 0.6 * X[j - 1] + 0.8 * X[j]
    return X.reshape(-1, ROWS)[rng.permutation(p // length * length)].T


def measured(fit: Callable[[np.ndarray], Any], p: int, length: int) -> Row:
    seconds, found = once(partial(fit, chains(p, length)))
    note = f"{found.num_edges:,} edges at lam {found.lam:.2f}, error at most {found.error:.0e}"
    return Row(first=seconds, note=note)


def cases(inputs: Inputs) -> Cases:
    fit = partial(gg.sparse.glasso, lam=0.42)
    for p, length, name, task in [
        (100_000, 1000, "one fit", fit),
        (20_000, 20_000, "connected", partial(gg.sparse.glasso, lam=0.35)),
        (20_000, 200, "by EBIC", partial(gg.sparse.select, max_component=1000)),
    ]:
        p, length = inputs.size(p, 24), inputs.size(length)
        title = f"{p:,} variables in chains of {length:,}, {name}"
        yield title, partial(in_fresh_process, measured, task, p, length)
