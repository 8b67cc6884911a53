"""The area under the ROC curve, from histograms that merge and stay small."""

from __future__ import annotations

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamopt.data import Floats

Keys = NDArray[np.int64]
Histogram = tuple[Keys, Floats]

MAX_BINS = 1 << 17


@dataclass(frozen=True)
class Ranking:
    """The weight of each class at each score.

    While a class has more than `MAX_BINS` distinct scores, all scores lose their last bit. The bins
    so depend on the scores alone, and not on the order or the parts in which they came.
    """

    negatives: Histogram
    positives: Histogram
    lost_bits: int

    @staticmethod
    def of(scores: Floats, is_positive: NDArray[np.bool_], weights: Floats | None) -> Ranking:
        bits = (scores + 0.0).view(np.int64)  # Adding zero turns -0.0 into 0.0.
        keys = bits ^ ((bits >> 63) & np.iinfo(np.int64).max)  # These sort as the scores do.
        sides = [
            _sorted(keys[side], None if weights is None else weights[side])
            for side in (~is_positive, is_positive)
        ]
        return _binned(sides, 0)

    def __add__(self, other: Ranking) -> Ranking:
        lost = max(self.lost_bits, other.lost_bits)
        sides = [
            _sorted(
                np.concatenate([a[0] >> (lost - self.lost_bits), b[0] >> (lost - other.lost_bits)]),
                np.concatenate([a[1], b[1]]),
            )
            for a, b in ((self.negatives, other.negatives), (self.positives, other.positives))
        ]
        return _binned(sides, lost)

    def auc(self) -> float:
        """The chance that a positive row outscores a negative one, with ties counted as half."""
        (negative_keys, negative), (keys, positive) = self.negatives, self.positives
        if not len(negative) or not len(positive):
            return math.nan
        below = np.concatenate([[0.0], negative.cumsum()])
        beaten = below[negative_keys.searchsorted(keys, "left")]
        beaten += below[negative_keys.searchsorted(keys, "right")]
        return float(beaten @ positive / (2 * below[-1] * positive.sum()))


def _sorted(keys: Keys, weights: Floats | None) -> Histogram:
    if weights is None:
        return np.sort(keys), np.ones(len(keys))
    order = keys.argsort(kind="stable")  # This kind merges sorted runs in linear time.
    return keys[order], weights[order]


def _binned(sides: list[Histogram], lost_bits: int) -> Ranking:
    changes = [(keys[1:] ^ keys[:-1]).view(np.uint64) for keys, _ in sides]

    def fits(bits: int) -> bool:
        return all(np.count_nonzero(change >= 1 << bits) < MAX_BINS for change in changes)

    more = 0 if fits(0) else bisect_left(range(64), True, key=fits)
    bins = []
    for (keys, weights), change in zip(sides, changes, strict=True):
        starts = np.flatnonzero(np.concatenate([[len(keys) > 0], change >= 1 << more]))
        bins.append((keys[starts] >> more, np.add.reduceat(weights, starts)))
    return Ranking(bins[0], bins[1], lost_bits + more)
