"""Readers for everything with a row and a column for each variable: S, strengths and graphs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxggm._inputs.labels import is_networkx, matching, names_of, row_labels
from jaxggm._inputs.problems import Violation, raise_first_violation
from jaxggm._inputs.symmetry import find_asymmetry
from jaxggm._results.base import Names, Result
from jaxggm._runtime.arguments import as_numbers
from jaxggm._runtime.device import require_memory
from jaxggm._runtime.tracing import (
    Numbers,
    cast_like,
    choose_array_namespace,
    get_working_dtype,
    is_traced,
    move_small_arrays_to_host,
)

HELD_MATRICES = 5  # the input, the results and their copies, even if screening leaves no work


class ClassCovariances(NamedTuple):
    """Covariances (K, p, p) and sizes (K,) of the sorted `classes`, and the variables' names."""

    S: Any
    n: Any
    classes: tuple[Any, ...]
    names: Names


def reordered(A: Any, labels: Names, names: Names, argument: str) -> Any:
    """Matrices whose variables are `labels`, with both axes in the order of `names`."""
    order = matching(labels, names, argument)
    return A if order is None else A[..., order[:, None], order]


def read_square(x: Any, argument: str, names: Names = None) -> Numbers:
    """The numbers in x. If it is a square table, its variables are in the order of `names`."""
    A, columns, rows = as_numbers(x, argument), names_of(x), row_labels(x)
    if columns is None or A.shape != (len(columns),) * 2:
        return A
    if rows and set(rows) != set(columns):  # as read from a file, one of them may be text
        rows, columns = (tuple(map(str, labels)) for labels in (rows, columns))
    if rows and set(rows) & set(columns):
        order = matching(rows, columns, f"The index of {argument}")
        A = A if order is None else A[order]
    return reordered(A, names_of(x), names, argument)


def read_edges(graph: Any, argument: str, names: Names = None) -> Numbers:
    """A matrix that is non-zero on the edges of a result or a networkx graph; or a given one."""
    labels = names_of(graph)
    if isinstance(graph, Result):
        edges: Any = move_small_arrays_to_host(graph).adjacency
    elif is_networkx(graph):
        if graph.is_directed():
            raise ValueError(f"{argument} is directed: use networkx's moral_graph.")
        edges = np.array([[b in graph[a] for b in labels or ()] for a in labels or ()])
    else:
        return read_square(graph, argument, names)
    return reordered(as_numbers(edges, argument), labels, names, argument)


class Matrix(NamedTuple):
    """S, which on the host is not rounded yet, and the readers of what must match it."""

    S: Numbers
    names: Names = None
    classes: Names = None

    def strength(self, value: Any, argument: str) -> Numbers:
        """A scalar or (p, p) strength."""
        value, shape = read_square(value, argument, self.names), self.S.shape[-2:]
        if value.shape not in ((), shape):
            raise ValueError(
                f"{argument} must be a scalar or have shape {shape}, but has shape {value.shape}."
                + " For several values, fit a path." * (value.ndim == 1)
            )
        return cast_like(value, self.S)

    def graph(self, graph: Any, argument: str) -> Numbers:
        """The edges of a result or a networkx graph, or a symmetric mask of zeros and ones."""
        if isinstance(graph, Result):
            require_converged(graph, argument)
        mask, shape = read_edges(graph, argument, self.names), self.S.shape[-2:]
        if mask.shape != shape:
            raise ValueError(f"{argument} must have shape {shape}, but has shape {mask.shape}.")
        if not is_traced(mask):
            mask = np.asarray(mask)
            boolean = Violation(argument, (mask != 0) & (mask != 1), mask, "be boolean")
            raise_first_violation(
                [boolean, Violation(argument, find_asymmetry(mask, 0), mask, "be symmetric")]
            )
        return mask != 0

    def with_zeros(self, value: Any, argument: str, zeros: Any) -> Numbers:
        """A strength, made infinite off the diagonal wherever `zeros` holds."""
        lam = self.strength(value, argument)
        if zeros is None:
            return lam
        banned = self.graph(zeros, "zeros") & ~np.eye(self.S.shape[-1], dtype=bool)
        return choose_array_namespace(banned, lam).where(banned, lam.dtype.type(np.inf), lam)

    def class_weights(self, weights: Any) -> Numbers:
        """One weight for each class, by default 1, shaped (K, 1, 1)."""
        count = len(self.S) if self.S.ndim == 3 else 1
        order = matching(names_of(weights), self.classes, "class_weights")
        weights = np.ones(count) if weights is None else as_numbers(weights, "class_weights")
        if weights.shape != (count,):
            raise ValueError(f"class_weights must have shape {(count,)}, not {weights.shape}.")
        return cast_like(weights if order is None else weights[order], self.S).reshape(-1, 1, 1)

    def label[Labelled](self, fit: Labelled) -> Labelled:
        """A fit with these labels. They come last, so that no compiled code depends on them."""
        if self.names is None and self.classes is None:
            return fit
        return replace(fit, names=self.names, classes=self.classes)  # type: ignore[type-var]


