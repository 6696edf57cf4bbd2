"""What the loops that turn Avro and Protobuf into JSON have in common. No bounds are checked."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.json.syntax_kernel import BACKSLASH, FAILED, QUOTE, SPACE
from streamlearn.codecs.json.text_kernel import (
    BIN_32,
    HEADER_BYTES,
    MAX_NUMBER_BYTES,
    NIL,
    Text,
    byte_at,
    copy,
    put,
    text_of,
    write,
    write_header,
)
from streamlearn.compiled.compiling import inlined

Integers = NDArray[np.int64]

# An instruction first writes its literal, such as a field's name. JUMP then goes to its argument.
OPERATION, ARGUMENT, KEY, LITERAL_START, LITERAL_STOP = COLUMNS = range(5)
# Each format numbers its own operations after these.
WRITE, JUMP, GIVE_UP = range(3)
# A loop's state has this many numbers for each instruction, which are 0 when a batch begins.
STATE_ROWS = 4

_CONTROL, _HEX = text_of(b"\\u00"), text_of(b"0123456789abcdef")
# The most that a string's byte takes.
ESCAPED_BYTES = len(_CONTROL) + 2


class Program(NamedTuple):
    instructions: Integers
    literals: Text


@inlined
def limit_of(out: Text, count: int) -> int:
    """Where any of `count` texts must end. That leaves room for a number, and a byte for each later text."""
    return len(out) - count - MAX_NUMBER_BYTES - HEADER_BYTES


@inlined
def end_text(out: Text, at: int, end: int) -> int:
    """Writes the header of the text that follows it, or nil if `end` is FAILED. Returns the place after."""
    if end == FAILED:
        return put(out, at, NIL)
    write_header(out, at, BIN_32, end - at - HEADER_BYTES)
    return end


@inlined
def write_literal(out: Text, at: int, limit: int, program: Program, instruction: Integers) -> int:
    """FAILED if it doesn't fit, or the instruction is to give up."""
    start, stop = instruction[LITERAL_START], instruction[LITERAL_STOP]
    if instruction[OPERATION] == GIVE_UP or at + stop - start > limit:
        return FAILED
    return copy(out, at, program.literals, start, stop)


@inlined
def write_string(out: Text, at: int, text: Text) -> int:
    at = put(out, at, QUOTE)
    for place in range(len(text)):
        byte = byte_at(text, place)
        if byte < SPACE:
            at = put(out, put(out, write(out, at, _CONTROL), byte_at(_HEX, byte >> 4)), byte_at(_HEX, byte & 15))
        else:
            at = put(out, put(out, at, BACKSLASH) if byte == QUOTE or byte == BACKSLASH else at, byte)  # noqa: SIM109
    return put(out, at, QUOTE)


@inlined
def read_varint(data: Text, place: int, stop: int) -> tuple[int, int]:
    """Its 64 bits and the place after it, which is beyond `stop` if it is damaged.

    The zero that follows each payload ends it at the latest.
    """
    bits = 0
    for shift in range(0, 64, 7):
        byte, place = byte_at(data, place), place + 1
        bits |= (byte & 0x7F) << shift
        if byte < (0x80 if shift < 63 else 2):
            return bits, place
    return 0, stop + 1


@inlined
def from_zigzag(bits: int) -> int:
    return (bits >> 1 & 2**63 - 1) ^ -(bits & 1)


@inlined
def from_double(bits: int | np.uint64) -> float:
    return np.uint64(bits).view(np.float64)


@inlined
def from_float(bits: int | np.uint64) -> float:
    """Of the lowest 32 bits."""
    return np.float64(np.uint32(bits).view(np.float32))
