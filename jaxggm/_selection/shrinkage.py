"""Shrinking a refit against the winner's curse.

In a short, wide table only the edges that came out too strong can pay their price, so their
maximum-likelihood values predict worse than no edges at all. Each partial correlation is pulled in
by about a standard error and a half at 40 rows, by more below, and by nothing from 100.
"""

from typing import Any

from jax import Array

from jaxggm._estimators.glasso import make_l1_problem
from jaxggm._execution.executor import solve_problem
from jaxggm._execution.options import Options
from jaxggm._execution.traced_fit import make_warm_start
from jaxggm._inputs.sample import Sample
from jaxggm._linalg.products import diagonal, outer
from jaxggm._results.fit import Fit
from jaxggm._runtime.compiling import jit_or_numpy
from jaxggm._runtime.tracing import (
    choose_array_namespace,
    get_array_namespace,
    get_working_dtype,
    run_if,
    select_tree,
)
from jaxggm._selection.candidates import get_refit_solvers
from jaxggm.penalties import L1

ENOUGH_ROWS = 100
# The largest share of a partial correlation to take away, so that the edge stays.
MAX_SHRINKAGE_FRACTION = 0.5


def shrink_refit(fit: Fit, sample: Sample) -> tuple[Fit, Any]:
    """A refit of the sample's correlations with the same graph, and the amount of shrinkage."""
    table = sample.table
    dtype = get_working_dtype(sample.R)
    # The shape says that most traced tables need none, which spares them a solver's compile.
    n = sample.n if table is None or sample.spec.missing == "complete" else len(table.values)
    is_required = sample.evidence.small & (n < min(len(sample.R), ENOUGH_ROWS))
    amount = choose_array_namespace(n).asarray(is_required * (ENOUGH_ROWS / n - 1) / n**0.5, dtype)

    def again() -> Fit:
        problem = make_l1_problem(sample.R, L1(_compute_strengths(fit, amount)))
        start = make_warm_start(fit, fit.converged)
        criteria = Options().make_criteria(sample.R)
        new = solve_problem(problem, start, criteria, get_refit_solvers(len(sample.R)))
        return select_tree(fit.converged & (new.num_edges == fit.num_edges), new, fit)

    return run_if(is_required, again, fit), amount


@jit_or_numpy
def _compute_strengths(fit: Fit, amount: Array) -> Array:
    xp = get_array_namespace(fit.precision)
    shrinkage = xp.minimum(amount, MAX_SHRINKAGE_FRACTION * xp.abs(fit.weights)) / outer(
        xp.sqrt(diagonal(fit.precision))
    )
    return xp.where(fit.adjacency, shrinkage, xp.inf)
