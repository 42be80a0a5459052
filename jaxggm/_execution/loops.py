"""Many fits in an eager call: a path, a batch, or one step of a search.

Each is written once as a traceable function. Here it is padded and compiled with only the primary
solver. Whatever fails is then run again by the same function, called eagerly, where every fit goes
through the table of fallbacks.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any, Protocol, Self, cast

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxggm._execution.retry import Fallbacks, limit_fallbacks, needs_retry, retry_elements
from jaxggm._results.fit import Fit
from jaxggm._runtime.batching import batch_map
from jaxggm._runtime.compiling import cached_jit
from jaxggm._runtime.control_flow import scan, store_results
from jaxggm._runtime.device import on_cpu
from jaxggm._runtime.progress import ProgressBar
from jaxggm._runtime.tracing import (
    Numbers,
    Scalar,
    broadcast_tree,
    choose_array_namespace,
    disable_nan_checks,
    is_eager,
    move_small_arrays_to_host,
    run_if,
    to_device,
    to_host,
)

SEGMENT_LENGTH = 32  # points of a path in one compiled call, so that all lengths share the code


class Compilable(Protocol):
    """A pytree that holds the data of its fits."""

    @property
    def is_small(self) -> bool:
        """Whether its fits are so quick that a loop of them should be compiled."""

    def pad(self) -> Self:
        """Return it at the padded size."""


class PathModel[State](Compilable, Protocol):
    """The steps of a path."""

    def init(self, point: Numbers) -> State:
        """Return the state before the first point, which has the shape of `point`."""

    def step(self, state: State, point: Numbers) -> tuple[State, Fit]:
        """Return the new state, and the fit at a point."""

    def make_placeholder(self) -> Fit:
        """Return a failed fit with the shapes of its results."""

    def unpad(self, fits: Fit) -> Fit:
        """Return the fits of this model, given those of `self.pad()`."""


class SearchStep[State, Scores](Protocol):
    """All the fits at one penalty of a search. Its scores count their `failures`."""

    @property
    def is_small(self) -> bool:
        """Whether its fits are so quick that they should be one compiled call."""

    def __call__(self, state: State, lam: Scalar, active: Numbers) -> tuple[State, Scores]:
        """Return the new state, and the scores of the active candidates."""


def pad_if_eager[Model: Compilable](model: Model) -> Model:
    """Pad a small, concrete model on a CPU, so that nearby sizes share compiled code."""
    return model.pad() if model.is_small and on_cpu() and is_eager(model) else model


def has_compiled_step(scorer: SearchStep, *arguments: object) -> bool:
    """Return whether `run_search_step` makes one compiled call for this scorer."""
    return scorer.is_small and is_eager(scorer, arguments)


def run_search_step[State, Scores](
    scorer: SearchStep[State, Scores], state: State, lam: Scalar, active: Numbers
) -> tuple[State, Scores]:
    """Return `scorer(state, lam, active)`, by one compiled call if it is small and none fails."""
    if has_compiled_step(scorer, state, lam, active):
        with limit_fallbacks(Fallbacks.NONE), disable_nan_checks():
            new_state, scores = _call_scorer(scorer, state, lam, active)
        scores = to_host(scores)
        if not scores.failures:
            return new_state, scores
        state = move_small_arrays_to_host(state)
    return scorer(state, lam, active)


@cached_jit
def _call_scorer[State, Scores](
    scorer: SearchStep[State, Scores], state: State, lam: Scalar, active: Numbers
) -> tuple[State, Scores]:
    return scorer(state, lam, active)


def run_shortcut[Value](function: Callable[..., Value], default: Value, *arguments: Any) -> Value:
    """Return `function(*arguments)` in an eager call on a CPU, and otherwise `default`.

    It is for a test that only saves work, and would not repay its place in a compiled program.
    """
    return to_host(function(*arguments)) if on_cpu() and is_eager(arguments) else default


def map_with_retry[Element, Output](
    function: Partial,
    elements: Element,
    find_failures: Callable[[Output], Numbers],
    rerun: Callable[[Element], Output] | None = None,
    *,
    batch_size: int | None,
) -> Output:
    """`batch_map`, after which an eager call runs each failed element again.

    Args:
        function: A function of one element.
        elements: A pytree of arrays with the same leading axis.
        find_failures: Gives the mask of the elements to run again, from the stacked outputs.
        rerun: What runs them; by default `function`.
        batch_size: As in `batch_map`.
    """
    if not is_eager(function, elements):
        return batch_map(function, elements, batch_size=batch_size)
    with limit_fallbacks(Fallbacks.NONE):
        outputs = batch_map(function, elements, batch_size=batch_size)

    def rerun_index(index: int) -> Output:
        element = jax.tree.map(itemgetter(index), move_small_arrays_to_host(elements))
        return (rerun or function)(element)

    return retry_elements(outputs, np.flatnonzero(find_failures(outputs)), rerun_index)[0]


def run_path(
    model: PathModel, points: Numbers, order: Numbers, run_count: int, progress: bool
) -> Fit:
    """Fit a model at each point, and stack the fits in the order of `points`.

    Args:
        model: The steps.
        points: (L, d) coordinates.
        order: The permutation in which to visit them.
        run_count: That sequence is cut into this many runs, which advance side by side.
        progress: Whether an eager call shows a progress bar.
    """
    is_eager_call = is_eager(model, points, order)
    if run_count == 1 and not (is_eager_call and model.is_small):
        step = Partial(type(model).step, model)
        return to_device(scan(step, model.init(points[0]), points, order, progress=progress)[1])
    if not is_eager_call:
        return _run_segments(model, model, points, order, run_count, len(points), False)

    points, order = to_host((points, order))
    compiled_model = move_small_arrays_to_host(pad_if_eager(model))
    with limit_fallbacks(Fallbacks.NONE), disable_nan_checks():
        fits = _run_segments(
            model, compiled_model, points, order, run_count, SEGMENT_LENGTH, progress
        )
    state = model.init(points[0])

    def rerun(index: int) -> Fit:
        nonlocal state
        state, fit = model.step(state, points[index])
        return fit

    return retry_elements(fits, np.asarray(order)[needs_retry(fits)[order]], rerun)[0]


def _run_segments(
    model: PathModel,
    padded_model: PathModel,
    points: Numbers,
    order: Numbers,
    run_count: int,
    max_segment_length: int,
    progress: bool,
) -> Fit:
    xp = choose_array_namespace(points, order)
    point_count = len(points)
    run_length = -(-point_count // run_count)
    # Side by side, a longer segment than the run would only waste memory.
    segment_length = max_segment_length if run_count == 1 else min(max_segment_length, run_length)
    state = broadcast_tree(padded_model.init(points[0]), run_count)
    fits = None
    with ProgressBar(total=point_count, disable=not progress) as bar:
        for first_step in range(0, run_length, segment_length):
            steps = first_step + np.arange(segment_length)
            visits = (run_length * np.arange(run_count)[:, None] + steps[None]).ravel()
            is_real = (visits < point_count) & np.tile(steps < run_length, run_count)
            # The last run is filled up with the last point, whose repeats take one sweep each.
            indices = xp.asarray(order)[np.minimum(visits, point_count - 1)]
            segment = xp.asarray(points)[indices].reshape(run_count, segment_length, -1)
            state, segment_fits = _scan_runs(padded_model, state, segment, steps < run_length)
            indices = xp.where(is_real, indices, point_count)
            fits = store_results(fits, indices, model.unpad(segment_fits), point_count)
            bar.update(int(is_real.sum()))
    return cast(Fit, fits)


@cached_jit
def _scan_runs[State](
    model: PathModel[State], states: State, points: Array, is_real: Array
) -> tuple[State, Fit]:
    """Advance each run through its (runs, steps, d) points. The fits have one leading axis."""

    def step(state: State, entry: tuple[Array, Array]) -> tuple[State, Fit]:
        point, is_real = entry
        return run_if(is_real, partial(model.step, state, point), (state, model.make_placeholder()))

    def scan_run(state: State, points: Array) -> tuple[State, Fit]:
        return scan(Partial(step), state, (points, is_real))

    if len(points) == 1:  # without vmap, a `cond` runs only the branch that it needs
        state, fits = scan_run(*jax.tree.map(itemgetter(0), (states, points)))
        return jax.tree.map(itemgetter(None), state), fits
    states, fits = jax.vmap(scan_run)(states, points)
    return states, jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), fits)
