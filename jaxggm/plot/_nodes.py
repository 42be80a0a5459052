"""The nodes of a drawing: their places, colours, sizes, rings and names."""

from typing import Any

import numpy as np

from jaxggm._inputs.labels import in_order, matching, row_labels
from jaxggm._report.edges import import_extra
from jaxggm._report.network import read_groups
from jaxggm._runtime.arguments import as_numbers
from jaxggm.plot._labels import write_inside, write_outside
from jaxggm.plot._layout import layout
from jaxggm.plot._style import INK, MAX_LABELS, Key, axes, colours

NODE_COLOUR = "#eef1f4"
SHORT_NAME = 3  # characters that fit inside a node
TINT = 0.55  # of a group's colour, pale enough to write on
LEGEND_CHARACTERS, INCHES_PER_CHARACTER = 18, 0.11  # room for a legend, its markers included
RING, RING_TRACK, RING_WIDTH = "#00795c", "#dde1e5", 3.5
LARGEST_AREA = 2.5  # times the usual one


def draw_nodes(
    ax: Any,
    weights: np.ndarray,
    names: list[Any],
    groups: Any,
    pos: Any,
    labels: bool | None,
    sizes: Any = None,
    rings: Any = None,
) -> tuple[Any, np.ndarray, list[Key]]:
    """Set up the axes and draw the nodes. Returns the positions and the groups' legend too."""
    p, keys = len(names), []
    sizes, rings = _per_node(sizes, names, "sizes"), _per_node(rings, names, "rings")
    labels = p <= MAX_LABELS if labels is None else labels
    inside = labels and p <= MAX_LABELS and max(len(str(name)) for name in names) <= SHORT_NAME
    fill: Any = NODE_COLOUR
    if groups is not None:
        distinct, groups = read_groups(groups, names)
        palette = import_extra("matplotlib.colors", "plot").to_rgba_array(colours(len(distinct)))
        palette = 1 - (1 - palette) * (TINT if inside else 1)
        fill = [palette[k] for k in groups]
        style = {"marker": "o", "linestyle": "", "markersize": 8}
        keys = [(g, {"color": c, **style}) for g, c in zip(distinct, palette, strict=True)]
    xy = layout(weights, groups=groups) if pos is None else _read_positions(pos, names)
    side = float(np.clip(1.3 * np.sqrt(p), 4.5, 13 if labels else 8.5))
    legend = max([LEGEND_CHARACTERS, *(len(label) for label, _ in keys)]) * INCHES_PER_CHARACTER
    ax = axes(ax, side + legend, side)
    usual = np.clip(16.5 * max(side, 8.5) / np.sqrt(p), 2, 24 if inside else 11)
    diameter, outline = np.full(p, usual), min(0.8, usual / 15)
    if sizes is not None:
        if (sizes < 0).any():
            raise ValueError("sizes must not be negative: take absolute values, or shift them.")
        least = 0.65 if inside else 0.15  # of the usual area, so that no node is lost
        diameter *= np.sqrt(least + (LARGEST_AREA - least) * sizes / (sizes.max() or 1))
    if rings is not None:
        _draw_rings(ax, xy, diameter, rings)
        keys.append(("ring: share explained", {"color": RING, "linewidth": RING_WIDTH}))
    nodes = ax.scatter(*xy.T, diameter**2, fc=fill, ec=INK, linewidths=outline, zorder=3)
    nodes.set_clip_on(False)
    if inside:
        write_inside(ax, xy, names)
    elif labels:
        write_outside(ax, xy, names, weights, diameter / 2 + RING_WIDTH * (rings is not None))
    ax.margins(0.06 if inside or not labels else 0.15)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    return ax, xy, keys


def _draw_rings(ax: Any, xy: np.ndarray, diameter: np.ndarray, shares: np.ndarray) -> None:
    """Wedges behind the nodes, clockwise from the top. A negative share draws none."""
    if (shares > 1).any():
        raise ValueError(f"rings must be shares of at most 1, not {shares.max():g}.")
    wedge = import_extra("matplotlib.path", "plot").Path.wedge
    area, behind = (
        (diameter + 2 * RING_WIDTH) ** 2,
        {"linewidths": 0, "clip_on": False, "zorder": 2.5},
    )
    ax.scatter(*xy.T, area, fc=RING_TRACK, **behind)
    arcs = ax.scatter(*xy.T, area / 4, fc=RING, **behind)  # a marker's radius is a half
    arcs.set_paths([wedge(90 - 360 * max(share, 1e-9), 90) for share in shares])


def _per_node(values: Any, names: list[Any], argument: str) -> np.ndarray | None:
    if values is None:
        return None
    values = [values.get(name) for name in names] if isinstance(values, dict) else values
    values = np.asarray(as_numbers(in_order(values, tuple(names), argument), argument), float)
    if values.shape != (len(names),) or not np.isfinite(values).all():
        raise ValueError(f"{argument} must have a finite number for each of {len(names)} nodes.")
    return values


def _read_positions(pos: Any, names: list[Any]) -> np.ndarray:
    if isinstance(pos, dict):
        absent = [name for name in names if name not in pos]
        if absent:
            raise ValueError(f"pos has no position for {absent[0]!r}.")
        pos = [pos[name] for name in names]
    order = matching(row_labels(pos), tuple(names), "pos")
    xy = np.asarray(
        as_numbers(pos.tolist() if row_labels(pos) and pos.ndim == 1 else pos, "pos"), float
    )
    if xy.shape != (len(names), 2) or not np.isfinite(xy).all():
        raise ValueError(
            f"pos must be finite, of shape ({len(names)}, 2); its shape is {xy.shape}."
        )
    return xy if order is None else xy[order]
