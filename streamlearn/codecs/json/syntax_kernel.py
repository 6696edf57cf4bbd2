"""Finding where JSON's strings, words and values end, for use inside compiled code.

The text is as `joined` gives it. JSON has no zero byte, so every loop stops at a record's end without knowing it.
"""

import numpy as np

from streamlearn.codecs.json.text_kernel import (
    HIGH_BITS,
    WORD_BYTES,
    Text,
    byte_at,
    bytes_before,
    in_each_byte,
    word_at,
)
from streamlearn.compiled.compiling import inlined

FAILED = -1
QUOTE, BACKSLASH, COMMA, COLON, SPACE = b'"\\,: '
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b"{}[]"

_ONES, _QUOTES, _BACKSLASHES, _SPACES = map(in_each_byte, (1, QUOTE, BACKSLASH, SPACE))
# By byte.
_IS_SPACE = np.array([byte in b" \t\n\r" for byte in range(256)])
_IS_SHORT_ESCAPE = np.array([byte in b'"\\/bfnrt' for byte in range(256)])
_IS_BARE = np.array([chr(byte) in "+-." or bytes([byte]).isalnum() for byte in range(256)])
_DEEPENS = np.array([(byte in b"{[") - (byte in b"}]") for byte in range(256)])


@inlined
def skip_space(text: Text, at: int) -> int:
    while _IS_SPACE[np.uint64(byte_at(text, at))]:
        at += 1
    return at


@inlined
def starts_with(text: Text, at: int, word: Text) -> bool:
    place = 0
    while place < len(word) and byte_at(text, at + place) == byte_at(word, place):
        place += 1
    return place == len(word)


@inlined
def repeats(text: Text, at: int, start: int, stop: int) -> bool:
    """Whether the bytes at `at` are those from `start` to `stop`, of which there are some, and none is zero."""
    while stop - start > WORD_BYTES:
        if word_at(text, at) != word_at(text, start):
            return False
        at, start = at + WORD_BYTES, start + WORD_BYTES
    return not (word_at(text, at) ^ word_at(text, start)) << np.uint64(64 - 8 * (stop - start))


@inlined
def string_end(text: Text, at: int) -> tuple[int, bool]:
    """The place after the string that starts here, and whether it is surely valid: ASCII, with short escapes only."""
    if byte_at(text, at) != QUOTE:
        return FAILED, False
    at, is_plain = at + 1, True
    while True:
        word = word_at(text, at)
        count = bytes_before(
            ((word ^ _QUOTES) - _ONES | (word ^ _BACKSLASHES) - _ONES | word - _SPACES | word) & HIGH_BITS
        )
        at += count
        if count == WORD_BYTES:
            continue
        byte = byte_at(text, at)
        if byte == QUOTE:
            return at + 1, is_plain
        at += byte == BACKSLASH
        if byte_at(text, at) < SPACE:
            return FAILED, False
        at, is_plain = at + 1, is_plain and byte == BACKSLASH and _IS_SHORT_ESCAPE[np.uint64(byte_at(text, at))]


@inlined
def bare_end(text: Text, at: int) -> int:
    """The place after what may be a number or a word such as `true`."""
    end = at
    while _IS_BARE[np.uint64(byte_at(text, end))]:
        end += 1
    return end if end > at else FAILED


@inlined
def value_end(text: Text, at: int) -> int:
    """It counts brackets, and checks nothing else."""
    depth = 0
    while at != FAILED:
        byte = byte_at(text, at)
        if byte == QUOTE:
            at = string_end(text, at)[0]
        elif _DEEPENS[byte] > 0 or (depth > 0 and byte != 0):
            depth, at = depth + _DEEPENS[byte], at + 1
        else:
            at = bare_end(text, at)
        if not depth:
            break
    return at
