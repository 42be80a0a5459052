"""All p regressions for one W, as a problem for the lasso kernel.

Row i of the precision, with t on the diagonal and x off it, costs each class
`-log t + v t + 2 s'x + x'W x / t`, where v is the variance. The kernel works on `C = -unit * x`,
where `unit` is the row's mean noise. With t at its best for x, the noise is `1 / t` and the
coefficients are `B = scale * C`, for `scale = noise / unit`. What is left is smooth and convex in
C, with gradient `B W - S`. A single class under a norm needs no scale.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxggm._linalg.products import coarse_matmul, diagonal, matmul, on_diagonal, row_dot
from jaxggm._solvers.lasso import IterationLimits, Rows, solve_rows
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.sweeps.regressions import Regressions

MIN_VARIANCE = 1e-7  # keeps the precision finite while W is still far off


class Regressed(NamedTuple):
    """The new fit, its `B W - S`, the rows' steps, their squared residual, and the products."""

    fit: Regressions
    G: Array
    step: Array
    residual: Array
    products: Array


def regress(
    problem: Problem, fit: Regressions, G: Array, step: Array, limits: IterationLimits, coarse: bool
) -> Regressed:
    """Refit B, whose gradient is G, by `coarse` products or exact ones."""
    S, w, penalty = problem
    W = fit.W
    joint = problem.depends_on_residual_variance
    product, right = (coarse_matmul, W.astype(jnp.bfloat16)) if coarse else (matmul, W)
    variances = diagonal(W)[..., None]
    unit = fit.noise.mean(0, keepdims=True)

    def scale(C: Array, CW: Array) -> Array:
        return 2 * variances / (unit + jnp.sqrt(unit**2 + 4 * variances * row_dot(C, CW).clip(0)))

    def gradient(C: Array, image: Array) -> Array:
        return w / w.mean() * (scale(C, image) * image - S) if joint else image

    def prox(V: Array, step: Array) -> Array:
        if penalty.squared:  # a norm is the same in any unit
            C = unit * problem.prox_of_coefficients(V / unit, step / w.mean() / unit[0])
        else:
            C = problem.prox_of_coefficients(V, step / w.mean())
        return jnp.where(on_diagonal(W), 0, C)

    shrink = unit / fit.noise
    (B, G, step), residual, products = solve_rows(
        Rows(shrink * fit.B, shrink * (G + S), step) if joint else Rows(fit.B, G, step),
        lambda D: product(D, right),
        prox,
        limits,
        gradient,
    )
    if joint:
        scales = scale(B, G)
        B = scales * B
        G = scales * G - S
        noise = scales * unit
    else:
        noise = variances - 2 * row_dot(B, W) + row_dot(B, S) + row_dot(B, G)
    return Regressed(fit._replace(B=B, noise=noise.clip(MIN_VARIANCE)), G, step, residual, products)
