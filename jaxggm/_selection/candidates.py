"""The candidates of a Gaussian model at one lam: its fit, or refits of that fit's pruned graphs."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxggm._estimators.estimators import Estimator, PenalizedEstimator
from jaxggm._estimators.glasso import make_graph_problem
from jaxggm._execution.executor import solve_problem
from jaxggm._execution.loops import run_shortcut
from jaxggm._execution.options import Options
from jaxggm._execution.padding import pad_matrices
from jaxggm._execution.retry import Fallbacks, limit_fallbacks
from jaxggm._execution.traced_fit import make_warm_start
from jaxggm._linalg.products import add_to_diagonal, diagonal, inner, matmul, outer
from jaxggm._results.fit import Fit
from jaxggm._runtime.compiling import jit_or_numpy
from jaxggm._runtime.control_flow import scan
from jaxggm._runtime.device import on_cpu
from jaxggm._runtime.tracing import (
    Numbers,
    Scalar,
    cast_like,
    choose_array_namespace,
    get_array_namespace,
    get_working_dtype,
    move_small_arrays_to_host,
    run_if,
    select_tree,
    set_at_index,
    stop_gradient,
    to_host,
)
from jaxggm._runtime.trees import STATIC, pytree
from jaxggm._selection.criteria import ScoreFunction
from jaxggm._selection.resampled import ResampleScores
from jaxggm._selection.score_bound import exceeds_score_bound
from jaxggm._selection.search import GridScores, make_empty_scores
from jaxggm._selection.splits import Split
from jaxggm._solvers.certificate import Status, StoppingCriteria
from jaxggm._solvers.pattern import label_pattern, make_pattern_constraint, sum_over_ties
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.solve import AUTO, UNPENALIZED, SolverNames

# An edge pays for itself when its partial correlation exceeds about sqrt(price / n). Penalised
# partial correlations are shrunk, so the thresholds are these shares of that.
PRUNE_FRACTIONS = (0, 0.1, 0.14, 0.2, 0.28, 0.4, 0.57, 0.8)
# In variables: from here ADMM, or a needless digit, costs seconds for each candidate.
MIN_LARGE_SIZE = 300
SCORE_ERROR = 1.0  # the most that an uncertified refit's score may be off; an edge costs 2 or more
CV_ROWS = 1e6  # held-out loss is first order in a fit's error, so score as finely as for a huge n
HASH_MULTIPLIERS = np.array(
    [0x9E3779B1, 0x85EBCA77], np.uint32
)  # odd, with no pattern in their bits


class BestCandidate(NamedTuple):
    """The best candidate so far, and the penalised fit that it came from."""

    score: Any
    lam: Any
    fit: Fit
    penalized: Fit


class ScoreCache(NamedTuple):
    """The scores of the graphs refitted so far, by their hashes, so that each is refitted once."""

    hashes: Numbers
    scores: Any
    length: Any


class SearchState(NamedTuple):
    """What is carried from one lam to the next."""

    warm: Any
    score_cache: ScoreCache
    best_candidate: BestCandidate | None  # None on a large resample


@pytree
@dataclass(frozen=True)
class Candidates:
    """The `Model` whose series are each of `lam2s`, if any, with each of the `thresholds`.

    Attributes:
        n: The rows of each class.
        credit: (K, p, p) each entry's share of the evidence that a threshold is meant for.
        thresholds: Those of the partial correlations, or None to score the penalised fit itself.
    """

    estimator: Estimator
    n: Any
    information_fraction: Numbers
    score_function: ScoreFunction
    lam2s: Any
    thresholds: Any
    resampled: bool = field(metadata=STATIC)

    @property
    def is_small(self) -> bool:
        return self.estimator.is_small

    @property
    def batched(self) -> bool:
        """A CPU takes a small problem's resamples one by one, which compiles sooner."""
        return not (self.is_small and on_cpu())

    def pad(self, size: int | None = None) -> Self:
        """Pad with variables of precision 1 that are scored by a variance of 0: no score moves."""
        estimator = self.estimator.pad(size)
        pad = partial(pad_matrices, size=estimator.S.shape[-1])
        # Where there is no edge, the evidence counts for nothing, as long as it is finite.
        evidence = jax.tree.map(
            lambda A: pad(A - 1) + 1 if A.ndim == 3 else A, self.score_function.evidence
        )
        score_function = replace(
            self.score_function, S=pad(self.score_function.S, diagonal_value=0), evidence=evidence
        )
        return replace(
            self,
            estimator=estimator,
            information_fraction=pad(self.information_fraction),
            score_function=score_function,
        )

    @property
    def _has_score_bound(self) -> bool:
        """Whether to skip refits that cannot win, which saves minutes and changes no choice."""
        K, p, _ = self.estimator.S.shape
        return K == 1 and p >= MIN_LARGE_SIZE and not self.resampled

    @property
    def shape(self) -> tuple[int, int]:
        """That of the series."""
        rows, columns = (1 if x is None else len(x) for x in (self.lam2s, self.thresholds))
        return rows, columns

    def make_empty_scores(self) -> GridScores:
        return make_empty_scores(self.shape[0] * self.shape[1], get_working_dtype(self.n))

    def point(self, lam: Scalar, lam2: Any) -> Any:
        """The estimator's coordinates."""
        return choose_array_namespace(lam, lam2).stack([lam] if lam2 is None else [lam, lam2])

    def init_state(self, max_grid_size: int) -> SearchState:
        no_score = self.make_empty_scores().scores
        capacity = 1 if self.thresholds is None else max_grid_size * len(no_score)
        score_cache = ScoreCache(
            np.zeros((capacity, 2), np.uint32), np.repeat(no_score[0], capacity), np.int32(0)
        )
        placeholder = self.estimator.make_placeholder()
        best_candidate = (
            None
            if self.resampled and self.batched
            else BestCandidate(no_score[0], -no_score[0], placeholder, placeholder)
        )
        warm = self.estimator.init_state(
            self.point(no_score[0], None if self.lam2s is None else no_score[0])
        )
        return SearchState(warm, score_cache, best_candidate)

    def __call__(
        self, state: SearchState, lam: Scalar, active: Numbers
    ) -> tuple[SearchState, GridScores]:
        series = self.lam2s, active.reshape(self.shape)
        state, points = scan(Partial(Candidates._score_lambda_pair, self, lam), state, series)
        points = jax.tree.map(lambda x: x.ravel(), points)
        return state, points._replace(failures=points.failures.sum(dtype=np.int32))

    def score_resample(
        self, split: Split, state: SearchState, lam: Scalar, active: Numbers
    ) -> tuple[SearchState, ResampleScores]:
        estimator = self.estimator.with_matrix(split.train)
        placeholder = self.make_empty_scores()
        if split.test is None:
            warm, fit = estimator.fit(state.warm, self.point(lam, None))
            point = placeholder._replace(failures=(~fit.converged).astype(np.int32))
            graph = fit.where_converged(fit.adjacency.astype(np.int8), -1)
            latest = state.best_candidate and state.best_candidate._replace(fit=fit, penalized=fit)
            return SearchState(warm, state.score_cache, latest), ResampleScores(point, None, graph)
        score_function = replace(self.score_function, S=split.test, rows=split.rows)
        state, point = replace(self, estimator=estimator, score_function=score_function)(
            state, lam, active
        )
        # A resample with no valid matrix is left out throughout; any other failure voids this lam.
        xp = choose_array_namespace(split, point)
        valid = xp.isfinite(split.train).all() & xp.isfinite(split.test).all()
        point = point._replace(scores=xp.where(valid, point.scores, 0))
        return state, ResampleScores(point, valid * split.rows.sum() * active, None)

    def _score_lambda_pair(
        self, lam: Scalar, state: SearchState, entry: Any
    ) -> tuple[SearchState, GridScores]:
        """The candidates at one pair of strengths."""
        lam2, active = entry
        placeholder = make_empty_scores(self.shape[1], get_working_dtype(self.n))

        def score() -> tuple[SearchState, GridScores]:
            warm, fit = self.estimator.fit(state.warm, self.point(lam, lam2), active.any())
            is_usable = active & (to_host(fit.status) <= Status.AT_FLOOR)
            step = Partial(Candidates._score_candidate, self, lam, fit)
            new, found = scan(step, state._replace(warm=warm), (self.thresholds, is_usable))
            failures = (found.failures.sum() + ~is_usable.any()).astype(np.int32)
            return new, found._replace(failures=failures)

        return run_if(active.any(), score, (state, placeholder))

    def _score_candidate(
        self, lam: Scalar, penalized: Fit, state: SearchState, entry: Any
    ) -> tuple[SearchState, GridScores]:
        threshold, is_usable = entry
        score_cache = state.score_cache
        no_score = self.make_empty_scores().scores[0]
        labels, pattern_hash, edges = move_small_arrays_to_host(
            _prune_pattern(
                penalized, threshold, self.information_fraction, self.score_function.ties
            )
        )
        if threshold is None:
            is_new = is_usable
            fit = penalized
            score = run_if(is_usable, lambda: to_host(self.score_function(fit)), no_score)
        else:
            xp = choose_array_namespace(score_cache, pattern_hash)
            is_filled = np.arange(len(score_cache.scores)) < score_cache.length
            found = (score_cache.hashes == pattern_hash[None]).all(1) & is_filled
            is_new = is_usable & ~found.any()
            earlier = xp.where(found & is_usable, score_cache.scores, no_score).min()
            if state.best_candidate and self._has_score_bound:
                arguments = self.score_function, labels, state.best_candidate.score
                is_excluded = partial(run_shortcut, exceeds_score_bound, np.False_, *arguments)
                is_new &= ~run_if(is_new, is_excluded, np.False_)
            refit = partial(self._refit_and_score, labels, penalized, is_new)
            score, fit = run_if(is_new, refit, (earlier, penalized))
            hashes = set_at_index(score_cache.hashes, score_cache.length, pattern_hash)
            scores = set_at_index(score_cache.scores, score_cache.length, score)
            score_cache = select_tree(
                is_new, ScoreCache(hashes, scores, score_cache.length + 1), score_cache
            )
        if best := state.best_candidate:
            better = (score < best.score) | (
                (score == best.score) & (lam > best.lam) & (score < no_score)
            )
            best = select_tree(
                better,
                BestCandidate(score, lam, select_tree(is_new, fit, best.fit), penalized),
                best,
            )
        point = GridScores(score, edges, np.True_, (is_new & (score == no_score)).astype(np.int32))
        return SearchState(state.warm, score_cache, best), point

    def _refit_and_score(
        self, labels: Numbers, initial_fit: Fit, is_usable: Scalar
    ) -> tuple[Any, Fit]:
        """On a budget, since a refit that does not exist uses all it gets.

        A large one is solved only as far as its score needs, and by the sweeps alone.
        """
        S = self.estimator.S
        rows = CV_ROWS if self.resampled else self.n.sum()
        p = S.shape[-1]
        criteria = Options().make_criteria(S)
        if isinstance(self.estimator, PenalizedEstimator):
            criteria = self.estimator.criteria
        criteria = criteria._replace(max_steps=is_usable * np.int32(np.clip(3e9 / p**3, 300, 1500)))
        if p >= MIN_LARGE_SIZE:  # delta is at most sqrt(p) times the error bound
            tol = choose_array_namespace(rows).maximum(
                criteria.tol, (2 * SCORE_ERROR / (rows * p)) ** 0.5
            )
            criteria = criteria._replace(tol=tol.astype(criteria.tol.dtype))
        limit = Fallbacks.NONE if p >= MIN_LARGE_SIZE else Fallbacks.WORKING_PRECISION
        with limit_fallbacks(limit):
            fit = self._refit(labels, initial_fit, criteria)
        return to_host(_score_refit(self.score_function, fit, rows)), fit

    def _refit(self, labels: Numbers, initial_fit: Fit, criteria: StoppingCriteria) -> Fit:
        S = self.estimator.S
        start = make_warm_start(initial_fit, np.True_)
        if self.lam2s is None:
            problem = make_graph_problem(S[0], labels[0] > 0)
        else:
            problem = Problem(
                S,
                cast_like(self.n / self.n.mean(), S)[:, None, None],
                make_pattern_constraint(labels),
            )
        solvers = get_refit_solvers(S.shape[-1])
        return solve_problem(problem, start, criteria, solvers, self.lam2s is not None)

    def refit(self, fit: Fit) -> Fit:
        """The maximum-likelihood fit with the zeros and ties of a fit, at the default accuracy."""
        labels = move_small_arrays_to_host(
            _prune_pattern(fit, None, self.information_fraction, self.score_function.ties)[0]
        )
        S = self.estimator.S
        return self._refit(labels, fit, Options().make_criteria(S))


