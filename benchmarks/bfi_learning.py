"""Learned penalties on bfi with 100 training rows, scored on all its other complete rows."""

import argparse
from pathlib import Path

import numpy as np

import jaxggm as gg
from benchmarks.inputs import Inputs

ROWS, SPLITS = 100, 10
SAME_TRAIT = np.kron(np.eye(5), np.ones((5, 5)))  # the items come five to a trait


def by_trait(b):
    return b[0] + b[1] * SAME_TRAIT


METHODS = {
    "one `lam`": {},
    "each edge": {"start": np.full((25, 25), 0.1)},
    "each edge, `validate=False`": {"start": np.full((25, 25), 0.1), "validate": False},
    '"same trait" feature': {"start": [-2.0, 0.0], "log_penalty": by_trait},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with bfi.csv")
    X = Inputs(parser.parse_args().data).table("bfi")
    X, losses = X[~np.isnan(X).any(1)], []
    for seed in range(SPLITS):
        train, test = np.split(np.random.default_rng(seed).permutation(X), [ROWS])
        splits, (S, held_out, _) = gg.learn.folds(train), gg.learn.holdout(train, test)
        for options in METHODS.values():
            learned = gg.learn.minimize(splits, **options)
            fit = gg.glasso(S[0], learned.penalty)
            losses.append((learned.loss, gg.learn.held_out_loss(fit, held_out[0])))
    reported, tested = np.reshape(losses, (SPLITS, len(METHODS), 2)).T
    print(
        "| Penalty | Reported loss | Test loss | Against one `lam` | Worst split |\n"
        + "|---" * 5
        + "|"
    )
    for name, said, real in zip(METHODS, reported, tested, strict=True):
        gap = real - tested[0]
        means = f"{said.mean():.2f} | {real.mean():.2f} | {gap.mean():+.2f}"
        print(f"| {name} | {means} | {gap.max():+.2f} |")


if __name__ == "__main__":
    main()
