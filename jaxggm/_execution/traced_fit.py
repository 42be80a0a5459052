"""The compiled function under every estimator: check, rescale, solve, and undo the rescaling."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax

from jaxggm._inputs.problems import is_valid
from jaxggm._linalg.products import symmetrize
from jaxggm._results.fit import Fit, HubFit, LatentFit, mask_failed_fit
from jaxggm._runtime.compiling import cached_jit
from jaxggm._runtime.cpu_kernel import materialize_result
from jaxggm._runtime.tracing import Scalar, get_array_namespace, select_tree
from jaxggm._solvers.certificate import StoppingCriteria
from jaxggm._solvers.parts import SparseMinusLowRank, SparsePlusHubs
from jaxggm._solvers.problem import PrimalDual, Problem, compute_scales, compute_units, rescale
from jaxggm._solvers.solve import Solution, SolverNames, solve


class WarmStart(NamedTuple):
    """An earlier solution in the data's units, with a class axis; ignored unless `usable`."""

    Z: Any
    W: Any
    usable: Scalar


def get_fit_class(problem: Problem) -> type[Fit]:
    """The class of its result."""
    kinds: dict[type, type[Fit]] = {SparseMinusLowRank: LatentFit, SparsePlusHubs: HubFit}
    return kinds.get(type(problem.penalty), Fit)


def make_warm_start(fit: Fit, usable: Scalar) -> WarmStart:
    """Where to start in order to continue from a single fit."""
    parts = [getattr(fit, name) for name in fit.part_names]
    Z = get_array_namespace(*parts).stack(parts) if parts else fit.precision
    stack = (-1, *Z.shape[-2:])
    return WarmStart(Z.reshape(stack), fit.covariance.reshape(stack), usable)


def make_cold_start(problem: Problem) -> WarmStart:
    """A start that is ignored, so that cold and warm fits share one compile."""
    return WarmStart(problem.S, problem.S, np.False_)


def make_initial_guess(task: "RescaledProblem", start: WarmStart | None) -> PrimalDual:
    """The start in the units of a rescaled problem, or else the graph with no edges."""
    problem = task.problem
    units = task.units
    guess = problem.empty_graph()
    if start is not None:
        Z, W = (A.astype(units.dtype) for A in (start.Z * units, start.W / units))
        guess = select_tree(
            start.usable, PrimalDual(Z, problem.apply_adjoint(problem.w * (W - problem.S))), guess
        )
    return lax.stop_gradient(guess)


class RescaledProblem(NamedTuple):
    """A problem at unit variances, the scales that take it back, and whether it breaks no rule."""

    problem: Problem
    scales: Array
    valid: Array

    @property
    def units(self) -> Array:
        """Those of each entry."""
        return compute_units(self.scales)


def rescale_problem(problem: Problem) -> RescaledProblem:
    """Check and rescale a problem."""
    scales = compute_scales(problem)
    return RescaledProblem(
        rescale(problem, compute_units(scales)), scales, is_valid(lax.stop_gradient(problem))
    )


@partial(cached_jit, static_argnames=("solvers", "stacked"))
def fit_compiled(
    problem: Problem,
    start: WarmStart | None,
    criteria: StoppingCriteria,
    strict: Scalar,
    solvers: SolverNames,
    stacked: bool,
) -> Fit:
    """Fit a problem; the matrices keep their class axis if `stacked`."""
    task = rescale_problem(problem)
    solution = solve(solvers, task.problem, make_initial_guess(task, start), criteria, task.valid)
    return make_fit(task, solution, strict, stacked)


def make_fit(task: RescaledProblem, solution: Solution, strict: Scalar, stacked: bool) -> Fit:
    """Return a solution in the units of the data; as NaN if it failed and `strict`."""
    ((Z, U), error, steps, status) = solution
    problem = task.problem
    units = task.units

    def present(A: Array) -> Array:
        return A if stacked else A[0]

    W = problem.covariances(U)[: len(problem.S)]
    Z, W = materialize_result(lambda ZW: (problem.symmetrized(ZW[0]), symmetrize(ZW[1])), (Z, W))
    Z = Z / units
    kind = get_fit_class(problem)
    fields = (present(problem.sum_parts(Z)), present(W * units), error, steps, status)
    return mask_failed_fit(kind(*fields, *(Z if kind.part_names else ())), strict)
