"""What an accelerator runs, on a CPU: its solver, its rounding and its branches on the host."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import assert_solves, optimality_violation
from scipy.linalg import block_diag
from support import ar, draw, relative_error

import jaxggm as gg
from benchmarks.counts import counted
from jaxggm._execution import loops, retry
from jaxggm._linalg import factorizations
from jaxggm._linalg.products import coarse_matmul

pytestmark = pytest.mark.usefixtures("accelerator")

X = draw(ar(20, 0.6), 100)
S = np.corrcoef(X.T)
WIDE = np.corrcoef(X[:6].T)


def test_coarse_products_round_their_operands():
    exact = S @ S
    assert 1e-4 < relative_error(jax.jit(coarse_matmul)(S, S), exact) < 1e-2


@pytest.mark.slow
def test_an_easy_fit_is_mostly_coarse_and_a_hard_one_turns_exact():
    count = counted(gg.glasso, 20)
    fit, easy = count(S, 0.2)
    assert_solves(S, 0.2, fit)
    assert easy.coarse >= 0.75 * easy.products
    assert easy.waits <= 25
    collinear = np.corrcoef(draw(ar(20, 0.99), 40).T)
    fit, hard = count(collinear, 0.005)
    assert_solves(collinear, 0.005, fit)
    assert hard.coarse < hard.exact < 6000


@pytest.mark.slow
@pytest.mark.parametrize("penalty", ["fused", "chain"])
def test_the_sweeps_alone_solve_strongly_dependent_classes(penalty):
    count = counted(lambda S, lam: gg.joint_glasso(S, lam, lam, penalty=penalty), 20)
    for rs, lam in [((0.9, 0.9, 0.9), 0.05), ((0.97, 0.9, 0.95), 0.02)]:
        classes = [np.corrcoef(draw(ar(20, r), 100, seed).T) for seed, r in enumerate(rs)]
        fit, counts = count(np.stack(classes), lam)
        assert fit.converged
        assert counts.eigh == 0


@pytest.mark.slow
def test_hard_lanes_go_on_alone_and_change_no_other():
    batch, alone = counted(jax.vmap(gg.glasso), 20), counted(gg.glasso, 20)
    matrices = np.stack([np.corrcoef(draw(ar(20, 0.6), 100, seed).T) for seed in range(32)])
    lams = np.full(32, 0.2)
    before, clean = batch(matrices, lams)
    matrices[7], lams[7] = WIDE, 0
    fits, mixed = batch(matrices, lams)
    own = alone(WIDE, 0.0)[1]
    assert mixed.products <= 3 * clean.products + own.products
    assert 0 < mixed.eigh <= 2 * own.eigh
    assert fits.status[7] == gg.Status.NO_SOLUTION
    np.testing.assert_allclose(*(np.delete(f.precision, 7, 0) for f in (fits, before)), atol=1e-5)
    # With many hard lanes, the narrow loop has several groups to go through.
    matrices[:5], lams[:5] = WIDE, [0.1, 0.03, 0.01, 0.02, 0.05]
    for lam, fit in zip(lams[:5], batch(matrices, lams)[0], strict=False):
        assert_solves(WIDE, lam, fit)


def test_no_nan_reaches_a_factorisation():
    def checked(A):
        return jnp.isfinite(A).all() + 0.0 * A[..., 0]

    marked = factorizations._map_matrices(checked, jnp.stack([S, S * np.nan]))
    assert (marked[0] == 1).all()
    assert np.isnan(marked[1]).all()
    assert not factorizations.is_positive_definite(jnp.asarray(S * np.nan))


def test_chunks_are_hardly_larger_than_the_batch():
    sizes = []
    noted = jax.custom_batching.custom_vmap(lambda x: 2 * x)
    noted.def_vmap(lambda lanes, _, x: (sizes.append(lanes) or 2 * x, True))
    for length in (5, 250, 4200):
        xs = jnp.arange(length)
        np.testing.assert_array_equal(gg.batch_map(lambda x: noted(x), xs), 2 * xs)
    assert sizes == [5, 256, 2560]


def test_a_batch_keeps_keys_and_shares_itself_among_a_mesh():
    keys, mesh = jax.random.split(jax.random.key(0), 7), jax.make_mesh((1,), ("all",))
    for where in (None, mesh):
        same, drawn = gg.batch_map(
            lambda k: (k, jax.random.normal(k)), keys, batch_size=3, mesh=where
        )
        np.testing.assert_array_equal(jax.random.key_data(same), jax.random.key_data(keys))
        np.testing.assert_allclose(drawn, jax.vmap(jax.random.normal)(keys), rtol=1e-6)


@pytest.fixture
def fetched(monkeypatch):
    """The shapes of the device's matrices that NumPy is given."""
    shapes = []

    def watching(convert):
        def watched(x, *args, **kwargs):
            if isinstance(x, jax.Array) and x.ndim > 1 and x.size >= 150:
                shapes.append(x.shape)
            return convert(x, *args, **kwargs)

        return watched

    for name in ("asarray", "array"):
        monkeypatch.setattr(np, name, watching(getattr(np, name)))
    return shapes


@pytest.mark.slow
def test_a_path_stays_on_the_device_and_its_hard_points_are_finished(fetched):
    lams = np.array([1e-4, 0.3, 0.1, 0.5, 0.02])
    gg.glasso_path(jnp.asarray(WIDE), lams[1:])
    assert fetched == []
    path = gg.glasso_path(jnp.asarray(WIDE), lams)
    assert fetched in ([], [WIDE.shape])  # the hardest point may need the host's active set
    assert (path.status == gg.Status.CONVERGED).all()
    for lam, fit in zip(lams, path, strict=True):
        assert_solves(WIDE.astype(np.float32), lam, fit)


@pytest.mark.slow
def test_screening_stays_on_the_device(fetched):
    order = np.random.default_rng(0).permutation(160)
    whole = block_diag(S, ar(40, 0.7), np.eye(100))[order][:, order]
    given = jnp.asarray(whole)
    fit = gg.glasso(given, 0.2)
    assert fetched == []
    assert optimality_violation(whole, 0.2, fit.precision) < 1e-3


@pytest.mark.slow
def test_select_makes_one_compiled_call_per_lam_on_device_matrices(fetched, monkeypatch):
    is_on_device = []
    call_scorer = loops._call_scorer

    def record_call(scorer, *arguments):
        problem = scorer.estimator.unit
        is_on_device.extend(isinstance(A, jax.Array) for A in (problem.S, problem.penalty.lam))
        return call_scorer(scorer, *arguments)

    monkeypatch.setattr(loops, "_call_scorer", record_call)
    monkeypatch.setattr(retry, "run_attempt", lambda *_: pytest.fail("A fit ran on its own."))
    chosen = gg.select(jnp.asarray(draw(ar(20, 0.6), 400)))
    assert len(fetched) < 10  # the table is checked on the host, once
    assert is_on_device == [True, True] * len(chosen.lams)
    np.testing.assert_array_equal(chosen.adjacency, np.isclose(ar(20, 0.6), 0.6))


@pytest.mark.slow
def test_resamples_stay_on_the_device(fetched):
    found = gg.inference.bootstrap(X, 0.2, num_resamples=100)
    assert (100, 190) not in fetched
    assert found.frequency[0, 1] == 1
    assert found.lower[0, 1] < found.mean[0, 1] < found.upper[0, 1]
