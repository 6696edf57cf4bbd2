"""The values behind `serve`'s /metrics. Only the event loop writes and reads them."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import HistogramMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from streamlearn.observe import catalog
from streamlearn.observe.metrics import family_of
from streamlearn.serve.connections import Connections
from streamlearn.serve.replicas import Replicas

_METRICS = {metric.name.removeprefix("serve_"): metric for metric in catalog.SERVE}
_BUCKETS = _METRICS["request_seconds"].buckets


class ServeMetrics(Collector):
    def __init__(self, name: str, replicas: Replicas, connections: Connections) -> None:
        self._name, self._replicas, self._connections = name, replicas, connections
        # By route and status.
        self.requests = Counter({("predict", 200): 0, ("explain", 200): 0})
        self._predictions, self._counts, self._total_s = 0, [0] * (len(_BUCKETS) + 1), 0.0

    def scored(self, events: int, took_s: float) -> None:
        self._predictions += events
        self._counts[bisect_left(_BUCKETS, took_s)] += 1
        self._total_s += took_s

    def collect(self) -> Iterator[Family]:
        shards = {str(number): replica.shard for number, replica in self._replicas.by_number.items()}
        samples: dict[str, dict[tuple[str, ...], float]] = {
            "model_age_seconds": {(): self._replicas.age_s},
            "step": {(number,): shard.model.learned for number, shard in shards.items()},
            "generation": {(number,): shard.generation for number, shard in shards.items()},
            "requests": {(route, str(status)): count for (route, status), count in self.requests.items()},
            "predictions": {(): self._predictions},
            "connections": {(): len(self._connections.open)},
        }
        for name, metric in _METRICS.items():
            family = family_of(metric)
            if isinstance(family, HistogramMetricFamily):
                buckets = zip([*map(str, _BUCKETS), "+Inf"], accumulate(self._counts), strict=True)
                family.add_metric([self._name], list(buckets), self._total_s)
            else:
                for labels, value in samples[name].items():
                    family.add_metric([self._name, *labels], value)
            yield family
