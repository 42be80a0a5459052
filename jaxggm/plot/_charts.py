"""Charts of a matrix, a path and a criterion."""

from typing import Any

import numpy as np

from jaxggm._report.edges import import_extra
from jaxggm._report.network import one_graph, read_groups, read_labels, read_network
from jaxggm._results.base import Result
from jaxggm._results.nodewise import Choice, NeighborhoodFit
from jaxggm._runtime.arguments import as_numbers, read_count, read_number
from jaxggm._selection.result import Selection
from jaxggm.ising import IsingFit
from jaxggm.plot._style import (
    FAINT,
    FEW,
    INK,
    MAX_LABELS,
    NEGATIVE,
    PLAIN,
    POSITIVE,
    UNSIGNED,
    Key,
    add_legend,
    axes,
    colours,
)

LAMBDA = "\N{GREEK SMALL LETTER LAMDA}"
SCORE_NAMES = {"cv": "cross-validation loss", "stars": "instability (StARS)"}
CHOICE = {"color": NEGATIVE, "marker": "o", "markersize": 9, "fillstyle": "none", "linestyle": ""}
UNSCORED = {"color": INK, "marker": "|", "linestyle": ""}
NAME_INCHES = 0.11  # the room for a name along a matrix
NEAR = 0.6  # the share of the scores that show the region of the minimum
SATURATION = 0.95  # in a large matrix, this quantile of the strengths gets the darkest colour


def matrix(
    result: Any, *, names: Any = None, groups: Any = None, vmax: float | None = None, ax: Any = None
) -> Any:
    """Draw the edge weights as a heat map, in which absent edges are white and unsigned ones grey.

    Args:
        result: Any result with a graph, a networkx graph, or a symmetric matrix.
        names: The variables' names. The default is those of the result, or else 0, 1, ...
        groups: A label for each variable, or a dict from name to label, to sort the rows by.
        vmax: The strength that gets the darkest colour.
        ax: The axes to draw on. The default is a new figure.
    """
    graph = one_graph(read_network(result, names))
    p, strengths = len(graph.names), np.abs(graph.weights[graph.weights != 0])
    distinct, member = ([], np.zeros(p)) if groups is None else read_groups(groups, graph.names)
    order = np.argsort(member, kind="stable")
    if vmax is None:
        vmax = np.quantile(strengths, 1 if p <= FEW else SATURATION) if strengths.size else 1
    vmax = float(read_number(vmax, "vmax", 0))
    side = max(float(np.clip(1.3 * np.sqrt(p), 4.5, 8)), NAME_INCHES * p * (p <= MAX_LABELS))
    ax = axes(ax, side + 1, side)
    weights, signed = (A[np.ix_(order, order)] for A in (graph.weights, graph.signed))
    image = ax.imshow(
        np.ma.masked_equal(weights * signed, 0), cmap=_signed_colours(), vmin=-vmax, vmax=vmax
    )
    if weights[~signed].any():
        # Starting below zero skips the palest greys, so that a weak edge differs from none.
        ax.imshow(
            np.ma.masked_equal(weights * ~signed, 0), cmap="Greys", vmin=-vmax / 2, vmax=1.3 * vmax
        )
        add_legend(
            ax, [("no sign", {"color": UNSIGNED, "marker": "s", "linestyle": ""})], height=0.95
        )
    extend = "both" if (strengths > vmax).any() else "neither"
    label = graph.quantity.replace("_", " ")
    ax.figure.colorbar(
        image, cax=ax.inset_axes((1.04, 0.15, 0.035, 0.7)), label=label, extend=extend
    )
    bounds = np.searchsorted(member[order], np.arange(len(distinct) + 1)) - 0.5
    for bound in bounds[1:-1]:
        ax.axhline(bound, color=FAINT, linewidth=0.6)
        ax.axvline(bound, color=FAINT, linewidth=0.6)
    if p <= MAX_LABELS:
        _name_ticks(ax, np.arange(p), [str(graph.names[j]) for j in order])
    elif distinct:
        _name_ticks(ax, (bounds[:-1] + bounds[1:]) / 2, distinct)
    return ax


