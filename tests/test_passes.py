"""The passes that go row by row, and the cheap proofs of definiteness, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import optimality_violation
from support import ar, draw

import jaxggm as gg
from jaxggm._runtime.cpu_kernel import find_nonzero_indices
from jaxggm._solvers.certificate import certify
from jaxggm._solvers.definite import is_definite
from jaxggm._solvers.problem import PrimalDual, Problem


@pytest.mark.parametrize("p", [1, 127, 128, 200, 2049])
def test_members_are_the_flags_that_hold(p):
    listed = jax.jit(find_nonzero_indices)
    for share in (0, 0.1, 1):
        flags = np.random.default_rng(p).random(p) < share
        found = listed(flags)
        np.testing.assert_array_equal(np.sort(found.listed[: found.size]), np.flatnonzero(flags))


@pytest.mark.slow
@pytest.mark.parametrize("by_row", [False, True])
def test_the_certificate_measures_the_miss(float64, by_row):
    S = np.stack([np.corrcoef(draw(ar(130, 0.6), 200, seed).T) for seed in range(2)])
    fit, w = gg.joint_glasso(S, 0.1, 0.1, tol=1e-2), np.array([1.0, 3.0])[:, None, None]
    T, W = np.asarray(fit.precision), np.asarray(fit.covariance)
    found = jax.jit(certify, static_argnums=2)(
        Problem(S, w, None), PrimalDual(T, w * (W - S)), by_row
    )
    E = T @ W - np.eye(130)
    delta = (w * E * E.mT).sum() ** 0.5
    least = delta * np.linalg.eigvalsh(T).max() / np.linalg.norm(T)
    assert found.delta == pytest.approx(delta, rel=1e-9)
    assert least <= found.error < 1.5 * least


@pytest.mark.parametrize("p", [20, 100, 320])
def test_definiteness_is_judged_on_both_sides_of_zero(p):
    judge = jax.jit(lambda A: is_definite(A[None], True))
    units = np.outer(*[np.geomspace(0.1, 10, p)] * 2)
    for A in (np.linalg.inv(ar(p, 0.6)).round(9), ar(p, 0.6)):  # dominant, and far from it
        A = A - np.linalg.eigvalsh(A)[0] * np.eye(p)
        for shift in (0.5, 1e-3, -1e-3, -0.5):
            assert judge((A + shift * np.eye(p)) * units) == (shift > 0)
    assert not judge(-jnp.eye(p))
    assert not judge(jnp.eye(p).at[1, 2].set(np.nan).at[2, 1].set(np.nan))


@pytest.mark.slow
def test_columns_written_by_the_block_give_the_same_fit():
    S = np.corrcoef(draw(ar(709, 0.7), 300).T)
    fit = gg.glasso(S, 0.15)
    assert fit.steps < 15
    assert optimality_violation(S, 0.15, fit.precision) < 1e-3
