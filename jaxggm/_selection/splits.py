"""Folds and subsamples, as weights on the rows, which keep every shape fixed."""

from functools import partial
from numbers import Number
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxggm._inputs.correlations import Resampler, resampler
from jaxggm._inputs.moments import HOST_TABLE
from jaxggm._inputs.tables import Table
from jaxggm._runtime.arguments import read_count, read_key
from jaxggm._runtime.batching import batch_map
from jaxggm._runtime.compiling import cached_jit
from jaxggm._runtime.control_flow import scan
from jaxggm._runtime.decisions import get_decisions
from jaxggm._runtime.device import compute_batch_size, on_cpu, require_memory
from jaxggm._runtime.tracing import Numbers, choose_array_namespace, disable_nan_checks
from jaxggm._selection.criteria import Criterion

MASK_BYTES = 16  # for each row of each resample, while it is drawn
HELD_MATRICES = 12  # for each resample: its matrices, its warm starts, and their copies


class Resamples(NamedTuple):
    """The (B, n) weights of the rows that each resample fits, and of those that it holds out."""

    train: Any
    held: Any = None


def draw_rows(criterion: Criterion, tables: list[Table], missing: str) -> list[Resamples]:
    """The resamples of each table. The tables are disjoint parts of one X."""
    folds = criterion.folds
    key = read_key(criterion.key)
    given = tables[0].given or len(tables[0].values)
    row_indices = [np.arange(given) if table.rows is None else table.rows for table in tables]
    stars = criterion.name == "stars"
    if not stars and not isinstance(folds, Number):
        whole = _read_given_rows(folds, given, row_indices)
        return [Resamples(whole.train[:, rows], whole.held[:, rows]) for rows in row_indices]
    count = read_count(
        criterion.subsamples if stars else folds, "subsamples" if stars else "folds", 2
    )
    if not stars and count > (fewest := min(map(len, row_indices))):
        raise ValueError(f"folds must be between 2 and the number of rows ({fewest}), not {count}.")
    _validate_memory(count, given)
    # Contiguous folds keep the copies of a row together, which a bootstrap leaves adjacent.
    is_contiguous = criterion.serial | (not stars and get_decisions().has_repeated_rows)
    draw = partial(_draw_subsamples if stars else _draw_folds, key, count, given, is_contiguous)
    return [
        draw(rows, _find_usable_rows(table, missing))
        for rows, table in zip(row_indices, tables, strict=True)
    ]


def _validate_memory(count: int, n: int) -> None:
    require_memory(
        MASK_BYTES * count * n, f"Marking {count:,} resamples of {n:,} rows", "Use fewer."
    )


def _find_usable_rows(table: Table, missing: str) -> Any:
    """A trace cannot drop incomplete rows. Passing them over draws what an eager call would."""
    xp = choose_array_namespace(table.values)
    return xp.isfinite(table.values).any(1) | (missing != "complete")


def _draw_ranks(key: Array, given: int, rows: Array, usable: Array) -> Array:
    """A random order of the usable rows, with the others after them."""
    return jnp.where(usable, jax.random.permutation(key, given)[rows], given).argsort().argsort()


@partial(cached_jit, static_argnums=(1, 2))
def _draw_folds(
    key: Array, count: int, given: int, is_contiguous: Array, rows: Array, usable: Array
) -> Resamples:
    shuffled = _draw_ranks(key, given, rows, usable) % count
    contiguous = ((jnp.cumsum(usable) - 0.5) * count / usable.sum()).astype(shuffled.dtype)
    fold = jnp.where(is_contiguous, contiguous, shuffled)
    held = fold[None] == jnp.arange(count)[:, None]
    return Resamples(~held & usable[None], held & usable[None])


@partial(cached_jit, static_argnums=(1, 2))
def _draw_subsamples(
    key: Array, count: int, given: int, is_contiguous: Array, rows: Array, usable: Array
) -> Resamples:
    """StARS takes `10 sqrt(n)` rows, or `0.8 n` up to n = 144; of a series, one stretch."""
    n = usable.sum()
    size = jnp.where(n > 144, jnp.floor(10 * jnp.sqrt(n)), 4 * n // 5)

    def draw(key: Array) -> Array:
        stretch = usable & ((jnp.cumsum(usable) + jax.random.randint(key, (), 0, n)) % n < size)
        return jnp.where(is_contiguous, stretch, _draw_ranks(key, given, rows, usable) < size)

    return Resamples(jax.vmap(draw)(jax.random.split(key, count)))


def _read_given_rows(folds: Any, given: int, row_indices: list[np.ndarray]) -> Resamples:
    if hasattr(folds, "get_n_splits"):
        classes = np.zeros(given, int)
        for label, rows in enumerate(row_indices):
            classes[rows] = label
        _validate_memory(folds.get_n_splits(classes[:, None], classes), given)
        folds = folds.split(classes[:, None], classes)

    def weights(rows: Numbers) -> np.ndarray:
        rows = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else np.asarray(rows)
        if (
            rows.ndim != 1
            or rows.dtype.kind not in "iu"
            or not 0 <= rows.min() <= rows.max() < given
        ):
            raise ValueError(f"its indices must lie from 0 to {given - 1}")
        return np.bincount(rows, minlength=given).astype(np.float32)

    try:
        train, held = np.array([(weights(a), weights(b)) for a, b in folds]).swapaxes(0, 1)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"folds must be a number, a splitter, or pairs of training and held-out rows: {error}."
        ) from None
    return Resamples(train, held)


class Split(NamedTuple):
    """Matrices to fit, and those to score the fits against, from `rows` held-out rows."""

    train: Any
    test: Any
    rows: Any


def split_matrices(table: Table, method: str, missing: str, rows: Resamples) -> tuple[Split, Array]:
    """Each resample's matrices, and its training rows' deviations, which scale them."""
    count = len(rows.train)
    p = table.values.shape[1]
    needed = HELD_MATRICES * count * p * p * table.dtype.itemsize
    require_memory(
        needed, f"Holding {count:,} resamples of {p:,} variables", "Use fewer of either."
    )
    source = resampler(table, method, missing)
    batch_size = compute_batch_size(max(p, rows.train.shape[1]) ** 2, count)
    with disable_nan_checks():
        if method == "pearson" and on_cpu() and source.Z.size <= HOST_TABLE:
            return scan(Partial(lambda _, one: (None, _compute_split(source, one))), None, rows)[1]
        return batch_map(Partial(_compute_split, source), rows, batch_size=batch_size)


def _compute_split(source: Resampler, rows: Resamples) -> tuple[Split, Array]:
    R, sd, test = source.split(*rows)
    return Split(R, test, None if test is None else rows.held.sum(dtype=R.dtype)), sd
