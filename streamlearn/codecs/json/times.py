"""Only the times of JSON records in the default layout, which the merge needs before their turn has come."""

import contextlib
from collections.abc import Sequence
from typing import Any

import msgspec

from streamlearn.codecs.json.reader import read_json
from streamlearn.codecs.record import Unusable
from streamlearn.codecs.times import parse_time_ms
from streamlearn.errors import InputError

_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, TypeError)


class _Timed(msgspec.Struct, gc=False):
    time: Any = None


_skim = msgspec.json.Decoder(_Timed).decode


def read_times_ms(values: Sequence[Any]) -> list[int | None]:
    """None for a record whose time is absent or can't be read."""
    try:
        return [None if (time := record.time) is None else parse_time_ms(time) for record in map(_skim, values)]
    except (*_UNREADABLE, InputError):
        return list(map(_time_ms, values))


def _time_ms(value: Any) -> int | None:
    with contextlib.suppress(Unusable, InputError):
        try:
            time = _skim(value).time
        except _UNREADABLE:
            # It may hold NaN, as Python writes it.
            record = read_json(value or b"")
            time = record.get("time") if isinstance(record, dict) else None
        return None if time is None else parse_time_ms(time)
    return None
