"""Ending the transaction that a shard's former owner has left open, which holds up readers and the restore."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from streamlearn.errors import BrokerError
from streamlearn.kafka.clients import retrying
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.group_metadata import member_digest, writer_of
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.sharding import Sharding
from streamlearn.kafka.transactions import TransactionalProducer

log = logging.getLogger(__name__)

_GIVE_UP_AFTER_S = 20.0
_TRY_FOR_S = 0.2


class ZombieFencer:
    """Fences the producer that made a shard's last commit, if its worker is no longer in the group.

    That only saves time: the group's generation keeps such a worker from committing, and the broker would abort its
    transaction at the time-out. No call blocks, but for `close`.
    """

    def __init__(self, cluster: Cluster, sharding: Sharding, own_producer: str) -> None:
        self._cluster, self._sharding, self._own_producer = cluster, sharding, own_producer
        self._thread, self._closing = ThreadPoolExecutor(1, "fencer"), threading.Event()

    def begin(self, numbers: list[int]) -> None:
        """For shards that the group has just assigned to this worker."""
        self._thread.submit(self._fence_former_owners, numbers)

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown(cancel_futures=True)

    def _fence_former_owners(self, numbers: list[int]) -> None:
        deadline_s = time.monotonic() + _GIVE_UP_AFTER_S

        def go_on() -> bool:
            return time.monotonic() < deadline_s and not self._closing.is_set()

        try:
            for role in retrying(lambda: self._departed(numbers), _GIVE_UP_AFTER_S, go_on):
                producer = TransactionalProducer(self._cluster, role=role)
                while go_on() and not producer.prepare(_TRY_FOR_S):
                    pass
        except BrokerError as error:
            log.info("a transaction that a former owner may have left open is left to time out: %s", error)

    def _departed(self, numbers: list[int]) -> set[str]:
        with Reader(self._cluster, waits_for_transactions=False) as reader:
            committed = reader.committed([self._sharding.inputs(number)[0] for number in numbers])
        writers = {writer for writer in map(writer_of, committed) if writer and writer.producer != self._own_producer}
        members = {member_digest(member.id) for member in self._cluster.group().members} if writers else set()
        return {writer.producer for writer in writers if writer.member not in members}
