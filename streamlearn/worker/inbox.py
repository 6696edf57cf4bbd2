"""A shard's fetched records, given out in the order in which to apply them.

Several inputs are merged by record time, the earlier input first on a tie, so that a backlog is learned as it
happened. A record is held back only while another input may still have an earlier one to deliver.
"""

import sys
from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.messages import Messages

# The merge needs a record's successor to know when it is due.
LOOK_AHEAD = 2

_NEVER = np.iinfo(np.int64)

TimesOf = Callable[[Messages], NDArray[np.int64]]


class InputBuffer:
    """What has been fetched from one partition and not yet given out. It owns the offset to fetch from."""

    def __init__(self, offset: int, times_of: TimesOf, is_merged: bool) -> None:
        """Times are read only for an input that `is_merged` with others."""
        self.fetch_offset, self.is_merged = offset, is_merged
        # Whether the merge goes on without this input, because it has nothing more to deliver for now.
        self.is_idle = False
        self.count = self.size_bytes = 0
        self._times_of = times_of
        self._chunks: deque[tuple[Messages, int]] = deque()
        self._times_ms = np.zeros(0, np.int64)

    @property
    def next_offset(self) -> int:
        """The first offset that hasn't been given out."""
        return int(self._chunks[0][0].offsets[0]) if self._chunks else self.fetch_offset

    def add(self, messages: Messages | None, next_offset: int, room_bytes: int = sys.maxsize) -> None:
        """Take the records below `next_offset`, or None for the partition's end (EOF).

        Those that don't fit in `room_bytes`, and that the merge can do without, are left to be fetched again.
        """
        self.is_idle = messages is None
        while messages and (size := messages.size_bytes()) > room_bytes and self.count + len(messages) > LOOK_AHEAD:
            half = len(messages) // 2
            messages, next_offset = messages[:half], int(messages.offsets[half])
        self.fetch_offset = max(self.fetch_offset, next_offset)
        if messages:
            self._chunks.append((messages, size))
            self.count, self.size_bytes = self.count + len(messages), self.size_bytes + size
            if self.is_merged:
                self._times_ms = np.concatenate((self._times_ms, self._times_of(messages)))

    def pop(self, count: int) -> list[Messages]:
        self.count, self._times_ms, parts = self.count - count, self._times_ms[count:], []
        while count:
            chunk, size = self._chunks.popleft()
            if len(chunk) > count:
                chunk, rest = chunk[:count], chunk[count:]
                rest_size = size - chunk.size_bytes()
                self._chunks.appendleft((rest, rest_size))
                size -= rest_size
            parts.append(chunk)
            count, self.size_bytes = count - len(chunk), self.size_bytes - size
        return parts

    def due_times(self, limit: int) -> tuple[NDArray[np.int64], int]:
        """When the first records are due, and the earliest that any after them can be.

        A record is due no later than its successor, so one far in the future can't block its partition,
        and no earlier than its predecessor, so a partition's own order stands.
        """
        times = self._times_ms[: limit + 1]
        is_whole = self.is_idle and self.count <= limit
        due = np.minimum(times[:-1], times[1:])
        due = np.maximum.accumulate(np.concatenate((due, times[-1:])) if is_whole else due)
        return due, int(_NEVER.max if is_whole else due[-1] if len(due) else _NEVER.min)


class Inbox:
    """A buffer for each of a shard's inputs, however many, and the merge of them. It reads no clock."""

    def __init__(self, offsets: list[int], times_of: TimesOf) -> None:
        """`offsets` are where each input resumes."""
        self.buffers = [InputBuffer(offset, times_of, is_merged=len(offsets) > 1) for offset in offsets]

    @property
    def count(self) -> int:
        return sum(buffer.count for buffer in self.buffers)

    @property
    def offsets(self) -> list[int]:
        return [buffer.next_offset for buffer in self.buffers]

    def take(self, limit: int) -> Messages | None:
        """Up to `limit` records whose turn has come."""
        if not (count := self.count):
            return None
        if len(self.buffers) == 1:
            return Messages.concat(self.buffers[0].pop(min(count, limit)))
        due, horizons = zip(*(buffer.due_times(limit) for buffer in self.buffers), strict=True)
        # Nothing may pass the earliest record that is yet to be seen.
        horizon, slowest = min(zip(horizons, range(len(horizons)), strict=True))
        ready = [times[times <= horizon if at <= slowest else times < horizon] for at, times in enumerate(due)]
        order = np.argsort(np.concatenate(ready), kind="stable")[:limit]
        if not len(order):
            return None
        origins = np.repeat(np.arange(len(ready)), list(map(len, ready)))[order]
        counts = np.bincount(origins, minlength=len(ready)).tolist()
        parts = [part for buffer, own in zip(self.buffers, counts, strict=True) for part in buffer.pop(own)]
        # The parts are in the order of the buffers, as `order` would be if it were sorted.
        return Messages.concat(parts).take(np.searchsorted(np.sort(order), order).tolist())
