"""Factorisations. Every call of LAPACK in the package is here.

On a CPU, LAPACK on a stack of matrices waits for XLA's own threads, and can deadlock if
several callers do so at once. So a CPU takes one matrix at a time, even under `vmap`. That has no
transpose, so each function states its derivative in terms of products.

cuSOLVER promises nothing for a matrix with NaN, so an accelerator factors the identity instead.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxggm._linalg.products import diagonal, matmul, on_diagonal, row_dot, symmetrize
from jaxggm._runtime.device import by_platform
from jaxggm._runtime.tracing import get_array_namespace


def _map_matrices(function: Callable[[Array], Any], A: Array) -> Any:
    one = sequential_vmap(function)

    def in_turn(A: Array) -> Any:
        stack = A.reshape(-1, *A.shape[-2:])
        if len(stack) == 1:
            return jax.tree.map(lambda y: y.reshape(A.shape[:-2] + y.shape), one(stack[0]))
        return jax.tree.map(lambda y: y.reshape(A.shape[:-2] + y.shape[1:]), lax.map(one, stack))

    def together(A: Array) -> Any:
        finite = jnp.isfinite(A).all((-2, -1))
        results = function(jnp.where(finite[..., None, None], A, on_diagonal(A).astype(A.dtype)))

        def marked(y: Array) -> Array:
            kept = finite.reshape(finite.shape + (1,) * (y.ndim - finite.ndim))
            return jnp.where(kept, y, False if y.dtype == bool else jnp.nan)

        return jax.tree.map(marked, results)

    return by_platform(A, cpu=in_turn, default=together) if A.size else function(A)


_factor = partial(lax.linalg.cholesky, symmetrize_input=False)


def is_positive_definite(A: Array) -> Array:
    """Whether every one of these symmetric matrices has a Cholesky factor."""
    if get_array_namespace(A) is np:
        return get_array_namespace(A).isfinite(logdet(A)).all()
    # The libraries want columns. Given A itself, XLA would store the whole solver's state that way.
    return _map_matrices(
        lambda A: jnp.isfinite(_factor(A.mT)[..., -1, -1]), lax.stop_gradient(A)
    ).all()


@jax.custom_jvp
def eigh(A: Array) -> tuple[Array, Array]:
    """The ascending eigenvalues and the eigenvectors of each symmetric matrix."""
    return _map_matrices(lambda A: tuple(jnp.linalg.eigh(A)), A)


@eigh.defjvp
def _eigh_rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    values, Q = eigh(*primals)
    rotated = matmul(matmul(Q.mT, symmetrize(*tangents)), Q)
    gaps = jnp.where(on_diagonal(Q), jnp.inf, values[..., None, :] - values[..., :, None])
    return (values, Q), (diagonal(rotated), matmul(Q, rotated / gaps))


@jax.custom_jvp
def cholesky(A: Array) -> Array:
    """The lower factor of each symmetric matrix, or NaN where it is not positive definite."""
    return _map_matrices(_factor, A)


@cholesky.defjvp
def _cholesky_rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    L = cholesky(*primals)
    M = lower_inverse(L)
    change = jnp.tril(matmul(matmul(M, symmetrize(*tangents)), M.mT))
    return L, matmul(L, jnp.where(on_diagonal(L), change / 2, change))


@jax.custom_jvp
def lower_inverse(L: Array) -> Array:
    """The inverse of each lower triangular matrix."""

    def invert(L: Array) -> Array:
        identity = jnp.where(on_diagonal(L), 1, jnp.zeros_like(L))
        return lax.linalg.triangular_solve(L, identity, left_side=True, lower=True)

    return _map_matrices(invert, L)


@lower_inverse.defjvp
def _lower_inverse_rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    M = lower_inverse(*primals)
    return M, -matmul(matmul(M, jnp.tril(*tangents)), M)


def inverse(A: Array) -> Array:
    """The inverse of each positive definite matrix."""
    M = lower_inverse(cholesky(A))
    return matmul(M.mT, M)


def logdet(A: Array) -> Array:
    """The log determinant of each symmetric matrix, or NaN where it is not positive definite."""
    if get_array_namespace(A) is jnp:
        return _logdet(A)
    try:
        return 2 * np.log(np.linalg.cholesky(A).diagonal(0, -2, -1)).sum(-1)
    except np.linalg.LinAlgError:
        each: Any = np.array([logdet(one) for one in A]) if A.ndim > 2 else np.nan
        return each + 0 * A[..., 0, 0]


@jax.custom_jvp
def _logdet(A: Array) -> Array:
    return _map_matrices(lambda A: 2 * jnp.log(diagonal(_factor(A))).sum(-1), A)


@_logdet.defjvp
def _logdet_rule(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return logdet(*primals), row_dot(inverse(*primals), *tangents).sum((-2, -1))
