"""Exact screening: fit a concrete problem as its connected components."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._execution.components import (
    ComponentBlock,
    SizeRule,
    combine_diagnostics,
    label_components,
    map_over_blocks,
    pack_components,
    pack_mask,
    scale_tolerance_for_blocks,
    unpack_indices,
)
from jaxggm._execution.traced_fit import WarmStart
from jaxggm._inputs.problems import is_valid
from jaxggm._results.fit import Fit
from jaxggm._runtime.compiling import cached_jit
from jaxggm._runtime.device import get_current_device, on_cpu
from jaxggm._runtime.tracing import Numbers, choose_array_namespace, to_host
from jaxggm._solvers.certificate import StoppingCriteria
from jaxggm._solvers.penalty import Entrywise
from jaxggm._solvers.problem import Problem

MIN_SCREENED_SIZE = 150  # variables; below this, screening takes longer than it can save
MAX_COST_FRACTION = 0.6  # the largest share of the whole problem's cost for which splitting pays


@cached_jit
def _find_links(problem: Problem) -> tuple[Array, Array]:
    links = (problem.penalty.prox(-problem.w * problem.S, 1.0) != 0).any(0)
    return pack_mask(links), problem.isolated_variances()


def fit_by_components(
    problem: Problem,
    start: WarmStart | None,
    criteria: StoppingCriteria,
    fit_whole: Callable[..., Fit],
    padded: SizeRule,
) -> Fit | None:
    """Fit each component with `fit_whole` and join the results; None if splitting would not pay."""
    p = problem.S.shape[-1]
    if p < MIN_SCREENED_SIZE or padded(1) ** 3 > MAX_COST_FRACTION * p**3:
        return None
    if not isinstance(problem.penalty, Entrywise):
        return None
    links, variances = jax.device_get(_find_links(problem))
    if np.bitwise_count(links).sum() > MAX_COST_FRACTION * p**2:  # some component must be too large
        return None
    label = label_components(p, *unpack_indices(links, p))
    blocks = pack_components(label, padded, 1 + problem.penalty.linear_on_diagonal)
    if sum(size**3 for size, _ in blocks) > MAX_COST_FRACTION * p**3 or not is_valid(problem):
        return None

    # Values on the host stay there, as they may be finer than the device's.
    problem, start = to_host((problem, start)) if on_cpu() else (problem, start)
    T, W = (_make_diagonal_matrices(values) for values in (1 / variances, variances))
    criteria, inflation = scale_tolerance_for_blocks(criteria, p, blocks)
    ends = []

    def fit_block(component_block: ComponentBlock) -> tuple[np.ndarray, Fit]:
        index = np.pad(
            component_block.members,
            (0, component_block.size - len(component_block.members)),
            constant_values=p,
        )
        return index, jax.block_until_ready(
            fit_whole(*_restrict_problem(problem, start, index, label), criteria)
        )

    for index, part in map_over_blocks(fit_block, blocks, devices=[get_current_device()]):
        T = _write_block(T, index, part.precision)
        W = _write_block(W, index, part.covariance)
        ends.append(to_host((part.error, part.steps, part.status)))
    return Fit(T, W, *combine_diagnostics(ends, inflation, T.dtype))


def _restrict_problem(
    problem: Problem, start: WarmStart | None, index: np.ndarray, label: np.ndarray
) -> tuple[Problem, WarmStart | None]:
    """The problem and start on some components. An index of p pads with an independent variable."""

    def take(A: Numbers, groups: np.ndarray) -> Any:
        if A.ndim == 0:
            return A
        xp = choose_array_namespace(A)
        own = xp.asarray(np.r_[groups, -1][index])
        safe = xp.asarray(index % len(label))
        together = (own[:, None] == own[None]) & (own[None] >= 0)
        block = A[..., safe[:, None], safe[None]]
        eye = xp.eye(len(index), dtype=A.dtype)
        return xp.where(
            xp.broadcast_to(together, block.shape), block, xp.broadcast_to(eye, block.shape)
        )

    S, start = jax.tree.map(lambda A: take(A, label), (problem.S, start))
    return Problem(S, problem.w, jax.tree.map(lambda A: take(A, 0 * label), problem.penalty)), start


def _make_diagonal_matrices(values: np.ndarray) -> Any:
    xp = np if on_cpu() else jnp
    return (
        xp.stack([xp.diag(row) for row in values]) if len(values) > 1 else xp.diag(values[0])[None]
    )


def _write_block(A: Numbers, index: np.ndarray, block: Any) -> Any:
    if isinstance(A, Array):
        return A.at[:, index[:, None], index[None]].set(block, mode="drop")
    members = index[index < A.shape[-1]]
    A[:, members[:, None], members] = np.asarray(block)[:, : len(members), : len(members)]
    return A
