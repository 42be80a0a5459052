"""Discrete Markov random fields that are small enough to enumerate.

    P(x) = prod_C psi_C(x_C) / Z

over cliques C. Everything here is exact, and costs time and memory in the number of states.

>>> agree = [[2.0, 1.0], [1.0, 2.0]]
>>> chain = from_potentials({(0, 1): agree, (1, 2): agree})
>>> round(float(jnp.exp(log_partition(chain))), 3)
18.0
>>> separated(chain, [0], [2], given=[1]), bool(dependence(chain, [0], [2], given=[1]) < 1e-6)
(True, True)
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxggm import graphs
from jaxggm._inputs.labels import read_variables, require_distinct
from jaxggm._results.base import Names, Result
from jaxggm._runtime.arguments import as_numbers
from jaxggm._runtime.tracing import choose_array_namespace, is_concretely_true, to_host
from jaxggm._runtime.trees import STATIC, pytree
from jaxggm._solvers.certificate import Status

__all__ = [
    "MarkovField",
    "count_states",
    "dependence",
    "from_potentials",
    "joint",
    "log_partition",
    "marginal",
    "separated",
    "states",
]

MAX_STATES = 2**24  # about ten seconds of enumeration, and a gigabyte or two for its moments

Clique = tuple[int, ...]


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class MarkovField(Result):
    """One table of log potentials per clique. Variable v takes the values `0..sizes[v] - 1`.

    Its graph joins two variables if they share a clique. Every edge has weight 1, and no sign.
    """

    log_potentials: tuple[Array, ...]
    cliques: tuple[Clique, ...] = field(metadata=STATIC)
    sizes: tuple[int, ...] = field(metadata=STATIC)
    names: Names = field(default=None, metadata=STATIC)

    @property
    def status(self) -> Array:
        """Invalid where a potential is NaN, as a trace can let through."""
        tables = zip(self.log_potentials, self.cliques, strict=True)
        invalid = sum(jnp.isnan(table).any(range(-len(clique), 0)) for table, clique in tables)
        return jnp.where(invalid > 0, Status.INVALID_INPUT, Status.CONVERGED)

    @property
    def weights(self) -> Array:
        """1 on the edges."""
        first = self.log_potentials[0]
        shape = first.shape[: -len(self.cliques[0])] + self._joined.shape
        return jnp.broadcast_to(jnp.asarray(self._joined, first.dtype), shape)

    @property
    def signed(self) -> np.ndarray:
        """A table of potentials has no direction."""
        return np.zeros_like(self._joined)

    @property
    def _joined(self) -> np.ndarray:
        joined = np.zeros((len(self.sizes),) * 2, bool)
        for clique in self.cliques:
            joined[np.ix_(clique, clique)] = True
        np.fill_diagonal(joined, False)
        return joined


def from_potentials(
    potentials: Mapping[Clique, Any] | Iterable[tuple[Clique, Any]], *, log: bool = False
) -> MarkovField:
    """A field from `{clique: table}`, where a table has one axis for each variable of its clique.

    Variables are numbered from 0. Potentials are non-negative, and a zero forbids a state. With
    `log=True` the tables hold their logarithms.
    """
    cliques, tables = [], []
    sizes: dict[int, int] = {}
    for clique, table in potentials.items() if isinstance(potentials, Mapping) else potentials:
        clique = tuple(np.atleast_1d(clique).tolist())
        table = as_numbers(table, f"The potential of {clique}")
        if not clique or table.ndim != len(clique) or len(set(clique)) != len(clique):
            raise ValueError(
                f"Clique {clique} needs distinct variables and a table with an axis for each, "
                f"but its table has shape {table.shape}."
            )
        for variable, size in zip(clique, table.shape, strict=True):
            if sizes.setdefault(variable, size) != size:
                raise ValueError(
                    f"Variable {variable} has {size} values in clique {clique}, "
                    f"but {sizes[variable]} in an earlier one."
                )
        if not log:
            with np.errstate(divide="ignore", invalid="ignore"):
                table = choose_array_namespace(table).log(table)
        if is_concretely_true(~(to_host(table) < np.inf)):
            raise ValueError(f"The potential of {clique} must be finite and non-negative.")
        cliques.append(clique)
        tables.append(jnp.asarray(table))
    if not sizes or sorted(sizes) != list(range(len(sizes))):
        raise ValueError(f"Cliques must cover the variables 0..p-1, not {sorted(sizes)}.")
    return MarkovField(tuple(tables), tuple(cliques), tuple(sizes[v] for v in sorted(sizes)))


def states(sizes: Sequence[int]) -> Array:
    """Every state of variables of these sizes, one per row, in the order of `joint().ravel()`."""
    return _digits(tuple(sizes), jnp.arange(len(sizes))).T


def log_partition(model: MarkovField) -> Array:
    """`log Z`, the log of the sum over all states of the product of the potentials."""
    return jax.nn.logsumexp(_log_weights(replace(model, names=None)))


def joint(model: MarkovField) -> Array:
    """The probability of every state, with one axis for each variable."""
    log_weights = _log_weights(replace(model, names=None))
    if is_concretely_true(jnp.isneginf(log_weights).all()):
        raise ValueError("The potentials forbid every state, so they define no distribution.")
    return jax.nn.softmax(log_weights).reshape(model.sizes)


def marginal(model: MarkovField, variables: int | Sequence[int]) -> Array:
    """The distribution of some variables, with their axes in the order given."""
    (kept,) = _disjoint(model, variables)
    others = tuple(v for v in range(len(model.sizes)) if v not in kept)
    return joint(model).sum(others).transpose([sorted(kept).index(v) for v in kept])


def separated(
    model: MarkovField, a: Sequence[int], b: Sequence[int], given: Sequence[int] = ()
) -> bool:
    """Whether every path of the graph from the variables `a` to `b` passes through `given`."""
    return graphs.separated(model._joined, *_disjoint(model, a, b, given))


def dependence(
    model: MarkovField, a: Sequence[int], b: Sequence[int], given: Sequence[int] = ()
) -> Array:
    """`sum |P(a, b, c) - P(a | c) P(b | c) P(c)|`: zero if a and b are independent given c."""
    a, b, given = _disjoint(model, a, b, given)
    shape = [math.prod(model.sizes[v] for v in group) for group in (a, b, given)]
    P = marginal(model, a + b + given).reshape(shape)
    condition = P.sum((0, 1), keepdims=True)
    b_given_c = P.sum(0, keepdims=True) / jnp.where(condition > 0, condition, 1)
    return jnp.abs(P - P.sum(1, keepdims=True) * b_given_c).sum()


def _disjoint(model: MarkovField, *groups: int | Sequence[int]) -> list[list[int]]:
    lists = [read_variables(g, model.names, len(model.sizes), "Variables") for g in groups]
    require_distinct([v for group in lists for v in group], "Variables")
    return lists


def count_states(sizes: tuple[int, ...]) -> int:
    """The number of states, or `MemoryError` if they are too many to enumerate."""
    if math.prod(sizes) > MAX_STATES:
        raise MemoryError(
            f"These {len(sizes)} variables have too many states to enumerate: the limit is "
            f"{MAX_STATES:,}. Use fewer variables, or estimate from samples."
        )
    return math.prod(sizes)


@partial(jax.jit, static_argnames="sizes")
def _digits(sizes: tuple[int, ...], variables: Array) -> Array:
    """The value of each of these variables (rows) in every state (columns)."""
    index = jnp.arange(count_states(sizes))[None, :]
    strides = jnp.array([math.prod(sizes[v + 1 :]) for v in range(len(sizes))])
    return lax.rem(lax.div(index, strides[variables, None]), jnp.array(sizes)[variables, None])


@jax.jit
def _log_weights(model: MarkovField) -> Array:
    # Cliques of one shape share a loop, so that the compile does not grow with their number.
    by_shape = defaultdict(list)
    for clique, table in zip(model.cliques, model.log_potentials, strict=True):
        by_shape[table.shape].append((clique, table))

    @jax.checkpoint  # or a gradient would store every clique's indices
    def add(total: Array, factor: tuple[Array, Array]) -> tuple[Array, None]:
        clique, table = factor
        return total + table[tuple(_digits(model.sizes, clique))], None

    total = jnp.zeros(count_states(model.sizes), jnp.result_type(*model.log_potentials))
    for factors in by_shape.values():
        cliques, tables = zip(*factors, strict=True)
        total, _ = lax.scan(add, total, (np.array(cliques), jnp.stack(tables)))
    return total
