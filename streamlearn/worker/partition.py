"""One partition's task, with where it stands in its inputs and in the state topic."""

import time
from dataclasses import dataclass, field

from streamlearn.kafka.state_topic import Mark
from streamlearn.kafka.transactions import Position
from streamlearn.state.checkpoint import Checkpoint, Header, Input
from streamlearn.worker.pipeline import Pipeline

# A journal is replaced by a snapshot once replaying it would cost more than this, and more than the snapshot.
JOURNAL_FLOOR_BYTES = 32 * 2**20
JOURNAL_FLOOR_S = 2.0
_REPLAY_PER_SNAPSHOT_TIME = 5


@dataclass(slots=True, kw_only=True, eq=False)
class Partition:
    number: int
    pipeline: Pipeline
    # By source. The offsets are those that the journal has reached, which the next commit names.
    inputs: tuple[Input, ...]
    sequence: int
    # Where the newest snapshot begins in the state topic, and those that `checkpoint.keep` counts.
    snapshot_offset: int
    kept: tuple[int, ...]
    # For a task that is new or has new settings: no journal can precede its snapshot.
    needs_snapshot: bool = False
    is_new: bool = False
    snapshot_bytes: int = 0
    snapshot_s: float = 0.0
    journal_bytes: int = 0
    journal_s: float = 0.0
    checkpointed_at_s: float = field(default_factory=time.monotonic)
    # When the first commit was made that no checkpoint on disk holds.
    unsaved_since_s: float | None = None

    @property
    def mark(self) -> Mark:
        return Mark(self.snapshot_offset, self.sequence)

    @property
    def offsets(self) -> list[int]:
        return [source.offset for source in self.inputs]

    def positions(self) -> list[Position]:
        metadata = self.mark.encode()
        return [Position(source.topic, self.number, source.offset, metadata) for source in self.inputs]

    def advance(self, offsets: list[int]) -> None:
        """Account for one more journal entry, which reaches these offsets."""
        self.sequence += 1
        self.inputs = tuple(Input(s.topic, s.topic_id, at) for s, at in zip(self.inputs, offsets, strict=True))
        self.unsaved_since_s = self.unsaved_since_s or time.monotonic()

    def next_checkpoint(self, name: str) -> Checkpoint:
        header = Header(
            name=name, partition=self.number, inputs=self.inputs, sequence=self.sequence + 1, kept=self.kept
        )
        return Checkpoint(header, self.pipeline.shard)

    def checkpoint_is_due(self, interval_s: float) -> bool:
        return self.unsaved_since_s is not None and time.monotonic() - self.checkpointed_at_s >= interval_s

    @property
    def journal_is_long(self) -> bool:
        return self.journal_bytes > max(JOURNAL_FLOOR_BYTES, self.snapshot_bytes) or self.journal_s > max(
            JOURNAL_FLOOR_S, _REPLAY_PER_SNAPSHOT_TIME * self.snapshot_s
        )
