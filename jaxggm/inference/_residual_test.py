"""A test of a graph for correlations with errors of their own: missing values, items or tails.

Such errors are far from those of a Wishart matrix, and the deviance amplifies them by the precision
matrix: it is then neither chi-squared nor powerful. So the residual R - W is tested directly.

Its norm is taken in the metric M = (W + D)^-1, where the diagonal D is each variable's noise, as if
it were measurement error. The graph's fit can absorb any change `W X W` with X zero off the graph,
so that part is projected out. The null distribution comes from a multiplier bootstrap: the rows'
weights are perturbed, and the change in R is put through the same projection. Its mean and variance
give a scaled chi-squared (Satterthwaite).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import chi2
from jax.tree_util import Partial

from jaxggm._inputs.correlations import Resampler, resampler
from jaxggm._inputs.evidence import Evidence, standardize_columns
from jaxggm._inputs.sample import Sample
from jaxggm._inputs.serial import BLOCK_MEMORIES, MIN_BLOCK_COUNT
from jaxggm._linalg.factorizations import cholesky, inverse, lower_inverse
from jaxggm._linalg.products import einsum, matmul, on_diagonal, sandwich
from jaxggm._runtime.batching import batch_map
from jaxggm._runtime.compiling import cached_jit
from jaxggm._solvers.linearized import MAX_STEPS, System

DRAW_COUNT = 32  # the error of their mean adds 1 / 32 to the variance, which is allowed for
PERTURBATION = 0.5  # of each weight; every row keeps a positive one, so no cell becomes empty


def compute_residual_p_value(sample: Sample, W: Array, adjacency: Array) -> Array:
    """Return the p-value of a graph whose fit to the sample's table has the covariance W."""
    assert sample.table is not None and sample.spec.correlation is not None
    source = resampler(sample.table, sample.spec.correlation, sample.spec.missing)
    R = jnp.asarray(sample.R, W.dtype)
    signs = _draw_signs(source.Z, sample.evidence, sample.spec.serial)
    changes = batch_map(Partial(_compute_change, source, R), signs)
    return _compute_p_value(R, W, adjacency, sample.evidence, changes)


@cached_jit
def _draw_signs(Z: Array, evidence: Evidence, is_series: Array) -> Array:
    """Draw a sign for each row. A time series gets one for each block of rows."""
    row_count = len(Z)
    max_length = max(row_count // MIN_BLOCK_COUNT, 1)
    block_length = (BLOCK_MEMORIES * evidence.shared.max()).astype(int).clip(1, max_length)
    # Independent rows are numbered by their values, so that the test ignores their order.
    by_value = jnp.argsort(jnp.argsort(jnp.sin(standardize_columns(Z)).sum(0)))
    units = jnp.where(is_series, jnp.arange(row_count) // block_length, by_value)
    return jax.random.rademacher(jax.random.key(0), (DRAW_COUNT, row_count), Z.dtype)[:, units]


def _compute_change(source: Resampler, R: Array, signs: Array) -> Array:
    return (source(1 + PERTURBATION * signs)[0] - R) / PERTURBATION


@cached_jit
def _compute_p_value(
    R: Array, W: Array, adjacency: Array, evidence: Evidence, changes: Array
) -> Array:
    is_free = adjacency | on_diagonal(W)
    # A pair's inflation is the product of its variables' factors 1 + D.
    log_inflation = jnp.where(on_diagonal(W), 0, jnp.log(evidence.doubt / evidence.shared))
    row_means = log_inflation.sum(1) / (len(W) - 1)
    noise = jnp.expm1(row_means - row_means.mean() / 2).clip(0)
    root = lower_inverse(cholesky(W + jnp.diag(noise)))  # M is root' root
    root_W = matmul(root, W)
    A = matmul(root_W.T, root_W)

    def restrict(X: Array) -> Array:
        return jnp.where(is_free, X, 0)

    system = System(restrict, Partial(sandwich, A), Partial(sandwich, inverse(A)), 1.0)

    def project(change: Array) -> Array:
        whitened = matmul(matmul(root, change), root.T)
        right_side = restrict(matmul(matmul(root_W.T, whitened), root_W))
        absorbed = restrict(system.iterate(right_side, MAX_STEPS)[0])
        return whitened - matmul(matmul(root_W, absorbed), root_W.T)

    projected = jax.lax.map(project, jnp.concatenate([(R - W)[None], changes]))
    products = einsum("aij,bij->ab", projected, projected)
    statistic, null = products[0, 0], products[1:, 1:]
    mean = null.diagonal().mean()
    is_pair = ~np.eye(DRAW_COUNT, dtype=bool)
    variance = 2 * (null**2).mean(where=is_pair) * (1 + 1 / DRAW_COUNT)
    return chi2.sf(2 * mean * statistic / variance, 2 * mean**2 / variance)
