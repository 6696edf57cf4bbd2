"""A hash table of rows of floats, which grows with use up to a bound and then forgets.

It forgets by the CLOCK algorithm, with one change: while a quarter of its keys have come only once, it takes those
alone. A flood of keys that never recur therefore pushes out no key that has.
"""

import sys
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.array_types import Integers
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.compiled.tape import RECORDING, limit
from streamlearn.compiled.vector import prefetch
from streamlearn.records import TableUsage
from streamlearn.stored import State, Stored, array_of, require

ABSENT = -1
# A row's floats start here, after its key. The key's two lowest bits count its recent uses.
FIRST = 2
_USES = 3
# The places in the counters. UNUSED counts the keys that have no recent use.
KEYS, MOST_KEYS, UNUSED, HAND, FORGOTTEN = range(5)
_LEAST_ROOM, _ROWS_AHEAD = 1024, 16
# The slot of a key that is to be forgotten is asked for while the hand is so many rows away.
_HAND_AHEAD = 24


class Parts(NamedTuple):
    """A table as compiled code takes it. `keys` and `values` are two views of the same rows."""

    keys: Integers
    values: NDArray[np.float32]
    # A slot has its row in the bits that number the slots, and further bits of its key above those. So a search
    # seldom reads another key's row, which would be a wait for memory.
    slots: NDArray[np.int32]
    counters: Integers


