"""Writing journal entries and snapshots to the state topic."""

import time
from collections.abc import Callable

from streamlearn.config.settings import Config
from streamlearn.kafka.transactions import Receipt, Transactions
from streamlearn.state.checkpoint import Header, encode_checkpoint
from streamlearn.state.chunks import Kind, cut, size_of
from streamlearn.state.container import Pieces
from streamlearn.worker.partition import Partition


class StateWriter:
    """Writes journal entries and snapshots. Raises Aborted, after which the partitions must be restored."""

    def __init__(
        self,
        config: Config,
        transactions: Transactions,
        message_bytes: int,
        membership: Callable[[], object],
        beat: Callable[[], None],
    ) -> None:
        """`membership` gives the group metadata to commit with. `beat` is called at each commit."""
        self._beat = beat
        self._config, self._transactions, self._membership = config, transactions, membership
        self._chunk_bytes = message_bytes // 2

    def journal(self, partition: Partition, pieces: Pieces) -> None:
        """Add to the open transaction."""
        for value in cut(Kind.JOURNAL, pieces, self._chunk_bytes):
            self._write(partition, value)
        partition.journal_bytes += size_of(pieces)

    def start_commit(self, partitions: list[Partition]) -> None:
        """Have the open transaction end with the partitions' offsets and marks."""
        positions = [position for partition in partitions for position in partition.positions()]
        self._transactions.start_commit(positions, self._membership())
        self._beat()

    def snapshot(self, partitions: list[Partition]) -> list[tuple[Header, Pieces]]:
        """Write and commit snapshots of tasks that have nothing uncommitted, and give what was written."""
        # Committing these would otherwise publish predictions without their journal and offsets.
        assert not self._transactions.is_open
        started_s = time.monotonic()
        checkpoints = [partition.next_checkpoint(self._config.name) for partition in partitions]
        encoded = [encode_checkpoint(checkpoint) for checkpoint in checkpoints]
        unfinished: list[tuple[Partition, Receipt]] = []
        room = self._transactions.byte_limit
        for partition, pieces in zip(partitions, encoded, strict=True):
            receipt = Receipt()
            for index, value in enumerate(cut(Kind.SNAPSHOT, pieces, self._chunk_bytes)):
                if room <= 0:
                    self._commit_snapshots(unfinished, partition)
                    room = self._transactions.byte_limit
                self._write(partition, value, **({} if index else {"on_delivery": receipt}))
                room -= len(value)
            unfinished.append((partition, receipt))
        self._commit_snapshots(unfinished)
        for partition, pieces in zip(partitions, encoded, strict=True):
            partition.snapshot_bytes, partition.snapshot_s = size_of(pieces), time.monotonic() - started_s
        return [(checkpoint.header, pieces) for checkpoint, pieces in zip(checkpoints, encoded, strict=True)]

    def _commit_snapshots(self, written: list[tuple[Partition, Receipt]], *partly_written: Partition) -> None:
        """A snapshot counts, and its partition's mark moves, with the commit of its last record."""
        self._transactions.flush()
        for partition, receipt in written:
            partition.sequence += 1
            partition.journal_bytes, partition.journal_s, partition.needs_snapshot = 0, 0.0, False
            # A new partition's mark stays at the topic's start if another's records got in first.
            partition.is_new &= receipt.offset != partition.snapshot_offset
            partition.snapshot_offset = 0 if partition.is_new else receipt.offset
        self.start_commit([partition for partition, _ in written] + list(partly_written))
        self._transactions.finish_commit()
        written.clear()

    def _write(self, partition: Partition, value: bytes, **options: object) -> None:
        name = self._config.name.encode()
        self._transactions.write(self._config.topics.state, name, value, partition=partition.number, **options)
