"""The drift signal: cumulative-sum tests of whether the odds of a mistake have doubled, or quadrupled.

In regression a mistake is an error of over twice the usual size. An error rate that falls, as it does while
a model learns, never raises the signal. The second test catches a sharp change that the model mends
before the first has gathered its evidence.
"""

import math

from streamlearn.compiled.array_types import Doubles
from streamlearn.compiled.compiling import inlined

# The places in the detector's array.
LABELS, MISTAKE_RATE, EVIDENCE, SHARP_EVIDENCE, ERRORS, LOG_ERROR = range(6)
SIZE = 6

WARM_UP_LABELS = 200
REFERENCE_LABELS = 3000
# Below this rate a handful of mistakes in a row would look like a change.
LEAST_MISTAKE_RATE = 0.01
# About 30% of steady errors are large. While errors shrink fewer are, and the way back is no change.
LEAST_LARGE_RATE = 0.35
# In nats. With independent mistakes, a false alarm of either test takes more than e to this power of labels.
THRESHOLD = 20.0

_LOG_2 = math.log(2)


@inlined
def is_large(drift: Doubles, error: float) -> bool:
    """Whether a regression error is over twice the recent geometric mean, which it then joins."""
    if error == 0:
        return False
    drift[ERRORS] += 1
    excess = math.log(error) - drift[LOG_ERROR]
    drift[LOG_ERROR] += excess / min(drift[ERRORS], REFERENCE_LABELS)
    return bool(excess > _LOG_2)


@inlined
def alarms(drift: Doubles, mistake: bool, least_rate: float) -> bool:
    """Count one label. After an alarm the detector starts afresh, and takes the new level as usual."""
    drift[LABELS] += 1
    if drift[LABELS] > WARM_UP_LABELS:
        rate = max(drift[MISTAKE_RATE], least_rate)
        drift[EVIDENCE] = max(drift[EVIDENCE] + mistake * _LOG_2 - math.log1p(rate), 0.0)
        if mistake or drift[SHARP_EVIDENCE]:
            drift[SHARP_EVIDENCE] = max(drift[SHARP_EVIDENCE] + mistake * 2 * _LOG_2 - math.log1p(3 * rate), 0.0)
    drift[MISTAKE_RATE] += (mistake - drift[MISTAKE_RATE]) / min(drift[LABELS], REFERENCE_LABELS)
    if max(drift[EVIDENCE], drift[SHARP_EVIDENCE]) < THRESHOLD:
        return False
    drift.fill(0)
    return True
