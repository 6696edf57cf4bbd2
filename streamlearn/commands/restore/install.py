"""Making a checkpoint the live state of a partition, while no worker runs."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from streamlearn.errors import BrokerError, ConfigError, StateError
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.fetching import Fetched
from streamlearn.kafka.reader import Committed, Reader
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.kafka.state_topic import Latest, StateTopic, mark_of
from streamlearn.kafka.topics import Layout
from streamlearn.kafka.transactions import Aborted, TransactionalProducer
from streamlearn.observe.metrics import Metrics
from streamlearn.records import EVENTS
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Input, decode_header
from streamlearn.state.journal import decode_journal
from streamlearn.worker.commit import Committer
from streamlearn.worker.durable import DurableShard, with_offsets
from streamlearn.worker.inbox import Inbox
from streamlearn.worker.intake import MAX_BATCH_RECORDS
from streamlearn.worker.pipeline import Pipeline
from streamlearn.worker.publisher import Publisher

Start = Literal["current", "checkpoint", "group", "earliest", "latest"]

_PREPARE_TIMEOUT_S = 30.0
_REGISTRY_PATIENCE_S = 30.0


@dataclass(frozen=True, slots=True)
class Plan:
    """A shard as it will be, and how many events lie between its checkpoint and where it resumes."""

    shard: DurableShard
    # Negative if it resumes before the checkpoint. None if the checkpoint is of another stream.
    gap: int | None
    # Whether it is known where the workers stopped.
    has_history: bool
    committed: list[Committed | None]


def refuse_if_running(cluster: Cluster) -> None:
    with closing(Reader(cluster)) as reader:
        # This waits for the group's coordinator, which a cluster that was never used has yet to set up.
        reader.committed(0)
    if members := len(cluster.group().members):
        raise StateError(
            f"{members} worker(s) of {cluster.config.name} are running, or died within the last session time-out: "
            "stop them all, then try again"
        )


def plan(cluster: Cluster, layout: Layout, checkpoint: Checkpoint, number: int, start: Start, relearn: bool) -> Plan:
    """Work out the new state without writing anything. Raises StateError, ConfigError or BrokerError."""
    if number >= layout.partitions:
        raise ConfigError(f"{cluster.config.topics.events} has no partition {number}: choose one with --partition")
    with closing(Reader(cluster)) as reader:
        committed = reader.committed(number)
        mark = mark_of(committed[EVENTS])
        live_inputs, sequence, kept = _live(StateTopic(cluster, reader).latest(number, mark))
    own_inputs = checkpoint.header.inputs if checkpoint.header.partition == number else ()
    inputs, own_offsets = [], []
    for topic, group in zip(cluster.config.topics.inputs, committed, strict=True):
        topic_id = layout.topics[topic].id
        live, own = (next((s.offset for s in of if s.topic_id == topic_id), None) for of in (live_inputs, own_inputs))
        inputs.append(Input(topic, topic_id, _resume_offset(cluster, topic, number, start, group, live, own)))
        own_offsets.append(own)
    if relearn:
        _relearn(cluster, checkpoint.shard, number, own_offsets, inputs)
    checkpoint.shard.reconfigure(cluster.config.shard_settings)
    shard = DurableShard(
        number=number,
        state=checkpoint.shard,
        inputs=tuple(inputs),
        sequence=max(sequence, mark.sequence if mark else 0),
        snapshot_offset=0,
        kept=kept[-cluster.config.checkpoint.keep :],
    )
    own = own_offsets[EVENTS]
    return Plan(shard, None if own is None else inputs[EVENTS].offset - own, bool(mark or live_inputs), committed)


def install(cluster: Cluster, layout: Layout, plans: list[Plan]) -> None:
    """Write the snapshots and the group's offsets. Raises StateError or BrokerError."""
    producer = TransactionalProducer(cluster, layout.message_bytes)
    if not producer.prepare(_PREPARE_TIMEOUT_S):
        raise cluster.clients.unavailable()
    refuse_if_running(cluster)
    with closing(Reader(cluster)) as reader:
        if any(reader.committed(planned.shard.number) != planned.committed for planned in plans):
            raise StateError("a worker ran while this command did, so nothing was installed: run it again")
        config = cluster.config
        committer = Committer(producer, Publisher(config, layout, producer), reader.metadata, Metrics(config))
        try:
            committer.snapshot([planned.shard for planned in plans], config.name)
        except Aborted as error:
            raise BrokerError(f"the transaction failed ({error}): run the command again") from None
        finally:
            committer.abort()
    # The broker doesn't fence a commit from outside the group.
    if cluster.group().members:
        raise StateError("a worker started during the installation, and may undo it: stop it, and run this again")


