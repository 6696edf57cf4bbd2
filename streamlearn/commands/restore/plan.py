"""What a shard will be once a checkpoint is installed in it."""

from contextlib import closing
from copy import copy
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from streamlearn.commands.installing import GroupOffsets, group_offsets
from streamlearn.commands.restore.relearn import relearn
from streamlearn.errors import ConfigError, StateError
from streamlearn.kafka.cluster import Cluster, Span
from streamlearn.kafka.fetching import Partition
from streamlearn.kafka.reader import Committed, Reader
from streamlearn.kafka.sharding import Sharding
from streamlearn.kafka.state_topic import Latest, StateTopic, mark_of
from streamlearn.kafka.topics import Layout
from streamlearn.state.checkpoint import Checkpoint, Header, Input, decode_header
from streamlearn.state.journal import decode_journal
from streamlearn.worker.durable import DurableShard, with_offsets
from streamlearn.worker.origin import with_start

Start = Literal["current", "checkpoint", "group", "earliest", "latest"]


@dataclass(frozen=True, slots=True)
class Plan:
    """A shard as it will be, and how many events lie between its checkpoint and where it resumes."""

    shard: DurableShard
    # Negative if it resumes before the checkpoint. None if the checkpoint is of another stream.
    gap: int | None
    # Whether it is known where the workers stopped.
    has_history: bool
    committed: GroupOffsets


def plan(cluster: Cluster, layout: Layout, checkpoint: Checkpoint, number: int, start: Start, relearns: bool) -> Plan:
    """Work out the new state without writing anything. Raises StateError, ConfigError or BrokerError."""
    config, header, sharding = cluster.config, checkpoint.header, Sharding(cluster.config, layout.topics)
    if number >= sharding.count:
        lacks = (
            f"model.shards is {sharding.count}, so there is" if config.model.shards else f"{config.topics.events} has"
        )
        raise ConfigError(f"{lacks} no partition {number}: choose one with --partition")
    partitions = sharding.inputs(number)
    with closing(Reader(cluster)) as reader:
        committed = group_offsets(reader, partitions)
        mark = mark_of(committed[partitions[0]])
        live = _live(StateTopic(cluster, reader).latest(number, mark), number)
    spans, live_offsets = cluster.spans(partitions), _offsets_in(layout, live.inputs)
    # Where the events topic is a new one, the old shards have no offsets that could be read twice.
    if live.sequence and (not live.inputs or _offsets_in(layout, live.inputs[:1])):
        sharding.require_fit(live.shards)
    own_offsets = _offsets_in(layout, header.inputs if header.partition == number else ())
    if own_offsets and relearns and not sharding.fits(header.shards):
        raise StateError(
            "--relearn can't go on from a checkpoint of another number of shards: run the command without it"
        )
    if own_offsets and sharding.fits(header.shards):
        # A partition that was added after the checkpoint is all still to be read.
        topics = {partition.topic for partition in own_offsets}
        own_offsets = {own: spans[own].first for own in partitions if own.topic in topics} | own_offsets
    resumed = {
        own: _resume_offset(own, spans[own], start, committed[own], live_offsets.get(own), own_offsets.get(own))
        for own in partitions
    }
    if relearns:
        relearn(cluster, checkpoint.shard, {own: _stretch(own, spans[own], own_offsets, resumed) for own in partitions})
    # One checkpoint may be for several shards, each with a generation of its own.
    state = copy(checkpoint.shard)
    state.reconfigure(config.shard_settings)
    state.generation = max(live.generation, mark.generation if mark else 0, state.generation) + 1
    shard = DurableShard(
        number=number,
        shards=config.model.shards,
        spread=Sharding(config, layout.topics, mark).spread,
        state=state,
        inputs=tuple(Input(own.topic, layout.topics[own.topic].id, own.number, resumed[own]) for own in partitions),
        sequence=max(live.sequence, mark.sequence if mark else 0),
        snapshot_offset=0,
        kept=live.kept[-config.checkpoint.keep :],
        # A worker must not undo this with a `model.start_from` that was set before.
        started_from=with_start((*header.started_from, *live.started_from), config),
    )
    events = [own for own in partitions if own.topic == config.topics.events]
    gap = sum(resumed[own] - own_offsets[own] for own in events) if own_offsets.keys() >= set(events) else None
    return Plan(shard, gap, bool(mark or live.inputs), committed)


def _live(latest: Latest, number: int) -> Header:
    """Where the state in the topic stands, as far as it can be read. Its sequence is 0 if it can't."""
    if latest.snapshot is None:
        return Header()
    try:
        header = decode_header(latest.snapshot.data)
        if latest.journal:
            last = decode_journal(latest.journal[-1].data, number)
            header = replace(header, inputs=with_offsets(header.inputs, last.offsets), sequence=last.sequence)
    except (StateError, ValueError):
        return Header()
    return replace(header, kept=(*header.kept, latest.snapshot.offset))


def _offsets_in(layout: Layout, inputs: tuple[Input, ...]) -> dict[Partition, int]:
    """Those of the inputs' offsets that are of the topics as they are now."""
    names = {topic.id: name for name, topic in layout.topics.items()}
    return {Partition(names[own.topic_id], own.partition): own.offset for own in inputs if own.topic_id in names}


def _resume_offset(
    partition: Partition, span: Span, start: Start, group: Committed | None, live: int | None, own: int | None
) -> int:
    (topic, number), group_offset = partition, group.offset if group else None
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


def _stretch(partition: Partition, span: Span, starts: dict[Partition, int], ends: dict[Partition, int]) -> Span:
    if not span.first <= starts.get(partition, -1) <= ends[partition]:
        raise StateError(
            f"--relearn needs the records of {partition.topic}, partition {partition.number}, from the checkpoint's "
            f"offset to {ends[partition]}, and they aren't there: run the command without it"
        )
    return Span(starts[partition], ends[partition])
