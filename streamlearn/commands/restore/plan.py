"""What a shard will be once a checkpoint is installed in it, or its offsets are moved."""

import dataclasses
from contextlib import closing
from copy import copy
from typing import Literal

from msgspec.structs import replace

from streamlearn.commands.installing import GroupOffsets, group_offsets
from streamlearn.commands.restore.relearn import relearn
from streamlearn.errors import StateError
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
from streamlearn.worker.recovery import Recovery

Start = Literal["current", "available", "checkpoint", "group", "earliest", "latest"]
Offsets = dict[Partition, int]


@dataclasses.dataclass(frozen=True, slots=True)
class Plan:
    """A shard as it will be, and what to compare its offsets with."""

    shard: DurableShard
    spans: dict[Partition, Span]
    # Where the workers stopped, and where the installed checkpoint ends. Each lacks the partitions that are unknown.
    stopped: Offsets
    checkpointed: Offsets
    committed: GroupOffsets


def plan_move(cluster: Cluster, layout: Layout, number: int, start: Start) -> Plan | None:
    """The stored shard, journal and all, at other offsets. None if it has no snapshot. Raises as `plan` does."""
    partitions = Sharding(cluster.config, layout.topics).inputs(number)
    with closing(Reader(cluster)) as reader:
        committed = group_offsets(reader, partitions)
        shard = Recovery(cluster, reader).stored(number)
    if shard is None:
        return None
    spans, stopped = cluster.spans(partitions), _offsets_in(layout, shard.inputs)
    resumed = {
        own: _resume_offset(own, spans[own], start, committed[own], stopped.get(own), None) for own in partitions
    }
    moved = dataclasses.replace(shard, shards=cluster.config.model.shards, inputs=_inputs_at(layout, resumed))
    return Plan(moved, spans, stopped, {}, committed)


def plan(cluster: Cluster, layout: Layout, checkpoint: Checkpoint, number: int, start: Start, relearns: bool) -> Plan:
    """Work out the new state without writing anything. Raises StateError or BrokerError."""
    config, header, sharding = cluster.config, checkpoint.header, Sharding(cluster.config, layout.topics)
    partitions = sharding.inputs(number)
    with closing(Reader(cluster)) as reader:
        committed = group_offsets(reader, partitions)
        mark = mark_of(committed[partitions[0]])
        live = _live(StateTopic(cluster, reader).latest(number, mark), number)
    spans = cluster.spans(partitions)
    # Where the events topic is a new one, the old shards have no offsets that could be read twice.
    if live.sequence and (not live.inputs or _offsets_in(layout, live.inputs[:1])):
        sharding.require_fit(live.shards)
    stopped = _offsets_in(layout, live.inputs)
    # A worker's own commit outranks a state that may be damaged, unless the state shows that the topic is a new one.
    known = {own.topic for own in stopped} if live.inputs else set(config.topics.inputs)
    stopped |= {own: at.offset for own, at in committed.items() if at and mark_of(at) and own.topic in known}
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
        own: _resume_offset(own, spans[own], start, committed[own], stopped.get(own), own_offsets.get(own))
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
        shards=sharding.count,
        spread=Sharding(config, layout.topics, mark).spread,
        state=state,
        inputs=_inputs_at(layout, resumed),
        sequence=max(live.sequence, mark.sequence if mark else 0),
        snapshot_offset=0,
        kept=live.kept[-config.checkpoint.keep :],
        # A worker must not undo this with a `model.start_from` that was set before.
        started_from=with_start((*header.started_from, *live.started_from), config),
    )
    return Plan(shard, spans, stopped, resumed if relearns else own_offsets, committed)


def _inputs_at(layout: Layout, offsets: Offsets) -> tuple[Input, ...]:
    return tuple(Input(own.topic, layout.topics[own.topic].id, own.number, at) for own, at in offsets.items())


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
    partition: Partition, span: Span, start: Start, group: Committed | None, stopped: int | None, own: int | None
) -> int:
    (topic, number), group_offset = partition, group.offset if group else None
    # A commit with a mark is among `stopped`, or else it is of an earlier topic of this name.
    reset = None if mark_of(group) else group_offset
    current = next(offset for offset in (stopped, reset, own, span.first) if offset is not None)
    offset = {
        "current": current,
        "available": min(max(current, span.first), span.end),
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
            f"{offset}: --from available skips only what is gone"
        )
    return offset


def _stretch(partition: Partition, span: Span, starts: dict[Partition, int], ends: dict[Partition, int]) -> Span:
    if not span.first <= starts.get(partition, -1) <= ends[partition]:
        raise StateError(
            f"--relearn needs the records of {partition.topic}, partition {partition.number}, from the checkpoint's "
            f"offset to {ends[partition]}, and they aren't there: run the command without it"
        )
    return Span(starts[partition], ends[partition])
