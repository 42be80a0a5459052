import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit, ndtr, softmax
from scipy.stats import poisson, zscore
from support import ar, dataset, draw, reference, relative_error

from jaxggm import ConvergenceError, Status, neighborhood

CHAIN = np.abs(np.subtract.outer(np.arange(6), np.arange(6))) == 1
MEANS = {"continuous": lambda eta: eta, "binary": expit, "count": np.exp}


def chain_data():
    return draw(ar(6, 0.6), 600)


def violation(X, kinds, fit, lam):
    """The largest miss of the optimality conditions, from the data and estimates alone."""
    blocks = [
        x[:, None] == np.unique(x) if kind == "categorical" else x[:, None]
        for x, kind in zip(np.asarray(X, float).T, kinds, strict=True)
    ]
    owner = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    Z, coef, worst = np.hstack(blocks), np.asarray(fit.coef, float), 0
    assert np.isfinite(coef).all() and np.isfinite(fit.intercept).all()  # `max` would drop a NaN
    for j, (y, kind) in enumerate(zip(blocks, kinds, strict=True)):
        B, others = coef[owner == j], owner != j
        eta = Z @ B.T + np.asarray(fit.intercept)[owner == j]
        y = y == y.max() if kind == "binary" else y
        residual = (softmax(eta, axis=1) if kind == "categorical" else MEANS[kind](eta)) - y
        G = residual.T @ (Z - Z.mean(0)) / len(Z)
        miss = np.where(B == 0, np.abs(G) - lam, np.abs(G + lam * np.sign(B))) / Z.std(0)
        assert not B[:, ~others].any()
        worst = max(
            worst, np.r_[miss[:, others].ravel(), abs(residual.mean(0))].max() / y.std(0).max()
        )
    return worst


def test_least_squares_matches_glmnet():
    ref = reference("neighbourhood_breast")
    for rule in ("and", "or"):
        path = neighborhood(ref["X"], ref["lambdas"], rule=rule)
        np.testing.assert_array_equal(path.adjacency, ref[f"adjacency_{rule}"])
    assert relative_error(path.coef, ref["coef"]) < 1e-4
    np.testing.assert_array_equal(path.weights, path.weights.mT)


def test_logistic_regression_matches_glmnet():
    ref = reference("neighbourhood_signs")
    for rule in ("and", "or"):
        fit = neighborhood(ref["X"], ref["lam"], kinds="binary", rule=rule)
        np.testing.assert_array_equal(fit.adjacency, ref[f"adjacency_{rule}"])
    np.testing.assert_allclose(fit.coef, ref["coef"], atol=1e-4)
    np.testing.assert_allclose(fit.intercept, ref["intercept"], atol=1e-4)


AS_KIND = {
    "continuous": lambda z: z,
    "binary": lambda z: z > 0,
    "categorical": lambda z: np.digitize(z, [-0.5, 0.5]),
    "count": lambda z: poisson.ppf(ndtr(z), 3),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "kinds",
    [[kind] * 6 for kind in AS_KIND] + [[*AS_KIND, "binary", "continuous"]],
    ids=[*AS_KIND, "mixed"],
)
def test_every_kind_is_optimal_and_finds_a_chain(kinds):
    # Each column depends on the last one's observed value, so the chain is the true graph.
    X, last = np.random.default_rng(0).normal(size=(6, 600)), 0
    for j, kind in enumerate(kinds):
        X[j] = AS_KIND[kind](0.6 * last + 0.8 * X[j])
        last = zscore(X[j])
    fit = neighborhood(X.T, 0.02, kinds=kinds)
    assert violation(X.T, kinds, fit, 0.02) < 2e-5
    assert violation(X.T, kinds, fit, 0.021) > 1e-4
    chosen = neighborhood(X.T, kinds=kinds)
    assert chosen.adjacency[CHAIN].all() and chosen.num_edges <= 7


@pytest.mark.slow
def test_the_autism_table_fits():
    X, letters = dataset("autism.csv"), dataset("autism_types.csv")["type"]
    kinds = [{"g": "continuous", "c": "categorical", "p": "count"}[letter] for letter in letters]
    fit = neighborhood(X, 0.005, kinds=kinds)
    assert violation(X, kinds, fit, 0.005) < 2e-5
    assert fit.terms[3:6] == tuple(f"Integration in Society={level}" for level in (1, 2, 3))

    chosen = neighborhood(X, kinds=kinds)
    assert chosen.converged and 5 < chosen.num_edges < 21
    assert chosen.adjacency[2, 5]  # integration in society goes with working hours
    renamed = X.assign(**{X.columns[2]: X.iloc[:, 2].map({1: 9, 2: 0, 3: 4})})
    np.testing.assert_array_equal(neighborhood(renamed, kinds=kinds).adjacency, chosen.adjacency)


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["ebic", "cv", "stars"])
def test_each_criterion_finds_a_chain_in_any_units(criterion):
    X = draw(ar(22, 0.6), 600)
    fit = neighborhood(X, criterion=criterion)
    assert np.diagonal(fit.adjacency, 1).all()
    assert fit.num_edges <= {"ebic": 23, "cv": 60, "stars": 30}[criterion]
    rescaled = neighborhood((X + 1e9) * np.logspace(-9, 9, 22), criterion=criterion)
    np.testing.assert_allclose(rescaled.weights, fit.weights, atol=1e-4)


