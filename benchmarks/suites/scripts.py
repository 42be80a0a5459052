"""Whole scripts in fresh processes, with no compilation cache: read a table, and choose a graph."""

import compileall
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import jaxggm as gg
from benchmarks import peers
from benchmarks.inputs import Inputs
from benchmarks.measure import Cases, Rival, Row, once, timed

RUNS = 3  # the best counts, so that each finds its files in memory
READ = {
    "python": 'import pandas as pd\nX = pd.read_csv("table.csv")\n',
    "R": 'X <- as.matrix(read.csv("table.csv"))\n',
}
# Our line, and then the peer, its package and its line.
JOBS = {
    "EBIC": ("gg.select(X)", "qgraph", "qgraph", "qgraph::EBICglasso(cor(X), nrow(X))"),
    "StARS": (
        'gg.select(X, criterion="stars")',
        "huge",
        "pyhuge",
        "from pyhuge import huge, huge_select\n"
        'huge_select(huge(X.values, method="glasso", verbose=False), "stars", verbose=False)',
    ),
    "cross-validation": (
        'gg.select(X, criterion="cv")',
        "scikit-learn",
        "sklearn",
        "from sklearn.covariance import GraphicalLassoCV\nGraphicalLassoCV().fit(X / X.std())",
    ),
    "Ising model": (
        "gg.ising.fit(X > X.mean())",
        "glmnet",
        "glmnet",
        "B <- 1 * (scale(X) > 0)\n"
        'for (j in seq_len(ncol(B))) glmnet::glmnet(B[, -j], B[, j], "binomial")',
    ),
}
MODEL_SELECT = """
invisible(loadNamespace("qgraph"))
run <- function() {
  qgraph::ggmModSelect(cor(X), nrow(X), 0.5, stepwise = FALSE, verbose = FALSE)$graph
}
"""


def seconds_for(language: str, script: str, X: np.ndarray) -> float:
    """The time from starting an interpreter to its exit."""
    command = ["Rscript" if language == "R" else sys.executable, "script"]
    root = str(Path(gg.__file__).parents[1])
    compileall.compile_dir(Path(gg.__file__).parent, quiet=1)  # as installing it would
    environment = os.environ | {"PYTHONPATH": root}
    with tempfile.TemporaryDirectory() as folder:
        header = ",".join(f"x{j}" for j in range(X.shape[1]))
        np.savetxt(Path(folder, "table.csv"), X, "%g", ",", header=header, comments="")
        Path(folder, "script").write_text(READ[language] + script)
        run = partial(subprocess.run, cwd=folder, env=environment, check=True, capture_output=True)
        return min(once(partial(run, command))[0] for _ in range(RUNS))


def whole_script(X: np.ndarray, ours: str, name: str, package: str, theirs: str) -> Row:
    language = "R" if package in peers.R_PACKAGES else "python"
    rivals = peers.rival(name, package, lambda name: Rival(name, seconds_for(language, theirs, X)))
    return Row(seconds_for("python", f"import jaxggm as gg\nprint({ours})", X), rivals=rivals)


def in_a_session(X: np.ndarray, earlier: np.ndarray | None) -> Row:
    """Warm; or the first call on a table, after one on an `earlier` table of another shape."""
    if earlier is None:
        row = Row(timed(partial(gg.select, X))[0].seconds)
    else:
        gg.select(earlier)
        row = Row(once(partial(gg.select, X))[0])
    race = lambda name: Rival(name, peers.run_r(MODEL_SELECT, X=X)[0])  # noqa: E731
    return row._replace(rivals=peers.rival("ggmModSelect", "qgraph", race))


def cases(inputs: Inputs) -> Cases:
    X, name = inputs.table("bfi"), inputs.label("bfi")
    X = X[~np.isnan(X).any(1)]
    for title, job in JOBS.items():
        yield f"script, {name}: {title}", partial(whole_script, X, *job)
    yield f"`select` on {name}, warm", partial(in_a_session, X, None)
    yield "`select` on a second table, of a nearby shape", partial(in_a_session, X[:2000, :-2], X)
