"""Drawings of graphs."""

from typing import Any

import numpy as np

from jaxggm._report.comparison import compare
from jaxggm._report.edges import import_extra
from jaxggm._report.network import one_graph, read_network
from jaxggm._runtime.arguments import read_number
from jaxggm.plot._layout import route
from jaxggm.plot._nodes import draw_nodes
from jaxggm.plot._style import FAINT, INK, NEGATIVE, POSITIVE, UNSIGNED, Key, add_legend, colours

FEW_EDGES = 60  # beyond this, lines thin and fade as their number grows
SIGNS = {"solid": "positive", "dashed": "negative", "dotted": "both signs"}
MAX_CLASS_COLOURS = 6  # more colours of line cannot be told apart


def network(
    result: Any,
    *,
    names: Any = None,
    groups: Any = None,
    pos: Any = None,
    labels: bool | None = None,
    vmax: float | None = None,
    minimum: float = 0.0,
    sizes: Any = None,
    rings: Any = None,
    ax: Any = None,
) -> Any:
    """Draw a graph: positive edges blue, negative red, unsigned grey, and wider the stronger.

    Args:
        result: Any result with a graph, a networkx graph, or a symmetric matrix.
        names: The variables' names. The default is those of the result, or else 0, 1, ...
        groups: A label for each variable, or a dict from name to label, to colour the nodes by.
        pos: Positions (p, 2) as from `layout`, or a dict or table from name to position.
        labels: Whether to write the names. The default is yes for up to 150 variables.
        vmax: The strength that gets the widest line. Fix it to compare pictures.
        minimum: Weaker edges than this are not drawn. The layout still uses them.
        sizes: A non-negative number for each variable, such as its strength, to set its area.
        rings: A share for each variable, such as its `graphs.predictability`, to draw around it.
        ax: The axes to draw on. The default is a new figure.
    """
    graph = one_graph(read_network(result, names))
    minimum = float(read_number(minimum, "minimum", 0, ends=True))
    ax, xy, keys = draw_nodes(ax, graph.weights, graph.names, groups, pos, labels, sizes, rings)
    i, j = np.nonzero(np.triu(graph.weights) * (np.abs(graph.weights) >= minimum))
    weights, signed = graph.weights[i, j], graph.signed[i, j]
    colour = np.where(signed, np.where(weights > 0, POSITIVE, NEGATIVE), UNSIGNED)
    widths = _draw_edges(ax, route(xy, i, j), weights, colour, vmax)
    if signed.any() and (colour != POSITIVE).any():
        keys += [("positive", {"color": POSITIVE}), ("negative", {"color": NEGATIVE})]
    if not signed.all():
        keys.append(("no sign", {"color": UNSIGNED}))
    add_legend(ax, keys + widths)
    return ax


def differences(
    result: Any,
    *,
    names: Any = None,
    classes: Any = None,
    groups: Any = None,
    pos: Any = None,
    labels: bool | None = None,
    ax: Any = None,
) -> Any:
    """Draw a joint fit: edges that all classes share in greys, and the others in colour.

    A shared edge is light if its precision entries are fused and dark if they differ. Widths grow
    with the largest strength in any class. A negative edge is dashed, and one with both signs is
    dotted. `classes` names the classes; see `network` for the rest.
    """
    found = compare(result, names, classes)
    graph, present = found.network, found.weights != 0
    ax, xy, keys = draw_nodes(ax, graph.weights, graph.names, groups, pos, labels)
    kinds = [
        ("shared, equal", FAINT, found.shared & (found.gap == 0)),
        ("shared, unequal", "#5f666d", found.shared & (found.gap > 0)),
    ]
    some = ~found.shared
    named = graph.classes if graph.classes and len(graph.classes) <= MAX_CLASS_COLOURS else []
    *own, other = colours(len(named) + 1)
    for label, colour, has in zip(named, own, present, strict=False):
        alone = some & has & (present.sum(0) == 1)
        kinds.append((f"only {label}", colour, alone))
        some = some & ~alone
    kinds.append(("some classes", other, some))
    colour_of = np.empty(len(some), object)
    for label, colour, chosen in kinds:
        colour_of[chosen] = colour
        if chosen.any():
            keys.append((f"{label} ({chosen.sum()})", {"color": colour, "linewidth": 2}))
    strength = np.sqrt(np.abs(found.weights).max(0))  # the edges that differ are often weak
    positive, negative = (found.weights > 0).any(0), (found.weights < 0).any(0)
    dashes = np.where(negative, np.where(positive, "dotted", "dashed"), "solid")
    _draw_edges(ax, route(xy, found.i, found.j), strength, colour_of, None, 0.8, dashes)
    if negative.any():
        keys += [(SIGNS[d], {"color": INK, "linestyle": d}) for d in SIGNS if d in dashes]
    add_legend(ax, keys)
    return ax


def _draw_edges(
    ax: Any,
    curves: np.ndarray,
    weights: np.ndarray,
    colour: np.ndarray,
    vmax: float | None,
    faintest: float = 0.3,
    dashes: np.ndarray | None = None,
) -> list[Key]:
    """Draw the edges, and return a key to their widths."""
    vmax = None if vmax is None else float(read_number(vmax, "vmax", 0))
    if not weights.size:
        return []
    order = np.argsort(np.abs(weights))  # the strongest on top
    widest = vmax or float(np.abs(weights).max())
    thinning = min(1, FEW_EDGES / len(weights)) ** 0.2
    faintest *= thinning

    def style(size: Any) -> dict[str, Any]:
        share = np.minimum(size / widest, 1)
        return {
            "linewidth": thinning * (0.6 + 4 * share),
            "alpha": faintest + (0.95 - faintest) * share,
        }

    lines = import_extra("matplotlib.collections", "plot").LineCollection(
        curves[order],
        colors=colour[order].tolist(),
        linestyles="solid" if dashes is None else dashes[order].tolist(),
        **style(np.abs(weights[order])),
    )
    ax.add_collection(lines)
    marks = import_extra("matplotlib.ticker", "plot").MaxNLocator(5, steps=[1, 2, 5, 10])
    sizes = [size for size in marks.tick_values(0, widest) if 0 < size <= widest]
    return [(f"{size:g}", {"color": INK, **style(size)}) for size in sizes]
