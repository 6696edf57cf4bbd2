"""Protobuf messages read by a registry's descriptors, without generated classes, for the `registry` extra."""

import base64
import contextlib
import importlib
import re
from collections.abc import Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from streamlearn.codecs.null_labels import WRAPPERS, null_label_fault
from streamlearn.codecs.paths import value_at
from streamlearn.codecs.program import in_groups
from streamlearn.codecs.protobuf_json import DECIMAL, JSON_VALUES, TEXT_DECIMAL, TIMES, ProtobufToJson, is_map_entry
from streamlearn.codecs.record import RefusedLabel, SchemaDecoder, read_decimal
from streamlearn.config.settings import WHOLE_RECORD, EnvelopeName

_GOOGLES_FILES = re.compile(r"(google/(?:protobuf|type)/\w+)\.proto")
_DECIMAL_FILE = "confluent/type/decimal.proto"
_MAX_NESTED_TYPES = 32


def protobuf_decoder(
    schema: str,
    references: dict[str, str],
    envelope: EnvelopeName = "none",
    label: str = "label",
    is_labels: bool = False,
) -> SchemaDecoder:
    """Reads the indexes of a message's type, and then the message.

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

    @cache
    def converter(*indexes: int) -> ProtobufToJson | None:
        """JSON can't hold a RefusedLabel."""
        message_class, fault = class_and_fault(*indexes)
        return None if fault else ProtobufToJson(message_class.DESCRIPTOR)

    def to_json(values: Sequence[bytes], skip: int) -> list[bytes | None]:
        def of_one_type(head: bytes, group: Sequence[bytes]) -> list[bytes | None]:
            try:
                convert = converter(*_indexes(head)[0])
            except Exception:  # The type is missing or unusable, which `decode` reports for each record.
                convert = None
            return convert(group, skip + len(head)) if convert else [None] * len(group)

        head = _head(values[0], skip) if values else None
        if head and set(map(itemgetter(slice(skip, skip + len(head))), values)) == {head}:
            return of_one_type(head, values)
        return in_groups(values, (_head(value, skip) for value in values), of_one_type)

    return SchemaDecoder(decode, to_json)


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
        known = pool.FindFileContainingSymbol(DECIMAL) if name == _DECIMAL_FILE else pool.FindFileByName(name)
    except KeyError:
        raise ValueError(f"it imports {name}, which is neither built in nor among its references") from None
    file = descriptor_pb2.FileDescriptorProto.FromString(known.serialized_pb)
    file.name = name
    return file


def _head(value: bytes, start: int) -> bytes | None:
    """The bytes of the type's indexes, or None if they are damaged."""
    try:
        return value[start : _indexes(value, start)[1]]
    except ValueError:
        return None


def _indexes(payload: bytes, start: int = 0) -> tuple[list[int], int]:
    """A count and that many indexes. A count of zero stands for the first type."""
    count, at = _number(payload, start)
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
    if kind.file.name == JSON_VALUES:
        return json_format.MessageToDict(message)
    if kind.full_name in TIMES:
        return message.seconds + message.nanos / 1e9
    if kind.full_name == DECIMAL:
        return float(read_decimal(message.value, message.scale))
    if kind.full_name == TEXT_DECIMAL:
        return float(message.value or 0)
    present = (field for field in kind.fields if not field.has_presence or message.HasField(field.name))
    return {field.name: _field(field, getattr(message, field.name)) for field in present}


def _field(field: Any, value: Any) -> Any:
    if not field.is_repeated:
        return _single(field, value)
    if is_map_entry(field.message_type):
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
