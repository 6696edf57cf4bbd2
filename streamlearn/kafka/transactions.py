"""The transactional producer: what is written between two commits appears together or not at all."""

import contextlib
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from itertools import repeat
from operator import length_hint, methodcaller
from typing import Any, Self, TypeVar

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from streamlearn.errors import BrokerError
from streamlearn.kafka.clients import SOCKET_TIMEOUT_MS, TRANSIENT, UNAUTHORIZED, Unavailable, is_passing
from streamlearn.kafka.cluster import REQUEST_TIMEOUT_S, Cluster, Partition
from streamlearn.kafka.failover import FailoverWatch
from streamlearn.kafka.group_metadata import GroupMetadata, Writer, member_digest, signed
from streamlearn.kafka.reader import Committed
from streamlearn.kafka.sender import FLUSH_S, PRODUCER_DEFAULTS
from streamlearn.kafka.topics import DEFAULT_MESSAGE_BYTES

T = TypeVar("T")

# It outlasts a broker's death, which KRaft takes 9 s to notice, or 13 s if the controller died with it. A killed
# worker's transaction holds readers up until a successor fences it, and at most for this long and the broker's sweep.
_TRANSACTION_TIMEOUT_MS = 20_000
# The client refuses a transaction time-out below any of these.
_LESSER_TIMEOUTS = ("socket.timeout.ms", "message.timeout.ms", "delivery.timeout.ms")
# No call waits longer than this, whatever that time-out, so that liveness and a stop don't depend on it.
_MAX_WAIT_S = 25.0
# The client's own time-out for a call is this much later than the one that counts.
_OVERRUN_S = 2.0
_LOOK_EVERY_S = 0.25
# A client that can't get ready may be stuck, and a new one costs little.
_REPLACE_UNPREPARED_AFTER_S = 10.0
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)
_NO_MEMBER = (KafkaError.ILLEGAL_GENERATION, KafkaError.UNKNOWN_MEMBER_ID, KafkaError.GROUP_ID_NOT_FOUND)
# Trying again can't mend these.
_PERMANENT = frozenset(
    {
        *UNAUTHORIZED,
        KafkaError.MSG_SIZE_TOO_LARGE,
        KafkaError.RECORD_LIST_TOO_LARGE,
        KafkaError.INVALID_RECORD,
        KafkaError.INVALID_TIMESTAMP,
        KafkaError.FENCED_INSTANCE_ID,
    }
)


class Aborted(Exception):
    """The transaction failed, or its fate is unknown. Only the state topic can say what now holds."""


class Interrupted(Aborted):
    """A broker's failure ended the transaction, which says nothing of the worker's place in the group."""


class StaleGeneration(Aborted):
    """The group refused the offsets, so the transaction has certainly not been committed."""


class Receipt:
    """Where a record landed. Known after `flush`."""

    offset = -1

    def __call__(self, error: KafkaError | None, message: Message) -> None:
        if not error:
            self.offset = message.offset() or 0


