"""Reading a precision matrix, given as such or as the result that holds it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._inputs.matrices import read_square, reordered
from jaxggm._inputs.symmetry import find_asymmetry
from jaxggm._linalg.factorizations import cholesky
from jaxggm._linalg.products import diagonal, outer
from jaxggm._results.base import Names, Result
from jaxggm._runtime.arguments import dense
from jaxggm._runtime.tracing import has_non_finite


def read_precision(model: Any, argument: str = "precision", names: Names = None) -> Array:
    """The (..., p, p) precision of a result, NaN where it failed; or a given matrix."""
    if isinstance(model, Result):
        if not hasattr(model, "precision"):
            raise ValueError(f"{argument} must be Gaussian, but is a {type(model).__name__}.")
        T = model.where_converged(dense(model.precision, argument), jnp.nan)
        return reordered(T, model.names, names, argument)
    T = jnp.asarray(read_square(model, argument, names))
    if T.ndim < 2 or T.shape[-1] != T.shape[-2]:
        raise ValueError(f"{argument} must be a square matrix, but has shape {T.shape}.")
    return T


def precision_and_factor(
    model: Any, argument: str = "precision", names: Names = None
) -> tuple[Array, Array]:
    """A precision and its lower Cholesky factor. If it has none: an error, or NaN when traced."""
    T = read_precision(model, argument, names)
    L = checked_cholesky(T)
    if has_non_finite(L):
        if not np.isfinite(np.asarray(T)).all():
            raise ValueError(
                f"{argument} holds NaN or infinity. If it is from a fit, that fit failed."
            )
        raise ValueError(f"{argument} must be symmetric and positive definite in {T.dtype}.")
    return T, L


@jax.jit
def checked_cholesky(T: Array) -> Array:
    """The lower Cholesky factor of each matrix; NaN unless it is symmetric positive definite."""
    is_invalid = find_asymmetry(T, outer(jnp.sqrt(diagonal(T)))) | ~jnp.isfinite(T)
    return jnp.where(is_invalid.any((-2, -1), keepdims=True), jnp.nan, cholesky(T))
