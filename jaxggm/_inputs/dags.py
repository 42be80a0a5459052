"""Validating the weights of a directed acyclic graph."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from jaxggm._runtime.tracing import Numbers, is_traced


def validate_acyclic(W: Numbers) -> None:
    """Raise `ValueError` if concrete (p, p) weights are not finite, or form a cycle."""
    if is_traced(W):
        return
    W = np.asarray(W)
    if not np.isfinite(W).all():
        raise ValueError(f"weights{np.argwhere(~np.isfinite(W))[0].tolist()} is NaN or infinite.")
    _, component = connected_components(csr_array(W != 0), connection="strong")
    cyclic = np.flatnonzero((np.bincount(component)[component] > 1) | (np.diag(W) != 0))
    if cyclic.size:
        raise ValueError(f"weights must be acyclic, but variable {cyclic[0]} lies on a cycle.")
