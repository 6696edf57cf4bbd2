"""Fetching the partitions that a worker's shards read. The group has no say in which those are."""

import time

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from streamlearn.errors import StateError
from streamlearn.kafka.cluster import Cluster, Partition
from streamlearn.kafka.fetching import (
    CONSUMER_DEFAULTS,
    FETCH_BYTES,
    Polled,
    look_up_leaders,
    new_reader,
    poll_many,
    sort_out,
    warn_or_raise,
)

_KNOWN_FOR_S = 60.0
_FEW_PARTITIONS = 2
# A batch and a fetch each have a fixed cost, so at a steady rate the broker collects records for a while. Each shard
# has batches of its own, so the worker waits that long for each, up to what lets two fit in a commit's interval.
# The merge of many partitions holds a record back for just two fetches.
_LINGER_MS, _LONGEST_LINGER_MS, _MERGED_LINGER_MS = 10, 45, 50
_USERS_OWN_PACE = frozenset(
    {"fetch.wait.max.ms", "fetch.min.bytes", "fetch.max.bytes", "max.partition.fetch.bytes", "fetch.message.max.bytes"}
)


class Fetcher:
    """A consumer that is assigned its partitions by hand. For one thread."""

    def __init__(self, cluster: Cluster, merged_partitions: int) -> None:
        """`merged_partitions` is how many one shard reads. Raises ConfigError."""
        self._cluster = cluster
        self._known_until_s: dict[str, float] = {}
        defaults, linger_ms = CONSUMER_DEFAULTS, _LINGER_MS
        if merged_partitions > _FEW_PARTITIONS:
            # The merge needs a little of every partition. It pauses those that are ahead, which loses their queue.
            defaults = defaults | {"max.partition.fetch.bytes": FETCH_BYTES // 2, "queued.max.messages.kbytes": 4096}
            linger_ms = _MERGED_LINGER_MS
        # How long a record may be held back to come with others.
        self.linger_s = self._delivered_s = 0.0
        self._linger_ms = linger_ms * _USERS_OWN_PACE.isdisjoint(cluster.config.kafka)
        self.serve(1)
        if self._linger_ms:
            defaults = defaults | {"fetch.wait.max.ms": linger_ms, "fetch.min.bytes": FETCH_BYTES}
        self._consumer = new_reader(cluster.clients, defaults)

    def serve(self, shards: int) -> None:
        """Say among how many shards a poll's records are shared out."""
        self.linger_s = max(min(shards * self._linger_ms, _LONGEST_LINGER_MS), self._linger_ms) / 1000

    def start(self, partition: Partition, offset: int) -> None:
        """Fetch a partition that is not being fetched."""
        if time.monotonic() >= self._known_until_s.get(partition.topic, 0):
            look_up_leaders(self._consumer, partition.topic)
            self._known_until_s[partition.topic] = time.monotonic() + _KNOWN_FOR_S
        self._consumer.incremental_assign([TopicPartition(*partition, offset)])

    def stop(self, partition: Partition) -> None:
        """The client drops what it has fetched ahead."""
        self._consumer.incremental_unassign([TopicPartition(*partition)])

    def poll(self, limit: int, timeout_s: float) -> list[Polled]:
        """Wait for a first record, and take what else comes with it. Raises StateError or BrokerError."""
        config = self._cluster.config
        # A fast stream fills several fetches while a broker would linger, and they still make one batch.
        until_s = min(self._delivered_s + self.linger_s, time.monotonic() + timeout_s)
        try:
            polled = poll_many(self._consumer, limit, timeout_s, until_s)
        except KafkaException as error:
            raise self._cluster.failure(error.args[0], "consuming") from None
        if polled:
            self._delivered_s = time.monotonic()
        by_topic, errors = sort_out(polled, config.topics.inputs)
        for message in errors:
            self._on_error(message)
        return by_topic

    def end_offset(self, partition: Partition) -> int | None:
        """As of the latest fetch, if there was one."""
        marks = self._consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)
        return marks[1] if marks and marks[1] >= 0 else None

    def close(self) -> None:
        self._consumer.close()

    def _on_error(self, message: Message) -> None:
        error = message.error()
        assert error is not None
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise StateError(
                f"partition {message.partition()} of {message.topic()} no longer has the next unread record "
                f"({self._cluster.clients.describe(error)}). Retention may have removed it: start the worker again, "
                "and it will say what it needs"
            )
        warn_or_raise(self._cluster.clients, error)
