"""Training and held-out matrices, from folds of a table or from two tables."""

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._inputs.labels import in_order
from jaxggm._inputs.matrices import read_matrix
from jaxggm._inputs.moments import has_gaps, weighted_moments
from jaxggm._inputs.sample import table_sample
from jaxggm._inputs.serial import resolve_serial
from jaxggm._inputs.symmetry import find_asymmetry
from jaxggm._inputs.tables import (
    check_table,
    drop_incomplete_rows,
    find_imprecise_columns,
    for_tracing,
    read_table,
    read_values,
    refuse_non_finite,
)
from jaxggm._linalg.products import outer
from jaxggm._runtime.arguments import as_numbers
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.tracing import is_traced, to_device, to_host
from jaxggm._selection.criteria import Criterion
from jaxggm._selection.splits import Resamples, draw_rows, split_matrices

TRIALS = 5  # the most parts of the data that are kept unseen in turn
MANY_SPLITS = 20  # of so many independent ones, a single part is enough


class Splits(NamedTuple):
    """B problems to fit, and what to score each against.

    Attributes:
        train: The matrices to fit: (B, p, p), (B, K, p, p) for joint fits, or one (p, p).
        held_out: What the loss gets beside each fit, by default matrices like `train`. For another
            loss, any pytree of arrays with the leading axis B.
        features: If given, such a pytree of further inputs to `log_penalty`.
    """

    train: Any
    held_out: Any
    features: Any = None


type Trials = list[tuple[Splits, Splits]]


class _Nesting:
    """A function that makes nested splits from the rows, and the arrays that it is valid for.

    All instances are equal, so that new splits recompile nothing.
    """

    def __init__(self, make_trials: Callable[[], Trials], splits: Splits) -> None:
        self._make_trials = make_trials
        self._arrays = splits[:2]

    def get_trials(self, splits: Splits) -> Trials:
        """Return the nested splits, or none if the arrays of `splits` have been changed."""
        is_copy = all(
            np.shape(new) == old.shape and np.allclose(new, old)
            for new, old in zip(splits[:2], self._arrays, strict=True)
        )
        return self._make_trials() if is_copy else []

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Nesting)

    def __hash__(self) -> int:
        return hash(_Nesting)


class _NestedSplits(Splits):
    """Splits that can still reach their rows, and so can keep some of them wholly unseen."""

    nesting: _Nesting | None = None


def _nest(nesting: _Nesting | None, arrays: Iterable[Any]) -> _NestedSplits:
    splits = _NestedSplits(*arrays)
    splits.nesting = nesting
    return splits


jax.tree_util.register_pytree_node(_NestedSplits, lambda x: (tuple(x), x.nesting), _nest)


def _with_trials(splits: Splits, make_trials: Callable[[], Trials]) -> Splits:
    splits = to_device(splits)
    return splits if is_traced(splits) else _nest(_Nesting(make_trials, splits), splits)


def trials_of(given: Any, splits: Splits) -> Trials:
    """Pairs of splits to learn from, and of splits whose held-out data those do not contain."""
    if (nesting := getattr(given, "nesting", None)) and (trials := nesting.get_trials(given)):
        return trials
    groups = _groups(len(splits.train))[: 1 if len(splits.train) >= MANY_SPLITS else None]
    return [
        (jax.tree.map(itemgetter(~unseen), splits), jax.tree.map(itemgetter(unseen), splits))
        for unseen in groups
        if not unseen.all()
    ]


def _groups(count: int) -> list[np.ndarray]:
    return [np.arange(count) % TRIALS == group for group in range(min(count, TRIALS))]


