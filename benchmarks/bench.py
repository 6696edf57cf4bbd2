"""What the benchmarks on Kafka share: a broker, feeding it, and watching a consumer from outside."""

import contextlib
import gc
import itertools
import os
import re
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import NamedTuple

import psutil
from confluent_kafka import OFFSET_END, Consumer, KafkaException, Producer, TopicPartition

from benchmarks.measuring import note
from streamlearn.kafka.sender import PRODUCER_DEFAULTS, Sender
from tests.support.broker import Broker
from tests.support.deployment import Deployment

# The optimising compiler, as in production, with a collector that runs no threads in the background.
JVM = ("-XX:+UseParallelGC", "-Xms1g", "-Xmx1g")
# A deleted topic then leaves before the system spends time on writing it out.
BROKER_PROPERTIES = {"log.segment.delete.delay.ms": 500}
AUTO = {"task": "binary"}
STEADY_RECORDS_PER_S = 10_000
SEND_EVERY_S = 0.002
SETTLE_S = 0.5
# Long enough for a worker to compile.
STALLED_AFTER_S = 600


class Bench(NamedTuple):
    """A running broker and a scratch folder."""

    address: str
    folder: Path

    @contextlib.contextmanager
    def deployment(self, **sections):
        """A deployment with a new name. Its workers and the topics named after it are removed afterwards."""
        # Earlier deployments' clients keep their threads until they are collected.
        gc.collect()
        name = f"bench-{uuid.uuid4().hex[:10]}"
        with Deployment(self.address, self.folder, name=name, **{"model": AUTO} | sections) as deployment:
            yield deployment.create_topics()
        topics = [topic for topic in deployment.admin.list_topics(timeout=60).topics if topic.startswith(name)]
        for deletion in deployment.admin.delete_topics(topics).values():
            deletion.result(60)

    @contextlib.contextmanager
    def backlog(self, values, count, **sections):
        """A deployment whose events topic holds `count` records, going through `values` as often as that takes."""
        note(f"Producing {count:,} records")
        keys = [b"%d" % number for number in range(len(values))]
        with self.deployment(**sections) as source:
            with Sender(source.config) as sender:
                for start in range(0, count, len(values)):
                    sender.send(source.topics.events, keys[: count - start], values[: count - start])
            yield source


@contextlib.contextmanager
def open_bench(properties=None):
    """Starts a broker. One that STREAMLEARN_TEST_BROKER names is used instead, unless `properties` are needed."""
    with tempfile.TemporaryDirectory() as folder:
        if not properties and (address := os.environ.get("STREAMLEARN_TEST_BROKER")):
            yield Bench(address, Path(folder))
            return
        note("Starting Kafka")
        with Broker(Path(folder, "broker"), jvm=JVM, properties=BROKER_PROPERTIES | (properties or {})) as broker:
            yield Bench(broker.address, Path(folder))


def send_steadily(address, topic, values, count, per_s=STEADY_RECORDS_PER_S):
    """Sends events at a steady rate, keyed by their number. Returns when each was handed to the client."""
    tuning = PRODUCER_DEFAULTS | {"enable.idempotence": True, "linger.ms": 1}
    producer = Producer({"bootstrap.servers": address, **tuning})
    values, sent_s = itertools.cycle(values), [time.monotonic()]
    # A new producer's first record waits for a connection and an id, and the rest would queue behind it.
    producer.produce(topic, next(values), b"0")
    producer.flush(60)
    started_s = time.monotonic()
    while len(sent_s) < count:
        time.sleep(SEND_EVERY_S)
        now_s = time.monotonic()
        for number in range(len(sent_s), min(count, int((now_s - started_s) * per_s))):
            producer.produce(topic, next(values), b"%d" % number)
            sent_s.append(now_s)
        producer.poll(0)
    if producer.flush(60):
        raise TimeoutError("the broker didn't take the events")
    return sent_s


def predictions_reader(deployment, offset=OFFSET_END, properties=None):
    """A consumer of the first partition of the predictions, for a `with` statement. It reads what is committed."""
    prompt = {"group.id": "reader", "enable.auto.commit": False, "fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
    consumer = Consumer({"bootstrap.servers": deployment.address, **prompt, **(properties or {})})
    consumer.assign([TopicPartition(deployment.topics.predictions, 0, offset)])
    return contextlib.closing(consumer)


def cpu_s(server):
    """User and system time of all the process's threads."""
    times = psutil.Process(server.process.pid).cpu_times()
    return times.user + times.system


def peak_mib(server):
    """The most resident memory that the process has had, or None once it has ended."""
    with contextlib.suppress(OSError):
        if peak_kib := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text()):
            return int(peak_kib[1]) / 1024
    return None


class Commit(NamedTuple):
    seen_s: float
    records: int
    cpu_s: float


class Watch(contextlib.AbstractContextManager):
    """Follows a process by its group's committed offsets, which asks nothing of the process itself."""

    def __init__(self, deployment, server):
        self._server = server
        # A committed reader would be made to wait while a transaction holds offsets.
        properties = {"group.id": deployment.name, "isolation.level": "read_uncommitted", "enable.auto.commit": False}
        self._consumer = Consumer({"bootstrap.servers": deployment.address, **properties})
        topic = deployment.topics.events
        numbers = self._consumer.list_topics(topic, timeout=60).topics[topic].partitions
        self._places = [TopicPartition(topic, number) for number in numbers]
        # A look costs more with more partitions, and takes that from the same cores.
        self._look_every_s = 0.025 if len(numbers) == 1 else 0.1

    def __exit__(self, *_):
        self._consumer.close()

    def wait_for(self, records):
        return next(commit for commit in self._commits() if commit.records >= records)

    def throughput(self, backlog, seconds):
        """From a commit soon after the first to one `seconds` later, or to the last before the backlog ends."""
        settled_s = self.wait_for(1).seen_s + SETTLE_S
        timed = []
        for commit in self._commits():
            if commit.records >= backlog:
                break
            if commit.seen_s >= settled_s:
                timed.append(commit)
                if commit.seen_s - timed[0].seen_s >= seconds:
                    break
        if len(timed) < 2:
            sys.exit(f"{backlog:,} records were gone before they could be timed: raise --records")
        first, last = timed[0], timed[-1]
        records = last.records - first.records
        return {
            "records_per_s": records / (last.seen_s - first.seen_s),
            "cpu_us": 1e6 * (last.cpu_s - first.cpu_s) / records,
            "peak_mib": peak_mib(self._server),
        }

    def _commits(self):
        records, moved_s = 0, time.monotonic()
        while self._server.running and time.monotonic() - moved_s < STALLED_AFTER_S:
            total = 0
            # A new broker has no group coordinator at first.
            with contextlib.suppress(KafkaException):
                total = sum(max(0, place.offset) for place in self._consumer.committed(self._places, timeout=60))
            if total > records:
                records, moved_s = total, time.monotonic()
                yield Commit(moved_s, records, cpu_s(self._server))
            time.sleep(self._look_every_s)
        raise RuntimeError(f"the process stopped after {records:,} records:\n{self._server.output()[-4000:]}")
