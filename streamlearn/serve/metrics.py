"""The values behind `serve`'s /metrics. Only the event loop writes and reads them."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from streamlearn.observe import catalog
from streamlearn.observe.metrics import MAX_LABEL_LENGTH, Histogram, families_of
from streamlearn.serve.connections import Connections
from streamlearn.serve.replicas import Replicas


class ServeMetrics(Collector):
    def __init__(self, name: str, replicas: Replicas, connections: Connections) -> None:
        self._name, self._replicas, self._connections = name, replicas, connections
        # By route and status.
        self.requests = Counter({("predict", 200): 0, ("explain", 200): 0})
        self._predictions, self._request_s = 0, Histogram(catalog.STAGE_BUCKETS)

    def scored(self, events: int, took_s: float) -> None:
        self._predictions += events
        self._request_s.observe_one(took_s)

    def collect(self) -> Iterator[Family]:
        shards = {str(number): replica.shard for number, replica in self._replicas.by_number.items()}
        values: dict[tuple[str, ...], float | Histogram] = {
            ("serve_model_age_seconds",): self._replicas.age_s,
            **{("serve_step", number): shard.model.learned for number, shard in shards.items()},
            **{("serve_generation", number): shard.generation for number, shard in shards.items()},
            **{("serve_requests", route, str(status)): count for (route, status), count in self.requests.items()},
            ("serve_predictions",): self._predictions,
            **{
                ("serve_missing_fields", name[:MAX_LABEL_LENGTH]): n for name, n in dict(self._replicas.missing).items()
            },
            ("serve_connections",): len(self._connections.open),
            ("serve_request_seconds",): self._request_s,
        }
        return families_of(catalog.SERVE, self._name, values)
