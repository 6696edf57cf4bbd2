"""The loop that records the baselines' predictions, and evaluates what was served against its label."""

import math
from typing import NamedTuple

from streamlearn.compiled.array_types import Doubles, Flags
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.compiled.hashing import Integers
from streamlearn.learners.rows import BINARY, REGRESSION
from streamlearn.model.served import BASELINE, IS_TRAINED, LAST_LABEL, MODEL, PREDICTORS, SCORE
from streamlearn.quality import drift, ranking

WINDOW_LABELS = 1000
# A segment is a part of the labels that has figures of its own: all of them, or those of one class, by its code.
ALL, FIRST_CLASS = range(2)
# Each predictor is judged by the measures that its task has. They are named as in `Totals`.
MEASURES = ("mistakes", "log_loss", "absolute_error", "squared_error")
MISTAKES, LOG_LOSS, ABSOLUTE_ERROR, SQUARED_ERROR = range(len(MEASURES))
# The counts of a segment. Predictions count under the class that was predicted.
LABELS, UNTRAINED, PREDICTIONS, LABELLED_PREDICTIONS = range(4)
# The places in the alarms.
ALARMS, LABELS_AT_ALARM = range(2)
# The places in the mean target: the labels that it averages, and the count and sum of those that it has just dwarfed.
MEAN_COUNT, DWARFED_COUNT, DWARFED_SUM = range(3)

LEAST_PROBABILITY = 1e-15
# A mean that is this many times larger than so many targets in a row starts afresh from those.
DWARF_RATIO, DWARFED_LABELS = 100.0, 50


class Figures(NamedTuple):
    # By segment.
    counts: Integers
    # By segment, predictor and measure.
    sums: Doubles
    # By predictor, measure and place in the ring of the latest labels.
    window: Doubles
    # By predictor, what a baseline would predict now.
    baselines: Doubles
    mean: Doubles
    drift: Doubles
    alarms: Integers


class Columns(NamedTuple):
    """Those of `Steps` that are evaluated. The probabilities are the ones that were served."""

    is_event: Flags
    is_recorded: Flags
    learned: Integers
    predicted: Doubles
    scores: Doubles
    codes: Doubles
    slots: Integers
    probabilities: Doubles


@kernel
def update(task: int, steps: Columns, all_served: Doubles, figures: Figures, ranks: ranking.Arrays) -> None:
    """The loop of `Scores.update`. In regression a code is the target itself."""
    counts = figures.counts
    for step in range(len(steps.codes)):
        served, code = all_served[steps.slots[step]], steps.codes[step]
        if steps.is_event[step]:
            _serve(task, steps, step, served, figures)
        if math.isnan(code):
            continue
        segment = FIRST_CLASS + int(code) if task != REGRESSION and code >= 0 else ALL
        if served[IS_TRAINED]:
            _judge(task, served, code, _log_loss(steps.probabilities, step, code), segment, figures)
            if task == BINARY and code >= 0 and not math.isnan(served[SCORE]):
                ranking.observe(ranks, int(code), served[SCORE], served[MODEL])
        counts[ALL, LABELS] += 1
        counts[ALL, UNTRAINED] += not served[IS_TRAINED]
        if task == REGRESSION:
            _follow_mean(code, figures.baselines, figures.mean)
        elif code >= 0:
            counts[segment, LABELS] += 1
            counts[segment, UNTRAINED] += not served[IS_TRAINED]
            _follow_majority(code, counts, figures.baselines)


@inlined
def _serve(task: int, steps: Columns, step: int, served: Doubles, figures: Figures) -> None:
    served[MODEL], served[IS_TRAINED] = steps.predicted[step], steps.learned[step] > 0
    served[BASELINE], served[LAST_LABEL] = figures.baselines[BASELINE], figures.baselines[LAST_LABEL]
    figures.counts[ALL, PREDICTIONS] += steps.is_recorded[step]
    if task == BINARY:
        served[SCORE] = steps.scores[step]
    if task == REGRESSION and not figures.counts[ALL, LABELS]:
        served[BASELINE] = served[LAST_LABEL] = math.nan
    if task != REGRESSION and served[MODEL] >= 0:
        figures.counts[FIRST_CLASS + int(served[MODEL]), PREDICTIONS] += steps.is_recorded[step]


