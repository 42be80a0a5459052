"""What every public function has in common: labels, the rules for tables, and results."""

from functools import cache

import jax
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose, assert_array_equal
from support import ar, draw

import jaxggm as gg
from jaxggm import boltzmann, gaussian, graphs, inference, ising, mrf, plot, simulate

NAMES, SHUFFLED = list("abcde"), list("caebd")
S = pd.DataFrame(ar(5, 0.5), NAMES, NAMES)
CHAIN = S == 0.5
TRUTH = pd.DataFrame(np.linalg.inv(S).round(6), NAMES, NAMES)
TABLE = pd.DataFrame(draw(ar(5, 0.6), 400), columns=NAMES)
BITS = (TABLE > 0).astype(int)
MODEL = ising.Ising(CHAIN * np.outer(*[np.arange(1, 6) / 5] * 2), np.arange(5) / 5, (0, 1))
UNEVEN = S * np.outer(*[np.arange(1, 6)] * 2)
POS = pd.DataFrame(np.arange(10.0).reshape(5, 2) ** 2, NAMES)


def shuffled(x):
    return x.loc[SHUFFLED, SHUFFLED] if x.ndim == 2 and list(x.index) == NAMES else x[SHUFFLED]


def renamed(x):
    return x.rename({"a": "z"}) if x.ndim == 1 else x.rename(index={"a": "z"}, columns={"a": "z"})


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


# Labels

LABELLED = {
    "adjacency": (lambda A: gg.known_graph(S, A).precision, CHAIN),
    "zeros": (lambda A: gg.glasso(S, 0.1, zeros=A).precision, CHAIN),
    "lam": (lambda A: gg.glasso(S, A).precision, UNEVEN / 50),
    "classes": (lambda A: gg.joint_glasso([S, A], 0.3, 0.0).precision, S),
    "log_likelihood": (lambda A: gg.log_likelihood(gg.as_fit(TRUTH), A, 10), UNEVEN),
    "log_density": (lambda X: gaussian.log_density(X, TRUTH), TABLE),
    "mean": (lambda m: gaussian.log_density(TABLE, TRUTH, m), TABLE.iloc[0]),
    "conditional": (lambda m: gaussian.conditional(TRUTH, "b", 1.0, m).mean, TABLE.iloc[0]),
    "energy": (lambda X: ising.energy(MODEL, X), BITS),
    "conditionals": (lambda X: ising.conditionals(MODEL, X), BITS),
    "log_probability": (lambda X: ising.log_probability(MODEL, X), BITS),
    "init": (lambda X: ising.sample(jax.random.key(0), MODEL, 400, sweeps=0, init=X), BITS),
    "f1": (lambda T: simulate.f1(gg.as_fit(TRUTH), T), TRUTH),
    "kl_loss": (lambda T: simulate.kl_loss(gg.as_fit(TRUTH), T), UNEVEN),
    "frobenius_loss": (lambda T: simulate.frobenius_loss(T, TRUTH), UNEVEN),
    "deviance_test": (lambda A: inference.deviance_test(TABLE.cov(), A, 400).deviance, CHAIN),
    "start": (lambda A: len(inference.stepwise(S=S, n=400, start=A).moves), CHAIN),
    "banned": (lambda A: inference.stepwise(TABLE, zeros=A, max_moves=2).score, CHAIN),
    "edge_weights": (
        lambda A: inference.bootstrap(TABLE, 0.02, num_resamples=8, edge_weights=A).mean,
        UNEVEN,
    ),
    "groups": (lambda g: plot.layout(CHAIN, groups=g), pd.Series([0, 0, 0, 1, 1], NAMES)),
}


@pytest.mark.slow
@pytest.mark.parametrize(("call", "labelled"), LABELLED.values(), ids=LABELLED)
def test_labelled_inputs_meet_by_label(call, labelled):
    assert_allclose(call(shuffled(labelled)), call(labelled), rtol=1e-4, atol=1e-6)
    with pytest.raises(ValueError, match="same labels"):
        call(renamed(labelled))


def test_positions_and_given_values_meet_by_label():
    ax = plot.network(CHAIN, pos=POS.loc[SHUFFLED])
    assert_array_equal(ax.collections[0].get_offsets(), POS)
    by_name = gaussian.conditional(TRUTH, ["d", "a"], pd.Series({"a": 1.0, "d": -2.0}))
    assert_allclose(by_name.mean, gaussian.conditional(TRUTH.values, [3, 0], [-2.0, 1.0]).mean)


def test_class_labels_follow_the_rows():
    table, labels = TABLE * np.repeat([5, 1], 200)[:, None], pd.Series(np.arange(400) < 200)
    mixed = gg.class_covariances(table.sample(frac=1, random_state=0), labels)
    assert_allclose(mixed.S, gg.class_covariances(table, labels).S, rtol=1e-4, atol=1e-5)


