"""What a shard will be once a checkpoint is installed in it, or its offsets are moved."""

import dataclasses
from copy import copy
from typing import Literal, NamedTuple

from msgspec.structs import replace

from streamlearn.commands.restore.relearn import relearn
from streamlearn.errors import StateError
from streamlearn.kafka.cluster import Cluster, Partition, Span
from streamlearn.kafka.reader import GroupOffsets, Reader
from streamlearn.kafka.sharding import Sharding
from streamlearn.kafka.state_topic import Latest, StateTopic, mark_of
from streamlearn.kafka.topics import Layout
from streamlearn.state.checkpoint import Checkpoint, Header, Input, decode_header
from streamlearn.state.journal import decode_journal
from streamlearn.worker.durable import DurableShard, with_offsets
from streamlearn.worker.origin import with_start
from streamlearn.worker.recovery import Recovery, inputs_at

Start = Literal["current", "available", "checkpoint", "group", "earliest", "latest"]
Offsets = dict[Partition, int]


class Places(NamedTuple):
    """What is known of where a shard stands in each of its partitions."""

    spans: dict[Partition, Span]
    committed: GroupOffsets
    # Where the workers stopped, and where the installed checkpoint ends. Each lacks the partitions that are unknown.
    stopped: Offsets
    checkpointed: Offsets

    def resumed(self, start: Start) -> Offsets:
        """Raises StateError."""
        return {partition: self._resume_offset(partition, start) for partition in self.spans}

    def since_checkpoint(self, partition: Partition, end: int) -> Span:
        """Raises StateError."""
        if not self.spans[partition].first <= self.checkpointed.get(partition, -1) <= end:
            raise StateError(
                f"--relearn needs the records of {partition.topic}, partition {partition.number}, from the "
                f"checkpoint's offset to {end}, and they aren't there: run the command without it"
            )
        return Span(self.checkpointed[partition], end)

    def _resume_offset(self, partition: Partition, start: Start) -> int:
        span = self.spans[partition]
        group = self.committed[partition]
        checkpointed = self.checkpointed.get(partition)
        # A commit with a mark is among `stopped`, or else it is of an earlier topic of this name.
        reset = group.offset if group and not mark_of(group) else None
        current = next(at for at in (self.stopped.get(partition), reset, checkpointed, span.first) if at is not None)
        offset = {
            "current": current,
            "available": span.nearest(current),
            "checkpoint": checkpointed,
            "group": group.offset if group else None,
            "earliest": span.first,
            "latest": span.end,
        }[start]
        place = f"partition {partition.number} of {partition.topic}"
        if offset is None:
            raise StateError(f"the {start} has no offset for {place}: choose another --from")
        if offset != span.nearest(offset):
            raise StateError(
                f"{place} has offsets {span.first} to {span.end}, so it can't resume from {offset}: "
                "--from available skips only what is gone"
            )
        return offset


class Plan(NamedTuple):
    shard: DurableShard
    places: Places


def plan_move(cluster: Cluster, layout: Layout, number: int, start: Start) -> Plan | None:
    """The stored shard, journal and all, at other offsets. None if it has no snapshot. Raises as `plan` does."""
    partitions = Sharding(cluster.config, layout.topics).inputs(number)
    with Reader(cluster) as reader:
        committed = reader.offsets_of(partitions)
        shard = Recovery(cluster, reader).stored(number)
    if shard is None:
        return None
    places = Places(cluster.spans(partitions), committed, _offsets_in(layout, shard.inputs), {})
    inputs = inputs_at(layout.topics, places.resumed(start))
    return Plan(dataclasses.replace(shard, shards=cluster.config.model.shards, inputs=tuple(inputs.values())), places)


def plan(cluster: Cluster, layout: Layout, checkpoint: Checkpoint, number: int, start: Start, relearns: bool) -> Plan:
    """Work out the new state without writing anything. Raises StateError or BrokerError."""
    config, header, sharding = cluster.config, checkpoint.header, Sharding(cluster.config, layout.topics)
    partitions = sharding.inputs(number)
    with Reader(cluster) as reader:
        committed = reader.offsets_of(partitions)
        mark = mark_of(committed[partitions[0]])
        live = _live(StateTopic(cluster, reader).latest(number, mark), number)
    spans = cluster.spans(partitions)
    # Where the events topic is a new one, the old shards have no offsets that could be read twice.
    if live.sequence and (not live.inputs or _offsets_in(layout, live.inputs[:1])):
        sharding.require_fit(live.shards)
    stopped = _offsets_in(layout, live.inputs)
    # A worker's own commit outranks a state that may be damaged, unless the state shows that the topic is a new one.
    known = {place.topic for place in stopped} if live.inputs else set(config.topics.inputs)
    stopped |= {place: at.offset for place, at in committed.items() if at and mark_of(at) and place.topic in known}
    checkpointed = _offsets_in(layout, header.inputs if header.partition == number else ())
    if checkpointed and sharding.fits(header.shards):
        # A partition that was added after the checkpoint is all still to be read.
        topics = {place.topic for place in checkpointed}
        checkpointed = {place: spans[place].first for place in partitions if place.topic in topics} | checkpointed
    elif checkpointed and relearns:
        raise StateError(
            "--relearn can't go on from a checkpoint of another number of shards: run the command without it"
        )
    places = Places(spans, committed, stopped, checkpointed)
    resumed = places.resumed(start)
    if relearns:
        relearn(cluster, checkpoint.shard, {place: places.since_checkpoint(place, at) for place, at in resumed.items()})
        places = places._replace(checkpointed=resumed)
    # One checkpoint may be for several shards, each with a generation of its own.
    checkpoint.shard.reconfigure(config.shard_settings)
    state = copy(checkpoint.shard)
    if (header.name, header.partition) != (config.name, number):
        # The labels that it was compared on are not this shard's.
        state.monitor = copy(state.monitor)
        state.monitor.start_afresh()
    state.generation = max(live.generation, mark.generation if mark else 0, state.generation) + 1
    shard = DurableShard(
        number=number,
        shards=sharding.count,
        spread=Sharding(config, layout.topics, mark).spread,
        state=state,
        inputs=tuple(inputs_at(layout.topics, resumed).values()),
        sequence=max(live.sequence, mark.sequence if mark else 0),
        kept=live.kept[-config.checkpoint.keep :],
        # A worker must not undo this with a `model.start_from` that was set before.
        started_from=with_start((*header.started_from, *live.started_from), config),
    )
    return Plan(shard, places)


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
    current = (source for source in inputs if source.topic_id in names)
    return {Partition(names[source.topic_id], source.partition): source.offset for source in current}
