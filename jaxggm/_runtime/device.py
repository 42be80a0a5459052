"""The device that does the work, and what fits on it: in its memory, and in one efficient batch.

There is one rule. A public function makes the device of its data JAX's default device for as long
as it runs, and all other code asks only about the default device.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, wraps
from typing import Any

import jax

from jaxggm._runtime.container import get_memory_limit
from jaxggm._runtime.decisions import decisions_cache_key

CPU_BATCH_ENTRIES = 2**16  # a batch of working arrays this large stays in a core's cache
CPU_MAX_BATCH_SIZE = 64  # enough to hide the cost of a call; more would only add padding
CPU_SHARING = 32, 2**20  # the two, for elements that read the same data and wait for the slowest
ACCELERATOR_BATCH_ENTRIES = 2**24  # about what keeps every core of a large GPU busy
ACCELERATOR_MAX_BATCH_SIZE = 4096
BYTES_PER_ENTRY = 64 * 8  # a generous 64 live float64 arrays for each entry of the largest


def get_current_device() -> Any:
    """JAX's default device, which `jax.default_device` may name by its platform."""
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else _get_first_device(chosen)


@cache
def _get_first_device(platform: str | None) -> Any:
    return jax.local_devices(backend=platform)[0]


def platform() -> str:
    """That device's: "cpu", "gpu" or "tpu"."""
    return get_current_device().platform


def on_cpu() -> bool:
    """Whether JAX computes on the CPU."""
    return platform() == "cpu"


# Set while an eager call traces code that will run on a CPU. It is part of the key of every `jit`.
only_cpu = jax.make_user_context(False)


_probe = jax.jit(lambda: 0)  # under `jit`, even this gives a tracer


def is_staging() -> bool:
    """Whether operations are being recorded to run later, as under `jit`."""
    return isinstance(_probe(), jax.core.Tracer)


def by_platform(*args: Any, cpu: Callable[..., Any], default: Callable[..., Any]) -> Any:
    """`lax.platform_dependent`, which traces only the CPU's code if no other can be needed."""
    if only_cpu.value:
        return cpu(*args)
    return jax.lax.platform_dependent(*args, cpu=cpu, default=default)


def _is_concrete(x: Any) -> bool:
    return isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)


def _find_input_device(arguments: Any) -> Any:
    """As in JAX itself, the first array that was put on one device decides."""
    nodes = jax.tree.leaves(arguments, is_leaf=lambda x: isinstance(x, list | dict))
    for node in nodes:  # a list may be a whole table of numbers, and a dict's keys may not sort
        items = list(node.values()) if isinstance(node, dict) else node
        x = items[0] if isinstance(items, list) and items else items
        if _is_concrete(x) and x.committed and len(x.devices()) == 1:
            return next(iter(x.devices()))
    return get_current_device()


@contextmanager
def allow_dtype_promotion() -> Iterator[None]:
    """Let masks and counts multiply floats, whatever `jax_numpy_dtype_promotion` the user set."""
    with jax.numpy_dtype_promotion("standard"):
        yield


def run_on_input_device[**Arguments, Value](
    function: Callable[Arguments, Value],
) -> Callable[Arguments, Value]:
    """Run a public function on the device of its arguments, and leave its results there."""

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        device = _find_input_device((args, *kwargs.values()))
        moved = device != get_current_device()
        with (
            jax.default_device(device) if moved else nullcontext(),
            only_cpu(only_cpu.value or (on_cpu() and not is_staging())),
            decisions_cache_key(None),
            allow_dtype_promotion(),
        ):
            result = function(*args, **kwargs)
        if not moved:
            return result
        return jax.tree.map(lambda x: jax.device_put(x, device) if _is_concrete(x) else x, result)

    return call


def get_memory_bytes() -> int:
    """The memory of the default device, or that of the process if the device reports none."""
    return (get_current_device().memory_stats() or {}).get("bytes_limit", get_memory_limit())


def require_memory(needed: float, operation_name: str, suggestion: str) -> None:
    """Raise `MemoryError` at once if a job needs more bytes than the device has."""
    if needed > get_memory_bytes():
        raise MemoryError(
            f"{operation_name} needs about {needed / 1e9:,.1f} GB, but the device has "
            f"{get_memory_bytes() / 1e9:,.1f} GB. {suggestion}"
        )


def compute_batch_size(entries: int, count: int | None = None, *, shared_data: bool = False) -> int:
    """How many problems to batch, when the largest array of each has this many entries.

    If there are `count` problems, the batches are equal, which needs the least padding.
    """
    if on_cpu():
        max_size, capacity = CPU_SHARING if shared_data else (CPU_MAX_BATCH_SIZE, CPU_BATCH_ENTRIES)
    else:
        max_size = ACCELERATOR_MAX_BATCH_SIZE
        capacity = min(ACCELERATOR_BATCH_ENTRIES, get_memory_bytes() // BYTES_PER_ENTRY)
    batch_size = max(1, min(max_size, capacity // max(entries, 1)))
    return -(-count // -(-count // batch_size)) if count else batch_size


def has_float64() -> bool:
    """Whether the device can compute in float64."""
    return platform() != "tpu"
