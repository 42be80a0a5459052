import jax
import numpy as np
import optax
import pytest
from support import ar, draw

import jaxggm as gg
from jaxggm import learn
from jaxggm.penalties import Fused

# For two variables the fitted covariance is S less lam, so the best lam is the difference.
TRAIN, HELD_OUT = (np.stack([ar(2, r)] * 3) for r in (0.6, 0.4))
SPLITS = learn.Splits(TRAIN, HELD_OUT)


def test_splits_use_only_the_training_rows_to_centre_and_scale():
    X = draw(ar(3, 0.5), 30) * [1e-3, 1, 1e3] + 1e6
    for standardize, scale in ((True, X[:20].std(0)), (False, 1)):
        train, held_out, _ = learn.holdout(X[:20], X[20:], standardize=standardize)
        Z = (X - X[:20].mean(0)) / scale
        np.testing.assert_allclose(train[0], Z[:20].T @ Z[:20] / 20, rtol=1e-4)
        np.testing.assert_allclose(held_out[0], Z[20:].T @ Z[20:] / 10, rtol=1e-4)


@pytest.mark.slow
def test_cross_validation_lands_on_the_best_of_a_grid():
    splits, grid = learn.folds(draw(ar(8, 0.5), 40), 4), np.geomspace(0.1, 0.3, 40)
    learned = learn.minimize(splits)
    losses = [learn.minimize(splits, lam, steps=0).loss for lam in grid]
    assert float(learned.penalty) == pytest.approx(grid[np.argmin(losses)], rel=0.04)
    T, S = np.asarray(learned.fits.precision, float), np.asarray(splits.held_out)
    twice = (T * S).sum((1, 2)) - np.linalg.slogdet(T)[1] + 8 * np.log(2 * np.pi)
    assert learned.loss == pytest.approx(twice.mean() / 2, rel=1e-5)
    assert learned.loss == learned.history.loss.min() == learned.history.loss[learned.step]
    cold = learn.minimize(splits, learned.penalty, steps=0)
    assert learned.fits.steps.sum() < cold.fits.steps.sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "optimizer"),
    [
        (1e6, None),
        (1e-3, None),
        (0.05, optax.lbfgs()),
        (0.05, optax.chain(optax.sgd(20.0), optax.scale_by_backtracking_linesearch(10))),
        (0.1, optax.sgd(optax.piecewise_constant_schedule(300.0, {1: 0.03}))),  # leaves the path
    ],
)
def test_any_optimiser_from_any_start(start, optimizer):
    learned = learn.minimize(SPLITS, start, optimizer=optimizer)
    assert float(learned.penalty) == pytest.approx(0.2, rel=0.04)


def test_failed_splits_are_left_out_and_counted(capsys):
    train = TRAIN.copy()
    train[1, 0, 0] = 0
    learned = learn.minimize(learn.Splits(train, HELD_OUT), progress=True)
    assert float(learned.penalty) == pytest.approx(0.2, rel=0.04)
    assert (learned.history.num_failed == 1).all() and 3 * learned.num_failed == learned.num_fits
    assert np.isfinite(learned.history.gradient_norm).all()
    assert "failed=" in capsys.readouterr().err


def test_a_start_with_no_solution_is_raised_until_there_is_one():
    learned = learn.minimize(learn.Splits(np.stack([ar(2, 1.3)] * 3), HELD_OUT), 0.01)
    assert learned.num_failed > 0
    assert float(learned.penalty) == pytest.approx(0.9, rel=0.02)


@pytest.mark.slow
def test_per_edge_strengths_stay_symmetric_and_keep_their_forced_zeros():
    train, held_out, start = np.eye(4), np.eye(4), np.full((4, 4), 0.1)
    train[:2, :2], train[2:, 2:] = ar(2, 0.6), ar(2, 0.6)
    held_out[:2, :2], held_out[2:, 2:] = ar(2, 0.4), ar(2, 0.55)
    start[0, 3] = start[3, 0] = np.inf
    start[1, 2] = start[2, 1] = 0
    lam = learn.minimize(learn.Splits(train, held_out), start).penalty
    np.testing.assert_array_equal(lam, lam.T)
    np.testing.assert_allclose([lam[0, 1], lam[2, 3]], [0.2, 0.05], atol=0.01)
    assert (lam[0, 3], lam[1, 2]) == (np.inf, 0)


