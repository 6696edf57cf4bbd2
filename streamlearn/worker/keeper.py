"""When snapshots are taken, and which are kept on disk and in the state topic."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from streamlearn.config.settings import Config
from streamlearn.observe.metrics import Metrics
from streamlearn.state.checkpoint import Header
from streamlearn.state.container import Pieces
from streamlearn.state.folder import CheckpointFolder
from streamlearn.worker.partition import Partition
from streamlearn.worker.state_writer import StateWriter

log = logging.getLogger(__name__)


class Keeper:
    """Its partitions must have nothing uncommitted. Raises Aborted, after which they must be restored."""

    def __init__(self, config: Config, writer: StateWriter, metrics: Metrics, trim: Callable[[int, int], None]) -> None:
        """`trim` removes what precedes an offset from a partition of the state topic."""
        self._settings = config.checkpoint
        self._folder = CheckpointFolder(Path(config.checkpoint.dir), config.name)
        self._writer, self._metrics, self._trim = writer, metrics, trim

    def due(self, partitions: list[Partition]) -> list[Partition]:
        return [p for p in partitions if p.journal_is_long or p.checkpoint_is_due(self._settings.interval_s)]

    def snapshot(self, partitions: list[Partition], *, handing_over: bool = False) -> None:
        """A snapshot that is due by the interval, or hands a partition over, is also a checkpoint."""
        if not partitions:
            return
        kept = {p for p in partitions if handing_over or p.checkpoint_is_due(self._settings.interval_s)}
        for partition, (header, pieces) in zip(partitions, self._writer.snapshot(partitions), strict=True):
            if partition in kept:
                partition.kept = (*partition.kept, partition.snapshot_offset)[-self._settings.keep :]
                partition.checkpointed_at_s = time.monotonic()
                self._trim(partition.number, partition.kept[0])
                self._save(partition, header, pieces)

    def _save(self, partition: Partition, header: Header, pieces: Pieces) -> None:
        try:
            path = self._folder.write(header, pieces)
            partition.unsaved_since_s = None
            log.info("partition %d: checkpoint %s", partition.number, path)
            self._folder.prune(partition.number, self._settings.keep, path)
        except OSError as error:
            self._metrics.count("checkpoint_errors")
            log.error(
                "partition %d: can't write a checkpoint in %s: %s. The stream goes on: the state topic has the model",
                *(partition.number, self._settings.dir, error.strerror),
            )
