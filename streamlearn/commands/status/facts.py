"""What `status` finds out. These structures are also its JSON."""

import time
from datetime import UTC, datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from streamlearn.config.settings import Config
from streamlearn.errors import BrokerError, StateError
from streamlearn.kafka.cluster import Cluster, Partition, Topic
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.sharding import Sharding, shard_count, stored_shards
from streamlearn.kafka.state_topic import marks_of
from streamlearn.kafka.topics import PlannedCluster, with_leaders
from streamlearn.quality.evidence import Figures, pooled
from streamlearn.quality.report import Recent
from streamlearn.quality.shifts import Shift, named
from streamlearn.state.folder import CheckpointFolder
from streamlearn.worker.checkpoints import retention_of
from streamlearn.worker.durable import DurableShard
from streamlearn.worker.recovery import Recovery
from streamlearn.worker.warm_up import warm_up

_EPOCH = datetime.fromtimestamp(0, UTC)


class Owner(Struct):
    client_id: str
    host: str
    member_id: str


class Score(Struct):
    """An error over the latest labels, beside a constant guess's."""

    metric: str
    model: float
    baseline: float


class StoredFile(Struct):
    location: str
    created: datetime
    # Whether it stays although newer ones come.
    in_history: bool


class ShardStatus(Struct, kw_only=True):
    shard: int
    owner: Owner | None
    # By topic, the offsets past the last commit. None where a partition has no leader.
    lag: dict[str, int | None]
    # The next ones are None until a worker has stored the shard, and if it can't be read.
    generation: int | None = None
    started_from: str | None = None
    predictions: int | None = None
    learned: int | None = None
    score: Score | None = None
    waiting_events: int | None = None
    waiting_labels: int | None = None
    last_label: datetime | None = None
    # By labels topic, the record time by which it trails the events.
    labels_behind_seconds: dict[str, float] = {}
    # The latest of its fields' shifts that matter most.
    shifts: list[Shift] = []
    # Why a worker with this configuration couldn't start the shard.
    error: str | None = None
    # Newest first.
    checkpoints: list[StoredFile] = []


class Status(Struct, kw_only=True):
    name: str
    workers: int
    checkpoint_dir: str
    checkpoint_error: str | None = None
    shards: list[ShardStatus] = []
    # Of all shards together, as `evaluate --json` has them.
    comparison: Figures | None = None
    segments: Figures = {}


def gather(cluster: Cluster) -> Status:
    """Replays each shard's journal in turn. Raises BrokerError, or StateError without the inputs."""
    config, names = cluster.config, cluster.config.topics
    if missing := set(names.inputs) - cluster.topics(list(names.inputs)).keys():
        raise StateError(f"topic {min(missing)} doesn't exist: has a worker of {config.name} run here?")
    # Compiling can take a minute, so it follows the refusal of missing inputs and precedes all that is reported.
    warm_up(config.shard_settings)
    # The shards are shown as they are stored, which a configuration that is about to be rolled out may differ from.
    count = stored_shards(cluster) or shard_count(config)
    cluster = PlannedCluster(cluster.with_shards(count).config)
    configured = cluster.with_shards(config.model.shards or count)
    topics, members = cluster.topics([*names.inputs, names.state]), cluster.group().members
    sharding = Sharding(cluster.config, topics, marks_of(cluster, [Partition(names.events, 0)])[0])
    owners = {
        number: Owner(member.client_id, member.host, member.id)
        for member in members
        for number in sharding.owned(member.assigned)
    }
    status = Status(name=config.name, workers=len(members), checkpoint_dir=config.checkpoint.dir)
    try:
        files = _files(config)
    except OSError as error:
        files, status.checkpoint_error = {}, error.strerror
    evidence = []
    with Reader(cluster) as reader:
        for number in range(min(count, topics[names.events].partitions, topics[names.state].partitions)):
            lag = _lag(cluster, reader, topics, sharding.inputs(number))
            shard = ShardStatus(shard=number, owner=owners.get(number), lag=lag, checkpoints=files.get(number, []))
            status.shards.append(shard)
            try:
                if stored := Recovery(cluster, reader).stored(number):
                    _add_stored(shard, stored)
                    evidence.append(stored.state.monitor.evidence())
                Recovery(configured, reader, learns=False).load(number)
            except (StateError, BrokerError) as error:
                shard.error = str(error)
    return replace(status, **pooled(evidence).figures()) if evidence else status


def _lag(cluster: Cluster, reader: Reader, topics: dict[str, Topic], inputs: list[Partition]) -> dict[str, int | None]:
    committed = reader.offsets_of(inputs)
    spans = cluster.spans(with_leaders(inputs, topics))
    lags = dict.fromkeys(cluster.config.topics.inputs, 0)
    for partition, span in spans.items():
        last = committed[partition]
        lags[partition.topic] += max(span.end - (last.offset if last else span.first), 0)
    return lags | {partition.topic: None for partition in inputs if partition not in spans}


def _files(config: Config) -> dict[int, list[StoredFile]]:
    """By shard. Raises OSError."""
    folder, by_shard = CheckpointFolder(config.checkpoint.dir, config.name), {}
    for number, files in folder.files().items():
        history = retention_of(config).history_of(files, time.time_ns() // 1_000_000)
        by_shard[number] = [
            StoredFile(folder.store.location_of(file.name), _moment(file.created_ms), file in history)
            for file in reversed(files)
        ]
    return by_shard


def _add_stored(status: ShardStatus, shard: DurableShard) -> None:
    report = shard.state.report()
    status.generation, status.started_from = report.generation, next(reversed(shard.started_from), None)
    status.predictions, status.learned = report.totals.predictions, report.totals.learned
    status.shifts = named(shard.state.monitor.shifts(shard.state.model))
    status.score = _score(report.recent)
    status.waiting_events, status.waiting_labels = report.waiting_events, report.waiting_labels
    status.labels_behind_seconds = {name: topic.behind_s for name, topic in report.labels_topics.items()}
    status.last_label = None if report.last_label_ms is None else _moment(report.last_label_ms)


def _score(recent: Recent) -> Score | None:
    """The one that the dashboard and the alerts go by."""
    for metric in ("log_loss", "mistake_rate", "rmse"):
        if (baseline := getattr(recent, f"baseline_{metric}")) is not None:
            return Score(metric, getattr(recent, metric), baseline)
    return None


def _moment(epoch_ms: int) -> datetime:
    """A record's time can lie beyond the years that a datetime has."""
    least, most = (moment.replace(tzinfo=UTC) - _EPOCH for moment in (datetime.min, datetime.max))
    return _EPOCH + min(max(timedelta(milliseconds=min(max(epoch_ms, -(2**50)), 2**50)), least), most)
