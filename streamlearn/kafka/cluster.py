"""Requests to the cluster about topics, offsets and the group."""

import functools
import itertools
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar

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
from msgspec.structs import replace

from streamlearn.config.load import load_config
from streamlearn.config.settings import Config
from streamlearn.errors import BrokerError
from streamlearn.kafka.clients import UNAUTHORIZED, Clients, Unavailable, is_passing, retrying

P = ParamSpec("P")
T = TypeVar("T")

# In a member's client id, this precedes the version of the stored format that the member writes.
FORMAT_TAG = ",format="
REQUEST_TIMEOUT_S = 5.0
# How long a command waits for a first answer. The worker waits longer.
CONNECT_TIMEOUT_S = 6.0
_FIRST_TRY_S = 2.0
# So that an answer that is repeated while a leader is elected doesn't bring a login each time.
_KEEP_CLIENT_S = 1.0
# Tried in turn. Kafka's own default, the last, is a single replica on any number of brokers.
_REPLICAS = (3, 2, -1)
_REFUSED_BY_POLICY = (KafkaError.INVALID_CONFIG, KafkaError.POLICY_VIOLATION, KafkaError.INVALID_REQUEST)
_ZERO_ID = "A" * 22
# No id has a colon.
_BY_NAME = "name:"

# What a login holds on a topic or group, in the spelling of Kafka's tools. None where the broker doesn't say.
Held = frozenset[str] | None


class Partition(NamedTuple):
    topic: str
    number: int


class Topic(NamedTuple):
    # Tells it from an earlier topic of its name. Where the brokers have no topic ids, only the name is left.
    id: str
    partitions: int
    leaderless: frozenset[int] = frozenset()
    # Of the partition that has the fewest.
    replicas: int = 0
    in_sync: int = 0


class Span(NamedTuple):
    """A partition's first offset, and the one after its last, open transactions included."""

    first: int
    end: int

    def nearest(self, offset: int) -> int:
        return min(max(offset, self.first), self.end)


class Member(NamedTuple):
    id: str
    client_id: str
    host: str
    assigned: frozenset[Partition]
    # Empty if its client id names none.
    stored_format: str


class Membership(NamedTuple):
    members: tuple[Member, ...]
    is_stable: bool
    # Those of which any member is assigned a partition.
    topics: frozenset[str] = frozenset()


@dataclass(slots=True)
class _Connection:
    """The only lasting reference to an admin client, so that one that is replaced is destroyed.

    If a client outlives a request about a group that timed out, librdkafka aborts the process once the broker is back.
    """

    admin: AdminClient
    made_s: float


