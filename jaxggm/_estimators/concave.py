"""The named penalties that shrink strong edges less: SCAD, MCP and the adaptive lasso."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxggm._estimators.glasso import make_l1_problem
from jaxggm._estimators.reweighted import (
    INNER_TOL_FRACTION,
    assign_total_error,
    compute_entry_units,
    reweighted_glasso,
)
from jaxggm._execution.components import round_block_size
from jaxggm._execution.executor import fit_problem, raise_if_failed, solve_problem
from jaxggm._execution.options import Options
from jaxggm._execution.retry import retry_in_float64
from jaxggm._execution.traced_fit import WarmStart
from jaxggm._inputs.matrices import Matrix, read_matrix
from jaxggm._inputs.precisions import read_precision
from jaxggm._inputs.problems import require_valid
from jaxggm._inputs.types import GraphLike, MatrixLike
from jaxggm._linalg.products import on_diagonal, outer, symmetrize
from jaxggm._linalg.proxes import scale_strength
from jaxggm._results.base import Result
from jaxggm._results.failures import FailureContext
from jaxggm._results.fit import Fit, mask_failed_fit
from jaxggm._runtime.arguments import read_number
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.tracing import (
    Numbers,
    cast_like,
    choose_array_namespace,
    is_concretely_true,
    to_device,
)
from jaxggm._solvers.certificate import StoppingCriteria
from jaxggm._solvers.stationary import make_stationary_point
from jaxggm.penalties import L1

PILOT_TOL_FRACTION = {
    "float32": 0.1,
    "float64": 1e-3,
}  # of `tol`: a small entry magnifies its error


def _scad(lam: Array, a: Array, units: Array, sizes: Array) -> Array:
    lam = lam / units
    x = sizes * units
    bend = lam * x - (x - lam) ** 2 / (2 * (a - 1))
    return jnp.where(x <= lam, lam * x, jnp.where(x < a * lam, bend, (a + 1) * lam**2 / 2))


def _mcp(lam: Array, gamma: Array, units: Array, sizes: Array) -> Array:
    lam = lam / units
    x = sizes * units
    return jnp.where(x < gamma * lam, lam * x - x**2 / (2 * gamma), gamma * lam**2 / 2)


def _read_l1(S: Any, lam: Any, zeros: Any, *beside: Any) -> tuple[Matrix, Numbers, Numbers]:
    """S, the finite strengths and the forced zeros."""
    matrix = read_matrix(S, lam, zeros, *beside)
    lam = matrix.with_zeros(lam, "lam", zeros)
    require_valid(make_l1_problem(matrix.S, L1(lam)), matrix.names)
    xp = choose_array_namespace(lam)
    is_forced_zero = lam == np.inf
    return matrix, xp.where(is_forced_zero, 0, lam), xp.broadcast_to(is_forced_zero, matrix.S.shape)


def _fit_folded_concave(
    rho: Any, S: Any, lam: Any, shape: Numbers, zeros: Any, options: Any
) -> Fit:
    matrix, lam, is_forced_zero = _read_l1(S, lam, zeros, options.get("init"))
    # A flaw that a trace has let through becomes NaN units, and so NaN slopes on every branch.
    xp = choose_array_namespace(matrix.S, lam, shape)
    shape = cast_like(shape, matrix.S)
    units = xp.where((lam >= 0) & ~xp.isnan(shape), outer(xp.sqrt(matrix.S.diagonal())), np.nan)
    return reweighted_glasso(
        matrix, Partial(rho, lam, shape, units), zeros=is_forced_zero, **options
    )


@run_on_input_device
def scad_glasso(
    S: MatrixLike,
    lam: MatrixLike,
    *,
    a: ArrayLike = 3.7,
    zeros: GraphLike | None = None,
    **options: Any,
) -> Fit:
    """`reweighted_glasso` with Fan and Li's SCAD penalty, which leaves strong edges unshrunk.

    For a correlation matrix, its slope at `x = |T_ij|` is `lam` up to `x = lam`, and falls
    linearly to zero at `x = a lam`. For a covariance, x and `lam` are taken to unit variances
    first. `lam` is a scalar or (p, p), and `options` are those of `reweighted_glasso`.

    >>> round(float(scad_glasso([[1.0, 0.6], [0.6, 1.0]], 0.1).covariance[0, 1]), 3)
    0.6
    """
    return _fit_folded_concave(_scad, S, lam, read_number(a, "a", 1), zeros, options)


@run_on_input_device
def mcp_glasso(
    S: MatrixLike,
    lam: MatrixLike,
    *,
    gamma: ArrayLike = 3.0,
    zeros: GraphLike | None = None,
    **options: Any,
) -> Fit:
    """As `scad_glasso`, with Zhang's minimax concave penalty: slope `max(lam - x / gamma, 0)`."""
    return _fit_folded_concave(_mcp, S, lam, read_number(gamma, "gamma", 0), zeros, options)


