"""How close an estimate is to the truth.

An `estimate` or a `truth` is any result, or a precision matrix; for scores of edges, also a
networkx graph or any matrix whose non-zero entries are the edges. Variables are matched by label.
Leading axes (a path, classes) broadcast, and give a score each. The score of a failed fit is NaN.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxggm._inputs.labels import names_of
from jaxggm._inputs.matrices import read_edges
from jaxggm._inputs.precisions import precision_and_factor, read_precision
from jaxggm._linalg.factorizations import cholesky, lower_inverse
from jaxggm._linalg.products import diagonal, matmul, on_diagonal
from jaxggm._linalg.proxes import safe_sqrt
from jaxggm._results.base import Result
from jaxggm._results.fit import apply_to_valid
from jaxggm._runtime.arguments import read_number
from jaxggm._runtime.tracing import get_working_dtype


class Confusion(NamedTuple):
    """Counts of pairs: true and false positives, false and true negatives. NaN for a failure."""

    tp: Array
    fp: Array
    fn: Array
    tn: Array


def edge_precision(estimate: Any, truth: Any) -> Array:
    """The fraction of the edges found that are true; 0 if none was found."""
    tp, fp, _, _ = _confusion(estimate, truth)
    return _ratio(tp, tp + fp)


def edge_recall(estimate: Any, truth: Any) -> Array:
    """The fraction of the true edges that were found; 0 if there is none."""
    tp, _, fn, _ = _confusion(estimate, truth)
    return _ratio(tp, tp + fn)


def false_discovery_rate(estimate: Any, truth: Any) -> Array:
    """The fraction of the edges found that are false; 0 if none was found."""
    tp, fp, _, _ = _confusion(estimate, truth)
    return _ratio(fp, tp + fp)


def false_positive_rate(estimate: Any, truth: Any) -> Array:
    """The fraction of the absent edges that were found; 0 if there is none."""
    _, fp, _, tn = _confusion(estimate, truth)
    return _ratio(fp, fp + tn)


def roc_curve(path: Any, truth: Any) -> tuple[Array, Array]:
    """The false-positive and the true-positive rate of each graph of a path, in its own order."""
    return false_positive_rate(path, truth), edge_recall(path, truth)


def differences(joint: Any, *, tol: float = 0.0) -> Array:
    """The graph of the pairs whose precision entries differ between classes by more than `tol`.

    It takes the class axis away from a joint fit, a path of them or a truth. So any score of edges
    serves for differing edges too: `f1(differences(fit), differences(truth))`.

    >>> differences([[[1, 0.5], [0.5, 1]], [[2, 0.3], [0.3, 1]]]).tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """
    T, tol = read_precision(joint, "joint"), read_number(tol, "tol", 0, ends=True)
    if T.ndim - jnp.ndim(getattr(joint, "status", 0)) < 3:
        raise ValueError(f"Differences need a class axis, but the precision has shape {T.shape}.")
    gap = jnp.ptp(T, -3)
    return ((gap > tol) & ~on_diagonal(gap)) + 0 * gap


def f1(estimate: Any, truth: Any) -> Array:
    """The harmonic mean of `edge_precision` and `edge_recall`.

    >>> chain = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    >>> round(float(f1(jnp.ones((3, 3)), chain)), 3)
    0.8
    """
    tp, fp, fn, _ = _confusion(estimate, truth)
    return _ratio(2 * tp, 2 * tp + fp + fn)


def matthews(estimate: Any, truth: Any) -> Array:
    """The correlation over pairs of being found and being true; 0 if either is constant."""
    tp, fp, fn, tn = _confusion(estimate, truth)
    spread = jnp.sqrt((tp + fp) * (tn + fn)) * jnp.sqrt((tp + fn) * (tn + fp))
    return _ratio(tp * tn - fp * fn, spread)


def roc_auc(path: Any, truth: Any, *, skip_failed: bool = False) -> Array:
    """The area under the ROC curve of the graphs along the first axis of `path`, in any order.

    Straight lines join the points, from the empty graph to the complete one. The area is NaN if
    the truth is empty or complete, or if any fit failed, unless `skip_failed`.
    A joint path gives an area along `lam1s` for each of `lam2s` and each class.
    """
    return _roc_area(_along_path(path, truth), skip_failed)


def pr_auc(path: Any, truth: Any, *, skip_failed: bool = False) -> Array:
    """The area under the precision-recall curve of a path, as average precision.

    Each gain in recall, up to the complete graph, counts with the precision at which it is made.
    The area is NaN if the truth is empty, or if any fit failed, unless `skip_failed`.
    """
    return _pr_area(_along_path(path, truth), skip_failed)


def kl_loss(estimate: Any, truth: Any) -> Array:
    """`KL(truth || estimate) = (tr(E T^-1) - log det(E T^-1) - p) / 2`, for precisions E and T.

    >>> round(float(kl_loss([[2.0]], [[1.0]])), 4)
    0.1534
    """
    _, L = precision_and_factor(truth, "truth")
    return _kl_loss(*_paired(read_precision(estimate, "estimate", names_of(truth)), L))


def frobenius_loss(estimate: Any, truth: Any, *, relative: bool = False) -> Array:
    """The Frobenius norm of the difference of the precisions; if `relative`, over the truth's."""
    E, T = _paired(
        read_precision(estimate, "estimate", names_of(truth)), read_precision(truth, "truth")
    )

    def compute_distance(E: Array) -> Array:
        square = ((E - T) ** 2).sum((-2, -1))
        return jnp.where(square > 0, safe_sqrt(square), square)  # keeps NaN

    loss = apply_to_valid(compute_distance, E)
    return loss / jnp.linalg.matrix_norm(T) if relative else loss