class _Refused(BrokerError):
    """An answer that asking again won't change."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def retried(request: Callable[P, T]) -> Callable[P, T]:
    """A healthy cluster moves leaders and coordinators too, and a new topic takes a moment to reach every broker."""

    @functools.wraps(request)
    def repeating(*arguments: P.args, **options: P.kwargs) -> T:
        return retrying(lambda: request(*arguments, **options), REQUEST_TIMEOUT_S)

    return repeating


class Cluster:
    """Each call blocks for a few seconds at most, and raises Unavailable or another BrokerError. For any thread.

    An admin client goes on asking the broker that it knew as the controller, a leader or a coordinator, whether that
    is dead or refuses, and doesn't find brokers that have moved. So one that gets a passing error is replaced.
    """

    def __init__(self, config: Config) -> None:
        """Doesn't connect yet. Raises ConfigError."""
        self.config = config
        self.clients = Clients(config)
        # When `brokers` last missed one that it had given before, by the monotonic clock.
        self.broker_left_s = -math.inf
        self._brokers: frozenset[str] = frozenset()
        self._connection = _Connection(self.clients.make(AdminClient, {}, {}), time.monotonic())

    def with_shards(self, count: int) -> "Cluster":
        """The same connection, for a configuration with this `model.shards`."""
        cluster = copy(self)
        cluster.config = replace(self.config, model=replace(self.config.model, shards=count))
        return cluster

    def connect(self, timeout_s: float, go_on: Callable[[], bool] = lambda: True) -> int:
        """Wait for an answer while `go_on` holds, and give the number of brokers."""
        deadline_s = time.monotonic() + timeout_s
        # The first try is short, for `go_on`. The later ones leave a new client the time for a slow login.
        patience_s = _FIRST_TRY_S
        while True:
            try:
                return len(self.brokers(patience_s))
            except Unavailable:
                refused = self.clients.last_error and self.clients.last_error.code() == KafkaError._AUTHENTICATION
                if refused or time.monotonic() >= deadline_s or not go_on():
                    raise self.clients.unavailable() from None
                patience_s = min(max(deadline_s - time.monotonic(), 1.0), REQUEST_TIMEOUT_S)

    def brokers(self, timeout_s: float = REQUEST_TIMEOUT_S) -> frozenset[str]:
        """The addresses of those that are up.

        It asks about a topic, since librdkafka aborts the process if `describe_cluster` finds every broker fenced.
        """
        admin = self._connection.admin
        try:
            nodes = admin.list_topics(self.config.topics.events, timeout_s).brokers.values()
            cause = None if nodes else KafkaError(KafkaError._ALL_BROKERS_DOWN)
        except KafkaException as error:
            cause = error.args[0]
        # Polling delivers the client's own errors and log lines.
        admin.poll(0)
        if cause is not None:
            raise self._failed(admin, cause, "the cluster")
        brokers = frozenset(f"{node.host}:{node.port}" for node in nodes)
        if self._brokers - brokers:
            self.broker_left_s = time.monotonic()
        self._brokers = brokers
        return brokers

    @retried
    def topics(self, names: list[str]) -> dict[str, Topic]:
        """Those of the named topics that exist."""
        admin = self._connection.admin
        futures = admin.describe_topics(TopicCollection(names), request_timeout=REQUEST_TIMEOUT_S)
        found = {
            name: self._result(admin, future, f"describing topic {name}", KafkaError.UNKNOWN_TOPIC_OR_PART)
            for name, future in futures.items()
        }
        return {name: _topic_of(topic) for name, topic in found.items() if topic}

    @retried
    def topic_settings(self, name: str) -> dict[str, str] | None:
        """None without the right to read them."""
        admin, resource = self._connection.admin, ConfigResource(ResourceType.TOPIC, name)
        future = admin.describe_configs([resource], request_timeout=REQUEST_TIMEOUT_S)[resource]
        entries = self._result(admin, future, f"reading the settings of {name}", KafkaError.TOPIC_AUTHORIZATION_FAILED)
        return None if entries is None else {key: entry.value for key, entry in entries.items()}

    def create_topic(self, name: str, partitions: int, settings: dict[str, str], *, dry_run: bool = False) -> bool:
        """With three replicas if the cluster allows it. Gives whether it has several. One that exists is fine.

        The brokers that are up don't say how many there are, and Kafka also puts a replica on one that is down.
        A cluster that doesn't let its users set `segment.*` gets the topic without those. A refusal says how
        to have the topic made.
        """
        fewer = {key: value for key, value in settings.items() if not key.startswith("segment.")}
        advice = f"Have topic {name} made with {partitions} partition(s)" + (f" and {listed(fewer)}" if fewer else "")
        refusals = []
        for replicas, tried in itertools.product(_REPLICAS, [settings] if fewer == settings else [settings, fewer]):
            admin, topic = self._connection.admin, NewTopic(name, partitions, replicas, config=tried)
            future = admin.create_topics([topic], validate_only=dry_run, request_timeout=3 * REQUEST_TIMEOUT_S)[name]
            try:
                self._result(admin, future, f"creating topic {name}", KafkaError.TOPIC_ALREADY_EXISTS)
                return replicas > 1
            except _Refused as refusal:
                if refusal.code not in (*_REFUSED_BY_POLICY, KafkaError.INVALID_REPLICATION_FACTOR):
                    raise BrokerError(f"{refusal}. {advice}") from None
                refusals.append((refusal.code == KafkaError.INVALID_REPLICATION_FACTOR, tried != fewer, str(refusal)))
        # The first that is about neither too few brokers nor segments names the cause.
        raise BrokerError(f"{min(refusals, key=lambda refusal: refusal[:2])[2]}. {advice}")

    def add_partitions(self, name: str, total: int) -> None:
        admin = self._connection.admin
        future = admin.create_partitions([NewPartitions(name, total)], request_timeout=REQUEST_TIMEOUT_S)[name]
        self._result(admin, future, f"adding partitions to topic {name}")

    def span(self, topic: str, partition: int) -> Span:
        return self.spans([Partition(topic, partition)])[Partition(topic, partition)]

    @retried
    def spans(self, partitions: list[Partition]) -> dict[Partition, Span]:
        """Each of them needs a leader."""
        if not partitions:
            return {}
        admin = self._connection.admin
        places = {partition: TopicPartition(*partition) for partition in partitions}
        answers = [
            admin.list_offsets(
                dict.fromkeys(places.values(), spec),
                isolation_level=IsolationLevel.READ_UNCOMMITTED,
                request_timeout=REQUEST_TIMEOUT_S,
            )
            for spec in (OffsetSpec.earliest(), OffsetSpec.latest())  # type: ignore[no-untyped-call]
        ]
        spans = {}
        for partition, place in places.items():
            doing = f"reading the offsets of {place.topic}"
            spans[partition] = Span(*(self._result(admin, futures[place], doing).offset for futures in answers))
        return spans

    @retried
    def trim(self, topic: str, partition: int, before: int) -> None:
        """Delete the records below an offset."""
        admin, place = self._connection.admin, TopicPartition(topic, partition, before)
        future = admin.delete_records([place], request_timeout=REQUEST_TIMEOUT_S)[place]
        self._result(admin, future, f"trimming topic {topic}")

    @retried
    def group(self) -> Membership:
        admin, name = self._connection.admin, self.config.name
        future = admin.describe_consumer_groups([name], request_timeout=REQUEST_TIMEOUT_S)[name]
        group = self._result(admin, future, f"describing group {name}", KafkaError.GROUP_ID_NOT_FOUND)
        if group is None:
            return Membership((), is_stable=False)
        return Membership(
            tuple(map(_member_of, group.members)),
            group.state == ConsumerGroupState.STABLE,
            frozenset(place.topic for member in group.members for place in member.assignment.topic_partitions),
        )

    def rights_on_topic(self, name: str) -> Held:
        """Empty for a topic that this login may not even see, whether it exists or not."""
        admin, topics = self._connection.admin, TopicCollection([name])
        asked = admin.describe_topics(topics, include_authorized_operations=True, request_timeout=REQUEST_TIMEOUT_S)
        return self._held(admin, asked[name], f"describing topic {name}", KafkaError.UNKNOWN_TOPIC_OR_PART)

    def rights_on_group(self) -> Held:
        admin, name = self._connection.admin, self.config.name
        asked = admin.describe_consumer_groups(
            [name], include_authorized_operations=True, request_timeout=REQUEST_TIMEOUT_S
        )
        return self._held(admin, asked[name], f"describing group {name}", KafkaError.GROUP_ID_NOT_FOUND)

    def failure(self, error: KafkaError, doing: str) -> BrokerError:
        """The error to raise for a client's."""
        message = f"{doing} failed at {self.clients.address}: {self.clients.describe(error)}"
        return Unavailable(message) if is_passing(error) else _Refused(message, error.code())

    def _result(self, admin: AdminClient, future: "Future[Any]", doing: str, absent: int | None = None) -> Any:
        """The result of a request that `admin` made, or None if it failed with the code `absent`."""
        deadline_s = time.monotonic() + 4 * REQUEST_TIMEOUT_S
        while True:
            # Polling delivers the client's own errors and log lines.
            admin.poll(0)
            if wait([future], timeout=0.1).done:
                break
            if time.monotonic() > deadline_s:
                self._replace(admin)
                raise self.clients.unavailable()
        # Raised here, it would tie this frame into a cycle, and keep a replaced client's threads and sockets alive.
        if not isinstance(error := future.exception(), KafkaException):
            return future.result()
        cause = error.args[0]
        if cause.code() == absent:
            return None
        raise self._failed(admin, cause, doing)

    def _failed(self, admin: AdminClient, cause: KafkaError, doing: str) -> BrokerError:
        if is_passing(cause):
            self._replace(admin)
        return self.failure(cause, doing)

    def _held(self, admin: AdminClient, future: "Future[Any]", doing: str, absent: int) -> Held:
        try:
            described = self._result(admin, future, doing, absent)
        except _Refused as refusal:
            if refusal.code not in UNAUTHORIZED:
                raise
            return frozenset()
        operations = described and described.authorized_operations
        return frozenset(operation.name.title().replace("_", "") for operation in operations) if operations else None

    def _replace(self, admin: AdminClient) -> None:
        connection = self._connection
        if admin is connection.admin and time.monotonic() - connection.made_s >= _KEEP_CLIENT_S:
            connection.admin, connection.made_s = self.clients.make(AdminClient, {}, {}), time.monotonic()


