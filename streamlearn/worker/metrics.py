"""What a transaction adds to the metrics."""

import time
from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from streamlearn.observe.metrics import Metrics
from streamlearn.quality.report import Report
from streamlearn.records import Reason
from streamlearn.worker.durable import DurableShard
from streamlearn.worker.pipeline import Processed


class PendingMetrics:
    """Kept back until the transaction is committed, so that nothing aborted is ever counted."""

    def __init__(self) -> None:
        self._timestamps_ms: list[NDArray[np.int64]] = []
        self._decode_s: list[float] = []
        self._model_s: list[float] = []
        self._dead_letters: defaultdict[DurableShard, Counter[Reason]] = defaultdict(Counter)
        # It has every shard that was added, if only with 0.
        self._tombstones: Counter[DurableShard] = Counter()
        self._reached: list[tuple[DurableShard, Report, list[int]]] = []
        self._closed_at_s = 0.0

    def add(self, shard: DurableShard, processed: Processed) -> None:
        self._timestamps_ms += processed.timestamps_ms
        self._tombstones[shard] += processed.tombstones
        for letter in processed.dead_letters:
            self._dead_letters[shard][letter.reason] += 1
        if processed.batches:
            self._decode_s.append(processed.decode_s)
            self._model_s.append(processed.model_s)

    def close(self) -> None:
        """Note where the shards stand as the commit starts, since they go on while it runs."""
        self._closed_at_s = time.time()
        self._reached = [(shard, shard.state.report(), shard.offsets) for shard in self._tombstones]

    def count(self, metrics: Metrics, commit_s: float) -> None:
        """A transaction of snapshots alone counts for nothing."""
        if not self._reached:
            return
        metrics.count("commits")
        for stage, times_s in (("decode", self._decode_s), ("model", self._model_s), ("commit", [commit_s])):
            metrics.observe("stage_seconds", times_s, stage)
        if self._timestamps_ms:
            stamps_ms = np.concatenate(self._timestamps_ms)
            # Kafka gives -1 for a record without a timestamp.
            delays_s = self._closed_at_s + commit_s - stamps_ms[stamps_ms > 0] / 1000
            metrics.observe("latency_seconds", np.maximum(delays_s, 0))
        for shard, report, offsets in self._reached:
            series = metrics.partitions[shard.number]
            series.committed(report, self._dead_letters[shard], self._tombstones[shard])
            series.offsets = offsets
