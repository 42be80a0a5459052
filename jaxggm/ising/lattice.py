"""The square lattice with periodic edges, sampled by checkerboard updates."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxggm._inputs.binary import SPINS, as_states
from jaxggm._runtime.arguments import read_number
from jaxggm._runtime.device import require_memory
from jaxggm.ising.gibbs import read_sweeps

CRITICAL_BETA = math.log(1 + math.sqrt(2)) / 2
NOISE_BITS = 24  # as fine as a float32 probability
BYTES_PER_SITE = 12  # the int32 result, and the int8 quarters with their shifted copies
MIXERS = (0x7FEB352D, 0x846CA68B)  # the multipliers of Wellons's "lowbias32" integer hash

# The lattice is tiled by [[a, b], [c, d]]. Black sites are (a, d), white ones (b, c), and 1 is up.
Colour = tuple[Array, Array]


class _State(NamedTuple):
    older: Colour
    newer: Colour
    seeds: Array


def sample_grid(
    key: Array,
    shape: tuple[int, int],
    beta: ArrayLike,
    *,
    field: ArrayLike = 0.0,
    sweeps: int,
    init: Any = None,
) -> Array:
    """One lattice of -1/+1 spins from `P(s) ~ exp(beta (sum_neighbours s_i s_j + field sum s_i))`.

    Each sweep redraws the black sites of a checkerboard at once, then the white ones, so both
    sides must be even. Unless `init` is given, the chain starts from a ground state of random
    sign: that settles quickly at any temperature, where a random start freezes into stripes.
    Use `jax.vmap` for many keys or temperatures. Under a trace, a NaN parameter gives all zeros.

    >>> spins = sample_grid(jax.random.key(0), (16, 16), 1.0, field=0.5, sweeps=20)
    >>> bool(spins.mean() > 0.9)
    True
    """
    if np.shape(shape) != (2,) or any(side < 2 or side % 2 for side in shape):
        raise ValueError(
            f"shape must be two even sides, not {shape!r}: a periodic lattice with an odd side "
            "has no checkerboard colouring. ising.sample takes any graph."
        )
    shape = int(shape[0]), int(shape[1])
    sweeps = read_sweeps(sweeps, "sweeps")
    require_memory(BYTES_PER_SITE * math.prod(shape), f"A {shape} lattice", "Use a smaller one.")
    beta, field = read_number(beta, "beta"), read_number(field, "field")
    if init is not None:
        if np.shape(init) != shape:
            raise ValueError(f"init must have shape {shape}, not {np.shape(init)}.")
        init = as_states(init, SPINS, shape[1]) > 0
    return _sample(key, shape, beta, field, sweeps, init)


@partial(jax.jit, static_argnames="shape")
def _sample(
    key: Array, shape: tuple[int, int], beta: Array, field: Array, sweeps: int, up: Array | None
) -> Array:
    start_key, key = jax.random.split(key)
    masters = jax.random.bits(key, (2, 2, 2), jnp.uint32)
    if up is None:
        up = _ground_state(start_key, shape, beta, field)
    # The chance of +1 with 0..4 neighbours up, as a bound on integer noise.
    chance = jax.nn.sigmoid(2 * beta * (jnp.arange(-4, 5, 2, dtype=beta.dtype) + field))
    bounds = jnp.round(chance * 2**NOISE_BITS).astype(jnp.int32)

    def half_sweep(count: Array, state: _State) -> _State:
        # The `cond` and the seeds made a step ahead also keep XLA from fusing the shifts and the
        # seeds' own hash into the loop over sites, which would then not vectorise.
        counts = lax.cond(count % 2 == 0, _around_black, _around_white, *state.newer)
        drawn = (
            _redraw(counts[0], bounds, state.seeds[0]),
            _redraw(counts[1], bounds, state.seeds[1]),
        )
        return _State(state.newer, drawn, _hash(jnp.asarray(count + 1, jnp.uint32), masters))

    up = up.astype(jnp.int8)
    black, white = (up[::2, ::2], up[1::2, 1::2]), (up[::2, 1::2], up[1::2, ::2])
    start = _State(black, white, _hash(jnp.uint32(0), masters))
    (a, d), (b, c), _ = lax.fori_loop(0, 2 * sweeps, half_sweep, start)
    up = jnp.stack([jnp.stack([a, b], -1), jnp.stack([c, d], -1)], 1).reshape(shape)
    # int32, because a user's sum of int8 products would overflow.
    return jnp.where(jnp.isnan(beta * field), 0, 2 * up.astype(jnp.int32) - 1)


def _ground_state(key: Array, shape: tuple[int, int], beta: Array, field: Array) -> Array:
    lean = jnp.where(beta > 0, 2.0 * math.prod(shape) * beta * field, 0)
    black = jnp.indices(shape).sum(0) % 2 == 0
    return jax.random.bernoulli(key, jax.nn.sigmoid(lean)) ^ (black & (beta < 0))


def _around_black(b: Array, c: Array) -> Colour:
    return (
        b + jnp.roll(b, 1, 1) + c + jnp.roll(c, 1, 0),
        c + jnp.roll(c, -1, 1) + b + jnp.roll(b, -1, 0),
    )


def _around_white(a: Array, d: Array) -> Colour:
    return (
        a + jnp.roll(a, -1, 1) + d + jnp.roll(d, 1, 0),
        d + jnp.roll(d, 1, 1) + a + jnp.roll(a, -1, 0),
    )


def _redraw(neighbours_up: Array, bounds: Array, seed: Array) -> Array:
    bound = bounds[0]
    for count in range(1, 5):  # selects vectorise, and a table look-up does not
        bound = jnp.where(neighbours_up == count, bounds[count], bound)
    site = jnp.arange(neighbours_up.size, dtype=jnp.uint32).reshape(neighbours_up.shape)
    noise = (_hash(site, seed) >> (32 - NOISE_BITS)).astype(jnp.int32)
    return (noise < bound).astype(jnp.int8)


def _hash(counter: Array, seed: Array) -> Array:
    """Uniform 32-bit integers, from one round of a hash of the counter for each word of the seed.

    JAX's own generator would cost several times the rest of the update, so it only draws the seed.
    """
    x = counter
    for word in seed:
        x ^= word
        x = (x ^ (x >> 16)) * np.uint32(MIXERS[0])
        x = (x ^ (x >> 15)) * np.uint32(MIXERS[1])
    return x ^ (x >> 16)
