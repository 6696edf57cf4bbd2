"""Sending records outside a transaction."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from streamlearn.config.settings import Config
from streamlearn.errors import BrokerError, ConfigError
from streamlearn.kafka.clients import Properties
from streamlearn.kafka.cluster import CONNECT_TIMEOUT_S, Cluster
from streamlearn.kafka.topics import create_missing

_ANY_PARTITION = -1
# Java's partitioner, so that ids land where most other producers put them.
PRODUCER_DEFAULTS = {"partitioner": "murmur2_random", "compression.type": "lz4"}
# confluent-kafka cuts a flush of 0.2 s or more into slices, and goes on to the next with a fatal error already raised.
# Any callback then replaces that error with one of another type. So a longer wait is a loop of these.
FLUSH_S = 0.1


class PlainSender:
    """Sends records in order and without repeats. Leaving its `with` block waits for them all."""

    def __init__(self, cluster: Cluster, fixed: Properties) -> None:
        self._clients = cluster.clients
        self._failure: str | None = None
        self._producer = self._clients.make(
            Producer,
            PRODUCER_DEFAULTS | {"message.timeout.ms": 30_000, "queue.buffering.max.kbytes": 65_536},
            {"enable.idempotence": True, "delivery.report.only.error": True, "on_delivery": self._on_failure} | fixed,
        )

    def send(
        self, topic: str, keys: Sequence[bytes | None], values: Sequence[bytes | None], partition: int = _ANY_PARTITION
    ) -> None:
        """Queue records, blocking while the queue is full. Raises BrokerError once any has failed."""
        produce = self._producer.produce
        for key, value in zip(keys, values, strict=True):
            while True:
                try:
                    produce(topic, value, key, partition)
                    break
                except BufferError:
                    self._wait(lambda: self._producer.poll(0.01))
                except KafkaException as error:
                    detail = self._clients.describe(error)
                    raise BrokerError(
                        f"a record of {len(value or b''):,} bytes can't go to {topic}: {detail}"
                    ) from None
        self._wait(lambda: self._producer.poll(0))

    def flush(self, timeout_s: float = math.inf) -> None:
        """Block until the broker has every record, or the time is up. Raises BrokerError."""
        deadline_s = time.monotonic() + timeout_s
        while self._wait(lambda: self._producer.flush(FLUSH_S)) and time.monotonic() < deadline_s:
            pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.flush()
        else:
            with suppress(BrokerError):
                self.flush(timeout_s=2)

    def _on_failure(self, error: KafkaError | None, message: Message) -> None:
        if error and not self._failure:
            detail = self._clients.describe(error)
            self._failure = f"sending to {message.topic()} at {self._clients.address} failed: {detail}"

    def _wait(self, call: Callable[[], int]) -> int:
        """Run a call that takes the client's reports. Raises BrokerError once any record has failed."""
        try:
            count = call()
        except KafkaException as error:
            raise BrokerError(f"sending to {self._clients.address} failed: {self._clients.describe(error)}") from None
        if self._failure:
            raise BrokerError(self._failure)
        return count


class Sender(PlainSender):
    """Of events and labels, for `produce` and the demo."""

    def __init__(self, config: Config, cluster: Cluster | None = None) -> None:
        """Connects, and creates the input topics that are missing. Raises BrokerError or ConfigError."""
        if not config.records.has_default_inputs:
            raise ConfigError(
                "this command sends JSON in the default layout, which a worker with this configuration's `records` "
                "would not read: use a configuration without records.events and records.labels, or your own producer"
            )
        cluster = cluster or Cluster(config)
        cluster.connect(CONNECT_TIMEOUT_S)
        create_missing(cluster, list(config.topics.inputs))
        super().__init__(cluster, {})
