"""The terms of times, and how terms join a row's other cells. A time counts as the local time that it shows."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags, Indices, Integers
from streamlearn.compiled.compiling import kernel
from streamlearn.features.cells import DAY_FIRST, MONTH_FIRST, RECORD_TIME, TIME, keys_of, term
from streamlearn.records import Cells
from streamlearn.values.times import EPOCH_SECONDS, EPOCH_UNITS, SpelledTime, compact_time, is_compact

# A term's payload counts seconds from the start of the year 1, which was a Monday.
_SECONDS_TO_1970 = (date(1970, 1, 1).toordinal() - 1) * 86_400
_LAST_SECOND = date.max.toordinal() * 86_400 - 1
_TERM_OF_ORDER = {None: TIME, "month-first": MONTH_FIRST, "day-first": DAY_FIRST}

_Ragged = tuple[Integers, Indices, Integers]


class Terms(NamedTuple):
    """Terms of one field, each with its row."""

    field: str
    rows: Integers
    values: Integers


def time_terms(field: str, column: Sequence[Any], times: Mapping[Any, SpelledTime | None]) -> Terms:
    """`times` has the time of each of the column's values that is one."""
    terms = {
        value: [term(_TERM_OF_ORDER[order], _seconds_of(moment)) for order, moment in time.moments.items()]
        for value, time in times.items()
        if time
    }
    by_row = [terms.get(value, ()) for value in column]
    rows = np.arange(len(by_row)).repeat(list(map(len, by_row)))
    return Terms(field, rows, np.fromiter(chain.from_iterable(by_row), np.int64, len(rows)))


def _seconds_of(moment: datetime) -> int:
    return (moment.toordinal() - 1) * 86_400 + moment.hour * 3600 + moment.minute * 60 + moment.second


def numeric_time_terms(field: str, numbers: Doubles) -> Iterator[Terms]:
    """Of the numbers that are epoch times, or compact ones such as 20240131."""
    for unit in EPOCH_UNITS:
        seconds = numbers / unit
        rows = ((seconds >= EPOCH_SECONDS[0]) & (seconds < EPOCH_SECONDS[1])).nonzero()[0]
        yield Terms(field, rows, term(TIME, seconds[rows].astype(np.int64) + _SECONDS_TO_1970))
    if compact := set(numbers[is_compact(numbers)].tolist()):
        yield time_terms(field, numbers.tolist(), {number: compact_time(number) for number in compact})


def record_time_terms(field: str, times_ms: Integers, timed: Flags) -> Terms:
    rows = timed.nonzero()[0]
    values = times_ms[rows].astype(np.int64, copy=False)
    _to_time_terms(values)
    return Terms(field, rows, values)


def with_terms(cells: Cells, terms: list[Terms]) -> Cells:
    """Put each row's terms after its other cells, in the order given."""
    if not (terms := [group for group in terms if len(group.rows)]):
        return cells
    fields, rows, values = zip(*terms, strict=True)
    names = tuple(dict.fromkeys([*cells.names, *fields]))
    places = {name: place for place, name in enumerate(names)}
    groups = np.array([(places[group.field], len(group.rows)) for group in terms], np.int64)
    size = len(cells.values) + sum(map(len, values))
    merged = np.zeros(len(cells.starts) + 1, np.int64), np.empty(size, np.uint32), np.empty(size, np.int64)
    _merge(cells[2:], groups, np.concatenate(rows), np.concatenate(values), merged)
    return Cells(names, keys_of(names)[0], merged[0][:-1], *merged[1:])


@kernel
def _merge(cells: _Ragged, groups: Integers, rows: Integers, terms: Integers, merged: _Ragged) -> None:
    """`groups` has the field and the length of each run of terms. The merged starts are zeros, with one to spare."""
    (starts, fields, values), (ends, new_fields, new_values) = cells, merged
    for row in rows:
        ends[row + 2] += 1
    # From here on `ends[row + 1]` is where the row's next cell goes, and so in the end where the next row starts.
    for row in range(len(starts) - 1):
        at = ends[row + 1]
        for cell in range(starts[row], starts[row + 1]):
            new_fields[at], new_values[at] = fields[cell], values[cell]
            at += 1
        ends[row + 1] = at
        ends[row + 2] += at
    first = 0
    for group in range(len(groups)):
        for place in range(first, first + groups[group, 1]):
            at = ends[rows[place] + 1]
            new_fields[at], new_values[at] = groups[group, 0], terms[place]
            ends[rows[place] + 1] += 1
        first += groups[group, 1]


@kernel
def _to_time_terms(times_ms: Integers) -> None:
    for at in range(len(times_ms)):
        seconds = times_ms[at] // 1000 + _SECONDS_TO_1970
        times_ms[at] = term(RECORD_TIME, min(max(seconds, 0), _LAST_SECOND))