@run_on_input_device
def folds(
    X: Any,
    num_folds: Any = 5,
    *,
    key: Array | None = None,
    standardize: bool = True,
    missing: str = "raise",
    rows: bool = False,
    serial: bool | None = None,
) -> Splits:
    """The splits of cross-validation, with the rows of X assigned to folds at random.

    They are those of `select`: `num_folds` may be anything that it takes as `folds`, and the folds
    of a time series are contiguous, as `serial` says or as is detected. If
    `standardize`, each is scaled by its training rows, so penalties are on the correlation scale.
    With `rows=True` they hold the rows themselves, for nodewise and Ising fits. Those are cut to
    the sizes of the smallest split.

    >>> folds(np.random.default_rng(0).normal(size=(30, 4)), 3).train.shape
    (3, 4, 4)
    """
    table = read_table(X, missing)
    if rows and (missing == "pairwise" or is_traced(table.values)):
        raise ValueError("rows=True needs complete rows, and must be called outside jit and vmap.")
    criterion = Criterion("cv", 0, key, num_folds, serial=resolve_serial(serial, [table]))
    (marks,) = draw_rows(criterion, [table], missing)

    def split(marks: Resamples) -> Splits:
        if rows:
            values = np.asarray(table.values)
            values = values - find_imprecise_columns(table) * values.mean(0)  # keeps their digits
            values = values.astype(bool) if table.has_content("boolean").all() else values
            return Splits(*(for_tracing(_rows(values, np.asarray(side) > 0)) for side in marks))
        (train, test, _), sd = split_matrices(table, "pearson", missing, marks)
        units = 1 if standardize else outer(sd)
        return Splits(train * units, test * units)

    def trials() -> Trials:
        (train, held), found = to_host(marks), []
        for group in _groups(len(train)):
            seen = ~held[group].any(0)[None]
            inner = Resamples(train * seen, held * seen)
            usable = ((inner.train > 0).sum(1) > 2) & inner.held.any(1)
            if not usable.any():
                return []
            inner = Resamples(inner.train[usable], inner.held[usable])
            found.append((split(inner), split(Resamples(train[group], held[group]))))
        return found

    return _with_trials(split(marks), trials)


def _rows(values: np.ndarray, marks: np.ndarray) -> np.ndarray:
    return np.stack([values[mark][: marks.sum(1).min()] for mark in marks])


@run_on_input_device
def holdout(
    X_train: Any, X_held_out: Any, *, standardize: bool = True, missing: str = "raise"
) -> Splits:
    """One split, such as of earlier and later rows. The training rows give the centre and scale."""
    train = check_table(read_values(X_train, keep_origin=True), missing)
    held = read_values(in_order(X_held_out, train.names, "X_held_out"), keep_origin=True)
    if train.values.shape[1] != held.values.shape[1]:
        raise ValueError("X_train and X_held_out must have the same columns.")
    if is_traced(held.values):
        held = check_table(held, missing)
    else:
        refuse_non_finite(held, missing)
        held = drop_incomplete_rows(held) if missing == "complete" else held
    sample = table_sample(train, "pearson", missing)
    Z = (to_host(held.values) - sample.mean[None]) / sample.sd[None]
    units, gaps = 1 if standardize else outer(sample.sd), has_gaps(held, missing)

    def split(Z: Any) -> Splits:
        Z = jnp.asarray(Z, train.dtype)
        test = weighted_moments(Z, jnp.ones_like(Z[:, 0]), gaps, center=False).covariance
        return Splits(*(jnp.asarray(A * units, train.dtype)[None] for A in (sample.R, test)))

    def trials() -> Trials:
        first, second = split(Z[: len(Z) // 2]), split(Z[len(Z) // 2 :])
        return [(first, second), (second, first)]

    return _with_trials(split(Z), trials)


def read_splits(splits: Any, tables: bool, matrices: bool) -> Splits:
    """The splits as arrays that share a leading axis. They hold `tables` of rows, or else not.

    With the default loss, a Gaussian estimator needs `matrices` held out too.
    """
    if not (isinstance(splits, tuple) and len(splits) in (2, 3)):
        raise ValueError(
            "splits must be Splits(train, held_out). For a table of data, make them with "
            "jaxggm.learn.folds(X) or jaxggm.learn.holdout(X_train, X_held_out)."
        )
    train, held_out, features = Splits(*splits)
    if not tables:
        train = read_matrix(train).S if np.ndim(train) < 3 else as_numbers(train, "train")
    train = jnp.asarray(train)
    square = train.shape[-1] == train.shape[-2]
    is_symmetric = tables and square and not find_asymmetry(1.0 * train, train.std()).any()
    if is_symmetric if tables else not square:
        raise ValueError(
            "Nodewise and Ising estimators need the rows of folds(X, rows=True), and Gaussian ones "
            f"need matrices, but train has shape {train.shape}."
        )
    if matrices and not tables:
        held_out = jnp.asarray(as_numbers(held_out, "held_out"), train.dtype)
        if held_out.shape != train.shape:
            raise ValueError(
                f"held_out must have the shape of train, {train.shape}, not {held_out.shape}."
            )
    splits = jax.tree.map(jnp.asarray, Splits(train, held_out, features))
    return jax.tree.map(lambda leaf: leaf[None], splits) if train.ndim == 2 else splits
