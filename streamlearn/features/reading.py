"""A table to cells: numbers and categories, and for `auto` the terms of tags, text and times."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from streamlearn.compiled.array_types import Doubles, Flags, Integers
from streamlearn.compiled.compiling import kernel
from streamlearn.compiled.hashing import combine, hash_texts
from streamlearn.config.settings import FeaturesConfig
from streamlearn.features.cells import CODE, TAG, cells_of, check_sizes, keys_of, pack_cells, term
from streamlearn.features.selection import Selection
from streamlearn.features.terms import Terms, numeric_time_terms, record_time_terms, time_terms, with_terms
from streamlearn.features.text import LOOKS_LIKE_TEXT, has_text, word_terms
from streamlearn.records import Cells, Table
from streamlearn.values.kinds import KINDS, KindReader, Role, Value
from streamlearn.values.maps import entries_in, with_maps_by_key
from streamlearn.values.numbers import EXACT_BELOW, ID_DIGITS, LONG_ID, says_more_than_its_number
from streamlearn.values.table import Changes, changed
from streamlearn.values.times import is_time_name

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


class _Column(NamedTuple):
    """What a column's name and the settings say of it. An item of a list belongs to the list's field."""

    field: str
    is_item: bool
    role: Role
    may_be_time: bool
    kinds: KindReader


class Reader:
    """Turns tables into cells. A value's cells depend on it, its name and the settings alone, so nothing is learned."""

    def __init__(self, config: FeaturesConfig, reading: Reading, *, gives_terms: bool) -> None:
        self._config, self._reading, self._gives_terms = config, reading, gives_terms
        self._selection = Selection(config)
        self._reads_record_time = gives_terms and RECORD_TIME_FIELD not in config.exclude
        self._column_of = lru_cache(_REMEMBERED_NAMES)(self._read_name)
        self._named_columns = lru_cache(4)(self._find_named_columns)

    def read(self, table: Table, times_ms: Integers | None = None, timed: Flags | None = None) -> Cells:
        """`timed` flags the rows whose time is their own. Raises InputError if the table's parts disagree in size."""
        check_sizes(table)
        parts, start = [], 0
        for part, values in self.resolve(table):
            rows, terms = slice(start, start := start + len(part.numbers)), []
            if self._reads_record_time and times_ms is not None and timed is not None:
                terms.append(record_time_terms(RECORD_TIME_FIELD, times_ms[rows], timed[rows]))
            part = self._selection.apply(part, spares_sources=False)
            parts.append(self._cells_with_terms(part, values, terms) if self._gives_terms else cells_of(part))
        return parts[0] if len(parts) == 1 else _joined(parts)

    def resolve(self, table: Table) -> Iterator[tuple[Table, dict[str, dict[str, Value]]]]:
        """The first step of `read`, which reports also show: the rows with each value as its kind has it.

        They may come in several tables. With each come the strings that were of some kind, by field.
        """
        has_maps = "map" in self._reading.kinds and entries_in(table.names)
        for part in with_maps_by_key(table) if has_maps else [table]:
            values: dict[str, dict[str, Value]] = {}
            changes: Changes = defaultdict(dict)
            # Sorted, so that the order of the columns can't decide between two values for one field.
            for name, words in sorted((part.names[column], words) for column, words in part.words.items()):
                if found := self._column_of(name).kinds.read(words):
                    values[name] = found
                    _add_changes(changes, name, words, found)
            if not self._gives_terms and "long code" in self._reading.kinds:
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

    def _read_name(self, name: str) -> _Column:
        categories, text = self._config.categories, self._config.text
        field = name if name in categories or name in text or not self._gives_terms else list_field_of(name)
        role: Role = "column" if not self._gives_terms else "value" if field == name else "item"
        role = "text" if field in text else "code" if field in categories else role
        is_time = role not in ("code", "text") and (name in self._reading.time_fields or is_time_name(name))
        kinds = _kind_reader(self._reading.kinds, (role, "time") if is_time else (role,))
        return _Column(field, field != name, role, is_time and role == "value", kinds)

    def _find_named_columns(self, names: tuple[str, ...]) -> tuple[list[int], list[int]]:
        """The columns that the settings declare, and those whose numbers may be times."""
        columns = list(enumerate(map(self._column_of, names)))
        declared = [at for at, column in columns if column.role in ("code", "text")]
        return declared, [at for at, column in columns if column.may_be_time]

    def _spell_long_codes(self, changes: Changes, table: Table) -> None:
        """A long code is a word however it came, so that only its hash is stored."""
        for column in self._named_columns(table.names)[0]:
            codes, words = table.numbers[:, column], table.words.get(column)
            for row in np.flatnonzero((np.abs(codes) >= 10 ** (ID_DIGITS - 1)) & (codes == np.floor(codes))).tolist():
                changes[table.names[column]][row] = math.nan, (words and words[row]) or str(int(codes[row]))

    def _cells_with_terms(self, table: Table, values: dict[str, dict[str, Value]], terms: list[Terms]) -> Cells:
        declared, timed = self._named_columns(table.names)
        # The year 1900, written as in 20240131, is the least number that is a time.
        dated = [column for column in timed if (table.numbers[:, column] > 19e6).any()]
        special = sorted({*declared, *dated, *table.words}, key=table.names.__getitem__)
        numbers, hashes = table.numbers, {}
        if special:
            numbers = numbers.astype(np.float64, order="C")
            words = [table.words.get(column) or [None] * len(numbers) for column in special]
            all_hashes = hash_texts(list(chain.from_iterable(words)))[:, 0].copy().reshape(len(special), len(numbers))
            hashes = dict(zip(special, all_hashes, strict=True))
            for column, texts in zip(special, words, strict=True):
                name = table.names[column]
                terms += self._terms_of(name, numbers[:, column], texts, hashes[column], values.get(name, {}))
        cells = cells_of(table) if self._reading.keeps_columns else pack_cells(table.names, numbers, hashes)
        return with_terms(cells, terms)

    def _terms_of(
        self, name: str, numbers: Doubles, words: Sequence[str | None], hashes: Integers, values: dict[str, Value]
    ) -> Iterator[Terms]:
        """A value that its terms replace is cleared from `numbers` or `hashes`, which become the other cells."""
        field, is_item, role, may_be_time, _ = self._column_of(name)
        is_number = np.isfinite(numbers)
        if role == "code" and field in self._reading.keeps_numbers and field not in self._config.entities:
            stays = (hashes == 0) & (numbers == np.floor(numbers)) & (np.abs(numbers) < EXACT_BELOW)
            _hash_codes(numbers.copy(), words, hashes)
            numbers[~stays] = np.nan
        elif role in ("code", "text"):
            _hash_codes(numbers.copy(), words, hashes)
            if role == "text":
                spelled = (word or f"{n:.15g}" for word, n in zip(words, numbers.tolist(), strict=True))
                yield _words_of(field, {row: text for row, text in enumerate(spelled) if hashes[row]})
            elif self._reading.keeps_columns and not is_item:
                yield Terms(field, is_number.nonzero()[0], term(CODE, hashes[is_number]))
            numbers[:], is_number[:] = np.nan, False
        if is_item:
            rows = (~is_number & (hashes != 0)).nonzero()[0]
            yield Terms(field, rows, term(TAG, hashes[rows]))
            hashes[:] = 0
        if role != "value":
            return
        if times := {word: value.time for word, value in values.items() if value.time}:
            yield (found := time_terms(field, words, times))
            hashes[found.rows] = 0
        if has_text(filter(None, set(words) - times.keys())):
            rows = hashes.nonzero()[0]
            texts = {row: word for row in rows.tolist() if LOOKS_LIKE_TEXT.search(word := words[row] or "")}
            yield _words_of(field, texts)
        if may_be_time:
            yield from numeric_time_terms(field, np.where(is_number, numbers, 0.0))


