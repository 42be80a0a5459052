"""The library works under the user's settings, and leaves the process as it found it."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest
from support import ar, draw

import jaxggm as gg
from jaxggm._runtime import container

S = ar(5, 0.6).astype(np.float32)
X = draw(S, 80)


def test_progress_bar_starts_no_process_and_fixes_no_start_method():
    script = """
import multiprocessing, threading, numpy as np, psutil, jaxggm as gg
for progress in (False, True):
    gg.batch_map(lambda x: x + 1, np.ones(3), progress=progress)
assert not psutil.Process().children() and threading.active_count() == 1
assert multiprocessing.get_start_method(allow_none=True) is None
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("setting", "value"), [(jax.debug_nans, -1), (jax.debug_infs, 0)])
def test_batch_map_applies_debug_setting_to_last_chunk(setting, value):
    values = np.append(np.ones(999, np.float32), np.float32(value))
    with setting(True), pytest.raises(FloatingPointError):
        gg.batch_map(lambda x: jnp.log(x), values)


def test_batch_map_works_without_memory_analysis(monkeypatch):
    monkeypatch.setattr(jax.stages.Compiled, "memory_analysis", lambda self: None)
    assert gg.batch_map(lambda x: 3 * x, np.ones(500)).sum() == 1500


def test_batch_map_accepts_big_endian_array():
    assert gg.batch_map(lambda x: 2 * x, np.arange(3, dtype=">i4")).tolist() == [0, 2, 4]


STRICT_CALLS = {
    "glasso": lambda: gg.glasso(S, 0.1).weights,
    "grad_of_jit": lambda: jax.grad(jax.jit(lambda lam: gg.glasso(S, lam).weights.sum()))(0.1),
    "select": lambda: gg.select(X).weights,
    "simulate": lambda: gg.simulate.f1(gg.simulate.precision(jax.random.key(0), 5), S),
    "log_likelihood": lambda: gg.log_likelihood(S, S, 10),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", STRICT_CALLS)
def test_call_gives_same_result_under_strict_dtype_promotion(name):
    with jax.numpy_dtype_promotion("strict"):
        actual = STRICT_CALLS[name]()
    np.testing.assert_allclose(actual, STRICT_CALLS[name](), rtol=1e-5)


@pytest.mark.slow
def test_glasso_can_be_exported_for_cpu():
    exported = jax.export.export(jax.jit(lambda S: gg.glasso(S, 0.2).precision))(S)
    np.testing.assert_allclose(exported.call(S), gg.glasso(S, 0.2).precision, atol=1e-3)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {"job/memory.max": "1000", "job/step/memory.max": "max", "cpu.max": "50000 100000"},
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "memory/memory.limit_in_bytes": "1000",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
        ),
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}),
    ],
    ids=["version_2", "version_1", "unlimited"],
)
def test_limits_follow_the_control_group(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(container, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(container, "MEMBERSHIP_FILE", tmp_path / "membership")
    is_limited = "1000" in files.values()
    expected_memory = 1000 if is_limited else psutil.virtual_memory().total
    assert container.get_memory_limit.__wrapped__() == expected_memory
    assert container._get_core_quotas.__wrapped__() == [1] * is_limited
