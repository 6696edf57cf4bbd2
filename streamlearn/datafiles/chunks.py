"""Rows to the very bytes that go on the events topic."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import msgspec

from streamlearn.codecs.record import Unusable, read_id
from streamlearn.config.settings import EventLayout
from streamlearn.datafiles.rows import Findings, Rows
from streamlearn.errors import InputError, quoted
from streamlearn.records import LABELS, Id
from streamlearn.values.table import finite_or_none

# Kafka's default limit is 1,000,000 bytes for a whole message.
MAX_EVENT_BYTES = 900_000
_MAX_ID_BYTES = 1000
_ENCODER = msgspec.json.Encoder()


class Chunk(msgspec.Struct):
    """Consecutive Kafka messages, in columns."""

    keys: list[bytes]
    values: list[bytes]
    # The place that each came from, for `Findings.reject`.
    lines: list[int]
    # Each one's source, where label records have that of a labels topic. None if all are events.
    sources: list[int] | None = None
    # How much of the file is done after this chunk. None for a pipe.
    progress: float | None = None

    @classmethod
    def of(cls, messages: Sequence[tuple[Any, ...]], progress: float | None = None) -> Self:
        """From one message or more. Each is a key, a value, a line, and perhaps a source."""
        keys, values, lines, *sources = map(list, zip(*messages, strict=True))
        return cls(keys, values, lines, sources[0] if sources else None, progress)

    def __len__(self) -> int:
        return len(self.values)


class _Record(msgspec.Struct, omit_defaults=True, gc=False):
    id: Id
    features: Any = None
    label: Any = None
    time: Any = None


def encode_records(*columns: Sequence[Any]) -> list[bytes]:
    """Encode from the columns id, features, label and time. A None is left out."""
    return _ENCODER.encode_lines(map(_Record, *columns)).split(b"\n")[:-1]


def with_copied(values: list[bytes], copied: Sequence[Any]) -> list[bytes]:
    """Add the keys of each object in `copied` to its record."""
    return [value[:-1] + b"," + _ENCODER.encode(fields)[1:] for value, fields in zip(values, copied, strict=True)]


def beside_features(rows: Rows, layout: EventLayout, value_path: str | None) -> Sequence[Any] | None:
    """For each row, the keys that its event has besides the usual ones. A path may stand as one key, dots and all."""
    weight_path = layout.weight
    parts = (weight_path, rows.weights), (value_path, rows.values), (layout.compare, rows.compared)
    columns = {path: column for path, column in parts if path and column}
    if not columns:
        return rows.copied
    if weight_path in columns:
        # JSON has no such number, and null would say that the weight is missing.
        columns[weight_path] = [str(cell) if cell in (math.inf, -math.inf) else cell for cell in columns[weight_path]]
    keys = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return [copied | own for copied, own in zip(rows.copied, keys, strict=True)] if rows.copied else keys


def label_sources(rows: Rows, topics: tuple[str, ...]) -> list[int]:
    """The source of each row's label. One that names no topic is of the first. Raises InputError."""
    sources = {name: source for source, name in enumerate(topics, LABELS)} | {"None": LABELS, "": LABELS}
    try:
        return [sources[str(name)] for name in rows.label_topics] if rows.label_topics else [LABELS] * len(rows.lines)
    except KeyError as error:
        raise InputError(
            f"the label's topic {quoted(error.args[0])} is not in the configuration's topics.labels"
        ) from None


def ids_of(rows: Rows, first_number: int) -> Sequence[Id]:
    """Return the rows' own ids, or else their numbers."""
    numbers = range(first_number, first_number + len(rows.lines))
    if rows.ids is None:
        return list(map(str, numbers))
    # A bare number might be another row's id.
    return [f"row-{number}" if id_ in (None, "") else id_ for id_, number in zip(rows.ids, numbers, strict=True)]


def with_usable_ids(rows: Rows, findings: Findings) -> Rows:
    """Read the ids as a worker does, and reject the rows that it would."""
    if rows.ids is None or set(map(type, rows.ids)) == {str}:
        return rows
    ids: list[Id | None] = [None] * len(rows.ids)
    faults = {}
    for row, value in enumerate(rows.ids):
        try:
            ids[row] = read_id(finite_or_none(value))
        except Unusable as error:
            faults[row] = error.detail
    return without(replace(rows, ids=ids), faults, findings)


def without(rows: Rows, faults: dict[int, str], findings: Findings) -> Rows:
    """Reject rows, given by their place, each for its reason."""
    if not faults:
        return rows
    for row, reason in faults.items():
        findings.reject(rows.lines[row], reason)
    kept = [row not in faults for row in range(len(rows.lines))]
    columns: dict[str, Any] = {name: getattr(rows, name) for name in Rows.__slots__}
    return Rows(**{name: list(compress(column, kept)) for name, column in columns.items() if column is not None})


def oversized(keys: list[bytes], values: list[bytes]) -> dict[int, str]:
    """Return why each message that is too large for Kafka is."""
    faults: dict[int, str] = {}
    if max(map(len, values), default=0) > MAX_EVENT_BYTES:
        reason = f"it is over {MAX_EVENT_BYTES:,} bytes as an event"
        faults |= {row: reason for row, value in enumerate(values) if len(value) > MAX_EVENT_BYTES}
    if max(map(len, keys), default=0) > _MAX_ID_BYTES:
        reason = f"its id is over {_MAX_ID_BYTES:,} bytes"
        faults |= {row: reason for row, key in enumerate(keys) if len(key) > _MAX_ID_BYTES}
    return faults
