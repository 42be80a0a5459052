"""The Gaussian likelihood of a precision matrix, and a given precision as a result."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._inputs.labels import names_of
from jaxggm._inputs.matrices import read_square
from jaxggm._inputs.precisions import precision_and_factor, read_precision
from jaxggm._inputs.types import MatrixLike
from jaxggm._linalg.factorizations import inverse, logdet
from jaxggm._linalg.products import row_dot
from jaxggm._results.base import Result
from jaxggm._results.fit import Fit, apply_to_valid
from jaxggm._runtime.arguments import as_numbers
from jaxggm._runtime.tracing import (
    disable_nan_checks,
    get_array_namespace,
    has_non_finite,
    is_concretely_true,
    to_host,
)
from jaxggm._solvers.certificate import Status


def objective(T: Array, S: Array) -> Array:
    """`tr(S T) - log det T` for each matrix: the loss that the estimators minimise."""
    return row_dot(*get_array_namespace(T, S).broadcast_arrays(T, S)).sum((-2, -1)) - logdet(T)


@partial(jax.jit, inline=True)
def _objective(T: Array, S: Array) -> Array:
    T = jnp.expand_dims(T, tuple(range(S.ndim - T.ndim)))
    return apply_to_valid(partial(objective, S=S), T)


def log_likelihood(precision: MatrixLike | Result, S: MatrixLike, n: MatrixLike) -> Array:
    """`n (log det T - tr(S T) - p log 2 pi) / 2`, for n rows whose covariance (divisor n) is S.

    Leading axes broadcast, so a path gives one value for each point. A failed fit gives NaN.

    >>> round(float(log_likelihood([[1.0]], [[1.0]], 10)), 3)
    -14.189
    """
    T = read_precision(precision)
    n = as_numbers(n, "n")
    S = read_square(S, "S", names_of(precision))
    if S.shape[-2:] != T.shape[-2:]:
        raise ValueError(f"precision and S must be square and match, not {T.shape} and {S.shape}.")
    with disable_nan_checks():
        value = _objective(T, S)
    if has_non_finite(S) or has_non_finite(n) or is_concretely_true(to_host(n) <= 0):
        raise ValueError("S must be finite, with no NaN or inf, and n must be positive.")
    if has_non_finite(value):
        is_failed_fit = np.isnan(np.asarray(T)).any((-2, -1))
        if np.any(np.isnan(np.asarray(value)) & ~is_failed_fit):
            raise ValueError("precision must be positive definite.")
    value, n = jnp.broadcast_arrays(value, n.astype(value.dtype))
    return -(value + T.shape[-1] * float(np.log(2 * np.pi))) * n / 2


def as_fit(precision: MatrixLike | Result, *, names: Any = None) -> Fit:
    """A known precision matrix as a `Fit`, to list, draw or compare it as its estimate would be.

    Tables and pictures of a plain matrix show its entries, whose signs are the opposite of the
    partial correlations'. A (K, p, p) stack becomes a joint fit. Its `error` is NaN, since nothing
    is known of how the matrix was computed.

    >>> as_fit([[2.0, -1.0], [-1.0, 2.0]]).weights.round(2).tolist()
    [[0.0, 0.5], [0.5, 0.0]]
    """
    T, _ = precision_and_factor(precision)
    names = names_of(precision) if names is None else tuple(names)
    if T.ndim > 3 or (names is not None and len(names) != T.shape[-1]):
        raise ValueError(
            f"Expected a (p, p) or (K, p, p) precision and p names, but its shape is {T.shape}."
        )
    status = jnp.where(jnp.isfinite(W := inverse(T)).all(), Status.CONVERGED, Status.INVALID_INPUT)
    with disable_nan_checks():
        error = jnp.full((), jnp.nan, T.dtype)
    return Fit(T, W, error, jnp.int32(0), status.astype(jnp.int32), names=names)
