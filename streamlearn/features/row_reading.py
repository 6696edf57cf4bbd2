"""One event's values to cells, without a table, in arrays that stay where they are so that a tape can use them."""

import math
from collections.abc import Container
from functools import cache
from operator import is_
from typing import Any, get_args

import numpy as np

from streamlearn.compiled.packing import packed
from streamlearn.features import reading_kernel as kernel
from streamlearn.features.reading import Column, Layout, Reader, is_long_code, item_of
from streamlearn.features.text import LOOKS_LIKE_TEXT
from streamlearn.records import Cells
from streamlearn.values.kinds import KINDS, KindReader, Role
from streamlearn.values.numbers import EXACT_BELOW
from streamlearn.values.table import are_flat, read_scalar

# A row with more than these takes a table.
_MOST_NAMES, _MOST_CELLS = 2048, 2**14
_REMEMBERED_WORDS, _REMEMBERED_CHARACTERS = 2**15, 64
_REMEMBERED_LAYOUT_BYTES, _BYTES_PER_NAME = 2**22, 256
_LEAST_ROOM = 16
_NO_VALUE = object()
# Short strings that `_is_category` has passed lately.
_categories = set[str]()


class RowReader:
    """`put` takes a row, and `read` then gives the `cells` that the `Reader` would. A longer row may replace those."""

    def __init__(self, reader: Reader, numeric: Container[str]) -> None:
        self.source, self.numeric = reader, numeric
        # By a row's names, and about the bytes that those take.
        self._layouts: dict[tuple[Any, ...], Layout] = {}
        self._layout_bytes = 0
        self.times_ms, self.timed = np.zeros(1, np.int64), np.zeros(1, np.bool_)
        self._make_room(_LEAST_ROOM, _LEAST_ROOM)

    def _make_room(self, width: int, room: int) -> None:
        self._width, self._room, self._bytes = width, room, bytearray(4 * room)
        self._layout: Layout | None = None
        self._names: list[str] = []
        self._values: list[Any] = []
        self._table, self._made = (
            np.empty((len(kernel.LAYOUT_ROWS), width), np.int64),
            kernel.blank_made(1, width, room),
        )
        items = np.frombuffer(self._bytes, np.uint8)
        self._given = kernel.Given(np.full((1, width), np.nan), items, np.arange(width), self.times_ms, self.timed)
        self.cells = Cells(self._names, np.zeros(width, np.int64), *self._made[:3])

    def _layout_of(self, names: tuple[Any, ...]) -> Layout | None:
        if layout := self._layouts.get(names):
            return layout
        if not are_flat(names, ()) or self.source.has_maps(names):
            return None
        if self._layout_bytes > _REMEMBERED_LAYOUT_BYTES:
            self._layouts, self._layout_bytes = {}, 0
        self._layout_bytes += sum(map(len, names)) + _BYTES_PER_NAME * len(names)
        return self._layouts.setdefault(names, self.source.layout_of(names, True))

    def put(self, row: dict[Any, Any]) -> bool:
        """False for a row that needs a table: one that is nested or huge, has a map, or holds what JSON doesn't."""
        if len(row) > _MOST_NAMES or not (layout := self._layout_of(tuple(row))):
            return False
        values, unread = list(row.values()), layout.watched[:]
        # An event is often learned just after it was scored.
        if layout is self._layout and all(map(is_, values, self._values)):
            return True
        for at, value in enumerate(values):
            kind = type(value)
            if kind is float:
                continue
            if kind is str:
                if value not in _categories and not _is_category(value):
                    unread.append(at)
            elif kind is int:
                if not -EXACT_BELOW < value < EXACT_BELOW:
                    unread.append(at)
            elif kind is not bool and value is not None:
                return False
        return self._put_read(layout, values, set(unread)) if unread else self._hold(layout, values, values)

    def _put_read(self, layout: Layout, values: list[Any], unread: set[int]) -> bool:
        items, parts = values[:], dict[str, float | str]()
        for at in unread:
            items[at] = item = _read(layout.columns[at], layout.names[at], values[at], parts)
            if item[1] and math.isnan(item[0]) and layout.names[at] in self.numeric:
                return False
        if not parts:
            return self._hold(layout, items, values)
        names = layout.names[: len(values)]
        if not (parts.keys().isdisjoint(names) and (wider := self._layout_of((*names, *parts)))):
            return False
        for column, part in zip(wider.columns[len(values) :], parts.values(), strict=True):
            items.append(item_of(column, math.nan, part) if isinstance(part, str) else item_of(column, part, None))
        return self._hold(wider, items, [_NO_VALUE])

    def _hold(self, layout: Layout, items: list[Any], values: list[Any]) -> bool:
        data = packed((items,))
        width, room = len(layout.names) + 1, layout.room + len(data) // 4
        if width > self._width or room > self._room:
            if room > _MOST_CELLS:
                return False
            self._make_room(max(1 << width.bit_length(), self._width), max(1 << room.bit_length(), self._room))
        if layout is not self._layout:
            self._layout, self._names[:] = layout, layout.names
            self._table[:, : layout.table.shape[1]] = layout.table
            self.cells.keys[: width - 1], self.cells.keys[width - 1] = layout.keys, 0
        self._bytes[: len(data)], self._values = data, values
        return True

    def read(self) -> None:
        """On a tape, the row seems to fill all its room, so that every later stage has enough."""
        self.cells.starts[1] = self._room
        kernel.read_rows(self._table, self._given, self._made)


def _is_category(text: str) -> bool:
    """Whether a string is short, and a category and nothing else in any field that isn't declared text."""
    if len(text) > _REMEMBERED_CHARACTERS or LOOKS_LIKE_TEXT.search(text) or _any_kind().may_read(text):
        return False
    number, word = read_scalar(text)
    if word != text or not math.isnan(number):
        return False
    if len(_categories) >= _REMEMBERED_WORDS:
        _categories.clear()
    _categories.add(text)
    return True


@cache
def _any_kind() -> KindReader:
    return KindReader(KINDS, get_args(Role))


def _read(column: Column, name: str, given: Any, parts: dict[str, float | str]) -> tuple[Any, ...]:
    """A value's item. The fields that it gives besides are added to `parts`."""
    number, word = read_scalar(given)
    if column.spells_long_codes and is_long_code(number):
        return item_of(column, math.nan, word or str(int(number)))
    if not (word and (value := column.kinds.read_one(word))):
        return item_of(column, number, word)
    if value.replaces(word):
        number, word = float(value.number), value.category
    for part, item in value.parts:
        parts[f"{name}.{part}"] = item
    return item_of(column, number, word, value.time)
