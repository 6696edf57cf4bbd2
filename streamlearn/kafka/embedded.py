"""The demo's broker: librdkafka's mock cluster, inside this process.

It has no admin calls, keeps 5 MiB a partition, and its transactions guarantee nothing. This is the one
place that knows: everything else runs on it as it does on Kafka.
"""

import uuid

from confluent_kafka import Consumer, Producer, TopicPartition

from streamlearn.config.settings import Config
from streamlearn.kafka.cluster import Cluster, Membership, Span, Topic
from streamlearn.kafka.fetching import Partition

_PARTITIONS = 4


class EmbeddedBroker:
    """Serves the Kafka protocol on loopback for as long as this object lives."""

    def __init__(self) -> None:
        self._host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self._host.list_topics(timeout=10).brokers.values()
        self.address = f"{broker.host}:{broker.port}"

    def touch(self, topic: str) -> None:
        """A topic appears when it is first asked for."""
        self._host.list_topics(topic, timeout=10)

    def last_values(self, topic: str, most: int) -> list[bytes]:
        """The values of up to `most` records at the end of each partition. Blocks for a few seconds at worst."""
        properties = {"group.id": "tail", "enable.auto.commit": False, "fetch.wait.max.ms": 10, "log_level": 0}
        consumer = Consumer({"bootstrap.servers": self.address, **properties})
        try:
            tails, count = [], 0
            for number in range(_PARTITIONS):
                low, high = consumer.get_watermark_offsets(TopicPartition(topic, number), timeout=10)
                tails.append(TopicPartition(topic, number, max(low, high - most)))
                count += min(most, high - low)
            consumer.assign(tails)
            messages = consumer.consume(count, timeout=2) if count else []
            return [value for message in messages if not message.error() and (value := message.value())]
        finally:
            consumer.close()


class EmbeddedCluster(Cluster):
    """Answers for the embedded broker: every topic exists, and holds no state to restore."""

    def __init__(self, config: Config, broker: EmbeddedBroker) -> None:
        super().__init__(config)
        self._broker = broker
        self._topics: dict[str, Topic] = {}

    def brokers(self, timeout_s: float = 0) -> frozenset[str]:
        return frozenset([self._broker.address])

    def topics(self, names: list[str]) -> dict[str, Topic]:
        for name in set(names) - set(self._topics):
            self._broker.touch(name)
            self._topics[name] = Topic(uuid.uuid4().hex, _PARTITIONS)
        return {name: self._topics[name] for name in names}

    def topic_settings(self, name: str) -> dict[str, str] | None:
        return {}

    def spans(self, partitions: list[Partition]) -> dict[Partition, Span]:
        return dict.fromkeys(partitions, Span(0, 0))

    def group(self) -> Membership:
        return Membership((), is_stable=False)

    def trim(self, topic: str, partition: int, before: int) -> None:
        """The broker drops old records by itself."""
