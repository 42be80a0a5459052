"""Choosing a graph from a table."""

from functools import partial
from itertools import combinations, compress, product

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import ar, dataset, draw, reference, relative_error

import jaxggm as gg
from jaxggm._selection import candidates

CHAIN = np.eye(8, k=1, dtype=bool) | np.eye(8, k=-1, dtype=bool)
X8 = draw(ar(8, 0.6), 120, 1)
LAMS = np.linspace(0.02, 0.65, 18)


def false_edges(adjacency):
    """The number of edges that are not in a chain."""
    return np.triu(adjacency, 2).sum((-2, -1))


@pytest.mark.slow
def test_ebic_reference(dtype):
    ref = reference("ebic_bfi")
    select = partial(gg.select, S=ref["S"], n=ref["n"], lams=ref["lambdas"])
    plain, refitted = select(refit=False), select(prune=False)
    assert (plain.index, plain.fit.num_edges) == (35, 158)
    assert (refitted.index, refitted.fit.num_edges) == (50, 118)
    assert relative_error(plain.fit.precision, ref["precision"]) < 1e-4
    assert relative_error(refitted.fit.precision, ref["refit_precision"]) < 1e-4
    # Where an edge is just entering, a fit within tol may have one more or fewer.
    assert np.quantile(np.abs(refitted.scores - ref["refit_ebic"]), 0.9) < 0.05
    assert not refitted.at_edge
    assert select().scores.min() < refitted.scores.min()


@pytest.mark.slow
def test_colon_reference(dtype):
    ref = reference("alon15")
    chosen = gg.select(S=ref["S"][1], n=ref["n"], lams=ref["lambdas"][1], refit=False)
    assert chosen.index == ref["index"][1]
    assert relative_error(chosen.fit.precision, ref["precision"][1]) < 1e-4


def test_the_result_is_the_scored_model_in_the_units_of_any_table():
    X = X8 * np.logspace(-3, 4, 8) + 1e6
    names = list("abcdefgh")
    chosen = gg.select(pd.DataFrame(X, columns=names))
    np.testing.assert_array_equal(chosen.fit.adjacency, CHAIN)
    np.testing.assert_allclose(np.diag(chosen.fit.covariance), X.var(0), rtol=1e-4)
    T = np.asarray(chosen.fit.precision, float) * np.outer(X.std(0), X.std(0))
    fitted = 120 * (np.trace(np.corrcoef(X.T) @ T) - np.linalg.slogdet(T)[1])
    assert chosen.scores[chosen.index] == pytest.approx(fitted + 7 * np.log(120 * 8**2), rel=1e-5)
    assert chosen.scores[chosen.index] == np.nanmin(chosen.scores)
    assert chosen.lam == chosen.lams[chosen.index]
    assert chosen.names == tuple(names)
    assert "Selection by ebic" in str(chosen)
    for table in (X, pl.DataFrame(X, schema=names)):
        np.testing.assert_array_equal(gg.select(table).fit.precision, chosen.fit.precision)


@pytest.mark.slow
def test_how_often_each_criterion_finds_the_chain():
    samples = np.stack([draw(ar(8, 0.6), 120, seed) for seed in range(64)])

    def graphs(**options):
        found = gg.batch_map(lambda X: gg.select(X, lams=LAMS, **options).fit.adjacency, samples)
        for X, adjacency in zip(samples[:2], found, strict=False):  # traced and eager agree
            np.testing.assert_array_equal(
                gg.select(X, lams=LAMS, **options).fit.adjacency, adjacency
            )
        return np.asarray(found)

    assert (graphs() == CHAIN).all((1, 2)).mean() > 0.85
    by_prediction = graphs(criterion="cv")
    assert by_prediction[:, CHAIN].mean() > 0.99
    # Prediction favours extra edges, but fewer than the smallest lam has, which is about 15 of 21.
    assert 3 < false_edges(by_prediction).mean() < 12


