"""Gibbs sampling on any graph, many chains at once."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxggm._inputs.binary import Coding, as_states
from jaxggm._inputs.labels import names_of
from jaxggm._runtime.arguments import read_count
from jaxggm._runtime.device import require_memory
from jaxggm._runtime.tracing import is_concretely_true
from jaxggm.ising.model import Ising, checked, site_probability

STATE_COPIES = 6  # the states before and after a sweep, their chances, and the noise with its bits
MAX_SWEEPS = 2**30 - 1  # the lattice counts half sweeps in int32


def sample(key: Array, model: Ising, chains: int, *, sweeps: int = 100, init: Any = None) -> Array:
    """The last state of each of many independent Gibbs chains, as a (chains, p) array.

    A sweep redraws each site in turn from its conditional. Chains start from `init`, or else from
    fair coins. Strong couplings mix slowly: raise `sweeps` until the moments stop changing.

    >>> pinned = Ising(jnp.zeros((2, 2)), jnp.array([20.0, -20.0]))
    >>> sample(jax.random.key(0), pinned, 1).tolist()
    [[1.0, -1.0]]
    """
    names, model = names_of(model), checked(model)
    chains, sweeps = read_count(chains, "chains", 0), read_sweeps(sweeps, "sweeps")
    require_room_for_chains(chains, len(model.field), model.field.dtype)
    shape, (start_key, key) = (chains, len(model.field)), jax.random.split(key)
    if init is None:
        init = draw(start_key, jnp.full(shape, 0.5), model.coding)
    start = jnp.broadcast_to(as_states(init, model.coding, shape[1], names), shape)
    return run_chains(key, model, start.astype(model.field.dtype), sweeps)


@jax.jit
def run_chains(key: Array, model: Ising, x: Array, sweeps: int) -> Array:
    """Advance the (chains, p) states x by some sweeps. A model with NaN in it gives NaN."""

    def redraw(x: Array, site: tuple[Array, Array]) -> tuple[Array, None]:
        i, noise = site
        chance = site_probability(x, model.coupling[i], model.field[i], model.coding)
        return x.at[:, i].set(_threshold(noise, chance, model.coding)), None

    def sweep(count: Array, x: Array) -> Array:
        noise = jax.random.uniform(jax.random.fold_in(key, count), x.T.shape, x.dtype)
        return lax.scan(redraw, x, (jnp.arange(x.shape[1]), noise))[0]

    return lax.fori_loop(0, sweeps, sweep, x)


def draw(key: Array, chance: Array, coding: Coding) -> Array:
    """Independent sites, each of which is 1 with its own chance."""
    return _threshold(jax.random.uniform(key, chance.shape, chance.dtype), chance, coding)


def read_sweeps(value: Any, name: str, least: int = 0) -> Any:
    """A count of sweeps that a loop's counter can reach."""
    value = read_count(value, name, least, may_be_traced=True)
    if is_concretely_true(value > MAX_SWEEPS):
        raise ValueError(f"{name} must be at most {MAX_SWEEPS:,}, not {value:,}.")
    return value


def require_room_for_chains(
    chains: int, units: int, dtype: np.dtype, way_out: str = "Use fewer chains."
) -> None:
    """Refuse more chains of this many units than the device can advance at once."""
    needed = STATE_COPIES * int(chains) * units * dtype.itemsize
    require_memory(needed, f"Running {int(chains):,} chains of {units:,} units", way_out)


def _threshold(noise: Array, chance: Array, coding: Coding) -> Array:
    return jnp.where(noise < chance, coding[1], jnp.where(jnp.isnan(chance), chance, coding[0]))
