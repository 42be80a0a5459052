"""`batch_map` on one device, on four, and across two processes."""

import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxggm as gg


def test_results_do_not_depend_on_chunking_and_one_trace_serves_all_lengths(capsys):
    traces = []

    def fn(x):
        traces.append(x)
        return {"sum": x["a"].sum() + jax.random.normal(x["key"]), "key": x["key"]}

    for length in (0, 3, 150):
        xs = {
            "a": np.arange(2.0 * length).reshape(-1, 2),
            "key": jax.random.split(jax.random.key(0), length),
        }
        expected = xs["a"].sum(1) + jax.vmap(jax.random.normal)(xs["key"])
        for size in (None, 1, 7):
            found = gg.batch_map(fn, xs, batch_size=size, progress=True)
            np.testing.assert_allclose(found["sum"], expected, rtol=1e-6)
            assert (found["key"] == xs["key"]).all()
    assert len(traces) == 1
    assert "150/150" in capsys.readouterr().err


def test_it_can_be_traced_and_differentiated():
    def total(c):
        return gg.batch_map(lambda x: c * x**2, jnp.arange(5.0), batch_size=2).sum()

    assert jax.grad(total)(2.0) == jax.jit(jax.grad(total))(2.0) == 30


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="leading axis"):
        gg.batch_map(sum, (np.ones(3), np.ones(4)))
    with pytest.raises(ValueError, match="batch_size"):
        gg.batch_map(jnp.sin, np.ones(3), batch_size=0)
    with pytest.raises(MemoryError, match="Return less"):
        gg.batch_map(lambda x: x * jnp.ones((10**4, 10**4)), np.ones(10**4))


def test_threads_keep_the_precision_and_order_of_the_caller(float64):
    xs = 1 + np.arange(1000) * 1e-12
    np.testing.assert_array_equal(gg.batch_map(lambda x: 2 * x, xs), 2 * xs)


def test_callbacks_are_never_run_at_the_same_time():
    lock, free = threading.Lock(), []

    def report(x):
        free.append(lock.acquire(blocking=False))
        time.sleep(0.02)
        lock.release()
        return x

    xs = np.arange(8, dtype=np.float32)
    gg.batch_map(lambda x: jax.pure_callback(report, x, x), xs, batch_size=1)
    assert free == [True] * 8


def launch(*arguments):
    script = Path(__file__).with_name("on_devices.py")
    environment = {
        **os.environ,
        "PYTHONPATH": str(Path(gg.__file__).parents[1]),
        "JAX_PLATFORMS": "cpu",
    }
    return subprocess.Popen([sys.executable, script, *map(str, arguments)], env=environment)


@pytest.mark.slow
def test_four_devices_agree_with_one():
    assert launch().wait(timeout=600) == 0


@pytest.mark.slow
def test_two_processes_agree_with_one():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    workers = [launch(port, rank) for rank in (0, 1)]
    try:
        assert [worker.wait(timeout=600) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
