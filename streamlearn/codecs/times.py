"""Record time, as people write it."""

from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import InputError, quoted

# As seconds this is the year 5138, as milliseconds March 1973: no real time is ambiguous.
_MILLISECONDS_FROM = 1e11
_MICROSECONDS_FROM = 1e14
_NANOSECONDS_FROM = 1e17
_LIMIT = 1e20


def parse_time_ms(value: object) -> int:
    """Read epoch seconds, milliseconds, microseconds or nanoseconds (told apart by size), or ISO 8601.

    ISO 8601 without a zone is UTC. Raises InputError.
    """
    if type(value) is int and _MILLISECONDS_FROM <= value < _MICROSECONDS_FROM:
        return value
    if isinstance(value, str):
        text = value
        if text[4:5] == text[7:8] == "-":
            return _iso_ms(text)
        try:
            value = float(text)
        except ValueError:
            return _iso_ms(text)
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < _LIMIT:
        raise _not_a_time(value)
    size = abs(value)
    if size < _MILLISECONDS_FROM:
        return round(value * 1000)
    if size < _MICROSECONDS_FROM:
        return round(value)
    return int(value // (1000 if size < _NANOSECONDS_FROM else 1_000_000))


def usual_times_ms(numbers: NDArray[np.float64]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """What `parse_time_ms` gives for those that are seconds or milliseconds, and which those are."""
    sizes = np.abs(numbers)
    is_usual = sizes < _MICROSECONDS_FROM
    times_ms = np.where(is_usual, numbers, 0.0) * np.where(sizes < _MILLISECONDS_FROM, 1000.0, 1.0)
    return np.rint(times_ms).astype(np.int64), is_usual


def time_ms_or_none(value: object) -> int | None:
    try:
        return parse_time_ms(value)
    except InputError:
        return None


def _iso_ms(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise _not_a_time(text) from None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)


def _not_a_time(value: object) -> InputError:
    return InputError(f"{quoted(value)} is not an epoch time or ISO 8601")
