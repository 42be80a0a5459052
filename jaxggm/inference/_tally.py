"""Summaries of resampled weights, in memory that hardly grows with their number."""

from typing import Any

import numpy as np

from jaxggm._runtime.device import require_memory
from jaxggm._runtime.tracing import choose_array_namespace

TAIL_COPIES = 6  # two tails, and the copies made while one is merged


class Tally:
    """Running sums, and the few extreme values from which the percentile limits follow exactly."""

    def __init__(self, pairs: int, most: int, tail: float, dtype: np.dtype) -> None:
        self.tail, self.depth, self.count = tail, int(tail * (most - 1)) + 2, 0
        require_memory(
            TAIL_COPIES * self.depth * pairs * dtype.itemsize,
            f"Keeping the tails of {pairs:,} pairs",
            "Use fewer variables or resamples, or a higher level.",
        )
        self.sums = np.zeros((3, pairs))  # of the moves from a centre, their squares, and the edges
        self.centre: Any = None
        self.tails = [np.empty((0, pairs), dtype)] * 2  # the lowest values, and negated values

    def add(self, values: Any, converged: np.ndarray) -> None:
        """Take in a round of resamples, on the device that has them."""
        xp, kept = choose_array_namespace(values), converged[:, None]
        if not self.count:
            self.centre = xp.nan_to_num(values[converged.argmax()])
        self.count += int(converged.sum())
        moves = xp.where(kept, values - self.centre[None], 0)  # small, so float32 sums them well
        self.sums += np.array([x.sum(0) for x in (moves, moves**2, kept & (values != 0))])
        self.tails = [
            xp.sort(xp.concatenate([tail, xp.where(kept, x, np.inf)]), 0)[: self.depth].copy()
            for tail, x in zip(self.tails, (values, -values), strict=True)
        ]

    def summaries(self) -> tuple[np.ndarray, ...]:
        """The limits, mean, standard deviation and frequency, interpolated as by `np.quantile`."""
        if self.count < 2:
            return (np.full_like(self.sums[0], np.nan),) * 5
        below, share = divmod(self.tail * (self.count - 1), 1)
        lower, negated = (
            (1 - share) * tail[int(below)] + share * tail[int(below) + 1]
            for tail in map(np.asarray, self.tails)
        )
        mean, square, frequency = self.sums / self.count
        variance = (square - mean**2).clip(0) * self.count / (self.count - 1)
        return lower, 0 - negated, mean + np.asarray(self.centre), np.sqrt(variance), frequency
