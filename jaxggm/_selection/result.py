"""What `select` and `select_joint` return."""

from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._estimators.likelihood import log_likelihood
from jaxggm._inputs.classes import read_classes, read_labelled_rows
from jaxggm._inputs.frames import TableLike
from jaxggm._inputs.labels import column_label
from jaxggm._inputs.moments import has_gaps, weighted_moments
from jaxggm._inputs.new_rows import correlate_new_rows, read_new_table
from jaxggm._inputs.tables import Table, apply_missing_rule
from jaxggm._inputs.types import MatrixLike
from jaxggm._linalg.products import diagonal, outer
from jaxggm._results.base import FitWrapper, describe_criterion
from jaxggm._results.fit import Fit
from jaxggm._runtime.tracing import (
    Numbers,
    choose_array_namespace,
    is_concretely_true,
    move_small_arrays_to_host,
    to_host,
)
from jaxggm._runtime.trees import STATIC, pytree


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class Selection(FitWrapper):
    """A chosen graph, and the scores that it was chosen by. It stands for its `fit`.

    Attributes:
        fit: The model that was scored, in the data's units.
        penalized_fit: The penalised fit at `lam`, from which its graph came.
        lam: The chosen penalty, on the correlation scale; (lam1, lam2) for joint selection.
        index: Its place in `lams` and `scores`; a pair for joint selection.
        lams: The penalties tried.
        scores: The criterion at each, or NaN where no candidate could be scored.
        at_edge: Whether the choice lies at an end of the grid, so that a better one may lie beyond.
        num_failed: The number of fits left out, because they failed or do not exist.
        threshold: Partial correlations of `penalized_fit` under this were pruned.
        shrinkage: About how much the refit's partial correlations were shrunk, in a small sample.
        n: The number of rows, or those of each class.
        gamma: That of EBIC.
        mean: The columns' means, or those of each class; None if a matrix was given.
        criterion: The criterion's name.
        refit: Whether `fit` is the unpenalised fit of its graph.
        correlation: The method of the correlations; None if a matrix was given.
        settings: The names and descriptions of further options, which `print` shows.
    """

    fit: Fit
    penalized_fit: Fit
    lam: Array
    index: Any
    lams: Array
    scores: Array
    at_edge: Array
    num_failed: Array
    threshold: Array
    shrinkage: Array
    n: Array
    gamma: Array
    mean: Any
    criterion: str = field(metadata=STATIC)
    refit: bool = field(metadata=STATIC)
    correlation: str | None = field(metadata=STATIC)
    settings: tuple[tuple[str, str], ...] = field(default=(), metadata=STATIC)

    def score(
        self, X: TableLike, labels: MatrixLike | None = None, *, missing: str | None = None
    ) -> Array:
        """The mean Gaussian log-likelihood of new rows, which are read by `data_spec`.

        For Pearson correlations it is that of the values, about the fitted `mean`. Any other method
        models transformed values, so it is scored on the correlations of X by that method.

        Args:
            X: The new rows.
            labels: Their classes, or the name of that column, for a joint selection only.
            missing: The rule for missing values; by default that of the fit.

        Returns:
            The log-likelihood per row.

        Raises:
            ValueError: If this is a batch or was chosen from a matrix, or X does not match it.
        """
        if self.correlation is None or np.ndim(self.status):
            raise ValueError(
                "Only one selection made from a table can score new rows. "
                "Otherwise use jaxggm.gaussian.log_density(X, selection, mean)."
            )
        if (labels is None) != (self.classes is None):
            raise ValueError("Give labels for a joint selection, and only for that.")
        missing = self.data_spec.missing if missing is None else missing
        X, labels = read_labelled_rows(X, labels)
        p = self.precision.shape[-1]
        table = read_new_table(X, self.names, p, self.data_spec)
        tables = {0: table}
        if labels is not None:
            classes, members = read_classes(labels, len(table.values))
            if unknown := set(classes) - set(self.classes):
                raise ValueError(f"labels has {unknown.pop()!r}, which is not a class of the fit.")
            tables = {
                self.classes.index(label): table.take(rows)
                for label, rows in zip(classes, members, strict=True)
            }
        total = jnp.zeros(())
        row_count = 0
        for k, class_table in tables.items():
            S, count = self._compute_moments(apply_missing_rule(class_table, missing), k, missing)
            total += count * log_likelihood(self.precision.reshape(-1, p, p)[k], S, 1)
            row_count += count
        return total / row_count

    def _compute_moments(self, table: Table, k: int, missing: str) -> tuple[Numbers, Any]:
        """Return the second moments by which new rows score class k, and the number of rows."""
        values = to_host(table.values)
        p = len(table.types)
        S: Any
        xp = choose_array_namespace(values, self.covariance)
        row_count = (~xp.isnan(values)).any(1).sum()
        if self.correlation == "pearson":
            deviations = values - to_host(self.mean).reshape(-1, p)[k, None]
            weights = xp.ones(len(values), deviations.dtype)
            with np.errstate(invalid="ignore"):
                S = weighted_moments(
                    deviations, weights, has_gaps(table, missing), False
                ).covariance
        else:
            sd = xp.sqrt(diagonal(to_host(self.covariance).reshape(-1, p, p)[k]))
            S = correlate_new_rows(table, self.data_spec, missing) * outer(sd)
        if is_concretely_true(xp.isnan(S)):
            i, j = (column_label(index, self.names) for index in np.argwhere(np.isnan(S))[0])
            raise ValueError(
                f"In X, the {self.correlation} moment of {i} and {j} is undefined: they share no "
                "row, or one of them is constant. Score more rows at once."
            )
        return S, row_count

    def _details(self) -> dict[str, str]:
        self = move_small_arrays_to_host(self)
        details = {"method": describe_criterion(self.criterion, self.gamma)}
        details |= {} if self.correlation else {"matrix": "as given"}
        if not np.ndim(self.status):
            lam, n = (
                ", ".join(f"{x:.4g}" for x in np.ravel(values)) for values in (self.lam, self.n)
            )
            tried = len(np.unique(self.lams, axis=0)) * self.scores[0].size
            pruned = f", after pruning partial correlations under {self.threshold:.3g}"
            refit = "without the penalty" + pruned * bool(self.threshold) if self.refit else "no"
            refit += f"; then shrunk by about {self.shrinkage:.2g}" * bool(self.shrinkage)
            details |= {"rows": n, "lam": f"{lam}, of {tried} tried", "refit": refit}
        details |= dict(self.settings) | self.fit._details()
        if np.any(self.at_edge):
            details["note"] = "The choice is at the edge of the grid; a better one may lie beyond."
        if np.any(self.num_failed):
            details["failed"] = (
                f"{np.sum(self.num_failed)} fits failed or do not exist, and were left out."
            )
        return details

    def _describe(self) -> str:
        return super()._describe().replace("Selection", f"Selection by {self.criterion}", 1)
