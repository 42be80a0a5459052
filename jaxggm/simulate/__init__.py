"""True models, samples from them, and scores of estimates. All of it works under jit and vmap."""

from jaxggm.simulate._models import ising, precision, related_precisions, sample, strength
from jaxggm.simulate._scores import (
    differences,
    edge_precision,
    edge_recall,
    f1,
    false_discovery_rate,
    false_positive_rate,
    frobenius_loss,
    kl_loss,
    matthews,
    pr_auc,
    roc_auc,
    roc_curve,
)

__all__ = [
    "differences",
    "edge_precision",
    "edge_recall",
    "f1",
    "false_discovery_rate",
    "false_positive_rate",
    "frobenius_loss",
    "ising",
    "kl_loss",
    "matthews",
    "pr_auc",
    "precision",
    "related_precisions",
    "roc_auc",
    "roc_curve",
    "sample",
    "strength",
]
