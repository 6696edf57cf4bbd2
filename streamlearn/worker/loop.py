"""The worker's loop."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.group import Group
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.kafka.topics import Layout
from streamlearn.kafka.transactions import MAX_TRANSACTION_BYTES, Aborted, Transactions
from streamlearn.observe.health import Health
from streamlearn.observe.metrics import Metrics
from streamlearn.worker.background import Background
from streamlearn.worker.intake import Intake
from streamlearn.worker.keeper import Keeper
from streamlearn.worker.ledger import Ledger
from streamlearn.worker.partition import Partition
from streamlearn.worker.pipeline import Pipeline, Processed
from streamlearn.worker.publisher import Publisher
from streamlearn.worker.roster import Roster
from streamlearn.worker.state_writer import StateWriter

log = logging.getLogger(__name__)

_POLL_WHILE_LOADING_S = 0.01


class Worker:
    """Consumes, learns and commits until told to stop. It can be run once."""

    def __init__(self, cluster: Cluster, layout: Layout, metrics: Metrics, health: Health, starts_at_end: bool) -> None:
        config = cluster.config
        self._metrics, self._health = metrics, health
        self._transactions = Transactions(cluster, layout.message_bytes)
        self._background = Background(cluster, layout, starts_at_end)
        self._group = Group(cluster, self._before_rebalance)
        writer = StateWriter(config, self._transactions, layout.message_bytes, self._group.metadata, health.beat)
        formats = RecordFormats(config, lambda: metrics.count("registry_errors"))
        publisher = Publisher(config.topics, layout, self._transactions)
        self._formats, self._needs_keys = formats, config.topics.predictions in layout.compacted
        self._ledger = Ledger(self._transactions, publisher, writer, metrics)
        self._keeper = Keeper(config, writer, metrics, self._background.trim)
        self._intake = Intake(self._group, formats)
        self._roster = Roster(self._group, self._intake, self._background, self._keeper, metrics)

    def run(self, stop: threading.Event) -> None:
        """Blocks. Raises StateError or BrokerError for what only a person can mend."""
        with ExitStack() as cleanup:
            for close in (self._background.close, self._group.close, self._ledger.abandon):
                cleanup.callback(close)
            while not stop.is_set():
                self._health.beat()
                if self._transactions.prepare():
                    with self._recovering():
                        self._turn()
                self._background.watch_topics()
                self._health.ready = self._roster.is_ready
            self._health.ready = False
            self._before_rebalance(set(self._roster.running), lost=False)

    def _turn(self) -> None:
        if loaded := self._roster.follow_assignment():
            self._ledger.commit()
            self._roster.take_up(loaded)
        timeout_s = min(self._ledger.time_left_s, _POLL_WHILE_LOADING_S if self._roster.is_loading else 1)
        # A transaction holds a whole batch at least, so batches shrink with it after aborts.
        self._intake.poll(timeout_s, self._transactions.byte_limit / MAX_TRANSACTION_BYTES)
        for partition, messages, offsets in self._intake.batches():
            processed = (
                Pipeline(partition.pipeline.shard, partition.number, self._formats, self._needs_keys).process(messages)
                if messages
                else Processed()
            )
            self._ledger.add(partition, processed, offsets)
            if self._ledger.time_left_s == 0:
                self._commit()
        if self._ledger.time_left_s == 0 or self._ledger.is_empty:
            self._commit()

    def _commit(self) -> None:
        self._ledger.start_commit()
        due = self._keeper.due(list(self._roster.running.values()))
        # With a backlog, the next batches are worked on while the broker commits.
        if due or not self._intake.is_behind:
            self._ledger.finish_commit()
        self._snapshot(due)
        self._roster.report()

    def _before_rebalance(self, leaving: set[int], lost: bool) -> None:
        with self._recovering():
            if lost:
                raise Aborted("the group has given this worker's partitions to another")
            self._ledger.commit()
            running = self._roster.running.values()
            self._snapshot([p for p in running if p.number in leaving and p.unsaved_since_s], handing_over=True)
        self._roster.put_down(leaving)

    def _snapshot(self, partitions: list[Partition], *, handing_over: bool = False) -> None:
        try:
            self._keeper.snapshot(partitions, handing_over=handing_over)
        except Aborted:
            self._roster.discard(partitions)
            raise

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        """An abort doesn't unlearn, so every task that the transaction touched is restored."""
        try:
            yield
        except Aborted as error:
            log.warning("going back to the last commit: %s", error)
            self._metrics.count("aborts")
            self._roster.discard(self._ledger.abandon())
