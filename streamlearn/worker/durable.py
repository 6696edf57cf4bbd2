"""A shard with its place in its inputs and in the state topic."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from streamlearn.kafka.cluster import Partition
from streamlearn.kafka.reader import Committed
from streamlearn.kafka.state_topic import Mark, digest_of
from streamlearn.records import Batch
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Header, Input, encode_checkpoint
from streamlearn.state.chunks import Entry, size_of
from streamlearn.state.container import Pieces
from streamlearn.state.journal import JournalEntry, decode_journal, encode_journal, replay
from streamlearn.state.summary import Summary
from streamlearn.stored import require

# A journal is replaced by a snapshot once replaying it would cost more than this, and more than the snapshot.
JOURNAL_FLOOR_BYTES = 32 * 2**20
JOURNAL_FLOOR_S = 2.0
_REPLAY_PER_SNAPSHOT_TIME = 5


class Snapshot(NamedTuple):
    """A shard as bytes, which are valid until it applies another batch."""

    header: Header
    pieces: Pieces
    started_s: float


@dataclass(slots=True, kw_only=True, eq=False)
class DurableShard:
    """Owns how far a shard has applied its inputs, and what of that it has written to the state topic.

    Only its own methods change it. It runs ahead of the last commit and can't go back, so after an abort it is
    dropped, and another is restored in its place.
    """

    # Also its partition of the state topic.
    number: int
    # As in its Mark.
    shards: int | None = None
    spread: int | None = None
    state: Shard
    # Each with the first offset that hasn't been applied.
    inputs: tuple[Input, ...]
    # Counts the snapshots and journal entries written.
    sequence: int = 0
    # Where the newest snapshot begins in the state topic, and those that `checkpoint.keep` counts.
    snapshot_offset: int = 0
    kept: tuple[int, ...] = ()
    # How far the state topic was read to restore it.
    restored_until: int = 0
    # As in its Header.
    started_from: tuple[str, ...] = ()
    # The checkpoint whose model it took over as it was loaded, if it did.
    replaced_by: str | None = None
    # For a shard that is new or has new settings or another model: no journal can precede its snapshot.
    needs_snapshot: bool = False
    is_new: bool = False
    snapshot_bytes: int = 0
    journal_bytes: int = 0
    # What replaying the journal would take.
    journal_s: float = 0.0
    # When the first journal entry was written that no checkpoint holds.
    unsaved_since_s: float | None = None
    # What writing or loading the snapshot took.
    snapshot_s: float = 0.0
    checkpointed_s: float = field(default_factory=time.monotonic)
    # None when the journal has all that was applied. Offsets can move without a batch.
    _unjournalled: list[Batch] | None = None

    @property
    def partitions(self) -> list[Partition]:
        """The partitions that it reads, in the order of `inputs` and `offsets`."""
        return [Partition(source.topic, source.partition) for source in self.inputs]

    @property
    def offsets(self) -> list[int]:
        return [source.offset for source in self.inputs]

    @property
    def mark(self) -> Mark:
        started = digest_of(next(reversed(self.started_from), None))
        return Mark(self.snapshot_offset, self.sequence, self.shards, self.spread, self.state.generation, started)

    @property
    def is_ahead_of_checkpoint(self) -> bool:
        return self.unsaved_since_s is not None

    @property
    def journal_is_long(self) -> bool:
        is_large = self.journal_bytes > max(JOURNAL_FLOOR_BYTES, self.snapshot_bytes)
        return is_large or self.journal_s > max(JOURNAL_FLOOR_S, _REPLAY_PER_SNAPSHOT_TIME * self.snapshot_s)

    def checkpoint_is_due(self, interval_s: float) -> bool:
        return self.is_ahead_of_checkpoint and time.monotonic() - self.checkpointed_s >= interval_s

    def advance(self, offsets: Sequence[int], batches: list[Batch], took_s: float) -> None:
        """Note that `state` has applied these batches, and with them all below these offsets."""
        self.inputs = with_offsets(self.inputs, offsets)
        self._unjournalled = (self._unjournalled or []) + batches
        self.journal_s += took_s

    def catch_up(self, stored: Entry, learns: bool = True) -> None:
        """Apply the next entry of the journal, or only check it. Raises StateError."""
        started_s, entry = time.monotonic(), decode_journal(stored.data, self.number)
        require(entry.sequence == self.sequence + 1, f"what precedes offset {stored.offset} is missing")
        require(len(entry.offsets) == len(self.inputs), f"the entry at offset {stored.offset} has other inputs")
        for batch in entry.batches if learns else ():
            replay(self.state, batch)
        self.inputs = with_offsets(self.inputs, entry.offsets)
        self.sequence, self.restored_until = entry.sequence, stored.end
        self.journal_bytes += len(stored.data)
        self.journal_s += time.monotonic() - started_s
        self.unsaved_since_s = self.unsaved_since_s or started_s

    def journal_entry(self) -> Pieces | None:
        """What was applied since the last entry, if anything was. The caller must write it, or drop this shard."""
        if self._unjournalled is None:
            return None
        self.sequence += 1
        entry = JournalEntry(self.sequence, tuple(self.offsets), self._unjournalled, Summary.of(self.state))
        pieces = encode_journal(entry)
        self._unjournalled, self.journal_bytes = None, self.journal_bytes + size_of(pieces)
        self.unsaved_since_s = self.unsaved_since_s or time.monotonic()
        return pieces

    def snapshot(self, name: str, created_ms: int | None = None) -> Snapshot:
        """Changes nothing: it counts from `snapshot_written` on."""
        started_s = time.monotonic()
        header = Header(
            name=name,
            partition=self.number,
            shards=self.shards,
            inputs=self.inputs,
            sequence=self.sequence + 1,
            kept=self.kept,
            generation=self.state.generation,
            started_from=self.started_from,
            checkpoint_age_ms=max(0, int(1000 * (started_s - self.checkpointed_s))),
        )
        header = replace(header, created_ms=created_ms or header.created_ms)
        return Snapshot(header, encode_checkpoint(Checkpoint(header, self.state)), started_s)

    def snapshot_written(self, snapshot: Snapshot, offset: int) -> None:
        """Move the mark to a snapshot that begins at this offset, for the commit of its last record."""
        self.sequence, self.needs_snapshot = snapshot.header.sequence, False
        self.snapshot_bytes = size_of(snapshot.pieces)
        self.snapshot_s = time.monotonic() - snapshot.started_s
        self.journal_bytes, self.journal_s = 0, 0.0
        # A new shard's mark stays at the topic's start if another's records got in first.
        self.is_new &= offset != self.snapshot_offset
        self.snapshot_offset = 0 if self.is_new else offset

    def begin_checkpoint(self) -> None:
        """Start the interval anew. Call it before `snapshot`, whose header tells a successor how far that has run."""
        self.checkpointed_s = time.monotonic()

    def checkpointed(self, keep: int) -> None:
        """Count the newest snapshot among the `keep` that stay in the state topic."""
        self.kept = (*self.kept, self.snapshot_offset)[-keep:]
        self.unsaved_since_s = None


def offsets_to_commit(shards: Iterable[DurableShard]) -> dict[Partition, Committed]:
    offsets: dict[Partition, Committed] = {}
    for shard in shards:
        mark = shard.mark.encode()
        offsets |= {
            Partition(source.topic, source.partition): Committed(source.offset, mark) for source in shard.inputs
        }
    return offsets


def with_offsets(inputs: Sequence[Input], offsets: Sequence[int]) -> tuple[Input, ...]:
    return tuple(replace(source, offset=at) for source, at in zip(inputs, offsets, strict=True))


def positions_of(inputs: Sequence[Input]) -> str:
    """In words, for a log line. The offsets of a topic's several partitions are listed in their order."""
    positions = []
    for topic, sources in groupby(inputs, attrgetter("topic")):
        offsets = [str(source.offset) for source in sources]
        positions.append(f"offset{'s' * (len(offsets) > 1)} {', '.join(offsets)} of {topic}")
    return " and ".join(positions)
