"""What precedes the loop: checking the settings, reaching Kafka, and compiling."""

import gc
import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeVar

from streamlearn.kafka.clients import Unavailable, retrying
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.group import Forgotten
from streamlearn.kafka.reader import Cancelled
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.kafka.sharding import Sharding, pairing_problem
from streamlearn.kafka.stored_shards import with_stored_shards
from streamlearn.kafka.support import require_fencing
from streamlearn.kafka.topic_ids import is_real
from streamlearn.kafka.topics import Layout, prepare_topics
from streamlearn.observe.health import Health
from streamlearn.observe.metrics import Metrics
from streamlearn.shard.shard import Shard
from streamlearn.worker.checkpoints import CheckpointWriter
from streamlearn.worker.joining import OtherRelease, current_sharding, require_own_name, wait_for_other_releases
from streamlearn.worker.loop import Worker
from streamlearn.worker.origin import Origin
from streamlearn.worker.start_from import rehearse
from streamlearn.worker.warm_up import OBJECTS_BETWEEN_COLLECTIONS, warm_up, warm_up_avro

log = logging.getLogger(__name__)

T = TypeVar("T")

CONNECT_TIMEOUT_S = 20.0
_WARN_EVERY_S = 10.0


def run_worker(cluster: Cluster, metrics: Metrics, health: Health, stop: threading.Event, hurry: bool = False) -> None:
    """Blocks until `stop` is set. `hurry` is that of `warm_up`. Raises ConfigError, BrokerError or StateError."""
    config = cluster.config
    Shard(config.shard_settings)
    RecordFormats(config)
    origin, checkpoints = Origin(config), CheckpointWriter(config, metrics)

    def go_on() -> bool:
        return not stop.is_set()

    try:
        cluster.connect(CONNECT_TIMEOUT_S, go_on)
        # A worker that ends in these steps has disturbed none of those that run.
        _patiently(lambda: require_own_name(cluster, origin), stop)
        cluster = _patiently(lambda: with_stored_shards(cluster), stop)
        layout, sharding = _patiently(lambda: _prepare(cluster), stop)
        _patiently(lambda: rehearse(cluster, sharding, origin, go_on), stop)
    except (Unavailable, Cancelled):
        if stop.is_set():
            return
        raise
    # Before joining the group, where a partition would wait for it.
    started_s = time.monotonic()
    warm_up(config.shard_settings, stop, hurry=hurry)
    if "avro" in (config.records.events.format, config.records.labels.format):
        warm_up_avro(config.shard_settings, stop)
    if stop.is_set():
        return
    log.info(
        "code ready in %.1f s; joining group %s at %s",
        time.monotonic() - started_s,
        config.name,
        cluster.clients.address,
    )
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    with closing(checkpoints), suppress(Cancelled):
        while go_on():
            try:
                wait_for_other_releases(cluster, sharding, origin, health, stop)
                if go_on():
                    Worker(cluster, layout, sharding, metrics, health, origin, checkpoints).run(stop)
            except Forgotten as error:
                health.ready = False
                log.warning("joining group %s afresh: %s", config.name, error)
            except OtherRelease as error:
                health.ready = False
                metrics.partitions.clear()
                log.warning("leaving group %s: %s", config.name, error)
            layout, sharding = _patiently(lambda: _prepare(cluster), stop, health.beat)
    log.info("stopped")


def _patiently(request: Callable[[], T], stop: threading.Event, beat: Callable[[], None] = lambda: None) -> T:
    """Wait for as long as a leader or a coordinator is missing. Raises Cancelled once `stop` is set."""
    while not stop.is_set():
        beat()
        try:
            return retrying(request, _WARN_EVERY_S, lambda: not stop.is_set())
        except Unavailable as error:
            if not stop.is_set():
                log.warning("waiting for Kafka: %s", error)
    raise Cancelled


def _prepare(cluster: Cluster) -> tuple[Layout, Sharding]:
    config, layout = cluster.config, prepare_topics(cluster)
    # Topic ids came after fencing by group, so only a cluster without them needs asking.
    if not is_real(layout.topics[config.topics.events].id):
        require_fencing(cluster, config.topics.events)
    sharding = current_sharding(cluster, layout)
    for warning in filter(None, (pairing_problem(config, layout.topics), layout.risk)):
        log.warning("%s", warning)
    return layout, sharding
