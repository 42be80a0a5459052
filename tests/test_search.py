"""The one search: under transformations, for any estimator, and on a user's own folds."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit
from support import ar, draw, relative_error

import jaxggm as gg

CHAIN = np.eye(8, k=1, dtype=bool) | np.eye(8, k=-1, dtype=bool)
TABLES = np.stack([draw(ar(8, 0.6), 300, seed) for seed in range(6)])
X, LABELS = TABLES[0], np.arange(300) % 2


def with_gaps(X):
    return jax.numpy.where(np.arange(X.size).reshape(X.shape) % 61 == 0, np.nan, X)


CHOOSERS = {
    "select": gg.select,
    "nodewise": gg.neighborhood,
    "joint": lambda X: gg.select_joint(X, LABELS),
    "cv": lambda X: gg.select(with_gaps(X), criterion="cv", refit=True, missing="complete"),
    "mcp": partial(gg.select, estimator=gg.learn.mcp_glasso),
    "nodewise-cv": partial(gg.neighborhood, criterion="cv"),
    "ising": lambda X: gg.ising.fit(X > 0, coding=(0, 1)),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "transform"),
    [*((name, "vmap") for name in CHOOSERS), ("select", "batch_map"), ("nodewise", "batch_map")],
)
def test_a_traced_call_chooses_the_graph_of_an_eager_one(name, transform):
    choose = CHOOSERS[name]
    traced = gg.batch_map(choose, TABLES) if transform == "batch_map" else jax.vmap(choose)(TABLES)
    assert len(traced) == len(TABLES) and traced.converged.all()
    assert np.asarray(traced.adjacency)[..., CHAIN].mean() > 0.95
    for table, found in zip(TABLES, traced, strict=True):
        np.testing.assert_array_equal(found.adjacency, choose(table).adjacency)


def latent(S, lam, init):
    return gg.latent_glasso(S, lam, 2.5 * lam, init=init)


@pytest.mark.slow
def test_any_estimator_is_chosen_by_the_criterion_of_its_path():
    lams, R = np.geomspace(0.5, 0.05, 8), np.corrcoef(X.T)
    chosen = gg.select(X, estimator=gg.learn.mcp_glasso, lams=lams)
    path = gg.estimator_path(R, lams, gg.learn.mcp_glasso)
    T = np.asarray(path.precision, float)
    fitted = 300 * ((R * T).sum((1, 2)) - np.linalg.slogdet(T)[1])
    expected = fitted + np.asarray(path.num_edges) * np.log(300 * 8**2)
    np.testing.assert_allclose(gg.information_criterion(path, R, 300), expected, rtol=1e-5)
    np.testing.assert_allclose(chosen.scores, expected, rtol=1e-5)
    np.testing.assert_array_equal(chosen.adjacency, CHAIN)


@pytest.mark.slow
def test_a_latent_selection_pays_for_its_hidden_variable():
    chosen = gg.select(draw(ar(12, 0.4) + 1, 3000), estimator=latent)
    assert isinstance(chosen.fit, gg.LatentFit)
    assert np.diagonal(chosen.adjacency, 1).all() and chosen.num_edges < 25
    assert 1 <= np.linalg.matrix_rank(chosen.fit.low_rank, tol=1e-4) <= 3
    np.testing.assert_allclose(chosen.fit.sparse - chosen.fit.low_rank, chosen.precision, atol=1e-5)
    with pytest.raises(ValueError, match="hidden"):
        gg.select(X, estimator=latent, refit=True)


def test_an_estimator_on_another_scale_is_searched_from_its_empty_graph():
    chosen = gg.select(
        X, estimator=lambda S, lam, init: gg.glasso(S, lam / 20, init=init), refit=True
    )
    np.testing.assert_array_equal(chosen.adjacency, CHAIN)


@pytest.mark.slow
def test_a_joint_refit_is_the_likeliest_model_with_its_zeros_and_ties():
    chosen = gg.select_joint(X, LABELS, lam1s=[0.15], lam2s=[0.05], criterion="aic", prune=False)
    T, before = np.asarray(chosen.precision, float), np.asarray(chosen.penalized_fit.precision)
    off = ~np.eye(8, dtype=bool)
    tied = (before[0] == before[1]) & (before[0] != 0) & off
    assert tied.any() and (T[0] == T[1])[tied].all() and ((T != 0) == (before != 0)).all()
    slopes = np.asarray(gg.class_covariances(X, LABELS).S) - np.linalg.inv(T)
    assert np.abs(slopes.sum(0)[tied]).max() < 1e-3 < np.abs(slopes[0][tied]).max()
    assert np.abs(slopes[(T != 0) & ~tied]).max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("penalty", ["fused", "chain", "group"])
def test_joint_selection_prunes_and_takes_a_correlation(penalty):
    skewed = np.exp(draw(ar(8, 0.6), 900))
    chosen = gg.select_joint(
        skewed, np.arange(900) % 3, penalty=penalty, correlation="nonparanormal"
    )
    assert (np.asarray(chosen.adjacency) == CHAIN).all()


def test_folds_may_be_a_splitter_or_pairs_of_rows_and_are_those_of_learn():
    lams, splitter = [0.3, 0.1], TimeSeriesSplit(3)
    chosen = gg.select(X, criterion="cv", lams=lams, folds=splitter)
    same = gg.select(X, criterion="cv", lams=lams, folds=list(splitter.split(X)))
    np.testing.assert_array_equal(chosen.scores, same.scores)
    train, held_out, _ = map(np.asarray, gg.learn.folds(X, splitter))
    np.testing.assert_allclose(train[0], np.corrcoef(X[:75].T), atol=1e-5)
    T = np.array([gg.glasso_path(S, lams).precision for S in train], float)
    losses = (T * held_out[:, None]).sum((2, 3)) - np.linalg.slogdet(T)[1]
    np.testing.assert_allclose(chosen.scores, losses.mean(0), rtol=1e-4)
    with pytest.raises(ValueError, match="from 0 to 299"):
        gg.select(X, criterion="cv", folds=[([0, 1, 2], [300])])


@pytest.mark.slow
def test_every_search_takes_a_splitter():
    joint = gg.select_joint(X, LABELS, criterion="cv", folds=StratifiedKFold(3), lam1s=[0.9, 0.1])
    nodewise = gg.neighborhood(X, criterion="cv", folds=KFold(3))
    for found in (joint, nodewise):
        assert np.asarray(found.adjacency)[..., CHAIN].all() and (found.num_edges < 20).all()


def test_a_selection_describes_itself_and_scores_new_rows():
    names = list("abcdefgh")
    table, new = (pd.DataFrame(x + 1e6, columns=names) for x in TABLES[:2])
    chosen = gg.select(table, lams=[0.03])
    assert chosen.refit and chosen.threshold > 0 and chosen.num_edges == 7
    kept = np.abs(chosen.penalized_fit.weights) >= chosen.threshold
    np.testing.assert_array_equal(chosen.adjacency, kept)
    for fact in ("ebic with gamma 0.5", "pearson", "300", "0.03", f"under {chosen.threshold:.3g}"):
        assert fact in str(chosen)
    T, Z = np.asarray(chosen.precision, float), (new - table.mean()).to_numpy()
    expected = (np.linalg.slogdet(T / 2 / np.pi)[1] - ((Z @ T) * Z).sum(1).mean()) / 2
    assert chosen.score(new[names[::-1]]) == pytest.approx(expected, rel=1e-5)


def test_a_joint_selection_scores_each_row_by_its_class():
    shifted = X + 5 * LABELS[:, None]
    chosen = gg.select_joint(shifted, LABELS, lam1s=[0.2], lam2s=[0.0])
    S, n = gg.class_covariances(shifted, LABELS)[:2]
    expected = gg.log_likelihood(chosen, S, n).sum() / 300
    assert chosen.score(shifted, LABELS) == pytest.approx(float(expected), rel=1e-5)


def test_a_chosen_fit_is_as_accurate_as_it_says_for_the_data_on_the_host():
    walk = draw(ar(8, 0.9999), 2000)
    chosen, units = gg.select(walk), np.outer(walk.std(0), walk.std(0))
    with jax.enable_x64(True):
        exact = np.asarray(gg.known_graph(np.corrcoef(walk.T), chosen).precision)
    assert (
        relative_error(np.asarray(chosen.precision) * units, exact)
        <= chosen.fit.error + 1e-6
        < 2e-4
    )
