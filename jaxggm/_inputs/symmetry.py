"""The one check of symmetry."""

from typing import Any

from jax.typing import ArrayLike

from jaxggm._runtime.arguments import is_sparse

SYMMETRY_TOLERANCE = 1e-4  # relative; far above rounding, and far below any mistake


def find_asymmetry(A: Any, scale: ArrayLike) -> Any:
    """Return the mask of the entries that differ from their transposes.

    Args:
        A: Dense (..., p, p) matrices, or a sparse (p, p) one. NaN is never marked.
        scale: The magnitude of each entry, or of all, to which the tolerance is relative.
    """
    return abs(A - (A.T if is_sparse(A) else A.mT)) > SYMMETRY_TOLERANCE * scale
