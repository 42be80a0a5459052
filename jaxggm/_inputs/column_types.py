"""Converting one column of any dtype to floating-point numbers, with NaN for missing values."""

from collections.abc import Hashable
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxggm._runtime.arguments import as_numbers
from jaxggm._runtime.tracing import Numbers, is_traced

if TYPE_CHECKING:
    from narwhals import Series
    from narwhals.stable.v2.dtypes import DType


class ColumnType(NamedTuple):
    """What a column held before it was converted.

    Attributes:
        content: "ordered" and "nominal" columns hold labels, and are converted to indices into
            `labels`. An "unsupported" column, such as dates, is converted to NaN.
        dtype_name: The dtype, for error messages.
        labels: The declared categories in their order, or else the sorted labels.
    """

    content: Literal["number", "boolean", "ordered", "nominal", "unsupported"]
    dtype_name: str = ""
    labels: tuple[Hashable, ...] = ()


NUMBER = ColumnType("number")
BOOLEAN = ColumnType("boolean")


def has_numpy_equivalent(dtype: "DType") -> bool:
    """Return True for a boolean or numeric narwhals dtype that NumPy can hold."""
    import narwhals.stable.v2 as nw

    is_number = dtype.is_float() or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128))
    return is_number or dtype == nw.Boolean


def convert_series(series: "Series[Any]", keep_origin: bool) -> tuple[np.ndarray, ColumnType]:
    """Convert a column of a dataframe."""
    import narwhals.stable.v2 as nw

    is_missing = series.is_null().to_numpy()
    observed = series.drop_nulls()
    if has_numpy_equivalent(series.dtype):
        values = observed.to_numpy()
    else:
        values = np.fromiter(observed.to_list(), object, len(observed))
    if series.dtype not in (nw.Categorical, nw.Enum):
        return _convert_observed(values, is_missing, str(series.dtype), keep_origin)
    is_ordered = nw.is_ordered_categorical(series)
    # Unordered polars and Arrow categories are listed in order of appearance, which is arbitrary.
    is_declared = is_ordered or series.implementation.is_pandas_like()
    labels = series.cat.get_categories().to_list() if is_declared else sorted(set(values))
    column_type = ColumnType("ordered" if is_ordered else "nominal", "categorical", tuple(labels))
    return _encode_labels(values, is_missing, column_type), column_type


def convert_array(column: np.ndarray, keep_origin: bool) -> tuple[np.ndarray, ColumnType]:
    """Convert a column of a NumPy array whose dtype is not numeric."""
    is_missing = compute_missing_mask(column)
    values = np.asarray(column)[~is_missing]
    return _convert_observed(values, is_missing, str(column.dtype), keep_origin)


def compute_missing_mask(column: np.ndarray) -> np.ndarray:
    """Return the mask of the entries that are masked, None, NaN or pandas' NA."""
    # pandas' NA has no truth value, and pandas may not be installed.
    is_null = [v is None or type(v).__name__ == "NAType" or v != v for v in np.asarray(column)]
    return np.array(is_null, bool) | np.ma.getmaskarray(column)


def convert_numbers(x: Numbers, keep_origin: bool) -> Numbers:
    """Convert a numeric array to floating point.

    Unless `keep_origin`, a column of integers too large for a float to distinguish is shifted to
    start at zero, which changes no centred statistic.
    """
    if x.dtype.kind in "iu" and x.size and not keep_origin:
        x = x if is_traced(x) else np.asarray(x)
        largest_exact = 2.0 ** np.finfo(jnp.result_type(float) if is_traced(x) else float).nmant
        minimum = x.min(0, keepdims=True)
        is_far = (minimum > largest_exact) | (x.max(0, keepdims=True) < -largest_exact)
        x = x - minimum * is_far  # such a column has one sign, so this cannot overflow
    return as_numbers(x, "X")


def _convert_observed(
    values: np.ndarray, is_missing: np.ndarray, dtype_name: str, keep_origin: bool
) -> tuple[np.ndarray, ColumnType]:
    if values.dtype.kind in "OU" and len(values) and all(isinstance(v, str) for v in values):
        column_type = ColumnType("nominal", "text", tuple(sorted(set(values.tolist()))))
        return _encode_labels(values, is_missing, column_type), column_type
    if values.dtype == object and all(isinstance(v, Real | Decimal | np.bool_) for v in values):
        values = np.array([float(v) if isinstance(v, Decimal) else v for v in values])
        values = values.astype(float) if values.dtype == object else values  # beyond int64
    if values.dtype.kind not in "biuf":
        return np.full(len(is_missing), np.nan), ColumnType("unsupported", dtype_name)
    floats = convert_numbers(values, keep_origin)
    column = np.full(len(is_missing), np.nan, floats.dtype)
    column[~is_missing] = floats
    return column, BOOLEAN if values.dtype == bool else NUMBER


def _encode_labels(
    values: np.ndarray, is_missing: np.ndarray, column_type: ColumnType
) -> np.ndarray:
    index_of = {label: index for index, label in enumerate(column_type.labels)}
    codes = np.full(len(is_missing), np.nan)
    codes[~is_missing] = [index_of[value] for value in values]
    return codes
