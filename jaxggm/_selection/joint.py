"""Choosing both strengths of the joint graphical lasso."""

from functools import partial
from typing import Any

import numpy as np
from jax import Array

from jaxggm._estimators.estimators import PenalizedEstimator
from jaxggm._execution.options import Options
from jaxggm._inputs.classes import split_classes
from jaxggm._inputs.frames import TableLike
from jaxggm._inputs.matrices import Matrix, read_grid
from jaxggm._inputs.penalties import joint_penalty, read_problem
from jaxggm._inputs.problems import require_valid
from jaxggm._inputs.sample import table_sample
from jaxggm._inputs.serial import resolve_serial
from jaxggm._inputs.types import MatrixLike
from jaxggm._runtime.device import run_on_input_device
from jaxggm._selection.criteria import INFORMATION_CRITERIA, read_criterion
from jaxggm._selection.gaussian import SelectionProblem, choose_model
from jaxggm._selection.result import Selection
from jaxggm._selection.stacked_samples import stack_samples

# In standard errors of a correlation, 1 / sqrt(n): from separate fits to nearly pooled ones.
DEFAULT_LAM2S = np.array([0, 0.125, 0.25, 0.5, 1, 2, 4, 8])


@run_on_input_device
def select_joint(
    X: TableLike,
    labels: Any,
    *,
    penalty: str = "fused",
    criterion: str = "ebic",
    gamma: float = 0.5,
    refit: bool | None = None,
    prune: bool | None = None,
    lam1s: Any = None,
    lam2s: MatrixLike | None = None,
    class_weights: MatrixLike | None = None,
    correlation: str = "pearson",
    missing: str = "raise",
    serial: bool | None = None,
    effective_n: bool = True,
    key: Array | None = None,
    folds: Any = 5,
    progress: bool = False,
) -> Selection:
    """Fit `joint_glasso` to the classes of a table, and choose both of its strengths.

    Columns are standardised by their pooled within-class deviation, so fused values stay equal in
    the data's units; under the group penalty, by each class's own. A refit keeps the zeros and the
    tied edges of its penalised fit. "aic", "bic" and "ebic" sum over the classes, each with its own
    n, and count a tied value once; "cv" splits every class into `folds` folds. `scores` has the
    axes (lam1, lam2), and `lams` a last axis for the pair.

    Args:
        X: Data of shape (n, p).
        labels: The class of each row, or the name of the column of X that holds it.
        lam1s: By default, the search finds its own range.
        class_weights: By default, each class's rows over the mean.
        lam2s: By default, eight values from 0 to `8 / sqrt(n)`, for the mean class size n.

    Other arguments are those of `select` and `joint_glasso`.

    >>> X = np.random.default_rng(0).standard_normal((400, 4)).cumsum(1)
    >>> select_joint(X, np.arange(400) % 2).fit.precision.shape
    (2, 4, 4)
    """
    rule = read_criterion(criterion, gamma, (*INFORMATION_CRITERIA, "cv"), key=key, folds=folds)
    classes, tables = split_classes(X, labels, missing, ordinal=correlation != "pearson")
    is_series = resolve_serial(serial, tables)
    read = partial(
        table_sample, method=correlation, missing=missing, serial=is_series, effective_n=effective_n
    )
    pool = stack_samples([read(table).independent() for table in tables], penalty)
    S = pool.S
    n = pool.evidence.n
    matrix = Matrix(pool.S, tables[0].names, classes)
    weights = n / n.mean() if class_weights is None else class_weights
    unit = read_problem(matrix, joint_penalty(penalty, pool.penalty_weights, 1.0), weights)
    require_valid(unit, matrix.names)
    errors = DEFAULT_LAM2S * (pool.least / n.mean()) ** 0.5
    lam2s = read_grid(errors if lam2s is None else lam2s, "lam2s", S).astype(n.dtype)
    estimator = PenalizedEstimator(unit, Options().make_criteria(S), stacked=True)
    weighting = "by their rows" if class_weights is None else "by class_weights"
    settings = (("penalty", f"{penalty}, with classes weighted {weighting}"),)
    problem = SelectionProblem(
        pool, estimator, unit.penalty.lam1[None] / unit.w, lam2s, classes, settings
    )
    lam1s = None if lam1s is None else read_grid(lam1s, "lam1s", S)
    return choose_model(
        problem, rule, lam1s, not rule.resamples if refit is None else refit, prune, progress
    )
