"""The estimators with other penalties: joint, latent, hub, and any that the user supplies."""

from dataclasses import replace
from typing import cast

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxggm._estimators.glasso import make_l1_problem
from jaxggm._estimators.paths import argsort_descending, fit_penalized_path
from jaxggm._execution.executor import fit_problem
from jaxggm._execution.options import Options
from jaxggm._inputs.matrices import read_grid, read_matrix
from jaxggm._inputs.penalties import joint_penalty, read_problem
from jaxggm._inputs.problems import require_valid
from jaxggm._inputs.types import ClassMatrices, MatrixLike
from jaxggm._results.fit import Fit, HubFit, LatentFit
from jaxggm._runtime.arguments import read_number
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.tracing import cast_like, choose_array_namespace
from jaxggm._solvers.parts import SparseMinusLowRank, SparsePlusHubs
from jaxggm._solvers.penalty import Penalty
from jaxggm.penalties import Slope


@run_on_input_device
def solve(
    S: ClassMatrices,
    penalty: Penalty,
    *,
    class_weights: MatrixLike | None = None,
    method: str = "auto",
    init: Fit | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    strict: bool = True,
) -> Fit:
    """Minimise `sum_k w_k (tr(S_k T_k) - log det T_k) + P(T)` for any convex penalty P.

    Args:
        S: One (p, p) matrix, or (K, p, p) for K classes.
        penalty: One from `jaxggm.penalties`, or any pytree with `value(T)` and `prox(V, step)` on
            arrays shaped like S.
        class_weights: The weights w, used as given; 1 by default.

    Other arguments are those of `glasso`.

    >>> from jaxggm.penalties import ElasticNet
    >>> int(solve([[1.0, 0.5], [0.5, 1.0]], ElasticNet(0.1, 1.0)).num_edges)
    1
    """
    matrix = read_matrix(S, *jax.tree.leaves(penalty), init, ndims=(2, 3))
    problem = read_problem(matrix, penalty, class_weights)
    options = Options(init, tol, max_steps, strict, method)
    fit = fit_problem(problem, options, matrix, "raise the penalty's strength (lam)")
    return replace(fit, has_tied_magnitudes=type(penalty) is Slope)


@run_on_input_device
def joint_glasso(
    S: ClassMatrices,
    lam1: MatrixLike,
    lam2: MatrixLike,
    *,
    penalty: str = "fused",
    class_weights: MatrixLike | None = None,
    method: str = "auto",
    init: Fit | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    strict: bool = True,
) -> Fit:
    """The joint graphical lasso, for K covariances: (K, p, p), a dict, or `class_covariances`.

    It minimises `sum_k w_k (tr(S_k T_k) - log det T_k) + lam1 sum_k sum_{i!=j} |T_kij|` plus `lam2`
    times one of these, with scalar or (p, p) strengths:

    - "fused": `sum_{k<l} sum_ij |T_kij - T_lij|`, the diagonal included;
    - "chain": `sum_k sum_{i!=j} |T_{k+1,ij} - T_kij|`;
    - "group": `sum_{i!=j} sqrt(sum_k T_kij^2)`.

    Other arguments are those of `solve`.

    >>> S = [[[1.0, 0.5], [0.5, 1.0]], [[1.0, 0.4], [0.4, 1.0]]]
    >>> T = joint_glasso(S, 0.1, 0.2).precision
    >>> bool((T[0] == T[1]).all())
    True
    """
    matrix = read_matrix(S, lam1, lam2, init, ndims=(3,))
    problem = read_problem(matrix, joint_penalty(penalty, lam1, lam2), class_weights)
    return fit_problem(problem, Options(init, tol, max_steps, strict, method), matrix, "raise lam1")


