"""One pass over a batch of JSON records with flat features, which sorts their values into columns.

Only plain numbers are converted here. Any other value is copied as it stands into a JSON array, and is
decoded and validated with that. Whatever is unusual ends the pass, and is left to the general decoder.

Each record ends with a zero byte. JSON has none, so every loop stops there without knowing the length.
"""

import codecs
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.json.text_kernel import NULL, Text, byte_at, copy, put, read_number, text_of, write
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.features.values import EXACT_BELOW

# The arrays of copied values. The first three have one for each record.
IDS, LABELS, TIMES, NAMES, CELLS, IGNORED = ARRAYS = range(6)
# The places in `counts`.
CELL_COUNT, MISSING_COUNT, NAME_COUNT, ARRAY_WIDTH = COUNTS = range(4)
# What is kept of a name: where its first use starts and stops, its latest row, and the column that came after it.
_START, _STOP, _ROW, _NEXT = KEY_FIELDS = range(4)

_FEATURES = len(ARRAYS)
_FAILED = -1
_MAX_DEPTH = 32
_MAX_PROBES = 64
_QUOTE, _BACKSLASH, _COMMA, _COLON = b'"\\,:'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_ID, _LABEL, _TIME, _FEATURES_KEY = map(text_of, (b'"id"', b'"label"', b'"time"', b'"features"'))
_TRUE, _FALSE, _NAN, _BOM = map(text_of, (b"true", b"false", b"NaN", codecs.BOM_UTF8))
# By byte.
_IS_SPACE = np.array([byte in b" \t\n\r" for byte in range(256)])
_DEEPENS = np.array([(byte in b"{[") - (byte in b"}]") for byte in range(256)])
_IS_BARE = np.array([chr(byte) in "+-." or bytes([byte]).isalnum() for byte in range(256)])


class Found(NamedTuple):
    """What a pass fills in. `scan.py` works out the sizes."""

    # By array: its values so far, each followed by a comma, and where they end.
    arrays: Text
    ends: NDArray[np.int64]
    counts: NDArray[np.int64]
    # By record.
    has_features: NDArray[np.bool_]
    # By cell. The value is NaN for one that went to CELLS.
    rows: NDArray[np.uint32]
    columns: NDArray[np.uint32]
    values: NDArray[np.float64]
    # The names: a row for each column, counted from 1, and a hash table of those row numbers.
    keys: NDArray[np.int64]
    slots: NDArray[np.uint32]


@kernel
def scan_records(text: Text, found: Found) -> bool:
    """Whether the text is exactly as many usual records as `found` has room for."""
    at = 0
    for row in range(len(found.has_features)):
        end = _record(text, at, row, found)
        if end == _FAILED or byte_at(text, end) != 0:
            return False
        at = end + 1
    return at == len(text)


@kernel
def lay_out(found: Found, numbers: NDArray[np.float64]) -> None:
    for cell in range(found.counts[CELL_COUNT]):
        # Adding zero makes one value of 0.0 and -0.0.
        numbers[found.rows[cell], found.columns[cell]] = found.values[cell] + 0.0


@kernel
def find_times(text: Text, sizes: NDArray[np.int64], numbers: NDArray[np.float64], spans: NDArray[np.int64]) -> None:
    """For records of these sizes: where the value of `time` starts and stops, and the number that it is or NaN.

    It reads no further than that, and checks nothing. The span of a record without a time is left as it is.
    """
    following = 0
    for row in range(len(sizes)):
        at, following, opening, numbers[row] = following, following + sizes[row] + 1, _OPEN_OBJECT, math.nan
        at = _skip_space(text, at + len(_BOM) * _starts_with(text, at, _BOM))
        while byte_at(text, at) == opening:
            key = _skip_space(text, at + 1)
            at, opening = _string_end(text, key), _COMMA
            if at == _FAILED or byte_at(text, _skip_space(text, at)) != _COLON:
                break
            start = _skip_space(text, _skip_space(text, at) + 1)
            at = _value_end(text, start)
            if at == _FAILED:
                break
            if _starts_with(text, key, _TIME):
                numbers[row], spans[row, 0], spans[row, 1] = read_number(text, start)[0], start, at
                break
            at = _skip_space(text, at)


