"""The open transaction, and the order in which it is committed."""

import contextlib
import time
from dataclasses import dataclass, field

from streamlearn.errors import BrokerError
from streamlearn.kafka.transactions import Aborted, Transactions
from streamlearn.observe.metrics import Metrics
from streamlearn.records import Batch, size_of_headers
from streamlearn.state.journal import JournalEntry, encode_journal
from streamlearn.worker.partition import Partition
from streamlearn.worker.pipeline import Processed
from streamlearn.worker.publisher import Publisher
from streamlearn.worker.state_writer import StateWriter
from streamlearn.worker.tally import Tally

COMMIT_INTERVAL_S = 0.1
# A prediction, and a journal row besides its features.
_BYTES_PER_ROW = 200
# A journal sent as it grows travels while the next batch is worked on, and not while the commit waits.
_JOURNAL_ENTRY_BYTES = 2**19


@dataclass(slots=True)
class _Unjournalled:
    offsets: list[int] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    size_bytes: int = 0


@dataclass(slots=True)
class _Transaction:
    partitions: dict[Partition, _Unjournalled] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)
    size_bytes: int = 0
    opened_s: float = 0.0


class Ledger:
    """Tasks run ahead of the commit. After Aborted, those that `abandon` names must be restored.

    A producer has one transaction at a time. So what is added during a commit is held, and written
    once that commit has succeeded.
    """

    def __init__(self, transactions: Transactions, publisher: Publisher, writer: StateWriter, metrics: Metrics) -> None:
        self._transactions, self._publisher, self._writer, self._metrics = transactions, publisher, writer, metrics
        self._open = _Transaction()
        self._committing: _Transaction | None = None
        self._held: list[tuple[Partition, Processed, list[int]]] = []

    def add(self, partition: Partition, processed: Processed, offsets: list[int]) -> None:
        """Take what a task gave for the records below `offsets`. Readers see it once it is committed."""
        if self.is_empty:
            self._open.opened_s = time.monotonic()
        self._open.partitions.setdefault(partition, _Unjournalled())
        self._open.tally.add(partition.number, processed)
        self._open.size_bytes += _size_of_rows(processed) + _size_of_extras(processed)
        self._held.append((partition, processed, offsets))
        if not self._transactions.is_committing:
            self._collect_commit()
            self._write_held()

    @property
    def is_empty(self) -> bool:
        return not self._open.partitions

    @property
    def time_left_s(self) -> float:
        """Until the next commit is due."""
        if self.is_empty:
            return COMMIT_INTERVAL_S
        if self._open.size_bytes >= self._transactions.byte_limit:
            return 0.0
        return max(0.0, self._open.opened_s + COMMIT_INTERVAL_S - time.monotonic())

    def commit(self) -> None:
        """Blocks until all that was added is committed."""
        self.start_commit()
        self.finish_commit()

    def start_commit(self) -> None:
        """Blocks only for the commit before it."""
        if not self.is_empty:
            self.finish_commit()
            self._close()

    def finish_commit(self) -> None:
        """Blocks for a commit that was started, if there is one."""
        self._collect_commit()
        self._write_held()

    def abandon(self) -> list[Partition]:
        """Give up all that isn't known to be committed, and name the partitions whose tasks have learned from it."""
        with contextlib.suppress(Aborted, BrokerError):
            self._collect_commit()
        self._transactions.abandon()
        touched, self._open, self._held = list(self._open.partitions), _Transaction(), []
        return touched

    def _close(self) -> None:
        """The rest of the journal, then the offsets and the commit."""
        for partition, rest in self._open.partitions.items():
            if rest.batches or rest.offsets != partition.offsets:
                self._write_journal(partition, rest)
        self._writer.start_commit(list(self._open.partitions))
        self._committing, self._open = self._open, _Transaction()
        self._committing.tally.close(self._committing.partitions)

    def _collect_commit(self) -> None:
        """Only a commit that has succeeded is counted. The tasks of one that failed are left to `abandon`."""
        if committing := self._committing:
            self._committing = None
            try:
                took_s = self._transactions.finish_commit()
            except Exception:
                self._open.partitions |= committing.partitions
                raise
            committing.tally.count(self._metrics, took_s)

    def _write_held(self) -> None:
        held, self._held = self._held, []
        for partition, processed, offsets in held:
            self._publisher.publish(partition.number, processed)
            rest = self._open.partitions[partition]
            rest.offsets = offsets
            rest.batches += processed.batches
            rest.size_bytes += _size_of_rows(processed)
            partition.journal_s += processed.model_s
            if rest.size_bytes >= _JOURNAL_ENTRY_BYTES:
                self._write_journal(partition, rest)

    def _write_journal(self, partition: Partition, rest: _Unjournalled) -> None:
        partition.advance(rest.offsets)
        entry = JournalEntry(partition.sequence, tuple(rest.offsets), rest.batches)
        self._writer.journal(partition, encode_journal(entry))
        rest.batches, rest.size_bytes = [], 0


def _size_of_rows(processed: Processed) -> int:
    return sum(batch.features.numbers.nbytes + _BYTES_PER_ROW * len(batch) for batch in processed.batches)


def _size_of_extras(processed: Processed) -> int:
    """Dead letters, and predictions that carry fields or headers of their events, can be of any size."""
    size = sum(len(letter.original.value) for letter in processed.dead_letters)
    if processed.has_copies:
        size += sum(map(len, processed.values)) + sum(map(size_of_headers, processed.headers))
    return size
