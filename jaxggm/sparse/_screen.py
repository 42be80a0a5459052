"""The components of a wide table at every penalty, from one pass over tiles of its correlations.

At lam, the components are those of the pairs with `|r| > lam`. A maximum spanning forest of the
pairs has the same components at every lam, in p - 1 links. So only that is kept between tiles.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree

from jaxggm._execution.components import label_components, pack_mask, unpack_indices
from jaxggm._inputs.tables import Table, check_table, read_values
from jaxggm._linalg.products import BLOCK_TERMS, epsilon, long_matmul
from jaxggm._runtime.arguments import validate_eager
from jaxggm._runtime.compiling import cached_jit
from jaxggm._runtime.device import on_cpu
from jaxggm._runtime.progress import ProgressBar
from jaxggm._runtime.sizes import round_up_size

MISSING = ("raise", "complete")
CPU_TILE, ACCELERATOR_TILE = 2048, 16384  # variables
BLOCK_ENTRIES = 2**22  # of the table, standardised at a time in float64
MIN_GATHER_SIZE = 2**16  # entries; a shorter gather is no faster, and would compile again
FEWEST_WAITING = 2**16  # links; merging fewer into the forest is not worth its fixed cost


class Wide(NamedTuple):
    """A table, and its (p, n) centred columns of unit length, whose products are correlations."""

    table: Table
    Z: np.ndarray

    @property
    def slack(self) -> float:
        """The most that rounding can move such a product."""
        return (min(self.Z.shape[1], BLOCK_TERMS) + 4) * epsilon(self.Z)  # type: ignore[arg-type]

    def rows(self, members: Any, size: int) -> Array:
        """Some of Z on the device, padded with zeros."""
        Z = self.Z[members]
        return jnp.asarray(np.pad(Z, ((0, size - len(Z)), (0, 0))))


def read_wide(X: Any, missing: str) -> Wide:
    """Check and standardise a table."""
    table = read_values(X, wide=True)
    validate_eager("jaxggm.sparse", table.values)
    table = check_table(table._replace(values=np.asarray(table.values)), missing, MISSING)
    (n, p), step = table.values.shape, max(BLOCK_ENTRIES // len(table.values), 1)
    Z = np.empty((p, n), table.dtype)
    for first in range(0, p, step):
        block = np.array(table.values[:, first : first + step], float)
        block /= np.exp2(np.floor(np.log2(np.abs(block).max(0))))  # keeps squares in range
        block -= block.mean(0)
        Z[first : first + step] = (block / np.linalg.norm(block, axis=0)).T
    return Wide(table, Z)


class Forest(NamedTuple):
    """Links (i, j) among p variables, by falling strength. None is missing above the `floor`."""

    p: int
    floor: float
    i: np.ndarray
    j: np.ndarray
    strength: np.ndarray

    def labels(self, lam: float) -> np.ndarray:
        """Each variable's component at a lam that is not under the floor."""
        kept = self.strength > lam
        return label_components(self.p, self.i[kept], self.j[kept])

    def merged(self, links: list, most: int) -> "Forest":
        """With more links, and with the floor raised until no component has more than `most`."""
        i, j, strength = map(np.concatenate, zip(self[2:], *links, strict=True))
        tree = minimum_spanning_tree(coo_array((-strength, (i, j)), (self.p,) * 2)).tocoo()
        order = np.argsort(tree.data)
        forest = Forest(self.p, self.floor, tree.row[order], tree.col[order], -tree.data[order])
        levels = np.append(forest.strength, self.floor)

        def is_too_large(level: float) -> bool:
            return int(np.bincount(forest.labels(level)).max()) > most

        low = len(levels) - 1  # the last level that fits, which is usually the floor
        if is_too_large(levels[low]):
            low = bisect_left(levels, True, 1, low, key=is_too_large) - 1
        return Forest(self.p, float(levels[low]), *(x[:low] for x in forest[2:]))

    def bars(self) -> tuple[np.ndarray, np.ndarray]:
        """Each variable's component and its weakest link, which a link within it must beat."""
        label, weakest = self.labels(self.floor), np.ones(self.p)
        np.minimum.at(weakest, label[self.i], self.strength)
        return label, weakest[label]


def screen(data: Wide, floor: float, most: int, progress: bool | None) -> Forest:
    """The forest down to `floor`, or as far as no component has more than `most` variables.

    Strengths are rounded up, so that no link is lost.
    """
    p, none = len(data.Z), np.zeros(0, np.int32)
    forest, waiting = Forest(p, floor, none, none, none + 0.0), []
    size = min(CPU_TILE if on_cpu() else ACCELERATOR_TILE, round_up_size(p, sizes_per_doubling=1))
    tiles = [data.rows(slice(first, first + size), size) for first in range(0, p, size)]

    def sides() -> list[Any]:
        bars = (np.pad(x, (0, -p % size)).reshape(-1, size) for x in forest.bars())
        return [
            (label, (bar - data.slack).astype(data.Z.dtype))
            for label, bar in zip(*bars, strict=True)
        ]

    known, count = sides(), len(tiles) * (len(tiles) + 1) // 2
    for a, b in ProgressBar(_pairs_of(len(tiles)), "screening", count, disable=not progress):
        least = data.Z.dtype.type(max(forest.floor - data.slack, 0))
        R, bits = _tile(tiles[a], tiles[b], known[a], known[b], least, np.int32((b - a) * size))
        i, j, r = entries(R, bits)
        waiting.append((i + a * size, j + b * size, np.abs(r).astype(float) + data.slack))
        if sum(len(links[0]) for links in waiting) > max(p, FEWEST_WAITING):
            forest, waiting = forest.merged(waiting, most), []
            known = sides()
    return forest.merged(waiting, most)


def _pairs_of(count: int) -> Iterator[tuple[int, int]]:
    return ((a, b) for b in range(count) for a in range(b + 1))


@cached_jit
def _tile(A: Array, B: Array, left: Any, right: Any, floor: Array, shift: Array) -> Any:
    R, index = long_matmul(A, B), jnp.arange(len(A))
    bar = jnp.where(left[0][:, None] == right[0][None], jnp.maximum(left[1][:, None], floor), floor)
    return R, pack_mask((jnp.abs(R) > bar) & (index[:, None] < index[None] + shift))


def entries(A: Any, bits: Array) -> tuple[np.ndarray, ...]:
    """The rows, columns and values of a device's matrix where a mask holds."""
    i, j = unpack_indices(bits, A.shape[-1])
    if on_cpu() or not len(i):
        return i, j, np.asarray(A)[i, j] if len(i) else np.zeros(0, A.dtype)
    capacity = round_up_size(len(i), unit=MIN_GATHER_SIZE, sizes_per_doubling=1)
    indices = (np.resize(x.astype(np.int32), min(capacity, A.size)) for x in (i, j))
    return i, j, np.asarray(_gathered(A, *indices))[: len(i)]


@jax.jit
def _gathered(A: Array, i: Array, j: Array) -> Array:
    return A[i, j]
