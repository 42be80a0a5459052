"""Fitting a sparse Ising model by penalised nodewise logistic regression."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxggm._inputs.binary import BITS, Coding, find_coding, recode_as_bits
from jaxggm._inputs.tables import read_values
from jaxggm._results.base import ConvergenceError
from jaxggm._results.data_spec import DataSpec
from jaxggm._results.fit import fill_nan_if
from jaxggm._results.nodewise import NeighborhoodFit
from jaxggm._runtime.arguments import read_key
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.tracing import (
    choose_array_namespace,
    disable_nan_checks,
    is_concretely_true,
    move_small_arrays_to_host,
)
from jaxggm._runtime.trees import pytree
from jaxggm._selection.neighborhood import neighborhood
from jaxggm._solvers.certificate import Status
from jaxggm.ising.means import matching_fields
from jaxggm.ising.model import Ising, recode


@pytree
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class IsingFit(Ising):
    """An `Ising` model, with the regressions behind it. Those are on the 0/1 scale."""

    nodewise: NeighborhoodFit = dataclasses.field(kw_only=True)
    has_matched_means: Array | None = dataclasses.field(default=None, kw_only=True)

    @property
    def status(self) -> Array:
        """The worst `Status` of any regression; `NOT_CONVERGED` if the means were not matched."""
        status = self.nodewise.status
        if self.has_matched_means is None:
            return status
        is_unmatched = ~self.has_matched_means & (status <= Status.AT_FLOOR)
        return jnp.where(is_unmatched, jnp.int32(Status.NOT_CONVERGED), status)

    @property
    def data_spec(self) -> DataSpec | None:
        """How the table was read."""
        return self.nodewise.data_spec

    def _details(self) -> dict[str, str]:
        nodewise = dataclasses.replace(self.nodewise, status=self.status)
        fields = "intercepts" if self.has_matched_means is None else "fitted to the data's means"
        return {"coding": str(self.coding), **nodewise._details(), "fields": fields}


@run_on_input_device
def fit(
    X: Any,
    *,
    missing: str = "raise",
    rule: str = "and",
    gamma: float = 0.25,
    lam: Any = None,
    coding: Coding | None = None,
    match_means: bool = True,
    **options: Any,
) -> IsingFit:
    """Fit a sparse Ising model to an (n, p) table of 0/1 or of -1/+1, as R's IsingFit does.

    Each column gets a logistic lasso on the others, standardised, and its own lam by EBIC. On the
    0/1 scale a coupling is the mean of its two coefficients. The fields then give the model the
    data's means. The result is in the coding of the data, and both give the same distribution.

    Args:
        X: The table. Booleans count as 0/1.
        missing: "raise", "complete" or "pairwise", as in `neighborhood`.
        rule: An edge needs both of its regressions ("and"), or either ("or").
        gamma: The extra price of an edge in EBIC.
        lam: A number, or a vector for a path, in place of the choice by EBIC.
        coding: The coding of X. It is read from the values; traced ones need it, unless boolean.
        match_means: Choose the fields so that the model has each column's observed mean: exactly
            up to 12 variables, and beyond by Gibbs chains, which `key` drives and which leave the
            fields' derivative NaN. If False they are the intercepts, IsingFit's thresholds.
        **options: Others of `neighborhood`, such as `criterion`, `lams`, `key` or `strict`.

    Raises:
        ConvergenceError: If a regression fails, or the fields cannot be matched to the means.

    >>> flips = np.random.default_rng(0).random((1000, 3)) < 0.2
    >>> fit(flips.cumsum(1) % 2).adjacency.astype(int).tolist()
    [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    """
    table = read_values(X)
    coding = find_coding(X, table, coding)
    options.setdefault("standardize", True)
    bits = recode_as_bits(table, coding)
    nodewise = neighborhood(
        bits,
        lam,
        rule=rule,
        kinds="binary",
        missing=missing,
        gamma=gamma,
        **options,
    )
    coef, field, weights = move_small_arrays_to_host(
        (nodewise.coef, nodewise.intercept, nodewise.weights)
    )
    coupling = choose_array_namespace(coef).where(weights == 0, 0, (coef + coef.mT) / 2)
    is_matched = None
    if match_means:
        key = read_key(options.get("key"))
        field, is_matched = matching_fields(key, coupling, bits.values, missing == "complete")
        if options.get("strict", True):
            if is_matched.ndim == 0 and is_concretely_true(~is_matched):
                raise ConvergenceError(
                    "The fields could not be matched to the means of X, because Gibbs chains do "
                    "not pass between the modes of this model, as when many columns are near "
                    "copies. Merge such columns, raise lam, or pass match_means=False, which "
                    "gives the same graph and couplings."
                )
            with disable_nan_checks():
                field = fill_nan_if(field, ~is_matched[..., None])
    model = recode(Ising(coupling, field, BITS), coding)
    return IsingFit(
        model.coupling,
        model.field,
        coding,
        table.names,
        nodewise=nodewise,
        has_matched_means=is_matched,
    )
