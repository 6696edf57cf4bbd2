"""Cells to tokens, and to the features that history and the calendar give."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags
from streamlearn.compiled.hashing import Integers
from streamlearn.compiled.key_table import KeyTable
from streamlearn.config.settings import MAX_CLASSES
from streamlearn.features import cells as kinds
from streamlearn.features import entity_history, label_history
from streamlearn.features.columns import FieldDescription, Kind
from streamlearn.features.fields import COUNTS, DISTINCT, IS_ENTITY, MAX_COMPARED, NOVEL_RUN, Fields
from streamlearn.features.tokens import Found, blank_found, tokenise
from streamlearn.records import Cells
from streamlearn.stored import State, array_of, part_of, require

# A field of categories is shown as text if they have so many words on average.
TEXT_WORDS = 2.5


class Steps(NamedTuple):
    """The rows of one call to a model. Each scores an event, learns a label for one, or does both."""

    cells: Cells
    times_ms: Integers
    # The rows that score an event, and those of them that enter their entities' history.
    events: Flags
    records: Flags
    admits_fields: bool = True
    # Whether it is known that no row learns or records.
    only_scores: bool = False


class Enricher:
    """Owns the fields that give tokens, and the history of their categories' labels and their entities' events.

    Each row is described by the rows before it. The caller has `fields` admit a row before it is enriched. Only
    `from_state` raises: StateError.
    """

    def __init__(self, task: int, first_feature: int, most_bytes: int) -> None:
        self.fields = Fields(first_feature)
        self.labels = KeyTable(label_history.WIDTH, most_bytes)
        self.entities = KeyTable(entity_history.WIDTH, most_bytes)
        self._task = task
        self._totals = np.zeros(label_history.MEANS + MAX_CLASSES)
        self._latest_ms = np.zeros(1, np.int64)

    def enrich(self, steps: Steps, span: slice, targets: Doubles, remembered: Doubles, outputs: int) -> Found:
        """Describe these rows, and learn as `tokenise` does. The first features are left NaN, for the caller."""
        _, keys, starts, places, values = steps.cells
        cells = keys, starts[span.start : span.stop + 1], places, values
        known = cells, self.fields.places_of(steps.cells), self.fields.table
        found, scratch = blank_found(cells, len(self.fields.owners), outputs)
        room = int(starts[span.stop] - starts[span.start])
        history = self.labels.parts(room if np.count_nonzero(remembered == remembered) else 0), self._totals
        tokenise(*known, history, self._task, targets, remembered, found, scratch)
        if self.fields.has_entities:
            own = steps.times_ms[span], steps.events[span], steps.records[span]
            table = self.entities.parts(room if np.count_nonzero(own[2]) else 0)
            entity_history.describe_entities(
                *known, table, self._latest_ms, own, found.features, np.empty(MAX_COMPARED)
            )
        return found

    def adopt_entities(self, other: "Enricher") -> None:
        """Take over another's history of entities in place of its own, if both keep the same."""
        if self.fields.has_entities and self.fields.entity_layout() == other.fields.entity_layout():
            self.entities, self._latest_ms = other.entities, other._latest_ms

    def describe(self) -> Iterator[FieldDescription]:
        for name, row in zip(self.fields.names, self.fields.table, strict=True):
            kind = kind_by_counts(row[COUNTS:], recurs=row[NOVEL_RUN] < label_history.UNIQUE_AFTER)
            yield FieldDescription(name, kind, int(row[DISTINCT]), is_entity=bool(row[IS_ENTITY]))

    def to_state(self) -> State:
        return {
            "fields": self.fields.to_state(),
            "labels": self.labels.to_state(),
            "entities": self.entities.to_state(),
            "totals": self._totals,
            "latest_ms": self._latest_ms,
        }

    @classmethod
    def from_state(cls, task: int, first_feature: int, most_bytes: int, state: State) -> Self:
        """Raises StateError."""
        enricher = cls(task, first_feature, most_bytes)
        enricher.fields = Fields.from_state(first_feature, part_of(state, "fields"))
        enricher.labels = KeyTable.from_state(label_history.WIDTH, most_bytes, part_of(state, "labels"))
        enricher.entities = KeyTable.from_state(entity_history.WIDTH, most_bytes, part_of(state, "entities"))
        enricher._totals = array_of(state, "totals", np.float64, enricher._totals.shape)
        require(enricher._totals[label_history.LABELS] >= 0, "the count of labels")
        enricher._latest_ms = array_of(state, "latest_ms", np.int64, (1,))
        return enricher


def kind_by_counts(counts: Integers, *, recurs: bool) -> Kind:
    """How most of a field's values are read, given the count of its cells of each kind."""
    categories = counts[kinds.CATEGORY] + counts[kinds.CODE]
    times = counts[kinds.TIME] + counts[kinds.RECORD_TIME] + max(counts[kinds.MONTH_FIRST], counts[kinds.DAY_FIRST])
    # A time, like a code, may have another cell beside it.
    if 2 * times > max(categories, counts[kinds.NUMBER]):
        return "time"
    if counts[kinds.TAG] > categories:
        return "tags"
    if counts[kinds.NUMBER] > categories:
        return "number"
    if counts[kinds.WORD] > categories * (TEXT_WORDS if recurs else 1):
        return "text"
    return "category" if recurs else "unique"
