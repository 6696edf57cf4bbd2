"""How long labels take, and whether they must be held back so that they are learned in their events' order.

A duration's delay is its value. So of the labels that arrive together, the newer events have the smaller ones, and
whatever tells an event's time seems to foretell its label. A busy stream has enough labels to learn that falsehood.
"""

import math

import numpy as np

from streamlearn.compiled.array_types import Doubles
from streamlearn.compiled.compiling import inlined

# The places in the statistics: the last label's delay and code, the longest delay and when that was, the count of
# labels with their delays' mean and variance, and Kendall's tau of delay and code with its count of pairs.
_LAST_MS, _LAST_CODE, _LONGEST_MS, _LONGEST_AT_MS, _LABELS, _MEAN_MS, _VARIANCE, _TAU, _PAIRS = range(9)
# The means cover so many labels. The longest delay is forgotten over so many times its length.
_WINDOW, _LONGEST_MEMORY = 2000, 16
# Short of these, learning at once gains more in following the stream than it loses to the order.
_LEAST_TAU, _LEAST_PAIRS, _LEAST_WAITING = 0.6, 200, 250
# A hold ends so many standard deviations past the mean delay, or at the longest.
_DEVIATIONS = 5


def new_delays() -> Doubles:
    return np.zeros(_PAIRS + 1)


@inlined
def observe(delays: Doubles, delay_ms: int, code: float, now_ms: int) -> None:
    if delay_ms > longest_ms(delays, now_ms):
        delays[_LONGEST_MS], delays[_LONGEST_AT_MS] = delay_ms, now_ms
    agreement = (delay_ms - delays[_LAST_MS]) * (code - delays[_LAST_CODE])
    if agreement:
        delays[_PAIRS] = min(delays[_PAIRS] + 1, _WINDOW)
        delays[_TAU] += (math.copysign(1.0, agreement) - delays[_TAU]) / delays[_PAIRS]
    delays[_LAST_MS], delays[_LAST_CODE], delays[_LABELS] = delay_ms, code, min(delays[_LABELS] + 1, _WINDOW)
    # The tiny terms keep the means clear of the slow subnormal range.
    offset_ms = delay_ms + 1e-9 - delays[_MEAN_MS]
    delays[_MEAN_MS] += offset_ms / delays[_LABELS]
    delays[_VARIANCE] += (offset_ms**2 + 1e-9 - delays[_VARIANCE]) / delays[_LABELS]


@inlined
def longest_ms(delays: Doubles, now_ms: int) -> float:
    return float(max(delays[_LONGEST_MS] - max(now_ms - delays[_LONGEST_AT_MS], 0.0) / _LONGEST_MEMORY, 0.0))


@inlined
def hold_ms(delays: Doubles, waiting: int, now_ms: int) -> int:
    """The age at which nearly all events have their labels, or 0 if labels can be learned as they come."""
    if abs(delays[_TAU]) < _LEAST_TAU or delays[_PAIRS] < _LEAST_PAIRS or waiting < _LEAST_WAITING:
        return 0
    return int(min(delays[_MEAN_MS] + _DEVIATIONS * math.sqrt(abs(delays[_VARIANCE])), longest_ms(delays, now_ms)))
