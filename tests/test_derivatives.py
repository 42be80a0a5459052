"""Derivatives of every estimator against central differences."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ar, draw

import jaxggm as gg
from jaxggm import penalties

P = 6
rng = np.random.default_rng(0)
S = np.cov((draw(ar(P, 0.6), 40) * [1, 2, 1, 0.5, 1, 3]).T)
WIDE = np.cov(draw(ar(P, 0.6), 4).T)
S3 = np.stack([np.cov(draw(ar(P, 0.6), 30, seed).T) for seed in range(3)])
FACTOR = np.corrcoef(draw(ar(P, 0.4) + 1, 200).T)
LAM = 0.05 + 0.1 * ar(P, 0.5)
WEIGHTS = np.array([0.5, 1.0, 1.5])
CYCLE = np.roll(np.eye(P), 1, 0) + np.roll(np.eye(P), -1, 0)
BANNED = np.eye(P, k=2) + np.eye(P, k=-2)


def joint(penalty):
    def fit(S, lam1, lam2, w, **options):
        return gg.joint_glasso(S, lam1, lam2, penalty=penalty, class_weights=w, **options)

    return fit, [(S3, LAM, 0.04, WEIGHTS)]


ESTIMATORS = {
    "glasso": (
        lambda S, lam, **options: gg.glasso(S, lam, zeros=BANNED, **options),
        [(S, LAM), (WIDE, LAM), (np.eye(P), LAM), (np.eye(P), 0 * LAM), (S, 0 * LAM)],
    ),
    "path": (
        lambda S, lams, w, **options: gg.glasso_path(
            S, lams, edge_weights=w, zeros=BANNED, penalize_diagonal=True, **options
        ),
        [(S, np.array([1.0, 2.0]), LAM)],
    ),
    "known": (lambda S, **options: gg.known_graph(S, CYCLE, **options), [(S,), (WIDE,)]),
    "fused": joint("fused"),
    "chain": joint("chain"),
    "group": joint("group"),
    "latent": (gg.latent_glasso, [(FACTOR, 0.1, 0.15)]),
    "hub": (gg.hub_glasso, [(FACTOR, 0.2, 0.1, 0.5)]),
    "signed": (
        lambda S, a, b, **options: gg.solve(
            S, penalties.Signed(a, b + np.where(CYCLE, np.inf, 0)), **options
        ),
        [(S, LAM, 0.02)],
    ),
    "slope": (
        lambda S, lams, **options: gg.solve(S, penalties.Slope(lams), **options),
        [(S, np.linspace(0.5, 0.05, 15))],
    ),
    "elastic-net": (
        lambda S, a, b, **options: gg.solve(S, penalties.ElasticNet(a, b), **options),
        [(S, 0.1, 0.5)],
    ),
    "block": (
        lambda S, a, b, **options: gg.solve(
            S, penalties.Block(a, [0, 0, 1, 1, 2, 2], b), **options
        ),
        [(S, 0.6, 0.1)],
    ),
}


def summary(fit):
    probe = np.cos(np.arange(fit.precision.size)).reshape(fit.precision.shape)
    return (probe * (fit.precision + fit.covariance + fit.partial_correlation)).sum()


def direction(x):
    """A symmetric direction that leaves a zero strength where it is."""
    d = rng.standard_normal(np.shape(x)) * np.any(x)
    return d + d.mT if d.ndim > 1 else d


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name != "glasso")) for name in ESTIMATORS],
)
def test_gradients_match_central_differences_and_float32(name):
    estimator, cases = ESTIMATORS[name]
    exact = jax.jit(jax.value_and_grad(lambda args: summary(estimator(*args, tol=1e-11))))
    single = jax.jit(jax.grad(lambda args: summary(estimator(*args))))
    for args in cases:
        with jax.enable_x64(True):
            gradients = jax.tree.map(np.asarray, exact(args)[1])
            for k, (x, gradient) in enumerate(zip(args, gradients, strict=True)):
                d = direction(x)
                moved = [
                    np.asarray(x + h * d) if np.ndim(x) else float(x + h * d) for h in (1e-6, -1e-6)
                ]
                up, down = (float(exact((*args[:k], at, *args[k + 1 :]))[0]) for at in moved)
                assert (gradient * d).sum() == pytest.approx((up - down) / 2e-6, rel=1e-5, abs=1e-5)
        for rough, gradient in zip(single(args), gradients, strict=True):
            assert np.linalg.norm(rough - gradient) <= 1e-3 * max(np.linalg.norm(gradient), 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["glasso", "fused", "latent"])
def test_forward_mode_and_hessians(float64, name):
    estimator, [(S, lam, *rest), *_] = ESTIMATORS[name]

    def f(c):
        return summary(
            estimator(S + c * np.broadcast_to(np.eye(P), S.shape), c * lam, *rest, tol=1e-11)
        )

    def with_slope(c):
        return jax.jvp(jax.value_and_grad(f), (c,), (jnp.ones(()),))

    (values, slopes), (forward, curvature) = jax.jit(jax.vmap(with_slope))(
        0.5 + np.array([-1e-5, 0, 1e-5])
    )
    assert forward[1] == pytest.approx(float(values[2] - values[0]) / 2e-5, rel=1e-5)
    assert curvature[1] == pytest.approx(float(slopes[2] - slopes[0]) / 2e-5, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "fits",
    [lambda lams: gg.glasso_path(S, lams), partial(gg.batch_map, partial(gg.glasso, S))],
    ids=["path", "batch"],
)
def test_a_second_derivative_through_a_loop_is_not_that_of_the_solver(float64, fits):
    def f(c):
        return fits(c * np.array([0.4, 0.2])).precision.sum()

    (_, slope), (forward, _) = jax.jit(lambda c: jax.jvp(jax.value_and_grad(f), (c,), (1.0,)))(1.0)
    assert float(forward) == pytest.approx(float(slope), rel=1e-8)


@pytest.mark.slow
def test_a_failed_fit_has_a_nan_gradient_that_spares_its_neighbours():
    @jax.jit
    @jax.grad
    def gradient(args, use):
        S, lams = args
        fits = jax.vmap(lambda lam: gg.glasso(S, lam, strict=False))(lams)
        return jnp.where(use, fits.precision[:, 0, 0], 0).sum()

    args = (WIDE, np.array([0.1, 0.0, -1.0]))
    dS, dlams = gradient(args, np.array([True, False, False]))
    assert np.isfinite(dS).all()
    assert dlams[0] < 0
    dS, dlams = gradient(args, np.array([True, True, True]))
    assert np.isnan(dS).all()
    assert np.isnan(dlams).tolist() == [False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize("lam", [0.2, 0.01], ids=["by sweeps", "too dense for them"])
def test_derivatives_of_a_large_fit(float64, lam):
    S, C = (np.corrcoef(draw(ar(150, 0.6), 400, seed).T) for seed in range(2))

    def loss(x):
        fit = gg.glasso(S + x[0] * C, lam + x[1] * np.abs(C), tol=1e-11)
        return (fit.precision * C).sum() + (fit.covariance * S).sum()

    x, h = np.zeros(2), 1e-7
    expected = [(loss(h * e) - loss(-h * e)) / (2 * h) for e in np.eye(2)]
    np.testing.assert_allclose(jax.grad(loss)(x), expected, rtol=1e-4)
    gradient = jax.jit(jax.grad(loss))
    bent = (gradient(x + h) - gradient(x - h)) / (2 * h)
    np.testing.assert_allclose(jax.jvp(gradient, (x,), (x + 1,))[1], bent, rtol=1e-3)
