"""The tables and statistics that the methods of inference share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxggm._report.centrality import MEASURES, measure
from jaxggm._report.edges import edge_table
from jaxggm._report.network import read_groups, read_labels
from jaxggm._runtime.arguments import require_choice, validate_concrete

if TYPE_CHECKING:
    import pandas as pd


def pair_table(columns: dict[str, Any], strength: Any, names: Any) -> "pd.DataFrame":
    """A row for every pair of variables, from (p, p) matrices, by falling strength."""
    message = "A table needs one concrete result: make it outside jit and vmap."
    validate_concrete(strength, message)
    if np.ndim(strength) != 2:
        raise ValueError(message)
    strength = np.asarray(strength)
    i, j = np.triu_indices(len(strength), 1)
    pairs = {heading: np.asarray(matrix)[i, j] for heading, matrix in columns.items()}
    return edge_table(
        read_labels(names, len(strength), "names", "variable"), i, j, pairs, strength[i, j]
    )


def read_statistic(name: str, result: Any, groups: Any) -> Callable[[np.ndarray], np.ndarray]:
    """The function from the weights of all pairs to "edge", which is those, or to a centrality."""
    require_choice("statistic", name, ("edge", *MEASURES))
    p = result.weights.shape[-1]
    names, (i, j) = read_labels(result.names, p, "names", "variable"), np.triu_indices(p, 1)
    member = None if groups is None else read_groups(groups, names)[1]

    def centralities(w: np.ndarray) -> np.ndarray:
        return measure(name, p, i[w != 0], j[w != 0], w[w != 0].astype(float), member)

    return (lambda w: w) if name == "edge" else centralities


def describe_resamples(resample_count: int, failure_count: int, block_length: int) -> str:
    """Return the line of a summary that counts the resamples."""
    blocks = f" in blocks of {block_length} rows" * (block_length > 1)
    return f"{resample_count}{blocks}, of which {failure_count} were left out"
