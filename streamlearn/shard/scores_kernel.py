"""The loops that serve the baselines' predictions and judge what was served."""

import math

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.compiled.hashing import Integers
from streamlearn.shard import drift as detector
from streamlearn.shard.forecast import Floats

Flags = NDArray[np.bool_]

WINDOW_LABELS = 1000
# Who predicts: the places in a row of what was served, and the first places in the sums and the window.
MODEL, BASELINE, LAST_LABEL = range(3)
SERVED_SIZE = 3
# The sums go on with the three squared errors, or with the log loss, which is third in the window.
SQUARED = LOG_LOSS = 3
RECENT_LOG_LOSS = 2
SUMS_SIZE = 6
# The places in the counters, and in a class's row.
PREDICTIONS, LABELS, ALARMS, LABELS_AT_ALARM = range(4)
CLASS_LABELS, CLASS_HITS, CLASS_PREDICTIONS = range(3)
# The places in the baselines' array, where BASELINE and LAST_LABEL hold what they would predict now.
MEAN_COUNT, DWARFED_COUNT, DWARFED_SUM = 0, 3, 4
BASELINES_SIZE = 5

LEAST_CHANCE = 1e-15
# A mean that is this many times larger than so many targets in a row starts afresh from those.
DWARF_RATIO, DWARFED_LABELS = 100.0, 50


@kernel
def score_classes(
    choices: Floats,
    codes: Floats,
    chances: Floats,
    events: Flags,
    served: Floats,
    slots: Integers,
    counters: Integers,
    sums: Floats,
    baselines: Floats,
    window: Floats,
    drift: Floats,
    classes: Integers,
) -> None:
    for step in range(len(codes)):
        slot, code = slots[step], codes[step]
        if events[step]:
            _serve(choices[step], served, slot, counters, baselines)
            if choices[step] >= 0:
                classes[int(choices[step]), CLASS_PREDICTIONS] += 1
        if code != code:
            continue
        recent = counters[LABELS] % WINDOW_LABELS
        for who in range(SERVED_SIZE):
            window[who, recent] = served[slot, who] != code
            sums[who] += window[who, recent]
        missed = served[slot, MODEL] != code
        # A class that wasn't known when the prediction was served had no probability, and adds no loss.
        chance = chances[step, int(code)] if 0 <= code < chances.shape[1] else math.nan
        loss = -math.log(max(chance, LEAST_CHANCE)) if chance == chance else 0.0
        window[RECENT_LOG_LOSS, recent] = loss
        sums[LOG_LOSS] += loss
        if code >= 0:
            classes[int(code), CLASS_LABELS] += 1
            classes[int(code), CLASS_HITS] += not missed
            majority = int(baselines[BASELINE])
            if majority < 0 or classes[int(code), CLASS_LABELS] > classes[majority, CLASS_LABELS]:
                baselines[BASELINE] = code
            baselines[LAST_LABEL] = code
        _count_label(missed, detector.LEAST_MISTAKE_RATE, counters, drift)


@kernel
def score_values(
    choices: Floats,
    targets: Floats,
    events: Flags,
    served: Floats,
    slots: Integers,
    counters: Integers,
    sums: Floats,
    baselines: Floats,
    window: Floats,
    drift: Floats,
) -> None:
    for step in range(len(targets)):
        slot, target = slots[step], targets[step]
        if events[step]:
            _serve(choices[step], served, slot, counters, baselines)
        if target != target:
            continue
        recent = counters[LABELS] % WINDOW_LABELS
        for who in range(SERVED_SIZE):
            window[who, recent] = error = abs(served[slot, who] - target)
            sums[who] += error
            sums[SQUARED + who] += error * error
        _follow_mean(target, baselines)
        baselines[LAST_LABEL] = target
        large = detector.is_large(drift, window[MODEL, recent])
        _count_label(large, detector.LEAST_LARGE_RATE, counters, drift)


@inlined
def _serve(choice: float, served: Floats, slot: int, counters: Integers, baselines: Floats) -> None:
    counters[PREDICTIONS] += 1
    served[slot, MODEL] = choice
    served[slot, BASELINE], served[slot, LAST_LABEL] = baselines[BASELINE], baselines[LAST_LABEL]


@inlined
def _count_label(missed: bool, least_rate: float, counters: Integers, drift: Floats) -> None:
    counters[LABELS] += 1
    if detector.alarms(drift, missed, least_rate):
        counters[ALARMS] += 1
        counters[LABELS_AT_ALARM] = counters[LABELS]


@inlined
def _follow_mean(target: float, baselines: Floats) -> None:
    """Keep the mean so far. One wild target would otherwise make it useless for ever."""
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
