"""Messages to batches, in any format and layout."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import is_not
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.json.reader import read_json
from streamlearn.codecs.json.roles import can_scan
from streamlearn.codecs.json.scan import Scanned, Scanner, TooLarge
from streamlearn.codecs.json.times import read_times_ms
from streamlearn.codecs.layout import RecordLayout
from streamlearn.codecs.messages import PREDICTED_HEADER, SCHEMA_HEADER, Messages
from streamlearn.codecs.raw_batch import RawBatch, dense_spans
from streamlearn.codecs.record import (
    MAX_RECORD_BYTES,
    Record,
    SchemaPending,
    Unusable,
    check_carried,
    check_size,
    id_of_key,
)
from streamlearn.config.settings import FeaturesConfig, RecordsConfig
from streamlearn.errors import quoted
from streamlearn.features.selection import Selection
from streamlearn.records import EVENTS, IS_KEYED, IS_UPDATE, LEARN, SCORE, WAS_PREDICTED, Batch, DeadLetter, Reason
from streamlearn.values.table import texts_of

# Debezium's key is the row's primary key, and so its id in every respect. Connect's may be.
_KEY_MARKS = {"none": IS_KEYED, "connect": IS_KEYED | IS_UPDATE, "debezium": 0}


class FormatReader(NamedTuple):
    """Reads a topic whose format needs a schema. Both calls also take the headers that may name one."""

    # Gives a message's plain values. Raises Unusable or SchemaPending.
    read: Callable[[bytes, bytes | None], Any]
    # Gives many messages as JSON, or None for any that is left to `read`.
    to_json: Callable[[Sequence[bytes | None], Sequence[bytes | None]], list[bytes | None]]


@dataclass(slots=True)
class Decoded:
    """Every message is a row of one batch, a dead letter or a tombstone. An event with a bad label is the first two."""

    # Each batch with the messages behind it, row for row. Their `records` have what predictions copy.
    parts: list[tuple[Messages, Batch]] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    tombstones: int = 0
    # Why times couldn't be read. Only `decode_each` lists them all.
    time_faults: list[str] = field(default_factory=list)


class Decoder:
    """Decodes a deployment's input. No call blocks, and no bytes make one raise: they give a dead letter.

    Call `parse` on messages as they are fetched, `times_ms` to merge them, and `decode` when their turn has come.
    Compiled code scans JSON a batch at a time, and `parse` turns other formats into JSON where it can. Each message
    that is left over becomes a Record by itself.
    """

    def __init__(
        self,
        features: FeaturesConfig | None = None,
        records: RecordsConfig | None = None,
        readers: Mapping[int, FormatReader] | None = None,
        labels_topics: tuple[str, ...] = (),
        segments: tuple[str, ...] = (),
    ) -> None:
        """`readers` are by source, for the topics whose format isn't JSON."""
        records = records or RecordsConfig()
        copied = records.predictions.copy_fields
        self._selection, self._readers = Selection(features or FeaturesConfig()), readers or {}
        self._kept_headers = {*records.predictions.copy_headers, SCHEMA_HEADER, PREDICTED_HEADER}
        self._labels_topics, self._segments = labels_topics, segments
        self._events = records.events
        # Both by source.
        self._configs = [records.events, *[records.labels] * max(len(labels_topics), 1)]
        self._layouts = [
            RecordLayout(records.events, copied),
            *(RecordLayout(labels, ()) for labels in self._configs[1:]),
        ]
        self._is_plain_json = not self._readers and all(layout.envelope == "none" for layout in self._configs)
        scans = can_scan(records.events, copied) and can_scan(records.labels, ())
        self._scanner = Scanner(self._configs[:2], copied) if scans else None

    def parse(self, messages: Messages) -> Messages:
        """The messages up to the first whose schema is pending, with the headers that matter. They need no schema."""
        if any(messages.headers):
            kept = [
                headers and [header for header in headers if header[0] in self._kept_headers]
                for headers in messages.headers
            ]
            messages = replace(messages, headers=kept if any(kept) else ())
        if self._scanner and not self._readers:
            return messages
        count = len(messages)
        texts = self._by_source(messages, self._as_json) if self._scanner else [None] * count
        records: list[Record | None] = [None] * count
        for row in () if all(texts) else [row for row, text in enumerate(texts) if text is None]:
            try:
                records[row] = self._record(messages, row)
            except SchemaPending:
                # Going on asks for the other records' schemas at the same time.
                count = min(count, row)
        parsed = replace(messages, texts=texts, records=records)
        return parsed if count == len(parsed) else parsed[:count]

    def times_ms(self, messages: Messages) -> NDArray[np.int64]:
        """Each record's time, or its Kafka timestamp if it has none that can be read. They are of one source."""
        times_ms, unsure = messages.timestamps_ms.copy(), list(range(len(messages)))
        if self._scanner and messages:
            path = self._configs[messages.sources.item(0)].time
            times_ms, unsure = read_times_ms(self._by_source(messages, self._unwrapped), times_ms, path)
        for row in unsure:
            if (time_ms := self._record(messages, row).time_ms) is not None:
                times_ms[row] = time_ms
        return messages.capped(times_ms)

    def decode(self, messages: Messages) -> Decoded:
        """What `decode_each` gives, several times as fast."""
        if not (self._scanner and messages) or (messages.texts and not any(messages.texts)):
            return self.decode_each(messages)
        try:
            scanned = self._scanner.scan(self._by_source(messages, self._unwrapped), messages.sources)
        except TooLarge:
            return self._decode_halves(messages) if len(messages) > 1 else self.decode_each(messages)
        return (scanned and self._completed(messages, scanned)) or self.decode_each(messages)

    def _decode_halves(self, messages: Messages) -> Decoded:
        first = self.decode(messages[: len(messages) // 2])
        second = self.decode(messages[len(messages) // 2 :])
        letters = first.dead_letters + second.dead_letters
        return Decoded(first.parts + second.parts, letters, first.tombstones + second.tombstones)

    def decode_each(self, messages: Messages) -> Decoded:
        """Record by record, with nothing to compile."""
        decoded = Decoded()
        usable = self._usable(messages, range(len(messages)), decoded)
        messages, records = messages.take(list(usable)), list(usable.values())
        for span in dense_spans([record.features or {} for record in records], 0, len(records)):
            decoded.parts.append(self._part(messages[span], RawBatch.of_records(records[span])))
        return decoded

    def _completed(self, messages: Messages, scanned: Scanned) -> Decoded | None:
        """With the unusual rows decoded one by one. None if those don't fit into one table with the others."""
        decoded, raw = Decoded(), scanned.raw
        if unusual := scanned.unusual.union(messages.rows_over_limits(raw.copied)):
            if usable := self._usable(messages, sorted(unusual), decoded):
                if (whole := raw.with_records(usable)) is None:
                    return None
                raw = whole
            if dropped := unusual - usable.keys():
                kept = np.delete(np.arange(len(messages)), list(dropped)).tolist()
                messages, raw = messages.take(kept), raw.take(kept)
        if messages:
            decoded.parts.append(self._part(messages, raw))
        return decoded

    def _usable(self, messages: Messages, rows: Sequence[int], decoded: Decoded) -> dict[int, Record]:
        """The records of these rows, but for the dead letters and tombstones, which are added to `decoded`."""
        usable = {}
        for row in rows:
            record = self._record(messages, row)
            if record.time_fault:
                decoded.time_faults.append(record.time_fault)
            if record.fault:
                decoded.dead_letters.append(messages.dead_letter(row, *record.fault, record.features is not None))
            if record.features is not None or record.label is not None:
                usable[row] = record
            elif not record.fault:
                decoded.tombstones += 1
        return usable

    def _by_source(
        self, messages: Messages, convert: Callable[[int, Messages], Sequence[bytes | None]]
    ) -> Sequence[bytes | None]:
        """A text for each message, from a call for each source."""
        if self._is_plain_json or not messages:
            return messages.values
        if not (messages.sources != (source := messages.sources.item(0))).any():
            return convert(source, messages)
        texts = np.empty(len(messages), object)
        for source in range(len(self._layouts)):
            rows = (messages.sources == source).nonzero()[0]
            texts[rows] = np.fromiter(convert(source, messages.take(rows.tolist())), object, len(rows))
        return texts.tolist()

    def _as_json(self, source: int, messages: Messages) -> Sequence[bytes | None]:
        if source not in self._readers:
            return messages.values
        headers = list(map(_schema_header, messages.headers)) if any(messages.headers) else ()
        return self._readers[source].to_json(messages.values, headers)

    def _unwrapped(self, source: int, messages: Messages) -> Sequence[bytes | None]:
        return self._layouts[source].envelope.unwrapped(messages.texts or messages.values)

    def _record(self, messages: Messages, row: int) -> Record:
        """Raises SchemaPending if the message hasn't been parsed, and nothing else."""
        if messages.records and (parsed := messages.records[row]):
            return parsed
        record, value, source = Record(), messages.values[row], messages.sources.item(row)
        if value is None:
            return record
        headers = messages.headers_of(row)
        try:
            check_size(len(value), MAX_RECORD_BYTES, "the record has")
            text = messages.texts[row] if messages.texts else None if source in self._readers else value
            plain = self._readers[source].read(value, _schema_header(headers)) if text is None else read_json(text)
            self._layouts[source].fill(record, plain)
            check_carried(messages.keys[row], headers if source == EVENTS else (), record.copied)
            return record
        except SchemaPending:
            raise
        except Unusable as error:
            fault = (error.reason, error.detail)
        except RecursionError:
            fault = (Reason.TOO_LARGE, "the record is nested too deeply")
        except Exception as error:
            # A record that raised here would end the worker, and again at every restart.
            fault = (Reason.INVALID_RECORD, f"reading the record failed: {quoted(error, 200)}")
        return Record(time_ms=record.time_ms, fault=fault)

    def _part(self, messages: Messages, raw: RawBatch) -> tuple[Messages, Batch]:
        ids, labels, marks = raw.ids, raw.labels, raw.updates * np.uint8(IS_UPDATE)
        if not all(ids):
            ids = [id_of_key(key) if id_ is None else id_ for id_, key in zip(ids, messages.keys, strict=True)]
            marks[list(map(is_not, ids, raw.ids))] |= _KEY_MARKS[self._events.envelope]
        if any(messages.headers):
            marks[[PREDICTED_HEADER in dict(headers or ()) for headers in messages.headers]] |= WAS_PREDICTED
        kinds = raw.has_features * np.uint8(SCORE)
        if None in set(labels):
            kinds |= np.frombuffer(bytes([0 if label is None else LEARN for label in labels]), np.uint8)
        else:
            kinds |= LEARN
        originals = {row: messages.original(row) for row in (kinds == LEARN).nonzero()[0].tolist()}
        table = self._selection.apply(raw.features)
        origins = messages.sources, messages.partitions, messages.offsets
        timed = raw.timed if np.count_nonzero(raw.timed) else None
        times_ms = messages.timestamps_ms if timed is None else np.where(timed, raw.times_ms, messages.timestamps_ms)
        if raw.copied:
            messages = replace(messages, records=[Record(copied=fields) for fields in raw.copied])
        capped_ms = messages.capped(times_ms)
        return messages, Batch(
            *(ids, times_ms, kinds, table, labels, *origins, originals, timed),
            capped_times_ms=capped_ms if np.count_nonzero(capped_ms != times_ms) else None,
            marks=marks if np.count_nonzero(marks) else None,
            labels_topics=self._labels_topics,
            weights=raw.stakes[0] if raw.stakes is not None and self._events.weight else None,
            values=raw.stakes[1] if raw.stakes is not None and self._events.value else None,
            compared=raw.compared if any(layout.compare for layout in self._configs) else None,
            segments=tuple(texts_of(raw.features, name) for name in self._segments),
        )


def _schema_header(headers: Sequence[tuple[str, bytes | None]]) -> bytes | None:
    return dict(headers).get(SCHEMA_HEADER) if headers else None
