"""How well a binary task's served scores rank its labels, from a histogram of each class's scores."""

from typing import NamedTuple, Self

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags
from streamlearn.compiled.compiling import kernel
from streamlearn.compiled.hashing import Integers
from streamlearn.model.histogram import BINS, bin_of, counts_to_state, fill_from_state, halve, probability_at
from streamlearn.model.served import IS_TRAINED, MODEL, SCORE
from streamlearn.stored import State, array_of, part_of, require

ALL, RECENT = range(2)
# The recent counts are halved when they hold so many labels of each class and so many in all, or else the most.
RECENT_OF_EACH, LEAST_RECENT, MOST_RECENT = 400, 2000, 1_000_000
# In a class's row of the recent decisions: its labels, those of them that were predicted, and its predictions.
LABELS, HITS, PREDICTIONS = range(3)


class Curve(NamedTuple):
    """What each cut would have given, from the highest down."""

    # As probabilities, if the scores are log odds.
    thresholds: Doubles
    flag_rates: Doubles
    precisions: Doubles
    recalls: Doubles


class Ranking:
    """Owns the histograms, over all labels and over the recent ones. `positive` is the positive class's code."""

    def __init__(self) -> None:
        self._counts = np.zeros((2, 2, BINS))
        self._decisions = np.zeros((2, 3))

    def update(self, margins: Doubles, codes: Doubles, events: Flags, served: Doubles, slots: Integers) -> None:
        """Go through the steps that `Scores.update` just has."""
        _update((self._counts, self._decisions), margins, codes, events, served, slots)

    def areas(self, period: int, positive: int) -> tuple[float | None, float | None]:
        """ROC AUC and average precision. None until both classes have had a label."""
        auc, precision = _areas(self._counts[period, positive], self._counts[period, 1 - positive])
        return (auc, precision) if auc >= 0 else (None, None)

    def recent_decisions(self, positive: int) -> tuple[float | None, float | None]:
        """Precision and recall."""
        labels, hits, predictions = self._decisions[positive].tolist()
        return hits / predictions if predictions else None, hits / labels if labels else None

    def curve(self, positive: int) -> Curve:
        """Both classes must have had a label."""
        counts = self._counts[ALL]
        used = np.flatnonzero(counts.any(axis=0))[::-1]
        hits, flagged = counts[positive, used].cumsum(), counts[:, used].sum(axis=0).cumsum()
        thresholds = np.array([probability_at(at) for at in used.tolist()])
        return Curve(thresholds, flagged / flagged[-1], hits / flagged, hits / hits[-1])

    def to_state(self) -> State:
        return {"counts": counts_to_state(self._counts), "decisions": self._decisions}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Raises StateError."""
        ranking = cls()
        fill_from_state(ranking._counts, part_of(state, "counts"))
        ranking._decisions = array_of(state, "decisions", np.float64, (2, 3))
        require(ranking._decisions.min() >= 0, "a count of decisions")
        return ranking


@kernel
def _update(
    state: tuple[Doubles, Doubles],
    margins: Doubles,
    codes: Doubles,
    events: Flags,
    served: Doubles,
    slots: Integers,
) -> None:
    counts, decisions = state
    for step in range(len(codes)):
        slot = slots[step]
        if events[step]:
            served[slot, SCORE] = margins[step]
        if not codes[step] >= 0 or np.isnan(served[slot, SCORE]) or not served[slot, IS_TRAINED]:
            continue
        code, at, predicted = int(codes[step]), bin_of(served[slot, SCORE]), served[slot, MODEL]
        counts[ALL, code, at] += 1
        counts[RECENT, code, at] += 1
        decisions[code, LABELS] += 1
        decisions[code, HITS] += predicted == code
        if 0 <= predicted <= 1:
            decisions[int(predicted), PREDICTIONS] += 1
        rarer, both = min(decisions[0, LABELS], decisions[1, LABELS]), decisions[0, LABELS] + decisions[1, LABELS]
        if both >= (LEAST_RECENT if rarer >= RECENT_OF_EACH else MOST_RECENT):
            for own in range(2):
                halve(counts[RECENT, own])
                halve(decisions[own])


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
