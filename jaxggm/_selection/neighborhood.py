"""`neighborhood`: from a table to a graph, by one penalised regression for each variable."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxggm._estimators.nodewise import Regressions, fit_at
from jaxggm._estimators.paths import argsort_descending
from jaxggm._execution.options import Options
from jaxggm._execution.retry import retry_in_float64
from jaxggm._inputs.columns import Columns, read_columns
from jaxggm._inputs.dependence import correlate_complete_rows, validate_independence
from jaxggm._inputs.design import make_design
from jaxggm._inputs.evidence import Evidence
from jaxggm._inputs.frames import TableLike
from jaxggm._inputs.labels import column_label
from jaxggm._inputs.matrices import read_grid, read_square
from jaxggm._inputs.moments import has_gaps, rescaled
from jaxggm._inputs.problems import Violation, raise_first_violation
from jaxggm._inputs.serial import resolve_serial
from jaxggm._inputs.types import MatrixLike
from jaxggm._nodewise.design import make_objectives, restrict_to_observed_neighbors
from jaxggm._nodewise.newton import Coefficients
from jaxggm._results.base import Names
from jaxggm._results.data_spec import DataSpec
from jaxggm._results.failures import FailureContext, make_failure_error
from jaxggm._results.nodewise import NeighborhoodFit
from jaxggm._runtime.arguments import require_choice
from jaxggm._runtime.control_flow import scan
from jaxggm._runtime.device import require_memory, run_on_input_device
from jaxggm._runtime.tracing import (
    Numbers,
    choose_array_namespace,
    disable_nan_checks,
    is_concretely_true,
    run_if,
    set_at_index,
    to_device,
    to_host,
)
from jaxggm._selection.criteria import read_criterion
from jaxggm._selection.nodewise import Neighborhoods, choose_lams
from jaxggm._selection.nodewise_evidence import measure_design_evidence
from jaxggm._selection.splits import draw_rows
from jaxggm._solvers.certificate import Status, StoppingCriteria

# Coefficients are off by the error over the curvature, which is often a tenth or less.
DEFAULT_TOL = {"float32": 3e-6, "float64": 1e-9}
MAX_STEPS = 100  # a warm start takes two or three, and a cold one on separable data about twenty
MATRICES_HELD = 8  # (m, m) arrays alive while one point is solved
TABLES_HELD = 12  # (m, n) arrays alive while the design is made, partly in float64
MATRICES_PER_POINT = 2  # its coefficients and weights


@run_on_input_device
def neighborhood(
    X: TableLike,
    lam: Any = None,
    *,
    rule: str = "and",
    kinds: Any = None,
    criterion: str = "ebic",
    missing: str = "raise",
    serial: bool | None = None,
    effective_n: bool = True,
    lams: MatrixLike | None = None,
    gamma: float = 0.5,
    standardize: bool | None = None,
    key: Array | None = None,
    folds: Any = 5,
    subsamples: int = 20,
    tol: float | None = None,
    max_steps: int | None = None,
    strict: bool = True,
    progress: bool = False,
) -> NeighborhoodFit:
    """Regress each column of X on all the others, and join the selected predictors into a graph.

    Each regression has a free intercept and minimises `RSS / 2n + lam |b|_1` if its column is
    continuous, and otherwise the mean negative log-likelihood (logistic, multinomial or Poisson)
    plus `lam |b|_1`. X may be traced unless it has a categorical column.

    Args:
        X: An (n, p) table.
        lam: A number for one fit, a vector for a path, or None to choose it. A (p, p) matrix
            gives one fit, with row j for the regression of variable j; `inf` forces a zero.
        rule: An edge needs both of its regressions ("and"), or either ("or").
        kinds: "continuous", "binary", "categorical" or "count": one for all columns, a list, or a
            dict for some. By dtype, numbers are continuous, booleans binary and labels categorical.
        criterion: That of `select`. "stars" chooses one lam for the graph, and the others one for
            each variable.
        missing: "raise", "complete" (drop rows with gaps) or "pairwise". With "pairwise", a
            continuous response uses pairwise moments, and any other uses the rows where it is
            observed, with the predictors' gaps at their means.
        lams: The grid to choose from; by default it runs down from each variable's empty fit.
        gamma: The extra price of an edge in EBIC.
        standardize: Penalise the coefficients of standardised columns, so that units do not
            matter. The default is yes when lam is chosen, and no when it is given.
        serial: As in `select`, like `effective_n`, `key`, `folds` and `subsamples`.
        tol: The largest allowed violation of the optimality conditions, after standardising.
        max_steps: The most Newton steps for one regression at one lam.
        strict: If False, a fit that fails returns its last iterate, and neither raises nor is NaN.
        progress: Show a progress bar.

    >>> walk = np.random.default_rng(0).standard_normal((500, 3)).cumsum(1)
    >>> neighborhood(walk).adjacency.astype(int).tolist()
    [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    """
    require_choice("rule", rule, ("and", "or"))
    choosing = read_criterion(criterion, gamma, key=key, folds=folds, subsamples=subsamples)
    if lam is not None and lams is not None:
        raise ValueError("Give lam to fit at it, or lams to choose among them, but not both.")
    columns = read_columns(X, kinds, missing)
    options = Options(None, tol, max_steps, strict)
    standardize = lam is None if standardize is None else bool(standardize)
    pairs = _read_pairs(lam, columns) if np.ndim(lam) == 2 else None
    lam = lam if pairs is None else 1.0
    prepare = partial(
        _prepare_model, pairs=pairs, missing=missing, standardize=standardize, rule=rule
    )
    table = columns.table
    single = np.ndim(lam) == 0
    choice = None
    spec = DataSpec(kinds=columns.kinds, levels=columns.levels, missing=missing)
    settings = {"rule": f"{rule}, on {'standardised' if standardize else 'unscaled'} columns"}
    if lam is None:
        choosing = choosing._replace(serial=resolve_serial(serial, [table]))
        settings |= choosing.describe_resamples() | ({} if lams is None else {"grid": "as given"})
        rows = draw_rows(choosing, [table], missing)[0] if choosing.resamples else None
        grid = None if lams is None else read_grid(lams, "lams", table.values)
        model = prepare(columns, options, points=0 if rows is None else len(rows.train))
        model, evidence = _measure_evidence(model, columns, choosing.serial, missing)
        model = replace(model, evidence=evidence if effective_n and rows is None else None)
        inflation = None if model.evidence is None else model.evidence.max_inflation
        spec = replace(
            spec, effective_n=bool(effective_n), serial=choosing.serial, max_inflation=inflation
        )
        lam, choice = choose_lams(model, choosing, rows, grid, progress)
        design = model.regressions.design
        if effective_n and design.has_gaps and not design.continuous.all():
            model, has_changed = _restrict_to_observed_neighbors(model, lam)
            choose_again = partial(choose_lams, model, choosing, rows, grid, progress)
            lam, choice = run_if(has_changed, choose_again, (lam, choice))
        points = lam[None]
    else:
        points = read_grid([lam] if single else lam, "lam", table.values)
        model = prepare(columns, options, points=len(points))

    def fit_in_float64(criteria: StoppingCriteria) -> tuple[NeighborhoodFit, Coefficients]:
        columns64 = columns._replace(table=table._replace(values=np.asarray(table.values, float)))
        options64 = options._replace(tol=float(criteria.tol))
        fitted = model.regressions.design.fitted
        model64 = prepare(columns64, options64, points=len(points), fitted=fitted)
        return _fit_path(model64, points, strict, False)

    criteria = model.regressions.criteria
    output = _fit_path(model, points, strict, progress and not single)
    fits, last = retry_in_float64(output, criteria, table.dtype, fit_in_float64)
    if single and strict and is_concretely_true(last.status > Status.AT_FLOOR):
        raise _make_regression_error(last, criteria, table.names)
    fit = fits[0] if single else fits
    fit = to_device(fit if pairs is None else replace(fit, lam=pairs))
    return replace(
        fit,
        choice=choice,
        kinds=columns.kinds,
        terms=columns.terms,
        names=table.names,
        data_spec=to_device(spec),
        settings=tuple(settings.items()),
    )


def _read_pairs(lam: Any, columns: Columns) -> Any:
    lam = to_host(read_square(lam, "lam", columns.table.names))
    p = len(columns.kinds)
    if lam.shape != (p, p):
        raise ValueError(f"A matrix lam must have shape {(p, p)}, not {lam.shape}.")
    raise_first_violation([Violation("lam", ~(lam >= 0), lam, "not be NaN or negative")])
    return lam


def _prepare_model(
    columns: Columns,
    options: Options,
    *,
    points: int,
    missing: str,
    standardize: bool,
    rule: str,
    pairs: Any,
    fitted: Any = None,
) -> Neighborhoods:
    """The model of all rows, with room for the coefficients of so many points."""
    _validate_memory(columns, points)
    design = make_design(columns, missing)
    design = design if fitted is None else replace(design, fitted=fitted)
    if pairs is not None:
        strengths = pairs[:, np.r_[0, design.owner]].astype(design.Z.dtype)
        design = replace(design, strengths=to_device(set_at_index(strengths, np.s_[:, 0], 0)))
    used = np.ones(design.Z.shape[1], bool)
    criteria = options.make_criteria(design.Z, DEFAULT_TOL, MAX_STEPS)
    regressions = Regressions(design, make_objectives(design, used, standardize), criteria)
    scale = to_host(design.scale)[design.first]
    units = choose_array_namespace(scale).where(design.continuous & (not standardize), scale, 1)
    return Neighborhoods(regressions, standardize, used, units, 1 / units, None, None, rule)


def _measure_evidence(
    model: Neighborhoods, columns: Columns, serial: bool | Array, missing: str
) -> tuple[Neighborhoods, Evidence]:
    """Measure the evidence, and refuse dependent continuous columns, or mark them under a trace."""
    design, objectives, criteria = model.regressions
    indices = np.flatnonzero(design.continuous)
    table = columns.table._replace(values=columns.table.values[:, indices])
    with disable_nan_checks():
        evidence = measure_design_evidence(design, objectives, None if serial is False else serial)
        # Only a continuous response uses pairwise moments, and so has their noise.
        evidence = evidence if len(indices) else replace(evidence, noise=None)
        if not 2 < len(indices) < len(table.values):
            return model, evidence
        has_missing = has_gaps(table, missing)
        R, n = correlate_complete_rows(rescaled(table)[0], has_missing)
    n = evidence.count_independent_rows(n, serial)
    is_dependent = validate_independence(R, n, table.values, table.names, indices)
    factors = run_if(is_dependent, lambda: objectives.factors + np.nan, objectives.factors)
    objectives = objectives._replace(factors=factors)
    return replace(model, regressions=Regressions(design, objectives, criteria)), evidence


def _restrict_to_observed_neighbors(model: Neighborhoods, lam: Any) -> tuple[Neighborhoods, Array]:
    """Return the model without rows that miss a neighbour at `lam`, and whether any row went."""
    design, _, criteria = model.regressions
    first = _fit_path(replace(model, rule="or"), lam[None], False, False)[0]
    restricted = restrict_to_observed_neighbors(design, first.weights[0] != 0)
    objectives = make_objectives(restricted, model.used, model.standardize)
    model = replace(model, regressions=Regressions(restricted, objectives, criteria))
    return model, (restricted.fitted != design.fitted).any()


def _fit_path(
    model: Neighborhoods, lams: Numbers, strict: bool, progress: bool
) -> tuple[NeighborhoodFit, Coefficients]:
    """The path through `lams`, and the regressions at its end."""
    step = Partial(partial(fit_at, model.rule), model.regressions, model.units, strict)
    order = argsort_descending(lams.reshape(len(lams), -1)[:, 0])
    state, fits = scan(step, model.regressions.init_state(), lams, order, progress=progress)
    return fits, state.last


def _validate_memory(columns: Columns, points: int) -> None:
    m = sum(columns.widths)
    n = len(columns.table.values)
    entries = (MATRICES_HELD + MATRICES_PER_POINT * points) * m**2 + TABLES_HELD * m * n
    require_memory(
        entries * columns.table.dtype.itemsize,
        f"Regressing {m:,} columns of {n:,} rows on each other",
        "Check that rows are observations, or keep fewer variables, levels or values of lam.",
    )


def _make_regression_error(
    point: Coefficients, criteria: StoppingCriteria, names: Names
) -> Exception:
    worst = int(np.argmax(point.status))
    label = column_label(worst, names)
    context = FailureContext(
        suggestion="raise lam",
        subject=f"The regression of {label}",
        causes={
            Status.NO_SOLUTION: f"{label} has no solution at lam = 0, since other columns predict "
            "some of its rows perfectly, so that its coefficients grow without bound.",
            Status.INVALID_INPUT: "X and lam must be finite where they are used.",
        },
    )
    status = point.status[worst]
    error = point.error[worst]
    steps = point.steps[worst]
    return make_failure_error(int(status), float(error), int(steps), criteria, context)
