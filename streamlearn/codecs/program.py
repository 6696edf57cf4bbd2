"""Binary payloads as JSON, a batch at a time, so that one compiled reader serves every format."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import TypeVar

import msgspec
import numpy as np

from streamlearn.codecs.json.text_kernel import HEADER_BYTES, MAX_NUMBER_BYTES, Text, joined, text_of
from streamlearn.codecs.program_kernel import ARGUMENT, COLUMNS, LITERAL_STOP, STATE_ROWS, Integers, Program
from streamlearn.codecs.record import MAX_RECORD_BYTES
from streamlearn.values.table import MAX_DEPTH

K = TypeVar("K", bound=Hashable)

# Named types are written out wherever they are used, so a small schema can ask for any number.
_MAX_INSTRUCTIONS = 2**17
_MAX_LITERAL_BYTES = 2**22
# The room for JSON, besides the literals. A value that Protobuf leaves out takes room too.
_BYTES_PER_BYTE, _BYTES_PER_INSTRUCTION, _MAX_ROOM = 16, 3, 4 * MAX_RECORD_BYTES

_split = msgspec.msgpack.Decoder(list[bytes | None]).decode


class ProgramToJson:
    """Runs a format's loop on the instructions that a subclass adds for a schema."""

    def __init__(self, write_json: Callable[[Program, Text, Integers, int, Integers, Text], int]) -> None:
        """`write_json` takes the program, what `joined` gives, the bytes to skip, its state and where to write.

        It writes a MessagePack array of each payload's JSON, with nil where it gives up, and returns its size.
        """
        self._write_json = write_json
        self._instructions: list[list[int]] = []
        self._literals = bytearray()

    def __call__(self, values: Sequence[bytes], skip: int = 0) -> list[bytes | None]:
        """Each payload comes after `skip` bytes. JSON that outgrows its room, or isn't UTF-8, is None too."""
        data, sizes = joined(values)
        room_for_each = len(self._literals) + _BYTES_PER_INSTRUCTION * len(self._instructions)
        room = _BYTES_PER_BYTE * len(data) + len(values) * room_for_each
        out = np.empty(min(room, _MAX_ROOM) + (len(values) + 2) * (HEADER_BYTES + MAX_NUMBER_BYTES), np.uint8)
        state = np.zeros((STATE_ROWS, len(self._instructions)), np.int64)
        texts = _split(out.data[: self._write_json(self._program, text_of(data), sizes, skip, state, out)])
        if b"".join(filter(None, texts)).isascii():
            return texts
        return [text if text and _is_utf_8(text) else None for text in texts]

    @cached_property
    def _program(self) -> Program:
        instructions = np.array(self._instructions, np.int64).reshape(-1, len(COLUMNS))
        return Program(instructions, text_of(bytes(self._literals)))

    def _add(self, operation: int, argument: int = 0, key: int = 0) -> list[int]:
        """The instruction takes the literals that were added since the last one."""
        start = self._instructions[-1][LITERAL_STOP] if self._instructions else 0
        self._instructions.append([operation, argument, key, start, len(self._literals)])
        return self._instructions[-1]

    def _land(self, *jumps: list[int]) -> None:
        """Have these go to the instruction that is added next."""
        for jump in jumps:
            jump[ARGUMENT] = len(self._instructions)

    def _is_beyond_limits(self, kind: object, within: tuple[str, ...]) -> bool:
        """`within` has a name for each level around the type."""
        is_full = len(self._instructions) > _MAX_INSTRUCTIONS or len(self._literals) > _MAX_LITERAL_BYTES
        return is_full or len(within) > MAX_DEPTH or kind in within


def in_groups(
    values: Sequence[bytes], keys: Iterable[K | None], to_json: Callable[[K, list[bytes]], list[bytes | None]]
) -> list[bytes | None]:
    """A text for each value, from a call for each key. A value whose key is None gets None."""
    rows_by_key = defaultdict[K, list[int]](list)
    for row, key in enumerate(keys):
        if key is not None:
            rows_by_key[key].append(row)
    texts = np.empty(len(values), object)
    for key, rows in rows_by_key.items():
        texts[rows] = np.fromiter(to_json(key, [values[row] for row in rows]), object)
    return texts.tolist()


def _is_utf_8(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return True
