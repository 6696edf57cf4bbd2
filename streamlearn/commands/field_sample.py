"""How a stream's first events are read, and which of their numbers look like ids. `evaluate` and `check` share it."""

import re
from collections.abc import Iterator

import numpy as np

from streamlearn.compiled.array_types import Doubles, Integers
from streamlearn.features import cells as kinds
from streamlearn.features.columns import Kind
from streamlearn.features.enricher import kind_by_counts
from streamlearn.features.reading import list_field_of
from streamlearn.model.model import Model
from streamlearn.records import LEARN, SCORE, Batch, Cells, Label
from streamlearn.values.labels import REFUSED, read_targets, voids_among
from streamlearn.values.numbers import EXACT_BELOW

MAX_EVENTS, MAX_VALUES = 20_000, 1_000_000
# From this many values on, a field of categories that never recur is taken to be unique to each event.
_LEAST_FOR_UNIQUE = 50
# A field looks like ids with so many distinct whole numbers: if its name says so, or else if the labels do.
_LEAST_BY_NAME, _LEAST_BY_LABELS = 10, 40
# A field whose median is no larger counts things, whatever its name.
_MOST_OF_A_COUNT = 3
_THINGS = (
    "account|advertiser|campaign|card|client|customer|device|item|merchant|product|seller|shop|store|terminal|user"
)
_ID_NAME = re.compile(
    rf"(?i:(?:^|\.)(?:{_THINGS})[_ ]?(?:id|no|num|number)?|(?:^|[^a-z])(?:u?u?id|code|zip|zipcode|postcode|sku|mcc)s?)$"
    r"|[a-z](?:Id|ID|Code)s?$"
)


class FieldSample:
    """Keeps the cells of the first events, as this model reads them, and their labels. It never changes the model."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._parts: list[tuple[Cells, int]] = []
        self._size = 0
        self.has_times, self.is_regression = False, model.settings.model.task == "regression"
        self._labels: list[Label | None] = []
        # By id, the events whose label is still to come.
        self._waiting: dict[str, int] = {}

    def add(self, batch: Batch) -> None:
        first = len(self._labels)
        self.has_times |= batch.timed is not None
        if first < MAX_EVENTS and self._size < MAX_VALUES and (batch.kinds != LEARN).any():
            cells = self._model.read(batch.features, batch.times_ms, batch.timed)
            self._parts.append((cells, first))
            self._size += len(cells.values)
            # A label on its own is no event.
            self._labels += [
                label if kind & SCORE else None for label, kind in zip(batch.labels, batch.kinds.tolist(), strict=True)
            ]
            if self._model.settings.late_labels.enabled:
                unlabelled = np.flatnonzero(batch.kinds == SCORE).tolist()
                self._waiting |= {str(batch.ids[row]): first + row for row in unlabelled}
        for row in np.flatnonzero(batch.kinds == LEARN).tolist() if self._waiting else ():
            if (event := self._waiting.pop(str(batch.ids[row]), None)) is not None:
                self._labels[event] = batch.labels[row]

    def kinds(self) -> dict[str, Kind]:
        return {name: _kind(values) for name, _, values in self.fields()}

    def constant(self) -> set[str]:
        return {name for name, _, values in self.fields() if (values == values[0]).all()}

    def id_like(self) -> list[str]:
        """The fields that seem to be codes, and can only be read as quantities.

        `auto` finds codes itself, unless they are a list's items or too long for a float.
        """
        targets = self.labels() if self.is_regression else np.minimum(self.labels(), 1)
        found: dict[str, None] = {}
        for name, rows, values in self.fields():
            if _kind(values) == "number":
                is_number = kinds.is_number(values)
                field, numbers = list_field_of(name), values[is_number].view(np.float64)
                is_found = self._model.learner.enricher and field == name and numbers.max() < EXACT_BELOW
                if not is_found and field not in found and _looks_like_ids(field, numbers, targets[rows[is_number]]):
                    found[field] = None
        return list(found)

    def fields(self) -> Iterator[tuple[str, Integers, Integers]]:
        """Each field's name, and the rows and values of its cells."""
        places: dict[str, int] = {}
        fields, rows, values = ([np.zeros(0, np.int64)] for _ in range(3))
        for cells, first in self._parts:
            place_of = np.array([places.setdefault(name, len(places)) for name in cells.names], np.int64)
            fields.append(place_of[cells.fields])
            rows.append(first + np.repeat(np.arange(len(cells.starts) - 1), np.diff(cells.starts)))
            values.append(cells.values)
        all_fields, all_rows, all_values = map(np.concatenate, (fields, rows, values))
        ends = np.bincount(all_fields, minlength=len(places)).cumsum()
        for name, chosen in zip(places, np.split(np.argsort(all_fields, kind="stable"), ends), strict=False):
            if len(chosen):
                yield name, all_rows[chosen], all_values[chosen]

    def labels(self) -> Doubles:
        """For each row its class's number, with 0 for the commonest, or a regression label's rank. Or else NaN."""
        late, given = self._model.settings.late_labels, list(self._labels)
        for row in self._waiting.values():
            given[row] = late.default
        voids, labels = voids_among(given, late.void), np.full(len(given), np.nan)
        known = [row for row, label in enumerate(given) if label is not None and label not in voids]
        if self.is_regression:
            numbers = read_targets([given[row] for row in known])[0]
            labels[known] = np.searchsorted(np.sort(numbers), numbers) + 0 * numbers
        elif known:
            hashes = self._model.classes.hashes_of([given[row] for row in known])
            _, codes, counts = np.unique(hashes, return_inverse=True, return_counts=True)
            labels[known] = np.where(hashes == REFUSED, np.nan, np.argsort(np.argsort(-counts))[codes])
        return labels


