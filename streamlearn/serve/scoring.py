"""Events to predictions in the shape of the topic's. Many requests that arrive together share one call to a model."""

import asyncio
from functools import partial

import numpy as np

from streamlearn.codecs.predictions import Origins, Prediction, as_records
from streamlearn.codecs.raw_batch import dense_spans
from streamlearn.errors import StateError
from streamlearn.records import Predictions
from streamlearn.serve.instances import Instance
from streamlearn.serve.replicas import Replica, Replicas
from streamlearn.values.table import table_from_flat_rows

# A large request is scored so many events at a time, and others get their turn in between.
_AT_ONCE, _EXPLAINED_AT_ONCE = 256, 32
# Requests of up to so many bytes together are quickly read and scored, whatever they hold.
SMALL_BYTES = 2**14
# So many events are quicker one by one than in a table.
FEW_EVENTS = 8
# The turns of the event loop that take a request from its socket to its handler.
_GATHERING_TURNS = 4


class Scorer:
    """For the event loop."""

    def __init__(self, replicas: Replicas) -> None:
        self._replicas = replicas
        # The events that wait for others, and the predictions that they will all get.
        self.gathered: list[Instance] = []
        self._gathered_bytes = 0
        self._predictions: asyncio.Task[list[Prediction]]

    async def with_others(self, instances: list[Instance], size_bytes: int) -> list[Prediction]:
        """`predict`, together with the requests that have arrived already. No timer is involved."""
        if not (start := len(self.gathered)):
            self._predictions = asyncio.create_task(self._predict_gathered())
        self.gathered += instances
        self._gathered_bytes += size_bytes
        return (await self._predictions)[start : start + len(instances)]

    async def _predict_gathered(self) -> list[Prediction]:
        for _ in range(_GATHERING_TURNS):
            await asyncio.sleep(0)
        instances, is_long = self.gathered, self._gathered_bytes > SMALL_BYTES
        self.gathered, self._gathered_bytes = [], 0
        return await self._replicas.in_turn(partial(self.predict, instances), is_long=is_long)

    async def score(self, instances: list[Instance], *, explains: bool) -> list[Prediction]:
        """`predict` on a thread, in several turns."""
        predictions, size = [], _EXPLAINED_AT_ONCE if explains else _AT_ONCE
        for start in range(0, len(instances), size):
            work = partial(self.predict, instances[start : start + size], explains)
            predictions += await self._replicas.in_turn(work, is_long=True)
        return predictions

    def predict(self, instances: list[Instance], explains: bool = False) -> list[Prediction]:
        """The caller has the replicas' turn. Raises StateError if an event's shard isn't there."""
        if len(instances) <= FEW_EVENTS and not explains:
            return list(map(self._predict_one, instances))
        by_replica: dict[Replica, list[int]] = {}
        for at, instance in enumerate(instances):
            by_replica.setdefault(self._replica_of(instance.partition), []).append(at)
        found: dict[int, Prediction] = {}
        for replica, places in by_replica.items():
            for span in dense_spans([instances[at].record.features or {} for at in places], 0, len(places)):
                events = [instances[at] for at in places[span]]
                found.update(zip(places[span], self._predict_table(replica, events, explains), strict=True))
        return [found[at] for at in range(len(instances))]

    def _replica_of(self, partition: int) -> Replica:
        if not (replica := self._replicas.by_partition.get(partition)):
            raise StateError(f"no shard reads partition {partition} yet")
        return replica

    def _predict_one(self, instance: Instance) -> Prediction:
        record, partition, received_ms = instance
        replica = self._replica_of(partition)
        if replica.one_row.put(record.features or {}, record.time_ms, received_ms):
            steps = replica.one_row.score(record.value)
            if (predictions := replica.shard.unexplained(steps)) is not None:
                replica.count_missing(steps.cells, self._replicas.missing)
                return _records(predictions, [instance])[0]
        return self._predict_table(replica, [instance], False)[0]

    def _predict_table(self, replica: Replica, events: list[Instance], explains: bool) -> list[Prediction]:
        timed = [instance.record.time_ms is not None for instance in events]
        times_ms = [received_ms if record.time_ms is None else record.time_ms for record, _, received_ms in events]
        table = replica.selection.apply(table_from_flat_rows([instance.record.features or {} for instance in events]))
        times = np.array(times_ms, np.int64), np.array(timed) if any(timed) else None
        values = np.array([instance.record.value for instance in events])
        cells = replica.shard.model.read(table, *times)
        replica.count_missing(cells, self._replicas.missing)
        return _records(replica.shard.predict(cells, *times, values, explains=explains), events)


def _records(predictions: Predictions, events: list[Instance]) -> list[Prediction]:
    ids, partitions, copied = zip(*[(record.id, at, record.copied or None) for record, at, _ in events], strict=True)
    return as_records(predictions, Origins(ids, partitions, [None] * len(events), copied if any(copied) else ()))
