"""Size and power of `deviance_test` and `compare` on each kind of data in the false-edge table.

`python -m benchmarks.size_and_power` prints the table in docs/false_edges.md. The latent variables
are a chain. For the power of `deviance_test`, they have one more edge. For that of `compare`, the
second group lacks one edge. The first group is always smaller, and has higher latent means.
"""

import argparse
from collections.abc import Callable
from functools import partial

import jax
import numpy as np

import jaxggm as gg
from benchmarks.false_edges import KINDS, STRENGTH

LEVEL = 0.05
PERMUTATION_COUNT = 19  # the fewest that give a test at exactly that level
EXTRA_EDGE = 2, 6, -0.25  # two variables, and their new partial correlation
REMOVED_EDGE = 2, 3, 0.0
FIRST_GROUP_FRACTION = 0.5  # its rows, over those of the second group
FIRST_GROUP_SHIFT = 0.7  # of its latent means, which moves the thresholds of items
LAM = 0.1


def draw_table(
    kind: str,
    rng: np.random.Generator,
    change: tuple[int, int, float] | None = None,
    fraction: float = 1,
    shift: float = 0,
) -> np.ndarray:
    """Draw a `fraction` of the rows of a kind of data, with `shift` added to the latent means."""
    n, p, spoil, _, is_series, _ = KINDS[kind]
    T = np.linalg.inv(STRENGTH ** np.abs(np.subtract.outer(range(p), range(p))))
    if change:
        i, j, partial_correlation = change
        T[i, j] = T[j, i] = -partial_correlation * T[i, i]
    Z = rng.standard_normal((n, p)) @ np.linalg.cholesky(np.linalg.inv(T)).T
    if is_series:
        return spoil(Z, rng)[: int(fraction * n)] + shift
    return spoil(Z + shift, rng)[np.sort(rng.permutation(n)[: int(fraction * n)])]


def run_deviance_test(kind: str, has_extra_edge: bool, rng: np.random.Generator) -> float:
    """Return the p-value of the chain."""
    p, options = KINDS[kind].p, KINDS[kind].options
    chain = np.abs(np.subtract.outer(range(p), range(p))) == 1
    draw_chain = KINDS[kind].draw_chain
    if draw_chain and not has_extra_edge:
        X = draw_chain(KINDS[kind].n, p, rng)
    else:
        X = draw_table(kind, rng, EXTRA_EDGE if has_extra_edge else None)
    return float(gg.inference.deviance_test(X, chain, **options).p_value)


def fit_lasso(X: np.ndarray, correlation: str = "pearson", missing: str = "raise") -> gg.Fit:
    return gg.glasso(gg.correlation(X, method=correlation, missing=missing), LAM)


def run_compare(kind: str, lacks_edge: bool, rng: np.random.Generator) -> tuple[float, float]:
    """Return the p-values of structure and of strength."""
    first = draw_table(kind, rng, fraction=FIRST_GROUP_FRACTION, shift=FIRST_GROUP_SHIFT)
    second = draw_table(kind, rng, REMOVED_EDGE if lacks_edge else None)
    labels = np.repeat([0, 1], [len(first), len(second)])
    result = gg.inference.compare(
        np.vstack([first, second]),
        labels,
        fit_lasso,
        num_resamples=PERMUTATION_COUNT,
        key=jax.random.key(rng.integers(2**31)),
        **KINDS[kind].options,
    )
    return result.p_structure, result.p_strength


def compute_rejection_rates(
    run_test: Callable[[np.random.Generator], float | tuple[float, ...]], table_count: int
) -> np.ndarray:
    """Return how often each p-value is at most `LEVEL`, over the tables that are not refused."""
    p_values = []
    for seed in range(table_count):
        try:
            p_values.append(np.atleast_1d(run_test(np.random.default_rng(seed))))
        except (gg.ConvergenceError, ValueError):
            continue
    if 2 * len(p_values) < table_count:
        return np.array([np.nan])
    return np.mean(np.array(p_values) <= LEVEL, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"any of: {', '.join(KINDS)}")
    parser.add_argument("--tables", type=int, default=80, help="for a size; a power gets half")
    arguments = parser.parse_args()
    print("| Data | `deviance_test`: size | power | `compare`: size | power |")
    print("|---" * 5 + "|")
    for kind in arguments.kinds or KINDS:
        rates = (
            compute_rejection_rates(partial(run_test, kind, is_false), arguments.tables // divisor)
            for run_test in (run_deviance_test, run_compare)
            for is_false, divisor in ((False, 1), (True, 2))
        )
        cells = (", ".join(f"{rate:.0%}" for rate in cell) for cell in rates)
        print(f"| {kind} | {' | '.join(cells).replace('nan%', 'refused')} |", flush=True)
        jax.clear_caches()  # too many live executables would exhaust the memory maps


if __name__ == "__main__":
    main()
