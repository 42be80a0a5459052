"""Every caller reaches the executor's fallbacks, on problems that float32 cannot certify."""

import jax
import numpy as np
import pytest
from oracle import assert_solves
from support import ar, draw, relative_error

import jaxggm as gg
from jaxggm._execution.loops import SEGMENT_LENGTH
from jaxggm._runtime.sizes import round_up_size

TABLE = draw(ar(8, 0.6), 5)
SINGULAR = np.corrcoef(TABLE.T)
HARD_LAM = 2e-6


def test_traced_glasso_fails_on_the_hard_problem_and_eager_glasso_converges():
    assert not jax.jit(gg.glasso)(SINGULAR, HARD_LAM).converged
    assert gg.glasso(SINGULAR, HARD_LAM).status == gg.Status.CONVERGED


@pytest.mark.parametrize("batch_size", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_path_of_several_segments_keeps_its_order_and_retries_hard_points(batch_size):
    lams = np.append(np.geomspace(0.9, 0.05, 3 * SEGMENT_LENGTH + 4), HARD_LAM)
    lams = np.random.default_rng(0).permutation(lams)
    path = gg.glasso_path(SINGULAR, lams, batch_size=batch_size)
    assert (path.status == gg.Status.CONVERGED).all()
    for lam, precision in zip(lams, np.asarray(path.precision), strict=True):
        assert relative_error(precision, gg.glasso(SINGULAR, lam).precision) < 2e-4
    assert_solves(SINGULAR, lams.max(), path[lams.argmax()])


def test_select_scores_a_lam_that_needs_float64():
    selection = gg.select(S=SINGULAR, n=5, lams=[0.5, HARD_LAM], refit=False, effective_n=False)
    assert selection.num_failed == 0
    assert np.isfinite(selection.scores).all()


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [None, gg.glasso], ids=["compiled", "batched"])
def test_cross_validation_scores_a_lam_that_needs_float64(estimator):
    X = draw(ar(8, 0.6), 10)
    selection = gg.select(X, criterion="cv", folds=2, lams=[0.5, 1e-5], estimator=estimator)
    assert selection.num_failed == 0


@pytest.mark.slow
def test_minimize_gets_the_float64_gradient_of_a_split_that_float32_cannot_fit():
    S = SINGULAR.astype(np.float32)
    splits = gg.learn.Splits(np.stack([S, ar(8, 0.6)]), np.stack([ar(8, 0.5)] * 2))
    learned = gg.learn.minimize(splits, HARD_LAM, steps=0)
    with jax.enable_x64(True):
        expected = gg.learn.minimize(splits, np.float64(HARD_LAM), steps=0).history
    assert learned.num_failed == 0
    assert learned.fits.precision.dtype == np.float32
    np.testing.assert_allclose(learned.history.gradient_norm, expected.gradient_norm, rtol=1e-3)


def test_sparse_failure_names_only_arguments_that_the_function_accepts():
    with pytest.raises(gg.ConvergenceError, match="raise max_steps") as raised:
        gg.sparse.glasso(draw(ar(20, 0.9), 30), 0.01, max_steps=1)
    assert "strict" not in str(raised.value)


@pytest.mark.parametrize("sizes_per_doubling", [1, 2, 4])
def test_round_up_size_is_idempotent_and_bounds_the_padding(sizes_per_doubling):
    for size in range(1, 3000):
        rounded = round_up_size(size, sizes_per_doubling=sizes_per_doubling)
        assert size <= rounded < size * (1 + 1 / sizes_per_doubling)
        assert round_up_size(rounded, sizes_per_doubling=sizes_per_doubling) == rounded
