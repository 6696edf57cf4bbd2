"""JSON events and labels to batches."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.json.record import MAX_ID_LENGTH, MAX_RECORD_BYTES, Record, Unusable, read_record, read_time
from streamlearn.codecs.json.scan import Columns, scan
from streamlearn.codecs.messages import Messages, all_within
from streamlearn.codecs.times import parse_time_ms
from streamlearn.config.settings import FeaturesConfig
from streamlearn.errors import InputError
from streamlearn.features.selection import Selection
from streamlearn.features.values import Row, flatten, is_dense, table_from_flat_rows
from streamlearn.records import LABELS, LEARN, SCORE, Batch, DeadLetter, Reason

# A prediction carries its event's key, and must fit in a record whatever the key.
MAX_KEY_BYTES = 65_536


@dataclass(slots=True)
class Decoded:
    """Every message is a row of one batch, a dead letter or a tombstone."""

    # Each batch with the messages behind it, row for row.
    parts: list[tuple[Messages, Batch]] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    tombstones: int = 0


class EventDecoder:
    """Neither way of decoding raises on bad records: they become dead letters."""

    def __init__(self, reads_time: bool, features: FeaturesConfig | None = None) -> None:
        """Without `reads_time`, the `time` field is ignored like any unknown key."""
        self._reads_time = reads_time
        self._selection = Selection(features or FeaturesConfig())

    def decode(self, messages: Messages) -> Decoded:
        """What `decode_each` gives, several times as fast when all the records are usual ones."""
        if messages and all_within(messages.keys, MAX_KEY_BYTES) and (columns := scan(messages.values)):
            with contextlib.suppress(InputError):
                batch = self._batch(messages, columns)
                is_event = columns.has_features
                if np.where(is_event, messages.sources != LABELS, batch.kinds == LEARN).all():
                    return Decoded([(messages, batch)])
        if messages.size_bytes() > MAX_RECORD_BYTES and (half := len(messages) // 2):
            first, second = self.decode(messages[:half]), self.decode(messages[half:])
            letters = first.dead_letters + second.dead_letters
            return Decoded(first.parts + second.parts, letters, first.tombstones + second.tombstones)
        return self.decode_each(messages)

    def decode_each(self, messages: Messages) -> Decoded:
        """Record by record, with nothing to compile."""
        decoded = Decoded()
        kept, records, rows = [], [], []
        for index, (value, source) in enumerate(zip(messages.values, messages.sources.tolist(), strict=True)):
            if value is None:
                decoded.tombstones += 1
                continue
            try:
                if len(messages.keys[index] or b"") > MAX_KEY_BYTES:
                    raise Unusable(Reason.TOO_LARGE, f"the key is longer than {MAX_KEY_BYTES:,} bytes")
                if messages.extras and (fault := messages.extras[index].fault):
                    raise Unusable(*fault)
                record = read_record(value)
                self._settle(record, source)
                rows.append(flatten(record.features or {}))
            except Unusable as error:
                decoded.dead_letters.append(messages.dead_letter(index, error.reason, error.detail))
            except InputError as error:
                decoded.dead_letters.append(messages.dead_letter(index, Reason.TOO_LARGE, str(error)))
            else:
                kept.append(index)
                records.append(record)
        usable = messages if len(kept) == len(messages) else messages.take(kept)
        for part in _dense_parts(rows, 0, len(rows)):
            columns = _columns_of(records[part], rows[part])
            decoded.parts.append((usable[part], self._batch(usable[part], columns)))
        return decoded

    def _settle(self, record: Record, source: int) -> None:
        """Check that the record is an event or a label, with a time that can be read. Raises Unusable."""
        if source == LABELS:
            record.features = None
        if record.features is None and record.label is None:
            lacks = "no `label`" if source == LABELS else "neither `features` nor `label`"
            raise Unusable(Reason.INVALID_RECORD, f"the record has {lacks}")
        if self._reads_time and record.time is not None:
            try:
                parse_time_ms(record.time)
            except InputError as error:
                raise Unusable(Reason.INVALID_RECORD, f"`time`: {error}") from None

    def _batch(self, messages: Messages, columns: Columns) -> Batch:
        """Raises InputError for a time that can't be read."""
        ids, labels, times, has_features, table = columns
        if not all(ids):
            ids = [_id_of(key) if id_ is None else id_ for id_, key in zip(ids, messages.keys, strict=True)]
        kinds = has_features * np.uint8(SCORE)
        if None in set(labels):
            kinds |= np.frombuffer(bytes([0 if label is None else LEARN for label in labels]), np.uint8)
        else:
            kinds |= LEARN
        times_ms = messages.timestamps_ms
        if self._reads_time:
            pairs = zip(times, times_ms.tolist(), strict=True)
            times_ms = np.array([stamp if time is None else parse_time_ms(time) for time, stamp in pairs], np.int64)
        originals = {row: messages.original(row) for row in (kinds == LEARN).nonzero()[0].tolist()}
        table = self._selection.apply(table)
        return Batch(ids, times_ms, kinds, table, labels, messages.sources, messages.offsets, originals)


def record_times_ms(messages: Messages) -> NDArray[np.int64]:
    """Each record's `time`, or its Kafka timestamp if it has none that can be read."""
    times_ms = messages.timestamps_ms.copy()
    for row, value in enumerate(messages.values):
        try:
            if value and (time := read_time(value)) is not None:
                times_ms[row] = parse_time_ms(time)
        except (Unusable, InputError):
            continue
    return times_ms


def _columns_of(records: list[Record], rows: list[Row]) -> Columns:
    return Columns(
        [record.id for record in records],
        [record.label for record in records],
        [record.time for record in records],
        np.array([record.features is not None for record in records]),
        table_from_flat_rows(rows),
    )


def _id_of(key: bytes | None) -> str | None:
    if not key or len(key) > MAX_ID_LENGTH:
        return None
    try:
        return key.decode()
    except UnicodeDecodeError:
        return key.hex()


def _dense_parts(rows: list[Row], start: int, stop: int) -> Iterator[slice]:
    """Cut rows in two until each part makes a dense table."""
    part = rows[start:stop]
    cells = len(part) * len(set(chain.from_iterable(part)))
    if not is_dense(cells, sum(map(len, part))):
        middle = (start + stop) // 2
        yield from _dense_parts(rows, start, middle)
        yield from _dense_parts(rows, middle, stop)
    elif part:
        yield slice(start, stop)
