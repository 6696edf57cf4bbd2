"""JSON feature values to a Table."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from streamlearn.errors import InputError, quoted
from streamlearn.records import Table
from streamlearn.values.numbers import EXACT_BELOW, LONG_ID, PLAIN, says_more_than_its_number

MAX_FIELDS = 16_384
MAX_NAME_LENGTH = 512
MAX_DEPTH = 32
# A longer string is cut to this length.
MAX_WORD_LENGTH = 4096
# And to this one where it names a segment.
MAX_TEXT_LENGTH = 100

# A table may be nearly empty only while it is small.
_SMALL_TABLE_CELLS = 16_384
_MAX_CELLS_PER_VALUE = 16

Row = dict[str, Any]
# By field and row, the number and the word to put there.
Changes = dict[str, dict[int, tuple[float, str | None]]]

_PLAIN = frozenset({float, int, bool, type(None)})
_SCALAR, _TEXT = _PLAIN | {str}, frozenset({str, type(None)})
_NUMBER_OR_BLANK = re.compile(rf"\s*+(?:{PLAIN.pattern}|[+-]?(?:nan|inf|infinity))?\s*+", re.ASCII | re.IGNORECASE)
_ANY_NUMBER_OR_BLANK = re.compile(rf"\0(?:{_NUMBER_OR_BLANK.pattern})\0", _NUMBER_OR_BLANK.flags)


def are_flat(names: Collection[Any], values: Iterable[Any]) -> bool:
    """Whether rows with these names and values are as `flatten` would give them."""
    are_names = len(names) <= MAX_FIELDS and all(type(name) is str and len(name) <= MAX_NAME_LENGTH for name in names)
    return are_names and _SCALAR.issuperset(map(type, values))


def flatten(features: Row | list[Any]) -> Row:
    """Name nested values by dotted path, and an array's by position. Raises InputError past a limit."""
    if isinstance(features, dict) and _SCALAR.issuperset(map(type, features.values())):
        flat = features
    else:
        flat = {}
        _flatten_into(flat, "", features, 1)
    if len(flat) > MAX_FIELDS:
        raise InputError(f"the record has more than {MAX_FIELDS:,} features")
    if flat and len(longest := max(flat, key=len)) > MAX_NAME_LENGTH:
        raise _name_too_long(longest)
    return flat


def _name_too_long(name: str) -> InputError:
    return InputError(f"the feature name {quoted(name)} is longer than {MAX_NAME_LENGTH} characters")


