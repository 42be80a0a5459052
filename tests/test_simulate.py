"""True models, samples and scores."""

import jax
import networkx as nx
import numpy as np
import pytest
from sklearn import metrics
from support import ar, draw, relative_error

import jaxggm as gg
from jaxggm import Fit, Status, simulate

KEY, KEYS = jax.random.key(0), jax.random.split(jax.random.key(1), 100)
P = 30
UPPER = np.triu_indices(P, 1)


def graph_of(T):
    return nx.from_numpy_array((np.asarray(T) != 0) & ~np.eye(len(T), dtype=bool))


def many(kind, **options):
    return np.asarray(
        jax.jit(jax.vmap(lambda key: simulate.precision(key, P, kind, **options)))(KEYS)
    )


def as_fit(T, status):
    return Fit(T, T, *np.zeros((2, *np.shape(status))), np.asarray(status))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("chain", nx.path_graph(P)),
        ("band", nx.power(nx.path_graph(P), 2)),
        ("grid", nx.convert_node_labels_to_integers(nx.grid_2d_graph(5, 6))),
        ("hub", nx.disjoint_union_all([nx.star_graph(9)] * 3)),
    ],
)
def test_fixed_graphs(kind, expected):
    T = simulate.precision(KEY, P, kind, strength=0.2)
    np.testing.assert_allclose(T, np.eye(P) - 0.2 * nx.to_numpy_array(expected, range(P)))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["random", "cluster", "scale_free"])
def test_random_graphs_have_their_degree_and_are_positive_definite(kind):
    T = many(kind, degree=4, strength=0.9, negative=0.25)
    assert (T.mT == T).all() and (T[0] != T[1]).any()
    np.testing.assert_allclose(np.linalg.eigvalsh(T)[:, 0], 0.1, atol=1e-5)
    entries = T[:, *UPPER]
    assert 2 * (entries != 0).sum(1).mean() / P == pytest.approx(4, abs=0.25)
    assert (entries > 0).sum() / (entries != 0).sum() == pytest.approx(0.25, abs=0.03)
    if kind == "cluster":
        assert nx.number_connected_components(graph_of((T != 0).any(0))) == 3


@pytest.mark.slow
def test_scale_free_trees_grow_hubs_as_networkx_does():
    trees = [graph_of(T) for T in many("scale_free")]
    peers = [nx.barabasi_albert_graph(P, 1, seed) for seed in range(100)]
    ours, theirs = (np.mean([max(dict(g.degree).values()) for g in gs]) for gs in (trees, peers))
    assert all(map(nx.is_tree, trees)) and ours == pytest.approx(theirs, rel=0.15)


def test_one_variable(dtype):
    for kind in ("scale_free", "cluster"):
        T = simulate.precision(KEY, 1, kind)
        assert T.dtype == dtype and T.tolist() == [[1]]


@pytest.mark.slow
def test_related_classes():
    T = np.asarray(jax.vmap(lambda key: simulate.related_precisions(key, 21, 3))(KEYS))
    chain = np.diagonal(T, 1, -2, -1) != 0
    assert (chain.sum(-1) == 16).all() and ((np.triu(T, 1) != 0).sum((-2, -1)) == 20).all()
    assert (chain[:, 0] != chain[:, 1]).any() and np.linalg.eigvalsh(T).min() > 0.0999
    assert len(np.unique(T[0])) == 3  # zero, one and a single value for every edge


def test_samples_have_the_covariance(dtype):
    covariances = np.stack([ar(4, 0.7), ar(4, -0.3)])
    X = np.asarray(simulate.sample(KEY, np.linalg.inv(covariances), 50_000))
    assert X.dtype == dtype and relative_error(X.mT @ X / 50_000, covariances) < 0.02


def test_scores_of_edges_match_scikit_learn():
    truth, *estimates = many("random", degree=10)[:3]
    estimates = np.stack([*estimates, np.eye(P), truth])
    for ours, theirs in (
        (simulate.edge_precision, lambda *a: metrics.precision_score(*a, zero_division=0)),
        (simulate.edge_recall, metrics.recall_score),
        (simulate.f1, metrics.f1_score),
        (simulate.matthews, metrics.matthews_corrcoef),
    ):
        expected = [theirs(truth[UPPER] != 0, E[UPPER] != 0) for E in estimates]
        np.testing.assert_allclose(ours(estimates, truth), expected, atol=1e-6)


