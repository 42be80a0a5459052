"""Where to draw the nodes and the edges."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from jaxggm._report.edges import import_extra
from jaxggm._report.network import read_groups, read_network

SMALL = 60  # up to this many nodes single edges can be followed; beyond it, only clusters
GROUP_PULL = 0.5  # the attraction of a node to its whole group, against 1 for all of its edges
GROUP_SHRINK = 0.6  # in a small graph, the factor on distances within a group
ITERATIONS = 200  # networkx's default of 50 leaves large graphs tangled
SMALL_EVENNESS, LARGE_EVENNESS = 0.4, 0.85  # how far nodes move towards an even spread
CLEARANCE = 0.05  # of the picture's width: an edge this close to a node seems to end there
CURVE_POINTS = 17  # enough for a gentle arc to look smooth
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


def layout(result: Any, *, groups: Any = None, seed: int = 0) -> np.ndarray:
    """Positions (p, 2) in the unit disc, with strongly joined nodes close together.

    Pass them as `pos=` to draw several graphs alike. A joint fit gets one layout for all classes.

    Args:
        result: Any result with a graph, a networkx graph, or a symmetric matrix.
        groups: A label for each variable. The members of a group are drawn towards each other.
        seed: Another seed gives another arrangement.
    """
    network = read_network(result)
    p = len(network.names)
    if p == 1:
        return np.zeros((1, 2))
    networkx = import_extra("networkx", "plot")
    strength = np.abs(network.weights).reshape(-1, p, p).mean(0)
    member = np.arange(p) if groups is None else read_groups(groups, network.names)[1]
    fellows = np.equal.outer(member, member) & ~np.eye(p, dtype=bool)
    graph = networkx.from_numpy_array(_balanced(strength) + GROUP_PULL * _balanced(1.0 * fellows))
    pos = networkx.spring_layout(graph, iterations=ITERATIONS, seed=seed)
    if p <= SMALL:
        pos = networkx.kamada_kawai_layout(graph, dist=_distances(strength, fellows), pos=pos)
    xy = np.array([pos[node] for node in range(p)])
    return _spread(xy, SMALL_EVENNESS if p <= SMALL else LARGE_EVENNESS)


def route(xy: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """A line of points for each edge (i, j). In a small graph it bends round a node in its way."""
    if len(xy) > SMALL:
        return np.stack([xy[i], xy[j]], 1)
    z, t = xy[:, 0] + 1j * xy[:, 1], np.linspace(0, 1, CURVE_POINTS)
    start, step = z[i, None], (z[j] - z[i])[:, None]
    heading, room = np.exp(1j * np.angle(step)), CLEARANCE * np.ptp(xy, axis=0).max()
    seen = (z - start) / heading  # each node in the frame of each edge: along it, and across
    between = (room / 2 < seen.real) & (seen.real < np.abs(step) - room / 2)
    across = np.where(between, seen.imag, np.inf)
    nearest = np.take_along_axis(across, np.abs(across).argmin(1, keepdims=True), 1)
    bend = -np.copysign(np.maximum(room - np.abs(nearest), 0), nearest)
    curves = start + step * t + 1j * heading * bend * 4 * t * (1 - t)
    return np.stack([curves.real, curves.imag], -1)


def _balanced(A: np.ndarray) -> np.ndarray:
    """A scaled so that rows sum to about 1, which stops hubs from collapsing the picture."""
    root = np.sqrt(np.where(A.any(1), A.sum(1), 1))
    return A / np.outer(root, root)


def _distances(strength: np.ndarray, fellows: np.ndarray) -> dict[int, dict[int, float]]:
    """Path lengths, with edges of length 1 (the strongest) to 2 and components just apart."""
    D = shortest_path(np.where(strength > 0, 2 - strength / (strength.max() or 1), 0))
    D[np.isinf(D)] = 2 + D[np.isfinite(D)].max() / 2
    D[fellows] *= GROUP_SHRINK
    return {i: dict(enumerate(row)) for i, row in enumerate(D)}


def _spread(xy: np.ndarray, evenness: float) -> np.ndarray:
    """Move each node towards its own seed of a sunflower, so that no node hides another."""
    k = np.arange(len(xy))
    radius, angle = np.sqrt((k + 0.5) / len(xy)), k * GOLDEN_ANGLE
    seeds = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    xy = _in_unit_disc(xy)
    _, nearest = linear_sum_assignment(cdist(xy, seeds, "sqeuclidean"))
    return _in_unit_disc(evenness * seeds[nearest] + (1 - evenness) * xy)


def _in_unit_disc(xy: np.ndarray) -> np.ndarray:
    xy = xy - xy.mean(0)
    return xy / np.linalg.norm(xy, axis=1).max()
