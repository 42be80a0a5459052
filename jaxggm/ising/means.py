"""The fields that give a model its data's means, for fixed couplings. All is on the 0/1 scale.

They maximise the likelihood, which is concave in them: its gradient is the data's means less the
model's, and its curvature is the model's covariance. So Newton's method finds them, on exact
moments for a few variables, and on those of persistent Gibbs chains for more.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logit

from jaxggm._inputs.binary import BITS
from jaxggm._inputs.moments import HOST_TABLE
from jaxggm._linalg.factorizations import inverse
from jaxggm._linalg.products import add_to_diagonal, epsilon, matmul, outer
from jaxggm._runtime.compiling import cached_jit, jit_or_numpy
from jaxggm._runtime.tracing import get_array_namespace, mark_device_varying
from jaxggm.ising import exact, gibbs
from jaxggm.ising.model import Ising, site_probability

EXACT_VARIABLES = 12  # up to here, enumerating costs less than sampling
START_STEPS = 30  # the start need only be near
MAX_NEWTON_STEPS = 100  # five are usual
ROUNDING = 8  # epsilons by which a computed covariance may fall short of positive definite
CHAINS = 256  # averaged over the steps, they give means to about 0.01
ROUNDS, STEPS = 4, 50  # a round keeps one covariance; the first is left out of the average
SWEEPS = 4  # for each step
GAIN = 0.1  # the share of Newton's step; chains lag behind the fields, so more would oscillate
RIDGE = 0.2  # the share of each variance added, for directions in which no chain differs
MAX_MEAN_ERROR = 0.09  # the check itself has a standard error of 0.03 if the chains mix slowly
MAX_MEMORY = 0.5  # correlation of the chains' last states with their first; more means stuck modes
MIN_STUCK_CHAINS = 4  # fewer can share a rare value at both ends by chance


class _Newton(NamedTuple):
    field: Array
    decrement: Array
    steps: Array


class _Chains(NamedTuple):
    field: Array
    x: Array


def matching_fields(key: Array, coupling: Array, X: Any, complete: bool) -> tuple[Array, Array]:
    """Return the (..., p) fields for (..., p, p) couplings, and whether the means were matched.

    X is an (n, p) table with NaN for missing values. A column's mean is that of its observed
    values, or if `complete`, of the complete rows.
    """
    return _fields(key, coupling, *_summary(X, complete))


@partial(jit_or_numpy, max_size=HOST_TABLE, static_argnums=1)
def _summary(X: Array, complete: bool) -> tuple[Array, Array]:
    """The means, and evenly spaced rows with their gaps filled. Nothing after this depends on n."""
    xp, seen = get_array_namespace(X), X == X
    seen = seen & seen.all(1, keepdims=True) if complete else seen
    mean, counts = xp.where(seen, X, 0).sum(0) / seen.sum(0), seen.any(1).cumsum()
    rows = xp.searchsorted(counts, (xp.arange(CHAINS) + 0.5) / CHAINS * counts[-1])
    return mean, xp.where(seen[rows], X[rows], mean[None])


@cached_jit
def _fields(key: Array, coupling: Array, mean: Array, X: Array) -> tuple[Array, Array]:
    p, mean, X = len(mean), mean.astype(coupling.dtype), X.astype(coupling.dtype)

    def solve(J: Array) -> tuple[Array, Array]:
        start = _pseudo_likelihood(*lax.stop_gradient((J, mean, X)))
        if p > EXACT_VARIABLES:
            return _by_chains(key, *lax.stop_gradient((J, mean, X)), start)
        field = _by_enumeration(J, mean, start)
        fitted = _mean_and_covariance(*lax.stop_gradient((J, field)))[0]
        return field, jnp.abs(fitted - mean).max() <= MAX_MEAN_ERROR

    field, is_matched = lax.map(solve, coupling.reshape(-1, p, p))
    field = field.reshape(coupling.shape[:-1])
    field = field if p <= EXACT_VARIABLES else _without_derivative(field, coupling, mean)
    return field, is_matched.reshape(coupling.shape[:-2])


def _pseudo_likelihood(J: Array, mean: Array, X: Array) -> Array:
    """Fields at which each variable's chance, given the rest of a row, averages to its mean."""
    pull = matmul(X, J)

    def improve(_: Array, field: Array) -> Array:
        # The logit of the average has a slope of at most one, so this never overshoots.
        return field + logit(mean) - logit(jax.nn.sigmoid(pull + field[None]).mean(0))

    return lax.fori_loop(0, START_STEPS, improve, logit(mean) - pull.mean(0))