def path(fits: Any, lams: Any, *, names: Any = None, highlight: int = 8, ax: Any = None) -> Any:
    """Draw each edge's weight against the penalty. Failed fits leave a gap.

    Args:
        fits: Any result with one leading axis: a Gaussian, nodewise or Ising path.
        lams: Its penalties, in the same order.
        names: The variables' names. The default is those of the result, or else 0, 1, ...
        highlight: How many edges to colour and name: those that outlast the others.
        ax: The axes to draw on. The default is a new figure.
    """
    if not isinstance(fits, Result):
        raise ValueError(f"Expected a path of fits, not a {type(fits).__name__}.")
    highlight = read_count(highlight, "highlight", 0)
    lams, shape = np.asarray(as_numbers(lams, "lams"), float), np.shape(fits.adjacency)
    if len(shape) != 3 or not lams.shape == shape[:1] == np.shape(fits.converged):
        raise ValueError(
            "Expected a path of single graphs and one lam for each, but the graphs have shape "
            f"{shape} and lams has shape {lams.shape}."
        )
    names = read_labels(fits.names if names is None else names, shape[-1], "names", "variable")
    i, j = np.nonzero(np.triu(np.asarray(fits.adjacency).any(0)))
    curves = np.asarray(fits.weights)[:, i, j]
    order = np.argsort(lams)
    lams, curves = lams[order], np.where(np.asarray(fits.converged)[:, None], curves, np.nan)[order]
    lifetime = (np.abs(curves) > 0).sum(0)
    ranked = np.lexsort((-np.nansum(np.abs(curves), 0), -lifetime))
    named, rest = ranked[:highlight], ranked[highlight:]

    ax = axes(ax, 8, 4)
    others = np.stack(np.broadcast_arrays(lams[None], curves.T[rest]), -1)
    collection = import_extra("matplotlib.collections", "plot").LineCollection
    ax.add_collection(collection(others, colors=FAINT, linewidths=0.8 if len(rest) < 200 else 0.2))
    keys = []
    for edge, colour in zip(named, colours(len(named)), strict=True):
        ax.plot(lams, curves[:, edge], color=colour, linewidth=1.8)
        note = "" if fits.signed[i[edge], j[edge]] else " (no sign)"
        keys.append((f"{names[i[edge]]} \N{EN DASH} {names[j[edge]]}{note}", {"color": colour}))
    ax.axhline(0, color=INK, linewidth=0.6)
    _penalty_axes(ax, lams, fits.quantity.replace("_", " "))
    add_legend(ax, keys)
    return ax


def criterion(selection: Any, *, ax: Any = None) -> Any:
    """Draw the scores of a selection against the penalty, and mark the choice.

    Penalties with no score are ticked along the bottom. A joint selection gets a curve over the
    first strength for each value of the second, and a nodewise or Ising fit one for each variable.
    """
    selection = selection.nodewise if isinstance(selection, IsingFit) else selection
    if isinstance(selection, NeighborhoodFit) and selection.choice is not None:
        return _nodewise_criterion(selection.choice, ax)
    if not isinstance(selection, Selection):
        raise ValueError(
            f"Expected the result of select, or of another call that chose its penalty, not "
            f"this {type(selection).__name__}."
        )
    scores, lams = np.asarray(selection.scores, float), np.asarray(selection.lams, float)
    joint = lams.ndim > scores.ndim  # its lams hold a pair of strengths for each score
    if scores.ndim != 1 + joint:
        raise ValueError(f"Expected one selection, but its scores have shape {scores.shape}.")
    ax = axes(ax, 7 if joint else 5.5, 3.8)
    index = tuple(np.ravel(selection.index))
    chosen, scores = lams[index], np.where(np.isfinite(scores), scores, np.nan)
    keys: list[Key] = []
    if joint:
        lams, lam2s = lams[:, 0, 0], lams[0, :, 1]
        shades = import_extra("matplotlib", "plot").colormaps["viridis"]
        palette = list(shades(np.linspace(0, 0.9, len(lam2s))))
        for lam2, colour in zip(lam2s, palette, strict=True):
            keys.append((f"{LAMBDA}\N{SUBSCRIPT TWO} = {lam2:.3g}", {"color": colour}))
    else:
        palette = [POSITIVE]
    # Each lam once, since a traced search fills its fixed length by repeating the last.
    curves, order = scores.reshape(len(lams), -1), np.unique(lams, return_index=True)[1]
    for curve, colour in zip(curves[order].T, palette, strict=True):
        ax.plot(lams[order], curve, "o-", color=colour, markersize=3, linewidth=1.2)
    ax.plot(lams[index[0]], scores[index], **CHOICE)
    keys.append(("chosen: " + ", ".join(f"{lam:.3g}" for lam in chosen.ravel()), CHOICE))
    unscored = lams[order][np.isnan(curves[order]).any(1)]
    if unscored.size:
        ax.plot(unscored, 0 * unscored + 0.02, transform=ax.get_xaxis_transform(), **UNSCORED)
        keys.append(("no score", UNSCORED))
    _penalty_axes(ax, lams, SCORE_NAMES.get(selection.criterion, selection.criterion.upper()))
    if selection.criterion != "stars":
        _zoom(ax, curves[order])
    if joint:
        ax.set_xlabel(f"penalty {LAMBDA}\N{SUBSCRIPT ONE}")
    add_legend(ax, keys, outside=joint)
    return ax


