"""The loop that turns Avro data into JSON, by following a schema's instructions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.json.syntax_kernel import BACKSLASH, COMMA, FAILED, OPEN_ARRAY, OPEN_OBJECT, QUOTE, SPACE
from streamlearn.codecs.json.text_kernel import (
    ARRAY_32,
    BIN_32,
    FALSE,
    HEADER_BYTES,
    MAX_NUMBER_BYTES,
    NIL,
    TRUE,
    Text,
    byte_at,
    copy,
    put,
    text_of,
    word_at,
    write,
    write_float,
    write_header,
    write_integer,
)
from streamlearn.compiled.compiling import inlined, kernel

# An instruction is one of these with an argument. It first writes its literal, such as a field's name.
# BRANCH reads an index below its argument, and skips as many instructions. JUMP goes to its argument, and so does ITEM
# at the end of an array or a map. UNSCALED is a decimal's integer, in so many bytes, or with a length before it if 0.
WRITE, BOOLEAN, LONG, DOUBLE, FLOAT, STRING, UNSCALED, BRANCH, JUMP, ITEM, GIVE_UP = range(11)
OPERATION, ARGUMENT, LITERAL_START, LITERAL_STOP = range(4)

_MAX_UNSCALED_BYTES = 32
_CONTROL, _HEX = text_of(b"\\u00"), text_of(b"0123456789abcdef")
# The most that a string's byte takes.
_ESCAPED_BYTES = len(_CONTROL) + 2


class Program(NamedTuple):
    instructions: NDArray[np.int64]
    literals: Text


@kernel
def write_json(
    program: Program, data: Text, sizes: NDArray[np.int64], skip: int, left: NDArray[np.int64], out: Text
) -> int:
    """Writes a MessagePack array of each datum's JSON, with nil where it gives up. Returns the bytes written.

    `data` is as `joined` gives it, and each datum comes after `skip` bytes. `left` has a 0 for each instruction.
    """
    write_header(out, 0, ARRAY_32, len(sizes))
    start, at = 0, HEADER_BYTES
    for row in range(len(sizes)):
        # Each later datum needs a byte at least.
        limit = len(out) - len(sizes) - MAX_NUMBER_BYTES - HEADER_BYTES
        end = _datum(program, data, start + skip, start + sizes[row], left, out, at + HEADER_BYTES, limit)
        if end == FAILED:
            at = put(out, at, NIL)
            left[:] = 0
        else:
            write_header(out, at, BIN_32, end - at - HEADER_BYTES)
            at = end
        start += sizes[row] + 1
    return at


@inlined
def _datum(
    program: Program, data: Text, place: int, stop: int, left: NDArray[np.int64], out: Text, at: int, limit: int
) -> int:
    """`left` counts the items that remain in each open block."""
    step = 0
    while step < len(program.instructions):
        instruction = program.instructions[np.uint64(step)]
        operation, argument = instruction[OPERATION], instruction[ARGUMENT]
        if place > stop or operation == GIVE_UP or at + instruction[LITERAL_STOP] - instruction[LITERAL_START] > limit:
            return FAILED
        at, step = copy(out, at, program.literals, instruction[LITERAL_START], instruction[LITERAL_STOP]), step + 1
        if operation == DOUBLE:
            at, place = write_float(out, at, np.uint64(word_at(data, place)).view(np.float64)), place + 8
        elif operation == FLOAT:
            at, place = write_float(out, at, np.float64(np.uint32(word_at(data, place)).view(np.float32))), place + 4
        elif operation == BOOLEAN:
            at, place = write(out, at, TRUE) if byte_at(data, place) else write(out, at, FALSE), place + 1
        elif operation == JUMP:
            step = argument
        elif operation == ITEM:
            if not left[step - 1]:
                left[step - 1], place = _read_block(data, place, stop)
            if not left[step - 1]:
                step = argument
                continue
            left[step - 1] -= 1
            if byte_at(out, at - 1) != OPEN_ARRAY and byte_at(out, at - 1) != OPEN_OBJECT:
                at = put(out, at, COMMA)
        elif operation != WRITE:
            number, place = (argument, place) if operation == UNSCALED and argument else _read_long(data, place, stop)
            if operation == LONG:
                at = write_integer(out, at, number)
            elif operation == BRANCH:
                if not 0 <= number < argument:
                    return FAILED
                step += number
            elif not 0 <= number <= stop - place or at + _ESCAPED_BYTES * number > limit:
                return FAILED
            else:
                part, place = data[place : place + number], place + number
                if (at := _write_string(out, at, part) if operation == STRING else _write_unscaled(out, at, part)) < 0:
                    return FAILED
    return at if place == stop else FAILED


@inlined
def _read_long(data: Text, place: int, stop: int) -> tuple[int, int]:
    """A zigzag varint and the place after it, which is beyond `stop` if it is damaged."""
    bits = np.uint64(0)
    for shift in range(0, 64, 7):
        byte, place = byte_at(data, place), place + 1
        bits |= np.uint64(byte & 0x7F) << np.uint64(shift)
        if byte < (0x80 if shift < 63 else 2):
            return int(np.int64(bits >> np.uint64(1))) ^ -int(np.int64(bits & np.uint64(1))), place
    return 0, stop + 1


@inlined
def _read_block(data: Text, place: int, stop: int) -> tuple[int, int]:
    """The count of its items. A negative one is followed by the block's size."""
    count, place = _read_long(data, place, stop)
    return abs(count), _read_long(data, place, stop)[1] if count < 0 else place


@inlined
def _write_string(out: Text, at: int, text: Text) -> int:
    at = put(out, at, QUOTE)
    for place in range(len(text)):
        byte = byte_at(text, place)
        if byte < SPACE:
            at = put(out, put(out, write(out, at, _CONTROL), byte_at(_HEX, byte >> 4)), byte_at(_HEX, byte & 15))
        else:
            at = put(out, put(out, at, BACKSLASH) if byte == QUOTE or byte == BACKSLASH else at, byte)  # noqa: SIM109
    return put(out, at, QUOTE)


@inlined
def _write_unscaled(out: Text, at: int, digits: Text) -> int:
    """In two's complement. FAILED if it takes more than 64 bits."""
    if len(digits) > _MAX_UNSCALED_BYTES:
        return FAILED
    number = -1 if len(digits) and byte_at(digits, 0) >= 0x80 else 0
    for place in range(len(digits)):
        if not -(2**55) <= number < 2**55:
            return FAILED
        number = number << 8 | byte_at(digits, place)
    return write_integer(out, at, number)
