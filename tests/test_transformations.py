"""Fits under jit, vmap and grad, and their lowering for accelerators."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_solves
from support import ar, draw

import jaxggm as gg

S6 = np.corrcoef(draw(ar(6, 0.6), 40).T)


@pytest.mark.slow
def test_a_failed_lane_is_marked_and_harms_no_other():
    indefinite = np.where(np.eye(6), 1, -0.6)
    wide = np.corrcoef(draw(ar(6, 0.9), 3).T)
    S = np.stack([S6, S6 * np.nan, indefinite, wide, S6])
    fits = jax.jit(jax.vmap(gg.glasso))(S, np.array([0.1, 0.1, 0.1, 0.002, -1.0]))
    assert fits.status[np.array([1, 2, 4])].tolist() == [4, gg.Status.NO_SOLUTION, 4]
    assert np.isnan(fits.precision[np.array([1, 2, 4])]).all()
    assert fits.num_edges[1] == -1
    assert_solves(S6, 0.1, fits[0])
    assert_solves(wide, 0.002, fits[3])
    assert "2 INVALID_INPUT" in str(fits)


@pytest.mark.slow
def test_concrete_arguments_work_inside_jit():
    path = jax.jit(lambda: gg.glasso_path(S6, gg.lambda_grid(S6, 3)))()
    assert_solves(S6, float(gg.lambda_grid(S6, 3)[2]), path[2])


def test_new_values_do_not_recompile(caplog):
    gg.glasso(S6, 0.1)
    with jax.log_compiles():
        gg.glasso(2 * S6, 0.3, tol=1e-3, max_steps=50)
        gg.glasso(S6, 1)
        assert "Compiling" not in caplog.text
        gg.glasso(ar(70, 0.5), 0.1)
        assert "Compiling" in caplog.text


def count_operations(call, folder):
    """The result of a call, and how many operations XLA's runtime dispatched to get it."""
    call()  # compile outside the trace
    with jax.profiler.trace(folder):
        result = jax.block_until_ready(call())
    (trace,) = folder.rglob("*.xplane.pb")
    planes = jax.profiler.ProfileData.from_file(str(trace)).planes
    events = (event for plane in planes for line in plane.lines for event in line.events)
    return result, sum(name == "hlo_op" for event in events for name, _ in event.stats)


@pytest.mark.filterwarnings("ignore:builtin type event_stats")
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="counts the operations of a CPU")
@pytest.mark.parametrize("p", [100, 400])
def test_the_sweeps_of_a_cpu_run_as_one_kernel(p, tmp_path):
    fit, operations = count_operations(lambda: gg.glasso(ar(p, 0.6), 0.2), tmp_path)
    # Operation by operation, a sweep would take dozens for each of its p rows.
    assert 0 < operations < p * fit.steps


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_values_and_gradients_lower_with_every_precision_stated(platform):
    def loss(X, lam):
        S = gg.covariance(X)
        fits = [
            gg.glasso_path(S, lam * jnp.array([1, 2])),
            gg.joint_glasso(jnp.stack([S, 2 * S, S]), lam, lam),
            gg.latent_glasso(S, lam, lam),
        ]
        return sum(gg.log_likelihood(fit.precision, S, 9).sum() for fit in fits)

    traced = jax.jit(jax.value_and_grad(loss, (0, 1))).trace(jnp.ones((9, 6)), 0.1)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert len(products) > 20
    assert all("HIGHEST" in product for product in products)
    assert 0 < sum("bf16" in product for product in products) < len(products) / 4
    assert "callback" not in text
