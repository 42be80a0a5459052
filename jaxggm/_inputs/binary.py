"""Reading binary states in either coding, and the parameters of their models."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._inputs.labels import column_label, names_of
from jaxggm._inputs.symmetry import SYMMETRY_TOLERANCE, find_asymmetry
from jaxggm._inputs.tables import Table, read_points
from jaxggm._results.base import Names
from jaxggm._runtime.tracing import Numbers, has_non_finite, is_traced

Coding = tuple[int, int]
BITS: Coding = (0, 1)
SPINS: Coding = (-1, 1)


def as_coding(coding: Any) -> Coding:
    """One of the two codings."""
    if not isinstance(coding, tuple | list) or tuple(coding) not in (BITS, SPINS):
        raise ValueError(f"coding must be (0, 1) or (-1, 1), not {coding!r}.")
    return BITS if tuple(coding) == BITS else SPINS


def as_states(x: Any, coding: Coding, p: int, names: Names = None) -> Array:
    """States (..., p) in the order of `names`. Under a trace, one outside the coding is NaN."""
    names = names or names_of(x)
    x = read_points(x, names, "The table of states")
    if x.shape[-1:] != (p,):
        raise ValueError(f"The states must have {p} variables on their last axis, not {x.shape}.")
    if is_traced(x):
        return jnp.where((x == coding[0]) | (x == coding[1]), x, jnp.nan)
    for place in np.argwhere(~np.isin(x, coding))[:1]:
        raise ValueError(
            f"The states must be {coding[0]} or {coding[1]}, but "
            f"{column_label(place[-1], names)} holds {np.asarray(x)[tuple(place)]:g}."
        )
    return jnp.asarray(x)


def find_coding(X: Any, table: Table, coding: Coding | None = None) -> Coding:
    """The coding that X, read as `table`, uses throughout, gaps aside."""
    if is_traced(table.values):
        # The coding is part of the result's structure, so only a dtype with no -1 can decide it.
        if coding is None and jnp.asarray(X).dtype.kind not in "bu":
            raise ValueError("Traced values cannot be read: pass coding=(0, 1) or coding=(-1, 1).")
        return BITS if coding is None else as_coding(coding)
    values = np.asarray(table.values)
    commoner = SPINS if (values == -1).sum() > (values == 0).sum() else BITS
    coding = commoner if coding is None else as_coding(coding)
    for row, column in np.argwhere(~np.isin(values, coding) & ~np.isnan(values))[:1]:
        label = column_label(column, table.names)
        raise ValueError(
            f"X must be binary, coded 0/1 or -1/+1 throughout, but {label} holds "
            f"{values[row, column]:g} in row {row} where {coding[0]} or 1 was expected. Recode it, "
            "with NaN for gaps, or use neighborhood for a mixed table."
        )
    return coding


def recode_as_bits(table: Table, coding: Coding) -> Table:
    """Return the table in the 0/1 coding."""
    # Any other value, which only a trace lets through, stays non-binary and so invalid.
    values = table.values
    bits = (values - coding[0]) / (coding[1] - coding[0])
    if is_traced(values):
        bits = jnp.where((bits == 0) | (bits == 1) | jnp.isnan(bits), bits, jnp.inf)
    return table._replace(values=bits)


def validate_ising_parameters(J: Numbers, h: Numbers) -> None:
    """Raise `ValueError` for a concrete coupling J and field h that define no Ising model."""
    if is_traced(J, h):
        return
    if has_non_finite(J) or has_non_finite(h):
        raise ValueError("coupling and field must be finite.")
    J = np.asarray(J)
    scale = np.abs(J).max()
    is_self_coupled = np.diag(np.abs(J.diagonal()) > SYMMETRY_TOLERANCE * scale)
    for i, j in np.argwhere(find_asymmetry(J, scale) | is_self_coupled)[:1]:
        raise ValueError(
            f"coupling must be symmetric with a zero diagonal, but see entry ({i}, {j})."
        )
