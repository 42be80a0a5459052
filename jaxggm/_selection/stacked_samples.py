"""The samples of one class or several, on the scale on which they are fitted."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxggm._inputs.evidence import Evidence
from jaxggm._inputs.sample import Sample
from jaxggm._linalg.products import outer
from jaxggm._runtime.tracing import Numbers, choose_array_namespace, get_working_dtype

CLEAR = 3  # standard errors; the handicap is whole up to here, and gone at twice as many


class StackedSamples(NamedTuple):
    """Everything has a leading axis over the classes.

    Attributes:
        ties: The name of the joint penalty, if there is one.
        S: The standardised matrices, and `scale` the deviations that standardise them.
        doubt: Each pair's inflation, over the `least` that any pair has.
    """

    samples: list[Sample]
    ties: str | None
    S: Any
    scale: Any
    evidence: Evidence
    doubt: Numbers
    least: Any

    @property
    def penalty_weights(self) -> Any:
        """The (p, p) factor on each pair's penalty: its standard error, over the smallest.

        It fades for a correlation that is clear of its noise. Shrinking that one more than the
        others would only join its neighbours.
        """
        xp = choose_array_namespace(self.S, self.doubt)
        n = self.evidence.n[:, None, None]
        R = xp.abs(self.S) / outer(xp.sqrt(self.S.diagonal(0, 1, 2)))
        z = xp.arctanh(R.clip(0, 0.9)) * (n / self.least / self.doubt) ** 0.5
        factors = 1 + (self.doubt**0.5 - 1) * (2 - z / CLEAR).clip(0, 1)
        factors = (factors * n / n.sum()).sum(0)
        return (factors + factors.T) / 2


def stack_samples(samples: list[Sample], ties: str | None = None) -> StackedSamples:
    """Stack the classes."""
    parts = [(sample.R, sample.sd, sample.evidence) for sample in samples]
    if any(sample.evidence.noise is not None for sample in samples):  # the gaps may be in one class
        parts = [(R, sd, replace(e, noise=e.doubt - e.shared)) for R, sd, e in parts]
    xp = choose_array_namespace(parts)
    R, sds, evidence = jax.tree.map(lambda *leaves: xp.stack(leaves), *parts)
    evidence = jax.tree.map(lambda x: x.astype(get_working_dtype(R)), evidence)
    scale = compute_common_scale(sds, evidence.n, ties)
    eye = np.eye(R.shape[-1], dtype=bool)[None]
    least = xp.where(eye & (R.shape[-1] > 1), np.inf, evidence.doubt).min()
    doubt = xp.where(eye, 1, evidence.doubt / least)
    return StackedSamples(samples, ties, R * outer(sds / scale), scale, evidence, doubt, least)


def compute_common_scale(sds: Numbers, n: Numbers, ties: str | None) -> Any:
    """The deviations (..., K, p) that each class is divided by.

    Values can be tied only in one unit, so it is pooled by rows. A group penalty ties none, and
    each class keeps its own, so that its gain does not matter.
    """
    if ties in (None, "group"):
        return sds
    xp = choose_array_namespace(sds, n)
    first = sds[..., :1, :]
    shares = xp.broadcast_to((n / n.sum())[:, None], sds.shape)
    pooled = first * xp.sqrt((shares * (sds / first) ** 2).sum(-2, keepdims=True))
    return xp.broadcast_to(pooled, sds.shape)
