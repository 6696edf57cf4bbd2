"""Hashes of names, words and ids, by which compiled code knows them.

They are part of stored state, so they must never change.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.array_types import Integers
from streamlearn.compiled.compiling import inlined, kernel

_FIRST, _SECOND = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
# MessagePack's markers: no value, and a string whose length takes one byte (then two, then four).
_NIL, _STRING_8 = 0xC0, 0xD9

_encode = msgspec.msgpack.Encoder().encode


def hash_texts(texts: Sequence[str | None]) -> Integers:
    """Return 128 bits for each text, as a row of two integers. The first is 0 for None alone."""
    # MessagePack is the quickest way from a list of strings to one buffer that compiled code can walk.
    try:
        packed = _encode(texts)
    except (UnicodeEncodeError, TypeError):  # A lone surrogate, or a subclass such as NumPy's string.
        packed = _encode([None if t is None else t.encode(errors="backslashreplace").decode() for t in texts])
    hashes = np.empty((len(texts), 2), np.int64)
    header = 1 if len(texts) < 2**4 else 3 if len(texts) < 2**16 else 5
    _hash_packed(np.frombuffer(packed, np.uint8), header, hashes)
    return hashes


@inlined
def combine(first: int, second: int) -> int:
    """Hash a pair of integers. The result is never 0."""
    mixed = _stir(_stir(np.uint64(first), _FIRST) ^ np.uint64(second), _SECOND)
    return int(np.int64(_stir(mixed, _FIRST))) or 1


@inlined
def _stir(bits: np.uint64, factor: np.uint64) -> np.uint64:
    product = bits * factor
    return product ^ (product >> np.uint64(32))


@kernel
def _hash_packed(packed: NDArray[np.uint8], at: int, hashes: Integers) -> None:
    for row in range(len(hashes)):
        marker = int(packed[at])
        at += 1
        if marker == _NIL:
            hashes[row, 0] = hashes[row, 1] = 0
            continue
        length = marker & 31
        if marker >= _STRING_8:
            length = 0
            for _ in range(1 << (marker - _STRING_8)):
                length = length << 8 | packed[at]
                at += 1
        first, second = _SECOND, _FIRST
        piece = np.uint64(0)
        for place in range(length):
            piece = piece << np.uint64(8) | packed[np.uint64(at + place)]
            if place & 3 == 3 or place == length - 1:
                first, second, piece = _stir(first ^ piece, _FIRST), _stir(second + piece, _SECOND), np.uint64(0)
        at += length
        hashes[row, 0] = combine(int(np.int64(first)), length)
        hashes[row, 1] = combine(int(np.int64(second)), length)
