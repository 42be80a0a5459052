"""Hold fits of random solvable problems against exact answers: `python -m benchmarks.certificate`.

The problems are those of `tests/test_certificate.py`, where `problem(estimator, seed)` rebuilds
any that the table lists. The exit status is 1 if it lists any.
"""

import argparse
import sys
from pathlib import Path

import jax

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from problems import ESTIMATORS, FAULTS, judge

SEEDS_SHOWN = 4  # for each kind of fault


def summarise(estimator: str, count: int, traced: bool) -> bool:
    """Print the estimator's row, and say whether it is free of faults."""
    verdicts = [judge(estimator, seed, traced) for seed in range(count)]
    seeds = {f: [seed for seed, v in enumerate(verdicts) if f in v.faults] for f in FAULTS}
    first = "; ".join(f"{f} {found[:SEEDS_SHOWN]}" for f, found in seeds.items() if found)
    worst = max(verdict.ratio for verdict in verdicts)
    cells = estimator, count, *map(len, seeds.values()), f"{worst:.3g}", first
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    return not first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("estimators", nargs="*", help=f"any of {', '.join(ESTIMATORS)}")
    parser.add_argument("--count", type=int, default=2000, help="problems for each estimator")
    parser.add_argument("--float64", action="store_true")
    parser.add_argument("--traced", action="store_true", help="under jit, where some must fail")
    arguments = parser.parse_args()
    if unknown := set(arguments.estimators) - set(ESTIMATORS):
        parser.error(f"unknown estimators {sorted(unknown)}; choose from {list(ESTIMATORS)}")
    if arguments.count < 1:
        parser.error("--count must be at least 1")
    jax.config.update("jax_enable_x64", arguments.float64)
    columns = "estimator", "problems", *FAULTS, "worst true / claimed", "first seeds"
    print("|", " | ".join(columns).capitalize(), "|\n" + "| --- " * len(columns) + "|")
    clean = True
    for estimator in arguments.estimators or ESTIMATORS:
        clean &= summarise(estimator, arguments.count, arguments.traced)
        jax.clear_caches()  # too many live executables would exhaust the memory maps
    sys.exit(not clean)


if __name__ == "__main__":
    main()
