"""Ranking as a loss that a confidence sequence can take: the share of pairs of labels in the wrong order.

Each run of positive labels is paired with the latest of the negatives just before it, so that no label counts twice.
"""

import math

from streamlearn.compiled.array_types import Doubles
from streamlearn.compiled.compiling import inlined
from streamlearn.quality import confidence

_NEGATIVES_KEPT = 16
# The negatives in the present run. The weight of the positives since, and both weighted errors on them.
_NEGATIVES, _POSITIVES, _OUR_ERRORS, _THEIR_ERRORS = range(4)
# The threshold that flags as often as the rival does, how often it has moved, and the weight that moved it.
_THRESHOLD, _MOVES, _MOVED_BY = range(4, 7)
# Then the weight and both scores of each negative that is kept.
_KEPT = 7
SIZE = _KEPT + 3 * _NEGATIVES_KEPT
_LEAST_STEP = 0.02


@inlined
def observe(state: Doubles, sums: Doubles, is_positive: float, weight: float, ours: float, theirs: float) -> None:
    """Take one label with both scores. A run counts in `sums` once it has ended."""
    if math.isnan(ours + theirs):
        return
    if is_positive:
        _pair(state, weight, ours, theirs)
        return
    if state[_POSITIVES] > 0:
        positives = state[_POSITIVES]
        confidence.observe(sums, positives, state[_OUR_ERRORS] / positives, state[_THEIR_ERRORS] / positives, 0.0)
        state[:_THRESHOLD].fill(0)
    at = _KEPT + 3 * (int(state[_NEGATIVES]) % _NEGATIVES_KEPT)
    state[at], state[at + 1], state[at + 2] = weight, ours, theirs
    state[_NEGATIVES] += 1


@inlined
def _pair(state: Doubles, weight: float, ours: float, theirs: float) -> None:
    negatives = our_errors = their_errors = 0.0
    for at in range(_KEPT, _KEPT + 3 * int(min(state[_NEGATIVES], _NEGATIVES_KEPT)), 3):
        negatives += state[at]
        our_errors += state[at] * ((state[at + 1] > ours) + 0.5 * (state[at + 1] == ours))
        their_errors += state[at] * ((state[at + 2] > theirs) + 0.5 * (state[at + 2] == theirs))
    if negatives > 0:
        state[_POSITIVES] += weight
        state[_OUR_ERRORS] += weight * our_errors / negatives
        state[_THEIR_ERRORS] += weight * their_errors / negatives


@inlined
def flag_like(state: Doubles, score: float, is_flagged: float, weight: float) -> float:
    """Our yes or no, at the rate of a rival who gives no more. Against a score, its ties would count as errors."""
    flag = 1.0 if score > state[_THRESHOLD] else 0.0
    if flag != is_flagged:
        state[_MOVES] += 1
        state[_MOVED_BY] += weight
        step = max(1 / math.sqrt(state[_MOVES]), _LEAST_STEP) * weight * state[_MOVES] / state[_MOVED_BY]
        state[_THRESHOLD] += step * (flag - is_flagged)
    return flag
