"""Bytes and JSON numbers in arrays, for use inside compiled code. No bounds are checked."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from streamlearn.codecs.json.decimals import MAX_DIGITS, from_decimal, to_decimal
from streamlearn.compiled.compiling import inlined, primitive

Text = NDArray[np.uint8]

# The most that `write_float` or `write_integer` takes.
MAX_NUMBER_BYTES = 24
WORD_BYTES = 8
# MessagePack's markers. An array of its byte strings is the quickest way from compiled code to a list of `bytes`.
ARRAY_32, BIN_32, NIL = 0xDD, 0xC6, 0xC0
HEADER_BYTES = 5

_PLUS, _MINUS, _POINT, _DIGIT_0, _E, _CAPITAL_E = b"+-.0eE"
_TENS = np.array([10**power for power in range(MAX_DIGITS + 1)], np.uint64)


def text_of(data: bytes) -> Text:
    return np.frombuffer(data, np.uint8)


def joined(values: Sequence[Any]) -> tuple[bytes, NDArray[np.int64]]:
    """The values, each followed by a zero byte, with room to read a word past the last. Also their sizes.

    None counts as empty.
    """
    try:
        return b"\0".join([*values, bytes(WORD_BYTES)]), np.fromiter(map(len, values), np.int64, len(values))
    except TypeError:
        return joined([value or b"" for value in values])


def in_each_byte(byte: int) -> np.uint64:
    return np.uint64(byte * 0x0101010101010101)


HIGH_BITS = in_each_byte(0x80)
_ZEROS, _PAST_NINE = in_each_byte(_DIGIT_0), in_each_byte(0x80 - 10)
NULL, TRUE, FALSE = map(text_of, (b"null", b"true", b"false"))
_PAIRS = text_of(b"".join(b"%02d" % pair for pair in range(100)))


@inlined
def byte_at(text: Text, at: int) -> int:
    # Unsigned, so that Numba doesn't test for an index from the end.
    return int(np.int64(text[np.uint64(at)]))


@primitive
def word_at(_: Any, text: Any, at: Any) -> Any:
    """Eight bytes as one integer, with the first in its lowest bits."""

    def lower(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        array = context.make_array(text)(context, builder, values[0])
        if context.enable_boundscheck:
            last = builder.add(values[1], values[1].type(WORD_BYTES - 1))
            cgutils.get_item_pointer(context, builder, text, array, [last], boundscheck=True)
        pointer = cgutils.get_item_pointer(context, builder, text, array, [values[1]])
        return builder.load(builder.bitcast(pointer, ir.IntType(64).as_pointer()), align=1)

    return types.uint64(text, types.int64), lower


@inlined
def bytes_before(flags: np.uint64) -> int:
    """How many bytes of a word precede the first that has a bit set."""
    return int(np.int64(trailing_zeros(flags))) >> 3


@inlined
def put(out: Text, at: int, byte: int) -> int:
    """Like all that write here, it returns the place after."""
    out[np.uint64(at)] = byte
    return at + 1


@inlined
def copy(out: Text, at: int, text: Text, start: int, stop: int) -> int:
    for place in range(start, stop):
        at = put(out, at, byte_at(text, place))
    return at


@inlined
def write(out: Text, at: int, text: Text) -> int:
    return copy(out, at, text, 0, len(text))


@inlined
def write_header(out: Text, at: int, marker: int, size: int) -> None:
    put(out, at, marker)
    for place in range(1, HEADER_BYTES):
        put(out, at + place, size >> 32 - 8 * place & 255)


@inlined
def read_number(text: Text, at: int) -> tuple[float, int]:
    """A JSON number and the place after it. NaN if there is none, or if it needs a reader of any precision."""
    is_negative = byte_at(text, at) == _MINUS
    start = at + is_negative
    if not _is_digit(text, start):
        return math.nan, start
    digits, at = np.uint64(byte_at(text, start) - _DIGIT_0), start + 1
    if _is_digit(text, at):
        if not digits:
            return math.nan, at
        digits, at = _read_digits(text, at, digits)
    count, power = at - start, 0
    if byte_at(text, at) == _POINT:
        first = at + 1
        digits, at = _read_digits(text, first, digits)
        count, power = count + at - first, first - at
        if power == 0:
            return math.nan, at
    if byte_at(text, at) == _E or byte_at(text, at) == _CAPITAL_E:
        sign = byte_at(text, at + 1)
        first = at + 1 + (sign == _PLUS) + (sign == _MINUS)
        size, at = _read_digits(text, first, np.uint64(0))
        if not 0 < at - first < 5:
            return math.nan, at
        power += int(np.int64(size)) * (-1 if sign == _MINUS else 1)
    while count > MAX_DIGITS and (byte_at(text, start) == _DIGIT_0 or byte_at(text, start) == _POINT):
        count, start = count - (byte_at(text, start) == _DIGIT_0), start + 1
    value = from_decimal(digits, power) if count <= MAX_DIGITS else math.nan
    return value * (1 - 2 * is_negative), at


@inlined
def _read_digits(text: Text, at: int, before: np.uint64) -> tuple[np.uint64, int]:
    """Eight at a time, which spares the CPU its wrong guesses at how many there are."""
    count = WORD_BYTES
    while count == WORD_BYTES:
        word = word_at(text, at) ^ _ZEROS
        count = bytes_before((word + _PAST_NINE | word) & HIGH_BITS)
        # In two halves, since a shift by all 64 bits is undefined.
        word = word << np.uint64(32 - 4 * count) << np.uint64(32 - 4 * count)
        word = (word * np.uint64(10) + (word >> np.uint64(8))) & np.uint64(0x00FF00FF00FF00FF)
        word = (word * np.uint64(100) + (word >> np.uint64(16))) & np.uint64(0x0000FFFF0000FFFF)
        word = (word * np.uint64(10_000) + (word >> np.uint64(32))) & np.uint64(0xFFFFFFFF)
        before, at = before * _TENS[np.uint64(count)] + word, at + count
    return before, at


@inlined
def _is_digit(text: Text, at: int) -> bool:
    return 0 <= byte_at(text, at) - _DIGIT_0 < 10


@inlined
def write_integer(out: Text, at: int, value: int) -> int:
    at = put(out, at, _MINUS) if value < 0 else at
    return _write_digits(out, at, np.uint64(abs(value)), _count_digits(np.uint64(abs(value))))


@inlined
def write_float(out: Text, at: int, value: float) -> int:
    """As msgspec writes it: the fewest digits that read back the same, and null for what isn't finite."""
    if not math.isfinite(value):
        return write(out, at, NULL)
    negative = math.copysign(1.0, value) < 0
    put(out, at, _MINUS)
    at += negative
    signed, power = to_decimal(abs(value)) if value else (0, 0)
    digits = np.uint64(signed)
    while digits and digits % np.uint64(10) == 0:
        digits, power = digits // np.uint64(10), power + 1
    count = _count_digits(digits)
    whole = count + power
    is_plain = -5 < whole <= 16
    if is_plain and power >= 0:
        digits, count = digits * _TENS[power + 1], whole + 1
    # Written as wide as it needs with zeros in front, of which the first `before` places then step left of the point.
    before = max(whole, 1) if is_plain else 1
    count += max(1 - whole, 0) if is_plain else 0
    end = _write_digits(out, at + 1, digits, count)
    put(out, copy(out, at, out, at + 1, at + 1 + before), _POINT)
    return end if is_plain else write_integer(out, put(out, end - (count == 1), _E), whole - 1)


@inlined
def _count_digits(value: np.uint64) -> int:
    count = 1 + 9 * bool(value >= _TENS[9]) + 5 * bool(value >= _TENS[14])
    while count <= MAX_DIGITS and value >= _TENS[count]:
        count += 1
    return count


@inlined
def _write_digits(out: Text, at: int, value: np.uint64, count: int) -> int:
    place = at + count
    while place - at > 1:
        value, pair, place = value // np.uint64(100), 2 * int(np.int64(value % np.uint64(100))), place - 2
        put(out, put(out, place, byte_at(_PAIRS, pair)), byte_at(_PAIRS, pair + 1))
    if place > at:
        put(out, at, _DIGIT_0 + int(np.int64(value)))
    return at + count
