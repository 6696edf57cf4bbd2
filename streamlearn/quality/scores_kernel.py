"""The loop that records the baselines' predictions, and evaluates what was served against its label."""

import math

from streamlearn.compiled.array_types import Doubles, Flags
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.compiled.hashing import Integers
from streamlearn.model.served import BASELINE, IS_TRAINED, LAST_LABEL, MODEL, PREDICTORS
from streamlearn.quality import drift as detector

WINDOW_LABELS = 1000
# The sums and the window start with each predictor's errors. The sums go on with the three squared errors, or with
# the log loss and the baseline's. In the window those two take the third place and the fourth.
SQUARED = LOG_LOSS = 3
BASELINE_LOG_LOSS = 4
RECENT_LOG_LOSS, RECENT_BASELINE_LOG_LOSS = 2, 3
SUMS_SIZE, WINDOW_SIZE = 6, 4
# The places in the counters, and in a class's row.
PREDICTIONS, LABELS, ALARMS, LABELS_AT_ALARM, UNTRAINED = range(5)
CLASS_LABELS, CLASS_HITS, CLASS_PREDICTIONS, CLASS_LABELLED_PREDICTIONS, CLASS_UNTRAINED = range(5)
# The places in the baselines' array, where BASELINE and LAST_LABEL hold what they would predict now.
MEAN_COUNT, DWARFED_COUNT, DWARFED_SUM = 0, 3, 4
BASELINES_SIZE = 5

LEAST_PROBABILITY = 1e-15
# A mean that is this many times larger than so many targets in a row starts afresh from those.
DWARF_RATIO, DWARFED_LABELS = 100.0, 50
# The counters, the sums, the baselines, the window, the drift detector and the classes.
Figures = tuple[Integers, Doubles, Doubles, Doubles, Doubles, Integers]


@kernel
def update(
    regression: bool,
    predictions: tuple[Doubles, Integers],
    codes: Doubles,
    probabilities: Doubles,
    flags: tuple[Flags, Flags],
    served: Doubles,
    slots: Integers,
    state: Figures,
) -> None:
    """The loop of `Scores.update`. In regression a code is the target itself."""
    counters, _, baselines, _, _, classes = state
    (predicted, learned), (events, counts) = predictions, flags
    for step in range(len(codes)):
        own, code = served[slots[step]], codes[step]
        if events[step]:
            counters[PREDICTIONS] += counts[step]
            own[MODEL], own[IS_TRAINED] = predicted[step], learned[step] > 0
            own[BASELINE], own[LAST_LABEL] = baselines[BASELINE], baselines[LAST_LABEL]
            if regression and not counters[LABELS]:
                own[BASELINE] = own[LAST_LABEL] = math.nan
            if not regression and predicted[step] >= 0:
                classes[int(predicted[step]), CLASS_PREDICTIONS] += counts[step]
        if code != code:
            continue
        if own[IS_TRAINED]:
            _judge(regression, own, code, _log_loss(probabilities, step, code), state)
        counters[LABELS] += 1
        counters[UNTRAINED] += not own[IS_TRAINED]
        if regression:
            _follow_mean(code, baselines)
        elif code >= 0:
            classes[int(code), CLASS_UNTRAINED] += not own[IS_TRAINED]
            _follow_majority(code, classes, baselines)


@inlined
def _judge(regression: bool, served: Doubles, code: float, log_loss: float, state: Figures) -> None:
    counters, sums, baselines, window, drift, classes = state
    recent = (counters[LABELS] - counters[UNTRAINED]) % WINDOW_LABELS
    if math.isnan(served[BASELINE]) if regression else served[BASELINE] < 0:
        # After a warm start the baselines had nothing to go by. Any real one would have, so they answer now.
        served[BASELINE], served[LAST_LABEL] = baselines[BASELINE], baselines[LAST_LABEL]
    if regression:
        for who in range(PREDICTORS):
            window[who, recent] = error = abs(served[who] - code)
            sums[who] += error
            sums[SQUARED + who] += error * error
        mistake, least_rate = detector.is_large(drift, window[MODEL, recent]), detector.LEAST_LARGE_RATE
    else:
        for who in range(PREDICTORS):
            window[who, recent] = served[who] != code
            sums[who] += window[who, recent]
        window[RECENT_LOG_LOSS, recent] = log_loss
        window[RECENT_BASELINE_LOG_LOSS, recent] = _baseline_log_loss(classes, code)
        sums[LOG_LOSS] += log_loss
        sums[BASELINE_LOG_LOSS] += window[RECENT_BASELINE_LOG_LOSS, recent]
        mistake, least_rate = served[MODEL] != code, detector.LEAST_MISTAKE_RATE
        if 0 <= served[MODEL] < len(classes):
            classes[int(served[MODEL]), CLASS_LABELLED_PREDICTIONS] += 1
            classes[int(served[MODEL]), CLASS_HITS] += not mistake
    if detector.alarms(drift, mistake, least_rate):
        counters[ALARMS] += 1
        counters[LABELS_AT_ALARM] = counters[LABELS] + 1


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
def _follow_majority(code: float, classes: Integers, baselines: Doubles) -> None:
    """Count a label in its class, and keep the baselines."""
    classes[int(code), CLASS_LABELS] += 1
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
