"""Splitting a table by class labels."""

from typing import Any

import numpy as np

from jaxggm._inputs.column_types import compute_missing_mask
from jaxggm._inputs.frames import TableLike, pop_column
from jaxggm._inputs.labels import in_order, row_labels
from jaxggm._inputs.tables import MISSING, Table, check_table, read_values, refuse_non_finite
from jaxggm._runtime.arguments import require_choice
from jaxggm._runtime.tracing import is_traced


def split_classes(
    X: Any, labels: Any, missing: str, *, ordinal: bool = False
) -> tuple[tuple[Any, ...], list[Table]]:
    """The classes in order, and a checked table for each."""
    require_choice("missing", missing, MISSING)
    X, labels = read_labelled_rows(X, labels)
    table = read_values(X, ordinal=ordinal)
    classes, members = read_classes(labels, len(table.values))
    if not is_traced(table.values):
        refuse_non_finite(table, missing)
    tables = []
    for label, rows in zip(classes, members, strict=True):
        if len(rows) < 2:
            raise ValueError(
                f"Class {label!r} has only one row, and a covariance needs at least two. Drop "
                "the class or merge it with another."
            )
        try:
            tables.append(check_table(table.take(rows), missing))
        except ValueError as error:
            raise ValueError(f"In class {label!r}: {error}") from None
    return classes, tables


def read_labelled_rows(
    X: TableLike, labels: Any, argument: str = "labels"
) -> tuple[TableLike, Any]:
    """Return X and a label for each row. If `labels` names a column, X is returned without it."""
    if isinstance(labels, str | int):
        return pop_column(X, labels, argument)
    return X, in_order(labels, row_labels(X), argument)


def read_classes(labels: Any, n: int) -> tuple[tuple[Any, ...], list[np.ndarray]]:
    """The classes in order, and the row numbers of each."""
    if is_traced(labels):
        raise ValueError("labels decide the shapes of arrays, so they cannot be traced.")
    values = np.asarray(labels, object)
    if values.shape != (n,):
        raise ValueError(f"labels must have shape ({n},), one for each row, not {values.shape}.")
    absent = np.flatnonzero(
        compute_missing_mask(values) | (np.ma.isMaskedArray(labels) and labels.mask)
    )
    if absent.size:
        raise ValueError(
            f"labels is missing in {absent.size} of {n} rows, first in row {absent[0]}. Drop "
            "those rows or give them a class."
        )
    rows: dict[Any, list[int]] = {}
    for row, label in enumerate(values):
        rows.setdefault(label.item() if isinstance(label, np.number) else label, []).append(row)
    categories = getattr(getattr(labels, "dtype", None), "categories", None)
    ordered = hasattr(categories, "to_list")  # pandas' categories and polars' Enum
    try:
        order = categories.to_list() if categories is not None and ordered else sorted(rows)
    except TypeError:
        raise ValueError(
            "labels mixes types that cannot be sorted, such as text and numbers."
        ) from None
    classes = tuple(label for label in order if label in rows)
    return classes, [np.array(rows[label]) for label in classes]