def test_ebic_scores_are_those_of_the_fits_on_a_given_grid():
    X, lams = chain_data(), [0.4, 0.2, 0.1]
    chosen, path = neighborhood(X, lams=lams), neighborhood(X, lams, standardize=True)
    assert path.converged.all() and chosen.adjacency[CHAIN].all()
    residuals = X - X @ np.asarray(path.coef).mT - np.asarray(path.intercept)[:, None]
    nonzeros = np.count_nonzero(path.coef, axis=2)
    expected = 600 * np.log(residuals.var(1) / X.var(0)) + nonzeros * (np.log(600) + np.log(5))
    np.testing.assert_allclose(chosen.choice.scores, expected, atol=1e-2)
    np.testing.assert_allclose(chosen.lam, np.array(lams)[expected.argmin(0)])
    np.testing.assert_array_equal(chosen.choice.at_edge, expected.argmin(0) == 2)


def test_a_path_keeps_the_order_given_and_spans_zero_to_infinity(dtype):
    X, lams = chain_data() * np.arange(1, 7) + 3, [0.3, np.inf, 0.0, 2.0, 0.3]
    path = neighborhood(X, lams)
    for i in (0, 2, 3, 4):
        assert (
            violation(X, ["continuous"] * 6, jax.tree.map(lambda a, i=i: a[i], path), lams[i])
            < 1e-5
        )
    assert path.coef.dtype == dtype
    assert path.num_edges[1:3].tolist() == [0, 15]


def test_working_sets_grow_to_hold_a_dense_fit_of_wide_data():
    X = reference("neighbourhood_breast")["X"][:40]
    fit = neighborhood(X, 0.005)
    assert np.count_nonzero(fit.coef, axis=1).max() > 32
    assert violation(X, ["continuous"] * 50, fit, 0.005) < 1e-5
    assert 10 < neighborhood(X).num_edges < 150  # EBIC does not run away to interpolation


def test_pairwise_moments_do_not_invent_edges_across_a_column_with_gaps():
    X = draw(ar(6, 0.6), 20_000)
    X[np.random.default_rng(1).random(len(X)) < 0.4, 2] = np.nan
    np.testing.assert_array_equal(neighborhood(X, 0.1, missing="pairwise").adjacency, CHAIN)


@pytest.mark.slow
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_dtypes_give_the_default_kinds(frame):
    z = chain_data()
    labels = np.array(["low", "mid", "high"])[np.digitize(z[:, 1], [-0.5, 0.5])].tolist()
    X = frame({"size": z[:, 0], "grade": labels, "flag": z[:, 2] > 0})
    fit = neighborhood(X, 0.02)
    assert fit.kinds == ("continuous", "categorical", "binary")
    assert fit.terms == ("size", "grade=high", "grade=low", "grade=mid", "flag")
    assert fit.coef[0, 1] > 0 > fit.coef[0, 2]
    assert fit.weights[0, 1] > 0 and fit.weights[1, 2] > 0


@pytest.mark.slow
def test_large_counts_converge_and_separation_is_reported():
    rng = np.random.default_rng(0)
    z = rng.normal(size=200)
    X, kinds = np.c_[z, rng.poisson(np.exp(8 + z)), z > 0], ["continuous", "count", "binary"]
    fit = neighborhood(X, 0.01, kinds=kinds)
    assert fit.coef[1, 0] == pytest.approx(1, abs=0.01)
    assert violation(X, kinds, fit, 0.01) < 1e-4
    with pytest.raises(ConvergenceError, match="column 2 has no solution"):
        neighborhood(X, 0.0, kinds=kinds)


@pytest.mark.slow
def test_overdispersed_counts_do_not_look_dependent():
    X = np.random.default_rng(0).negative_binomial(1, 0.05, (200, 10))
    assert 0 <= neighborhood(X, kinds="count").num_edges <= 1
    X[:, 1] = np.random.default_rng(1).poisson(1 + X[:, 0])
    fit = neighborhood(X, kinds="count")
    assert fit.adjacency[0, 1] and fit.num_edges <= 2


