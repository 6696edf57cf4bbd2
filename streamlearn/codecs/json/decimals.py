"""Exact conversion between float64 and decimal digits, for use inside compiled code.

Both ways multiply by the leading 128 bits of a power of ten. Reading follows Clinger (1990) and Lemire, "Number
Parsing at a Gigabyte per Second" (2021). Writing follows Giulietti, "The Schubfach way to render doubles" (2020).
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import leading_zeros

from streamlearn.compiled.compiling import inlined, primitive

# So many digits always fit in 64 bits.
MAX_DIGITS = 19

_LEAST_POWER, _MOST_POWER = -292, 324
# Up to here a power of ten is a float64, and so one operation rounds only once.
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_ZERO, _ONE = np.uint64(0), np.uint64(1)


@inlined
def _log2_of_ten_to(power: int) -> int:
    """Rounded down."""
    return power * 1_741_647 >> 19


def _leading_bits(power: int) -> tuple[int, int]:
    """Rounded up, as a high and a low word."""
    return divmod(math.ceil(Fraction(10) ** power * Fraction(2) ** (127 - _log2_of_ten_to(power))), 2**64)


_POWERS = np.array([_leading_bits(power) for power in range(_LEAST_POWER, _MOST_POWER + 1)], np.uint64)


@primitive
def _high_product(_: Any, a: Any, b: Any) -> Any:
    def lower(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(values[0], wide), builder.zext(values[1], wide))
        return builder.trunc(builder.lshr(product, wide(64)), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), lower


@inlined
def _times_ten_to(power: int, factor: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The upper two of the product's three words. The lower of them may be off by one."""
    high, low = _POWERS[power - _LEAST_POWER, 0], _POWERS[power - _LEAST_POWER, 1]
    partial = high * factor
    middle = partial + _high_product(low, factor)
    return _high_product(high, factor) + np.uint64(middle < partial), middle


@inlined
def from_decimal(digits: np.uint64, power: int) -> float:
    """The float64 nearest to digits × 10 ** power, or NaN near the ends of the range or too near a tie to tell."""
    if digits <= np.uint64(2**53) and abs(power) < len(_EXACT_POWERS):
        exact = float(np.int64(digits))
        return float(exact / _EXACT_POWERS[-power] if power < 0 else exact * _EXACT_POWERS[power])
    if digits == _ZERO or not _LEAST_POWER <= power <= 308 - MAX_DIGITS:
        return math.nan
    shift = leading_zeros(digits)
    high, middle = _times_ten_to(power, digits << shift)
    # 53 bits are kept, and the next decides the rounding unless all after it are in doubt.
    if middle + _ONE <= np.uint64(2) and (high + _ONE) & np.uint64(511) <= _ONE:
        return math.nan
    dropped = np.uint64(9) + (high >> np.uint64(63))
    kept = np.int64((high >> dropped) + _ONE) >> 1
    # The leading bit of `kept` adds one to the exponent, and a carry from the rounding adds another.
    exponent = 1076 + _log2_of_ten_to(power) + np.int64(dropped) - np.int64(shift)
    return float(np.int64((exponent << 52) + kept).view(np.float64))


@inlined
def to_decimal(value: float) -> tuple[int, int]:
    """The fewest digits, and their power of ten, that read back as a positive finite value. They may end in zeros."""
    bits = int(np.float64(value).view(np.int64))
    fraction, biased = bits & (2**52 - 1), bits >> 52
    significand, exponent = (fraction | 2**52, biased - 1075) if biased else (fraction, -1074)
    # Below a power of two, the neighbour is half as far.
    is_lopsided = fraction == 0 and biased > 1
    power = exponent * 1_262_611 - 524_031 * is_lopsided >> 22
    shift = exponent + _log2_of_ten_to(-power) + 1
    # In quarters of 10 ** power: the value, and the ends of what rounds to it.
    centre = _scaled(4 * significand << shift, -power)
    low = _scaled(4 * significand - 2 + is_lopsided << shift, -power) + (significand & 1)
    high = _scaled(4 * significand + 2 << shift, -power) - (significand & 1)
    tens = centre // 40
    if tens and (low <= 40 * tens) != (40 * tens + 40 <= high):
        return tens + (low > 40 * tens), power + 1
    units = centre >> 2
    if (low <= 4 * units) != (4 * units + 4 <= high):
        return units + (low > 4 * units), power
    return units + ((centre & 3) + (units & 1) > 2), power


@inlined
def _scaled(number: int, power: int) -> int:
    """Rounded to odd, so that an inexact result can't pass for a tie."""
    high, middle = _times_ten_to(power, np.uint64(number))
    return int(np.int64(high)) | bool(middle > _ONE)
