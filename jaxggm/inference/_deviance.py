"""The likelihood-ratio test of a given graph against the complete one."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.stats import chi2

from jaxggm._estimators.glasso import known_graph
from jaxggm._inputs.evidence import Evidence
from jaxggm._inputs.sample import Sample, read_sample
from jaxggm._linalg.factorizations import cholesky, eigh
from jaxggm._linalg.products import einsum, epsilon
from jaxggm._results.base import FitWrapper
from jaxggm._results.fit import Fit, in_units
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.tracing import get_array_namespace, is_concretely_true, run_if
from jaxggm.inference._residual_test import compute_residual_p_value

NEGLIGIBLE_SHIFT = 0.1  # standard deviations of the deviance; so much is left uncorrected
MAX_EVEN_INFLATION = 1.5  # Kendall's tau stays under this, and a heavy-tailed pair is above it
SINGULAR = 10  # an eigenvalue under this many roundings of the largest is taken as zero


class _Test(NamedTuple):
    deviance: Array
    df: Array
    p_value: Array
    fit: Fit


class DevianceTest(_Test, FitWrapper):  # type: ignore[misc]
    """The `deviance`, its `df` and `p_value`, and the graph's `fit`, which it stands for."""


@run_on_input_device
def deviance_test(
    S: Any,
    adjacency: Any,
    n: Any = None,
    *,
    correlation: str = "pearson",
    missing: str = "raise",
    serial: bool | None = None,
    effective_n: bool = True,
) -> DevianceTest:
    """Test that the pairs without an edge are conditionally independent.

    The deviance is `n (tr(S T) - log det(S T) - p)`, where T is the fit of `known_graph`. For
    Gaussian data with n well above p, and a graph chosen without looking at them, it is
    chi-squared with one degree of freedom for each absent edge. The p-value allows for a small n,
    and for each pair's effective n. S must be positive definite.

    With missing values, items or heavy tails, the correlations' own errors dominate the deviance.
    The p-value is then that of a weighted residual, calibrated by perturbing the rows' weights, and
    the deviance is infinite if the correlations are indefinite.

    With no `n`, the first argument is the data X. The other arguments are those of `select`.

    >>> S = [[1.0, 0.6, 0.1], [0.6, 1.0, 0.5], [0.1, 0.5, 1.0]]
    >>> test = deviance_test(S, [[0, 1, 0], [1, 0, 1], [0, 1, 0]], 50)
    >>> round(float(test.deviance), 2), int(test.df), round(float(test.p_value), 3)
    (4.35, 1, 0.037)
    """
    given = (S, None, None) if n is None else (None, S, n)
    reading: Any = {"correlation": correlation, "missing": missing, "serial": serial}
    sample = read_sample(*given, adjacency, effective_n=effective_n, **reading)
    R, n, adjacency = sample.R, sample.n, sample.matrix.graph(adjacency, "adjacency")
    test = _test(R, adjacency, sample.evidence, known_graph(R, adjacency))
    if sample.table is not None and effective_n:
        test = run_if(
            _has_own_errors(sample), partial(_test_residual, sample, adjacency, test), test
        )
    if is_concretely_true(jnp.isnan(test.deviance)):
        raise ValueError(
            "The deviance does not exist, because the complete graph has no fit: it needs more "
            f"rows (n = {n:g}) than variables ({len(R)}), and an S not singular or indefinite."
        )
    return test._replace(fit=sample.label(in_units(test.fit, sample.sd)))


def _has_own_errors(sample: Sample) -> Any:
    """Return whether missing values, items or heavy tails make the correlations' errors uneven."""
    evidence, serial = sample.evidence, sample.spec.serial
    xp = get_array_namespace(evidence.shared, serial)
    has_heavy_tails = (evidence.shared.max() > MAX_EVEN_INFLATION) & xp.logical_not(serial)
    return has_heavy_tails | (evidence.doubt > evidence.shared).any()


def _test_residual(sample: Sample, adjacency: Array, test: DevianceTest) -> DevianceTest:
    """Replace the p-value by one that holds for correlations with errors of their own."""
    p_value = compute_residual_p_value(sample, test.fit.covariance, adjacency)
    # These correlations may be indefinite. The complete graph's likelihood is then unbounded.
    is_indefinite = jnp.isnan(test.deviance) & test.fit.converged & (sample.n > len(sample.R))
    deviance = jnp.where(is_indefinite, jnp.inf, test.deviance)
    p_value = jnp.where(jnp.isnan(deviance), jnp.nan, jnp.where(test.df > 0, p_value, 1))
    return test._replace(deviance=deviance, p_value=p_value.astype(test.p_value.dtype))


@jax.jit
def _test(S: Array, adjacency: Array, evidence: Evidence, fit: Fit) -> DevianceTest:
    # The eigenvalues of S T give a sum of small positive terms, where the two likelihoods cancel.
    n, root = evidence.n, cholesky(fit.precision)
    values = eigh(einsum("ai,ab,bj->ij", root, S, root))[0]
    exists = (values[0] > SINGULAR * epsilon(S) * values[-1]) & (n > len(S))
    deviance = n * (values - 1 - jnp.log(values)).sum().clip(0) + jnp.where(exists, 0, jnp.nan)
    df = jnp.triu(~adjacency, 1).sum()
    # A sum of chi-squared terms, each with its own factor, is near a scaled one (Satterthwaite).
    factors = jnp.triu(~adjacency, 1) * evidence.shared
    scale = (factors**2).sum() / factors.sum()
    small = _bartlett(adjacency, n * df / factors.sum(), df) if evidence.small else 1
    tail = chi2.sf(deviance / scale / small, factors.sum() / scale)
    return DevianceTest(deviance, df, jnp.where(df > 0, tail, 1 + 0 * deviance), fit)


def _bartlett(adjacency: Array, n: Array, df: Array) -> Array:
    """The expected deviance over df. It is exact for a graph whose order by degree is perfect.

    Each variable is regressed on its earlier neighbours, or on all earlier variables, and the mean
    log of a chi-squared residual is a digamma.
    """
    order, p = jnp.argsort(-adjacency.sum(1)), len(adjacency)
    parents, n = jnp.tril(adjacency[order][:, order], -1).sum(1), jnp.maximum(n, p + 1)
    few, all_ = ((n - 1 - count.astype(n.dtype)) / 2 for count in (parents, jnp.arange(p)))
    # The series of the digamma, as differences that do not cancel at a large n.
    gaps = jnp.log1p((few - all_) / all_) + (1 / all_ - 1 / few) / 2 + (all_**-2 - few**-2) / 12
    return jnp.maximum(n * gaps.sum() / df - NEGLIGIBLE_SHIFT * jnp.sqrt(2 / df), 1).astype(n.dtype)
