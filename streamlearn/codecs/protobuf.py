"""Protobuf messages read by a registry's descriptors, without generated classes, for the `registry` extra."""

import base64
import contextlib
import importlib
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from streamlearn.codecs.null_labels import WRAPPERS, null_label_fault
from streamlearn.codecs.paths import value_at
from streamlearn.codecs.record import RefusedLabel, read_decimal
from streamlearn.config.settings import WHOLE_RECORD, EnvelopeName

_GOOGLES_FILES = re.compile(r"(google/(?:protobuf|type)/\w+)\.proto")
_JSON_VALUES = "google/protobuf/struct.proto"
_TIMES = ("google.protobuf.Timestamp", "google.protobuf.Duration")
_DECIMAL = "confluent.type.Decimal"
_DECIMAL_FILE = "confluent/type/decimal.proto"
_TEXT_DECIMAL = "google.type.Decimal"
_MAX_NESTED_TYPES = 32


def protobuf_decoder(
    schema: str,
    references: dict[str, str],
    envelope: EnvelopeName = "none",
    label: str = "label",
    is_labels: bool = False,
) -> Callable[[bytes], Any]:
    """A function that reads the indexes of a message's type, and then the message.

    Schemas are file descriptors in Base64. `references` are by file name, each after those that it imports. The
    rest describes the topic, and decides whether a type that can't leave out its label gives a RefusedLabel.
    """
    pool, added = descriptor_pool.DescriptorPool(), set[str]()
    for name, text in [*references.items(), ("streamlearn-record.proto", schema)]:
        file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text))
        file.name = name
        _add(pool, file, added)
    top_types = [pool.FindFileByName(file.name).message_types_by_name[kind.name] for kind in file.message_type]

    parent, _, label_key = label.rpartition(".")

    @cache
    def class_and_fault(*indexes: int) -> tuple[Any, str | None]:
        kind = top_types[indexes[0]]
        for index in indexes[1:]:
            kind = kind.nested_types[index]
        return message_factory.GetMessageClass(kind), null_label_fault(kind, envelope, label, is_labels)

    def decode(payload: bytes) -> Any:
        indexes, start = _indexes(payload)
        message_class, fault = class_and_fault(*indexes)
        # This makes words of bytes, in Base64.
        value = msgspec.to_builtins(_plain(message_class.FromString(payload[start:])))
        if fault and isinstance(holder := value_at(value, parent or WHOLE_RECORD), dict):
            holder[label_key] = RefusedLabel(fault)
        return value

    return decode


def _add(pool: Any, file: Any, added: set[str]) -> None:
    for name in file.dependency:
        if name not in added:
            _add(pool, _built_in(name), added)
    if file.name not in added:
        pool.Add(file)
        added.add(file.name)


def _built_in(name: str) -> Any:
    """A file that a registry doesn't list among the references. Raises ValueError.

    Importing a file's module puts it into the default pool. Confluent's are there once its serialiser is imported.
    """
    if found := _GOOGLES_FILES.fullmatch(name):
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(f"{found[1].replace('/', '.')}_pb2")
    pool = descriptor_pool.Default()
    try:
        # Version 2.13 of Confluent's client has the decimal in a file of another name than the registry does.
        known = pool.FindFileContainingSymbol(_DECIMAL) if name == _DECIMAL_FILE else pool.FindFileByName(name)
    except KeyError:
        raise ValueError(f"it imports {name}, which is neither built in nor among its references") from None
    file = descriptor_pb2.FileDescriptorProto.FromString(known.serialized_pb)
    file.name = name
    return file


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
    if kind.file.name == WRAPPERS:
        return message.value
    if kind.file.name == _JSON_VALUES:
        return json_format.MessageToDict(message)
    if kind.full_name in _TIMES:
        return message.seconds + message.nanos / 1e9
    if kind.full_name == _DECIMAL:
        return float(read_decimal(message.value, message.scale))
    if kind.full_name == _TEXT_DECIMAL:
        return float(message.value or 0)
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
