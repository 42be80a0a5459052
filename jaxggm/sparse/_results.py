"""Results whose matrices are SciPy's sparse arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from jaxggm._results.base import Names, SolverFit
from jaxggm._results.data_spec import DataSpec


@dataclass(frozen=True, repr=False, eq=False)
class SparseFit(SolverFit):
    """A fit on the correlation scale, held on the host.

    Attributes:
        precision: A (p, p) `scipy.sparse.csr_array`. Its entries are NaN if the fit failed.
        error: A bound on the relative Frobenius error of the whole of it.
        steps: The most that any component took.
        status: The worst `Status` of any component.
        lam: The penalty.
        names: The variables' names, if the data had any.
    """

    precision: csr_array
    error: Any
    steps: Any
    status: Any
    lam: float
    names: Names
    quantity = "partial_correlation"

    @cached_property
    def partial_correlation(self) -> csr_array:
        """`-T_ij / sqrt(T_ii T_jj)`, with ones on the diagonal."""
        T, roots = self.precision.tocoo(copy=True), np.sqrt(self.precision.diagonal())
        T.data = np.where(T.row == T.col, T.data / T.data, -T.data / (roots[T.row] * roots[T.col]))
        return T.tocsr()

    @cached_property
    def weights(self) -> csr_array:  # type: ignore[override]
        """The partial correlations, with nothing on the diagonal."""
        P = self.partial_correlation.tocoo()
        kept = P.row != P.col
        return csr_array((P.data[kept], (P.row[kept], P.col[kept])), P.shape)

    @property
    def adjacency(self) -> csr_array:
        """The boolean matrix of edges, with none in a failed fit."""
        return self.weights != 0

    @property
    def num_edges(self) -> int:
        """The number of edges, or -1 if the fit failed."""
        return (self.precision.nnz - self.precision.shape[0]) // 2 if self.converged else -1

    def __repr__(self) -> str:
        return self._describe()

    def _details(self) -> dict[str, str]:
        return {"lam": f"{self.lam:.4g}", **super()._details()}


@dataclass(frozen=True, repr=False, eq=False)
class SparseSelection(SparseFit):
    """The chosen fit.

    Attributes:
        lams: The penalties tried, from the largest down.
        scores: At each, the EBIC, or the number of edges.
        threshold: Partial correlations under this were pruned before a refit; None if unrefitted.
        at_edge: Whether `max_component` ended the search while it was still gaining.
        method: What chose the fit, as `print` shows it.
        data_spec: How the table was read.
    """

    lams: np.ndarray
    scores: np.ndarray
    threshold: float | None
    at_edge: bool
    method: str = ""
    data_spec: DataSpec | None = None

    def _details(self) -> dict[str, str]:
        note = {"note": "A smaller lam may be better: raise max_component."} if self.at_edge else {}
        refit = "no" if self.threshold is None else "without the penalty"
        refit += " and after pruning" * bool(self.threshold)
        return {"method": self.method, "refit": refit} | super()._details() | note


class SparsePath(tuple[SparseFit, ...]):
    """A fit for each penalty, in the order given. Its attributes gather theirs."""

    lams, num_edges, error, status, converged = (
        property(lambda self, name=name: np.array([getattr(fit, name) for fit in self]))  # type: ignore[misc]
        for name in ("lam", "num_edges", "error", "status", "converged")
    )

    def __repr__(self) -> str:
        edges = np.array2string(self.num_edges, threshold=12).strip("[] ")
        return f"SparsePath: {self[0].precision.shape[0]} variables\n  edges   {edges}"
