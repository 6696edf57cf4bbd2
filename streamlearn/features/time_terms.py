"""The terms of times. A time counts as the local time that it shows."""

from datetime import date

from streamlearn.compiled.compiling import inlined
from streamlearn.features.cells import DAY_FIRST, MONTH_FIRST, RECORD_TIME, TIME, term
from streamlearn.values.times import EPOCH_SECONDS, EPOCH_UNITS, SpelledTime

# A term's payload counts seconds from the start of the year 1, which was a Monday.
_SECONDS_TO_1970 = (date(1970, 1, 1).toordinal() - 1) * 86_400
_LAST_SECOND = date.max.toordinal() * 86_400 - 1
_TERM_OF_ORDER = {None: TIME, "month-first": MONTH_FIRST, "day-first": DAY_FIRST}


def time_terms(time: SpelledTime) -> list[int]:
    return [
        term(_TERM_OF_ORDER[order], (at.toordinal() - 1) * 86_400 + at.hour * 3600 + at.minute * 60 + at.second)
        for order, at in time.moments.items()
    ]


@inlined
def epoch_term(number: float) -> int:
    """0 unless the number is an epoch time."""
    for unit in EPOCH_UNITS:
        if EPOCH_SECONDS[0] <= number / unit < EPOCH_SECONDS[1]:
            return int(term(TIME, int(number / unit) + _SECONDS_TO_1970))
    return 0


@inlined
def record_time_term(time_ms: int) -> int:
    return int(term(RECORD_TIME, min(max(time_ms // 1000 + _SECONDS_TO_1970, 0), _LAST_SECOND)))
