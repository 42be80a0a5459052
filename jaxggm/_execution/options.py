"""The keyword arguments that every estimator shares, and their defaults."""

from functools import partial
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxggm._execution.traced_fit import WarmStart, get_fit_class, make_warm_start
from jaxggm._inputs.matrices import reordered
from jaxggm._results.base import Names, unwrap_result
from jaxggm._results.fit import Fit, unlabelled
from jaxggm._runtime.arguments import read_count, read_number, require_choice
from jaxggm._runtime.compiling import jit_or_numpy
from jaxggm._runtime.tracing import Numbers, get_working_dtype, is_traced
from jaxggm._solvers.certificate import StoppingCriteria
from jaxggm._solvers.problem import Problem
from jaxggm._solvers.solve import AUTO, SolverNames

DEFAULT_TOL = {"float32": 1e-4, "float64": 1e-6}
DEFAULT_MAX_STEPS = 12_000
METHODS: dict[str, SolverNames] = {"parallel": ("parallel", "admm"), "admm": ("admm",)}


class Options(NamedTuple):
    """The options of one call, as its user gave them."""

    init: Fit | None = None
    tol: float | Array | None = None
    max_steps: int | Array | None = None
    strict: bool = True
    method: str = "auto"
    auto: SolverNames = AUTO  # what that method means for this estimator

    def make_criteria(
        self, S: Numbers, tols: dict[str, float] = DEFAULT_TOL, steps: int = DEFAULT_MAX_STEPS
    ) -> StoppingCriteria:
        """The stopping rule, with these defaults, for the dtype of S."""
        dtype = get_working_dtype(S)
        tol = dtype.type(tols[dtype.name]) if self.tol is None else read_number(self.tol, "tol", 0)
        if self.max_steps is not None:
            steps = read_count(self.max_steps, "max_steps", may_be_traced=True)
        limit = steps if is_traced(steps) else np.int32(min(steps, 2**31 - 1))
        return StoppingCriteria(
            tol.astype(dtype), limit, np.bool_(self.tol is None), np.finfo(dtype).eps
        )

    def read_warm_start(self, problem: Problem, names: Names) -> WarmStart | None:
        """The warm start that `init` gives."""
        init = unwrap_result(self.init)
        if init is None:
            return None
        if type(init) is not (kind := get_fit_class(problem)):
            raise ValueError(f"init must be an earlier {kind.__name__}.")
        shape = problem.S.shape
        if np.ndim(init.status) or init.precision.shape not in (shape, shape[1:] * (shape[0] == 1)):
            raise ValueError(
                f"init must be one fit with the shape of S, but has shape {init.precision.shape}."
            )
        Z, W, usable = _start_if_converged(unlabelled(init), get_working_dtype(problem.S))
        Z, W = (reordered(A, init.names, names, "init") for A in (Z, W))
        return WarmStart(Z, W, usable)

    def list_solvers(self, problem: Problem) -> SolverNames:
        """The solvers that `method` allows on this problem."""
        methods = {"auto": self.auto, **METHODS}
        require_choice("method", self.method, methods)
        return methods[self.method if problem.has_sweeps else "admm"]


@partial(jit_or_numpy, static_argnums=1)
def _start_if_converged(fit: Fit, dtype: np.dtype) -> WarmStart:
    Z, W, usable = make_warm_start(fit, fit.converged)
    return WarmStart(Z.astype(dtype), W.astype(dtype), usable)