@inlined
def _record(text: Text, at: int, row: int, found: Found) -> int:
    at, opening, seen = _skip_space(text, at), _OPEN_OBJECT, 0
    while byte_at(text, at) == opening:
        key = _skip_space(text, at + 1)
        member, key_end = _member(text, key)
        if key_end == _FAILED or (seen >> member & 1 and member != IGNORED):
            return _FAILED
        at, opening, seen = _skip_space(text, key_end), _COMMA, seen | 1 << member
        if byte_at(text, at) != _COLON:
            return _FAILED
        at = _skip_space(text, at + 1)
        if member == IGNORED:
            _keep(found, IGNORED, text, key, key_end)
        end = _features(text, at, row, found) if member == _FEATURES else _value_end(text, at)
        if end == _FAILED:
            return _FAILED
        if member != _FEATURES:
            _keep(found, member, text, at, end)
        at = _skip_space(text, end)
    if not seen or byte_at(text, at) != _CLOSE_OBJECT:
        return _FAILED
    for member in range(NAMES):
        if not seen >> member & 1:
            out = found.arrays[member]
            found.ends[member] = put(out, write(out, found.ends[member], NULL), _COMMA)
    return _skip_space(text, at + 1)


@inlined
def _member(text: Text, at: int) -> tuple[int, int]:
    """Where a key's value belongs, and the key's end."""
    if _starts_with(text, at, _ID):
        return IDS, at + len(_ID)
    if _starts_with(text, at, _FEATURES_KEY):
        return _FEATURES, at + len(_FEATURES_KEY)
    if _starts_with(text, at, _LABEL):
        return LABELS, at + len(_LABEL)
    if _starts_with(text, at, _TIME):
        return TIMES, at + len(_TIME)
    end = _string_end(text, at)
    for place in range(at, end):
        # An escape could spell one of the keys above.
        if byte_at(text, place) == _BACKSLASH:
            return IGNORED, _FAILED
    return IGNORED, end


@inlined
def _features(text: Text, at: int, row: int, found: Found) -> int:
    is_array = byte_at(text, at) == _OPEN_ARRAY
    if not is_array and byte_at(text, at) != _OPEN_OBJECT:
        return at + len(NULL) if _starts_with(text, at, NULL) else _FAILED
    found.has_features[row] = True
    closing = _CLOSE_ARRAY if is_array else _CLOSE_OBJECT
    at, column = _skip_space(text, at + 1), 0
    if byte_at(text, at) == closing:
        return at + 1
    while True:
        if is_array:
            column += 1
        else:
            column, at = _column(text, at, column, found)
            if not column or found.keys[column, _ROW] == row:
                return _FAILED
            found.keys[column, _ROW], at = row, _skip_space(text, at)
            if byte_at(text, at) != _COLON:
                return _FAILED
            at = _skip_space(text, at + 1)
        at = _cell(text, at, row, column - 1, found)
        if at == _FAILED:
            return _FAILED
        at = _skip_space(text, at)
        if byte_at(text, at) != _COMMA:
            found.counts[ARRAY_WIDTH] = max(found.counts[ARRAY_WIDTH], column * is_array)
            return at + 1 if byte_at(text, at) == closing else _FAILED
        at = _skip_space(text, at + 1)


