"""No edges from nothing, and a chain still found, on data that is not n complete Gaussian rows."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from support import ar, draw

import jaxggm as gg
from benchmarks.false_edges import KINDS, mistakes, table

SEEDS = range(5)
CHAIN = np.eye(10, k=1, dtype=bool) | np.eye(10, k=-1, dtype=bool)
# For a chain, the most false and missed edges on average. Twelve rows can show very few.
LIMITS = dict.fromkeys(KINDS, (1, 1.5)) | {
    "skewed counts": (5, 6),
    "compositional counts": (2, 2),
    "few rows": (1.5, 8.5),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "kind"),
    [
        *(("select", kind) for kind in ("uneven gaps", "rare items", "skewed counts", "few rows")),
        *(("select", kind) for kind in ("items and measurements", "compositional counts")),
        ("select", "time series"),
        ("select", "rare items with true edges"),
        ("neighborhood", "uneven gaps"),
        ("desparsify", "uneven gaps"),
        ("neighborhood", "skewed counts"),
        ("select_joint", "time series"),
        ("stepwise", "uneven gaps"),
        ("desparsify", "time series"),
    ],
)
def test_noise_has_few_edges_and_a_chain_is_found(method, kind):
    (noise, _, answered), (false, missed, also) = (mistakes(method, kind, c, SEEDS) for c in (0, 1))
    assert answered == also == len(SEEDS)
    assert noise <= 1
    assert false <= LIMITS[kind][0] and missed <= LIMITS[kind][1]


@pytest.mark.parametrize("kind", ["uneven gaps", "time series"])
def test_the_published_formulas_would_find_edges_there(kind):
    assert mistakes("select", kind, False, SEEDS, effective_n=False)[0] > 2


@pytest.mark.slow
def test_a_binary_chain_is_found_through_a_column_with_many_gaps():
    false, missed, _ = mistakes("ising.fit", "uneven gaps", True, SEEDS)
    assert missed <= 0.4 and false < mistakes("ising.fit", "clean", True, SEEDS)[0] + 1.5


@pytest.mark.slow
def test_clean_data_keeps_the_published_scores():
    X = table("clean", True, 0)
    ours, published = (gg.select(X, lams=[0.3, 0.1], effective_n=rule) for rule in (True, False))
    np.testing.assert_allclose(ours.scores, published.scores, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["uneven gaps", "time series", "skewed counts"])
def test_a_traced_call_makes_the_same_allowance(kind):
    tables = np.stack([table(kind, chain, 0) for chain in (False, True)]).astype(float)
    found = gg.batch_map(lambda X: gg.select(X, **KINDS[kind].options).adjacency, tables)
    for X, adjacency in zip(tables, found, strict=True):
        np.testing.assert_array_equal(adjacency, gg.select(X, **KINDS[kind].options).adjacency)


@pytest.mark.slow
def test_the_resamples_of_a_series_are_blocks():
    series = lfilter([1], [1, -0.9], draw(np.eye(10), 500), axis=0)
    by_rows, by_blocks = (gg.select(series, criterion="cv", serial=s) for s in (False, True))
    assert by_blocks.num_edges <= 10 < 25 < by_rows.num_edges
    spread = np.median(
        gg.inference.bootstrap(series, 0.0, num_resamples=200, serial=True).standard_error
    )
    assert spread == pytest.approx(((1 + 0.9**2) / (1 - 0.9**2) / 500) ** 0.5, rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("choose", [gg.select, gg.neighborhood])
def test_stars_passes_over_the_spike_at_which_true_edges_enter(choose):
    found = choose(draw(ar(10, 0.6), 2000), criterion="stars")
    assert np.asarray(found.adjacency)[CHAIN].all() and found.num_edges <= 18
    assert choose(draw(np.eye(10), 2000), criterion="stars").num_edges <= 1


@pytest.mark.parametrize(("small", "scale"), [(0.01, 1), (0.3, 10), (1e-8, 1e-3)])
@pytest.mark.parametrize("criterion", ["ebic", "cv"])
@pytest.mark.slow
def test_the_search_does_not_depend_on_the_scale_of_the_weights(criterion, small, scale):
    weights = np.ones((10, 10))
    weights[0, 1] = weights[1, 0] = small
    X = table("clean", True, 0)
    one, other = (gg.select(X, criterion=criterion, edge_weights=c * weights) for c in (1, scale))
    assert np.asarray(one.adjacency)[CHAIN].all() and one.num_edges < 30
    assert abs(one.num_edges - other.num_edges) <= (criterion == "cv")


@pytest.mark.parametrize("choose", [gg.select, gg.neighborhood, gg.inference.stepwise])
def test_dependent_columns_are_named(choose):
    X = pd.DataFrame(table("clean", True, 0), columns=list("abcdefghij"))
    with pytest.raises(ValueError, match=r"dependent columns: .*'b'.*'e'.*'j'"):
        choose(X.assign(j=X.b + X.e))
    shares = np.exp(X / 4)
    with pytest.raises(ValueError, match="clr"):
        choose((100 * shares.div(shares.sum(axis=1), axis=0)).round(1))


@pytest.mark.slow
def test_dependence_is_marked_under_a_trace_and_a_duplicate_buys_only_its_edge():
    X = table("clean", True, 0)
    assert not jax.jit(gg.select)(X - X.mean(1, keepdims=True)).converged
    X[:, 9] = 2 * X[:, 0]
    found = gg.select(X, refit=False)
    assert found.adjacency[0, 9] and found.num_edges < 25


@pytest.mark.slow
def test_classes_count_by_their_rows_and_a_group_graph_ignores_their_gain():
    X = draw(ar(10, 0.6), 315)
    chosen = gg.select_joint(X, np.arange(315) >= 15)
    assert (
        len(gg.graphs.differing_edges(chosen)) <= 2 and np.asarray(chosen.adjacency)[:, CHAIN].all()
    )
    gain, labels = np.repeat([[1], [5]], [150, 165], 0), np.arange(315) >= 150
    same, gained = (gg.select_joint(x, labels, penalty="group") for x in (X, gain * X))
    np.testing.assert_array_equal(same.adjacency, gained.adjacency)
    assert (np.asarray(gained.adjacency) != CHAIN).sum() <= 8


@pytest.mark.slow
def test_a_short_wide_table_predicts_better_than_no_edges():
    def gain(key):
        first, second = jax.random.split(key)
        truth = gg.simulate.precision(first, 50, "random")
        X = gg.simulate.sample(second, truth, 40)
        empty = jax.numpy.diag(1 / X.var(0))
        return gg.simulate.kl_loss(empty, truth) - gg.simulate.kl_loss(gg.select(X), truth)

    assert gg.batch_map(gain, jax.random.split(jax.random.key(0), 64)).mean() > 0.2
