"""Reading the state topic as it grows, with no right but to read it."""

import contextlib
from collections.abc import Iterator

from confluent_kafka import KafkaException, TopicPartition

from streamlearn.kafka.cluster import Cluster, Span
from streamlearn.kafka.fetching import CONSUMER_DEFAULTS, Fetched, look_up_leaders, new_reader
from streamlearn.kafka.reader import Committed, fetched_in
from streamlearn.kafka.state_topic import from_snapshot, mark_of

_MARKS_TIMEOUT_S = 2.0


class StateTail:
    """A consumer that joins no group and commits nothing. For one thread. Raises Unavailable or another BrokerError."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._topics = cluster, cluster.config.topics
        self._consumer = new_reader(cluster.clients, CONSUMER_DEFAULTS)
        look_up_leaders(self._consumer, self._topics.state)

    def starts(self, spans: list[Span]) -> list[int]:
        """Where each partition's newest snapshot begins, if this login may see the marks. Else its first offset."""
        starts = [span.first for span in spans]
        places = [TopicPartition(self._topics.events, number) for number in range(len(spans))]
        with contextlib.suppress(KafkaException):
            for place in self._consumer.committed(places, _MARKS_TIMEOUT_S):
                mark = mark_of(Committed(place.offset, place.metadata or ""))
                starts[place.partition] = from_snapshot(spans[place.partition], mark).first
        return starts

    def add(self, number: int, offset: int) -> None:
        self._consumer.incremental_assign([TopicPartition(self._topics.state, number, offset)])

    def poll(self, timeout_s: float) -> Iterator[Fetched]:
        try:
            first = self._consumer.poll(timeout_s)
            polled = [] if first is None else [first, *self._consumer.consume(63, 0)]
        except KafkaException as error:
            raise self._cluster.failure(error.args[0], f"reading topic {self._topics.state}") from None
        return fetched_in(self._cluster, self._topics.state, polled)

    def close(self) -> None:
        self._consumer.close()
