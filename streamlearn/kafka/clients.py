"""Kafka clients made from the user's properties, with the ones that the guarantees rest on held fixed."""

import logging
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from streamlearn.config.settings import Config
from streamlearn.errors import BrokerError, ConfigError, quoted
from streamlearn.kafka.msk_iam import with_iam_login
from streamlearn.kafka.secrets import Redactor
from streamlearn.throttle import Throttle

log = logging.getLogger(__name__)

T = TypeVar("T")
Properties = dict[str, Any]

_OFFSETS = "offsets are committed in the same transaction as the predictions"
_ONCE = "a retry could otherwise lose or repeat a record"
_ASSIGNOR = "the worker chooses the assignor that suits its shards, and all members must agree"
# By property: the values that are allowed, and why no other is.
_GUARDED: dict[str, tuple[tuple[str, ...], str]] = {
    "group.id": ((), "the consumer group is the configuration's `name`"),
    "transactional.id": ((), "each process needs an id of its own, and makes one"),
    "enable.auto.commit": (("false",), _OFFSETS),
    "auto.commit.enable": (("false",), _OFFSETS),
    "enable.auto.offset.store": (("false",), _OFFSETS),
    "isolation.level": (("read_committed",), "aborted records would be learned"),
    "enable.idempotence": (("true",), _ONCE),
    "acks": (("all", "-1"), _ONCE),
    "request.required.acks": (("all", "-1"), _ONCE),
    "partition.assignment.strategy": (("range",), _ASSIGNOR),
    "group.remote.assignor": (("range",), _ASSIGNOR),
    "enable.partition.eof": (("true",), "the worker needs to know where a partition ends"),
    "allow.auto.create.topics": (("false",), "a state topic made with the broker's defaults loses the model"),
    "delivery.report.only.error": (("false",), "the worker needs to know where each snapshot lies"),
    "auto.offset.reset": (("earliest", "latest"), "it says where a new model starts, and nothing else"),
    "metadata.broker.list": ((), "the address is `bootstrap.servers`"),
    "test.mock.num.brokers": ((), "a mock broker guarantees nothing"),
}
_NOT_PASSED_ON = ("auto.offset.reset", "auto.commit.enable", "partition.assignment.strategy", "group.remote.assignor")
# The broker's word for this is only that it couldn't validate the record.
_KEYLESS = ". A compacted topic refuses records without a key; the worker adds keys if, when it starts, it can see that"
_REPEAT_WARNINGS_AFTER_S = 10.0
SOCKET_TIMEOUT_MS = 10_000
# A broker that hangs, or whose machine is gone, closes no connection. By default a client waits minutes for it.
_FAILOVER = {
    "socket.timeout.ms": SOCKET_TIMEOUT_MS,
    "socket.connection.setup.timeout.ms": SOCKET_TIMEOUT_MS,
    "topic.metadata.refresh.interval.ms": 2000,
    # The default, which would otherwise shrink with that interval.
    "metadata.max.age.ms": 900_000,
}
# What a cluster answers while it starts, stops or moves a partition.
TRANSIENT = frozenset(
    {
        KafkaError._TIMED_OUT,
        KafkaError._TIMED_OUT_QUEUE,
        KafkaError._TRANSPORT,
        KafkaError._RESOLVE,
        KafkaError._ALL_BROKERS_DOWN,
        KafkaError._WAIT_COORD,
        KafkaError._DESTROY_BROKER,
        KafkaError._UNKNOWN_BROKER,
        KafkaError._UNKNOWN_PARTITION,
        # Asking for offsets finds no leader, or only some.
        KafkaError._NOENT,
        KafkaError._PARTIAL,
        KafkaError.REQUEST_TIMED_OUT,
        KafkaError.NETWORK_EXCEPTION,
        KafkaError.BROKER_NOT_AVAILABLE,
        KafkaError.REPLICA_NOT_AVAILABLE,
        KafkaError.KAFKA_STORAGE_ERROR,
        KafkaError.LISTENER_NOT_FOUND,
        KafkaError.NOT_ENOUGH_REPLICAS,
        KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
        KafkaError.LEADER_NOT_AVAILABLE,
        KafkaError.NOT_LEADER_FOR_PARTITION,
        KafkaError.FENCED_LEADER_EPOCH,
        KafkaError.UNKNOWN_LEADER_EPOCH,
        KafkaError.UNKNOWN_TOPIC_OR_PART,
        KafkaError.UNKNOWN_TOPIC_ID,
        KafkaError.OFFSET_NOT_AVAILABLE,
        KafkaError.NOT_CONTROLLER,
        KafkaError.NOT_COORDINATOR,
        KafkaError.COORDINATOR_NOT_AVAILABLE,
        KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
        KafkaError.CONCURRENT_TRANSACTIONS,
        KafkaError.UNSTABLE_OFFSET_COMMIT,
        KafkaError.THROTTLING_QUOTA_EXCEEDED,
    }
)
UNAUTHORIZED = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
)


class Unavailable(BrokerError):
    """Kafka didn't answer in time. Asking again may succeed."""


class Cancelled(Exception):
    """The caller no longer wants what it asked for."""


def is_passing(error: KafkaError) -> bool:
    return error.code() in TRANSIENT or error.retriable()


