from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import ellipk, expit, logsumexp, softmax
from support import dataset, reference

from jaxggm import ConvergenceError, Status, ising

KEY = jax.random.key(0)
CODINGS = [(0, 1), (-1, 1)]


def random_model(coding, p=5):
    rng = np.random.default_rng(1)
    J = np.triu(rng.normal(0, 0.5, (p, p)), 1)
    return ising.Ising(J + J.T, rng.normal(0, 0.5, p), coding)


def enumerate_states(model):
    x = np.array(list(product(model.coding, repeat=len(model.field))), float)
    J, h = np.asarray(model.coupling, float), np.asarray(model.field, float)
    return x, x @ h + np.einsum("si,ij,sj->s", x, np.triu(J), x)


@pytest.mark.parametrize("coding", CODINGS)
def test_exact_results_match_enumeration(coding):
    model = random_model(coding)
    x, log_weight = enumerate_states(model)
    P = softmax(log_weight)
    np.testing.assert_allclose(ising.energy(model, x), -log_weight, atol=1e-5)
    np.testing.assert_allclose(ising.log_partition(model), logsumexp(log_weight), atol=1e-5)
    mean, second = ising.moments(model)
    np.testing.assert_allclose(mean, P @ x, atol=1e-5)
    np.testing.assert_allclose(second, x.T * P @ x, atol=1e-5)
    # The last site changes fastest, so its two values are neighbouring states.
    last = P[1::2] / (P[::2] + P[1::2])
    np.testing.assert_allclose(ising.conditionals(model, x[::2])[:, -1], last, atol=1e-5)


@pytest.mark.parametrize(("old", "new"), [CODINGS, CODINGS[::-1]])
def test_recoding_keeps_the_distribution(old, new):
    model = random_model(old)
    before, after = (softmax(enumerate_states(m)[1]) for m in (model, ising.recode(model, new)))
    np.testing.assert_allclose(after, before, rtol=1e-5)


def chi_square_per_state(codes, P):
    expected = len(codes) * P
    return ((np.bincount(codes, minlength=len(P)) - expected) ** 2 / expected).mean()


@pytest.mark.parametrize("coding", CODINGS)
def test_gibbs_samples_follow_the_exact_distribution(coding):
    model = random_model(coding)
    x = np.asarray(ising.sample(KEY, model, 50_000, sweeps=40))
    assert set(np.unique(x)) == set(coding)
    codes = (x == 1) @ 2 ** np.arange(5)[::-1]
    assert chi_square_per_state(codes, softmax(enumerate_states(model)[1])) < 2


@pytest.mark.parametrize(("beta", "field"), [(0.2, 0.5), (-0.15, 0.0)])
def test_a_small_lattice_follows_the_exact_distribution(beta, field):
    s = np.array(list(product([-1, 1], repeat=8))).reshape(-1, 2, 4)
    bonds = (s * (np.roll(s, 1, 1) + np.roll(s, 1, 2))).sum((1, 2))
    keys = jax.random.split(KEY, 100_000)
    grids = jax.vmap(lambda k: ising.sample_grid(k, (2, 4), beta, field=field, sweeps=40))(keys)
    codes = (np.asarray(grids).reshape(-1, 8) == 1) @ 2 ** np.arange(8)[::-1]
    assert chi_square_per_state(codes, softmax(beta * (bonds + field * s.sum((1, 2))))) < 1.3


@pytest.mark.parametrize("beta", [0.3, 0.4, 0.48, 0.6])
def test_the_lattice_matches_onsager(beta):
    s = np.asarray(ising.sample_grid(KEY, (512, 512), beta, sweeps=400))
    k = 2 * np.sinh(2 * beta) / np.cosh(2 * beta) ** 2
    energy = -(1 + 2 / np.pi * (2 * np.tanh(2 * beta) ** 2 - 1) * ellipk(k**2)) / np.tanh(2 * beta)
    ordered = beta > ising.CRITICAL_BETA
    magnetisation = (1 - np.sinh(2 * beta) ** -4) ** (1 / 8) if ordered else 0
    assert -(s * (np.roll(s, 1, 0) + np.roll(s, 1, 1))).mean() == pytest.approx(energy, abs=0.015)
    assert abs(s.mean()) == pytest.approx(magnetisation, abs=0.01 if ordered else 0.05)


def test_a_lattice_continues_from_init():
    start = np.random.default_rng(0).choice([-1, 1], (2, 4))
    np.testing.assert_array_equal(ising.sample_grid(KEY, (2, 4), 1, sweeps=0, init=start), start)
    for sign in (-1, 1):  # a cold lattice stays as it starts
        cold = ising.sample_grid(KEY, (2, 4), 5, sweeps=10, init=np.full((2, 4), sign))
        assert (cold == sign).all()
    assert np.sinh(2 * ising.CRITICAL_BETA) == pytest.approx(1)


