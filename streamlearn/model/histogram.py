"""Histograms of scores in fixed bins, each 1/256 of an octave wide, so that they suit scores of any scale."""

import math

import numpy as np

from streamlearn.compiled.array_types import Doubles
from streamlearn.compiled.compiling import inlined
from streamlearn.stored import State, Stored, array_of, require

# Bins are of even width below the first of these, and all beyond the second fall in the outermost.
_SMALL, _LARGE = 2.0**-10, 2.0**14
_SHIFT = 52 - 8
_FIRST = int(np.float64(_SMALL).view(np.int64)) >> _SHIFT
_HALF = (int(np.float64(_LARGE).view(np.int64)) >> _SHIFT) - _FIRST
BINS = 2 * _HALF
# Less than this is left of a count after seven halvings, and is dropped.
_LEAST_COUNT = 0.01


@inlined
def bin_of(value: float) -> int:
    size = abs(value) + _SMALL
    away = (np.float64(size).view(np.int64) >> _SHIFT) - _FIRST if size < _LARGE else _HALF - 1
    return int(_HALF + away if value > 0 else _HALF - 1 - away)


@inlined
def lower_edge(at: int) -> float:
    """Values in this bin and above are at least this. It takes BINS too."""
    size = np.int64((abs(at - _HALF) + _FIRST) << _SHIFT).view(np.float64) - _SMALL
    return float(size if at >= _HALF else -size)


def probability_at(at: int) -> float:
    """The probability whose log odds are a bin's lower edge."""
    return 1 / (1 + math.exp(min(-lower_edge(at), 700)))


@inlined
def log_expected_loss(margin: float, value: float) -> float:
    """Of a probability with these log odds, times a value. Of events of no value, the likeliest comes first."""
    return math.log(max(value, 1e-30)) + min(margin, 0.0) - math.log1p(math.exp(-abs(margin)))


@inlined
def halve(counts: Doubles, unit: float) -> None:
    """`unit` is the usual weight of what was counted."""
    for at in range(len(counts)):
        counts[at] = counts[at] / 2 if counts[at] >= 2 * _LEAST_COUNT * unit else 0.0


class Histograms(Stored):
    """Counts by bin, of which only those that hold anything are stored."""

    def __init__(self, *shape: int) -> None:
        self.counts = np.zeros((*shape, BINS))

    def to_state(self) -> State:
        used = np.flatnonzero(self.counts)
        return {"bins": used.astype(np.int32), "counts": self.counts.ravel()[used]}

    def load(self, state: State) -> None:
        used = array_of(state, "bins", np.int32, (None,))
        require(((used >= 0) & (used < self.counts.size)).all(), "a histogram's bin")
        self.counts.ravel()[used] = array_of(state, "counts", np.float64, used.shape)
        require(((self.counts >= 0) & (self.counts < 1e100)).all(), "a histogram's count")