def _paired(estimate: Array, truth: Array) -> list[Array]:
    if any(A.ndim < 2 or A.shape[-1] != A.shape[-2] for A in (estimate, truth)):
        raise ValueError(f"Expected square matrices, not {estimate.shape} and {truth.shape}.")
    shapes = zip(estimate.shape[::-1], truth.shape[::-1], strict=False)
    if estimate.shape[-1] != truth.shape[-1] or any(a != b and min(a, b) > 1 for a, b in shapes):
        raise ValueError(f"The estimate has shape {estimate.shape}, but the truth {truth.shape}.")
    return list(jnp.broadcast_arrays(estimate, truth))


def _graphs(estimate: Any, truth: Any, argument: str) -> tuple[Array, Array]:
    """Matrices that are non-zero on the edges, and hold NaN where a fit failed."""

    def read(graph: Any, argument: str) -> Any:
        edges: Any = read_edges(graph, argument, names_of(truth))
        if isinstance(graph, Result):
            return graph.where_converged(edges.astype(get_working_dtype(graph.weights)), jnp.nan)
        return edges

    return read(estimate, argument), read(truth, "truth")


def _confusion(estimate: Any, truth: Any) -> Confusion:
    return _count(*_paired(*_graphs(estimate, truth, "estimate")))


@jax.jit
def _count(E: Array, T: Array) -> Confusion:
    found, true = ((A != 0) | (A.mT != 0) for A in (E, T))
    failed = (jnp.isnan(E) | jnp.isnan(T)).any((-2, -1))
    cells = found & true, found & ~true, ~found & true, ~found & ~true
    counts = (jnp.triu(cell, 1).sum((-2, -1)).astype(E.dtype) for cell in cells)
    return Confusion(*(jnp.where(failed, jnp.nan, count) for count in counts))


def _ratio(top: Array, bottom: Array) -> Array:
    return top / jnp.where(bottom == 0, 1, bottom)


def _along_path(path: Any, truth: Any) -> Confusion:
    E, T = _graphs(path, truth, "path")
    if E.ndim <= T.ndim:
        raise ValueError(
            f"path must have a leading axis that the truth lacks, but the shapes are {E.shape} "
            f"and {T.shape}."
        )
    return _count(*_paired(E, T))


def _curve(counts: Confusion, skip_failed: bool) -> tuple[Array, Array]:
    """True and false positives along the path, with the empty and the complete graph added."""
    tp, fp, fn, tn = counts
    overall = jnp.nanmax if skip_failed else jnp.max  # NaN here makes the area NaN

    def with_ends(found: Array, missed: Array) -> Array:
        total = overall(found + missed, 0, keepdims=True)
        return jnp.concatenate([0 * total, jnp.nan_to_num(found), total])

    return with_ends(tp, fn), with_ends(fp, tn)


@partial(jax.jit, static_argnames="skip_failed")
def _roc_area(counts: Confusion, skip_failed: bool) -> Array:
    fp, tp = lax.sort(_curve(counts, skip_failed)[::-1], dimension=0, num_keys=2)
    return jnp.trapezoid(tp, fp, axis=0) / (tp[-1] * fp[-1])


@partial(jax.jit, static_argnames="skip_failed")
def _pr_area(counts: Confusion, skip_failed: bool) -> Array:
    tp, fp = lax.sort(_curve(counts, skip_failed), dimension=0, num_keys=2)
    return (jnp.diff(tp, axis=0) * _ratio(tp, tp + fp)[1:]).sum(0) / tp[-1]


@jax.jit
def _kl_loss(E: Array, L: Array) -> Array:
    return apply_to_valid(partial(_compute_divergence, L), E)


def _compute_divergence(L: Array, E: Array) -> Array:
    # With E = C C' and M = L^-1 C, the loss is a sum of non-negative terms: nothing cancels.
    dtype = jnp.result_type(E, L)
    C, L = cholesky(E).astype(dtype), L.astype(dtype)
    M = matmul(lower_inverse(L), C)
    excess = diagonal(M) ** 2 - 1
    off_diagonal = (jnp.where(on_diagonal(M), 0, M) ** 2).sum((-2, -1))
    return (off_diagonal + (excess - 2 * jnp.log(diagonal(M))).sum(-1)) / 2
