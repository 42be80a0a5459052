"""Time series are detected and allowed for, and sorted rows change nothing."""

import jax
import numpy as np
import pytest
from scipy.signal import butter, filtfilt, lfilter
from sklearn import datasets
from support import ar, dataset, draw

import jaxggm as gg
from jaxggm._inputs.serial import resolve_serial
from jaxggm._inputs.tables import read_any_table


def draw_series(coefficient, row_count=400, column_count=8, seed=0):
    noise = draw(np.eye(column_count), row_count, seed)
    return (1 - coefficient**2) ** 0.5 * lfilter([1], [1, -coefficient], noise, axis=0)


def detect_series(X):
    return resolve_serial(None, [read_any_table(X)])


def sort_rows(X, compute_key):
    return X[np.argsort(compute_key(X), stable=True)]


def drop_entries(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)


SERIES = {
    "weak": lambda seed: draw_series(0.35, seed=seed),
    "short": lambda seed: draw_series(0.8, 60, seed=seed),
    "negative": lambda seed: draw_series(-0.7, seed=seed),
    "noisy": lambda seed: draw_series(0.8, seed=seed) + draw(np.eye(8), 400, seed + 99),
    "binary": lambda seed: draw_series(0.9, seed=seed) > 0.5,
    "skewed": lambda seed: np.exp(3 * draw_series(0.8, seed=seed)),
    "missing_values": lambda seed: drop_entries(draw_series(0.8, seed=seed)),
    "drifting_walk": lambda seed: (draw(np.eye(8), 300, seed) + 0.4).cumsum(0),
    "time_column": lambda seed: np.c_[np.arange(400), draw_series(0.8, seed=seed)],
    "two_of_many": lambda seed: np.c_[draw_series(0.9, 400, 2, seed), draw(np.eye(40), 400, 99)],
    "runs_of_subjects": lambda seed: (
        draw(np.eye(8), 400, seed) + np.repeat(draw(np.eye(8), 50, seed + 99), 8, 0)
    ),
}
INDEPENDENT = {
    "unsorted": lambda seed: draw(ar(8, 0.6), 300, seed),
    "wide": lambda seed: draw(np.eye(400), 40, seed),
    "by_sum": lambda seed: sort_rows(draw(ar(8, 0.9), 300, seed), lambda X: X.sum(1)),
    "by_column": lambda seed: sort_rows(draw(ar(5, 0.999), 300, seed), lambda X: X[:, 0]),
    "items_by_sum": lambda seed: sort_rows(draw(ar(8, 0.6), 500, seed) > 1, lambda X: X.sum(1)),
    "by_every_item": lambda seed: np.array(sorted((draw(ar(10, 0.6), 500, seed) > 0).tolist())),
    "by_class": lambda seed: (
        draw(np.eye(8), 300, seed) + 3 * np.repeat(draw(np.eye(8), 5, seed + 99), 60, 0)
    ),
    "interleaved": lambda seed: draw(ar(8, 0.5), 300, seed) + 2 * (np.arange(300) % 2)[:, None],
}


@pytest.mark.parametrize("kind", SERIES)
def test_series_is_detected(kind):
    assert all(detect_series(SERIES[kind](seed)) for seed in range(10))


@pytest.mark.parametrize("kind", INDEPENDENT)
def test_independent_rows_are_not_detected(kind):
    assert not any(detect_series(INDEPENDENT[kind](seed)) for seed in range(10))


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes", "digits"])
def test_scikit_learn_table_is_not_detected(name):
    assert not detect_series(getattr(datasets, f"load_{name}")().data)


@pytest.mark.parametrize(
    "file", ["sachs.csv.gz", "marks.csv", "bfi.csv", "autism.csv", "stocks.csv.gz"]
)
def test_real_table_is_not_detected(file):
    assert not detect_series(dataset(file))


def test_traced_detection_matches_eager_detection():
    tables = np.stack([draw_series(0.8, 300), INDEPENDENT["by_sum"](0), INDEPENDENT["by_class"](0)])
    assert jax.vmap(detect_series)(tables).tolist() == [True, False, False]


@pytest.mark.slow
@pytest.mark.parametrize(
    "choose_graph",
    [gg.select, gg.neighborhood, gg.sparse.select, gg.inference.desparsify, gg.inference.stepwise],
)
def test_independent_series_have_no_edges_by_default(choose_graph):
    X = draw_series(0.9)
    result = choose_graph(X)
    assert result.num_edges <= 1 < choose_graph(X, serial=False).num_edges
    assert result.data_spec.serial and "time series" in str(result)


def test_select_gives_same_scores_for_sorted_rows():
    X = draw(ar(8, 0.9), 300)
    result = gg.select(sort_rows(X, lambda X: X.sum(1)))
    np.testing.assert_allclose(result.scores, gg.select(X).scores, rtol=1e-4)
    assert "time series" not in str(result)


def test_select_accepts_filtered_series_of_low_rank():
    X = filtfilt(*butter(8, 0.15), draw(ar(30, 0.7), 120), axis=0)
    assert gg.select(X).converged
    with pytest.raises(ValueError, match="dependent"):
        gg.select(np.c_[draw_series(0.8), draw_series(0.8).sum(1)])


@pytest.mark.parametrize("procedure", [None, lambda X: gg.select(X, gamma=0.25)])
def test_bootstrap_applies_serial_decision_to_every_resample(procedure):
    result = gg.inference.bootstrap(draw_series(0.9), procedure, num_resamples=6)
    assert result.block_length > 20 and result.num_edges == 0
    assert np.count_nonzero(result.draws) <= 12


def test_bootstrap_passes_explicit_serial_to_procedure():
    result = gg.inference.bootstrap(draw_series(0.9), serial=False, num_resamples=2)
    assert result.block_length == 1 and result.num_edges > 1


def test_jitted_procedure_does_not_keep_a_resampling_decision():
    is_series = jax.jit(lambda X: 1.0 * detect_series(X))
    X = draw_series(0.9)
    result = gg.inference.bootstrap(
        X, lambda X: is_series(X) * np.ones((8, 8)), serial=False, num_resamples=2
    )
    assert result.num_edges == 0 and is_series(X) == 1
