"""The mean held-out loss and its gradient, over the splits whose fits succeed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial

from jaxggm._estimators.estimators import make_failed_fit
from jaxggm._execution.loops import map_with_retry
from jaxggm._execution.options import Options
from jaxggm._execution.retry import Fallbacks, limit_fallbacks, needs_retry, retry_in_float64
from jaxggm._linalg.products import inner
from jaxggm._results.fit import Fit
from jaxggm._runtime.compiling import cached_jit, jit_or_numpy
from jaxggm._runtime.tracing import get_array_namespace, move_small_arrays_to_host, to_device
from jaxggm._runtime.trees import STATIC, pytree
from jaxggm.learn._losses import starts_warm, takes_params
from jaxggm.learn._splits import Splits
from jaxggm.learn._strengths import mean_level, positive, restore_static_leaves


@pytree
@dataclass(frozen=True)
class Model:
    """The functions between parameters and a loss."""

    log_penalty: Partial
    estimator: Partial
    loss: Partial
    prior: Partial | None
    direct: bool = field(metadata=STATIC)  # whether to its user the parameters are the strengths
    classes: tuple[type, ...] = field(metadata=STATIC)  # those of the parameters too

    def logs(self, params: Any, features: Any) -> Any:
        """The log strengths of one split."""
        params = restore_static_leaves(params)
        return self.log_penalty(params) if features is None else self.log_penalty(params, features)

    def penalty(self, params: Any, features: Any) -> Any:
        """The strengths, with a leading axis over the splits if they depend on `features`."""
        if features is None:
            return positive(self.logs(params, None))
        return jax.vmap(lambda one: positive(self.logs(params, one)))(features)

    def fit(self, params: Any, split: Splits, init: Fit | None) -> Fit:
        """The fit of one split."""
        penalty = positive(self.logs(params, split.features))
        if starts_warm(self.estimator):
            return self.estimator(split.train, penalty, init=init)
        return self.estimator(split.train, lam=penalty)

    def losses(self, params: Any, fit: Fit, held_out: Any) -> tuple[Array, Array]:
        """The loss with the prior, and without."""
        own = self.penalty(params, None) if self.direct else restore_static_leaves(params)
        loss = self.loss(fit, held_out, *[own] * takes_params(self.loss))
        return loss + (0 if self.prior is None else self.prior(own)), loss


class Evaluation(NamedTuple):
    """What is known at one setting of the parameters."""

    params: Any
    loss: Array
    gradient: Any
    held_out_loss: Array  # without the prior
    fits: Fit
    kept: np.ndarray  # the splits whose fit, loss and gradient all exist

    @property
    def num_failed(self) -> int:
        """How many splits were left out."""
        return int((~self.kept).sum())

    @property
    def rank(self) -> tuple[int, float]:
        """The better of two points has fewer splits left out, and then the lower loss."""
        return self.num_failed, float(self.loss)

    @property
    def num_edges(self) -> float:
        """The mean number of edges in the fits that were kept."""
        edges = np.asarray(move_small_arrays_to_host(self.fits).num_edges)
        return float(edges[self.kept].mean()) if self.kept.any() else 0


def _score(model: Model, params: Any, job: tuple[Splits, Fit]) -> Any:
    split, init = job

    def loss(params: Any) -> tuple[Array, tuple[Array, Fit]]:
        fit = model.fit(params, split, init)
        total, plain = model.losses(params, fit, split.held_out)
        return total, (plain, fit)

    # One gradient for each split: once summed, a failed split's NaN could not be taken back out.
    return jax.value_and_grad(loss, has_aux=True)(params)


_score_compiled = cached_jit(_score)


def _score_with_fallbacks(*arguments: Any) -> Any:
    """`_score` with every solver, and then in float64, which the gradient needs as the fit does."""
    output = _score_compiled(*arguments)
    error = output[0][1][1].error
    criteria = Options().make_criteria(error)
    return retry_in_float64(
        output, criteria, error.dtype, lambda _, *inputs: _score_compiled(*inputs), *arguments
    )


@jit_or_numpy
def _combine(losses: Any, gradients: Any, fits: Fit, starts: Fit | None) -> tuple[Any, Array, Any]:
    """The mean loss and gradient of the good splits, which those are, and the next warm starts."""
    xp = get_array_namespace(*losses)
    kept = fits.converged
    for leaf in jax.tree.leaves((losses, gradients)):
        kept = kept & xp.isfinite(leaf).reshape(len(kept), -1).all(1)

    def mean(leaf: Array) -> Array:
        total = leaf.sum(0, where=xp.expand_dims(kept, tuple(range(1, leaf.ndim))))
        return total / kept.sum().astype(leaf.dtype)

    return (
        jax.tree.map(mean, (losses, gradients)),
        kept,
        starts and jax.tree.map(fits.where_converged, fits, starts),
    )


@cached_jit
def level_and_direction(model: Model, params: Any, features: Any) -> tuple[Array, Any]:
    """The mean log strength, and the shortest move that raises it by one, to first order."""

    def level(params: Any) -> Array:
        if features is None:
            return mean_level(model.logs(params, None))
        return jax.vmap(lambda one: mean_level(model.logs(params, one)))(features).mean()

    value, slope = jax.value_and_grad(level)(params)
    square = optax.tree.norm(slope, squared=True)
    return value, optax.tree.scale(jnp.where(square > 0, 1 / square, 0), slope)


class Objective:
    """Evaluates parameters, starting each split from its last good fit, and counts the fits."""

    def __init__(self, model: Model, splits: Splits, params: Any, batch_size: int | None) -> None:
        self.model = model
        self.splits = splits
        self.batch_size = batch_size
        self.num_fits = self.num_failed = 0
        self._last: Evaluation | None = None
        # A failed fit is ignored as a start, so the first, cold, evaluation shares the compile.
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), splits)
        with limit_fallbacks(Fallbacks.NONE):
            shapes = jax.eval_shape(lambda split: model.fit(params, split, None), one)
        blank = make_failed_fit(shapes) if starts_warm(model.estimator) else None
        self._starts = jax.tree.map(lambda x: np.repeat(x[None], len(splits.train), 0), blank)

    def at(self, params: Any) -> Evaluation:
        """Fit every split, unless a line search has just done so."""
        last = self._last
        if last and jax.tree.all(jax.tree.map(np.array_equal, params, last.params)):
            return last
        score, jobs = Partial(_score, self.model, params), (self.splits, self._starts)
        with jax.disable_jit(False):  # line searches call this with jit off
            (losses, (plain, fits)), gradients = map_with_retry(
                score,
                jobs,
                lambda outputs: needs_retry(outputs[0][1][1]),
                partial(_score_with_fallbacks, self.model, params),
                batch_size=self.batch_size,
            )
            means, kept, self._starts = _combine((losses, plain), gradients, fits, self._starts)
        (loss, plain), gradient = to_device(means)
        self._last = point = Evaluation(params, loss, gradient, plain, fits, np.asarray(kept))
        self.num_fits += len(kept)
        self.num_failed += point.num_failed
        return point

    def around(self, here: Evaluation) -> Callable[[Any], Array]:
        """The loss as a differentiable function of concrete parameters, for a line search."""

        @jax.custom_jvp
        def value(params: Any) -> Array:
            point = self.at(params)
            # Losing a hard split would lower the mean, and must not pass for progress.
            return point.loss if point.kept[here.kept].all() else jnp.full_like(here.loss, jnp.inf)

        @value.defjvp
        def value_rule(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
            pairs = zip(*map(jax.tree.leaves, (self.at(*primals).gradient, tangents)), strict=True)
            slope = jnp.stack([inner(a.ravel(), b.ravel()) for a, b in pairs]).sum()
            return value(*primals), slope.astype(here.loss.dtype)

        return value