def list_field_of(name: str) -> str:
    """A name without its positions in lists: `tags` for `tags.0`, and `items.sku` for `items.2.sku`."""
    return _POSITION.sub("", name)


def _add_changes(changes: Changes, name: str, words: Iterable[str | None], values: dict[str, Value]) -> None:
    cells = {
        word: value[:2] for word, value in values.items() if value.category != word or value.number == value.number
    }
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


def _words_of(field: str, texts: dict[int, str]) -> Terms:
    values, counts = word_terms(list(texts.values()))
    return Terms(field, np.fromiter(texts, np.int64, len(texts)).repeat(counts), values)


def _hash_codes(numbers: Doubles, words: Sequence[str | None], hashes: Integers) -> None:
    """A declared code has the hash of its number, also where it is a long id, which comes as a word."""
    ids = {word for word in filter(LONG_ID.fullmatch, filter(None, set(words))) if not says_more_than_its_number(word)}
    for row, word in enumerate(words if ids else ()):
        if word and word in ids:
            numbers[row], hashes[row] = float(word), 0
    _hash_numbers(numbers, hashes)


@kernel
def _hash_numbers(numbers: Doubles, hashes: Integers) -> None:
    """Give each number that has no spelling of its own a category's hash."""
    for row in range(len(numbers)):
        if hashes[row] == 0 and abs(numbers[row]) < np.inf:
            hashes[row] = combine(int(np.float64(numbers[row] + 0.0).view(np.int64)), 0)
