"""The l1 estimators of one graph."""

from typing import Any

import numpy as np

from jaxggm._estimators.paths import argsort_descending, fit_penalized_path
from jaxggm._execution.executor import fit_problem
from jaxggm._execution.options import Options
from jaxggm._inputs.matrices import Matrix, read_grid, read_matrix
from jaxggm._inputs.problems import require_valid
from jaxggm._inputs.types import GraphLike, MatrixLike
from jaxggm._results.fit import Fit
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.tracing import Numbers, cast_like, choose_array_namespace
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.solve import AUTO, UNPENALIZED
from jaxggm.penalties import L1

# In variables: up to here, extrapolated sweeps would not repay their own compile.
MAX_SHARED_SOLVER_SIZE = 64


def make_l1_problem(S: Numbers, penalty: Any) -> Problem:
    """The graphical lasso as the one-class case of the general problem."""
    return Problem(S[None], Matrix(S).class_weights(None), penalty)


def make_unit_problem(
    matrix: Matrix, edge_weights: MatrixLike | None, zeros: GraphLike | None, diagonal: bool = False
) -> Problem:
    """The checked l1 problem at lam = 1, with the forced zeros as infinite weights."""
    weights = matrix.with_zeros(
        1.0 if edge_weights is None else edge_weights, "edge_weights", zeros
    )
    unit = make_l1_problem(matrix.S, L1(weights, penalize_diagonal=diagonal))
    require_valid(unit, matrix.names, lam="edge_weights")
    return unit


@run_on_input_device
def glasso(
    S: MatrixLike,
    lam: MatrixLike,
    *,
    zeros: GraphLike | None = None,
    penalize_diagonal: bool = False,
    method: str = "auto",
    init: Fit | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    strict: bool = True,
) -> Fit:
    """The graphical lasso: minimise `tr(S T) - log det T + sum_{i!=j} lam_ij |T_ij|`.

    Args:
        S: A (p, p) covariance or correlation matrix.
        lam: A scalar, as scikit-learn's `alpha`, or a (p, p) matrix. `inf` forces a zero.
        zeros: A symmetric boolean mask of entries to force to zero. Its diagonal is ignored.
        penalize_diagonal: Whether the sum also runs over i = j.
        method: "auto" runs the sweeps that suit the device, and ADMM if they stall. "parallel"
            runs an accelerator's sweeps on a CPU too, and "admm" starts with ADMM.
        init: An earlier `Fit` to start from. A failed one is ignored.
        tol: The relative error to certify: by default 1e-4 in float32 and 1e-6 in float64.
        max_steps: The most sweeps and ADMM steps to take.
        strict: If false, a fit that fails keeps its best iterate, instead of raising
            `ConvergenceError` or, under a transformation, being NaN.

    >>> S = [[1.0, 0.6, 0.3], [0.6, 1.0, 0.5], [0.3, 0.5, 1.0]]
    >>> glasso(S, 0.2).adjacency.astype(int).tolist()
    [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    """
    matrix = read_matrix(S, lam, zeros, init)
    penalty = L1(matrix.with_zeros(lam, "lam", zeros), penalize_diagonal=penalize_diagonal)
    options = Options(init, tol, max_steps, strict, method)
    return fit_problem(make_l1_problem(matrix.S, penalty), options, matrix, "raise lam")


@run_on_input_device
def glasso_path(
    S: MatrixLike,
    lams: MatrixLike,
    *,
    edge_weights: MatrixLike | None = None,
    zeros: GraphLike | None = None,
    penalize_diagonal: bool = False,
    method: str = "auto",
    init: Fit | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    strict: bool = True,
    batch_size: int | None = None,
    progress: bool = False,
) -> Fit:
    """`glasso` at `lam * edge_weights` for each of `lams`, as one `Fit` with a leading axis.

    Points are solved from the largest lam down and returned in the order given. One that fails is
    NaN, with its reason in `status`, and does not raise. `batch_size` is how many are solved side
    by side: by default one on a CPU, and as many as fill an accelerator.

    >>> S = [[1.0, 0.6, 0.3], [0.6, 1.0, 0.5], [0.3, 0.5, 1.0]]
    >>> glasso_path(S, [0.7, 0.55, 0.2]).num_edges.tolist()
    [0, 1, 2]
    """
    matrix = read_matrix(S, edge_weights, zeros, init)
    lams = read_grid(lams, "lams", matrix.S)
    options = Options(init, tol, max_steps, strict, method)
    unit = make_unit_problem(matrix, edge_weights, zeros, penalize_diagonal)
    return fit_penalized_path(
        unit, matrix, lams[:, None], argsort_descending(lams), options, batch_size, progress
    )


def make_graph_problem(S: Numbers, adjacency: Numbers) -> Problem:
    """The problem whose solution is the maximum-likelihood fit of a boolean adjacency matrix."""
    return make_l1_problem(
        S, L1(cast_like(choose_array_namespace(adjacency).where(adjacency, 0, np.inf), S))
    )


@run_on_input_device
def known_graph(
    S: MatrixLike,
    adjacency: GraphLike,
    *,
    method: str = "auto",
    init: Fit | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    strict: bool = True,
) -> Fit:
    """The maximum-likelihood fit of a graph: minimise `tr(S T) - log det T`, with T zero off it.

    `adjacency` is a result, or a symmetric boolean (p, p) matrix whose diagonal is ignored. The
    fitted covariance matches S on the edges and the diagonal.
    Other arguments are those of `glasso`.

    >>> S = [[1.0, 0.6, 0.1], [0.6, 1.0, 0.5], [0.1, 0.5, 1.0]]
    >>> round(float(known_graph(S, [[0, 1, 0], [1, 0, 1], [0, 1, 0]]).covariance[0, 2]), 3)
    0.3
    """
    matrix = read_matrix(S, adjacency, init)
    problem = make_graph_problem(matrix.S, matrix.graph(adjacency, "adjacency"))
    options = Options(
        init,
        tol,
        max_steps,
        strict,
        method,
        AUTO if len(matrix.S) <= MAX_SHARED_SOLVER_SIZE else UNPENALIZED,
    )
    return fit_problem(problem, options, matrix, "use a sparser graph or more rows")
