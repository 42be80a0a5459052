"""Tables of edges."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxggm._report.network import read_edge_list

if TYPE_CHECKING:
    import pandas as pd


def edges(result: Any, *, names: Any = None, classes: Any = None) -> "pd.DataFrame":
    """A pandas table with one row for each edge, strongest first.

    The columns are `source`, `target` and the signed `partial_correlation`, which is `weight`
    for a model that is not Gaussian. If some edges can have no direction, as those of a categorical
    variable, `sign` is 1, -1, or NaN where the weight is only a size. A joint fit adds `class`,
    and lists each class's edges.

    Args:
        result: Any result with a graph, a networkx graph, or a symmetric matrix.
        names: The variables' names. The default is those of the result, or else 0, 1, ...
        classes: The same for the classes of a joint fit.

    >>> edges([[0, 0.2, 0], [0.2, 0, -0.5], [0, -0.5, 0]], names=["x", "y", "z"])
      source target  weight
    0      y      z    -0.5
    1      x      y     0.2
    """
    found = read_edge_list(result, names, classes)
    columns = {found.quantity: found.weights}
    if found.signs is not None:
        columns["sign"] = found.signs
    if found.classes is not None:
        columns["class"] = import_extra("pandas", "pandas").Index(found.classes)[found.k]
    return edge_table(found.names, found.i, found.j, columns, np.abs(found.weights))


def edge_table(
    names: list[Any], i: np.ndarray, j: np.ndarray, columns: dict[str, Any], strength: np.ndarray
) -> "pd.DataFrame":
    """The named pairs (i, j) with further columns, by falling strength."""
    pandas = import_extra("pandas", "pandas")
    index = label_index(names)
    table = pandas.DataFrame({"source": index[i], "target": index[j], **columns})
    return table.iloc[np.argsort(-strength, kind="stable")].reset_index(drop=True)


def label_index(labels: Any) -> Any:
    """A pandas index in which a label that is a tuple stays one label."""
    return import_extra("pandas", "pandas").Index(labels, tupleize_cols=False)


def import_extra(module: str, extra: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f"This needs {error.name}: install jaxggm[{extra}].") from error
