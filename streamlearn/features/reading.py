"""A table to cells: numbers and categories, and for `auto` the terms of tags, text and times."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from streamlearn.compiled.array_types import Flags, Integers
from streamlearn.compiled.packing import packed
from streamlearn.config.settings import FeaturesConfig
from streamlearn.errors import InputError
from streamlearn.features import reading_kernel as kernel
from streamlearn.features.cells import keys_of
from streamlearn.features.selection import Selection
from streamlearn.features.text import LOOKS_LIKE_TEXT, folded, has_text
from streamlearn.features.time_terms import time_terms
from streamlearn.learners.inputs import plain
from streamlearn.records import Cells, Table
from streamlearn.values.kinds import KINDS, KindReader, Role, Value
from streamlearn.values.maps import entries_in, with_maps_by_key
from streamlearn.values.numbers import ID_DIGITS, LONG_ID, says_more_than_its_number
from streamlearn.values.table import Changes, changed
from streamlearn.values.times import LEAST_COMPACT, SpelledTime, compact_time, is_compact, is_time_name

# The field under which a record's own time is read.
RECORD_TIME_FIELD = "(record time)"
_POSITION = re.compile(r"\.\d+(?=\.|$)", re.ASCII)
_REMEMBERED_NAMES = 4096
# The kinds of string, and two that are none: a list of keys and values, and a declared code that is a long number.
_ALL_KINDS = (*KINDS, "map", "long code")

_kind_reader = cache(KindReader)


class Reading(Struct, frozen=True):
    """How a model reads values. It is stored with the model, which must go on reading as it did when it learned."""

    kinds: tuple[str, ...] = _ALL_KINDS
    # Whether dates and the items of lists stay categories beside their terms, and declared codes numbers.
    keeps_columns: bool = False
    # Fields whose numbers may be times, although their names don't say so.
    time_fields: tuple[str, ...] = ()
    # Fields that were declared codes after `auto` had learned them as numbers. Their whole numbers stay numbers.
    keeps_numbers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if unknown := set(self.kinds).difference(_ALL_KINDS):
            raise ValueError(f"it reads a kind of value that this release doesn't know: {min(unknown)!r}")


class Column(NamedTuple):
    """What a column's name and the settings say of it. An item of a list belongs to the list's field."""

    field: str
    role: Role
    may_be_time: bool
    spells_long_codes: bool
    kinds: KindReader
    # As the kernel takes them.
    flags: int


class Layout(NamedTuple):
    """What a table's names say: those of its cells with their keys, and its columns, also as the kernel takes them."""

    names: tuple[str, ...]
    keys: Integers
    columns: list[Column]
    table: Integers
    # The columns in which a number may need reading by Python, and the most cells that a row's numbers give.
    watched: list[int]
    room: int


