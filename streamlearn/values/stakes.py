"""An event's weight, which is how many events it stands for, and its value, which is what is at stake in it."""

import math
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import quoted
from streamlearn.values.numbers import lone_number

MAX_WEIGHT, MAX_VALUE = 1e9, 1e18
_PLAIN_TYPES = frozenset({float, type(None)})


def read_weights(given: Sequence[object]) -> NDArray[np.float64]:
    """1 where there is none, and NaN where it can't be used."""
    numbers = _numbers(given)
    numbers[np.isnan(numbers)] = 1
    return np.where((numbers >= 0) & (numbers <= MAX_WEIGHT), numbers, np.nan)


def weight_fault(given: object) -> str:
    return f"a weight is a number from 0 to {MAX_WEIGHT:,.0f}, and this one is {quoted(given)}"


def read_values(given: Sequence[object]) -> NDArray[np.float64]:
    """NaN where there is none that can be used. A debit is at stake as a credit is, so the sign is dropped."""
    sizes = np.abs(_numbers(given))
    return np.where(sizes <= MAX_VALUE, sizes, np.nan)


def _numbers(given: Sequence[object]) -> NDArray[np.float64]:
    """NaN for what is missing, and infinity for what is no number."""
    return np.array(given if _PLAIN_TYPES.issuperset(map(type, given)) else list(map(_number, given)), np.float64)


def _number(value: object) -> float | None:
    if isinstance(value, str):
        return float(number.plain) if (number := lone_number(value)) else math.inf
    if isinstance(value, int):
        return value if abs(value) <= MAX_VALUE else math.inf
    return float(value) if isinstance(value, float | Decimal) else None if value is None else math.inf
