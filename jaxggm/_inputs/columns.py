"""Reading a mixed table: the kind of each column, and its values as numbers."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxggm._inputs.column_types import ColumnType
from jaxggm._inputs.frames import TableLike, is_pandas
from jaxggm._inputs.labels import column_label, in_order
from jaxggm._inputs.tables import (
    Table,
    check_table,
    read_any_table,
    refuse_constant_columns,
    refuse_non_finite,
    validate_content,
)
from jaxggm._results.base import Names
from jaxggm._runtime.arguments import require_choice
from jaxggm._runtime.decisions import get_decisions
from jaxggm._runtime.tracing import is_traced

KINDS = ("continuous", "binary", "categorical", "count")
MAX_LEVELS = 100  # beyond this a column is surely a measurement or an identifier


class Columns(NamedTuple):
    """A checked table, with each column's kind. A column with levels holds indices into them."""

    table: Table
    kinds: tuple[str, ...]
    levels: tuple[tuple[Hashable, ...], ...]  # empty unless it is categorical, or holds labels

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of terms of each variable: one, or one for each level of a categorical one."""
        pairs = zip(self.kinds, self.levels, strict=True)
        return tuple(len(levels) if kind == "categorical" else 1 for kind, levels in pairs)

    @property
    def terms(self) -> tuple[str, ...]:
        """Their labels."""
        names = self.table.names or range(len(self.kinds))
        terms: list[str] = []
        for name, kind, levels in zip(names, self.kinds, self.levels, strict=True):
            is_expanded = kind == "categorical"
            terms += [f"{name}={_format_level(x)}" for x in levels] if is_expanded else [str(name)]
        return tuple(terms)


def read_columns(X: TableLike, kinds: Any, missing: str) -> Columns:
    """Read X, and check each column against the kind that `kinds` or its dtype gives it."""
    table = validate_content(read_any_table(X), "ordered", "nominal")
    names = table.names
    kinds = _resolve(kinds, _infer_kinds(table), names)
    if len(kinds) < 2:
        raise ValueError("X needs at least two columns, since each is regressed on the others.")
    if missing == "pairwise" and set(kinds) != {"continuous"} and not is_traced(table.values):
        # Columns that share no row, as a senator and a successor do, simply get no edge.
        refuse_non_finite(table, missing)
        refuse_constant_columns(table)
    else:
        table = check_table(table, missing)
    levels: list[tuple[Hashable, ...]] = [()] * len(kinds)
    if is_traced(table.values):
        if "categorical" in kinds:
            raise ValueError("Categorical levels cannot be found under a trace: pass concrete X.")
        return Columns(table, kinds, tuple(levels))

    values = np.array(table.values)
    for j, (kind, column_type) in enumerate(zip(kinds, table.types, strict=True)):
        if kind != "continuous" or column_type.labels:
            levels[j] = _encode_levels(values[:, j], kind, column_type, column_label(j, names))
    return Columns(table._replace(values=values), kinds, tuple(levels))


def _infer_kinds(table: Table) -> list[str]:
    """Return the kinds that the dtypes imply, or for a resample those of the original table."""
    decided = get_decisions().kinds
    if len(decided) == len(table.types) and set(decided) <= set(KINDS):
        return list(decided)
    kinds = np.where(table.has_content("boolean"), "binary", "continuous").tolist()
    for j in np.flatnonzero(table.has_content("ordered", "nominal")):
        codes = np.asarray(table.values)[:, j]
        kinds[j] = "binary" if len(np.unique(codes[~np.isnan(codes)])) == 2 else "categorical"
    return kinds


def _resolve(kinds: Any, natural: list[str], names: Names) -> tuple[str, ...]:
    p = len(natural)
    kinds = in_order(kinds, names, "kinds") if is_pandas(kinds) else kinds
    if isinstance(kinds, Mapping):
        # Names win over positions in a table whose columns are numbered.
        position = {str(key): j for keys in (range(p), names or ()) for j, key in enumerate(keys)}
        for column, kind in kinds.items():
            if str(column) not in position:
                raise ValueError(f"kinds mentions {column!r}, which is not a column of X.")
            natural[position[str(column)]] = kind
    elif kinds is not None:
        natural = [kinds] * p if isinstance(kinds, str) else list(kinds)
    if len(natural) != p:
        raise ValueError(f"kinds has {len(natural)} entries, but X has {p} columns.")
    for j, kind in enumerate(natural):
        require_choice(f"The kind of {column_label(j, names)}", kind, KINDS)
    return tuple(map(str, natural))


def _encode_levels(
    values: np.ndarray, kind: str, column_type: ColumnType, label: str
) -> tuple[Hashable, ...]:
    """Validate a column against its kind. If it has levels, recode it in place and return them."""
    is_observed = ~np.isnan(values)
    distinct, codes = np.unique(values[is_observed], return_inverse=True)
    labels = column_type.labels
    levels = tuple(labels[int(code)] for code in distinct) if labels else tuple(distinct.tolist())
    if labels and kind in ("continuous", "count"):
        raise ValueError(f"{label} holds labels, so it cannot be {kind}. Code it as numbers.")
    if kind == "binary" and len(distinct) != 2:
        examples = ", ".join(map(_format_level, levels[:3]))
        raise ValueError(f"{label} must be binary, but has {len(distinct)} values: {examples}, ...")
    if kind == "count" and (wrong := distinct[(distinct < 0) | (distinct % 1 != 0)]).size:
        raise ValueError(f"{label} must hold counts (0, 1, 2, ...), but holds {wrong[0]:g}.")
    if kind == "categorical" and (len(distinct) > MAX_LEVELS or len(distinct) == len(codes)):
        raise ValueError(
            f"{label} has {len(distinct)} levels in {len(codes)} rows, too many for a categorical "
            "variable. Drop it if it is an identifier, merge levels, or mark it continuous."
        )
    if kind != "categorical" and not labels:
        return ()
    values[is_observed] = codes
    return levels


def _format_level(level: Hashable) -> str:
    return f"{level:.15g}" if isinstance(level, float) else str(level)
