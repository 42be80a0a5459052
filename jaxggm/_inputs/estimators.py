"""Reading a user's estimator."""

from collections.abc import Callable
from functools import partial

import jax
from jax import Array
from jax.tree_util import Partial

from jaxggm._results.fit import Fit
from jaxggm._runtime.tracing import Numbers, get_working_dtype, is_traced


def trace_estimator(estimator: Callable[..., Fit], S: Numbers) -> tuple[Partial, Fit, list[Array]]:
    """Return the estimator as a pytree, the shapes of its fit, and the tracers it closes over."""
    if not callable(estimator):
        raise ValueError(f"estimator must be a function (S, lam, init=fit), not {estimator!r}.")
    estimator = estimator if isinstance(estimator, Partial) else Partial(estimator)
    like_S, like_lam = (
        jax.ShapeDtypeStruct(shape, get_working_dtype(S)) for shape in (S.shape, ())
    )
    trace = jax.make_jaxpr(partial(estimator, init=None), return_shape=True)
    jaxpr, shapes = trace(like_S, like_lam)
    if not isinstance(shapes, Fit) or shapes.precision.shape != S.shape:
        raise ValueError(f"estimator must return one Fit with a precision of shape {S.shape}.")
    closed = [value for value in jaxpr.consts if is_traced(value)]
    return estimator, shapes, closed
