"""Simulation studies: sample, fit, select and score, for many replicates."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

import jaxggm as gg
from benchmarks import peers
from benchmarks.inputs import Inputs
from benchmarks.measure import Cases, Rival, Row, best, in_fresh_process, once, peak_memory, timed
from benchmarks.report import number

ROWS = 200
LAM = 0.15
PEER_REPLICATES = 100  # its loop is linear in the replicates, so this many are timed and scaled


def truth(p: int) -> Array:
    return gg.simulate.precision(jax.random.key(0), p, kind="random")


def keys(count: int) -> Array:
    return jax.random.split(jax.random.key(1), count)


def fit_and_score(T: Array, key: Array) -> Array:
    S = gg.correlation(gg.simulate.sample(key, T, ROWS))
    return gg.simulate.f1(gg.glasso(S, LAM), T)


def select_and_score(T: Array, lams: Array, key: Array) -> Array:
    """pyhuge's estimator: the diagonal is penalised, and EBIC scores the penalised fits."""
    S = gg.correlation(gg.simulate.sample(key, T, ROWS))
    path = gg.glasso_path(S, lams, penalize_diagonal=True)
    return gg.simulate.f1(path[jnp.nanargmin(gg.information_criterion(path, S, ROWS))], T)


def scaling(p: int, count: int) -> Row:
    study = partial(gg.batch_map, Partial(fit_and_score, truth(p)))
    tenth, _ = timed(partial(study, keys(count // 10)))
    before = peak_memory()
    seconds, scores = once(partial(study, keys(count)))
    notes = [
        f"{number(seconds / tenth.seconds)} times as long as {count // 10:,} replicates",
        f"whose peak is {number(before / 1e6)} MB" if before else "",
        f"{np.isnan(scores).sum()} failed",
    ]
    return Row(seconds, note=", ".join(filter(None, notes)))


def whole_study(p: int, lams: np.ndarray, count: int) -> Row:
    T = truth(p)
    row, scores = timed(partial(gg.batch_map, Partial(select_and_score, T, lams), keys(count)))

    def race(name: str) -> Rival:
        from pyhuge import huge, huge_select

        rng, timed_count = np.random.default_rng(0), min(count, PEER_REPLICATES)
        factor = np.linalg.cholesky(np.linalg.inv(np.asarray(T, float)))
        edges = (np.asarray(T) != 0) & ~np.eye(p, dtype=bool)

        def replicate() -> float:
            path = huge(rng.normal(size=(ROWS, p)) @ factor.T, lams, method="glasso", verbose=False)
            found = huge_select(path, "ebic", verbose=False).refit.toarray() != 0
            return 2 * (found & edges).sum() / (found.sum() + edges.sum())

        seconds, theirs = best(lambda: [replicate() for _ in range(timed_count)])
        note = f"scaled from {timed_count} replicates, mean F1 {np.mean(theirs):.2f}"
        return Rival(name, seconds * count / timed_count, note=note)

    rivals = peers.rival("pyhuge", "pyhuge", race)
    return row._replace(rivals=rivals, note=f"mean F1 {np.mean(scores):.2f}")


def cases(inputs: Inputs) -> Cases:
    p, count = inputs.size(20), inputs.size(100_000, 1000)
    yield f"{count:,} replicates of one fit, p = {p}", partial(in_fresh_process, scaling, p, count)
    p, count, lams = inputs.size(50), inputs.size(500), np.geomspace(0.5, 0.05, inputs.size(20))
    title = f"{count} replicates of EBIC over {len(lams)} penalties, p = {p}, n = {ROWS}"
    yield title, partial(whole_study, p, lams, count)
