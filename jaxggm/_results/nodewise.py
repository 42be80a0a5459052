"""The result of nodewise regression."""

from dataclasses import dataclass, field

import numpy as np
from jax import Array

from jaxggm._results.base import Names, SolverFit, describe_criterion
from jaxggm._results.data_spec import DataSpec
from jaxggm._runtime.trees import STATIC, pytree


@pytree
@dataclass(frozen=True, eq=False)
class Choice:
    """How lam was chosen: `scores[i, j]` belongs to variable j at `lams[i, j]`.

    A score is NaN where the walk had stopped or the fit failed. `at_edge[j]` says that the best
    lam was the smallest on the grid. `num_failed` counts the regressions left out of the scores.
    """

    lams: Array
    scores: Array
    index: Array
    at_edge: Array
    num_failed: Array
    gamma: Array
    criterion: str = field(metadata=STATIC)


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class NeighborhoodFit(SolverFit):
    """One regression for each variable, joined into a graph. A path adds a leading axis.

    Attributes:
        coef: (m, m) in the data's units. Row j regresses column j on the others. There is a column
            for each variable, or for each level of a categorical one, as `terms` lists them.
        intercept: (m,)
        weights: (p, p) symmetric: the mean of an edge's two standardised coefficients. An edge of a
            categorical variable has no sign, and gets their mean absolute value.
        lam: (p,) the penalty of each regression.
        error: The largest violation of the optimality conditions, on the standardised problem.
        steps: The most Newton steps that any regression took.
        status: The worst `Status` of any regression. The estimates of a failed fit are NaN.
        choice: The scores behind lam, or None if it was given.
        data_spec: How the table was read.
    """

    coef: Array
    intercept: Array
    weights: Array
    lam: Array
    error: Array
    steps: Array
    status: Array
    choice: Choice | None = None
    kinds: tuple[str, ...] = field(default=(), metadata=STATIC)
    terms: tuple[str, ...] = field(default=(), metadata=STATIC)
    names: Names = field(default=None, metadata=STATIC)
    data_spec: DataSpec | None = None
    settings: tuple[tuple[str, str], ...] = field(default=(), metadata=STATIC)  # for `print`

    @property
    def signed(self) -> np.ndarray:
        """Edges of a categorical variable have no direction."""
        ordered = np.array(self.kinds) != "categorical"
        return np.outer(ordered, ordered)

    def _details(self) -> dict[str, str]:
        details = super()._details()
        if self.choice:
            criterion = describe_criterion(self.choice.criterion, self.choice.gamma)
            details["lam"] = f"chosen by {criterion}"
        return details | dict(self.settings)
