"""The Kafka records of predictions, dead letters and state."""

import logging
import time

from streamlearn.config.settings import Config
from streamlearn.kafka.topics import Layout
from streamlearn.kafka.transactions import Receipt, TransactionalProducer
from streamlearn.records import DeadLetter, Reason, size_of_headers
from streamlearn.state.chunks import Kind, cut
from streamlearn.state.container import Pieces
from streamlearn.throttle import Throttle
from streamlearn.worker.pipeline import Processed

log = logging.getLogger(__name__)

_WARN_EVERY_S = 60.0
_MAX_DETAIL_LENGTH = 500
_ROOM_FOR_HEADERS = 4096


class Publisher:
    """Writes into the transaction that the Committer has begun. Every `write_` call raises Aborted or BrokerError."""

    def __init__(self, config: Config, layout: Layout, producer: TransactionalProducer) -> None:
        self._name, self._topics, self._layout, self._producer = config.name, config.topics, layout, producer
        self.chunk_bytes = layout.message_bytes // 2
        self._warnings = {reason: Throttle(_WARN_EVERY_S) for reason in Reason}

    def write_output(self, processed: Processed) -> None:
        topic = self._topics.predictions
        if any(processed.headers):
            for key, value, headers in zip(processed.keys, processed.values, processed.headers, strict=True):
                self._producer.write(topic, key, value, headers=headers)
        else:
            self._producer.write_all(topic, processed.keys, processed.values)
        for letter in processed.dead_letters:
            self._write_dead_letter(letter)
            self._warn(letter)

    def write_journal(self, shard: int, entry: Pieces) -> None:
        for value in cut(Kind.JOURNAL, entry, self.chunk_bytes):
            self.write_state(shard, value)

    def write_state(self, shard: int, value: bytes, receipt: Receipt | None = None) -> None:
        self._producer.write(self._topics.state, self._name.encode(), value, partition=shard, on_delivery=receipt)

    def _write_dead_letter(self, letter: DeadLetter) -> None:
        """The original bytes, cut if they don't fit, with the reason and their origin in headers."""
        topics, (key, value) = self._topics, letter.original
        # A label can outlive the setting of the topic that it came from.
        topic = topics.inputs[letter.source] if letter.source < len(topics.inputs) else ""
        if key is None and topics.dead_letters in self._layout.compacted:
            key = f"{topic}:{letter.partition}:{letter.offset}".encode()
        headers: list[tuple[str, str | bytes | None]] = [
            *letter.headers,
            ("reason", letter.reason.value),
            ("detail", letter.detail[:_MAX_DETAIL_LENGTH].encode(errors="replace")),
            ("topic", topic),
            ("partition", str(letter.partition)),
            ("offset", str(letter.offset)),
        ]
        room = self._layout.message_bytes - _ROOM_FOR_HEADERS - size_of_headers(letter.headers)
        if (size := len(key or b"") + len(value)) > room:
            key = key and key[: room // 2]
            value = value[: room - len(key or b"")]
            headers.append(("truncated_from", str(size)))
        self._producer.write(topics.dead_letters, key, value, headers=headers)

    def _warn(self, letter: DeadLetter) -> None:
        if self._warnings[letter.reason].is_due(time.monotonic()):
            log.warning(
                "partition %d: offset %d goes to %s as %s: %s. This is logged once a minute for each reason",
                *(letter.partition, letter.offset, self._topics.dead_letters, letter.reason, letter.detail),
            )
