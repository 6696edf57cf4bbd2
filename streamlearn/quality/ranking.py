"""How well a binary task's served scores rank its labels, from a histogram of each class's scores."""

from typing import NamedTuple

import numpy as np

from streamlearn.compiled.array_types import Doubles
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.model.histogram import (
    BINS,
    Histograms,
    bin_of,
    halve,
    probability_at,
)
from streamlearn.stored import State, Stored, require

ALL, RECENT = range(2)
# The recent counts are halved when they hold so many labels of each class and so many in all, or else the most.
RECENT_OF_EACH, LEAST_RECENT, MOST_RECENT = 400, 2000, 1_000_000
# In a class's row of the recent decisions: its labels, those of them that were predicted, and its predictions.
LABELS, HITS, PREDICTIONS = range(3)
Arrays = tuple[Doubles, Doubles]


class Curve(NamedTuple):
    """What each threshold would have given, from the highest down."""

    # As probabilities, if the scores are log odds.
    thresholds: Doubles
    flag_rates: Doubles
    precisions: Doubles
    recalls: Doubles


class Ranking(Stored):
    """Owns the histograms, over all labels and over the recent ones. `positive` is the positive class's code."""

    STORED = ("_counts", "_decisions")

    def __init__(self, classes: int) -> None:
        """Other tasks than a binary one have no classes here."""
        self._counts, self._decisions = Histograms(2, classes), np.zeros((classes, 3))
        self.arrays: Arrays = self._counts.counts, self._decisions

    def forget(self) -> None:
        """For when the positive class changes, and with it the sign of every score."""
        for array in self.arrays:
            array.fill(0)

    def areas(self, positive: int | None, period: int = ALL) -> tuple[float | None, float | None]:
        """ROC AUC and average precision. None until both classes have had a label."""
        counts = self._counts.counts[period]
        auc, precision = (-1, -1) if positive is None else _areas(counts[positive], counts[1 - positive])
        return (auc, precision) if auc >= 0 else (None, None)

    def recent_decisions(self, positive: int) -> tuple[float | None, float | None]:
        """Precision and recall."""
        labels, hits, predictions = self._decisions[positive].tolist()
        return hits / predictions if predictions else None, hits / labels if labels else None

    def curve(self, positive: int | None) -> Curve:
        """Only where there are `areas`."""
        counts = self._counts.counts[ALL]
        used = np.flatnonzero(counts.any(axis=0))[::-1]
        hits, flagged = counts[positive, used].cumsum(), counts[:, used].sum(axis=0).cumsum()
        thresholds = np.array([probability_at(at) for at in used.tolist()])
        return Curve(thresholds, flagged / flagged[-1], hits / flagged, hits / hits[-1])

    def load(self, state: State) -> None:
        super().load(state)
        require((self._decisions >= 0).all(), "a count of decisions")


@inlined
def observe(ranks: Arrays, code: int, score: float, predicted: float) -> None:
    counts, decisions = ranks
    for period in (ALL, RECENT):
        counts[period, code, bin_of(score)] += 1
    decisions[code, LABELS] += 1
    decisions[code, HITS] += predicted == code
    if 0 <= predicted <= 1:
        decisions[int(predicted), PREDICTIONS] += 1
    rarer, both = min(decisions[0, LABELS], decisions[1, LABELS]), decisions[0, LABELS] + decisions[1, LABELS]
    if both >= (LEAST_RECENT if rarer >= RECENT_OF_EACH else MOST_RECENT):
        for side in range(2):
            halve(counts[RECENT, side])
            halve(decisions[side])


@kernel
def _areas(positives: Doubles, negatives: Doubles) -> tuple[float, float]:
    """Scores in one bin count as ties. Both are -1 if a class has none."""
    hits = misses = pairs = precisions = 0.0
    for at in range(BINS - 1, -1, -1):
        if positives[at] or negatives[at]:
            pairs += negatives[at] * (hits + positives[at] / 2)
            hits, misses = hits + positives[at], misses + negatives[at]
            precisions += positives[at] * hits / (hits + misses)
    return (pairs / (hits * misses), precisions / hits) if hits and misses else (-1.0, -1.0)
