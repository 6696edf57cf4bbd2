"""The one way that a partition gets its task: on start, on takeover and after an abort.

The state topic is the truth. Whatever doesn't agree with it is reported, and what would mean a lost
model or a skipped record is refused.
"""

import logging
import time
from collections.abc import Callable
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
from streamlearn.worker.partition import Partition
from streamlearn.worker.pipeline import Pipeline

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

    def load(self, number: int, held: Partition | None = None, wanted: Callable[[], bool] = lambda: True) -> Partition:
        """The partition ready to run. That is `held` itself if nothing was committed since it was put down."""
        committed = self._reader.committed(number)
        mark = mark_of(committed[EVENTS])
        if held and mark == held.mark:
            return held
        latest = self._state.latest(number, mark, wanted)
        if latest.snapshot is None:
            self._refuse_if_lost(number, latest, committed[EVENTS])
            return self._new(number, latest)
        partition = self._replay(number, latest, mark, wanted)
        self._fit_inputs(partition, committed)
        self._fit_settings(partition)
        return partition

    def _replay(self, number: int, latest: Latest, mark: Mark | None, wanted: Callable[[], bool]) -> Partition:
        """The snapshot and then its journal, under the stored settings."""
        try:
            partition = _replayed(number, latest, wanted, self._learns)
            require(not mark or mark.sequence <= partition.sequence, "its latest entries are missing")
        except NewerFormatError:
            raise
        except StateError as error:
            raise StateError(
                f"partition {number} of {self._config.topics.state}: {error}. "
                f"To go on from the newest whole snapshot, {_EXPORT_AND_RESTORE} --relearn`"
            ) from None
        return partition

    def _refuse_if_lost(self, number: int, latest: Latest, committed: Committed | None) -> None:
        config = self._config
        on_disk = CheckpointFolder(Path(config.checkpoint.dir), config.name).newest(number)
        events_id = self._layout.topics[config.topics.events].id
        if on_disk and [source.topic_id for source in on_disk[1].inputs[:1]] != [events_id]:
            on_disk = None
        if committed or on_disk or latest.journal or latest.damage or latest.span.first > 0:
            newest = f" (the newest here is {on_disk[0]})" if on_disk else ""
            raise StateError(
                f"partition {number} was consumed before, but the state topic {config.topics.state} has no snapshot "
                f"of it: the topic was deleted or emptied. Install a checkpoint{newest} with {_RESTORE}, adding "
                f"--relearn to catch up on the labels since. {_START_ANEW}"
            )

    def _new(self, number: int, latest: Latest) -> Partition:
        inputs = tuple(self._first_input(number, topic) for topic in self._config.topics.inputs)
        return Partition(
            number=number,
            pipeline=Pipeline(Shard(self._config.shard_settings), number),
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

    def _fit_inputs(self, partition: Partition, committed: list[Committed | None]) -> None:
        stored, number = partition.inputs, partition.number
        for source, offset in zip(stored, committed, strict=False):
            self._check_input(number, source, self._config.topics.inputs[stored.index(source)])
            if offset is None or offset.offset != source.offset:
                partition.needs_snapshot = True
                log.warning(
                    "the group's offset for partition %d of %s %s; going on from the stored state's, %d. To move "
                    "it, use `streamlearn restore --from`",
                    *(number, source.topic, f"was reset to {offset.offset}" if offset else "is gone", source.offset),
                )
        added = [self._first_input(number, topic) for topic in self._config.topics.inputs[len(stored) :]]
        partition.inputs = (*stored[: len(committed)], *added)
        partition.needs_snapshot |= len(stored) != len(committed)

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

    def _fit_settings(self, partition: Partition) -> None:
        shard, settings = partition.pipeline.shard, self._config.shard_settings
        if shard.settings == settings:
            return
        try:
            shard.reconfigure(settings)
        except StateError as error:
            raise StateError(
                f"partition {partition.number}: {error}, or install one that fits with {_RESTORE}"
            ) from None
        partition.pipeline, partition.needs_snapshot = Pipeline(shard, partition.number), True


def _replayed(number: int, latest: Latest, wanted: Callable[[], bool], learns: bool) -> Partition:
    if latest.damage or latest.snapshot is None:
        raise latest.damage or StateError("there is no snapshot")
    checkpoint = decode_checkpoint(latest.snapshot.data)
    header, offset = checkpoint.header, latest.snapshot.offset
    require(header.partition == number and header.inputs, "the snapshot is not of this partition")
    partition = Partition(
        number=number,
        pipeline=Pipeline(checkpoint.shard, number),
        inputs=header.inputs,
        sequence=header.sequence,
        snapshot_offset=offset,
        kept=(*header.kept, offset),
        snapshot_bytes=len(latest.snapshot.data),
    )
    started_s = time.monotonic()
    for stored in latest.journal:
        if not wanted():
            raise Cancelled
        entry = decode_journal(stored.data)
        require(entry.sequence == partition.sequence + 1, f"what precedes offset {stored.offset} is missing")
        require(len(entry.offsets) == len(header.inputs), f"the entry at offset {stored.offset} has other inputs")
        for batch in entry.batches if learns else ():
            checkpoint.shard.apply(batch)
        partition.advance(list(entry.offsets))
        partition.journal_bytes += len(stored.data)
    partition.journal_s = time.monotonic() - started_s
    return partition
