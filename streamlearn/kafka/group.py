"""Membership of the consumer group, and the records of the partitions that it gives this worker."""

import contextlib
import logging
import time
from collections.abc import Callable

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from streamlearn.errors import BrokerError, StateError
from streamlearn.kafka.clients import Unavailable
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.fetching import CONSUMER_DEFAULTS, CONSUMER_FIXED, Fetched, Partition, in_columns

log = logging.getLogger(__name__)

_ASK_EVERY_S = 0.5
_CLASSIC_DEFAULTS = {"session.timeout.ms": 10_000, "heartbeat.interval.ms": 500}
_REFUSALS = frozenset(
    {
        KafkaError.TOPIC_AUTHORIZATION_FAILED,
        KafkaError.GROUP_AUTHORIZATION_FAILED,
        KafkaError.INVALID_SESSION_TIMEOUT,
        KafkaError.INCONSISTENT_GROUP_PROTOCOL,
        KafkaError._BAD_COMPRESSION,
        KafkaError._NOT_IMPLEMENTED,
    }
)

# Gets the shards that are being revoked, if any, and whether they are lost: already another member's.
RebalanceListener = Callable[[set[int], bool], None]


class Forgotten(BrokerError):
    """The broker no longer knows the group of a member that had joined. Only a new client can join again."""


class Group:
    """The group's consumer, and the owner of which shards Kafka has assigned to it. For one thread.

    An input is read only from an offset that `read_from` names, and every rebalance pauses them all. Until
    that seek an input stands at its first offset, so a seek that fails to hold brings old records and skips none.
    """

    def __init__(self, cluster: Cluster) -> None:
        """Doesn't join yet. Raises ConfigError."""
        self._cluster = cluster
        self._topics = cluster.config.topics.inputs
        self._listener: RebalanceListener | None = None
        self._incremental = cluster.config.kafka.get("group.protocol") == "consumer"
        self._assigned: set[Partition] = set()
        self._failure: Exception | None = None
        self._ask_at_s = time.monotonic() + _ASK_EVERY_S
        # How many times the group has assigned partitions to this member.
        self.assignments = 0
        # The shards all of whose partitions are assigned.
        self.owned: set[int] = set()
        # False while the classic protocol has taken everything, to hand most of it back.
        self.settled = False
        assignor = "group.remote.assignor" if self._incremental else "partition.assignment.strategy"
        self._consumer = cluster.clients.make(
            Consumer,
            CONSUMER_DEFAULTS | ({} if self._incremental else _CLASSIC_DEFAULTS),
            CONSUMER_FIXED | {"group.id": cluster.config.name, assignor: "range"},
        )

    def subscribe(self, listener: RebalanceListener) -> None:
        """Join the group. `poll` calls the listener before each change of the assignment, which waits for it."""
        self._listener = listener
        self._consumer.subscribe(
            list(self._topics),
            on_assign=lambda _, places: self._rebalance(places, []),
            on_revoke=lambda _, places: self._rebalance(None, places),
            on_lost=lambda _, places: self._rebalance(None, places, lost=True),
        )

    def poll(self, limit: int, timeout_s: float) -> list[Fetched]:
        """Wait for a first record, and take what else is there. Raises what the rebalance listener raised."""
        try:
            first = self._consumer.poll(timeout_s)
            polled = [] if first is None else [first, *self._consumer.consume(limit - 1, 0)]
        except KafkaException as error:
            raise self._cluster.failure(error.args[0], "consuming") from None
        if self._failure:
            raise self._failure
        if self._incremental and not self.assignments and time.monotonic() >= self._ask_at_s:
            self._ask_if_spare()
        fetched = []
        for item in in_columns(polled, self._topics, self._cluster.config.records.reads_headers):
            if isinstance(item, Fetched):
                fetched.append(item)
            else:
                self._on_error(item)
        return fetched

    def read_from(self, partition: Partition, offset: int) -> bool:
        """Resume and seek. False if the client hasn't started on the partition yet: ask again."""
        place = TopicPartition(*partition, offset)
        self._consumer.resume([place])
        try:
            self._consumer.seek(place)
        except KafkaException as error:
            self.pause(partition)
            if error.args[0].code() != KafkaError._STATE:
                raise self._cluster.failure(error.args[0], f"seeking in {place.topic}") from None
            return False
        return True

    def pause(self, partition: Partition) -> None:
        self._consumer.pause([TopicPartition(*partition)])

    def end_offset(self, partition: Partition) -> int | None:
        """As of the latest fetch, if there was one."""
        marks = self._consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)
        return marks[1] if marks and marks[1] >= 0 else None

    def metadata(self) -> object:
        """This member's generation, by which the broker refuses a commit from a former owner."""
        return self._consumer.consumer_group_metadata()

    def close(self) -> None:
        """Leave the group, so that the others needn't wait for the session to end."""
        self._listener = None
        self._consumer.close()

    def _rebalance(self, gained: list[TopicPartition] | None, gone: list[TopicPartition], lost: bool = False) -> None:
        try:
            if self._listener and not self._failure:
                self._listener({place.partition for place in gone}, lost)
        except Exception as error:
            # The client's own handling must finish, so this is raised once the poll returns.
            self._failure = error
        self._assigned -= {Partition(place.topic, place.partition) for place in gone}
        if gained is not None:
            self.assignments += 1
            self._assigned |= {Partition(place.topic, place.partition) for place in gained}
            places = [TopicPartition(place.topic, place.partition, OFFSET_BEGINNING) for place in gained]
            (self._consumer.incremental_assign if self._incremental else self._consumer.assign)(places)
        self._consumer.pause([TopicPartition(*place) for place in self._assigned])
        self.settled = gained is not None or self._incremental or lost
        self.owned = {
            number for _, number in self._assigned if all((topic, number) in self._assigned for topic in self._topics)
        }

    def _ask_if_spare(self) -> None:
        """The KIP-848 protocol doesn't call a member back for an empty assignment."""
        with contextlib.suppress(Unavailable):
            members, is_stable = self._cluster.group()
            if is_stable and len(members) > 1 and self._consumer.memberid() in members:
                self.assignments = 1
        self._ask_at_s = time.monotonic() + _ASK_EVERY_S

    def _on_error(self, message: Message) -> None:
        error = message.error()
        assert error is not None
        detail = self._cluster.clients.describe(error)
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise StateError(
                f"partition {message.partition()} of {message.topic()} no longer has the next unread record "
                f"({detail}). Retention may have removed it: start the worker again, and it will say what it needs"
            )
        if self.assignments and KafkaError(KafkaError.GROUP_ID_NOT_FOUND).str() in error.str():
            raise Forgotten(detail)
        if error.fatal() or error.code() in _REFUSALS or error.code() == KafkaError._FATAL:
            raise BrokerError(f"consuming as group {self._cluster.config.name} failed: {detail}")
        log.warning("consuming: %s", detail)