class Reader:
    """Turns tables into cells. A value's cells depend on it, its name and the settings alone, so nothing is learned."""

    def __init__(self, config: FeaturesConfig, reading: Reading, *, gives_terms: bool) -> None:
        self._config, self._reading, self._gives_terms = config, reading, gives_terms
        self._selection = Selection(config)
        self._reads_record_time = gives_terms and RECORD_TIME_FIELD not in config.exclude
        self._spells_long_codes = not gives_terms and "long code" in reading.kinds
        self._column_of = lru_cache(_REMEMBERED_NAMES)(self._read_name)
        self._layout_of = lru_cache(4)(self.layout_of)

    def read(self, table: Table, times_ms: Integers | None = None, timed: Flags | None = None) -> Cells:
        """`timed` flags the rows whose time is their own. Raises InputError if the table's parts disagree in size."""
        rows, width = table.numbers.shape
        if width != len(table.names) or any(len(words) != rows for words in table.words.values()):
            raise InputError("a table's names, numbers and words differ in size")
        if times_ms is None or timed is None:
            times_ms, timed = np.empty(0, np.int64), np.empty(0, np.bool_)
        elif not len(times_ms) == len(timed) == rows:
            raise InputError("a table's rows and times differ in number")
        parts, start = [], 0
        for part, values in self.resolve(table):
            span = slice(start, start := start + len(part.numbers))
            part = self._selection.apply(part, spares_sources=False)
            parts.append(self._cells_of(part, values, plain(times_ms[span], np.int64), plain(timed[span], np.bool_)))
        return parts[0] if len(parts) == 1 else _joined(parts)

    def resolve(self, table: Table) -> Iterator[tuple[Table, dict[str, dict[str, Value]]]]:
        """The first step of `read`, which reports also show: the rows with each value as its kind has it.

        They may come in several tables. With each come the strings that were of some kind, by field.
        """
        for part in with_maps_by_key(table) if self.has_maps(table.names) else [table]:
            values: dict[str, dict[str, Value]] = {}
            changes: Changes = defaultdict(dict)
            # Sorted, so that the order of the columns can't decide between two values for one field.
            for name, words in sorted((part.names[column], words) for column, words in part.words.items()):
                if found := self._column_of(name).kinds.read(words):
                    values[name] = found
                    _add_changes(changes, name, words, found)
            if self._spells_long_codes:
                self._spell_long_codes(changes, part)
            yield changed(part, changes), values

    def categories(self, tables: Iterable[Table]) -> dict[str, set[str]]:
        """By field, the strings that stay categories or text although the settings don't declare that."""
        found = defaultdict[str, set[str]](set)
        for part, _ in chain.from_iterable(map(self.resolve, tables)):
            for column, words in part.words.items():
                if (about := self._column_of(part.names[column])).role not in ("code", "text"):
                    found[about.field].update(filter(None, compress(words, np.isnan(part.numbers[:, column]))))
        return found

    def has_maps(self, names: tuple[str, ...]) -> bool:
        return "map" in self._reading.kinds and bool(entries_in(names))

    def _read_name(self, name: str) -> Column:
        categories, text, reading = self._config.categories, self._config.text, self._reading
        field = name if name in categories or name in text or not self._gives_terms else list_field_of(name)
        role: Role = "column" if not self._gives_terms else "value" if field == name else "item"
        role = "text" if field in text else "code" if field in categories else role
        is_time = role not in ("code", "text") and (name in reading.time_fields or is_time_name(name))
        kinds = _kind_reader(reading.kinds, (role, "time") if is_time else (role,))
        keeps_number = role == "code" and field in reading.keeps_numbers and field not in self._config.entities
        may_be_time = is_time and role == "value"
        flags = {
            kernel.IS_CODE: role in ("code", "text"),
            kernel.KEEPS_NUMBER: keeps_number,
            kernel.IS_ITEM: field != name,
            kernel.MAY_BE_TIME: may_be_time,
            kernel.AS_COLUMN: reading.keeps_columns or not self._gives_terms,
            kernel.GIVES_CODE: reading.keeps_columns and role == "code" and field == name and not keeps_number,
        }
        spells_long_codes = role == "code" and self._spells_long_codes
        return Column(field, role, may_be_time, spells_long_codes, kinds, sum(compress(flags, flags.values())))

    def layout_of(self, given: tuple[str, ...], has_times: bool) -> Layout:
        columns, keeps = list(map(self._column_of, given)), list(map(self._selection.keeps, given))
        has_times &= self._reads_record_time
        fields = [*(column.field for column in columns), *[RECORD_TIME_FIELD] * has_times]
        places = {name: place for place, name in enumerate(given)}
        names = (*given, *dict.fromkeys(field for field in fields if field not in places))
        places |= {name: place for place, name in enumerate(names[len(given) :], len(given))}
        keys, order = keys_of(names)
        rows = (
            [at for at in order.tolist() if at < len(given) and keeps[at]],
            sorted(compress(range(len(given) * self._gives_terms), keeps), key=given.__getitem__),
            [column.flags for column in columns],
            [places[column.field] for column in columns],
            [places[RECORD_TIME_FIELD]] if has_times else [],
        )
        table = np.array([row + [kernel.END] * (len(given) + 1 - len(row)) for row in rows], np.int64)
        watched = [
            at
            for at, column in enumerate(columns)
            if column.may_be_time or column.spells_long_codes or column.role == "text"
        ]
        return Layout(names, keys, columns, table, watched, len(given) + 1 + sum(map(bool, rows[kernel.FLAGS])))

    def _spell_long_codes(self, changes: Changes, table: Table) -> None:
        """A long code is a word however it came, so that only its hash is stored."""
        for column in self._layout_of(table.names, False).watched:
            codes, words = table.numbers[:, column], table.words.get(column)
            for row in np.flatnonzero(is_long_code(codes)).tolist():
                changes[table.names[column]][row] = math.nan, (words and words[row]) or str(int(codes[row]))

    def _cells_of(self, table: Table, values: dict[str, dict[str, Value]], times_ms: Integers, timed: Flags) -> Cells:
        layout, (rows, width) = self._layout_of(table.names, len(timed) > 0), table.numbers.shape
        items = {
            at: _items_of_words(layout.columns[at], words, values.get(table.names[at], {}))
            for at, words in table.words.items()
        }
        for at in layout.watched if self._gives_terms else ():
            column, numbers, words = layout.columns[at], table.numbers[:, at], table.words.get(at)
            if len(spelled := np.flatnonzero(is_compact(numbers) if column.may_be_time else numbers == numbers)):
                items[at], item = list(items.get(at) or [None] * rows), cache(partial(item_of, column))
                for row, number in zip(spelled.tolist(), numbers[spelled].tolist(), strict=True):
                    items[at][row] = item(number, words[row] if words else None)
        data = np.frombuffer(bytearray(packed(list(zip(*items.values(), strict=True)))), np.uint8)
        made = kernel.blank_made(rows, width, rows * layout.room + len(data) // 4)
        given = plain(table.numbers, np.float64), data, np.array(list(items), np.int64), times_ms, timed
        kernel.read_rows(layout.table, kernel.Given(*given), made)
        count = made.starts.item(-1)
        return Cells(layout.names, layout.keys, made.starts, made.fields[:count], made.values[:count])


def is_long_code(numbers: Any) -> Any:
    return (abs(numbers) >= 10 ** (ID_DIGITS - 1)) & (numbers == np.floor(numbers)) & (abs(numbers) < np.inf)


def item_of(column: Column, number: float, word: str | None, time: SpelledTime | None = None) -> tuple[Any, ...]:
    """All that the kernel needs of a value, whose kind has been read."""
    code = text = None
    if column.role in ("code", "text") and word and LONG_ID.fullmatch(word) and not says_more_than_its_number(word):
        # A declared code has the hash of its number, also where it is a long id, which comes as a word.
        code = float(word)
    if column.role == "text":
        text = word or (f"{number:.15g}" if math.isfinite(number) else None)
    elif column.role == "value" and not time and word and LOOKS_LIKE_TEXT.search(word):
        text = word
    if column.may_be_time and not time and number > LEAST_COMPACT:
        time = compact_time(number)
    return number, word, code, text and folded(text), *(time_terms(time) if time and column.role == "value" else ())


def _items_of_words(column: Column, words: list[str | None], values: dict[str, Value]) -> list[Any]:
    """Most words are items as they are, which is found for all at once."""
    distinct = set(filter(None, words))
    times = {word: value.time for word, value in values.items() if value.time}
    if column.role == "code":
        distinct = set(filter(LONG_ID.fullmatch, distinct))
    elif column.role != "text" and not (column.role == "value" and has_text(distinct - times.keys())):
        distinct &= times.keys()
    items: dict[str | None, Any] = {word: item_of(column, math.nan, word, times.get(word)) for word in distinct}
    return list(map(items.get, words, words)) if items else words


def list_field_of(name: str) -> str:
    """A name without its positions in lists: `tags` for `tags.0`, and `items.sku` for `items.2.sku`."""
    return _POSITION.sub("", name)


def _add_changes(changes: Changes, name: str, words: Iterable[str | None], values: dict[str, Value]) -> None:
    cells = {word: value[:2] for word, value in values.items() if value.replaces(word)}
    if cells:
        changes[name] |= {row: cells[word] for row, word in enumerate(words) if word in cells}
    parts = {word: value.parts for word, value in values.items() if value.parts}
    for row, word in enumerate(words if parts else ()):
        for part, value in parts.get(word or "", ()):
            changes[f"{name}.{part}"][row] = (math.nan, value) if isinstance(value, str) else (value, None)


def _joined(parts: list[Cells]) -> Cells:
    """The rows of several in one."""
    names = tuple(dict.fromkeys(chain.from_iterable(part.names for part in parts)))
    places = {name: place for place, name in enumerate(names)}
    fields = [np.array([places[name] for name in part.names], np.uint32)[part.fields] for part in parts]
    starts = np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum()
    values = np.concatenate([part.values for part in parts])
    return Cells(names, keys_of(names)[0], starts, np.concatenate(fields), values)
