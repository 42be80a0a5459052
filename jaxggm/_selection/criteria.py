"""The criteria by which a graph is chosen, and the score of one Gaussian fit."""

from dataclasses import dataclass, field
from numbers import Number
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._estimators.likelihood import objective
from jaxggm._inputs.evidence import Evidence
from jaxggm._inputs.matrices import read_matrix, reordered
from jaxggm._inputs.types import ClassMatrices, MatrixLike
from jaxggm._linalg.factorizations import eigh
from jaxggm._linalg.products import diagonal, on_diagonal, outer
from jaxggm._results.base import unwrap_result
from jaxggm._results.fit import Fit, LatentFit, unlabelled
from jaxggm._runtime.arguments import as_numbers, read_number, require_choice
from jaxggm._runtime.compiling import jit_or_numpy
from jaxggm._runtime.tracing import (
    Numbers,
    Scalar,
    cast_like,
    choose_array_namespace,
    get_array_namespace,
    is_concretely_true,
)
from jaxggm._runtime.trees import STATIC, pytree
from jaxggm._solvers.pattern import label_pattern, sum_over_ties

INFORMATION_CRITERIA = ("aic", "bic", "ebic")
CRITERIA = (*INFORMATION_CRITERIA, "cv", "stars")
RANK_FROM = 1e-4  # an eigenvalue of a latent part, at unit scale, that is not rounding


class Criterion(NamedTuple):
    """A criterion's name, and its settings."""

    name: str
    gamma: Any
    key: Any = None
    folds: Any = 5
    subsamples: int = 20
    serial: bool | Array = False  # whether resamples are blocks of rows

    @property
    def resamples(self) -> bool:
        """Whether it fits parts of the rows."""
        return self.name not in INFORMATION_CRITERIA

    def describe_resamples(self) -> dict[str, str]:
        """Return the line of a summary that says how rows are resampled, if they are."""
        if self.name == "cv":
            return {"folds": str(self.folds) if isinstance(self.folds, Number) else "as given"}
        return {"stars": f"{self.subsamples} subsamples"} if self.name == "stars" else {}

    def penalty_per_parameter(self, n: Numbers, candidates: Any) -> Any:
        """The deviance that one of so many candidate parameters must bring, from n rows.

        EBIC counts p^2 candidates for a graph, and the other columns for a regression.
        """
        xp = choose_array_namespace(n, self.gamma)
        if self.name == "aic":
            return 2 + 0 * n
        extra = 2 * self.gamma * np.log(candidates) if self.name == "ebic" else 0
        return (xp.log(n) + extra).astype(n.dtype)


def read_criterion(name: str, gamma: Scalar, allowed: Any = CRITERIA, **settings: Any) -> Criterion:
    """A criterion that is one of those `allowed`."""
    require_choice("criterion", name, allowed)
    return Criterion(name, read_number(gamma, "gamma", 0, ends=True), **settings)


@pytree
@dataclass(frozen=True)
class ScoreFunction:
    """Scores `sum_k rows_k (tr(S_k T_k) - log det T_k)`, plus a penalty for each parameter.

    A value that the penalty `ties` over m classes counts 1 / m in each. With the `evidence` of each
    class, an edge's price is inflated as its deviance is.
    """

    S: Any
    rows: Any
    penalty_per_parameter: Any
    evidence: Evidence | None = None
    ties: str | None = field(default=None, metadata=STATIC)

    @jit_or_numpy
    def __call__(self, fit: Fit) -> Array:
        return self.score(fit)

    def score(self, fit: Fit) -> Array:
        """The same, inside another `jit_or_numpy` function."""
        xp = get_array_namespace(fit.precision, self.S)
        T = fit.precision.reshape(self.S.shape)
        p = self.S.shape[-1]
        labels = label_pattern(fit._graph.reshape(T.shape), self.ties)
        share = 1 / sum_over_ties(labels, xp.ones_like(T))
        if fit.has_tied_magnitudes:
            share = xp.stack([2 / _count_equal_magnitudes(one) for one in T])
        if self.evidence is not None:
            rows = sum_over_ties(labels, xp.broadcast_to(self.rows[:, None, None], T.shape))
            W = fit.covariance.reshape(T.shape)
            share *= self.evidence.inflation(T, W, labels > 0, rows)
        count = xp.where(labels > 0, share, 0).sum((1, 2)) / 2
        if isinstance(fit, LatentFit):
            L = xp.nan_to_num(fit.low_rank / outer(xp.sqrt(diagonal(fit.sparse))))
            values = np.linalg.eigvalsh(L) if xp is np else eigh(L)[0]
            rank = (values > RANK_FROM).sum(dtype=T.dtype)
            count += p * rank - rank * (rank - 1) / 2
        score = (self.rows * objective(T, self.S) + self.penalty_per_parameter * count).sum()
        return xp.where(xp.isnan(score), xp.inf, score)


def _count_equal_magnitudes(T: Array) -> Array:
    """Return, for each entry, how many off-diagonal entries have exactly its magnitude."""
    xp = get_array_namespace(T)
    magnitudes = xp.where(on_diagonal(T), 0, xp.abs(T))
    ordered = xp.sort(magnitudes.ravel())
    first, last = (xp.searchsorted(ordered, magnitudes, side) for side in ("left", "right"))
    return (last - first).astype(T.dtype)


def information_criterion(
    fit: Any, S: ClassMatrices, n: MatrixLike, *, criterion: str = "ebic", gamma: float = 0.5
) -> Array:
    """`n (tr(S T) - log det T)` plus the published price of each parameter; NaN for a failed fit.

    A path gives one value for each point. For a joint fit, S and n have a class axis, and equal
    values count once, as do equal magnitudes under `Slope`. A latent part of rank r counts
    `p r - r (r - 1) / 2` parameters.

    >>> from jaxggm import glasso_path
    >>> S = [[1.0, 0.6], [0.6, 1.0]]
    >>> information_criterion(glasso_path(S, [0.7, 0.0]), S, 50, criterion="aic").round().tolist()
    [100.0, 80.0]
    """
    rule = read_criterion(criterion, gamma, INFORMATION_CRITERIA)
    fit = unwrap_result(fit)
    if not isinstance(fit, Fit):
        raise ValueError(
            f"fit must be a Gaussian fit, or a path of them, not {type(fit).__name__}."
        )
    matrix = read_matrix(S, ndims=(2, 3))
    batch = np.shape(fit.status)
    S = reordered(matrix.S, matrix.names, fit.names, "S")
    n = cast_like(as_numbers(n, "n"), matrix.S)
    if (
        fit.precision.shape != batch + S.shape
        or n.shape != S.shape[:-2]
        or is_concretely_true(~(n > 0))
    ):
        raise ValueError(
            "S must have the shape of one fit's precision, with a positive n for each."
        )
    p = S.shape[-1]
    n = n.reshape(-1)
    score_function = ScoreFunction(
        S.reshape(-1, p, p), n, rule.penalty_per_parameter(n, p * p), ties="fused"
    )
    fits = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(batch) :]), unlabelled(fit))
    return fit.where_converged(jax.vmap(score_function)(fits).reshape(batch), jnp.nan)
