"""A shard's fetched records, given out in the order in which to apply them.

Several inputs are merged by record time, the earlier input first on a tie, so that a backlog is learned as it
happened. A record is held back only while another input may still have an earlier one to deliver.
"""

import math
import sys
from bisect import bisect_left, bisect_right
from collections import deque
from itertools import chain
from typing import cast

import numpy as np

from streamlearn.codecs.messages import Messages
from streamlearn.shard.late.watermarks import NEIGHBOURS, due_times
from streamlearn.worker.arrivals import Arrivals, TimesOf
from streamlearn.worker.pool import MessagePool, Slots

# The merge needs a record's successors to know when it is due. Of large records, it makes do with fewer.
LEAST_LOOK_AHEAD, MOST_LOOK_AHEAD = 2, NEIGHBOURS

EARLIEST = -(2**63)

# Messages, or their slots in the pool if their input is merged with others.
_Part = Messages | list[int]


class InputBuffer:
    """What has been fetched from one partition and not yet merged. It owns the offset to fetch from.

    At a steady rate it gets a few records at a time, for which lists cost far less than arrays.
    """

    def __init__(self, offset: int, times_of: TimesOf, pool: MessagePool, is_merged: bool) -> None:
        """Only an input that is merged with others uses the pool, and has its times read."""
        self.fetch_offset, self.is_merged, self._times_of, self._pool = offset, is_merged, times_of, pool
        # Whether the merge goes on without this input, because it has nothing more to deliver for now.
        self.is_idle = False
        self.count = self.size_bytes = 0
        # All that it has given out.
        self.popped_bytes = 0
        # Each with its size in bytes, and when it arrived.
        self._chunks: deque[tuple[_Part, int, float]] = deque()
        # How many records it must hold for the first to be given out, unless it is idle.
        self.look_ahead = MOST_LOOK_AHEAD if is_merged else LEAST_LOOK_AHEAD
        # How many of its records it already had when it was last idle. A live stream's don't wait for successors.
        self._settled = 0
        # Each record's time, and when it is due. That may yet change for those that lack some successors.
        self._times_ms: list[int] = []
        self.due_ms: list[int] = []

    @property
    def next_offset(self) -> int:
        """The first offset that hasn't been given out."""
        if not self._chunks:
            return self.fetch_offset
        first = self._chunks[0][0]
        return self._pool.offset_of(first[0]) if isinstance(first, list) else first.offsets.item(0)

    @property
    def is_short(self) -> bool:
        """Whether the merge needs more of it."""
        return self.count < self.look_ahead

    @property
    def known(self) -> int:
        """How many of its records have all the successors that they can have for now."""
        return self.count if self.is_idle else max(self.count - self.look_ahead + 1, self._settled)

    @property
    def horizon_ms(self) -> int:
        """The earliest that any of the others, or any that is yet to come, can be due."""
        known = self.known - self.is_idle
        return self.due_ms[known - 1] if known > 0 else EARLIEST

    def fit_look_ahead(self, room_bytes: int) -> None:
        """Look ahead by no more records, of the size of those that it holds, than fit in this room."""
        if self.is_merged and self.count:
            fitting = room_bytes * self.count // max(self.size_bytes, 1)
            self.look_ahead = min(max(fitting, LEAST_LOOK_AHEAD), MOST_LOOK_AHEAD)

    def add(
        self, messages: Messages | None, next_offset: int, room_bytes: int = sys.maxsize, now_s: float = 0.0
    ) -> None:
        """`add_rows` for messages of this input alone, or None for the partition's end (EOF)."""
        with Arrivals(messages or Messages.of_events([], []), self._times_of, self._pool) as arrivals:
            self.add_rows(arrivals, 0, len(arrivals.messages), next_offset, room_bytes, now_s)
        self.is_idle = messages is None

    def add_rows(
        self, arrivals: Arrivals, start: int, stop: int, next_offset: int, room_bytes: int, now_s: float
    ) -> None:
        """Take these rows, which are its records below `next_offset`.

        Those that don't fit in `room_bytes`, and that the merge can do without, are left to be fetched again.
        """
        if self.is_idle:
            self._settled = self.count
        size = arrivals.size_bytes(start, stop)
        while stop > start and size > room_bytes and self.count + stop - start > LEAST_LOOK_AHEAD:
            stop = (start + stop) // 2
            size, next_offset = arrivals.size_bytes(start, stop), arrivals.messages.offsets.item(stop)
        self.fetch_offset = max(self.fetch_offset, next_offset)
        if stop == start:
            return
        part: _Part
        if self.is_merged:
            part, times_ms = arrivals.claim(slice(start, stop))
            self._extend_due_times(times_ms)
        else:
            part = arrivals.messages if stop - start == len(arrivals.messages) else arrivals.messages[start:stop]
        self._chunks.append((part, size, now_s))
        self.count, self.size_bytes = self.count + stop - start, self.size_bytes + size

    def pop(self, count: int) -> list[_Part]:
        self.count, self._settled, parts = self.count - count, max(self._settled - count, 0), []
        del self.due_ms[:count], self._times_ms[:count]
        while count:
            part, size, arrived_s = self._chunks.popleft()
            if len(part) > count:
                # In proportion, since measuring the parts would cost as much as merging them.
                rest_size = size - size * count // len(part)
                self._chunks.appendleft((part[count:], rest_size, arrived_s))
                part, size = part[:count], size - rest_size
            parts.append(part)
            count, self.size_bytes = count - len(part), self.size_bytes - size
            self.popped_bytes += size
        return parts

    def last_due_by(self, moment_s: float) -> int:
        """When the last of the records that had arrived by then is due."""
        count = self.count
        for part, _, arrived_s in reversed(self._chunks):
            if arrived_s <= moment_s:
                return self.due_ms[count - 1]
            count -= len(part)
        return EARLIEST

    def _extend_due_times(self, times_ms: list[int]) -> None:
        start = max(len(self.due_ms) - self.look_ahead + 1, 0)
        self._times_ms += times_ms
        open_ms, floor_ms = self._times_ms[start:], self.due_ms[start - 1] if start else EARLIEST
        if open_ms[0] < floor_ms or open_ms != sorted(open_ms):
            due_ms = np.empty(len(open_ms), np.int64)
            due_times(np.array(open_ms, np.int64), self.look_ahead - 1, floor_ms, due_ms)
            open_ms = due_ms.tolist()
        self.due_ms[start:] = open_ms


