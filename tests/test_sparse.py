"""Wide tables, against dense fits of their whole correlation matrix."""

import jax
import numpy as np
import pandas as pd
import pytest
from oracle import optimality_violation
from scipy.sparse.csgraph import connected_components
from support import ar, draw, relative_error

import jaxggm as gg
from jaxggm.sparse import _screen


def chains(count, length, n=300):
    """Shuffled chains, and their graph."""
    X = np.hstack([draw(ar(length, 0.6), n, seed) for seed in range(count)])
    order = np.random.default_rng(0).permutation(count * length)
    graph = np.kron(np.eye(count), np.isclose(ar(length, 0.6), 0.6)) > 0
    return X[:, order], graph[np.ix_(order, order)]


X, TRUTH = chains(12, 20)
R = np.corrcoef(X.T)


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(_screen, "CPU_TILE", 64)
    monkeypatch.setattr(_screen, "ACCELERATOR_TILE", 64)
    monkeypatch.setattr(_screen, "FEWEST_WAITING", 1)


def largest_component(lam):
    return np.bincount(connected_components(np.abs(R) > lam)[1]).max()


def test_the_forest_has_the_components_of_every_lam():
    forest = _screen.screen(_screen.read_wide(X, "raise"), 0.0, len(R), False)
    for lam in (0.01, 0.19, 0.22, 0.55, 0.62, 0.9):
        np.testing.assert_array_equal(forest.labels(lam), connected_components(np.abs(R) > lam)[1])


def test_a_fit_is_the_dense_one_whatever_the_units():
    fit = gg.sparse.glasso(1e9 * (X + 100) * np.geomspace(1e-30, 1e30, len(R))[None], 0.3)
    exact = np.asarray(gg.glasso(R, 0.3).precision)
    assert relative_error(fit.precision.toarray(), exact) < fit.error + 1e-5 < 1.1e-4
    assert optimality_violation(R, 0.3, fit.precision.toarray()) < 1e-3
    assert fit.num_edges == gg.as_fit(fit).num_edges > 228


def test_a_path_keeps_its_order_and_marks_a_failure():
    lams = [0.55, 1.0, 0.3]
    path = gg.sparse.glasso_path(X, lams)
    assert path.lams.tolist() == lams
    assert path.num_edges[1] == 0 < path.num_edges[0] < path.num_edges[2]
    for lam, fit in zip(lams, path, strict=True):
        assert optimality_violation(R, lam, fit.precision.toarray()) < 1e-3
    hurried = gg.sparse.glasso_path(X, [1.0, 0.3], max_steps=1)
    assert hurried.converged.tolist() == [True, False]
    assert np.isnan(hurried[1].precision.data).all()
    with pytest.raises(gg.ConvergenceError, match="max_steps"):
        gg.sparse.glasso(X, 0.3, max_steps=1)


def test_names_reach_tables_and_queries_with_no_dense_matrix(monkeypatch):
    names = [f"g{j}" for j in range(len(R))]
    fit = gg.sparse.glasso(pd.DataFrame(X, columns=names), 0.45)
    dense = gg.as_fit(fit)
    monkeypatch.setattr(type(fit.precision), "toarray", None)
    pd.testing.assert_frame_equal(gg.edges(fit), gg.edges(dense), atol=1e-6)
    assert set(gg.graphs.to_networkx(fit).edges) == set(gg.graphs.to_networkx(dense).edges)
    blanket = gg.graphs.markov_blanket(fit, "g0")
    assert blanket == [names[j] for j in np.flatnonzero(dense.adjacency[0])] != []
    rest = [name for name in names[1:] if name not in blanket]
    assert gg.graphs.separated(fit, "g0", rest, blanket)
    assert not gg.graphs.separated(fit.adjacency, 0, range(1, len(R)))


def test_too_large_a_component_is_refused_with_the_lam_that_fits(monkeypatch):
    monkeypatch.setattr("jaxggm.sparse._fits.compute_max_component_size", lambda dtype: 50)
    with pytest.raises(MemoryError, match="more than 50 variables") as refusal:
        gg.sparse.glasso(X, 0.05)
    advised = float(str(refusal.value).split("= ")[-1].rstrip("."))
    assert largest_component(advised) <= 50 < largest_component(advised - 3e-4)
    assert gg.sparse.glasso(X, advised).converged


def test_a_choice_by_size():
    chosen = gg.sparse.select(X, num_edges=100)
    assert chosen.num_edges == 100 == gg.sparse.glasso(X, chosen.lam).num_edges
    with pytest.raises(ValueError, match="Raise max_component"):
        gg.sparse.select(X, num_edges=1000, max_component=20)


@pytest.mark.slow
def test_ebic_finds_the_chains_and_nothing_in_noise():
    chosen = gg.sparse.select(X)
    np.testing.assert_array_equal(chosen.adjacency.toarray(), TRUTH)
    assert relative_error(chosen.precision.toarray(), gg.known_graph(R, TRUTH).precision) < 2e-4
    assert chosen.scores.min() == pytest.approx(
        float(gg.information_criterion(gg.as_fit(chosen), R, 300)), rel=1e-4
    )
    assert gg.sparse.select(X, max_component=5).at_edge
    skewed = np.random.default_rng(0).lognormal(0, 1.5, X.shape)
    assert gg.sparse.select(skewed).num_edges <= 1


def test_bad_input():
    with pytest.raises(ValueError, match="constant"):
        gg.sparse.glasso(X * (np.arange(len(R)) != 3), 0.3)
    with pytest.raises(ValueError, match="column 7 and column 240 are duplicates"):
        gg.sparse.select(np.c_[X, -2 * X[:, 7]])
    with pytest.raises(ValueError, match="lam"):
        gg.sparse.glasso(X, -1)
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda X: gg.sparse.glasso(X, 0.3))(X)