def test_ebic_finds_the_best_of_all_graphs():
    X, pairs = draw(ar(4, 0.5), 150), list(combinations(range(4), 2))
    R, inv, scores = np.corrcoef(X.T), np.linalg.inv, {}
    for kept in product([False, True], repeat=6):
        T = np.eye(4)
        for pair in 50 * list(compress(pairs, kept)):  # iterative proportional scaling
            block = np.ix_(pair, pair)
            T[block] += inv(R[block]) - inv(inv(T)[block])
        fitted = 150 * ((R * T).sum() - np.linalg.slogdet(T)[1])
        scores[kept] = fitted + sum(kept) * np.log(150 * 4**2)
    best, chosen = min(scores, key=scores.get), gg.select(X)
    assert sum(best) == 3
    assert tuple(chosen.fit.adjacency[np.triu_indices(4, 1)].tolist()) == best
    assert chosen.scores[chosen.index] == pytest.approx(scores[best], rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("missing", ["complete", "pairwise"])
def test_the_published_criterion_counts_the_rows_that_were_used(missing):
    X = np.where(np.random.default_rng(0).random(X8.shape) < 0.05, np.nan, X8)
    seen = 1.0 - np.isnan(X)
    n = {"complete": seen.all(1).sum(), "pairwise": (seen.T @ seen)[np.triu_indices(8, 1)].mean()}
    published = partial(gg.select, lams=LAMS, effective_n=False)
    chosen = published(X, missing=missing)
    expected = published(S=gg.correlation(X, missing=missing), n=n[missing])
    assert chosen.fit.adjacency[CHAIN].all()
    assert chosen.scores[chosen.index] == pytest.approx(
        np.nanmin(np.asarray(expected.scores)), rel=1e-5
    )


@pytest.mark.slow
def test_square_data_is_not_taken_for_a_matrix():
    assert gg.select(np.abs(X8[:8]), lams=[0.9]).fit.converged


@pytest.mark.slow
def test_cross_validation_scores_against_a_plain_loop():
    X, lams = X8[:30], [0.3, 0.1, 0.02]
    chosen, losses = gg.select(X, criterion="cv", lams=lams, folds=30), []
    for row in range(30):
        train = np.delete(X, row, 0)
        z = (X[row] - train.mean(0)) / train.std(0)
        T = np.asarray(gg.glasso_path(np.corrcoef(train.T), lams).precision, float)
        losses.append(z @ T @ z * 29 / 30 - np.linalg.slogdet(T)[1])
    np.testing.assert_allclose(chosen.scores, np.mean(losses, 0), rtol=1e-3)
    assert chosen.index == np.argmin(np.mean(losses, 0))


def test_stars_takes_the_densest_stable_graph():
    chosen = gg.select(draw(ar(22, 0.6), 600), criterion="stars")
    assert np.diagonal(chosen.fit.adjacency, 1).all()
    assert false_edges(chosen.fit.adjacency) <= 20  # of 210
    assert (np.diff(chosen.scores) >= 0).all()
    assert chosen.scores[chosen.index] <= 0.05 < chosen.scores[chosen.index + 1]
    assert not chosen.at_edge


@pytest.mark.slow
def test_stars_scores_against_subsamples_in_numpy():
    # Two variables have their edge exactly when their correlation is above lam.
    X, rng = draw(ar(2, 0.5), 400), np.random.default_rng(0)
    r = np.array([np.corrcoef(rng.permutation(X)[:200].T)[0, 1] for _ in range(4000)])
    lams = np.array([0.9, np.quantile(r, 0.99), np.quantile(r, 0.85)])
    chosen = gg.select(X, criterion="stars", lams=lams, subsamples=2000)
    share = (r > lams[:, None]).mean(1)
    np.testing.assert_allclose(chosen.scores, 2 * share * (1 - share), rtol=0.15, atol=0.015)
    assert chosen.index == 1


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spearman", "kendall", "nonparanormal", "polychoric"])
def test_every_correlation_can_be_used(method):
    X = np.round(draw(ar(8, 0.6), 400))
    X[::17, 2] = np.nan
    select = partial(gg.select, X, correlation=method, missing="pairwise")
    np.testing.assert_array_equal(select().fit.adjacency, CHAIN)
    by_prediction = select(criterion="cv", lams=LAMS).fit
    assert by_prediction.adjacency[CHAIN].all()
    sizes = np.abs(by_prediction.partial_correlation)
    assert sizes[CHAIN].min() > 2 * np.triu(sizes, 2).max()


def test_weights_and_forced_zeros():
    zeros = np.zeros((8, 8), bool)
    zeros[0, 1] = zeros[1, 0] = True
    chosen = gg.select(X8, zeros=zeros, edge_weights=np.where(CHAIN, 1, np.inf))
    np.testing.assert_array_equal(chosen.fit.adjacency, CHAIN & ~zeros)


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["cv", "stars"])
def test_unlucky_resamples_are_counted(criterion):
    X = X8[:16].copy()
    X[:, 3] = np.arange(16) == 0
    chosen = gg.select(X, criterion=criterion)
    assert chosen.fit.converged
    assert chosen.num_failed > 0
    assert "left out" in str(chosen)


@pytest.mark.slow
def test_a_default_grid_extends_itself_and_a_given_one_says_so(dtype):
    select = partial(gg.select, S=ar(8, 0.4), n=1e6, refit=False)
    chosen = select()
    assert chosen.lam < 0.004
    assert not chosen.at_edge
    assert select(lams=LAMS).at_edge
    np.testing.assert_array_equal(select(refit=True).fit.adjacency, CHAIN)


def test_weak_edges_are_found_below_a_strong_one():
    S = ar(8, 0.08)
    S[0], S[:, 0] = 0.97 * S[1], 0.97 * S[1]
    S[0, 0] = 1
    np.testing.assert_array_equal(gg.select(S=S, n=20_000).fit.adjacency, CHAIN)


