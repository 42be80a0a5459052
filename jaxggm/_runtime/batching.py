"""Mapping a function over a leading axis, in chunks, on one device or many."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, subjaxprs
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jax.tree_util import Partial

from jaxggm._runtime.arguments import as_numbers, read_count
from jaxggm._runtime.compiling import FAST_COMPILE_OPTIONS, MAX_CACHED_SHAPES, should_compile_fast
from jaxggm._runtime.control_flow import map_sequentially, store_results
from jaxggm._runtime.cores import map_over_cores
from jaxggm._runtime.device import compute_batch_size, on_cpu, require_memory, run_on_input_device
from jaxggm._runtime.progress import ProgressBar
from jaxggm._runtime.sizes import round_up_size
from jaxggm._runtime.tracing import is_eager, run_if, to_host
from jaxggm._runtime.trees import list_node_classes

AXIS = "batch"
MAX_SINGLE_PASS_ENTRIES = 2**18  # entries; a pass over these is short beside a small fit

_functions: WeakKeyDictionary[Any, dict] = WeakKeyDictionary()
_shapes: WeakKeyDictionary[Jaxpr, set[tuple[int, ...]]] = WeakKeyDictionary()


class _Plan(NamedTuple):
    """Where a chunk runs, and whether its elements run in turn or side by side."""

    mesh: Mesh | None
    in_turn: bool


@run_on_input_device
def batch_map(
    fn: Callable[[Any], Any],
    xs: Any,
    *,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
) -> Any:
    """`jax.vmap(fn)(xs)` in compiled chunks, so that working memory does not grow with the batch.

    Chunks come in few sizes, so a compile serves other batch lengths and every later call with
    the same `fn`. To pass other arrays without recompiling, wrap `fn` in `jax.tree_util.Partial`.
    A fit that fails inside `fn` is marked by its status and harms no other.

    Args:
        fn: A function of one element of `xs`.
        xs: An array, or a pytree of arrays with the same leading axis.
        batch_size: The most to run side by side on each device. By default an accelerator takes
            as many as fill it, and each core of a CPU works through a chunk in turn.
        mesh: Devices to share each chunk among, on one host or several. Every host passes the
            whole of `xs` and gets the whole result.
        progress: Show a progress bar, unless the call is itself being traced.

    >>> batch_map(jnp.sum, jnp.ones((3, 2))).tolist()
    [2.0, 2.0, 2.0]
    """
    xs = jax.tree.map(_as_array, xs, is_leaf=_is_nested_list)
    shapes = [x.shape for x in jax.tree.leaves(xs)]
    if () in shapes or len({shape[0] for shape in shapes}) != 1:
        raise ValueError(f"The arrays in xs must share a leading axis, but have shapes {shapes}.")
    batch_size = batch_size if batch_size is None else read_count(batch_size, "batch_size")
    length = shapes[0][0]
    fn, bound = (fn.func, (fn.args, fn.keywords)) if isinstance(fn, Partial) else (fn, ((), {}))
    sizes = *map(np.shape, jax.tree.leaves(bound)), *(shape[1:] for shape in shapes)
    one, chunk, fast_chunk = _get_compiled_functions(fn, (list_node_classes(bound, xs), *sizes))
    traced = one.trace(bound, jax.tree.map(_get_element_type, xs))
    if mesh is not None:  # one automatic axis, whatever the axes of the user's mesh
        mesh = Mesh(mesh.devices.ravel(), (AXIS,), axis_types=(AxisType.Auto,))
    if length == 0:
        return jax.tree.map(lambda y: jnp.zeros((0, *y.shape), y.dtype), traced.out_info)
    # In turn, each element takes only its own branches and steps, and the chunk compiles faster.
    plan = _Plan(mesh, in_turn=on_cpu() and batch_size is None)
    # A tracer that fn closes over becomes a constant of its trace, or one more argument.
    closed = len(traced.jaxpr.in_avals) > len(jax.tree.leaves((bound, xs)))
    is_eager_call = is_eager(bound, xs, traced.jaxpr.consts) and not closed
    devices = 1 if mesh is None else mesh.size
    arrays = _collect_shapes(traced.jaxpr.jaxpr)
    size = batch_size or compute_batch_size(max(1, *map(math.prod, arrays)))
    skips_padding = is_eager_call and plan.in_turn  # then one size serves every length
    if not skips_padding:
        per_device = -(-length // devices)
        equal_size = -(-per_device // -(-per_device // size))
        size = min(round_up_size(equal_size), size) if is_eager_call else equal_size
    indices = np.arange(-(-length // (size * devices)) * size * devices).reshape(-1, size * devices)

    if is_eager_call:
        each = sum(y.size * y.dtype.itemsize for y in jax.tree.leaves(traced.out_info))
        require_memory(length * each, f"Keeping {length:,} results", "Return less from each.")
        chunk = fast_chunk if _should_compile_chunk_fast(arrays) else chunk
        return _run_chunks(chunk, bound, xs, indices, plan, progress)
    chunks = jax.tree.map(lambda x: x[indices.clip(0, length - 1)], xs)
    ys = map_sequentially(lambda x: chunk(bound, x, None, plan), chunks)
    return jax.tree.map(lambda y: y.reshape(indices.size, *y.shape[2:])[:length], ys)


def pad_indices(index: np.ndarray, chunk_size: int) -> np.ndarray:
    """Indices, repeated to fill whole chunks, so that batches of any length share one compile."""
    return np.resize(index, -(-len(index) // chunk_size) * chunk_size)


def _run_chunks(
    chunk: Any, bound: Any, xs: Any, indices: np.ndarray, plan: _Plan, progress: bool
) -> Any:
    """Run chunks from Python. A CPU keeps inputs and results in NumPy, which needs no compile."""
    length = len(jax.tree.leaves(xs)[0])
    mesh = plan.mesh
    host = on_cpu()
    plain = jax.tree.map(lambda x: np.asarray(_unwrap_keys(x)) if host else _unwrap_keys(x), xs)

    def shard(part: Any) -> Any:
        if mesh is None:
            return part
        sharding = NamedSharding(mesh, PartitionSpec(AXIS))
        return jax.make_array_from_callback(part.shape, sharding, part.__getitem__)

    def inputs(rows: np.ndarray) -> Any:
        # The padding repeats the last element, which is sure to be a valid input.
        parts = jax.tree.map(lambda x: shard(x[rows.clip(0, length - 1)]), plain)
        return bound, jax.tree.map(_rewrap_keys, parts, xs), shard(rows < length)

    def run(rows: np.ndarray) -> Any:
        given = inputs(rows)
        with jax.set_mesh(mesh) if mesh else nullcontext():
            return chunk(*given, plan=plan)

    first = run(indices[0])
    rest: Iterator = map(run, indices[1:])
    # Only the jitted function can locate a NaN, and threads run its compiled form.
    is_debugging = jax.debug_nans.value or jax.debug_infs.value
    if mesh is None and host and len(indices) > 2 and not is_debugging:
        rest = map_over_cores(
            chunk.trace(*inputs(indices[0]), plan=plan),
            lambda compiled, rows: jax.block_until_ready(compiled(*inputs(rows))),
            list(indices[1:]),
        )
    results = None
    with ProgressBar(total=length, disable=not progress) as bar:
        for rows, ys in zip(indices, chain([first], rest), strict=True):
            ys = jax.block_until_ready(jax.tree.map(_unwrap_keys, ys))
            results = store_results(results, rows, to_host(ys) if host else ys, length)
            bar.update(int((rows < length).sum()))
    return jax.tree.map(_rewrap_keys, jax.device_put(results), first)


def _get_compiled_functions(fn: Callable[..., Any], kind: tuple) -> tuple[Any, ...]:
    """`fn` for one element, a chunk and a light chunk. They live while `fn` does, and no longer."""
    try:
        cache = _functions.setdefault(fn, {})
        weak = ref(fn)
    except TypeError:  # it cannot be hashed, or referred to weakly
        cache, weak = {}, lambda: fn  # type: ignore[assignment]
    if kind not in cache:
        for old in list(cache)[: 1 - MAX_CACHED_SHAPES]:
            cache.pop(old, None)
        one = jax.jit(lambda bound, x: weak()(*bound[0], x, **bound[1]))  # type: ignore[misc]
        chunk = partial(jax.jit, partial(_map_chunk, one), static_argnames="plan")
        return cache.setdefault(kind, (one, chunk(), chunk(compiler_options=FAST_COMPILE_OPTIONS)))
    return cache[kind]


def _map_chunk(one: Any, bound: Any, xs: Any, real: Any, plan: _Plan) -> Any:
    mesh = plan.mesh
    xs = (xs, real)

    def unless_padding(bound: Any, element: Any) -> Any:
        x, real = element
        if real is None:
            return one(bound, x)
        return run_if(
            real, partial(one, bound, x), jax.tree.map(jnp.zeros_like, one.eval_shape(bound, x))
        )

    def local(bound: Any, xs: Any) -> Any:
        # Without vmap, a `cond` runs only the branch that it needs.
        if plan.in_turn or len(jax.tree.leaves(xs)[0]) == 1:
            return map_sequentially(partial(unless_padding, bound), xs)
        return jax.vmap(partial(one, bound))(xs[0])

    if mesh is None:
        return local(bound, xs)
    whole = PartitionSpec()
    split = PartitionSpec(AXIS)
    ys = jax.shard_map(local, mesh=mesh, in_specs=(whole, split), out_specs=split, check_vma=False)
    return lax.with_sharding_constraint(ys(bound, xs), NamedSharding(mesh, whole))


def _collect_shapes(jaxpr: Jaxpr) -> set[tuple[int, ...]]:
    """The last three axes of each array. A solver's history counts as many arrays."""
    if jaxpr not in _shapes:
        own = {getattr(v.aval, "shape", ())[-3:] for eqn in jaxpr.eqns for v in eqn.outvars}
        _shapes[jaxpr] = own.union({()}, *map(_collect_shapes, subjaxprs(jaxpr)))
    return _shapes[jaxpr]


