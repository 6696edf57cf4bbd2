"""A deployment on a real broker: its configuration, workers as real processes, and its topics."""

import json
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
import uuid
from pathlib import Path

import yaml
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from prometheus_client.parser import text_string_to_metric_families

from streamlearn.config.load import load_config
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.topics import prepare_topics
from tests.support.servers import Server, free_port, wait_until

STREAMLEARN = (sys.executable, "-m", "streamlearn")
RECONNECTING = {
    "metadata.recovery.strategy": "none",
    "reconnect.backoff.max.ms": 500,
    "socket.timeout.ms": 10_000,
    "topic.metadata.refresh.interval.ms": 1000,
    "metadata.max.age.ms": 900_000,
    "log_level": 0,
}
PAPER_MODEL = {"task": "binary", "learner": "dualsgd"}


def streamlearn(*arguments, **options):
    """Runs a command to its end."""
    command = [*STREAMLEARN, *arguments]
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        with Server(command, stderr.name, stdout.name, **options) as server:
            status = server.process.wait(300)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())


class Observed:
    """The probes and metrics at `url`, for a class that has `wait_until`."""

    def get(self, path):
        """The status and the body, or (None, "") while nothing listens."""
        try:
            with urllib.request.urlopen(self.url + path, timeout=20) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def samples(self, prefix=""):
        """Parsing is slow, and waits do it over and over."""
        text = "\n".join(line for line in self.get("/metrics")[1].splitlines() if line.startswith(prefix))
        return [s for family in text_string_to_metric_families(text) for s in family.samples]

    def series(self, name, **labels):
        """The values of the matching series. `name` is without `streamlearn_`."""
        matching = (s for s in self.samples(f"streamlearn_{name}") if s.name == f"streamlearn_{name}")
        return [s.value for s in matching if labels.items() <= s.labels.items()]

    def metric(self, name, **labels):
        return sum(self.series(name, **labels))

    def wait_ready(self):
        self.wait_until(lambda: self.get("/readyz")[0] == 200, "it being ready", timeout_s=180)
        return self

    def wait_for(self, name, at_least, **labels):
        self.wait_until(lambda: self.metric(name, **labels) >= at_least, f"{name} reaching {at_least}", timeout_s=180)
        return self


class Process(Observed, Server):
    """A long-running command, with a port of its own."""

    def __init__(self, command, config_path, port, **options):
        self.config_path, self.url = config_path, f"http://127.0.0.1:{port}"
        super().__init__([*command, "--config", config_path], config_path.with_suffix(".log"), **options)

    def wait_exit(self):
        return self.process.wait(180)


class Worker(Process):
    """`streamlearn run`, with a checkpoint folder of its own."""

    def __init__(self, config_path, command=STREAMLEARN, **options):
        settings = yaml.safe_load(config_path.read_text())
        self.checkpoint_dir = Path(settings["checkpoint"]["dir"])
        super().__init__([*command, "run"], config_path, settings["metrics"]["port"], **options)

    def checkpoints(self):
        return sorted(self.checkpoint_dir.glob("*.ckpt"))


class ServeClient(Observed):
    """The routes of the model at `path`."""

    def predict(self, events, verb="predict", **more):
        body = json.dumps({"instances": events, **more}).encode()
        with urllib.request.urlopen(f"{self.url}{self.path}:{verb}", body, timeout=60) as response:
            return json.load(response)["predictions"]

    def model(self):
        return json.loads(self.get(self.path)[1])

    def wait_current(self):
        """Until it holds all that was committed before this call."""
        asked_s = time.monotonic()
        self.wait_ready()
        self.wait_until(lambda: time.monotonic() - asked_s > self.model()["age_seconds"], "serve being current")
        return self


class Serve(ServeClient, Process):
    """`streamlearn serve`."""

    def __init__(self, config_path, command=STREAMLEARN, **options):
        settings = yaml.safe_load(config_path.read_text())
        self.path = f"/v1/models/{settings['name']}"
        super().__init__([*command, "serve"], config_path, settings["serve"]["port"], **options)


