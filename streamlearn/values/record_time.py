"""Record time, as people write it."""

import re
from bisect import bisect
from datetime import UTC, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import InputError, quoted
from streamlearn.values.numbers import plain_number
from streamlearn.values.times import DateOrder, SpelledTime, compact_time, is_compact, spelled_time

# As seconds this is the year 5138, as milliseconds March 1973: no real time is ambiguous.
_MILLISECONDS_FROM = 1e11
_MICROSECONDS_FROM = 1e14
_NANOSECONDS_FROM = 1e17
_LIMIT = 1e20
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)(?:[T _-]?(\d\d)(\d\d)?(\d\d)?(?![\d:]))?(\D.*|)", re.ASCII)
_DOTTED = re.compile(r"^(\d\d?)\.(\d\d?)\.")
_ZONED_DAY = re.compile(r"^(\d{4}-\d\d-\d\d)([Zz]|[+-]\d\d:\d\d| [A-Za-z/_]+)$")
_NAMES_OF_UTC = {"z", "ut", "utc", "gmt"}


def parse_time_ms(value: object, order: DateOrder | None = None) -> int:
    """Read an epoch time, a compact one such as 20240131, or any date of `times.py`.

    A time without a zone is UTC. Raises InputError, also for one that could mean two moments.
    """
    if (number := number_in(value)) is None:
        time = spelled_time(_in_usual_form(value.strip(), order)) if isinstance(value, str) else None
    elif not is_compact(number):
        return epoch_ms(number)
    elif (time := compact_time(number)) is None:
        raise InputError(f"{quoted(value)} starts like a date such as 20240131, and is none: use ISO 8601")
    if time is None or not time.has_date:
        raise _not_a_time(value)
    if time.needs_order and order is None:
        raise InputError(f"{quoted(value)} is in a form that may have the day or the month first: use ISO 8601")
    moment = time.moments.get(order) if time.needs_order else next(iter(time.moments.values()))
    if moment is None:
        raise InputError(f"{quoted(value)} is no date if it is read {order}")
    return round(moment.replace(tzinfo=moment.tzinfo or _zone_of(time, value)).timestamp() * 1000)


def number_in(value: object) -> float | None:
    """The number that a value is or spells."""
    if isinstance(value, str):
        return plain_number(value.strip())
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None


def epoch_ms(number: float) -> int:
    """Seconds, milliseconds, microseconds and nanoseconds are told apart by size. Raises InputError."""
    if not (size := abs(number)) < _LIMIT:
        raise _not_a_time(number)
    if size < _MILLISECONDS_FROM:
        return round(number * 1000)
    if size < _MICROSECONDS_FROM:
        return round(number)
    return int(number // (1000 if size < _NANOSECONDS_FROM else 1_000_000))


def epoch_unit(number: float) -> int:
    """How many of this epoch time's units make a second."""
    return int(1000 ** bisect((_MILLISECONDS_FROM, _MICROSECONDS_FROM, _NANOSECONDS_FROM), abs(number)))


def usual_times_ms(numbers: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """What `parse_time_ms` gives for those that are seconds or milliseconds, and which those are."""
    sizes = np.abs(numbers)
    is_usual = (sizes < _MICROSECONDS_FROM) & ~is_compact(numbers)
    times_ms = np.where(is_usual, numbers, 0.0) * np.where(sizes < _MILLISECONDS_FROM, 1000.0, 1.0)
    return np.rint(times_ms).astype(np.int64), is_usual


def time_ms_or_none(value: object) -> int | None:
    try:
        return parse_time_ms(value)
    except InputError:
        return None


def _in_usual_form(text: str, order: DateOrder | None) -> str:
    """A record's time is known to be one, so it may also have forms that in a feature are as likely codes."""
    if text[4:5] == "-" and text[10:11] in ("T", " ") and text[13:14] == ":":
        return text
    if found := _COMPACT.fullmatch(text):
        year, month, day, hour, minute, second, rest = found.groups()
        text = f"{year}-{month}-{day}" + (f" {hour}:{minute or '00'}:{second or '00'}" if hour else "") + rest
    if order == "month-first":
        text = _DOTTED.sub(r"\1/\2/", text)
    return _ZONED_DAY.sub(r"\1 00:00\2", text)


def _zone_of(found: SpelledTime, text: object) -> tzinfo:
    if found.offset:
        digits = found.offset[1:].replace(":", "")
        hours, minutes = divmod(int(digits), 100) if len(digits) > 2 else (int(digits), 0)
        if hours > 23 or minutes > 59:
            raise _not_a_time(text)
        return timezone(timedelta(hours=hours, minutes=minutes) * (-1 if found.offset[0] == "-" else 1))
    if not found.zones or not _NAMES_OF_UTC.isdisjoint(found.zones):
        return UTC
    if region := _regions().get(found.zones[-1]):
        return ZoneInfo(region)
    raise InputError(
        f"{quoted(text)} has a zone that is unknown or, like CST, may mean several: "
        "give an offset such as +01:00, or a region such as Europe/Paris"
    )


@cache
def _regions() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() if "/" in name}


def _not_a_time(value: object) -> InputError:
    return InputError(f"{quoted(value)} is not an epoch time or a date such as 2024-01-31T12:00:00Z")
