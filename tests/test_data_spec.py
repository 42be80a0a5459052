"""A table is read once, and new rows, resamples and summaries follow that reading."""

from functools import partial

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import ar, draw

import jaxggm as gg
from jaxggm import graphs, inference

LATENT = draw(ar(5, 0.7), 800)
EXPECTED_R_SQUARED = 1 - 1 / np.linalg.inv(ar(5, 0.7)).diagonal()
INCOMPLETE = np.where(np.random.default_rng(1).random(LATENT.shape) < 0.1, np.nan, LATENT)
MIXED = pd.DataFrame(LATENT, columns=list("abcde")).assign(
    b=np.where(LATENT[:, 1] > 0, "yes", "no"),
    d=np.array(["x", "y", "z"])[np.digitize(LATENT[:, 3], [-0.5, 2.4])],
)


def correlate(X):
    return np.corrcoef(np.asarray(X, float).T)


def build_rare_pair(joint_count, single_count, row_count=600):
    cells = [[1, 1], [1, 0], [0, 1], [0, 0]]
    counts = [joint_count, single_count, single_count, row_count - joint_count - 2 * single_count]
    pair = np.random.default_rng(0).permutation(np.repeat(cells, counts, 0))
    return np.c_[pair, draw(ar(6, 0.5), row_count)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "choose_graph",
    [gg.select, partial(gg.select, correlation="auto"), gg.neighborhood, inference.desparsify],
)
@pytest.mark.parametrize(("joint_count", "single_count"), [(6, 6), (9, 14), (1, 3)])
def test_rare_pair_has_edge_when_exact_test_is_decisive(choose_graph, joint_count, single_count):
    X = build_rare_pair(joint_count, single_count)
    p_value = stats.fisher_exact(pd.crosstab(X[:, 0], X[:, 1])).pvalue
    assert p_value < 1e-7 or p_value > 5e-3
    assert choose_graph(X).adjacency[0, 1] == (p_value < 1e-7)


def test_select_finds_no_edges_from_one_outlying_row():
    X = draw(np.eye(8), 500)
    X[0] = 30
    assert gg.select(X).num_edges == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "choose_graph",
    [gg.select, partial(gg.select, correlation="spearman"), gg.neighborhood],
)
@pytest.mark.parametrize("missing_fraction", [0, 0.05, 0.25])
def test_total_column_is_refused(choose_graph, missing_fraction):
    X = draw(np.eye(20), 300)
    X[:, 7] = X[:, :3].sum(1)
    X[np.random.default_rng(0).random(X.shape) < missing_fraction] = np.nan
    with pytest.raises(ValueError, match="dependent columns: column 0, column 1, column 2, col"):
        choose_graph(X, missing="pairwise")


def test_select_accepts_rare_columns_that_are_dependent_by_chance():
    X = np.c_[np.zeros((200, 3)), draw(ar(5, 0.6), 200)]
    X[[4, 4, 9, 9], [0, 2, 1, 2]] = 1
    assert np.asarray(gg.select(X).adjacency)[3:, 3:].sum() == 8


@pytest.mark.parametrize(
    ("method", "X"),
    [
        ("nonparanormal", np.exp(2 * LATENT)),
        ("kendall", LATENT**3),
        ("polychoric", np.digitize(LATENT, [0, 1])),
        ("auto", np.where(np.arange(5) % 2, LATENT > 0.5, LATENT)),
    ],
)
@pytest.mark.slow
def test_new_rows_are_scored_by_the_fitted_correlation(method, X):
    result = gg.select(X[:400], correlation=method)
    scores = graphs.predictability(result, X[400:])
    np.testing.assert_allclose(scores, EXPECTED_R_SQUARED, atol=0.12)
    # The gain over independence is the mutual information, whatever the margins.
    empty = gg.select(X[:400], correlation=method, lams=[2.0])
    expected_gain = -np.linalg.slogdet(ar(5, 0.7))[1] / 2
    assert result.score(X[400:]) - empty.score(X[400:]) == pytest.approx(expected_gain, abs=0.2)


