"""Effective sample sizes for regressions: row j of each matrix is about the response j."""

from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._estimators.nodewise import Regressions
from jaxggm._inputs.evidence import Evidence, measure
from jaxggm._inputs.moments import HOST_TABLE
from jaxggm._linalg.products import matmul, row_dot
from jaxggm._nodewise.design import Design, Objectives
from jaxggm._nodewise.losses import LeastSquares
from jaxggm._runtime.compiling import cached_jit, jit_or_numpy
from jaxggm._runtime.tracing import get_array_namespace


@partial(jit_or_numpy, max_size=HOST_TABLE)
def measure_design_evidence(
    design: Design, objectives: Objectives, serial: Array | bool | None
) -> Evidence:
    """A logistic likelihood allows for rare levels itself, and uses no pairwise moments."""
    xp = get_array_namespace(design.Z)
    kinds = np.array(design.kinds)[design.owner, None]
    Z = xp.where(design.observed, design.Z[1:], xp.nan).T
    # A count's dispersion is estimated from its deviance, but it is the variance that makes noise.
    rows = design.observed.sum(1, dtype=Z.dtype)
    dispersion = xp.maximum(objectives.null_deviance[design.owner] / rows, 1)
    excess = (design.scale**2 / design.centre / dispersion).clip(1)[:, None]
    tails = xp.where(kinds == "count", excess, kinds == "continuous")
    return measure(Z, tails, None, design.has_gaps, serial)


@cached_jit
def correct_deviances(
    regressions: Regressions, evidence: Evidence, B: Array, deviance: Array, rows: Array
) -> tuple[Array, Array, Array]:
    """The deviances and their rows, and the nonzeros of each regression counted with inflation."""
    design, objectives, _ = regressions
    owner = design.owner
    used = B[:, 1:] != 0
    given = (used.sum(1, keepdims=True, dtype=B.dtype) - 1).clip(0) / 2
    inflation = evidence.for_rows(rows[owner, None], given)
    if evidence.noise is not None and design.continuous.any():
        # Gaps filled with means would blunt a predictor, and so join its neighbours. The pairwise
        # moments that were fitted do not.
        G = cast(LeastSquares, objectives.losses["continuous"]).gram
        continuous = design.continuous[owner, None]
        residual = jnp.eye(len(B), B.shape[1], 1, B.dtype) - B * continuous
        variance = row_dot(matmul(residual, G), residual)
        noise = evidence.for_noise(residual[:, 1:] / variance, G[1:, 1:], used | used.T)
        inflation += noise * continuous
        pairwise = design.continuous & jnp.isfinite(deviance)
        deviance = jnp.where(pairwise, evidence.n * variance[design.first, 0], deviance)
        rows = jnp.where(pairwise, evidence.n, rows)
    count = jax.ops.segment_sum(jnp.where(used, inflation, 0).sum(1), owner, len(rows))
    return deviance, rows, count