def _nodewise_criterion(choice: Choice, ax: Any) -> Any:
    scores, lams = np.array(choice.scores, float), np.asarray(choice.lams, float)
    if scores.ndim != 2:
        raise ValueError(f"Expected one fit, but its scores have shape {scores.shape}.")
    scores[~np.isfinite(scores)] = np.nan
    chosen = np.asarray(choice.index), np.arange(scores.shape[1])
    label = SCORE_NAMES.get(choice.criterion, choice.criterion.upper())
    if choice.criterion != "stars":  # each regression has a level of its own
        scores, label = scores - scores[chosen], f"{label}, above that of the choice"
    ax = axes(ax, 5.5, 3.8)
    ax.plot(lams, scores, color=POSITIVE, linewidth=1, alpha=0.6)
    ax.plot(lams[chosen], scores[chosen], **CHOICE)
    _penalty_axes(ax, lams[np.isfinite(lams)], label)
    if choice.criterion != "stars":
        _zoom(ax, scores)
    add_legend(ax, [("one variable", {"color": POSITIVE}), ("chosen", CHOICE)], outside=False)
    return ax


def _zoom(ax: Any, scores: np.ndarray) -> None:
    """Leave off the top of the picture those scores that would flatten the minimum."""
    scores = np.unique(scores[np.isfinite(scores)])
    rise = np.quantile(scores, NEAR) - scores[0] if len(scores) > 4 else np.inf
    if 3 * rise < np.ptp(scores):
        ax.set_ylim(scores[0] - 0.08 * rise, scores[0] + 1.5 * rise)
        ax.ticklabel_format(axis="y", useOffset=False)


def _penalty_axes(ax: Any, lams: np.ndarray, ylabel: str) -> None:
    ticker = import_extra("matplotlib.ticker", "plot")
    positive = lams[lams > 0]
    if positive.size == lams.size:
        ax.set_xscale("log")
        decades = np.log10(positive.max() / positive.min())
        if 0.5 < decades < 3:  # powers of ten alone would leave such an axis almost bare
            ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
            ax.xaxis.set_minor_formatter(ticker.NullFormatter())
            ax.xaxis.set_major_formatter("{x:g}")
    elif positive.size:
        ax.set_xscale("symlog", linthresh=positive.min())
    ax.set(xlabel=f"penalty {LAMBDA}", ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)


def _signed_colours() -> Any:
    """Red to blue, skipping the palest shades so that a weak edge differs from none."""
    matplotlib = import_extra("matplotlib", "plot")
    shades = matplotlib.colormaps["RdBu"](np.r_[0:0.43:128j, 0.59:1:128j])
    return matplotlib.colors.ListedColormap(shades).with_extremes(bad="white")


def _name_ticks(ax: Any, places: np.ndarray, labels: list[str]) -> None:
    style = {"fontsize": np.clip(50 / np.sqrt(len(labels)), 6, 9), **PLAIN}
    slanted = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"}
    slanted = slanted if len(labels) <= FEW else {"rotation": 90}
    ax.set_xticks(places, labels, **style, **(slanted if max(map(len, labels)) > 2 else {}))
    ax.set_yticks(places, labels, **style)
    ax.tick_params(length=0)
