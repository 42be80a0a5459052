"""How well a statistic of the graph survives the dropping of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxggm._report.edges import import_extra
from jaxggm._results.base import format_summary
from jaxggm._results.data_spec import DataSpec
from jaxggm._runtime.arguments import read_count
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.progress import ProgressBar
from jaxggm.inference._common import read_statistic
from jaxggm.inference._procedures import fit_and_bind, resolve_procedure
from jaxggm.inference._resampling import (
    Batching,
    ResampleRunner,
    generate_key_batches,
    generators_of,
)

if TYPE_CHECKING:
    import pandas as pd

SHARES = np.linspace(0.05, 0.75, 10)
CORRELATION, CERTAINTY = 0.7, 0.95


@dataclass(frozen=True, repr=False, eq=False)
class Stability:
    """The correlation of a statistic in subsamples with that in all the rows.

    Attributes:
        shares: The shares of the rows that were dropped.
        correlations: (shares, subsamples). NaN where the procedure failed, or the statistic was
            constant; either counts as unstable.
        statistic: Its name.
        num_failed: How many times the procedure failed.
        data_spec: How the table and its subsamples were read.
    """

    shares: np.ndarray
    correlations: np.ndarray
    statistic: str
    num_failed: int
    data_spec: DataSpec | None = None

    @property
    def cs(self) -> float:
        """The largest share to drop at which over 95% of the correlations stay above 0.7."""
        stable = (self.correlations > CORRELATION).mean(1) > CERTAINTY
        return float(self.shares[stable].max(initial=0))

    def table(self) -> "pd.DataFrame":
        """For each share: the mean correlation, 95% of their range, and the share above 0.7."""
        pandas = import_extra("pandas", "pandas")
        values = pandas.DataFrame(self.correlations.T)
        limits = {"lower": values.quantile(0.025), "upper": values.quantile(0.975)}
        above = (values > CORRELATION).mean()
        return pandas.DataFrame(
            {"dropped": self.shares, "mean": values.mean(), **limits, "above": above}
        )

    def __repr__(self) -> str:
        details = {"subsamples": f"{self.correlations.size}, of which {self.num_failed} failed"}
        title = f"Stability of {self.statistic}: CS = {self.cs:.2f}"
        return format_summary(title, details, self.data_spec)


@run_on_input_device
def stability(
    X: Any,
    procedure: Callable[[Any], Any] | None = None,
    statistic: str = "strength",
    *,
    num_resamples: int = 1000,
    groups: Any = None,
    serial: bool | None = None,
    key: Array | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
    correlation: str = "pearson",
    missing: str = "raise",
) -> Stability:
    """Drop from 5% to 75% of the rows, repeat a procedure, and see how a statistic holds up.

    Args:
        X: A table of shape (n, p).
        procedure: A function from a table to a graph, as in `bootstrap`.
        statistic: "edge" for the weights, or a column of `graphs.centrality`.
        num_resamples: The subsamples in all. Each of the ten shares gets a tenth, rounded up.
        groups: A label for each variable, for the bridge measures.
        serial: Whether the rows are a time series, of which one stretch is then kept. By default
            that is detected.

    Other arguments are those of `bootstrap`.

    >>> X = np.random.default_rng(0).normal(size=(400, 4)).cumsum(1)  # a chain
    >>> stability(X, statistic="edge", num_resamples=20).cs
    0.75
    """
    each = -(-read_count(num_resamples, "num_resamples") // len(SHARES))
    procedure = resolve_procedure(procedure, correlation=correlation, missing=missing)
    whole, _, spec = fit_and_bind(procedure, X, serial)
    n = len(whole.rows)
    measure = read_statistic(statistic, whole.estimate, groups)
    batching, expected = Batching(batch_size, mesh), measure(whole.weights)
    rounds = generate_key_batches(key, each, n, whole.estimate.weights.shape[-1], batching)
    engine, found, failed = ResampleRunner(whole, each, batching), [], 0

    def draw(generator: np.random.Generator, kept: int) -> np.ndarray:
        if spec.serial:
            return generator.integers(n - kept + 1) + np.arange(kept)
        return generator.permutation(n)[:kept]

    with ProgressBar(total=each * len(SHARES), disable=not progress) as bar:
        for keys in rounds:
            generators, correlations = generators_of(keys), []
            for kept in np.round(n * (1 - SHARES)).astype(int):
                values, good = engine(np.array([draw(g, kept) for g in generators]), bar)
                correlations.append(
                    [_correlation(measure(w), expected) for w in np.asarray(values)]
                )
                failed += int((~good).sum())
                engine.raise_if_most_failed(failed, each * len(SHARES))
            found.append(correlations)
    return Stability(SHARES.copy(), np.concatenate(found, 1), statistic, failed, spec)


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    """A variable that has no closeness, being cut off, counts as having a closeness of zero."""
    with np.errstate(invalid="ignore"):
        return np.corrcoef(np.nan_to_num([a, b]))[0, 1]