def retrying(request: Callable[[], T], timeout_s: float, go_on: Callable[[], bool] = lambda: True) -> T:
    """Repeat a request that raises Unavailable, until the time is up or `go_on` is false. Blocks."""
    deadline_s = time.monotonic() + timeout_s
    while True:
        try:
            return request()
        except Unavailable:
            if time.monotonic() >= deadline_s or not go_on():
                raise
            time.sleep(0.05)


def patiently(request: Callable[[], T], go_on: Callable[[], bool], waiting: str) -> T:
    """Repeat a request for as long as Kafka is away, and log the `waiting`. Raises Cancelled once `go_on` is false."""
    warning = Throttle(_REPEAT_WARNINGS_AFTER_S, since_s=time.monotonic())
    while go_on():
        try:
            return request()
        except Unavailable as error:
            if warning.is_due(time.monotonic()):
                log.warning("%s: %s", waiting, error)
        time.sleep(0.2)
    raise Cancelled


class Clients:
    """Makes clients, and reports what they say without secrets and without repeating itself."""

    def __init__(self, config: Config) -> None:
        """Raises ConfigError for a property that would break a guarantee."""
        for key, value in config.kafka.items():
            # librdkafka also takes a topic-level property with this prefix.
            if (guard := _GUARDED.get(key.removeprefix("topic."))) and value.strip().lower() not in guard[0]:
                allowed = f"can only be {' or '.join(guard[0])}" if guard[0] else "can't be set"
                raise ConfigError(f"kafka: {key} {allowed}, because {guard[1]}")
        self.config = config
        self.address = config.kafka["bootstrap.servers"]
        # The latest trouble that a client reported, which usually says why a request timed out.
        self.last_error: KafkaError | None = None
        # A broker that hangs up, as one does on a client with the wrong security.protocol, is only logged.
        self.last_hang_up = ""
        self.warns = True
        self._properties = {key: value for key, value in config.kafka.items() if key not in _NOT_PASSED_ON}
        self.redact = Redactor(config.kafka)
        self._warning = Throttle(_REPEAT_WARNINGS_AFTER_S)

    def make(self, kind: Callable[[Properties], T], defaults: Properties, fixed: Properties) -> T:
        """The user's properties go over `defaults`, and `fixed` over those. Raises ConfigError."""
        base = {"client.id": f"streamlearn-{self.config.name}", "reconnect.backoff.max.ms": 1000}
        # After a full outage the default forgets the brokers, and an idle client then hangs on the old ones.
        base["metadata.recovery.strategy"] = "none"
        hooks = {"error_cb": self._on_error, "logger": _ClientLog(self), "allow.auto.create.topics": False}
        properties = with_iam_login(base | _FAILOVER | defaults | self._properties | hooks | fixed)
        try:
            return kind({key: value for key, value in properties.items() if value is not None})
        except (KafkaException, TypeError, ValueError, AttributeError) as error:
            detail = self.describe(error)
            advice = ". Check the file, and ssl.key.password" if "ssl.key.location failed" in detail else ""
            raise ConfigError(f"kafka: {detail}{advice}") from None

    def number(self, key: str, default: int) -> int:
        """A property that the worker needs too. Raises ConfigError, where the client would read `30s` as 30."""
        text = self.config.kafka.get(key, str(default))
        if not re.fullmatch(r"[0-9]{1,10}", text):
            raise ConfigError(f"kafka: {key} is {quoted(text)}, and must be a whole number")
        return int(text)

    def describe(self, error: Exception | KafkaError) -> str:
        """A client's error in words, without secrets."""
        cause = error.args[0] if isinstance(error, KafkaException) else error
        if not isinstance(cause, KafkaError):
            return self.redact(str(cause))
        # The client can end with a broker's message that is empty.
        text = cause.str() + (KafkaError(cause.code()).str() if cause.str().endswith(": ") else "")
        return self.redact(text) + (_KEYLESS if cause.code() == KafkaError.INVALID_RECORD else "")

    def unavailable(self) -> Unavailable:
        hang_up = self.last_hang_up and f"{self.last_hang_up}. Is security.protocol the listener's?"
        cause = self.describe(self.last_error) if self.last_error else hang_up
        return Unavailable(f"can't reach Kafka at {quoted(self.address, 300)}" + (cause and f": {cause}"))

    def _on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            return
        self.last_error = error
        if self.warns and self._warning.is_due(time.monotonic()):
            log.warning("trouble with Kafka at %s, retrying: %s", self.address, self.describe(error))


class _ClientLog(logging.Logger):
    """librdkafka's own lines. Failed connections come as errors too, and unused properties are expected."""

    def __init__(self, clients: Clients) -> None:
        super().__init__("librdkafka")
        self._clients = clients

    def handle(self, record: logging.LogRecord) -> None:
        text = self._clients.redact(record.getMessage())
        if text.startswith("FAIL") and "Disconnected" in text:
            self._clients.last_hang_up = text[text.index("Disconnected") :]
        routine = record.levelno < logging.WARNING or text.startswith(
            ("FAIL", "CONFWARN", "GETPID", "ERROR", "TERMINATE")
        )
        # The worker writes such a transaction again, and says so itself if it has to give it up.
        routine |= not self._clients.warns or (text.startswith("TXNERR") and "ILLEGAL_GENERATION" in text)
        asked_for = "debug" in self._clients.config.kafka
        log.log(logging.INFO if asked_for else logging.DEBUG if routine else logging.WARNING, "%s", text)
