"""Settings for the tests and the docstring examples. The compiler's are left as users have them."""

import os
import tempfile

import jax
import numpy as np
import pytest

os.environ["MPLBACKEND"] = "Agg"

CACHE_FROM_SECONDS = 0.03  # of compiling; reading a file is no quicker than a shorter compile


def set_everywhere(name, value):
    """Set an option of JAX here, and in the processes that this one starts."""
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)


def pytest_configure(config):
    set_everywhere("jax_numpy_rank_promotion", "raise")
    set_everywhere("jax_persistent_cache_min_compile_time_secs", CACHE_FROM_SECONDS)
    # Workers inherit the folder, and so share it. One that meets a half-written entry cannot
    # decompress it, and compiles for itself.
    if not os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        folder = tempfile.TemporaryDirectory(prefix="jaxggm-compiled-")
        config.add_cleanup(folder.cleanup)
        set_everywhere("jax_compilation_cache_dir", folder.name)


@pytest.fixture(params=[np.float32, np.float64], ids=["float32", "float64"])
def dtype(request):
    """Run a test as users of each precision run it: with JAX's float64 off, and on."""
    with jax.enable_x64(request.param is np.float64):
        yield request.param


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def accelerator():
    """Take every branch that a GPU would, on the host and in compiled code."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxggm._runtime.device.platform", lambda: "gpu")
        patch.setattr("jax.lax.platform_dependent", lambda *args, cpu, default: default(*args))
        jax.clear_caches()
        yield
    jax.clear_caches()


@pytest.fixture(autouse=True, scope="module")
def release_compiled_code():
    """Leave compiled code on disk only: thousands of live executables exhaust the memory maps."""
    yield
    jax.clear_caches()


@pytest.fixture(autouse=True)
def numpy_in_docstrings(doctest_namespace):
    doctest_namespace["np"] = np
