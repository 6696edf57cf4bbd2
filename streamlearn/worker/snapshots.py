"""When snapshots are taken, and which are kept as checkpoints and in the state topic."""

import time
from collections.abc import Callable
from itertools import accumulate

from streamlearn.config.settings import Config
from streamlearn.worker.checkpoints import CheckpointWriter
from streamlearn.worker.commit import Committer
from streamlearn.worker.durable import DurableShard

BYTES_AT_ONCE = 64 * 2**20
# Snapshots of this size are written and loaded in a fraction of the time that a rebalance takes.
HANDOVER_BYTES = 16 * 2**20
_HANDOVER_PATIENCE_S = 1.0


def due_for_snapshot(shards: list[DurableShard], interval_s: float) -> list[DurableShard]:
    """The shards to take now. Where large ones fall due together, the rest wait while records are served."""
    due = [shard for shard in shards if shard.journal_is_long or shard.checkpoint_is_due(interval_s)]
    due.sort(key=lambda shard: shard.unsaved_since_s or 0)
    fitting = sum(total <= BYTES_AT_ONCE for total in accumulate(shard.snapshot_bytes for shard in due))
    return due[: max(fitting, 1)]


class Snapshotter:
    """Has the Committer write snapshots, and hands some on as checkpoints."""

    def __init__(
        self, config: Config, committer: Committer, checkpoints: CheckpointWriter, trim: Callable[[int, int], None]
    ) -> None:
        """`trim` removes what precedes an offset from a partition of the state topic."""
        self._name, self._settings = config.name, config.checkpoint
        self._committer, self._checkpoints, self._trim = committer, checkpoints, trim

    def take(self, shards: list[DurableShard], *, handing_over: bool = False) -> None:
        """Blocks, and raises as the Committer does. One that is due by the interval, or hands over, is a checkpoint."""
        if not shards:
            return
        saved = {shard for shard in shards if handing_over or shard.checkpoint_is_due(self._settings.interval_s)}
        for shard in saved:
            shard.begin_checkpoint()
        snapshots = self._committer.snapshot(shards, self._name)
        # Only a handover takes more than BYTES_AT_ONCE, and it holds the shards up anyway.
        deadline_s = time.monotonic() + _HANDOVER_PATIENCE_S * handing_over
        for shard, snapshot in zip(shards, snapshots, strict=True):
            if shard in saved:
                self._checkpoints.give_way(deadline_s)
                self._checkpoints.submit(snapshot.header, snapshot.pieces, shard.unsaved_since_s or snapshot.started_s)
                shard.checkpointed(self._settings.keep)
                self._trim(shard.number, shard.kept[0])

    def unsaved_since_s(self, shard: DurableShard) -> float | None:
        """When the first commit was made that no checkpoint file holds."""
        return self._checkpoints.behind_since_s(shard.number) or shard.unsaved_since_s
