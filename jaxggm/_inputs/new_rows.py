"""Reading rows against a fitted model, in the way that its own table was read."""

from collections.abc import Hashable

import numpy as np

from jaxggm._inputs.column_types import NUMBER
from jaxggm._inputs.correlations import resampler
from jaxggm._inputs.frames import TableLike
from jaxggm._inputs.labels import column_label, in_order
from jaxggm._inputs.tables import Table, apply_missing_rule, read_any_table, validate_content
from jaxggm._results.base import Names
from jaxggm._results.data_spec import DataSpec
from jaxggm._runtime.decisions import Decisions, apply_decisions
from jaxggm._runtime.tracing import (
    Numbers,
    disable_nan_checks,
    is_concretely_true,
    is_traced,
    to_host,
)


def read_new_table(X: TableLike, names: Names, column_count: int, spec: DataSpec) -> Table:
    """Read X with the columns in the order of `names`, and with labels coded as in `spec`."""
    table = read_any_table(in_order(X, names, "X"), keep_origin=True, min_rows=1)
    if table.values.shape[1] != column_count:
        raise ValueError(
            f"X must have a column for each of the {column_count} fitted variables, but its shape "
            f"is {table.values.shape}."
        )
    if any(spec.levels) and not is_traced(table.values):
        values = np.array(table.values)
        types = list(table.types)
        for j, levels in enumerate(spec.levels):
            if levels and types[j].content != "unsupported":
                _recode_by_label(values[:, j], types[j].labels, levels, column_label(j, names))
                types[j] = NUMBER
        table = table._replace(values=values, types=tuple(types))
    is_nodewise = spec.correlation is None and bool(spec.kinds)
    return validate_content(table, *["ordered"] * (not is_nodewise))


def _recode_by_label(
    values: np.ndarray, labels: tuple[Hashable, ...], levels: tuple[Hashable, ...], column: str
) -> None:
    """Replace in place the numbers, or indices into `labels`, by indices into `levels`."""
    is_observed = ~np.isnan(values)
    distinct, inverse = np.unique(values[is_observed], return_inverse=True)
    present = [labels[int(code)] for code in distinct] if labels else distinct.tolist()
    for label in present:
        if label not in levels:
            raise ValueError(
                f"In X, {column} holds {label!r}, which is not among the levels that the fit saw: "
                f"{', '.join(map(repr, levels))}. Drop or recode those rows."
            )
    values[is_observed] = np.array([levels.index(label) for label in present], int)[inverse]


def correlate_new_rows(table: Table, spec: DataSpec, missing: str) -> Numbers:
    """Return the correlations of new rows by the method of `spec`; NaN for a constant column."""
    table = apply_missing_rule(table, missing)
    method = spec.correlation or "pearson"
    if method == "clr" and is_concretely_true(to_host(table.values) < 0):
        method = "pearson"  # negative values are not counts: they are the log abundances already
    with apply_decisions(Decisions(kinds=spec.kinds)), disable_nan_checks():
        source = resampler(table, method, missing)
        return to_host(source(np.ones(len(table.values), table.dtype))[0])
