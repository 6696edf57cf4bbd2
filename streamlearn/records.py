"""Records in columns: what the decoders give a shard, and what a shard gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Final, NamedTuple, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

Id = str | int
Label = str | int | float | bool
KafkaHeaders = Sequence[tuple[str, bytes | None]]

# A row's kind: an event without a label, a label on its own, or an event with its label.
SCORE: Final = 1
LEARN: Final = 2
BOTH: Final = SCORE | LEARN

# The code of a void label, and its hash in the join. No target and no class has it.
VOID: Final = 1e101

# A row's marks: its id is only its Kafka key, it updates a table's row, and it was predicted before it was replayed.
# The first two together say that it may be an update, of the row with that key.
IS_KEYED, IS_UPDATE, WAS_PREDICTED = 1, 2, 4

# A row's source: the topic that it came from. Further labels topics follow the first.
EVENTS: Final = 0
LABELS: Final = 1


class Reason(StrEnum):
    """Why a record was dead-lettered. A closed set, because it is also a metric label."""

    INVALID_JSON = "invalid_json"
    INVALID_RECORD = "invalid_record"
    WRONG_FORMAT = "wrong_format"
    UNKNOWN_SCHEMA = "unknown_schema"
    TOO_LARGE = "too_large"
    INVALID_LABEL = "invalid_label"
    INVALID_WEIGHT = "invalid_weight"
    UNKNOWN_CLASS = "unknown_class"
    MISSING_ID = "missing_id"
    UNEXPECTED_LABEL = "unexpected_label"
    UNMATCHED_LABEL = "unmatched_label"
    LATE_LABEL = "late_label"


def size_of_headers(headers: KafkaHeaders) -> int:
    """At least the bytes that they take in a record."""
    return sum(len(name.encode()) + len(value or b"") + 8 for name, value in headers)


@dataclass(frozen=True, slots=True)
class Table:
    """Raw feature values, a row per record and a column per field.

    Which columns a table has, and in what order, depends on where the stream was cut and on the
    order of keys. No result may depend on either: an absent column equals one with nothing in it.
    """

    names: tuple[str, ...]
    # Finite, or NaN where the value is missing or a word. Booleans and numbers in strings are numbers.
    numbers: NDArray[np.float64]
    # By column, for those that hold any word: the word in each row, or None. A number that doesn't say all of its
    # spelling has that too, as do 007, 1.10 and an id of 19 digits.
    words: dict[int, list[str | None]] = field(default_factory=dict)

    @property
    def size_bytes(self) -> int:
        return self.numbers.nbytes


class Cells(NamedTuple):
    """Feature values as a model has read them, with hashes for words. Row i holds `values[starts[i]:starts[i + 1]]`.

    Neither a row's values nor their order depend on the table that it was in. `features/cells.py` has their form.
    """

    names: Sequence[str]
    # The hash of each name.
    keys: NDArray[np.int64]
    starts: NDArray[np.int64]
    # For each value, its field's place in `names`.
    fields: NDArray[np.uint32]
    values: NDArray[np.int64]

    @property
    def size_bytes(self) -> int:
        return self.fields.nbytes + self.values.nbytes


class Original(NamedTuple):
    """A record's bytes as they were consumed."""

    key: bytes | None
    value: bytes


