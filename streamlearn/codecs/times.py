"""Record time, as people write it."""

from datetime import UTC, datetime

from streamlearn.errors import InputError, quoted

# As seconds this is the year 5138, as milliseconds March 1973: no real time is ambiguous.
_MILLISECONDS_FROM = 1e11
_MICROSECONDS_FROM = 1e14
_NANOSECONDS_FROM = 1e17
_LIMIT = 1e20
USUAL_MS = (int(_MILLISECONDS_FROM), int(_MICROSECONDS_FROM))


def parse_time_ms(value: object) -> int:
    """Read epoch seconds, milliseconds, microseconds or nanoseconds (told apart by size), or ISO 8601.

    ISO 8601 without a zone is UTC. Raises InputError.
    """
    if type(value) is int and USUAL_MS[0] <= value < USUAL_MS[1]:
        return value
    if isinstance(value, str):
        text = value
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
