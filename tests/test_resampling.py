"""The bootstrap of any procedure, stability and the comparison of groups."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import ar, draw

import jaxggm as gg
from jaxggm import inference

P = 5
CHAIN = np.isclose(ar(P, 0.5), 0.5)
TABLE = pd.DataFrame(draw(ar(P, 0.5), 300), columns=list("abcde"))


def lasso(X):
    return gg.glasso(gg.correlation(X), 0.1)


def in_numpy(X):
    return np.corrcoef(np.asarray(X).T)


def rows_of(count, n):
    keys = jax.random.split(jax.random.key(0), count)
    return np.asarray(jax.vmap(lambda key: jax.random.randint(key, (n,), 0, n))(keys))


@pytest.mark.slow
def test_the_bootstrap_repeats_the_whole_choice():
    found = inference.bootstrap(TABLE, gg.select, num_resamples=130, key=jax.random.key(0))
    np.testing.assert_array_equal(found.estimate, gg.select(TABLE).weights)
    np.testing.assert_array_equal(found.adjacency, CHAIN)
    assert found.names == tuple("abcde") and found.frequency[CHAIN].min() > 0.95
    for rows, weights in zip(rows_of(130, 300)[:10], found.draws, strict=False):
        expected = gg.select(TABLE.iloc[rows]).weights[np.triu_indices(P, 1)]
        np.testing.assert_allclose(weights, expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("count", [10, 128], ids=["in a loop", "in batches"])
def test_the_bootstrap_of_an_ising_fit(count):
    found = inference.bootstrap(1 * (TABLE > 0), gg.ising.fit, num_resamples=count)
    assert found.num_failed == 0 and found.frequency[CHAIN].min() > 0.7 > found.frequency[0, 4]
    assert "weight" in found.table()


def test_a_procedure_that_needs_the_table_itself_gets_it():
    def by_name(X):
        weights = jnp.corrcoef(jnp.asarray(np.asarray(X) if hasattr(X, "iloc") else X).T)
        return weights if hasattr(X, "iloc") else -weights  # it can be traced, but differs then

    for procedure in (in_numpy, by_name):
        found = inference.bootstrap(TABLE, procedure, num_resamples=128, key=jax.random.key(0))
        expected = np.mean([in_numpy(TABLE.values[rows]) for rows in rows_of(128, 300)], 0)
        np.testing.assert_allclose(found.mean, expected - np.eye(P), atol=1e-5)
        assert found.names == tuple("abcde")


def test_limits_of_centralities_and_of_differences():
    found = inference.bootstrap(TABLE, in_numpy, num_resamples=50, level=0.8, key=jax.random.key(0))
    draws = np.array([in_numpy(TABLE.values[rows]) for rows in rows_of(50, 300)])
    strengths = np.abs(draws).sum(2) - 1
    limits = found.centrality()[["lower", "upper"]].T
    np.testing.assert_allclose(limits, np.quantile(strengths, [0.1, 0.9], axis=0), rtol=1e-5)
    row = found.differences("strength").iloc[1]
    assert (row["first"], row["second"]) == ("a", "c")
    assert row.upper == pytest.approx(np.quantile(strengths[:, 0] - strengths[:, 2], 0.9), abs=1e-5)
    row = found.differences().iloc[0]
    assert (row["first"], row["second"]) == (("a", "b"), ("a", "c"))
    assert row.lower == pytest.approx(np.quantile(draws[:, 0, 1] - draws[:, 0, 2], 0.1), abs=1e-5)


def test_failures_are_left_out_and_counted():
    def fragile(X):
        if X["a"].mean() > TABLE["a"].mean() + 0.04:
            raise RuntimeError("unlucky")
        return in_numpy(X)

    found = inference.bootstrap(TABLE, fragile, num_resamples=100)
    assert 10 < found.num_failed == 100 - len(found.draws) < 45
    assert found.lower[0, 1] > 0.3


def test_stability_tells_real_differences_in_strength_from_chance():
    star = np.linalg.inv(gg.simulate.precision(jax.random.key(0), 8, "hub", degree=7))
    real = inference.stability(draw(star, 1500), in_numpy, num_resamples=200)
    chance = inference.stability(draw(0.3 + 0.7 * np.eye(8), 600), in_numpy, num_resamples=200)
    assert real.cs == 0.75 and chance.cs < 0.4
    assert chance.correlations.shape == (10, 20)
    assert chance.table().above[chance.shares > chance.cs].max() <= 0.95


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(60, 60), (30, 150), (40, 40, 60)])
def test_a_comparison_holds_its_size(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    tests = [
        inference.compare(draw(ar(P, 0.5), len(labels), seed), labels, lasso, num_resamples=128)
        for seed in range(80)
    ]
    for p_values in zip(*((t.p_structure, t.p_strength) for t in tests), strict=True):
        assert np.mean(np.less_equal(p_values, 0.05)) < 0.13
        assert stats.kstest(p_values, "uniform").pvalue > 0.005


@pytest.mark.slow
def test_a_comparison_finds_the_changed_edge():
    T = np.linalg.inv(ar(P, 0.5))
    T[1, 2] = T[2, 1] = 0
    other = pd.DataFrame(draw(np.linalg.inv(T), 400, 1), columns=TABLE.columns)
    both = pd.concat([TABLE.assign(arm="x"), other.assign(arm="y")])
    found = inference.compare(both, "arm", lasso, num_resamples=400)
    table = found.table()
    assert found.p_structure == 1 / 401 and found.fits["y"].weights[1, 2] == 0
    assert table[table.q_value < 0.05][["source", "target"]].values.tolist() == [["b", "c"]]
    assert (table.p_familywise < 0.05).sum() == 1
    np.testing.assert_allclose(table.q_value, stats.false_discovery_control(table.p_value), 1e-5)


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame])
def test_a_groups_units_and_means_do_not_move_the_test(kind):
    first = np.arange(300) < 100
    moved = np.where(first[:, None], 3 * TABLE.values + [0, 0, 40, 0, 0], TABLE.values)
    plain, other = (
        inference.compare(kind(X), first, in_numpy, num_resamples=49) for X in (TABLE.values, moved)
    )
    np.testing.assert_array_equal(other.p_value, plain.p_value)


def test_a_procedure_that_sees_scales_compares_them():
    first = np.arange(300) < 100
    X = TABLE.values * np.where(first, 3, 1)[:, None]
    assert inference.compare(X, first, lambda X: np.cov(X.T), num_resamples=49).p_strength == 0.02


def test_pairing_finds_what_is_lost_between_subjects():
    before, after = TABLE.values, TABLE.values.copy()
    after[:, 0] += 0.1 * after[:, 4]
    X, labels = np.vstack([before, after]), np.repeat([0, 1], 300)
    test = partial(inference.compare, procedure=in_numpy, num_resamples=99)
    assert test(X, labels, paired=True).p_structure == 0.01 < 0.3 < test(X, labels).p_structure
    order = np.random.default_rng(0).permutation(600)
    assert test(X[order], labels[order], paired=order % 300).p_structure == 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: inference.bootstrap(TABLE, in_numpy, missing="complete"), "partial"),
        (lambda: inference.bootstrap(TABLE, lasso(TABLE)), "procedure must be a function"),
        (lambda: inference.stability(TABLE, 0.1), "function of a table"),
        (lambda: inference.stability(TABLE, in_numpy, "degree"), "statistic"),
        (lambda: inference.stability(TABLE, in_numpy, "bridge_strength"), "groups"),
        (lambda: inference.compare(TABLE, np.zeros(300)), "two groups"),
        (lambda: inference.compare(TABLE, np.arange(300) < 100, paired=True), "same size"),
        (lambda: inference.compare(TABLE, np.arange(300) < 1, lasso), "In group True"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
