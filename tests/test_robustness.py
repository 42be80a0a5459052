"""What goes on around a fit: users' classes, threads, signals, platforms and JAX's own checks."""

import gc
import os
import re
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, make_dataclass
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial, register_dataclass
from support import ar, draw, relative_error
from threadpoolctl import threadpool_info

import jaxggm as gg
from jaxggm._runtime import cores

ROOT = Path(__file__).parents[1]
X = draw(ar(6, 0.6), 200)
S = np.corrcoef(X.T)


def script(code):
    head = "import numpy as np, jax, jaxggm as gg\n"
    return subprocess.Popen([sys.executable, "-c", head + code], cwd=ROOT, stdout=subprocess.PIPE)


def assert_runs(code):
    child = script(code)
    try:
        assert child.wait(timeout=300) == 0
    finally:
        child.kill()


def test_no_two_of_our_classes_have_equal_tree_structures():
    P = gg.penalties
    trees = [
        jax.tree.structure(kind(0.1, 0.2)) for kind in (P.Fused, P.Chain, P.Group, P.ElasticNet)
    ]
    assert all(a != b for a, b in combinations(trees, 2))


def l1_times(factor):
    """One of many dataclasses with the same name and fields."""
    methods = {
        "value": lambda self, T: gg.penalties.L1(factor * self.lam).value(T),
        "prox": lambda self, V, step: gg.penalties.L1(factor * self.lam).prox(V, step),
    }
    return register_dataclass(make_dataclass("Mine", ["lam"], namespace=methods, frozen=True))


@pytest.mark.slow
def test_users_dataclasses_never_share_compiled_code():
    def cut(penalty, x):
        return penalty.prox(x, 1.0)[0, 1]

    for factor in range(1, 200):  # `jit` alone confuses about one pair in fifteen
        found = gg.batch_map(
            Partial(cut, l1_times(factor)(0.001)), np.ones((1, 2, 2)), batch_size=1
        )
        assert found[0] == pytest.approx(1 - factor / 1000)


@pytest.mark.slow
def test_a_subclass_of_a_built_in_penalty_is_the_users_own():
    @register_dataclass
    @dataclass(frozen=True)
    class Doubled(gg.penalties.L1):
        def value(self, T):
            return gg.penalties.L1(2 * self.lam).value(T)

        def prox(self, V, step):
            return gg.penalties.L1(2 * self.lam).prox(V, step)

    assert relative_error(gg.solve(S, Doubled(0.1)).precision, gg.glasso(S, 0.2).precision) < 2e-4


class Columns(NamedTuple):
    """Convex, with an exact prox that does not keep a matrix symmetric."""

    lam: float

    def value(self, T):
        return self.lam * jnp.linalg.norm(T - jnp.diag(jnp.diag(T)), axis=0).sum()

    def prox(self, V, step):
        off = V - jnp.diag(jnp.diag(V))
        size = jnp.sqrt((off**2).sum(0, keepdims=True) + 1e-30)
        return V - off + off * jnp.maximum(1 - step * self.lam / size, 0)


@pytest.mark.slow
def test_an_asymmetric_prox_is_refused():
    with pytest.raises(ValueError, match="symmetric"):
        gg.solve(S, Columns(0.3))
    assert jax.jit(gg.solve)(S, Columns(0.3)).status == gg.Status.INVALID_INPUT


@pytest.mark.slow
def test_a_cpu_never_gives_lapack_a_stack():
    def study(key):
        T = gg.simulate.related_precisions(key, 6, 3)
        stack = jax.vmap(gg.covariance)(gg.simulate.sample(key, T, 50))

        def loss(lam):
            fits = gg.joint_glasso(stack, lam, lam), gg.latent_glasso(stack[0], lam, 0.3)
            return sum(
                gg.simulate.kl_loss(f, T).sum() + gg.log_likelihood(f, S, 1).sum() for f in fits
            )

        return jax.value_and_grad(loss)(0.1)

    traced = jax.jit(jax.vmap(study)).trace(jax.random.split(jax.random.key(0), 4))
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    shapes = re.findall(r"custom_call @lapack_\w+\(.* : \(tensor<([\dx]+)xf", text)
    assert set(shapes) == {"6x6"}


