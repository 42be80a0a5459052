"""Tables of edges, questions about graphs, and pictures."""

from dataclasses import replace
from itertools import combinations

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pytest
from scipy.spatial.distance import pdist
from support import ar

from jaxggm import Fit, Selection, Status, edges, graphs, ising, plot

NAMES = ["a", "_b", "$c_$", "d"]  # matplotlib would hide the second and choke on the third


def precision(**entries):
    T = 2 * np.eye(4)
    for name, value in entries.items():
        i, j = ("abcd".index(letter) for letter in name)
        T[i, j] = T[j, i] = value
    return T


def as_fit(T, status=Status.CONVERGED):
    return Fit(T, T, *np.zeros((2, *np.shape(status))), np.asarray(status))


def selection(fit, lams, scores, index):
    lams, scores = np.array(lams), np.array(scores)
    fit = replace(fit, names=tuple(NAMES))
    about = {
        "threshold": 0,
        "shrinkage": 0,
        "n": 100,
        "gamma": 0.5,
        "mean": None,
        "criterion": "ebic",
        "refit": True,
        "correlation": "pearson",
    }
    return Selection(fit, fit, lams[index], index, lams, scores, False, 0, **about)


FIT = as_fit(precision(ab=-0.4, bc=1.0, cd=-0.6))
JOINT = as_fit(
    np.stack([precision(ab=-0.4, bc=1, cd=-0.6), precision(ab=-0.4, bc=0.8, ad=0.4, aa=8)])
)
SELECTION = selection(FIT, [1, 0.5, 0.2, 0.1], [3, 1, 2, np.nan], 1)


def pairs(table):
    return list(zip(table.source, table.target, strict=True))


def texts(ax):
    ax.figure.canvas.draw()
    return {text.get_text() for text in ax.findobj(plt.Text)}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_edges_are_named_signed_and_sorted():
    table = edges(SELECTION)
    assert pairs(table) == [("_b", "$c_$"), ("$c_$", "d"), ("a", "_b")]
    np.testing.assert_allclose(table.partial_correlation, [-0.5, 0.3, 0.2], rtol=1e-6)
    assert pairs(edges(FIT)) == [(1, 2), (2, 3), (0, 1)]
    empty = edges(as_fit(precision()))
    assert empty.empty and list(empty) == ["source", "target", "partial_correlation"]


def test_edges_of_nodewise_and_joint_fits():
    weights = precision(ac=-3) - 2 * np.eye(4)
    table = edges(ising.Ising(weights, 0.0, names=NAMES))
    assert table.to_dict("records") == [{"source": "a", "target": "$c_$", "weight": -3}]
    table = edges(JOINT, classes=["x", "y"])
    assert pairs(table[table["class"] == "y"]) == [(1, 2), (0, 1), (0, 3)]


def test_shared_and_differing_edges():
    shared = graphs.shared_edges(JOINT, classes=["x", "y"])
    assert pairs(shared) == [(1, 2), (0, 1)]
    np.testing.assert_allclose(shared.partial_correlation_y, [-0.4, 0.1], rtol=1e-6)
    differing = graphs.differing_edges(JOINT)  # not (0, 1): its precision entries are fused
    assert pairs(differing) == [(2, 3), (0, 3), (1, 2)]
    assert list(differing.difference) == ["presence", "presence", "value"]
    for options in ({"by": "presence"}, {"tol": 0.11}):
        assert pairs(graphs.differing_edges(JOINT, **options)) == [(2, 3), (0, 3)]


def test_to_networkx():
    graph = graphs.to_networkx(SELECTION)
    expected = {"partial_correlation": -0.5, "weight": 0.5, "sign": -1}
    assert list(graph) == NAMES and graph.edges["_b", "$c_$"] == pytest.approx(expected)
    assert set(graphs.to_networkx(JOINT, classes="xy")["y"].edges) == {(0, 1), (0, 3), (1, 2)}


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_separation_is_zero_conditional_covariance(seed):
    rng = np.random.default_rng(seed)
    A = np.triu(rng.uniform(0.5, 1, (7, 7)) * (rng.random((7, 7)) < 0.35), 1)
    T = np.diag(1 + (A + A.T).sum(0)) - A - A.T
    C, answers = np.linalg.inv(T), set()
    for b, c, d in combinations(range(2, 7), 3):
        given = [c, d]
        rest = C - C[:, given] @ np.linalg.solve(C[np.ix_(given, given)], C[given])
        for group in ([0], [0, 1]):
            independent = np.abs(rest[group, b]).max() < 1e-12
            assert graphs.separated(T, group, b, given) == independent
            answers.add(independent)
    assert answers == {True, False}


