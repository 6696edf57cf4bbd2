"""What the benchmarks on Kafka share: a broker, records to feed it, and watching a consumer from outside. Linux."""

import contextlib
import gc
import itertools
import os
import platform
import re
import statistics
import sys
import tempfile
import time
import uuid
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import psutil
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from streamlearn.kafka.sender import PRODUCER_DEFAULTS, Sender
from streamlearn.kafka.topics import topic_names
from tests.support.broker import Broker
from tests.support.broker_runtimes import KAFKA_VERSION
from tests.support.deployment import Deployment

# The optimising compiler, as in production, with a collector that runs no threads in the background.
JVM = ("-XX:+UseParallelGC", "-Xms1g", "-Xmx1g")
# A deleted topic then leaves before the system spends time on writing it out.
BROKER_PROPERTIES = {"log.segment.delete.delay.ms": 500}

DATA_DIR = Path(os.environ.get("STREAMLEARN_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
STEADY_RECORDS_PER_S = 10_000
_SEND_EVERY_S = 0.002
_LOOK_EVERY_S = 0.025
_SETTLE_S = 0.5
# Long enough for a worker to compile.
_STALLED_AFTER_S = 180


def note(text):
    """Progress goes to standard error, so that standard output is the Markdown alone."""
    print(text, file=sys.stderr, flush=True)


def hardware():
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB; Python {platform.python_version()}, "
        f"Numba {version('numba')}, confluent-kafka {version('confluent-kafka')}."
    )


def print_table(caption, header, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    print("", caption, "", lines[0], "|---" * len(header) + "|", *lines[1:], sep="\n", flush=True)


def spread(values, form):
    """The median, and the range if there are several."""
    middle = format(statistics.median(values), form)
    return f"{middle} ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else middle


def interleaved(names, rounds):
    """Every other round runs backwards, so that a drifting machine favours nobody."""
    return [name for number in range(rounds) for name in (names[::-1] if number % 2 else names)]


def ratios(ours, theirs):
    """Round by round."""
    return [one / other for one, other in zip(ours, theirs, strict=True)]


class Bench(NamedTuple):
    """A running broker and a scratch folder."""

    address: str
    folder: Path
    description: str

    @contextlib.contextmanager
    def deployment(self, **sections):
        """A deployment with a new name. Its workers and the topics named after it are removed afterwards."""
        # Earlier deployments' clients keep their threads until they are collected.
        gc.collect()
        with Deployment(self.address, self.folder, name=f"bench-{uuid.uuid4().hex[:10]}", **sections) as deployment:
            deployment.create_topics()
            try:
                yield deployment
            finally:
                for worker in deployment.workers:
                    worker.stop()
                own = [topic for topic in topic_names(deployment.config) if topic.startswith(deployment.name)]
                admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0})
                for deletion in admin.delete_topics(own).values():
                    deletion.result(60)


def add_broker_option(parser):
    parser.add_argument("--broker", metavar="HOST:PORT", help="use a running broker instead of starting one")


def add_before_option(parser):
    parser.add_argument("--before", metavar="PYTHON", help="also run the streamlearn that this interpreter has")


def command_of(python=sys.executable):
    """`-P` keeps the working directory's streamlearn from standing in for the interpreter's own."""
    return (os.path.abspath(python), "-P", "-m", "streamlearn")


@contextlib.contextmanager
def open_bench(address=None):
    """Starts a broker, unless given the address of one."""
    with tempfile.TemporaryDirectory() as folder:
        if address:
            yield Bench(address, Path(folder), "A broker that was already running.")
            return
        note("Starting Kafka")
        with Broker(Path(folder, "broker"), jvm=JVM, properties=BROKER_PROPERTIES) as broker:
            yield Bench(broker.address, Path(folder), f"One Apache Kafka {KAFKA_VERSION} broker on the same cores.")


