"""Requests to the cluster about topics, offsets and the group."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    ConsumerGroupState,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType
from confluent_kafka.cimpl import NewPartitions, NewTopic

from streamlearn.config.settings import Config
from streamlearn.errors import BrokerError
from streamlearn.kafka.clients import Clients, Unavailable
from streamlearn.kafka.fetching import Partition

T = TypeVar("T")

REQUEST_TIMEOUT_S = 5.0
# How long a command waits for a first answer. The worker waits longer.
CONNECT_TIMEOUT_S = 6.0
_REPLICAS = 3
_BROKERS_DEFAULT = -1
# What a cluster answers while it starts, stops or moves a partition.
TRANSIENT = frozenset(
    {
        KafkaError._TIMED_OUT,
        KafkaError._TIMED_OUT_QUEUE,
        KafkaError._TRANSPORT,
        KafkaError._ALL_BROKERS_DOWN,
        KafkaError._WAIT_COORD,
        KafkaError._DESTROY_BROKER,
        KafkaError._UNKNOWN_BROKER,
        KafkaError._UNKNOWN_PARTITION,
        # Asking for offsets finds no leader, as for a topic that was just created.
        KafkaError._NOENT,
        KafkaError.REQUEST_TIMED_OUT,
        KafkaError.LEADER_NOT_AVAILABLE,
        KafkaError.NOT_LEADER_FOR_PARTITION,
        KafkaError.UNKNOWN_TOPIC_OR_PART,
        KafkaError.OFFSET_NOT_AVAILABLE,
        KafkaError.NOT_CONTROLLER,
        KafkaError.NOT_COORDINATOR,
        KafkaError.COORDINATOR_NOT_AVAILABLE,
        KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
        KafkaError.UNSTABLE_OFFSET_COMMIT,
    }
)
UNAUTHORIZED = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
)


class Topic(NamedTuple):
    id: str
    partitions: int
    leaderless: frozenset[int] = frozenset()


class Span(NamedTuple):
    """A partition's first offset, and the one after its last, open transactions included."""

    first: int
    end: int


class Member(NamedTuple):
    id: str
    client_id: str
    host: str
    assigned: frozenset[Partition]


class Membership(NamedTuple):
    members: tuple[Member, ...]
    is_stable: bool
    # Those of which any member is assigned a partition.
    topics: frozenset[str] = frozenset()


