"""False and missed edges of every method on awkward data: the table in docs/false_edges.md.

`python -m benchmarks.false_edges` prints it. Each kind of data is made from independent Gaussian
columns, and from a chain. The tests run a small part.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr

import jaxggm as gg

STRENGTH, PERSISTENCE = 0.6, 0.8  # the correlation of neighbouring variables, and of rows
RARE_FRACTION = 0.03


class Kind(NamedTuple):
    """A shape, how the Gaussian rows are spoilt, and what a user would say about the result.

    If spoiling a Gaussian chain would leave no chain, `draw_chain` draws one directly.
    """

    n: int
    p: int
    spoil: Callable[[np.ndarray, np.random.Generator], np.ndarray] = lambda Z, rng: Z
    options: dict[str, Any] = {}  # noqa: RUF012
    is_series: bool = False
    draw_chain: Callable[[int, int, np.random.Generator], np.ndarray] | None = None


def uneven_gaps(Z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    Z[:-100, [4, -1]] = np.nan
    return Z


def compositional(Z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shares = np.exp(Z + np.linspace(0, 3, Z.shape[1]))
    return rng.multinomial(rng.integers(200, 2000, len(Z)), shares / shares.sum(1, keepdims=True))


def series(Z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return lfilter([1], [1, -PERSISTENCE], Z, axis=0)


def mixed(Z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(np.arange(Z.shape[1]) % 2, Z, Z > 0.84)


def mix_rare_and_skewed(Z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(np.arange(Z.shape[1]) % 2, np.exp(2 * Z), Z > 1.6)


def draw_rare_chain(row_count: int, column_count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw items of which each copies the last in half of the rows: a Markov chain."""
    items = rng.random((row_count, column_count)) < RARE_FRACTION
    for j in range(1, column_count):
        items[:, j] = np.where(rng.random(row_count) < 0.5, items[:, j - 1], items[:, j])
    return 1.0 * items


POLYCHORIC = {"correlation": "polychoric"}
KINDS = {
    "clean": Kind(300, 10),
    "uneven gaps": Kind(1000, 10, uneven_gaps, {"missing": "pairwise"}),
    "rare items": Kind(2000, 10, lambda Z, rng: 1.0 * (Z > 1.645), POLYCHORIC),
    "rare items with true edges": Kind(
        500, 10, lambda Z, rng: 1.0 * (ndtr(-Z) < RARE_FRACTION), draw_chain=draw_rare_chain
    ),
    "skewed items": Kind(1000, 10, lambda Z, rng: np.digitize(Z, (0.8, 1.4, 2)), POLYCHORIC),
    "items and measurements": Kind(1000, 10, mixed, {"correlation": "auto"}),
    "rare items and skewed measurements": Kind(
        1000, 10, mix_rare_and_skewed, {"correlation": "auto"}
    ),
    "skewed counts": Kind(300, 20, lambda Z, rng: rng.poisson(np.exp(1 + 1.5 * Z))),
    "compositional counts": Kind(300, 20, compositional, {"correlation": "clr"}),
    "few rows": Kind(12, 10),
    "time series": Kind(500, 10, series, is_series=True),
    "sorted rows": Kind(300, 10, lambda Z, rng: Z[np.argsort(Z.sum(1))]),
}
BINARY_KINDS = "clean", "uneven gaps", "few rows", "time series"


def table(kind: str, chain: bool, seed: int) -> np.ndarray:
    n, p, spoil, *_, draw_chain = KINDS[kind]
    rng = np.random.default_rng([seed, chain])
    if chain and draw_chain:
        return draw_chain(n, p, rng)
    covariance = (STRENGTH * chain) ** np.abs(np.subtract.outer(range(p), range(p)))
    return spoil(rng.standard_normal((n, p)) @ np.linalg.cholesky(covariance).T, rng)


