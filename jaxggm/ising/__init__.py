"""Ising models: fit one to binary data, sample it, or enumerate it exactly."""

from jaxggm.ising.estimator import IsingFit, fit
from jaxggm.ising.exact import Moments, as_markov_field, log_partition, log_probability, moments
from jaxggm.ising.gibbs import sample
from jaxggm.ising.lattice import CRITICAL_BETA, sample_grid
from jaxggm.ising.model import Ising, conditionals, energy, recode

__all__ = [
    "CRITICAL_BETA",
    "Ising",
    "IsingFit",
    "Moments",
    "as_markov_field",
    "conditionals",
    "energy",
    "fit",
    "log_partition",
    "log_probability",
    "moments",
    "recode",
    "sample",
    "sample_grid",
]
