"""How central each variable is, by the definitions of qgraph."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csgraph, csr_array

from jaxggm._inputs.labels import is_networkx
from jaxggm._inputs.matrices import read_square
from jaxggm._inputs.symmetry import SYMMETRY_TOLERANCE
from jaxggm._report.edges import import_extra, label_index
from jaxggm._report.network import one_graph, read_edge_list, read_groups
from jaxggm._results.base import Result
from jaxggm._runtime.arguments import is_sparse, require_choice

if TYPE_CHECKING:
    import pandas as pd

PLAIN = ("strength", "expected_influence", "closeness", "betweenness")
MEASURES = (*PLAIN, *(f"bridge_{name}" for name in PLAIN))
SOURCES = 256  # whose distances to all variables are held at once
GRAIN = 2.0**-32  # lengths are multiples of this, so that equal paths tie in any order of summing


def centrality(
    result: Any, groups: Any = None, *, measures: Any = None, names: Any = None
) -> "pd.DataFrame":
    """A pandas table with a row for each variable, and a column for each measure of centrality.

    - `strength` is `sum |w|` over a variable's edges, and `expected_influence` is `sum w`.
    - `closeness` is `1 / sum d` in the largest component and NaN outside it, where an edge has
      the length `1 / |w|`.
    - `betweenness` counts the pairs of others whose shortest path passes through it.

    Args:
        result: Any result with a graph, a networkx graph, or a symmetric matrix of weights. A
            precision or covariance matrix is refused: wrap a precision in `jaxggm.as_fit`.
        groups: A label for each variable, a dict from name to label, or one from label to names.
            It adds `bridge_strength` and so on, which count only edges, distances and paths between
            different groups. `bridge_closeness` is one over the mean of those distances.
        measures: The columns wanted; by default all. Those of paths are slow on large graphs.
        names: The variables' names. The default is those of the result, or else 0, 1, ...

    >>> centrality([[0, 0.5, 0], [0.5, 0, -0.25], [0, -0.25, 0]]).iloc[1].round(2).tolist()
    [0.75, 0.25, 0.17, 1.0]
    """
    found = one_graph(read_edge_list(result, names))
    _validate_weights(result, found.weights)
    member, p = None if groups is None else read_groups(groups, found.names)[1], len(found.names)
    measures = [measures] if isinstance(measures, str) else measures
    measures = (PLAIN if groups is None else MEASURES) if measures is None else measures
    columns = {name: measure(name, p, found.i, found.j, found.weights, member) for name in measures}
    return import_extra("pandas", "pandas").DataFrame(columns, label_index(found.names))


def _validate_weights(matrix: Any, weights: np.ndarray) -> None:
    """Refuse a matrix whose positive diagonal shows that it is a precision or a covariance.

    Correlations and partial correlations have a unit diagonal and are weights. So has a
    standardised precision, which is recognised only if none of its edges is positive.
    """
    if isinstance(matrix, Result) or is_networkx(matrix):
        return
    diagonal = (
        matrix if is_sparse(matrix) else np.asarray(read_square(matrix, "result"))
    ).diagonal()
    is_all_negative = len(weights) > 0 and (weights < 0).all()
    if (diagonal > 0).all() and (
        is_all_negative or not np.allclose(diagonal, 1, atol=SYMMETRY_TOLERANCE)
    ):
        raise ValueError(
            "result has a positive diagonal, as a precision or covariance matrix does, and their "
            "entries are not edge weights. Pass the fit itself, or jaxggm.as_fit(precision). If "
            "the entries are weights, set the diagonal to zero."
        )


def measure(
    name: str, p: int, i: np.ndarray, j: np.ndarray, w: np.ndarray, member: Any
) -> np.ndarray:
    """One of `MEASURES`, for edges (i, j) of weight w, and the number of each variable's group."""
    require_choice("A measure of centrality", name, MEASURES)
    if name not in PLAIN and member is None:
        raise ValueError(f"{name} needs groups, with a label for each variable.")
    is_bridge = name not in PLAIN
    member = member if is_bridge else np.arange(p)
    name = name.removeprefix("bridge_")
    if name == "closeness":
        sums, counts = _sum_distances(csr_array((1 / np.abs(w), (i, j)), (p, p)), member)
        return (counts if is_bridge else 1) / np.where(sums > 0, sums, np.nan)
    if name == "betweenness":
        lengths = np.round(np.abs(w).max(initial=0) / np.abs(w) / GRAIN)
        return _betweenness(p, zip(i.tolist(), j.tolist(), lengths.tolist(), strict=True), member)
    counted = (np.abs(w) if name == "strength" else w) * (member[i] != member[j])
    return np.bincount(i, counted, p) + np.bincount(j, counted, p) + 0.0


def _sum_distances(lengths: csr_array, member: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum and count of each variable's distances to other groups' variables.

    Only the largest component counts, and both are zero outside it.
    """
    label = csgraph.connected_components(lengths, directed=False)[1]
    inside = np.flatnonzero(label == np.bincount(label).argmax())
    sums, counts = np.zeros((2, len(member)))
    for sources in np.array_split(inside, -(-len(inside) // SOURCES)):
        distances = csgraph.dijkstra(lengths, directed=False, indices=sources)[:, inside]
        is_other_group = member[sources, None] != member[inside][None]
        sums[sources] = distances.sum(1, where=is_other_group)
        counts[sources] = is_other_group.sum(1)
    return sums, counts


def _betweenness(p: int, edges: Any, member: np.ndarray) -> np.ndarray:
    networkx = import_extra("networkx", "plot")
    graph = networkx.empty_graph(p)
    graph.add_weighted_edges_from(edges)
    counts = [networkx.betweenness_centrality(graph, normalized=False, weight="weight")]
    for group in np.flatnonzero(np.bincount(member) > 1):
        own = np.flatnonzero(member == group).tolist()
        counts.append(networkx.betweenness_centrality_subset(graph, own, own, weight="weight"))
    every, *within = np.array([[count[node] for node in range(p)] for count in counts])
    return every - sum(within)
