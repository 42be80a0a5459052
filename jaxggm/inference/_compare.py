"""The permutation test of whether groups of rows have the same graph."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxggm._execution.retry import ELEMENT_ERRORS
from jaxggm._inputs.classes import read_classes, read_labelled_rows
from jaxggm._inputs.frames import TableLike
from jaxggm._inputs.serial import compute_block_length
from jaxggm._results.base import ConvergenceError, Result, format_summary
from jaxggm._results.data_spec import DataSpec
from jaxggm._runtime.arguments import read_count, read_key
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.progress import ProgressBar
from jaxggm.inference._common import describe_resamples, pair_table
from jaxggm.inference._desparsify import adjust_p_values
from jaxggm.inference._margins import align_margins
from jaxggm.inference._procedures import (
    TableFunction,
    bind_procedure,
    decide_serial,
    fit_estimate,
    get_resampling_spec,
    read_source_table,
    resolve_procedure,
    weights_of,
)
from jaxggm.inference._resampling import (
    Batching,
    ResampleRunner,
    are_weights_close,
    as_matrices,
    generate_key_batches,
    generators_of,
)

if TYPE_CHECKING:
    import pandas as pd

TIE = 1e-3  # relative: statistics this close are equal but for the fits' tolerance


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Differences between the groups' graphs. Each is the largest value less the smallest.

    Attributes:
        fits: The procedure's result in each group, by label.
        structure: The largest difference of any edge.
        strength: The difference of the sums of absolute weights.
        p_structure: The p-value of the first.
        p_strength: That of the second.
        p_value: (p, p) that of each edge's difference.
        p_familywise: The same, but allowing for all the pairs: a test against the largest.
        num_resamples: How many permutations were drawn.
        num_failed: How many of them were left out, because the procedure failed in some group.
        block_length: How many consecutive rows were permuted together; 1 unless they are a series.
        data_spec: How the rows of the first group, and their permutations, were read.
    """

    fits: dict[Any, Result]
    structure: float
    strength: float
    p_structure: float
    p_strength: float
    p_value: np.ndarray
    p_familywise: np.ndarray
    num_resamples: int
    num_failed: int
    block_length: int
    data_spec: DataSpec

    def table(self, method: str = "bh", *, names: Any = None) -> "pd.DataFrame":
        """All pairs, the largest difference first. `q_value` is from `adjust_p_values`."""
        first, p = next(iter(self.fits.values())), len(self.p_value)
        weights = {f"{first.quantity}_{label}": fit.weights for label, fit in self.fits.items()}
        difference = np.ptp(list(weights.values()), 0)
        rates = as_matrices(adjust_p_values(self.p_value[np.triu_indices(p, 1)], method), p)
        tests = {"p_value": self.p_value, "q_value": rates, "p_familywise": self.p_familywise}
        columns = weights | {"difference": difference} | tests
        return pair_table(columns, difference, first.names if names is None else names)

    def __repr__(self) -> str:
        counts = self.num_resamples, self.num_failed, self.block_length
        details = {
            "structure": f"{self.structure:.3g}, p = {self.p_structure:.3g}",
            "strength": f"{self.strength:.3g}, p = {self.p_strength:.3g}",
            "permutations": describe_resamples(*counts),
        }
        title = f"Comparison: {len(self.fits)} groups, {len(self.p_value)} variables"
        return format_summary(title, details, self.data_spec)


