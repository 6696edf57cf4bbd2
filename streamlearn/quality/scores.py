"""How good the served predictions were, in all and lately, beside the trivial baselines."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags, Integers
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.config.settings import MAX_CLASSES, TaskName
from streamlearn.learners.rows import BINARY, REGRESSION, TASKS
from streamlearn.model.served import BASELINE, IS_TRAINED, LAST_LABEL, MODEL, NO_CLASS, PREDICTORS, SCORE
from streamlearn.quality import drift, ranking
from streamlearn.quality.ranking import RECENT, Ranking
from streamlearn.quality.report import ClassTotals, Recent, Totals
from streamlearn.steps import Steps
from streamlearn.stored import State, Stored, require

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


# What a figure's name in a report starts with, by predictor.
_PREFIXES = ("", "baseline_", "last_label_")
_columns_of = attrgetter(*Columns._fields[:-1])


class Scores(Stored):
    """A shard's prequential scores. It owns their sums, the recent window, the baselines and the drift detector.

    The shard calls `update` after each run of its model. A label is evaluated against what the model and the baselines
    predicted when its event came, unless the model had learned nothing by then.
    """

    STORED = ("_figures", "ranking")

    def __init__(self, task: TaskName) -> None:
        self._task = task
        segments = FIRST_CLASS + {"regression": 0, "binary": 2, "multiclass": MAX_CLASSES}[task]
        self._figures = Figures(
            counts=np.zeros((segments, 4), np.int64),
            sums=np.zeros((segments, PREDICTORS, len(MEASURES))),
            window=np.zeros((PREDICTORS, len(MEASURES), WINDOW_LABELS)),
            baselines=np.full(PREDICTORS, 0.0 if task == "regression" else NO_CLASS),
            mean=np.zeros(3),
            drift=np.zeros(drift.SIZE),
            alarms=np.zeros(2, np.int64),
        )
        self.ranking = Ranking(2 * (task == "binary"))

    def update(self, steps: Steps, probabilities: Doubles, served: Doubles) -> None:
        """An event writes its slot's row of `served`, and a label is evaluated against that and the `probabilities`."""
        columns = Columns._make((*_columns_of(steps), probabilities))
        _update(TASKS[self._task], columns, served, self._figures, self.ranking.arrays)

    @property
    def drifting(self) -> bool:
        alarms, labels_at_alarm = self._figures.alarms.tolist()
        return bool(alarms and self._figures.counts[ALL, LABELS] - labels_at_alarm < WINDOW_LABELS)

    def totals(self, **others: Any) -> Totals:
        """The totals that are kept here, with the `others`."""
        labels, untrained, predictions, _ = self._figures.counts[ALL].tolist()
        for prefix, sums in zip(_PREFIXES, self._figures.sums[ALL].tolist(), strict=True):
            others |= {prefix + measure: total for measure, total in zip(MEASURES, sums, strict=True)}
            others[f"{prefix}mistakes"] = int(sums[MISTAKES])
        del others["last_label_log_loss"]
        alarms = self._figures.alarms.item(ALARMS)
        return Totals(predictions=predictions, labels=labels, untrained_labels=untrained, drift_alarms=alarms, **others)

    def by_class(self, names: Sequence[str]) -> dict[str, ClassTotals]:
        segments = slice(FIRST_CLASS, FIRST_CLASS + len(names))
        counts, mistakes = self._figures.counts[segments].tolist(), self._figures.sums[segments, MODEL, MISTAKES]
        return {
            name: ClassTotals(labels, labels - untrained - int(missed), predictions, labelled, untrained)
            for name, (labels, untrained, predictions, labelled), missed in zip(names, counts, mistakes, strict=True)
        }

    def recent(self, probabilities: bool, positive: int | None) -> Recent:
        """`positive` is the positive class's code, if there is one."""
        count = min(int(self._figures.counts[ALL, LABELS] - self._figures.counts[ALL, UNTRAINED]), WINDOW_LABELS)
        if not count:
            return Recent()
        # Summed afresh each time, so that an outlier leaves no trace once it is out of the window.
        means = self._figures.window[[MODEL, BASELINE]].sum(axis=2) / count
        recent, (mistakes, log_losses, absolute, squared) = Recent(), means.T.tolist()
        if self._task == "regression":
            recent.mae, recent.baseline_mae = absolute
            recent.rmse, recent.baseline_rmse = map(math.sqrt, squared)
            return recent
        recent.mistake_rate, recent.baseline_mistake_rate = mistakes
        if probabilities:
            recent.log_loss = log_losses[MODEL]
            recent.baseline_log_loss = log_losses[BASELINE] if self._task == "binary" else None
        if positive is not None:
            recent.roc_auc, recent.average_precision = self.ranking.areas(positive, RECENT)
            recent.precision, recent.recall = self.ranking.recent_decisions(positive)
        return recent

    def load(self, state: State) -> None:
        super().load(state)
        counts, sums, window, baselines = self._figures[:4]
        require(all((array >= 0).all() for array in (counts, sums, window)), "a running score is negative")
        require((counts[:, UNTRAINED] <= counts[:, LABELS]).all(), "the count of labels")
        is_class = NO_CLASS <= baselines[BASELINE] < len(counts) - FIRST_CLASS
        require(self._task == "regression" or is_class, "the majority class")


@kernel
def _update(task: int, steps: Columns, all_served: Doubles, figures: Figures, ranks: ranking.Arrays) -> None:
    """In regression a code is the target itself."""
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
