import inspect
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn import covariance as theirs
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, KFold
from sklearn.utils.estimator_checks import check_estimator
from support import ar, draw, relative_error

import jaxggm as gg
from jaxggm.sklearn import GraphicalLasso, GraphicalLassoCV, graphical_lasso

X = draw(ar(5, 0.6), 80) * [1, 2, 1, 3, 1] + 5
S = np.cov(X.T, bias=True)
TIGHT = {"tol": 1e-9, "enet_tol": 1e-10, "max_iter": 1000}
SLOW_TO_CONVERGE = draw(ar(10, 0.9), 30)


def their_cases():
    """Each test of scikit-learn's own module, with each of its parameter sets."""
    from sklearn.covariance.tests import test_graphical_lasso as module

    for name, test in vars(module).items():
        if not name.startswith("test_"):
            continue
        cases = [{}]
        for mark in getattr(test, "pytestmark", []):
            if mark.name == "parametrize":
                keys, rows = mark.args[0].replace(" ", "").split(","), mark.args[1]
                rows = [dict(zip(keys, row if keys[1:] else [row], strict=True)) for row in rows]
                cases = [case | row for case in cases for row in rows]
        if "global_random_seed" in inspect.signature(test).parameters:
            cases = [case | {"global_random_seed": 42} for case in cases]
        for i, case in enumerate(cases):
            yield pytest.param(module, test, case, id=f"{name}-{i}")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*did not converge after 2 ")  # one asks for max_iter=2
@pytest.mark.parametrize(("module", "test", "arguments"), list(their_cases()))
def test_scikit_learns_own_tests(module, test, arguments, monkeypatch):
    for name in gg.sklearn.__all__:
        monkeypatch.setattr(module, name, getattr(gg.sklearn, name))
    test(**arguments)


@pytest.mark.parametrize("estimator", [GraphicalLasso(), GraphicalLassoCV(cv=3, n_refinements=1)])
def test_estimator_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 30


@pytest.mark.parametrize("name", gg.sklearn.__all__)
def test_same_arguments_as_scikit_learn(name):
    ours, expected = (inspect.signature(getattr(m, name)).parameters for m in (gg.sklearn, theirs))
    assert [(p.name, p.kind) for p in ours.values()] == [
        (p.name, p.kind) for p in expected.values()
    ]


@pytest.mark.parametrize("centered", [False, True])
def test_same_answers_as_scikit_learn(centered):
    ours = GraphicalLasso(0.2, assume_centered=centered).fit(X - 4.5)
    expected = theirs.GraphicalLasso(0.2, assume_centered=centered, **TIGHT).fit(X - 4.5)
    assert vars(ours).keys() - vars(expected).keys() == {"fit_"}
    assert vars(ours).keys() > vars(expected).keys()
    assert relative_error(ours.precision_, expected.precision_) < 1e-6
    assert ours.score(X) == pytest.approx(expected.score(X), rel=1e-6)
    np.testing.assert_allclose(ours.location_, expected.location_)
    np.testing.assert_allclose(ours.costs_, expected.costs_[-1:], atol=1e-5)


def test_the_function_returns_what_is_asked_for():
    model = GraphicalLasso(0.2).fit(X)
    covariance, precision, costs, n = graphical_lasso(S, 0.2, return_costs=True, return_n_iter=True)
    np.testing.assert_allclose([covariance, precision], [model.covariance_, model.precision_])
    np.testing.assert_allclose(costs, model.costs_, atol=1e-9)
    assert n == model.n_iter_ == graphical_lasso(S, 0.2, return_n_iter=True)[2]


@pytest.mark.parametrize("alphas", [4, [0.05, 0.01, 0.2, 0.8]])
def test_same_choice_as_scikit_learn(alphas):
    ours = GraphicalLassoCV(alphas=alphas).fit(X)
    expected = theirs.GraphicalLassoCV(alphas=alphas, **TIGHT).fit(X)
    assert ours.alpha_ == pytest.approx(expected.alpha_)
    assert ours.cv_results_.keys() == expected.cv_results_.keys()
    for key, column in expected.cv_results_.items():
        np.testing.assert_allclose(ours.cv_results_[key], column, rtol=1e-4)


@pytest.mark.parametrize("given", [np.float32, np.float64, np.int64])
def test_the_data_decides_the_dtype(given, dtype):
    data, single = (10 * X).astype(given), given is np.float32
    model = GraphicalLasso(20, tol=None if single else 1e-10).fit(data)
    assert jax.config.jax_enable_x64 == (dtype is np.float64)
    for result in (model.precision_, model.covariance_, model.location_):
        assert type(result) is np.ndarray and result.dtype == (given if single else np.float64)
    expected = theirs.GraphicalLasso(20, tol=1e-12, enet_tol=1e-13).fit(data.astype(float))
    assert relative_error(model.precision_, expected.precision_) < (1e-4 if single else 1e-9)


