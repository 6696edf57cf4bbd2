"""Dates and times among features, in their usual spellings. Each counts as the local time that it shows."""

import re
from datetime import date, datetime
from functools import lru_cache

from streamlearn.features.cells import DAY_FIRST, MONTH_FIRST, TIME, term

# A term's payload counts seconds from the start of the year 1, which was a Monday.
SECONDS_TO_1970 = (date(1970, 1, 1).toordinal() - 1) * 86_400
LAST_SECOND = date.max.toordinal() * 86_400 - 1

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DAYS = (
    rf"(?P<year1>\d{{4}})[-/.年년] ?(?P<month1>\d\d?|{_MONTH})[-/.月월] ?(?P<day1>\d\d?)[日일]?",
    r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year2>\d{4}|\d\d)",
    rf"(?P<day3>\d\d?)(?:st|nd|rd|th)?[-/ ]?(?P<month3>{_MONTH})[-/,]? ?(?P<year3>\d{{4}}|\d\d(?!:))",
    rf"(?P<month4>{_MONTH}) (?P<day4>\d\d?)(?:st|nd|rd|th)?,? (?P<year4>\d{{4}})",
)
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d)(?:[.,]\d+)?)? ?(?P<half>[ap]\.?m\.?)?"
_ZONE = r"(?: ?[a-z]{1,5})?(?: ?[+-]\d\d(?::?\d\d)?)?(?: [a-z]{3,4}| [a-z]+/[\w/+-]+| ?[\[(][\w/+ -]+[\])])?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},?"
_SPELLING = re.compile(
    rf"(?:{_WEEKDAY} )?(?:(?:{'|'.join(_DAYS)})(?:$|[t:_]|,? (?:at )?))?(?:{_CLOCK}{_ZONE})?", re.ASCII
)
# As in `Mon Mar 25 14:05:09 UTC 2024`.
_YEAR_LAST = re.compile(r"(.*\d) (\d\d?:\d\d.*) (\d{4})")
# How they all start, after a NUL. That is quick to look for in the values of a whole column, joined by NULs.
TIME_START = re.compile(
    rf"\0\s*(?:\d{{1,4}}[-/.:年년] ?\w|\d{{8}}T\d|\d\d?[a-z]{{0,2}}\s*{_MONTH}|(?:{_MONTH}|{_WEEKDAY})\s+\w)",
    re.IGNORECASE,
)
_LONGEST = 80

# A number is a time only in a field with such a name, and only from about 1986 to 2100.
TIME_NAME = re.compile(
    r"(?i:time|date|epoch)|(?:^|[_. ])(?i:ts|at|dt|when|day|created|updated)(?:$|_)|[a-z](?:At|Ts)$", re.ASCII
)
EPOCH_UNITS = (1, 10**3, 10**6, 10**9)
EPOCH_SECONDS = (5e8, 4.2e9)


def time_terms(text: str) -> tuple[int, ...]:
    """The cells for a date, a time of day or both. Empty for any other text."""
    return _time_terms(text) if len(text) <= _LONGEST and TIME_START.match("\0" + text) else ()


@lru_cache(maxsize=4096)
def _time_terms(text: str) -> tuple[int, ...]:
    try:
        if (text[4:5] == text[7:8] == "-" and text[10:11] in "T ") or text[8:9] == "T":
            moment = datetime.fromisoformat(text)
            return (_term(TIME, moment, moment.hour * 3600 + moment.minute * 60 + moment.second),)
    except ValueError:
        pass
    text = " ".join(text.lower().split())
    found = _SPELLING.fullmatch(text) or _SPELLING.fullmatch(_YEAR_LAST.sub(r"\1 \3 \2", text))
    if not found or not any(found.groups()) or _is_rather_a_code(found):
        return ()
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "seconds"))
    if found["half"]:
        hour = hour % 12 + 12 * found["half"].startswith("p")
    if hour > 23 or minute > 59 or second > 60:
        return ()
    clock_s = hour * 3600 + minute * 60 + min(second, 59)
    return tuple(_term(kind, day, clock_s) for kind, *parts in _readings(found) if (day := _day(*parts)))


def compact_time_terms(number: float) -> tuple[int, ...]:
    """The cells for a number of 8 or 14 digits, such as 20240131 or 20240131120000."""
    digits = f"{number:.0f}"
    clock = f" {digits[8:10]}:{digits[10:12]}:{digits[12:]}" if digits[8:] else ""
    return time_terms(f"{digits[:4]}-{digits[4:6]}-{digits[6:8]}{clock}")


def _is_rather_a_code(found: re.Match[str]) -> bool:
    """With no time of day and a short year, 1.2.24 is a version and 12-10-11 a bank's code, but 01.02.24 is a date."""
    if found["hour"] or len(found["year2"] or "") != 2:
        return False
    return found["mark"] == "-" or (found["mark"] == "." and len(found["first"] + found["second"]) < 4)


def _readings(found: re.Match[str]) -> list[tuple[int, str, str, str]]:
    """The kind, year, month and day that the text may mean."""
    if found["first"]:
        year, first, second = found.group("year2", "first", "second")
        day_first = [(DAY_FIRST, year, second, first)]
        return day_first if found["mark"] == "." else [(MONTH_FIRST, year, first, second), *day_first]
    for form in "134":
        if found[f"year{form}"]:
            return [(TIME, found[f"year{form}"], found[f"month{form}"], found[f"day{form}"])]
    return [(TIME, "1", "1", "1")]


def _day(year: str, month: str, day: str) -> date | None:
    century = 0 if len(year) != 2 else 2000 if year < "69" else 1900
    try:
        return date(century + int(year), int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1, int(day))
    except ValueError:
        return None


def _term(kind: int, day: date, clock_s: int) -> int:
    return int(term(kind, (day.toordinal() - 1) * 86_400 + clock_s))
