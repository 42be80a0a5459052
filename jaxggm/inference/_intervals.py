"""What a bootstrap returns: intervals for edges, centralities and their differences."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from jaxggm._report.edges import import_extra, label_index
from jaxggm._report.network import read_labels
from jaxggm._results.base import FitWrapper, format_summary
from jaxggm._runtime.device import require_memory
from jaxggm._runtime.trees import STATIC, pytree
from jaxggm.inference._common import describe_resamples, pair_table, read_statistic
from jaxggm.inference._procedures import weights_of

if TYPE_CHECKING:
    import pandas as pd

MAX_DRAWS = 2**26  # weights that are kept whole


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class Bootstrap(FitWrapper):
    """How each edge's weight varies over resamples. Matrices are (p, p) with zero diagonal.

    Attributes:
        fit: The fit of all the rows, which this stands for.
        estimate: Its weights: for a Gaussian model, the partial correlations.
        lower: The lower percentile limits.
        upper: The upper percentile limits.
        mean: The mean over resamples.
        standard_error: The standard deviation over resamples.
        frequency: The share of resamples that have the edge.
        draws: The weights of the pairs `i < j` in each resample; None if they are over 2^26.
        level: The intervals' level.
        num_resamples: How many resamples were drawn.
        num_failed: How many of them were left out.
        block_length: How many consecutive rows were drawn together; 1 unless they are a series.
    """

    fit: Any
    estimate: Array
    lower: Array
    upper: Array
    mean: Array
    standard_error: Array
    frequency: Array
    draws: Array | None
    level: float = field(metadata=STATIC)
    num_resamples: int = field(metadata=STATIC)
    num_failed: int = field(metadata=STATIC)
    block_length: int = field(metadata=STATIC)

    def table(self, *, names: Any = None) -> "pd.DataFrame":
        """A pandas table of all pairs: the edges, strongest first, then the rest by frequency."""
        summaries = ("lower", "upper", "mean", "standard_error", "frequency")
        columns = {self.quantity: self.estimate}
        if not self.signed.all():
            columns["sign"] = np.where(self.signed, np.sign(self.estimate), np.nan)
        columns |= {name: getattr(self, name) for name in summaries}
        strength = np.where(self.estimate != 0, np.abs(self.estimate), self.frequency - 1)
        return pair_table(columns, strength, self.names if names is None else names)

    def centrality(
        self, statistic: str = "strength", *, groups: Any = None, names: Any = None
    ) -> "pd.DataFrame":
        """For each variable, the `estimate` of a column of `graphs.centrality`, and its limits."""
        labels, estimate, draws = self._statistic(statistic, groups, names)
        columns = {"estimate": estimate} | self._limits(draws)
        return import_extra("pandas", "pandas").DataFrame(columns, labels)

    def differences(
        self, statistic: str = "edge", *, groups: Any = None, names: Any = None
    ) -> "pd.DataFrame":
        """The `difference`, and its limits, between every two edges, or two variables' centrality.

        The edges are those of the estimate. No limit allows for the number of comparisons.
        """
        labels, estimate, draws = self._statistic(statistic, groups, names)
        count = len(labels)
        require_memory(32 * count**2, f"Comparing {count:,} values", "Use draws for a few of them.")
        (a, b), none = np.triu_indices(count, 1), self._limits(draws[:, :0])
        parts = [none, *(self._limits(draws[:, k, None] - draws[:, k + 1 :]) for k in range(count))]
        limits = {end: np.concatenate([part[end] for part in parts]) for end in none}
        columns = {"first": labels[a], "second": labels[b], "difference": estimate[a] - estimate[b]}
        return import_extra("pandas", "pandas").DataFrame(columns | limits)

    def _statistic(self, statistic: str, groups: Any, names: Any) -> tuple[Any, ...]:
        """The labels of its values, their estimates, and their draws."""
        if self.draws is None:
            raise ValueError(f"The resamples were not kept: they have over {MAX_DRAWS:,} weights.")
        p, of = len(self.estimate), read_statistic(statistic, self.fit, groups)
        labels = read_labels(self.names if names is None else names, p, "names", "variable")
        estimate = of(weights_of(self.fit))
        # A variable that has no closeness, being cut off, counts as having a closeness of zero.
        draws = np.nan_to_num([of(w) for w in np.asarray(self.draws)])
        if statistic == "edge":
            ends = np.transpose(np.triu_indices(p, 1))[used := estimate != 0]
            labels = [(labels[i], labels[j]) for i, j in ends]
            estimate, draws = estimate[used], draws[:, used]
        return label_index(labels), estimate, draws

    def _limits(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        lower, upper = np.quantile(draws, [(1 - self.level) / 2, (1 + self.level) / 2], axis=0)
        return {"lower": lower, "upper": upper}

    def _describe(self) -> str:
        if self.estimate.ndim != 2:
            return super()._describe()
        clear = np.count_nonzero((self.lower > 0) | (self.upper < 0)) // 2
        details = {
            "resamples": describe_resamples(self.num_resamples, self.num_failed, self.block_length),
            "edges": f"{np.count_nonzero(self.estimate) // 2}; "
            f"{clear} intervals at {100 * self.level:g}% exclude zero",
        }
        return format_summary(f"Bootstrap: {len(self.estimate)} variables", details, self.data_spec)
