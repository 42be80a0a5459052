"""Writing names on a network."""

import re
from typing import Any

import numpy as np

from jaxggm._report.edges import import_extra
from jaxggm.plot._style import FEW, PLAIN

WRAP = 14  # characters in a line of a long name
CHARACTER, LINE = 0.02, 0.08  # the room that text takes, as fractions of a small picture's width


def write_inside(ax: Any, xy: np.ndarray, names: list[Any]) -> None:
    """Write each name on its node."""
    for name, point in zip(names, xy, strict=True):
        ax.text(*point, str(name), va="center_baseline", **_style(len(names)))


def write_outside(
    ax: Any, xy: np.ndarray, names: list[Any], weights: np.ndarray, radius: np.ndarray
) -> None:
    """Write each name above or below its node, whose radius is in points."""
    halo = import_extra("matplotlib.patheffects", "plot").withStroke(linewidth=2.5, foreground="w")
    style = {"textcoords": "offset points", "path_effects": [halo], **_style(len(names))}
    lines = [_wrap(str(name)) for name in names]
    widths = np.array([max(map(len, text)) for text in lines])
    sides = _sides(xy, weights, widths)
    for text, point, gap, side in zip(lines, xy, radius + 1, sides, strict=True):
        align = "bottom" if side > 0 else "top"
        ax.annotate("\n".join(text), point, (0, side * gap), va=align, **style)


def _style(count: int) -> dict[str, Any]:
    return {"ha": "center", "fontsize": np.clip(44 / np.sqrt(count), 6.5, 9), "zorder": 4, **PLAIN}


def _wrap(name: str) -> list[str]:
    lines = [""]
    for word in re.split(r"(?<=[ _/])", name):
        if lines[-1] and len(lines[-1] + word.rstrip()) > WRAP:
            lines.append("")
        lines[-1] += word
    return [line.rstrip() for line in lines]


def _sides(xy: np.ndarray, weights: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """1 for above and -1 for below: away from a node's edges, unless another name is there."""
    dx, dy = (xy[None] - xy[:, None]).transpose(2, 0, 1)
    strength = np.abs(weights).reshape(-1, len(xy), len(xy)).max(0)
    sides = np.where((strength * np.sin(np.arctan2(dy, dx)) ** 3).sum(1) < 0, 1, -1)
    size = np.ptp(xy, axis=0).max() * min(1, (FEW / 2 / len(xy)) ** 0.5)  # large pictures have room
    abreast = np.abs(dx) < CHARACTER * size * np.add.outer(widths, widths) / 2
    np.fill_diagonal(abreast, False)
    for node, side in enumerate(sides):
        clashes = [
            (abreast[node] & (np.abs(dy[node] / (LINE * size or 1) + (sides - s) / 2) < 1)).sum()
            for s in (side, -side)
        ]
        sides[node] = side if clashes[0] <= clashes[1] else -side
    return sides
