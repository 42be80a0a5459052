"""Whole penalty paths. The error is that of the worst point."""

from collections.abc import Callable
from functools import partial

import numpy as np

import jaxggm as gg
from benchmarks import peers
from benchmarks.inputs import Inputs, correlation, graph_data
from benchmarks.measure import Cases, Row, compiled_memory, reference, relative_error, timed


def race(data: Callable[[], np.ndarray], lams: np.ndarray) -> Row:
    S = correlation(data())
    row, path = timed(partial(gg.glasso_path, S.astype(np.float32), lams))
    exact = reference(gg.glasso_path, S, lams)
    return row._replace(
        memory=compiled_memory(gg.glasso_path, S, lams),
        error=relative_error(path.precision, exact),
        rivals=peers.glasso_fast(S, lams, exact),
    )


def cases(inputs: Inputs) -> Cases:
    size, label = inputs.size, inputs.label
    for name, p, data, points, high, low in [
        (label("stocks"), 452, partial(inputs.table, "stocks"), 30, 0.8, 0.04),
        (label("breastcancer"), 200, partial(inputs.table, "breastcancer", 200), 20, 0.9, 0.1),
        (label("stocks"), 25, partial(inputs.table, "stocks", 25), 100, 0.7, 0.007),
        ("random graph", 200, partial(graph_data, "random", 400, size(200)), 100, 0.6, 0.05),
    ]:
        lams = np.geomspace(high, low, size(points))
        title = f"{name}, p = {size(p)}, {len(lams)} points from {high} to {low}"
        yield title, partial(race, data, lams)
