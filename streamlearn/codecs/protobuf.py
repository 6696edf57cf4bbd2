"""Protobuf messages read by a registry's descriptors, without generated classes, for the `registry` extra."""

import base64
from collections.abc import Callable
from typing import Any

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from streamlearn.codecs.record import read_decimal

_WRAPPERS = "google/protobuf/wrappers.proto"
_JSON_VALUES = "google/protobuf/struct.proto"
_TIMES = ("google.protobuf.Timestamp", "google.protobuf.Duration")
_DECIMAL = "confluent.type.Decimal"
_MAX_NESTED_TYPES = 32


def protobuf_decoder(schema: str, references: dict[str, str]) -> Callable[[bytes], Any]:
    """A function that reads the indexes of a message's type, and then the message.

    Schemas are file descriptors in Base64. `references` are by file name, each after those that it imports.
    """
    pool = descriptor_pool.DescriptorPool()
    for name, text in [*references.items(), ("streamlearn-record.proto", schema)]:
        file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text))
        file.name = name
        _add(pool, file)
    top_types = [pool.FindFileByName(file.name).message_types_by_name[kind.name] for kind in file.message_type]

    def decode(payload: bytes) -> Any:
        indexes, start = _indexes(payload)
        kind = top_types[indexes[0]]
        for index in indexes[1:]:
            kind = kind.nested_types[index]
        # This makes words of bytes, in Base64.
        return msgspec.to_builtins(_plain(message_factory.GetMessageClass(kind).FromString(payload[start:])))

    return decode


def _add(pool: Any, file: Any) -> None:
    """A registry doesn't list the well-known files among the references, so they come from this process."""
    for name in file.dependency:
        if not _holds(pool, name):
            known = descriptor_pool.Default().FindFileByName(name)
            _add(pool, descriptor_pb2.FileDescriptorProto.FromString(known.serialized_pb))
    if not _holds(pool, file.name):
        pool.Add(file)


def _holds(pool: Any, name: str) -> bool:
    try:
        pool.FindFileByName(name)
    except KeyError:
        return False
    return True


def _indexes(payload: bytes) -> tuple[list[int], int]:
    """A count and that many indexes. A count of zero stands for the first type."""
    count, at = _number(payload, 0)
    if count > _MAX_NESTED_TYPES:
        raise ValueError("the message's type is nested too deeply")
    indexes = []
    for _ in range(count):
        index, at = _number(payload, at)
        indexes.append(index)
    return indexes or [0], at


def _number(payload: bytes, start: int) -> tuple[int, int]:
    """A zigzag varint that isn't negative, and where it ends."""
    value = 0
    for place, byte in enumerate(payload[start : start + 5]):
        value |= (byte & 0x7F) << (7 * place)
        if byte < 0x80 and not value & 1:
            return value >> 1, start + place + 1
    raise ValueError("the message's type indexes are damaged")


def _plain(message: Any) -> Any:
    """Unlike Protobuf's own JSON, this keeps zeros, 64-bit integers and times as numbers."""
    kind = message.DESCRIPTOR
    if kind.file.name == _WRAPPERS:
        return message.value
    if kind.file.name == _JSON_VALUES:
        return json_format.MessageToDict(message)
    if kind.full_name in _TIMES:
        return message.seconds + message.nanos / 1e9
    if kind.full_name == _DECIMAL:
        return float(read_decimal(message.value, message.scale))
    present = (field for field in kind.fields if not field.has_presence or message.HasField(field.name))
    return {field.name: _field(field, getattr(message, field.name)) for field in present}


def _field(field: Any, value: Any) -> Any:
    if not field.is_repeated:
        return _single(field, value)
    if field.message_type and field.message_type.GetOptions().map_entry:
        values = field.message_type.fields_by_name["value"]
        return {str(key): _single(values, item) for key, item in value.items()}
    return [_single(field, item) for item in value]


def _single(field: Any, value: Any) -> Any:
    if field.message_type:
        return _plain(value)
    if field.enum_type:
        known = field.enum_type.values_by_number.get(value)
        return known.name if known else f"unknown_{value}"
    return value
