"""A poll's messages on their way into the buffers of their inputs."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.messages import Messages
from streamlearn.worker.pool import MessagePool

TimesOf = Callable[[Messages], NDArray[np.int64]]


class Arrivals:
    """Works out the sizes, times and slots of all the messages at once, so that an input's few cost only slices.

    Leaving its `with` block frees the slots that no input has claimed.
    """

    def __init__(self, messages: Messages, times_of: TimesOf, pool: MessagePool) -> None:
        self.messages, self._times_of, self._pool = messages, times_of, pool
        # Empty until an input that is merged with others asks.
        self._slots: list[int] = []
        self._times_ms: list[int] = []
        self._claimed: list[slice] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if sum(rows.stop - rows.start for rows in self._claimed) < len(self._slots):
            is_left = np.ones(len(self._slots), np.bool_)
            for rows in self._claimed:
                is_left[rows] = False
            self._pool.free(np.array(self._slots)[is_left])

    def size_bytes(self, start: int, stop: int) -> int:
        if stop - start == len(self.messages):
            return self.messages.size_bytes()
        return self._bytes_before[stop] - self._bytes_before[start]

    @cached_property
    def _bytes_before(self) -> list[int]:
        return [0, *self.messages.sizes_bytes().cumsum().tolist()]

    def claim(self, rows: slice) -> tuple[list[int], list[int]]:
        """The slots of these messages in the pool, and their times."""
        if not self._slots:
            self._slots, self._times_ms = self._pool.put(self.messages).tolist(), self._times_of(self.messages).tolist()
        self._claimed.append(rows)
        return self._slots[rows], self._times_ms[rows]
