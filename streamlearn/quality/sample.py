"""A uniform sample of each class's labels, with both models' scores, and how well those scores rank them.

A histogram can't rank the incumbent's scores fairly, since they may be of any scale.
"""

import math
from typing import NamedTuple

import numpy as np

from streamlearn.compiled.array_types import Doubles, Integers
from streamlearn.compiled.compiling import kernel
from streamlearn.compiled.hashing import combine
from streamlearn.model import served as kept
from streamlearn.quality.comparison import Judged
from streamlearn.stored import State, Stored, array_of, require

# A shard stores so many labels of each class. A back-test has the memory for more.
STORED_LABELS, BACK_TEST_LABELS = 2**15, 2**20
# A row's columns. The value and their score may be NaN. Keys follow, by which the owner tells its rows apart.
IS_POSITIVE, WEIGHT, VALUE, OURS, THEIRS, FIRST_KEY = range(6)


class Ranked(NamedTuple):
    """How well one score ranks. The recalls are at a given flag rate."""

    roc_auc: float
    average_precision: float
    recall: float
    value_recall: float | None


class Sample(Stored):
    """A reservoir for each class of a binary task. It holds every label until it is full."""

    def __init__(self, keys: int, most: int) -> None:
        self._rows, self._seen = np.zeros((2, most, FIRST_KEY + keys)), np.zeros(2, np.int64)

    def add(self, judged: Judged, keys: Doubles) -> None:
        """`keys` has a row for each step."""
        _add(judged, keys, self._rows, self._seen)

    def rows(self) -> Doubles:
        """A copy, in which a row's weight includes that of the labels that it stands for."""
        rows, most = self._held(), self._rows.shape[1]
        rows[:, WEIGHT] *= np.maximum(self._seen / most, 1).repeat(self._seen.clip(max=most))
        return rows

    def _held(self, most: int = BACK_TEST_LABELS) -> Doubles:
        held = (rows[:seen] for rows, seen in zip(self._rows, self._seen.tolist(), strict=True))
        return np.concatenate(
            [rows[np.arange(most) * len(rows) // most] if len(rows) > most else rows for rows in held]
        )

    def to_state(self) -> State:
        return {"seen": self._seen, "rows": self._held(STORED_LABELS)}

    def load(self, state: State) -> None:
        self._seen = array_of(state, "seen", np.int64, (2,))
        require(((self._seen >= 0) & (self._seen < 2**62)).all(), "the count of sampled labels")
        is_held = np.arange(STORED_LABELS) < self._seen[:, None]
        rows = array_of(state, "rows", np.float64, (int(is_held.sum()), self._rows.shape[2]), finite=False)
        require((rows[:, WEIGHT] > 0).all() and not (np.abs(rows) > 1e100).any(), "a sampled label")
        self._rows[is_held] = rows


def ranked(rows: Doubles, column: int, flag_rate: float = 0.0, chances: Doubles | None = None) -> Ranked | None:
    """None unless the rows are of both classes. With `chances`, value is caught by probability times value."""
    if not 0 < np.count_nonzero(rows[:, IS_POSITIVE]) < len(rows):
        return None
    weights, values = rows[:, WEIGHT], np.nan_to_num(rows[:, VALUE])
    positives = weights * rows[:, IS_POSITIVE]
    flagged, hits, caught = _from_the_top(rows[:, column], weights, positives, positives * values)
    misses, budget = flagged - hits, flag_rate * flagged[-1]
    roc_auc = np.trapezoid(hits, misses) / (hits[-1] * misses[-1])
    average_precision = np.sum(np.diff(hits) * hits[1:] / flagged[1:]) / hits[-1]
    recall = np.interp(budget, flagged, hits) / hits[-1]
    if chances is not None and caught[-1]:
        flagged, caught = _from_the_top(chances * values, weights, positives * values)
    value_recall = float(np.interp(budget, flagged, caught) / caught[-1]) if caught[-1] else None
    return Ranked(float(roc_auc), float(average_precision), float(recall), value_recall)


def probabilities_of(log_odds: Doubles) -> Doubles:
    return np.exp(-np.logaddexp(0, -log_odds))


def _from_the_top(scores: Doubles, *amounts: Doubles) -> list[Doubles]:
    """Each amount's sum down to each distinct score, after a 0."""
    order = np.argsort(-scores)
    is_last = np.append(np.diff(scores[order]) != 0, True)
    return [np.append(0, amount[order].cumsum()[is_last]) for amount in amounts]


@kernel
def _add(judged: Judged, keys: Doubles, rows: Doubles, seen: Integers) -> None:
    for step, served in enumerate(judged.served):
        if math.isnan(judged.labels[step] + served[kept.SCORE]) or not served[kept.IS_TRAINED] * served[kept.WEIGHT]:
            continue
        side = int(judged.labels[step])
        place = seen[side] if seen[side] < rows.shape[1] else combine(seen[side], side) % (seen[side] + 1)
        seen[side] += 1
        if place < rows.shape[1]:
            row = rows[side, place]
            row[IS_POSITIVE], row[WEIGHT], row[VALUE] = side, served[kept.WEIGHT], served[kept.VALUE]
            row[OURS], row[THEIRS] = served[kept.SCORE], judged.theirs[step]
            for key in range(keys.shape[1]):
                row[FIRST_KEY + key] = keys[step, key]
