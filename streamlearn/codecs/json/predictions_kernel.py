"""The loop that writes a batch's predictions as JSON objects, in a MessagePack array of byte strings."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.json.text_kernel import (
    ARRAY_32,
    BIN_32,
    HEADER_BYTES,
    Text,
    byte_at,
    put,
    text_of,
    write,
    write_float,
    write_header,
    write_integer,
)
from streamlearn.compiled.compiling import inlined, kernel

_NEWLINE, _COMMA, _COLON, _CLOSE = b"\n,:}"

KEYS = (
    text_of(b'{"id":'),
    text_of(b',"prediction":'),
    text_of(b',"score":'),
    text_of(b',"step":'),
    text_of(b',"generation":'),
    text_of(b',"partition":'),
    text_of(b',"offset":'),
    text_of(b',"probability":'),
    text_of(b',"probabilities":{'),
    text_of(b',"lower":'),
    text_of(b',"upper":'),
)
_ID, _PREDICTION, _SCORE, _STEP, _GENERATION, _PARTITION, _OFFSET, _PROBABILITY, _PROBABILITIES, _LOWER, _UPPER = KEYS


class Fields(NamedTuple):
    """The texts hold a JSON value on each line."""

    ids: Text
    values: Text
    scores: NDArray[np.float64]
    steps: NDArray[np.int64]
    generation: int
    partitions: NDArray[np.int32]
    offsets: NDArray[np.int64]
    # With `by_class`, a column for each of `classes`, of which NaN is left out. Otherwise one column or none.
    probabilities: NDArray[np.float64]
    by_class: bool
    classes: Text
    # The lower and the upper bound, or no column.
    bounds: NDArray[np.float64]


@kernel
def write_predictions(fields: Fields, out: Text) -> int:
    """Returns the number of bytes written."""
    write_header(out, 0, ARRAY_32, len(fields.scores))
    at, id_at, value_at = HEADER_BYTES, 0, 0
    for row in range(len(fields.scores)):
        start = at + HEADER_BYTES
        at, id_at = _copy_line(out, write(out, start, _ID), fields.ids, id_at)
        at, value_at = _copy_line(out, write(out, at, _PREDICTION), fields.values, value_at)
        at = write_float(out, write(out, at, _SCORE), fields.scores[row])
        at = write_integer(out, write(out, at, _STEP), fields.steps[row])
        at = write_integer(out, write(out, at, _GENERATION), fields.generation)
        at = write_integer(out, write(out, at, _PARTITION), int(np.int64(fields.partitions[row])))
        at = write_integer(out, write(out, at, _OFFSET), fields.offsets[row])
        if fields.by_class:
            at = _write_by_class(out, write(out, at, _PROBABILITIES), fields.classes, fields.probabilities[row])
        elif fields.probabilities.shape[1]:
            at = write_float(out, write(out, at, _PROBABILITY), fields.probabilities[row, 0])
        if fields.bounds.shape[1]:
            at = write_float(out, write(out, at, _LOWER), fields.bounds[row, 0])
            at = write_float(out, write(out, at, _UPPER), fields.bounds[row, 1])
        at = put(out, at, _CLOSE)
        write_header(out, start - HEADER_BYTES, BIN_32, at - start)
    return at


@inlined
def _write_by_class(out: Text, start: int, classes: Text, probabilities: NDArray[np.float64]) -> int:
    at, class_at = start, 0
    for code in range(len(probabilities)):
        end, class_at = _copy_line(out, at, classes, class_at)
        if not math.isnan(probabilities[code]):
            at = put(out, write_float(out, put(out, end, _COLON), probabilities[code]), _COMMA)
    return put(out, max(at - 1, start), _CLOSE)


@inlined
def _copy_line(out: Text, at: int, text: Text, start: int) -> tuple[int, int]:
    """The place after it in `out`, and the start of the next line."""
    while byte_at(text, start) != _NEWLINE:
        at, start = put(out, at, byte_at(text, start)), start + 1
    return at, start + 1
