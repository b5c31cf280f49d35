"""Smoothing and thinning, and a curve as the page gets it: smoothed in advance, and then thinned.

The page cannot smooth for itself. A thinned curve is only extremes, and their average is not the curve's.
"""

import math
from typing import NamedTuple

import numpy as np

from ..model import Floats, Ints

_MOST_POINTS = 2000
_MOST_GAPS = 20


def smoothed(values: Floats, weight: float) -> Floats:
    """TensorBoard's moving average, which is corrected for its start at zero."""
    sums = values * (1 - weight)
    # Each pass doubles the number of earlier values that a sum holds.
    reach = 1
    while reach < len(values) and weight**reach > 0:
        sums[reach:] += weight**reach * sums[:-reach]
        reach *= 2
    # After `reach` values the correction is 1, and powers that underflow are slow.
    start = sums[:reach]
    start /= 1 - weight ** np.arange(1, len(start) + 1)
    return sums


def _extremes(stretches: Ints, values: Floats) -> Ints:
    """Where the lowest and the highest value of each stretch are, and both ends. `stretches` numbers them in order."""
    is_first = np.diff(stretches, prepend=-1) != 0
    starts = np.flatnonzero(is_first)
    numbers = np.cumsum(is_first) - 1
    kept = [np.array([0, len(values) - 1])]
    for extreme in (np.minimum, np.maximum):
        equal = np.flatnonzero(values == extreme.reduceat(values, starts)[numbers])
        kept.append(equal[np.searchsorted(equal, starts)])
    return np.unique(np.concatenate(kept))


def points_to_draw(values: Floats) -> Ints:
    """The positions that a picture draws. Each stretch keeps its extremes, so that a spike still shows."""
    positions = np.arange(len(values))
    if len(values) <= _MOST_POINTS:
        return positions
    stretch = math.ceil(len(values) / (_MOST_POINTS // 2))
    return _extremes(positions // stretch, values)


class Trace(NamedTuple):
    x: Floats
    values: Floats
    """By weight, part and point. The first weight is 0. The parts are the value, and perhaps its standard deviation."""
    positions: Ints
    """Of each point, in the whole curve."""
    stretch: int
    """Of so many points in a row, the lowest and the highest are kept."""
    gaps: Floats
    """Some of the x at which the value is NaN or infinite, with the first and the last."""
    not_finite: int
    not_positive: int
    unplaced: int
    """How many points have no x."""

    @classmethod
    def of(cls, x: Floats, y: Floats, std: "Floats | None", weights: tuple[float, ...]) -> "Trace":
        placed = np.isfinite(x)
        finite = np.abs(y) < 1e300
        gaps = x[placed & ~finite]
        parts = np.stack([y] if std is None else [y, std])[:, placed & finite]
        values = np.full((len(weights), *parts.shape), np.nan)
        for at, part in enumerate(parts):
            is_finite = np.isfinite(part)  # a mean of one run has no deviation
            for level, weight in enumerate(weights):
                values[level, at, is_finite] = smoothed(part[is_finite], weight)
        return cls(
            x=x[placed & finite],
            values=values,
            positions=np.arange(parts.shape[1]),
            stretch=1,
            gaps=gaps[np.linspace(0, len(gaps) - 1, min(len(gaps), _MOST_GAPS)).astype(int)],
            not_finite=len(gaps),
            not_positive=int((parts[0] <= 0).sum()),
            unplaced=int((~placed).sum()),
        ).thinned(_MOST_POINTS)

    def thinned(self, most: int) -> "Trace":
        """To about `most` points. A new stretch is made of whole earlier ones, so its extremes are the curve's."""
        if len(self.x) <= most:
            return self
        whole = int(self.positions[-1]) + 1
        stretch = self.stretch * math.ceil(whole / (self.stretch * (most // 2)))
        kept = _extremes(self.positions // stretch, self.values[0, 0])
        return self._replace(
            x=self.x[kept], values=self.values[..., kept], positions=self.positions[kept], stretch=stretch
        )
