"""Reading dead letters back as the records that they were, and the ledger of those that have been sent again."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from streamlearn.codecs.messages import Messages
from streamlearn.errors import StateError
from streamlearn.kafka.clients import retrying
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.topics import visible
from streamlearn.kafka.transactions import TransactionalProducer
from streamlearn.records import KafkaHeaders

# Those that the worker puts after the record's own, in this order. A truncated letter has `truncated_from` last.
_ADDED_HEADERS = ("reason", "detail", "topic", "partition", "offset")
_LEDGER_SETTINGS = {"cleanup.policy": "compact"}
_LEADER_WITHIN_S = 10.0


class Origin(NamedTuple):
    topic: str
    partition: int
    offset: int


class Letter(NamedTuple):
    """A record of the dead-letter topic. One that no worker wrote has no origin."""

    partition: int
    offset: int
    key: bytes | None = None
    value: bytes = b""
    headers: KafkaHeaders = ()
    reason: str = ""
    origin: Origin | None = None
    # The size that it had, if it was cut.
    truncated_from: int | None = None


def read_letters(cluster: Cluster, reader: Reader, partitions: int) -> Iterator[list[Letter]]:
    """Those that the topic holds now, a few at a time. Raises BrokerError."""
    topic = cluster.config.topics.dead_letters
    for number, span in [(number, cluster.span(topic, number)) for number in range(partitions)]:
        for messages in reader.read(topic, number, *span):
            yield [_letter(messages, row) for row in range(len(messages))]


def _letter(messages: Messages, row: int) -> Letter:
    partition, offset = messages.partitions.item(row), messages.offsets.item(row)
    headers = list(messages.headers_of(row))
    try:
        size = int(headers.pop()[1] or b"") if headers and headers[-1][0] == "truncated_from" else None
        added = dict(headers[-len(_ADDED_HEADERS) :])
        reason, _, topic, number, at = ((added[name] or b"").decode(errors="replace") for name in _ADDED_HEADERS)
        origin = Origin(topic, int(number), int(at))
    except (KeyError, ValueError):
        return Letter(partition, offset)
    key, value = messages.original(row)
    # On a compacted topic, a record without a key got this one.
    key = None if key == f"{topic}:{number}:{at}".encode() else key
    return Letter(partition, offset, key, value, headers[: -len(_ADDED_HEADERS)], reason, origin, size)


class Ledger:
    """How far the dead letters have been sent again: by partition, reason and topic, the next offset.

    It is a compacted topic, written in the same transaction as the records. A group's offsets would expire, and the
    letters would then go back a second time. Calls block, and raise BrokerError or StateError.
    """

    def __init__(self, cluster: Cluster, letters_id: str) -> None:
        """`letters_id` is the dead-letter topic's id, so that one that was re-created starts afresh."""
        self._cluster, self._prefix = cluster, (cluster.config.name, letters_id)
        self.topic = f"{cluster.config.name}.replayed"
        self._offsets: dict[bytes, int] = {}

    def create(self) -> None:
        if not self._cluster.topics([self.topic]):
            self._cluster.create_topic(self.topic, 1, _LEDGER_SETTINGS)
            visible(self._cluster, [self.topic])

    def load(self, reader: Reader, *, exists: bool) -> None:
        """Unless it is known that the topic `exists`, one that doesn't counts as empty."""
        if not (exists or self._cluster.topics([self.topic])):
            return
        span = retrying(lambda: self._cluster.span(self.topic, 0), _LEADER_WITHIN_S)
        policy = (self._cluster.topic_settings(self.topic) or _LEDGER_SETTINGS)["cleanup.policy"]
        if policy != "compact":
            raise StateError(
                f"topic {self.topic} says which dead letters were sent again, and with cleanup.policy={policy} it "
                "would forget: set cleanup.policy=compact"
            )
        for messages in reader.read(self.topic, 0, *span):
            pairs = zip(messages.keys, messages.values, strict=True)
            self._offsets |= {key: int(value) for key, value in pairs if key and value and value.isdigit()}

    def has(self, letter: Letter) -> bool:
        return letter.offset < self._offsets.get(self._key(letter), 0)

    def write(self, producer: TransactionalProducer, letters: list[Letter]) -> None:
        """Enter letters, in their order, in the open transaction. Raises Aborted too."""
        for key, offset in {self._key(letter): letter.offset + 1 for letter in letters}.items():
            producer.write(self.topic, key, b"%d" % offset, partition=0)

    def _key(self, letter: Letter) -> bytes:
        topic = letter.origin and letter.origin.topic
        return msgspec.json.encode((*self._prefix, letter.partition, letter.reason, topic))
