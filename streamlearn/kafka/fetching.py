"""What all consumers share: their properties, their errors, and what they return, in columns."""

import contextlib
import logging
import operator
from collections.abc import Iterator
from itertools import compress, count, groupby
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message
from numpy.typing import NDArray

from streamlearn.codecs.messages import Messages
from streamlearn.errors import BrokerError
from streamlearn.kafka.clients import Clients, Properties
from streamlearn.records import KafkaHeaders

log = logging.getLogger(__name__)

CONSUMER_DEFAULTS = {
    "fetch.wait.max.ms": 100,
    # The default, a second, stalls the consumer whenever its queue has filled.
    "fetch.queue.backoff.ms": 10,
    "fetch.error.backoff.ms": 100,
    "queued.max.messages.kbytes": 16_384,
    # Compressed bytes. A fetch is unpacked whole, whatever the queue's limit.
    "fetch.max.bytes": 4 * 2**20,
}
CONSUMER_FIXED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "isolation.level": "read_committed",
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
}
_LOOK_UP_TIMEOUT_S = 0.2
_OUTSIDE_GROUP = {"group.instance.id": None, "group.protocol": None}
_REFUSALS = frozenset(
    {
        KafkaError.TOPIC_AUTHORIZATION_FAILED,
        KafkaError.GROUP_AUTHORIZATION_FAILED,
        KafkaError.INVALID_SESSION_TIMEOUT,
        KafkaError.INCONSISTENT_GROUP_PROTOCOL,
        KafkaError._BAD_COMPRESSION,
        KafkaError._NOT_IMPLEMENTED,
        KafkaError._FATAL,
    }
)


def new_reader(clients: Clients, defaults: Properties, fixed: Properties | None = None) -> Consumer:
    """A consumer that never joins the group. Raises ConfigError."""
    own = CONSUMER_FIXED | _OUTSIDE_GROUP | {"group.id": clients.config.name}
    return clients.make(Consumer, defaults, own | (fixed or {}))


def look_up_leaders(consumer: Consumer, topic: str) -> None:
    """Before assigning a topic's partition. Left to itself, the client looks up a new topic only once a second."""
    with contextlib.suppress(KafkaException):
        consumer.list_topics(topic, _LOOK_UP_TIMEOUT_S)


def warn_or_raise(clients: Clients, error: KafkaError) -> None:
    """For an error that a poll gave. Raises BrokerError unless the client gets over it by itself."""
    detail = clients.describe(error)
    if error.fatal() or error.code() in _REFUSALS:
        raise BrokerError(f"consuming as group {clients.config.name} failed: {detail}")
    log.warning("consuming: %s", detail)


def check_consumer_properties(clients: Clients) -> None:
    """Raises ConfigError for properties that only a consumer objects to. Joins no group."""
    clients.make(Consumer, CONSUMER_DEFAULTS, CONSUMER_FIXED | {"group.id": clients.config.name}).close()


class Partition(NamedTuple):
    topic: str
    number: int


class Fetched(NamedTuple):
    """Consecutive records of one partition, or None for having reached its end (EOF)."""

    partition: Partition
    messages: Messages | None
    # Every record below this offset has been delivered. Transaction markers take offsets too.
    next_offset: int


def in_columns(polled: list[Message], topics: tuple[str, ...], headers: bool = False) -> Iterator[Fetched | Message]:
    """Group polled messages by input, in order. A message that is an error comes as it is."""
    start = 0
    for index in compress(count(), map(Message.error, polled)) if any(map(Message.error, polled)) else ():
        yield from _records(polled[start:index], topics, headers)
        start, message = index + 1, polled[index]
        if (error := message.error()) and error.code() == KafkaError._PARTITION_EOF:
            yield Fetched(Partition(message.topic() or "", message.partition() or 0), None, message.offset() or 0)
        else:
            yield message
    yield from _records(polled[start:] if start else polled, topics, headers)


def _records(polled: list[Any], topics: tuple[str, ...], headers: bool) -> Iterator[Fetched]:
    for topic, of_topic in groupby(polled, Message.topic) if len(topics) > 1 else [(topics[0], polled)]:
        source = topics.index(topic)
        for partition, of_partition in groupby(of_topic, Message.partition):
            run = list(of_partition)
            messages = Messages(
                list(map(Message.key, run)),
                list(map(Message.value, run)),
                _offsets_of(run),
                np.array([message.timestamp()[1] for message in run], np.int64),
                np.full(len(run), source, np.uint8),
                np.full(len(run), partition, np.int32),
                list(map(_headers_of, run)) if headers else (),
            )
            yield Fetched(Partition(topic or "", partition or 0), messages, int(messages.offsets[-1]) + 1)


def _offsets_of(run: list[Any]) -> NDArray[np.int64]:
    first, last = run[0].offset(), run[-1].offset()
    if last - first + 1 == len(run):
        return np.arange(first, last + 1, dtype=np.int64)
    return np.fromiter(map(Message.offset, run), np.int64, len(run))


def _headers_of(message: Any) -> KafkaHeaders:
    try:
        headers: Any = operator.call(Message.headers, message)
    except (UnicodeDecodeError, SystemError):
        # For a name that isn't UTF-8 the client sets an error and returns too, which only an indirect call detects.
        headers = None
    return headers or ()
