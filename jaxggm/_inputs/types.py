"""The types of the arguments that users pass."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

import numpy.typing as npt
from jax import Array

from jaxggm._inputs.matrices import ClassCovariances
from jaxggm._results.base import Result

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix


class NetworkxGraph(Protocol):
    """A networkx graph, described without importing that optional library."""

    def is_directed(self) -> bool:
        """Return whether its edges have a direction."""


# A number, a nested list, an array or a dataframe. Labels are matched where there are any.
type MatrixLike = npt.ArrayLike | Array | sparray | spmatrix
# One matrix for each class: stacked, listed, by label, or from `class_covariances`.
type ClassMatrices = MatrixLike | Mapping[Any, MatrixLike] | ClassCovariances
# A boolean adjacency matrix, or something that has a graph.
type GraphLike = MatrixLike | Result | NetworkxGraph