def test_a_fit_that_fails_raises_or_is_marked():
    X = chain_data()
    with pytest.raises(ConvergenceError, match="float64"):
        neighborhood(X, 0.1, tol=1e-14, max_steps=3)
    path = neighborhood(X, [0.1], tol=1e-14, max_steps=3)
    assert path.status[0] == Status.NOT_CONVERGED and path.num_edges[0] == -1
    assert np.isnan(path.coef).all() and not path.adjacency.any()
    loose = neighborhood(X, 0.1, tol=1e-14, max_steps=3, strict=False)
    np.testing.assert_allclose(loose.coef, neighborhood(X, 0.1).coef, atol=1e-4)


def test_jit_and_vmap_agree_with_eager_calls_and_mark_bad_input():
    X, lams = chain_data(), jnp.array([0.1, 0.3, -1.0])
    fits = jax.jit(jax.vmap(neighborhood, (None, 0)))(X, lams)
    np.testing.assert_allclose(fits.coef[:2], neighborhood(X, lams[:2]).coef, atol=1e-4)
    assert fits.status.tolist() == [Status.CONVERGED] * 2 + [Status.INVALID_INPUT]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"kinds": {"b": "binary"}}, "'b'.* must be binary"),
        ({}, {"kinds": {"b": "count"}}, "'b'.* must hold counts"),
        ({}, {"kinds": {"b": "categorical"}}, "'b'.* too many"),
        ({}, {"kinds": {"z": "count"}}, "not a column"),
        ({}, {"kinds": "ordinal"}, "must be one of"),
        ({}, {"kinds": ["count"]}, "1 entries"),
        ({}, {"lam": -1}, "non-negative"),
        ({}, {"lam": np.nan}, "non-negative"),
        ({}, {"rule": "xor"}, "rule"),
        ({"c": 1.0}, {}, "constant.*'c'"),
        ({"c": [np.nan, 1, 2] * 200}, {}, "'c'.*missing="),
        ({"c": ["x", "y"] * 300}, {"kinds": "continuous"}, "'c'.* holds labels"),
        ({"c": pd.date_range("2020", periods=600)}, {}, "'c'"),
    ],
)
def test_bad_input_is_named(change, options, message):
    X = pd.DataFrame(chain_data(), columns=list("abcdef")).assign(**change)
    with pytest.raises(ValueError, match=message):
        neighborhood(X, **options)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["continuous", "binary", "count", "categorical"])
def test_derivatives_match_central_differences(float64, kind):
    z = chain_data()[:200, :4]
    other = {"binary": z > 0, "count": np.exp(z / 2).round(), "categorical": z.round().clip(-1, 1)}
    X = np.c_[z[:, :2], other.get(kind, z)[:, 2:]]
    direction = np.c_[z[::-1, :2], 0 * z[:, 2:]] * (kind != "categorical")
    kinds = ["continuous"] * 2 + [kind] * 2

    def summary(x):
        moved = X if kind == "categorical" else X + (x[1] - 0.03) * direction
        fit = neighborhood(moved, x[0], kinds=kinds, tol=1e-12)
        return jnp.sin(fit.coef + 1).sum() + jnp.sin(fit.intercept + 1).sum() + fit.weights.sum()

    both = jax.jit(lambda x, v: jax.jvp(jax.value_and_grad(summary), (x,), (v,)))
    x, v, h = np.array([0.03, 0.03]), np.array([1.0, 2.0]), 1e-6
    (_, gradient), (forward, curvature) = both(x, v)
    above, below = (both(x + sign * h * v, v)[0] for sign in (1, -1))
    assert abs(forward) > 0.1
    assert float(forward) == pytest.approx(float(above[0] - below[0]) / (2 * h), rel=1e-5)
    assert float(gradient @ v) == pytest.approx(float(forward), rel=1e-7)
    np.testing.assert_allclose(curvature, (above[1] - below[1]) / (2 * h), rtol=1e-3)


@pytest.mark.slow
def test_a_million_rows_converge():
    X = (np.random.default_rng(0).random((10**6, 5)) < 0.2).cumsum(1) % 2
    fit = neighborhood(X[np.lexsort(X.T)], 0.01, kinds="binary")
    assert violation(X, ["binary"] * 5, fit, 0.01) < 2e-5


@pytest.mark.slow
def test_levels_times_rows_are_counted_before_they_are_allocated():
    X = np.random.default_rng(0).integers(0, 100, (10**6, 40), np.int8)
    with pytest.raises(MemoryError, match="levels"):
        neighborhood(X, kinds="categorical")
