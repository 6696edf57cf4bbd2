"""Python's, NumPy's and pandas' values as JSON carries them. Parquet files and the library both go through here."""

import datetime
import uuid
from collections.abc import Callable, Mapping, Set
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np

from streamlearn.errors import InputError
from streamlearn.values.table import MAX_DEPTH

_PLAIN = frozenset({float, int, str, bool, type(None)})


def plain(value: Any, as_date: Callable[[str], str] = str, depth: int = 0) -> Any:
    """A date is ISO 8601, which goes through `as_date`, and a duration is seconds. Raises InputError if too deep.

    A value of no known type is left as it is.
    """
    if type(value) in _PLAIN:
        return value
    if type(value) is dict and _PLAIN.issuperset(map(type, value.values())) and {str}.issuperset(map(type, value)):
        return value.copy()
    if depth > MAX_DEPTH:
        raise InputError(f"the features are nested more than {MAX_DEPTH} deep")
    if isinstance(value, np.generic | np.ndarray):
        if value.dtype.type is np.longdouble:
            value = value.astype(float)
        # As objects, nanoseconds would be integers.
        is_too_fine = value.dtype.kind in "mM" and np.datetime_data(value.dtype.str)[0] in ("ns", "ps", "fs", "as")
        return plain((value.astype(f"{value.dtype.kind}8[us]") if is_too_fine else value).tolist(), as_date, depth + 1)
    if isinstance(value, list) and value and all(map(_is_map_entry, value)):
        value = dict(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item, as_date, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        items = [plain(item, as_date, depth + 1) for item in value]
        return sorted(items, key=repr) if isinstance(value, Set) else items
    return plain(value.value, as_date, depth + 1) if isinstance(value, Enum) else _scalar(value, as_date)


def _is_map_entry(item: Any) -> bool:
    """PyArrow and pandas give a map as a list of pairs."""
    return type(item) is tuple and len(item) == 2 and type(item[0]) is str


def _scalar(value: Any, as_date: Callable[[str], str]) -> Any:
    # pandas' own types go by name, since it may not be installed.
    match type(value).__name__:
        case "NAType" | "NaTType":
            return None
        case "Period":
            # As Parquet stores it.
            return value.ordinal
        case "Interval":
            return str(value)
    match value:
        case datetime.datetime():
            # Not pandas' own method, which would add nanoseconds.
            return as_date(datetime.datetime.isoformat(value))
        case datetime.date():
            return as_date(value.isoformat())
        case datetime.timedelta():
            # Nor here, where it rounds in another way.
            return datetime.timedelta(value.days, value.seconds, value.microseconds).total_seconds()
        case datetime.time() | uuid.UUID():
            return str(value)
        case Decimal() if not value.is_finite():
            return None
        case Decimal():
            # A whole one may be an id, of which a float would lose digits.
            return int(value) if value == value.to_integral_value() and value.adjusted() < 100 else float(value)
        case bytes():
            return value.decode(errors="backslashreplace")
    return value
