"""Coverage and false discoveries of de-sparsified tests: `python -m benchmarks.calibration`."""

from functools import partial

import numpy as np

import jaxggm as gg

P, DATA_SETS = 30, 72
DISTANCE = np.abs(np.subtract.outer(range(P), range(P)))
COVARIANCE = 0.5**DISTANCE


def sample_covariance(n: int, seed: int) -> np.ndarray:
    X = np.random.default_rng(seed).standard_normal((n, P)) @ np.linalg.cholesky(COVARIANCE).T
    return np.cov(X.T, bias=True)


def analyse(refit: bool, job: tuple) -> tuple:
    tests = gg.inference.desparsify(S=job[0], n=job[1], refit=refit)
    return *tests.interval(0.95), tests.significant(0.1)


def main() -> None:
    truth, edge, absent = np.linalg.inv(COVARIANCE), DISTANCE == 1, DISTANCE > 1
    print("| n | refit | Cover non-edges | Cover edges | False discoveries | Edges found |")
    for refit in (True, False):
        analysis = partial(analyse, refit)
        for n in (25, 100, 400):
            S = np.stack([sample_covariance(n, seed) for seed in range(DATA_SETS)])
            lower, upper, found = map(np.asarray, gg.batch_map(analysis, (S, np.full(len(S), n))))
            covered = (lower < truth) & (truth < upper)
            false = found[:, absent].sum(1) / np.maximum(found.sum((1, 2)), 1)
            print(
                f"| {n} | {refit} | {covered[:, absent].mean():.3f} | {covered[:, edge].mean():.3f}"
                f" | {false.mean():.3f} | {found[:, edge].mean():.2f} |"
            )


if __name__ == "__main__":
    main()
