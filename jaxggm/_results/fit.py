"""What a Gaussian estimator returns, and what it raises when it cannot."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._linalg.products import diagonal, on_diagonal, outer
from jaxggm._results.base import Names, SolverFit
from jaxggm._results.data_spec import DataSpec
from jaxggm._runtime.compiling import array_property, jit_or_numpy
from jaxggm._runtime.tracing import get_array_namespace
from jaxggm._runtime.trees import STATIC, pytree
from jaxggm._solvers.certificate import Status


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class Fit(SolverFit):
    """A fitted Gaussian graphical model, or a batch of them along leading axes.

    Attributes:
        precision: (..., p, p), or (..., K, p, p) for a joint fit. Exactly symmetric and positive
            definite, with exact zeros; NaN if the fit failed.
        covariance: The solver's estimate of its inverse.
        error: A bound on the relative Frobenius error of `precision`, at unit variances.
        steps: Sweeps plus ADMM steps.
        status: A `Status` value.
        names: The variables' names, if the input had any; `classes` likewise.
        data_spec: How the table was read, if the fit was chosen or tested from one.
        has_tied_magnitudes: Whether its penalty makes edges equal in size, as `Slope` does. An
            information criterion then counts equal sizes once.
    """

    precision: Array
    covariance: Array
    error: Array
    steps: Array
    status: Array
    names: Names = field(default=None, kw_only=True, metadata=STATIC)
    classes: Names = field(default=None, kw_only=True, metadata=STATIC)
    data_spec: DataSpec | None = field(default=None, kw_only=True)
    has_tied_magnitudes: bool = field(default=False, kw_only=True, metadata=STATIC)
    quantity = "partial_correlation"
    part_names: ClassVar[tuple[str, ...]] = ()  # the attributes that the precision is made of

    @property
    def _graph(self) -> Array:
        return self.precision

    @property
    def _support(self) -> Array:
        return self._graph != 0

    @array_property
    def partial_correlation(self) -> Array:
        """`-T_ij / sqrt(T_ii T_jj)`, with ones on the diagonal."""
        return apply_to_valid(_compute_partial_correlation, self._graph)

    @array_property
    def weights(self) -> Array:  # type: ignore[override]
        """The partial correlations, with zeros on the diagonal."""
        return self.partial_correlation * ~on_diagonal(self._graph)

    def map_matrices(self, function: Callable[[Array, int], Array]) -> Self:
        """Apply `function(A, power)` to each matrix, whose units are the variances' to `power`."""
        powers = {"precision": -1, "covariance": 1} | dict.fromkeys(self.part_names, -1)
        new: Any = {n: function(A, powers[n]) for n, A in vars(self).items() if n in powers}
        return replace(self, **new)


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class LatentFit(Fit):
    """A fit whose `precision` is `sparse - low_rank`.

    Its graph and partial correlations are those of `sparse`: they hold given the hidden variables.
    """

    sparse: Array
    low_rank: Array
    part_names: ClassVar = "sparse", "low_rank"

    @property
    def _graph(self) -> Array:
        return self.sparse


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class HubFit(Fit):
    """A fit whose `precision` is `sparse + columns + columns'`. Only a hub's column is not zero."""

    sparse: Array
    columns: Array
    part_names: ClassVar = "sparse", "columns"

    @array_property
    def hubs(self) -> Array:
        """Which variables are hubs."""
        return self.where_converged((self.columns != 0).any(-2), False)


def _compute_partial_correlation(T: Array) -> Array:
    xp = get_array_namespace(T)
    scaled = T / outer(xp.sqrt(diagonal(T)))
    return xp.where(on_diagonal(T), 1 + 0 * scaled, 0 - scaled)  # keeps NaN; no -0


def apply_to_valid(function: Callable[[Array], Array], T: Array) -> Array:
    """Apply a function to (..., p, p) matrices, with NaN for each matrix that holds NaN.

    Such a matrix is that of a failed fit. It reaches the result only by addition, so a zero
    cotangent stays zero: a failure that is masked leaves a finite gradient, and no other does.
    The axes of the result start with those of the batch.
    """
    xp = get_array_namespace(T)
    if xp is np:
        return function(T)
    is_failed = jnp.isnan(T).any((-2, -1), keepdims=True)
    value = function(jnp.where(is_failed, on_diagonal(T).astype(T.dtype), T))
    failure = jnp.where(is_failed, T, 0).sum((-2, -1))
    return value + jnp.expand_dims(failure, tuple(range(failure.ndim, value.ndim)))


def unlabelled(fit: Any) -> Fit:
    """The fit without its labels, on which compiled code must not depend."""
    return replace(fit, names=None, classes=None, data_spec=None)


def fill_nan_if(A: Array, failed: Any) -> Array:
    """A, or NaN if `failed`. Adding NaN, unlike selecting it, passes it on to a gradient."""
    return A + get_array_namespace(failed).where(failed, jnp.nan, 0)


@jit_or_numpy
def mask_failed_fit(fit: Fit, strict: Any = True) -> Fit:
    """One fit, with NaN estimates if its input was invalid, or if `strict` and it failed."""
    failed = ~fit.converged & (strict | (fit.status == Status.INVALID_INPUT))
    return fit.map_matrices(lambda A, _: fill_nan_if(A, failed))


@jit_or_numpy
def in_units(fit: Fit, sd: Array) -> Fit:
    """Undo standardisation by the standard deviations `sd`."""
    units = get_array_namespace(sd).broadcast_to(outer(sd), fit.precision.shape)
    return fit.map_matrices(lambda A, power: A * units if power > 0 else A / units)