def test_bad_models_states_and_lattices_are_refused():
    with pytest.raises(ValueError, match="odd side"):
        ising.sample_grid(KEY, (8, 7), 0.4, sweeps=1)
    with pytest.raises(ValueError, match="beta"):
        ising.sample_grid(KEY, (8, 8), np.nan, sweeps=1)
    with pytest.raises(ValueError, match="sweeps"):
        ising.sample_grid(KEY, (8, 8), 0.4, sweeps=-1)
    with pytest.raises(ValueError, match="column 1 holds 0"):
        ising.energy(random_model((-1, 1)), [1, 0, 1, 1, 1])
    with pytest.raises(ValueError, match="symmetric"):
        ising.sample(KEY, ising.Ising(np.triu(np.ones((3, 3)), 1), np.zeros(3)), 2)
    with pytest.raises(MemoryError, match="too many states"):
        ising.log_partition(random_model((0, 1), p=100))


@pytest.mark.slow
def test_fit_reproduces_isingfit(dtype):
    ref = reference("ising_bfi")
    fit = ising.fit(ref["X"], match_means=False)
    close = {"atol": 1e-4 if dtype is np.float32 else 1e-7}
    np.testing.assert_allclose(fit.coupling, ref["weights"], **close)
    np.testing.assert_allclose(fit.field, ref["thresholds"], **close)
    np.testing.assert_allclose(fit.nodewise.lam, ref["node_lambda"], rtol=1e-4)
    assert (fit.num_edges, fit.coding, fit.coupling.dtype) == (34, (0, 1), dtype)

    spins, expected = ising.fit(2 * ref["X"] - 1, match_means=False), ising.recode(fit, (-1, 1))
    assert spins.coding == (-1, 1)
    np.testing.assert_allclose(spins.coupling, ref["weights"] / 4, **close)
    np.testing.assert_allclose(spins.field, expected.field, **close)


@pytest.mark.slow
@pytest.mark.parametrize("coding", CODINGS)
def test_fit_recovers_a_model_from_exact_samples(coding):
    upper = np.diag([0.9, -0.9, 0.9, 0.9], 1)
    truth = ising.Ising(upper + upper.T, np.linspace(-0.6, 0.3, 5), coding)
    x, log_weight = enumerate_states(truth)
    X = np.random.default_rng(0).choice(x, 20_000, p=softmax(log_weight))
    fit = ising.fit(X)
    assert fit.adjacency[upper != 0].all() and fit.num_edges <= 5
    np.testing.assert_allclose(fit.coupling, truth.coupling, atol=0.12)
    np.testing.assert_allclose(fit.field, truth.field, atol=0.15)

    # The optimality conditions of each logistic lasso, whose predictors are standardised.
    bits, B = 1.0 * (X == 1), np.asarray(fit.nodewise.coef, float)
    residual = expit(bits @ B.T + np.asarray(fit.nodewise.intercept)) - bits
    slope, lam = residual.T @ bits / len(X) / bits.std(0), np.asarray(fit.nodewise.lam)[:, None]
    miss = np.where(B == 0, np.abs(slope) - lam, np.abs(slope + lam * np.sign(B)))
    assert miss[~np.eye(5, dtype=bool)].max() < 2e-5 and np.abs(residual.mean(0)).max() < 2e-5


@pytest.mark.slow
def test_the_parties_separate_in_the_senate():
    votes, party = dataset("senate109.csv"), dataset("senate109_info.csv")["party"].to_numpy(str)
    with pytest.raises(ValueError, match="missing="):
        ising.fit(votes)
    with pytest.raises(ValueError, match="0 complete rows"):
        ising.fit(votes, missing="complete")
    fit = ising.fit(votes, missing="pairwise")
    allies, republican = np.maximum(np.asarray(fit.coupling), 0), party == "R"
    assert fit.num_edges > 100
    assert not fit.adjacency[58, 59]  # Corzine and Menendez held one seat, and share no vote
    assert fit.names == tuple(votes.columns)
    assert allies[republican[:, None] == republican].sum() > 0.9 * allies.sum()
    linked = allies.any(1)
    side = allies @ np.where(republican, 1, -1) > 0
    assert (side == republican)[linked].mean() > 0.95
    gap = np.abs(ising.sample(KEY, fit, 1000, sweeps=300).mean(0) - np.nanmean(votes.values, 0))
    assert gap.max() < 0.07 and gap.mean() < 0.03


def one_trait(p, n=600):
    """Items of 0/1 that agree strongly, from common to rare."""
    rng = np.random.default_rng(0)
    return 1.0 * (
        2 * rng.normal(size=(n, 1)) + rng.normal(size=(n, p)) > np.linspace(-1, 5, p)[None]
    )


def exact_means(model):
    x, log_weight = enumerate_states(model)
    return softmax(log_weight) @ x


