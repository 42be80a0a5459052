"""Single fits and paths against peers' answers and closed forms."""

import jax
import numpy as np
import pandas as pd
import pytest
from oracle import assert_solves, optimality_violation
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal
from support import ar, draw, reference, relative_error

import jaxggm as gg

S20 = np.corrcoef(draw(ar(20, 0.6), 60).T)


def accuracy(dtype):
    return 1e-4 if dtype is np.float32 else 1e-6


@pytest.mark.parametrize("diagonal", [False, True])
def test_raw_unit_reference(dtype, diagonal):
    ref = reference("glasso_sachs_raw")
    path = gg.glasso_path(ref["S"], ref["lambdas"], penalize_diagonal=diagonal)
    suffix = "_pendiag" * diagonal
    assert path.precision.dtype == dtype
    assert path.num_edges.tolist() == [0, 18 if diagonal else 16, 29, 49]
    for fit, T, W in zip(path, ref["precision" + suffix], ref["covariance" + suffix], strict=True):
        assert relative_error(fit.precision, T) < 3 * accuracy(dtype)
        assert relative_error(fit.covariance, W) < 3 * accuracy(dtype)
    expected = np.diag(ref["S"]) + diagonal * ref["lambdas"][1]
    np.testing.assert_allclose(np.diag(path[1].covariance), expected, rtol=1e-5)


def test_weighted_reference_with_forced_zeros(dtype):
    ref = reference("glasso_weighted")
    fit = gg.glasso(ref["S"], ref["lambda_matrix"], zeros=ref["forced_zero"])
    assert relative_error(fit.precision, ref["precision"]) < accuracy(dtype)
    assert fit.num_edges == 99
    assert not np.asarray(fit.precision)[ref["forced_zero"] == 1].any()
    assert gg.glasso(ref["S"], ref["lambda_matrix"]).num_edges == 103


@pytest.mark.slow
def test_wide_reference(dtype):
    ref = reference("glasso_wide")
    for lam, T in zip(ref["lambdas"], ref["precision"], strict=True):
        assert relative_error(gg.glasso(ref["S"], lam).precision, T) < accuracy(dtype)


def test_chain_reference(dtype):
    ref = reference("seed_chain_R")
    fit = gg.glasso(gg.covariance(ref["X"]), ref["lam"])
    assert fit.num_edges == 10
    np.testing.assert_allclose(fit.partial_correlation[0, 1:3], [0.4433, 0.0707], atol=2e-4)


@pytest.mark.parametrize("name", ["marks", "cycle"])
def test_known_graph_reference(dtype, name):
    ref = reference(f"known_graph_{name}")
    S, n = ref["S"], ref["n"]
    fit = gg.known_graph(S, ref["adjacency"])
    assert relative_error(fit.precision, ref["precision"]) < accuracy(dtype)
    deviance = 2 * (gg.log_likelihood(np.linalg.inv(S), S, n) - gg.log_likelihood(fit, S, n))
    assert deviance == pytest.approx(ref["deviance"], rel=1e-3)


def test_textbook_values(dtype):
    chain = np.eye(4, k=1) + np.eye(4, k=-1)
    fit = gg.known_graph(ar(4, 0.6), chain)
    expected = np.diag([1.5625, 2.125, 2.125, 1.5625]) - 0.9375 * chain
    np.testing.assert_allclose(fit.precision, expected, atol=3e-4)
    np.testing.assert_allclose(
        np.diag(fit.partial_correlation, 1), [0.5145, 0.441, 0.5145], atol=4e-4
    )
    S = [
        [0.8088, 0.3166, 0.2911, 0.1228],
        [0.3166, 0.5490, 0.4638, 0.2318],
        [0.2911, 0.4638, 0.9569, 0.5472],
        [0.1228, 0.2318, 0.5472, 0.8223],
    ]
    fit = gg.known_graph(S, chain)
    filled = np.asarray(fit.covariance)[[0, 0, 1], [2, 3, 3]]
    np.testing.assert_allclose(filled, [0.2675, 0.1530, 0.2652], atol=2e-4)
    np.testing.assert_allclose(np.diag(fit.precision), [1.597, 3.616, 2.412, 1.963], atol=2e-3)


