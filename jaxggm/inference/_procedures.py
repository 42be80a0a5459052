"""A user's procedure from a table to a graph, as a function of row indices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import signature
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxggm._inputs.frames import TableLike, take_rows, to_container
from jaxggm._inputs.labels import names_of
from jaxggm._inputs.serial import resolve_serial
from jaxggm._inputs.tables import Table, find_imprecise_columns, for_tracing, read_any_table
from jaxggm._report.network import one_graph, read_network
from jaxggm._results.base import Names, Result
from jaxggm._results.data_spec import DataSpec
from jaxggm._results.fit import Fit
from jaxggm._runtime.arguments import is_sparse, validate_eager
from jaxggm._runtime.decisions import Decisions, apply_decisions
from jaxggm._runtime.device import on_cpu
from jaxggm._runtime.trees import STATIC, pytree
from jaxggm._selection.candidates import MIN_LARGE_SIZE
from jaxggm._selection.select import select

type TableFunction = Callable[..., Any]

DEFAULT_OPTIONS = {"correlation": "pearson", "missing": "raise", "refit": False}


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class Graph(Result):
    """The weights that a procedure gave as a matrix, a networkx graph or a sparse fit."""

    weights: Array
    status: Array
    is_signed: Array
    names: Names = field(metadata=STATIC)
    quantity: str = field(metadata=STATIC)
    data_spec: DataSpec | None = None

    @property
    def signed(self) -> np.ndarray:
        """The (p, p) mask of the pairs whose weight has a direction."""
        return np.asarray(self.is_signed)


class Procedure(NamedTuple):
    """A function of row indices, as `eager` and as `traced` calls, and its result on `rows`."""

    eager: Callable[[Any], Any]
    traced: Partial | None
    estimate: Result
    rows: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        """Those of the estimate's pairs."""
        return weights_of(self.estimate)


def weights_of(result: Any) -> np.ndarray:
    """The weight of each pair `i < j` of a concrete result."""
    W = one_graph(read_network(result)).weights
    return W[np.triu_indices(len(W), 1)]


def read_source_table(X: TableLike) -> tuple[TableLike, Table]:
    """Return X as a container from which rows can be taken, and its values."""
    validate_eager("Resampling", X)
    X = to_container(X)
    X = np.asarray(X) if isinstance(X, Array) else X
    table = read_any_table(X, keep_origin=True, wide=True)
    if len(table.types) < 2:
        raise ValueError(f"X must have at least two columns, but its shape is {X.shape}.")
    return X, table


def resolve_procedure(procedure: TableFunction | None, **options: Any) -> TableFunction:
    """Return the procedure, by default `select`, with the `options` that are not at defaults."""
    procedure = select if procedure is None else procedure
    if not callable(procedure):
        raise ValueError(
            "procedure must be a function of a table, such as jaxggm.select or a functools.partial "
            f"of it, not a {type(procedure).__name__}."
        )
    given = {
        name: value
        for name, value in options.items()
        if value is not None and (name not in DEFAULT_OPTIONS or value != DEFAULT_OPTIONS[name])
    }
    if not given:
        return procedure
    try:
        signature(procedure).bind_partial(**given)
    except TypeError:
        raise ValueError(
            f"procedure does not take the options {', '.join(given)}. Apply them inside it, as "
            "functools.partial(jaxggm.select, missing='complete') does."
        ) from None
    return partial(procedure, **given)


def decide_serial(serial: bool | None, procedure: TableFunction, tables: Sequence[Table]) -> bool:
    """Return `serial` as given here or to a partial procedure, or else as it is detected."""
    given = getattr(procedure, "keywords", {}).get("serial") if serial is None else serial
    return bool(resolve_serial(given, tables))


def fit_estimate(
    procedure: TableFunction, X: TableLike, rows: np.ndarray, is_series: bool
) -> Result:
    """Apply a procedure to rows of the user's table, which it validates. Its errors pass."""
    with apply_decisions(Decisions(serial=is_series)):
        estimate = procedure(take_rows(X, rows))
    network = one_graph(read_network(estimate))
    names = names_of(estimate, X if len(network.names) == X.shape[1] else None)
    if isinstance(estimate, Fit):
        return replace(estimate, names=names)
    if isinstance(estimate, Result) and not is_sparse(estimate.weights):
        return estimate
    return Graph(
        weights=jnp.asarray(network.weights),
        status=jnp.int32(0),
        is_signed=jnp.asarray(network.signed),
        names=names,
        quantity=network.quantity,
        data_spec=getattr(estimate, "data_spec", None),
    )


def get_resampling_spec(estimate: Result, serial: bool | None, is_series: bool) -> DataSpec:
    """Return the estimate's specification, with `serial` saying how to resample its rows.

    Unless the user gave `serial`, a procedure that decided otherwise for itself is followed.
    """
    spec = estimate.data_spec or DataSpec()
    is_own_decision = serial is None and spec.serial is not None
    return replace(spec, serial=bool(spec.serial) if is_own_decision else is_series)


def bind_procedure(
    procedure: TableFunction,
    X: TableLike,
    estimate: Result,
    rows: np.ndarray,
    spec: DataSpec,
    has_repeated_rows: bool = False,
) -> Procedure:
    """Return the procedure as a function of indices into X, under the decisions in `spec`."""
    decisions = Decisions(bool(spec.serial), spec.kinds, True, has_repeated_rows)

    def run_eagerly(row_indices: np.ndarray) -> Any:
        with apply_decisions(decisions):
            return procedure(take_rows(X, row_indices))

    table = read_any_table(X, keep_origin=True, wide=True)
    is_traceable = (
        table.has_content("number", "boolean").all()
        and not find_imprecise_columns(table).any()
        # An eager call screens a large problem, and knows how many levels an item has.
        and (estimate.weights.shape[-1] < MIN_LARGE_SIZE or not on_cpu())
        and spec.correlation not in ("polychoric", "auto")
    )
    if not is_traceable:
        return Procedure(run_eagerly, None, estimate, rows)
    values = np.asarray(table.values)
    is_boolean = table.has_content("boolean").all() and not np.isnan(values).any()
    values = values.astype(bool) if is_boolean else values
    traced = Partial(_run_traced, Partial(procedure), decisions, for_tracing(values))
    return Procedure(run_eagerly, traced, estimate, rows)


def fit_and_bind(
    procedure: TableFunction, X: TableLike, serial: bool | None, has_repeated_rows: bool = False
) -> tuple[Procedure, Table, DataSpec]:
    """Fit all rows of X, and return the bound procedure, the table, and how to resample it."""
    X, table = read_source_table(X)
    is_series = decide_serial(serial, procedure, [table])
    rows = np.arange(len(table.values))
    estimate = fit_estimate(procedure, X, rows, is_series)
    spec = get_resampling_spec(estimate, serial, is_series)
    return bind_procedure(procedure, X, estimate, rows, spec, has_repeated_rows), table, spec


def _run_traced(procedure: Partial, decisions: Decisions, values: Array, rows: Array) -> Any:
    with apply_decisions(decisions):
        return procedure(values[rows])