class TransactionalProducer:
    """Kafka's transactional calls, in the order `prepare`, `begin`, `write`, and `commit` or `abort`.

    The caller knows whether a transaction is open. `begin`, `write`, `flush` and `commit` raise Aborted, after
    which comes `abort` and then `prepare`, or BrokerError for what no retry can mend. For one thread at a time.

    A client can stay stuck after the brokers have recovered. So no wait is without a limit, and one that has run
    into a limit, or has failed twice in a row, is replaced.

    No call that has timed out is made again on the same client, although librdkafka invites that. It can then take the
    late result of one step for that of the next, and report a success that never was. So a call that may be slow gets
    a thread and the whole of its time, and the caller watches it.
    """

    _preparing: Future[object] | None
    _is_suspect: bool

    def __init__(self, cluster: Cluster, message_bytes: int = DEFAULT_MESSAGE_BYTES, role: str | None = None) -> None:
        """Of the producers that have the same `role`, the latest to prepare fences the others."""
        self._cluster, self.role = cluster, role or str(uuid.uuid4())
        self._id = f"{cluster.config.name}-{self.role}"
        least_ms = max(_TRANSACTION_TIMEOUT_MS, *(cluster.clients.number(key, 0) for key in _LESSER_TIMEOUTS))
        timeout_ms = cluster.clients.number("transaction.timeout.ms", least_ms)
        self._defaults = PRODUCER_DEFAULTS | {
            "transaction.timeout.ms": timeout_ms,
            "socket.timeout.ms": max(min(SOCKET_TIMEOUT_MS, timeout_ms - 100), 10),
            "batch.size": message_bytes * 9 // 10,
            "queue.buffering.max.messages": 500_000,
            "queue.buffering.max.kbytes": 65_536,
            "retry.backoff.ms": 20,
        }
        self._timeout_s = min(timeout_ms / 1000, _MAX_WAIT_S)
        # The open transaction's calls that wrote something.
        self._writes: list[Callable[[], None]] = []
        self._start_producer()

    def prepare(self, timeout_s: float = 1.0) -> bool:
        """Try to get ready to write, which also ends what this process left open. Raises BrokerError."""
        call = methodcaller("init_transactions", max(timeout_s, _REPLACE_UNPREPARED_AFTER_S))
        self._preparing = self._preparing or _in_background(call, self._producer)
        is_prepared = False
        try:
            self._preparing.result(timeout_s)
            is_prepared = True
        except TimeoutError:
            pass
        except KafkaException as error:
            cause = error.args[0]
            if not (is_passing(cause) or cause.code() in _FENCED):
                raise self._cluster.failure(cause, f"starting transactions with id {self._id}") from None
            self._replace_producer()
        try:
            self._producer.poll(0)
        except KafkaException:
            self._replace_producer()
            return False
        return is_prepared

    def prepared(self, timeout_s: float) -> Self:
        """For a caller that doesn't try again. Raises Unavailable too."""
        if not self.prepare(timeout_s):
            raise Unavailable(
                f"no transaction coordinator answered in {timeout_s:.0f} s. With fewer than three brokers, "
                "lower their transaction.state.log.replication.factor and transaction.state.log.min.isr"
            )
        return self

    def begin(self) -> None:
        self._writes = []
        self._attempt(lambda: self._producer.begin_transaction())

    def write_all(self, topic: str, keys: list[bytes | None], values: list[bytes]) -> None:
        self._writes.append(lambda: self._write_all(topic, keys, values))
        self._writes[-1]()

    def write(self, topic: str, key: bytes | None, value: bytes, **options: Any) -> None:
        """`options` are `partition`, `headers`, and `on_delivery` for a Receipt."""
        self._writes.append(lambda: self._write(topic, key, value, **options))
        self._writes[-1]()

    def write_again(self) -> None:
        """After StaleGeneration: abort the transaction, and open another with the same records."""
        self.abort()
        self._attempt(lambda: self._producer.begin_transaction())
        for write in self._writes:
            write()

    def _write_all(self, topic: str, keys: list[bytes | None], values: list[bytes]) -> None:
        unsent_values, unsent_keys = iter(values), iter(keys)
        while True:
            try:
                deque(map(self._producer.produce, repeat(topic), unsent_values, unsent_keys), maxlen=0)
                return
            except (BufferError, KafkaException):
                refused = len(values) - length_hint(unsent_values) - 1
                self._write(topic, keys[refused], values[refused])

    def _write(self, topic: str, key: bytes | None, value: bytes, **options: Any) -> None:
        def produce() -> None:
            self._producer.produce(topic, value, key, **options)

        try:
            self._attempt(produce)
        except BufferError:
            self.flush()
            self._attempt(produce)

    def flush(self) -> None:
        moved_s, before = time.monotonic(), 0
        deadline_s = moved_s + self._timeout_s
        while left := self._attempt(lambda: self._producer.flush(FLUSH_S)):
            if left != before:
                moved_s, before = time.monotonic(), left
            self._require_hope("take the records", moved_s, deadline_s)

    def commit(self, offsets: dict[Partition, Committed], group_metadata: object) -> float:
        """Blocks for about the transaction's time-out at most, and gives the seconds that it took.

        The offsets are what fences a worker that has lost its partitions, so there must be some.
        """
        assert offsets
        writer = Writer(self.role, member_digest(GroupMetadata.decode(group_metadata).member))
        marks = {mark: signed(mark, writer) for mark in {at.metadata for at in offsets.values()}}
        places = [TopicPartition(*partition, at.offset, marks[at.metadata]) for partition, at in offsets.items()]
        started_s = time.monotonic()
        deadline_s = started_s + self._timeout_s
        self._repeat(deadline_s, lambda: self._send_offsets(places, group_metadata, deadline_s))
        self._finish(deadline_s)
        self._failover.was_well_at(started_s)
        return time.monotonic() - started_s

    def is_fenced_by_group(self, partition: Partition) -> bool:
        """Whether the broker refuses offsets from a member that the group doesn't have. Commits nothing.

        Call it outside a transaction. It blocks as `commit` does, and raises Aborted if there is no answer.
        """
        stranger = GroupMetadata(self._cluster.config.name, "stranger", 2**31 - 1).encode()
        self.begin()
        try:
            self._send_offsets([TopicPartition(*partition, 0)], stranger, time.monotonic() + self._timeout_s)
        except KafkaException as error:
            if error.args[0].code() not in _NO_MEMBER:
                raise self._failure(error) from None
            return True
        finally:
            self.abort()
        return False

    def commit_alone(self) -> None:
        """Commit without offsets, for a producer that its `role` fences."""
        self._finish(time.monotonic() + self._timeout_s)

    def abort(self) -> None:
        """Blocks for a few seconds at most, and raises nothing."""
        if not self._is_suspect:
            self._is_suspect = True
            with contextlib.suppress(KafkaException):
                return self._producer.abort_transaction(REQUEST_TIMEOUT_S)
        return self._replace_producer()

    def _finish(self, deadline_s: float) -> None:
        self._repeat(deadline_s, lambda: self._watch("commit", deadline_s, "commit_transaction"))
        self._is_suspect, self._writes = False, []

    def _send_offsets(self, places: list[TopicPartition], group_metadata: object, deadline_s: float) -> None:
        """librdkafka ignores this call's time-out while the group's coordinator is away.

        One that is left behind commits nothing, since its producer is replaced and thereby fenced. It ends when some
        connection of that producer closes, which a broker does after ten idle minutes.
        """
        self._watch("take the offsets", deadline_s, "send_offsets_to_transaction", places, group_metadata)

    def _watch(self, doing: str, deadline_s: float, method: str, *arguments: object) -> None:
        """Call the client, and wait for as long as there is hope. Raises KafkaException or Aborted."""
        started_s = time.monotonic()
        call = methodcaller(method, *arguments, max(0, deadline_s - started_s) + _OVERRUN_S)
        outcome = _in_background(call, self._producer)
        while not wait([outcome], _LOOK_EVERY_S).done:
            self._require_hope(doing, started_s, deadline_s)
        outcome.result()

    def _replace_producer(self) -> None:
        """A producer with the same id fences this one, and has the broker finish its transaction."""
        self._producer.purge()
        with contextlib.suppress(KafkaException):
            self._producer.poll(0)
        self._start_producer()

    def _start_producer(self) -> None:
        self._producer = self._cluster.clients.make(Producer, self._defaults, {"transactional.id": self._id})
        self._failover = FailoverWatch(self._cluster)
        self._preparing, self._is_suspect = None, False

    def _require_hope(self, doing: str, waiting_since_s: float, deadline_s: float) -> None:
        """Raises Aborted, after which the producer is replaced."""
        if self._failover.has_missed_it(waiting_since_s):
            self._is_suspect = True
            raise Interrupted(f"a broker is gone, and the client hasn't got its successor to {doing}")
        if time.monotonic() >= deadline_s:
            self._is_suspect = True
            raise Aborted(f"Kafka at {self._cluster.clients.address} didn't {doing} in time")

    def _repeat(self, deadline_s: float, call: Callable[[], object]) -> None:
        started_s = time.monotonic()
        while True:
            try:
                call()
                return
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise self._failure(error) from None
            self._require_hope("commit", started_s, deadline_s)
            time.sleep(0.02)

    def _attempt(self, call: Callable[[], T]) -> T:
        """`call` is no bound method, by which a traceback would keep a replaced producer and its threads alive."""
        try:
            return call()
        except KafkaException as error:
            raise self._failure(error) from None

    def _failure(self, error: KafkaException) -> Exception:
        if error.args[0].code() == KafkaError._STATE:
            # Writing to a failed transaction says only that. Beginning another says why it failed.
            try:
                self._producer.begin_transaction()
            except KafkaException as cause:
                error = cause
        detail = self._cluster.clients.describe(error)
        if error.args[0].code() in _PERMANENT:
            return BrokerError(f"Kafka refuses the transaction: {detail}")
        if error.args[0].code() == KafkaError.ILLEGAL_GENERATION:
            return StaleGeneration(detail)
        return Interrupted(detail) if error.args[0].code() in TRANSIENT else Aborted(detail)


def _in_background(call: Callable[[Producer], object], producer: Producer) -> Future[object]:
    outcome = Future[object]()

    def run() -> None:
        try:
            outcome.set_result(call(producer))
        except Exception as error:
            # The traceback would keep a replaced producer alive.
            outcome.set_exception(error.with_traceback(None))

    # An executor's thread would keep the process from ending.
    threading.Thread(target=run, name="transaction", daemon=True).start()
    return outcome
