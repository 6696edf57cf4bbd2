"""The terms of dates and times among features. Each counts as the local time that it shows."""

from datetime import date, datetime
from functools import lru_cache

from streamlearn.features.cells import DAY_FIRST, MONTH_FIRST, TIME, term
from streamlearn.values.time_spellings import LONGEST, TIME_START, compact_time, spelled_time

# A term's payload counts seconds from the start of the year 1, which was a Monday.
SECONDS_TO_1970 = (date(1970, 1, 1).toordinal() - 1) * 86_400
LAST_SECOND = date.max.toordinal() * 86_400 - 1

_KINDS = {None: TIME, "month-first": MONTH_FIRST, "day-first": DAY_FIRST}


def time_terms(text: str) -> tuple[int, ...]:
    """The cells for a date, a time of day or both. Empty for any other text."""
    return _time_terms(text) if len(text) <= LONGEST and TIME_START.match("\0" + text) else ()


@lru_cache(maxsize=4096)
def _time_terms(text: str) -> tuple[int, ...]:
    try:
        if (text[4:5] == text[7:8] == "-" and text[10:11] in "T ") or text[8:9] == "T":
            moment = datetime.fromisoformat(text)
            return (_term(TIME, moment, moment.hour * 3600 + moment.minute * 60 + moment.second),)
    except ValueError:
        pass
    found = spelled_time(text)
    return tuple(_term(_KINDS[order], day, found.clock_s) for order, day in found.days.items()) if found else ()


def compact_time_terms(number: float) -> tuple[int, ...]:
    return time_terms(moment.isoformat()) if (moment := compact_time(number)) else ()


def _term(kind: int, day: date, clock_s: int) -> int:
    return int(term(kind, (day.toordinal() - 1) * 86_400 + clock_s))