def test_integer_names_stay_integers():
    fit = gg.known_graph(TABLE.set_axis(range(1, 6), axis=1).cov(), CHAIN.values)
    assert graphs.markov_blanket(fit, 1) == [2]
    assert gaussian.conditional(fit, 1, 0.0).variables.tolist() == [1, 2, 3, 4]


@pytest.mark.slow
def test_the_estimator_keeps_the_names():
    assert gg.sklearn.GraphicalLasso().fit(TABLE).fit_.names == tuple(NAMES)


@pytest.mark.slow
def test_new_names_compile_nothing(caplog):
    def analyse(names):
        table = TABLE.set_axis(names, axis=1)
        bits, fit = 1 * (table > 0), gg.glasso(table.corr(), 0.3)
        gg.edges(inference.desparsify(table))
        inference.deviance_test(table.cov(), fit, 400)
        inference.bootstrap(table, 0.2, num_resamples=8)
        inference.stepwise(table, max_moves=1)
        gaussian.log_density(table, gg.select(table))
        simulate.f1(fit, fit), simulate.kl_loss(fit, fit)
        model = ising.fit(bits, lam=0.08)
        ising.log_probability(model, bits), ising.moments(model)
        ising.sample(jax.random.key(0), model, 4)

    analyse(NAMES)
    with jax.log_compiles():
        analyse(list("vwxyz"))
    assert "Compiling" not in caplog.text


# Tables


@pytest.mark.parametrize(
    "call",
    [
        inference.desparsify,
        inference.stepwise,
        lambda X: inference.bootstrap(X, 0.1),
        gg.learn.folds,
        gg.select,
        gg.neighborhood,
        ising.fit,
        boltzmann.fit_visible,
    ],
)
def test_a_correlation_matrix_is_not_data(call):
    with pytest.raises(ValueError, match=r"symmetric|binary"):
        call(S)


@pytest.mark.parametrize(
    "call",
    [
        lambda X: gg.sklearn.GraphicalLasso(0.1).fit(X),
        lambda X: gaussian.log_density(X, TRUTH),
        lambda X: inference.adjust_p_values(X),
        lambda X: ising.energy(MODEL, X),
        lambda X: gg.covariance(TABLE, weights=X[:, 0]),
        inference.desparsify,
        ising.fit,
    ],
)
def test_masked_entries_are_not_dropped(call):
    X = np.ma.array(BITS.values, float)
    X[0, 0] = np.ma.masked
    with pytest.raises(ValueError, match=r"masked|NaN"):
        call(X)


def test_ordered_categories_are_ordinal_items():
    codes = np.random.default_rng(0).integers(0, 3, (50, 2))
    levels = ["low", "mid", "high"]
    table = pd.DataFrame({k: pd.Categorical.from_codes(codes[:, k], levels, True) for k in (0, 1)})
    assert_allclose(*(gg.correlation(X, method="polychoric") for X in (table, codes)))


# Results

GAUSSIAN = {
    "fit": lambda: gg.glasso(S, 0.3),
    "point": lambda: gg.glasso_path(S, [0.6, 0.3])[1],
    "known": lambda: gg.as_fit(TRUTH),
    "selection": lambda: gg.select(TABLE),
    "tests": lambda: inference.desparsify(TABLE),
    "bootstrap": lambda: inference.bootstrap(TABLE, 0.2, num_resamples=8),
    "stepwise": lambda: inference.stepwise(TABLE),
    "deviance": lambda: inference.deviance_test(S, CHAIN, 400),
}
RESULTS = GAUSSIAN | {
    "nodewise": lambda: gg.neighborhood(TABLE, [0.3, 0.2])[0],
    "ising": lambda: MODEL,
    "ising fit": lambda: ising.fit(BITS, lam=0.08),
    "field": lambda: ising.as_markov_field(MODEL),
    "trained": lambda: boltzmann.fit_visible(BITS, steps=5),
}


@cache
def result(kind):
    return RESULTS[kind]()


def check_graph(graph, A, names):
    count = A.sum() // 2
    assert count > 0
    assert len(gg.edges(graph)) == count
    assert_array_equal(nx.to_numpy_array(graphs.to_networkx(graph), names, weight=None), A)
    assert graphs.markov_blanket(graph, names[0]) == [names[j] for j in np.flatnonzero(A[0])]
    assert graphs.separated(graph, 0, 4, [1, 2, 3]) == (not A[0, 4])
    assert plot.layout(graph).shape == (5, 2)
    assert len(plot.network(graph, pos=POS.values).collections[1].get_segments()) == count
    assert sum(image.get_array().count() for image in plot.matrix(graph).images) == 2 * count
    assert simulate.f1(graph, A) == simulate.edge_recall(A, graph) == 1
    assert_array_equal(gg.known_graph(TABLE.cov(), graph).adjacency, A)
    assert not (gg.glasso(S, 0.1, zeros=graph).adjacency & A).any()
    assert inference.deviance_test(S, graph, 400).df == 10 - count
    assert inference.stepwise(TABLE, start=graph, direction="forward").num_edges >= count


