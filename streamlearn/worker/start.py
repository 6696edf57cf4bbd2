"""What precedes the loop: checking the settings, reaching Kafka, and compiling."""

import gc
import logging
import threading
import time

from streamlearn.kafka.clients import Unavailable, retrying
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.group import Forgotten
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.kafka.sharding import Sharding, pairing_problem, split_warning
from streamlearn.kafka.topics import Layout, prepare_topics
from streamlearn.observe.health import Health
from streamlearn.observe.metrics import Metrics
from streamlearn.shard.shard import Shard
from streamlearn.worker.joining import current_sharding, wait_for_predecessors
from streamlearn.worker.loop import Worker
from streamlearn.worker.warm_up import OBJECTS_BETWEEN_COLLECTIONS, warm_up

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 20.0
_WARN_EVERY_S = 10.0


def run_worker(cluster: Cluster, metrics: Metrics, health: Health, stop: threading.Event, hurry: bool = False) -> None:
    """Blocks until `stop` is set. `hurry` is that of `warm_up`. Raises ConfigError, BrokerError or StateError."""
    config = cluster.config
    Shard(config.shard_settings)
    RecordFormats(config)
    try:
        cluster.connect(CONNECT_TIMEOUT_S, lambda: not stop.is_set())
        layout, sharding = retrying(lambda: _prepare(cluster), CONNECT_TIMEOUT_S, lambda: not stop.is_set())
        starts_at_end = retrying(lambda: _starts_at_end(cluster), CONNECT_TIMEOUT_S, lambda: not stop.is_set())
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
            wait_for_predecessors(cluster, sharding, health, stop)
            if not stop.is_set():
                Worker(cluster, layout, sharding, metrics, health, starts_at_end).run(stop)
        except Forgotten as error:
            health.ready = False
            log.warning("joining group %s afresh: %s", config.name, error)
        while not stop.is_set():
            health.beat()
            try:
                layout, sharding = retrying(lambda: _prepare(cluster), _WARN_EVERY_S, lambda: not stop.is_set())
                break
            except Unavailable as error:
                log.warning("waiting to join group %s: %s", config.name, error)
                cluster.reconnect()
    log.info("stopped")


def _prepare(cluster: Cluster) -> tuple[Layout, Sharding]:
    config, layout = cluster.config, prepare_topics(cluster)
    sharding = current_sharding(cluster, layout)
    for warning in filter(None, (split_warning(config, layout.topics), pairing_problem(config, layout.topics))):
        log.warning("%s", warning)
    return layout, sharding


def _starts_at_end(cluster: Cluster) -> bool:
    """Only on a deployment's first start: a partition or a topic added later would lose its first records."""
    config = cluster.config
    wants_end = config.kafka.get("auto.offset.reset", "").lower() == "latest"
    return wants_end and cluster.span(config.topics.state, 0).end == 0