class Inbox:
    """A buffer for each of a shard's inputs, however many, and the merge of them. It reads no clock.

    A merge takes all that is due at once, so that its cost for each input is shared among many batches.
    """

    def __init__(self, offsets: list[int], times_of: TimesOf, pool: MessagePool | None = None) -> None:
        """`offsets` are where each input resumes. An inbox that shares a `pool` must be cleared in the end."""
        self._pool = pool or MessagePool()
        self.buffers = [InputBuffer(offset, times_of, self._pool, len(offsets) > 1) for offset in offsets]
        # What was merged and not yet given out: each record's slot, buffer and due time, and the size of them all.
        self._merged = self._origins = self._due_ms = np.zeros(0, np.int64)
        # For each input, when the last record that was given out had been due.
        self.taken_ms = np.full(len(offsets), EARLIEST)
        self.merged_bytes = 0
        self._offsets = np.array(offsets, np.int64)

    def clear(self) -> None:
        """Give back its slots in the pool. It is of no use afterwards."""
        parts = [part for buffer in self.buffers if buffer.is_merged for part in buffer.pop(buffer.count)]
        self._pool.free(np.concatenate((self._merged, _slots_in(parts))))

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
        due, counts, parts, size = [], [], [], 0
        for at, buffer in enumerate(self.buffers):
            bisect = bisect_right if at <= slowest else bisect_left
            counts.append(count := bisect(buffer.due_ms, horizon_ms, 0, buffer.known))
            if count:
                due += buffer.due_ms[:count]
                size += buffer.size_bytes
                parts += buffer.pop(count)
                size -= buffer.size_bytes
        if parts:
            due_ms = np.fromiter(due, np.int64, len(due))
            order = due_ms.argsort(kind="stable")
            self._due_ms = np.concatenate((self._due_ms, due_ms[order]))
            origins = np.arange(len(counts)).repeat(counts)
            self._merged = np.concatenate((self._merged, _slots_in(parts)[order]))
            self._origins, self.merged_bytes = np.concatenate((self._origins, origins[order])), self.merged_bytes + size

    def take(self, limit: int) -> Messages | None:
        """Up to `limit` of the records that are ready."""
        if not (count := min(self.ready, limit)):
            return None
        if len(self.buffers) == 1:
            return Messages.concat(cast("list[Messages]", self.buffers[0].pop(count)))
        messages = self._pool.take(self._merged[:count])
        np.maximum.at(self._offsets, self._origins[:count], messages.offsets + 1)
        np.maximum.at(self.taken_ms, self._origins[:count], self._due_ms[:count])
        self.merged_bytes -= self.merged_bytes * count // len(self._merged)
        self._merged, self._origins, self._due_ms = self._merged[count:], self._origins[count:], self._due_ms[count:]
        return messages


def _slots_in(parts: list[_Part]) -> Slots:
    return np.fromiter(chain.from_iterable(cast("list[list[int]]", parts)), np.int64)
