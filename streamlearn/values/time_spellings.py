"""The ways in which people write dates and times. Features and record times are both read by them."""

import re
from datetime import date, datetime, timedelta
from functools import reduce
from operator import or_
from typing import Any, Literal, NamedTuple

DateOrder = Literal["day-first", "month-first"]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DAYS = (
    rf"(?P<year1>\d{{4}})[-/.年년] ?(?P<month1>\d\d?|{_MONTH})[-/.月월] ?(?P<day1>\d\d?)[日일]?",
    r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year2>\d{4}|\d\d)",
    rf"(?P<day3>\d\d?)(?:st|nd|rd|th)?[-/ ]?(?P<month3>{_MONTH})[-/,]? ?(?P<year3>\d{{4}}|\d\d(?!:))",
    rf"(?P<month4>{_MONTH}) (?P<day4>\d\d?)(?:st|nd|rd|th)?,? (?P<year4>\d{{4}})",
)
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d)(?:[.,](?P<fraction>\d+))?)? ?(?P<half>[ap]\.?m\.?)?"
_ZONE = (
    r"(?: ?(?P<zone>[a-z]{1,5}))?(?: ?(?P<offset>[+-]\d\d?(?::?\d\d)?))?"
    r"(?P<place> [a-z]{3,4}| [a-z]+/[\w/+-]+| ?[\[(][\w/+: -]+[\])](?:\[[\w=!-]+\])*)?"
)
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
LONGEST = 80

# A feature's number is a time only in a field with such a name, and only from about 1986 to 2100.
TIME_NAME = re.compile(
    r"(?i:time|date|epoch)|(?:^|[_. ])(?i:ts|at|dt|when|day|created|updated)(?:$|_)|[a-z](?:At|Ts)$", re.ASCII
)
EPOCH_UNITS = (1, 10**3, 10**6, 10**9)
EPOCH_SECONDS = (5e8, 4.2e9)


class SpelledTime(NamedTuple):
    """The parts of a date, a time of day or both."""

    # Each day that it may mean, by the order of day and month. A time of day alone is on the first day of the year 1.
    days: dict[DateOrder | None, date]
    # Whether it is in a form that some write day first and others month first.
    needs_order: bool
    clock_s: int
    fraction_s: float
    # From UTC, as in `+01:00`.
    offset: str | None
    # Names of its time zone, in lower case.
    zones: list[str]


def spelled_time(text: str) -> SpelledTime | None:
    """None if the text is no date and no time of day."""
    text = " ".join(text.lower().split()) if len(text) <= LONGEST else ""
    found = _SPELLING.fullmatch(text) or _SPELLING.fullmatch(_YEAR_LAST.sub(r"\1 \3 \2", text))
    if not found or not any(found.groups()) or _is_rather_a_code(found):
        return None
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "seconds"))
    if found["half"]:
        hour = hour % 12 + 12 * found["half"].startswith("p")
    days = {order: day for order, *parts in _readings(found) if (day := _day(*parts))}
    if hour > 23 or minute > 59 or second > 60 or not days:
        return None
    clock_s, fraction_s = hour * 3600 + minute * 60 + min(second, 59), float(f"0.{found['fraction'] or 0}")
    zones = [
        name for part in ("zone", "place") if (name := (found[part] or "").strip(" [(").partition("]")[0].strip(")"))
    ]
    return SpelledTime(days, found["mark"] in ("/", "-"), clock_s, fraction_s, found["offset"], zones)


def compact_time(number: float) -> datetime | None:
    """What a number such as 20240131, 202401311200 or 20240131120000 spells. 17 digits end in milliseconds."""
    if not is_compact(number) or (number % 1 and not 1e13 < number < 1e14):
        return None
    digits = str(int(number)).ljust(17, "0")
    try:
        return datetime.fromisoformat(f"{digits[:8]}T{digits[8:14]}.{digits[14:]}") + timedelta(seconds=number % 1)
    except ValueError:
        return None


def is_numeric_time(number: float) -> bool:
    """Whether a number is an epoch time or a compact one, given that its field has a time's name."""
    return any(EPOCH_SECONDS[0] <= number / unit < EPOCH_SECONDS[1] for unit in EPOCH_UNITS) or is_compact(number)


def is_compact(numbers: Any) -> Any:
    """Whether a number, or each in an array, has the length of a compact time and starts with a year, 1900 to 2099."""
    return reduce(or_, ((numbers >= 19 * unit) & (numbers < 21 * unit) for unit in (10**6, 10**10, 10**12, 10**15)))


def _is_rather_a_code(found: re.Match[str]) -> bool:
    """With no time of day and a short year, 1.2.24 is a version and 12-10-11 a bank's code, but 01.02.24 is a date."""
    if found["hour"] or len(found["year2"] or "") != 2:
        return False
    return found["mark"] == "-" or (found["mark"] == "." and len(found["first"] + found["second"]) < 4)


def _readings(found: re.Match[str]) -> list[tuple[DateOrder | None, str, str, str]]:
    """The order, year, month and day that the text may mean."""
    if found["first"]:
        year, first, second = found.group("year2", "first", "second")
        if found["mark"] == ".":
            return [("day-first", year, second, first)]
        return [("month-first", year, first, second), ("day-first", year, second, first)]
    for form in "134":
        if found[f"year{form}"]:
            return [(None, found[f"year{form}"], found[f"month{form}"], found[f"day{form}"])]
    return [(None, "1", "1", "1")]


def _day(year: str, month: str, day: str) -> date | None:
    century = 0 if len(year) != 2 else 2000 if year < "69" else 1900
    try:
        return date(century + int(year), int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1, int(day))
    except ValueError:
        return None
