"""A shard's fetched records, given out in the order in which to apply them.

Several inputs are merged by record time, the earlier input first on a tie, so that a backlog is learned as it
happened. A record is held back only while another input may still have an earlier one to deliver.
"""

import math
import sys
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.messages import Messages
from streamlearn.worker.pool import MessagePool, Slots

# The merge needs a record's successor to know when it is due.
LOOK_AHEAD = 2

EARLIEST = -(2**63)
_NO_TIMES = np.zeros(0, np.int64)

TimesOf = Callable[[Messages], NDArray[np.int64]]


class _Chunk(NamedTuple):
    # In the pool, if their input is merged with others.
    messages: Messages | Slots
    size_bytes: int
    arrived_s: float


class InputBuffer:
    """What has been fetched from one partition and not yet merged. It owns the offset to fetch from."""

    def __init__(self, offset: int, times_of: TimesOf, pool: MessagePool | None) -> None:
        """Only an input that is merged with others has a pool, and has its times read."""
        self.fetch_offset, self.is_merged, self._pool = offset, pool is not None, pool
        # Whether the merge goes on without this input, because it has nothing more to deliver for now.
        self.is_idle = False
        self.count = self.size_bytes = 0
        # All that it has given out.
        self.popped_bytes = 0
        self._times_of = times_of
        self._chunks: deque[_Chunk] = deque()
        # When each record is due. The last one's may yet fall, once its successor is known.
        self.due_ms = _NO_TIMES
        # The time of the last record that it has taken.
        self.last_time_ms = EARLIEST

    @property
    def next_offset(self) -> int:
        """The first offset that hasn't been given out."""
        if not self._chunks:
            return self.fetch_offset
        first = self._chunks[0].messages
        return (
            first.offsets.item(0)
            if isinstance(first, Messages)
            else cast("MessagePool", self._pool).offset_of(first[0])
        )

    @property
    def horizon_ms(self) -> int:
        """The earliest that its last record, or any that is yet to come, can be due."""
        return self.due_ms.item(-2) if self.count >= LOOK_AHEAD else EARLIEST

    def add(
        self, messages: Messages | None, next_offset: int, room_bytes: int = sys.maxsize, now_s: float = 0.0
    ) -> None:
        """Take the records below `next_offset`, or None for the partition's end (EOF).

        Those that don't fit in `room_bytes`, and that the merge can do without, are left to be fetched again.
        """
        self.is_idle = messages is None
        while messages and (size := messages.size_bytes()) > room_bytes and self.count + len(messages) > LOOK_AHEAD:
            half = len(messages) // 2
            messages, next_offset = messages[:half], int(messages.offsets[half])
        self.fetch_offset = max(self.fetch_offset, next_offset)
        if messages:
            if self.is_merged:
                self._extend_due_times(self._times_of(messages))
            self._chunks.append(_Chunk(self._pool.put(messages) if self._pool else messages, size, now_s))
            self.count, self.size_bytes = self.count + len(messages), self.size_bytes + size

    def pop(self, count: int) -> list[Messages | Slots]:
        self.count, self.due_ms, parts = self.count - count, self.due_ms[count:], []
        while count:
            chunk, size, arrived_s = self._chunks.popleft()
            if len(chunk) > count:
                # In proportion, since measuring the parts would cost as much as merging them.
                rest_size = size - size * count // len(chunk)
                chunk, rest = chunk[:count], chunk[count:]
                self._chunks.appendleft(_Chunk(rest, rest_size, arrived_s))
                size -= rest_size
            parts.append(chunk)
            count, self.size_bytes = count - len(chunk), self.size_bytes - size
            self.popped_bytes += size
        return parts

    def last_due_by(self, moment_s: float) -> int:
        """When the last of the records that had arrived by then is due."""
        count = self.count
        for chunk in reversed(self._chunks):
            if chunk.arrived_s <= moment_s:
                return self.due_ms.item(count - 1)
            count -= len(chunk.messages)
        return EARLIEST

    def _extend_due_times(self, times_ms: NDArray[np.int64]) -> None:
        """A record is due no later than its successor, so one far in the future can't block its partition,
        and no earlier than its predecessor, so a partition's own order stands.
        """
        due = np.concatenate(([self.last_time_ms], times_ms)) if self.count else times_ms.copy()
        self.last_time_ms = times_ms.item(-1)
        due[:-1] = np.minimum(due[:-1], due[1:])
        due[0] = max(due.item(0), self.horizon_ms)
        self.due_ms = np.concatenate((self.due_ms[:-1], np.maximum.accumulate(due)))


