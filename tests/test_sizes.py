"""Samplers, machines and the bootstrap: sizes that cannot fit, and JAX's check for NaN."""

import jax
import numpy as np
import pytest
from support import ar, draw

from jaxggm import boltzmann, inference, ising, simulate

KEY = jax.random.key(0)
HUGE = 10**12
DATA = draw(ar(5, 0.5), 200)
BITS = (DATA > 0).astype(np.float32)
CHAIN = ising.Ising(0.3 * (np.eye(5, k=1) + np.eye(5, k=-1)), np.zeros(5))


def machine(visible, hidden):
    """A machine of any size that takes no memory."""
    shapes = (visible, hidden), (visible,), (hidden,)
    return boltzmann.RBM(*(np.broadcast_to(np.float32(0.1), shape) for shape in shapes))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("call", "way_out"),
    [
        (lambda key: ising.sample(key, CHAIN, HUGE), "fewer chains"),
        (lambda key: ising.sample(key, CHAIN, np.int64(2**62)), "fewer chains"),
        (lambda key: ising.sample_grid(key, (10**6, 10**6), 0.4, sweeps=1), "smaller"),
        (lambda key: boltzmann.sample(key, machine(5, 3), HUGE), "fewer chains"),
        (lambda key: boltzmann.sample(key, machine(5, 10**6), 10**6), "fewer chains"),
        (lambda key: boltzmann.fit_visible(BITS, key=key, chains=HUGE), "fewer chains"),
        (lambda key: boltzmann.fit_visible(BITS, key=key, steps=HUGE), "fewer steps"),
        (lambda key: boltzmann.fit_rbm(key, BITS, 2 * 10**9), "fewer hidden units"),
        (lambda key: boltzmann.fit_rbm(key, BITS, 3, epochs=HUGE), "fewer epochs"),
        (lambda key: boltzmann.as_ising(machine(5, 10**6)), "functions of"),
        (lambda key: boltzmann.free_energy(machine(5, HUGE), BITS), "fewer states"),
        (lambda key: boltzmann.hidden_probabilities(machine(5, HUGE), BITS), "fewer states"),
    ],
)
def test_a_size_that_cannot_fit_is_refused_with_the_way_out(call, way_out, transform):
    with pytest.raises(MemoryError, match=f"needs about .* GB.*{way_out}"):
        transform(call)(KEY)


def test_too_many_resamples_are_refused():
    with pytest.raises(MemoryError, match="fewer resamples"):  # at this level the tails would fit
        inference.bootstrap(DATA, 0.1, num_resamples=HUGE, level=1 - 1e-9)
    with pytest.raises(MemoryError, match="smaller batch_size"):
        inference.bootstrap(np.tile(DATA, (1000, 1)), 0.1, num_resamples=10**6, batch_size=10**6)


def test_more_sweeps_than_can_be_counted_are_refused():
    with pytest.raises(ValueError, match="sweeps must be at most"):
        ising.sample_grid(KEY, (2, 2), 0.4, sweeps=2**30)
    with pytest.raises(ValueError, match="k must be at most"):
        boltzmann.fit_rbm(KEY, BITS, 3, k=HUGE)


@pytest.mark.parametrize("kind", ["band", "hub"])
def test_a_degree_beyond_the_graph_is_as_good_as_the_largest(kind):
    expected = simulate.precision(KEY, 5, kind, degree=8)
    np.testing.assert_array_equal(simulate.precision(KEY, 5, kind, degree=HUGE), expected)


HEALTHY = {
    "gibbs": lambda: ising.sample(KEY, CHAIN, 4, sweeps=2),
    "lattice": lambda: ising.sample_grid(KEY, (4, 4), 0.4, sweeps=2),
    "moments": lambda: ising.moments(CHAIN),
    "gradient": lambda: jax.grad(ising.log_partition)(CHAIN),
    "visible": lambda: boltzmann.fit_visible(BITS, steps=3, chains=4),
    "restricted": lambda: boltzmann.fit_rbm(KEY, BITS, 3, epochs=2),
    "block gibbs": lambda: boltzmann.sample(KEY, machine(5, 3), 4, sweeps=2),
    "likelihood": lambda: boltzmann.log_probability(machine(5, 3), BITS),
    "scale free": lambda: simulate.precision(KEY, 5, "scale_free"),
    "bootstrap": lambda: inference.bootstrap(DATA, 0.1, num_resamples=8),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_input_makes_no_nan_along_the_way(name):
    with jax.debug_nans(True):
        leaves = jax.tree.leaves(HEALTHY[name]())
    assert leaves and all(np.isfinite(leaf).all() for leaf in leaves)
