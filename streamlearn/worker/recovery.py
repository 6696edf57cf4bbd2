"""The one way that a shard is loaded: on start, on takeover and after an abort.

The state topic is the truth. Whatever doesn't agree with it is reported, and what would mean a lost
model or a skipped record is refused.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from streamlearn.errors import StateError
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.reader import Cancelled, Committed, Reader
from streamlearn.kafka.state_topic import Latest, Mark, StateTopic, mark_of
from streamlearn.kafka.topics import Layout
from streamlearn.records import EVENTS
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Input, decode_checkpoint
from streamlearn.state.folder import CheckpointFolder
from streamlearn.state.journal import decode_journal
from streamlearn.stored import NewerFormatError, require
from streamlearn.worker.durable import DurableShard, with_offsets

log = logging.getLogger(__name__)

_RESTORE = "`streamlearn restore CHECKPOINT --config FILE`"
_START_ANEW = "To start a new model instead, choose another `name` and state topic"
_EXPORT_AND_RESTORE = "run `streamlearn export --config FILE`, then `streamlearn restore CHECKPOINT --config FILE"


class Recovery:
    """Reads only. Its calls block, and raise StateError, BrokerError, or Cancelled once `wanted` is false."""

    def __init__(
        self, cluster: Cluster, layout: Layout, reader: Reader, *, learns: bool = True, starts_at_end: bool = False
    ) -> None:
        """Without `learns`, the journal is checked and not applied: enough to know that a worker could start.

        With `starts_at_end`, an input that was never read is read from its end.
        """
        self._starts_at_end = starts_at_end
        self._cluster, self._layout, self._reader, self._learns = cluster, layout, reader, learns
        self._config = cluster.config
        self._state = StateTopic(cluster, reader)
        self.warn: Callable[[str], None] = log.warning

    def load(self, number: int, wanted: Callable[[], bool] = lambda: True) -> DurableShard:
        """The shard as of its last commit, under the configured settings, or a new one if there was none."""
        committed = self._reader.committed(number)
        mark = mark_of(committed[EVENTS])
        latest = self._state.latest(number, mark, wanted)
        if latest.snapshot is None:
            # A first snapshot can span transactions, whose offsets are committed before it counts.
            self._refuse_if_lost(number, latest, was_consumed=bool(mark.sequence if mark else committed[EVENTS]))
            return self._new(number, latest)
        shard = self._replay(number, latest, mark, wanted)
        has_new_offsets = self._check_offsets(shard, committed)
        has_new_settings = self._reconfigure(shard)
        added = [self._first_input(number, topic) for topic in self._config.topics.inputs[len(shard.inputs) :]]
        inputs = (*shard.inputs[: len(committed)], *added)
        return replace(
            shard, inputs=inputs, needs_snapshot=has_new_offsets or has_new_settings or inputs != shard.inputs
        )

    def _replay(self, number: int, latest: Latest, mark: Mark | None, wanted: Callable[[], bool]) -> DurableShard:
        """The snapshot and then its journal, under the stored settings."""
        try:
            shard = _replayed(number, latest, wanted, self._learns)
            require(not mark or mark.sequence <= shard.sequence, "its latest entries are missing")
        except NewerFormatError:
            raise
        except StateError as error:
            raise StateError(
                f"partition {number} of {self._config.topics.state}: {error}. "
                f"To go on from the newest whole snapshot, {_EXPORT_AND_RESTORE} --relearn`"
            ) from None
        return shard

    def _refuse_if_lost(self, number: int, latest: Latest, was_consumed: bool) -> None:
        config = self._config
        on_disk = CheckpointFolder(Path(config.checkpoint.dir), config.name).newest(number)
        events_id = self._layout.topics[config.topics.events].id
        if on_disk and [source.topic_id for source in on_disk[1].inputs[:1]] != [events_id]:
            on_disk = None
        if was_consumed or on_disk or latest.journal or latest.damage or latest.span.first > 0:
            newest = f" (the newest here is {on_disk[0]})" if on_disk else ""
            raise StateError(
                f"partition {number} was consumed before, but the state topic {config.topics.state} has no snapshot "
                f"of it: the topic was deleted or emptied. Install a checkpoint{newest} with {_RESTORE}, adding "
                f"--relearn to catch up on the labels since. {_START_ANEW}"
            )

    def _new(self, number: int, latest: Latest) -> DurableShard:
        inputs = tuple(self._first_input(number, topic) for topic in self._config.topics.inputs)
        return DurableShard(
            number=number,
            state=Shard(self._config.shard_settings),
            inputs=inputs,
            sequence=0,
            snapshot_offset=latest.span.end,
            kept=(),
            needs_snapshot=True,
            is_new=True,
        )

    def _first_input(self, number: int, topic: str) -> Input:
        span = self._cluster.span(topic, number)
        return Input(topic, self._layout.topics[topic].id, span.end if self._starts_at_end else span.first)

    def _check_offsets(self, shard: DurableShard, committed: list[Committed | None]) -> bool:
        """Whether the group's offsets differ from the stored ones, and so must be committed again."""
        differ = False
        for source, topic, offset in zip(shard.inputs, self._config.topics.inputs, committed, strict=False):
            self._check_input(shard.number, source, topic)
            if offset is None or offset.offset != source.offset:
                differ = True
                change = f"was reset to {offset.offset}" if offset else "is gone"
                self.warn(
                    f"the group's offset for partition {shard.number} of {topic} {change}; going on from the stored "
                    f"state's, {source.offset}. To move it, use `streamlearn restore --from`"
                )
        return differ

    def _check_input(self, number: int, stored: Input, topic: str) -> None:
        keep_model = f"To keep the model and read what is there now, {_EXPORT_AND_RESTORE} --from earliest`"
        if stored.topic_id != self._layout.topics[topic].id:
            change = "was deleted and re-created" if stored.topic == topic else f"is not {stored.topic}"
            raise StateError(f"topic {topic} {change}, so the stored offsets mean nothing. {keep_model}. {_START_ANEW}")
        span = self._cluster.span(topic, number)
        if stored.offset < span.first:
            raise StateError(
                f"retention removed offsets {stored.offset} to {span.first - 1} of {topic}, partition {number}, "
                f"before they were read. {keep_model}"
            )
        if stored.offset > span.end:
            raise StateError(
                f"partition {number} of {topic} ends at offset {span.end}, before the {stored.offset} already "
                f"read: the broker has lost records. To keep the model, {_EXPORT_AND_RESTORE} --from latest`"
            )

    def _reconfigure(self, shard: DurableShard) -> bool:
        """Whether the configured settings differ from the stored ones, which they now replace."""
        if shard.state.settings == self._config.shard_settings:
            return False
        try:
            shard.state.reconfigure(self._config.shard_settings)
        except StateError as error:
            raise StateError(f"partition {shard.number}: {error}, or install one that fits with {_RESTORE}") from None
        return True


