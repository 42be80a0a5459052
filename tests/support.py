"""Test problems, and access to the real data and peers' answers that sit beside the checkout."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

# cvxpy needs OSQP, which has no build for Python 3.15.
HAS_CVXPY_BUILD = sys.version_info < (3, 15)
requires_cvxpy = pytest.mark.skipif(not HAS_CVXPY_BUILD, reason="cvxpy has no build")


def _shared(*parts):
    path = SHARED.joinpath(*parts)
    if not path.exists():
        pytest.skip(f"{path.name} is not available")
    return path


def reference(name):
    return dict(np.load(_shared("reference", f"{name}.npz")))


def dataset(file):
    return pd.read_csv(_shared("data", file))


def ar(p, r):
    """The matrix with entries r^|i-j|."""
    return r ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))


def draw(covariance, n, seed=0):
    normal = np.random.default_rng(seed).standard_normal((n, len(covariance)))
    return normal @ np.linalg.cholesky(covariance).T


def relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual, float) - expected) / np.linalg.norm(expected)
