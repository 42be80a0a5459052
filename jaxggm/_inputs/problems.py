"""The rules for the values of a problem.

They are checked on the device, where a flaw becomes a status. An eager call then looks at the same
flaws again to name the first.
"""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._inputs.labels import column_label
from jaxggm._inputs.symmetry import find_asymmetry
from jaxggm._linalg.products import diagonal, on_diagonal, outer
from jaxggm._results.base import Names
from jaxggm._runtime.compiling import cached_jit, should_compile_fast
from jaxggm._runtime.tracing import (
    get_array_namespace,
    get_working_dtype,
    is_concretely_true,
    is_eager,
)
from jaxggm._solvers.parts import Parts
from jaxggm._solvers.penalty import Entrywise, Scaled
from jaxggm._solvers.problem import Problem
from jaxggm.penalties import BUILT_IN, L1, Slope


class Violation(NamedTuple):
    """Where an argument breaks a rule."""

    name: str
    where: Any
    values: Any
    rule: str


def in_range(variances: Any) -> Any:
    """Whether a precision's smallest edge and largest entry can be held in these units."""
    info = jnp.finfo(variances.dtype)
    least = float(info.tiny) / float(info.eps) ** 1.5
    return (variances >= least) & (variances <= 1 / least)


def range_error(column: int, names: Names, dtype: Any) -> ValueError:
    """The error for a variance that is not `in_range`."""
    return ValueError(
        f"The variance of {column_label(column, names)} is too large or too small for a precision "
        f"matrix in {dtype}. Change its units."
    )


def _list_strength_violations(name: str, lam: Array) -> Iterator[Violation]:
    xp = get_array_namespace(lam)
    yield Violation(name, ~(lam >= 0), lam, "not be NaN or negative")
    if lam.ndim == 2:
        yield Violation(name, find_asymmetry(lam, xp.minimum(lam, lam.T)), lam, "be symmetric")


def _list_violations(problem: Problem) -> Iterator[Violation]:
    xp = get_array_namespace(problem.S)
    S, w, penalty = problem
    S = S[0] if len(S) == 1 else S
    yield Violation("S", ~xp.isfinite(S), S, "be finite, with no NaN or inf")
    variances = diagonal(S)
    if type(penalty) is L1 and penalty.penalize_diagonal:  # the penalty is added to each variance
        slope = diagonal(penalty.lam) if penalty.lam.ndim else penalty.lam
        is_usable = (variances == 0) & xp.broadcast_to(
            (slope > 0) & (slope < np.inf), variances.shape
        )
        variances = xp.where(is_usable, xp.broadcast_to(slope, variances.shape), variances)
    yield Violation("variance", variances <= 0, variances, "be positive")
    yield Violation("range", ~in_range(variances), variances, "")
    skewed = find_asymmetry(S, outer(xp.sqrt(diagonal(S))))
    yield Violation(
        "S", skewed, S, "be a symmetric covariance or correlation matrix, not a table of data"
    )
    w = w.ravel()
    yield Violation("class_weights", ~(w > 0) | xp.isinf(w), w, "be positive and finite")
    given: Any = penalty.penalty if isinstance(penalty, Scaled) else penalty
    if type(given) not in BUILT_IN and not isinstance(given, Parts):
        for path, leaf in jax.tree.leaves_with_path(given):
            yield Violation(
                f"penalty{jax.tree_util.keystr(path)}", xp.isnan(leaf), leaf, "not be NaN"
            )
        return
    for name, lam in given.strengths().items():
        yield from _list_strength_violations(name, lam)
    if isinstance(given, Slope):
        rising = xp.diff(given.lams, prepend=given.lams[:1]) > 0
        yield Violation(
            "lams", rising | xp.isinf(given.lams), given.lams, "be finite and never rise"
        )
    if isinstance(given, Entrywise) and given.penalize_diagonal:
        name, lam = list(given.strengths().items())[given.on_positive]
        banned = xp.isinf(lam) & (on_diagonal(lam) if lam.ndim else True)
        yield Violation(name, banned, lam, "be finite on a penalised diagonal")


@cached_jit
def is_valid(problem: Problem) -> Array:
    """Whether the problem's values break no rule."""
    return ~reduce(operator.or_, (flaw.where.any() for flaw in _list_violations(problem)))


def require_valid(problem: Problem, names: Names = None, **renamed: str) -> None:
    """In an eager call, raise a `ValueError` that names the first rule that the problem breaks."""
    if not is_eager(problem) or (not should_compile_fast(problem.S.size) and is_valid(problem)):
        return
    with np.errstate(all="ignore"):
        as_held = jax.tree.map(lambda x: np.asarray(x, get_working_dtype(np.asarray(x))), problem)
        raise_first_violation(
            (f._replace(name=renamed.get(f.name, f.name)) for f in _list_violations(as_held)), names
        )


def raise_first_violation(flaws: Any, names: Names = None) -> None:
    """Raise a `ValueError` for the first violation that is present. Traced ones are skipped."""
    for name, where, values, rule in flaws:
        if not is_concretely_true(where):
            continue
        index = tuple(int(i) for i in np.unravel_index(np.argmax(where), np.shape(where)))
        value = np.asarray(values)[index]
        if name == "range" or (name == "variance" and value > 0):
            raise range_error(index[-1], names, values.dtype)
        if name == "variance":
            owner = f" in class {index[0]}" if len(index) > 1 else ""
            raise ValueError(
                f"The variance of {column_label(index[-1], names)}{owner} is {value:g}, but the "
                "diagonal of a covariance matrix S must be positive. Drop a constant column; "
                "for a table of data X, pass jaxggm.covariance(X)."
            )
        place = f"{name}{list(index)}" if index else name
        if name == "S" and names:
            place += f" ({names[index[-2]]!r}, {names[index[-1]]!r})"
        raise ValueError(f"{name} must {rule}, but {place} is {value:g}.")
