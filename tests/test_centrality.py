"""Centrality, predictability, and the pictures of a network paper."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import ar, draw

import jaxggm as gg
from jaxggm import graphs, inference, plot

# A square with a diagonal and a tail, and apart from it a pair and a lone variable.
W = np.zeros((8, 8))
W[[0, 1, 2, 0, 0, 3, 5], [1, 2, 3, 3, 2, 4, 6]] = 0.5, -0.4, 0.25, 0.1, 0.2, -0.5, 0.3
W = W + W.T
TABLE = pd.DataFrame(draw(ar(5, 0.6), 400) * [1, 10, 1, 0.1, 1] + 5, columns=list("abcde"))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_centralities_are_those_of_qgraph():
    expected = {  # as qgraph::centrality_auto gives them
        "strength": [0.8, 0.9, 0.85, 0.85, 0.5, 0.3, 0.3, 0],
        "expected_influence": [0.8, 0.1, 0.05, -0.15, -0.5, 0.3, 0.3, 0],
        "closeness": 1 / np.array([25.5, 19.5, 17, 21, 27, np.nan, np.nan, np.nan]),
        "betweenness": [0, 3, 4, 3, 0, 0, 0, 0],
    }
    pd.testing.assert_frame_equal(graphs.centrality(W), pd.DataFrame(expected, dtype=float))


def test_bridges_count_only_other_groups():
    found = graphs.centrality(W, list("aaabbbbb"))
    np.testing.assert_allclose(found.filter(like="bridge_").loc[2], [0.25, 0.25, 1 / 5, 4])
    assert found.bridge_betweenness[1] == 2


def test_gaussian_predictability_is_r_squared_on_any_scale():
    pairs = [(TABLE.drop(columns=name), TABLE[name]) for name in TABLE]
    expected = [LinearRegression().fit(*pair).score(*pair) for pair in pairs]
    for fit in (gg.glasso(TABLE.corr(), 0), gg.glasso(TABLE.cov(), 0), gg.neighborhood(TABLE, 0.0)):
        found = graphs.predictability(fit, TABLE.iloc[:, ::-1])
        np.testing.assert_allclose(found[list("abcde")], expected, atol=1e-4)
    assert graphs.weight_matrix(fit).loc["a", "b"] == fit.weights[0, 1]


@pytest.mark.slow
def test_predictability_of_categories_is_the_accuracy_gained():
    mixed = TABLE.assign(b=TABLE.b > 8, c=pd.qcut(TABLE.c, 3, labels=list("xyz")))
    found = graphs.predictability(gg.neighborhood(mixed, 1e-4), mixed)
    for name in "bc":
        pair = pd.get_dummies(mixed.drop(columns=name)), mixed[name]
        most = mixed[name].value_counts(normalize=True).max()
        accuracy = LogisticRegression(alpha=1e-8, max_iter=9999).fit(*pair).score(*pair)
        assert found[name] == pytest.approx((accuracy - most) / (1 - most), abs=0.03)
    model, rows = gg.ising.Ising(1 - np.eye(2), np.zeros(2)), [[1, 1], [-1, -1]] * 3
    assert graphs.predictability(model, [*rows, [1, -1], [-1, 1]]).tolist() == [0.5, 0.5]


def test_a_network_takes_a_minimum_sizes_and_rings():
    ax = plot.network(W, minimum=0.22, sizes=np.arange(8), rings=np.linspace(0, 1, 8))
    _, arcs, nodes, lines = ax.collections
    assert len(lines.get_segments()) == 5 and len(arcs.get_paths()) == 8
    assert (np.diff(nodes.get_sizes()) > 0).all()
    assert "0.4" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_hundred_names_are_kept():
    names, chain = [f"gene {j}" for j in range(100)], np.eye(100, k=1) + np.eye(100, k=-1)
    assert [t.get_text() for t in plot.network(chain, names=names).texts] == names
    assert [t.get_text() for t in plot.matrix(chain, names=names).get_yticklabels()] == names


def test_the_pictures_of_uncertainty():
    def procedure(X):
        return np.corrcoef(np.asarray(X).T)

    found = inference.bootstrap(TABLE, procedure, num_resamples=20)
    ax, top = plot.intervals(found, most=3), found.table().iloc[0]
    assert ax.get_yticklabels()[-1].get_text() == f"{top.source} \N{EN DASH} {top.target}"
    np.testing.assert_allclose(ax.collections[0].get_segments()[-1][:, 0], [top.lower, top.upper])
    assert plot.centrality(found).get_yticklabels()[-1].get_text() == "c"
    stable = inference.stability(TABLE, procedure, num_resamples=20)
    means = plot.stability(stable).lines[0].get_ydata()
    np.testing.assert_allclose(means, stable.correlations.mean(1))
