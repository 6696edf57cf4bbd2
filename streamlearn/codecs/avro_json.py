"""The instructions that write an Avro schema's data as JSON."""

import json
from typing import Any

from streamlearn.codecs import avro_kernel as avro
from streamlearn.codecs.program import ProgramToJson
from streamlearn.codecs.program_kernel import GIVE_UP, JUMP, WRITE

# What `avro.py` renames the logical type to.
DECIMAL = "streamlearn-decimal"

_PRIMITIVES = {"int": avro.LONG, "long": avro.LONG, "double": avro.DOUBLE, "float": avro.FLOAT, "string": avro.STRING}


class AvroToJson(ProgramToJson):
    """Gives JSON of the values that fastavro reads, with null for NaN and infinity.

    It gives None for a datum that is damaged, or holds bytes, a type within itself, or a decimal beyond 64 bits.
    """

    def __init__(self, schema: Any, named: dict[str, Any], takes_decimals: bool = True) -> None:
        """`schema` is parsed, with the types in `named`. A decimal keeps its value, but not its trailing zeros."""
        super().__init__(avro.write_json)
        self._named, self._takes_decimals = named, takes_decimals
        self._add_type(schema, ())
        self._add(WRITE)

    def _add_type(self, kind: Any, within: tuple[str, ...]) -> None:
        """`within` has a name for each level around it."""
        match kind:
            case _ if self._is_beyond_limits(kind, within):
                self._add(GIVE_UP)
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
                self._add(GIVE_UP)

    def _can_take_decimal(self, kind: dict[str, Any]) -> bool:
        size, scale = kind.get("size", 1), kind.get("scale", 0)
        is_usual = type(size) is type(scale) is int and 0 < size < 1000 and abs(scale) < 1000
        return self._takes_decimals and kind.get("logicalType") == DECIMAL and is_usual

    def _add_branches(self, branches: list[Any], within: tuple[str, ...]) -> None:
        self._add(avro.BRANCH, len(branches))
        entries, exits = [self._add(JUMP) for _ in branches], []
        for entry, branch in zip(entries, branches, strict=True):
            self._land(entry)
            self._add_type(branch, within)
            exits.append(self._add(JUMP))
        self._land(*exits)

    def _add_items(self, kind: dict[str, Any], within: tuple[str, ...]) -> None:
        is_map = kind["type"] == "map"
        self._literals += b"{" if is_map else b"["
        self._add(WRITE)
        start, item = len(self._instructions), self._add(avro.ITEM)
        if is_map:
            self._add(avro.STRING)
            self._literals += b":"
        self._add_type(kind["values" if is_map else "items"], within)
        self._add(JUMP, start)
        self._land(item)
        self._literals += b"}" if is_map else b"]"
