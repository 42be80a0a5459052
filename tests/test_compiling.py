"""What an eager call compiles. Each test counts compiles, and none measures time."""

import gc
import re
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_solves
from support import ar, draw

import jaxggm as gg
from jaxggm._runtime.compiling import MAX_CACHED_SHAPES, cached_jit, jit_or_numpy


@pytest.fixture
def compiles(caplog):
    """A function that gives the names of what has been compiled since it was last called."""

    def since():
        names = re.findall(r"XLA compilation of jit\((.*?)\)", caplog.text)
        caplog.clear()
        return [name for name in names if name != "<lambda>"]  # that asks whether a call is eager

    jax.clear_caches()
    with jax.log_compiles():
        yield since


def test_one_solver_serves_every_small_fit(compiles):
    S = np.corrcoef(draw(ar(25, 0.6), 100).T)
    fit = gg.glasso(S, 0.2)
    gg.glasso(S, 0.1 + 0 * S, init=fit)
    diagonal = gg.glasso(S[:19, :19], 0.1, penalize_diagonal=True)
    gg.known_graph(S, fit)
    assert int(fit.num_edges) == np.count_nonzero(np.asarray(fit.weights)) // 2
    assert compiles() == ["fit_compiled"]
    assert_solves(S[:19, :19] + 0.1 * np.eye(19), 0.1, diagonal)


def test_small_paths_share_one_loop(compiles):
    for p, count in [(25, 100), (21, 40)]:
        S, lams = ar(p, 0.6), np.geomspace(0.05, 0.7, count)
        path = gg.glasso_path(S, lams)
    assert compiles() == ["_scan_runs"]
    assert_solves(S, lams[3], path[3])


def test_a_search_compiles_once_for_tables_of_nearby_shapes(compiles):
    for n, p in [(500, 25), (431, 22)]:
        chosen = gg.select(draw(ar(p, 0.6), n))
        assert f"{p} variables" in str(chosen)
        np.testing.assert_array_equal(chosen.adjacency, np.isclose(ar(p, 0.6), 0.6))
    assert compiles() == ["_call_scorer"]


@pytest.mark.slow
def test_a_nearby_n_compiles_neither_the_regressions_nor_the_chains_again(compiles):
    X = draw(ar(14, 0.6), 500) > 0
    gg.ising.fit(X)
    assert {"_map_chunk", "_fields"} <= set(compiles())
    assert gg.ising.fit(X[:460]).adjacency[0, 1]
    assert not {"_map_chunk", "_fields"} & set(compiles())


@pytest.mark.slow
def test_minimize_with_the_same_function_compiles_once(compiles):
    splits = gg.learn.folds(draw(ar(6, 0.6), 100))

    def learn_with_offset(offset):
        log_penalty = jax.tree_util.Partial(jnp.add, np.full((6, 6), offset, np.float32))
        return gg.learn.minimize(splits, -2.0, log_penalty=log_penalty, steps=0)

    first = learn_with_offset(0.0)
    assert "_map_chunk" in compiles()
    second = learn_with_offset(0.5)
    assert compiles() == []
    np.testing.assert_allclose(second.penalty, np.exp(-1.5), rtol=1e-5)
    assert second.loss != first.loss


def test_only_recent_shapes_keep_their_code():
    traces = []

    @cached_jit
    def doubled(x):
        token = np.full(x.shape, 2, np.float32)
        traces.append(weakref.ref(token))
        return x * token

    for size in range(2, 3 * MAX_CACHED_SHAPES):
        assert doubled(np.ones(size, np.float32)).sum() == 2 * size
    doubled(np.ones(size, np.float32))
    gc.collect()
    assert len(traces) == 3 * MAX_CACHED_SHAPES - 2
    assert traces[0]() is None


def test_glue_is_numpy_only_for_what_is_small_and_concrete(dtype):
    kinds = []
    halved = jit_or_numpy(lambda x: kinds.append(type(x)) or x / 2, max_size=10)
    for x in (jnp.ones(10, dtype), np.ones(11, dtype)):
        assert halved(x).dtype == dtype
    assert jax.grad(lambda x: halved(x).sum())(jnp.ones(3, dtype))[0] == 0.5
    assert [kind is np.ndarray for kind in kinds] == [True, False, False]


def test_padding_takes_an_infinite_penalty():
    path = gg.glasso_path(ar(6, 0.6), [np.inf, 0.4])
    assert path.num_edges.tolist() == [0, 5]
    assert gg.select(S=ar(6, 0.6), n=200, lams=[np.inf, 0.4]).num_failed == 0


@pytest.mark.slow
def test_the_manuals_study_compiles_nothing_for_a_new_n_or_gamma(compiles):
    truth = gg.simulate.precision(jax.random.key(1), 6)
    keys = jax.random.split(jax.random.key(2), 4)

    def edges(n, gamma, key):
        X = gg.simulate.sample(key, truth, 400)
        R = gg.correlation(X, weights=jnp.arange(400) < n)
        return gg.select(S=R, n=n, gamma=gamma).num_edges

    def study(n, gamma):
        return np.asarray(gg.batch_map(jax.tree_util.Partial(edges, n, gamma), keys)).sum()

    few = study(20, 1.0)
    assert "_map_chunk" in compiles()
    assert study(400, 0.0) > few
    assert compiles() == []
