"""Questions about a fitted graph.

A `graph` is any result, a symmetric matrix (dense or sparse) whose non-zero entries are the edges,
or an undirected networkx graph. Variables go by name or by position.
"""

from typing import Any

import numpy as np

from jaxggm._execution.components import label_components
from jaxggm._inputs.labels import read_variables, require_distinct
from jaxggm._report.centrality import centrality
from jaxggm._report.comparison import differing_edges, shared_edges
from jaxggm._report.edges import import_extra, label_index
from jaxggm._report.network import EdgeList, one_graph, read_edge_list, read_network
from jaxggm._report.predictability import predictability

__all__ = [
    "centrality",
    "differing_edges",
    "markov_blanket",
    "predictability",
    "separated",
    "shared_edges",
    "to_networkx",
    "weight_matrix",
]


def to_networkx(result: Any, *, names: Any = None, classes: Any = None) -> Any:
    """The `networkx.Graph` of a result; for a joint fit, a dict from class to graph.

    Every variable is a node. An edge's `weight` is the absolute value of its partial correlation
    (or nodewise weight), since networkx's algorithms need positive ones. It also has a `sign`,
    unless it has no direction, and in a Gaussian fit its `partial_correlation`.

    >>> list(to_networkx([[0, -0.5], [-0.5, 0]], names=["x", "y"]).edges(data=True))
    [('x', 'y', {'weight': 0.5, 'sign': -1})]
    """
    networkx = import_extra("networkx", "plot")
    found = read_edge_list(result, names, classes)
    require_distinct(found.names, "names")
    require_distinct(found.classes or (), "classes")
    graphs = [networkx.empty_graph(found.names) for _ in found.classes or [None]]
    signs = np.sign(found.weights) if found.signs is None else found.signs
    for k, i, j, w, sign in zip(*(x.tolist() for x in (*found[:4], signs)), strict=True):
        data = {found.quantity: w, "weight": abs(w)} | ({"sign": int(sign)} if sign == sign else {})
        graphs[k].add_edge(found.names[i], found.names[j], **data)
    return graphs[0] if found.classes is None else dict(zip(found.classes, graphs, strict=True))


def weight_matrix(result: Any, *, names: Any = None) -> Any:
    """The weights as a labelled pandas table, with zeros on the diagonal, as qgraph takes them.

    >>> weight_matrix([[1, -0.5], [-0.5, 1]], names=["x", "y"]).loc["x"].tolist()
    [0.0, -0.5]
    """
    network = one_graph(read_network(result, names))
    labels = label_index(network.names)
    return import_extra("pandas", "pandas").DataFrame(network.weights, labels, labels)


def separated(graph: Any, A: Any, B: Any, given: Any = (), *, names: Any = None) -> bool:
    """Whether every path from A to B passes through `given`.

    If so, A is independent of B given those variables in every model with this graph. Each
    argument is one variable or a collection, and the three must not overlap.

    >>> chain = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    >>> separated(chain, 0, 2), separated(chain, 0, 2, given=[1])
    (False, True)
    """
    network = one_graph(read_edge_list(graph, names))
    a, b, cut = (_members(nodes, network, "A, B and given") for nodes in (A, B, given))
    overlap = np.flatnonzero(a & b | a & cut | b & cut)
    if overlap.size:
        raise ValueError(
            f"A, B and given must be disjoint, but {network.names[overlap[0]]!r} is in two of them."
        )
    kept = ~cut[network.i] & ~cut[network.j]
    component = label_components(len(cut), network.i[kept], network.j[kept])
    return not np.isin(component[a], component[b]).any()


def markov_blanket(graph: Any, nodes: Any, *, names: Any = None) -> list[Any]:
    """The neighbours of one variable or several: given them, those are independent of the rest.

    >>> markov_blanket([[0, 1, 0], [1, 0, 1], [0, 1, 0]], "y", names=["x", "y", "z"])
    ['x', 'z']
    """
    network = one_graph(read_edge_list(graph, names))
    inside = _members(nodes, network, "nodes")
    leaving = inside[network.i] != inside[network.j]
    ends = np.union1d(network.i[leaving], network.j[leaving])
    return [network.names[j] for j in ends[~inside[ends]]]


def _members(nodes: Any, network: EdgeList, argument: str) -> np.ndarray:
    p = len(network.names)
    return np.isin(range(p), read_variables(nodes, tuple(network.names), p, argument))
