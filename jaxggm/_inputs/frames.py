"""The containers that hold users' tables: dataframes, through narwhals, and arrays.

narwhals is imported on first use, so that a program with only arrays does not pay for it.
"""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._runtime.arguments import dense
from jaxggm._runtime.tracing import is_traced

if TYPE_CHECKING:
    from narwhals.stable.v2 import DataFrame

type TableLike = Any  # a dataframe, an array, or nested lists


def is_dataframe(x: object) -> bool:
    """Return True for a pandas, polars or Arrow table, whether eager or lazy."""
    return hasattr(type(x), "columns")  # on a lazy frame itself, the attribute runs a query


def is_pandas(x: object) -> bool:
    """Return True for a pandas DataFrame or Series, which has an index."""
    return hasattr(x, "iloc")


def to_frame(X: TableLike) -> "DataFrame[Any]":
    """Wrap a dataframe in narwhals, and collect it if it is lazy.

    pandas columns are renamed by position, because narwhals needs distinct strings.
    """
    import narwhals.stable.v2 as nw

    if is_pandas(X):
        X = X.set_axis([str(index) for index in range(X.shape[1])], axis=1)
    frame = nw.from_native(X)
    return frame.collect() if isinstance(frame, nw.LazyFrame) else frame


def get_column_names(X: TableLike) -> tuple[Hashable, ...]:
    """Return the column names of a dataframe."""
    import narwhals.stable.v2 as nw

    return tuple(X.columns if is_pandas(X) else nw.from_native(X).collect_schema().names())


def to_container(X: TableLike) -> TableLike:
    """Return X as an eager dataframe of its own library, a JAX array or a dense NumPy array."""
    if is_dataframe(X):
        return X if is_pandas(X) else to_frame(X).to_native()
    if isinstance(X, Array) or is_traced(X):
        return X if isinstance(X, Array) else jnp.asarray(X)
    try:
        array = X if np.ma.isMaskedArray(X) else np.asarray(dense(X, "X"))
    except ValueError:
        raise ValueError("X must be a rectangular table, but its rows differ in length.") from None
    # NumPy converts every number to text if one entry is text, which would hide that column.
    if array.dtype.kind in "US" and not np.ma.isMaskedArray(X):
        return np.asarray(X, object)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def take_rows(X: TableLike, row_indices: np.ndarray) -> TableLike:
    """Return the given rows of a container, as the same type of container."""
    if is_pandas(X):
        return X.iloc[row_indices].reset_index(drop=True)
    return to_frame(X)[row_indices].to_native() if is_dataframe(X) else X[row_indices]


def take_columns(X: TableLike, column_indices: list[int]) -> TableLike:
    """Return the given columns of a dataframe, or the given entries of a pandas Series."""
    if is_pandas(X):
        return X.take(column_indices, axis=X.ndim - 1)
    return to_frame(X)[:, column_indices].to_native()


def pop_column(X: TableLike, name: str | int, argument: str) -> tuple[TableLike, Any]:
    """Return X without the column `name`, and that column. `argument` is named in errors."""
    names = get_column_names(X) if is_dataframe(X) else ()
    if name not in names:
        raise ValueError(
            f"X has no column named {name!r}. {argument} must name a column of a dataframe, or "
            "have an entry for each row."
        )
    X = to_container(X)
    return take_columns(X, [j for j, other in enumerate(names) if other != name]), X[name]


def replace_columns(
    X: TableLike, source_rows: Mapping[int, np.ndarray], values: Mapping[int, np.ndarray]
) -> TableLike:
    """Return a copy of a container with some columns replaced.

    Args:
        X: A container from `to_container`.
        source_rows: For a column index, the row from which each entry is copied. The column keeps
            its dtype.
        values: For a column index, the new floating-point values.
    """
    if not is_dataframe(X):
        array = X.astype(float if values and X.dtype.kind in "biu" else X.dtype)
        for j, rows in source_rows.items():
            array[:, j] = array[rows, j]
        for j, column in values.items():
            array[:, j] = column
        return array
    import narwhals.stable.v2 as nw

    frame = to_frame(X)
    names = frame.columns
    copied = [frame[names[j]][rows] for j, rows in source_rows.items()]
    created = [nw.new_series(names[j], x, backend=frame.implementation) for j, x in values.items()]
    native = frame.with_columns(*copied, *created).to_native()
    return native.set_axis(X.columns, axis=1) if is_pandas(X) else native
