"""What `status` finds out. These structures are also its JSON."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from streamlearn.commands.installing import group_offsets
from streamlearn.errors import BrokerError, StateError
from streamlearn.kafka.cluster import Cluster, Topic
from streamlearn.kafka.fetching import Partition
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.sharding import Sharding
from streamlearn.kafka.state_topic import mark_of
from streamlearn.kafka.stored_shards import stored_shards
from streamlearn.quality.report import Recent
from streamlearn.state.folder import CheckpointFolder
from streamlearn.worker.checkpoints import retention_of
from streamlearn.worker.durable import DurableShard
from streamlearn.worker.recovery import Recovery
from streamlearn.worker.warm_up import warm_up

_EPOCH = datetime.fromtimestamp(0, UTC)
_RESTORE = "Install a checkpoint with `streamlearn restore CHECKPOINT --config FILE --relearn`"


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
    # Why a worker with this configuration couldn't start the shard.
    error: str | None = None
    # Newest first.
    checkpoints: list[StoredFile] = []


class Status(Struct, kw_only=True):
    name: str
    workers: int
    checkpoint_dir: str
    checkpoint_error: str | None
    shards: list[ShardStatus]


class _Files(NamedTuple):
    by_shard: dict[int, list[StoredFile]]
    error: str | None = None


def gather(cluster: Cluster) -> Status:
    """Replays each shard's journal in turn. Raises BrokerError, or StateError without the inputs."""
    names = cluster.config.topics
    _topics(cluster)
    # Compiling can take a minute, so it follows the refusal of missing inputs and precedes all that is reported.
    warm_up(cluster.config.shard_settings, tells=True)
    topics = _topics(cluster)
    # The shards are shown as they are stored, which a configuration that is about to be rolled out may differ from.
    count = stored_shards(cluster) or cluster.config.model.shards or 1
    configured = cluster.with_shards(cluster.config.model.shards or count)
    cluster = cluster.with_shards(count)
    with closing(Reader(cluster)) as reader:
        mark = mark_of(reader.committed([Partition(names.events, 0)])[0])
        has_state = names.state in topics
        topics.setdefault(names.state, Topic("", count))
        sharding, members, files = Sharding(cluster.config, topics, mark), cluster.group().members, _files(cluster)
        owners = {
            number: Owner(member.client_id, member.host, member.id)
            for member in members
            for number in sharding.owned(member.assigned)
        }
        shards = [
            ShardStatus(
                shard=number,
                owner=owners.get(number),
                lag=_lag(cluster, reader, topics, sharding.inputs(number)),
                checkpoints=files.by_shard.get(number, []),
            )
            for number in range(min(count, topics[names.events].partitions, topics[names.state].partitions))
        ]
        for shard in shards:
            try:
                # The offsets come first: a first commit between the two readings must not look like lost state.
                ran_before = reader.committed(sharding.inputs(shard.shard)[:1])[0]
                has_state = has_state or names.state in cluster.topics([names.state])
                if has_state and (stored := Recovery(cluster, reader).stored(shard.shard)):
                    _add_stored(shard, stored)
                    Recovery(configured, reader, learns=False).load(shard.shard)
                elif ran_before:
                    shard.error = f"it ran before, but {names.state} was deleted or emptied. {_RESTORE}"
            except (StateError, BrokerError) as error:
                shard.error = str(error)
    config = cluster.config
    return Status(
        name=config.name,
        workers=len(members),
        checkpoint_dir=config.checkpoint.dir,
        checkpoint_error=files.error,
        shards=shards,
    )


def _topics(cluster: Cluster) -> dict[str, Topic]:
    """The inputs, and the state topic if it exists. Raises StateError without the inputs."""
    names = cluster.config.topics
    topics = cluster.topics([*names.inputs, names.state])
    if missing := [name for name in names.inputs if name not in topics]:
        raise StateError(f"topic {missing[0]} doesn't exist: has a worker of {cluster.config.name} run here?")
    return topics


def _lag(cluster: Cluster, reader: Reader, topics: dict[str, Topic], inputs: list[Partition]) -> dict[str, int | None]:
    committed = group_offsets(reader, inputs)
    spans = cluster.spans([own for own in inputs if own.number not in topics[own.topic].leaderless])
    lags = {
        own: max(span.end - (at.offset if (at := committed[own]) else span.first), 0) for own, span in spans.items()
    }
    by_topic = {topic: [own for own in inputs if own.topic == topic] for topic in cluster.config.topics.inputs}
    return {
        topic: sum(map(lags.__getitem__, own)) if lags.keys() >= set(own) else None for topic, own in by_topic.items()
    }


def _files(cluster: Cluster) -> _Files:
    config, now_ms = cluster.config, time.time_ns() // 1_000_000
    folder, by_shard = CheckpointFolder(config.checkpoint.dir, config.name), {}
    try:
        found = folder.files()
    except OSError as error:
        return _Files({}, error.strerror)
    for number, files in found.items():
        history = retention_of(config).history_of(files, now_ms)
        by_shard[number] = [
            StoredFile(folder.store.location_of(file.name), _moment(file.created_ms), file in history)
            for file in reversed(files)
        ]
    return _Files(by_shard)


def _add_stored(status: ShardStatus, shard: DurableShard) -> None:
    report = shard.state.report()
    status.generation, status.started_from = report.generation, next(reversed(shard.started_from), None)
    status.predictions, status.learned = report.totals.predictions, report.totals.learned
    status.score = _score(report.recent)
    status.waiting_events, status.waiting_labels = report.waiting_events, report.waiting_labels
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
