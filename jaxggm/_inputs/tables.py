"""The one reader of data tables, and the checks that a table must pass."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._inputs.column_types import (
    BOOLEAN,
    NUMBER,
    ColumnType,
    convert_array,
    convert_numbers,
    convert_series,
    has_numpy_equivalent,
)
from jaxggm._inputs.frames import TableLike, get_column_names, is_dataframe, to_container, to_frame
from jaxggm._inputs.labels import column_label, in_order, some_columns
from jaxggm._inputs.symmetry import find_asymmetry
from jaxggm._results.base import Names
from jaxggm._runtime.arguments import as_numbers, require_choice
from jaxggm._runtime.device import require_memory
from jaxggm._runtime.tracing import Numbers, get_working_dtype, is_traced

MISSING = ("raise", "complete", "pairwise")
MATRICES_HELD = 4  # (p, p) arrays alive at once while a covariance is formed
MAX_ROUNDING = 1e-4  # of a column's standard deviation, when it is cast to the working dtype


class Table(NamedTuple):
    """Values (n, p) with NaN for missing values, and the names and types of the columns.

    Host values are NumPy float64, or float32 if they came that way. JAX values stay in JAX.
    """

    values: Numbers
    names: Names
    types: tuple[ColumnType, ...]
    rows: np.ndarray | None = None  # where each row was in X, if some have been left out
    given: int | None = None  # and how many X had

    def take(self, rows: np.ndarray) -> "Table":
        """Some of the rows, by their positions."""
        values = self.values if is_traced(self.values) else np.asarray(self.values)
        indices = rows if self.rows is None else self.rows[rows]
        return self._replace(values=values[rows], rows=indices, given=self.given or len(values))

    def has_content(self, *contents: str) -> np.ndarray:
        """Return the mask of the columns whose `ColumnType.content` is one of `contents`."""
        return np.array([column_type.content in contents for column_type in self.types])

    @property
    def dtype(self) -> np.dtype:
        """The dtype of results computed from this table."""
        return get_working_dtype(self.values)


def read_any_table(
    X: TableLike, *, keep_origin: bool = False, wide: bool = False, min_rows: int = 2
) -> Table:
    """Read a table whose columns may have any dtype. Only its shape is validated.

    Args:
        X: A dataframe, a dense, masked or sparse array, nested lists, or a `Table`.
        keep_origin: Whether integers too large for a float must keep their origin.
        wide: Whether to accept a table whose covariance matrix does not fit in memory.
        min_rows: The smallest number of rows to accept.
    """
    if isinstance(X, Table):
        return X
    X = to_container(X)
    refuse_bad_shape(X, wide, min_rows)
    names = get_column_names(X) if is_dataframe(X) else None
    if names is not None:
        frame = to_frame(X)
        dtype, *other_dtypes = set(frame.schema.dtypes())
        if other_dtypes or not has_numpy_equivalent(dtype):
            return _stack_columns(
                [convert_series(s, keep_origin) for s in frame.iter_columns()], names
            )
        X = frame.to_numpy()  # far faster than one column at a time
    if X.dtype.kind in "OUSMm":
        return _stack_columns([convert_array(column, keep_origin) for column in X.T], names)
    types = (BOOLEAN if X.dtype == bool else NUMBER,) * X.shape[1]
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X if X.dtype.kind == "f" else X.astype(float), np.nan)
    return Table(convert_numbers(X, keep_origin), names, types)


def _stack_columns(columns: Sequence[tuple[np.ndarray, ColumnType]], names: Names) -> Table:
    values, types = zip(*columns, strict=True)
    return Table(np.stack(values, axis=1), names, types)


def read_points(x: Any, names: Names, argument: str) -> Numbers:
    """Read an array of any shape, or a dataframe with its columns in the order of `names`."""
    x = in_order(x, names, argument)
    if not is_dataframe(x):
        return as_numbers(x, argument)
    return validate_content(read_any_table(x, keep_origin=True, wide=True, min_rows=1)).values


def validate_content(table: Table, *contents: str) -> Table:
    """Return the table if each column holds numbers, booleans or one of `contents`."""
    for j in np.flatnonzero(~table.has_content("number", "boolean", *contents))[:1]:
        raise ValueError(
            f"X must hold numbers, but {column_label(j, table.names)} holds "
            f"{table.types[j].dtype_name} values. Drop that column or code it as numbers. Ordered "
            "categories need a rank or polychoric correlation; for labels, see "
            "jaxggm.neighborhood, and for a graph in each class, jaxggm.select_joint."
        )
    return table


def read_values(
    X: TableLike, *, keep_origin: bool = False, ordinal: bool = False, wide: bool = False
) -> Table:
    """Read a table of numbers. If `ordinal`, ordered categories count as numbers."""
    table = read_any_table(X, keep_origin=keep_origin, wide=wide)
    return validate_content(table, *["ordered"] * ordinal)


def read_table(X: TableLike, missing: str = "raise", *, ordinal: bool = False) -> Table:
    """Read and check a table. `missing="complete"` drops the rows that have missing values.

    Traced values cannot be checked, nor rows dropped: there "complete" blanks the whole row.

    >>> read_table([[1, 2], [3, None], [4, 0]], "complete").values.tolist()
    [[1.0, 2.0], [4.0, 0.0]]
    """
    return check_table(read_values(X, ordinal=ordinal), missing)


def check_table(table: Table, missing: str, choices: Sequence[str] = MISSING) -> Table:
    """Apply the rule for missing values, and refuse data that has no covariance matrix.

    `choices` are the values of `missing` that the calling function accepts.
    """
    table = apply_missing_rule(table, missing, choices)
    if not is_traced(table.values):
        refuse_square_matrix(table)
        refuse_constant_columns(table)
        if missing == "pairwise":
            refuse_disjoint_pairs(table)
    return table


def apply_missing_rule(table: Table, missing: str, choices: Sequence[str] = MISSING) -> Table:
    """Refuse infinite values, and refuse, drop or keep rows with NaN as `missing` says."""
    require_choice("missing", missing, choices)
    values = table.values
    if not is_traced(values):
        refuse_non_finite(table, missing, choices)
        return drop_incomplete_rows(table, choices) if missing == "complete" else table
    if missing == "complete":
        values = jnp.where(jnp.isnan(values).any(1, keepdims=True), jnp.nan, values)
    return table._replace(values=values)


def for_tracing(values: np.ndarray) -> Array:
    """Numbers on the device. Zeros and ones are unsigned, so that a trace knows them for bits."""
    if values.dtype != bool and np.isin(values, (0, 1)).all():
        return jnp.asarray(values, np.uint8)
    return jnp.asarray(values, None if values.dtype.kind in "bf" else float)


def find_imprecise_columns(table: Table) -> np.ndarray:
    """Return the mask of the columns that lose their variation in the working dtype."""
    values = np.ma.masked_invalid(table.values)
    with np.errstate(over="ignore"):
        rounding = np.abs(np.asarray(table.values).astype(table.dtype) - values).max(0)
    return np.ma.filled(rounding > MAX_ROUNDING * values.std(0), False)


def refuse_bad_shape(X: Any, wide: bool, min_rows: int) -> None:
    """Refuse what is not (n, p), or has so many columns that no (p, p) matrix fits in memory."""
    if len(X.shape) != 2 or X.shape[0] < min_rows or X.shape[1] < 1:
        raise ValueError(
            "X must be a table of shape (n, p), with a column for each variable and at least "
            f"{'two rows' if min_rows > 1 else 'one row'}, but its shape is {X.shape}."
        )
    n, p = X.shape
    if not (wide or is_traced(X)):
        require_memory(
            MATRICES_HELD * p**2 * np.dtype(jnp.result_type(float)).itemsize,
            f"The covariance of {p:,} columns",
            f"X has shape ({n}, {p}), and its rows must be the observations: transpose it if "
            "they are not, keep fewer variables, or use jaxggm.sparse.",
        )


def refuse_non_finite(table: Table, missing: str, choices: Sequence[str] = MISSING) -> None:
    """Refuse infinite values always, and gaps if `missing` is "raise"."""
    values = np.asarray(table.values)
    bad = ~np.isfinite(values) if missing == "raise" else np.isinf(values)
    if not bad.any():
        return
    row, column = np.unravel_index(bad.argmax(), bad.shape)
    counts = {"missing (NaN)": np.isnan(values[bad]).sum(), "infinite": np.isinf(values).sum()}
    found = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
    options = " or ".join(f"missing={choice!r}" for choice in choices if choice != "raise")
    suggestion = f"pass {options}" if options else "drop those rows or impute them"
    raise ValueError(
        f"X has {found} value{'s' * int(bad.sum() > 1)}, the first in row {row}, "
        f"{column_label(int(column), table.names)}. For NaN, {suggestion}. Infinite values must "
        "be replaced first."
    )


def drop_incomplete_rows(table: Table, choices: Sequence[str] = MISSING) -> Table:
    """The rows that have no missing value."""
    complete = ~np.isnan(np.asarray(table.values)).any(1)
    if complete.all():
        return table
    if complete.sum() < 2:
        alternative = ", or pass missing='pairwise'" * ("pairwise" in choices)
        raise ValueError(
            f"X has {complete.sum()} complete rows out of {len(complete)}, and needs at least "
            f"two. Drop the columns with the most missing values{alternative}."
        )
    return table.take(np.flatnonzero(complete))


def refuse_constant_columns(table: Table) -> None:
    """Refuse columns that take fewer than two values, gaps aside."""
    values = np.asarray(table.values)
    constant = np.flatnonzero(~(np.fmax.reduce(values) > np.fmin.reduce(values)))
    if constant.size:
        labels = some_columns(constant, table.names)
        raise ValueError(
            f"X is constant (or has no values) in {labels}, over the rows in use. A variable "
            "with no variance has no correlations: drop it."
        )


def refuse_disjoint_pairs(table: Table) -> None:
    """Refuse a pair of columns that are observed together in fewer than two rows."""
    seen = ~np.isnan(np.asarray(table.values))
    if 2 * seen.sum(0).min() - len(seen) >= 2:  # any two columns must then overlap
        return
    shared = np.matmul(seen.T, seen, dtype=np.float32)
    i, j = map(int, np.unravel_index(shared.argmin(), shared.shape))
    if shared[i, j] < 2:
        raise ValueError(
            f"In X, {column_label(i, table.names)} and {column_label(j, table.names)} share "
            f"{'only one row' if shared[i, j] else 'no row'}, so their covariance cannot be "
            "estimated. Drop one of them."
        )


def refuse_square_matrix(table: Table) -> None:
    """Refuse a covariance or correlation matrix given in place of data."""
    n, p = table.values.shape
    if n != p or is_traced(table.values):
        return
    S = np.asarray(table.values, float)
    if not (np.diag(S) > 0).all():
        return
    sd = np.sqrt(np.diag(S))
    if np.isfinite(S).all() and not find_asymmetry(S, np.outer(sd, sd)).any():
        raise ValueError(
            f"X is a symmetric {p} x {p} matrix, like a covariance or correlation matrix, but "
            "data was expected, with a row for each observation. Give a matrix as the argument S."
        )
