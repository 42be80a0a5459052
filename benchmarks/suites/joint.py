"""Joint fits of several classes, by the default method and by ADMM."""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

import jaxggm as gg
from benchmarks import peers
from benchmarks.inputs import Inputs, correlation, graph_data
from benchmarks.measure import Cases, Rival, Row, compiled_memory, reference, relative_error, timed


def races(
    classes: Callable[[], Sequence[np.ndarray]], penalty: str, lam1: float, lam2: float
) -> Callable[[str], Row]:
    """A function from a method to its row. The methods share one reference and one peer's run."""

    @cache
    def prepare() -> tuple[np.ndarray, float | np.ndarray, np.ndarray, tuple[Rival, ...]]:
        S = np.stack([correlation(X) for X in classes()])
        # GGLasso never fuses the diagonal; with two classes, that is the only difference.
        strength = lam2 * (1 - np.eye(S.shape[-1])) if penalty == "fused" else lam2
        exact = reference(gg.joint_glasso, S, lam1, strength, penalty=penalty)
        return S.astype(np.float32), strength, exact, peers.gglasso(S, lam1, lam2, penalty, exact)

    def race(method: str) -> Row:
        S, strength, exact, rivals = prepare()
        estimator = partial(gg.joint_glasso, penalty=penalty, method=method)
        row, fit = timed(partial(estimator, S, lam1, strength))
        return row._replace(
            memory=compiled_memory(estimator, S, lam1, strength),
            error=relative_error(fit.precision, exact, axes=3),
            rivals=tuple(rival._replace(name=f"{rival.name} ({method})") for rival in rivals),
        )

    return race


def cases(inputs: Inputs) -> Cases:
    def labelled(name: str) -> tuple[str, Callable[[], Sequence[np.ndarray]]]:
        title = f"{inputs.label(name)} by class, K = 2, p = {inputs.size(200)}"
        return title, partial(inputs.classes, name, 200)

    def periods(K: int) -> tuple[str, Callable[[], Sequence[np.ndarray]]]:
        title = f"{inputs.label('stocks')} by period, K = {K}, p = {inputs.size(200)}"
        return title, lambda: np.array_split(inputs.table("stocks", 200), K)

    def simulated(K: int, p: int) -> tuple[str, Callable[[], Sequence[np.ndarray]]]:
        title = f"random graph, K = {K}, p = {inputs.size(p)}"
        return title, lambda: np.split(graph_data("random", 300 * K, inputs.size(p)), K)

    for penalty, (name, classes), lam1, lam2 in [
        ("group", labelled("jgl_example"), 0.15, 0.1),
        ("group", periods(5), 0.1, 0.1),
        ("group", simulated(3, 500), 0.1, 0.05),
        ("chain", simulated(10, 200), 0.1, 0.1),
        ("fused", labelled("breastcancer"), 0.2, 0.1),
    ]:
        race = races(classes, penalty, lam1, lam2)
        for method in ("auto", "admm"):
            yield f"{penalty}: {name}, lams {lam1} and {lam2}, {method}", partial(race, method)