def connect_to(config_path: Path) -> Cluster:
    """For a command, which doesn't wait long. Raises ConfigError or BrokerError."""
    cluster = Cluster(load_config(config_path))
    cluster.connect(CONNECT_TIMEOUT_S)
    return cluster


def id_or_name(topic_id: str, name: str) -> str:
    return _BY_NAME + name if topic_id == _ZERO_ID else topic_id


def is_real(topic_id: str) -> bool:
    return not topic_id.startswith(_BY_NAME)


def may_be_same(one_id: str, other_id: str) -> bool:
    """For two topics of one name. A topic gets its id when its brokers are upgraded."""
    return one_id == other_id or not (is_real(one_id) and is_real(other_id))


def listed(settings: dict[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in settings.items())


def _member_of(described: Any) -> Member:
    assigned = frozenset(Partition(place.topic, place.partition) for place in described.assignment.topic_partitions)
    client_id, _, stored_format = described.client_id.partition(FORMAT_TAG)
    return Member(described.member_id, client_id, described.host.lstrip("/"), assigned, stored_format)


def _topic_of(described: Any) -> Topic:
    leaderless = frozenset(partition.id for partition in described.partitions if partition.leader is None)
    replicas = min((len(partition.replicas) for partition in described.partitions), default=0)
    in_sync = min((len(partition.isr) for partition in described.partitions), default=0)
    topic_id = id_or_name(str(described.topic_id), described.name)
    return Topic(topic_id, len(described.partitions), leaderless, replicas, in_sync)