@pytest.mark.slow
@pytest.mark.parametrize(("coding", "missing"), [((0, 1), "pairwise"), ((-1, 1), "complete")])
def test_a_small_model_has_its_datas_means(coding, missing, dtype):
    X = np.where(one_trait(6) == 1, 1.0, coding[0])
    X[:, 1] = X[:, 0]
    X[np.flatnonzero(X[:, 2] == 1)[::3], 3] = np.nan
    means = np.nanmean(X if missing == "pairwise" else X[~np.isnan(X).any(1)], 0)
    options = {"lam": [0.5, 0.05, 0.002], "missing": missing}
    path, published = ising.fit(X, **options), ising.fit(X, **options, match_means=False)
    np.testing.assert_array_equal(path.coupling, published.coupling)
    assert np.abs(exact_means(published[1]) - means).max() > 0.01
    for model in path:
        close = 1e-5 if dtype is np.float32 else 1e-12
        np.testing.assert_allclose(exact_means(model), means, atol=close, rtol=0)


@pytest.mark.slow
def test_chains_match_the_means_of_common_and_rare_items():
    X, lams = one_trait(14), [0.1, 0.01]
    with jax.debug_nans(True):
        path = ising.fit(X, lam=lams)
    for model in path:
        np.testing.assert_allclose(exact_means(model), X.mean(0), atol=0.01)
        np.testing.assert_allclose(exact_means(model), X.mean(0), rtol=0.1)
    np.testing.assert_array_equal(ising.fit(X, lam=lams).field, path.field)
    assert (ising.fit(X, lam=lams, key=jax.random.key(1)).field != path.field).any()
    traced = jax.jit(jax.vmap(lambda X: ising.fit(X, lam=0.01)))(X[None] == 1)[0]
    np.testing.assert_allclose(exact_means(traced), X.mean(0), atol=0.01)


@pytest.mark.slow
def test_exact_fields_have_exact_derivatives():
    def field(lam):
        return ising.fit(one_trait(5), lam=lam).field

    with jax.enable_x64(True), jax.debug_nans(True):
        expected = (field(0.02 + 1e-5) - field(0.02 - 1e-5)) / 2e-5
        assert np.abs(expected).min() > 1
        np.testing.assert_allclose(jax.jvp(field, (0.02,), (1.0,))[1], expected, rtol=1e-4)
        np.testing.assert_allclose(jax.grad(lambda t: field(t)[0])(0.02), expected[0], rtol=1e-4)


@pytest.mark.slow
def test_sampled_fields_have_no_derivative_and_their_couplings_keep_theirs():
    def slope(part, **options):
        return jax.grad(lambda t: getattr(ising.fit(X, lam=t, **options), part).sum())(0.02)

    X = 2 * one_trait(14) - 1
    assert np.isnan(slope("field"))
    assert slope("coupling") == pytest.approx(slope("coupling", match_means=False))


def rare_items():
    X = (np.random.default_rng(0).random((60, 5)) < 0.5).astype(float)
    X[:, :2] = 0
    X[7, 0] = X[[3, 20, 41], 1] = 1
    X[:, 4] = X[:, 3]
    return pd.DataFrame(X, columns=["one", "three", "coin", "left", "right"])


@pytest.mark.slow
def test_rare_and_separable_items_give_finite_estimates(dtype):
    with pytest.raises(ValueError, match=r"constant.*'never'"):
        ising.fit(rare_items().assign(never=0))
    fit = ising.fit(rare_items())
    assert fit.converged
    assert np.isfinite(fit.coupling).all() and np.isfinite(fit.field).all()
    assert fit.coupling[3, 4] > 3


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["cv", "stars"])
def test_resamples_that_lose_a_rare_item_are_counted(criterion):
    fit = ising.fit(rare_items(), criterion=criterion)
    assert fit.nodewise.choice.num_failed > 0
    assert np.isfinite(fit.coupling).all()


@pytest.mark.parametrize("value", [2, 0.5, -1, np.inf])
def test_values_that_are_not_binary_are_named(value):
    X = rare_items()
    X.loc[5, "coin"] = value
    with pytest.raises(ValueError, match=r"'coin'.* in row 5"):
        ising.fit(X)


@pytest.mark.slow
def test_fits_batch_and_a_bad_table_harms_no_other():
    good = rare_items().to_numpy()
    tables = jnp.stack([good, 2 * good])
    fits = jax.vmap(lambda X: ising.fit(X, lam=0.05, coding=(0, 1)))(tables)
    assert fits.status.tolist() == [Status.CONVERGED, Status.INVALID_INPUT]
    np.testing.assert_allclose(fits.coupling[0], ising.fit(good, lam=0.05).coupling, atol=1e-3)
    assert fits.num_edges[1] == -1
    assert not fits.adjacency[1].any()


@pytest.mark.slow
def test_fit_is_not_converged_when_means_cannot_be_matched():
    rng = np.random.default_rng(0)
    copies = (rng.random((1000, 1)) < 0.3) ^ (rng.random((1000, 16)) < 0.02)
    model = ising.fit(copies, strict=False)
    assert np.abs(ising.moments(model)[0] - copies.mean(0)).max() > 0.05
    assert model.status == Status.NOT_CONVERGED and model.nodewise.converged
    with pytest.raises(ConvergenceError, match="match_means=False"):
        ising.fit(copies)