def _should_compile_chunk_fast(shapes: set[tuple[int, ...]]) -> bool:
    """A table of moderate size is read once, so it is the square matrices that count."""
    return all(
        should_compile_fast(math.prod(shape))
        if shape[-2:-1] == shape[-1:]
        else math.prod(shape) <= MAX_SINGLE_PASS_ENTRIES
        for shape in shapes
    )


def _is_nested_list(x: Any) -> bool:
    return isinstance(x, list) and all(isinstance(v, int | float) for v in jax.tree.leaves(x))


def _as_array(x: Any) -> Any:
    if isinstance(x, jax.Array):
        return x
    array = np.asarray(x)
    if array.dtype.kind not in "biufc":
        return as_numbers(x, "xs")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _is_key(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _unwrap_keys(x: Any) -> Any:
    return jax.random.key_data(x) if _is_key(x) else x


def _rewrap_keys(x: Any, like: Any) -> Any:
    return jax.random.wrap_key_data(x, impl=jax.random.key_impl(like)) if _is_key(like) else x


def _get_element_type(x: Any) -> jax.ShapeDtypeStruct:
    dtype = jax.dtypes.canonicalize_dtype(x.dtype, allow_extended_dtype=True)
    return jax.ShapeDtypeStruct(x.shape[1:], dtype)
