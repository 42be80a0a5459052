"""Exact results for small models, by enumerating all 2^p states."""

from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxggm import mrf
from jaxggm._inputs.labels import names_of
from jaxggm._linalg.products import matmul
from jaxggm.ising.model import Ising, checked, energy

BLOCK = 2**10  # states summed at a time; one long float32 sum would lose three digits


class Moments(NamedTuple):
    """`E[x]` and `E[x x']`, in the model's coding."""

    mean: Array
    second: Array


def as_markov_field(model: Ising) -> mrf.MarkovField:
    """The model as clique potentials, one per site and one per pair. Value 1 stands for x = 1."""
    return replace(_cliques(checked(model)), names=names_of(model))


def log_partition(model: Ising) -> Array:
    """`log sum_x exp(-energy(x))`, for up to 24 variables.

    >>> round(float(jnp.exp(log_partition(Ising(jnp.zeros((3, 3)), jnp.zeros(3))))), 3)
    8.0
    """
    return mrf.log_partition(as_markov_field(model))


def log_probability(model: Ising, x: Any) -> Array:
    """`log P(x)` for states of shape (..., p), for up to 24 variables."""
    return -energy(model, x) - log_partition(model)


def moments(model: Ising) -> Moments:
    """The exact first and second moments, for up to 24 variables."""
    return _moments(checked(model))


@jax.jit
def _cliques(model: Ising) -> mrf.MarkovField:
    p, values = len(model.field), np.array(model.coding, model.field.dtype)
    mrf.count_states((2,) * p)  # refuse before building p^2 tables
    pairs = list(combinations(range(p), 2))
    tables = [model.field[i] * values for i in range(p)]
    tables += [model.coupling[pair] * np.outer(values, values) for pair in pairs]
    return mrf.MarkovField(tuple(tables), (*((i,) for i in range(p)), *pairs), (2,) * p)


@jax.jit
def _moments(model: Ising) -> Moments:
    field = _cliques(model)
    block = min(BLOCK, 2 ** len(field.sizes))
    P = mrf.joint(field).reshape(-1, block, 1)
    x = jnp.where(mrf.states(field.sizes) == 1, 1, model.coding[0]).astype(P.dtype)
    x = x.reshape(len(P), block, -1)
    return Moments((P * x).sum(1).sum(0), matmul(x.mT, P * x).sum(0))