@run_on_input_device
def compare(
    X: Any,
    labels: Any,
    procedure: Callable[[Any], Any] | None = None,
    *,
    num_resamples: int = 1000,
    paired: Any = False,
    serial: bool | None = None,
    key: Array | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
    correlation: str = "pearson",
    missing: str = "raise",
) -> Comparison:
    """Permute the rows among two or more groups, and repeat the whole procedure in each.

    A p-value is `(1 + count) / (1 + resamples)`, for the count of differences that are at least as
    large as that observed. A row that is permuted into a group gets that group's means and
    thresholds, so groups that differ only in those have the same graph.

    Args:
        X: A table of shape (n, p).
        labels: The group of each row, or the name of the column of X that holds it.
        procedure: A function from a table to a graph, as in `bootstrap`.
        num_resamples: How many permutations to draw.
        paired: True if the groups hold the same subjects in the same order; or each row's subject,
            or the name of that column. Rows are then permuted only within a subject.
        serial: Whether each group's rows are a time series, to be permuted in blocks. By default
            that is detected.

    Other arguments are those of `bootstrap`.

    >>> X = np.random.default_rng(0).normal(size=(400, 3))
    >>> X[:200, 1] += X[:200, 0]  # an edge in the first group only
    >>> compare(X, np.arange(400) < 200, num_resamples=19).p_structure
    0.05
    """
    count = read_count(num_resamples, "num_resamples")
    procedure = resolve_procedure(procedure, correlation=correlation, missing=missing)
    X, labels = read_labelled_rows(X, labels)
    if not isinstance(paired, bool | np.bool_):
        X, paired = read_labelled_rows(X, paired, "paired")
    X, table = read_source_table(X)
    row_count = len(table.values)
    classes, members = read_classes(labels, row_count)
    if len(classes) < 2:
        raise ValueError("labels must have at least two groups to compare.")
    subjects = _subjects(paired, row_count, members)
    tables = [table.take(rows) for rows in members]
    is_series = decide_serial(serial, procedure, tables)
    estimates = [
        _fit_group(procedure, X, label, rows, is_series)
        for label, rows in zip(classes, members, strict=True)
    ]
    specs = [get_resampling_spec(estimate, serial, is_series) for estimate in estimates]
    block_length = compute_block_length(tables) if specs[0].serial else 1
    p, batching = estimates[0].weights.shape[-1], Batching(batch_size, mesh)
    rounds = generate_key_batches(key, count, row_count, p, batching)
    is_equivalent = partial(_gives_same_graphs, procedure, members, estimates, is_series)
    aligned = align_margins(X, table, members, is_equivalent, *generators_of(read_key(key)[None]))
    groups = list(map(partial(bind_procedure, procedure), aligned, estimates, members, specs))
    engines = [ResampleRunner(group, count, batching) for group in groups]
    permute = partial(_draw_permutation, members, subjects, block_length)

    observed = _statistics(np.array([group.weights for group in groups]))
    bars = [(1 - TIE) * x for x in (*observed, observed[2])]
    counts = [np.zeros_like(x) for x in bars]
    failure_count = 0
    with ProgressBar(total=count * len(groups), disable=not progress) as bar:
        for keys in rounds:
            rows = np.array(list(map(permute, generators_of(keys))))
            results = (run(rows[:, own], bar) for run, own in zip(engines, members, strict=True))
            values, good = zip(*results, strict=True)
            failure_count += int((~np.all(good, 0)).sum())
            for engine in engines:
                engine.raise_if_most_failed(failure_count, count)
            found = _statistics(np.array(values)[:, np.all(good, 0)])
            for total, x, least in zip(counts, (*found, found[0][:, None]), bars, strict=True):
                total += (x >= least).sum(0)
    p_values = [(1 + total) / (1 + count - failure_count) for total in counts]
    numbers: Any = map(float, (*observed[:2], *p_values[:2]))
    matrices = (as_matrices(x, p) + np.eye(p) for x in p_values[2:])
    fits = dict(zip(classes, estimates, strict=True))
    fields: Any = *numbers, *matrices, count, failure_count, block_length, specs[0]
    return Comparison(fits, *fields)


def _fit_group(
    procedure: TableFunction, X: TableLike, label: Any, rows: np.ndarray, is_series: bool
) -> Result:
    try:
        return fit_estimate(procedure, X, rows, is_series)
    except (ValueError, ConvergenceError) as error:
        kind = ValueError if isinstance(error, ValueError) else ConvergenceError
        raise kind(f"In group {label!r}: {error}") from error


def _gives_same_graphs(
    procedure: TableFunction,
    members: list[np.ndarray],
    estimates: list[Result],
    is_series: bool,
    X: TableLike,
) -> bool:
    """Return whether the procedure gives each group's estimate for the transformed table X."""
    try:
        with np.errstate(all="ignore"):
            return all(
                are_weights_close(
                    weights_of(fit_estimate(procedure, X, rows, is_series)), weights_of(estimate)
                )
                for rows, estimate in zip(members, estimates, strict=True)
            )
    except (
        *ELEMENT_ERRORS,
        LookupError,
        TypeError,
        AttributeError,
    ):  # it needs the values as given
        return False


def _statistics(weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """The differences in structure, strength and each edge, from weights (groups, ..., pairs)."""
    edges = np.ptp(weights, 0)
    return edges.max(-1), np.ptp(np.abs(weights).sum(-1), 0), edges


def _subjects(paired: Any, row_count: int, members: list[np.ndarray]) -> np.ndarray | None:
    """The (subjects, groups) row numbers, or None if rows are not paired."""
    if isinstance(paired, bool | np.bool_):
        if paired and len(sizes := set(map(len, members))) > 1:
            raise ValueError(f"Paired groups must have the same size, not {sorted(sizes)}.")
        return np.stack(members, 1) if paired else None
    group = np.empty(row_count, int)
    for k, rows in enumerate(members):
        group[rows] = k
    subjects, found = read_classes(paired, row_count)
    for subject, rows in zip(subjects, found, strict=True):
        if sorted(group[rows]) != list(range(len(members))):
            raise ValueError(f"paired needs one row in each group, unlike subject {subject!r}.")
    by_group = np.array([rows[np.argsort(group[rows])] for rows in found])
    return by_group[np.argsort(by_group[:, 0])]  # in the first group's order, which may be time


def _draw_permutation(
    members: list[np.ndarray],
    subjects: np.ndarray | None,
    block_length: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """Return the row that takes the position of each row. Blocks of rows move together."""
    positions = np.concatenate(members)
    rows = np.empty_like(positions)
    if subjects is not None:
        block_index = np.arange(len(subjects)) // block_length
        swaps = generator.random((block_index[-1] + 1, len(members))).argsort(1)
        rows[subjects] = np.take_along_axis(subjects, swaps[block_index], 1)
        return rows
    is_first = np.concatenate([np.arange(len(own)) % block_length == 0 for own in members])
    priority = generator.permutation(is_first.sum())[is_first.cumsum() - 1]
    rows[positions] = positions[np.argsort(priority, stable=True)]
    return rows