def test_variables_go_by_name_or_position():
    assert (
        graphs.markov_blanket(SELECTION, "_b")
        == graphs.markov_blanket(SELECTION, 1)
        == ["a", "$c_$"]
    )
    assert graphs.markov_blanket(FIT, np.array([1, 2])) == [0, 3]
    assert graphs.markov_blanket(nx.grid_2d_graph(2, 2), (0, 0)) == [(0, 1), (1, 0)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: edges(as_fit(np.nan * precision(), Status.NO_SOLUTION)), "failed.*NO_SOLUTION"),
        (lambda: edges(as_fit(JOINT.precision, [0, 0])), "path or batch"),
        (lambda: edges(FIT, names=NAMES[:3]), "4 entries"),
        (lambda: edges(np.triu(np.ones((3, 3)))), "symmetric"),
        (lambda: graphs.shared_edges(FIT), "joint fit"),
        (lambda: graphs.to_networkx(FIT, names="aabc"), "distinct"),
        (lambda: graphs.separated(SELECTION, "a", "z"), "no variables named 'z'"),
        (lambda: graphs.separated(FIT, 0, 3, given=[0]), "disjoint"),
        (lambda: graphs.separated(JOINT, 0, 3), "one graph"),
        (lambda: graphs.separated(nx.DiGraph([(0, 1)]), 0, 1), "directed"),
        (lambda: plot.network(FIT, pos=np.zeros((3, 2))), "pos must"),
        (lambda: plot.path(JOINT, [1, 2]), "path of single graphs"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_network_draws_each_edge_between_its_nodes():
    ax, pos = plt.gca(), plot.layout(FIT)
    assert plot.network(SELECTION, pos=pos, groups=NAMES, ax=ax) is ax
    _, lines = ax.collections
    np.testing.assert_allclose(
        np.array(lines.get_segments())[:, [0, -1]], pos[[[0, 1], [2, 3], [1, 2]]]
    )
    red, _, blue, _ = lines.get_colors().T
    assert (red > blue).tolist() == [False, False, True]
    assert (np.diff(lines.get_linewidths()) > 0).all() and set(NAMES) <= texts(ax)


def test_an_edge_bends_round_a_node_in_its_way():
    ax = plot.network(precision(ac=1), pos=[(0, 0), (1, 0), (2, 0), (1, 1)])
    (curve,) = ax.collections[1].get_segments()
    assert np.linalg.norm(curve - [1, 0], axis=1).min() > 0.09


@pytest.mark.parametrize("p", [2, 12, 90])
def test_layouts_repeat_and_keep_nodes_apart(p):
    for graph in (np.eye(p), ar(p, 0.5) > 0.3):
        pos = plot.layout(graph)
        assert (pos == plot.layout(graph)).all() and pdist(pos).min() > 0.5 / np.sqrt(p)
    neighbours = np.linalg.norm(np.diff(pos, axis=0), axis=1)
    assert p == 2 or neighbours.mean() < 0.6 * pdist(pos).mean()  # 1 for a random layout


def test_graphs_with_nothing_to_draw():
    for draw in (plot.network, plot.matrix):
        assert "0" in texts(draw(np.eye(1)))


def test_a_matrix_is_sorted_by_group():
    ax = plot.matrix(SELECTION, groups="xyxy")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "$c_$", "_b", "d"]
    assert ax.images[0].get_array()[1, 2] == pytest.approx(-0.5) and set(NAMES) <= texts(ax)


def test_a_path_is_sorted_and_leaves_a_gap_at_a_failure():
    T = np.stack([precision(bc=1), precision(), precision(bc=1.4, ab=1), precision(bc=1.8)])
    fits = as_fit(T, [0, 0, 0, Status.NOT_CONVERGED])
    ax = plot.path(fits, [0.5, 1, 0.1, 0.01], names=NAMES)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [np.nan, -0.7, -0.5, 0], rtol=1e-6)
    assert "_b \N{EN DASH} $c_$" in texts(ax)


def test_the_criterion_marks_the_choice_and_what_has_no_score():
    ax = plot.criterion(SELECTION)
    _, chosen, unscored = ax.lines
    assert chosen.get_xydata().tolist() == [[0.5, 1]] and unscored.get_xdata().tolist() == [0.1]
    assert "EBIC" in texts(ax)


def test_a_joint_criterion_has_a_curve_for_each_second_strength():
    lams = np.stack(np.meshgrid([0.3, 0.2, 0.1], [0, 0.05], indexing="ij"), -1)
    _, second, chosen = plot.criterion(
        selection(JOINT, lams, [[6, 5], [4, 1], [2, 3]], (1, 1))
    ).lines
    assert second.get_ydata().tolist() == [3, 1, 5] and chosen.get_xydata().tolist() == [[0.2, 1]]


def test_differences_count_each_kind_of_edge():
    expected = {"shared, equal (1)", "shared, unequal (1)", "only x (1)", "only y (1)"}
    assert expected <= texts(plot.differences(JOINT, classes="xy"))
    three = as_fit(JOINT.precision[[0, 0, 1]])
    assert {"some classes (1)", "only 2 (1)"} <= texts(plot.differences(three))