@inlined
def _judge(task: int, served: Doubles, code: float, log_loss: float, segment: int, figures: Figures) -> None:
    counts = figures.counts
    if math.isnan(served[BASELINE]) if task == REGRESSION else served[BASELINE] < 0:
        # After a warm start the baselines had nothing to go by. Any real one would have, so they answer now.
        served[BASELINE], served[LAST_LABEL] = figures.baselines[BASELINE], figures.baselines[LAST_LABEL]
    for predictor in range(PREDICTORS):
        if task == REGRESSION:
            error = abs(served[predictor] - code)
            _add(figures, segment, predictor, ABSOLUTE_ERROR, error)
            _add(figures, segment, predictor, SQUARED_ERROR, error * error)
        else:
            _add(figures, segment, predictor, MISTAKES, 1.0 * (served[predictor] != code))
    if task == REGRESSION:
        is_mistake, least_rate = drift.is_large(figures.drift, abs(served[MODEL] - code)), drift.LEAST_LARGE_RATE
    else:
        is_mistake, least_rate = served[MODEL] != code, drift.LEAST_MISTAKE_RATE
        _add(figures, segment, MODEL, LOG_LOSS, log_loss)
        _add(figures, segment, BASELINE, LOG_LOSS, _baseline_log_loss(counts, segment) if task == BINARY else 0.0)
        if 0 <= served[MODEL] < len(counts) - FIRST_CLASS:
            counts[FIRST_CLASS + int(served[MODEL]), LABELLED_PREDICTIONS] += 1
    if drift.alarms(figures.drift, is_mistake, least_rate):
        figures.alarms[ALARMS] += 1
        figures.alarms[LABELS_AT_ALARM] = counts[ALL, LABELS] + 1


@inlined
def _add(figures: Figures, segment: int, predictor: int, measure: int, loss: float) -> None:
    judged = figures.counts[ALL, LABELS] - figures.counts[ALL, UNTRAINED]
    figures.window[predictor, measure, judged % WINDOW_LABELS] = loss
    figures.sums[ALL, predictor, measure] += loss
    if segment != ALL:
        figures.sums[segment, predictor, measure] += loss


@inlined
def _log_loss(probabilities: Doubles, step: int, code: float) -> float:
    """A class that wasn't known when the prediction was served had no probability, and adds no loss."""
    probability = probabilities[step, int(code)] if 0 <= code < probabilities.shape[1] else math.nan
    return -math.log(max(probability, LEAST_PROBABILITY)) if probability == probability else 0.0


@inlined
def _baseline_log_loss(counts: Integers, segment: int) -> float:
    """The loss of giving each of two classes its share of the labels so far, which starts at half a label."""
    both = counts[FIRST_CLASS, LABELS] + counts[FIRST_CLASS + 1, LABELS]
    return 0.0 if segment == ALL else -math.log((counts[segment, LABELS] + 0.5) / (both + 1))


@inlined
def _follow_majority(code: float, counts: Integers, baselines: Doubles) -> None:
    majority = int(baselines[BASELINE])
    if majority < 0 or counts[FIRST_CLASS + int(code), LABELS] > counts[FIRST_CLASS + majority, LABELS]:
        baselines[BASELINE] = code
    baselines[LAST_LABEL] = code


@inlined
def _follow_mean(target: float, baselines: Doubles, mean: Doubles) -> None:
    """The mean can restart, or one outlier would make it useless for ever."""
    baselines[LAST_LABEL] = target
    mean[MEAN_COUNT] += 1
    baselines[BASELINE] += (target - baselines[BASELINE]) / mean[MEAN_COUNT]
    if abs(target) * DWARF_RATIO >= abs(baselines[BASELINE]):
        mean[DWARFED_COUNT] = mean[DWARFED_SUM] = 0.0
    elif target != 0:
        mean[DWARFED_COUNT] += 1
        mean[DWARFED_SUM] += target
    if mean[DWARFED_COUNT] >= DWARFED_LABELS:
        mean[MEAN_COUNT], baselines[BASELINE] = DWARFED_LABELS, mean[DWARFED_SUM] / DWARFED_LABELS
        mean[DWARFED_COUNT] = mean[DWARFED_SUM] = 0.0
