"""Watching a running worker's topics, and trimming its state topic."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

from streamlearn.errors import BrokerError
from streamlearn.kafka.clients import Unavailable
from streamlearn.kafka.cluster import Cluster, Topic
from streamlearn.kafka.topics import Layout, verify_unchanged

log = logging.getLogger(__name__)

_VERIFY_EVERY_S = 5.0
_OUT_OF_TOUCH_AFTER_S = 20.0


class TopicMonitor:
    """Makes the worker's admin requests on a thread of its own. No call blocks, but for `close`."""

    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self._cluster, self._layout = cluster, layout
        self._thread = ThreadPoolExecutor(1, "topics")
        self._answered_s = self._verified_s = time.monotonic()
        self._verification: Future[dict[str, Topic] | None] | None = None
        self._trims: dict[int, Future[None]] = {}
        self._brokers = layout.brokers
        # Whether none of the brokers that are up was up before. Only a new client finds them then.
        self.brokers_have_changed = False

    @property
    def is_in_touch(self) -> bool:
        """Whether Kafka has answered lately. A worker without input has no other way to know."""
        return time.monotonic() - self._answered_s < _OUT_OF_TOUCH_AFTER_S

    def check(self) -> dict[str, Topic] | None:
        """Call often. Now and then it gives the topics as they are.

        Raises StateError or BrokerError once one has changed in a way that a person must see to.
        """
        if self._verification and self._verification.done():
            verification, self._verification, self._verified_s = self._verification, None, time.monotonic()
            return verification.result()
        if not self._verification and time.monotonic() - self._verified_s >= _VERIFY_EVERY_S:
            self._verification = self._thread.submit(self._verify)
        return None

    def trim(self, partition: int, before: int) -> None:
        """Delete the state topic's records below an offset. A failure is only logged."""
        if earlier := self._trims.get(partition):
            earlier.cancel()
        self._trims[partition] = self._thread.submit(self._trim, partition, before)

    def close(self) -> None:
        wait(self._trims.values(), timeout=1.0)
        self._thread.shutdown(cancel_futures=True)

    def _verify(self) -> dict[str, Topic] | None:
        try:
            brokers, topics = self._cluster.brokers(), verify_unchanged(self._cluster, self._layout)
        except Unavailable:
            return None
        if brokers:
            self.brokers_have_changed |= brokers.isdisjoint(self._brokers)
            self._brokers = brokers
        self._answered_s = time.monotonic()
        return topics

    def _trim(self, partition: int, before: int) -> None:
        try:
            self._cluster.trim(self._cluster.config.topics.state, partition, before)
        except BrokerError as error:
            log.warning("%s. The state topic grows until the worker can delete records from it", error)
