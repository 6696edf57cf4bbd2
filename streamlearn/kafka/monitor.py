"""Watching a running worker's topics, and trimming its state topic."""

import contextlib
import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait

from streamlearn.errors import BrokerError
from streamlearn.kafka.clients import Unavailable
from streamlearn.kafka.cluster import Cluster, Topic
from streamlearn.kafka.topics import Layout, verify_unchanged

log = logging.getLogger(__name__)

_VERIFY_EVERY_S = 5.0
_LONG_OUTAGE_S = 60.0


class TopicMonitor:
    """Makes the worker's admin requests on a thread of its own. No call blocks, but for `close`."""

    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self._cluster, self._layout = cluster, layout
        self._thread = ThreadPoolExecutor(1, "topics")
        self._answered_s = self._verified_s = time.monotonic()
        self._verification: Future[dict[str, Topic] | None] | None = None
        self._trims: dict[int, Future[None]] = {}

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
        is_back = time.monotonic() - self._answered_s > _LONG_OUTAGE_S and self._new_client_connects()
        try:
            topics = verify_unchanged(self._cluster, self._layout)
        except Unavailable:
            if is_back and self._new_client_connects():
                raise BrokerError("the brokers have moved to new addresses: start the worker again") from None
            return None
        self._answered_s = time.monotonic()
        return topics

    def _new_client_connects(self) -> bool:
        cluster = Cluster(self._cluster.config)
        cluster.clients.warns = False
        with contextlib.suppress(Unavailable):
            cluster.topics([cluster.config.topics.state])
            return True
        return False

    def _trim(self, partition: int, before: int) -> None:
        try:
            self._cluster.trim(self._cluster.config.topics.state, partition, before)
        except BrokerError as error:
            log.warning("%s. The state topic grows until the worker can delete records from it", error)
