"""`compare` and `deviance_test` reject a true null about 5% of the time, and find a real edge."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from support import ar, draw

import jaxggm as gg
from benchmarks.size_and_power import (
    compute_rejection_rates,
    draw_table,
    run_compare,
    run_deviance_test,
)

CHAIN = np.isclose(ar(10, 0.5), 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        "uneven gaps",
        "time series",
        "skewed items",
        "items and measurements",
    ],
)
def test_deviance_test_holds_size_and_has_power(kind):
    assert compute_rejection_rates(partial(run_deviance_test, kind, False), 40) <= 0.15
    assert compute_rejection_rates(partial(run_deviance_test, kind, True), 20) >= 0.5


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["few rows", "rare items with true edges"])
def test_deviance_test_holds_size_with_little_information(kind):
    assert compute_rejection_rates(partial(run_deviance_test, kind, False), 60) <= 0.15


@pytest.mark.slow
def test_deviance_test_with_missing_values_ignores_row_order_and_tracing():
    X = draw_table("uneven gaps", np.random.default_rng(0))
    run_test = partial(gg.inference.deviance_test, adjacency=CHAIN, missing="pairwise")
    expected = float(run_test(X).p_value)
    assert 0.01 < expected < 0.99
    assert run_test(X[::-1]).p_value == pytest.approx(expected, abs=0.01)
    assert jax.jit(run_test)(X).p_value == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        "time series",
        "skewed items",
        "compositional counts",
    ],
)
def test_compare_holds_size_for_shifted_means(kind):
    assert compute_rejection_rates(partial(run_compare, kind, False), 20).max() <= 0.2


@pytest.mark.slow
def test_compare_has_power_for_items():
    assert compute_rejection_rates(partial(run_compare, "skewed items", True), 6)[0] >= 0.5


@pytest.mark.slow
def test_compare_holds_size_for_labelled_items_and_a_covariance():
    def compute_covariance(table):
        return np.cov(table.assign(item=table["item"] == "yes").to_numpy(float).T)

    def run_test(rng):
        is_first = np.arange(300) < 100
        Z = draw(ar(3, 0.5), 300, rng.integers(1000)) + np.outer(is_first, [1, 5, 5])
        table = pd.DataFrame({"item": np.where(Z[:, 0] > 0, "yes", "no"), 1: Z[:, 1], 2: Z[:, 2]})
        return gg.inference.compare(
            table, is_first, compute_covariance, num_resamples=19
        ).p_structure

    assert compute_rejection_rates(run_test, 30) <= 0.2
