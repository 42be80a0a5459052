"""The distribution of each kind of column, given its linear predictor.

Each loss is `A(eta) - y . eta` up to a constant, for (K, n) arrays: K is the number of levels of a
categorical column and 1 otherwise. So the gradient is `mean - y`, and the curvature is the
derivative of `mean`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import logit, xlogy


class Family(NamedTuple):
    """The mean, its inverse, and the loss of each row above that of a perfect fit."""

    mean: Callable[[Array], Array]
    link: Callable[[Array], Array]
    loss: Callable[[Array, Array], Array]


FAMILIES = {
    "continuous": Family(
        mean=lambda eta: eta,
        link=lambda mean: mean,
        loss=lambda eta, y: ((eta - y) ** 2 / 2).sum(-2),
    ),
    "binary": Family(
        mean=jax.nn.sigmoid,
        link=logit,
        loss=lambda eta, y: jax.nn.softplus((1 - 2 * y) * eta).sum(-2),
    ),
    "categorical": Family(
        mean=lambda eta: jax.nn.softmax(eta, axis=-2),
        link=jnp.log,
        loss=lambda eta, y: -(y * jax.nn.log_softmax(eta, axis=-2)).sum(-2),
    ),
    "count": Family(
        mean=jnp.exp,
        link=jnp.log,
        loss=lambda eta, y: (jnp.exp(eta) - y + xlogy(y, y) - y * eta).sum(-2),
    ),
}
