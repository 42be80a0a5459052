"""The record of how a table was read, which results carry."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
from jax import Array

from jaxggm._runtime.trees import STATIC, pytree

MIN_REPORTED_INFLATION = 1.005  # a smaller factor is rounding, and changes no score visibly
MISSING_DESCRIPTIONS = {
    "complete": "rows with a missing value were dropped (missing='complete')",
    "pairwise": "each pair uses the rows in which both are observed (missing='pairwise')",
}


@pytree
@dataclass(frozen=True, eq=False)
class DataSpec:
    """How a table was read. It is decided once, and applied to new rows and to resamples.

    Attributes:
        kinds: The kind of each column: "continuous", "ordinal", "binary", "categorical" or
            "count". It is "auto" where traced values decide, and empty if a matrix was given.
        levels: For each column that holds labels or is categorical, its levels in the order of
            their codes; an empty tuple for any other column.
        correlation: The correlation method; None for regressions, or if a matrix was given.
        missing: The rule for missing values: "raise", "complete" or "pairwise".
        effective_n: Whether criteria and tests use each pair's effective sample size.
        serial: Whether the rows are treated as a time series; None if nothing depends on that.
        max_inflation: The number of rows over the smallest effective sample size of any pair;
            None if effective sample sizes were not used.
    """

    kinds: tuple[str, ...] = field(default=(), metadata=STATIC)
    levels: tuple[tuple[Hashable, ...], ...] = field(default=(), metadata=STATIC)
    correlation: str | None = field(default=None, metadata=STATIC)
    missing: str = field(default="raise", metadata=STATIC)
    effective_n: bool = field(default=True, metadata=STATIC)
    serial: Array | bool | None = None
    max_inflation: Array | None = None

    def describe(self) -> dict[str, str]:
        """Return a line of text for each setting that differs from complete Gaussian rows."""
        lines = {}
        kinds, counts = np.unique(self.kinds, return_counts=True)
        if set(kinds) - {"continuous"}:
            lines["columns"] = ", ".join(map("{} {}".format, counts, kinds))
        if self.correlation is not None:
            lines["matrix"] = f"{self.correlation} correlations"
        if self.missing != "raise":
            lines["missing"] = MISSING_DESCRIPTIONS[self.missing]
        if np.asarray(self.serial).any():
            lines["serial"] = "rows are treated as a time series; serial=False overrides that"
        inflation = 1 if self.max_inflation is None else np.asarray(self.max_inflation).max()
        if not self.effective_n:
            lines["n"] = "no allowance for effective sample sizes (effective_n=False)"
        elif inflation > MIN_REPORTED_INFLATION:
            percentage = 100 / inflation
            lines["n"] = f"each pair's effective sample size, down to {percentage:.3g}% of the rows"
        return lines