@pytest.mark.slow
def test_threads_neither_deadlock_nor_change_those_of_blas():
    assert_runs("""
import scipy.linalg
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info
walks = np.random.default_rng(0).normal(size=(3, 200, 60)).cumsum(2)
S = np.stack([np.corrcoef(X.T) for X in walks])
edges = lambda lam: gg.joint_glasso(S, lam, 0.05).num_edges
job = lambda count: gg.batch_map(edges, np.full(count, 0.3, "f4")).min() > 0
threads = lambda: [pool["num_threads"] for pool in threadpool_info()]
job(1)
before = threads()
assert all(ThreadPoolExecutor(4).map(job, (40, 20, 80, 30, 60, 20)))
assert threads() == before""")


def test_blas_gets_its_threads_back_whichever_thread_ends_last():
    before = threadpool_info()
    first, second = cores._limit_blas_threads(), cores._limit_blas_threads()
    first.__enter__()
    assert all(
        pool["num_threads"] == 1
        for pool in cores._get_blas_controller().select(user_api="blas").info()
    )
    second.__enter__()
    first.__exit__(None, None, None)
    with ThreadPoolExecutor(1) as other:
        other.submit(second.__exit__, None, None, None).result()
    assert all(pool in threadpool_info() for pool in before)


@pytest.mark.slow
def test_windows_has_no_sysconf_and_macos_no_affinity():
    assert_runs("""
import os, psutil
del os.sysconf
if hasattr(psutil.Process, "cpu_affinity"):
    del psutil.Process.cpu_affinity
assert gg.batch_map(lambda x: 2 * x, np.ones(1000)).sum() == 2000""")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity")
def test_a_batch_starts_no_thread_where_it_may_use_one_core():
    assert_runs("""
import os, threading
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
started, start = [], threading.Thread.start
threading.Thread.start = lambda thread: (started.append(thread.name), start(thread))
gg.batch_map(lambda x: 2 * x, np.ones(1000))
assert not [name for name in started if "ThreadPool" in name]""")


def test_a_batch_does_not_keep_its_function_alive():
    def run():
        held = np.arange(3.0)
        assert gg.batch_map(lambda x: (x * held).sum(), np.ones(300))[0] == 3
        return weakref.ref(held)

    held = run()
    gc.collect()
    assert held() is None


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_ends_a_fit_that_would_take_minutes():
    child = script("""
import signal, threading, os
signal.signal(signal.SIGINT, signal.default_int_handler)
S = np.corrcoef(np.random.default_rng(0).normal(size=(20, 900)).T)
gg.glasso(S, 1e-4, method="admm", max_steps=2, strict=False)
threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
print(flush=True)
gg.glasso(S, 1e-4, method="admm", tol=1e-12)""")
    try:
        child.stdout.readline()
        assert child.wait(timeout=60) == -signal.SIGINT
    finally:
        child.kill()


@pytest.mark.slow
def test_slices_do_not_change_a_fit():
    S = np.corrcoef(draw(ar(400, 0.8), 100).T)
    sliced, whole = gg.glasso(S, 0.05), jax.jit(gg.glasso)(S, 0.05)
    assert sliced.steps == whole.steps > 15
    assert relative_error(sliced.precision, whole.precision) < 1e-5


HEALTHY = {
    "path": lambda: gg.glasso_path(S, [0.4, 0.2]),
    "joint": lambda: gg.joint_path([S, ar(6, 0.5)], [0.2, 0.1], [0.05]),
    "latent": lambda: gg.latent_glasso(S, 0.1, 0.3),
    "scad": lambda: gg.learn.scad_glasso(S, 0.1),
    "adaptive": lambda: gg.learn.adaptive_glasso(S, 0.1),
    "ebic": lambda: gg.select(X).fit,
    "cv": lambda: gg.select(X, criterion="cv").fit,
    "stars": lambda: gg.select(X, criterion="stars").fit,
    "classes": lambda: gg.select_joint(X, np.arange(200) % 2).fit,
    "nodewise": lambda: gg.neighborhood(X),
    "ising": lambda: gg.ising.fit(X > 0),
    "tests": lambda: gg.known_graph(S, gg.inference.desparsify(X).significant()),
    "stepwise": lambda: gg.inference.stepwise(X).fit,
    "learn": lambda: gg.learn.minimize(gg.learn.folds(X), steps=2).fits,
    "polychoric": lambda: gg.glasso(gg.correlation(X.round(), method="polychoric"), 0.1),
}


@pytest.mark.slow
@pytest.mark.parametrize("call", HEALTHY.values(), ids=HEALTHY)
def test_healthy_data_makes_no_nan(call):
    with jax.debug_nans(True):
        assert call().converged.all()
