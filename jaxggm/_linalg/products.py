"""Matrix helpers. Every product in the package goes through this module.

Left alone, a float32 product runs in TF32 on a GPU and in bfloat16 on a TPU, and a precision
context does not reach custom derivative rules. So each product states its precision itself.
The helpers keep NumPy arrays in NumPy.
"""

from collections.abc import Callable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxggm._runtime.tracing import get_array_namespace

BLOCK_TERMS = 512  # a running float32 sum of this many still has six good digits
NARROW = 128  # a product with more rows and columns goes to a library that sums by blocks
UNROLLED_CLASSES = 10  # more take a loop, which compiles faster


def einsum(subscripts: str, *operands: ArrayLike) -> Array:
    """`jnp.einsum` at full precision."""
    if get_array_namespace(*operands) is np:
        return np.einsum(subscripts, *operands)
    return jnp.einsum(subscripts, *operands, precision=lax.Precision.HIGHEST)


def matmul(A: ArrayLike, B: ArrayLike) -> Array:
    """`A @ B` at full precision."""
    if get_array_namespace(A, B) is np:
        return np.matmul(A, B)  # type: ignore[return-value]
    return jnp.matmul(A, B, precision=lax.Precision.HIGHEST)


def coarse_matmul(A: Array, B: Array) -> Array:
    """`A @ B` to two digits, on the tensor cores. One of them must be a change, not a value."""
    A16 = A.astype(jnp.bfloat16)
    B16 = B.astype(jnp.bfloat16)
    product = jnp.matmul(A16, B16, precision=lax.Precision.HIGHEST, preferred_element_type="f4")
    return product.astype(A.dtype)


def long_matmul(A: Array, B: Array) -> Array:
    """`A @ B.T` for matrices with a column for each row of data.

    XLA's CPU backend adds up a narrow product in one running sum, which in float32 is off by one
    per cent after a million terms. So blocks are added, with Kahan's compensation.
    """
    blocks, rest = divmod(A.shape[1], BLOCK_TERMS)
    if get_array_namespace(A, B) is np:
        return A @ B.T
    if blocks < 2 or min(len(A), len(B)) > NARROW:
        return einsum("in,jn->ij", A, B)

    @jax.checkpoint
    def add(sums: tuple[Array, Array], start: Array) -> tuple[tuple[Array, Array], None]:
        a, b = (lax.dynamic_slice_in_dim(M, start, BLOCK_TERMS, 1) for M in (A, B))
        term = einsum("in,jn->ij", a, b) - sums[1]
        total = sums[0] + term
        return (total, total - sums[0] - term), None

    first = einsum("in,jn->ij", A[:, :rest], B[:, :rest])
    return lax.scan(add, (first, 0 * first), rest + BLOCK_TERMS * jnp.arange(blocks))[0][0]


def inner(A: Array, B: Array) -> Array:
    """The sum of `A * B` over all entries."""
    return row_dot(A, B).sum()


def row_dot(A: Array, B: Array) -> Array:
    """The dot product of each row of A with the same row of B, as a column."""
    # As a contraction: XLA's CPU backend sums the rows of a (1, p, p) array ten times slower.
    return einsum("...j,...j->...", A, B)[..., None]


def sandwich(A: Array, X: Array) -> Array:
    """`A @ X @ A`."""
    return matmul(matmul(A, X), A)


def symmetrize(A: Array) -> Array:
    """The symmetric part of each matrix."""
    return (A + A.mT) / 2


def on_diagonal(A: Array) -> Array:
    """A mask of the diagonal, with as many axes as A."""
    shape = (1,) * (A.ndim - 2) + A.shape[-2:]
    if get_array_namespace(A) is np:
        return get_array_namespace(A).eye(*A.shape[-2:], dtype=bool).reshape(shape)
    row, column = (lax.broadcasted_iota(jnp.int32, shape, A.ndim - back) for back in (2, 1))
    return row == column


def diagonal(A: Array) -> Array:
    """The diagonal of each matrix."""
    if get_array_namespace(A) is np:
        return A.diagonal(0, -2, -1)
    index = jnp.arange(A.shape[-1])
    return A.at[..., index, index].get(mode="promise_in_bounds", unique_indices=True)


def add_to_diagonal(A: Array, amount: ArrayLike) -> Array:
    """`A + amount * I`."""
    return get_array_namespace(A, amount).where(on_diagonal(A), A + amount, A)


def outer(v: Array) -> Array:
    """`v v'` over the last axis."""
    return v[..., :, None] * v[..., None, :]


def from_spectrum(values: Array, vectors: Array) -> Array:
    """The matrices with these eigenvalues and eigenvectors."""
    return matmul(vectors * values[..., None, :], vectors.mT)


def epsilon(A: Array) -> float:
    """The machine epsilon of A's dtype."""
    return float(jnp.finfo(A.dtype).eps)


def over_classes(A: Array, combine: Callable[[Array, Array], Array] = jnp.add) -> Array:
    """Reduce the first axis by elementwise steps, which fuse, and which a CPU kernel can hold."""
    if len(A) <= UNROLLED_CLASSES:
        return reduce(combine, A)
    return lax.scan(lambda total, row: (combine(total, row), None), A[0], A[1:])[0]
