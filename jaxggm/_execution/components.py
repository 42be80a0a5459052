"""The connected components of the links between variables, packed into blocks to be fitted.

If `prox(-w S)` is zero at (i, j) for every i in one set and j outside it, the solution is block
diagonal. Blocks come in a few padded sizes, because each size costs a compile.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._execution.padding import scale_tolerance_for_padding
from jaxggm._runtime.cores import map_over_devices
from jaxggm._runtime.sizes import round_up_size
from jaxggm._solvers.certificate import Status, StoppingCriteria

type SizeRule = Callable[[int], int]

# With a power of two for a size, all of a column competes for one place in the cache.
CACHE_OFFSET = 16
MAX_PADDED_SIZE = 8192  # variables; from here, padding costs more than a compile
MATRICES_PER_BLOCK = 16


def pack_mask(mask: Array) -> Array:
    """A mask in the form in which to hand it to the host."""
    return jnp.packbits(mask.ravel(), bitorder="little")


def unpack_indices(bits: Array, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns at which that mask holds."""
    packed = np.asarray(bits)
    used = np.flatnonzero(packed != 0)
    bit_indices = np.flatnonzero(np.unpackbits(packed[used], bitorder="little").view(bool))
    return np.divmod(8 * used[bit_indices >> 3] + (bit_indices & 7), columns)


def label_components(p: int, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """The number of each variable's component, when these pairs are linked."""
    from scipy.sparse import coo_array, csgraph  # which take 0.1 s to import

    links = coo_array((np.ones(len(i)), (i, j)), (p, p))
    return csgraph.connected_components(links, directed=False)[1]


def round_block_size(count: int) -> int:
    """Return the next of 64, 128, 192, 272, 400, 528, 784, ..., for a single fit."""
    if count > MAX_PADDED_SIZE:
        return count
    size = round_up_size(count, unit=64, sizes_per_doubling=2)
    return size + CACHE_OFFSET * (size >= 256)


def round_block_size_coarsely(count: int) -> int:
    """Return the next of 272, 528, 1040, ..., for a sequence of fits, which meets every size."""
    coarse_size = round_up_size(count, unit=256, sizes_per_doubling=1)
    return round_block_size(count if count > 2048 else coarse_size)


class ComponentBlock(NamedTuple):
    """Whole components, to be padded to a size with independent variables."""

    size: int
    members: np.ndarray


def pack_components(label: np.ndarray, padded: SizeRule, smallest: int = 2) -> list[ComponentBlock]:
    """Pack the components that have at least the `smallest` number of variables."""
    counts = np.bincount(label)
    sizes = counts[label]
    order = np.lexsort((label, sizes))
    packed = order[sizes[order] >= smallest]
    ends = np.cumsum(np.sort(counts[counts >= smallest]))
    pending = deque(np.split(packed, ends)[:-1])
    blocks = []
    size = 0
    while pending:
        needed = padded(len(pending[-1]))
        if size == 0:  # the first block may grow a little to take everything
            whole = padded(int(ends[-1]))
            size = whole if whole <= 1.5 * needed <= MAX_PADDED_SIZE else needed
        elif (
            4 * needed <= size + 3 * CACHE_OFFSET or size > MAX_PADDED_SIZE
        ):  # worth another compile
            size = needed
        members = []
        capacity = size
        for end, take in ((-1, pending.pop), (0, pending.popleft)):
            while pending and len(pending[end]) <= capacity:
                members.append(take())
                capacity -= len(members[-1])
        blocks.append(ComponentBlock(size, np.concatenate(members)))
    return blocks


def map_over_blocks(
    task: Callable[[ComponentBlock], Any], blocks: list[ComponentBlock], **options: Any
) -> Iterator:
    """`task(block)` for each in order, with as many at once as there are cores or devices."""
    largest = max((size for size, _ in blocks), default=0)
    needed = MATRICES_PER_BLOCK * largest**2 * jax.dtypes.canonicalize_dtype(float).itemsize
    return map_over_devices(task, blocks, needed, **options)


def scale_tolerance_for_blocks(
    criteria: StoppingCriteria, p: int, blocks: list[ComponentBlock]
) -> tuple[StoppingCriteria, float]:
    """Return the criteria for each block, and the factor on the errors of the blocks."""
    return scale_tolerance_for_padding(
        criteria, p, sum(size - len(members) for size, members in blocks)
    )


def combine_diagnostics(parts: list[Any], inflation: float, dtype: Any) -> tuple[Any, Any, Any]:
    """The error, steps and status of the whole, from those of its blocks."""
    exact = 2 * np.finfo(dtype).eps / inflation, 0, Status.CONVERGED  # of a variable on its own
    error, steps, status = np.max([exact, *parts], 0)
    return dtype.type(inflation * error), np.int32(steps), np.int32(status)