@pytest.mark.slow
def test_a_penalty_of_each_splits_features_under_another_loss():
    features = np.array([-1.0, 0, 1])
    learned = learn.minimize(
        learn.Splits(TRAIN, 0.6 - 0.2 * np.exp(0.5 * features), features),
        {"base": 3.0, "slope": 0.0},  # above the path
        log_penalty=lambda params, x: params["base"] + params["slope"] * x,
        loss=lambda fit, target: (fit.covariance[0, 1] - target) ** 2,
        steps=80,
    )
    assert float(learned.params["slope"]) == pytest.approx(0.5, abs=0.03)
    np.testing.assert_allclose(learned.penalty, 0.2 * np.exp(0.5 * features), rtol=0.04)


@pytest.mark.slow
def test_both_strengths_of_a_joint_penalty():
    train = np.stack([ar(2, 0.7), ar(2, 0.4)])[None]
    held_out = gg.joint_glasso(train[0], 0.15, 0.05).covariance[None]
    learned = learn.minimize(learn.Splits(train, held_out), Fused(0.05, 0.02), steps=80)
    np.testing.assert_allclose(jax.tree.leaves(learned.penalty), [0.15, 0.05], rtol=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TRAIN[0],), "folds"),
        (((TRAIN, HELD_OUT[:2]),), "shape of train"),
        ((SPLITS, -1.0), "negative"),
        ((SPLITS, 0.0), "positive"),
        (((TRAIN * np.nan, HELD_OUT),), "finite"),
        (((TRAIN, HELD_OUT * np.nan),), "held_out"),
        (((TRAIN * np.eye(2), HELD_OUT),), "nothing to learn"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        learn.minimize(*arguments)


@pytest.mark.slow
def test_per_edge_learning_stops_before_it_overfits_and_reports_an_honest_loss():
    X = draw(ar(12, 0.5), 60)
    splits, start = learn.folds(X), np.full((12, 12), 0.02)
    single, honest = learn.minimize(splits), learn.minimize(splits, start)
    fooled = learn.minimize(splits, start, validate=False)
    new = learn.holdout(X, draw(ar(12, 0.5), 20000, 1))

    def on_new_rows(learned):
        return learn.held_out_loss(gg.glasso(new.train[0], learned.penalty), new.held_out[0])

    assert honest.validated and not fooled.validated
    assert on_new_rows(honest) < on_new_rows(single) + 0.05 < on_new_rows(fooled)
    assert (
        fooled.loss < single.loss - 0.2 < honest.loss == honest.history.validation_loss[honest.step]
    )


@pytest.mark.slow
def test_a_prior_and_a_loss_of_the_parameters_pull_alike():
    def prior(lam):
        return 100 * (lam - 0.3) ** 2

    pulled = learn.minimize(SPLITS, prior=prior)
    own = learn.minimize(SPLITS, loss=lambda fit, S, lam: learn.held_out_loss(fit, S) + prior(lam))
    assert 0.28 < pulled.penalty < 0.3
    assert float(own.penalty) == pytest.approx(float(pulled.penalty), abs=1e-3)
    assert pulled.loss < pulled.history.loss[pulled.step]


def test_holdout_can_be_traced():
    X = draw(ar(3, 0.5), 30)
    for found, expected in zip(
        jax.jit(learn.holdout)(X[:20], X[20:])[:2], learn.holdout(X[:20], X[20:]), strict=False
    ):
        np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("binary", [False, True])
def test_nodewise_penalties_land_on_the_best_of_a_grid(binary):
    X, grid = draw(ar(6, 0.6), 150), np.geomspace(0.01, 0.3, 15)
    estimator, splits = (
        gg.ising.fit if binary else gg.neighborhood,
        learn.folds(X > 0 if binary else X, 3, rows=True),
    )
    learned = learn.minimize(splits, estimator=estimator)
    pairs = list(zip(*splits[:2], strict=True))
    losses = [
        np.mean([learn.held_out_loss(estimator(a, lam=lam), b) for a, b in pairs]) for lam in grid
    ]
    assert 0 < np.argmin(losses) < 14 and learned.loss < min(losses) + 2e-3
    far = 1.0 * (ar(6, 0.5) < 0.5)
    shaped = learn.minimize(
        splits,
        [-3.0, 0.0],
        estimator=estimator,
        log_penalty=lambda b: b[0] + b[1] * far,
        validate=False,
    )
    assert shaped.params[1] > 1 and shaped.loss < learned.loss