def _replayed(number: int, latest: Latest, wanted: Callable[[], bool], learns: bool) -> DurableShard:
    if latest.damage or latest.snapshot is None:
        raise latest.damage or StateError("there is no snapshot")
    checkpoint = decode_checkpoint(latest.snapshot.data)
    header, started_s = checkpoint.header, time.monotonic()
    require(header.partition == number and header.inputs, "the snapshot is not of this partition")
    inputs, sequence = header.inputs, header.sequence
    for stored in latest.journal:
        if not wanted():
            raise Cancelled
        entry = decode_journal(stored.data)
        require(entry.sequence == sequence + 1, f"what precedes offset {stored.offset} is missing")
        require(len(entry.offsets) == len(inputs), f"the entry at offset {stored.offset} has other inputs")
        for batch in entry.batches if learns else ():
            checkpoint.shard.apply(batch)
        inputs, sequence = with_offsets(inputs, entry.offsets), entry.sequence
    return DurableShard(
        number=number,
        state=checkpoint.shard,
        inputs=inputs,
        sequence=sequence,
        snapshot_offset=latest.snapshot.offset,
        kept=(*header.kept, latest.snapshot.offset),
        snapshot_bytes=len(latest.snapshot.data),
        journal_bytes=sum(len(stored.data) for stored in latest.journal),
        journal_s=time.monotonic() - started_s,
        unsaved_since_s=started_s if latest.journal else None,
    )