@pytest.mark.slow
def test_clr_fit_recovers_chain_and_its_predictability():
    abundances = np.exp(1.5 * draw(ar(20, 0.6), 600, seed=2))
    fractions = abundances / abundances.sum(1, keepdims=True)
    counts = np.random.default_rng(0).multinomial(20_000, fractions)
    result = gg.select(counts, correlation="clr")
    assert 19 <= result.num_edges <= 22
    expected = 1 - 1 / np.linalg.inv(ar(20, 0.6)).diagonal()
    np.testing.assert_allclose(graphs.predictability(result, counts), expected, atol=0.15)


@pytest.mark.parametrize("missing", ["complete", "pairwise"])
def test_new_rows_may_have_missing_values(missing):
    result = gg.select(INCOMPLETE, missing=missing)
    assert missing in str(result)
    assert result.score(INCOMPLETE) == pytest.approx(float(result.score(LATENT)), abs=0.15)
    scores = graphs.predictability(result, INCOMPLETE, missing=missing)
    np.testing.assert_allclose(scores, graphs.predictability(result, LATENT), atol=0.05)


@pytest.mark.slow
def test_predictability_matches_levels_by_label():
    fit = gg.neighborhood(MIXED, 0.01)
    rows = MIXED[MIXED.d != "z"]
    expected = graphs.predictability(fit, rows)
    assert expected.min() > 0.3
    recoded = rows.astype({"b": pd.CategoricalDtype(["yes", "no"]), "d": "category"})
    pd.testing.assert_series_equal(graphs.predictability(fit, recoded), expected)
    assert graphs.predictability(fit, rows[rows.b == "no"]).isna().tolist() == [0, 1, 0, 0, 0]
    with pytest.raises(ValueError, match="'maybe', which is not among the levels"):
        graphs.predictability(fit, rows.replace({"b": {"no": "maybe"}}))


def test_matrix_of_the_wrong_kind_is_refused():
    fit = gg.select(LATENT)
    for matrix in (fit.weights, fit.partial_correlation):
        with pytest.raises(ValueError, match=r"precision|positive definite"):
            graphs.predictability(matrix, LATENT)
    for matrix in (fit.precision, gg.simulate.precision(jax.random.key(0), 5)):
        with pytest.raises(ValueError, match="as_fit"):
            graphs.centrality(matrix)
    np.testing.assert_allclose(graphs.centrality(fit.partial_correlation), graphs.centrality(fit))


def test_groups_may_list_their_members():
    fit = gg.select(LATENT)
    by_members = graphs.centrality(fit, {"left": [0, 1], "right": [2, 3, 4]})
    pd.testing.assert_frame_equal(by_members, graphs.centrality(fit, list("llrrr")))
    with pytest.raises(ValueError, match="groups must map"):
        graphs.centrality(fit, {"a": "left"})


def test_parallel_edges_are_refused():
    with pytest.raises(ValueError, match="several edges"):
        gg.edges(nx.MultiGraph([(0, 1), (0, 1)]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"zeros": np.eye(5, dtype=bool)[::-1]}, "zeros"),
        ({"effective_n": False}, "effective_n=False"),
        ({"criterion": "cv", "folds": 3}, "folds   3"),
        ({"correlation": "spearman"}, "spearman"),
        ({"prune": False}, "prune   no"),
        ({"estimator": gg.learn.mcp_glasso, "lams": [0.1]}, "mcp_glasso"),
    ],
)
def test_summary_states_option(options, expected_text):
    assert expected_text in str(gg.select(LATENT, **options))
    assert expected_text not in str(gg.select(LATENT))


def test_summary_claims_nothing_about_a_given_matrix_or_estimator():
    def invert(S, lam, init):
        return gg.as_fit(jax.numpy.linalg.inv(S + lam * np.eye(5)))

    text = str(gg.select(S=correlate(LATENT), n=800, estimator=invert, lams=[0.1]))
    assert "pearson" not in text and "no bound" in text


