"""The grammar of dates and times. Features and record times are both read by it."""

import contextlib
import re
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal, NamedTuple

DateOrder = Literal["day-first", "month-first"]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|(?:nov|dec)(?:ember)?)\.?"
)
_WEEKDAY = r"(?:mon|tues?|wed|wednes|thu|thurs?|fri|sat|satur|sun)(?:day)?,?"
_DAYS = (
    rf"(?P<year1>\d{{4}})[-/.年년] ?(?P<month1>\d\d?|{_MONTH})[-/.月월] ?(?P<day1>\d\d?)[日일]?",
    r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year2>\d{4}|\d\d)",
    rf"(?P<day3>\d\d?)(?:st|nd|rd|th)?[-/ ]?(?P<month3>{_MONTH})[-/,]? ?(?P<year3>\d{{4}}|\d\d(?!:))",
    rf"(?P<month4>{_MONTH}) (?P<day4>\d\d?)(?:st|nd|rd|th)?,? (?P<year4>\d{{4}})",
)
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>[ap]\.?m\b\.?)?"
)
# Not any short word, as in `12:30 lunch`.
_SHORT_ZONE = r"(?:z|utc?|gmt|msk|wib|(?-i:[A-Z]{1,4}T))"
_ZONE = (
    rf"(?: ?(?P<zone>{_SHORT_ZONE}))?(?: ?(?P<offset>[+-]\d\d?(?::?\d\d)?)(?: \([\w+: -]+\))?)?"
    rf"(?: ?\[?(?P<region>{_SHORT_ZONE}|[a-z]+/[\w/+-]+)\]?)?(?:\[[\w=!+:-]+\])*"
)
_SPELLING = re.compile(
    rf"(?:{_WEEKDAY} )?(?:(?:{'|'.join(_DAYS)})(?:$|[t:_]|,? (?:at )?))?(?:{_CLOCK}{_ZONE})?", re.ASCII | re.IGNORECASE
)
# As in `Mon Mar 25 14:05:09 UTC 2024`.
_YEAR_LAST = re.compile(r"(.*\d) (\d\d?:\d\d.*) (\d{4})")
# How they all start, which is quick to look for.
TIME_START = (
    r"\s*+(?:\d{1,4}+[-/.:年년] ?(?:\d\d?+(?!\d)|[a-zA-Z])|\d{8}T\d"
    rf"|(?:\d\d?+(?:st|nd|rd|th)?+\s*+)?+(?=[a-zA-Z]{{3}})(?i:{_MONTH}|{_WEEKDAY}\s))"
)
_MAX_CHARACTERS = 80

# A feature's number is a time only if a word of its field's name is one of these, and only from about 1986 to 2100.
_TIME_WORD = re.compile(
    r"(?:create|created|update|start|end|event|order|unix|date)?(?:time|date|epoch)(?:stamp)?s?"
    r"|ts|at|dt|when|day|created|updated"
)
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
EPOCH_UNITS = (1, 10**3, 10**6, 10**9)
EPOCH_SECONDS = (5e8, 4.2e9)
# The year 1900, written as in 20240131.
LEAST_COMPACT = 19e6


class SpelledTime(NamedTuple):
    """A date, a time of day or both. A time of day alone is on the first day of the year 1."""

    # Each moment that it may mean, by the order of day and month.
    moments: dict[DateOrder | None, datetime]
    # Whether it is in a form that some write day first and others month first.
    needs_order: bool = False
    # Unless the moments have their zone: the offset from UTC, as in `+01:00`, and the zone's names in lower case.
    offset: str | None = None
    zones: tuple[str, ...] = ()
    has_date: bool = True


def is_time_name(name: str) -> bool:
    """`created_at` and `eventTime` are, and `candidate_id` and `lifetime_value` aren't."""
    return any(_TIME_WORD.fullmatch(word.lower()) for word in _NAME_WORD.findall(name))


def spelled_time(text: str) -> SpelledTime | None:
    """None if the text is no date and no time of day."""
    if len(text) > _MAX_CHARACTERS:
        return None
    # `fromisoformat` is quick, but takes any character after a date for the separator, even an offset's sign.
    if (text[4:5] == text[7:8] == "-" and text[10:11] in "T ") or text[8:9] == "T":
        try:
            return SpelledTime({None: datetime.fromisoformat(text)})
        except ValueError:
            pass
    return _spelled_otherwise(" ".join(text.split()))


@lru_cache(maxsize=4096)
def _spelled_otherwise(text: str) -> SpelledTime | None:
    found = _SPELLING.fullmatch(text) or _SPELLING.fullmatch(_YEAR_LAST.sub(r"\1 \3 \2", text))
    if not found or not any(found.groups()) or _is_rather_a_code(found):
        return None
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "seconds"))
    if found["half"]:
        hour = hour % 12 + 12 * found["half"].lower().startswith("p")
    is_leap_second = second == 60
    microsecond = int((found["fraction"] or "")[:6].ljust(6, "0"))
    moments = {}
    for order, year, month, day in _days_of(found):
        century = 0 if len(year) != 2 else 2000 if year < "69" else 1900
        month_number = int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
        with contextlib.suppress(ValueError):
            midnight = datetime(century + int(year), month_number, int(day))
            moments[order] = midnight.replace(
                hour=hour, minute=minute, second=second - is_leap_second, microsecond=microsecond
            )
    zones = tuple(map(str.lower, filter(None, found.group("zone", "region"))))
    has_date = any(found.group("year1", "year2", "year3", "year4"))
    return SpelledTime(moments, found["mark"] in ("/", "-"), found["offset"], zones, has_date) if moments else None


def compact_time(number: float) -> SpelledTime | None:
    """What a number such as 20240131, 202401311200 or 20240131120000 spells. 17 digits end in milliseconds."""
    if not is_compact(number) or (number % 1 and not 1e13 < number < 1e14):
        return None
    digits = str(int(number)).ljust(14, "0")
    return spelled_time(f"{digits[:8]}T{digits[8:14]}.{digits[14:] or f'{number % 1:.6f}'[2:]}")


def are_digits_of_a_time(text: str) -> bool:
    """Whether a string is an epoch time or a compact one, given that its field has a time's name."""
    number = float(text) if text.isdecimal() else 0
    return any(EPOCH_SECONDS[0] <= number / unit < EPOCH_SECONDS[1] for unit in EPOCH_UNITS) or is_compact(number)


def is_compact(numbers: Any) -> Any:
    """Whether a number, or each in an array, has the length of a compact time and starts with a year, 1900 to 2099."""
    days, minutes = (numbers >= 19e6) & (numbers < 21e6), (numbers >= 19e10) & (numbers < 21e10)
    return days | minutes | (numbers >= 19e12) & (numbers < 21e12) | (numbers >= 19e15) & (numbers < 21e15)


def _is_rather_a_code(found: re.Match[str]) -> bool:
    """With no time of day and a short year, 1.2.24 is a version and 12-10-11 a bank's code, but 01.02.24 is a date."""
    if found["hour"] or len(found["year2"] or "") != 2:
        return False
    return found["mark"] == "-" or (found["mark"] == "." and len(found["first"] + found["second"]) < 4)


def _days_of(found: re.Match[str]) -> list[tuple[DateOrder | None, str, str, str]]:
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
