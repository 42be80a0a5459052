"""Choosing the penalty of a wide table. EBIC is a sum over components, so each is scored alone."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxggm._execution.attempt import compute_max_component_size
from jaxggm._execution.components import ComponentBlock, pack_components, round_block_size_coarsely
from jaxggm._execution.executor import raise_if_failed
from jaxggm._execution.options import Options
from jaxggm._inputs.labels import column_label
from jaxggm._inputs.sample import table_sample
from jaxggm._inputs.serial import resolve_serial
from jaxggm._inputs.tables import Table
from jaxggm._results.base import describe_criterion
from jaxggm._results.data_spec import DataSpec
from jaxggm._results.failures import FailureContext
from jaxggm._runtime.arguments import read_count
from jaxggm._runtime.decisions import Decisions, apply_decisions, get_decisions
from jaxggm._runtime.device import run_on_input_device
from jaxggm._selection.candidates import PRUNE_FRACTIONS, Candidates
from jaxggm._selection.criteria import INFORMATION_CRITERIA, Criterion, read_criterion
from jaxggm._selection.gaussian import make_candidates, make_final_fits
from jaxggm._selection.search import (
    AdaptiveGrid,
    GridScores,
    find_best_index,
    make_empty_scores,
    search_range,
)
from jaxggm._selection.select import make_l1_selection_problem
from jaxggm.sparse._fits import fits_at, joined, over_bins, part_of
from jaxggm.sparse._results import SparseSelection
from jaxggm.sparse._screen import Forest, Wide, read_wide, screen

SHARES = np.array(PRUNE_FRACTIONS[::2])
DESCENT = 0.85  # the ratio of one lam to the last, until there are enough edges
CLOSE = 0.005  # a share of the wanted edges by which the fit may miss them
MAX_FITS = 60


@run_on_input_device
def select(
    X: Any,
    *,
    num_edges: int | None = None,
    criterion: str = "ebic",
    gamma: float = 0.5,
    max_component: int = 4000,
    missing: str = "raise",
    serial: bool | None = None,
    progress: bool = False,
) -> SparseSelection:
    """Choose a graph for an (n, p) table, by an information criterion or by its size.

    Args:
        X: The table.
        num_edges: If given, the result is the penalised fit with about so many edges. Otherwise it
            is the best refit of a pruned graph, scored as by `jaxggm.select`.
        criterion: "aic", "bic" or "ebic", as in `jaxggm.select`, like `gamma`.
        max_component: No lam is tried at which more variables than this are connected.
        missing: "raise" or "complete".
        serial: Whether the rows are a time series. By default that is detected.
        progress: Show progress bars.
    """
    rule, data = read_criterion(criterion, gamma, INFORMATION_CRITERIA), read_wide(X, missing)
    target_edge_count = None if num_edges is None else read_count(num_edges, "num_edges", 0)
    most = min(read_count(max_component, "max_component"), compute_max_component_size(data.Z.dtype))
    forest = screen(data, 0.0, most, progress)
    lambda_max = max(forest.strength.max(initial=0), forest.floor)
    spec = DataSpec(("continuous",) * forest.p, correlation="pearson", missing=missing)
    if target_edge_count is not None:
        selection = _by_size(data, forest, lambda_max, target_edge_count, progress)
        return replace(selection, method=f"about {target_edge_count} edges", data_spec=spec)
    if lambda_max >= 1 and len(forest.i):
        pair = (column_label(int(ends[0]), data.table.names) for ends in (forest.i, forest.j))
        raise ValueError(
            f"{' and '.join(pair)} are duplicates, or nearly, so no refitted model with that edge "
            "exists. Drop one of them, or choose by num_edges."
        )
    rule = rule._replace(serial=resolve_serial(serial, [data.table]))
    scorer = Summed(data, forest, rule, get_decisions(), [])
    selection = _by_criterion(scorer, lambda_max, progress)
    spec = replace(spec, serial=rule.serial, max_inflation=max(scorer.inflations, default=None))
    return replace(selection, method=describe_criterion(criterion, gamma), data_spec=spec)


class Summed(NamedTuple):
    """The `Scorer` whose tracks are the pruning thresholds, each scored on all bins."""

    data: Wide
    forest: Forest
    rule: Criterion
    decisions: Decisions  # those of the calling thread, since bins are scored in others
    inflations: list[Any]  # the `DataSpec.max_inflation` of each bin that has been scored

    @property
    def is_small(self) -> bool:
        return False

    @property
    def weakest(self) -> float:
        """The partial correlation that just pays for an edge."""
        p, n = self.data.Z.shape
        return float(self.rule.penalty_per_parameter(np.float64(n), p * p) / n) ** 0.5

    def make_empty_scores(self) -> GridScores:
        return make_empty_scores(len(SHARES), np.float64)

    def init_state(self, max_grid_size: int) -> None:
        return None

    def bins(self, lam: float) -> list[ComponentBlock]:
        return pack_components(self.forest.labels(lam), round_block_size_coarsely)

    def model(self, bin: ComponentBlock) -> Candidates:
        """The candidates of some variables, at the whole table's price."""
        table, members = self.data.table, bin.members
        names = tuple(
            members.tolist() if table.names is None else [table.names[j] for j in members]
        )
        columns = Table(table.values[:, members], names, tuple(table.types[j] for j in members))
        with apply_decisions(self.decisions):
            sample = table_sample(
                columns, "pearson", "raise", serial=self.rule.serial, effective_n=True
            ).independent()
        self.inflations.append(sample.spec.max_inflation)
        problem = make_l1_selection_problem(sample, None, None)
        model = make_candidates(problem, self.rule, True, True, len(self.data.Z) ** 2)
        thresholds = (SHARES * self.weakest * problem.pool.least**0.5).astype(self.data.Z.dtype)
        return replace(model, thresholds=thresholds).pad(bin.size)

    def scored(
        self, bin: ComponentBlock, lam: Any, active: Any
    ) -> tuple[Candidates, Any, GridScores]:
        model = self.model(bin)
        return model, *model(model.init_state(1), self.data.Z.dtype.type(lam), active)

    def __call__(self, state: None, lam: Any, active: Any) -> tuple[None, GridScores]:
        (p, n), bins, total = self.data.Z.shape, self.bins(lam), self.make_empty_scores()
        total = total._replace(
            scores=np.where(active, n * (p - sum(len(b.members) for b in bins)), np.inf)
        )
        for point in over_bins(lambda bin: self.scored(bin, lam, active)[2], bins, False):
            total = GridScores(*(a + b for a, b in zip(total, point, strict=True)))
        return None, total


