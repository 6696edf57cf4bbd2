"""Python's values in one buffer that compiled code can walk. MessagePack is the quickest way to that."""

import math
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.compiling import inlined

Packed = NDArray[np.uint8]

# Markers. A short array or string has its length in its marker. After each of the others come longer forms.
NIL, _FALSE, _TRUE, _FLOAT_64 = 0xC0, 0xC2, 0xC3, 0xCB
_SHORT_ARRAY, _SHORT_STRING, _BYTES_8, _UNSIGNED_8, _SIGNED_8, _STRING_8, _ARRAY_16 = (
    0x90,
    0xA0,
    0xC4,
    0xCC,
    0xD0,
    0xD9,
    0xDC,
)

_encode = msgspec.msgpack.Encoder().encode


def packed(values: Any) -> bytes:
    try:
        return _encode(values)
    except (UnicodeEncodeError, TypeError):  # A lone surrogate, or a subclass such as NumPy's string.
        return _encode(_escaped(values))


def _escaped(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return list(map(_escaped, value)) if isinstance(value, list | tuple) else value


@inlined
def is_array(marker: int) -> bool:
    return marker & 0xF0 == _SHORT_ARRAY


@inlined
def is_string(marker: int) -> bool:
    return marker & 0xE0 == _SHORT_STRING or _STRING_8 <= marker < _ARRAY_16


@inlined
def array_at(values: Packed, at: int) -> tuple[int, int]:
    """Its length, and where its first item is."""
    if is_array(values[at]):
        return int(np.int64(values[at])) & 15, at + 1
    return _unsigned(values, at + 1, 2 << (values[at] - _ARRAY_16))


@inlined
def bytes_at(values: Packed, at: int) -> tuple[int, int]:
    """Where the bytes of a string or of binary data start and stop. None has none."""
    marker = int(np.int64(values[at]))
    if marker <= NIL:
        return at + 1, at + 1 + (marker & 31)
    length, start = _unsigned(values, at + 1, 1 << (marker - (_STRING_8 if marker >= _STRING_8 else _BYTES_8)))
    return start, start + length


@inlined
def integer_at(values: Packed, at: int) -> tuple[int, int]:
    """One that fits in 64 bits with a sign, and the place after it."""
    marker = int(np.int64(values[at]))
    if not _UNSIGNED_8 <= marker < _SIGNED_8 + 4:
        return int(np.int64(np.int8(marker))), at + 1
    size = 1 << (marker & 3)
    number, following = _unsigned(values, at + 1, size)
    spare = (64 - 8 * size) * (marker >= _SIGNED_8)
    return number << spare >> spare, following


@inlined
def number_at(values: Packed, at: int) -> tuple[float, int]:
    """A float, an integer or a boolean, or NaN for None, and the place after it."""
    marker = values[at]
    if marker == _FLOAT_64:
        return float(np.int64(_unsigned(values, at + 1, 8)[0]).view(np.float64)), at + 9
    if NIL <= marker <= _TRUE:
        return math.nan if marker == NIL else float(marker - _FALSE), at + 1
    number, following = integer_at(values, at)
    return float(number), following


@inlined
def _unsigned(values: Packed, at: int, size: int) -> tuple[int, int]:
    number = 0
    for place in range(at, at + size):
        number = number << 8 | int(np.int64(values[np.uint64(place)]))
    return number, at + size
