"""scikit-learn's graphical lasso function and estimators, on this library's solver.

They keep scikit-learn's arguments, attributes, warnings and conventions: the data is not
standardised, `alpha` is `lam`, and results are NumPy arrays in the dtype of the data. `tol` is the
relative error to certify, not a duality gap. `mode`, `enet_tol`, `eps` and `n_jobs` are checked
and unused.

>>> X = np.random.default_rng(0).standard_normal((200, 3)).cumsum(1)
>>> GraphicalLasso(alpha=0.1).fit(X).precision_.shape
(3, 3)
"""

import warnings
from dataclasses import replace
from importlib.util import find_spec
from numbers import Real
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn import covariance as theirs
from sklearn import get_config
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils import check_scalar
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import validate_data

import jaxggm as gg

__all__ = ["GraphicalLasso", "GraphicalLassoCV", "graphical_lasso"]

REFINEMENT_RATIO = 0.01  # a grid with no lower end runs down to this share of its upper end
SAME_ALPHA = 1e-6  # relative; a refined grid of odd length meets its centre again, up to rounding

Folds = list[tuple[np.ndarray, np.ndarray]]


class _NoEstimateError(gg.ConvergenceError, FloatingPointError, np.linalg.LinAlgError):
    """Caught by handlers written for this library, and by those written for scikit-learn."""


def _constraints(estimator: Any) -> dict[str, list[Any]]:
    """scikit-learn's rules for an estimator's parameters, with our defaults of None allowed."""
    rules = estimator._parameter_constraints
    return rules | {name: [*rules[name], None] for name in ("tol", "max_iter", "eps")}


def _unmasked(X: Any) -> Any:
    """X, unless it has masked entries, which scikit-learn's reader would take for data."""
    if np.ma.is_masked(X):
        raise ValueError("The input has masked entries. Drop their rows, or fill them in.")
    return X


def _mean_log_likelihood(precision: np.ndarray, S: Any) -> float:
    """The log-likelihood of a row: -inf for an unfinished iterate that is not yet definite."""
    try:
        value = float(gg.log_likelihood(precision, S, 1))
    except ValueError:
        return -np.inf
    return value if np.isfinite(value) else -np.inf


def _cost_and_gap(T: np.ndarray, S: np.ndarray, alpha: float) -> tuple[float, float]:
    """The objective plus scikit-learn's constant `2 p log 2 pi`, and `tr(S T) + penalty - p`."""
    size = float(np.abs(T - np.diag(np.diag(T))).sum())
    penalty = alpha * size if size else 0.0  # alpha may be infinite
    cost = penalty - 2 * _mean_log_likelihood(T, S) + len(S) * float(np.log(2 * np.pi))
    return cost, float(np.vdot(S, T)) + penalty - len(S)


def _start_at_inverse(S: Any) -> gg.Fit | None:
    """The closed form for alpha = 0, as a start for the solver to certify. None if S has none."""
    diagonal, W = gg.glasso(S, np.inf), np.asarray(S)
    try:
        root = np.linalg.inv(np.linalg.cholesky(W))
    except np.linalg.LinAlgError:
        return None
    return replace(diagonal, precision=jnp.asarray(root.T @ root), covariance=jnp.asarray(W))


def _block_covariance(fit: gg.Fit) -> np.ndarray:
    """The fit's covariance, with exact zeros for rounding errors between unconnected variables."""
    _, component = connected_components(np.asarray(fit.precision) != 0)
    return np.where(np.equal.outer(component, component), fit.covariance, 0)


