"""The default estimator and loss, and how a user's own are called."""

from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._estimators.glasso import glasso
from jaxggm._estimators.likelihood import log_likelihood
from jaxggm._estimators.structured import solve
from jaxggm._linalg.products import matmul
from jaxggm._nodewise.families import FAMILIES
from jaxggm._results.fit import Fit
from jaxggm._results.nodewise import NeighborhoodFit


def held_out_loss(fit: Any, held_out: Any) -> Array:
    """Minus the log-likelihood per row of held-out data.

    For a Gaussian fit, `held_out` is their second moments, and classes are summed. For a nodewise
    or Ising fit, it is the rows, and the loss is the sum over the regressions.

    >>> round(float(held_out_loss(glasso([[1.0]], 0.1), [[1.0]])), 3)
    1.419
    """
    nodewise = getattr(fit, "nodewise", fit)
    if not isinstance(nodewise, NeighborhoodFit):
        return -log_likelihood(fit.precision, held_out, 1).sum()
    if "categorical" in nodewise.kinds:
        raise ValueError("Penalties cannot be learned for categorical columns.")
    X = jnp.asarray(held_out).astype(nodewise.coef.dtype).T
    low, high = X.min(1, keepdims=True), X.max(1, keepdims=True)
    bits = (jnp.where(low < high, low, 0) < X).astype(X.dtype)
    eta = matmul(nodewise.coef, X if nodewise is fit else bits) + nodewise.intercept[:, None]
    total = jnp.zeros((), X.dtype)
    for kind in sorted(set(nodewise.kinds)):
        own = np.flatnonzero(np.array(nodewise.kinds) == kind)[:, None]
        losses = FAMILIES[kind].loss(eta[own], (bits if kind == "binary" else X)[own]).mean(1)
        # At its best variance, a Gaussian regression loses the log of its error, in any units.
        total += (jnp.log(4 * np.pi * np.e * losses) / 2 if kind == "continuous" else losses).sum()
    return total


def fit_penalty(S: Array, penalty: Any, init: Fit | None = None) -> Fit:
    """The default estimator: `solve` for a penalty object, and `glasso` for an array."""
    return (glasso if isinstance(penalty, Array) else solve)(S, penalty, init=init)


def starts_warm(estimator: Callable[..., Any]) -> bool:
    """Whether it is called as `estimator(train, penalty, init=fit)`.

    If it has no `init`, but has a `lam` as `neighborhood` and `ising.fit` do, it is not.
    """
    names = signature(estimator).parameters
    return "init" in names or "lam" not in names


def takes_params(loss: Callable[..., Any]) -> bool:
    """Whether it needs a third argument."""
    plain = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
    given = signature(loss).parameters.values()
    return sum(p.kind in plain and p.default is p.empty for p in given) > 2