def binary_table(kind: str, chain: bool, seed: int) -> np.ndarray:
    """Cutting a Gaussian chain gives no binary chain. Here each bit copies the last, or flips."""
    n, p, spoil, options, is_series, _ = KINDS[kind]
    rng = np.random.default_rng([seed, chain])
    Z = rng.standard_normal((n, p))
    Z = spoil(Z, rng) if is_series else Z
    bits = (np.quantile(Z, 0.8, 0) < Z).cumsum(1) % 2 if chain else Z > 0
    return spoil(1.0 * bits, rng) if "missing" in options else bits


def joint(X: np.ndarray, **options: Any) -> Any:
    """The classes are alternate stretches of rows, so that each has its share of any gaps."""
    return gg.select_joint(X, np.arange(len(X)) // min(50, len(X) // 2) % 2, **options)


def nodewise(X: np.ndarray, correlation: str = "pearson", **options: Any) -> Any:
    """Each column has the kind that its values suggest."""
    if correlation == "clr":
        return None
    kinds = ["binary" if len(set(x)) == 2 else "continuous" for x in X.T]
    counts = X.dtype.kind == "i" and correlation == "pearson"
    return gg.neighborhood(X, kinds="count" if counts else kinds, **options)


METHODS: dict[str, Callable[..., Any]] = {
    "select": gg.select,
    "select_joint": joint,
    "neighborhood": nodewise,
    "ising.fit": partial(gg.ising.fit, match_means=False),
    "stepwise": lambda X, **options: gg.inference.stepwise(X, criterion="ebic", **options),
    "desparsify": gg.inference.desparsify,
}


def mistakes(method: str, kind: str, chain: bool, seeds: range, effective_n: bool = True) -> Any:
    """Mean false and missed edges over the tables that the method answers, and their number."""
    counts, draw = [], binary_table if method == "ising.fit" else table
    for seed in seeds if draw is table or kind in BINARY_KINDS else ():
        try:
            found = METHODS[method](draw(kind, chain, seed), **_options(kind, effective_n))
        except (gg.ConvergenceError, ValueError):
            continue
        if found is not None:
            A = np.asarray(found.adjacency).reshape(-1, *found.adjacency.shape[-2:])
            missed = (~A.diagonal(1, 1, 2)).sum() if chain else 0
            counts.append(np.array([np.triu(A, 1 + chain).sum(), missed]) / len(A))
    return (*np.mean(counts, 0), len(counts)) if counts else (np.nan, np.nan, 0)


def _options(kind: str, effective_n: bool) -> dict[str, Any]:
    return KINDS[kind].options | {"effective_n": effective_n}


def _row(kind: str, method: str, seeds: range) -> list[str]:
    rules = True, False
    null, chain = (
        [mistakes(method, kind, c, seeds, rule) for rule in rules] for c in (False, True)
    )
    pairs = [(found[0][k], found[1][k]) for found, k in ((null, 0), (chain, 0), (chain, 1))]
    refused = [2 * len(seeds) - a[2] - b[2] for a, b in zip(null, chain, strict=True)]
    cells = [f"{ours:.1f} ({theirs:.1f})" for ours, theirs in pairs]
    return [*cells, "{} ({})".format(*refused) if any(refused) else ""] if null[0][2] else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"any of: {', '.join(KINDS)}")
    parser.add_argument("--tables", type=int, default=10, help="for each cell")
    arguments = parser.parse_args()
    print("| Data | Method | False, no graph | False, chain | Missed, chain | Refused |")
    print("|---" * 6 + "|")
    for kind in arguments.kinds or KINDS:
        title = f"{kind}, {KINDS[kind].n} x {KINDS[kind].p}"
        for method in METHODS:
            if cells := _row(kind, method, range(arguments.tables)):
                print(f"| {title} | `{method}` | {' | '.join(cells)} |", flush=True)
                title = ""
        jax.clear_caches()  # too many live executables would exhaust the memory maps


if __name__ == "__main__":
    main()
