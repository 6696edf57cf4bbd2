"""Events to predictions in the shape of the topic's. Requests that arrive together share one call to a model."""

import asyncio
from functools import partial

import numpy as np

from streamlearn.codecs.predictions import Origins, Prediction, as_records
from streamlearn.codecs.raw_batch import dense_spans
from streamlearn.errors import StateError
from streamlearn.serve.instances import Instance
from streamlearn.serve.replicas import Replica, Replicas
from streamlearn.values.table import table_from_flat_rows

# A large request is scored so many events at a time, and others get their turn in between.
_AT_ONCE, _EXPLAINED_AT_ONCE = 256, 32
# Requests of up to so many bytes together are quickly read and scored, whatever they hold.
SMALL_BYTES = 2**14
# The turns of the event loop that take a request from its socket to its handler.
_GATHERING_TURNS = 4


class Scorer:
    """For the event loop. A call to a model costs far more than a row of it, and results don't depend on the others."""

    def __init__(self, replicas: Replicas) -> None:
        self._replicas = replicas
        self._waiting: list[tuple[list[Instance], asyncio.Future[list[Prediction]]]] = []
        self._waiting_bytes = 0
        self._is_busy = False
        self._task: asyncio.Task[None] | None = None

    async def score(self, instances: list[Instance], body_bytes: int, *, explains: bool) -> list[Prediction]:
        """Raises StateError if an event's shard isn't there."""
        predictions, size = [], _EXPLAINED_AT_ONCE if explains else _AT_ONCE
        for start in range(0, len(instances), size):
            part = instances[start : start + size]
            if explains:
                predictions += await self._replicas.in_turn(partial(self._predict, part, explains=True), is_long=True)
            else:
                predictions += await self._with_others(part, body_bytes)
        return predictions

    def _with_others(self, instances: list[Instance], body_bytes: int) -> asyncio.Future[list[Prediction]]:
        if not self._waiting:
            self._task = asyncio.create_task(self._score_waiting())
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((instances, answer))
        self._waiting_bytes += body_bytes
        return answer

    async def _score_waiting(self) -> None:
        # While requests overlap, let those that have already arrived get this far too. No timer is involved.
        for _ in range(_GATHERING_TURNS * self._is_busy):
            await asyncio.sleep(0)
        waiting, is_long, start = self._waiting, self._waiting_bytes > SMALL_BYTES, 0
        self._waiting, self._waiting_bytes = [], 0
        self._is_busy = len(waiting) > 1
        together = [instance for instances, _ in waiting for instance in instances]
        try:
            predictions = await self._replicas.in_turn(partial(self._predict, together), is_long=is_long)
        except Exception as error:
            for answer in (answer for _, answer in waiting if not answer.done()):
                answer.set_exception(error)
            return
        for instances, answer in waiting:
            if not answer.done():
                answer.set_result(predictions[start : start + len(instances)])
            start += len(instances)

    def _predict(self, instances: list[Instance], *, explains: bool = False) -> list[Prediction]:
        by_replica: dict[Replica, list[int]] = {}
        for at, instance in enumerate(instances):
            if not (replica := self._replicas.by_partition.get(instance.partition)):
                raise StateError(f"no shard reads partition {instance.partition} yet")
            by_replica.setdefault(replica, []).append(at)
        found: dict[int, Prediction] = {}
        for replica, places in by_replica.items():
            rows = [instances[at].record.features or {} for at in places]
            for span in dense_spans(rows, 0, len(rows)):
                events = [instances[at] for at in places[span]]
                timed = [instance.record.time_ms is not None for instance in events]
                times_ms = [
                    received_ms if record.time_ms is None else record.time_ms for record, _, received_ms in events
                ]
                table = replica.selection.apply(table_from_flat_rows(rows[span]))
                times = np.array(times_ms, np.int64), np.array(timed) if any(timed) else None
                values = np.array([instance.record.value for instance in events])
                cells = replica.shard.model.read(table, *times)
                replica.count_missing(cells, self._replicas.missing)
                predictions = replica.shard.predict(cells, *times, values, explains=explains)
                ids, copied = [record.id for record, *_ in events], [record.copied or None for record, *_ in events]
                origins = Origins(ids, [instance.partition for instance in events], [None] * len(events), copied)
                records = as_records(predictions, origins)
                found.update(zip(places[span], records, strict=True))
        return [found[at] for at in range(len(instances))]
