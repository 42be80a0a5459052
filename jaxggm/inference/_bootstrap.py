"""The bootstrap: a procedure, or one penalty, on rows that are drawn with replacement."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.tree_util import Partial

from jaxggm._estimators.estimators import scale_weights
from jaxggm._estimators.glasso import glasso, known_graph, make_unit_problem
from jaxggm._inputs.correlations import resampler
from jaxggm._inputs.sample import Sample, read_sample
from jaxggm._inputs.serial import compute_block_length
from jaxggm._inputs.tables import Table, check_table
from jaxggm._results.base import Result, unwrap_result
from jaxggm._results.fit import Fit, in_units
from jaxggm._runtime.arguments import read_count, read_number, validate_eager
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.progress import ProgressBar
from jaxggm._runtime.tracing import choose_array_namespace, to_device
from jaxggm.inference._intervals import MAX_DRAWS, Bootstrap
from jaxggm.inference._procedures import Procedure, fit_and_bind, resolve_procedure
from jaxggm.inference._resampling import Batching, ResampleRunner, as_matrices, generate_key_batches
from jaxggm.inference._tally import Tally


@run_on_input_device
def bootstrap(
    X: Any,
    procedure: Any = None,
    *,
    num_resamples: int = 1000,
    level: float = 0.95,
    serial: bool | None = None,
    key: Array | None = None,
    batch_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool = False,
    lam: Any = None,
    refit: bool = False,
    correlation: str = "pearson",
    missing: str = "raise",
    edge_weights: Any = None,
    zeros: Any = None,
) -> Bootstrap:
    """Repeat a procedure on resamples of the rows, and summarise each edge's weight.

    The intervals are for what the procedure gives, its shrinkage and its choices included. A
    resample on which it fails, as when a column is constant there, is left out and counted.
    Each resample is read by the `data_spec` of the estimate.

    Args:
        X: A table of shape (n, p).
        procedure: A function from a table to a graph: `select`, which is the default, `ising.fit`,
            `neighborhood`, a partial of one, or your own. A number or a matrix is a `lam`.
        num_resamples: How many resamples to draw.
        level: The level of the percentile intervals.
        serial: Whether the rows are a time series, to be resampled in blocks. By default that is
            detected.
        key: A `jax.random` key. The default is fixed.
        batch_size: As in `batch_map`, like `mesh` and `progress`.
        lam: In place of a procedure, the graphical lasso at this penalty, on the correlation scale.
            Zero gives the ordinary partial correlations.
        refit: As in `select`, like `correlation`, `missing`, `edge_weights` and `zeros`. They apply
            to the fit at `lam`, or are passed to the procedure.

    Returns:
        A `Bootstrap`, which stands for the estimate.

    Raises:
        ConvergenceError: If the procedure fails on most resamples. It names the first cause.

    >>> X = np.random.default_rng(0).normal(size=(100, 3)).cumsum(1)  # a chain
    >>> float(bootstrap(X, 0.1, num_resamples=50).frequency[0, 1])
    1.0
    """
    level = float(read_number(level, "level", 0, 1))
    count = read_count(num_resamples, "num_resamples", 2)
    validate_eager("bootstrap", X, procedure, lam, edge_weights, zeros, key)
    if lam is not None and procedure is not None:
        raise ValueError("Give a procedure or a lam, but not both.")
    reading: Any = {"correlation": correlation, "missing": missing}
    has_fixed_lam = lam is not None or not (
        procedure is None or callable(procedure) or isinstance(procedure, Result)
    )
    if has_fixed_lam:
        given = procedure if lam is None else lam, edge_weights, zeros
        sample = read_sample(X, None, None, *given, serial=serial, effective_n=False, **reading)
        whole = _at_lam(sample, refit, *given)
        table, spec = cast(Table, sample.table), sample.spec
    else:
        procedure = resolve_procedure(
            procedure, refit=refit, edge_weights=edge_weights, zeros=zeros, **reading
        )
        whole, table, spec = fit_and_bind(procedure, X, serial, has_repeated_rows=True)
    block_length = compute_block_length([table]) if spec.serial else 1
    batching = Batching(batch_size, mesh)
    return _run(whole, has_fixed_lam, block_length, count, level, key, batching, progress)


def _run(
    whole: Procedure,
    is_exact: bool,
    block_length: int,
    count: int,
    level: float,
    key: Any,
    batching: Batching,
    progress: bool,
) -> Bootstrap:
    fit, n = whole.estimate, len(whole.rows)
    p, dtype = fit.weights.shape[-1], jnp.result_type(fit.weights.dtype)
    rounds, pairs = generate_key_batches(key, count, n, p, batching), p * (p - 1) // 2
    tally, draws = Tally(pairs, count, (1 - level) / 2, dtype), []
    engine = ResampleRunner(whole, count, batching, is_exact)
    failure_count = 0
    with ProgressBar(total=count, disable=not progress) as bar:
        for keys in rounds:
            values, good = engine(_draw_rows(keys, n, block_length), bar)
            failure_count += int((~good).sum())
            engine.raise_if_most_failed(failure_count, count)
            tally.add(values, good)
            draws += [values[good]] if count * pairs <= MAX_DRAWS else []
    summaries = [as_matrices(x, p).astype(dtype) for x in (whole.weights, *tally.summaries())]
    arrays = to_device(
        [*summaries, choose_array_namespace(draws).concatenate(draws) if draws else None]
    )
    about: Any = *arrays, level, count, failure_count, block_length
    return Bootstrap(unwrap_result(fit), *about)


def _at_lam(sample: Sample, refit: bool, lam: Any, edge_weights: Any, zeros: Any) -> Procedure:
    """The graphical lasso, on counts of the rows, so that ranks and levels are found only once."""
    table: Any = sample.table
    weights = make_unit_problem(sample.matrix, edge_weights, zeros).penalty.lam
    lam = scale_weights(weights, sample.matrix.strength(lam, "lam"))
    start, estimator = glasso(sample.R, lam), Partial(_refitted if refit else glasso)
    fit = to_device(in_units(estimator(sample.R, lam, init=start), sample.sd))
    spec = replace(sample.spec, effective_n=True, max_inflation=None)  # no criterion is used
    source = resampler(table, cast(str, spec.correlation), spec.missing)
    on_rows = Partial(_counted, source, estimator, lam, start)

    def run_eagerly(rows: np.ndarray) -> Fit:
        check_table(table.take(rows), spec.missing)  # names a column that is constant there
        return on_rows(rows)

    estimate = sample._replace(spec=spec).label(fit)
    return Procedure(run_eagerly, on_rows, estimate, np.arange(len(table.values)))


def _counted(correlate: Any, estimator: Partial, lam: Array, start: Fit, rows: Array) -> Fit:
    counts = jnp.zeros(rows.shape, correlate.Z.dtype).at[rows].add(1)
    return estimator(correlate(counts)[0], lam, init=start)


def _refitted(R: Array, lam: Array, init: Fit) -> Fit:
    fit = glasso(R, lam, init=init)
    # A failed fit has no edges, and the refit of that graph would succeed.
    refit = known_graph(fit.where_converged(R, jnp.nan), fit.adjacency, init=fit)
    return replace(refit, status=jnp.where(fit.converged, refit.status, fit.status))


def _draw_rows(keys: Array, row_count: int, block_length: int) -> np.ndarray:
    """Draw `row_count` rows in circular blocks for each key, with copies of a row adjacent.

    A procedure that cross-validates on contiguous folds then holds out no copy of a training row.
    Blocks are ordered by time, and single rows by a fixed shuffle, since they may be sorted.
    """
    order = np.arange(row_count, dtype=np.int32)
    order = order if block_length > 1 else np.random.default_rng(0).permutation(order)
    starts = np.array(_draw_integers(keys, row_count))
    whole_blocks = starts[:, : row_count // block_length]  # a view; a partial block stays last
    whole_blocks[:] = order[np.sort(order.argsort().astype(np.int32)[whole_blocks])]
    block_index, offset = np.divmod(np.arange(row_count, dtype=np.int32), block_length)
    return (starts[:, block_index] + offset) % row_count


@partial(jax.jit, static_argnums=1)
def _draw_integers(keys: Array, n: int) -> Array:
    return jax.vmap(lambda key: jax.random.randint(key, (n,), 0, n))(keys)
