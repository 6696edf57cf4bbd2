"""The loop that records the baselines' predictions, and evaluates what was served against its label."""

import math

from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.compiled.hashing import Integers
from streamlearn.learn.array_types import Doubles, Flags
from streamlearn.shard import drift as detector
from streamlearn.shard.served import BASELINE, LAST_LABEL, MODEL, PREDICTORS

WINDOW_LABELS = 1000
# The sums and the window start with each predictor's errors. The sums go on with the three squared errors, or with
# the log loss. In the window that takes the third place, and the baseline's the fourth.
SQUARED = LOG_LOSS = 3
RECENT_LOG_LOSS, RECENT_BASELINE_LOG_LOSS = 2, 3
SUMS_SIZE, WINDOW_SIZE = 6, 4
# The places in the counters, and in a class's row.
PREDICTIONS, LABELS, ALARMS, LABELS_AT_ALARM, UNTRAINED = range(5)
CLASS_LABELS, CLASS_HITS, CLASS_PREDICTIONS, CLASS_LABELLED_PREDICTIONS = range(4)
# The places in the baselines' array, where BASELINE and LAST_LABEL hold what they would predict now.
MEAN_COUNT, DWARFED_COUNT, DWARFED_SUM = 0, 3, 4
BASELINES_SIZE = 5

LEAST_PROBABILITY = 1e-15
# A mean that is this many times larger than so many targets in a row starts afresh from those.
DWARF_RATIO, DWARFED_LABELS = 100.0, 50


@kernel
def update(
    regression: bool,
    predicted: Doubles,
    codes: Doubles,
    probabilities: Doubles,
    events: Flags,
    served: Doubles,
    slots: Integers,
    state: tuple[Integers, Doubles, Doubles, Doubles, Doubles, Integers],
) -> None:
    """The loop of `Scores.update`. In regression a code is the target itself."""
    counters, sums, baselines, window, drift, classes = state
    for step in range(len(codes)):
        slot, code = slots[step], codes[step]
        if events[step]:
            counters[PREDICTIONS] += 1
            served[slot, MODEL] = predicted[step]
            served[slot, BASELINE], served[slot, LAST_LABEL] = baselines[BASELINE], baselines[LAST_LABEL]
            if regression and not counters[LABELS]:
                served[slot, BASELINE] = served[slot, LAST_LABEL] = math.nan
            if not regression and predicted[step] >= 0:
                classes[int(predicted[step]), CLASS_PREDICTIONS] += 1
        if code != code:
            continue
        recent = counters[LABELS] % WINDOW_LABELS
        counters[LABELS] += 1
        if math.isnan(served[slot, BASELINE]) if regression else served[slot, BASELINE] < 0:
            # The baselines had nothing to go by when this event came. Any real one would have, so they answer now.
            counters[UNTRAINED] += 1
            served[slot, BASELINE], served[slot, LAST_LABEL] = baselines[BASELINE], baselines[LAST_LABEL]
        if regression:
            for who in range(PREDICTORS):
                window[who, recent] = error = abs(served[slot, who] - code)
                sums[who] += error
                sums[SQUARED + who] += error * error
            _follow_mean(code, baselines)
            mistake, least_rate = detector.is_large(drift, window[MODEL, recent]), detector.LEAST_LARGE_RATE
        else:
            for who in range(PREDICTORS):
                window[who, recent] = served[slot, who] != code
                sums[who] += window[who, recent]
            window[RECENT_LOG_LOSS, recent] = loss = _log_loss(probabilities, step, code)
            sums[LOG_LOSS] += loss
            window[RECENT_BASELINE_LOG_LOSS, recent] = _baseline_log_loss(classes, code)
            if 0 <= served[slot, MODEL] < len(classes):
                classes[int(served[slot, MODEL]), CLASS_LABELLED_PREDICTIONS] += 1
            mistake, least_rate = served[slot, MODEL] != code, detector.LEAST_MISTAKE_RATE
            _follow_majority(code, mistake, classes, baselines)
        if detector.alarms(drift, mistake, least_rate):
            counters[ALARMS] += 1
            counters[LABELS_AT_ALARM] = counters[LABELS]


@inlined
def _log_loss(probabilities: Doubles, step: int, code: float) -> float:
    """A class that wasn't known when the prediction was served had no probability, and adds no loss."""
    probability = probabilities[step, int(code)] if 0 <= code < probabilities.shape[1] else math.nan
    return -math.log(max(probability, LEAST_PROBABILITY)) if probability == probability else 0.0


@inlined
def _baseline_log_loss(classes: Integers, code: float) -> float:
    """Of a binary task: the loss of giving each class its share of the labels so far, which starts at half a label."""
    if not 0 <= code <= 1:
        return 0.0
    both = classes[0, CLASS_LABELS] + classes[1, CLASS_LABELS]
    return -math.log((classes[int(code), CLASS_LABELS] + 0.5) / (both + 1))


@inlined
def _follow_majority(code: float, mistake: bool, classes: Integers, baselines: Doubles) -> None:
    """Count a label in its class, if the model has that class, and keep the baselines."""
    if code >= 0:
        classes[int(code), CLASS_LABELS] += 1
        classes[int(code), CLASS_HITS] += not mistake
        majority = int(baselines[BASELINE])
        if majority < 0 or classes[int(code), CLASS_LABELS] > classes[majority, CLASS_LABELS]:
            baselines[BASELINE] = code
        baselines[LAST_LABEL] = code


@inlined
def _follow_mean(target: float, baselines: Doubles) -> None:
    """Keep the baselines. The mean can restart, or one outlier would make it useless for ever."""
    baselines[LAST_LABEL] = target
    baselines[MEAN_COUNT] += 1
    baselines[BASELINE] += (target - baselines[BASELINE]) / baselines[MEAN_COUNT]
    if abs(target) * DWARF_RATIO >= abs(baselines[BASELINE]):
        baselines[DWARFED_COUNT] = baselines[DWARFED_SUM] = 0.0
    elif target != 0:
        baselines[DWARFED_COUNT] += 1
        baselines[DWARFED_SUM] += target
    if baselines[DWARFED_COUNT] >= DWARFED_LABELS:
        baselines[MEAN_COUNT], baselines[BASELINE] = DWARFED_LABELS, baselines[DWARFED_SUM] / DWARFED_LABELS
        baselines[DWARFED_COUNT] = baselines[DWARFED_SUM] = 0.0
