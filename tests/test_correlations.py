"""The correlation methods, with weights, gaps and resampling."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats
from scipy.special import ndtr
from support import ar, dataset, draw, reference

from jaxggm import correlation, select
from jaxggm._inputs.correlations import resampler
from jaxggm._inputs.tables import read_table

METHODS = ("pearson", "spearman", "kendall", "nonparanormal", "polychoric", "auto")
X = np.clip(np.round(draw(ar(4, -0.5), 60)), -2, 2)
GAPPY = np.where(np.random.default_rng(1).random(X.shape) < 0.15, np.nan, X)
MIXED = np.where([True, False, True, False], draw(ar(4, -0.5), 60), X)
COUNTS = np.random.default_rng(2).poisson(1, 60)


def normal_scores(x, y):
    return np.corrcoef([stats.norm.ppf(stats.rankdata(v) / (len(v) + 1)) for v in (x, y)])[0, 1]


def polychoric_by_quadrature(x, y):
    """Maximise the likelihood directly, with adaptive quadrature for each cell."""
    a, b = (
        stats.norm.ppf([0, *pd.Series(v).value_counts(True).sort_index().cumsum()[:-1].values, 1])
        for v in (x, y)
    )
    counts = pd.crosstab(x, y).to_numpy()

    def loss(r):
        def mass(u, low, high):
            low, high = (np.array([low, high]) - r * u) / np.sqrt(1 - r * r)
            return np.exp(-u * u / 2) * (
                ndtr(-low) - ndtr(-high) if low > 0 else ndtr(high) - ndtr(low)
            )

        return -sum(
            counts[i, j]
            * np.log(integrate.quad(mass, *a[i : i + 2], tuple(b[j : j + 2]), epsabs=0)[0])
            for i, j in np.argwhere(counts)
        )

    return optimize.minimize_scalar(loss, bounds=(-0.995, 0.995), options={"xatol": 1e-7}).x


ORACLES = {
    "pearson": "pearson",
    "spearman": "spearman",
    "kendall": lambda x, y: np.sin(np.pi / 2 * stats.kendalltau(x, y).statistic),
    "nonparanormal": normal_scores,
}


@pytest.mark.slow
def test_bfi_matches_r(dtype):
    items, expected = dataset("bfi.csv").drop(columns="gender"), reference("correlations_bfi")
    expected["kendall"] = np.sin(np.pi / 2 * expected["kendall_tau_b"])
    keys = [
        "pearson",
        "spearman",
        "kendall",
        "npn_shrinkage",
        "polychoric_exact",
        "polychoric_exact",
    ]
    tolerance = 5e-6 if dtype is np.float32 else 1e-7
    for method, key in zip(METHODS, keys, strict=True):
        R = correlation(items, method=method, missing="complete")
        assert R.dtype == dtype and (R == R.T).all() and (np.diag(R) == 1).all()
        np.testing.assert_allclose(R, expected[key], atol=tolerance, rtol=0, err_msg=method)
    R = correlation(items, missing="pairwise")
    np.testing.assert_allclose(R, expected["pearson_pairwise"], atol=tolerance, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("method", ORACLES)
def test_against_pandas_and_scipy_with_ties_and_gaps(method):
    for data in (X, GAPPY):
        R = correlation(data, method=method, missing="pairwise")
        np.testing.assert_allclose(R, pd.DataFrame(data).corr(ORACLES[method]), atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method", ORACLES)
def test_counts_act_as_copies_and_pairs_use_their_shared_rows(method):
    for data in (X, GAPPY):
        expected = pd.DataFrame(np.repeat(data, COUNTS, 0)).corr(ORACLES[method])

        def weighted(weights, data=data):
            return correlation(data + 1e9, method=method, weights=weights, missing="pairwise")

        np.testing.assert_allclose(jax.jit(weighted)(0.3 * COUNTS), expected, atol=2e-6)


def test_polychoric_with_weights_and_gaps():
    R = correlation(GAPPY, method="polychoric", weights=COUNTS, missing="pairwise")
    x, y = np.repeat(GAPPY, COUNTS, 0).T[:2]
    assert R[0, 1] == pytest.approx(polychoric_by_quadrature(x, y), abs=1e-5)


def test_polychoric_with_a_strong_correlation_and_an_outlier():
    data = np.digitize(draw(ar(2, 0.99), 2000), [-1.5, -0.5, 0.5, 1.5])
    data[0] = 0, 4
    R = correlation(data, method="polychoric")
    assert R[0, 1] == pytest.approx(polychoric_by_quadrature(*data.T), abs=1e-5)


@pytest.mark.slow
def test_polychoric_of_identical_and_reversed_columns_is_finite():
    data = np.column_stack([X[:, 0], X[:, 0], -X[:, 0], X[:, 0] > 0])
    R = correlation(data, method="polychoric", continuity=False)
    np.testing.assert_allclose(R[0], [1, 1, -1, 1], atol=2e-4)
    corrected = correlation(data, method="polychoric")[0, 1:] * np.array([1, -1, 1])
    assert ((corrected > 0.9) & (corrected < 0.999)).all()


def two_by_two(*cells):
    return np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], cells, 0)


def test_an_empty_cell_is_filled_and_the_margins_kept():
    # 2 rows are expected in the empty cell, so it gets 2 / 5 of one.
    expected = polychoric_by_quadrature(*two_by_two(352, 48, 98, 2).T)
    data = two_by_two(70, 10, 20, 0)
    for weights in (None, np.full(100, 1e-3), np.full(100, 77)):
        R = correlation(data, method="polychoric", weights=weights)
        assert R[0, 1] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_rare_items_with_no_joint_case_are_hardly_correlated():
    data = two_by_two(394, 3, 3, 0)
    gappy = np.vstack([data, [[0, np.nan]] * 50, [[1, np.nan], [np.nan, 1]] * 25])
    uneven = np.random.default_rng(0).random(400) ** 2
    for R in (
        correlation(data, method="polychoric"),
        correlation(data, method="polychoric", weights=uneven),
        correlation(gappy, method="polychoric", missing="pairwise"),
    ):
        assert -0.05 < R[0, 1] <= 0


def polyserial_by_search(x, y):
    x, y = (v[~np.isnan(x + y)] for v in (x, y))
    _, level, counts = np.unique(y, return_inverse=True, return_counts=True)
    cuts, x = stats.norm.ppf(np.append(0, counts.cumsum()) / len(y)), stats.zscore(x)

    def loss(r):
        low, high = (cuts[[level, level + 1]] - r * x) / np.sqrt(1 - r * r)
        return -np.log(np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low))).sum()

    return optimize.minimize_scalar(loss, bounds=(-0.99, 0.99), options={"xatol": 1e-7}).x


@pytest.mark.slow
def test_auto_chooses_by_column_with_weights_and_gaps():
    data = np.where(np.isnan(GAPPY), np.nan, MIXED)
    auto = partial(correlation, method="auto", weights=COUNTS, missing="pairwise")
    copies = np.repeat(data, COUNTS, 0)
    expected = pd.DataFrame(copies).corr().to_numpy(copy=True)
    expected[1, 3] = expected[3, 1] = polychoric_by_quadrature(*copies.T[[1, 3]])
    for i, j in [(0, 1), (0, 3), (2, 1), (2, 3)]:
        expected[i, j] = expected[j, i] = polyserial_by_search(*copies.T[[i, j]])
    for R in (auto(data), jax.jit(auto)(data)):
        np.testing.assert_allclose(R, expected, atol=1e-5)


def test_auto_recovers_the_latent_correlations_despite_an_outlier():
    data = draw(ar(3, 0.9), 4000)
    data[:, 1:] = np.column_stack([data[:, 1] > 1, np.digitize(data[:, 2], [-1, 0, 2])])
    np.testing.assert_allclose(correlation(data, method="auto"), ar(3, 0.9), atol=0.03)
    data[0] = -7, 1, 3
    R = correlation(data, method="auto")
    assert R[0, 1] == pytest.approx(polyserial_by_search(*data.T[:2]), abs=1e-5)


def test_which_columns_are_ordinal():
    k = np.arange(60)
    columns = [k % 7, k % 8, k % 3 / 2, k % 2 > 0, pd.Categorical(k % 9, ordered=True)]
    table = read_table(pd.DataFrame(dict(enumerate(columns))), ordinal=True).take(k[1:])
    source = resampler(table, "auto", "raise")
    assert source.ordinal.tolist() == [True, False, False, True, True] and source.num_levels == 9


@pytest.mark.slow
def test_held_out_rows_rescale_only_the_measurements():
    train = np.arange(60) < 40
    _, _, test = resampler(read_table(MIXED), "auto", "raise").split(train, ~train)
    expected = np.where([1, 0, 1, 0], 3 * MIXED.var(0) / MIXED[train].var(0) - 2, 1)
    np.testing.assert_allclose(np.diag(test), expected, atol=1e-5)


def sequenced(n, p, r, depth):
    """Counts from log-normal abundances in a chain, at depths that vary fiftyfold."""
    rng = np.random.default_rng(5)
    abundances = np.exp(1.2 * draw(ar(p, r), n) + rng.permutation(np.linspace(-2, 2, p)))
    depths = (5 + depth * p * rng.lognormal(size=n)).astype(int)
    return rng.multinomial(depths, abundances / abundances.sum(1, keepdims=True))


@pytest.mark.slow
def test_clr_finds_a_chain_and_nothing_in_noise():
    chain, noise = sequenced(1000, 30, 0.5, 10), sequenced(1000, 30, 0, 3)
    assert (chain == 0).mean() > 0.2 and (noise == 0).mean() > 0.4
    R = correlation(chain, method="clr")
    for chosen in (select(chain, correlation="clr"), select(S=R, n=1000)):
        A = np.asarray(chosen.fit.adjacency)
        assert np.diag(A, 1).sum() >= 28 and np.triu(A, 2).sum() <= 4
    shuffled = np.random.default_rng(0).permuted(chain, axis=0)
    for data in (noise, noise / noise.sum(1, keepdims=True), shuffled):
        assert select(S=correlation(data, method="clr"), n=1000).fit.num_edges <= 1


def test_clr_recovers_the_correlations_of_log_abundances():
    truth = np.kron(np.eye(5), ar(2, 0.7))
    data = np.exp(draw(truth, 5000) * np.linspace(0.7, 2, 10))
    R = correlation(data / data.sum(1, keepdims=True), method="clr")
    np.testing.assert_allclose(R, truth, atol=0.05)
    np.testing.assert_allclose(R, correlation(data, method="clr"), atol=1e-5)


@pytest.mark.parametrize("r", [0.5, -0.5])
def test_clr_of_a_few_parts_whose_correlations_are_not_sparse(r):
    chosen = select(np.exp(draw(ar(10, r), 2000)), correlation="clr")
    A = np.asarray(chosen.fit.adjacency)
    assert np.diag(A, 1).all() and np.triu(A, 2).sum() <= 1


@pytest.mark.parametrize("method", ["auto", "clr"])
@pytest.mark.slow
def test_cross_validation_finds_a_chain(method):
    data = draw(ar(8, 0.6), 500)
    data = np.exp(data) if method == "clr" else np.where(np.arange(8) % 2, data > 0, data)
    found = np.asarray(select(data, correlation=method, criterion="cv").fit.partial_correlation)
    assert np.diag(found, 1).min() > 0.2 > np.abs(np.triu(found, 2)).max()


def test_clr_is_regular_with_few_rows_and_can_be_traced():
    data = sequenced(35, 30, 0, 10)
    R = correlation(data, method="clr")
    assert (R == R.T).all() and (np.diag(R) == 1).all() and np.linalg.eigvalsh(R)[0] > 1e-4
    np.testing.assert_allclose(jax.jit(partial(correlation, method="clr"))(data), R, atol=1e-4)


def test_clr_with_gaps_and_weights():
    data = sequenced(1000, 30, 0.5, 10)
    gappy = np.where(np.random.default_rng(0).random(data.shape) < 0.02, np.nan, data)
    R = correlation(gappy, method="clr", missing="pairwise", weights=np.arange(1000) < 900)
    np.testing.assert_allclose(R, correlation(data[:900], method="clr"), atol=0.04)


def test_clr_explains_what_is_no_composition():
    with pytest.raises(ValueError, match=r"is -1 in row \d+, column"):
        correlation(X.clip(-1), method="clr")
    data = sequenced(35, 30, 0, 10) * (np.arange(35) != 7)[:, None]
    with pytest.raises(ValueError, match="row 7 of X has none"):
        correlation(data, method="clr", weights=np.arange(35) > 2)
    with pytest.raises(ValueError, match="at least 4 columns"):
        correlation(data[:, :3], method="clr")


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_an_unlucky_resample_is_nan_and_harms_no_other(method):
    masks = np.stack([np.full(60, True), X[:, 0] == 0, np.full(60, False)])
    whole, unlucky, empty = jax.vmap(lambda w: correlation(X, method=method, weights=w))(masks)
    assert np.isfinite(whole).all() and np.isfinite(unlucky[1:, 1:]).all()
    assert np.isnan(unlucky[0]).all() and np.isnan(empty).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["pearson", "spearman", "polychoric"])
def test_traced_data(method):
    good, bad = jax.jit(jax.vmap(lambda X: correlation(X, method=method)))(np.stack([X, GAPPY]))
    np.testing.assert_allclose(good, correlation(X, method=method), atol=2e-6)
    assert np.isnan(bad).all()


def test_new_data_reuses_the_compile(caplog):
    correlation(X, method="kendall")
    with jax.log_compiles():
        correlation(-X, method="kendall")
        assert "Compiling" not in caplog.text
        correlation(X[:37, :3], method="kendall")
        assert "Compiling" in caplog.text


def test_kendall_of_a_long_table_and_of_an_odd_one():
    data = np.round(draw(ar(3, 0.5), 4001), 1)  # long enough to be sorted, unless it is traced
    data[::7, 0] = np.nan

    def kendall(data):
        return correlation(data, method="kendall", missing="pairwise")

    for R in (kendall(data), jax.jit(kendall)(data)):
        np.testing.assert_allclose(R, pd.DataFrame(data).corr(ORACLES["kendall"]), atol=5e-6)


def test_pearson_has_a_gradient(float64):
    gradient = jax.jit(jax.grad(lambda X: correlation(X)[0, 1]))(X)
    x, y = stats.zscore(X[:, :2]).T
    np.testing.assert_allclose(gradient[:, 0], (y - x * np.mean(x * y)) / (60 * X[:, 0].std()))


def test_units_beyond_float32():
    np.testing.assert_allclose(correlation(X * [1e-60, 1, 1e60, 1]), np.corrcoef(X.T), atol=1e-6)


def test_bad_input_is_explained():
    with pytest.raises(ValueError, match="method must be"):
        correlation(X, method="tau")
    with pytest.raises(ValueError, match="column 1 has 60 distinct"):
        correlation(np.column_stack([X[:, 0], np.arange(60)]), method="polychoric")
    with pytest.raises(ValueError, match="column 0 and column 1 is undefined"):
        correlation([[0.1, 1], [0.1, 2], [0.1, 4], [7, None], [9, None]], missing="pairwise")


@pytest.mark.parametrize("method", [*METHODS, "clr"])
def test_lowers_for_accelerators_at_full_precision(method):
    traced = jax.jit(lambda X: correlation(X, method=method, missing="pairwise")).trace(GAPPY)
    for platform in ("cuda", "tpu"):
        lines = traced.lower(lowering_platforms=(platform,)).as_text().splitlines()
        products = [line for line in lines if "dot_general" in line]
        assert products and all("HIGHEST" in line for line in products)


def test_pairwise_correlation_where_the_gaps_go_with_an_offset():
    X = np.random.default_rng(0).normal(size=(500, 4)).cumsum(1)
    X[:200, 0] += 300
    X[200:, 1] = np.nan
    expected = pd.DataFrame(X).corr().to_numpy()
    pairwise = partial(correlation, missing="pairwise")
    for found in (pairwise(X), jax.jit(pairwise)(X)):
        np.testing.assert_allclose(found, expected, atol=1e-5)
