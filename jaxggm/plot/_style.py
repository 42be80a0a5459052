"""What the pictures have in common: colours, axes and legends."""

from typing import Any

import numpy as np

from jaxggm._report.edges import import_extra

POSITIVE, NEGATIVE = "#2166ac", "#c6302c"  # the ends of the RdBu map; safe for colour blindness
INK, FAINT, UNSIGNED = "#2b2b2b", "#b9bec4", "#6f6f6f"
# Okabe and Ito's colours for colour-blind readers, then four of Paul Tol's.
PALETTE = (
    *("#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#0072b2", "#555555"),
    *("#882255", "#999933", "#332288", "#aaddcc"),
)
MAX_LABELS = 150  # more names than this would overlap
FEW = 50  # variables, among which single edges and entries can be told apart
PLAIN = {"parse_math": False, "usetex": False}  # a name with dollar signs is not a formula

Key = tuple[str, dict[str, Any]]  # an entry of a legend: its label and the style of its line


def axes(ax: Any, width: float, height: float) -> Any:
    """The user's axes, or those of a new figure of this size in inches."""
    if ax is not None:
        return ax
    pyplot = import_extra("matplotlib.pyplot", "plot")
    return pyplot.subplots(figsize=(width, height), layout="compressed")[1]


def colours(count: int) -> list[Any]:
    """As many distinct colours."""
    if count <= len(PALETTE):
        return list(PALETTE[:count])
    return list(import_extra("matplotlib", "plot").colormaps["turbo"](np.linspace(0, 1, count)))


def add_legend(ax: Any, keys: list[Key], outside: bool = True, height: float = 0.5) -> None:
    """A legend, to the right of the axes at this height, or in their emptiest part."""
    if not keys:
        return
    line = import_extra("matplotlib.lines", "plot").Line2D
    options = {"loc": "center left", "bbox_to_anchor": (1.03, height)} if outside else {}
    handles = [line([], [], **style) for _, style in keys]
    legend = ax.legend(handles, ["label"] * len(keys), frameon=False, fontsize=9, **options)
    # Set afterwards, because matplotlib may drop a label that starts with an underscore.
    for text, (label, _) in zip(legend.get_texts(), keys, strict=True):
        text.set(text=label, **PLAIN)
