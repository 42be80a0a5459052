"""Reading the columns of a table into the design of the nodewise regressions."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._inputs.columns import Columns
from jaxggm._nodewise.design import Design
from jaxggm._runtime.tracing import Numbers, is_traced, to_device


def make_design(columns: Columns, missing: str) -> Design:
    """Expand and standardise, in float64 if the data is on the host."""
    table, kinds, _ = columns
    traced = is_traced(table.values)
    xp: Any = jnp if traced else np
    owner = np.repeat(np.arange(len(kinds)), columns.widths)
    kind = np.array(kinds)[owner, None]
    X = (table.values if traced else np.asarray(table.values, float)).T[owner]
    # Under a trace a gap that is not allowed stays NaN, and marks the fit as invalid.
    observed = ~xp.isnan(X) | (missing == "raise")
    if "categorical" in kinds:
        level = np.arange(len(owner)) - np.searchsorted(owner, owner)
        X = xp.where(kind == "categorical", level[:, None] == X, X)

    count = observed.sum(1, keepdims=True)
    centre = xp.where(observed, X, 0).sum(1, keepdims=True) / count
    Z = xp.where(observed, X - centre, 0)
    scale = xp.sqrt((Z**2).sum(1, keepdims=True) / count)
    Z = Z / scale
    Y = xp.where(kind == "continuous", Z, xp.where(kind == "binary", Z > 0, X))
    if traced:
        Z = xp.where(_suits_kind(X, observed, kind), Z, xp.nan)
    arrays = (
        xp.vstack([xp.ones_like(Z[:1]), Z]),
        xp.where(observed, Y, 0),
        centre[:, 0],
        scale[:, 0],
    )
    Z, Y, centre, scale = to_device([A.astype(table.dtype) for A in arrays])
    has_gaps = missing == "pairwise" and (traced or not observed.all())
    observed = to_device(observed)
    return Design(Z, Y, observed, observed, centre, scale, kinds, columns.widths, has_gaps)


def _suits_kind(X: Numbers, observed: Array, kind: np.ndarray) -> Array:
    extreme = (jnp.nanmin(X, 1, keepdims=True) == X) | (jnp.nanmax(X, 1, keepdims=True) == X)
    whole = (X >= 0) & (X % 1 == 0)
    return ~observed | jnp.where(kind == "binary", extreme, whole | (kind != "count"))
