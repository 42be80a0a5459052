"""What every result with a graph has in common."""

from collections.abc import Hashable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._linalg.products import on_diagonal
from jaxggm._results.data_spec import DataSpec
from jaxggm._runtime.compiling import array_property
from jaxggm._runtime.tracing import (
    choose_array_namespace,
    get_array_namespace,
    has_only_concrete_numbers,
)
from jaxggm._solvers.certificate import Status

Names = tuple[Hashable, ...] | None
MIN_LABEL_WIDTH = 7


class ConvergenceError(RuntimeError):
    """A fit could not be certified, or the problem has no solution."""


def format_summary(title: str, details: dict[str, str], spec: DataSpec | None) -> str:
    """Return a title, then aligned lines for the details and for how the table was read."""
    details = details | (spec.describe() if spec else {})
    width = max([MIN_LABEL_WIDTH, *map(len, details)])
    return "\n".join([title, *(f"  {label:<{width}} {text}" for label, text in details.items())])


def describe_criterion(name: str, gamma: Any) -> str:
    """Return the name of a criterion, with gamma if the criterion uses it."""
    return f"{name} with gamma {np.ravel(gamma)[0]:g}" if name == "ebic" else name


class Result:
    """A weighted graph, one for each of K classes, or a batch of either along leading axes.

    A subclass is a pytree that provides `status`, `weights` and `names`.

    Attributes:
        status: A `Status` value. Its shape is that of the batch.
        weights: (..., p, p) or (..., K, p, p): each edge's strength, and zero elsewhere.
        names: The variables' names, if the input had any.
        classes: The classes' labels, if there are classes and they had any.
        quantity: What the weights are, as the heading of a column.
        data_spec: How the table behind the result was read, if there was one.
    """

    status: Any
    weights: Any
    names: Any
    classes: Any = None
    quantity: Any = "weight"
    data_spec: Any = None

    @property
    def signed(self) -> np.ndarray:
        """The (p, p) mask of the pairs whose weight has a direction."""
        return np.ones(self.weights.shape[-2:], bool)

    @array_property
    def converged(self) -> Array:
        """Whether the optimality conditions vouch for the fit."""
        return self.status <= Status.AT_FLOOR

    def where_converged(self, value: Array, otherwise: Any) -> Array:
        """`value`, whose leading axes are the batch, with `otherwise` in place of failed fits."""
        xp, axes = (
            get_array_namespace(self.status, value, otherwise),
            range(np.ndim(self.status), value.ndim),
        )
        return xp.where(xp.expand_dims(self.converged, tuple(axes)), value, otherwise)

    @property
    def _support(self) -> Array:
        return self.weights != 0

    @array_property
    def adjacency(self) -> Array:
        """The boolean matrix of edges, with none on the diagonal or in a failed fit."""
        support = self._support
        return self.where_converged(support & ~on_diagonal(support), False)

    @array_property
    def num_edges(self) -> Array:
        """The number of edges of each graph, or -1 where the fit failed."""
        return self.where_converged(self.adjacency.sum((-2, -1)) // 2, -1)

    def __len__(self) -> int:
        if not jnp.ndim(self.status):
            raise TypeError(f"This is one {type(self).__name__}, not a path or a batch of them.")
        return len(self.status)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Self:
        """Part of a batch, such as one point of a path. It never reaches the matrices' axes."""
        index, batch = index if isinstance(index, tuple) else (index,), jnp.shape(self.status)
        index = tuple(np.asarray(part) if isinstance(part, list) else part for part in index)
        choose_array_namespace(index).zeros(batch)[
            index
        ]  # JAX would clamp an index that is out of range
        return jax.tree.map(lambda x: x[index + (slice(None),) * (x.ndim - len(batch))], self)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        if not has_only_concrete_numbers(self):
            return f"{type(self).__name__}({jax.tree.leaves(self)!r})"
        return self._describe()

    def _describe(self) -> str:
        """A summary of concrete values: a title, and then `_details`."""
        status, shape = np.asarray(self.status), self.adjacency.shape
        size = f"{shape[-1]} variables"
        size += f", {shape[-3]} classes" if len(shape) > status.ndim + 2 else ""
        size += f", batch {status.shape}" if status.ndim else ""
        return format_summary(f"{type(self).__name__}: {size}", self._details(), self.data_spec)

    def _details(self) -> dict[str, str]:
        edges = np.array2string(np.asarray(self.num_edges).ravel(), threshold=12)
        return {"edges": edges.strip("[] ")}


class SolverFit(Result):
    """A result that a solver produced, with its `error` and `steps`."""

    error: Any
    steps: Any

    def _details(self) -> dict[str, str]:
        status, errors = np.asarray(self.status), np.asarray(self.error)
        if status.ndim:
            found = zip(*np.unique(status, return_counts=True), strict=True)
            ended = ", ".join(f"{count} {Status(code).name}" for code, count in found)
            errors = errors[status <= Status.AT_FLOOR]
        else:
            ended = f"{Status(int(status)).name} after {self.steps} steps"
        bound = errors.max(initial=0)
        error = "no bound is known" if np.isnan(bound) else f"at most {bound:.1e}"
        return {"status": ended, **super()._details(), "error": error}


def _of_fit(name: str) -> Any:
    return property(lambda self: getattr(self.fit, name), doc=f"The `{name}` of `fit`.")


class FitWrapper(Result):
    """A result that delegates to its `fit`. A named tuple may list it as its second base."""

    fit: Any
    status, weights, names, classes = map(_of_fit, ("status", "weights", "names", "classes"))
    quantity, signed, _support = map(_of_fit, ("quantity", "signed", "_support"))
    precision, covariance = map(_of_fit, ("precision", "covariance"))
    partial_correlation = _of_fit("partial_correlation")
    data_spec = _of_fit("data_spec")


def unwrap_result(value: Any) -> Any:
    """Return the fit inside a `FitWrapper`, and any other value unchanged."""
    return unwrap_result(value.fit) if isinstance(value, FitWrapper) else value