@pytest.mark.filterwarnings("error")
def test_a_float64_fit_is_usable_with_float64_off():
    table = pd.DataFrame(X, columns=list("abcde"))
    model = GraphicalLasso(0.5).fit(table)
    fit = pickle.loads(pickle.dumps(model)).fit_
    assert isinstance(fit, gg.Fit) and fit.converged and repr(fit)
    assert 0 < len(gg.edges(fit)) == fit.num_edges < 10
    assert float(gg.log_likelihood(fit, S, 1)) == pytest.approx(model.score(table), rel=1e-4)
    assert relative_error(gg.glasso(S, 0.5, init=fit).precision, model.precision_) < 1e-4


@pytest.mark.parametrize("estimator", [GraphicalLasso(0.2), GraphicalLassoCV(alphas=[0.2])])
def test_column_names_reach_the_solver(estimator, monkeypatch):
    seen, glasso = [], gg.glasso
    monkeypatch.setattr(gg, "glasso", lambda S, *a, **k: seen.append(S) or glasso(S, *a, **k))
    estimator.fit(pd.DataFrame(X, columns=list("abcde")))
    assert list(seen[0].index) == list(seen[0]) == list(estimator.feature_names_in_)


def test_max_iter_warns_and_returns():
    with pytest.warns(ConvergenceWarning, match="after 2 iterations.*max_iter") as caught:
        model = GraphicalLasso(max_iter=2).fit(SLOW_TO_CONVERGE)
    assert caught[0].filename == __file__
    assert model.n_iter_ == 2 and not model.fit_.converged
    assert np.isfinite([model.precision_, model.covariance_]).all()


def test_cross_validation_warns_and_scores_unfinished_fits():
    with pytest.warns(ConvergenceWarning) as caught:
        hurried = GraphicalLassoCV(max_iter=5).fit(SLOW_TO_CONVERGE)
    assert "of 16 alphas" in str(caught[0].message)
    assert hurried.alpha_ == pytest.approx(GraphicalLassoCV().fit(SLOW_TO_CONVERGE).alpha_, rel=0.5)


@pytest.mark.parametrize("given", [np.float32, np.float64])
def test_singular_data_in_mixed_units(given):
    data = (draw(ar(10, 0.8), 6) * np.logspace(-2, 2, 10)).astype(given)
    model = GraphicalLasso(0.01).fit(data)
    assert model.fit_.converged and model.fit_.num_edges > 0


@pytest.mark.parametrize("kind", [FloatingPointError, np.linalg.LinAlgError, gg.ConvergenceError])
@pytest.mark.parametrize(("entry", "alpha"), [(2.0, 0.1), (1.0, 0.0)])
def test_no_solution_is_an_error(kind, entry, alpha):
    with pytest.raises(kind, match="Raise alpha"):
        graphical_lasso([[1, entry], [entry, 1]], alpha)


def test_the_ends_of_scikit_learns_ranges():
    model = GraphicalLasso(np.inf, tol=np.inf, max_iter=0).fit(X)
    np.testing.assert_allclose(model.precision_, np.diag(1 / X.var(0)))
    assert np.isfinite(model.costs_).all()
    assert GraphicalLassoCV(alphas=[np.inf, 0.1]).fit(X).alpha_ == 0.1
    orthogonal = np.tile([[1, 1], [1, -1], [-1, 1], [-1, -1]], (5, 1))
    np.testing.assert_allclose(GraphicalLassoCV().fit(orthogonal).precision_, np.eye(2))


@pytest.mark.parametrize(
    "estimator",
    [
        GraphicalLasso(alpha=-1),
        GraphicalLasso(mode="newton"),
        GraphicalLasso(covariance="given"),
        GraphicalLasso(tol=0),
        GraphicalLasso(max_iter=1.5),
        GraphicalLassoCV(n_refinements=0),
        GraphicalLassoCV(alphas=0),
        GraphicalLassoCV(alphas=[]),
        GraphicalLassoCV(alphas=[np.nan]),
        GraphicalLassoCV(cv="five"),
    ],
    ids=repr,
)
def test_a_bad_parameter_is_named(estimator):
    with pytest.raises(ValueError, match=repr(estimator).split("(")[1].split("=")[0]):
        estimator.fit(X)


def test_masked_entries_are_refused():
    model, masked = GraphicalLasso(0.2).fit(X), np.ma.masked_greater(X, 9)
    for call in (model.score, model.mahalanobis, model.fit, GraphicalLassoCV().fit):
        with pytest.raises(ValueError, match="masked"):
            call(masked)
    with pytest.raises(ValueError, match="masked"):
        graphical_lasso(np.ma.masked_greater(S, 2), 0.2)


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_the_splitter(routing):
    groups = np.arange(len(X)) % 3
    expected = GraphicalLassoCV(cv=list(GroupKFold(3).split(X, groups=groups))).fit(X)
    with config_context(enable_metadata_routing=routing):
        model = GraphicalLassoCV(cv=GroupKFold(3)).fit(X, groups=groups)
        generated = GraphicalLassoCV(cv=GroupKFold(3).split(X, groups=groups)).fit(X)
    np.testing.assert_equal(model.cv_results_, expected.cv_results_)
    np.testing.assert_equal(generated.cv_results_, expected.cv_results_)


def test_routing_refuses_what_nobody_asked_for():
    with config_context(enable_metadata_routing=True), pytest.raises(TypeError, match="groups"):
        GraphicalLassoCV(cv=KFold(3)).fit(X, groups=np.arange(len(X)))
