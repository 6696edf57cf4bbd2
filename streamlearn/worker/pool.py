"""Where messages wait to be merged."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.messages import Messages

Slots = NDArray[np.int64]

_OBJECTS = ("keys", "values", "headers", "texts", "records")
_NUMBERS = {"offsets": np.int64, "timestamps_ms": np.int64, "sources": np.uint8, "partitions": np.int32}


class MessagePool:
    """Holds each message in a numbered slot, so that the merge moves only numbers.

    Messages wait for longer than the CPU's cache keeps them, and cutting or joining lists of them would fetch
    every one from memory again. It has as many slots as were ever in use at once.
    """

    def __init__(self) -> None:
        self._columns: dict[str, NDArray[Any]] = {name: np.zeros(0, kind) for name, kind in _NUMBERS.items()}
        # A stack, of which the first so many are free.
        self._free, self._free_count = np.zeros(0, np.int64), 0

    def offset_of(self, slot: int) -> int:
        return int(self._columns["offsets"].item(slot))

    def put(self, messages: Messages) -> Slots:
        """A column that they lack and others have is given back as None."""
        count = len(messages)
        if count > self._free_count:
            self._grow(max(count, len(self._free) // 2))
        self._free_count -= count
        slots = self._free[self._free_count :][:count].copy()
        for name in _NUMBERS:
            self._columns[name][slots] = getattr(messages, name)
        for name in _OBJECTS:
            if column := getattr(messages, name):
                if name not in self._columns:
                    self._columns[name] = np.empty(len(self._free), object)
                self._columns[name][slots] = np.fromiter(column, object, count)
        return slots

    def take(self, slots: Slots) -> Messages:
        """The messages in this order. Their slots are free again."""
        taken: dict[str, Any] = {name: column[slots] for name, column in self._columns.items()}
        self.free(slots)
        return Messages(**{name: column if name in _NUMBERS else column.tolist() for name, column in taken.items()})

    def free(self, slots: Slots) -> None:
        for name in self._columns.keys() - _NUMBERS.keys():
            self._columns[name][slots] = None
        self._free[self._free_count :][: len(slots)] = slots
        self._free_count += len(slots)

    def _grow(self, more: int) -> None:
        size = len(self._free)
        self._columns = {name: np.concatenate((old, np.empty(more, old.dtype))) for name, old in self._columns.items()}
        self._free = np.concatenate((np.arange(size, size + more), self._free))
        self._free_count += more
