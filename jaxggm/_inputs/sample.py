"""From data, or from a matrix with its n, to the one form that every method takes."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxggm._inputs.correlations import Resampler, resampler, table_correlation
from jaxggm._inputs.dependence import correlate_complete_rows, validate_independence
from jaxggm._inputs.evidence import Evidence, evidence_of, plain_evidence
from jaxggm._inputs.matrices import Matrix, read_matrix
from jaxggm._inputs.moments import effective_rows, has_gaps, rescaled
from jaxggm._inputs.problems import in_range, range_error, require_valid
from jaxggm._inputs.serial import resolve_serial
from jaxggm._inputs.tables import Table, read_table
from jaxggm._linalg.products import outer
from jaxggm._results.base import Names
from jaxggm._results.data_spec import DataSpec
from jaxggm._results.fit import Fit, fill_nan_if
from jaxggm._runtime.arguments import as_numbers, read_number
from jaxggm._runtime.device import has_float64
from jaxggm._runtime.tracing import (
    cast_like,
    choose_array_namespace,
    disable_nan_checks,
    is_concretely_true,
    is_eager,
    is_traced,
    stop_gradient,
    to_device,
    to_host,
)
from jaxggm._solvers.problem import Problem
from jaxggm.penalties import L1


class Sample(NamedTuple):
    """A correlation matrix with its units, its labels, and the evidence behind it.

    Attributes:
        matrix: The correlations R and their names. From host data they are not rounded yet.
        sd: The standard deviations.
        evidence: The number of rows, and each pair's effective number.
        spec: How the table was read.
        table: The rows, if there were any.
    """

    matrix: Matrix
    sd: Any
    evidence: Evidence
    spec: DataSpec
    table: Table | None = None

    @property
    def n(self) -> Any:
        """The number of rows."""
        return self.evidence.n

    def independent(self) -> "Sample":
        """The sample, unless its columns are linearly dependent: then an error, or NaN."""
        table, spec = self.table, self.spec
        if spec.correlation == "clr" or (table and len(table.values) <= len(self.R)):
            return self
        R, n = self.R, self.n
        if table and (
            spec.correlation != "pearson"
            or (spec.missing == "pairwise" and has_gaps(table, spec.missing))
        ):
            with disable_nan_checks():
                R, n = correlate_complete_rows(rescaled(table)[0], has_gaps(table, spec.missing))
        if spec.serial is not None:
            n = self.evidence.count_independent_rows(n, spec.serial)
        is_dependent = validate_independence(R, n, table and table.values, self.names)
        if not is_traced(is_dependent):
            return self
        return self._replace(matrix=self.matrix._replace(S=fill_nan_if(self.R, is_dependent)))

    def label[Labelled: Fit](self, fit: Labelled) -> Labelled:
        """Return the fit with the names and the data specification of this sample."""
        return replace(self.matrix.label(fit), data_spec=to_device(self.spec))

    @property
    def R(self) -> Any:
        """The correlation matrix."""
        return self.matrix.S

    @property
    def names(self) -> Names:
        """The variables' names, if they had any."""
        return self.matrix.names

    @property
    def mean(self) -> Any:
        """The columns' means; None if there was no table, or its log-ratios were used."""
        if self.table is None or self.spec.correlation == "clr":
            return None
        X = to_host(self.table.values)
        return choose_array_namespace(X).nanmean(X, 0, dtype=X.dtype if is_traced(X) else float)


def read_sample(
    X: Any = None,
    S: Any = None,
    n: Any = None,
    *beside: Any,
    correlation: str = "pearson",
    missing: str = "raise",
    serial: bool | None = False,
    effective_n: bool = True,
) -> Sample:
    """Read either a table X, or a matrix S with its n. Unlabelled, it takes the labels `beside`."""
    if (X is None) == (S is None) or (S is None) != (n is None):
        raise ValueError("Give either the data X, or a matrix S together with its sample size n.")
    if X is not None:
        table = read_table(X, missing, ordinal=correlation != "pearson")
        is_series = resolve_serial(serial, [table])
        return table_sample(
            table, correlation, missing, *beside, serial=is_series, effective_n=effective_n
        )
    if correlation != "pearson" or serial:
        raise ValueError("correlation= and serial= apply to data X, not to a matrix S.")
    matrix, n = read_matrix(S, *beside), read_number(n, "n", 1)
    S = to_host(matrix.S)
    require_valid(Problem(S[None], matrix.class_weights(None), L1(S.dtype.type(0))), matrix.names)
    sd, n = choose_array_namespace(S).sqrt(S.diagonal()), cast_like(n, S)
    evidence = plain_evidence(n, len(S), effective_n)
    spec = DataSpec(effective_n=bool(effective_n), max_inflation=evidence.max_inflation)
    return Sample(matrix._replace(S=S / outer(sd)), sd, evidence, spec)


def table_sample(
    table: Table,
    method: str,
    missing: str,
    *beside: Any,
    serial: bool | jax.Array = False,
    effective_n: bool = False,
) -> Sample:
    """The sample of a table that has been checked."""
    exact = method == "pearson" and isinstance(table.values, np.ndarray) and has_float64()
    with jax.enable_x64(True) if exact and is_eager() else nullcontext():
        R, sd = to_host(table_correlation(table, method, missing))
    with np.errstate(over="ignore", under="ignore"):
        usable = in_range((sd**2).astype(table.dtype))
    if is_concretely_true(~usable):
        raise range_error(int(usable.argmin()), table.names, table.dtype)
    R = choose_array_namespace(R).where(outer(usable), R, np.nan)
    matrix = read_matrix(R, *beside)
    source = resampler(table, method, missing) if effective_n or method == "auto" else None
    if source is not None and effective_n:
        with disable_nan_checks():
            evidence = to_host(evidence_of(source, stop_gradient(R), serial))
    else:
        evidence = plain_evidence(
            cast_like(as_numbers(effective_rows(table, missing), "n"), R), len(R), False
        )
    matrix = matrix._replace(names=table.names or matrix.names)
    spec = DataSpec(
        kinds=_get_kinds(source, method, len(R)),
        levels=tuple(column_type.labels for column_type in table.types),
        correlation=method,
        missing=missing,
        effective_n=bool(effective_n),
        serial=serial,
        max_inflation=evidence.max_inflation,
    )
    return Sample(matrix, sd, evidence, spec, table)


def _get_kinds(source: Resampler | None, method: str, column_count: int) -> tuple[str, ...]:
    if source is not None and method == "auto" and source.num_ordinal is not None:
        return tuple(np.where(to_host(source.ordinal), "ordinal", "continuous").tolist())
    kind = {"auto": "auto", "polychoric": "ordinal", "clr": "count"}.get(method, "continuous")
    return (kind,) * column_count
