"""The Gaussian distribution in terms of its precision. All of it works under jit, vmap and grad.

A `precision` is a (p, p) matrix, or any Gaussian result. Points and means that have labels are
matched to its variables by them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._inputs.dags import validate_acyclic
from jaxggm._inputs.labels import in_order, names_of, read_variables, require_distinct
from jaxggm._inputs.matrices import read_square
from jaxggm._inputs.moments import mirrored
from jaxggm._inputs.precisions import checked_cholesky, precision_and_factor
from jaxggm._inputs.tables import read_points
from jaxggm._linalg.factorizations import inverse
from jaxggm._linalg.products import diagonal, matmul
from jaxggm._results.base import Names
from jaxggm._results.fit import apply_to_valid
from jaxggm._runtime.arguments import as_numbers, validate_concrete
from jaxggm._runtime.tracing import Numbers, has_non_finite, is_concretely_true, to_host

__all__ = ["Conditional", "conditional", "dag_precision", "log_density"]


class Conditional(NamedTuple):
    """The distribution of the m remaining `variables`, which are in ascending order."""

    mean: Array
    precision: Array
    covariance: Array
    variables: Array


def log_density(x: Any, precision: Any, mean: Any = None) -> Array:
    """`(log det T - (x - mean)' T (x - mean) - p log(2 pi)) / 2` at each point x of (..., p).

    >>> round(float(log_density([0.0], [[1.0]])), 4)
    -0.9189
    """
    T, _ = _one_precision(precision)
    names = names_of(precision, x, mean)
    deviation = _deviation(_points(x, "x", len(T), names), _mean(mean, T, names))
    return apply_to_valid(lambda T: _log_density(deviation, checked_cholesky(T)), T)


def conditional(precision: Any, given: Any, values: Any, mean: Any = None) -> Conditional:
    """The distribution of the other variables a, when the variables b take these values.

    Its precision is `T_aa`, and its mean is `mean_a - T_aa^-1 T_ab (values - mean_b)`.

    Args:
        precision: The joint precision T.
        given: The variables b, by name or position. They fix shapes, so they cannot be traced.
        values: (..., len(given)). Leading axes carry over to the conditional mean.
        mean: The joint mean (p,). The default is zero.

    >>> conditional([[4.0, -2.0], [-2.0, 4.0]], given=[1], values=[3.0]).mean.tolist()
    [1.5]
    """
    T, L = _one_precision(precision)
    validate_concrete(given, "given decides the shapes of arrays, so it cannot be traced.")
    names = names_of(precision, mean)
    b = np.array(read_variables(given, names, len(T), "given"), int)
    require_distinct(b.tolist(), "given")
    a, mean = np.setdiff1d(np.arange(len(T)), b), _mean(mean, T, names)
    values = _points(values, "values", len(b), names and tuple(names[j] for j in b))
    deviation = _deviation(values, mean[b])
    return _conditional(T, L, a, b, deviation, mean[a])


def dag_precision(weights: Any, noise_sd: Any = 1.0) -> Array:
    """The precision `(I - W)' D^-2 (I - W)` of the linear model `x = W x + D e`, e standard normal.

    Its support is the moral graph, unless weights happen to cancel.

    Args:
        weights: W (p, p), with no directed cycle. `W[i, j]` is the effect of parent j on child i,
            so W is the transpose of networkx's adjacency matrix.
        noise_sd: The diagonal of D, as a scalar or (p,).

    >>> dag_precision([[0, 0], [0.5, 0]]).tolist()
    [[1.25, -0.5], [-0.5, 1.0]]
    """
    W = read_square(weights, "weights")
    sd = as_numbers(in_order(noise_sd, names_of(weights), "noise_sd"), "noise_sd")
    if W.ndim != 2 or sd.shape not in ((), W.shape[:1]):
        raise ValueError(
            f"Expected weights of shape (p, p) and noise_sd of shape () or (p,), not {W.shape} "
            f"and {sd.shape}."
        )
    if has_non_finite(sd) or is_concretely_true(to_host(sd) <= 0):
        raise ValueError(f"noise_sd must be positive and finite, not {sd}.")
    validate_acyclic(W)
    return _dag_precision(W, sd.astype(W.dtype))


@jax.jit
def _log_density(deviation: Array, L: Array) -> Array:
    squares = (matmul(deviation.astype(L.dtype), L) ** 2).sum(-1)
    return jnp.log(diagonal(L)).sum() - (squares + len(L) * jnp.log(2 * jnp.pi)) / 2


@jax.jit
def _conditional(
    T: Array, L: Array, a: Array, b: Array, deviation: Array, mean: Array
) -> Conditional:
    T = jnp.where(jnp.isfinite(L).all(), T, jnp.nan)
    precision = T[a][:, a]
    covariance = mirrored(inverse(precision))
    shift = matmul(deviation.astype(T.dtype), matmul(T[b][:, a], covariance))
    return Conditional(
        jnp.broadcast_to(mean.astype(T.dtype), shift.shape) - shift, precision, covariance, a
    )


@jax.jit
def _dag_precision(W: Array, sd: Array) -> Array:
    B = (jnp.eye(len(W), dtype=W.dtype) - W) / jnp.where(sd > 0, sd, jnp.nan).reshape(-1, 1)
    return mirrored(matmul(B.T, B))


def _one_precision(precision: Any) -> tuple[Array, Array]:
    T, L = precision_and_factor(precision)
    if T.ndim != 2:
        raise ValueError(f"Expected one precision matrix, not shape {T.shape}. Use jax.vmap.")
    return T, L


def _points(x: Any, name: str, size: int, names: Names) -> Numbers:
    x = read_points(x, names, name)
    x = x[None] if x.ndim == 0 else x
    if x.shape[-1] != size:
        raise ValueError(f"{name} must have a last axis of length {size}, but has shape {x.shape}.")
    if has_non_finite(x):
        place = np.argwhere(~np.isfinite(x))[0].tolist()
        raise ValueError(f"{name} must be finite, but {name}{place} is NaN or infinite.")
    return x


def _mean(mean: Any, T: Array, names: Names) -> Numbers:
    mean = np.zeros(len(T), T.dtype) if mean is None else _points(mean, "mean", len(T), names)
    if mean.ndim != 1:
        raise ValueError(f"mean must have shape ({len(T)},), not {mean.shape}.")
    return mean


def _deviation(x: Numbers, mean: Numbers) -> Numbers:
    """Host values are subtracted here, in float64, before anything rounds them."""
    return x - mean.reshape((1,) * (x.ndim - 1) + mean.shape)
