"""Whether labels must be held back so that they are learned in their events' order, and for how long.

A duration's delay is its value. So of the labels that arrive together, the newer events have the smaller ones, and
whatever tells an event's time seems to foretell its label. A busy stream has enough labels to learn that falsehood.
"""

import math

import numpy as np

from streamlearn.compiled.array_types import Doubles
from streamlearn.compiled.compiling import inlined
from streamlearn.config.settings import MAX_CLASSES

# The places in the statistics: the last label's time, delay and code, and the age at which nearly all labels have come.
_LAST_AT_MS, _LAST_MS, _LAST_CODE, _HOLD_MS = range(4)
# Over pairs of consecutive labels: their count, and fading sums of the changes in delay, without a sign and with that
# of the change in label. The ratio of those is Gini's correlation. Then comes each class's mean delay.
_PAIRS, _CHANGES, _AGREEING, _CLASS_MS = range(4, 8)
_KEPT, _CLASS_RATE = 1 - 1 / 2000, 0.02
# Short of these, learning at once gains more in following the stream than it loses to the order.
_LEAST_CORRELATION, _LEAST_PAIRS, _LEAST_WAITING = 0.6, 200, 500
# Of a rare class few events wait. But if it is so much slower than the other, even the calendar gives it away.
_FAR_SLOWER_MS = 86_400_000
# This share of labels are stragglers, which come after the hold. Each lengthens it by this step.
_STRAGGLERS, _STEP = 0.003, 0.02


def new_delays() -> Doubles:
    return np.zeros(_CLASS_MS + MAX_CLASSES)


@inlined
def observe(delays: Doubles, at_ms: int, delay_ms: int, code: float, is_class: bool) -> None:
    rise = code - delays[_LAST_CODE]
    if is_class:
        # Classes have no order but that of their delays.
        own, last = _CLASS_MS + int(code), _CLASS_MS + int(min(max(delays[_LAST_CODE], 0), MAX_CLASSES - 1))
        rise = delays[own] - delays[last]
        delays[own] += (delay_ms + 1 - delays[own]) * (_CLASS_RATE if delays[own] else 1.0)
    # A few reports that are very late must not outweigh the rest.
    change_ms = min(max(delay_ms - delays[_LAST_MS], -delays[_HOLD_MS]), delays[_HOLD_MS])
    agreeing_ms = math.copysign(1.0, rise) * change_ms if rise else 0.0
    if agreeing_ms:
        delays[_PAIRS] += 1
        delays[_CHANGES] = _KEPT * delays[_CHANGES] + abs(change_ms)
        delays[_AGREEING] = _KEPT * delays[_AGREEING] + agreeing_ms
    # Stragglers that are late for some other reason than their value disagree half of the time, and so cancel out.
    vote = -1 if agreeing_ms * delays[_AGREEING] < 0 else 1
    step = _STEP * (vote * (delay_ms > delays[_HOLD_MS]) - _STRAGGLERS)
    delays[_HOLD_MS] = max(delays[_HOLD_MS] * (1 + step), delay_ms * (delays[_PAIRS] < _LEAST_PAIRS), 1.0)
    delays[_LAST_AT_MS], delays[_LAST_MS], delays[_LAST_CODE] = at_ms, delay_ms, code


@inlined
def give_labels_away(delays: Doubles, waiting: int) -> bool:
    is_related = abs(delays[_AGREEING]) > _LEAST_CORRELATION * delays[_CHANGES]
    is_far_slower = abs(delays[_CLASS_MS] - delays[_CLASS_MS + 1]) > _FAR_SLOWER_MS
    return bool(is_related and delays[_PAIRS] >= _LEAST_PAIRS and (waiting >= _LEAST_WAITING or is_far_slower))


@inlined
def released_ms(delays: Doubles) -> int:
    """The time before which nearly all events have their labels. Only a label moves it."""
    return int(delays[_LAST_AT_MS] - delays[_HOLD_MS])
