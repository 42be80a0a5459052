"""Choosing the penalty, from the table of data to the chosen graph."""

from functools import partial

import numpy as np

import jaxggm as gg
from benchmarks import peers
from benchmarks.inputs import Inputs, graph_data
from benchmarks.measure import Cases, Rival, Row, best, in_fresh_process, once, timed

FOLDS = 5
SUBSAMPLES = 20
HUGE_THRESHOLD = 0.1  # on `4 f (1 - f)`, so it is our 0.05 on `2 f (1 - f)`


def standardized(p: int) -> np.ndarray:
    X = graph_data("random", 400, p)
    return (X - X.mean(0)) / X.std(0)


def outcome(lam: float, edges: int) -> str:
    return f"chose lam {float(lam):.3f} with {int(edges)} edges"


def cross_validation(p: int) -> Row:
    """Each at its defaults, so each searches its own grid."""
    X = standardized(p)
    row, chosen = timed(partial(gg.select, X, criterion="cv", folds=FOLDS))

    def race(name: str) -> Rival:
        from sklearn.covariance import GraphicalLassoCV

        seconds, model = best(lambda: GraphicalLassoCV(cv=FOLDS).fit(X))
        edges = np.count_nonzero(np.triu(model.precision_, 1))
        return Rival(name, seconds, note=outcome(model.alpha_, edges))

    rivals = peers.rival("GraphicalLassoCV", "sklearn", race)
    return row._replace(rivals=rivals, note=outcome(chosen.lam, chosen.fit.num_edges))


def stars(p: int, lams: np.ndarray) -> Row:
    X = standardized(p)
    row, chosen = timed(partial(gg.select, X, criterion="stars", lams=lams, subsamples=SUBSAMPLES))

    def race(name: str) -> Rival:
        from pyhuge import huge, huge_select

        path = partial(huge, X, lams, method="glasso", verbose=False)
        options = {"stars_thresh": HUGE_THRESHOLD, "rep_num": SUBSAMPLES, "verbose": False}
        seconds, theirs = best(lambda: huge_select(path(), "stars", **options))
        return Rival(name, seconds, note=outcome(theirs.opt_lambda, theirs.refit.nnz // 2))

    rivals = peers.rival("pyhuge", "pyhuge", race)
    return row._replace(rivals=rivals, note=outcome(chosen.lam, chosen.fit.num_edges))


def at_defaults(inputs: Inputs, name: str) -> Row:
    X = inputs.table(name)
    X = X[:, np.sort(np.unique(X, axis=1, return_index=True)[1])]  # some genes are there twice
    seconds, chosen = once(partial(gg.select, X, missing="complete"))
    return Row(first=seconds, note=outcome(chosen.lam, chosen.fit.num_edges))


def cases(inputs: Inputs) -> Cases:
    p, lams = inputs.size(200), np.geomspace(0.6, 0.06, inputs.size(20))
    yield f"{FOLDS}-fold cross-validation, random graph, p = {p}", partial(cross_validation, p)
    yield f"StARS, {len(lams)} penalties, random graph, p = {p}", partial(stars, p, lams)
    for name, p in [("bfi", 25), ("breastcancer", 1000), ("colon", 1991)]:
        title = f"defaults, fresh process: {inputs.label(name)}, p = {inputs.size(p)}"
        yield title, partial(in_fresh_process, at_defaults, inputs, name)
