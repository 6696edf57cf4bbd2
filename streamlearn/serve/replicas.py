"""The copies of the shards that requests are scored with."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from streamlearn.features.cells import count_rows
from streamlearn.features.reading import RECORD_TIME_FIELD
from streamlearn.features.selection import Selection
from streamlearn.model.one_row import OneRow
from streamlearn.records import Batch, Cells
from streamlearn.shard.shard import Shard
from streamlearn.state.journal import replay

T = TypeVar("T")

# A request waits for about this much of the journal to be applied. Longer turns waste less, and so catch up.
_TURN_S, _CATCHING_UP_TURN_S, _LONGEST_TURN_S = 0.002, 0.02, 0.2
_BEHIND_AFTER_S = 0.5
_LEAST_ROWS = 16
_LOOP_TURNS = 6
_WEIGH_EVERY_S = 5.0


@dataclass(slots=True, eq=False)
class Replica:
    shard: Shard
    # Of the events topic.
    partitions: tuple[int, ...]
    # How many shards there are, if the workers have `model.shards`.
    shards: int | None
    seconds_per_row: float = 1e-4
    selection: Selection = field(init=False)
    one_row: OneRow = field(init=False)
    # The fields that count most, and when to look for them again.
    _heavy: frozenset[str] = frozenset()
    _weigh_s: float = 0.0

    def __post_init__(self) -> None:
        self.selection = Selection(self.shard.settings.features)
        self.one_row = OneRow(self.shard.model, gives_quantiles=True)

    def count_missing(self, cells: Cells, missing: Counter[str]) -> None:
        """Add the rows that lack each of the fields that count most. The caller has the turn."""
        if (now_s := time.monotonic()) >= self._weigh_s or not self._heavy:
            self._heavy, self._weigh_s = frozenset(self.shard.model.heavy_fields()), now_s + _WEIGH_EVERY_S
            missing.update(dict.fromkeys(self._heavy, 0))
        if (rows := len(cells.starts) - 1) == 1:
            # For one row, a call to compiled code would cost as much as scoring it.
            if absent := self._heavy.difference(map(cells.names.__getitem__, cells.fields[: cells.starts[1]].tolist())):
                missing.update(absent)
            return
        present = dict(zip(cells.names, count_rows(cells).tolist(), strict=True))
        missing.update({name: rows - present.get(name, 0) for name in self._heavy})


class Replicas:
    """Owns the shards' copies, and their age. A model can't score while it learns, so its callers take turns."""

    def __init__(self) -> None:
        self.by_number: dict[int, Replica] = {}
        self.by_partition: dict[int, Replica] = {}
        # Of the events topic.
        self.partition_count = 0
        # It stays true once all shards were there.
        self.is_ready = False
        # When the copies last held all that was committed. The follower's thread sets it.
        self.current_s = time.monotonic()
        # As `read_fields` last found them. A shard never loses one.
        self.fields: dict[str, None] = {}
        # By field, the scored events that lacked it.
        self.missing = Counter[str]()
        # Whoever uses the shards holds it.
        self.turn = asyncio.Lock()

    @property
    def age_s(self) -> float:
        return time.monotonic() - self.current_s

    async def in_turn(self, work: Callable[[], T], *, is_long: bool) -> T:
        """Run what uses the shards. Long work gets a thread, so that the event loop goes on answering probes."""
        async with self.turn:
            return await asyncio.to_thread(work) if is_long else work()

    def read_fields(self) -> None:
        """Find the features that any shard has learned from. The caller has the turn."""
        for model in (replica.shard.model for replica in self.by_number.values() if replica.shard.model.learned):
            self.fields |= dict.fromkeys(field.name for field in model.encoder.columns.fields())
            self.fields |= dict.fromkeys(model.learner.enricher.fields.names if model.learner.enricher else ())
        self.fields.pop(RECORD_TIME_FIELD, None)

    async def replace(self, number: int, replica: Replica | None) -> None:
        """None is for a shard that no longer exists."""
        async with self.turn:
            self.by_number.pop(number, None)
            if replica:
                self.by_number[number] = replica
            self.by_partition = {partition: copy for copy in self.by_number.values() for partition in copy.partitions}
            self.partition_count = max(self.by_partition, default=-1) + 1
            self.fields = {}

    async def all_loaded(self) -> None:
        """The follower has read each partition of the state topic to its end."""
        wanted = max((replica.shards or 1 for replica in self.by_number.values()), default=1)
        self.is_ready |= len(self.by_number) >= wanted and len(self.by_partition) == self.partition_count

    async def apply(self, number: int, batches: list[Batch]) -> None:
        """Learn a few rows at a time, and let requests in between. They get half of the time at most."""
        replica, paused_s = self.by_number[number], time.perf_counter()
        for batch in batches:
            start = 0
            while start < len(batch):
                async with self.turn:
                    started_s = time.perf_counter()
                    least_s = _CATCHING_UP_TURN_S if self.age_s > _BEHIND_AFTER_S else _TURN_S
                    turn_s = min(max(least_s, started_s - paused_s), _LONGEST_TURN_S)
                    stop = min(start + max(int(turn_s / replica.seconds_per_row), _LEAST_ROWS), len(batch))
                    replay(replica.shard, batch.part(start, stop))
                paused_s = time.perf_counter()
                replica.seconds_per_row += 0.2 * (
                    (paused_s - started_s) / max(stop - start, _LEAST_ROWS) - replica.seconds_per_row
                )
                start = stop
                # A request takes several turns of the loop, from its bytes to its answer.
                for _ in range(_LOOP_TURNS):
                    await asyncio.sleep(0)
