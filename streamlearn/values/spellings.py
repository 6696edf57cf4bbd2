"""Values that one program writes in one way and the next in another."""

import re
from collections.abc import Collection
from datetime import datetime

import numpy as np

from streamlearn.records import Table
from streamlearn.values.table import ID_DIGITS

_BOOLEANS: dict[str | None, float] = {
    spell(str(value)): float(value) for value in (False, True) for spell in (str, str.lower, str.upper)
}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d|$)", re.ASCII | re.MULTILINE)

_UNITS, _SPACES = "$€£¥%", " \xa0\u202f"
_WHOLE = r"(?:\d{1,15}|[1-9]\d{0,2}(?:[%s]\d{3}){1,4})"
_AMOUNT = re.compile(
    rf" *(?P<sign>[+-]?)(?:(?P<before>[$€£¥])[{_SPACES}]?(?P<minus>-?))?"
    rf"(?:(?P<point>{_WHOLE % f',{_SPACES}'}(?:\.\d+)?)|(?P<comma>{_WHOLE % f'.{_SPACES}'},\d\d?))"
    rf"(?(before)|(?:[{_SPACES}]?(?P<after>[{_UNITS}]))?) *",
    re.ASCII,
)
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def in_one_spelling(table: Table, categories: Collection[str], reads_dates: bool) -> Table:
    """The words `true` and `false` become booleans, and amounts such as `$1,234.50` numbers unless in `categories`.

    Where a date is a category, ISO 8601 gets one form for each moment. A long code is a word, however it came.
    """
    for name in set(categories).intersection(table.names) if categories else ():
        table = _with_long_codes_as_words(table, table.names.index(name))
    numbers, words = table.numbers, dict(table.words)
    for column, own in table.words.items():
        is_category = table.names[column] in categories
        amounts = {} if is_category else _amounts(own)
        if amounts or not _BOOLEANS.keys().isdisjoint(own):
            meant = _BOOLEANS | amounts
            read = np.array(list(map(meant.get, own)), np.float64)
            numbers = numbers.copy() if numbers is table.numbers else numbers
            np.copyto(numbers[:, column], read, where=read == read)
            words[column] = own = [None if word in meant else word for word in own]
        if (is_category or not reads_dates) and _ISO_DATE.search("\n".join(distinct := list(filter(None, set(own))))):
            spelled: dict[str | None, str] = {word: _as_iso(word) for word in filter(_ISO_DATE.match, distinct)}
            words[column] = list(map(spelled.get, own, own))
    return Table(table.names, numbers, words) if words else table


def _with_long_codes_as_words(table: Table, column: int) -> Table:
    codes = table.numbers[:, column]
    rows = np.flatnonzero((np.abs(codes) >= 10 ** (ID_DIGITS - 1)) & (codes == np.floor(codes)))
    if not len(rows):
        return table
    numbers, words = table.numbers.copy(), list(table.words.get(column) or [None] * len(codes))
    numbers[rows, column] = np.nan
    for row, code in zip(rows.tolist(), codes[rows].tolist(), strict=True):
        words[row] = words[row] or str(int(code))
    return Table(table.names, numbers, table.words | {column: words})


def _amounts(words: list[str | None]) -> dict[str | None, float]:
    if not any(map("".join(filter(None, words)).__contains__, f"{_UNITS},")):
        return {}
    found = filter(None, map(_AMOUNT.fullmatch, filter(None, set(words))))
    return {match.string: amount for match in found if (amount := _amount(match)) is not None}


def _amount(match: re.Match[str]) -> float | None:
    """None where the text may mean something else: `12,5` may be a list, and `1.234 €` a thousand euros or one."""
    unit, digits = match["before"] or match["after"], match["point"] or match["comma"]
    if not unit and not ("," in digits and "." in digits):
        return None
    if _EITHER_MARK.fullmatch(digits) and (unit == "€" or (match["after"] and "," in digits)):
        return None
    plain = digits.replace(",", "") if match["point"] else digits.replace(".", "").replace(",", ".")
    size = float("".join(plain.split()))
    return 0 - size if "-" in (match["sign"], match["minus"]) else size


def _as_iso(text: str) -> str:
    try:
        return datetime.fromisoformat(text).isoformat()
    except ValueError:
        return text
