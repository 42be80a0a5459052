"""Resampling: any procedure from rows to a graph, on many choices of rows.

A procedure runs in compiled batches if it can be traced, and gives the same graph that way. Any
other runs eagerly, one resample at a time, as does a resample that fails in a batch.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.tree_util import Partial

from jaxggm._execution.attempt import WORKING_MATRICES
from jaxggm._execution.retry import Fallbacks, limit_fallbacks, needs_retry, retry_elements
from jaxggm._results.base import ConvergenceError, Result
from jaxggm._runtime.arguments import read_count, read_key
from jaxggm._runtime.batching import batch_map
from jaxggm._runtime.device import compute_batch_size, on_cpu, require_memory
from jaxggm._runtime.progress import ProgressBar
from jaxggm._runtime.tracing import Numbers, choose_array_namespace, move_small_arrays_to_host
from jaxggm.inference._procedures import Graph, Procedure, weights_of

ROUND_ENTRIES = 2**23  # weights or row numbers held between summaries: tens of megabytes
ROUND_RESAMPLES = 256  # and few enough resamples that the progress bar moves
BATCH_FROM = 128  # resamples of one size; fewer would not repay the compile
AGREEMENT = 2e-3  # of the largest weight
BYTES_PER_KEY = 24  # a resample's key, and the counters that it is made from
FIT_MATRICES = min(WORKING_MATRICES.values())


class Batching(NamedTuple):
    """How resamples are run, as in `batch_map`."""

    batch_size: int | None
    mesh: Mesh | None


def are_weights_close(found: np.ndarray, expected: np.ndarray) -> bool:
    """Whether two sets of weights are the same but for the fits' tolerance."""
    return bool(np.abs(found - expected).max() <= AGREEMENT * np.abs(expected).max())


def as_matrices(pairs: Any, p: int) -> np.ndarray:
    """The symmetric matrices with these values for their pairs, and zeros on the diagonal."""
    pairs, (i, j) = np.asarray(pairs), np.triu_indices(p, 1)
    A = np.zeros((*pairs.shape[:-1], p, p), pairs.dtype)
    A[..., i, j] = A[..., j, i] = pairs
    return A


def _summarize(traced: Partial, rows: Array) -> tuple[Array, Array]:
    """Return the weights of the pairs, and whether the resample must be run again eagerly."""
    result = traced(rows)
    if isinstance(result, Result):
        W, is_failed = result.weights, needs_retry(result)
    else:
        W = result.astype(jnp.result_type(result, 1.0))
        is_failed = ~jnp.isfinite(W).all()
    return W[np.triu_indices(len(W), 1)], is_failed


class ResampleRunner:
    """Applies a procedure to rounds of resamples, of which there are `count` of each size.

    If `is_exact`, the traced procedure is known to agree with the eager one.
    """

    def __init__(
        self, procedure: Procedure, count: int, batching: Batching, is_exact: bool = False
    ) -> None:
        self._first_error: Exception | None = None
        self._procedure, self._batching, self._expected = procedure, batching, procedure.weights
        worthwhile = count >= BATCH_FROM or any(asked is not None for asked in batching)
        self._batched = is_exact or (procedure.traced is not None and worthwhile and self._agrees())

    def _agrees(self) -> bool:
        # As many lanes as a round will have, so that they share a compile.
        rows = np.repeat(self._procedure.rows[None], self._batching.batch_size or 1, 0)
        try:
            values, is_failed = self._run_batches(rows)
            weights = np.asarray(values[0])
            # A resample's folds differ from the estimate's, so an eager one is the second check.
            return not is_failed[0] and (
                are_weights_close(weights, self._expected)
                or are_weights_close(weights, weights_of(self._procedure.eager(rows[0])))
            )
        except Exception:  # it ran eagerly on all rows, so the cause is a need of concrete values
            return False

    def raise_if_most_failed(self, failure_count: int, resample_count: int) -> None:
        """Raise `ConvergenceError` with the first cause, if over half of the resamples failed."""
        if 2 * failure_count > resample_count and self._first_error is not None:
            raise ConvergenceError(
                f"The procedure failed on at least {failure_count} of {resample_count} resamples, "
                "so the others are not a fair sample. The first cause was: "
                f"{type(self._first_error).__name__}: {self._first_error}"
            ) from self._first_error

    def _run_batches(self, rows: np.ndarray) -> tuple[Numbers, np.ndarray]:
        summarize = Partial(_summarize, self._procedure.traced)
        # A result shows whether it failed, and a mere matrix may not.
        has_status = not isinstance(self._procedure.estimate, Graph)
        with limit_fallbacks(Fallbacks.NONE if has_status else Fallbacks.WORKING_PRECISION):
            outputs = batch_map(summarize, rows.astype(np.int32), **self._batching._asdict())
        return move_small_arrays_to_host(outputs)

    def __call__(self, rows: np.ndarray, bar: ProgressBar) -> tuple[Numbers, np.ndarray]:
        """Return the weights for each of the (B, m) row indices, and whether each has any."""
        if self._batched:
            values, is_failed = self._run_batches(rows)
        else:
            values = np.zeros((len(rows), len(self._expected)), jnp.result_type(float))
            is_failed = np.ones(len(rows), bool)
        bar.update((~is_failed).sum())

        def rerun(index: int) -> tuple[Numbers, np.ndarray]:
            bar.update()
            return weights_of(self._procedure.eager(rows[index])), np.array(False)

        outputs, error = retry_elements((values, is_failed), np.flatnonzero(is_failed), rerun)
        self._first_error = self._first_error or error
        values, is_failed = move_small_arrays_to_host(outputs)
        return choose_array_namespace(values).where(is_failed[:, None], 0, values), ~is_failed


def generate_key_batches(
    key: Any, count: int, n: int, p: int, batching: Batching
) -> Iterator[Array]:
    """The resamples' keys, as many at a time as keep memory bounded and every device busy."""
    batch_size, mesh = batching
    require_memory(BYTES_PER_KEY * count, f"Drawing {count:,} resamples", "Use fewer resamples.")
    if batch_size is not None:
        lanes = min(read_count(batch_size, "batch_size"), count)
        needed = lanes * (n * p + FIT_MATRICES * p * p) * jnp.result_type(float).itemsize
        require_memory(needed, f"Fitting {lanes:,} resamples at once", "Use a smaller batch_size.")
    size = min(ROUND_RESAMPLES, max(ROUND_ENTRIES // max(p * p, n), 1))
    size = max(size, batch_size or (1 if on_cpu() else compute_batch_size(max(n, p) * p)))
    keys, size = jax.random.split(read_key(key), count), size * (1 if mesh is None else mesh.size)
    return (keys[first : first + size] for first in range(0, count, size))


def generators_of(keys: Array) -> list[np.random.Generator]:
    """For each key, a generator on the host, which permutes with no compile."""
    return [np.random.default_rng(seed) for seed in np.asarray(jax.random.key_data(keys))]
