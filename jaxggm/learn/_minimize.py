"""The training loop over penalty parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from jax.tree_util import Partial

from jaxggm._linalg.products import epsilon
from jaxggm._results.fit import Fit
from jaxggm._runtime.arguments import read_count, read_number, validate_eager
from jaxggm._runtime.compiling import MAX_CACHED_SHAPES, MAX_SMALL_ENTRIES
from jaxggm._runtime.device import compute_batch_size, run_on_input_device
from jaxggm._runtime.progress import ProgressBar
from jaxggm._runtime.tracing import to_host
from jaxggm._runtime.trees import list_node_classes
from jaxggm._selection.grids import compute_lambda_max
from jaxggm.learn._course import Course, at_best_level, first_point, onto_path, validate_step
from jaxggm.learn._losses import fit_penalty, held_out_loss, starts_warm
from jaxggm.learn._objective import Evaluation, Model, Objective, level_and_direction
from jaxggm.learn._splits import Splits, read_splits, trials_of
from jaxggm.learn._strengths import as_arrays, multiples_of, restore_static_leaves

START_RATIO = 0.2  # of the largest useful lam: well inside the path, where fits are still quick
FIRST_STEP = 0.3  # of the default optimiser, in log strength
TABLE_START = 0.03  # the first lam of a nodewise fit
PATIENCE = 8  # steps that do not lower the validation loss; a sixth of all, if that is more
NEAR = 0.05  # the share of the gain in validation loss that a later step may give back
LOSS_ROUNDING = 4  # roundings by which losses at the same point differ
SETTLED_STEPS = 3  # fewer could be an overshoot passing through the best value


class History(NamedTuple):
    """One value for the start, and one after each step."""

    loss: np.ndarray  # that which the gradient sees, with any prior
    gradient_norm: np.ndarray
    strength: np.ndarray  # the geometric mean of the strengths
    num_edges: np.ndarray  # the mean over the splits
    num_failed: np.ndarray  # the splits left out
    validation_loss: np.ndarray  # on data that the gradient did not see; NaN if there was none


@dataclass(frozen=True, repr=False)
class Learned:
    """The best step of a training run: with the fewest splits left out, and then by its `loss`.

    Attributes:
        penalty: The strengths, ready for the estimator; one for each split if there are features.
        params: What to pass as `start` to go on: the parameters of `log_penalty`, or `penalty`.
        loss: The mean held-out loss, without any prior. If `validated`, it is the validation loss.
        fits: The fits of the training matrices, with a leading axis over the splits.
        step: The index of this step in `history`.
        history: The course of the run.
        num_fits: The fits made in all, line searches included.
        num_failed: How many of those were left out.
        validated: Whether the step was chosen on data that the gradient did not see.
    """

    penalty: Any
    params: Any
    loss: float
    fits: Fit
    step: int
    history: History
    num_fits: int
    num_failed: int
    validated: bool

    def __repr__(self) -> str:
        past = self.history
        first = (past.validation_loss if self.validated else past.loss)[0]
        where = "unseen data" if self.validated else "the data that the gradient saw"
        return (
            f"Learned: best at step {self.step} of {len(past.loss) - 1}\n"
            f"  loss      {self.loss:.6g}, from {first:.6g}, on {where}\n"
            f"  strength  {past.strength[self.step]:.4g} (geometric mean)\n"
            f"  fits      {self.num_fits}, of which {self.num_failed} were left out"
        )


@run_on_input_device
def minimize(
    splits: Splits,
    start: Any = None,
    *,
    log_penalty: Callable[..., Any] | None = None,
    estimator: Callable[..., Any] = fit_penalty,
    loss: Callable[..., Array] = held_out_loss,
    prior: Callable[[Any], Array] | None = None,
    validate: bool = True,
    optimizer: optax.GradientTransformation | None = None,
    steps: int = 50,
    tol: float = 1e-4,
    batch_size: int | None = None,
    progress: bool = False,
) -> Learned:
    """Minimise the mean of `loss(estimator(train, penalty), held_out)` over the penalty.

    Each fit starts from the split's last. A split whose fit or gradient fails is left out of that
    step and counted. Where no fit has an edge, so that there is no gradient, or every fit fails,
    the strengths are first moved back onto the path. The loop runs in Python, outside `jit`.

    Args:
        splits: From `folds` or `holdout`, or `Splits` of your own matrices.
        start: The strengths to start from: a scalar, a (p, p) matrix, a penalty object, or any
            pytree that `estimator` takes. They move on the log scale, and zeros and infinities
            stay fixed. The default is one lam. With `log_penalty`, its parameters instead.
        log_penalty: A function from any pytree of parameters, and a split's `features` if there
            are any, to log strengths of one of those forms. `positive` makes them strengths.
        estimator: `estimator(S, penalty, init=fit)`; by default `glasso` or `solve`. Or
            `neighborhood`, `ising.fit` or a partial of either, with `folds(X, rows=True)`.
        loss: `loss(fit, held_out)` or `loss(fit, held_out, params)`; by default minus the
            log-likelihood per row. Without `log_penalty`, the parameters are the strengths.
        prior: `prior(params)`, a regulariser to add to the loss. Validation leaves it out.
        validate: With more than one parameter, first tune their common level, and then stop at the
            step that does best on data that the gradient did not see. That repeats the run without
            each of up to five parts of the data.
        optimizer: Any optax optimiser. It is also passed `value`, `grad` and `value_fn`. The
            default is Adam with a decaying step, sized for log strengths.
        steps: The most steps to take.
        tol: Stop once three steps in a row are this close to the best loss, as a share of the
            gain so far (or of 1, if that is less). Zero turns this off.
        batch_size: How many splits to fit side by side.
        progress: Show a progress bar.

    >>> S, held_out = [[1.0, 0.6], [0.6, 1.0]], [[1.0, 0.4], [0.4, 1.0]]
    >>> round(float(minimize(Splits(S, held_out)).penalty), 2)
    0.2
    """
    validate_eager("minimize", splits, start)
    steps, tol = read_count(steps, "steps", 0), float(read_number(tol, "tol", 0, ends=True))
    if not isinstance(validate, bool):
        raise ValueError(f"validate must be True or False, not {validate!r}.")
    warm = starts_warm(estimator)
    read = partial(read_splits, tables=not warm, matrices=loss is held_out_loss)
    given, splits = splits, read(splits)
    logs, params = _parametrize(splits, start, log_penalty, warm)
    functions = logs, _as_pytree(estimator), _as_pytree(loss), prior and _as_pytree(prior)
    model = Model(*functions, log_penalty is None, list_node_classes(functions, params))
    if batch_size is None and splits.train.size > MAX_SMALL_ENTRIES:  # so that each core gets some
        batch_size = compute_batch_size(splits.train.size // len(splits.train), len(splits.train))
    objectives = [objective := Objective(model, splits, params, batch_size)]
    optimizer = _default_optimizer(steps) if optimizer is None else optimizer
    here, trials = first_point(objective, params), []
    several = sum(leaf.size for leaf in jax.tree.leaves(params)) > 1
    pairs = trials_of(given, splits) if validate and several else []
    here = at_best_level(objective, here) if pairs and steps else here
    for pair in pairs:
        seen, unseen = (Objective(objective.model, read(s), params, batch_size) for s in pair)
        trials.append((Course(seen, optimizer, onto_path(seen, seen.at(here.params))), unseen))
        objectives += [seen, unseen]

    course = Course(objective, optimizer, here)
    best, step, history = _train(course, trials, steps, tol, progress)
    if step == 0:
        validate_step(objective, course.here)
    penalty = jax.jit(Model.penalty)(objective.model, best.params, splits.features)
    params = penalty if log_penalty is None else restore_static_leaves(best.params)
    value = float(history.validation_loss[step] if trials else best.held_out_loss)
    counts = sum(o.num_fits for o in objectives), sum(o.num_failed for o in objectives)
    return Learned(penalty, params, value, best.fits, step, history, *counts, bool(trials))


@lru_cache(MAX_CACHED_SHAPES)
def _default_optimizer(steps: int) -> Any:
    """Adam with short memories, since the gradient is exact and changes its size along the path."""
    adam = optax.adam(optax.cosine_decay_schedule(FIRST_STEP, steps + 1), 0.5, 0.9, 1e-12)
    update = jax.disable_jit(False)(jax.jit(adam.update))
    return optax.GradientTransformation(jax.jit(adam.init), update)


def _as_pytree(function: Callable[..., Any]) -> Partial:
    return function if isinstance(function, Partial) else Partial(function)


def _parametrize(
    splits: Splits, start: Any, log_penalty: Any, matrices: bool
) -> tuple[Partial, Any]:
    if log_penalty is not None:
        if start is None:
            raise ValueError("Give the first parameters of log_penalty as start.")
        return _as_pytree(log_penalty), as_arrays(start)
    if splits.features is not None:
        raise ValueError("The splits have features, so give a log_penalty(params, features).")
    if start is None:
        start = (
            START_RATIO * (float(compute_lambda_max(splits.train, 1.0)) or 1)
            if matrices
            else TABLE_START
        )
    return multiples_of(as_arrays(start))


def _train(
    course: Course, trials: list[tuple[Course, Objective]], steps: int, tol: float, progress: bool
) -> tuple[Evaluation, int, History]:
    """Run the main course, and beside it the trials, each of which is scored on unseen data."""
    objective, rows, best, best_step = course.objective, [], course.here, 0
    lowest = (np.inf, np.inf)
    with ProgressBar(range(steps + 1), disable=not progress) as bar:
        for step in bar:
            here = course.step() if step else course.here
            unseen = [
                judge.at((trial.step() if step else trial.here).params) for trial, judge in trials
            ]
            loss = _mean_loss(unseen) if trials else np.nan
            rank = (sum(p.num_failed for p in (here, *unseen)), loss) if trials else here.rank
            rows.append((*_row(objective, here), loss))
            lowest = min(lowest, rank)
            # Among steps that validate about as well, the training loss is the steadier guide.
            near = trials and rank[0] == lowest[0] and here.rank < best.rank
            if rank == lowest or (near and loss - lowest[1] <= NEAR * (rows[0][-1] - lowest[1])):
                best, best_step = here, step
            bar.set_postfix(loss=f"{rank[1]:.6g}", failed=objective.num_failed)
            overfit = trials and step - best_step >= max(PATIENCE, steps // 6)
            if overfit or course.stuck or _settled([row[0] for row in rows], here.loss, tol):
                break
    return best, best_step, History(*map(np.array, zip(*rows, strict=True)))


def _mean_loss(points: list[Evaluation]) -> float:
    counts = np.array([point.kept.sum() for point in points])
    losses = np.nan_to_num([float(point.held_out_loss) for point in points])
    return float(counts @ losses / counts.sum()) if counts.any() else np.inf


def _settled(losses: list[float], like: Array, tol: float) -> bool:
    best = np.nanmin(losses)
    gain, rounding = losses[0] - best, LOSS_ROUNDING * epsilon(like) * abs(best)
    # At a tiny lam the loss is flat to within rounding, but then nothing has been gained either.
    allowed = max(tol * min(gain, 1), min(rounding, tol**0.5 * gain))
    return bool(np.abs(np.array(losses[-SETTLED_STEPS:]) - best).max() < allowed)


def _row(objective: Objective, point: Evaluation) -> tuple[float, float, float, float, int]:
    level = level_and_direction(objective.model, point.params, objective.splits.features)[0]
    parts = jax.tree.leaves(to_host(point.gradient))
    norm, strength = math.hypot(*map(np.linalg.norm, parts)), math.exp(level)
    return float(point.loss), norm, strength, point.num_edges, point.num_failed
