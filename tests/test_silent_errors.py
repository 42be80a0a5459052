"""Penalties, gradients and learning where a wrong answer could pass without notice."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import ar, draw, relative_error

import jaxggm as gg
from jaxggm import learn, penalties, simulate

X = draw(ar(5, 0.7), 150)
S = np.corrcoef(X[:30].T).astype(np.float32)
HELD_OUT = np.corrcoef(X[30:].T).astype(np.float32)


class ScaledProx(NamedTuple):
    """An l1 penalty whose prox is too strong by `factor`."""

    lam: Any
    factor: Any

    def value(self, T):
        return penalties.L1(self.lam).value(T)

    def prox(self, V, step):
        return penalties.L1(self.factor * self.lam).prox(V, step)


@pytest.mark.slow
def test_solve_refuses_prox_that_contradicts_value():
    assert (
        relative_error(gg.solve(S, ScaledProx(0.1, 1.0)).precision, gg.glasso(S, 0.1).precision)
        < 3e-4
    )
    for factor in (0.9, 1.1):
        with pytest.raises(ValueError, match="minimises"):
            gg.solve(S, ScaledProx(0.1, factor))


@pytest.mark.slow
def test_information_criterion_counts_slope_ties_once():
    fit = gg.solve(S, penalties.Slope(np.linspace(0.35, 0.01, 10)))
    magnitudes = np.abs(np.asarray(fit.precision)[np.triu_indices(5, 1)])
    tie_count = np.count_nonzero(magnitudes) - np.count_nonzero(np.unique(magnitudes))
    tied, untied = (
        gg.information_criterion(x, S, 30, criterion="aic") for x in (fit, gg.as_fit(fit))
    )
    assert tie_count > 0 and untied - tied == pytest.approx(2 * tie_count, abs=1e-2)


@pytest.mark.slow
def test_minimize_keeps_slope_strengths_sorted():
    learned = learn.minimize(learn.Splits(S, HELD_OUT), penalties.Slope(np.full(10, 0.3)), steps=8)
    assert learned.loss < learned.history.loss[0] - 0.01
    assert (np.diff(learned.penalty.lams) <= 0).all()


@pytest.mark.slow
def test_minimize_raises_when_first_step_is_invalid():
    with pytest.raises(ValueError, match=r"optimizer made the penalty invalid.*NaN"):
        learn.minimize(learn.Splits(S, HELD_OUT), optimizer=optax.scale(np.nan))


@pytest.mark.slow
def test_minimize_returns_equinox_module():
    features = np.abs(S)[..., None]
    network = eqx.nn.MLP(1, "scalar", 3, 1, key=jax.random.key(0))
    learned = learn.minimize(
        learn.Splits(S, HELD_OUT),
        network,
        log_penalty=lambda network: jax.vmap(jax.vmap(network))(features) - 1,
        steps=4,
    )
    assert learned.params.activation is network.activation
    assert learned.loss < learned.history.loss[0]


@pytest.mark.slow
def test_copy_of_folds_keeps_nested_validation():
    splits = learn.folds(X[:45], 3)
    losses = [
        learn.minimize(x, np.full((5, 5), 0.1), steps=3).history.validation_loss[-1]
        for x in (splits, jax.device_get(splits), learn.Splits(*splits))
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5) != losses[2]


LOSSES = {
    "log_likelihood": lambda fit: gg.log_likelihood(fit.precision, HELD_OUT, 1),
    "log_density": lambda fit: gg.gaussian.log_density(X[0], fit.precision),
    "kl_loss": lambda fit: simulate.kl_loss(fit.precision, np.eye(5)),
    "frobenius_loss": lambda fit: simulate.frobenius_loss(fit.precision, np.eye(5)),
    "partial_correlation": lambda fit: fit.partial_correlation[0, 1],
    "own": lambda fit: (fit.where_converged(fit.precision, 0) ** 2).sum(),
}


@pytest.mark.slow
def test_masked_failure_adds_nothing_to_gradient():
    def compute_losses(lam, matrices, is_masked):
        fits = jax.vmap(lambda matrix: gg.glasso(matrix, lam))(matrices)
        losses = jnp.stack([jax.vmap(loss)(fits) for loss in LOSSES.values()])
        return jnp.where(is_masked[None], 0, losses).sum(1)

    gradient = jax.jit(jax.jacrev(compute_losses))
    mask = np.array([False, True])
    with_failure = np.stack([S, 3 - 2 * np.eye(5, dtype=np.float32)])
    expected = gradient(0.1, np.stack([S, S]), mask)
    assert np.all(expected != 0)
    np.testing.assert_allclose(gradient(0.1, with_failure, mask), expected, 1e-4, equal_nan=False)
    assert np.isnan(gradient(0.1, with_failure, 0 * mask > 0)[:-1]).all()


def test_frobenius_loss_has_finite_gradient_at_truth():
    assert not jax.grad(simulate.frobenius_loss)(S, S).any()


def test_capped_strength_warns_under_grad():
    with pytest.warns(UserWarning, match="cannot bear"):
        jax.grad(lambda x: simulate.precision(jax.random.key(0), 10, "hub", strength=x)[0, 1])(0.6)


@pytest.mark.parametrize("lam", [0.25, np.full((6, 6), 0.25)])
def test_glasso_accepts_zero_variance_under_penalized_diagonal(lam):
    fit = gg.glasso(np.pad(S, (0, 1)), lam, penalize_diagonal=True)
    assert fit.precision[5, 5] == pytest.approx(4, rel=1e-4)
    assert (
        relative_error(fit.precision[:5, :5], gg.glasso(S, 0.25, penalize_diagonal=True).precision)
        < 3e-4
    )
