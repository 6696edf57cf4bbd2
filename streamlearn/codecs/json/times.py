"""Only the times of JSON records, which the merge needs before their turn has come."""

import codecs
import contextlib
import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.json.reader import read_json
from streamlearn.codecs.json.syntax_kernel import (
    COLON,
    COMMA,
    FAILED,
    OPEN_OBJECT,
    skip_space,
    starts_with,
    string_end,
    value_end,
)
from streamlearn.codecs.json.text_kernel import Text, byte_at, joined, read_number, text_of
from streamlearn.codecs.record import Unusable
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.errors import InputError
from streamlearn.values.record_time import parse_time_ms, usual_times_ms

_BOM, _SCHEMA, _PAYLOAD = map(text_of, (codecs.BOM_UTF8, b'"schema"', b'"payload"'))
_DOT = ord(".")
# No JSON writer escapes these.
_PLAIN_PATH = re.compile(r"[\w .@$#:-]+", re.ASCII)


def read_times_ms(
    texts: Sequence[bytes | None], timestamps_ms: NDArray[np.int64], path: str = "time"
) -> tuple[NDArray[np.int64], list[int]]:
    """Each record's time, or its timestamp if it has none that can be read. Also the rows where that isn't sure."""
    if not _PLAIN_PATH.fullmatch(path):
        return timestamps_ms.copy(), list(range(len(texts)))
    data, sizes = joined(texts)
    numbers, spans = np.empty(len(sizes)), np.empty((len(sizes), 2), np.int64)
    _find_times(text_of(data), sizes, text_of(f"{path}.".encode()), numbers, spans)
    times_ms, is_usual = usual_times_ms(numbers)
    if is_usual.all():
        return times_ms, []
    times_ms = np.where(is_usual, times_ms, timestamps_ms)
    others = np.flatnonzero(~is_usual & (spans[:, 1] > 0))
    for row, (start, stop) in zip(others.tolist(), spans[others].tolist(), strict=True):
        with contextlib.suppress(Unusable, InputError):
            times_ms[row] = parse_time_ms(read_json(data[start:stop]))
    return times_ms, np.flatnonzero(spans[:, 1] == FAILED).tolist()


@kernel
def _find_times(
    text: Text, sizes: NDArray[np.int64], path: Text, numbers: NDArray[np.float64], spans: NDArray[np.int64]
) -> None:
    """For each record: where its time starts and stops, and the number that it is or NaN."""
    at = 0
    for row in range(len(sizes)):
        start, stop = _find(text, skip_space(text, at + len(_BOM) * starts_with(text, at, _BOM)), path)
        numbers[row] = read_number(text, start)[0] if stop > 0 else math.nan
        spans[row, 0], spans[row, 1], at = start, stop, at + sizes[row] + 1


@inlined
def _find(text: Text, at: int, path: Text) -> tuple[int, int]:
    """The span of the value at a path that ends with a dot. It stops at 0 if there is none, and is FAILED if unsure.

    It reads no further than that value, and checks nothing.
    """
    opening, matched, has_schema, has_payload = OPEN_OBJECT, 0, False, False
    while byte_at(text, at) == opening:
        key = skip_space(text, at + 1)
        at = string_end(text, key)[0]
        if at == FAILED or byte_at(text, skip_space(text, at)) != COLON:
            return 0, FAILED
        start, dot = skip_space(text, skip_space(text, at) + 1), matched + at - key - 2
        if dot < len(path) and byte_at(path, dot) == _DOT and starts_with(text, key + 1, path[matched:dot]):
            if dot + 1 == len(path):
                return start, value_end(text, start)
            at, opening, matched = start, OPEN_OBJECT, dot + 1
            continue
        has_schema |= starts_with(text, key, _SCHEMA)
        has_payload |= starts_with(text, key, _PAYLOAD)
        at = value_end(text, start)
        if at == FAILED:
            return 0, FAILED
        at, opening = skip_space(text, at), COMMA
    # The time may be in a document that is text, or in a payload that is still wrapped.
    return 0, FAILED if opening == OPEN_OBJECT or matched or (has_schema and has_payload) else 0
