"""How `auto` reads a table: as numbers and categories, and as the terms of tags, text and times."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags, Indices
from streamlearn.compiled.compiling import kernel
from streamlearn.compiled.hashing import Integers, combine, hash_texts
from streamlearn.config.settings import FeaturesConfig
from streamlearn.features import dates
from streamlearn.features.cells import CODE, RECORD_TIME, TAG, TIME, cells_of, check_sizes, keys_of, pack_cells, term
from streamlearn.features.text import LOOKS_LIKE_TEXT, word_terms
from streamlearn.records import Cells, Table
from streamlearn.values.table import spells_its_number
from streamlearn.values.time_spellings import EPOCH_SECONDS, EPOCH_UNITS, TIME_NAME, TIME_START, is_compact

# The field under which a record's own time is read.
RECORD_TIME_FIELD = "(record time)"
_POSITION = re.compile(r"\.\d+(?=\.|$)", re.ASCII)
# The year 1900, written as in 20240131. Every other time is a larger number.
_LEAST_DATE = 19e6
_REMEMBERED_NAMES = 4096

_Ragged = tuple[Integers, Indices, Integers]
Declared = Literal["category", "text", "epoch", "nothing"]


class _Column(NamedTuple):
    """What a column's name and the settings say of it. An item of a list belongs to the list's field."""

    field: str
    is_item: bool
    declared: Declared


class _Terms(NamedTuple):
    field: str
    rows: Integers
    values: Integers


class Reader:
    """Turns tables into cells. A value's cells depend on it, its name and the settings alone, so nothing is learned.

    A model of format 1 has columns for what that read: dates and the items of lists as categories, and declared
    categories as numbers. With `keeps_format_1`, those cells are given too.
    """

    def __init__(self, config: FeaturesConfig, keeps_format_1: bool = False) -> None:
        self.keeps_format_1 = keeps_format_1
        self._categorical = frozenset(config.categories)
        self._text = frozenset(config.text)
        self._reads_record_time = RECORD_TIME_FIELD not in config.exclude
        self._column_of = lru_cache(_REMEMBERED_NAMES)(self._read_name)
        self._names: tuple[str, ...] = ()
        self._columns: list[_Column] = []
        self._declared: list[int] = []
        self._epochs: list[int] = []

    def read(self, table: Table, times_ms: Integers | None = None, timed: Flags | None = None) -> Cells:
        """`timed` flags the rows whose time is their own. Raises InputError if the table's parts disagree in size."""
        check_sizes(table)
        if table.names != self._names:
            self._names, self._columns = table.names, list(map(self._column_of, table.names))
            self._declared = [at for at, own in enumerate(self._columns) if own.declared in ("category", "text")]
            self._epochs = [at for at, own in enumerate(self._columns) if own.declared == "epoch"]
        terms = []
        if self._reads_record_time and times_ms is not None and timed is not None and len(rows := timed.nonzero()[0]):
            values = times_ms[rows].astype(np.int64, copy=False)
            _to_time_terms(values)
            terms.append(_Terms(RECORD_TIME_FIELD, rows, values))
        dated = [at for at in self._epochs if (table.numbers[:, at] > _LEAST_DATE).any()]
        special = sorted({*self._declared, *dated, *table.words}, key=table.names.__getitem__)
        numbers = table.numbers.astype(np.float64, order="C") if special else table.numbers
        hashes = {}
        if special:
            words = [table.words.get(at) or [None] * len(numbers) for at in special]
            all_hashes = hash_texts(list(chain.from_iterable(words)))[:, 0].copy().reshape(len(special), len(numbers))
            hashes = dict(zip(special, all_hashes, strict=True))
            for at, own in zip(special, words, strict=True):
                terms += self._terms_of(self._columns[at], numbers[:, at], own, hashes[at])
        cells = cells_of(table) if self.keeps_format_1 else pack_cells(table.names, numbers, hashes)
        return _with_terms(cells, terms)

    def _read_name(self, name: str) -> _Column:
        field = name if name in self._categorical or name in self._text else list_field_of(name)
        if field in self._text:
            return _Column(field, field != name, "text")
        if field in self._categorical:
            return _Column(field, field != name, "category")
        return _Column(field, field != name, "epoch" if field == name and TIME_NAME.search(name) else "nothing")

    def _terms_of(
        self, column: _Column, numbers: Doubles, words: Sequence[str | None], hashes: Integers
    ) -> Iterator[_Terms]:
        """Takes what is no longer a number out of `numbers`, and what is no category out of `hashes`."""
        field, is_number = column.field, np.isfinite(numbers)
        if column.declared in ("category", "text"):
            _hash_codes(numbers.copy(), words, hashes)
            if column.declared == "text":
                spelled = (word or f"{n:.15g}" for word, n in zip(words, numbers.tolist(), strict=True))
                yield _words_of(field, {row: text for row, text in enumerate(spelled) if hashes[row]})
            elif self.keeps_format_1 and not column.is_item:
                yield _Terms(field, is_number.nonzero()[0], term(CODE, hashes[is_number]))
            numbers[:], is_number[:] = np.nan, False
        if column.is_item:
            rows = (~is_number & (hashes != 0)).nonzero()[0]
            yield _Terms(field, rows, term(TAG, hashes[rows]))
            hashes[:] = 0
        elif column.declared in ("epoch", "nothing"):
            # Most columns hold neither times nor text, which one search of all their values shows.
            distinct = list(filter(None, set(words)))
            joined = "\0".join(["", *distinct])
            if TIME_START.search(joined):
                of_word = dict(zip(distinct, map(dates.time_terms, distinct), strict=True))
                yield (times := _listed_terms(field, [of_word[word] if word else () for word in words]))
                hashes[times.rows], is_number[times.rows] = 0, False
            if LOOKS_LIKE_TEXT.search(joined):
                rows = (~np.isfinite(numbers) & (hashes != 0)).nonzero()[0]
                texts = {row: word for row in rows.tolist() if LOOKS_LIKE_TEXT.search(word := words[row] or "")}
                yield _words_of(field, texts)
            if column.declared == "epoch":
                yield from _numeric_times(field, np.where(is_number, numbers, 0.0))


