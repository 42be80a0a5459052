"""De-sparsified estimates, which are approximately normal, and tests of edges built on them."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri

from jaxggm._estimators.glasso import glasso, known_graph
from jaxggm._inputs.evidence import Evidence
from jaxggm._inputs.sample import read_sample
from jaxggm._linalg.products import diagonal, outer, sandwich, symmetrize
from jaxggm._results.base import ConvergenceError, Result, format_summary
from jaxggm._results.fit import Fit, in_units
from jaxggm._runtime.arguments import as_numbers, read_number, require_choice
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.tracing import disable_nan_checks, is_concretely_true
from jaxggm._runtime.trees import STATIC, pytree
from jaxggm._selection.stacked_samples import stack_samples
from jaxggm.inference._common import pair_table

if TYPE_CHECKING:
    import pandas as pd

BELOW_ONE = 0.9999  # a de-sparsified estimate need not be definite


def adjust_p_values(p_values: Any, method: str = "bh") -> Array:
    """For each p-value, the lowest false-discovery rate at which it is rejected.

    The family is the last axis, less any NaN. `method` is "bh" (Benjamini and Hochberg), or "by"
    (Benjamini and Yekutieli), which is stricter and holds under any dependence.

    >>> [round(q, 3) for q in adjust_p_values([0.01, 0.5, 0.02]).tolist()]
    [0.03, 0.5, 0.03]
    """
    require_choice("method", method, ("bh", "by"))
    p_values = as_numbers(p_values, "p_values")
    if not p_values.ndim or is_concretely_true((p_values < 0) | (p_values > 1)):
        raise ValueError("p_values must be an array of numbers between 0 and 1.")
    return _adjust(p_values, method == "by")


@jax.jit
def _adjust(p_values: Array, dependent: bool) -> Array:
    order = jnp.argsort(p_values)  # NaN goes last
    ranked = jnp.take_along_axis(p_values, order, -1)
    tested, last = ~jnp.isnan(ranked), ranked.ndim - 1
    rank = lax.broadcasted_iota(ranked.dtype, ranked.shape, last) + 1
    count = tested.sum(-1, ranked.dtype, keepdims=True)
    count *= jnp.where(dependent, (1 / rank).sum(-1, where=tested, keepdims=True), 1)
    rates = lax.cummin(jnp.where(tested, ranked * count / rank, 1).clip(0, 1), last, reverse=True)
    return jnp.take_along_axis(jnp.where(tested, rates, jnp.nan), jnp.argsort(order), -1)


@pytree
@dataclass(frozen=True, repr=False, eq=False)
class EdgeTests(Result):
    """An estimate and a test for every entry of the precision matrix.

    Its graph is that of `significant()`, weighted by the de-sparsified partial correlations.

    Attributes:
        precision: The de-sparsified estimate, (p, p), in the data's units. It has no zeros.
        standard_error: That of each entry.
        z: Their ratio.
        fit: The sparse fit that was corrected, in the data's units.
        lam: Its penalty, on the correlation scale.
        refit: Whether `fit` is the unpenalised fit of the lasso's graph.
        names: The variables' names, if the data had any.
    """

    precision: Array
    standard_error: Array
    z: Array
    fit: Fit
    lam: Array
    refit: bool = field(default=True, metadata=STATIC)
    quantity = "partial_correlation"
    status = property(lambda self: self.fit.status)
    names = property(lambda self: self.fit.names)
    data_spec = property(lambda self: self.fit.data_spec)

    @property
    def _support(self) -> Array:
        return self.significant()

    @property
    def weights(self) -> Array:
        """The partial correlations of the significant edges, and zero elsewhere."""
        return self.where_converged(jnp.where(self._support, self.partial_correlation, 0), jnp.nan)

    @property
    def p_value(self) -> Array:
        """The two-sided p-value of each entry's being zero."""
        return 2 * ndtr(-jnp.abs(self.z))

    @property
    def partial_correlation(self) -> Array:
        """The partial correlations of the de-sparsified estimate."""
        return replace(self.fit, precision=self.precision).partial_correlation

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The lower and upper confidence limits of each entry of the precision matrix."""
        level = read_number(level, "level", 0, 1)
        width = -ndtri((1 - level) / 2).astype(self.z.dtype) * self.standard_error
        return self.precision - width, self.precision + width

    def q_value(self, method: str = "bh") -> Array:
        """The p-values after `adjust_p_values` over the pairs, each once; NaN on the diagonal."""
        i, j = np.triu_indices(self.z.shape[-1], 1)
        rates = adjust_p_values(self.p_value[..., i, j], method)
        with disable_nan_checks():
            return jnp.full_like(self.z, jnp.nan).at[..., i, j].set(rates).at[..., j, i].set(rates)

    def significant(self, fdr: float = 0.05, method: str = "bh") -> Array:
        """The adjacency matrix of the edges found at this false-discovery rate."""
        return self.q_value(method) <= read_number(fdr, "fdr", 0, 1)

    def table(
        self, level: float = 0.95, method: str = "bh", *, names: Any = None
    ) -> "pd.DataFrame":
        """A pandas table of all pairs, most significant first, all as partial correlations.

        The limits are Fisher's, for the pair's effective n. `interval` has those of `precision`.
        """
        r, T = self.partial_correlation.clip(-BELOW_ONE, BELOW_ONE), self.fit.precision
        spread = self.standard_error / jnp.sqrt(outer(diagonal(T)) + T**2)
        width = -ndtri((1 - read_number(level, "level", 0, 1)) / 2).astype(r.dtype) * spread
        columns = {
            "partial_correlation": r,
            "standard_error": (1 - r**2) * spread,
            "lower": jnp.tanh(jnp.arctanh(r) - width),
            "upper": jnp.tanh(jnp.arctanh(r) + width),
            "z": -self.z,
            "p_value": self.p_value,
            "q_value": self.q_value(method),
        }
        return pair_table(columns, jnp.abs(self.z), self.names if names is None else names)

    def _describe(self) -> str:
        if self.z.ndim != 2 or not self.converged:
            return super()._describe()
        p, found = len(self.z), self.num_edges
        title = f"EdgeTests: {found} of {p * (p - 1) // 2} pairs are edges at an FDR of 5%"
        lam = f"{self.lam:.4g}" if self.lam.ndim == 0 else "as given"
        refit = "without the penalty" if self.refit else "no"
        return format_summary(title, {"lam": lam, "refit": refit}, self.data_spec)


@run_on_input_device
def desparsify(
    X: Any = None,
    lam: Any = None,
    *,
    S: Any = None,
    n: Any = None,
    refit: bool = True,
    correlation: str = "pearson",
    missing: str = "raise",
    serial: bool | None = None,
    effective_n: bool = True,
) -> EdgeTests:
    """Jankova and van de Geer's estimate `2 T - T S T`, with variance `(T_ii T_jj + T_ij^2) / n`.

    It is one Newton step from a sparse fit T, which removes the penalty's bias to first order.
    The normal approximation is for a sparse graph; p may exceed n. The variance is raised for pairs
    whose effective n is smaller.

    Args:
        X: Data of shape (n, p). Or give a covariance or correlation matrix `S`, and `n`.
        lam: The penalty of the sparse fit, on the correlation scale; by default
            `sqrt(2 log p / n)`.
        refit: Whether T is the unpenalised fit of the lasso's graph. False gives the published
            estimator, whose intervals for strong edges lie too near zero unless n is very large.
        correlation: As in `select`, like `missing`, `serial` and `effective_n`.

    >>> S = [[1.0, 0.6, 0.36], [0.6, 1.0, 0.6], [0.36, 0.6, 1.0]]
    >>> desparsify(S=S, n=200).significant().astype(int).tolist()
    [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    """
    reading: Any = {"correlation": correlation, "missing": missing, "serial": serial}
    sample = read_sample(X, S, n, lam, effective_n=effective_n, **reading).independent()
    R, pool = sample.R, stack_samples([sample])
    lam = (2 * float(np.log(len(R))) * pool.least / sample.n) ** 0.5 if lam is None else lam
    lam = sample.matrix.strength(lam, "lam")
    fit = glasso(R, lam * pool.penalty_weights)
    if refit:
        try:
            refitted = known_graph(R, fit.adjacency, init=fit)
        except ConvergenceError as error:
            advice = "The lasso's graph cannot be refitted: raise lam, or pass refit=False."
            raise ConvergenceError(f"{advice} {error}") from None
        fit = replace(refitted, status=jnp.where(fit.converged, refitted.status, fit.status))
    tests = _correct(fit, R, sample.sd, sample.evidence, lam)
    return replace(tests, fit=sample.label(tests.fit), refit=bool(refit))


@jax.jit
def _correct(fit: Fit, R: Array, sd: Array, evidence: Evidence, lam: Array) -> EdgeTests:
    fit = fit.map_matrices(lambda A, _: fit.where_converged(A, jnp.nan))
    T, units = fit.precision, outer(sd)
    estimate = 2 * T - symmetrize(sandwich(T, R))
    sizes, noise = outer(diagonal(T)), evidence.for_noise(T, fit.covariance)
    spread = jnp.sqrt(((sizes + T**2) * evidence.shared + sizes * noise) / evidence.n)
    return EdgeTests(estimate / units, spread / units, estimate / spread, in_units(fit, sd), lam)
