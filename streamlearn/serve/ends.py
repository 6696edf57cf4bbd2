"""Asking again and again where the state topic ends, which is how a copy knows its age on an idle stream too."""

import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from streamlearn.kafka.clients import Unavailable, retrying
from streamlearn.kafka.cluster import Cluster, Partition, Span, Topic

_ASK_EVERY_S, _DESCRIBE_EVERY_S = 0.2, 2.0
# Enough for a partition to get a new leader.
_PATIENCE_S = 3.0


class Ends:
    """Owns the answers that the reader hasn't reached yet. Only creating one blocks. Raises BrokerError."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._name = cluster, cluster.config.topics.state
        self._asked_s = self._described_s = time.monotonic()
        self._topic = self._describe()
        self.first_spans = self._spans()
        self._unreached = deque([(self._asked_s, self.first_spans)])
        self._closed = threading.Event()
        self._asking = ThreadPoolExecutor(1, "ends").submit(self._keep_asking)

    @property
    def oldest_s(self) -> float:
        """When the first question was asked whose answer hasn't been reached."""
        return self._unreached[0][0] if self._unreached else self._asked_s

    def reached(self, positions: list[int]) -> float | None:
        """Call often, with each partition's position. Gives a new moment at which the topic ended no later."""
        if self._asking.done():
            self._asking.result()
        moment_s = None
        while self._unreached and all(at >= end for at, (_, end) in zip(positions, self._unreached[0][1], strict=True)):
            moment_s = self._unreached.popleft()[0]
        return moment_s

    def close(self) -> None:
        self._closed.set()

    def _keep_asking(self) -> None:
        while not self._closed.wait(_ASK_EVERY_S):
            self._asked_s = time.monotonic()
            self._unreached.append((self._asked_s, retrying(self._spans, _PATIENCE_S)))

    def _describe(self) -> Topic:
        if not (topic := self._cluster.topics([self._name]).get(self._name)):
            raise Unavailable(f"the state topic {self._name} doesn't exist: has a worker run?")
        return topic

    def _spans(self) -> list[Span]:
        # Each answer takes the interpreter from the requests for a moment, so this one is asked for less often.
        if time.monotonic() - self._described_s > _DESCRIBE_EVERY_S:
            if self._describe()[:2] != self._topic[:2]:
                raise Unavailable(f"the state topic {self._name} was re-created or has more partitions")
            self._described_s = time.monotonic()
        partitions = [Partition(self._name, number) for number in range(self._topic.partitions)]
        return list(self._cluster.spans(partitions).values())
