"""The other packages. Each is run only if it is installed."""

import contextlib
import io
import math
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import (
    ACCURACY,
    MAX_REPEATS,
    REPEAT_SECONDS,
    Rival,
    best,
    loosest,
    relative_error,
)

R_PACKAGES = ("glassoFast", "glmnet", "qgraph")
R_TIMEOUT = 180  # seconds; several times the slowest case, so that only a hang reaches it
R_TIMER = f"""
times <- c()
while (sum(times) < {REPEAT_SECONDS} && length(times) < {MAX_REPEATS}) {{
  began <- Sys.time()
  result <- run()
  times <- c(times, as.numeric(Sys.time() - began, units = "secs"))
}}
writeBin(c(min(times), as.double(unlist(result))), "result")
"""
GLASSO_FAST = """
matrices <- lapply(seq_len(dim(S)[3]), function(k) S[, , k])
penalties <- lapply(lams, function(lam) lam * (1 - diag(nrow(S))))
run <- function() {
  fit <- NULL
  Map(function(S, penalty) {
    fit <<- if (warm && !is.null(fit)) {
      glassoFast::glassoFast(S, penalty, tol, start = "warm", w.init = fit$w, wi.init = fit$wi)
    } else {
      glassoFast::glassoFast(S, penalty, tol)
    }
    fit$wi
  }, matrices, penalties)
}
invisible(loadNamespace("glassoFast"))
"""


@cache
def installed(package: str) -> bool:
    """Whether a Python module, or one of `R_PACKAGES`, can be loaded."""
    if package not in R_PACKAGES:
        return find_spec(package) is not None
    command = ["Rscript", "-e", f"library({package})"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def explain(error: Exception) -> str:
    """An exception, short enough for a cell of a table."""
    return f"failed: {type(error).__name__}: {' '.join(str(error).split())[:120]}"


def rival(name: str, package: str, race: Callable[[str], Rival]) -> tuple[Rival, ...]:
    """`(race(name),)` with the peer silenced, or `()` if it is not installed. It may fail."""
    if not installed(package):
        return ()
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            return (race(name),)
    except Exception as error:
        return (Rival(name, math.nan, note=explain(error)),)


def run_r(script: str, **arrays: Any) -> tuple[float, np.ndarray]:
    """Time, inside R, the function `run()` that a script defines.

    Each keyword becomes a numeric R variable of the same shape. Returns the best seconds, and
    `unlist(run())` as a flat array in R's column-major order.
    """
    with tempfile.TemporaryDirectory() as name:
        folder, lines = Path(name), []
        for variable, value in arrays.items():
            value = np.asarray(value, float)
            value.ravel("F").tofile(folder / f"{variable}.bin")
            lines.append(f'{variable} <- readBin("{variable}.bin", "double", {value.size})')
            if value.ndim > 1:
                lines.append(f"dim({variable}) <- c{value.shape}")
        (folder / "main.R").write_text("\n".join([*lines, script, R_TIMER]))
        done = subprocess.run(
            ["Rscript", "main.R"], cwd=folder, capture_output=True, text=True, timeout=R_TIMEOUT
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        result = np.fromfile(folder / "result")
    return float(result[0]), result[1:]


def glasso_fast(S: np.ndarray, lams: Any, exact: np.ndarray) -> tuple[Rival, ...]:
    """glassoFast on one problem, a stack of matrices, or a path (the faster of cold and warm)."""
    stack = S.reshape(-1, *S.shape[-2:]).T

    def solve(warm: bool, tol: float) -> tuple[float, np.ndarray]:
        return run_r(GLASSO_FAST, S=stack, lams=lams, tol=tol, warm=warm)

    def error_of(answer: np.ndarray) -> float:
        return relative_error(answer.reshape(exact.shape), exact)

    def race(name: str) -> Rival:
        cold = loosest(name, partial(solve, False), error_of)
        if np.ndim(lams) == 0:
            return cold
        warm = loosest(name, partial(solve, True), error_of, cold.tol)
        starts = cold._replace(note="cold"), warm._replace(note="warm")
        return min(starts, key=lambda start: (not start.error <= ACCURACY, start.seconds))

    return rival("glassoFast", "glassoFast", race)


def scikit_learn(S: np.ndarray, lam: float, exact: np.ndarray) -> tuple[Rival, ...]:
    """scikit-learn's coordinate descent, with its outer and inner tolerances tied."""

    def solve(tol: float) -> tuple[float, np.ndarray]:
        from sklearn.covariance import graphical_lasso

        return best(lambda: graphical_lasso(S, lam, tol=tol, enet_tol=tol)[1])

    error_of = partial(relative_error, exact=exact)
    return rival("scikit-learn", "sklearn", lambda name: loosest(name, solve, error_of))


def pyhuge(S: np.ndarray, lam: float, exact: np.ndarray) -> tuple[Rival, ...]:
    """pyhuge, which always penalises the diagonal and has no tolerance to set."""

    def race(name: str) -> Rival:
        from pyhuge import huge

        seconds, fit = best(lambda: huge(S, [lam], method="glasso", verbose=False))
        return Rival(name, seconds, relative_error(fit.icov[0], exact))

    return rival("pyhuge", "pyhuge", race)


def gglasso(
    S: np.ndarray, lam1: float, lam2: float, penalty: str, exact: np.ndarray
) -> tuple[Rival, ...]:
    """GGLasso's ADMM for the group penalty, or else for the chain, whose diagonal is not fused."""

    def race(name: str) -> Rival:
        from gglasso.solver.admm_solver import ADMM_MGL

        def fit(S: np.ndarray, tol: float) -> np.ndarray:
            start = np.broadcast_to(np.eye(S.shape[-1]), S.shape).copy()
            kind = "GGL" if penalty == "group" else "FGL"
            # Its absolute tolerance is multiplied by the number of entries, so leave it no part.
            return ADMM_MGL(S, lam1, lam2, kind, start, tol=1e-15, rtol=tol)[0]["Theta"]

        fit(S[:, :4, :4].copy(), 1e-2)  # Numba compiles on the first call
        error_of = partial(relative_error, exact=exact, axes=3)
        return loosest(name, lambda tol: best(lambda: fit(S, tol)), error_of, start=1e-5)

    return rival("GGLasso", "gglasso", race)
