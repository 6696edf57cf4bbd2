"""How good the served predictions were, in all and lately, beside the trivial baselines."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from streamlearn.compiled.array_types import Doubles
from streamlearn.config.settings import MAX_CLASSES, TaskName
from streamlearn.learners.rows import TASKS
from streamlearn.model.served import BASELINE, MODEL, NO_CLASS, PREDICTORS
from streamlearn.quality import drift
from streamlearn.quality import scores_kernel as kernel
from streamlearn.quality.ranking import RECENT, Ranking
from streamlearn.quality.report import ClassTotals, Recent, Totals
from streamlearn.quality.scores_kernel import ALL, FIRST_CLASS, LABELS, MEASURES, UNTRAINED, WINDOW_LABELS
from streamlearn.steps import Steps
from streamlearn.stored import State, Stored, require

# What a figure's name in a report starts with, by predictor.
_PREFIXES = ("", "baseline_", "last_label_")
_columns_of = attrgetter(*kernel.Columns._fields[:-1])


class Scores(Stored):
    """A shard's prequential scores. It owns their sums, the recent window, the baselines and the drift detector.

    The shard calls `update` after each run of its model. A label is evaluated against what the model and the baselines
    predicted when its event came, unless the model had learned nothing by then.
    """

    STORED = ("_figures", "ranking")

    def __init__(self, task: TaskName) -> None:
        self._task = task
        segments = FIRST_CLASS + {"regression": 0, "binary": 2, "multiclass": MAX_CLASSES}[task]
        self._figures = kernel.Figures(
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
        columns = kernel.Columns._make((*_columns_of(steps), probabilities))
        kernel.update(TASKS[self._task], columns, served, self._figures, self.ranking.arrays)

    @property
    def drifting(self) -> bool:
        alarms, labels_at_alarm = self._figures.alarms.tolist()
        return bool(alarms and self._figures.counts[ALL, LABELS] - labels_at_alarm < WINDOW_LABELS)

    def totals(self, **others: Any) -> Totals:
        """The totals that are kept here, with the `others`."""
        labels, untrained, predictions, _ = self._figures.counts[ALL].tolist()
        for prefix, sums in zip(_PREFIXES, self._figures.sums[ALL].tolist(), strict=True):
            others |= {prefix + measure: total for measure, total in zip(MEASURES, sums, strict=True)}
            others[f"{prefix}mistakes"] = int(sums[kernel.MISTAKES])
        del others["last_label_log_loss"]
        alarms = self._figures.alarms.item(kernel.ALARMS)
        return Totals(predictions=predictions, labels=labels, untrained_labels=untrained, drift_alarms=alarms, **others)

    def by_class(self, names: Sequence[str]) -> dict[str, ClassTotals]:
        segments = slice(FIRST_CLASS, FIRST_CLASS + len(names))
        counts, mistakes = self._figures.counts[segments].tolist(), self._figures.sums[segments, MODEL, kernel.MISTAKES]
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