@pytest.mark.parametrize(
    "call",
    [
        partial(inference.bootstrap, num_resamples=2),
        partial(inference.bootstrap, procedure=gg.neighborhood, num_resamples=2),
        partial(inference.stability, num_resamples=1),
        partial(inference.compare, labels=np.arange(800) % 2, num_resamples=2),
        partial(gg.sparse.glasso, lam=0.3),
        lambda X, **options: graphs.predictability(gg.select(LATENT), X, **options),
    ],
)
@pytest.mark.slow
def test_missing_value_error_suggests_only_accepted_options(call):
    with pytest.raises(ValueError, match="missing='complete'") as error:
        call(INCOMPLETE)
    for missing in ("complete", "pairwise"):
        if f"missing={missing!r}" in str(error.value):
            call(INCOMPLETE, missing=missing)


@pytest.mark.slow
def test_resample_keeps_the_column_kinds_of_the_table():
    kinds = []

    def record_kinds(choose_graph, X):
        result = choose_graph(X)
        kinds.append(result.data_spec.kinds)
        return result

    scores = np.c_[np.round(LATENT[:, 0].clip(-3, 3)), LATENT[:, 1:]]
    scores[0, 0] = 4  # an eighth level, which some resamples lack
    for X, choose_graph in (
        (scores, partial(gg.select, correlation="auto", lams=[0.1])),
        (MIXED.assign(d=["z", *MIXED.d.replace("z", "y")[1:]]), partial(gg.neighborhood, lam=0.1)),
    ):
        kinds.clear()
        inference.bootstrap(X, partial(record_kinds, choose_graph), num_resamples=8)
        assert len(kinds) == 9 and len(set(kinds)) == 1


@pytest.mark.slow
def test_bootstrap_does_not_refuse_resamples_of_low_rank():
    assert inference.bootstrap(draw(ar(7, 0.7), 10), num_resamples=6).num_failed == 0


@pytest.mark.slow
def test_bootstrap_of_cross_validation_holds_out_no_copies():
    procedure = partial(gg.select, criterion="cv")
    result = inference.bootstrap(draw(np.eye(12), 60), procedure, num_resamples=10)
    assert np.count_nonzero(result.draws) / 10 < 12


def test_batched_bootstrap_ignores_a_large_offset():
    offset = np.array([0, 0, 0, 0, 1e7])
    plain, shifted = (
        inference.bootstrap(X, correlate_traceably, num_resamples=8, batch_size=4)
        for X in (LATENT, LATENT + offset)
    )
    np.testing.assert_allclose(shifted.draws, plain.draws, atol=1e-4)


def correlate_traceably(X):
    return gg.correlation(X)


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [None, 4])
def test_resampling_raises_first_cause_when_most_resamples_fail(batch_size):
    X = np.c_[LATENT[:100], np.eye(100)[:, :6]]  # most resamples lack one of six rows
    for procedure in (0.3, correlate_traceably):
        with pytest.raises(gg.ConvergenceError, match=r"first cause.*constant"):
            inference.bootstrap(X, procedure, num_resamples=12, batch_size=batch_size)
    with pytest.raises(gg.ConvergenceError, match=r"first cause.*constant"):
        inference.stability(X, correlate_traceably, num_resamples=20)


def test_bootstrap_table_has_no_sign_for_categorical_edges():
    table = inference.bootstrap(MIXED, partial(gg.neighborhood, lam=0.1), num_resamples=2).table()
    assert (table.sign.isna() == ((table.source == "d") | (table.target == "d"))).all()


@pytest.mark.parametrize("criterion", ["cv", "stars"])
def test_select_raises_when_most_resamples_have_a_constant_column(criterion):
    with pytest.raises(gg.ConvergenceError, match=r"cannot use .* is constant"):
        gg.select(np.c_[LATENT[:400], np.eye(400)[:, :20]], criterion=criterion)


@pytest.mark.slow
def test_select_has_finite_gradient_in_the_data():
    def sum_precision(X):
        return gg.select(X, lams=[0.2], refit=False).precision.sum()

    for X in (LATENT[:100], build_rare_pair(6, 6)):
        assert np.isfinite(jax.grad(sum_precision)(X)).all()
