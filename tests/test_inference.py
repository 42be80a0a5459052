import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import ar, dataset, draw, reference

import jaxggm as gg
from jaxggm import inference

P = 5  # one size for nearly every test, so that they share their compiles
CHAIN = np.abs(np.subtract.outer(range(P), range(P))) == 1
PAIRS = np.triu_indices(P, 1)


def partial_correlation(S):
    T = np.linalg.inv(S)
    return -T / np.sqrt(np.outer(np.diag(T), np.diag(T)))


def sample_covariances(covariance, n, count):
    return np.stack([np.cov(draw(covariance, n, seed).T, bias=True) for seed in range(count)])


def objective_by_scaling(S, graph):
    """The minimum of `tr(S T) - log det T` over a graph, by iterative proportional scaling."""
    T, inv = np.diag(1 / np.diag(S)), np.linalg.inv
    for _ in range(30):
        for pair in np.argwhere(np.triu(graph)):
            block = np.ix_(pair, pair)
            T[block] += inv(S[block]) - inv(inv(T)[block])
    return (S * T).sum() - np.linalg.slogdet(T)[1]


def toggled(graph, i, j):
    graph = graph.copy()
    graph[i, j] = graph[j, i] = not graph[i, j]
    return graph


def test_deviance_of_the_marks_butterfly():
    case = reference("known_graph_marks")
    test = inference.deviance_test(case["S"], case["adjacency"], case["n"].item())
    assert test.df == 4
    assert float(test.deviance) == pytest.approx(0.895712, abs=1e-4)
    assert float(test.p_value) == pytest.approx(case["p_value"].item(), abs=1e-4)


def test_deviance_against_iterative_scaling():
    S, cycle = np.cov(draw(ar(P, 0.5), 50).T), toggled(CHAIN, 0, 4)
    deviance = 50 * (objective_by_scaling(S, cycle) - P - np.linalg.slogdet(S)[1])
    test = inference.deviance_test(S, cycle, 50, effective_n=False)
    assert test.df == 5 and float(test.deviance) == pytest.approx(deviance, abs=1e-3)
    assert float(test.p_value) == pytest.approx(stats.chi2.sf(deviance, 5), abs=1e-3)


def test_deviance_of_the_complete_graph_and_of_singular_data():
    test = inference.deviance_test(ar(P, 0.5), np.ones((P, P)), 50)
    assert (test.df, test.p_value) == (0, 1)
    singular = np.cov(draw(ar(P, 0.5), 4).T)
    for n in (4, 400):
        with pytest.raises(ValueError, match="does not exist"):
            inference.deviance_test(singular, CHAIN, n)


@pytest.mark.slow
def test_deviance_p_values_are_uniform_under_the_graph():
    S = sample_covariances(ar(P, 0.5), 500, 600)
    p_values = gg.batch_map(lambda S: inference.deviance_test(S, CHAIN, 500).p_value, S)
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


@pytest.mark.parametrize("method", ["bh", "by"])
def test_adjusted_p_values_match_scipy_and_skip_nan(method):
    p_values = np.random.default_rng(0).random(40).round(2) ** 3
    adjusted = inference.adjust_p_values(np.append(np.nan, p_values), method)
    assert np.isnan(adjusted[0])
    expected = stats.false_discovery_control(p_values, method=method)
    np.testing.assert_allclose(adjusted[1:], expected, rtol=1e-5)


@pytest.mark.slow
def test_desparsified_intervals_and_tests_are_calibrated():
    p, n = 20, 200
    truth = np.linalg.inv(ar(p, 0.5))
    absent = np.abs(truth) < 1e-9
    present = ~absent & ~np.eye(p, dtype=bool)

    def analyse(S):
        tests = inference.desparsify(S=S, n=n)
        return *tests.interval(0.9), tests.p_value, tests.significant(0.1)

    lower, upper, p_value, found = gg.batch_map(analyse, sample_covariances(ar(p, 0.5), n, 128))
    covered = np.asarray((lower < truth[None]) & (truth[None] < upper))
    assert covered[:, present].mean() == pytest.approx(0.9, abs=0.025)
    assert covered[:, absent].mean() == pytest.approx(0.9, abs=0.015)
    assert np.mean(p_value[:, absent] < 0.01) == pytest.approx(0.01, abs=0.004)
    assert 0.05 < np.mean(found[:, absent].sum(1) / found.sum((1, 2))) < 0.11
    assert found[:, present].mean() > 0.95


def test_desparsify_follows_its_formula_in_the_units_of_the_data():
    X = draw(ar(P, 0.5), 80) * 10.0 ** np.arange(-2, 3)
    tests = inference.desparsify(pd.DataFrame(X, columns=list("abcde")), 0.2, refit=False)
    S, T = np.cov(X.T, bias=True), np.asarray(tests.fit.precision, float)
    assert 0 < tests.fit.num_edges < 10
    np.testing.assert_allclose(tests.precision, 2 * T - T @ S @ T, rtol=1e-3)
    variance = (np.outer(np.diag(T), np.diag(T)) + T**2) / 80
    np.testing.assert_allclose(tests.standard_error, np.sqrt(variance), rtol=1e-4)
    table = tests.table()
    assert set(table.source[:4] + table.target[:4]) == {"ab", "bc", "cd", "de"}
    np.testing.assert_allclose(table.q_value, stats.false_discovery_control(table.p_value), 1e-4)


