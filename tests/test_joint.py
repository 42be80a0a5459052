"""Joint, latent and user-defined penalties against peers' answers and cvxpy."""

from itertools import combinations, pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import block_diag
from support import HAS_CVXPY_BUILD, ar, draw, reference, relative_error, requires_cvxpy

import jaxggm as gg
from jaxggm import penalties

if HAS_CVXPY_BUILD:
    import cvxpy as cp

S2 = np.stack([np.cov(draw(ar(20, 0.6), n, n).T) for n in (15, 300)])
S6 = np.cov((draw(ar(6, 0.6), 40) * [1, 2, 1, 0.5, 1, 3]).T)
OFF = 1 - np.eye(6)
GROUPS = np.array([0, 0, 1, 1, 2, 2])


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "admm"])
@pytest.mark.parametrize(
    ("name", "penalty"),
    [
        ("jgl_fused_k2", "fused"),
        ("jgl_fused_k3", "fused"),
        ("jgl_group_k3", "group"),
        ("fused_chain_k4", "chain"),
    ],
)
def test_references(dtype, name, penalty, method):
    ref = reference(name)
    for suffix in [""] if penalty == "chain" else ["_equal", "_sample_size"]:
        weights, expected = ref.get("weights" + suffix), ref["precision" + suffix]
        fit = gg.joint_glasso(
            ref["S"],
            ref["lambda1"],
            ref["lambda2"],
            penalty=penalty,
            class_weights=weights,
            method=method,
        )
        T = np.asarray(fit.precision)
        assert relative_error(T, expected) < (1e-4 if dtype is np.float32 else 1e-6)
        assert fit.steps < 100
        np.testing.assert_array_equal(T, T.mT)
        np.testing.assert_array_equal(T == 0, expected == 0)
        np.testing.assert_array_equal(T[0] == T[1], np.abs(expected[0] - expected[1]) < 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "parallel"])
def test_the_sweeps_alone_fuse_strongly_dependent_classes(method):
    S = np.stack([np.corrcoef(draw(ar(30, r), 100).T) for r in (0.7, 0.75, 0.8)])
    fit = gg.joint_glasso(S, 0.1, 0.1, method=method, max_steps=30)
    exact = gg.joint_glasso(S, 0.1, 0.1, method="admm")
    assert relative_error(fit.precision, exact.precision) < 2e-4


@pytest.mark.slow
def test_many_classes_of_many_variables():
    S = np.stack([np.corrcoef(draw(ar(140, 0.5), 300).T)] * 32)
    fit = gg.joint_glasso(S, 0.2, 0.1)
    assert relative_error(fit.precision[-1], gg.glasso(S[0], 0.2).precision) < 2e-4


@pytest.mark.slow
def test_latent_reference(dtype):
    ref = reference("latent")
    fit = gg.latent_glasso(ref["S"], ref["lam"], ref["mu"])
    assert relative_error(fit.precision, ref["precision"]) <= fit.error
    assert relative_error(fit.sparse, ref["sparse"]) < 3e-4
    assert relative_error(fit.low_rank, ref["low_rank"]) < 1e-3
    assert fit.num_edges == 26
    assert np.linalg.matrix_rank(fit.low_rank, tol=1e-4) == 4
    scaled = gg.latent_glasso(1e10 * ref["S"], 1e10 * ref["lam"], 1e10 * ref["mu"])
    assert relative_error(1e10 * scaled.precision, ref["precision"]) < 1e-4


@pytest.mark.parametrize("weights", [None, [15 / 315, 300 / 315]])
@pytest.mark.parametrize("c", [1e-10, 1, 1e10])
def test_the_ends_of_lam2_are_separate_and_pooled_fits(dtype, weights, c):
    w = np.array(weights or [1, 1])
    separate = [gg.glasso(S, 0.05 / share).precision for S, share in zip(S2, w, strict=True)]
    pooled = gg.glasso(np.tensordot(w, S2, 1) / w.sum(), 0.1 / w.sum()).precision
    fit = gg.joint_glasso(c * S2, c * 0.05, 0, class_weights=weights)
    assert relative_error(c * fit.precision, np.array(separate, float)) < 2e-4
    fit = gg.joint_glasso(c * S2, c * 0.05, c * 1e6, class_weights=weights)
    np.testing.assert_array_equal(fit.precision[0], fit.precision[1])
    assert relative_error(c * fit.precision[0], np.array(pooled, float)) < 2e-4