def fill(deployment, keys, values, count):
    """Puts `count` records in the events topic, going through them again as often as that takes."""
    with Sender(deployment.config) as sender:
        for start in range(0, count, len(values)):
            sender.send(deployment.topics.events, keys[: count - start], values[: count - start])


def send_steadily(deployment, values, count):
    """Sends events at the steady rate, keyed by their number. Returns when each was handed to the client."""
    tuning = PRODUCER_DEFAULTS | {"enable.idempotence": True, "linger.ms": 1}
    producer = Producer({"bootstrap.servers": deployment.address, **tuning})
    topic, values, sent_s = deployment.topics.events, itertools.cycle(values), [time.monotonic()]
    # A new producer's first record waits for a connection and an id, and the rest would queue behind it.
    producer.produce(topic, next(values), b"0")
    producer.flush(60)
    started_s = time.monotonic()
    while len(sent_s) < count:
        time.sleep(_SEND_EVERY_S)
        now_s = time.monotonic()
        for number in range(len(sent_s), min(count, int((now_s - started_s) * STEADY_RECORDS_PER_S))):
            producer.produce(topic, next(values), b"%d" % number)
            sent_s.append(now_s)
        producer.poll(0)
    if producer.flush(60):
        raise TimeoutError("the broker didn't take the events")
    return sent_s


def cpu_s(server):
    """User and system time of all the process's threads."""
    times = psutil.Process(server.process.pid).cpu_times()
    return times.user + times.system


class Commit(NamedTuple):
    seen_s: float
    records: int
    cpu_s: float


class Throughput(NamedTuple):
    records_per_s: float
    cpu_us: float
    peak_mib: float
    window_s: float


class Watch(contextlib.AbstractContextManager):
    """Follows a process by its group's committed offsets, which asks nothing of the process itself."""

    def __init__(self, deployment, server, look_every_s=_LOOK_EVERY_S):
        self._server, self._look_every_s = server, look_every_s
        # A committed reader would be made to wait while a transaction holds offsets.
        properties = {"group.id": deployment.name, "isolation.level": "read_uncommitted", "enable.auto.commit": False}
        self._consumer = Consumer({"bootstrap.servers": deployment.address, **properties})
        topic = deployment.topics.events
        numbers = self._consumer.list_topics(topic, timeout=60).topics[topic].partitions
        self._places = [TopicPartition(topic, number) for number in numbers]

    def __exit__(self, *_):
        self._consumer.close()

    def wait_for(self, records):
        return next(commit for commit in self._commits() if commit.records >= records)

    def throughput(self, seconds, backlog):
        """From a commit soon after the first to one `seconds` later, or to the last before the backlog ends."""
        window, first_s = [], None
        for commit in self._commits():
            first_s = first_s or commit.seen_s
            if commit.records >= backlog:
                break
            if commit.seen_s - first_s >= _SETTLE_S:
                window.append(commit)
                if commit.seen_s - window[0].seen_s >= seconds:
                    break
        if len(window) < 2:
            sys.exit(f"{backlog:,} records were gone before they could be timed: raise --records")
        window_s, records, used_s = (last - first for first, last in zip(window[0], window[-1], strict=True))
        peak_kib = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self._server.process.pid}/status").read_text())[1]
        return Throughput(records / window_s, 1e6 * used_s / records, int(peak_kib) / 1024, window_s)

    def _commits(self):
        records, moved_s = 0, time.monotonic()
        while self._server.running and time.monotonic() - moved_s < _STALLED_AFTER_S:
            total = 0
            # A new broker has no group coordinator at first.
            with contextlib.suppress(KafkaException):
                total = sum(max(0, place.offset) for place in self._consumer.committed(self._places, timeout=60))
            if total > records:
                records, moved_s = total, time.monotonic()
                yield Commit(moved_s, records, cpu_s(self._server))
            time.sleep(self._look_every_s)
        raise RuntimeError(
            f"the process stopped committing after {records:,} records:\n{self._server.output()[-4000:]}"
        )
