"""Searching for a graph one edge at a time."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from scipy.special import chdtrc, chdtri

from jaxggm._estimators.glasso import known_graph
from jaxggm._inputs.evidence import Evidence
from jaxggm._inputs.sample import Sample, read_sample
from jaxggm._linalg.factorizations import cholesky, eigh, lower_inverse
from jaxggm._linalg.products import inner, matmul
from jaxggm._report.edges import import_extra
from jaxggm._report.network import read_labels
from jaxggm._results.base import FitWrapper, describe_criterion, format_summary
from jaxggm._results.fit import Fit, in_units
from jaxggm._runtime.arguments import read_count, read_number, require_choice, validate_eager
from jaxggm._runtime.batching import batch_map, pad_indices
from jaxggm._runtime.device import compute_batch_size, run_on_input_device
from jaxggm._runtime.progress import ProgressBar
from jaxggm._runtime.trees import STATIC, pytree
from jaxggm._selection.criteria import INFORMATION_CRITERIA, read_criterion

if TYPE_CHECKING:
    import pandas as pd

SHORTLIST = 64  # every pair of up to 11 variables, and one batch on a CPU
MOVES_PER_PAIR = 4  # only a bound: searches seldom toggle a pair more than twice


class Move(NamedTuple):
    """One step of a search, with the likelihood-ratio test of its edge."""

    action: str  # "add" or "drop"
    source: int
    target: int
    deviance: float  # twice the log-likelihood with the edge, less that without it
    p_value: float  # on one degree of freedom, with no allowance for the search
    score: float  # after the move


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class Stepwise(FitWrapper):
    """Where a search ended. It stands for its `fit`.

    Attributes:
        fit: The maximum-likelihood fit of the graph, in the data's units.
        score: `n (tr(S T) - log det T)` plus the cost of the edges.
        moves: The steps taken, in order.
        finished: Whether no move lowers the score; false if `max_moves` ended the search.
        num_failed: How many candidates were passed over because they had no fit.
        settings: The names and descriptions of the search's options, which `print` shows.
    """

    fit: Fit
    score: float
    moves: tuple[Move, ...] = field(metadata=STATIC)
    finished: bool = field(metadata=STATIC)
    num_failed: int = field(metadata=STATIC)
    settings: tuple[tuple[str, str], ...] = field(metadata=STATIC)

    def table(self, *, names: Any = None) -> "pd.DataFrame":
        """The moves as a pandas table, with the variables' names."""
        names = self.names if names is None else names
        names = read_labels(names, len(self.fit.precision), "names", "variable")
        rows = [m._replace(source=names[m.source], target=names[m.target]) for m in self.moves]
        return import_extra("pandas", "pandas").DataFrame(rows, columns=Move._fields)

    def _describe(self) -> str:
        if np.ndim(self.status):
            return super()._describe()
        title = f"Stepwise: {self.fit.num_edges} edges after {len(self.moves)} moves"
        title += "" if self.finished else ", stopped by max_moves"
        details = {"score": f"{self.score:.2f}", "candidates": f"{self.num_failed} had no fit"}
        return format_summary(title, dict(self.settings) | details, self.data_spec)


@run_on_input_device
def stepwise(
    X: Any = None,
    *,
    S: Any = None,
    n: Any = None,
    criterion: str = "bic",
    gamma: float = 0.5,
    alpha: float = 0.05,
    direction: str = "both",
    start: Any = None,
    zeros: Any = None,
    correlation: str = "pearson",
    missing: str = "raise",
    serial: bool | None = None,
    effective_n: bool = True,
    shortlist: int | None = SHORTLIST,
    max_moves: int | None = None,
    progress: bool = False,
) -> Stepwise:
    """Add or drop the edge that most lowers the score, until no single change lowers it.

    Each candidate is scored by its own maximum-likelihood fit, and they are fitted in batches.

    Args:
        X: Data of shape (n, p). Or give a covariance or correlation matrix `S`, and `n`.
        criterion: "aic", "bic", "ebic" (with `gamma`), or "test", which adds an edge whose
            likelihood-ratio test has a p-value under `alpha`, and drops one whose test has not.
        direction: "both", "forward" (only add) or "backward" (only drop).
        start: The first adjacency matrix: by default empty, or complete for "backward".
        zeros: A mask of pairs that are never edges.
        correlation: As in `select`, like `missing`, `serial` and `effective_n`.
        shortlist: How many candidates to fit at a time, most promising first. The search moves on
            as soon as one such batch has an improvement. None fits them all before each move.
        max_moves: The most moves to make.
        progress: Show a count of the moves.

    >>> S = [[1.0, 0.6, 0.36], [0.6, 1.0, 0.6], [0.36, 0.6, 1.0]]
    >>> stepwise(S=S, n=100).adjacency.astype(int).tolist()
    [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    """
    require_choice("direction", direction, ("both", "forward", "backward"))
    shortlist = None if shortlist is None else read_count(shortlist, "shortlist")
    max_moves = None if max_moves is None else read_count(max_moves, "max_moves")
    reading: Any = {"correlation": correlation, "missing": missing, "serial": serial}
    sample = read_sample(X, S, n, start, zeros, effective_n=effective_n, **reading).independent()
    validate_eager("stepwise", sample.R, sample.n, start, zeros)
    R, p = sample.R, len(sample.R)
    cost, allowed = _edge_cost(criterion, sample, gamma, alpha), ~np.eye(p, dtype=bool)
    if zeros is not None:
        allowed &= ~sample.matrix.graph(zeros, "zeros")
    first = direction == "backward" if start is None else sample.matrix.graph(start, "start")
    graph = allowed & np.asarray(first)
    limit = max_moves or MOVES_PER_PAIR * p * (p - 1) // 2

    fit, failed, movable = known_graph(R, graph), 0, np.triu(allowed)
    moves: list[Move] = []
    with ProgressBar(unit="move", disable=not progress) as bar:
        while True:
            pairs = np.argwhere(
                movable & {"both": True, "forward": ~graph, "backward": graph}[direction]
            )
            pair, deviance, inflation, unfitted = _best_move(
                sample, fit, graph, pairs, cost, shortlist or p * p
            )
            failed += unfitted
            if pair is None or len(moves) == limit:
                break
            (i, j), toggled = pair, graph.copy()
            toggled[i, j] = toggled[j, i] = not graph[i, j]
            moved = known_graph(R, toggled, init=fit, strict=False)
            # On the brink of not existing, a batch and an eager fit can differ.
            if not moved.converged:
                movable[i, j], failed = False, failed + 1
                continue
            fit, graph, movable = moved, toggled, np.triu(allowed)
            # Undoing cannot help, but at a tie rounding could make it seem to.
            movable[i, j] = False
            action = "add" if graph[i, j] else "drop"
            score = _score(sample, fit, graph, cost)
            moves.append(
                Move(action, i, j, deviance, float(chdtrc(1, deviance / inflation)), score)
            )
            bar.update()
    score = _score(sample, fit, graph, cost)
    fit = sample.label(in_units(fit, sample.sd))
    method = f"tests at {alpha:g}" if criterion == "test" else describe_criterion(criterion, gamma)
    given = [name for name, value in (("start", start), ("zeros", zeros)) if value is not None]
    settings = {"method": method, "direction": direction} | dict.fromkeys(given, "as given")
    return Stepwise(fit, score, tuple(moves), pair is None, failed, tuple(settings.items()))