class _Estimator(theirs.EmpiricalCovariance):
    """Reading the data and making the final fit, which both estimators do alike."""

    tol: float | None
    max_iter: int | None

    def _read(self, X: Any) -> np.ndarray:
        self._validate_params()
        return validate_data(
            self,
            _unmasked(X),
            ensure_min_features=2,
            ensure_min_samples=2,
            dtype=[np.float64, np.float32],
        )

    def _labelled(self, S: Any, table: Any) -> Any:
        """S on the host, with the table's column names if it has any."""
        S = np.asarray(S)
        names = table.columns if hasattr(table, "iloc") else vars(self).get("feature_names_in_")
        if names is None or S.shape[0] != S.shape[1] or not find_spec("pandas"):
            return S
        import pandas as pd

        return pd.DataFrame(S, names, names)

    def _options(self) -> dict[str, Any]:
        """The solver's arguments. scikit-learn allows `tol=inf` and `max_iter=0`; it does not."""
        return {
            "tol": None if self.tol is None else min(self.tol, 1.0),
            "max_steps": None if self.max_iter is None else max(self.max_iter, 1),
            "strict": False,
        }

    def _solve(self, S: Any, alpha: float) -> None:
        start = _start_at_inverse(S) if alpha == 0 else None
        # On the host, a float64 fit stays usable once JAX's float64 is off again.
        fit = jax.device_get(gg.glasso(S, alpha, init=start, **self._options()))
        if fit.status == gg.Status.NO_SOLUTION or not np.isfinite(fit.precision).all():
            raise _NoEstimateError(
                f"The covariance is too far from positive definite for alpha={alpha:.3g}. "
                "Raise alpha."
            )
        self.fit_, self.n_iter_ = fit, max(int(fit.steps), 1)
        self.covariance_, self.precision_ = _block_covariance(fit), np.array(fit.precision)
        self.costs_ = [_cost_and_gap(self.precision_, np.asarray(S), alpha)]
        if self.verbose:
            print(f"[graphical_lasso] alpha={alpha:.3g}: {fit}")
        if not fit.converged:
            warnings.warn(
                f"graphical_lasso: did not converge after {self.n_iter_} iterations: the bound on "
                f"the relative error is {float(fit.error):.1e}. {self._advice()}",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _advice(self) -> str:
        given = [name for name in ("max_iter", "tol") if getattr(self, name) is not None]
        unset = "".join(f"set {name}=None, " for name in given)
        return f"To converge, {unset}{'or ' if given else ''}use a larger alpha."

    def score(self, X_test: Any, y: Any = None) -> float:
        """The mean log-likelihood of the rows."""
        return super().score(_unmasked(X_test), y)

    def mahalanobis(self, X: Any) -> np.ndarray:
        """The squared Mahalanobis distance of each row from `location_`."""
        return super().mahalanobis(_unmasked(X))


class GraphicalLasso(_Estimator, theirs.GraphicalLasso):
    """`jaxggm.glasso` as an estimator. `fit_` is the `Fit`; `tol` bounds its relative error.

    A fit that is not certified gives a `ConvergenceWarning` and keeps its best iterate. `costs_`
    holds one pair (objective, duality gap), for that iterate: the solver keeps no history.
    """

    _parameter_constraints = _constraints(theirs.GraphicalLasso)

    def __init__(
        self,
        alpha: float = 0.01,
        *,
        mode: str = "cd",
        covariance: str | None = None,
        tol: float | None = None,
        enet_tol: float = 1e-4,
        max_iter: int | None = None,
        verbose: bool = False,
        eps: float | None = None,
        assume_centered: bool = False,
    ) -> None:
        super().__init__(assume_centered=assume_centered)
        self.alpha, self.covariance, self.tol, self.max_iter = alpha, covariance, tol, max_iter
        self.mode, self.enet_tol, self.verbose, self.eps = mode, enet_tol, verbose, eps

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to data, or to a covariance matrix if `covariance="precomputed"`."""
        table, X = X, self._read(X)
        given = self.covariance == "precomputed"
        self.location_ = np.zeros_like(X[0]) if given or self.assume_centered else X.mean(0)
        with jax.enable_x64(X.dtype == np.float64):
            S = X if given else gg.covariance(X, center=not self.assume_centered)
            self._solve(self._labelled(S, table), self.alpha)
        return self


class GraphicalLassoCV(_Estimator, theirs.GraphicalLassoCV):
    """`GraphicalLasso` with the `alpha_` that has the best mean held-out log-likelihood.

    `alphas` is a grid, or the number of points in each of `n_refinements` ever narrower grids.
    `cv` is anything that scikit-learn's `check_cv` takes. A fold with a constant column is unused.
    `cv_results_` ends with alpha = 0, the unpenalised estimate, which is never chosen.
    """

    _parameter_constraints = _constraints(theirs.GraphicalLassoCV)

    def __init__(
        self,
        *,
        alphas: Any = 4,
        n_refinements: int = 4,
        cv: Any = None,
        tol: float | None = None,
        enet_tol: float = 1e-4,
        max_iter: int | None = None,
        mode: str = "cd",
        n_jobs: int | None = None,
        verbose: bool = False,
        eps: float | None = None,
        assume_centered: bool = False,
    ) -> None:
        super().__init__(assume_centered=assume_centered)
        self.alphas, self.n_refinements, self.cv = alphas, n_refinements, cv
        self.tol, self.max_iter, self.verbose = tol, max_iter, verbose
        self.mode, self.enet_tol, self.n_jobs, self.eps = mode, enet_tol, n_jobs, eps

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Choose `alpha_` and fit to all of X. `params`, such as `groups`, go to the splitter."""
        table, X = X, self._read(X)
        self.location_ = np.zeros_like(X[0]) if self.assume_centered else X.mean(0)
        with jax.enable_x64(X.dtype == np.float64):
            S = self._labelled(gg.covariance(X, center=not self.assume_centered), table)
            grid, folds = self._first_grid(S), self._folds(X, y, params)
            alphas, scores = self._search(X, folds, grid)
            self.alpha_ = _best_alpha(alphas, scores)
            self._solve(S, self.alpha_)
        plain = [theirs.EmpiricalCovariance().fit(X[train]).score(X[test]) for train, test in folds]
        order = np.argsort(-alphas)
        self.cv_results_ = _results(np.append(alphas[order], 0), np.vstack([scores[order], plain]))
        return self

    def _first_grid(self, S: Any) -> np.ndarray:
        if np.size(self.alphas) == 0 or (np.ndim(self.alphas) == 0 and self.alphas == 0):
            raise ValueError("alphas must give at least one alpha.")
        if np.ndim(self.alphas) == 0:
            return np.asarray(gg.lambda_grid(S, self.alphas, min_ratio=REFINEMENT_RATIO), float)
        for alpha in self.alphas:
            check_scalar(alpha, "alpha", Real, min_val=0, include_boundaries="neither")
            if np.isnan(alpha):
                raise ValueError("alphas must not hold NaN.")
        return np.asarray(self.alphas, float)

    def _folds(self, X: np.ndarray, y: Any, params: dict[str, Any]) -> Folds:
        splitter = check_cv(self.cv)
        if get_config()["enable_metadata_routing"]:
            params = process_routing(self, "fit", **params)["splitter"]["split"]
        splits = splitter.split(X, y, **params)
        folds = [(train, test) for train, test in splits if np.ptp(X[train], axis=0).all()]
        if not folds:
            raise ValueError(
                "Every fold has a constant column. Drop columns that are nearly constant."
            )
        return folds

    def _search(
        self, X: np.ndarray, folds: Folds, grid: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Every alpha tried, and its score on each fold."""
        alphas, (scores, converged) = grid, self._score_grid(X, folds, grid)
        # The grid is all zeros if no two columns covary, and then there is nothing to refine.
        for _ in range(self.n_refinements - 1 if np.ndim(self.alphas) == 0 and grid.all() else 0):
            grid = _grid_around(_best_alpha(alphas, scores), alphas, len(grid))
            new_scores, new_converged = self._score_grid(X, folds, grid)
            alphas, scores = np.append(alphas, grid), np.vstack([scores, new_scores])
            converged = np.append(converged, new_converged)
        if not converged.all():
            warnings.warn(
                f"GraphicalLassoCV: {np.sum(~converged)} of {len(alphas)} alphas, the largest "
                f"being {alphas[~converged].max():.3g}, did not converge on every fold, so alpha_ "
                f"may not be the best. {self._advice()}",
                ConvergenceWarning,
                stacklevel=3,
            )
        return alphas, scores

    def _score_grid(
        self, X: np.ndarray, folds: Folds, grid: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Scores of shape (alphas, folds), and whether each alpha converged on every fold."""
        scores, converged = [], []
        for train, test in folds:
            # As in scikit-learn, each part is centred by its own mean, whatever `assume_centered`.
            S, centred = gg.covariance(X[train]), X[test] - X[test].mean(0)
            held_out = centred.T @ centred / len(centred)
            # Any alpha from the largest variance up leaves no edge, and a path takes no inf.
            lams = np.minimum(grid, np.max(np.asarray(S)))
            path = gg.glasso_path(S, lams, progress=bool(self.verbose), **self._options())
            scores.append([_mean_log_likelihood(T, held_out) for T in np.asarray(path.precision)])
            converged.append(np.asarray(path.converged))
        return np.transpose(scores), np.all(converged, axis=0)


def _best_alpha(alphas: np.ndarray, scores: np.ndarray) -> float:
    """The alpha with the best mean score; the smallest of those that tie, as in scikit-learn."""
    means = scores.mean(1)
    return float(alphas[means == means.max()].min())


def _grid_around(best: float, tried: np.ndarray, num: int) -> np.ndarray:
    """`num` log-spaced alphas strictly between the neighbours of the best one."""
    high = min(tried[tried > best * (1 + SAME_ALPHA)], default=best)
    low = max(tried[tried < best * (1 - SAME_ALPHA)], default=REFINEMENT_RATIO * best)
    return np.geomspace(high, low, num + 2)[1:-1]


def _results(alphas: np.ndarray, scores: np.ndarray) -> dict[str, np.ndarray]:
    with np.errstate(invalid="ignore"):  # a score may be -inf
        return {
            "alphas": alphas,
            **{f"split{k}_test_score": column for k, column in enumerate(scores.T)},
            "mean_test_score": scores.mean(1),
            "std_test_score": scores.std(1),
        }


def graphical_lasso(
    emp_cov: Any,
    alpha: float,
    *,
    mode: str = "cd",
    tol: float | None = None,
    enet_tol: float = 1e-4,
    max_iter: int | None = None,
    verbose: bool = False,
    return_costs: bool = False,
    eps: float | None = None,
    return_n_iter: bool = False,
) -> tuple[Any, ...]:
    """Minimise `tr(S T) - log det T + alpha sum_{i!=j} |T_ij|`, where S is `emp_cov`, (p, p).

    Returns `GraphicalLasso`'s `covariance_` and `precision_`, then `costs_` and `n_iter_` if asked.

    >>> covariance, precision = graphical_lasso([[1.0, 0.5], [0.5, 1.0]], 0.2)
    >>> covariance.round(6).tolist()
    [[1.0, 0.3], [0.3, 1.0]]
    """
    for name, flag in (("return_costs", return_costs), ("return_n_iter", return_n_iter)):
        check_scalar(flag, name, (bool, np.bool_))
    model = GraphicalLasso(alpha, covariance="precomputed", tol=tol, max_iter=max_iter)
    model.set_params(mode=mode, enet_tol=enet_tol, verbose=verbose, eps=eps).fit(emp_cov)
    costs = [model.costs_] if return_costs else []
    n_iter = [model.n_iter_] if return_n_iter else []
    return model.covariance_, model.precision_, *costs, *n_iter
