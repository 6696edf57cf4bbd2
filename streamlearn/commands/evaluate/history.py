"""What the page draws, summed up as the labels are judged: the losses by hour, and the calibration."""

import numpy as np

from streamlearn.compiled.array_types import Doubles, Integers
from streamlearn.model.model import Model
from streamlearn.model.served import BASELINE, IS_TRAINED, MODEL, SCORE, WEIGHT
from streamlearn.quality.comparison import Judged
from streamlearn.quality.evidence import own_measure
from streamlearn.quality.sample import BACK_TEST_LABELS, Sample, probabilities_of
from streamlearn.quality.scores import INCUMBENT

HOUR_MS = 3_600_000
# Labels are also grouped in blocks, for a file without times.
BLOCK_LABELS = 64
# The sums of a period: its labels and their weight, the model's loss and the baseline's. Then the weight that the
# incumbent answered, and both losses on that.
LABELS, JUDGED, OURS, CONSTANT, COMPARED, OURS_COMPARED, THEIRS = range(7)
_PARTS_KEPT = 64
# Predictions that differ only in these bits are grouped.
_LOW_BITS = 2**42 - 1


class Grouped:
    """Rows of sums by key."""

    def __init__(self) -> None:
        self._parts: list[tuple[Doubles, Doubles]] = []

    def add(self, keys: Doubles, rows: Doubles) -> None:
        self._parts.append(summed(keys, rows))
        if len(self._parts) > _PARTS_KEPT:
            self._parts = [self.sums()]

    def __bool__(self) -> bool:
        return any(len(keys) for keys, _ in self._parts)

    def sums(self) -> tuple[Doubles, Doubles]:
        """The keys in rising order, and their rows. There must be some."""
        keys, rows = map(np.concatenate, zip(*self._parts, strict=True))
        return summed(keys, rows)


class History:
    """Listens to the monitor of this model's shard."""

    def __init__(self, model: Model, *, has_times: bool) -> None:
        self._task, self._labels, self._has_times = model.settings.model.task, 0, has_times
        # The place of the loss that is summed.
        self.measure = own_measure(self._task, model.learner.gives_probabilities)
        self.by_hour, self.by_block = Grouped(), Grouped()
        # For the model and the incumbent, by prediction: the weight, and the weighted predictions and labels.
        self.calibration = Grouped(), Grouped()
        # Its keys are the hour and the block.
        self.sample = Sample(2, BACK_TEST_LABELS)

    def __call__(self, judged: Judged, times_ms: Integers) -> None:
        is_judged = ~np.isnan(judged.labels) & (judged.served[:, IS_TRAINED] * judged.served[:, WEIGHT] > 0)
        judged = Judged(*(column[is_judged] for column in judged))
        blocks = (self._labels + np.arange(len(judged.labels))) // BLOCK_LABELS
        keys = np.column_stack([times_ms[is_judged] // HOUR_MS * self._has_times, blocks]).astype(float)
        weights = judged.served[:, WEIGHT]
        self._labels += len(blocks)
        ours, constant, theirs = judged.losses[:, [MODEL, BASELINE, INCUMBENT], self.measure].T
        is_compared = ~np.isnan(theirs)
        ones = np.ones(len(weights))
        unweighted = np.column_stack([ones, ours, constant, is_compared, ours * is_compared, theirs])
        losses = np.column_stack([ones, np.nan_to_num(unweighted * weights[:, None])])
        self.by_hour.add(keys[:, 0], losses)
        self.by_block.add(keys[:, 1], losses)
        if self._task == "multiclass":
            return
        predicted = judged.served[:, MODEL]
        if self._task == "binary":
            self.sample.add(judged, keys)
            predicted = probabilities_of(judged.served[:, SCORE])
        for grouped, given in zip(self.calibration, (predicted, judged.theirs), strict=True):
            rows = np.column_stack([weights, weights * given, weights * judged.labels])[~np.isnan(given)]
            grouped.add((given[~np.isnan(given)].view(np.int64) & ~_LOW_BITS).view(np.float64), rows)


def summed(keys: Doubles, rows: Doubles) -> tuple[Doubles, Doubles]:
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.column_stack([np.bincount(places, column, len(distinct)) for column in rows.T])