def _mean_and_covariance(J: Array, field: Array) -> tuple[Array, Array]:
    mean, second = exact.moments(Ising(J, field, BITS))
    return mean, second - outer(mean)


@jax.custom_jvp
def _by_enumeration(J: Array, mean: Array, start: Array) -> Array:
    def improve(state: _Newton) -> _Newton:
        fitted, C = _mean_and_covariance(J, state.field)
        step = matmul(inverse(add_to_diagonal(C, ROUNDING * epsilon(C))), mean - fitted)
        # Along the step the curvature grows by at most exp(length), so this share always gains.
        length = jnp.abs(step).sum() + epsilon(C)
        field = state.field + step * jnp.log1p(length) / length
        return _Newton(field, matmul(step, mean - fitted), state.steps + 1)

    def unfinished(state: _Newton) -> Array:
        return (state.decrement > epsilon(J)) & (state.steps < MAX_NEWTON_STEPS)

    state = _Newton(start, jnp.ones((), J.dtype), jnp.zeros((), jnp.int32))
    return lax.while_loop(unfinished, improve, mark_device_varying((J, mean), state)).field


@_by_enumeration.defjvp
def _implicit_rule(primals: Any, tangents: Any) -> tuple[Array, Array]:
    # The fitted means stay equal to the data's: C d(field) + their change with J = d(mean).
    field = _by_enumeration(*primals)
    (_, C), (drift, _) = jax.jvp(
        lambda J: _mean_and_covariance(J, field), primals[:1], tangents[:1]
    )
    return field, matmul(inverse(C), tangents[1] - drift)


def _by_chains(key: Array, J: Array, mean: Array, X: Array, start: Array) -> tuple[Array, Array]:
    """Stochastic approximation with averaging. Chains start at rows, so every mode has some.

    A last round at the fitted fields checks the means. Chains that never leave their modes keep
    the data's means whatever the model's are, so they must also forget where that round began.
    """

    def advance(state: _Chains, key: Array) -> tuple[_Chains, Array]:
        x = gibbs.run_chains(key, Ising(J, state.field, BITS), state.x, SWEEPS)
        # Probabilities are less noisy than states, and see an item too rare for any chain to hold.
        return state._replace(x=x), site_probability(x, J, state.field, BITS).mean(0)

    def run_round(state: _Chains, keys: Array) -> tuple[_Chains, Array]:
        centred = state.x - mean[None]
        C = matmul(centred.T, centred) / CHAINS
        gain = GAIN * inverse(C + jnp.diag(RIDGE * mean * (1 - mean)))

        def improve(state: _Chains, key: Array) -> tuple[_Chains, Array]:
            state, fitted = advance(state, key)
            step = matmul(gain, mean - fitted)
            field = state.field + step / jnp.maximum(1, jnp.abs(step).max())
            return state._replace(field=field), field

        state, fields = lax.scan(improve, state, keys)
        return state, fields.mean(0)

    keys = jax.random.split(key, (ROUNDS + 1, STEPS))
    state, fields = lax.scan(
        run_round, mark_device_varying((J, mean), _Chains(start, X)), keys[:-1]
    )
    state = state._replace(field=fields[1:].mean(0))
    last, fitted = lax.scan(advance, state, keys[-1])
    memory = ((state.x - state.x.mean(0, keepdims=True)) * last.x).mean(0)
    is_stuck = memory > jnp.maximum(MAX_MEMORY * state.x.var(0), MIN_STUCK_CHAINS / CHAINS)
    error = jnp.abs(fitted[STEPS // 2 :].mean(0) - mean).max()
    return state.field, (error <= MAX_MEAN_ERROR) & ~is_stuck.any()


@jax.custom_jvp
def _without_derivative(field: Array, J: Array, mean: Array) -> Array:
    """Sampled fields. The chains are too few to estimate their derivative, so it is NaN."""
    return field


@_without_derivative.defjvp
def _nan_rule(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _without_derivative(*primals), jnp.nan * (tangents[1].sum(-1) + tangents[2].sum())
