"""From standardised coefficients to the data's units, and to the graph that they define."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxggm._linalg.products import matmul
from jaxggm._nodewise.design import Design
from jaxggm._nodewise.newton import Coefficients
from jaxggm._results.fit import fill_nan_if
from jaxggm._results.nodewise import NeighborhoodFit
from jaxggm._runtime.compiling import cached_jit
from jaxggm._solvers.certificate import Status


@partial(cached_jit, static_argnames="rule")
def make_neighborhood_fit(
    design: Design, point: Coefficients, lam: Array, rule: str, strict: bool
) -> NeighborhoodFit:
    """One point of a path, in the data's units."""
    status = point.status.max()
    B = fill_nan_if(
        point.B, (status == Status.INVALID_INPUT) | (strict & (status > Status.AT_FLOOR))
    )
    for kind, _, rows in design.groups:
        if kind == "categorical":  # only differences between its intercepts mean anything
            B = B.at[rows, 0].add(-B[rows, 0].mean(1, keepdims=True))
    continuous = design.continuous[design.owner]
    unit = jnp.where(continuous, design.scale, 1)
    origin = jnp.where(continuous, design.centre, 0)
    coef = B[:, 1:] * (unit[:, None] / design.scale[None])
    intercept = origin + unit * B[:, 0] - matmul(coef, design.centre)
    error = fill_nan_if(point.error.max(), status == Status.INVALID_INPUT)
    weights = compute_edge_weights(design, B, rule)
    return NeighborhoodFit(coef, intercept, weights, lam, error, point.steps.max(), status)


@partial(cached_jit, static_argnames="rule")
def compute_edge_weights(design: Design, B: Array, rule: str) -> Array:
    """Join each pair's two regressions: "and" needs both to select the other, and "or" either."""
    B = B[:, 1:]
    p = len(design.kinds)
    if len(B) > p:
        blocks = partial(jax.ops.segment_sum, segment_ids=design.owner, num_segments=p)
        widths = jnp.asarray(design.widths, B.dtype)
        size = blocks(blocks(jnp.abs(B)).T).T / (widths[:, None] * widths[None])
        signed = (widths[:, None] == 1) & (widths[None] == 1)
        B = jnp.where(signed, B[design.first][:, design.first], size)
    # Magnitudes are averaged, so that opposite signs cannot cancel an edge.
    weights = jnp.where(B + B.T < 0, -0.5, 0.5) * (jnp.abs(B) + jnp.abs(B.T))
    return weights if rule == "or" else jnp.where((B == 0) | (B.T == 0), 0, weights)
