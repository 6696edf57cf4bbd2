"""Rows to the very bytes that go on the events topic."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, Self

import msgspec

from streamlearn.codecs.record import Unusable, read_id
from streamlearn.datafiles.rows import Findings, Rows
from streamlearn.records import Id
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
    # Which are label records. None if all are events.
    is_label: list[bool] | None = None
    # How much of the file is done after this chunk. None for a pipe.
    progress: float | None = None

    @classmethod
    def of(cls, messages: Sequence[tuple[Any, ...]], progress: float | None = None) -> Self:
        """From one message or more. Each is a key, a value, a line, and perhaps whether it is a label."""
        keys, values, lines, *is_label = map(list, zip(*messages, strict=True))
        return cls(keys, values, lines, is_label[0] if is_label else None, progress)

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
