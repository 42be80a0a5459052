"""Kinds of input on which other tools fail, at default settings."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from oracle import assert_solves, optimality_violation
from scipy.linalg import block_diag
from support import ar, dataset, draw, relative_error

import jaxggm as gg


def noise(n, p, seed=0):
    return np.random.default_rng(seed).standard_normal((n, p))


def edited(matrix, index, value):
    matrix = np.array(matrix, float)
    matrix[index] = value
    return matrix


S20 = np.corrcoef(draw(ar(20, 0.6), 60).T)
COUNTS = np.log(np.random.default_rng(0).poisson(30, (200, 20)))
SOLVABLE = {
    "collinear": (np.corrcoef((noise(60, 2) @ noise(2, 20, 1) + 0.05 * noise(60, 20, 2)).T), 0.01),
    **{f"wide-{lam}": (np.corrcoef(noise(8, 20).T), lam) for lam in (0.1, 0.01, 0.001)},
    "mixed-units": (np.cov((draw(ar(20, 0.8), 80) * np.logspace(-3, 4, 20)).T), 0.05),
    "compositional": (np.cov((COUNTS - COUNTS.mean(1, keepdims=True)).T), 0.001),
    "no-penalty": (S20, 0.0),
    "diagonal": (np.diag(np.arange(1.0, 21)), 0.1),
    "huge-penalty": (S20, 5.0),
}


@pytest.mark.parametrize("method", ["auto", "parallel"])
@pytest.mark.parametrize("kind", SOLVABLE)
def test_solves(dtype, kind, method):
    S, lam = SOLVABLE[kind]
    fit = gg.glasso(S, lam, method=method)
    assert_solves(S, lam, fit)
    sd = np.sqrt(np.diag(S))
    identity = (
        np.asarray(fit.covariance, float) @ np.asarray(fit.precision, float) / sd[:, None] * sd
    )
    np.testing.assert_allclose(identity, np.eye(20), atol=5e-3)


@settings(
    max_examples=120,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    p=st.sampled_from([4, 20]),
    n=st.integers(3, 60),
    rank=st.integers(1, 5),
    log_noise=st.floats(-1, 0.5),
    log_lam=st.floats(-3, 0),
    log_scale=st.floats(-8, 8),
    seed=st.integers(0, 999),
    method=st.sampled_from(["auto", "parallel"]),
)
@pytest.mark.slow
def test_the_bound_holds_and_solvable_problems_solve(
    dtype, p, n, rank, log_noise, log_lam, log_scale, seed, method
):
    X = noise(n, rank, seed) @ noise(rank, p, seed + 1) + 10**log_noise * noise(n, p, seed + 2)
    sd = 10 ** (log_scale / 2 + noise(1, p, seed + 3)[0])
    S, lam = np.corrcoef(X.T) * np.outer(sd, sd), 10**log_lam * np.outer(sd, sd)
    fit = gg.glasso(S, lam, method=method, strict=False)
    if not fit.converged:
        assert dtype is np.float32
        with jax.enable_x64(True):
            assert np.linalg.cond(gg.glasso(S, lam).precision * np.outer(sd, sd)) > 1e4
    else:
        assert_solves(S, lam, fit)


@pytest.mark.slow
def test_the_bound_covers_rounding_where_few_entries_decide_it():
    rng = np.random.default_rng(0)
    r, sd = 1 - 10 ** rng.uniform(-3.5, -1, (2000, 1, 1)), 10 ** rng.normal(size=(2000, 2, 1))
    R = np.where(np.eye(2), 1, r)
    fits = gg.batch_map(lambda S: gg.glasso(S, 0.0), R * sd * sd.mT)
    exact = np.linalg.inv(R)
    misses = np.linalg.norm(np.asarray(fits.precision) * sd * sd.mT - exact, axis=(1, 2))
    assert (misses <= np.asarray(fits.error) * np.linalg.norm(exact, axis=(1, 2))).all()


@pytest.mark.parametrize("c", [1e-12, 1e12])
def test_units_do_not_matter(dtype, c):
    assert (
        relative_error(gg.glasso(c * S20, c * 0.1).precision * c, gg.glasso(S20, 0.1).precision)
        < 1e-4
    )


@pytest.mark.slow
def test_dense_positive_cliques(dtype):
    T = block_diag(*[0.1 * np.eye(20) + 0.9] * 5)
    S = np.cov(draw(np.linalg.inv(T), 5000).T)
    assert optimality_violation(S, 0.003, gg.glasso(S, 0.003).precision) < 3e-3


def test_duplicate_columns(dtype):
    S = np.corrcoef(dataset("colon.csv.gz").iloc[:, :100].T)
    assert (np.triu(S, 1) > 1 - 1e-12).any()
    assert optimality_violation(S, 0.01, gg.glasso(S, 0.01).precision) < 1e-3


def test_rounding_asymmetry(dtype):
    S = S20 + 1e-7 * np.triu(noise(20, 20), 1)
    assert_solves((S + S.T) / 2, 0.1, gg.glasso(S, 0.1))


@pytest.mark.parametrize(("diagonal", "limit"), [(False, 0.3), (True, 0.2)])
def test_indefinite_matrix(dtype, diagonal, limit):
    S = np.array([[1, 0.8, 0.8], [0.8, 1, -0.8], [0.8, -0.8, 1]])
    for lam in (limit + 0.005, limit + 0.1):
        fit = gg.glasso(S, lam, penalize_diagonal=diagonal)
        assert_solves(S + diagonal * lam * np.eye(3), lam, fit)
    for lam in (limit - 0.005, 0.05):
        with pytest.raises(gg.ConvergenceError, match=r"no solution exists.*raise lam"):
            gg.glasso(S, lam, penalize_diagonal=diagonal)


@pytest.mark.slow
def test_singular_matrix_needs_a_penalty_or_a_sparse_graph(dtype):
    S, chain = np.cov(noise(5, 20).T), np.eye(20, k=1) + np.eye(20, k=-1)
    assert_solves(S, np.where(chain, 0, np.inf), gg.known_graph(S, chain))
    with pytest.raises(gg.ConvergenceError, match="does not exist"):
        gg.known_graph(S, np.ones((20, 20)))
    with pytest.raises(gg.ConvergenceError, match="does not exist"):
        gg.glasso(S, 0.0)


def test_one_and_two_variables():
    np.testing.assert_allclose(gg.glasso([[4.0]], 0.1).precision, [[0.25]], rtol=1e-6)
    expected = np.linalg.inv([[2, 0.4], [0.4, 1]])
    np.testing.assert_allclose(gg.glasso([[2, 0.5], [0.5, 1]], 0.1).precision, expected, rtol=1e-4)


@pytest.mark.slow
def test_a_path_that_runs_too_far(dtype):
    S = np.corrcoef(noise(6, 20).T)
    lams = np.array([1e-8, 0.1, 1, 1e-6, 0.01, 0.1, 1e-7, 0, 1e-3])
    path = gg.glasso_path(S, lams)
    assert path.converged[lams >= 1e-3].all()
    assert not path.converged[lams == 0].any()
    for lam, fit in zip(lams, path, strict=True):
        if not fit.converged:
            assert np.isnan(fit.precision).all()
        elif lam >= 1e-3:
            assert_solves(S, lam, fit)


NAMED = pd.DataFrame(edited(np.eye(20), (3, 3), 0), columns=list("abcdefghijklmnopqrst"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gg.glasso(NAMED, 0.1), r"column 3 \('d'\)"),
        (lambda: gg.glasso(NAMED, 0.0, penalize_diagonal=True), "constant column"),
        (lambda: gg.glasso(edited(S20, (2, 5), np.nan), 0.1), r"S\[2, 5\] is nan"),
        (lambda: gg.glasso_path(edited(S20, (2, 5), np.inf), [0.1]), r"S\[2, 5\] is inf"),
        (lambda: gg.glasso(edited(S20, (2, 5), 0.9), 0.1), "symmetric"),
        (lambda: gg.glasso(S20, edited(S20**2, (2, 5), 0.9)), "lam must be symmetric"),
        (lambda: gg.glasso(S20, edited(S20**2, (2, 5), np.nan)), r"lam\[2, 5\] is nan"),
        (lambda: gg.glasso(S20, -0.1), "negative"),
        (lambda: gg.glasso(S20, [0.1, 0.2]), "fit a path"),
        (lambda: gg.glasso(S20, np.inf, penalize_diagonal=True), "penalised diagonal"),
        (lambda: gg.glasso(noise(100, 5), 0.1), "Expected a square covariance"),
        (lambda: gg.glasso(S20, 0.1, tol=0), "tol"),
        (lambda: gg.glasso(S20, 0.1, max_steps=0), "max_steps"),
        (lambda: gg.glasso(S20, 0.1, init=S20), "init"),
        (lambda: gg.glasso_path(S20, [0.1, np.nan]), r"lams\[1\]"),
        (lambda: gg.glasso_path(S20, [0.1], edge_weights=-S20), "edge_weights"),
        (lambda: gg.known_graph(S20, np.eye(20, k=1)), "adjacency must be symmetric"),
        (lambda: gg.known_graph(S20, S20), "adjacency must be boolean"),
        (lambda: gg.lambda_grid(S20, min_ratio=0), "min_ratio"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_oversized_problem_is_refused_before_it_is_read():
    with pytest.raises(MemoryError, match="GB"):
        gg.glasso(np.broadcast_to(1.0, (10**6, 10**6)), 0.1)


@pytest.mark.parametrize(
    ("S", "lam"),
    [
        (np.cov((noise(10, 20) * np.geomspace(1, 500, 20)).T), 0.01),
        (np.corrcoef(noise(8, 20).T), 1e-5),
        (np.corrcoef(noise(6, 20).T), 1e-6),
    ],
    ids=["singular-mixed-units", "1e-5", "1e-6"],
)
def test_an_eager_call_finishes_in_float64_and_keeps_its_dtype(dtype, S, lam):
    fit = gg.glasso(S, lam)
    assert fit.precision.dtype == fit.error.dtype == dtype
    assert jax.config.jax_enable_x64 == (dtype is np.float64)
    np.linalg.cholesky(np.asarray(fit.precision, float))
    assert_solves(S, lam, fit)


@pytest.mark.slow
def test_no_solution_is_said_only_when_proved():
    S, lams = np.corrcoef(noise(6, 20).T), np.r_[np.geomspace(1e-3, 1e-9, 7), 0]
    status = jax.jit(jax.vmap(gg.glasso, (None, 0)))(S, lams).status
    assert (status == gg.Status.NO_SOLUTION).tolist() == [False] * 7 + [True]


@pytest.mark.parametrize("seed", range(6))
def test_rounding_does_not_make_a_singular_matrix_regular(seed):
    X = noise(100, 20, seed)
    with pytest.raises(gg.ConvergenceError, match="does not exist"):
        gg.glasso(gg.covariance(X - X.mean(1, keepdims=True)), 0.0)


@pytest.mark.parametrize("unit", [1e19, 1e-19])
def test_units_beyond_the_dtype_are_named(unit):
    X = draw(ar(20, 0.5), 300) * np.where(np.arange(20) == 2, unit, 1)
    for call in (lambda: gg.select(X), lambda: gg.glasso(np.cov(X.T), 0.1)):
        with pytest.raises(ValueError, match=r"column 2.*Change its units"):
            call()
