"""The demo's broker: librdkafka's mock cluster, inside this process.

It has few admin calls, keeps 5 MiB a partition, and its transactions guarantee nothing. This is the one
place that knows: everything else runs on it as it does on Kafka.
"""

import uuid

from confluent_kafka import Producer

from streamlearn.config.settings import Config
from streamlearn.kafka.cluster import Cluster, Membership, Topic

PARTITIONS = 4


class EmbeddedBroker:
    """Serves the Kafka protocol on loopback for as long as this object lives."""

    def __init__(self) -> None:
        self._host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self._host.list_topics(timeout=10).brokers.values()
        self.address = f"{broker.host}:{broker.port}"

    def touch(self, topic: str) -> None:
        """A topic appears when it is first asked for."""
        self._host.list_topics(topic, timeout=10)


class EmbeddedCluster(Cluster):
    """Answers for the embedded broker: every topic exists, and the group has no other member."""

    def __init__(self, config: Config, broker: EmbeddedBroker) -> None:
        super().__init__(config)
        self._broker = broker
        self._topics: dict[str, Topic] = {}

    def brokers(self, timeout_s: float = 0) -> frozenset[str]:
        return frozenset([self._broker.address])

    def topics(self, names: list[str]) -> dict[str, Topic]:
        for name in set(names) - set(self._topics):
            self._broker.touch(name)
            self._topics[name] = Topic(uuid.uuid4().hex, PARTITIONS)
        return {name: self._topics[name] for name in names}

    def topic_settings(self, name: str) -> dict[str, str] | None:
        return {}

    def group(self) -> Membership:
        return Membership((), is_stable=False)

    def trim(self, topic: str, partition: int, before: int) -> None:
        """The broker drops old records by itself."""
