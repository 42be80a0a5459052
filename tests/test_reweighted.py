import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ar, draw, relative_error

import jaxggm as gg
from jaxggm import learn

R = np.corrcoef(draw(ar(6, 0.5), 60).T)
OFF = ~np.eye(6, dtype=bool)
LAM = 0.15
CASES = {  # each estimator, and its penalty's slope written out
    "scad": (
        lambda: learn.scad_glasso(R, LAM),
        lambda x: np.clip((3.7 * LAM - x) / 2.7, 0, LAM),
    ),
    "mcp": (lambda: learn.mcp_glasso(R, LAM), lambda x: np.maximum(LAM - x / 3, 0)),
    "root": (
        lambda: learn.reweighted_glasso(R, lambda x: 0.1 * jnp.sqrt(x)),
        lambda x: 0.05 / np.sqrt(x + 1e-30),
    ),
}


def assert_stationary(fit, slopes):
    T = np.asarray(fit.precision, float)
    pull = np.linalg.inv(T) - R
    assert 0 < fit.num_edges < 15
    np.testing.assert_allclose(pull[T != 0], (OFF * slopes * np.sign(T))[T != 0], atol=5e-4)
    assert (np.abs(pull) <= slopes + 5e-4)[T == 0].all()


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_fits_are_stationary(name):
    fit, slope = CASES[name][0](), CASES[name][1]
    assert_stationary(fit, slope(np.abs(np.asarray(fit.precision, float))))


def test_the_adaptive_lasso_is_weighted_by_its_pilot():
    pilot = np.abs(np.asarray(gg.glasso(R, LAM).precision, float))
    assert_stationary(learn.adaptive_glasso(R, LAM), LAM / np.sqrt(pilot + 1e-30))


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [learn.scad_glasso, learn.adaptive_glasso])
def test_units_and_forced_zeros(estimator):
    lam = np.full((6, 6), LAM)
    lam[0, 1] = lam[1, 0] = np.inf
    unit = estimator(R, lam).precision
    assert unit[0, 1] == 0
    for c in (1e-10, 1e10):
        assert relative_error(c * estimator(c * R, c * lam).precision, unit) < 1e-3


@pytest.mark.slow
def test_derivatives_match_central_differences(float64):
    direction = np.cov(draw(np.eye(6), 9, 1).T)

    def summary(x):
        def penalty(sizes):  # a closure over traced values
            return x[0] * x[1] * jnp.log1p(sizes / x[1])

        fit = learn.reweighted_glasso(R + x[2] * direction, penalty, tol=1e-11)
        return ((fit.precision + fit.covariance) * direction).sum()

    # One compile gives the value, the gradient and the Hessian.
    derivatives = jax.jit(lambda x, v: jax.jvp(jax.value_and_grad(summary), (x,), (v,)))
    x, h = np.array([0.2, 0.8, 0.0]), 1e-5
    for v in np.eye(3):
        (_, gradient), (_, curvature) = derivatives(x, v)
        above, below = (derivatives(x + sign * h * v, v)[0] for sign in (1, -1))
        assert float(gradient @ v) == pytest.approx(float(above[0] - below[0]) / (2 * h), rel=1e-5)
        np.testing.assert_allclose(curvature, (above[1] - below[1]) / (2 * h), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [learn.mcp_glasso, learn.adaptive_glasso])
def test_under_transformations_a_failure_spares_its_neighbours(float64, estimator):
    def total(lam):
        fit = estimator(R + lam * np.eye(6), lam, tol=1e-11)
        return (fit.precision**2).sum(), fit.status

    lams = jnp.array([LAM, LAM - 1e-6, LAM + 1e-6, -0.1])
    (values, status), slopes = jax.jit(jax.vmap(jax.value_and_grad(total, has_aux=True)))(lams)
    assert status.tolist() == [gg.Status.CONVERGED] * 3 + [gg.Status.INVALID_INPUT]
    assert np.isnan(values[3]) and np.isnan(slopes[3])
    assert float(slopes[0]) == pytest.approx(float(values[2] - values[1]) / 2e-6, rel=1e-5)


def test_failures_say_why():
    with pytest.raises(gg.ConvergenceError, match="max_rounds"):
        learn.mcp_glasso(R, LAM, max_rounds=2)
    last = learn.mcp_glasso(R, LAM, max_rounds=2, strict=False)
    assert last.status == gg.Status.NOT_CONVERGED and np.isfinite(last.precision).all()
    with pytest.raises(ValueError, match="a must be"):
        learn.scad_glasso(R, LAM, a=1)
    with pytest.raises(ValueError, match="lam must"):
        learn.scad_glasso(R, -LAM)
