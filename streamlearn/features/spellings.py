"""Values that one program writes in one way and the next in another."""

import re
from collections.abc import Collection
from datetime import datetime

import numpy as np

from streamlearn.records import Table

_BOOLEANS: dict[str | None, float] = {
    spell(str(value)): float(value) for value in (False, True) for spell in (str, str.lower, str.upper)
}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d|$)", re.ASCII | re.MULTILINE)


def in_one_spelling(table: Table, categories: Collection[str]) -> Table:
    """The words `true` and `false` become booleans. In `categories`, ISO 8601 gets one form for each moment."""
    numbers, words = table.numbers, dict(table.words)
    for column, own in table.words.items():
        if not _BOOLEANS.keys().isdisjoint(own):
            read = np.array(list(map(_BOOLEANS.get, own)), np.float64)
            numbers = numbers.copy() if numbers is table.numbers else numbers
            np.copyto(numbers[:, column], read, where=read == read)
            words[column] = own = [None if word in _BOOLEANS else word for word in own]
        if table.names[column] in categories and _ISO_DATE.search("\n".join(distinct := list(filter(None, set(own))))):
            spelled: dict[str | None, str] = {word: _as_iso(word) for word in filter(_ISO_DATE.match, distinct)}
            words[column] = list(map(spelled.get, own, own))
    return Table(table.names, numbers, words) if words else table


def _as_iso(text: str) -> str:
    try:
        return datetime.fromisoformat(text).isoformat()
    except ValueError:
        return text