def _live(latest: Latest) -> tuple[tuple[Input, ...], int, tuple[int, ...]]:
    """The inputs, the sequence and the kept snapshots of the state in the topic, as far as it can be read."""
    if latest.snapshot is None:
        return (), 0, ()
    try:
        header = decode_header(latest.snapshot.data)
        inputs, sequence = header.inputs, header.sequence
        if latest.journal:
            last = decode_journal(latest.journal[-1].data)
            inputs, sequence = with_offsets(inputs, last.offsets), last.sequence
    except (StateError, ValueError):
        return (), 0, ()
    return inputs, sequence, (*header.kept, latest.snapshot.offset)


def _resume_offset(
    cluster: Cluster, topic: str, number: int, start: Start, group: Committed | None, live: int | None, own: int | None
) -> int:
    span = cluster.span(topic, number)
    group_offset = group.offset if group else None
    # A worker's own commit outranks a state that may be damaged, and the state outranks a reset.
    current = (group_offset if mark_of(group) else None, live, group_offset, own, span.first)
    offset = {
        "current": next(offset for offset in current if offset is not None),
        "checkpoint": own,
        "group": group_offset,
        "earliest": span.first,
        "latest": span.end,
    }[start]
    if offset is None:
        raise StateError(f"the {start} has no offset for partition {number} of {topic}: choose another --from")
    if not span.first <= offset <= span.end:
        raise StateError(
            f"partition {number} of {topic} has offsets {span.first} to {span.end}, so it can't resume from "
            f"{offset}: pass --from earliest or --from latest"
        )
    return offset


def _relearn(cluster: Cluster, shard: Shard, number: int, starts: list[int | None], ends: list[Input]) -> None:
    """Apply the input between the checkpoint and where the partition resumes, publishing nothing."""
    offsets = []
    for start, end in zip(starts, ends, strict=True):
        if start is None or not cluster.span(end.topic, number).first <= start <= end.offset:
            raise StateError(
                f"--relearn needs the records of {end.topic}, partition {number}, from the checkpoint's offset to "
                f"{end.offset}, and they aren't there: run the command without it"
            )
        offsets.append(start)
    settings, records = shard.settings, cluster.config.records
    # Avro predictions would need their schema registered, only to be thrown away.
    records = replace(records, predictions=replace(records.predictions, format="json"))
    config = replace(cluster.config, features=settings.features, late_labels=settings.late_labels, records=records)
    formats = RecordFormats(config)
    inbox, pipeline = Inbox(offsets, formats.decoder.times_ms), Pipeline(shard, number, formats)
    with ExitStack() as stack:
        fetches: list[Iterator[Fetched]] = []
        for start, end in zip(offsets, ends, strict=True):
            reader = stack.enter_context(closing(Reader(cluster)))
            fetches.append(stack.enter_context(closing(reader.read(end.topic, number, start, end.offset))))
        while inbox.count or not all(buffer.is_idle for buffer in inbox.buffers):
            for buffer, fetches_of_input, end in zip(inbox.buffers, fetches, ends, strict=True):
                if not buffer.is_idle and buffer.count < MAX_BATCH_RECORDS:
                    _, fetched, next_offset = next(fetches_of_input, (None, None, end.offset))
                    buffer.add(fetched and formats.parse_all(fetched, _REGISTRY_PATIENCE_S), next_offset)
            if messages := inbox.take(MAX_BATCH_RECORDS):
                pipeline.process(messages)