def _flatten_into(flat: Row, prefix: str, nested: Row | list[Any], depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(f"the features are nested more than {MAX_DEPTH} deep")
    if len(prefix) > MAX_NAME_LENGTH:
        raise _name_too_long(prefix)
    # Sorted, so that the order of keys can't decide between {"a.b": 1} and {"a": {"b": 2}}.
    items: Iterable[tuple[object, Any]] = sorted(nested.items()) if isinstance(nested, dict) else enumerate(nested)
    for key, value in items:
        if len(flat) > MAX_FIELDS:
            return
        if isinstance(value, (dict, list)):
            _flatten_into(flat, f"{prefix}{key}.", value, depth + 1)
        else:
            flat[f"{prefix}{key}"] = value


def finite_or_none(value: Any) -> Any:
    """NaN and infinity are the same as absent. A Decimal becomes a float."""
    value = float(value) if type(value) is Decimal else value
    return None if type(value) is float and not math.isfinite(value) else value


def is_dense(cells: int, values: int) -> bool:
    """Whether a table of so many cells is worth making. Keys that never recur, such as ids, make rows × rows."""
    return cells <= max(_SMALL_TABLE_CELLS, _MAX_CELLS_PER_VALUE * values)


def table_from_flat_rows(rows: Sequence[Row]) -> Table:
    names = tuple(dict.fromkeys(chain.from_iterable(rows)))
    cells = list(chain.from_iterable(map(row.get, names) for row in rows))
    return table_from_cells(names, cells, len(rows))


def table_from_cells(names: tuple[str, ...], cells: list[Any], rows: int) -> Table:
    """Build a table from cells, row after row, of any scalar type. Overwrites `cells`."""
    width, words = len(names), {}

    def read(column: int) -> None:
        values = cells[column::width]
        if _are_words(values):
            words[column], cells[column::width] = values, [None] * rows
            return
        number_of, word_of = _read_distinct(values)
        cells[column::width] = map(number_of.get, values)
        if word_of:
            words[column] = [None if type(value) is float else word_of.get(value) for value in values]

    if not _PLAIN.issuperset(map(type, cells)):
        for column in range(width):
            if not _PLAIN.issuperset(map(type, cells[column::width])):
                read(column)
    try:
        flat = np.fromiter(cells, np.float64, rows * width)
    except OverflowError:
        flat = np.fromiter(map(_as_float, cells), np.float64, rows * width)
    # JSON's -0 is 0 to one decoder and -0.0 to another.
    flat += 0.0
    numbers = flat.reshape(rows, width)
    if np.count_nonzero(np.abs(flat) >= float(EXACT_BELOW)):
        numbers[np.isinf(numbers)] = np.nan
        for column in np.flatnonzero((np.abs(numbers) >= EXACT_BELOW).any(axis=0)).tolist():
            if int in set(map(type, cells[column::width])):
                read(column)
    return Table(names, numbers, words)


def _are_words(values: list[Any]) -> bool:
    """Whether `read_scalar` would give each as it is. All are searched at once, so that ids and text cost no Python."""
    if not _TEXT.issuperset(map(type, values)) or "" in values:
        return False
    texts = list(filter(None, values))
    return max(map(len, texts)) <= MAX_WORD_LENGTH and not _ANY_NUMBER_OR_BLANK.search("\0".join(["", *texts, ""]))


def _read_distinct(values: list[Any]) -> tuple[dict[Any, float], dict[Any, str]]:
    number_of: dict[Any, float] = {}
    word_of: dict[Any, str] = {}
    distinct: Iterable[Any] = set(values)
    if float in set(map(type, distinct)):
        # A float has no spelling, and the set may have kept it in place of a long integer that equals it.
        distinct = [*distinct, *(value for value in values if type(value) is int)]
    for value in distinct:
        number, word = read_scalar(value)
        if number == number:
            number_of[value] = number
        if word is not None:
            word_of[value] = word
    return number_of, word_of


def read_scalar(value: Any) -> tuple[float, str | None]:
    """A value's number or NaN, and its word, as a table has them. Raises InputError."""
    if not isinstance(value, str):
        number = _as_float(value)
        return number, str(value) if type(value) is int and abs(number) >= EXACT_BELOW else None
    if not _NUMBER_OR_BLANK.fullmatch(value):
        return math.nan, value[:MAX_WORD_LENGTH]
    if LONG_ID.fullmatch(text := value.strip()):
        return math.nan, text[:MAX_WORD_LENGTH]
    return float(text or "nan"), text[:MAX_WORD_LENGTH] if says_more_than_its_number(text) else None


def texts_of(table: Table, name: str) -> list[str | None]:
    """One field's values as they are shown, cut to a length that suits a metric's label."""
    if name not in table.names:
        return [None] * len(table.numbers)
    column = table.names.index(name)
    numbers, words = table.numbers[:, column], table.words.get(column)
    if words and np.isnan(numbers).all() and max(map(len, filter(None, set(words))), default=0) <= MAX_TEXT_LENGTH:
        return words
    distinct, codes = np.unique(numbers, return_inverse=True)
    texts = np.array([None if math.isnan(number) else f"{number:.16g}" for number in distinct.tolist()], object)
    return [word[:MAX_TEXT_LENGTH] if word else text for word, text in zip_longest(words or (), texts[codes].tolist())]


def changed(table: Table, changes: Changes) -> Table:
    """A table with these values in place of what it had, and with a column for each field that it lacked."""
    if not changes:
        return table
    columns = {name: column for column, name in enumerate(dict.fromkeys([*table.names, *changes]))}
    numbers, words = np.full((len(table.numbers), len(columns)), np.nan), dict(table.words)
    numbers[:, : len(table.names)] = table.numbers
    for name, by_row in changes.items():
        numbers[list(by_row), columns[name]] = [number for number, _ in by_row.values()]
        texts = list(words.pop(columns[name], ())) or [None] * len(numbers)
        for row, (_, word) in by_row.items():
            texts[row] = word
        if any(texts):
            words[columns[name]] = texts
    numbers[np.isinf(numbers)] = np.nan
    return Table(tuple(columns), numbers, words)


def _as_float(value: Any) -> float:
    try:
        return math.nan if value is None else float(value)
    except OverflowError:
        return math.nan
    except (TypeError, ValueError):
        raise InputError(f"{quoted(value)} is not a number, a boolean or a string") from None