def get_refit_solvers(p: int) -> SolverNames:
    """The solvers for a refit. A small one shares the compile of the penalised fits."""
    return UNPENALIZED if p >= MIN_LARGE_SIZE else AUTO


@partial(jit_or_numpy, static_argnames="ties")
def _prune_pattern(
    fit: Fit, threshold: Any, information_fraction: Array, ties: str | None
) -> tuple[Array, Array, Array]:
    """The pattern that is left, its hash, and the most edges in any class.

    A value stays if its classes together give the evidence that `threshold` would from all rows.
    """
    xp = get_array_namespace(fit.precision)
    T = stop_gradient(fit._graph)
    T = T.reshape(-1, *T.shape[-2:])
    labels = label_pattern(T, ties)
    if threshold is not None:
        squares = T**2 / outer(diagonal(T)) * information_fraction
        labels = xp.where(sum_over_ties(labels, squares) >= threshold**2, labels, 0)
    x = xp.arange(1, labels.size + 1, dtype=xp.uint32)[None] * HASH_MULTIPLIERS[:, None]
    x = (x ^ (x >> 15)) * HASH_MULTIPLIERS[::-1, None]
    pattern_hash = ((x ^ (x >> 13)) * labels.ravel().astype(xp.uint32)[None]).sum(
        1, dtype=xp.uint32
    )
    return labels, pattern_hash, (labels > 0).sum((1, 2), dtype=T.dtype).max() / 2


@jit_or_numpy
def _score_refit(score_function: ScoreFunction, fit: Fit, rows: Array) -> Array:
    xp = get_array_namespace(fit.precision)
    # The objective is within delta^2 / 2 of its optimum, which can be tiny even where rounding
    # blurs the entries too much for the fit to count as converged.
    E = add_to_diagonal(matmul(fit.precision, fit.covariance), -1)
    usable = fit.converged | (xp.isfinite(fit.error) & (rows * inner(E, E.mT) / 2 < SCORE_ERROR))
    return xp.where(usable, score_function.score(fit), xp.inf)
