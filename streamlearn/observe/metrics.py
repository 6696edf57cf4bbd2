"""The values behind /metrics. The worker's thread writes them, and scrapes read copies."""

import math
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version

import numpy as np
from numpy.typing import ArrayLike
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from streamlearn.config.settings import Config
from streamlearn.observe import catalog
from streamlearn.records import Reason
from streamlearn.shard.report import ClassTotals, Report

# Of a class's or a field's name.
MAX_LABEL_LENGTH = 100
_STAGES = ("decode", "model", "commit")

# A metric's name, and its label values after `model` and `partition`.
Values = dict[tuple[str, ...], float]


class PartitionMetrics:
    """One partition's series. Counters count what this process committed, so they add up over pods."""

    def __init__(self, report: Report) -> None:
        self.values: Values = {("dead_letters", reason): 0 for reason in Reason} | {("tombstones",): 0}
        # By source, as of the last commit.
        self.offsets = [0]
        # The sequence that the shard reached if its last commit succeeded although the answer was lost.
        self.sequence_in_doubt: int | None = None
        # The fields that have series, and when their weights were last taken.
        self.fields: set[str] = set()
        self.weighed_s = -math.inf
        self.report = report
        self.committed(report, Counter(), 0)

    def resume_from(self, report: Report, sequence: int, offsets: list[int]) -> None:
        """Take a restored shard's figures as the starting point, counting them if they are this process's doing."""
        if sequence != self.sequence_in_doubt:
            self.report = report
        self.sequence_in_doubt, self.offsets = None, offsets
        self.committed(report, Counter(), 0)

    def committed(self, report: Report, dead_letters: Counter[Reason], tombstones: int) -> None:
        # Changed as a copy, so that a scrape sees one commit's figures together.
        values, last = dict(self.values), self.report

        def add(amount: float, *key: str) -> None:
            values[key] = values.get(key, 0) + amount

        for metric in catalog.TOTALS:
            add(getattr(report.totals, metric.name) - getattr(last.totals, metric.name), metric.name)
        for name, totals in report.classes.items():
            before = last.classes.get(name) or ClassTotals()
            for field in ClassTotals.__struct_fields__:
                add(getattr(totals, field) - getattr(before, field), f"class_{field}", name[:MAX_LABEL_LENGTH])
        for name, usage in report.tables.items():
            add(usage.forgotten - last.tables[name].forgotten, "forgotten_keys", name)
        for reason, count in dead_letters.items():
            add(count, "dead_letters", reason)
        add(tombstones, "tombstones")
        self.values, self.report = values | _gauges(report), report

    def set(self, name: str, value: float, *labels: str) -> None:
        self.values[(name, *labels)] = value


def _gauges(report: Report) -> Values:
    gauges = {metric.name: getattr(report.recent, metric.name) for metric in catalog.RECENT} | {
        "generation": report.generation,
        "drift": report.drifting,
        "features": report.features,
        "budget_used_ratio": report.support / report.budget if report.budget else None,
        "waiting_events": report.waiting_events,
        "waiting_labels": report.waiting_labels,
        "window_seconds": report.window_s,
        "window_overdue_seconds": report.overdue_s,
        "threshold": report.threshold,
    }
    values: Values = {(name,): value for name, value in gauges.items() if value is not None}
    for table, usage in report.tables.items():
        values |= {("table_keys", table): usage.keys, ("table_used_ratio", table): usage.keys / usage.most_keys}
    return values


class _Histogram:
    """Takes a whole array of observations at once, which the client library's can't."""

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self._bounds = np.array(bounds)
        self._counts_and_sum = (np.zeros(len(bounds) + 1, np.int64), 0.0)

    def observe(self, values: ArrayLike) -> None:
        counts, total = self._counts_and_sum
        added = np.bincount(np.searchsorted(self._bounds, values), minlength=len(counts))
        self._counts_and_sum = (counts + added, total + float(np.sum(values)))

    def add_to(self, family: HistogramMetricFamily, labels: list[str]) -> None:
        counts, total = self._counts_and_sum
        bounds = [*map(str, self._bounds.tolist()), "+Inf"]
        family.add_metric(labels, list(zip(bounds, np.cumsum(counts).tolist(), strict=True)), total)


class Metrics(Collector):
    """All of a worker's series. Those of a partition go when it is removed from `partitions`."""

    def __init__(self, config: Config) -> None:
        self._model = config.name
        self.partitions: dict[int, PartitionMetrics] = {}
        self._values: Values = {(metric.name,): 0 for metric in catalog.WORKER if metric.kind == "counter"}
        self._values["info", version("streamlearn"), config.model.task, config.model.learner] = 1
        self._histograms = {
            (metric.name, *labels): _Histogram(metric.buckets)
            for metric in catalog.WORKER
            if metric.kind == "histogram"
            for labels in ([(stage,) for stage in _STAGES] if metric.labels else [()])
        }

    def count(self, name: str) -> None:
        self._values[name,] += 1

    def observe(self, name: str, values: ArrayLike, *labels: str) -> None:
        self._histograms[(name, *labels)].observe(values)

    def collect(self) -> Iterator[Family]:
        families = {metric.name: family_of(metric) for metric in catalog.OF_WORKERS}
        partitions = dict(self.partitions)
        samples = [(self._values | {("partitions",): len(partitions)}, [self._model])]
        samples += [(dict(series.values), [self._model, str(number)]) for number, series in partitions.items()]
        for values, first_labels in samples:
            for (name, *labels), value in values.items():
                family = families[name]
                assert not isinstance(family, HistogramMetricFamily)
                family.add_metric([*first_labels, *labels], value)
        for (name, *labels), histogram in self._histograms.items():
            family = families[name]
            assert isinstance(family, HistogramMetricFamily)
            histogram.add_to(family, [self._model, *labels])
        return iter(families.values())


def family_of(metric: catalog.Metric) -> CounterMetricFamily | GaugeMetricFamily | HistogramMetricFamily:
    labels = ("model", *metric.labels)
    if metric.kind == "histogram":
        return HistogramMetricFamily(metric.full_name, metric.help, labels=labels)
    kind = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
    return kind(metric.full_name, metric.help, labels=labels)
