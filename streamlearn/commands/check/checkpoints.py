"""Whether `checkpoint.dir` can be reached, and what `model.start_from` would do."""

import time

from streamlearn.commands.check.report import CheckReport
from streamlearn.commands.output.progress import counted
from streamlearn.config.settings import Config
from streamlearn.kafka.cluster import Cluster, Topic
from streamlearn.kafka.fetching import Partition
from streamlearn.kafka.sharding import Sharding
from streamlearn.model.model import Model
from streamlearn.shard.shard import Shard
from streamlearn.state.folder import CheckpointFolder
from streamlearn.state.stores import is_remote
from streamlearn.worker.checkpoints import retention_of
from streamlearn.worker.durable import DurableShard
from streamlearn.worker.origin import Origin
from streamlearn.worker.start_from import refuse_backlog, rehearse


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


def check_start_from(cluster: Cluster, topics: dict[str, Topic], origin: Origin, report: CheckReport) -> Model | None:
    """Return the model to start from, if the topics are missing. Raises StateError for what a worker refuses."""
    config, names = cluster.config, cluster.config.topics
    if not config.model.start_from:
        return None
    if not topics.keys() >= {*names.inputs, names.state}:
        return _check_before_topics(cluster, topics, origin, report)
    takeovers = rehearse(cluster, Sharding(config, topics), origin, lambda: True)
    for number, location, learned, generation in takeovers:
        model = f"a model of {counted(learned, 'label')}"
        report.ok("start_from", f"shard {number} will take over {location}, {model}, as generation {generation}")
    if expiring := _expiring(config, [takeover.location for takeover in takeovers]):
        report.warn(
            "start_from",
            f"{expiring[0]} is not in the history, so a running worker removes it within checkpoint.keep intervals",
        )
    if not takeovers:
        again = "To take it again, or a new file of that name, add a tag such as #2 to the setting"
        report.ok("start_from", f"{config.model.start_from} was taken over before. {again}")
    return None


def _expiring(config: Config, locations: list[str]) -> list[str]:
    """Those that the workers which run now, and know of no `model.start_from`, will prune."""
    folder, retention = CheckpointFolder(config.checkpoint.dir, config.name), retention_of(config)
    try:
        by_shard = folder.files().values() if locations else ()
    except OSError:
        return []
    now_ms = time.time_ns() // 1_000_000
    files = (set(own) - retention._replace(pinned_ms=None).history_of(own, now_ms) for own in by_shard)
    return sorted({folder.store.location_of(file.name) for own in files for file in own}.intersection(locations))


def _check_before_topics(cluster: Cluster, topics: dict[str, Topic], origin: Origin, report: CheckReport) -> Model:
    config = cluster.config
    blank = DurableShard(
        number=0, state=Shard(config.shard_settings), inputs=(), sequence=0, snapshot_offset=0, kept=(), is_new=True
    )
    model = origin.take_over(blank, {}, dry_run=True).state.model
    learned = model.learned
    known = {own.topic_id for own in origin.header_for(0).inputs}
    unknown = [(name, topics[name]) for name in config.topics.inputs if name in topics and topics[name].id not in known]
    refuse_backlog(cluster, [Partition(name, at) for name, own in unknown for at in range(own.partitions)])
    report.ok("start_from", f"a new shard will start from {config.model.start_from}, with {counted(learned, 'label')}")
    return model
