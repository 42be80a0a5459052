"""Densities, conditionals and DAGs, against SciPy, networkx and the covariance form."""

import jax
import networkx as nx
import numpy as np
import pytest
from scipy import stats
from support import ar, draw, relative_error

from jaxggm.gaussian import conditional, dag_precision, log_density

COVARIANCE = ar(5, 0.6) * np.outer([1, 2, 3, 4, 5], [1, 2, 3, 4, 5])
T, MEAN, X = np.linalg.inv(COVARIANCE), np.arange(5.0), draw(COVARIANCE, 7)


def test_log_density_even_far_from_the_origin(dtype):
    expected = stats.multivariate_normal(cov=COVARIANCE).logpdf(X)
    assert relative_error(log_density(X + 1e9, T, np.full(5, 1e9)), expected) < 1e-6
    assert relative_error(jax.jit(jax.vmap(log_density, (0, None)))(X, T), expected) < 1e-6


def test_the_gradient_of_the_log_density():
    in_x, in_T = jax.jit(jax.grad(log_density, (0, 1)))(X[0], T)
    assert relative_error(in_x, -T @ X[0]) < 1e-5
    assert relative_error(in_T, (COVARIANCE - np.outer(X[0], X[0])) / 2) < 1e-5


def test_conditional_is_the_schur_complement(dtype):
    a, b = [0, 2, 4], [3, 1]
    slopes = COVARIANCE[np.ix_(a, b)] @ np.linalg.inv(COVARIANCE[np.ix_(b, b)])
    rest = COVARIANCE[np.ix_(a, a)] - slopes @ COVARIANCE[np.ix_(b, a)]
    found = jax.jit(lambda T, values: conditional(T, b, values, MEAN))(T, X[:, b])
    assert found.variables.tolist() == a
    assert relative_error(found.mean, MEAN[a] + (X[:, b] - MEAN[b]) @ slopes.T) < 1e-6
    assert relative_error(found.covariance, rest) < 1e-6
    assert relative_error(found.precision, np.linalg.inv(rest)) < 1e-6


def test_conditioning_on_nothing():
    assert relative_error(conditional(T, [], []).covariance, COVARIANCE) < 1e-6


@pytest.mark.parametrize("seed", range(5))
def test_a_dag_has_its_covariance_and_its_moral_graph(seed):
    rng = np.random.default_rng(seed)
    order, sd = rng.permutation(9), rng.uniform(0.5, 2, 9)
    W = np.tril(rng.normal(size=(9, 9)) * (rng.random((9, 9)) < 0.3), -1)[np.ix_(order, order)]
    mixing = np.linalg.inv(np.eye(9) - W) * sd
    found = np.asarray(dag_precision(W, sd))
    assert relative_error(found, np.linalg.inv(mixing @ mixing.T)) < 1e-6
    moral = nx.moral_graph(nx.from_numpy_array(W.T, create_using=nx.DiGraph))
    assert ((found != 0) == (nx.to_numpy_array(moral, range(9), weight=None) + np.eye(9))).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: log_density(X[:, :4], T), "last axis of length 5"),
        (lambda: log_density(X, -T), "positive definite"),
        (lambda: log_density(X, np.nan * T), "NaN"),
        (lambda: conditional(T, [1, 1], [0, 0]), "distinct, but 1 is repeated"),
        (lambda: conditional(T, [5], [0]), "positions from 0 to 4"),
        (lambda: conditional(T, [1], [np.nan]), "finite"),
        (lambda: dag_precision([[0, 1], [1, 0]]), "cycle"),
        (lambda: dag_precision([[0, 0], [1, 0]], [1, 0]), "noise_sd"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
