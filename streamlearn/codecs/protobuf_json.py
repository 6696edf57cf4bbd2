"""The instructions that write a Protobuf type's messages as JSON, for the `registry` extra."""

import json
from operator import attrgetter
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field

from streamlearn.codecs import protobuf_kernel as proto
from streamlearn.codecs.null_labels import WRAPPERS
from streamlearn.codecs.program import ProgramToJson
from streamlearn.codecs.program_kernel import GIVE_UP, JUMP, WRITE

# The messages that aren't read as objects of their fields, besides the wrappers.
JSON_VALUES = "google/protobuf/struct.proto"
TIMES = ("google.protobuf.Timestamp", "google.protobuf.Duration")
DECIMAL = "confluent.type.Decimal"
TEXT_DECIMAL = "google.type.Decimal"

# By a field's type: its wire type, and the operation that writes it.
_TYPES = {
    Field.TYPE_DOUBLE: (proto.FIXED_64, proto.DOUBLE),
    Field.TYPE_FLOAT: (proto.FIXED_32, proto.FLOAT),
    Field.TYPE_INT32: (proto.VARINT, proto.INT32),
    Field.TYPE_INT64: (proto.VARINT, proto.INT64),
    Field.TYPE_UINT32: (proto.VARINT, proto.UINT32),
    Field.TYPE_UINT64: (proto.VARINT, proto.UINT64),
    Field.TYPE_SINT32: (proto.VARINT, proto.SINT32),
    Field.TYPE_SINT64: (proto.VARINT, proto.SINT64),
    Field.TYPE_FIXED32: (proto.FIXED_32, proto.UINT32),
    Field.TYPE_FIXED64: (proto.FIXED_64, proto.UINT64),
    Field.TYPE_SFIXED32: (proto.FIXED_32, proto.INT32),
    Field.TYPE_SFIXED64: (proto.FIXED_64, proto.INT64),
    Field.TYPE_BOOL: (proto.VARINT, proto.BOOLEAN),
    Field.TYPE_STRING: (proto.SIZED, proto.STRING),
    Field.TYPE_BYTES: (proto.SIZED, proto.BYTES),
    Field.TYPE_ENUM: (proto.VARINT, proto.ENUM),
    Field.TYPE_MESSAGE: (proto.SIZED, proto.MESSAGE),
    Field.TYPE_GROUP: (proto.SIZED, GIVE_UP),
}


class ProtobufToJson(ProgramToJson):
    """Gives JSON of the values that `protobuf.py` reads, in the same order.

    It gives None for a message that is damaged, sets a field or a oneof twice, or has a repeated field in several
    places. So it does for one that holds NaN, infinity, an enum's unknown value, bytes, a map's entry, a Struct, a
    decimal, a group, a type with extensions, or a type within itself.
    """

    def __init__(self, kind: Any) -> None:
        """`kind` is the messages' descriptor."""
        super().__init__(proto.write_json)
        self._add_message(kind, ())
        self._add(WRITE)

    def _add_message(self, kind: Any, within: tuple[str, ...]) -> None:
        is_unusual = kind.file.name == JSON_VALUES or kind.full_name in (DECIMAL, TEXT_DECIMAL) or kind.extension_ranges
        if is_unusual or is_map_entry(kind) or self._is_beyond_limits(kind.full_name, within):
            self._add(GIVE_UP)
            return
        entries, within = self._add_entries(kind), (*within, kind.full_name)
        # A schema's references may have any types under Google's names.
        types = {field.name: field.type for field in kind.fields} if all(map(_is_plain, kind.fields)) else {}
        if kind.file.name != WRAPPERS and kind.full_name not in TIMES:
            self._literals += b"{"
            for field in kind.fields:
                self._add_field(field, entries[field.name], within)
            self._add(proto.TRIM)
            self._literals += b"}"
        elif kind.file.name == WRAPPERS and types.keys() == {"value"}:
            self._add_take_or_zero(entries["value"])
            self._add_value(kind.fields[0], within)
        elif kind.file.name != WRAPPERS and types == {"seconds": Field.TYPE_INT64, "nanos": Field.TYPE_INT32}:
            for name, operation in ("seconds", proto.SECONDS), ("nanos", proto.NANOS):
                self._add_take_or_zero(entries[name])
                self._add(operation)
        else:
            self._add(GIVE_UP)

    def _add_entries(self, kind: Any) -> dict[str, int]:
        """Returns each field's entry, by its name."""
        self._add(proto.MESSAGE, len(kind.fields))
        fields = sorted(kind.fields, key=attrgetter("number"))
        entries = {field.name: at for at, field in enumerate(fields, len(self._instructions))}
        for field in fields:
            marked = field.containing_oneof.fields[0] if field.containing_oneof else field
            self._add(
                _TYPES[field.type][0], proto.REPEATED if field.is_repeated else entries[marked.name], field.number
            )
        return entries

    def _add_field(self, field: Any, entry: int, within: tuple[str, ...]) -> None:
        """A comma follows each field and each item."""
        name = json.dumps(field.name).encode() + b":"
        if field.is_repeated:
            is_map = is_map_entry(field.message_type)
            self._literals += name + (b"{" if is_map else b"[")
            self._add(WRITE)
            start, take = len(self._instructions), self._add(proto.TAKE, key=entry)
            self._add_value(field, (*within, ""))
            self._literals += b","
            self._add(JUMP, start)
            self._land(take)
            self._add(proto.TRIM)
            self._literals += b"}," if is_map else b"],"
        elif field.has_presence:
            take = self._add(proto.TAKE, key=entry)
            self._literals += name
            self._add_value(field, within)
            self._literals += b","
            self._add(WRITE)
            self._land(take)
        else:
            self._literals += name
            self._add_take_or_zero(entry)
            self._add_value(field, within)
            self._literals += b","

    def _add_take_or_zero(self, entry: int) -> None:
        self._land(self._add(proto.TAKE, key=entry))

    def _add_value(self, field: Any, within: tuple[str, ...]) -> None:
        operation = _TYPES[field.type][1]
        if operation == proto.MESSAGE:
            self._add_message(field.message_type, within)
        elif operation == proto.ENUM:
            self._add_enum(field.enum_type, within)
        else:
            self._add(operation)

    def _add_enum(self, kind: Any, within: tuple[str, ...]) -> None:
        if self._is_beyond_limits(kind.full_name, within):
            self._add(GIVE_UP)
            return
        numbers, exits = sorted({value.number for value in kind.values}), []
        self._add(proto.ENUM, len(numbers))
        for number in numbers:
            self._literals += json.dumps(kind.values_by_number[number].name).encode()
            exits.append(self._add(JUMP, key=number))
        self._land(*exits)


def is_map_entry(kind: Any) -> bool:
    """`kind` is a message's descriptor, or None."""
    return bool(kind and kind.GetOptions().map_entry)


def _is_plain(field: Any) -> bool:
    return not (field.is_repeated or field.has_presence or field.enum_type)
