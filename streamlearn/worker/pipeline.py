"""Record bytes in, prediction bytes out: the one path of the worker and of `evaluate`."""

from dataclasses import dataclass, field
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.events import EventDecoder
from streamlearn.codecs.json.predictions import encode_predictions, with_fields
from streamlearn.codecs.messages import Messages
from streamlearn.records import Batch, DeadLetter, KafkaHeaders
from streamlearn.shard.shard import Shard


@dataclass(slots=True)
class Processed:
    """What a run of messages gave."""

    # A key and a JSON value for each prediction, and the Kafka timestamps of their events.
    keys: list[bytes | None] = field(default_factory=list)
    values: list[bytes] = field(default_factory=list)
    timestamps_ms: list[NDArray[np.int64]] = field(default_factory=list)
    # One for each prediction, or none at all.
    headers: list[KafkaHeaders] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    tombstones: int = 0
    # What was applied, for the journal.
    batches: list[Batch] = field(default_factory=list)
    decode_s: float = 0.0
    model_s: float = 0.0


class Pipeline:
    """Decodes one partition's records, applies them to its task, and encodes the predictions."""

    def __init__(self, shard: Shard, partition: int = 0) -> None:
        self.shard = shard
        self._partition = partition
        self._decoder = EventDecoder(reads_time=shard.settings.late_labels.enabled, features=shard.settings.features)

    def process(self, messages: Messages) -> Processed:
        """Advance the task. A record that can't be used becomes a dead letter, and never raises."""
        started = perf_counter()
        decoded = self._decoder.decode(messages)
        processed = Processed(
            dead_letters=decoded.dead_letters,
            tombstones=decoded.tombstones,
            decode_s=perf_counter() - started,
        )
        for part, batch in decoded.parts:
            self._apply(part, batch, processed)
        return processed

    def _apply(self, messages: Messages, batch: Batch, processed: Processed) -> None:
        started = perf_counter()
        outcome = self.shard.apply(batch)
        processed.model_s += perf_counter() - started
        processed.batches.append(batch)
        processed.dead_letters += [messages.dead_letter(*rejection) for rejection in outcome.rejections]
        processed.dead_letters += outcome.dead_letters
        rows = outcome.predictions.rows
        events = messages if len(rows) == len(messages) else messages.take(rows.tolist())
        processed.keys += events.keys
        processed.timestamps_ms.append(events.timestamps_ms)
        values = encode_predictions(batch, outcome.predictions, self._partition)
        if events.extras:
            values = [with_fields(value, extra.fields) for value, extra in zip(values, events.extras, strict=True)]
            processed.headers += [extra.headers for extra in events.extras]
        processed.values += values
