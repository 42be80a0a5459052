"""Boltzmann machines, trained with optax by the difference of data and model moments.

The fully visible machine is an `ising.Ising` model, and `jaxggm.ising` samples and scores it. The
other functions here are for the restricted machine.
"""

from jaxggm.boltzmann.restricted import (
    RBM,
    as_ising,
    free_energy,
    hidden_probabilities,
    log_partition,
    log_probability,
    sample,
    visible_probabilities,
)
from jaxggm.boltzmann.training import Trained, fit_rbm, fit_visible

__all__ = [
    "RBM",
    "Trained",
    "as_ising",
    "fit_rbm",
    "fit_visible",
    "free_energy",
    "hidden_probabilities",
    "log_partition",
    "log_probability",
    "sample",
    "visible_probabilities",
]
