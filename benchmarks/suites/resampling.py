"""A bootstrap of the whole choice, in a fresh process, beside a loop of qgraph's."""

from functools import partial
from typing import Any

import numpy as np

import jaxggm as gg
from benchmarks import peers
from benchmarks.inputs import Inputs
from benchmarks.measure import Cases, Rival, Row, in_fresh_process, once

PEER_RESAMPLES = 20  # its loop is linear in the resamples, so this many are timed and scaled
LOOP = """
invisible(loadNamespace("qgraph"))
run <- function() lapply(seq_len(count), function(b) {
  S <- cor(X[sample(nrow(X), replace = TRUE), ])
  suppressWarnings(suppressMessages(%s))
})
"""
CALLS = {
    "ggmModSelect": "qgraph::ggmModSelect(S, nrow(X), 0.5, stepwise=FALSE, verbose=FALSE)$graph",
    "EBICglasso": "qgraph::EBICglasso(S, nrow(X), 0.5)",
}


def as_qgraph(X: Any) -> gg.Selection:
    lams = gg.lambda_grid(R := gg.correlation(X), 100, min_ratio=0.01)
    return gg.select(S=R, n=len(X), refit=False, effective_n=False, lams=lams)


def ours(X: np.ndarray, procedure: Any, count: int) -> Row:
    seconds, found = once(partial(gg.inference.bootstrap, X, procedure, num_resamples=count))
    return Row(seconds, note=f"{found.num_edges} edges, {found.num_failed} resamples failed")


def race(X: np.ndarray, procedure: Any, peer: str, count: int) -> Row:
    def loop(name: str) -> Rival:
        seconds = peers.run_r(LOOP % CALLS[name], X=X, count=(some := min(count, PEER_RESAMPLES)))[
            0
        ]
        return Rival(name, seconds * count / some, note=f"scaled from {some} resamples")

    row = in_fresh_process(ours, X, procedure, count)
    return row._replace(rivals=peers.rival(peer, "qgraph", loop))


def cases(inputs: Inputs) -> Cases:
    X, count = inputs.table("bfi"), inputs.size(1000)
    X, title = X[~np.isnan(X).any(1)], f"{count:,} resamples of {inputs.label('bfi')}"
    yield f"{title}: `select`", partial(race, X, gg.select, "ggmModSelect", count)
    yield f"{title}: qgraph's grid, no refit", partial(race, X, as_qgraph, "EBICglasso", count)
