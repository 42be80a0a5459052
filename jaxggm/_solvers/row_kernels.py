"""Passes over symmetric matrices, written once for a single row and for all rows together.

XLA's CPU backend stores every intermediate matrix that is used twice. So there, a pass over a large
matrix goes row by row in one kernel, which stores none and skips the zeros in a product. Sums run
down the columns, since those are elementwise; by symmetry they are the rows' sums too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxggm._linalg.products import matmul, over_classes
from jaxggm._runtime.cpu_kernel import (
    compile_as_kernel,
    find_nonzero_indices,
    multiply_sparse_row,
    read,
    write,
)

BY_ROW_FROM = 64  # variables; a smaller matrix is as quick whole, and compiles sooner


class RowView(NamedTuple):
    """Row j of (K, p, p) matrices, or all their rows if j is None."""

    j: Any
    p: int

    def of(self, tree: Any) -> Any:
        """These rows of each matrix, or these entries of each column."""
        return tree if self.j is None else jax.tree.map(lambda A: read(A, self.j, None), tree)

    def mirrored(self, A: Array) -> Array:
        """These rows of the transpose."""
        return (A if self.j is None else read(A, None, self.j)).mT

    def into(self, tree: Any, rows: Any) -> Any:
        """The matrices with these rows replaced."""
        if self.j is None:
            return rows
        return jax.tree.map(lambda A, row: write(A, row, self.j, None), tree, rows)

    @property
    def offset(self) -> Array:
        """How far each entry lies to the right of the diagonal."""
        index = jnp.arange(self.p, dtype=jnp.int32)
        return index[None, None] - (index[None, :, None] if self.j is None else self.j)

    def times(self, rows: Array, other: Callable[["RowView"], Array]) -> Array:
        """Sparse `rows` times the matrix of which `other` gives any slab."""
        if self.j is None:
            return matmul(rows, other(self))
        used = find_nonzero_indices(over_classes(jnp.abs(rows))[0] != 0)
        return multiply_sparse_row(rows, used, lambda i: other(RowView(i, self.p)))


def scan_rows(
    step: Callable[[RowView, Any], tuple[Any, Any]], state: Any, p: int, by_row: bool
) -> Any:
    """Apply `state, terms = step(slab, state)` to all rows; return it, and the terms' sums."""
    if not by_row:
        state, terms = step(RowView(None, p), state)
        return state, jax.tree.map(lambda A: A.sum(-2, keepdims=True), terms)

    once = jax.jit(lambda j, state: step(RowView(j, p), state))  # traced once

    @compile_as_kernel
    def visit(j: Array, carry: Any) -> Any:
        state, terms = once(j, carry[0])
        return state, jax.tree.map(jnp.add, carry[1], terms)

    zeros = jax.tree.map(jnp.zeros_like, once(jnp.int32(0), state)[1])
    return compile_as_kernel(lambda *carry: lax.fori_loop(0, jnp.int32(p), visit, carry))(
        state, zeros
    )


def multiply_absolute(A: Array, v: Array, by_row: bool) -> Array:
    """`|A| @ v`, for columns v."""

    def step(view: RowView, _: None) -> tuple[None, Array]:
        return None, jnp.abs(view.of(A)) * view.of(v)

    return scan_rows(step, None, A.shape[-1], by_row)[1].mT


def sparse_product(A: Array, W: Array) -> Array:
    """`A @ W` on a CPU, at the cost of the nonzeros of A. A may have fewer rows than W."""

    def fill(view: RowView, product: Array) -> tuple[Array, None]:
        return view.into(product, view.times(view.of(A), lambda other: other.of(W))), None

    return scan_rows(fill, jnp.zeros_like(A), A.shape[-2], True)[0]