def _by_criterion(scorer: Summed, lambda_max: float, progress: bool) -> SparseSelection:
    data, floor = scorer.data, np.float64(scorer.forest.floor)
    span = AdaptiveGrid(
        np.float64(lambda_max), min(scorer.weakest, lambda_max), floor, find_best_index, len(data.Z)
    )
    found = search_range(scorer, span, progress)  # type: ignore[arg-type]
    grid_index, series_index = find_best_index(found.lams, found.points)
    lam, active = float(found.lams[grid_index]), np.arange(len(SHARES)) == series_index

    def finish(bin: ComponentBlock) -> Any:
        model, state, _ = scorer.scored(bin, lam, active)
        fit = make_final_fits(model, state.best_candidate, np.array([lam], data.Z.dtype))[0]
        return part_of(fit, bin)

    bins = scorer.bins(lam)
    criteria = Options().make_criteria(data.Z)
    inflation = max((bin.size / len(bin.members) for bin in bins), default=1) ** 0.5
    fit: Any = joined(data, list(over_bins(finish, bins, progress)), inflation, lam)
    raise_if_failed(
        fit,
        criteria,
        True,
        FailureContext("choose by num_edges, which needs no refit", parameters=()),
    )
    scores, threshold = found.points.scores.min(1), float(SHARES[series_index] * scorer.weakest)
    at_edge = bool(floor > 0 and found.is_grid_exhausted and scores[-1] <= scores[grid_index])
    return _selection(
        fit, found.lams, np.where(np.isinf(scores), np.nan, scores), threshold, at_edge
    )


def _by_size(
    data: Wide, forest: Forest, lambda_max: float, target_edge_count: int, progress: bool
) -> SparseSelection:
    """Go down until there are enough edges, and then interpolate their count in lam."""
    criteria, p = Options().make_criteria(data.Z), forest.p
    if target_edge_count > p * (p - 1) // 2:
        raise ValueError(
            f"num_edges is {target_edge_count:,}, but there are only {p * (p - 1) // 2:,} pairs."
        )
    tried: dict[float, int] = {}
    lam, best = lambda_max, None
    while len(tried) < MAX_FITS and lam not in tried:
        fit = fits_at(data, forest, [lam], criteria, progress)[0]
        raise_if_failed(fit, criteria, True, FailureContext("ask for fewer edges", parameters=()))
        tried[lam] = int(fit.num_edges)
        best = min(best or fit, fit, key=lambda fit: abs(fit.num_edges - target_edge_count))
        if abs(best.num_edges - target_edge_count) <= CLOSE * target_edge_count:
            break
        low = max((lam for lam, edges in tried.items() if edges > target_edge_count), default=None)
        high = min(lam for lam in tried if low is None or lam > low)
        if low is None:
            lam = max(DESCENT * high, forest.floor)
        else:
            a, b = np.log1p([tried[high], tried[low]])
            lam = high + (low - high) * float(
                np.clip((np.log1p(target_edge_count) - a) / (b - a), 0.1, 0.9)
            )
    if max(tried.values()) < (1 - CLOSE) * target_edge_count:
        advice = "Raise max_component, or ask" if forest.floor else "Ask"
        raise ValueError(
            f"There are at most {max(tried.values()):,} edges down to lam = {min(tried):.4g}, "
            f"where the search ends. {advice} for fewer edges."
        )
    lams = np.sort(list(tried))[::-1]
    return _selection(best, lams, np.array([tried[lam] for lam in lams]), None, False)


def _selection(fit: Any, *choice: Any) -> SparseSelection:
    return SparseSelection(
        fit.precision, fit.error, fit.steps, fit.status, fit.lam, fit.names, *choice
    )
