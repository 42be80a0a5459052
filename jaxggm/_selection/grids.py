"""Grids of penalties, which run down from the empty graph on a log scale."""

from typing import Any

import numpy as np
from jax import Array

from jaxggm._estimators.glasso import make_unit_problem
from jaxggm._inputs.matrices import read_matrix
from jaxggm._inputs.types import MatrixLike
from jaxggm._linalg.products import on_diagonal
from jaxggm._runtime.arguments import read_count, read_number
from jaxggm._runtime.compiling import jit_or_numpy
from jaxggm._runtime.tracing import Scalar, get_array_namespace, to_device


def make_grid_ratios(num: int, min_ratio: Scalar) -> Any:
    """`num` shares of the largest penalty, from 1 down to `min_ratio`."""
    return min_ratio ** np.linspace(0, 1, num)


@jit_or_numpy
def compute_lambda_max(S: Array, edge_weights: Array) -> Array:
    """The smallest lam at which no penalised entry of any S exceeds `lam * edge_weights`."""
    xp = get_array_namespace(S, edge_weights)
    weights = xp.broadcast_to(edge_weights, S.shape)
    counted = ~on_diagonal(S) & (weights > 0) & xp.isfinite(S)
    return xp.where(counted, xp.abs(S) / xp.where(counted, weights, 1), 0).max()


def lambda_grid(
    S: MatrixLike, num: int = 30, *, min_ratio: float = 0.1, edge_weights: MatrixLike | None = None
) -> Array:
    """`num` log-spaced penalties, from the smallest that gives no edge down to `min_ratio` of it.

    >>> [round(lam, 3) for lam in lambda_grid([[1.0, 0.5], [0.5, 1.0]], 3, min_ratio=0.01).tolist()]
    [0.5, 0.05, 0.005]
    """
    matrix = read_matrix(S, edge_weights)
    least = float(np.finfo(np.float32).tiny)
    shares = make_grid_ratios(
        read_count(num, "num"), read_number(min_ratio, "min_ratio", least, 1, ends=True)
    )
    lambda_max = compute_lambda_max(
        matrix.S, make_unit_problem(matrix, edge_weights, None).penalty.lam
    )
    return to_device(lambda_max * shares.astype(lambda_max.dtype))
