"""Fits of a wide table, as the dense fits of its components."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse import csr_array

from jaxggm._execution.attempt import compute_max_component_size
from jaxggm._execution.components import (
    ComponentBlock,
    combine_diagnostics,
    map_over_blocks,
    pack_components,
    pack_mask,
    round_block_size,
    scale_tolerance_for_blocks,
)
from jaxggm._execution.executor import raise_if_failed, solve_problem
from jaxggm._execution.options import Options
from jaxggm._execution.traced_fit import make_warm_start
from jaxggm._inputs.matrices import read_grid
from jaxggm._inputs.moments import mirrored
from jaxggm._linalg.products import long_matmul, on_diagonal
from jaxggm._results.failures import FailureContext
from jaxggm._results.fit import Fit
from jaxggm._runtime.arguments import read_number
from jaxggm._runtime.compiling import cached_jit
from jaxggm._runtime.device import run_on_input_device
from jaxggm._runtime.progress import ProgressBar
from jaxggm._runtime.tracing import to_host
from jaxggm._solvers.certificate import Status, StoppingCriteria
from jaxggm._solvers.problem import Problem
from jaxggm.penalties import L1
from jaxggm.sparse._results import SparseFit, SparsePath
from jaxggm.sparse._screen import Forest, Wide, entries, read_wide, screen


class Part(NamedTuple):
    """The entries of one bin's precision, at their places in the whole, and how its fit ended."""

    i: np.ndarray
    j: np.ndarray
    values: np.ndarray
    end: Any


@run_on_input_device
def glasso(
    X: Any,
    lam: float,
    *,
    missing: str = "raise",
    tol: float | None = None,
    max_steps: int | None = None,
    progress: bool = False,
) -> SparseFit:
    """`jaxggm.glasso` of an (n, p) table's correlations, at a cost that follows its components.

    A component that cannot fit in memory is refused before any is solved, with the lam at which
    it would fit. `missing` is "raise" or "complete". The other arguments are as in `jaxggm.glasso`.
    """
    data, lam = read_wide(X, missing), float(read_number(lam, "lam", 0, ends=True))
    criteria = Options(None, tol, max_steps).make_criteria(data.Z)
    fit = fits_at(data, _screened(data, lam, progress), [lam], criteria, progress)[0]
    raise_if_failed(
        fit, criteria, True, FailureContext("raise lam", parameters=("tol", "max_steps"))
    )
    return fit


@run_on_input_device
def glasso_path(
    X: Any,
    lams: Any,
    *,
    missing: str = "raise",
    tol: float | None = None,
    max_steps: int | None = None,
    progress: bool = False,
) -> SparsePath:
    """`glasso` at each of `lams`, screened once. A point that fails is NaN, and does not raise."""
    data = read_wide(X, missing)
    criteria, lams = (
        Options(None, tol, max_steps).make_criteria(data.Z),
        read_grid(lams, "lams", np.zeros(0)),
    )
    order, forest = np.argsort(-lams), _screened(data, float(lams.min()), progress)
    fits = fits_at(data, forest, lams[order].tolist(), criteria, progress)
    return SparsePath(fits[place] for place in np.argsort(order))


def _screened(data: Wide, lam: float, progress: bool) -> Forest:
    most = compute_max_component_size(data.Z.dtype)
    forest = screen(data, lam, most, progress)
    if forest.floor > lam:
        raise MemoryError(
            f"At lam = {lam:.4g}, more than {most:,} variables are connected, which is all that "
            f"this device has room for. They fit from lam = {np.ceil(forest.floor * 1e4) / 1e4:g}."
        )
    return forest


def over_bins(
    task: Callable[[ComponentBlock], Any], bins: list[ComponentBlock], progress: bool
) -> Iterator:
    """`map_over_blocks`, with a bar whose unit is about a bin's cost."""
    with ProgressBar(
        desc="fitting", total=sum(b.size**2 for b in bins), disable=not progress, unit_scale=True
    ) as bar:
        for bin, result in zip(bins, map_over_blocks(task, bins), strict=True):
            bar.update(bin.size**2)
            yield result


def fits_at(
    data: Wide, forest: Forest, lams: list[float], criteria: StoppingCriteria, progress: bool
) -> list:
    """The fits at falling lams. Each bin of the last walks them all."""
    bins = pack_components(forest.labels(lams[-1]), round_block_size)
    criteria, inflation = scale_tolerance_for_blocks(criteria, forest.p, bins)

    def walk(bin: ComponentBlock) -> list[Part]:
        S, start, parts = _correlations(data.rows(bin.members, bin.size)), None, []
        for lam in lams:
            problem = Problem(S, np.ones((1, 1, 1), S.dtype), L1(S.dtype.type(lam)))
            fit = solve_problem(problem, start, criteria)
            parts.append(part_of(fit, bin))
            start = make_warm_start(fit, np.bool_(fit.converged)) if lam != lams[-1] else None
        return parts

    walks = list(over_bins(walk, bins, progress))
    return [joined(data, [w[k] for w in walks], inflation, lam) for k, lam in enumerate(lams)]


@cached_jit
def _correlations(Z: Array) -> Array:
    R = mirrored(long_matmul(Z, Z))[None]
    return jnp.where(on_diagonal(R), 1, R)


@cached_jit
def _support(T: Array) -> Array:
    return pack_mask(T != 0)


def part_of(fit: Fit, bin: ComponentBlock) -> Part:
    """What to keep of a bin's fit."""
    T = fit.precision
    i, j, values = entries(T, _support(T))
    real = np.maximum(i, j) < len(bin.members)
    end = to_host((fit.error, fit.steps, fit.status))
    return Part(bin.members[i[real]], bin.members[j[real]], values[real], end)


def joined(data: Wide, parts: list[Part], inflation: float, lam: float) -> SparseFit:
    """The whole fit. A variable in no bin has a precision of 1."""
    p, dtype = len(data.Z), data.Z.dtype
    error, steps, status = combine_diagnostics([part.end for part in parts], inflation, dtype)
    parts = parts if status <= Status.AT_FLOOR else []
    alone = np.setdiff1d(np.arange(p), np.concatenate([[-1], *(part.i for part in parts)]))
    own = alone, alone, np.full(len(alone), 1 if status <= Status.AT_FLOOR else np.nan, dtype)
    i, j, values = map(np.concatenate, zip(own, *(part[:3] for part in parts), strict=True))
    return SparseFit(
        csr_array((values, (i, j)), (p, p)), error, steps, status, lam, data.table.names
    )
