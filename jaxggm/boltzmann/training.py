"""Training both machines. The log-likelihood's gradient is data moments minus model moments."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.scipy.special import logit

from jaxggm._inputs.binary import BITS, SPINS, Coding, as_states, find_coding
from jaxggm._inputs.tables import check_table, read_values
from jaxggm._linalg.products import matmul, on_diagonal, outer
from jaxggm._results.base import ConvergenceError, FitWrapper
from jaxggm._runtime.arguments import read_count, read_key
from jaxggm._runtime.device import allow_dtype_promotion, require_memory
from jaxggm._runtime.tracing import has_non_finite
from jaxggm.boltzmann import restricted
from jaxggm.boltzmann.restricted import RBM
from jaxggm.ising import exact, gibbs
from jaxggm.ising.model import Ising, recode

EXACT_UNITS = 12  # up to here, enumerating costs less than sampling
CHAINS = 1000  # moments good to 0.03 at each step, which the falling learning rate averages out
VISIBLE_RATE, RBM_RATE = 0.05, 0.02  # Adam's first learning rates, which then fall to zero
INITIAL_WEIGHT = 0.01  # breaks the symmetry between hidden units, and saturates none
WEIGHT_COPIES = 10  # the weights, both moments and their gap, Adam's state, and the updated ones
BYTES_PER_STEP = 32  # its key, the counters that the key is made from, and its mismatch

type Optimizer = optax.GradientTransformation
Estimate = Callable[[Any, Any, Any], tuple[Any, Any]]


class _Training[Model](NamedTuple):
    model: Model
    mismatch: Array


class Trained[Model](_Training[Model], FitWrapper):  # type: ignore[misc]
    """A `model`, and the largest `mismatch` of its moments and the data's at each step or epoch.

    It stands for its model's graph, which for a restricted machine spans both layers.
    """

    @property
    def fit(self) -> Ising:  # type: ignore[override]
        """The machine as an Ising model."""
        model: Any = self.model
        return restricted.as_ising(model) if isinstance(model, RBM) else model


class _State(NamedTuple):
    params: Any
    optimizer: Any
    chains: Any


@allow_dtype_promotion()  # optax's schedules need it
def fit_visible(
    X: Any,
    *,
    key: Array | None = None,
    steps: int = 1000,
    chains: int | None = None,
    optimizer: Optimizer | None = None,
    coding: Coding | None = None,
) -> Trained[Ising]:
    """Maximise the likelihood of a fully connected Ising model for a table of 0/1 or of -1/+1.

    Args:
        X: The (n, p) table, with no gaps. The model comes back in its coding.
        key: Drives the chains. The default is a fixed key.
        steps: The number of gradient steps. Read `mismatch` to see whether they were enough.
        chains: How many persistent Gibbs chains estimate the model's moments. By default the
            moments are exact up to 12 variables, and come from 1000 chains beyond.
        optimizer: Any optax optimiser; the default is Adam with a cosine decay.
        coding: The coding of X. It is read from the values; traced ones need it, unless boolean.

    >>> model, mismatch = fit_visible([[1, 1]] * 3 + [[-1, -1]] * 3 + [[1, -1], [-1, 1]])
    >>> round(float(jnp.tanh(model.coupling[0, 1])), 3), bool(mismatch[-1] < 1e-3)
    (0.5, True)
    """
    table = check_table(read_values(X), "raise", choices=("raise",))
    coding, p = find_coding(X, table, coding), table.values.shape[1]
    chains = CHAINS if chains is None and p > EXACT_UNITS else chains
    steps, chains = (
        read_count(steps, "steps"),
        None if chains is None else read_count(chains, "chains"),
    )
    spins = 2 * (as_states(table.values, coding, p) - coding[0]) / (1 - coding[0]) - 1
    gibbs.require_room_for_chains(chains or 0, p, spins.dtype)
    _require_room_to_train(spins, p, "Use fewer variables.", steps, "steps")
    model, mismatch = _train_visible(read_key(key), spins, steps, chains, optimizer)
    model = recode(Ising(model.coupling, model.field, SPINS, table.names), coding)
    return _finite(Trained(model, mismatch))


@allow_dtype_promotion()
def fit_rbm(
    key: Array,
    X: Any,
    hidden: int,
    *,
    k: int = 1,
    epochs: int = 50,
    batch_size: int = 64,
    persistent: bool = False,
    optimizer: Optimizer | None = None,
    init: RBM | None = None,
) -> Trained[RBM]:
    """Train a restricted machine on an (n, visible) table of 0/1, by contrastive divergence.

    Args:
        key: Drives the first weights, the shuffles and the chains.
        X: The table, with no gaps. Threshold grey levels first.
        hidden: The number of hidden units.
        k: Sweeps of block Gibbs sampling behind each estimate of the model's moments (CD-k).
        epochs: Passes over the data, each in a new order.
        batch_size: Rows in each gradient step.
        persistent: Continue the chains from step to step, instead of restarting them at the data.
        optimizer: Any optax optimiser; the default is Adam with a cosine decay.
        init: A machine to continue training.

    >>> X = jnp.array([[1, 1, 0, 0], [0, 0, 1, 1]] * 32)
    >>> model = fit_rbm(jax.random.key(0), X, 2, epochs=500).model
    >>> bool(restricted.log_probability(model, X).mean() > -2)  # it starts at -4 log 2
    True
    """
    hidden, epochs = read_count(hidden, "hidden"), read_count(epochs, "epochs")
    batch_size, k = read_count(batch_size, "batch_size"), gibbs.read_sweeps(k, "k", 1)
    table = read_values(X)
    data = as_states(table.values, BITS, table.values.shape[1], table.names)
    batch_size, units = min(batch_size, len(data)), data.shape[1] + hidden
    _require_room_to_train(data, hidden, "Use fewer hidden units.", epochs, "epochs")
    gibbs.require_room_for_chains(
        batch_size, units, data.dtype, "Use fewer hidden units or a smaller batch_size."
    )
    start_key, key = jax.random.split(key)
    if init is None:
        init = _initial_rbm(start_key, data, hidden)
    if init.weights.shape != (data.shape[1], hidden):
        raise ValueError(f"init has weights {init.weights.shape}, not {(data.shape[1], hidden)}.")
    return _finite(_train_rbm(key, data, init, k, epochs, batch_size, persistent, optimizer))


def _require_room_to_train(data: Array, units: int, way_out: str, length: int, name: str) -> None:
    """Refuse too many weights from the columns to some units, or too many steps or epochs."""
    weights = data.shape[1] * units
    needed = WEIGHT_COPIES * weights * data.dtype.itemsize
    require_memory(needed, f"Training {weights:,} weights", way_out)
    job = f"Keeping the record of {length:,} {name}"
    require_memory(BYTES_PER_STEP * length, job, f"Use fewer {name}.")


@partial(jax.jit, static_argnames=("steps", "chains", "optimizer"))
def _train_visible(
    key: Array, spins: Array, steps: int, chains: int | None, optimizer: Optimizer | None
) -> Trained[Ising]:
    data = _sample_moments(spins)
    mean = data.mean

    # Couplings act on centred spins, or every step in them would also move all the means.
    def uncentred(params: tuple[Array, Array]) -> Ising:
        coupling = (params[0] + params[0].T) / 2
        return Ising(coupling, params[1] - matmul(coupling, mean))

    def estimate(params: tuple[Array, Array], x: Any, key: Array) -> tuple[Any, Any]:
        x = None if x is None else gibbs.run_chains(key, uncentred(params), x, 1)
        model = exact.moments(uncentred(params)) if x is None else _sample_moments(x)
        first = model.mean - mean
        second = model.second - data.second - outer(model.mean) + outer(first) + outer(mean)
        return (jnp.where(on_diagonal(second), 0, second), first), x

    start_key, key = jax.random.split(key)
    params = jnp.zeros_like(data.second), jnp.arctanh(mean)
    x = None if chains is None else jax.random.choice(start_key, spins, (chains,))
    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(VISIBLE_RATE, steps))
    state = _State(params, optimizer.init(params), x)
    step = partial(_descend, optimizer, estimate)
    state, mismatch = lax.scan(step, state, jax.random.split(key, steps))
    return Trained(uncentred(state.params), mismatch)


@partial(jax.jit, static_argnames=("k", "epochs", "batch_size", "persistent", "optimizer"))
def _train_rbm(
    key: Array,
    data: Array,
    model: RBM,
    k: int,
    epochs: int,
    batch_size: int,
    persistent: bool,
    optimizer: Optimizer | None,
) -> Trained[RBM]:
    batches = -(-len(data) // batch_size)
    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(RBM_RATE, epochs * batches))

    def estimate(model: RBM, chains: Array, batch: tuple[Array, Array]) -> tuple[RBM, Array]:
        key, rows = batch
        chains = restricted.run_chains(key, model, chains if persistent else data[rows], k)
        fantasy, observed = _rbm_moments(model, chains), _rbm_moments(model, data[rows])
        return jax.tree.map(jnp.subtract, fantasy, observed), chains

    def epoch(state: _State, key: Array) -> tuple[_State, Array]:
        keys = jax.random.split(key, batches + 1)
        # The last batch wraps round to the first rows, so that all have one shape.
        order = jnp.resize(jax.random.permutation(keys[0], len(data)), (batches, batch_size))
        state, mismatch = lax.scan(partial(_descend, optimizer, estimate), state, (keys[1:], order))
        return state, mismatch.mean()

    state = _State(model, optimizer.init(model), data[:batch_size])
    state, mismatch = lax.scan(epoch, state, jax.random.split(key, epochs))
    return Trained(state.params, mismatch)


def _descend(
    optimizer: Optimizer, estimate: Estimate, state: _State, x: Any
) -> tuple[_State, Array]:
    """One step against `estimate(params, chains, x)`, which is model minus data moments."""
    gradient, chains = estimate(state.params, state.chains, x)
    updates, memory = optimizer.update(gradient, state.optimizer, state.params)
    mismatch = jnp.stack([jnp.abs(part).max() for part in jax.tree.leaves(gradient)]).max()
    return _State(optax.apply_updates(state.params, updates), memory, chains), mismatch


def _sample_moments(x: Array) -> exact.Moments:
    return exact.Moments(x.mean(0), matmul(x.T, x) / len(x))


def _rbm_moments(model: RBM, v: Array) -> RBM:
    h = restricted.upward(model, v)
    return RBM(matmul(v.T, h) / len(v), v.mean(0), h.mean(0))


def _initial_rbm(key: Array, data: Array, hidden: int) -> RBM:
    """Nearly independent units at the data's frequencies, smoothed so that all are finite."""
    weights = INITIAL_WEIGHT * jax.random.normal(key, (data.shape[1], hidden), data.dtype)
    return RBM(weights, logit((data.sum(0) + 1) / (len(data) + 2)), jnp.zeros(hidden, data.dtype))


def _finite[Model](trained: Trained[Model]) -> Trained[Model]:
    if any(map(has_non_finite, jax.tree.leaves(trained))):
        raise ConvergenceError("Training diverged. Use an optimizer with a lower learning rate.")
    return trained
