"""When snapshots are taken, and which are kept on disk and in the state topic."""

import logging
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

from streamlearn.config.settings import Config
from streamlearn.observe.metrics import Metrics
from streamlearn.state.folder import CheckpointFolder
from streamlearn.worker.commit import Committer
from streamlearn.worker.durable import DurableShard, Snapshot

log = logging.getLogger(__name__)

BYTES_AT_ONCE = 64 * 2**20


def due_for_snapshot(shards: list[DurableShard], interval_s: float) -> list[DurableShard]:
    """The shards to take now. Where large ones fall due together, the rest wait while records are served."""
    due = [shard for shard in shards if shard.journal_is_long or shard.checkpoint_is_due(interval_s)]
    due.sort(key=lambda shard: shard.unsaved_since_s or 0)
    fitting = sum(total <= BYTES_AT_ONCE for total in accumulate(shard.snapshot_bytes for shard in due))
    return due[: max(fitting, 1)]


class Snapshotter:
    """Has the Committer write snapshots, and keeps some as checkpoints. A failing disk never stops the stream."""

    def __init__(
        self, config: Config, committer: Committer, metrics: Metrics, trim: Callable[[int, int], None]
    ) -> None:
        """`trim` removes what precedes an offset from a partition of the state topic."""
        self._name, self._settings = config.name, config.checkpoint
        self._folder = CheckpointFolder(Path(config.checkpoint.dir), config.name)
        self._committer, self._metrics, self._trim = committer, metrics, trim

    def take(self, shards: list[DurableShard], *, handing_over: bool = False) -> None:
        """Blocks, and raises as the Committer does. One that is due by the interval, or hands over, is a checkpoint."""
        if not shards:
            return
        for shard, snapshot in zip(shards, self._committer.snapshot(shards, self._name), strict=True):
            if handing_over or shard.checkpoint_is_due(self._settings.interval_s):
                shard.checkpointed(self._settings.keep, is_on_disk=self._save(shard.number, snapshot))
                self._trim(shard.number, shard.kept[0])

    def _save(self, number: int, snapshot: Snapshot) -> bool:
        path = None
        try:
            path = self._folder.write(snapshot.header, snapshot.pieces)
            log.info("partition %d: checkpoint %s", number, path)
            self._folder.prune(number, self._settings.keep, path)
        except OSError as error:
            self._metrics.count("checkpoint_errors")
            log.error(
                "partition %d: can't write a checkpoint in %s: %s. The stream goes on: the state topic has the model",
                *(number, self._settings.dir, error.strerror),
            )
        return path is not None