def read_matrix(S: Any, *beside: Any, ndims: tuple[int, ...] = (2,)) -> Matrix:
    """S, with one of the allowed numbers of axes. With no labels, it takes those of `beside`."""
    if isinstance(S, Matrix):
        return S
    classes, names = None, names_of(S)
    if isinstance(S, ClassCovariances):
        S, _, classes, names = S
    elif isinstance(S, Mapping):
        classes, S = tuple(S), list(S.values())
    if 3 in ndims and isinstance(S, list | tuple) and np.ndim(next(iter(S), 0)) == 2:
        shapes, names = [np.shape(matrix) for matrix in S], names_of(*S)
        if len(set(shapes)) > 1:
            raise ValueError(f"All classes need the same p variables, but S has shapes {shapes}.")
        S = [read_square(matrix, f"S[{k}]", names) for k, matrix in enumerate(S)]
    S = read_square(S, "S")
    if S.ndim not in ndims or S.shape[-1] != S.shape[-2] or S.size == 0:
        expected = " or ".join({2: "(p, p)", 3: "(K, p, p)"}[ndim] for ndim in ndims)
        hint = "For a batch of matrices, use jax.vmap or jaxggm.batch_map."
        if S.ndim < 3 or S.shape[-1] != S.shape[-2]:
            hint = "For a table of data X, pass jaxggm.covariance(X) or jaxggm.correlation(X)."
        raise ValueError(
            f"Expected a square covariance or correlation matrix S of shape {expected}, "
            f"but got shape {S.shape}. {hint}"
        )
    needed = HELD_MATRICES * S.size * get_working_dtype(S).itemsize
    require_memory(needed, f"A fit of shape {S.shape}", "Use fewer variables.")
    given = (names_of(x) for x in beside if x is not None)
    others = (labels for labels in given if len(labels or ()) == S.shape[-1])
    return Matrix(S, names or next(others, None), classes)


def read_grid(values: Any, argument: str, S: Numbers) -> Numbers:
    """A one-dimensional grid of strengths, in the dtype of S."""
    values = cast_like(as_numbers(values, argument), S)
    if values.ndim != 1 or values.size == 0:
        raise ValueError(
            f"{argument} must be a non-empty list of numbers, but has shape {values.shape}."
        )
    if is_traced(values):
        return values
    values = np.asarray(values)
    raise_first_violation(
        [Violation(argument, ~(values >= 0), values, "be non-negative, and not NaN")]
    )
    return values


def require_converged(result: Result, argument: str) -> None:
    """Refuse a result that can be seen to have failed, since it has no graph."""
    if not is_traced(result) and not np.asarray(result.converged).all():
        raise ValueError(f"{argument} is a fit that failed, so it has no graph.")
