"""Python rows and data frames to a table, read as events' features are."""

from collections.abc import Iterable, Mapping
from typing import Any

from streamlearn.codecs.times import parse_time_ms
from streamlearn.errors import InputError, quoted
from streamlearn.estimators.arguments import plain
from streamlearn.features.values import Moment, finite_or_none, flatten, table_from_flat_rows
from streamlearn.records import Table
from streamlearn.shard.model import Times


def table_of(rows: Iterable[Any], time: str | None = None) -> tuple[Table, Times]:
    """The features, and the record times if `time` names the one that holds those. Raises InputError."""
    if hasattr(rows, "columns"):
        rows = _frame_rows(rows)
    if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
        raise InputError("expected a list of rows: put a single row in a list")
    features = [plain(row) for row in rows]
    for number, row in enumerate(features):
        if not isinstance(row, dict | list):
            raise InputError(f"row {number} is {quoted(row)}, not a dict or a list of features")
    flat = list(map(flatten, features))
    times = None if time is None else [_time_ms(finite_or_none(row.pop(time, None))) for row in flat]
    return table_from_flat_rows(flat), times


def _time_ms(value: Any) -> int | None:
    return None if value is None else round(1000 * value.epoch_s) if type(value) is Moment else parse_time_ms(value)


def _frame_rows(frame: Any) -> list[Any]:
    """The rows of a PyArrow, Polars or pandas table, which when iterated would give its columns."""
    for method in ("to_pylist", "to_dicts"):
        if hasattr(frame, method):
            return list(getattr(frame, method)())
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))