def _kind(values: Integers) -> Kind:
    of_terms = (values >> kinds.PAYLOAD_BITS) + kinds.TERM_KINDS
    of_cells = np.where(
        kinds.is_number(values), kinds.NUMBER, np.where(kinds.is_term(values), of_terms, kinds.CATEGORY)
    )
    categories = values[of_cells == kinds.CATEGORY]
    is_unique = len(np.unique(categories)) == len(categories) >= _LEAST_FOR_UNIQUE
    return kind_by_counts(np.bincount(of_cells, minlength=kinds.NUMBER + 1), recurs=not is_unique)


def _looks_like_ids(name: str, numbers: Doubles, targets: Doubles) -> bool:
    distinct = np.unique(numbers)
    if distinct[0] < 0 or (distinct != np.floor(distinct)).any():
        return False
    # As floats, many such ids may have become one.
    if np.median(distinct) >= EXACT_BELOW and distinct[-1] < 2.0**64:
        return True
    if len(distinct) < _LEAST_BY_NAME:
        return False
    known = targets == targets
    is_named = _ID_NAME.search(name) and np.median(numbers) > _MOST_OF_A_COUNT
    return bool(is_named or _neighbours_are_strangers(numbers[known], targets[known]))


def _neighbours_are_strangers(numbers: Doubles, targets: Doubles) -> bool:
    """Whether a value says much about the label, and nothing about that of the next value."""
    _, codes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    all_means, is_common = np.bincount(codes, targets, len(counts)) / counts, counts > 2
    means, sizes = all_means[is_common], counts[is_common]
    if len(means) < _LEAST_BY_LABELS:
        return False
    noise = np.sum((targets - all_means[codes]) ** 2) / (len(targets) - len(counts))
    steps = np.diff(means) ** 2
    chance = noise * (1 / sizes[1:] + 1 / sizes[:-1])
    # Between unrelated values, the mean square of the steps is twice the variance.
    return bool(np.mean(steps > 4 * chance + 1e-12) > 0.35 and steps.mean() > 1.5 * means.var())
