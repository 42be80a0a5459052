"""Casts between float32 and float64, for fits that float32 cannot certify."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxggm._execution.traced_fit import make_warm_start, rescale_problem
from jaxggm._linalg.factorizations import is_positive_definite
from jaxggm._linalg.products import matmul, on_diagonal
from jaxggm._results.fit import Fit
from jaxggm._runtime.compiling import cached_jit
from jaxggm._runtime.device import has_float64
from jaxggm._solvers.certificate import Status, StoppingCriteria
from jaxggm._solvers.existence import ray_test
from jaxggm._solvers.problem import Problem

EPS32 = float(np.finfo(np.float32).eps)


def can_solve_in_float64(criteria: StoppingCriteria) -> bool:
    """Return whether the device has float64, and the result's own dtype could hold `tol`."""
    return has_float64() and bool(criteria.tol.dtype == np.float64 or criteria.tol > 2 * EPS32)


def cast_to_float64[Tree](tree: Tree) -> Tree:
    """Cast the float32 leaves. Host values that came in float64 were never rounded."""
    return jax.tree.map(
        lambda x: x.astype(float) if getattr(x, "dtype", None) == np.float32 else x, tree
    )


def cast_to_float32[Tree](tree: Tree, criteria: StoppingCriteria) -> Tree:
    """Cast the float64 leaves. Each `Fit` stays definite, and is judged again by `criteria`."""

    def cast(node: Any) -> Any:
        return _cast_fit_to_float32(node, criteria) if isinstance(node, Fit) else _round(node)

    return jax.tree.map(cast, tree, is_leaf=lambda node: isinstance(node, Fit))


def _round(x: Array) -> Array:
    return x.astype(np.float32) if getattr(x, "dtype", None) == np.float64 else x


def make_float64_criteria(criteria: StoppingCriteria, input_dtype: np.dtype) -> StoppingCriteria:
    """Return the criteria in float64, with a margin for rounding the result if it is float32."""
    tol = np.float64(criteria.tol) - EPS32 * (criteria.tol.dtype == np.float32)
    return criteria._replace(tol=tol, resolution=np.float64(np.finfo(input_dtype).eps))


@cached_jit
def reject_if_singular(problem: Problem, fit: Fit, criteria: StoppingCriteria) -> Fit:
    """Reject a solution that exists only because rounding to float32 has made S regular."""
    task = rescale_problem(problem)
    problem = task.problem
    Z = make_warm_start(fit, True).Z * task.units
    X = matmul(Z, Z) if problem.parts == 1 else Z  # squaring brings out the largest eigenvalue
    singular, _ = ray_test(problem, X, jnp.abs(X).max(), criteria.resolution)
    return replace(fit, status=jnp.where(singular, jnp.int32(Status.NO_SOLUTION), fit.status))


@cached_jit
def _cast_fit_to_float32(fit: Fit, criteria: StoppingCriteria) -> Fit:
    """A float64 fit as float32, with its diagonal raised if rounding has made it indefinite."""
    T = fit.precision

    def raised(rise: Array) -> Array:
        return jnp.where(on_diagonal(T), T * (1 + rise), T).astype(np.float32)

    rise = lax.while_loop(
        lambda rise: (
            (rise < T.shape[-1] * EPS32) & ~is_positive_definite(cast_to_float64(raised(rise)))
        ),
        lambda rise: 2 * rise + EPS32,
        jnp.zeros((), T.dtype),
    )
    error = fit.error + EPS32 + rise
    floor = jnp.where(criteria.accept_floor, Status.AT_FLOOR, Status.NOT_CONVERGED).astype(np.int32)
    status = jnp.where(error > criteria.tol, jnp.maximum(fit.status, floor), fit.status)
    fit = replace(fit, precision=raised(rise), error=error, status=status)
    return jax.tree.map(_round, fit)
