"""How well each way of choosing recovers a known graph: the tables in docs/selection.md."""

from functools import partial

import jax
import numpy as np

import jaxggm as gg

REPLICATES = 128
METHODS = {
    "EBIC": {},
    "EBIC, `prune=False`": {"prune": False},
    "EBIC, `refit=False`": {"refit": False},
    "BIC, `prune=False`": {"criterion": "bic", "prune": False},
    "AIC, `prune=False`": {"criterion": "aic", "prune": False},
    "cross-validation": {"criterion": "cv"},
    "StARS": {"criterion": "stars"},
}
WIDE_METHODS = {
    "the empty graph": None,
    "EBIC": {},
    "EBIC, `effective_n=False`": {"effective_n": False},
    "cross-validation": {"criterion": "cv"},
}
KINDS = ["band", "random", "hub", "scale_free"]
LAMS = np.linspace(0.02, 0.65, 18)


def f1_of(options: dict, task: tuple) -> jax.Array:
    X, truth = task
    return gg.simulate.f1(gg.select(X, lams=LAMS, **options).fit, truth)


def wide_scores(options: dict | None, task: tuple) -> tuple:
    X, truth = task
    fit = gg.as_fit(jax.numpy.diag(1 / X.var(0))) if options is None else gg.select(X, **options)
    return gg.simulate.f1(fit, truth), gg.simulate.kl_loss(fit, truth)


def wide() -> None:
    graph_keys, data_keys = jax.random.split(jax.random.key(0), (2, REPLICATES))
    truths = [jax.vmap(partial(gg.simulate.precision, p=50, kind=k))(graph_keys) for k in KINDS]
    tasks = [(jax.vmap(partial(gg.simulate.sample, n=40))(data_keys, T), T) for T in truths]
    print("| Method |", " | ".join(KINDS), "|\n" + "|---" * (len(KINDS) + 1) + "|")
    for name, options in WIDE_METHODS.items():
        score = partial(wide_scores, options)
        means = (np.mean(np.array(gg.batch_map(score, task)), 1) for task in tasks)
        print(
            f"| {name} |", " | ".join("{:.2f}, {:.2f}".format(*m) for m in means), "|", flush=True
        )


def tall() -> None:
    graph_keys, data_keys = jax.random.split(jax.random.key(0), (2, REPLICATES))
    chain = np.linalg.inv(0.6 ** np.abs(np.subtract.outer(np.arange(8), np.arange(8)))).round(6)
    truths = [np.tile(chain, (REPLICATES, 1, 1))]
    truths += [jax.vmap(partial(gg.simulate.precision, p=20, kind=k))(graph_keys) for k in KINDS]
    tasks = [
        (jax.vmap(partial(gg.simulate.sample, n=n))(data_keys, truth), truth)
        for truth, n in zip(truths, [120] + [300] * len(KINDS), strict=True)
    ]
    print("| Method | Chain found |", " | ".join(KINDS), "|\n" + "|---" * (len(KINDS) + 2) + "|")
    for name, options in METHODS.items():
        score = partial(f1_of, options)
        exact, *others = (np.asarray(gg.batch_map(score, task)) for task in tasks)
        means = " | ".join(f"{f1.mean():.2f}" for f1 in others)
        print(f"| {name} | {(exact == 1).mean():.0%} | {means} |", flush=True)


if __name__ == "__main__":
    tall()
    print()
    wide()
