"""What precedes the loop: checking the settings, reaching Kafka, and compiling."""

import gc
import logging
import threading
import time

from streamlearn.kafka.clients import Unavailable
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.group import Forgotten, Group
from streamlearn.kafka.monitor import TopicMonitor
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.kafka.topics import Layout, prepare_topics
from streamlearn.kafka.transactions import TransactionalProducer
from streamlearn.observe.health import Health
from streamlearn.observe.metrics import Metrics
from streamlearn.shard.shard import Shard
from streamlearn.worker.loop import Worker
from streamlearn.worker.restore import Restorer
from streamlearn.worker.warm_up import OBJECTS_BETWEEN_COLLECTIONS, warm_up

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 20.0


def run_worker(cluster: Cluster, metrics: Metrics, health: Health, stop: threading.Event, hurry: bool = False) -> None:
    """Blocks until `stop` is set. `hurry` is that of `warm_up`. Raises ConfigError, BrokerError or StateError."""
    config = cluster.config
    Shard(config.shard_settings)
    RecordFormats(config)
    try:
        layout, starts_at_end = _reach(cluster, stop)
    except Unavailable:
        if stop.is_set():
            return
        raise
    # Before joining the group, where a partition would wait for it.
    started_s = time.monotonic()
    warm_up(config.shard_settings, stop, hurry=hurry)
    if stop.is_set():
        return
    log.info(
        "compiled in %.1f s; joining group %s at %s", time.monotonic() - started_s, config.name, cluster.clients.address
    )
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    while not stop.is_set():
        try:
            new_worker(cluster, layout, metrics, health, starts_at_end).run(stop)
        except Forgotten as error:
            health.ready = False
            log.warning("joining group %s afresh: %s", config.name, error)
    log.info("stopped")


def new_worker(cluster: Cluster, layout: Layout, metrics: Metrics, health: Health, starts_at_end: bool) -> Worker:
    """A worker with Kafka clients of its own. With `starts_at_end`, a new shard skips its inputs' backlog."""
    producer = TransactionalProducer(cluster, layout.message_bytes)
    restorer, monitor = Restorer(cluster, layout, starts_at_end), TopicMonitor(cluster, layout)
    return Worker(cluster.config, layout, Group(cluster), producer, restorer, monitor, metrics, health)


def _reach(cluster: Cluster, stop: threading.Event) -> tuple[Layout, bool]:
    """The topics, and whether to read them from their ends."""
    config, deadline_s = cluster.config, time.monotonic() + CONNECT_TIMEOUT_S
    cluster.connect(CONNECT_TIMEOUT_S, lambda: not stop.is_set())
    while True:
        try:
            layout = prepare_topics(cluster)
            # Only on a deployment's first start: a partition or a topic added later would lose its first records.
            wants_end = config.kafka.get("auto.offset.reset", "").lower() == "latest"
            return layout, wants_end and cluster.span(config.topics.state, 0).end == 0
        except Unavailable:
            if time.monotonic() > deadline_s or stop.wait(0.5):
                raise
