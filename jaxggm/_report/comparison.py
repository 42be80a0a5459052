"""Which edges the classes of a joint fit share, and on which they differ."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxggm._inputs.labels import require_distinct
from jaxggm._inputs.precisions import read_precision
from jaxggm._report.edges import edge_table
from jaxggm._report.network import Network, read_network
from jaxggm._results.base import Result
from jaxggm._runtime.arguments import read_number, require_choice

if TYPE_CHECKING:
    import pandas as pd


class Comparison(NamedTuple):
    """The m edges (i, j) that are in any class, with their weights (K, m)."""

    network: Network
    i: np.ndarray
    j: np.ndarray
    weights: np.ndarray
    shared: np.ndarray  # present in every class
    gap: np.ndarray  # the range of the precision entry over classes, free of units

    def table(self, keep: np.ndarray, strength: np.ndarray, **extra: np.ndarray) -> "pd.DataFrame":
        """The kept edges, with a column of weights for each class."""
        quantity, classes = self.network.quantity, self.network.classes or []
        columns = {f"{quantity}_{c}": w for c, w in zip(classes, self.weights, strict=True)}
        columns = {name: values[keep] for name, values in (columns | extra).items()}
        return edge_table(self.network.names, self.i[keep], self.j[keep], columns, strength[keep])


def shared_edges(result: Any, *, names: Any = None, classes: Any = None) -> "pd.DataFrame":
    """The edges present in every class of a joint fit, whatever their values, strongest first.

    The columns are `source`, `target` and `partial_correlation_<class>` for each class.
    """
    found = compare(result, names, classes)
    return found.table(found.shared, np.abs(found.weights).mean(0))


def differing_edges(
    result: Any, *, by: str = "value", tol: float = 0.0, names: Any = None, classes: Any = None
) -> "pd.DataFrame":
    """The edges on which the classes of a joint fit disagree, largest difference first.

    The columns are those of `shared_edges`, and `difference`: "presence" for an edge that some
    classes lack, and "value" for one that all have, with precision entries that are not fused.

    Args:
        result: A joint fit or selection.
        by: "value" lists both kinds. "presence" lists only the first, which is what `shared_edges`
            leaves out. Use it with the group penalty, which makes no two values equal.
        tol: Ignore differences in value up to this, in units of `sqrt(T_ii T_jj)` for the mean
            precision T: about the scale of a partial correlation.
        names: The variables' names. The default is those of the result, or else 0, 1, ...
        classes: The same for the classes.
    """
    require_choice("by", by, ("value", "presence"))
    tol = read_number(tol, "tol", 0, ends=True)
    found = compare(result, names, classes)
    keep = ~found.shared | ((found.gap > tol) & (by == "value"))
    return found.table(keep, found.gap, difference=np.where(found.shared, "value", "presence"))


def compare(result: Any, names: Any, classes: Any) -> Comparison:
    """Line up the classes' edges."""
    network = read_network(result, names, classes)
    if network.classes is None:
        raise ValueError("Comparing classes needs a joint fit, but this is a single graph.")
    require_distinct(network.classes, "classes")
    i, j = np.nonzero(np.triu(network.weights.any(0)))
    weights = values = network.weights[:, i, j]
    if isinstance(result, Result):
        # Fusion acts on precision entries; partial correlations also feel the diagonals.
        T = np.asarray(read_precision(result), float)
        root = np.sqrt(np.diag(T.mean(0)))
        values = T[:, i, j] / (root[i] * root[j])
    return Comparison(network, i, j, weights, np.asarray(weights.all(0)), np.ptp(values, axis=0))
