"""The design that all regressions share: every column as a response and as a predictor.

A categorical variable expands into one indicator for each level, so p variables make m columns.
With no level left out as a baseline, the graph does not depend on how levels are named.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm._linalg.products import einsum, long_matmul, matmul
from jaxggm._linalg.proxes import clip_spectrum
from jaxggm._nodewise.families import FAMILIES
from jaxggm._nodewise.losses import LeastSquares, Likelihood, Loss
from jaxggm._runtime.compiling import cached_jit
from jaxggm._runtime.sizes import round_up_size
from jaxggm._runtime.trees import STATIC, pytree

MIN_MISSING_FRACTION = 0.15  # of the rows; with fewer, a mean in their place does little harm
MIN_ROW_COUNT = 30  # a regression is not cut down to fewer
ROW_COUNT_UNIT = 128  # longer tables are padded by under a quarter
# The starting mean of a level that a resample lacks; zero has no finite link.
MIN_INITIAL_MEAN = 1e-6


class Group(NamedTuple):
    """Variables of one kind and width, which are solved as one batch."""

    kind: str
    nodes: np.ndarray
    rows: np.ndarray  # (len(nodes), K)


@pytree
@dataclass(frozen=True)
class Design:
    """Data with a row for each column, so that gathering a working set copies whole rows."""

    Z: Array  # (m + 1, n) ones, then standardised predictors, with gaps at the mean
    Y: Array  # (m, n) responses: standardised if continuous, else indicators or counts
    observed: Array  # (m, n)
    fitted: Array  # (m, n) the rows of each regression: those observed, or fewer
    centre: Array  # (m,) the predictors' means
    scale: Array  # (m,) and their standard deviations, with divisor n
    kinds: tuple[str, ...] = field(metadata=STATIC)
    sizes: tuple[int, ...] = field(metadata=STATIC)
    has_gaps: bool = field(metadata=STATIC)
    strengths: Any = None  # (p, m + 1) factors on each regression's lam, for each row of Z

    @property
    def widths(self) -> np.ndarray:
        """The number of columns of each variable."""
        return np.array(self.sizes)

    @property
    def owner(self) -> np.ndarray:
        """The variable that each column belongs to."""
        return np.repeat(np.arange(len(self.kinds)), self.widths)

    @property
    def first(self) -> np.ndarray:
        """The first column of each variable."""
        return np.cumsum(self.widths) - self.widths

    @property
    def continuous(self) -> np.ndarray:
        """Which variables are continuous."""
        return np.array(self.kinds) == "continuous"

    @property
    def groups(self) -> list[Group]:
        """The variables, in batches that share a compile."""
        kinds = np.array(self.kinds)
        widths = self.widths
        groups = []
        for kind, width in sorted(set(zip(self.kinds, widths.tolist(), strict=True))):
            nodes = np.flatnonzero((kinds == kind) & (widths == width))
            rows = self.first[nodes, None] + np.arange(width)
            groups.append(Group(kind, nodes, rows.astype(np.int32)))
        return groups


class Objectives(NamedTuple):
    """The regressions on some of the rows. `factors` multiply lam on each column of Z."""

    losses: dict[str, Loss]
    factors: Array
    null: Array  # (m, m + 1) the fit with intercepts alone
    spread: Array  # (p,) the largest standard deviation among a response's columns
    magnitude: Array  # (p,) and the largest root mean square
    varies: Array  # (p,) whether the response takes more than one value
    null_deviance: Array  # (p,)


@cached_jit
def restrict_to_observed_neighbors(design: Design, neighbours: Array) -> Design:
    """Fit each discrete response only where its (p, p) neighbours with many gaps are observed.

    Filling such a predictor with its mean lets the variables behind it stand in for it.
    """
    absent = ~design.observed[design.first]
    is_often_missing = (neighbours & (absent.mean(1) > MIN_MISSING_FRACTION)[None]).astype(
        design.Z.dtype
    )
    rows = (
        design.observed
        & (matmul(is_often_missing, absent.astype(is_often_missing.dtype)) == 0)[design.owner]
    )
    usable = (
        (rows.sum(1) >= MIN_ROW_COUNT)
        & ~design.continuous[design.owner]
        & _has_variation(design.Y, rows)
    )
    usable = jax.ops.segment_min(usable.astype(jnp.int32), design.owner, len(absent))[design.owner]
    return replace(design, fitted=jnp.where(usable[:, None] > 0, rows, design.observed))


def _has_variation(Y: Array, rows: Array) -> Array:
    return Y.max(1, where=rows, initial=-jnp.inf) > Y.min(1, where=rows, initial=jnp.inf)


@cached_jit
def make_objectives(design: Design, used: Array, standardize: bool) -> Objectives:
    """The regressions on the rows that the (n,) mask `used` marks."""
    Z = design.Z
    Y = design.Y
    is_observed = (design.fitted & used[None]).astype(Z.dtype)
    weights = is_observed / jnp.maximum(is_observed.sum(1, keepdims=True), 1)
    mean = (weights * Y).sum(1)
    spread = jnp.sqrt((weights * (Y - mean[:, None]) ** 2).sum(1))
    losses: dict[str, Loss] = {}
    padded = _pad_rows(Z), _pad_rows(Y), _pad_rows(weights)
    null = jnp.zeros((len(Y), len(Z)), Z.dtype)
    for kind, _, rows in design.groups:
        if kind == "continuous":
            losses[kind] = LeastSquares(_compute_gram(design, used))
            level = mean[rows]
        else:
            losses[kind] = Likelihood(*padded, kind)
            level = jnp.clip(
                mean[rows], MIN_INITIAL_MEAN, None if kind == "count" else 1 - MIN_INITIAL_MEAN
            )
        null = null.at[rows, 0].set(FAMILIES[kind].link(level))
    factors = jnp.where(standardize, 1, 1 / jnp.pad(design.scale, (1, 0), constant_values=1))
    factors = jnp.where(jnp.isfinite(Z).all(), factors, jnp.nan)
    spread, magnitude = (
        jax.ops.segment_max(values, design.owner, len(design.kinds))
        for values in (spread, jnp.hypot(spread, mean))
    )
    differs = _has_variation(Y, is_observed > 0).astype(jnp.int32)
    varies = jax.ops.segment_max(differs, design.owner, len(design.kinds)) > 0
    null_deviance = _sum_deviances(design, null[:, :1] + 0 * Y, used)
    return Objectives(losses, factors, null, spread, magnitude, varies, null_deviance)


def _pad_rows(A: Array) -> Array:
    """Append observations of zero weight, so that tables of nearby lengths share a solver."""
    row_count = A.shape[1]
    return jnp.pad(A, ((0, 0), (0, round_up_size(row_count, unit=ROW_COUNT_UNIT) - row_count)))


def _compute_gram(design: Design, used: Array) -> Array:
    sums = long_matmul(design.Z * used[None], design.Z)
    if not design.has_gaps:
        return sums / used.sum().astype(sums.dtype)
    # Each moment comes from the rows that its pair shares. Such a matrix may be indefinite, and
    # the lasso on it unbounded.
    is_observed = jnp.vstack([used[None], design.observed & used[None]]).astype(sums.dtype)
    return clip_spectrum(sums / jnp.maximum(einsum("jn,kn->jk", is_observed, is_observed), 1))


@cached_jit
def compute_deviances(design: Design, B: Array, used: Array) -> tuple[Array, Array]:
    """Twice each variable's loss over the marked rows, or its RSS; and the number of those rows."""
    rows = (design.fitted[design.first] & used[None]).sum(1, dtype=B.dtype)
    return _sum_deviances(design, matmul(B, design.Z), used), rows


def _sum_deviances(design: Design, eta: Array, used: Array) -> Array:
    total = jnp.zeros(len(design.kinds), eta.dtype)
    for kind, nodes, rows in design.groups:
        losses = FAMILIES[kind].loss(eta[rows], design.Y[rows])
        counted = design.fitted[rows[:, 0]] & used[None]
        total = total.at[nodes].set(2 * jnp.where(counted, losses, 0).sum(1))
    return total


@cached_jit
def compute_max_lams(design: Design, objectives: Objectives) -> Array:
    """For each variable, the lam at which its first predictor enters."""
    largest = jnp.zeros_like(objectives.spread)
    for kind, nodes, rows in design.groups:
        G = jax.vmap(objectives.losses[kind].gradient)(jnp.asarray(rows), objectives.null[rows])
        gradient_magnitude = jnp.abs(G).max(1)[:, 1:] / objectives.factors[None, 1:]
        other = nodes[:, None] != jnp.asarray(design.owner)[None]
        largest = largest.at[nodes].set(jnp.where(other, gradient_magnitude, 0).max(1))
    return largest
