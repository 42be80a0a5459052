"""What an eager call compiles, how hard, and for how long it keeps the code.

Compiling costs milliseconds for each kernel, however little it does. So on a CPU, the steps around
a small fit run in NumPy, and a small solver is optimised lightly.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial, update_wrapper, wraps
from typing import Any

import jax
import numpy as np

from jaxggm._runtime.device import allow_dtype_promotion, get_current_device, on_cpu
from jaxggm._runtime.tracing import (
    Numbers,
    get_working_dtype,
    is_eager,
    is_traced,
    move_small_arrays_to_host,
)

# For each function: a solver's code takes tens of megabytes and 400 memory maps.
MAX_CACHED_SHAPES = 8
MAX_SMALL_ENTRIES = (
    2**15
)  # entries; up to here, light optimisation runs as fast, and NumPy's passes are cheap
MAX_SMALL_RESULT_ENTRIES = (
    2**20
)  # entries; NumPy passes over these once in less time than a compile takes
FAST_COMPILE_OPTIONS = {
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
}


def _get_largest_array(leaves: list) -> Any:
    return max((x for x in leaves if isinstance(x, Numbers)), key=lambda x: x.size)


def should_compile_fast(entries: int) -> bool:
    """Whether to optimise lightly, for matrices of so many entries."""
    return entries <= MAX_SMALL_ENTRIES and on_cpu()


def cached_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, which in eager calls keeps only recent shapes, and suits its effort to them."""
    traced = jax.jit(function, **options)

    @lru_cache(MAX_CACHED_SHAPES)
    def for_shape(shape: tuple[int, ...], compile_fast: bool) -> Any:
        own = update_wrapper(partial(function), function)  # JAX frees the code with the function
        return jax.jit(
            own, compiler_options=FAST_COMPILE_OPTIONS if compile_fast else None, **options
        )

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves = jax.tree.leaves(args)
        if not is_eager(leaves):
            return traced(*args, **kwargs)
        shape = _get_largest_array(leaves).shape
        return for_shape(shape, should_compile_fast(math.prod(shape[-2:])))(*args, **kwargs)

    return call


def jit_or_numpy(
    function: Callable[..., Any], max_size: int = MAX_SMALL_ENTRIES, **options: Any
) -> Callable[..., Any]:
    """`cached_jit`, but in NumPy if a CPU has arrays of at `max_size` so many entries.

    The function takes its functions from `library`. NumPy works in float64, and its results come
    back in the dtype that JAX would have used for the largest argument.
    """
    otherwise = cached_jit(function, **options)

    @wraps(function)
    def call(*args: Any) -> Any:
        leaves, tree = jax.tree.flatten(args)
        if not (is_eager(leaves) and on_cpu()) or _get_largest_array(leaves).size > max_size:
            return otherwise(*args)
        floats = [x for x in leaves if _is_float(x)]
        dtype = get_working_dtype(_get_largest_array(floats))
        given = (
            np.asarray(x, float if _is_float(x) else None)
            if isinstance(x, jax.Array | np.ndarray)
            else x
            for x in leaves
        )
        with np.errstate(all="ignore"):
            results = function(*jax.tree.unflatten(tree, given))
            return jax.tree.map(lambda y: y.astype(dtype) if _is_float(y) else y, results)

    return call


def jit_if_traced[**Arguments, Value](
    function: Callable[Arguments, Value], *inputs: object
) -> Callable[Arguments, Value]:
    """Return `jax.jit(function)` if an input is traced, so that later calls reuse the trace."""
    return jax.jit(function) if is_traced(inputs) else function


def array_property(function: Callable[[Any], Any]) -> Any:
    """A property of a result, which compiles nothing if the result is small and on a CPU."""

    @wraps(function)
    @allow_dtype_promotion()
    def get(result: Any) -> Any:
        leaves = jax.tree.leaves(result)
        first = next((x for x in leaves if isinstance(x, jax.Array)), None)
        if (
            first is None
            or not is_eager(leaves)
            or _get_largest_array(leaves).size > MAX_SMALL_RESULT_ENTRIES
        ):
            return function(result)
        if first.devices() != {get_current_device()} or not on_cpu():
            return function(result)
        with np.errstate(all="ignore"):
            return jax.device_put(function(move_small_arrays_to_host(result)))

    return property(get)


def _is_float(x: Any) -> bool:
    return hasattr(x, "dtype") and x.dtype.kind == "f"
