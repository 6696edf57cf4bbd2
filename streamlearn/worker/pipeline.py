"""Record bytes in, prediction bytes out: the one path of the worker and of `evaluate`."""

from dataclasses import dataclass, field, replace
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.decoder import Decoder
from streamlearn.codecs.json.predictions import encode_predictions
from streamlearn.codecs.messages import SCHEMA_HEADER, Messages
from streamlearn.config.settings import EventLayout, RecordsConfig, ShardSettings
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.records import BOTH, Batch, DeadLetter, KafkaHeaders, Table, size_of_headers
from streamlearn.shard.shard import Shard

# A prediction, and a journal row besides its features.
_BYTES_PER_ROW = 200


@dataclass(slots=True)
class Processed:
    """What a run of messages gave."""

    # A key and a value for each prediction, and the Kafka timestamps of their events.
    keys: list[bytes | None] = field(default_factory=list)
    values: list[bytes] = field(default_factory=list)
    timestamps_ms: list[NDArray[np.int64]] = field(default_factory=list)
    # One for each prediction, or none at all.
    headers: list[KafkaHeaders] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    tombstones: int = 0
    # What was applied, for the journal.
    batches: list[Batch] = field(default_factory=list)
    # About what the rows take as predictions and in the journal, and what dead letters and copies add to that.
    row_bytes: int = 0
    extra_bytes: int = 0
    decode_s: float = 0.0
    model_s: float = 0.0


class Pipeline:
    """Decodes a shard's messages, applies them to it, and encodes its predictions. It keeps nothing between calls."""

    def __init__(self, shard: Shard, formats: RecordFormats | None = None, needs_keys: bool = False) -> None:
        """Without `formats`, all is JSON in the default layout. `needs_keys` is for a compacted topic."""
        self.shard, settings = shard, shard.settings
        self._needs_keys = needs_keys
        self._has_codes = bool(settings.features.categories)
        self._decoder = formats.decoder if formats else _default_decoder(settings)
        self._encode = formats.encode if formats else encode_predictions

    def process(self, messages: Messages, read_until_ms: int | None = None) -> Processed:
        """Advance the shard. A record that can't be used becomes a dead letter, and never raises.

        `read_until_ms` is as in a `Batch`.
        """
        started = perf_counter()
        decoded = self._decoder.decode(messages)
        processed = Processed(
            dead_letters=decoded.dead_letters,
            tombstones=decoded.tombstones,
            decode_s=perf_counter() - started,
        )
        for part, batch in decoded.parts:
            marked = batch if read_until_ms is None else replace(batch, read_until_ms=read_until_ms)
            self._apply(part, marked, processed)
        processed.extra_bytes += sum(len(letter.original.value) for letter in processed.dead_letters)
        return processed

    def _apply(self, messages: Messages, batch: Batch, processed: Processed) -> None:
        started = perf_counter()
        if isinstance(batch.features, Table) and (batch.features.words or self._has_codes):
            # The journal then holds hashes in place of ids and text.
            batch = replace(batch, features=self.shard.model.read(batch.features, batch.times_ms, batch.timed))
        outcome = self.shard.apply(batch)
        processed.model_s += perf_counter() - started
        processed.batches.append(batch)
        processed.dead_letters += [
            messages.dead_letter(row, reason, detail, was_predicted=batch.kinds[row] == BOTH)
            for row, reason, detail in outcome.rejections
        ]
        processed.dead_letters += outcome.dead_letters
        rows = outcome.predictions.rows
        events = messages if len(rows) == len(messages) else messages.take(rows.tolist())
        processed.keys += [self._key(messages, batch, row) for row in rows] if self._needs_keys else events.keys
        processed.timestamps_ms.append(events.timestamps_ms)
        processed.headers += [row and [pair for pair in row if pair[0] != SCHEMA_HEADER] for row in events.headers]
        copied = [record.copied for record in events.records if record and record.copied]
        values = self._encode(batch, outcome.predictions, copied)
        processed.values += values
        processed.row_bytes += batch.features.size_bytes + _BYTES_PER_ROW * len(batch)
        if copied or any(events.headers) or outcome.predictions.reasons:
            processed.extra_bytes += sum(map(len, values)) + sum(map(size_of_headers, filter(None, events.headers)))

    def _key(self, messages: Messages, batch: Batch, row: int) -> bytes:
        """The event's key, or else its id, or else where it was."""
        if (key := messages.keys[row]) is not None:
            return key
        place = f"{batch.partitions[row]}:{batch.offsets[row]}"
        return str(place if batch.ids[row] is None else batch.ids[row]).encode()


def _default_decoder(settings: ShardSettings) -> Decoder:
    records = RecordsConfig(events=EventLayout(compare=settings.compare))
    return Decoder(settings.features, records, segments=settings.quality.segments)
