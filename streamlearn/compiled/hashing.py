"""Hashes of names, words and ids, by which compiled code knows them.

They are part of stored state, so they must never change.
"""

from collections.abc import Sequence

import numpy as np

from streamlearn.compiled.array_types import Integers
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.compiled.packing import NIL, Packed, array_at, bytes_at, packed

_FIRST, _SECOND = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)


def hash_texts(texts: Sequence[str | None]) -> Integers:
    """Return 128 bits for each text, as a row of two integers. The first is 0 for None alone."""
    hashes = np.empty((len(texts), 2), np.int64)
    _hash_packed(np.frombuffer(packed(texts), np.uint8), hashes)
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


@inlined
def hash_bytes(text: Packed, start: int, stop: int) -> tuple[int, int]:
    first, second = _SECOND, _FIRST
    piece = np.uint64(0)
    for place in range(stop - start):
        piece = piece << np.uint64(8) | text[np.uint64(start + place)]
        if place & 3 == 3 or place == stop - start - 1:
            first, second, piece = _stir(first ^ piece, _FIRST), _stir(second + piece, _SECOND), np.uint64(0)
    return combine(int(np.int64(first)), stop - start), combine(int(np.int64(second)), stop - start)


@kernel
def _hash_packed(texts: Packed, hashes: Integers) -> None:
    at = array_at(texts, 0)[1]
    for row in range(len(hashes)):
        is_none = texts[at] == NIL
        start, at = bytes_at(texts, at)
        hashes[row, 0], hashes[row, 1] = (0, 0) if is_none else hash_bytes(texts, start, at)
