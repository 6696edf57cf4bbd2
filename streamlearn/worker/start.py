"""What precedes the loop: checking the settings, reaching Kafka, and compiling."""

import gc
import logging
import threading
import time
from contextlib import closing

from streamlearn.kafka.clients import Unavailable, retrying
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.group import Forgotten
from streamlearn.kafka.reader import Cancelled
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.kafka.sharding import Sharding, pairing_problem, split_warning
from streamlearn.kafka.topics import Layout, prepare_topics
from streamlearn.observe.health import Health
from streamlearn.observe.metrics import Metrics
from streamlearn.shard.shard import Shard
from streamlearn.worker.checkpoints import CheckpointWriter
from streamlearn.worker.joining import current_sharding, wait_for_predecessors
from streamlearn.worker.loop import Worker
from streamlearn.worker.origin import Origin
from streamlearn.worker.start_from import rehearse
from streamlearn.worker.warm_up import OBJECTS_BETWEEN_COLLECTIONS, warm_up

log = logging.getLogger(__name__)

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
        layout, sharding = retrying(lambda: _prepare(cluster), CONNECT_TIMEOUT_S, go_on)
        # A worker that ends here has disturbed none of those that run.
        retrying(lambda: rehearse(cluster, sharding, origin, go_on), CONNECT_TIMEOUT_S, go_on)
    except (Unavailable, Cancelled):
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
    with closing(checkpoints):
        while go_on():
            try:
                wait_for_predecessors(cluster, sharding, origin, health, stop)
                if go_on():
                    Worker(cluster, layout, sharding, metrics, health, origin, checkpoints).run(stop)
            except Forgotten as error:
                health.ready = False
                log.warning("joining group %s afresh: %s", config.name, error)
            while go_on():
                health.beat()
                try:
                    layout, sharding = retrying(lambda: _prepare(cluster), _WARN_EVERY_S, go_on)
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
