"""Every kind of hard input again, with an accelerator's solver, rounding and branches."""

# ruff: noqa: F401
import jax
import numpy as np
import pytest
from support import dataset
from test_hard_inputs import (
    test_a_path_that_runs_too_far,
    test_an_eager_call_finishes_in_float64_and_keeps_its_dtype,
    test_bad_input_is_named,
    test_dense_positive_cliques,
    test_duplicate_columns,
    test_indefinite_matrix,
    test_one_and_two_variables,
    test_rounding_asymmetry,
    test_singular_matrix_needs_a_penalty_or_a_sparse_graph,
    test_solves,
    test_units_do_not_matter,
)
from test_inference import test_unlucky_resamples_are_left_out_and_counted
from test_ising import test_rare_and_separable_items_give_finite_estimates
from test_joint import test_classes_of_very_unequal_size
from test_select import (
    test_a_criterion_that_rises_before_it_falls,
    test_a_default_grid_extends_itself_and_a_given_one_says_so,
    test_best_graph_near_the_top_of_the_grid,
    test_unlucky_resamples_are_counted,
)
from test_tables import (
    test_a_label_column_is_named,
    test_gaps_eager_and_traced,
    test_offsets_units_integers_and_booleans,
    test_transposed_data_is_refused_at_once,
)

import jaxggm as gg

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("accelerator")]


@pytest.fixture(params=[np.float32], ids=["float32"])
def dtype(request):
    """An accelerator's usual precision. Its hard fits reach float64 all the same."""
    with jax.enable_x64(request.param is np.float64):
        yield request.param


def test_an_ill_conditioned_refit_is_scored():
    X = dataset("breastcancer.csv.gz").iloc[:, :1000].to_numpy()
    degrees = (np.abs(np.corrcoef(X.T)) > 0.725).sum(0)
    X = X[:, np.argsort(-degrees)[:150]]  # the hard part, which a CPU can sweep in this way
    chosen = gg.select(X, lams=[0.725], prune=False)
    assert chosen.num_failed == 0
    assert np.linalg.cond(chosen.fit.precision * np.outer(X.std(0), X.std(0))) > 3e3
