"""The one way that a shard is loaded: on start, on takeover and after an abort.

The state topic is the truth. Whatever doesn't agree with it is reported, and what would mean a lost
model or a skipped record is refused.
"""

import time
from collections.abc import Callable
from dataclasses import replace

from msgspec import structs

from streamlearn.errors import StateError
from streamlearn.kafka.clients import Cancelled, Unavailable
from streamlearn.kafka.cluster import Cluster, Partition, Span, Topic, may_be_same
from streamlearn.kafka.reader import GroupOffsets, Reader
from streamlearn.kafka.sharding import OtherShardsError, Sharding
from streamlearn.kafka.state_topic import Latest, Mark, StateTopic, mark_of, marks_of
from streamlearn.kafka.topics import with_leaders
from streamlearn.model.model import check_default
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Input, decode_checkpoint
from streamlearn.state.chunks import Entry
from streamlearn.stored import NewerFormatError, require
from streamlearn.worker.durable import DurableShard
from streamlearn.worker.origin import Origin

_RESTORE = "`streamlearn restore CHECKPOINT --config FILE`"
_START_ANEW = "To start a new model instead, choose another `name` and state topic"
_SKIP_THE_GAP = (
    "To keep the model and skip only what is gone, stop the workers and run "
    "`streamlearn restore --from available --config FILE`"
)