class KeyTable(Stored):
    """Owns a row of `width` floats for each key, in at most `most_bytes`, and an index that is never stored.

    Compiled code changes it through the functions below, which check no bounds: call `parts` first to make room.
    What it holds depends only on the order of those changes, and not on when room was made.
    """

    def __init__(self, width: int, most_bytes: int) -> None:
        self._counters = np.zeros(5, np.int64)
        self._adopt(np.zeros((0, FIRST + width + width % 2), np.float32), most_bytes)

    def usage(self) -> TableUsage:
        return TableUsage(*self._counters[[KEYS, MOST_KEYS, FORGOTTEN]].tolist())

    @property
    def rows(self) -> NDArray[np.float32]:
        return self._parts.values[: self._counters[KEYS]]

    def parts(self, room: int) -> Parts:
        """Make room for so many more keys, and return the arrays."""
        if room and RECORDING.get():
            limit(partial(self._rows_left, room))
            room *= 2 * _ROWS_AHEAD
        wanted, most = self._counters.item(KEYS) + room, self._counters.item(MOST_KEYS)
        if len(self._parts.values) < min(wanted, most):
            self._allocate(self.rows, min(max(2 * wanted, _LEAST_ROOM), most))
        return self._parts

    def _rows_left(self, room: int) -> int:
        """For how many calls that each add so many keys the arrays will do. A few count as none."""
        if len(self._parts.values) == self._counters.item(MOST_KEYS):
            return sys.maxsize
        rows = (len(self._parts.values) - self._counters.item(KEYS)) // room
        return rows if rows >= _ROWS_AHEAD else 0

    def widen(self, added: NDArray[np.float32]) -> None:
        """Append these floats, an even number of them, to every row. Fewer rows then fit."""
        kept = self.rows[self._most_used(self._most_bytes // (self.rows.shape[1] + len(added)) // 4)]
        self._adopt(np.hstack([kept, np.broadcast_to(added, (len(kept), len(added)))]), self._most_bytes)

    def bound(self, most_bytes: int) -> None:
        """Take another bound. The keys that were used least are forgotten if there are too many."""
        if most_bytes != self._most_bytes:
            self._adopt(self.rows[self._most_used(most_bytes // self.rows.shape[1] // 4)], most_bytes)

    def _most_used(self, count: int) -> Integers:
        uses = self.rows.view(np.int64)[:, 0] & _USES
        kept = np.sort(np.argsort(uses, kind="stable")[-count:])
        self._counters[[HAND, FORGOTTEN]] = 0, self._counters[FORGOTTEN] + len(uses) - len(kept)
        return kept

    def _adopt(self, rows: NDArray[np.float32], most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._allocate(rows, len(rows))
        unused = np.count_nonzero(self._parts.keys[:, 0] & _USES == 0)
        self._counters[[KEYS, MOST_KEYS, UNUSED]] = len(rows), most_bytes // rows.shape[1] // 4, unused

    def _allocate(self, rows: NDArray[np.float32], capacity: int) -> None:
        values = np.zeros((capacity, rows.shape[1]), np.float32)
        values[: len(rows)] = rows
        slots = np.full(2 << max(capacity - 1, 0).bit_length(), ABSENT, np.int32)
        self._parts = Parts(values.view(np.int64), values, slots, self._counters)
        if len(rows):
            _fill_slots(self._parts, len(rows))

    def to_state(self) -> State:
        return {"rows": self.rows.view(np.int64), "counters": self._counters[HAND:]}

    def load(self, state: State) -> None:
        rows = array_of(state, "rows", np.int64, (None, self.rows.shape[1] // 2)).view(np.float32)
        require(rows.nbytes <= self._most_bytes and np.isfinite(rows[:, FIRST:]).all(), "a table's rows")
        self._counters[HAND:] = array_of(state, "counters", np.int64, (2,))
        require(self._counters.min() >= 0 and self._counters[HAND] < max(len(rows), 1), "a table's counters")
        self._adopt(rows, self._most_bytes)


@inlined
def _home(table: Parts, key: int) -> int:
    return (key >> 2) & (len(table.slots) - 1)


@inlined
def _tag(table: Parts, key: int) -> int:
    return (key >> 2) & -len(table.slots) & 0x7FFF_FFFF


@inlined
def find(table: Parts, key: int) -> int:
    """The row of a key, or ABSENT. That is no use of it."""
    slot, tag, mask = _home(table, key), _tag(table, key), len(table.slots) - 1
    while table.slots[np.uint64(slot)] != ABSENT:
        row = int(table.slots[np.uint64(slot)] ^ tag)
        if row <= mask and not (table.keys[np.uint64(row), 0] ^ key) >> 2:
            return row
        slot = (slot + 1) & mask
    return ABSENT


@inlined
def prefetch_slot(table: Parts, key: int) -> None:
    """The first of two steps, some time apart, after which `find` needn't wait for memory."""
    prefetch(table.slots, _home(table, key))


@inlined
def prefetch_row(table: Parts, key: int) -> None:
    row, width = table.slots[np.uint64(_home(table, key))] ^ _tag(table, key), table.keys.shape[1]
    for place in (0, width - 1):
        prefetch(table.keys, (row if 0 <= row < len(table.slots) else 0) * width + place)


@inlined
def use(table: Parts, row: int) -> None:
    uses = table.keys[row, 0] & _USES
    table.keys[row, 0] += uses < _USES
    table.counters[UNUSED] -= uses == 0


@inlined
def insert(table: Parts, key: int) -> int:
    """Add a key that is absent, and return its row, which holds zeros. Another key may lose that row."""
    row = int(table.counters[KEYS])
    if row < table.counters[MOST_KEYS]:
        table.counters[KEYS] += 1
        table.counters[UNUSED] += 1
    else:
        row = _next_to_forget(table)
        _remove_slot(table, row)
        table.counters[FORGOTTEN] += 1
    table.keys[row, 0] = key & ~_USES
    for place in range(1, table.keys.shape[1]):
        table.keys[row, place] = 0
    _add_slot(table, row)
    return row


@inlined
def take(table: Parts, key: int, row: int) -> int:
    """Use the row that `find` gave, or insert the key if it gave none. Returns the key's row."""
    if row == ABSENT:
        return insert(table, key)
    use(table, row)
    return row


@inlined
def _next_to_forget(table: Parts) -> int:
    counters = table.counters
    while True:
        row = int(counters[HAND])
        counters[HAND] = row + 1 if row + 1 < counters[KEYS] else 0
        ahead = table.keys[min(row + _HAND_AHEAD, counters[KEYS] - 1), 0]
        prefetch_slot(table, 0 if ahead & _USES else ahead)
        uses = table.keys[row, 0] & _USES
        if uses == 0:
            return row
        if 4 * counters[UNUSED] < counters[KEYS]:
            table.keys[row, 0] -= 1
            counters[UNUSED] += uses == 1


@inlined
def _add_slot(table: Parts, row: int) -> None:
    slot = _home(table, table.keys[row, 0])
    while table.slots[slot] != ABSENT:
        slot = (slot + 1) & (len(table.slots) - 1)
    table.slots[slot] = row | _tag(table, table.keys[row, 0])


@inlined
def _remove_slot(table: Parts, row: int) -> None:
    """Linear probing's backward shift: later slots move into the gap if their probes pass it."""
    slots, mask = table.slots, len(table.slots) - 1
    gap = _home(table, table.keys[row, 0])
    while slots[gap] & mask != row:
        gap = (gap + 1) & mask
    slot = (gap + 1) & mask
    while slots[slot] != ABSENT:
        if (slot - _home(table, table.keys[slots[slot] & mask, 0])) & mask >= (slot - gap) & mask:
            slots[gap], gap = slots[slot], slot
        slot = (slot + 1) & mask
    slots[gap] = ABSENT


@kernel
def _fill_slots(table: Parts, rows: int) -> None:
    for row in range(rows):
        _add_slot(table, row)