def _edge_cost(criterion: str, sample: Sample, gamma: float, alpha: float) -> float:
    """The deviance that an edge must bring to be worth having."""
    rule = read_criterion(criterion, gamma, (*INFORMATION_CRITERIA, "test"))
    critical = chdtri(1, read_number(alpha, "alpha", 0, 1))
    return float(
        critical if criterion == "test" else rule.penalty_per_parameter(sample.n, sample.R.size)
    )


def _score(sample: Sample, fit: Fit, graph: np.ndarray, cost: float) -> float:
    """The score in the data's units, of a fit of the correlations."""
    R, T, sd = (np.asarray(x, float) for x in (sample.R, fit.precision, sample.sd))
    objective = (R * T).sum() - np.linalg.slogdet(T)[1] + 2 * np.log(sd).sum()
    return float(sample.n * objective + cost * float(_counted(sample.evidence, fit, graph)))


def _best_move(
    sample: Sample, fit: Fit, graph: np.ndarray, pairs: np.ndarray, cost: float, shortlist: int
) -> tuple[list[int] | None, float, float, int]:
    """The pair to toggle, if any, its deviance and inflation, and how many had no fit."""
    n, p, failed = float(sample.n), len(graph), 0
    signs = np.where(graph[tuple(pairs.T)], -1, 1)
    rough = n * _rough_deviances(sample.R, fit, graph) / sample.evidence.doubt
    order = np.argsort(signs * (cost - rough[tuple(pairs.T)]))
    change = Partial(
        _change_of_objective, jnp.asarray(sample.R), sample.evidence, fit, jnp.array(graph)
    )
    batch_size = compute_batch_size(p * p, min(shortlist, max(p * (p - 1) // 2, 1)))
    for first in range(0, len(order), shortlist):
        some = order[first : first + shortlist]
        changes, counts = np.asarray(
            batch_map(change, pairs[pad_indices(some, batch_size)], batch_size=batch_size), float
        )[:, : len(some)]
        scores, failed = n * changes + counts * cost, failed + int(np.isnan(changes).sum())
        if (scores < 0).any():
            best = np.nanargmin(scores)
            inflation = max(abs(float(counts[best])), 1)
            return pairs[some[best]].tolist(), n * abs(float(changes[best])), inflation, failed
    return None, np.nan, np.nan, failed


def _rough_deviances(S: Any, fit: Fit, graph: np.ndarray) -> np.ndarray:
    """Closed forms for each pair's deviance per row, which only decide the order of fitting."""
    W = np.asarray(fit.covariance, float)
    absent = (np.asarray(S, float) - W) ** 2 / (np.outer(np.diag(W), np.diag(W)) + W**2)
    return np.where(graph, np.asarray(fit.partial_correlation, float) ** 2, absent)


@jax.jit
def _counted(evidence: Evidence, fit: Fit, graph: Array) -> Array:
    """The number of edges, each counted with its inflation."""
    inflation = evidence.inflation(fit.precision, fit.covariance, graph, evidence.n)
    return jnp.where(graph, inflation, 0).sum() / 2


def _change_of_objective(
    S: Array, evidence: Evidence, fit: Fit, graph: Array, pair: Array
) -> tuple[Array, Array]:
    """How `tr(S T) - log det T` and that number change as a pair is toggled; NaN with no fit."""
    toggled = graph.at[pair, pair[::-1]].set(~graph[pair[0], pair[1]])
    moved = known_graph(S, toggled, init=fit)
    change, count = (
        moved.precision - fit.precision,
        _counted(evidence, moved, toggled) - _counted(evidence, fit, graph),
    )
    # Taken from the change in T, since n times the rounding of a whole objective can exceed a cost.
    M = lower_inverse(cholesky(fit.precision))
    return inner(S, change) - jnp.log1p(eigh(matmul(matmul(M, change), M.T))[0]).sum(), count