@run_on_input_device
def joint_path(
    S: ClassMatrices,
    lam1s: MatrixLike,
    lam2s: MatrixLike,
    *,
    penalty: str = "fused",
    class_weights: MatrixLike | None = None,
    method: str = "auto",
    init: Fit | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    strict: bool = True,
    batch_size: int | None = None,
    progress: bool = False,
) -> Fit:
    """`joint_glasso` over a grid, as one `Fit` with leading axes `(len(lam1s), len(lam2s))`.

    Each point starts from a neighbour. Failures and `batch_size` are as in `glasso_path`.

    >>> S = [[[1.0, 0.5], [0.5, 1.0]], [[1.0, 0.1], [0.1, 1.0]]]
    >>> joint_path(S, [0.6, 0.2], [0.0, 0.5]).num_edges.tolist()
    [[[0, 0], [0, 0]], [[1, 0], [1, 1]]]
    """
    matrix = read_matrix(S, init, ndims=(3,))
    lam1s = read_grid(lam1s, "lam1s", matrix.S)
    lam2s = read_grid(lam2s, "lam2s", matrix.S)
    unit = read_problem(matrix, joint_penalty(penalty, 1.0, 1.0), class_weights)
    require_valid(unit, matrix.names)
    xp = choose_array_namespace(lam1s, lam2s)
    shape = (len(lam1s), len(lam2s))
    # Down lam1, and back and forth along lam2.
    order = argsort_descending(lam1s)[:, None] * shape[1] + argsort_descending(lam2s)[None]
    order = xp.where(np.arange(shape[0])[:, None] % 2 == 1, order[:, ::-1], order).ravel()
    points = xp.stack(xp.meshgrid(lam1s, lam2s, indexing="ij"), -1).reshape(-1, 2)
    options = Options(init, tol, max_steps, strict, method)
    path = fit_penalized_path(unit, matrix, points, order, options, batch_size, progress)
    return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), path)


@run_on_input_device
def latent_glasso(
    S: MatrixLike,
    lam: MatrixLike,
    mu: ArrayLike,
    *,
    init: LatentFit | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    strict: bool = True,
) -> LatentFit:
    """The graph among the observed variables, given a few hidden ones that affect many of them.

    It minimises `tr(S T) - log det T + lam sum_{i!=j} |A_ij| + mu tr L`, where `T = A - L` and L is
    positive semidefinite. The result has A as `sparse` and L as `low_rank`. `lam` is a scalar or a
    (p, p) matrix, and `mu` a scalar. Other arguments are those of `glasso`.

    >>> fit = latent_glasso(0.5 + 0.5 * np.eye(6), 0.2, 0.2)  # one hidden factor explains it all
    >>> int(fit.num_edges), int(np.linalg.matrix_rank(fit.low_rank, tol=1e-4))
    (0, 1)
    """
    matrix = read_matrix(S, lam, init)
    mu = read_number(mu, "mu", 0, ends=True)
    problem = make_l1_problem(
        matrix.S, SparseMinusLowRank(matrix.strength(lam, "lam"), cast_like(mu, matrix.S))
    )
    options = Options(init, tol, max_steps, strict)
    return cast(LatentFit, fit_problem(problem, options, matrix, "raise lam and mu"))


@run_on_input_device
def hub_glasso(
    S: MatrixLike,
    lam1: MatrixLike,
    lam2: MatrixLike,
    lam3: ArrayLike,
    *,
    init: HubFit | None = None,
    tol: float | None = None,
    max_steps: int | None = None,
    strict: bool = True,
) -> HubFit:
    """The hub graphical lasso of Tan and others (2014), for a few variables with very many edges.

    It minimises `tr(S T) - log det T + sum_{i!=j} (lam1_ij |Z_ij| + lam2_ij |V_ij|) + lam3 sum_j
    |V_j|`, where `T = Z + V + V'` and `V_j` is a column. The result has Z as `sparse` and V as
    `columns`, and marks the `hubs`. `lam3` is a scalar. Other arguments are those of `glasso`.

    >>> T = np.eye(8)
    >>> T[0, 1:] = T[1:, 0] = 0.3
    >>> np.flatnonzero(hub_glasso(np.linalg.inv(T), 0.3, 0.1, 0.6).hubs).tolist()
    [0]
    """
    matrix = read_matrix(S, lam1, lam2, init)
    lam3 = read_number(lam3, "lam3", 0, ends=True)
    strengths = (
        matrix.strength(lam1, "lam1"),
        matrix.strength(lam2, "lam2"),
        cast_like(lam3, matrix.S),
    )
    problem = make_l1_problem(matrix.S, SparsePlusHubs(*strengths))
    options = Options(init, tol, max_steps, strict)
    return cast(HubFit, fit_problem(problem, options, matrix, "raise lam1 and lam2"))
