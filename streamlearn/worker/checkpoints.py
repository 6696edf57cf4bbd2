"""Writing checkpoints beside the loop, so that no disk or store holds up the stream."""

import logging
import os
import threading
import time
from dataclasses import dataclass

from streamlearn.config.settings import Config
from streamlearn.observe.metrics import Metrics
from streamlearn.state.checkpoint import Header
from streamlearn.state.container import Pieces
from streamlearn.state.folder import CheckpointFile, CheckpointFolder, Retention
from streamlearn.state.stores import is_remote
from streamlearn.worker.origin import start_location

log = logging.getLogger(__name__)

CLOSE_TIMEOUT_S = 10.0
_MOST_RETRY_AFTER_S = 30.0
_ROOM_BYTES = 32 * 2**20


def retention_of(config: Config) -> Retention:
    named = CheckpointFile.named(os.path.basename(start_location(config) or ""))
    pinned_ms = named.created_ms if named and named.deployment == config.name else None
    return Retention(config.checkpoint.keep, config.checkpoint.history_s, pinned_ms, config.checkpoint.interval_s)


@dataclass(slots=True, eq=False)
class _Copy:
    header: Header
    data: bytes
    # Since when something has been committed that no file holds.
    since_s: float
    # When to try again. 0 until it has failed.
    due_s: float = 0.0


class CheckpointWriter:
    """Owns the checkpoints that aren't written yet: the newest of each shard, which is tried until it succeeds.

    No call blocks, but for `give_way` and `close`. Creating one raises ConfigError.
    """

    def __init__(self, config: Config, metrics: Metrics) -> None:
        self._settings, self._metrics, self._retention = config.checkpoint, metrics, retention_of(config)
        self._folder = CheckpointFolder(config.checkpoint.dir, config.name)
        self._unwritten: dict[int, _Copy] = {}
        self._changed, self._is_closing = threading.Condition(), False
        self._thread: threading.Thread | None = None

    def submit(self, header: Header, pieces: Pieces, since_s: float) -> None:
        """Copies the pieces. `since_s` is when the first commit was made that no earlier checkpoint holds."""
        data = b"".join(pieces)
        with self._changed:
            self._unwritten[header.partition] = _Copy(header, data, self.behind_since_s(header.partition) or since_s)
            self._changed.notify()
            if not self._thread:
                # A daemon, so that a store that hangs can't keep the process from ending.
                self._thread = threading.Thread(target=self._write_all, name="checkpoints", daemon=True)
                self._thread.start()

    def give_way(self, deadline_s: float) -> None:
        """Block while much waits for a disk, which soon takes it, so that many shards aren't all copied at once."""
        with self._changed:
            if not is_remote(self._settings.dir):
                self._changed.wait_for(self._has_room, deadline_s - time.monotonic())

    def _has_room(self) -> bool:
        copies = self._unwritten.values()
        return any(copy.due_s for copy in copies) or sum(len(copy.data) for copy in copies) <= _ROOM_BYTES

    def behind_since_s(self, number: int) -> float | None:
        copy = self._unwritten.get(number)
        return copy.since_s if copy else None

    def close(self) -> None:
        """Try each unwritten checkpoint once more, for CLOSE_TIMEOUT_S in all."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
            thread = self._thread
        if thread:
            thread.join(CLOSE_TIMEOUT_S)
        if self._unwritten:
            log.warning("stopping without the last checkpoint in %s. The state topic has the model", self._settings.dir)

    def _write_all(self) -> None:
        while self._write_next():
            pass

    def _write_next(self) -> bool:
        with self._changed:
            if not self._unwritten:
                self._thread = None
                return False
            # Of those that are due, the one that has waited longest.
            copy = min(self._unwritten.values(), key=lambda copy: (copy.due_s, copy.since_s))
            if not self._is_closing and (wait_s := copy.due_s - time.monotonic()) > 0:
                self._changed.wait(wait_s)
                return True
        is_written = self._write(copy)
        copy.due_s = time.monotonic() + min(self._settings.interval_s, _MOST_RETRY_AFTER_S)
        with self._changed:
            if (newest := self._unwritten[copy.header.partition]) is copy and (is_written or self._is_closing):
                del self._unwritten[copy.header.partition]
            elif is_written:
                newest.since_s = time.monotonic() - (time.time() - copy.header.created_ms / 1000)
            self._changed.notify_all()
        return True

    def _write(self, copy: _Copy) -> bool:
        number, name = copy.header.partition, None
        try:
            name = self._folder.write(copy.header, [copy.data])
            log.info("partition %d: checkpoint %s", number, self._folder.store.location_of(name))
            self._folder.prune(name, self._retention)
        except OSError as error:
            self._metrics.count("checkpoint_errors")
            failed = "remove old checkpoints" if name else "write a checkpoint"
            log.error(
                "partition %d: can't %s in %s: %s. The stream goes on: the state topic has the model",
                *(number, failed, self._settings.dir, error.strerror),
            )
        return name is not None
