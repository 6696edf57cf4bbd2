"""The loop that turns Avro data into JSON, by following a schema's instructions."""

import numpy as np

from streamlearn.codecs.json.syntax_kernel import COMMA, FAILED, OPEN_ARRAY, OPEN_OBJECT
from streamlearn.codecs.json.text_kernel import (
    ARRAY_32,
    FALSE,
    HEADER_BYTES,
    TRUE,
    Text,
    byte_at,
    put,
    word_at,
    write,
    write_float,
    write_header,
    write_integer,
)
from streamlearn.codecs.program_kernel import (
    ARGUMENT,
    ESCAPED_BYTES,
    GIVE_UP,
    JUMP,
    OPERATION,
    WRITE,
    Integers,
    Program,
    end_text,
    from_double,
    from_float,
    from_zigzag,
    limit_of,
    read_varint,
    write_literal,
    write_string,
)
from streamlearn.compiled.compiling import inlined, kernel

# BRANCH reads an index below its argument, and skips as many instructions. ITEM goes to its argument at the end of an
# array or a map. UNSCALED is a decimal's integer, in so many bytes, or with a length before it if 0.
BOOLEAN, LONG, DOUBLE, FLOAT, STRING, UNSCALED, BRANCH, ITEM = range(GIVE_UP + 1, GIVE_UP + 9)

_MAX_UNSCALED_BYTES = 32


@kernel
def write_json(program: Program, data: Text, sizes: Integers, skip: int, state: Integers, out: Text) -> int:
    """As `ProgramToJson` describes it."""
    write_header(out, 0, ARRAY_32, len(sizes))
    start, at, limit, left = 0, HEADER_BYTES, limit_of(out, len(sizes)), state[0]
    for size in sizes:
        end = _datum(program, data, start + skip, start + size, left, out, at + HEADER_BYTES, limit)
        if end == FAILED:
            left[:] = 0
        start, at = start + size + 1, end_text(out, at, end)
    return at


@inlined
def _datum(program: Program, data: Text, place: int, stop: int, left: Integers, out: Text, at: int, limit: int) -> int:
    """`left` counts the items that remain in each open block."""
    step = 0
    while step < len(program.instructions):
        instruction = program.instructions[np.uint64(step)]
        operation, argument = instruction[OPERATION], instruction[ARGUMENT]
        at, step = write_literal(out, at, limit, program, instruction), step + 1
        if place > stop or at == FAILED:
            return FAILED
        if operation == DOUBLE:
            at, place = write_float(out, at, from_double(word_at(data, place))), place + 8
        elif operation == FLOAT:
            at, place = write_float(out, at, from_float(word_at(data, place))), place + 4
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
            elif not 0 <= number <= stop - place or at + ESCAPED_BYTES * number > limit:
                return FAILED
            else:
                part, place = data[place : place + number], place + number
                if (at := write_string(out, at, part) if operation == STRING else _write_unscaled(out, at, part)) < 0:
                    return FAILED
    return at if place == stop else FAILED


@inlined
def _read_long(data: Text, place: int, stop: int) -> tuple[int, int]:
    """A zigzag varint and the place after it, which is beyond `stop` if it is damaged."""
    bits, place = read_varint(data, place, stop)
    return from_zigzag(bits), place


@inlined
def _read_block(data: Text, place: int, stop: int) -> tuple[int, int]:
    """The count of its items. A negative one is followed by the block's size."""
    count, place = _read_long(data, place, stop)
    return abs(count), _read_long(data, place, stop)[1] if count < 0 else place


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