def test_bootstrap_matches_the_same_resamples_in_numpy():
    X, key, count = draw(ar(P, 0.5), 200), jax.random.key(3), 300  # more than one round
    rows = jax.vmap(lambda key: jax.random.randint(key, (200,), 0, 200))(
        jax.random.split(key, count)
    )
    draws = np.stack([partial_correlation(np.cov(X[r].T))[PAIRS] for r in np.asarray(rows)])
    result = inference.bootstrap(X, 0, num_resamples=count, level=0.9, key=key)
    expected = {
        "estimate": partial_correlation(np.cov(X.T))[PAIRS],
        "lower": np.quantile(draws, 0.05, axis=0),
        "upper": np.quantile(draws, 0.95, axis=0),
        "mean": draws.mean(0),
        "standard_error": draws.std(0, ddof=1),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(result, name)[PAIRS], values, atol=3e-4, err_msg=name)


def test_bootstrap_frequencies_tell_true_edges_from_false():
    result = inference.bootstrap(draw(ar(P, 0.5), 200), 0.3, num_resamples=192)
    assert result.num_failed == 0 and result.frequency[CHAIN].min() > 0.9
    assert 0 < result.frequency[np.triu_indices(P, 2)].mean() < 0.25


def test_bootstrap_intervals_are_calibrated():
    truth, covered = partial_correlation(ar(P, 0.5))[PAIRS], []
    for seed in range(50):
        result = inference.bootstrap(draw(ar(P, 0.5), 200, seed), 0, num_resamples=192, level=0.9)
        covered.append((result.lower[PAIRS] < truth) & (truth < result.upper[PAIRS]))
    assert np.mean(covered) == pytest.approx(0.9, abs=0.04)


@pytest.mark.slow
def test_bootstrap_of_refitted_rank_correlations(capsys):
    X = pd.DataFrame(np.exp(3 * draw(ar(P, 0.6), 200)), columns=list("abcde"))
    options = {"correlation": "nonparanormal", "refit": True, "zeros": ~CHAIN}
    result = inference.bootstrap(X, 0.3, num_resamples=64, progress=True, **options)
    assert "64/64" in capsys.readouterr().err
    np.testing.assert_array_equal(result.frequency, CHAIN)
    np.testing.assert_allclose(
        result.mean[CHAIN], partial_correlation(ar(P, 0.6))[CHAIN], atol=0.12
    )
    table = result.table()
    assert set(table.source[:4] + table.target[:4]) == {"ab", "bc", "cd", "de"}


@pytest.mark.slow
def test_unlucky_resamples_are_left_out_and_counted():
    X = draw(ar(13, 0.5), 16)
    X[:, 4] = np.arange(16) == 0
    result = inference.bootstrap(X, 0.3, num_resamples=200)
    assert result.num_failed / 200 == pytest.approx((15 / 16) ** 16, abs=0.1)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
    assert f"{result.num_failed} were left out" in repr(result)


def test_stepwise_finds_the_marks_butterfly_from_either_end():
    marks, butterfly = dataset("marks.csv"), reference("known_graph_marks")["adjacency"] != 0
    for direction in ("both", "backward"):
        result = inference.stepwise(marks, criterion="test", direction=direction)
        np.testing.assert_array_equal(result.adjacency, butterfly & ~np.eye(P, dtype=bool))
    assert result.table().deviance.sum() == pytest.approx(0.895712, abs=1e-3)
    assert set(gg.edges(result).source) <= set(marks.columns)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("criterion", "cost"),
    [("aic", 2), ("ebic", np.log(60) + 2 * np.log(P)), ("test", stats.chi2.isf(0.05, 1))],
)
def test_stepwise_takes_the_moves_of_a_plain_greedy_search(criterion, cost):
    S, graph = np.cov(draw(ar(P, 0.6), 60, 1).T), toggled(np.zeros((P, P), bool), 0, 4)
    result = inference.stepwise(S=S, n=60, criterion=criterion, start=graph, effective_n=False)

    def score(graph):
        return 60 * objective_by_scaling(S, graph) + cost * graph.sum() / 2

    def best_move(graph):
        return min((score(toggled(graph, *e)), e) for e in itertools.combinations(range(P), 2))

    for move in result.moves:
        value, pair = best_move(graph)
        assert (move.source, move.target) == pair
        assert move.score == pytest.approx(value, abs=1e-3)
        graph = toggled(graph, *pair)
    assert result.finished and best_move(graph)[0] > score(graph)
    assert criterion != "ebic" or {move.action for move in result.moves} == {"add", "drop"}


@pytest.mark.slow
def test_stepwise_with_huge_n_limits_and_a_short_list():
    found = inference.stepwise(S=ar(P, 0.5), n=1e7, shortlist=3)
    np.testing.assert_array_equal(found.adjacency, CHAIN)
    cut = inference.stepwise(S=ar(P, 0.5), n=1e7, zeros=CHAIN, max_moves=2)
    assert len(cut.moves) == 2 and not cut.finished and not cut.adjacency[CHAIN].any()


def test_stepwise_passes_over_graphs_that_have_no_fit():
    X = draw(ar(P, 0.5), 50)
    X[:, 1] = X[:, 0]
    result = inference.stepwise(X, max_moves=2)
    assert result.num_failed > 0 and result.fit.converged and not result.adjacency[0, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: inference.desparsify(S=np.eye(P)), "S together with its sample size n"),
        (lambda: inference.desparsify(S=np.eye(P), n=-3), "n must be"),
        (lambda: inference.desparsify(S=np.diag([1.0, 0, 1, 1, 1]), n=9), "column 1"),
        (lambda: inference.bootstrap(draw(np.eye(P), 200), 0.1, level=95), "level"),
        (lambda: inference.bootstrap(draw(np.eye(P), 200), -0.1), "negative"),
        (lambda: inference.stepwise(S=np.eye(P), n=9, criterion="cv"), "criterion"),
        (lambda: inference.adjust_p_values([0.1, 2.0]), "between 0 and 1"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