def list_field_of(name: str) -> str:
    """A name without its positions in lists: `tags` for `tags.0`, and `items.sku` for `items.2.sku`."""
    return _POSITION.sub("", name)


def _hash_codes(numbers: Doubles, words: Sequence[str | None], hashes: Integers) -> None:
    """A declared code has the hash of its number, also where it is a long id. Stored models know it by that."""
    ids = set(filter(spells_its_number, filter(None, set(words))))
    for row, word in enumerate(words if ids else ()):
        if word and word in ids:
            numbers[row], hashes[row] = float(word), 0
    _hash_numbers(numbers, hashes)


def _numeric_times(field: str, numbers: Doubles) -> Iterator[_Terms]:
    for unit in EPOCH_UNITS:
        seconds = numbers / unit
        rows = ((seconds >= EPOCH_SECONDS[0]) & (seconds < EPOCH_SECONDS[1])).nonzero()[0]
        yield _Terms(field, rows, term(TIME, seconds[rows].astype(np.int64) + dates.SECONDS_TO_1970))
    if (fitting := is_compact(numbers)).any():
        pairs = zip(numbers.tolist(), fitting.tolist(), strict=True)
        yield _listed_terms(field, [dates.compact_time_terms(number) if fits else () for number, fits in pairs])


def _listed_terms(field: str, by_row: list[tuple[int, ...]]) -> _Terms:
    rows = np.arange(len(by_row)).repeat(list(map(len, by_row)))
    return _Terms(field, rows, np.fromiter(chain.from_iterable(by_row), np.int64, len(rows)))


def _words_of(field: str, texts: dict[int, str]) -> _Terms:
    values, counts = word_terms(list(texts.values()))
    return _Terms(field, np.fromiter(texts, np.int64, len(texts)).repeat(counts), values)


def _with_terms(cells: Cells, terms: list[_Terms]) -> Cells:
    """Put each row's terms after its other cells, in the order given."""
    if not (terms := [own for own in terms if len(own.rows)]):
        return cells
    names = tuple(dict.fromkeys([*cells.names, *(own.field for own in terms)]))
    places, count = {name: place for place, name in enumerate(names)}, len(cells.starts) - 1
    rows, values = np.concatenate([own.rows for own in terms]), np.concatenate([own.values for own in terms])
    groups = np.array([(places[own.field], len(own.rows)) for own in terms], np.int64)
    size = len(cells.values) + len(values)
    merged = np.zeros(count + 2, np.int64), np.empty(size, np.uint32), np.empty(size, np.int64)
    _merge(cells[2:], groups, rows, values, merged)
    return Cells(names, keys_of(names)[0], merged[0][:-1], *merged[1:])


@kernel
def _merge(cells: _Ragged, groups: Integers, rows: Integers, terms: Integers, merged: _Ragged) -> None:
    """`groups` has the field and the length of each run of terms. The merged starts are zeros, with one to spare."""
    (starts, fields, values), (ends, new_fields, new_values) = cells, merged
    for row in rows:
        ends[row + 2] += 1
    # From here on `ends[row + 1]` is where the row's next cell goes, and so in the end where the next row starts.
    for row in range(len(starts) - 1):
        at = ends[row + 1]
        for cell in range(starts[row], starts[row + 1]):
            new_fields[at], new_values[at] = fields[cell], values[cell]
            at += 1
        ends[row + 1] = at
        ends[row + 2] += at
    first = 0
    for group in range(len(groups)):
        for own in range(first, first + groups[group, 1]):
            at = ends[rows[own] + 1]
            new_fields[at], new_values[at] = groups[group, 0], terms[own]
            ends[rows[own] + 1] += 1
        first += groups[group, 1]


@kernel
def _to_time_terms(times_ms: Integers) -> None:
    for at in range(len(times_ms)):
        seconds = times_ms[at] // 1000 + dates.SECONDS_TO_1970
        times_ms[at] = term(RECORD_TIME, min(max(seconds, 0), dates.LAST_SECOND))


@kernel
def _hash_numbers(numbers: Doubles, hashes: Integers) -> None:
    """Give each number that has no spelling of its own a category's hash."""
    for row in range(len(numbers)):
        if hashes[row] == 0 and abs(numbers[row]) < np.inf:
            hashes[row] = combine(int(np.float64(numbers[row] + 0.0).view(np.int64)), 0)