@pytest.mark.parametrize("batch_size", [None, 2])
def test_joint_path_matches_single_fits(batch_size):
    lam1s, lam2s = [0.1, 0.3], [0.05, 0.0, 0.2]
    path = gg.joint_path(S2, lam1s, lam2s, batch_size=batch_size)
    assert path.num_edges.shape == (2, 3, 2)
    for i, j in np.ndindex(2, 3):
        single = gg.joint_glasso(S2, lam1s[i], lam2s[j])
        assert relative_error(path.precision[i, j], single.precision) < 2e-4


@pytest.mark.slow
@pytest.mark.parametrize("penalty", ["fused", "chain", "group"])
def test_screening_matches_the_blocks_alone(penalty):
    S = np.stack([block_diag(*[one] * 3, (k + 1) * np.eye(100)) for k, one in enumerate(S2)])
    fit = gg.joint_glasso(S + 0.01 * (S == 0), 0.1, 0.1, penalty=penalty)
    block = np.asarray(gg.joint_glasso(S2, 0.1, 0.1, penalty=penalty).precision)
    alone = [1 / 1.1, 1 / 1.9] if penalty == "fused" else [1, 1 / 2]
    expected = [block_diag(*[T] * 3, t * np.eye(100)) for T, t in zip(block, alone, strict=True)]
    assert relative_error(fit.precision, np.array(expected)) < 2e-4


@pytest.mark.slow
@pytest.mark.parametrize("K", [2, 3, 7])
@pytest.mark.parametrize("kind", [penalties.Fused, penalties.Chain, penalties.Group])
@requires_cvxpy
def test_proxes_against_cvxpy_with_ties(float64, kind, K):
    y = np.random.default_rng(K).integers(-3, 4, (K, 36)) / 2
    x = cp.Variable(y.shape)
    pairs = {penalties.Fused: combinations(range(K), 2), penalties.Chain: pairwise(range(K))}
    second = (
        sum(cp.norm1(x[a] - x[b]) for a, b in pairs[kind])
        if kind in pairs
        else cp.sum(cp.norm(x, axis=0))
    )
    value = 0.1 * cp.sum(cp.abs(x)) + 0.17 * second
    cp.Problem(cp.Minimize(cp.sum_squares(x - y) / 2 + 0.9 * value)).solve(cp.SCS, eps=1e-10)
    penalty = kind(0.1, 0.17, penalize_diagonal=True)
    X = penalty.prox(y.reshape(K, 6, 6), 0.9)
    np.testing.assert_allclose(X.reshape(K, -1), x.value, atol=1e-6)
    assert penalty.value(X) == pytest.approx(value.value, rel=1e-6)


def test_logdet_prox_is_stationary_and_smooth_at_repeated_eigenvalues(float64):
    X = np.asarray(penalties.logdet_prox(S6 - 3 * np.eye(6), 0.7))
    np.testing.assert_allclose(X - 0.7 * np.linalg.inv(X), S6 - 3 * np.eye(6), atol=1e-10)
    slope = jax.grad(lambda V: penalties.logdet_prox(V, 1.0).trace())(np.zeros((3, 3)))
    np.testing.assert_allclose(slope, np.eye(3) / 2, atol=1e-10)


class Attractive(NamedTuple):
    """A user's penalty with a hard constraint: l1, and no negative partial correlation."""

    lam: float

    def value(self, T):
        off = T * OFF.astype(T.dtype)
        return jnp.where((off > 0).any(), jnp.inf, -self.lam * off.sum())

    def prox(self, V, step):
        return jnp.where(OFF == 0, V, jnp.minimum(V + step * self.lam, 0))


