"""Which partitions this worker runs, is restoring, or has put down for a rebalance."""

import logging
import time
from collections import Counter

from streamlearn.kafka.group import Group
from streamlearn.observe.metrics import Metrics, PartitionMetrics
from streamlearn.worker.background import Background, Load
from streamlearn.worker.intake import Intake
from streamlearn.worker.keeper import Keeper
from streamlearn.worker.partition import Partition

log = logging.getLogger(__name__)

_REPORT_EVERY_S = 0.25


class Roster:
    """A task that is put down is taken up again only if nothing was committed for it meanwhile."""

    def __init__(self, group: Group, intake: Intake, background: Background, keeper: Keeper, metrics: Metrics) -> None:
        self._group, self._intake, self._background = group, intake, background
        self._keeper, self._metrics = keeper, metrics
        self.running: dict[int, Partition] = {}
        self._put_down: dict[int, Partition] = {}
        self._loading: dict[int, Load] = {}
        # By partition, the sequence that its last commit reached if it succeeded although its answer was lost.
        self._in_doubt: dict[int, int] = {}
        self._assignments = 0
        self._reported_s = 0.0

    @property
    def is_loading(self) -> bool:
        return bool(self._loading)

    @property
    def is_ready(self) -> bool:
        """Whether the worker has joined the group and holds the task of every partition that it owns."""
        return self._group.assignments > 0 and self._group.owned <= self.running.keys() | self._put_down.keys()

    def put_down(self, leaving: set[int]) -> None:
        """Stop every partition, none of which may have anything uncommitted."""
        for number in list(self.running):
            self._intake.stop(number)
            self._put_down[number] = self.running.pop(number)
        for number in leaving & self._loading.keys():
            self._loading.pop(number).cancelled.set()

    def discard(self, partitions: list[Partition]) -> None:
        """Drop tasks that are ahead of what was committed, so that they are restored."""
        for partition in partitions:
            self._intake.stop(partition.number)
            self.running.pop(partition.number, None)
            self._in_doubt[partition.number] = partition.sequence

    def follow_assignment(self) -> list[tuple[Partition, float]]:
        """Start restoring what the group has given, and hand out what is ready for `take_up`. Raises StateError."""
        owned = self._group.owned
        for _ in range(self._assignments, self._group.assignments):
            self._metrics.count("rebalances")
            log.info("assigned partitions: %s", ", ".join(map(str, sorted(owned))) or "none, so this is a spare")
        self._assignments = self._group.assignments
        if self._group.settled:
            for number in (self._put_down.keys() | self._metrics.partitions.keys()) - owned:
                self._put_down.pop(number, None)
                self._metrics.partitions.pop(number, None)
        # Those put down go first: they need only a look at the offsets.
        for number in sorted(owned - self.running.keys() - self._loading.keys(), key=lambda n: n not in self._put_down):
            self._loading[number] = self._background.load(number, self._put_down.get(number))
        done = [number for number, load in self._loading.items() if load.result.done()]
        return [self._loading.pop(number).result.result() for number in done]

    def report(self) -> None:
        """Refresh the gauges that change without a commit."""
        now_s = time.monotonic()
        if now_s - self._reported_s < _REPORT_EVERY_S:
            return
        self._reported_s = now_s
        for number, partition in self.running.items():
            series = self._metrics.partitions[number]
            series.set("checkpoint_age_seconds", now_s - (partition.unsaved_since_s or now_s))
            series.set("snapshot_bytes", partition.snapshot_bytes)
            self._intake.report_lag(partition, series)
        for number in self._loading.keys() & self._metrics.partitions.keys():
            self._metrics.partitions[number].set("lag_seconds", now_s - self._loading[number].started_s)

    def take_up(self, loaded: list[tuple[Partition, float]]) -> None:
        """Run restored partitions. This may write snapshots, so no transaction may be open."""
        kept = {partition for partition, _ in loaded if self._put_down.pop(partition.number, None) is partition}
        self._keeper.snapshot([partition for partition, _ in loaded if partition.needs_snapshot])
        for partition, took_s in loaded:
            if partition.is_new:
                # Something else wrote to the state topic first. Loading again finds out what.
                continue
            if partition not in kept:
                self._announce(partition, took_s)
            self.running[partition.number] = partition
            self._intake.start(partition)

    def _announce(self, partition: Partition, took_s: float) -> None:
        report = partition.pipeline.shard.report()
        series = self._metrics.partitions.setdefault(partition.number, PartitionMetrics(report))
        if self._in_doubt.pop(partition.number, None) == partition.sequence:
            series.committed(report, Counter(), 0)
        series.resume_from(report)
        series.set("restore_seconds", took_s)
        places = " and ".join(f"offset {source.offset} of {source.topic}" for source in partition.inputs)
        if partition.kept:
            self._metrics.count("restores")
            model = f"restored a model of {report.totals.learned:,} labels in {took_s:.2f} s"
        else:
            model = "starting a new model"
        log.info("partition %d: %s, reading from %s", partition.number, model, places)
