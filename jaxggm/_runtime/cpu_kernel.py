"""Loops over single rows and entries, compiled for a CPU as one function.

XLA's CPU runtime dispatches each operation of a loop separately, which takes longer than a small
operation does. It compiles a loop as a whole only if the loop touches very little memory, and marks
such loops with an attribute. `compile_as_kernel` sets the same attribute on loops of any size. The
attribute changes no result, only the speed. Code inside may not scatter, sort, call LAPACK, or
reduce a long array of floats, since XLA hands those to libraries, or make a whole matrix, which it
shares among threads. A loop's body with more than a few steps on long rows must itself go through
`compile_as_kernel`.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.experimental.xla_metadata import set_xla_metadata

from jaxggm._runtime.device import by_platform

WORD_BITS = 32
WORDS = 64  # the compiler does not vectorise a shorter loop
PACK_FROM = 128  # flags; fewer go into as few words as will hold them


def compile_as_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of arrays, whose first result is not an argument, as a single kernel."""
    compiled = jax.jit(function)

    @wraps(function)
    def call(*args: Any) -> Any:
        (first, *rest), tree = jax.tree.flatten(compiled(*args))
        # Marking a result marks the call that made it, and none of the operations inside.
        first = set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false")
        return jax.tree.unflatten(tree, [first, *rest])

    return call


def pin_row_major(arrays: Any) -> Any:
    """Pin arrays to row-major order. A transpose would otherwise spread the other order around."""

    def pin(A: Array) -> Array:
        return with_layout_constraint(A, Layout(tuple(range(A.ndim))))

    # A CPU does without, since `jax.export` refuses a program that has such a constraint.
    return by_platform(arrays, cpu=lambda same: same, default=partial(jax.tree.map, pin))


def materialize_result(function: Callable[[Any], Any], operands: Any) -> Any:
    """`function` of finished arrays, computed once.

    Fused with what comes before, `A + A.T` can be asymmetric in the last bit. Fused with what comes
    after, a transpose is repeated for each use. A CPU respects only a branch as a barrier.
    """

    def branched(operands: Any) -> Any:
        first = jax.tree.leaves(operands)[0].ravel()[0]
        return lax.cond(first < 0, function, lambda same: function(same), operands)

    def barred(operands: Any) -> Any:
        return pin_row_major(function(pin_row_major(lax.optimization_barrier(operands))))

    return by_platform(operands, cpu=branched, default=barred)


def _get_start_indices(A: Array, index: tuple[Any, ...]) -> list[Any]:
    index = (None,) * (A.ndim - len(index)) + index
    return [jnp.int32(0 if i is None else i) for i in index]


def read(A: Array, *index: Any) -> Array:
    """A slice that keeps every axis. The indices are for the last axes; None takes a whole axis."""
    whole = [True] * (A.ndim - len(index)) + [i is None for i in index]
    sizes = [size if keep else 1 for size, keep in zip(A.shape, whole, strict=True)]
    return lax.dynamic_slice(A, _get_start_indices(A, index), sizes, allow_negative_indices=False)


def write(A: Array, part: Array, *index: Any) -> Array:
    """A with `part` where `read(A, *index)` was."""
    return lax.dynamic_update_slice(
        A, part, _get_start_indices(A, index), allow_negative_indices=False
    )


class IndexList(NamedTuple):
    """A set of indices: the first `size` entries of a list with room for all."""

    listed: Array
    size: Array

    def at(self, position: Array) -> Array:
        """The index at a place in the list."""
        return read(self.listed, position)[0]

    def appended(self, index: Array) -> "IndexList":
        """The set with one more index."""
        return IndexList(write(self.listed, index[None], self.size), self.size + 1)

    def fold(self, step: Callable[[Array, Any], Any], state: Any) -> Any:
        """Apply `state = step(index, state)` for each index."""
        return lax.fori_loop(
            0, self.size, lambda position, state: step(self.at(position), state), state
        )


def find_nonzero_indices(flags: Array, earlier: IndexList | None = None) -> IndexList:
    """The indices at which a boolean vector holds, after any `earlier` ones.

    The flags are packed into words, so that the loop visits only bits that are set.
    """
    p = len(flags)
    flags = flags.astype(jnp.int32)
    count = jnp.int32
    if p < PACK_FROM:

        def listed(i: Array, members: IndexList) -> IndexList:
            return members.appended(i)._replace(size=members.size + read(flags, i)[0])

        return lax.fori_loop(0, count(p), listed, earlier or IndexList(0 * flags, 0 * flags[0]))
    length = max(-(-p // WORD_BITS), WORDS)

    def first(bit: Array) -> Array:
        """The index that a bit of the first word stands for. The last run overlaps another."""
        return jnp.minimum(bit * length, p - length)

    def pack(bit: Array, words: Array) -> Array:
        run = lax.dynamic_slice(flags, [first(bit)], [length], allow_negative_indices=False)
        return words | (run * (first(bit) + jnp.arange(length, dtype=count) >= bit * length)) << bit

    words = lax.fori_loop(0, count(-(-p // length)), pack, 0 * flags[:length])

    def unpack(position: Array, members: IndexList) -> IndexList:
        def lowest_bit(state: tuple[IndexList, Array]) -> tuple[IndexList, Array]:
            members, word = state
            bit = WORD_BITS - 1 - lax.clz(word & -word)
            return members.appended(first(bit) + position), word & (word - 1)

        return lax.while_loop(lambda s: s[1] != 0, lowest_bit, (members, read(words, position)[0]))[
            0
        ]

    return lax.fori_loop(0, count(length), unpack, earlier or IndexList(0 * flags, 0 * flags[0]))


def multiply_sparse_row(row: Array, members: IndexList, row_of: Callable[[Array], Array]) -> Array:
    """`row @ W` for each class, if the row is zero outside `members`. `row_of(i)` is W's row i."""

    def add(i: Array, total: Array) -> Array:
        a = read(row, 0, i)
        if len(a) == 1:
            return total + a * row_of(i)
        return lax.cond((a != 0).any(), lambda t: t + a * row_of(i), lambda t: t, total)

    return members.fold(add, jnp.zeros_like(row))
