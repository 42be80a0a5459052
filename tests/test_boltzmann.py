from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import logsumexp, softmax

from jaxggm import ConvergenceError, boltzmann, ising

KEY = jax.random.key(0)
STATES = np.array(list(product([0, 1], repeat=6)), float)


def noisy_patterns(n=1000):
    rng = np.random.default_rng(0)
    patterns = np.array([[1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 0], [0, 0, 0, 0, 1, 1]])
    return patterns[rng.integers(3, size=n)] ^ (rng.random((n, 6)) < 0.1)


def independent_log_likelihood(X):
    return np.log(np.where(X == 1, X.mean(0), 1 - X.mean(0))).sum(1).mean()


def random_rbm():
    rng = np.random.default_rng(0)
    return boltzmann.RBM(*(jnp.asarray(rng.normal(size=s)) for s in [(6, 3), 6, 3]))


def visible_log_weights(model):
    W, a, b = (np.asarray(part, float) for part in model)
    h = np.array(list(product([0, 1], repeat=len(b))))
    return logsumexp(STATES @ W @ h.T + (STATES @ a)[:, None] + h @ b, axis=1)


@pytest.mark.slow
@pytest.mark.parametrize(("chains", "tolerance"), [(None, 1e-3), (1000, 0.02)])
@pytest.mark.parametrize("low", [0, -1])
def test_the_visible_machine_matches_the_moments_of_the_data(low, chains, tolerance):
    bits = noisy_patterns()
    X = np.where(bits, 1, low)
    model, mismatch = boltzmann.fit_visible(X, chains=chains)
    x = np.where(STATES, 1, low)
    P = softmax(x @ model.field + (x @ model.coupling * x).sum(1) / 2)
    np.testing.assert_allclose(P @ x, X.mean(0), atol=tolerance)
    np.testing.assert_allclose(x.T * P @ x, X.T @ X / len(X), atol=tolerance)
    assert ising.log_probability(model, X).mean() > independent_log_likelihood(bits) + 0.5
    assert mismatch[-1] < mismatch[0] / 3


@pytest.mark.slow
def test_exact_results_of_an_rbm_match_enumeration():
    model = random_rbm()
    log_weights = visible_log_weights(model)
    log_z = logsumexp(log_weights)
    np.testing.assert_allclose(
        boltzmann.log_probability(model, STATES), log_weights - log_z, atol=1e-5
    )
    joint = boltzmann.as_ising(model)
    np.testing.assert_allclose(ising.log_partition(joint), log_z, atol=1e-5)
    x = np.array([1, 0, 0, 1, 1, 0, 1, 1, 0])
    layers = (
        boltzmann.visible_probabilities(model, x[6:]),
        boltzmann.hidden_probabilities(model, x[:6]),
    )
    np.testing.assert_allclose(np.concatenate(layers), ising.conditionals(joint, x), atol=1e-6)


@pytest.mark.slow
def test_block_gibbs_samples_follow_the_exact_distribution():
    v = np.asarray(boltzmann.sample(KEY, random_rbm(), 50_000, sweeps=30), int)
    frequency = np.bincount(v @ 2 ** np.arange(6)[::-1], minlength=64) / len(v)
    assert np.abs(frequency - softmax(visible_log_weights(random_rbm()))).sum() < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"k": 3, "persistent": True}])
def test_training_raises_the_exact_likelihood_of_an_rbm(options):
    X = noisy_patterns()
    model = boltzmann.fit_rbm(KEY, X, 3, epochs=100, **options).model
    log_weights = visible_log_weights(model)
    likelihood = (log_weights - logsumexp(log_weights))[X @ 2 ** np.arange(6)[::-1]].mean()
    assert likelihood > independent_log_likelihood(X) + 0.7


@pytest.mark.slow
def test_bad_data_and_divergence_are_reported():
    X = noisy_patterns().astype(float)
    with pytest.raises(ConvergenceError, match="diverged"):
        boltzmann.fit_rbm(KEY, X, 3, epochs=1, optimizer=optax.sgd(np.inf))
    X[4, 2] = 0.5
    with pytest.raises(ValueError, match=r"column 2 holds 0\.5"):
        boltzmann.fit_rbm(KEY, X, 3)
    with pytest.raises(ValueError, match=r"column 2 holds 0\.5"):
        boltzmann.fit_visible(X)
