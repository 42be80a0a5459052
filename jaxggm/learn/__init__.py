"""Learning penalties by gradient, and penalties that adapt to the fit."""

from jaxggm._estimators.concave import adaptive_glasso, mcp_glasso, scad_glasso
from jaxggm._estimators.reweighted import reweighted_glasso
from jaxggm.learn._losses import held_out_loss
from jaxggm.learn._minimize import History, Learned, minimize
from jaxggm.learn._splits import Splits, folds, holdout
from jaxggm.learn._strengths import positive

__all__ = [
    "History",
    "Learned",
    "Splits",
    "adaptive_glasso",
    "folds",
    "held_out_loss",
    "holdout",
    "mcp_glasso",
    "minimize",
    "positive",
    "reweighted_glasso",
    "scad_glasso",
]