class Deployment:
    """Keyword arguments are sections of the configuration. As a context manager, it kills its workers."""

    def __init__(self, address, directory, **sections):
        self.name = sections.pop("name", None) or f"test-{uuid.uuid4().hex[:10]}"
        self.address, self.directory = address, Path(directory)
        kafka = {"bootstrap.servers": address, **sections.pop("kafka", {})}
        self.sections = {"name": self.name, "kafka": kafka, "model": PAPER_MODEL, **sections}
        self.workers, self._others = [], []
        self._producer = self._admin = self._observer = None
        self.config_path = self.write_config()
        self.config = load_config(self.config_path)
        self.topics = self.config.topics

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in (*self.workers, *self._others):
            process.kill()
        if self._observer is not None:
            self._observer.close()

    def write_config(self, **changes):
        """A file with an empty checkpoint folder and a free port. `changes` are merged into the sections."""
        stem = self.directory / f"{self.name}-{uuid.uuid4().hex[:6]}"
        sections = {"checkpoint": {}, "metrics": {}, **self.sections}
        sections["checkpoint"] = {"dir": str(stem), **sections["checkpoint"]}
        sections["metrics"] = {"port": free_port(), **sections["metrics"]}
        for key, value in changes.items():
            sections[key] = {**sections.get(key, {}), **value} if isinstance(value, dict) else value
        path = Path(f"{stem}.yaml")
        path.write_text(yaml.safe_dump(sections))
        return path

    def start_worker(self, command=STREAMLEARN, env=None, **changes):
        self.workers.append(Worker(self.write_config(**changes), command, env=env))
        return self.workers[-1]

    def start_serve(self, command=STREAMLEARN, env=None, serve=None, **changes):
        config_path = self.write_config(serve={"port": free_port(), **(serve or {})}, **changes)
        self._others.append(Serve(config_path, command, env=env))
        return self._others[-1]

    def command(self, name, *arguments):
        return streamlearn(name, *arguments, "--config", self.config_path)

    def create_topics(self):
        prepare_topics(Cluster(self.config))
        return self

    @property
    def admin(self):
        self._admin = self._admin or AdminClient({"bootstrap.servers": self.address, **RECONNECTING})
        return self._admin

    def committed_offsets(self):
        """The group's, by topic and partition. The admin call for this can crash the client after an outage."""
        properties = {"group.id": self.name, "isolation.level": "read_uncommitted", **RECONNECTING}
        failures = [None]

        def answer():
            if self._observer is None:
                self._observer = Consumer({"bootstrap.servers": self.address, **properties})
            try:
                topics = [self._observer.list_topics(name, timeout=5).topics[name] for name in self.topics.inputs]
                places = [TopicPartition(topic.topic, number) for topic in topics for number in topic.partitions]
                return places and self._observer.committed(places, 5)
            except KafkaException as error:
                # A client that has been through an outage doesn't always find its way back.
                self._observer.close()
                self._observer = None
                return failures.append(error)

        try:
            return {(p.topic, p.partition): max(p.offset, 0) for p in wait_until(answer, "the group's offsets")}
        except TimeoutError as error:
            raise TimeoutError(f"{error}: {failures[-1]}") from None

    def send(self, records, topic=None, **options):
        """Sends dicts as JSON keyed by their id, and (key, value) pairs as they are."""
        if self._producer is None:
            self.create_topics()
            properties = {"partitioner": "murmur2_random", "enable.idempotence": True, "message.max.bytes": 2**21}
            self._producer = Producer({"bootstrap.servers": self.address, "log_level": 0, **properties})
        failures = []
        for count, record in enumerate(records):
            key, value = (str(record.get("id")), json.dumps(record)) if isinstance(record, dict) else record
            self._producer.produce(
                topic or self.topics.events, value, key, on_delivery=lambda e, _: e and failures.append(e), **options
            )
            if count % 50_000 == 49_999:
                self._producer.flush(120)
        assert self._producer.flush(120) == 0
        assert not failures

    def read(self, topic, isolation="read_committed"):
        """Every message now in the topic."""
        properties = {"group.id": "reader", "isolation.level": isolation, "enable.partition.eof": True}
        consumer = Consumer(
            {"bootstrap.servers": self.address, "fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10, **properties}
        )
        try:
            unread = set(consumer.list_topics(topic, timeout=60).topics[topic].partitions)
            consumer.assign([TopicPartition(topic, number, -2) for number in unread])
            messages = []
            while unread:
                first = consumer.poll(60)
                assert first is not None, f"{topic} gave nothing for a minute"
                for message in (first, *consumer.consume(10_000, 0)):
                    if message.error() is None:
                        messages.append(message)
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        unread.discard(message.partition())
            return messages
        finally:
            consumer.close()

    def predictions(self, count=0):
        """The committed predictions by partition and offset, once there are `count`: markers lag a commit."""
        messages = self.read_at_least(self.topics.predictions, count)
        return sorted((json.loads(m.value()) for m in messages), key=lambda p: (p["partition"], p["offset"]))

    def dead_letters(self, count=0):
        return self.read_at_least(self.topics.dead_letters, count)

    def read_at_least(self, topic, count):
        return wait_until(lambda: len(found := self.read(topic)) >= count and [found], f"{count} records in {topic}")[0]
