"""Charts of centralities, and of how far to trust them and the edges."""

from typing import Any

import numpy as np

from jaxggm._report.centrality import MEASURES
from jaxggm._report.centrality import centrality as centrality_table
from jaxggm._runtime.arguments import read_count, require_choice
from jaxggm.inference import Bootstrap, Stability
from jaxggm.inference._stability import CORRELATION
from jaxggm.plot._style import FAINT, INK, NEGATIVE, PLAIN, POSITIVE, add_legend, axes, colours

ROW_INCHES = 0.17
BAND = {"color": FAINT, "linewidth": 4, "solid_capstyle": "butt"}
DOT = {"marker": "o", "markersize": 4, "linestyle": ""}


def intervals(result: Bootstrap, *, most: int = 60, names: Any = None, ax: Any = None) -> Any:
    """Draw the bootstrap interval of each edge of the estimate, or of the `most` strongest."""
    if not isinstance(result, Bootstrap):
        raise ValueError(f"Expected the result of bootstrap, not this {type(result).__name__}.")
    table = result.table(names=names)
    edges = table[table[result.quantity] != 0]
    table = (edges if len(edges) else table).head(read_count(most, "most"))
    table = table.sort_values(result.quantity)
    labels = [f"{a} \N{EN DASH} {b}" for a, b in zip(table.source, table.target, strict=True)]
    ax, estimate, rows = (
        _rows(ax, labels, 6.5),
        table[result.quantity].to_numpy(),
        range(len(table)),
    )
    ax.hlines(rows, table.lower, table.upper, FAINT, linewidth=4)
    ax.plot(table["mean"], rows, "|", color=INK)
    ax.scatter(estimate, rows, 16, np.where(estimate < 0, NEGATIVE, POSITIVE), zorder=3)
    ax.axvline(0, color=INK, linewidth=0.6)
    shown = f" (the strongest {len(table)} of {len(edges)} edges)" * (len(table) < len(edges))
    ax.set_xlabel(result.quantity.replace("_", " ") + shown)
    mean = {"color": INK, "marker": "|", "linestyle": ""}
    keys: Any = [("estimate", {"color": POSITIVE, **DOT}), ("mean of resamples", mean)]
    add_legend(ax, [*keys, (f"{100 * result.level:g}% interval", BAND)], outside=False)
    return ax


def centrality(
    result: Any, measure: str = "strength", *, groups: Any = None, names: Any = None, ax: Any = None
) -> Any:
    """Draw a column of `graphs.centrality`, with its intervals if the result is a bootstrap."""
    require_choice("measure", measure, MEASURES)
    table = centrality_table(result, groups, measures=measure, names=names)
    order = np.argsort(table[measure].fillna(-np.inf).to_numpy(), kind="stable")
    ax = _rows(ax, [str(name) for name in table.index[order]], 4.5)
    ax.plot(table[measure].iloc[order], range(len(order)), color=POSITIVE, zorder=3, **DOT)
    if isinstance(result, Bootstrap):
        limits = result.centrality(measure, groups=groups, names=names).iloc[order]
        ax.hlines(range(len(order)), limits.lower, limits.upper, FAINT, linewidth=4)
        add_legend(ax, [(f"{100 * result.level:g}% interval", BAND)], outside=False)
    ax.axvline(0, color=INK, linewidth=0.6)
    ax.set_xlabel(measure.replace("_", " "))
    return ax


def stability(*results: Stability, ax: Any = None) -> Any:
    """Draw the mean and 95% of the correlations against the rows dropped, for each result."""
    if not results or not all(isinstance(result, Stability) for result in results):
        raise ValueError("Expected one or more results of inference.stability.")
    ax, keys = axes(ax, 5.5, 3.8), []
    for result, colour in zip(results, [POSITIVE, *colours(len(results) - 1)], strict=True):
        table, name = result.table(), result.statistic.replace("_", " ")
        ax.fill_between(
            table.dropped, table.lower, table.upper, color=colour, alpha=0.2, linewidth=0
        )
        ax.plot(table.dropped, table["mean"], "o-", color=colour, markersize=3)
        keys.append((f"{name}: CS = {result.cs:.2f}", {"color": colour}))
    ax.axhline(CORRELATION, color=INK, linewidth=0.6, linestyle="--")
    ax.set(xlabel="rows dropped", ylabel="correlation with all rows")
    ax.set_ylim(min(ax.get_ylim()[0], 0), 1.02)
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.spines[["top", "right"]].set_visible(False)
    add_legend(ax, keys, outside=False)
    return ax


def _rows(ax: Any, labels: list[str], width: float) -> Any:
    """Axes with a named row for each label, the first at the bottom."""
    ax = axes(ax, width, float(np.clip(1 + ROW_INCHES * len(labels), 2.5, 40)))
    ax.set_yticks(range(len(labels)), labels, fontsize=8, **PLAIN)
    ax.set_ylim(-0.8, len(labels) - 0.2)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    return ax