@pytest.mark.slow
@pytest.mark.parametrize("kind", RESULTS)
def test_every_result_is_a_graph(kind):
    found = result(kind)
    A = np.asarray(found.adjacency)
    assert found.converged and found.names == tuple(NAMES) and found.num_edges == A.sum() // 2
    assert_array_equal(jax.jit(lambda x: x)(found).adjacency, A)
    check_graph(found, A, NAMES)


@pytest.mark.parametrize("convert", [scipy.sparse.csr_array, nx.from_numpy_array])
def test_other_libraries_graphs_are_read(convert):
    check_graph(convert(CHAIN.values), CHAIN.values, list(range(5)))


@pytest.mark.parametrize("kind", GAUSSIAN)
def test_every_gaussian_result_is_a_precision(kind):
    found = result(kind)
    T = (found.fit if kind == "deviance" else found).precision
    for call in (
        lambda T: gg.log_likelihood(T, S, 10),
        lambda T: gaussian.log_density(TABLE, T),
        lambda T: gaussian.conditional(T, 0, 1.0).mean,
        lambda T: simulate.sample(jax.random.key(0), T, 3),
        lambda T: simulate.kl_loss(T, TRUTH),
    ):
        assert_array_equal(call(found), call(T))


@pytest.mark.parametrize("kind", [kind for kind in RESULTS if kind not in ("deviance", "trained")])
def test_every_result_stacks_and_indexes(kind):
    one = result(kind)
    batch = jax.tree.map(lambda x: np.stack([x] * 3), one)
    assert len(batch) == 3 and batch.num_edges.shape == (3,) and "batch" in repr(batch)
    assert_array_equal(batch[..., 2].adjacency, one.adjacency)
    assert batch[1].names == one.names
    with pytest.raises(IndexError):
        batch[0, 0]
    with pytest.raises(TypeError, match="not a path"):
        len(one)


def test_holders_are_still_tuples():
    _, df, _, fit = result("deviance")
    model, _ = trained = result("trained")
    assert df == 6 and fit.num_edges == 4
    assert_array_equal(ising.energy(trained, BITS), ising.energy(model, BITS))
    assert boltzmann.fit_rbm(jax.random.key(0), BITS, 2, epochs=1).num_edges == 10


def test_the_edges_of_tests_are_the_significant_ones():
    tests = inference.desparsify(TABLE, lam=0.01)
    assert tests.fit.num_edges > tests.num_edges >= 4
    assert_array_equal(tests.adjacency, tests.significant())
    assert_array_equal(tests.weights, tests.partial_correlation * tests.significant())


@pytest.mark.slow
def test_an_edge_with_no_direction_has_no_sign():
    table = TABLE[["a", "b", "c"]].assign(a=np.digitize(-TABLE.a, (-0.5, 0.5)))
    fit = gg.neighborhood(table, 0.15, kinds={"a": "categorical"})
    graph = graphs.to_networkx(fit)
    assert "sign" not in graph.edges["a", "b"] and graph.edges["b", "c"]["sign"] == 1
    for found in (fit, graph):
        signs = gg.edges(found).set_index(["source", "target"]).sign
        assert np.isnan(signs["a", "b"]) and signs["b", "c"] == 1
    ax = plot.network(fit)
    greys = [len(set(rgba[:3])) == 1 for rgba in ax.collections[1].get_colors()]
    assert sum(greys) == fit.adjacency[0].sum() < len(greys)
    assert legend(plot.matrix(fit)) == ["no sign"]
    key = ax.get_legend().get_lines()[legend(ax).index("no sign")]
    assert to_hex(key.get_color()) == "#6f6f6f"


def test_ising_paths_and_criteria_are_drawn():
    lams = [0.3, 0.1, 0.05]
    path = ising.fit(BITS, lam=lams)
    assert len(path) == 3 and path[0].num_edges < path[2].num_edges
    assert len(legend(plot.path(path, lams, highlight=2))) == 2
    assert len(plot.criterion(ising.fit(BITS)).lines) == 5 + 1


@pytest.mark.slow
def test_ising_chooses_its_penalty_under_a_trace():
    eager, flags = ising.fit(BITS), BITS.values > 0
    traced = jax.jit(jax.vmap(ising.fit))(flags[None])[0]
    assert eager.num_edges >= 4
    assert_array_equal(traced.adjacency, eager.adjacency)
    assert_allclose(traced.coupling, eager.coupling, atol=1e-3)
    with pytest.raises(ValueError, match="coding="):
        jax.jit(ising.fit)(BITS.values)


def test_a_field_has_unsigned_edges():
    field = mrf.from_potentials({(0, 1): [[1.0, 2.0], [2.0, 1.0]]})
    assert gg.edges(field).sign.isna().tolist() == [True]
