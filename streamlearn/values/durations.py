"""The grammar of durations: ISO 8601, Go's `1h12m`, words, and the text of Python's and pandas' timedeltas."""

import re

_COUNT = r"\d{1,12}+(?:\.\d{1,9})?"
_DAY_S = 86_400
# A month and a year have their mean lengths.
_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": _DAY_S}
_SECONDS_IN |= {"sec": 1, "second": 1, "min": 60, "minute": 60, "hr": 3600, "hour": 3600, "day": _DAY_S}
_SECONDS_IN |= {"week": 7 * _DAY_S, "month": 2_629_746, "year": 31_556_952, "yr": 31_556_952}
_ISO_DAYS = {"Y": "year", "M": "month", "W": "week", "D": "day"}

_WORD = r"(?i:(?:sec|second|min|minute|hr|hour|day|week|month|yr|year)s?)"
# `12 m` is as likely a length, and `123456d` a hash.
_PART = rf"(?!\d+ m\0|\d{{5,}}d){_COUNT} ?(?:[nuµm]?s|[mhd]|{_WORD})"
_CLOCK = r"\d{1,4}:[0-5]\d:[0-5]\d(?:\.\d{1,9})?"
DURATION = (
    r"(?=-?(?:P|\d++[ .:nuµmshdwyMSHDWY]))"
    rf"(?:-?P(?=[-\dT][^\0])(?:-?{_COUNT}[YMWD]){{0,4}}(?:T(?:-?{_COUNT}[HMS]){{1,3}})?"
    rf"|-?{_PART}(?:,? ?{_PART}){{0,6}}(?:,? \+?{_CLOCK})?|{_CLOCK})"
)
_COUNT_AND_UNIT = re.compile(rf"(-?{_COUNT}) ?([a-zA-Zµ]+)")
_ENDING_CLOCK = re.compile(rf"{_CLOCK}$")


def duration_s(text: str) -> float:
    """The seconds of a text that DURATION matches, to the microsecond as in a timedelta."""
    clock = _ENDING_CLOCK.search(text)
    # The sign of `-1 day, 23:00:00` is that of its days alone.
    sign, text = (-1, text[1:]) if text.startswith("-") and not clock else (1, text)
    days, _, hours = text.partition("T") if text.startswith("P") else (text, "", "")
    parts = [(count, _ISO_DAYS.get(unit, unit.lower())) for count, unit in _COUNT_AND_UNIT.findall(days)]
    parts += _COUNT_AND_UNIT.findall(hours.lower())
    if clock:
        parts += zip(clock[0].split(":"), "hms", strict=True)
    seconds = (float(count) * (_SECONDS_IN.get(unit) or _SECONDS_IN[unit.removesuffix("s")]) for count, unit in parts)
    return sign * round(sum(seconds), 6)