@run_on_input_device
def adaptive_glasso(
    S: MatrixLike,
    lam: MatrixLike,
    *,
    power: ArrayLike = 0.5,
    pilot: MatrixLike | Result | None = None,
    zeros: GraphLike | None = None,
    init: Fit | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    strict: bool = True,
) -> Fit:
    """The adaptive lasso: `glasso` with strengths `lam / |pilot_ij sqrt(S_ii S_jj)|^power`.

    `pilot` is a `Fit` or a precision matrix, by default `glasso(S, lam)`. Its zeros stay zero, and
    derivatives pass through it. Other arguments are those of `glasso`.

    >>> S = [[1.0, 0.6, 0.45], [0.6, 1.0, 0.6], [0.45, 0.6, 1.0]]
    >>> int(adaptive_glasso(S, 0.15).num_edges)  # the lasso has 3
    2
    """
    matrix, lam, is_forced_zero = _read_l1(S, lam, zeros, pilot, init)
    S = matrix.S
    options = Options(init, tol, max_steps, strict)
    power = cast_like(read_number(power, "power", 0), S)
    if pilot is not None:
        T = cast_like(read_precision(pilot, "pilot", matrix.names), S)
        if T.shape != S.shape or is_concretely_true(~jnp.isfinite(T)):
            raise ValueError(
                f"pilot must be one converged fit, or a finite matrix of shape {S.shape}."
            )
        weights = _compute_adaptive_weights(S, T, lam, is_forced_zero, power)
        return fit_problem(make_l1_problem(S, L1(weights)), options, matrix, "raise lam")
    start = options.read_warm_start(make_l1_problem(S, L1(lam)), matrix.names)
    criteria = options.make_criteria(S)
    arguments = S, lam, is_forced_zero, power, start
    fit = _fit_with_pilot(criteria, *arguments)
    fit = retry_in_float64(fit, criteria, S.dtype, _fit_with_pilot, *arguments)
    raise_if_failed(fit, criteria, strict, FailureContext("raise lam"))
    return matrix.label(to_device(mask_failed_fit(fit, strict)))


@jax.jit
def _compute_adaptive_weights(
    S: Array, T: Array, lam: Array, is_forced_zero: Array, power: Array
) -> Array:
    sizes = jnp.abs(symmetrize(T)) * compute_entry_units(S)
    inverse = jnp.where(sizes == 0, 1, sizes) ** -power
    return scale_strength(jnp.where((sizes == 0) | is_forced_zero, jnp.inf, inverse), lam)


def _fit_with_pilot(
    criteria: StoppingCriteria,
    S: Numbers,
    lam: Numbers,
    is_forced_zero: Numbers,
    power: Numbers,
    start: WarmStart | None,
) -> Fit:
    def solve(lam: Numbers, share: float) -> Fit:
        finer = criteria._replace(tol=share * criteria.tol, accept_floor=np.True_)
        return solve_problem(make_l1_problem(S, L1(lam)), start, finer, round_size=round_block_size)

    pilot = solve(
        choose_array_namespace(lam, is_forced_zero).where(is_forced_zero, np.inf, lam),
        PILOT_TOL_FRACTION[criteria.tol.dtype.name],
    )
    fit = solve(
        _compute_adaptive_weights(S, pilot.precision, lam, is_forced_zero, power),
        INNER_TOL_FRACTION,
    )
    return _add_pilot_error(fit, pilot, criteria, S, lam, is_forced_zero, power)


@jax.jit
def _add_pilot_error(fit: Fit, pilot: Fit, criteria: StoppingCriteria, *problem: Array) -> Fit:
    """Measure the fit against the strengths that a more exact pilot would have given."""
    S, lam, is_forced_zero, power = lax.stop_gradient(problem)

    def newton(fit: Fit, weights: Array) -> tuple[Array, Array]:
        T, W = lax.stop_gradient((fit.precision, fit.covariance))
        slopes = jnp.where(on_diagonal(T) | jnp.isinf(weights), 0, weights)
        return make_stationary_point(S, lambda _: slopes, T, W, weights, fit.converged).distance()

    better = newton(pilot, jnp.where(is_forced_zero, jnp.inf, lam))[1]
    distance = newton(fit, _compute_adaptive_weights(S, better, lam, is_forced_zero, power))[0]
    fit = replace(fit, status=jnp.where(pilot.converged, fit.status, pilot.status))
    return assign_total_error(fit, fit.error + distance, criteria)
