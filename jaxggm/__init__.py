"""Sparse graphical models in pure JAX: certified, differentiable and batched."""

from importlib import import_module
from types import ModuleType

from jaxggm._estimators.glasso import glasso, glasso_path, known_graph
from jaxggm._estimators.likelihood import as_fit, log_likelihood
from jaxggm._estimators.paths import estimator_path
from jaxggm._estimators.structured import hub_glasso, joint_glasso, joint_path, latent_glasso, solve
from jaxggm._inputs.correlations import correlation
from jaxggm._inputs.moments import class_covariances, covariance
from jaxggm._report.edges import edges
from jaxggm._results.base import ConvergenceError, Result
from jaxggm._results.data_spec import DataSpec
from jaxggm._results.fit import Fit, HubFit, LatentFit
from jaxggm._results.nodewise import NeighborhoodFit
from jaxggm._runtime.batching import batch_map
from jaxggm._selection.criteria import information_criterion
from jaxggm._selection.grids import lambda_grid
from jaxggm._selection.joint import select_joint
from jaxggm._selection.neighborhood import neighborhood
from jaxggm._selection.result import Selection
from jaxggm._selection.select import select
from jaxggm._solvers.certificate import Status

__all__ = [
    "ConvergenceError",
    "DataSpec",
    "Fit",
    "HubFit",
    "LatentFit",
    "NeighborhoodFit",
    "Result",
    "Selection",
    "Status",
    "as_fit",
    "batch_map",
    "class_covariances",
    "correlation",
    "covariance",
    "edges",
    "estimator_path",
    "glasso",
    "glasso_path",
    "hub_glasso",
    "information_criterion",
    "joint_glasso",
    "joint_path",
    "known_graph",
    "lambda_grid",
    "latent_glasso",
    "log_likelihood",
    "neighborhood",
    "select",
    "select_joint",
    "solve",
]
_SUBMODULES = (
    "boltzmann",
    "gaussian",
    "graphs",
    "inference",
    "ising",
    "learn",
    "mrf",
    "penalties",
    "plot",
    "simulate",
    "sklearn",
    "sparse",
)


def __getattr__(name: str) -> ModuleType:
    """Import a submodule on first use, so that `import jaxggm` needs no extra."""
    if name in _SUBMODULES:
        return import_module(f"jaxggm.{name}")
    raise AttributeError(f"module 'jaxggm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
