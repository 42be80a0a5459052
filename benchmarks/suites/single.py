"""Single fits on the nine problems that the solver is tuned on."""

from collections.abc import Callable
from functools import partial

import numpy as np

import jaxggm as gg
from benchmarks import peers
from benchmarks.inputs import Inputs, chain_data, correlation, graph_data
from benchmarks.measure import Cases, Row, compiled_memory, reference, relative_error, timed

SKLEARN_MAX_P = 100  # beyond this, its search for a tolerance takes minutes


def race(data: Callable[[], np.ndarray], lam: float) -> Row:
    """One fit to the correlation matrix of `data()`."""
    S = correlation(data())
    row, fit = timed(partial(gg.glasso, S.astype(np.float32), lam))
    exact = reference(gg.glasso, S, lam)
    rivals = peers.glasso_fast(S, lam, exact)
    if len(S) <= SKLEARN_MAX_P:
        rivals += peers.scikit_learn(S, lam, exact)
    return row._replace(
        memory=compiled_memory(gg.glasso, S, lam),
        error=relative_error(fit.precision, exact),
        rivals=rivals,
        note=f"{2 * int(fit.num_edges) / len(S):.0f} edges per node",
    )


def race_penalized_diagonal(data: Callable[[], np.ndarray], lam: float) -> Row:
    """The same under pyhuge's convention."""
    S = correlation(data())
    row, fit = timed(partial(gg.glasso, S.astype(np.float32), lam, penalize_diagonal=True))
    exact = reference(
        gg.glasso, S + lam * np.eye(len(S)), lam
    )  # the same problem, compiled already
    return row._replace(
        error=relative_error(fit.precision, exact), rivals=peers.pyhuge(S, lam, exact)
    )


def cases(inputs: Inputs) -> Cases:
    def real(name: str, p: int) -> tuple[str, Callable[[], np.ndarray]]:
        return f"{inputs.label(name)}, p = {inputs.size(p)}", partial(inputs.table, name, p)

    small, large, stocks = inputs.size(100), inputs.size(1000), real("stocks", 452)
    for (name, data), lams in [
        ((f"random graph, p = {small}", partial(graph_data, "random", 200, small)), [0.1]),
        (stocks, [0.4, 0.2, 0.05]),
        (real("breastcancer", 500), [0.3]),
        (real("colon", 500), [0.15]),
        ((f"chain, p = {large}", partial(chain_data, 500, large)), [0.2]),
        (
            (f"random graph, p = {large}", partial(graph_data, "random", 500, large, 6)),
            [0.15, 0.07],
        ),
    ]:
        for lam in lams:
            yield f"{name}, lam = {lam}", partial(race, data, lam)
    if peers.installed("pyhuge"):
        name, data = stocks
        for lam in (0.4, 0.2):
            case = partial(race_penalized_diagonal, data, lam)
            yield f"{name}, lam = {lam}, diagonal penalised", case