@pytest.mark.slow
def test_best_graph_near_the_top_of_the_grid():
    colon = dataset("colon.csv.gz")
    normal = colon[colon.tissue == colon.tissue.value_counts().idxmin()]
    chosen = gg.select(np.log(normal.iloc[:, 300:420]), prune=False)
    assert chosen.fit.num_edges > 0
    assert chosen.lam > 0.85 * chosen.lams.max()


@pytest.mark.slow
def test_a_criterion_that_rises_before_it_falls():
    chosen = gg.select(dataset("breastcancer.csv.gz").iloc[:, :200], refit=False)
    assert chosen.scores[1] > chosen.scores[0] > chosen.scores.min()
    assert 0.1 < chosen.lam < 0.2
    assert chosen.lams.min() > chosen.lam / 3


@pytest.mark.slow
def test_an_ill_conditioned_refit_is_scored():
    X = dataset("breastcancer.csv.gz").iloc[:, :1000]
    chosen = gg.select(X, lams=[0.725], prune=False)
    assert chosen.num_failed == 0
    assert np.linalg.cond(chosen.fit.precision * np.outer(X.std(), X.std())) > 1e4


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["ebic", "cv"])
def test_joint_selection(criterion):
    labels = np.repeat(["a", "b"], [200, 400])
    X = draw(ar(8, 0.6), 600) * np.arange(1, 9)
    chosen = gg.select_joint(X, labels, criterion=criterion)
    assert chosen.fit.adjacency[:, CHAIN].all()
    assert false_edges(chosen.fit.adjacency).max() <= {"ebic": 11, "cv": 16}[criterion]  # of 21
    sizes = np.abs(chosen.fit.partial_correlation)
    assert sizes[:, CHAIN].min() > 2 * np.triu(sizes, 2).max()
    assert chosen.lam[1] > 0  # the classes are alike, so fusing pays
    assert chosen.scores[chosen.index] == np.nanmin(chosen.scores)
    assert chosen.classes == ("a", "b")


@pytest.mark.slow
def test_joint_criterion_counts_a_fused_value_once():
    X, labels = draw(ar(8, 0.6), 600), np.repeat([0, 1], [200, 400])
    chosen = gg.select_joint(X, labels, criterion="aic", lam1s=[0.1], lam2s=[0.03], refit=False)
    S, n = gg.class_covariances(X, labels)[:2]
    S, n, T = np.asarray(S, float), np.asarray(n), np.asarray(chosen.fit.precision, float)
    values = sum(len(set(T[:, i, j]) - {0}) for i, j in zip(*np.triu_indices(8, 1), strict=True))
    assert chosen.fit.num_edges.max() < values < chosen.fit.num_edges.sum()
    units = np.log(n @ np.diagonal(S, 0, 1, 2) / 600).sum()
    fitted = n @ ((S * T).sum((1, 2)) - np.linalg.slogdet(T)[1] - units)
    assert chosen.scores[0, 0] == pytest.approx(fitted + 2 * values, rel=1e-5)


DUPLICATED = pd.DataFrame(X8, columns=list("abcdefgh")).assign(h=lambda table: 2 * table.c)


@pytest.mark.slow
def test_duplicates_are_fine_without_refitting_and_marked_under_a_trace():
    partners = np.abs(gg.select(DUPLICATED, refit=False).fit.partial_correlation[7, :7])
    assert partners.argmax() == 2 and partners[2] > 0.5
    traced = jax.jit(lambda X: gg.select(X, lams=[1.0, 0.3], prune=False))(DUPLICATED.to_numpy())
    assert not traced.fit.converged


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": DUPLICATED}, r"'c'.*'h'.*duplicates"),
        ({"X": ar(4, 0.5)}, "data was expected"),
        ({"S": ar(4, 0.5)}, "sample size"),
        ({"S": X8, "n": 120}, "Expected a square"),
        ({"S": ar(8, 0.5), "n": 100, "criterion": "cv"}, "needs X"),
        ({"X": X8, "criterion": "gic"}, "criterion must be"),
        ({"X": X8, "gamma": -1}, "gamma"),
        ({"X": X8, "prune": True, "refit": False}, "prune"),
        ({"X": X8, "criterion": "cv", "folds": 1}, "folds"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        gg.select(**arguments)


@pytest.mark.slow
def test_select_with_score_bound_makes_the_same_choice(monkeypatch):
    X, verdicts, judge = draw(ar(300, 0.6), 110), [], candidates.exceeds_score_bound
    X += np.random.default_rng(1).standard_normal((110, 1))
    monkeypatch.setattr(
        candidates, "exceeds_score_bound", lambda *a: verdicts.append(judge(*a)) or verdicts[-1]
    )
    quick = gg.select(X, lams=[0.4, 0.25, 0.15])
    monkeypatch.setattr(candidates, "exceeds_score_bound", lambda *_: np.False_)
    np.testing.assert_allclose(quick.precision, gg.select(X, lams=quick.lams).precision)
    assert any(verdicts) and quick.num_edges > 200
