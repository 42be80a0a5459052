"""The restricted Boltzmann machine: an Ising model on two layers, with no edges inside either."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxggm import mrf
from jaxggm._inputs.binary import BITS, as_states
from jaxggm._linalg.products import matmul
from jaxggm._runtime.arguments import read_count
from jaxggm._runtime.device import require_memory
from jaxggm.ising.gibbs import draw, read_sweeps, require_room_for_chains
from jaxggm.ising.model import Ising, site_probability

BLOCK = 2**12  # states enumerated at a time, since each is multiplied out to the other layer
COPIES = 2  # of a large result, while it is made


class RBM(NamedTuple):
    """`P(v, h) ~ exp(visible_bias . v + hidden_bias . h + v' weights h)`, for 0/1 units.

    >>> flat = RBM(jnp.zeros((2, 3)), jnp.zeros(2), jnp.zeros(3))
    >>> round(float(jnp.exp(log_probability(flat, [0, 1]))), 3)
    0.25
    """

    weights: Array
    visible_bias: Array
    hidden_bias: Array


def hidden_probabilities(model: RBM, v: Any) -> Array:
    """`P(h_j = 1 | v)` for visible states of shape (..., visible): the learned features."""
    return upward(model, _read_states(model, v))


def visible_probabilities(model: RBM, h: Any) -> Array:
    """`P(v_i = 1 | h)` for hidden states of shape (..., hidden)."""
    return hidden_probabilities(_swapped(model), h)


def free_energy(model: RBM, v: Any) -> Array:
    """`-log sum_h exp(-energy(v, h))`, so that `P(v) ~ exp(-free_energy)`."""
    return _free_energy(model, _read_states(model, v))


@jax.jit
def log_partition(model: RBM) -> Array:
    """The exact `log Z`, by enumerating the smaller layer, which may have up to 24 units."""
    if len(model.hidden_bias) < len(model.visible_bias):
        model = _swapped(model)
    states = mrf.states((2,) * len(model.visible_bias)).astype(model.weights.dtype)
    blocks = states.reshape(-1, min(BLOCK, len(states)), states.shape[1])
    _require_room(model, (blocks.shape[1], len(model.hidden_bias)), "Use a smaller machine.")
    return jax.nn.logsumexp(lax.map(lambda v: jax.nn.logsumexp(-_free_energy(model, v)), blocks))


def log_probability(model: RBM, v: Any) -> Array:
    """The exact `log P(v)`, if one layer has at most 24 units."""
    return -free_energy(model, v) - log_partition(model)


def as_ising(model: RBM) -> Ising:
    """The same distribution as an Ising model on the visible units followed by the hidden ones."""
    visible, hidden = model.weights.shape
    _require_room(model, (visible + hidden,) * 2, "Use the functions of jaxggm.boltzmann instead.")
    upper = jnp.pad(model.weights, ((0, hidden), (visible, 0)))
    return Ising(upper + upper.T, jnp.concatenate([model.visible_bias, model.hidden_bias]), BITS)


def sample(key: Array, model: RBM, chains: int, *, sweeps: int = 100, init: Any = None) -> Array:
    """The last visible state of each of many block Gibbs chains, as a (chains, visible) array.

    A sweep redraws the whole hidden layer and then the whole visible one. Chains start from `init`,
    or else from the visible biases alone.
    """
    chains, sweeps = read_count(chains, "chains", 0), read_sweeps(sweeps, "sweeps")
    require_room_for_chains(chains, sum(model.weights.shape), model.weights.dtype)
    shape, (start_key, key) = (chains, len(model.visible_bias)), jax.random.split(key)
    if init is None:
        init = draw(start_key, jnp.broadcast_to(jax.nn.sigmoid(model.visible_bias), shape), BITS)
    start = jnp.broadcast_to(as_states(init, BITS, shape[1]), shape)
    return run_chains(key, model, start.astype(model.weights.dtype), sweeps)


@jax.jit
def run_chains(key: Array, model: RBM, v: Array, sweeps: int) -> Array:
    """Advance the visible states v by some sweeps of block Gibbs sampling."""

    def sweep(count: Array, v: Array) -> Array:
        up, down = jax.random.split(jax.random.fold_in(key, count))
        h = draw(up, upward(model, v), BITS)
        return draw(down, upward(_swapped(model), h), BITS)

    return lax.fori_loop(0, sweeps, sweep, v)


def upward(model: RBM, v: Array) -> Array:
    """`hidden_probabilities` of states that are known to be valid."""
    return site_probability(v, model.weights, model.hidden_bias, BITS)


def _read_states(model: RBM, v: Any) -> Array:
    """Valid visible states, few enough to multiply out to the hidden layer."""
    v = as_states(v, BITS, len(model.visible_bias))
    _require_room(model, (*v.shape[:-1], len(model.hidden_bias)), "Pass fewer states at a time.")
    return v


def _require_room(model: RBM, shape: tuple[int, ...], way_out: str) -> None:
    needed = COPIES * math.prod(shape) * jnp.result_type(model.weights).itemsize
    require_memory(needed, f"An array of shape {shape}", way_out)


def _free_energy(model: RBM, v: Array) -> Array:
    pull = matmul(v, model.weights)
    hidden = jax.nn.softplus(pull + jnp.broadcast_to(model.hidden_bias, pull.shape))
    return -matmul(v, model.visible_bias) - hidden.sum(-1)


def _swapped(model: RBM) -> RBM:
    return RBM(model.weights.T, model.hidden_bias, model.visible_bias)
