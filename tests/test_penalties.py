"""What the further penalties find, and the check of a user's own."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from problems import Attractive
from scipy.linalg import block_diag
from support import ar, draw, relative_error

import jaxggm as gg
from benchmarks.counts import counted
from jaxggm.penalties import L1, Block, ElasticNet, Fused, Signed, Slope, check, soft_threshold

SIGNS = np.outer(*[np.array([1, 1, -1, 1, 1, 1, -1, -1])] * 2)
S = np.corrcoef(draw(ar(8, 0.6) * SIGNS, 60).T)


@pytest.mark.slow
def test_total_positivity_exists_with_few_rows():
    wide = np.corrcoef(draw(ar(20, 0.6), 5).T)
    fit = gg.solve(wide, Signed(0, np.inf))
    slack = np.linalg.inv(np.asarray(fit.precision, float)) - wide
    assert fit.weights.min() == 0 and fit.num_edges > 10
    assert slack.min() > -1e-3 and np.abs(slack[fit.precision != 0]).max() < 1e-3


@pytest.mark.slow
def test_screening_knows_which_sign_is_cheap():
    fit = gg.solve(block_diag(S, np.eye(192)), Signed(0.1, 0.9))
    assert fit.num_edges >= 4
    assert relative_error(fit.precision[:8, :8], gg.solve(S, Signed(0.1, 0.9)).precision) < 2e-4


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [Signed(0.05, 0.3), ElasticNet(0.05, 0.5), ElasticNet(0, 20.0)])
def test_the_sweeps_alone_solve(penalty, accelerator):
    fit, counts = counted(gg.solve, 8)(S, penalty)
    assert fit.converged and counts.eigh == 0


@pytest.mark.slow
def test_slope_with_equal_strengths_is_the_lasso_and_others_are_checked():
    assert (
        relative_error(gg.solve(S, Slope(np.full(28, 0.2))).precision, gg.glasso(S, 0.2).precision)
        < 2e-4
    )
    with pytest.raises(ValueError, match="never rise"):
        gg.solve(S, Slope(np.linspace(0.1, 0.2, 28)))
    with pytest.raises(ValueError, match="28 pairs"):
        gg.solve(S, Slope(np.ones(8)))


@pytest.mark.slow
def test_hubs_are_found_and_no_others():
    T = gg.simulate.precision(jax.random.key(0), 30, "hub", degree=14)
    R = gg.correlation(gg.simulate.sample(jax.random.key(1), T, 1000))
    fit = gg.hub_glasso(R, 0.3, 0.1, 0.8)
    assert np.flatnonzero(fit.hubs).tolist() == [0, 15]
    assert gg.simulate.edge_recall(fit, T) == 1
    np.testing.assert_allclose(fit.precision, fit.sparse + fit.columns + fit.columns.T, atol=1e-6)
    assert gg.hub_glasso(R, 0.3, 0.1, 0.8, init=fit).steps < fit.steps / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("penalty", "shape"),
    [
        (Attractive(0.1), 4),
        (Slope(np.linspace(1, 0.1, 6)), (4, 4)),
        (Fused(0.1, 0.2), (2, 4, 4)),
        (Block(0.3, np.array([0, 0, 1, 1])), (4, 4)),
    ],
)
def test_sound_penalties_pass_the_check(penalty, shape):
    assert check(penalty, shape)


class Own(NamedTuple):
    lam: float

    def value(self, T):
        return L1(self.lam).value(T)

    def prox(self, V, step):
        return L1(self.lam).prox(V, step)


@pytest.mark.parametrize(
    ("methods", "fault"),
    [
        ({"prox": lambda P, V, step: L1(P.lam / 2).prox(V, step)}, "does not minimise"),
        ({"prox": lambda P, V, step: L1(P.lam).prox(V, 1.0)}, "does not minimise"),
        ({"prox": lambda P, V, step: soft_threshold(V, step * P.lam)}, "does not minimise"),
        ({"prox": lambda P, V, step: jnp.triu(V)}, "symmetric"),
        ({"value": lambda P, T: P.lam * jnp.sqrt(jnp.abs(T)).sum()}, "not convex"),
        ({"prox": lambda P, V, t: L1(jax.lax.stop_gradient(P.lam)).prox(V, t)}, "derivative"),
    ],
)
def test_the_check_names_a_fault(methods, fault):
    with pytest.raises(ValueError, match=fault):
        check(type("Faulty", (Own,), methods)(0.3), (4, 4))
