"""Avro data as JSON, a batch at a time, so that one compiled reader serves both formats."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamlearn.codecs import avro_kernel as avro
from streamlearn.codecs.json.text_kernel import HEADER_BYTES, MAX_NUMBER_BYTES, joined, text_of
from streamlearn.codecs.record import MAX_RECORD_BYTES
from streamlearn.values.table import MAX_DEPTH

# What `avro.py` renames the logical type to.
DECIMAL = "streamlearn-decimal"

_PRIMITIVES = {"int": avro.LONG, "long": avro.LONG, "double": avro.DOUBLE, "float": avro.FLOAT, "string": avro.STRING}
# Named types are written out wherever they are used, so a small schema can ask for any number.
_MAX_INSTRUCTIONS = 2**17
_MAX_LITERAL_BYTES = 2**22
# The room for JSON, besides the literals. What doesn't fit is left to fastavro.
_BYTES_PER_BYTE, _MAX_ROOM = 16, 4 * MAX_RECORD_BYTES

_split = msgspec.msgpack.Decoder(list[bytes | None]).decode


class AvroToJson:
    """Gives JSON of the values that fastavro reads, with null for NaN and infinity.

    It gives None for a datum that is damaged, or holds bytes, a type within itself, or a decimal beyond 64 bits.
    """

    def __init__(self, schema: Any, named: dict[str, Any], takes_decimals: bool = True) -> None:
        """`schema` is parsed, with the types in `named`. A decimal keeps its value, but not its trailing zeros."""
        self._named, self._takes_decimals = named, takes_decimals
        self._instructions: list[list[int]] = []
        self._literals = bytearray()
        self._add_type(schema, ())
        self._add(avro.WRITE)
        self._program = avro.Program(np.array(self._instructions, np.int64), text_of(bytes(self._literals)))

    def __call__(self, values: Sequence[bytes], skip: int = 0) -> list[bytes | None]:
        """Each datum comes after `skip` bytes."""
        data, sizes = joined(values)
        room = _BYTES_PER_BYTE * len(data) + len(values) * len(self._literals)
        out = np.empty(min(room, _MAX_ROOM) + (len(values) + 2) * (HEADER_BYTES + MAX_NUMBER_BYTES), np.uint8)
        left = np.zeros(len(self._instructions), np.int64)
        texts = _split(out.data[: avro.write_json(self._program, text_of(data), sizes, skip, left, out)])
        if b"".join(filter(None, texts)).isascii():
            return texts
        return [text if text and _is_utf_8(text) else None for text in texts]

    def _add(self, operation: int, argument: int = 0) -> list[int]:
        """The instruction takes the literals that were added since the last one."""
        start = self._instructions[-1][avro.LITERAL_STOP] if self._instructions else 0
        self._instructions.append([operation, argument, start, len(self._literals)])
        return self._instructions[-1]

    def _add_type(self, kind: Any, within: tuple[str, ...]) -> None:
        """`within` has a name for each level around it."""
        is_full = len(self._instructions) > _MAX_INSTRUCTIONS or len(self._literals) > _MAX_LITERAL_BYTES
        match kind:
            case _ if is_full or len(within) > MAX_DEPTH or kind in within:
                self._add(avro.GIVE_UP)
            case str():
                self._add_type(self._named.get(kind) or {"type": kind}, within)
            case list():
                self._add_branches(kind, within)
            case {"type": "null"}:
                self._literals += b"null"
            case {"type": "boolean"}:
                self._add(avro.BOOLEAN)
            case {"type": "enum"}:
                self._add_branches([json.dumps(symbol).encode() for symbol in kind["symbols"]], within)
            case bytes():
                self._literals += kind
            case {"type": "record" | "error"}:
                self._literals += b"{"
                for at, field in enumerate(kind["fields"]):
                    self._literals += b"," * (at > 0) + json.dumps(field["name"]).encode() + b":"
                    self._add_type(field["type"], (*within, kind["name"]))
                self._literals += b"}"
            case {"type": "array" | "map"}:
                self._add_items(kind, (*within, ""))
            case {"type": "bytes" | "fixed"} if self._can_take_decimal(kind):
                self._add(avro.UNSCALED, kind["size"] if kind["type"] == "fixed" else 0)
                self._literals += b"e%d" % -kind["scale"] if kind.get("scale") else b""
            case {"type": str(name)} if name in _PRIMITIVES:
                self._add(_PRIMITIVES[name])
            case _:
                self._add(avro.GIVE_UP)

    def _can_take_decimal(self, kind: dict[str, Any]) -> bool:
        size, scale = kind.get("size", 1), kind.get("scale", 0)
        is_usual = type(size) is type(scale) is int and 0 < size < 1000 and abs(scale) < 1000
        return self._takes_decimals and kind.get("logicalType") == DECIMAL and is_usual

    def _add_branches(self, branches: list[Any], within: tuple[str, ...]) -> None:
        self._add(avro.BRANCH, len(branches))
        entries, exits = [self._add(avro.JUMP) for _ in branches], []
        for entry, branch in zip(entries, branches, strict=True):
            entry[avro.ARGUMENT] = len(self._instructions)
            self._add_type(branch, within)
            exits.append(self._add(avro.JUMP))
        for leaving in exits:
            leaving[avro.ARGUMENT] = len(self._instructions)

    def _add_items(self, kind: dict[str, Any], within: tuple[str, ...]) -> None:
        is_map = kind["type"] == "map"
        self._literals += b"{" if is_map else b"["
        self._add(avro.WRITE)
        start, item = len(self._instructions), self._add(avro.ITEM)
        if is_map:
            self._add(avro.STRING)
            self._literals += b":"
        self._add_type(kind["values" if is_map else "items"], within)
        self._add(avro.JUMP, start)
        item[avro.ARGUMENT] = len(self._instructions)
        self._literals += b"}" if is_map else b"]"


def _is_utf_8(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return True
