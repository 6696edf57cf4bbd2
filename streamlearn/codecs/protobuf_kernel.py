"""The loop that turns Protobuf messages into JSON, by following a type's instructions."""

import math

import numpy as np

from streamlearn.codecs.json.syntax_kernel import COMMA, FAILED
from streamlearn.codecs.json.text_kernel import (
    ARRAY_32,
    FALSE,
    HEADER_BYTES,
    TRUE,
    Text,
    byte_at,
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
    KEY,
    OPERATION,
    STATE_ROWS,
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

# TAKE makes a field's next value the current one, which most other operations write. Its key is the field's entry.
# If there is none, the value is zero or empty, and it goes to its argument. TRIM takes back a comma.
# MESSAGE and ENUM are followed by as many entries as their argument says, in the order of their keys, which are the
# numbers of fields or values. ENUM goes to its value's entry. MESSAGE finds its fields, and skips the entries.
TAKE, TRIM, MESSAGE, ENUM = range(GIVE_UP + 1, GIVE_UP + 5)
# SECONDS keeps the value, and NANOS writes the two as one number. BYTES gives up unless there are none.
SECONDS, NANOS, DOUBLE, FLOAT, STRING, BYTES, BOOLEAN = range(ENUM + 1, ENUM + 8)
INT32, INT64, UINT32, UINT64, SINT32, SINT64 = range(BOOLEAN + 1, BOOLEAN + 7)

# A field's entry has its wire type in place of an operation. Its argument is REPEATED, or else the entry that it marks
# as set, which the fields of a oneof share.
VARINT, FIXED_64, SIZED, FIXED_32 = 0, 1, 2, 5
REPEATED = -1

# An entry's state: where its next value is, where the values under the latest tag end, and where all of them end.
_PLACE, _TAG_STOP, _STOP, _IS_SET = range(STATE_ROWS)
_MAX_FIELD_NUMBER = 2**29 - 1
_LOW_32 = 2**32 - 1


@kernel
def write_json(program: Program, data: Text, sizes: Integers, skip: int, state: Integers, out: Text) -> int:
    """As `ProgramToJson` describes it."""
    write_header(out, 0, ARRAY_32, len(sizes))
    start, at, limit = 0, HEADER_BYTES, limit_of(out, len(sizes))
    for size in sizes:
        end = _payload(program, data, start + skip, start + size, state, out, at + HEADER_BYTES, limit)
        start, at = start + size + 1, end_text(out, at, end)
    return at


@inlined
def _payload(
    program: Program, data: Text, start: int, stop: int, state: Integers, out: Text, at: int, limit: int
) -> int:
    """The current value is `bits` if it is a number, and otherwise lies from `start` to `stop`."""
    instructions = program.instructions
    step = bits = seconds = 0
    while step < len(instructions) and at != FAILED:
        instruction = instructions[np.uint64(step)]
        operation, argument = instruction[OPERATION], instruction[ARGUMENT]
        at, step = write_literal(out, at, limit, program, instruction), step + 1
        if at == FAILED or operation == WRITE:
            continue
        if operation == TAKE:
            entry = instruction[KEY]
            if state[_PLACE, entry] == state[_STOP, entry]:
                bits, start, stop, step = 0, 0, 0, argument
                continue
            bits, start, stop = _take(data, state, entry, instructions[entry, OPERATION])
            if stop > state[_TAG_STOP, entry]:
                return FAILED
        elif operation == JUMP:
            step = argument
        elif operation == TRIM:
            at -= byte_at(out, at - 1) == COMMA
        elif operation == MESSAGE:
            if not _find_fields(instructions, step, step + argument, data, start, stop, state):
                return FAILED
            step += argument
        elif operation == ENUM:
            step = _entry_of(instructions, step, step + argument, _signed_32(bits))
            if step == FAILED:
                return FAILED
        elif operation == SECONDS:
            seconds = bits
        elif operation == NANOS:
            at = write_float(out, at, seconds + _signed_32(bits) / 1e9)
        elif operation == STRING or operation == BYTES:  # noqa: SIM109
            if at + ESCAPED_BYTES * (stop - start) > limit or (operation == BYTES and stop > start):
                return FAILED
            at = write_string(out, at, data[start:stop])
        else:
            at = _write_scalar(out, at, operation, bits)
    return at


@inlined
def _find_fields(
    instructions: Integers, first: int, last: int, data: Text, place: int, stop: int, state: Integers
) -> bool:
    """Notes where the values of the entries from `first` up to `last` are. False if the message is unusual."""
    for entry in range(first, last):
        state[_PLACE, entry] = state[_STOP, entry] = state[_IS_SET, entry] = 0
    while place < stop:
        start = place
        tag, place = _read_shortest(data, place, stop)
        if place > stop or not 0 < tag >> 3 <= _MAX_FIELD_NUMBER:
            return False
        place = _read_value(data, place, stop, tag & 7)[2]
        entry = _entry_of(instructions, first, last, tag >> 3)
        if entry == FAILED:
            continue
        mark = instructions[entry, ARGUMENT]
        if tag & 7 != instructions[entry, OPERATION] and not (tag & 7 == SIZED and mark == REPEATED):
            return False
        if mark != REPEATED:
            if state[_IS_SET, mark]:
                return False
            state[_IS_SET, mark] = 1
        if not state[_STOP, entry]:
            state[_PLACE, entry] = state[_TAG_STOP, entry] = start
        elif state[_STOP, entry] != start:
            return False
        state[_STOP, entry] = place
    return place == stop


@inlined
def _entry_of(instructions: Integers, first: int, last: int, key: int) -> int:
    """By bisection. FAILED if there is none."""
    while first < last:
        middle = (first + last) >> 1
        found = instructions[np.uint64(middle), KEY]
        if found == key:
            return middle
        first, last = (middle + 1, last) if found < key else (first, middle)
    return FAILED


@inlined
def _take(data: Text, state: Integers, entry: int, wire_type: int) -> tuple[int, int, int]:
    """An entry's next value, as `_read_value` gives it. Only packed values haven't been checked yet."""
    place, stop = state[_PLACE, entry], state[_STOP, entry]
    if place == state[_TAG_STOP, entry]:
        tag, place = read_varint(data, place, stop)
        _, packed_start, state[_TAG_STOP, entry] = _read_value(data, place, stop, tag & 7)
        if tag & 7 != wire_type:
            place = packed_start
    bits, start, state[_PLACE, entry] = _read_value(data, place, stop, wire_type)
    return bits, start, state[_PLACE, entry]


@inlined
def _read_value(data: Text, place: int, stop: int, wire_type: int) -> tuple[int, int, int]:
    """A value's bits, and where it starts and stops, which is beyond `stop` if it is damaged or a group."""
    if wire_type == FIXED_64 or wire_type == FIXED_32:  # noqa: SIM109
        return int(np.int64(word_at(data, place))), place, place + (8 if wire_type == FIXED_64 else 4)
    bits, after = _read_shortest(data, place, stop)
    if wire_type == VARINT:
        return bits, place, after
    return 0, after, after + bits if wire_type == SIZED and 0 <= bits <= stop - after else stop + 1


@inlined
def _read_shortest(data: Text, place: int, stop: int) -> tuple[int, int]:
    """A varint. One that is padded counts as damaged, since Protobuf's readers take only some of those."""
    bits, after = read_varint(data, place, stop)
    return bits, stop + 1 if place + 1 < after <= stop and not byte_at(data, after - 1) else after


@inlined
def _write_scalar(out: Text, at: int, operation: int, bits: int) -> int:
    """FAILED for NaN and infinity, which JSON lacks."""
    if operation == DOUBLE or operation == FLOAT:  # noqa: SIM109
        value = from_double(bits) if operation == DOUBLE else from_float(bits)
        return write_float(out, at, value) if math.isfinite(value) else FAILED
    if operation == BOOLEAN:
        return write(out, at, TRUE) if bits else write(out, at, FALSE)
    if operation == INT32:
        bits = _signed_32(bits)
    elif operation == UINT32:
        bits &= _LOW_32
    elif operation == SINT32:
        bits = from_zigzag(bits & _LOW_32)
    elif operation == SINT64:
        bits = from_zigzag(bits)
    elif operation == UINT64 and bits < 0:
        # All but its last digit fit a signed integer.
        at = write_integer(out, at, int(np.int64(np.uint64(bits) // np.uint64(10))))
        bits = int(np.int64(np.uint64(bits) % np.uint64(10)))
    return write_integer(out, at, bits)


@inlined
def _signed_32(bits: int) -> int:
    return int(np.int64(np.int32(bits)))
