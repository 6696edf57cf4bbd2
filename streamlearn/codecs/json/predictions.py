"""Predictions to JSON, a batch at a time in compiled code. The bytes are those that msgspec would write."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from streamlearn.codecs.json import text_kernel as text
from streamlearn.codecs.json.text_kernel import HEADER_BYTES, MAX_NUMBER_BYTES, Text, byte_at, put, text_of
from streamlearn.codecs.predictions import ByName, Origins, columns_of
from streamlearn.compiled.array_types import Integers
from streamlearn.compiled.compiling import kernel
from streamlearn.records import Batch, Predictions

# An object is written in pieces. Each is fixed text and then a value of one of these kinds. An optional piece is left
# out where its value is NaN or null. A LINE is a value that was encoded beforehand.
_NOTHING, _INTEGER, _FLOAT, _OPTIONAL_FLOAT, _LINE, _OPTIONAL_LINE = range(6)
_NEWLINE, _NULL = b"\nn"

_encoder = msgspec.json.Encoder(decimal_format="number")
_splitter = msgspec.msgpack.Decoder(list[bytes])


def encode_predictions(batch: Batch, predictions: Predictions, copied: Sequence[Any] = ()) -> list[bytes]:
    """One JSON object for each prediction. `copied` has each one's `fields`, if they get any."""
    pieces, count = list(_pieces(predictions, Origins.of(batch, predictions, copied))), len(predictions.rows)
    # A float is held as its bits. `places` has each piece's kind, its fixed text's range, and its next line's start.
    numbers, places, source = np.empty((len(pieces), count), np.int64), [], bytearray()
    for piece, (fixed, kind, column) in enumerate(pieces):
        places.append((kind, len(source), len(source) + len(fixed), len(source) + len(fixed)))
        source += fixed
        if kind >= _LINE:
            assert len(column) == count, "compiled code checks no bounds"
            source += _encoder.encode_lines(column)
        elif kind != _NOTHING:
            (numbers if kind == _INTEGER else numbers.view(np.float64))[piece] = column
    row_bytes = HEADER_BYTES + sum(len(fixed) + MAX_NUMBER_BYTES for fixed, _, _ in pieces)
    out = np.empty(HEADER_BYTES + len(source) + count * row_bytes, np.uint8)
    return _splitter.decode(out.data[: _write(np.array(places), text_of(bytes(source)), numbers, out)])


def _pieces(predictions: Predictions, origins: Origins) -> Iterator[tuple[bytes, int, Any]]:
    for place, (field, column) in enumerate(columns_of(predictions, origins)):
        key = b'%s"%s":' % (b"," if place else b"{", field.name.encode())
        if isinstance(column, ByName):
            yield key + b"{", _NOTHING, None
            for at, name in enumerate(column.names):
                yield b"," * (at > 0) + _encoder.encode(name) + b":", _OPTIONAL_FLOAT, column.numbers[:, at]
            yield b"}", _NOTHING, None
        elif isinstance(column, np.ndarray):
            yield key, _FLOAT if column.dtype.kind == "f" else _INTEGER, column
        else:
            yield key, _OPTIONAL_LINE if field.is_optional else _LINE, column
    yield b"}", _NOTHING, None


@kernel
def _write(places: Integers, source: Text, numbers: Integers, out: Text) -> int:
    """Write the objects as a MessagePack array of byte strings, and return its size."""
    text.write_header(out, 0, text.ARRAY_32, numbers.shape[1])
    at = HEADER_BYTES
    for row in range(numbers.shape[1]):
        start = at = at + HEADER_BYTES
        for piece in range(len(places)):
            kind, line, before = places[piece, 0], places[piece, 3], at
            at = text.copy(out, at, source, places[piece, 1], places[piece, 2])
            if kind == _INTEGER:
                at = text.write_integer(out, at, numbers[piece, row])
            elif kind in (_FLOAT, _OPTIONAL_FLOAT):
                number = np.int64(numbers[piece, row]).view(np.float64)
                at = before if kind == _OPTIONAL_FLOAT and math.isnan(number) else text.write_float(out, at, number)
            elif kind >= _LINE:
                is_left_out = kind == _OPTIONAL_LINE and byte_at(source, line) == _NULL
                while byte_at(source, line) != _NEWLINE:
                    at, line = put(out, at, byte_at(source, line)), line + 1
                at, places[piece, 3] = before if is_left_out else at, line + 1
        text.write_header(out, start - HEADER_BYTES, text.BIN_32, at - start)
    return at
