"""Lists of `{key, value}`, as BigQuery writes a map. Each value becomes the field of its key, as in an object.

It is done on a table, so that every way of decoding a record gives the same, and a stored model can go without it.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache

from streamlearn.records import Table
from streamlearn.values.kinds import ADDRESS, IPV4
from streamlearn.values.table import MAX_NAME_LENGTH, Changes, changed, is_dense

# Google Analytics and OpenTelemetry wrap each value in a field for its type.
_VALUE = re.compile(r"(?<![^.])(\d+\.)([vV])alue(?:\.(?:string|int|float|double|bool)_?[vV]alue$)?(?![^.])", re.ASCII)
_KEY = re.compile(r"(?<![^.])\d+\.[kK]ey$", re.ASCII)
# A field's name is stored as it is, so a key that may tell who someone is stays a tag, of which a hash is stored.
# That is an address, or anything with seven digits.
_PERSONAL = re.compile(rf"{ADDRESS}|[^@]*+@.*|(?:\D*+\d){{7}}.*|\D*+{IPV4}.*", re.DOTALL)
_NUMBER_IN_NAME = re.compile(r"(?<![^.])[0-9]+(?![^.])")
_NOTHING = (math.nan, None)


def is_entry(name: str) -> bool:
    """Whether a field may hold the key or the value of a map's entry."""
    return bool(_KEY.search(name) or _VALUE.search(name))


@lru_cache(maxsize=16)
def entries_in(names: tuple[str, ...]) -> dict[int, list[tuple[slice, int]]]:
    """For each column in a map's values: the parts of its name that keys replace, last first, and the keys' columns."""
    key_columns = {name: column for column, name in enumerate(names) if _KEY.search(name)}
    entries = defaultdict[int, list[tuple[slice, int]]](list)
    # In this order, entries with one key come as they were listed, whatever the order of the columns.
    for column in sorted(range(len(names)), key=lambda at: (len(names[at]), names[at])) if key_columns else ():
        for found in () if names[column] in key_columns else _VALUE.finditer(names[column]):
            key_name = found.string[: found.end(1)] + ("key" if found[2] == "v" else "Key")
            if key_name in key_columns:
                entries[column].insert(0, (slice(*found.span()), key_columns[key_name]))
    return dict(entries)


def with_maps_by_key(table: Table) -> Iterator[Table]:
    """The table's rows, in several tables if their keys seldom recur. A key without a value stays where it is.

    Where a key is repeated, its later values are the items of a list.
    """
    emptied: Changes = defaultdict(dict)
    filled: Changes = defaultdict(dict)
    repeats = Counter[tuple[str, int]]()
    for column, entries in entries_in(table.names).items():
        for row, (number, word) in enumerate(_cells_of(table, column)):
            if word is None and math.isnan(number):
                continue
            name = table.names[column]
            for part, key_column in entries:
                if (key := _text_at(table, row, key_column)) and not _PERSONAL.fullmatch(key):
                    # A bare number in a name is a position in a list.
                    name = name[: part.start] + _NUMBER_IN_NAME.sub(r"#\g<0>", key) + name[part.stop :]
                    emptied[table.names[key_column]][row] = emptied[table.names[column]][row] = _NOTHING
            if name != table.names[column]:
                repeats[name, row] += 1
                name += f".{repeats[name, row]}" if repeats[name, row] > 1 else ""
                filled[name[:MAX_NAME_LENGTH]][row] = number, word
    rows = len(table.numbers)
    if is_dense(rows * len(filled), sum(map(len, filled.values()))):
        yield changed(changed(table, emptied), filled)
        return
    for half in (slice(rows // 2), slice(rows // 2, rows)):
        words = {column: texts[half] for column, texts in table.words.items()}
        yield from with_maps_by_key(Table(table.names, table.numbers[half], words))


def _cells_of(table: Table, column: int) -> Iterator[tuple[float, str | None]]:
    numbers = table.numbers[:, column].tolist()
    return zip(numbers, table.words.get(column) or [None] * len(numbers), strict=True)


def _text_at(table: Table, row: int, column: int) -> str | None:
    if column in table.words and (word := table.words[column][row]):
        return word
    return None if math.isnan(number := table.numbers.item(row, column)) else repr(number).removesuffix(".0")