@dataclass(frozen=True, slots=True)
class Batch:
    """Decoded records of one shard, in the order in which to apply them."""

    ids: list[Id | None]
    times_ms: NDArray[np.int64]
    kinds: NDArray[np.uint8]
    features: Table | Cells
    # None exactly where the kind is SCORE. A float is finite, an int fits in 64 bits.
    labels: list[Label | None]
    sources: NDArray[np.uint8]
    partitions: NDArray[np.int32]
    offsets: NDArray[np.int64]
    # By row, for LEARN rows alone: one may wait, and be dead-lettered long after it was consumed.
    originals: dict[int, Original] = field(default_factory=dict)
    # Which rows have a time of their own, and not their Kafka timestamp. None if no row has.
    timed: NDArray[np.bool_] | None = None
    # The times by which rows wait, if any row's own is too far past its Kafka timestamp.
    capped_times_ms: NDArray[np.int64] | None = None
    # None if no row has any.
    marks: NDArray[np.uint8] | None = None
    # Set while the worker has records left to read that may be earlier: it has read all up to this record time.
    read_until_ms: int | None = None
    # In the order of their sources.
    labels_topics: tuple[str, ...] = ()
    # How many events each stands for, and what is at stake in it, or NaN. Each is None unless the layout names it.
    weights: NDArray[np.float64] | None = None
    values: NDArray[np.float64] | None = None
    # What the incumbent answered, if the layout names that. A label on its own may bring it too.
    compared: list[Label | None] | None = None
    # For each field of `quality.segments`, each row's value as text.
    segments: tuple[list[str | None], ...] = ()

    def __len__(self) -> int:
        return len(self.ids)

    def part(self, start: int, stop: int) -> Self:
        """These rows, as a batch that shares their arrays."""
        rows, features = slice(start, stop), self.features
        if isinstance(features, Table):
            words = {column: by_row[rows] for column, by_row in features.words.items()}
            features = Table(features.names, features.numbers[rows], words)
        else:
            starts = features.starts[start : stop + 1]
            cells = slice(starts[0], starts[-1])
            features = Cells(*features[:2], starts - starts[0], features.fields[cells], features.values[cells])
        columns: dict[str, Any] = {name: column[rows] for name, column in _columns_of(self).items()}
        return replace(
            self,
            features=features,
            segments=tuple(texts[rows] for texts in self.segments),
            originals={row - start: self.originals[row] for row in range(start, stop) if row in self.originals},
            **columns,
        )


def _columns_of(table: Any) -> dict[str, Any]:
    """A dataclass's arrays and lists, each of which has an item for each row."""
    values = ((name, getattr(table, name)) for name in table.__dataclass_fields__)
    return {name: value for name, value in values if isinstance(value, np.ndarray | list)}


class Effect(TypedDict):
    """One of a prediction's reasons: a field, and how far it moved the score."""

    feature: str
    effect: float


@dataclass(slots=True)
class Predictions:
    """A prediction for each event of a batch, in the user's labels and units. `codecs/predictions.py` publishes it."""

    rows: NDArray[np.int64]
    # None until a class is known.
    values: list[Label | None]
    # Binary: the margin of the positive class. Multiclass: the winner's score. Regression: the value.
    scores: NDArray[np.float64]
    steps: NDArray[np.int64]
    # Binary: shape (n,), of the positive class. Multiclass: (n, len(classes)), NaN for a class that
    # wasn't known yet at that row. None when the loss gives no probability.
    probabilities: NDArray[np.float64] | None = None
    classes: tuple[str, ...] = ()
    # Regression with an interval: shape (n, 2), the lower and the upper bound.
    bounds: NDArray[np.float64] | None = None
    # Regression with quantiles: shape (n, len(levels)). Like the bounds, they are NaN until there has been a label.
    quantiles: NDArray[np.float64] | None = None
    levels: tuple[str, ...] = ()
    # None if no prediction gets any.
    reasons: list[list[Effect] | None] | None = None
    generation: int = 0

    @classmethod
    def concat(cls, parts: Sequence["Predictions"]) -> "Predictions":
        """Of one batch, in order. A part that lacks a list has None for each row."""
        if len(parts) == 1:
            return parts[0]
        columns: dict[str, Any] = {name: column for part in parts for name, column in _columns_of(part).items()}
        for name, column in columns.items():
            if isinstance(column, list):
                columns[name] = [item for part in parts for item in getattr(part, name) or [None] * len(part.rows)]
            else:
                columns[name] = np.concatenate([getattr(part, name) for part in parts])
        return replace(parts[0], **columns)


class Rejection(NamedTuple):
    """A row of the batch in hand whose label can't be used. If it is an event, it is scored all the same."""

    row: int
    reason: Reason
    detail: str


class DeadLetter(NamedTuple):
    """A record that can't be used, with where it came from."""

    original: Original
    source: int
    partition: int
    offset: int
    reason: Reason
    detail: str
    # Those of its own headers that go with it.
    headers: KafkaHeaders = ()


@dataclass(frozen=True, slots=True)
class Outcome:
    """What applying a batch gave."""

    predictions: Predictions
    rejections: list[Rejection]
    # Labels from this batch or an earlier one that waited and were given up on.
    dead_letters: list[DeadLetter]


class TableUsage(NamedTuple):
    """How full one of a model's tables is, and how many keys it has forgotten."""

    keys: int
    most_keys: int
    forgotten: int