class Inbox:
    """A buffer for each of a shard's inputs, however many, and the merge of them. It reads no clock.

    A merge takes all that is due at once, so that its cost for each input is shared among many batches.
    """

    def __init__(self, offsets: list[int], times_of: TimesOf) -> None:
        """`offsets` are where each input resumes."""
        self._pool = MessagePool()
        self.buffers = [InputBuffer(offset, times_of, self._pool if len(offsets) > 1 else None) for offset in offsets]
        # What was merged and not yet given out: each record's slot and buffer, and the size of them all.
        self._merged = self._origins = np.zeros(0, np.int64)
        self.merged_bytes = 0
        self._offsets = np.array(offsets, np.int64)

    @property
    def ready(self) -> int:
        """How many records `take` can give without another `merge`."""
        return len(self._merged) if len(self.buffers) > 1 else self.buffers[0].count

    @property
    def offsets(self) -> list[int]:
        """For each input, the first offset that hasn't been given out."""
        return self._offsets.tolist() if len(self._merged) else [buffer.next_offset for buffer in self.buffers]

    def merge(self, settled_s: float = math.inf) -> None:
        """Make ready the records whose turn has come.

        One that arrived after `settled_s` doesn't pass an idle input yet, which may be about to deliver an earlier.
        """
        if len(self.buffers) == 1:
            return
        if not len(self._merged):
            self._offsets = np.array(self.offsets, np.int64)
        # Nothing may pass the earliest record that is yet to be seen.
        ends = [(buffer.horizon_ms, at) for at, buffer in enumerate(self.buffers) if not buffer.is_idle]
        if idle := [buffer.horizon_ms for buffer in self.buffers if buffer.is_idle]:
            settled_ms = max(buffer.last_due_by(settled_s) for buffer in self.buffers)
            ends.append((max(settled_ms, min(idle) - 1), len(self.buffers)))
        horizon_ms, slowest = min(ends)
        if horizon_ms == EARLIEST:
            return
        due, parts, size = [], [], 0
        for at, buffer in enumerate(self.buffers):
            known = buffer.due_ms if buffer.is_idle else buffer.due_ms[:-1]
            due.append(known[: len(known) and known.searchsorted(horizon_ms, "right" if at <= slowest else "left")])
            if count := len(due[-1]):
                size += buffer.size_bytes
                parts += buffer.pop(count)
                size -= buffer.size_bytes
        if parts:
            order = np.argsort(np.concatenate(due), kind="stable")
            origins = np.repeat(np.arange(len(due)), list(map(len, due)))
            self._merged = np.concatenate((self._merged, np.concatenate(cast("list[Slots]", parts))[order]))
            self._origins, self.merged_bytes = np.concatenate((self._origins, origins[order])), self.merged_bytes + size

    def take(self, limit: int) -> Messages | None:
        """Up to `limit` of the records that are ready."""
        if not (count := min(self.ready, limit)):
            return None
        if len(self.buffers) == 1:
            return Messages.concat(cast("list[Messages]", self.buffers[0].pop(count)))
        messages = self._pool.take(self._merged[:count])
        np.maximum.at(self._offsets, self._origins[:count], messages.offsets + 1)
        self.merged_bytes -= self.merged_bytes * count // len(self._merged)
        self._merged, self._origins = self._merged[count:], self._origins[count:]
        return messages