class Cluster:
    """Each call blocks for a few seconds at most, and raises Unavailable or another BrokerError."""

    def __init__(self, config: Config) -> None:
        """Doesn't connect yet. Raises ConfigError."""
        self.config = config
        self.clients = Clients(config)
        self._admin = self.clients.make(AdminClient, {}, {})

    def reconnect(self) -> None:
        """Go on with a new client, since one that has been through an outage doesn't always find its way back."""
        self._admin = self.clients.make(AdminClient, {}, {})

    def connect(self, timeout_s: float, go_on: Callable[[], bool] = lambda: True) -> int:
        """Wait for an answer while `go_on` holds, and give the number of brokers."""
        deadline_s = time.monotonic() + timeout_s
        while True:
            try:
                return len(self._result(self._admin.describe_cluster(request_timeout=2), "the cluster").nodes)
            except Unavailable:
                refused = self.clients.last_error and self.clients.last_error.code() == KafkaError._AUTHENTICATION
                if refused or time.monotonic() >= deadline_s or not go_on():
                    raise self.clients.unavailable() from None

    def topics(self, names: list[str]) -> dict[str, Topic]:
        """Those of the named topics that exist."""
        futures = self._admin.describe_topics(TopicCollection(names), request_timeout=REQUEST_TIMEOUT_S)
        found = {
            name: self._result(future, f"describing topic {name}", KafkaError.UNKNOWN_TOPIC_OR_PART)
            for name, future in futures.items()
        }
        return {name: _topic_of(topic) for name, topic in found.items() if topic}

    def topic_settings(self, name: str) -> dict[str, str] | None:
        """None without the right to read them."""
        resource = ConfigResource(ResourceType.TOPIC, name)
        future = self._admin.describe_configs([resource], request_timeout=REQUEST_TIMEOUT_S)[resource]
        entries = self._result(future, f"reading the settings of {name}", KafkaError.TOPIC_AUTHORIZATION_FAILED)
        return None if entries is None else {key: entry.value for key, entry in entries.items()}

    def create_topic(self, name: str, partitions: int, settings: dict[str, str]) -> None:
        """One that another worker has just made is fine."""
        # Kafka's own default is a single replica, on any number of brokers.
        replicas = _REPLICAS if self.connect(0) >= _REPLICAS else _BROKERS_DEFAULT
        topic = NewTopic(name, partitions, replicas, config=settings)
        future = self._admin.create_topics([topic], request_timeout=3 * REQUEST_TIMEOUT_S)[name]
        self._result(future, f"creating topic {name}", KafkaError.TOPIC_ALREADY_EXISTS)

    def add_partitions(self, name: str, total: int) -> None:
        future = self._admin.create_partitions([NewPartitions(name, total)], request_timeout=REQUEST_TIMEOUT_S)[name]
        self._result(future, f"adding partitions to topic {name}")

    def span(self, topic: str, partition: int) -> Span:
        return self.spans([Partition(topic, partition)])[Partition(topic, partition)]

    def spans(self, partitions: list[Partition]) -> dict[Partition, Span]:
        """Each of them needs a leader."""
        if not partitions:
            return {}
        places = {partition: TopicPartition(*partition) for partition in partitions}
        answers = [
            self._admin.list_offsets(
                dict.fromkeys(places.values(), spec),
                isolation_level=IsolationLevel.READ_UNCOMMITTED,
                request_timeout=REQUEST_TIMEOUT_S,
            )
            for spec in (OffsetSpec.earliest(), OffsetSpec.latest())  # type: ignore[no-untyped-call]
        ]
        return {
            partition: Span(
                *(self._result(own[place], f"reading the offsets of {place.topic}").offset for own in answers)
            )
            for partition, place in places.items()
        }

    def trim(self, topic: str, partition: int, before: int) -> None:
        """Delete the records below an offset."""
        place = TopicPartition(topic, partition, before)
        future = self._admin.delete_records([place], request_timeout=REQUEST_TIMEOUT_S)[place]
        self._result(future, f"trimming topic {topic}")

    def group(self) -> Membership:
        name = self.config.name
        future = self._admin.describe_consumer_groups([name], request_timeout=REQUEST_TIMEOUT_S)[name]
        group = self._result(future, f"describing group {name}", KafkaError.GROUP_ID_NOT_FOUND)
        if group is None:
            return Membership((), is_stable=False)
        return Membership(
            tuple(map(_member_of, group.members)),
            group.state == ConsumerGroupState.STABLE,
            frozenset(place.topic for member in group.members for place in member.assignment.topic_partitions),
        )

    def failure(self, error: KafkaError, doing: str) -> BrokerError:
        """The error to raise for a client's."""
        kind = Unavailable if error.code() in TRANSIENT or error.retriable() else BrokerError
        return kind(f"{doing} failed at {self.clients.address}: {self.clients.describe(error)}")

    def _result(self, future: "Future[T]", doing: str, absent: int | None = None) -> Any:
        """The request's result, or None if it failed with the code `absent`."""
        deadline_s = time.monotonic() + 4 * REQUEST_TIMEOUT_S
        while True:
            # Polling delivers the client's own errors and log lines.
            self._admin.poll(0)
            if wait([future], timeout=0.1).done:
                break
            if time.monotonic() > deadline_s:
                raise self.clients.unavailable()
        try:
            return future.result()
        except KafkaException as error:
            if error.args[0].code() == absent:
                return None
            raise self.failure(error.args[0], doing) from None


def _member_of(described: Any) -> Member:
    assigned = frozenset(Partition(place.topic, place.partition) for place in described.assignment.topic_partitions)
    return Member(described.member_id, described.client_id, described.host.lstrip("/"), assigned)


def _topic_of(described: Any) -> Topic:
    leaderless = frozenset(partition.id for partition in described.partitions if partition.leader is None)
    return Topic(str(described.topic_id), len(described.partitions), leaderless)
