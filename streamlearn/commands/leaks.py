"""Fields that give the label away. `evaluate` and `check` share it.

Sorted by such a field, neighbouring events have the same label, and far more often than neighbours in the stream do.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamlearn.commands.field_sample import FieldSample
from streamlearn.compiled.array_types import Doubles, Flags, Integers
from streamlearn.errors import quoted
from streamlearn.features.cells import is_number, is_term
from streamlearn.features.reading import RECORD_TIME_FIELD

_LEAST_LABELS, _LEAST_DISAGREEMENTS = 100, 15
# How much of the neighbours' disagreement a leak leaves, among classes and in regression. The last is only noted.
_LEFT_OF_CLASSES, _LEFT_OF_AMOUNTS, _LEFT_OF_ESTIMATES = 0.1, 0.002, 0.01
# With more values, a field is an id, whose label a model may fairly remember.
_MOST_CATEGORIES = 100
# A mark that only one class has is a leak if so much of that class has it: the field itself, any value but its usual
# one, and one of its commonest words. Of the class that most events are, it takes the last share.
_COVERED_BY_FIELD, _COVERED_BY_UNUSUAL, _COVERED_BY_WORD, _COVERED_OF_MOST = 0.2, 0.5, 0.95, 0.8
_WORDS_TRIED = 8
_MOST_NAMED = 5
_ADVICE = "If it is only known after the outcome, the scores are too good to be true: leave it out."


class Leak(NamedTuple):
    sentence: str
    # The label may also be defined by a threshold on an honest field.
    is_likely: bool


def leaks(sample: FieldSample) -> list[Leak]:
    return sorted(_leaks(sample), key=lambda leak: not leak.is_likely)[:_MOST_NAMED]


def _leaks(sample: FieldSample) -> Iterator[Leak]:
    all_labels, is_amount = sample.labels(), sample.is_regression
    is_known = ~np.isnan(all_labels)
    if len(labels := all_labels[is_known]) < _LEAST_LABELS:
        return
    # Ties are broken by chance.
    shuffled = np.random.default_rng(0).permutation(len(labels))
    usual = min(_disagreement(labels, is_amount), _disagreement(labels[shuffled], is_amount))
    if not usual or (not is_amount and usual < _LEAST_DISAGREEMENTS):
        return
    is_binary = len(np.unique(labels)) == 2
    fields = [field for field in sample.fields() if field[0] != RECORD_TIME_FIELD]
    # A lone field is what the user means to learn from.
    for name, rows, cells in fields if len(fields) > 1 else ():
        keys = np.full(len(all_labels), -np.inf)
        keys[rows] = _keys_of(cells)
        keys = keys[is_known]
        order = shuffled[np.argsort(keys[shuffled], kind="stable")]
        left = _disagreement(labels[order], is_amount) / usual
        marks = () if is_amount else _marks(keys, rows, cells, is_known, tries_words=is_binary)
        if what := next((what for what, mark, share in marks if _is_of_one_class(labels, mark, share)), None):
            yield Leak(f"{quoted(name)} gives the label away: only events of one class have {what}. {_ADVICE}", True)
        elif left < (_LEFT_OF_ESTIMATES if is_amount else _LEFT_OF_CLASSES):
            is_likely = left < _LEFT_OF_AMOUNTS if is_amount else not _is_cut(keys[order], labels[order])
            how = "gives the label away: it tells" if is_likely else "alone tells"
            yield Leak(f"{quoted(name)} {how} nearly every label. {_ADVICE}", is_likely)


def _marks(
    keys: Doubles, rows: Integers, cells: Integers, is_known: Flags, *, tries_words: bool
) -> Iterator[tuple[str, Flags, float]]:
    """What the mark is, which labelled events have it, and the share of a class that it must cover."""
    yield "it", keys > -np.inf, _COVERED_BY_FIELD
    values, counts = np.unique(keys, return_counts=True)
    if 2 * counts.max() > len(keys):
        yield "other than its usual value", keys != values[counts.argmax()], _COVERED_BY_UNUSUAL
    words, counts = np.unique(cells[is_term(cells)], return_counts=True)
    for word in words[np.argsort(-counts)[: _WORDS_TRIED * tries_words]]:
        yield "a certain word in it", np.isin(np.flatnonzero(is_known), rows[cells == word]), _COVERED_BY_WORD


def _keys_of(cells: Integers) -> Doubles:
    """Numbers sort by size. A few categories sort by their hash, and else all words are alike."""
    keys = np.where(is_number(cells), cells.view(np.float64), np.inf)
    is_word = ~is_number(cells)
    words, places = np.unique(cells[is_word], return_inverse=True)
    if len(words) <= _MOST_CATEGORIES:
        keys[is_word] = 1e300 * (1 + places)
    return keys


def _disagreement(labels: Doubles, is_amount: bool) -> float:
    """Between neighbours: how often they differ, or the squared steps in the amounts' ranks."""
    return float(np.sum(np.diff(labels) ** 2) if is_amount else np.count_nonzero(np.diff(labels)))


def _is_of_one_class(labels: Doubles, has_mark: Flags, least_covered: float) -> bool:
    """Whether a mark has at most a hundredth of the other classes' events that chance would give it."""
    classes, counts = np.unique(labels[has_mark], return_counts=True)
    if not len(counts):
        return False
    of_class = np.count_nonzero(labels == classes[counts.argmax()])
    by_chance = counts.sum() * (1 - of_class / len(labels))
    least_covered = max(least_covered, _COVERED_OF_MOST * (2 * of_class > len(labels)))
    is_pure = by_chance >= 2 * _LEAST_DISAGREEMENTS and counts.sum() - counts.max() <= by_chance / 100
    return bool(is_pure and counts.max() > least_covered * of_class)


def _is_cut(keys: Doubles, labels: Doubles) -> bool:
    """Whether sorted keys run on evenly where the label changes, as the values of a measurement would."""
    distinct, counts = np.unique(keys, return_counts=True)
    if np.abs(distinct).max() > 1e100 or counts.max() > len(keys) / 4:
        return False
    usual_step = max(0.2 * keys.std(), np.median(np.diff(distinct)))
    return bool(np.diff(keys)[np.diff(labels) != 0].max(initial=0) <= usual_step)