@inlined
def _cell(text: Text, at: int, row: int, column: int, found: Found) -> int:
    value, end = read_number(text, at)
    # A long integer may be an id, whose every digit counts.
    if not abs(value) < EXACT_BELOW:
        value = math.nan
        is_null = _starts_with(text, at, NULL)
        if is_null or _starts_with(text, at, _NAN):
            found.counts[MISSING_COUNT] += 1
            return at + (len(NULL) if is_null else len(_NAN))
        if _starts_with(text, at, _TRUE):
            value, end = 1.0, at + len(_TRUE)
        elif _starts_with(text, at, _FALSE):
            value, end = 0.0, at + len(_FALSE)
        else:
            end = _scalar_end(text, at)
            if end == _FAILED:
                return _FAILED
            _keep(found, CELLS, text, at, end)
    cell = np.uint64(found.counts[CELL_COUNT])
    found.rows[cell], found.columns[cell], found.values[cell] = row, column, value
    found.counts[CELL_COUNT] += 1
    return end


@inlined
def _column(text: Text, at: int, previous: int, found: Found) -> tuple[int, int]:
    """The column of the name here, or 0, and the name's end. The order of earlier records is tried first."""
    keys = found.keys
    column = keys[np.uint64(previous), _NEXT]
    if not (column and _is_name(text, at, keys[np.uint64(column)])):
        column = keys[previous, _NEXT] = _look_up(text, at, found)
    return column, at + keys[np.uint64(column), _STOP] - keys[np.uint64(column), _START]


@inlined
def _look_up(text: Text, at: int, found: Found) -> int:
    end = _string_end(text, at)
    if end == _FAILED:
        return 0
    digest = 0
    for place in range(at, end):
        digest = (digest ^ byte_at(text, place)) * 0x2545F4914F6CDD1D
    for probe in range(_MAX_PROBES):
        slot = (digest >> 40) + probe & len(found.slots) - 1
        column = int(np.int64(found.slots[slot]))
        if column and _is_name(text, at, found.keys[column]):
            return column
        if not column and found.counts[NAME_COUNT] + 1 < len(found.keys):
            column = int(found.counts[NAME_COUNT]) + 1
            key = found.keys[column]
            key[_START], key[_STOP], key[_ROW], key[_NEXT] = at, end, -1, 0
            found.counts[NAME_COUNT] = found.slots[slot] = column
            _keep(found, NAMES, text, at, end)
            return column
    return 0


@inlined
def _is_name(text: Text, at: int, key: NDArray[np.int64]) -> bool:
    place, stop = key[_START], key[_STOP]
    while place < stop and byte_at(text, place) == byte_at(text, at):
        place, at = place + 1, at + 1
    return bool(place == stop)


@inlined
def _starts_with(text: Text, at: int, word: Text) -> bool:
    place = 0
    while place < len(word) and byte_at(text, at + place) == byte_at(word, place):
        place += 1
    return place == len(word)


@inlined
def _keep(found: Found, array: int, text: Text, start: int, stop: int) -> None:
    out = found.arrays[array]
    found.ends[array] = put(out, copy(out, found.ends[array], text, start, stop), _COMMA)


@inlined
def _skip_space(text: Text, at: int) -> int:
    while _IS_SPACE[np.uint64(byte_at(text, at))]:
        at += 1
    return at


@inlined
def _value_end(text: Text, at: int) -> int:
    """It counts brackets, and leaves it to the array's decoder to see that they match."""
    depth = 0
    while at != _FAILED and depth <= _MAX_DEPTH:
        byte = byte_at(text, at)
        if _DEEPENS[byte] > 0 or (depth > 0 and byte != 0 and byte != _QUOTE):
            depth, at = depth + _DEEPENS[byte], at + 1
        else:
            at = _scalar_end(text, at)
        if not depth:
            return at
    return _FAILED


@inlined
def _scalar_end(text: Text, at: int) -> int:
    end = at
    while _IS_BARE[byte_at(text, end)]:
        end += 1
    return end if end > at else _string_end(text, at)


@inlined
def _string_end(text: Text, at: int) -> int:
    if byte_at(text, at) != _QUOTE:
        return _FAILED
    at += 1
    while byte_at(text, at) != _QUOTE:
        if byte_at(text, at) == _BACKSLASH:
            at += 1
        if byte_at(text, at) == 0:
            return _FAILED
        at += 1
    return at + 1
