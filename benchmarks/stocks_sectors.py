"""Does a penalty that knows the sectors predict later stock returns better than one lam?

The days are split in order into training (60%), validation (20%) and test (20%). Both penalties
are fitted on the first and tuned on the second. Run `python -m benchmarks.stocks_sectors`.
"""

import argparse
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import jaxggm as gg
from benchmarks.inputs import Inputs

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
CLIP = 0.25  # stock splits are not adjusted for; three for two is a log return of -0.4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of real data")
    parser.add_argument("--stocks", type=int, help="use only the first so many stocks")
    parser.add_argument("--steps", type=int, default=12, help="steps for each penalty")
    args = parser.parse_args()
    inputs, info = Inputs(args.data), args.data / "stocks_info.csv"
    if not (inputs.has("stocks") and info.exists()):
        parser.error(f"{args.data} must hold stocks.csv.gz and stocks_info.csv")

    X = inputs.table("stocks", args.stocks)
    X = np.where(np.abs(X) > CLIP, 0, X)
    sectors = np.loadtxt(info, str, delimiter=",", skiprows=1, usecols=1)[: X.shape[1]]
    names, sector = np.unique(sectors, return_inverse=True)
    train, validation, test = np.split(X, [int(0.6 * len(X)), int(0.8 * len(X))])
    splits = gg.learn.holdout(train, validation)
    tested = gg.learn.holdout(train, test).held_out[0]

    def log_penalty(params):
        same = sector[:, None] == sector
        return jnp.where(same, params["within"][sector], params["between"])

    single = gg.learn.minimize(splits, 0.07, steps=args.steps, progress=True)
    level = np.log(single.penalty)
    start = {"between": level, "within": np.full(len(names), level)}
    aware = gg.learn.minimize(
        splits, start, log_penalty=log_penalty, validate=False, steps=args.steps, progress=True
    )

    print(f"{X.shape[1]} stocks; {len(train)}, {len(validation)} and {len(test)} days")
    print("Log-likelihood per day, of returns standardised as in training:\n")
    print("| Penalty | Edges | Validation | Test |\n|---|---|---|---|")
    for label, learned in {"best single lam": single, "by sector": aware}.items():
        fit = learned.fits[0]
        score = gg.log_likelihood(fit.precision, tested, 1)
        print(f"| {label} | {fit.num_edges} | {-learned.loss:.2f} | {score:.2f} |")
    print(
        f"\nSingle lam {single.penalty:.4f}; between sectors {np.exp(aware.params['between']):.4f}"
    )
    for name, lam in zip(names, np.exp(aware.params["within"]), strict=True):
        print(f"  within {name}: {lam:.4f}")


if __name__ == "__main__":
    main()
