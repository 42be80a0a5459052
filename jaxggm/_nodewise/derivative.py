"""Derivatives of the regressions: on its support, each has `gradient + lam sign(B) = 0`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._linalg.proxes import scale_strength
from jaxggm._nodewise.design import Design, Objectives
from jaxggm._nodewise.newton import Coefficients
from jaxggm._solvers.certificate import Status
from jaxggm._solvers.derivative import follow_support


def attach_coefficient_derivative(
    design: Design, objectives: Objectives, point: Coefficients, lam: Array
) -> Array:
    """The coefficients of a point, with derivatives in the data and in the (p,) lams."""
    solved = (point.status <= Status.AT_FLOOR).all()
    owner = design.owner
    B = jnp.where(solved, point.B, 0)
    penalty = scale_strength(lam[owner, None], objectives.factors.at[0].set(0)[None])
    if design.strengths is not None:
        penalty = scale_strength(design.strengths[owner], penalty)
    other = owner[:, None] != np.r_[-1, owner][None]
    free = ((B != 0) | (penalty == 0)).at[:, 0].set(True) & other

    def gradient(move: Array) -> Array:
        G = jnp.sign(B) * jnp.where(B == 0, 0, penalty)
        for kind, _, rows in design.groups:
            part = jax.vmap(objectives.losses[kind].gradient)(jnp.asarray(rows), (B + move)[rows])
            if kind == "categorical":  # the loss is blind to a shift of every level's intercept
                part = part.at[..., 0].add(move[rows, 0].sum(1, keepdims=True))
            G = G.at[rows].add(part)
        return G

    # Dividing by each response's variance, its typical curvature, evens out the regressions.
    curvature = jnp.where(solved, objectives.spread[owner, None] ** 2, 1)
    move = follow_support(
        gradient, lambda X: jnp.where(free, X, 0), lambda R: R / curvature, B, solved
    )
    return point.B + move
