"""Labels. Two inputs that both have them meet by label, and different labels are an error.

The labels 0, 1, ... in order are what pandas makes up for an array, so against others they count
as none.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from jaxggm._inputs.frames import get_column_names, is_dataframe, is_pandas, take_columns
from jaxggm._results.base import Names, Result

MAX_COLUMNS_NAMED = 5  # keeps a message readable


def names_of(*inputs: Any) -> Names:
    """The first labels found: a result's names, a table's columns, a Series' index, or nodes."""
    for x in inputs:
        if isinstance(x, Result):
            labels = x.names
        elif is_dataframe(x):
            labels = get_column_names(x)
        elif is_networkx(x):  # nodes numbered from 0 are positions, in whatever order they came
            labels = range(len(x)) if set(x) == set(range(len(x))) else x
        else:
            labels = x.index if is_pandas(x) else None
        if labels is not None:
            return tuple(labels)
    return None


def is_networkx(x: Any) -> bool:
    """Whether x is a networkx graph, without importing networkx."""
    return hasattr(x, "is_directed")


def row_labels(X: Any) -> Names:
    """The index of a pandas table; None for anything else."""
    return tuple(X.index) if is_pandas(X) else None


def matching(labels: Names, wanted: Names, argument: str) -> np.ndarray | None:
    """The place in `labels` of each of `wanted`; None if they agree, or either is absent."""
    if labels is None or wanted is None or labels == wanted:
        return None
    have, need = Counter(labels), Counter(wanted)
    if have != need and tuple(range(len(wanted))) in (labels, wanted):
        return None
    if have != need:
        problem = (
            f"lacks {next(iter(need - have))!r}"
            if need - have
            else f"also has {next(iter(have - need))!r}"
        )
        raise ValueError(
            f"{argument} must have the same labels as the other inputs, but {problem}. To match "
            "by position, pass it as an array."
        )
    require_distinct(labels, f"To be put in order, the labels of {argument}")
    place = {label: index for index, label in enumerate(labels)}
    return np.array([place[label] for label in wanted])


def in_order(x: Any, wanted: Names, argument: str) -> Any:
    """A Series with its entries, or a table with its columns, in the order of `wanted`."""
    order = matching(names_of(x), wanted, argument)
    return x if order is None else take_columns(x, order.tolist())


def read_variables(nodes: Any, names: Names, p: int, argument: str) -> list[int]:
    """The positions of one variable or several. An integer is one, unless names are integers."""
    nodes = nodes.tolist() if hasattr(nodes, "tolist") else nodes
    known, found = list(range(p) if names is None else names), []
    counts, place = Counter(known), {name: index for index, name in enumerate(known)}
    by_position = not any(isinstance(name, int | np.integer) for name in known)
    single = isinstance(nodes, str) or not isinstance(nodes, Iterable) or nodes in known
    for node in [nodes] if single else nodes:
        node = node.item() if hasattr(node, "item") else node
        if isinstance(node, bool):
            raise ValueError(f"{argument} must be names or positions, not a boolean mask.")
        if by_position and isinstance(node, int) and 0 <= node < p:
            found.append(node)
        elif isinstance(node, Hashable) and counts[node] == 1:
            found.append(place[node])
        else:
            raise ValueError(
                f"{argument} must be names, or positions from 0 to {p - 1}, but there are "
                f"{known.count(node) or 'no'} variables named {node!r}."
            )
    return found


def require_distinct(labels: Any, argument: str) -> None:
    """Refuse repeated labels, where they are used as keys."""
    repeated = [label for label, count in Counter(labels).items() if count > 1]
    if repeated:
        raise ValueError(f"{argument} must be distinct, but {repeated[0]!r} is repeated.")


def some_columns(columns: Any, names: Names) -> str:
    """How an error message refers to several."""
    others = len(columns) - MAX_COLUMNS_NAMED
    labels = ", ".join(column_label(int(j), names) for j in columns[:MAX_COLUMNS_NAMED])
    return labels + f" and {others} more" * (others > 0)


def column_label(index: Any, names: Names) -> str:
    """How an error message refers to a column."""
    return f"column {index}" if names is None else f"column {index} ({names[index]!r})"