def test_log_likelihood_has_its_constants():
    X = draw(ar(4, 0.5), 30)
    expected = multivariate_normal(cov=ar(4, 0.3)).logpdf(X).sum()
    assert gg.log_likelihood(np.linalg.inv(ar(4, 0.3)), X.T @ X / 30, 30) == pytest.approx(expected)
    with pytest.raises(ValueError, match="positive definite"):
        gg.log_likelihood(-np.eye(4), np.eye(4), 30)


def test_grid_starts_exactly_at_the_empty_graph():
    for seed in range(20):
        S = np.cov(draw(ar(20, 0.5), 40, seed).T * np.arange(1, 21)[:, None])
        lams = gg.lambda_grid(S, 2, min_ratio=0.99)
        empty, first = gg.glasso_path(S, lams).num_edges
        assert empty == 0 < first


@pytest.mark.parametrize("batch_size", [None, 3])
def test_path_keeps_the_order_given(batch_size, capsys):
    lams, weights = [0.1, 0.4, 0.05, 0.2, 0.1], 1 + ar(20, 0.5)
    zeros = np.eye(20, k=1) + np.eye(20, k=-1)
    path = gg.glasso_path(
        S20, lams, edge_weights=weights, zeros=zeros, batch_size=batch_size, progress=True
    )
    assert "100%" in capsys.readouterr().err
    for lam, fit in zip(lams, path, strict=True):
        assert_solves(S20, np.where(zeros, np.inf, lam * weights), fit)
    with pytest.raises(IndexError):
        path[5]


def test_warm_start_saves_steps_and_a_failed_one_is_ignored():
    cold = gg.glasso(S20, 0.05)
    assert gg.glasso(S20, 0.05, init=cold).steps < cold.steps / 2
    unfinished = gg.glasso(S20, 0.01, max_steps=1, strict=False)
    assert gg.glasso(S20, 0.05, init=unfinished).steps == cold.steps
    assert_solves(S20, 0.05, gg.glasso(S20, 0.05, init=gg.glasso(1e3 * np.eye(20), 0.1)))


def test_a_spent_budget_is_reported():
    with pytest.raises(gg.ConvergenceError, match="max_steps"):
        gg.glasso(S20, 0.01, max_steps=2)
    with pytest.raises(gg.ConvergenceError, match="float64"):
        gg.glasso(S20, 0.01, tol=1e-9)
    fit = gg.glasso(S20, 0.01, max_steps=2, strict=False)
    assert fit.status == gg.Status.NOT_CONVERGED
    assert np.linalg.eigvalsh(fit.precision)[0] > 0
    assert fit.num_edges == -1
    assert not fit.adjacency.any()
    assert np.isnan(gg.log_likelihood(fit, S20, 60))
    assert "NOT_CONVERGED after 2 steps" in str(fit)


@pytest.mark.parametrize("diagonal", [False, True])
def test_screening_is_exact(diagonal):
    blocks = [np.corrcoef(draw(ar(p, 0.7), 80, p).T) for p in (50, 40, 33, 2, 7)]
    shuffle = np.random.default_rng(0).permutation(200)
    S = block_diag(*blocks, np.eye(68))[np.ix_(shuffle, shuffle)] + 0.05
    fit = gg.glasso(S, 0.2, penalize_diagonal=diagonal)
    assert fit.num_edges > 130
    assert fit.error <= 1e-4
    assert optimality_violation(S + diagonal * 0.2 * np.eye(200), 0.2, fit.precision) < 3e-4
    np.testing.assert_allclose(fit.covariance @ fit.precision, np.eye(200), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "parallel"])
@pytest.mark.parametrize("lam", [0.2, 0.05])
def test_the_sweeps_alone_solve_large_graphs(method, lam):
    S = np.corrcoef(draw(ar(330, 0.6), 200).T)
    fit = gg.glasso(S, lam, method=method, max_steps=40)
    assert optimality_violation(S, lam, fit.precision) < 3e-4


def test_every_kind_of_array_gives_the_same_fit():
    expected = gg.glasso(S20, 0.1).precision
    for S in (S20.tolist(), pd.DataFrame(S20), jax.numpy.asarray(S20)):
        np.testing.assert_array_equal(gg.glasso(S, 0.1).precision, expected)
