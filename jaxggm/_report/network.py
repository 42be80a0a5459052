"""One view of every kind of result: a weighted graph with names, on the host."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxggm._inputs.labels import in_order, is_networkx, names_of, read_variables
from jaxggm._inputs.matrices import read_edges
from jaxggm._inputs.symmetry import find_asymmetry
from jaxggm._results.base import Result
from jaxggm._runtime.arguments import dense, is_sparse, validate_concrete
from jaxggm._solvers.certificate import Status

TRACED_MESSAGE = "Tables, graphs and pictures need concrete values: make them outside jit."


class Network(NamedTuple):
    """Edge weights (p, p), or (K, p, p) for K classes: zero off the graph and on the diagonal."""

    weights: np.ndarray
    names: list[Any]
    classes: list[Any] | None
    quantity: str  # what the weights are, as the heading of a column
    signed: np.ndarray  # (p, p): which weights have a direction


def read_network(result: Any, names: Any = None, classes: Any = None) -> Network:
    """The graph of a result, a networkx graph, or a symmetric matrix, dense or sparse."""
    validate_concrete(result, TRACED_MESSAGE)
    quantity = "weight"
    if isinstance(result, Result):
        weights, signed, quantity = _read_result(result), result.signed, result.quantity
        classes = result.classes if classes is None else classes
    elif is_networkx(result):
        weights, signed = _read_networkx(result)
    else:
        weights = _read_matrix(result)
        signed = np.ones(weights.shape[-2:], bool)
    names = names_of(result) if names is None else names
    names = read_labels(names, weights.shape[-1], "names", "variable")
    classes = read_labels(classes, len(weights), "classes", "class") if weights.ndim > 2 else None
    return Network(weights, names, classes, quantity, signed)


class EdgeList(NamedTuple):
    """The same, as the m edges `i < j` of the classes k. It takes no room for absent edges."""

    k: np.ndarray
    i: np.ndarray
    j: np.ndarray
    weights: np.ndarray
    signs: np.ndarray | None  # NaN where there is no direction; None if every pair has one
    names: list[Any]
    classes: list[Any] | None
    quantity: str


def read_edge_list(result: Any, names: Any = None, classes: Any = None) -> EdgeList:
    """`read_network`, which leaves a sparse graph sparse."""
    validate_concrete(result, TRACED_MESSAGE)
    held = isinstance(result, Result) and not np.ndim(result.status)
    A = result.weights if held and result.converged else result
    if not is_sparse(A) or A.ndim != 2:
        network = read_network(result, names, classes)
        stack = network.weights.reshape(-1, *network.signed.shape)
        k, i, j = np.nonzero(np.triu(stack))
        signs = np.where(network.signed[i, j], np.sign(stack[k, i, j]), np.nan)
        directed = None if network.signed.all() else signs
        return EdgeList(k, i, j, stack[k, i, j], directed, *network[1:4])
    entries = _symmetric(A.tocsr().astype(float)).tocoo()
    kept = (entries.row < entries.col) & (entries.data != 0)
    i, j, weights = entries.row[kept], entries.col[kept], entries.data[kept]
    names = read_labels(
        names_of(result) if names is None else names, A.shape[0], "names", "variable"
    )
    return EdgeList(0 * i, i, j, weights, None, names, None, result.quantity if held else "weight")


def one_graph[Graph: (Network, EdgeList)](network: Graph) -> Graph:
    """Refuse several classes, for uses that have no meaning for them."""
    if network.classes is not None:
        raise ValueError(
            f"This is a graph for each of {len(network.classes)} classes, but one graph is "
            "needed. For class k of a joint fit, pass "
            "jaxggm.as_fit(fit.precision[k], names=fit.names)."
        )
    return network


def read_labels(labels: Any, count: int, argument: str, each: str) -> list[Any]:
    """Exactly `count` labels as plain Python values; 0, 1, ... if there are none."""
    if labels is None:
        return list(range(count))
    labels = (
        labels.tolist() if hasattr(labels, "tolist") else list(getattr(labels, "columns", labels))
    )
    if len(labels) != count:
        raise ValueError(
            f"{argument} must have {count} entries, one per {each}, not {len(labels)}."
        )
    return labels


def read_groups(groups: Any, names: list[Any]) -> tuple[list[str], np.ndarray]:
    """The groups in order of first appearance, and the index of each variable's group."""
    if hasattr(groups, "iloc") and groups.ndim == 2:
        if groups.shape[1] != 1:
            raise ValueError(f"groups must have one column, not {groups.shape[1]}.")
        groups = groups.iloc[:, 0]
    if isinstance(groups, Mapping):
        groups = _label_variables(groups, names)
    groups = in_order(groups, tuple(names), "groups")
    labels = [str(group) for group in read_labels(groups, len(names), "groups", "variable")]
    distinct = list(dict.fromkeys(labels))
    return distinct, np.array([distinct.index(label) for label in labels])