def blocks(T):
    part = [[T[2 * a : 2 * a + 2, 2 * b : 2 * b + 2] for b in range(3)] for a in range(3)]
    between = sum(cp.norm(part[a][b], "fro") for a in range(3) for b in range(3) if a != b)
    return 2 * between + 0.2 * sum(cp.abs(part[a][a][0, 1]) for a in range(3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("penalty", "term", "constrained"),
    [
        (Attractive(0.01), lambda T: -0.01 * cp.sum(cp.multiply(OFF, T)), True),
        (penalties.Block(2.0, GROUPS, within=0.1), blocks, False),
        (
            penalties.ElasticNet(0.1, 2.0),
            lambda T: (
                0.1 * cp.sum(cp.abs(cp.multiply(OFF, T))) + cp.sum_squares(cp.multiply(OFF, T))
            ),
            False,
        ),
    ],
    ids=["user", "block", "elastic-net"],
)
@requires_cvxpy
def test_other_penalties_against_cvxpy(dtype, penalty, term, constrained):
    T = cp.Variable((6, 6), symmetric=True)
    objective = cp.Minimize(cp.trace(S6 @ T) - cp.log_det(T) + term(T))
    cp.Problem(objective, [cp.multiply(OFF, T) <= 0] * constrained).solve(cp.SCS, eps=1e-10)
    fit = gg.solve(S6, penalty)
    assert relative_error(fit.precision, T.value) < (1e-4 if dtype is np.float32 else 2e-6)
    assert 0 < fit.num_edges < 15
    assert penalty.value(fit.precision) == pytest.approx(term(T).value, rel=1e-3)


class NotAPytree:
    value = prox = Attractive.prox


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gg.joint_glasso([np.eye(3), np.eye(4)], 0.1, 0.1), "same p"),
        (lambda: gg.joint_glasso(S2, 0.1, 0.1, class_weights=[1, -1]), r"class_weights\[1\] is -1"),
        (lambda: gg.joint_glasso(S2, 0.1, 0.1, class_weights=[1]), "class_weights must have shape"),
        (lambda: gg.joint_glasso(S2, 0.1, -0.1), "lam2"),
        (lambda: gg.joint_glasso(S2, 0.1, 0.1, penalty="fuse"), "'fused', 'chain', 'group'"),
        (lambda: gg.joint_glasso(S2, 0.1, 0.1, method="newton"), "method"),
        (lambda: gg.joint_glasso(S2[0], 0.1, 0.1), r"\(K, p, p\)"),
        (lambda: gg.latent_glasso(S6, 0.1, np.nan), "mu"),
        (lambda: gg.solve(S6, 0.1), "value"),
        (lambda: gg.solve(S6, NotAPytree()), "pytree"),
        (lambda: gg.solve(S6, Attractive(np.nan)), "penalty.lam"),
        (lambda: gg.solve(S6, penalties.Block(0.1, [0, 1])), "groups"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize("K", [3, 5])
def test_ties_are_exact_on_the_diagonal_too(K):
    S = np.array([np.corrcoef(draw(ar(12, 0.3 + 0.1 * k), 10, k).T) for k in range(K)])
    T = np.asarray(gg.joint_glasso(S, 0.1, 50.0).precision)
    assert np.count_nonzero(T[0]) > 12 and (T[0] == T).all()


@pytest.mark.parametrize("weights", [None, np.array([15, 300]) / 315])
def test_classes_of_very_unequal_size(dtype, weights):
    fit = gg.joint_glasso(S2, 0.05, 0.05, class_weights=weights)
    with jax.enable_x64(True):
        exact = gg.joint_glasso(S2, 0.05, 0.05, class_weights=weights, method="admm", tol=1e-8)
    assert relative_error(fit.precision, np.asarray(exact.precision)) < 1e-4
    assert fit.adjacency[1].diagonal(1).all()
