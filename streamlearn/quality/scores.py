"""How good the served predictions were, in all and lately, beside the trivial baselines."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from streamlearn.compiled.array_types import Doubles
from streamlearn.compiled.hashing import Integers
from streamlearn.config.settings import MAX_CLASSES, TaskName
from streamlearn.features.enricher import Steps
from streamlearn.model.raw_predictions import NO_CLASS, RawPredictions
from streamlearn.model.served import BASELINE, LAST_LABEL, MODEL, PREDICTORS
from streamlearn.quality import drift
from streamlearn.quality import scores_kernel as kernel
from streamlearn.quality.ranking import ALL, RECENT, Curve, Ranking
from streamlearn.quality.report import ClassTotals, Recent, Totals
from streamlearn.quality.scores_kernel import WINDOW_LABELS
from streamlearn.stored import State, array_of, part_of, require


class Scores:
    """A shard's prequential scores. It owns their sums, the recent window, the baselines and the drift detector.

    The shard calls `update` after each run of its model. A label is evaluated against what the model and the baselines
    predicted when its event came, unless the model had learned nothing by then. Only `from_state` raises: StateError.
    """

    def __init__(self, task: TaskName) -> None:
        self._regression = regression = task == "regression"
        self._counters = np.zeros(kernel.UNTRAINED + 1, np.int64)
        self._sums = np.zeros(kernel.SUMS_SIZE)
        self._baselines = np.zeros(kernel.BASELINES_SIZE)
        self._baselines[[BASELINE, LAST_LABEL]] = 0.0 if regression else NO_CLASS
        self._window = np.zeros((kernel.WINDOW_SIZE, WINDOW_LABELS))
        self._drift = np.zeros(drift.SIZE)
        self._classes = np.zeros((0 if regression else MAX_CLASSES, len(ClassTotals.__struct_fields__)), np.int64)
        self._ranking = Ranking() if task == "binary" else None

    def update(
        self,
        raw: RawPredictions,
        codes: Doubles,
        probabilities: Doubles,
        steps: Steps,
        served: Doubles,
        slots: Integers,
    ) -> None:
        """Go through steps, each of which may serve an event, evaluate a label's code, or do both.

        Serving writes row `slots[step]` of `served`, and evaluating reads it. `probabilities` has, for each
        step that evaluates, the probabilities that were served.
        """
        state = self._counters, self._sums, self._baselines, self._window, self._drift, self._classes
        predictions, flags = (raw.predicted, raw.steps), (steps.events, steps.records)
        kernel.update(self._regression, predictions, codes, probabilities, flags, served, slots, state)
        if self._ranking:
            self._ranking.update(raw.scores, codes, steps.events, served, slots)

    def forget_ranking(self) -> None:
        """For when the positive class changes, and with it the sign of every score."""
        self._ranking = self._ranking and Ranking()

    @property
    def drifting(self) -> bool:
        _, labels, alarms, labels_at_alarm, _ = self._counters.tolist()
        return bool(alarms and labels - labels_at_alarm < WINDOW_LABELS)

    def totals(self) -> Totals:
        """The totals that are kept here. The others are 0."""
        predictions, labels, alarms, _, untrained = self._counters.tolist()
        totals = Totals(predictions=predictions, labels=labels, untrained_labels=untrained, drift_alarms=alarms)
        sums = self._sums.tolist()
        if self._regression:
            totals.absolute_error, totals.baseline_absolute_error, totals.last_label_absolute_error = sums[:3]
            totals.squared_error, totals.baseline_squared_error, totals.last_label_squared_error = sums[3:]
        else:
            totals.mistakes, totals.baseline_mistakes, totals.last_label_mistakes = map(int, sums[:3])
            totals.log_loss = sums[kernel.LOG_LOSS]
        if self._ranking:
            totals.baseline_log_loss = sums[kernel.BASELINE_LOG_LOSS]
        return totals

    def by_class(self, names: Sequence[str]) -> dict[str, ClassTotals]:
        return {name: ClassTotals(*row) for name, row in zip(names, self._classes[: len(names)].tolist(), strict=True)}

    def recent(self, probabilities: bool, positive: int | None) -> Recent:
        """`positive` is the positive class's code, if there is one."""
        count = min(int(self._counters[kernel.LABELS] - self._counters[kernel.UNTRAINED]), WINDOW_LABELS)
        if not count:
            return Recent()
        # Summed afresh each time, so that an outlier leaves no trace once it is out of the window.
        means = (self._window.sum(axis=1) / count).tolist()
        if self._regression:
            rmse, baseline_rmse, _ = map(math.sqrt, np.square(self._window[:PREDICTORS]).sum(axis=1) / count)
            return Recent(rmse=rmse, baseline_rmse=baseline_rmse, mae=means[MODEL], baseline_mae=means[BASELINE])
        recent = Recent(mistake_rate=means[MODEL], baseline_mistake_rate=means[BASELINE])
        if probabilities:
            recent.log_loss = means[kernel.RECENT_LOG_LOSS]
            recent.baseline_log_loss = means[kernel.RECENT_BASELINE_LOG_LOSS] if self._ranking else None
        if self._ranking and positive is not None:
            recent.roc_auc, recent.average_precision = self._ranking.areas(RECENT, positive)
            recent.precision, recent.recall = self._ranking.recent_decisions(positive)
        return recent

    def areas(self, positive: int | None) -> tuple[float | None, float | None]:
        """ROC AUC and average precision over all labels, if there are such."""
        return self._ranking.areas(ALL, positive) if self._ranking and positive is not None else (None, None)

    def curve(self, positive: int | None) -> Curve:
        """Only where there are `areas`."""
        assert self._ranking
        assert positive is not None
        return self._ranking.curve(positive)

    def _arrays(self) -> State:
        return {
            "counters": self._counters,
            "sums": self._sums,
            "baselines": self._baselines,
            "window": self._window,
            "drift": self._drift,
            "classes": self._classes,
        }

    def to_state(self) -> State:
        return self._arrays() | {"ranking": self._ranking and self._ranking.to_state()}

    @classmethod
    def from_state(cls, task: TaskName, state: State) -> Self:
        """Raises StateError."""
        scores = cls(task)
        for key, array in scores._arrays().items():
            array[...] = array_of(state, key, array.dtype, array.shape)
        counts = scores._counters, scores._sums, scores._window, scores._classes
        require(all((array >= 0).all() for array in counts), "a running score is negative")
        require(scores._counters[kernel.UNTRAINED] <= scores._counters[kernel.LABELS], "the count of labels")
        require(scores._regression or NO_CLASS <= scores._baselines[BASELINE] < MAX_CLASSES, "the majority class")
        if scores._ranking and state.get("ranking") is not None:
            scores._ranking = Ranking.from_state(part_of(state, "ranking"))
        return scores
