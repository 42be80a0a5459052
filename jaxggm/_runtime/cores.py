"""Running one function on many inputs, on every core of a CPU or on every accelerator.

XLA gives a loop of small steps to one core. Separate calls from separate threads do run at once.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from threading import Lock, current_thread
from typing import Any
from weakref import WeakKeyDictionary

import jax
from jax.stages import Compiled, Traced

from jaxggm._runtime.container import count_usable_cores
from jaxggm._runtime.device import get_current_device, get_memory_bytes, on_cpu, only_cpu

WORKER = "jaxggm"  # the name of these threads, which start no others
MEMORY_FRACTION = 0.25  # the most that all threads together may reserve
# A real call out of XLA, unless it is LAPACK on a single matrix. A user's own LAPACK on a stack can
# deadlock in threads, and a callback may not be safe for them.
RISKY_CALL = re.compile(
    r"custom_call @(?!LayoutConstraint|lapack_\w+\(.* : \(tensor<(1x)*\d+x\d+xf)"
)
# JAX's configuration contexts are local to a thread, so a worker must enter them again.
INHERITED_SETTINGS: tuple[Any, ...] = (
    jax.enable_x64,
    jax.debug_nans,
    jax.debug_infs,
    jax.default_matmul_precision,
    jax.numpy_dtype_promotion,
    jax.numpy_rank_promotion,
    only_cpu,
)

_prepared: WeakKeyDictionary[Any, tuple[Compiled, int]] = WeakKeyDictionary()
_blas_lock = Lock()
_blas_limits: list[Any] = []  # one for each batch under way; the first knows what to restore


@cache
def _get_blas_controller() -> Any:
    """A handle on the loaded BLAS libraries, which take milliseconds to find."""
    import scipy.linalg  # noqa: F401  (loads the one that JAX calls)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def _limit_blas_threads() -> Iterator[None]:
    """Hold BLAS to one thread until the last of any overlapping batches ends.

    Its idle threads spin, and would hold the other cores.
    """
    _change_blas(lambda: _blas_limits.append(_get_blas_controller().limit(limits=1)))
    try:
        yield
    finally:
        _change_blas(lambda: _blas_limits.pop().restore_original_limits())


def _change_blas(change: Callable[[], None]) -> None:
    """In a thread that then ends: while one that has set a limit lives, others are ignored."""
    with _blas_lock, ThreadPoolExecutor(1) as brief:
        brief.submit(change).result()


def _compile_for_threads(traced: Traced) -> tuple[Compiled, int]:
    """The compiled function, and the most threads that may run it."""
    if traced.jaxpr not in _prepared:
        lowered = traced.lower()
        compiled = lowered.compile()
        analysis: Any = compiled.memory_analysis()
        if analysis is None or RISKY_CALL.search(lowered.as_text()):
            threads = 1.0
        else:
            threads = MEMORY_FRACTION * get_memory_bytes() // (analysis.temp_size_in_bytes + 1)
        _prepared[traced.jaxpr] = compiled, max(int(threads), 1)
    return _prepared[traced.jaxpr]


def map_over_cores(
    traced: Traced, task: Callable[[Compiled, Any], Any], items: Sequence
) -> Iterator:
    """Yield `task(compiled, item)` for each item, in order."""
    compiled, threads = _compile_for_threads(traced)
    return _map_in_threads(
        partial(task, compiled), items, [get_current_device()] * min(threads, count_usable_cores())
    )


def map_over_devices(
    task: Callable[[Any], Any], items: Sequence, memory: float, devices: Sequence | None = None
) -> Iterator:
    """Yield `task(item)` for each item, in order. A task makes eager calls, in so many bytes.

    A CPU runs one on each core. By default, accelerators of the current kind all take part.
    """
    if on_cpu():
        capacity = int(MEMORY_FRACTION * get_memory_bytes() // (memory + 1))
        devices = [get_current_device()] * max(min(capacity, count_usable_cores()), 1)
    return _map_in_threads(
        task, items, devices or jax.local_devices(backend=get_current_device().platform)
    )


def _map_in_threads(task: Callable[[Any], Any], items: Sequence, devices: Sequence) -> Iterator:
    """One thread for each of `devices`, with this thread's settings."""
    if min(len(devices), len(items)) < 2 or current_thread().name.startswith(WORKER):
        yield from map(task, items)
        return
    settings = [(setting, setting.value) for setting in INHERITED_SETTINGS]
    free = list(devices)

    def run(item: Any) -> Any:
        device = free.pop()
        there = nullcontext() if device == get_current_device() else jax.default_device(device)
        try:
            with ExitStack() as stack, there:
                for setting, value in settings:
                    stack.enter_context(setting(value))
                return task(item)
        finally:
            free.append(device)

    with _limit_blas_threads(), ThreadPoolExecutor(len(devices), WORKER) as pool:
        yield from pool.map(run, items)
