"""Sorting a scan's values into a table, and copying those that a JSON library must read."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.json.roles import NONE, TIME, UNUSUAL, Roles
from streamlearn.codecs.json.scan_kernel import BOOLEAN, MISSING, NUMBER, OBJECT, UNCHECKED, Values
from streamlearn.codecs.json.syntax_kernel import CLOSE_ARRAY, COMMA, OPEN_ARRAY
from streamlearn.codecs.json.text_kernel import NULL, Text, copy, put, write
from streamlearn.compiled.compiling import kernel
from streamlearn.values.numbers import EXACT_BELOW


class Sorted(NamedTuple):
    """What `sort_values` fills in. A span is where a value starts and stops in the text, or zeros."""

    # By row.
    numbers: NDArray[np.float64]
    marks: NDArray[np.uint8]
    times: NDArray[np.float64]
    # By slot and row.
    spans: NDArray[np.int32]
    # The features that aren't plain numbers, and all else that is unchecked: spans, and each one's row and column.
    loose_spans: NDArray[np.int32]
    loose_places: NDArray[np.int32]
    # By column, one more than the latest row that had it.
    latest: NDArray[np.int64]


def sorted_values(values: Values, roles: Roles, columns: int, slots: int) -> Sorted:
    rows, count = len(values.firsts) - 1, values.firsts[-1]
    numbers, spans = np.empty((rows, columns)), np.zeros((slots, rows, 2), np.int32)
    numbers.fill(math.nan)
    loose = np.empty((2, count, 2), np.int32)
    out = Sorted(
        numbers, np.empty(rows, np.uint8), np.empty(rows), spans, loose[0], loose[1], np.zeros(columns, np.int64)
    )
    count = _sort(values, roles, out)
    return out._replace(loose_spans=loose[0, :count], loose_places=loose[1, :count])


@kernel
def _sort(values: Values, roles: Roles, out: Sorted) -> int:
    """Returns the number of loose values."""
    loose = 0
    for row in range(len(out.marks)):
        marks, out.times[row] = 0, math.nan
        for at in range(np.uint64(values.firsts[row]), np.uint64(values.firsts[row + 1])):
            node, kind = values.nodes[at], values.kinds[at]
            column, slot, is_loose = roles.columns[node], roles.slots[node], kind == UNCHECKED
            marks |= roles.marks[node, kind]
            if slot != NONE:
                span = out.spans[slot, row]
                marks |= UNUSUAL * (span[1] != 0)
                span[0], span[1] = values.spans[at, 0], values.spans[at, 1]
                if slot == TIME and kind == NUMBER:
                    out.times[row] = values.numbers[at]
            if column != NONE and kind < OBJECT:
                marks |= UNUSUAL * (out.latest[np.uint64(column)] > row)
                out.latest[np.uint64(column)] = row + 1
                # A long integer may be an id, whose every digit counts.
                is_plain = kind <= BOOLEAN and abs(values.numbers[at]) < EXACT_BELOW
                is_loose = not is_plain and kind != MISSING
                if is_plain:
                    # Adding zero makes one value of 0.0 and -0.0.
                    out.numbers[row, np.uint64(column)] = values.numbers[at] + 0.0
            if is_loose:
                out.loose_spans[loose, 0], out.loose_spans[loose, 1] = values.spans[at, 0], values.spans[at, 1]
                out.loose_places[loose, 0], out.loose_places[loose, 1] = row, column
                loose += 1
        # A record with neither features nor a label is a fault or a tombstone.
        out.marks[row] = marks or UNUSUAL
    return loose


def as_array(text: Text, spans: NDArray[np.int32]) -> bytes:
    """A JSON array of values that don't overlap, with null for an empty span."""
    out = np.empty(len(text) + (len(NULL) + 1) * len(spans) + 2, np.uint8)
    return bytes(out.data[: _write_array(text, spans, out)])


@kernel
def _write_array(text: Text, spans: NDArray[np.int32], out: Text) -> int:
    at = put(out, 0, OPEN_ARRAY)
    for row in range(len(spans)):
        at = copy(out, at, text, spans[row, 0], spans[row, 1]) if spans[row, 1] else write(out, at, NULL)
        at = put(out, at, COMMA)
    return put(out, max(at - 1, 1), CLOSE_ARRAY)
