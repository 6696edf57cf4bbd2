"""What a transaction adds to the metrics, kept back until it is committed."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from streamlearn.observe.metrics import Metrics
from streamlearn.records import Reason
from streamlearn.shard.report import Report
from streamlearn.worker.partition import Partition
from streamlearn.worker.pipeline import Processed


class Tally:
    def __init__(self) -> None:
        self._timestamps_ms: list[NDArray[np.int64]] = []
        self._decode_s: list[float] = []
        self._model_s: list[float] = []
        self._dead_letters: defaultdict[int, Counter[Reason]] = defaultdict(Counter)
        self._tombstones: Counter[int] = Counter()
        self._reached: list[tuple[int, Report, list[int]]] = []
        self._closed_at_s = 0.0

    def add(self, partition: int, processed: Processed) -> None:
        self._timestamps_ms += processed.timestamps_ms
        self._tombstones[partition] += processed.tombstones
        for letter in processed.dead_letters:
            self._dead_letters[partition][letter.reason] += 1
        if processed.batches:
            self._decode_s.append(processed.decode_s)
            self._model_s.append(processed.model_s)

    def close(self, partitions: Iterable[Partition]) -> None:
        """Note where the tasks stand as the commit starts, since they go on while it runs."""
        self._closed_at_s = time.time()
        self._reached = [(each.number, each.pipeline.shard.report(), each.offsets) for each in partitions]

    def count(self, metrics: Metrics, commit_s: float) -> None:
        metrics.count("commits")
        for stage, times_s in (("decode", self._decode_s), ("model", self._model_s), ("commit", [commit_s])):
            metrics.observe("stage_seconds", times_s, stage)
        if self._timestamps_ms:
            stamps_ms = np.concatenate(self._timestamps_ms)
            # Kafka gives -1 for a record without a timestamp.
            delays_s = self._closed_at_s + commit_s - stamps_ms[stamps_ms > 0] / 1000
            metrics.observe("latency_seconds", np.maximum(delays_s, 0))
        for number, report, offsets in self._reached:
            series = metrics.partitions[number]
            series.committed(report, self._dead_letters[number], self._tombstones[number])
            series.offsets = offsets