def _label_variables(groups: Mapping[Any, Any], names: list[Any]) -> list[Any]:
    """Return each variable's group, from a dict of labels by name or of names by label."""
    has_lists = all(isinstance(x, Iterable) and not isinstance(x, str) for x in groups.values())
    is_by_name = all(key in names for key in groups) and all(
        isinstance(x, tuple) for x in groups.values()
    )
    if has_lists and not is_by_name:  # a tuple may be one label
        labels: dict[int, Any] = {}
        for label, members in groups.items():
            for index in read_variables(members, tuple(names), len(names), f"groups[{label!r}]"):
                if labels.setdefault(index, label) != label:
                    raise ValueError(f"groups lists {names[index]!r} in two groups.")
        return [labels.get(index, "other") for index in range(len(names))]
    if not any(name in groups for name in names):
        raise ValueError(
            "groups must map variables' names to labels, or labels to lists of names, but none of "
            f"its keys is a variable, such as {names[0]!r}."
        )
    return [groups.get(name, "other") for name in names]


def _read_result(result: Result) -> np.ndarray:
    if np.ndim(result.status):
        raise ValueError(
            f"This is a path or batch of fits, of shape {np.shape(result.status)}. Take one of "
            "them first: fits[index]."
        )
    if not result.converged:
        raise ValueError(f"The fit failed ({Status(int(result.status)).name}), so it has no graph.")
    weights = np.asarray(dense(result.weights, "The graph"), float)
    if np.isnan(weights).any():
        raise ValueError("The fit failed (its estimates are NaN), so it has no graph.")
    return np.where(dense(result.adjacency, "The graph"), weights, 0)


def _read_networkx(graph: Any) -> tuple[np.ndarray, np.ndarray]:
    """Weights have a direction if they have a `sign`, or if some of them are negative."""
    weights = np.array(read_edges(graph, "The graph"), float)
    for a, b in graph.edges():
        if graph.number_of_edges(a, b) > 1:
            raise ValueError(
                f"The graph has several edges between {a!r} and {b!r}, so their weight is "
                "ambiguous. Merge parallel edges into a networkx.Graph."
            )
    place = {node: index for index, node in enumerate(names_of(graph) or ())}
    signed = np.full(weights.shape, any(w < 0 for *_, w in graph.edges(data="weight", default=1)))
    for a, b, data in graph.edges(data=True):
        pair = [place[a], place[b]], [place[b], place[a]]
        size = data.get("weight", 1) or np.finfo(float).tiny  # an edge of weight 0 is still one
        weights[pair] = size * data.get("sign", 1) * (a != b)
        signed[pair] |= "sign" in data
    return weights, signed | (weights == 0)


def _read_matrix(matrix: Any) -> np.ndarray:
    A = np.array(read_edges(matrix, "The graph"), float)
    if A.ndim in (2, 3) and A.shape[-1] == A.shape[-2]:
        A = np.where(np.eye(A.shape[-1], dtype=bool) & np.isfinite(A), 0, A)
    return _symmetric(A)


def _symmetric(A: Any) -> Any:
    """The symmetric part of dense or sparse matrices, which must be nearly all of them."""
    if A.ndim not in (2, 3) or A.shape[-1] != A.shape[-2]:
        raise ValueError(f"Expected a fitted model or a square matrix, not shape {A.shape}.")
    values, mirrored = (A.data, A.T) if is_sparse(A) else (A, A.mT)
    if not np.isfinite(values).all():
        raise ValueError("The matrix holds NaN or infinity. If it is from a fit, that fit failed.")
    if find_asymmetry(A, abs(A).max()).sum():
        raise ValueError("The matrix of an undirected graph must be symmetric.")
    return (A + mirrored) / 2