class Recovery:
    """Reads only. Its calls block, and raise a StreamlearnError, or Cancelled once `wanted` is false."""

    def __init__(self, cluster: Cluster, reader: Reader, *, learns: bool = True, origin: Origin | None = None) -> None:
        """Without `learns`, the journal is checked and not applied: enough to know that a worker could start."""
        self._cluster, self._reader, self._learns = cluster, reader, learns
        self._config, self._origin = cluster.config, origin or Origin(cluster, outlines=not learns)
        self._state = StateTopic(cluster, reader, outlines=not learns)
        # Silent unless set: beside a running worker, a commit between two looks at the offsets would read as a reset.
        self.warn: Callable[[str], None] = lambda _: None
        # By shard, what `follow` has loaded, for `load` to go on from.
        self.replicas: dict[int, DurableShard] = {}

    def follow(self, number: int, wanted: Callable[[], bool]) -> None:
        """Bring the shard's replica up to what its owner has committed. It waits for no open transaction."""
        first = Partition(self._config.topics.events, number)
        mark = None if number in self.replicas else marks_of(self._cluster, [first])[0]
        span = self._reader.settled_span(self._config.topics.state, number)
        latest = self._state.latest(number, mark, wanted, self._known_until(number), span)
        if latest.snapshot or number in self.replicas:
            self._replay(number, latest, None, Sharding(self._config, self._topics()), wanted)

    def load(self, number: int, wanted: Callable[[], bool] = lambda: True) -> DurableShard:
        """The shard as of its last commit, under the configured settings, or a new one if there was none.

        It has the model of `model.start_from`, unless it has taken that over before. A partition that it has never
        read, and that has no leader now, is left out of its inputs.
        """
        if not wanted():
            raise Cancelled
        topics = self._topics()
        partitions = Sharding(self._config, topics).inputs(number)
        committed = self._reader.offsets_of(partitions)
        mark = mark_of(committed[partitions[0]])
        sharding = Sharding(self._config, topics, mark)
        # A labels topic that was left out for a while keeps the marks that it had.
        for partition in partitions:
            if partition.topic == self._config.topics.events and (known := mark_of(committed[partition])):
                sharding.require_fit(known.shards)
        latest = self._state.latest(number, mark, wanted, self._known_until(number))
        spans = self._cluster.spans(with_leaders(partitions, topics))
        if latest.snapshot is None and number not in self.replicas:
            # A first snapshot can span transactions, whose offsets are committed before it counts.
            was_consumed = bool(mark.sequence if mark else committed[partitions[0]])
            self._refuse_if_lost(number, latest, topics, was_consumed)
            if partitions[0] not in spans:
                raise Unavailable(f"partition {number} of {self._config.topics.events} has no leader")
            unread = unread_inputs(topics, spans, self._origin.starts_at_end)
            new = self._started(self._new(number, latest, sharding, unread), spans)
            check_default(new.state.settings, new.state.model.classes)
            return new
        self._replay(number, latest, mark, sharding, wanted)
        shard = self.replicas.pop(number)
        stored = self._check_inputs(shard, topics, spans)
        has_new_offsets = self._check_offsets(stored, committed)
        lacks_count = shard.shards != sharding.count
        shard = self._started(replace(shard, shards=sharding.count, spread=sharding.spread), spans)
        has_new_settings = self._reconfigure(shard) or lacks_count
        # A model's first classes may all be in a journal that wasn't applied.
        if self._learns or not latest.journal or len(shard.state.model.classes):
            check_default(shard.state.settings, shard.state.model.classes)
        found, order = unread_inputs(topics, spans) | stored, self._config.topics.inputs.index
        inputs = tuple(found[place] for place in sorted(found, key=lambda place: (order(place.topic), place.number)))
        needs_snapshot = shard.needs_snapshot or has_new_offsets or has_new_settings or inputs != shard.inputs
        return replace(shard, inputs=inputs, needs_snapshot=needs_snapshot)

    def stored(self, number: int) -> DurableShard | None:
        """The shard as of its last commit, under its own settings. None if there is no snapshot."""
        topics = self._topics()
        # Input topics that were re-created may be too small to have a partition for it.
        first = Sharding(self._config, topics).inputs(number)[:1]
        mark = mark_of(self._reader.committed(first)[0]) if first else None
        latest = self._state.latest(number, mark)
        sharding = Sharding(self._config, topics, mark)
        if latest.snapshot is None:
            return None
        self._replay(number, latest, mark, sharding, lambda: True)
        return replace(self.replicas.pop(number), spread=sharding.spread)

    def _known_until(self, number: int) -> int:
        return self.replicas[number].restored_until if number in self.replicas else 0

    def _started(self, shard: DurableShard, spans: dict[Partition, Span]) -> DurableShard:
        is_due = self._origin.is_due(shard.started_from)
        return self._origin.take_over(shard, spans, dry_run=not self._learns) if is_due else shard

    def _topics(self) -> dict[str, Topic]:
        names = [*self._config.topics.inputs, self._config.topics.state]
        topics = self._cluster.topics(names)
        if missing := [name for name in names if name not in topics]:
            raise Unavailable(f"topic {missing[0]} doesn't exist")
        return topics

    def _replay(
        self, number: int, latest: Latest, mark: Mark | None, sharding: Sharding, wanted: Callable[[], bool]
    ) -> None:
        """Into the shard's replica: the snapshot, if there is a new one, and the journal, under the stored settings."""
        try:
            if latest.damage:
                raise latest.damage
            if latest.snapshot:
                # Never two at once in memory.
                self.replicas.pop(number, None)
                self.replicas[number] = _from_snapshot(number, latest.snapshot, sharding)
            shard, (first, end) = self.replicas[number], latest.span
            require(first <= shard.snapshot_offset and shard.restored_until <= end, "what was read of it is gone")
            for entry in latest.journal:
                if not wanted():
                    raise Cancelled
                shard.catch_up(entry, self._learns)
            require(not mark or mark.sequence <= shard.sequence, "its latest entries are missing")
        except (NewerFormatError, OtherShardsError):
            raise
        except StateError as error:
            raise StateError(
                f"partition {number} of {self._config.topics.state}: {error}. "
                "To go on from the newest whole snapshot, run `streamlearn export --config FILE`, then "
                "`streamlearn restore CHECKPOINT --config FILE --relearn`"
            ) from None

    def _refuse_if_lost(self, number: int, latest: Latest, topics: dict[str, Topic], was_consumed: bool) -> None:
        config, on_disk = self._config, self._origin.last_checkpoint(number, self.warn)
        events_id = topics[config.topics.events].id
        if on_disk and not any(_is_of(first, config.topics.events, events_id) for first in on_disk[1].inputs[:1]):
            on_disk = None
        if was_consumed or on_disk or latest.journal or latest.damage or latest.span.first > 0:
            newest = f" (the newest here is {on_disk[0]})" if on_disk else ""
            raise StateError(
                f"partition {number} was consumed before, but the state topic {config.topics.state} has no snapshot "
                f"of it: the topic was deleted or emptied. Install a checkpoint{newest} with {_RESTORE}, adding "
                f"--relearn to catch up on the labels since. {_START_ANEW}"
            )

    def _new(self, number: int, latest: Latest, sharding: Sharding, inputs: dict[Partition, Input]) -> DurableShard:
        return DurableShard(
            number=number,
            shards=sharding.count,
            spread=sharding.spread,
            state=Shard(self._config.shard_settings),
            inputs=tuple(inputs.values()),
            snapshot_offset=latest.span.end,
            needs_snapshot=True,
            is_new=True,
        )

    def _check_inputs(
        self, shard: DurableShard, topics: dict[str, Topic], spans: dict[Partition, Span]
    ) -> dict[Partition, Input]:
        """The stored inputs, without those of a labels topic that is no longer configured."""
        names, kept = self._config.topics.in_place_of(source.topic for source in shard.inputs), {}
        for source in shard.inputs:
            if name := names.get(source.topic):
                partition = Partition(name, source.partition)
                _check_input(source, name, topics[name].id, spans.get(partition))
                kept[partition] = structs.replace(source, topic_id=topics[name].id)
        return kept

    def _check_offsets(self, stored: dict[Partition, Input], committed: GroupOffsets) -> bool:
        """Whether the group's offsets differ from the stored ones, and so must be committed again."""
        differ = False
        for partition, source in stored.items():
            if (offset := committed.get(partition)) is None or offset.offset != source.offset:
                differ = True
                change = f"was reset to {offset.offset}" if offset else "is gone"
                self.warn(
                    f"the group's offset for partition {partition.number} of {partition.topic} {change}; going on from "
                    f"the stored state's, {source.offset}. To move it, use `streamlearn restore --from`"
                )
        return differ

    def _reconfigure(self, shard: DurableShard) -> bool:
        """Whether the configured settings differ from the stored ones, which they now replace."""
        if shard.state.settings == self._config.shard_settings:
            return False
        try:
            shard.state.reconfigure(self._config.shard_settings)
        except StateError as error:
            raise StateError(f"partition {shard.number}: {error}, or name one that fits in model.start_from") from None
        return True


