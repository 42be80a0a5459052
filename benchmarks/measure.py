"""Clocks, memory gauges, and the search for a peer's loosest adequate tolerance."""

import math
import multiprocessing
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

ACCURACY = 1e-4  # what a converged float32 fit promises, and so what a peer must reach
REFERENCE_TOL = 1e-7  # far enough below ACCURACY not to move a measured error
MAX_REPEATS = 50
REPEAT_SECONDS = 1.0  # a call is repeated until this much time has gone, so a slow one runs once
TIGHTEST_RUNG = 24  # rung r of the ladder is the tolerance 10^(-r / 2)


class Rival(NamedTuple):
    """What jaxggm is compared with. `seconds` is NaN if it failed, and `note` then says why."""

    name: str
    seconds: float
    error: float | None = None
    tol: float | None = None
    note: str = ""


class Row(NamedTuple):
    """The outcome of one case: jaxggm's warm and first-call seconds, peak bytes and error."""

    seconds: float | None = None
    first: float | None = None
    memory: int | None = None
    error: float | None = None
    rivals: tuple[Rival, ...] = ()
    note: str = ""


Cases = Iterator[tuple[str, Callable[[], Row]]]


def once(call: Callable[[], Any]) -> tuple[float, Any]:
    """The seconds that one call takes to finish, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - start, result


def best(call: Callable[[], Any]) -> tuple[float, Any]:
    """The least seconds over as many calls as fit in `REPEAT_SECONDS`, and the result."""
    times: list[float] = []
    while sum(times) < REPEAT_SECONDS and len(times) < MAX_REPEATS:
        seconds, result = once(call)
        times.append(seconds)
    return min(times), result


def timed(call: Callable[[], Any]) -> tuple[Row, Any]:
    """A row with the first-call and warm times of a call, and its result."""
    first, _ = once(call)
    seconds, result = best(call)
    return Row(seconds, first), result


def relative_error(actual: Any, exact: Any, axes: int = 2) -> float:
    """The relative Frobenius error over the last `axes` axes, at its worst over the others."""
    actual, exact = np.asarray(actual, float), np.asarray(exact, float)
    last = tuple(range(-axes, 0))
    return float(np.sqrt(np.max(((actual - exact) ** 2).sum(last) / (exact**2).sum(last))))


def reference(estimator: Callable[..., Any], *args: Any, **options: Any) -> np.ndarray:
    """The precision matrices of a tightly certified float64 fit."""
    device = jax.devices("cpu" if jax.default_backend() == "tpu" else None)[0]  # TPUs lack float64
    with jax.enable_x64(True), jax.default_device(device):
        precision = np.asarray(estimator(*args, tol=REFERENCE_TOL, **options).precision)
    if not np.isfinite(precision).all():
        raise RuntimeError("The float64 reference fit did not converge.")
    return precision


def loosest(
    name: str,
    solve: Callable[[float], tuple[float, Any]],
    error_of: Callable[[Any], float],
    start: float = 1e-4,
) -> Rival:
    """A peer at the loosest half-decade tolerance that reaches `ACCURACY`, or else its tightest.

    `solve(tol)` returns seconds and an answer. Errors are roughly proportional to the tolerance, so
    each run predicts the next rung; the search ends when a pass and a miss are neighbours.
    """
    missed, passed, tried = -1, TIGHTEST_RUNG + 1, {}
    rung = round(-2 * math.log10(start))
    while passed - missed > 1:
        rung = min(max(rung, missed + 1), passed - 1)
        tol = 10 ** (-rung / 2)
        seconds, answer = solve(tol)
        error = error_of(answer)
        tried[rung] = Rival(name, seconds, error, tol)
        missed, passed = (missed, rung) if error <= ACCURACY else (rung, passed)
        excess = np.clip(np.nan_to_num(error / ACCURACY, nan=np.inf), 1e-2, 1e2)
        rung += math.ceil(2 * math.log10(excess))
    return tried[min(passed, TIGHTEST_RUNG)]


def reserved(compiled: jax.stages.Compiled) -> int:
    """Bytes of arguments, results and scratch space that XLA reserves for a compiled function."""
    use = compiled.memory_analysis()
    return use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes


def compiled_memory(function: Callable[..., Any], *args: Any) -> int:
    """What is `reserved` for `jit(function)`."""
    # The code is never run, and optimising it would not move a buffer.
    return reserved(jax.jit(function).lower(*args).compile({"xla_backend_optimization_level": 0}))


def peak_memory() -> int | None:
    """The most bytes that this process has held on its accelerator, or else in RAM (Linux only)."""
    if stats := jax.local_devices()[0].memory_stats():
        return stats["peak_bytes_in_use"]
    # Not getrusage, whose peak a child inherits from its parent.
    status = Path("/proc/self/status")
    found = status.exists() and re.search(r"VmHWM:\s*(\d+) kB", status.read_text())
    return int(found[1]) * 1024 if found else None


def _with_peak(case: Callable[..., Row], *args: Any) -> Row:
    return case(*args)._replace(memory=peak_memory())


def in_fresh_process(case: Callable[..., Row], *args: Any) -> Row:
    """Run a module-level function where nothing is compiled yet, and add that process's peak."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, case, *args).result()
