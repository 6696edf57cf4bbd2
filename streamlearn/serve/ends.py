"""Asking again and again where the state topic ends, which is how a copy knows its age on an idle stream too."""

import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from streamlearn.kafka.clients import Unavailable
from streamlearn.kafka.cluster import Cluster, Partition, Span, Topic

_ASK_EVERY_S, _DESCRIBE_EVERY_S = 0.2, 2.0
# Enough for a partition to get a new leader.
_PATIENCE_S = 3.0


class Ends:
    """Owns the answers that the reader hasn't reached yet. Only creating one blocks. Raises BrokerError."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._name = cluster, cluster.config.topics.state
        self._answered_s = self._asked_s = self._described_s = time.monotonic()
        self._topic = self._describe()
        self.first_spans = self._spans()
        self._unreached = deque([(self._asked_s, self.first_spans)])
        self._thread = ThreadPoolExecutor(1, "ends")
        self._question: Future[list[Span]] | None = None

    @property
    def oldest_s(self) -> float:
        """When the first question was asked whose answer hasn't been reached."""
        return self._unreached[0][0] if self._unreached else self._asked_s

    def reached(self, positions: list[int]) -> float | None:
        """Call often, with each partition's position. Gives a new moment at which the topic ended no later."""
        self._ask()
        moment_s = None
        while self._unreached and all(at >= own.end for at, own in zip(positions, self._unreached[0][1], strict=True)):
            moment_s = self._unreached.popleft()[0]
        return moment_s

    def close(self) -> None:
        self._thread.shutdown(wait=False)

    def _ask(self) -> None:
        if self._question and self._question.done():
            question, self._question = self._question, None
            try:
                self._unreached.append((self._asked_s, question.result()))
                self._answered_s = time.monotonic()
            except Unavailable:
                if time.monotonic() - self._answered_s > _PATIENCE_S:
                    raise
        if not self._question and time.monotonic() >= self._asked_s + _ASK_EVERY_S:
            self._asked_s, self._question = time.monotonic(), self._thread.submit(self._spans)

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