def test_areas_match_scikit_learn_in_any_order():
    truth = np.asarray(simulate.precision(KEY, P, "band"))
    strength = np.round(10 * np.abs(np.corrcoef(draw(np.linalg.inv(truth), 40).T)))
    path = 1.0 * (strength >= np.array([3, 1, 9, 5, 2, 8, 4, 6, 7, 3])[:, None, None])
    broken = as_fit(path, [Status.NOT_CONVERGED] + [Status.CONVERGED] * 9)
    for ours, theirs in (
        (simulate.roc_auc, metrics.roc_auc_score),
        (simulate.pr_auc, metrics.average_precision_score),
    ):
        expected = pytest.approx(theirs(truth[UPPER] != 0, strength[UPPER]), abs=1e-6)
        assert ours(path, truth) == expected and np.isnan(ours(broken, truth))
        assert ours(broken, truth, skip_failed=True) == expected


def test_losses(dtype):
    E, T = ar(5, 0.3), 2 * ar(5, -0.6)
    ratio = E @ np.linalg.inv(T)
    kl = (np.trace(ratio) - np.linalg.slogdet(ratio)[1] - 5) / 2
    assert simulate.kl_loss(E, T) == pytest.approx(kl, rel=1e-5)
    assert simulate.frobenius_loss(E, T) == pytest.approx(np.linalg.norm(E - T), rel=1e-5)
    assert simulate.frobenius_loss(E, T, relative=True) == pytest.approx(relative_error(E, T))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["edge_precision", "edge_recall", "f1", "matthews", "kl_loss", "frobenius_loss"]
)
def test_a_failed_fit_scores_nan(name):
    T = np.asarray(simulate.precision(KEY, P))
    fits = as_fit(np.stack([T, T, np.nan * T]), [0, Status.NOT_CONVERGED, Status.NO_SOLUTION])
    score = getattr(simulate, name)
    for scores in (score(fits, T), jax.jit(jax.vmap(score, (0, None)))(fits, T)):
        np.testing.assert_allclose(scores, ["loss" not in name, np.nan, np.nan], atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate.precision(KEY, 5, "star"), "kind must be"),
        (lambda: simulate.precision(KEY, 0), "p must be"),
        (lambda: simulate.precision(KEY, 5, strength=2), "strength must be"),
        (lambda: simulate.precision(KEY, 5, "random", degree=-1), "degree must be"),
        (lambda: simulate.sample(KEY, [[1, 2], [2, 1]], 5), "positive definite"),
        (lambda: simulate.sample(KEY, [[1, 0.5], [0, 1]], 5), "symmetric"),
        (lambda: simulate.f1(np.eye(3), np.eye(4)), "shape"),
        (lambda: simulate.roc_auc(np.eye(3), np.eye(3)), "leading axis"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_bad_traced_strength_gives_nan():
    good, bad = jax.vmap(lambda s: simulate.precision(KEY, P, strength=s))(np.array([0.3, 2]))
    assert np.isfinite(good).all() and np.isnan(bad).all()


@pytest.mark.slow
def test_published_designs():
    key = jax.random.key(0)
    T = np.asarray(
        gg.simulate.precision(key, 200, "neighborhood", strength=0.245, min_eigenvalue=0.01)
    )
    degrees = (T != 0).sum(1) - 1
    assert degrees.max() == 4 and degrees.mean() > 2.5
    assert float(gg.simulate.strength(T)) == pytest.approx(0.245)
    sizes = -np.diag(gg.simulate.precision(key, 200, strength=(0.1, 0.4)), 1)
    assert 0.1 <= sizes.min() < 0.12 and 0.38 < sizes.max() <= 0.4
    with pytest.warns(UserWarning, match="60% of it"):
        gg.simulate.precision(key, 10, "hub", strength=0.5)
    model = gg.simulate.ising(key, 6, strength=0.6)
    assert gg.simulate.f1(gg.ising.fit(gg.ising.sample(key, model, 1000)), model) > 0.9


@pytest.mark.slow
def test_rates_and_areas_of_a_joint_path():
    chain, three = (
        np.eye(4, k=1) + np.eye(4, k=-1),
        np.ones((4, 4)) - np.eye(4, k=3) - np.eye(4, k=-3),
    )
    assert float(gg.simulate.false_discovery_rate(three, chain)) == pytest.approx(2 / 5)
    assert float(gg.simulate.false_positive_rate(three, chain)) == pytest.approx(2 / 3)
    truth = gg.simulate.related_precisions(jax.random.key(0), 11, rewired=0.1)
    path = gg.joint_path(np.linalg.inv(truth), np.geomspace(0.5, 0.02, 6), [0.0, 0.05])
    false, true = gg.simulate.roc_curve(path, truth)
    assert false.shape == (6, 2, 2) and (true[0] == 0).all() and (true[-1] == 1).all()
    np.testing.assert_allclose(
        gg.simulate.roc_auc(path, truth)[1], gg.simulate.roc_auc(path[:, 1], truth)
    )
    differing = gg.simulate.differences(truth)
    assert differing.sum() == 8
    assert gg.simulate.f1(gg.simulate.differences(path[-1, 1], tol=0.1), differing) == 1
