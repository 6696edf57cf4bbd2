"""Whether a worker could go on from the stored state, and what it would find in and take from `checkpoint.dir`."""

import time
from functools import partial

from streamlearn.commands.check.report import CheckReport
from streamlearn.commands.output.plain_text import counted
from streamlearn.config.settings import Config
from streamlearn.kafka.clients import Cancelled
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.sharding import Sharding, shard_count
from streamlearn.kafka.topics import PlannedCluster, partition_problems
from streamlearn.model.model import Model
from streamlearn.state.folder import CheckpointFolder
from streamlearn.state.stores import is_remote
from streamlearn.worker.checkpoints import retention_of
from streamlearn.worker.joining import require_own_name
from streamlearn.worker.origin import Origin
from streamlearn.worker.recovery import Recovery
from streamlearn.worker.start_from import rehearse

_TIME_LIMIT_S = 15.0


def check_store(config: Config, report: CheckReport) -> None:
    """Raises ConfigError."""
    if not is_remote(location := config.checkpoint.dir):
        return
    try:
        count = sum(map(len, CheckpointFolder(location, config.name).files().values()))
    except OSError as error:
        report.warn("checkpoints", f"{location} can't be listed: {error.strerror}. A worker would run without it")
    else:
        report.ok("checkpoints", f"the store answers, and {location} holds {counted(count, 'checkpoint')}")


def check_state(config: Config, report: CheckReport) -> Model | None:
    """Take a starting worker's steps up to the first that fails. Gives the model that a shard would go on with."""
    cluster, origin = PlannedCluster(config), Origin(config)
    with report.checking("name"):
        require_own_name(cluster, origin)
        topics = cluster.topics([*config.topics.inputs, config.topics.state])
        # These have been reported with the topics.
        if partition_problems(config, topics):
            return None
        with report.checking("start_from"):
            _check_start_from(cluster, Sharding(config, topics), origin, report)
            with report.checking("state"), Reader(cluster) as reader:
                recovery = Recovery(cluster, reader, learns=False, origin=origin)
                if not cluster.group().members:
                    recovery.warn = partial(report.warn, "state")
                return _load_all(config, recovery, report)
    return None


def _check_start_from(cluster: Cluster, sharding: Sharding, origin: Origin, report: CheckReport) -> None:
    config, takeovers = cluster.config, rehearse(cluster, sharding, origin, lambda: True)
    for number, location, learned, generation in takeovers:
        model = f"a model of {counted(learned, 'label')}"
        report.ok("start_from", f"shard {number} will take over {location}, {model}, as generation {generation}")
    if takeovers and (expiring := _expiring(config) & {takeover.location for takeover in takeovers}):
        fate = "a running worker removes it within checkpoint.keep intervals"
        report.warn("start_from", f"{min(expiring)} is not in the history, so {fate}")
    if config.model.start_from and not takeovers:
        again = "To take it again, or a new file of that name, add a tag such as #2 to the setting"
        report.ok("start_from", f"{config.model.start_from} was taken over before. {again}")


def _expiring(config: Config) -> set[str]:
    """The checkpoints that the workers which run now, and know of no `model.start_from`, will prune."""
    folder = CheckpointFolder(config.checkpoint.dir, config.name)
    retention = retention_of(config)._replace(pinned_ms=None)
    now_ms = time.time_ns() // 1_000_000
    try:
        unkept = [set(files) - retention.history_of(files, now_ms) for files in folder.files().values()]
    except OSError:
        return set()
    return {folder.store.location_of(file.name) for files in unkept for file in files}


def _load_all(config: Config, recovery: Recovery, report: CheckReport) -> Model | None:
    deadline_s = time.monotonic() + _TIME_LIMIT_S
    count, stored, model = shard_count(config), 0, None
    for number in range(count):
        try:
            shard = recovery.load(number, lambda: time.monotonic() < deadline_s)
        except Cancelled:
            report.warn("state", f"{_TIME_LIMIT_S:.0f} s were enough to check only {number} of {count} shards")
            return model
        stored += not shard.is_new
        model = shard.state.model
    if stored:
        report.ok("state", f"the stored model of {counted(stored, 'shard')} is whole, and fits the configuration")
    else:
        report.ok("state", "none yet" if config.model.start_from else "none yet, so the worker will start a new model")
    return model