def _is_of(stored: Input, topic: str, topic_id: str) -> bool:
    return stored.topic_id == topic_id or (stored.topic == topic and may_be_same(stored.topic_id, topic_id))


def _check_input(stored: Input, topic: str, topic_id: str, span: Span | None) -> None:
    """Without a leader there is no `span`, and the first fetch finds out whether the offset is still there."""
    if not _is_of(stored, topic, topic_id):
        change = "was deleted and re-created" if stored.topic == topic else f"is not {stored.topic}"
        raise StateError(f"topic {topic} {change}, so the stored offsets mean nothing. {_SKIP_THE_GAP}. {_START_ANEW}")
    if span and stored.offset < span.first:
        raise StateError(
            f"retention removed offsets {stored.offset} to {span.first - 1} of {topic}, partition {stored.partition}, "
            f"before they were read. {_SKIP_THE_GAP}"
        )
    if span and stored.offset > span.end:
        raise StateError(
            f"partition {stored.partition} of {topic} ends at offset {span.end}, before the {stored.offset} already "
            f"read: the broker has lost records. {_SKIP_THE_GAP}"
        )


def unread_inputs(
    topics: dict[str, Topic], spans: dict[Partition, Span], at_end: bool = False
) -> dict[Partition, Input]:
    return inputs_at(topics, {partition: span.end if at_end else span.first for partition, span in spans.items()})


def inputs_at(topics: dict[str, Topic], offsets: dict[Partition, int]) -> dict[Partition, Input]:
    return {place: Input(place.topic, topics[place.topic].id, place.number, at) for place, at in offsets.items()}


def _from_snapshot(number: int, snapshot: Entry, sharding: Sharding) -> DurableShard:
    started_s, checkpoint = time.monotonic(), decode_checkpoint(snapshot.data)
    header = checkpoint.header
    sharding.require_fit(header.shards)
    require(header.partition == number and header.inputs, "the snapshot is not of this partition")
    return DurableShard(
        number=number,
        shards=header.shards,
        state=checkpoint.shard,
        inputs=header.inputs,
        sequence=header.sequence,
        snapshot_offset=snapshot.offset,
        restored_until=snapshot.end,
        kept=(*header.kept, snapshot.offset),
        started_from=header.started_from,
        snapshot_bytes=len(snapshot.data),
        snapshot_s=time.monotonic() - started_s,
        checkpointed_s=time.monotonic() - max(0, time.time() - (header.created_ms - header.checkpoint_age_ms) / 1000),
    )
