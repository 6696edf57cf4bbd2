"""Reading a stretch of a partition, and the group's offsets, without joining the group."""

import time
from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from streamlearn.kafka.clients import Properties, Unavailable, retrying
from streamlearn.kafka.cluster import REQUEST_TIMEOUT_S, Cluster
from streamlearn.kafka.fetching import (
    CONSUMER_DEFAULTS,
    Fetched,
    Partition,
    look_up_leaders,
    new_reader,
    poll_many,
    sort_out,
)

# Longer than it takes a broker to abort a dead worker's transaction, which hides all that follows it.
SILENCE_TIMEOUT_S = 35.0


class Cancelled(Exception):
    """The caller no longer wants what it asked for."""


class Committed(NamedTuple):
    offset: int
    metadata: str


class Reader:
    """Sees committed records only. For one thread at a time. Raises Unavailable or another BrokerError."""

    def __init__(self, cluster: Cluster, *, waits_for_transactions: bool = True) -> None:
        """Without `waits_for_transactions` it is only for `committed`, which then ignores a commit that is pending."""
        self._cluster = cluster
        # A fetch that waits at the end of one partition holds up the first fetch of the next.
        fixed: Properties = {"fetch.wait.max.ms": 5, "fetch.min.bytes": 1}
        if not waits_for_transactions:
            fixed["isolation.level"] = "read_uncommitted"
        self._consumer = new_reader(cluster.clients, CONSUMER_DEFAULTS, fixed)

    def committed(self, partitions: list[Partition]) -> list[Committed | None]:
        """The group's offsets for these, once any transaction that is committing them has ended."""
        # The coordinator may be moving, or a cluster that was never used may still be setting it up.
        return retrying(lambda: self._committed(partitions), REQUEST_TIMEOUT_S)

    def _committed(self, partitions: list[Partition]) -> list[Committed | None]:
        places = [TopicPartition(*partition) for partition in partitions]
        doing = f"reading the offsets of group {self._cluster.config.name}"
        self._consumer.poll(0)
        try:
            places = self._consumer.committed(places, REQUEST_TIMEOUT_S)
        except KafkaException as error:
            raise self._cluster.failure(error.args[0], doing) from None
        for place in places:
            if place.error:
                raise self._cluster.failure(place.error, doing)
        return [Committed(place.offset, place.metadata or "") if place.offset >= 0 else None for place in places]

    def read(
        self, topic: str, partition: int, start: int, end: int, wanted: Callable[[], bool] = lambda: True
    ) -> Generator[Fetched, None, None]:
        """The records from `start` up to `end`. Raises Cancelled once `wanted` is false."""
        if start >= end:
            return
        look_up_leaders(self._consumer, topic)
        self._consumer.assign([TopicPartition(topic, partition, start)])
        try:
            while start < end:
                for fetched in self._next(topic, wanted):
                    start = fetched.next_offset
                    if fetched.messages and (count := int((fetched.messages.offsets < end).sum())):
                        yield fetched._replace(messages=fetched.messages[:count], next_offset=min(start, end))
        finally:
            self._consumer.unassign()

    def metadata(self) -> object:
        """What to commit the group's offsets with, while the group has no members."""
        return self._consumer.consumer_group_metadata()

    def close(self) -> None:
        self._consumer.close()

    def _next(self, topic: str, wanted: Callable[[], bool]) -> Iterator[Fetched]:
        deadline_s = time.monotonic() + SILENCE_TIMEOUT_S
        polled: list[Message] = []
        while not polled:
            if not wanted():
                raise Cancelled
            if time.monotonic() > deadline_s:
                raise Unavailable(f"topic {topic} gave nothing for {SILENCE_TIMEOUT_S:.0f} s: is a transaction open?")
            polled = poll_many(self._consumer, 256, 0.1)
        return fetched_in(self._cluster, topic, polled)


def fetched_in(cluster: Cluster, topic: str, polled: list[Message]) -> Iterator[Fetched]:
    """A poll of one topic by partition. After the records, it raises for a message that is an error."""
    inputs = cluster.config.topics.inputs
    by_topic, errors = sort_out(polled, inputs if topic in inputs else (topic,))
    for own in by_topic:
        yield from own.each()
    for error in filter(None, map(Message.error, errors)):
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise Unavailable(f"topic {topic} was trimmed while it was being read")
        # The client looks for the coordinator of a group that it will never join.
        if error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise cluster.failure(error, f"reading topic {topic}")
