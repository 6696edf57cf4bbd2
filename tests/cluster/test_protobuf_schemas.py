"""Protobuf schemas with built-in imports, and as Confluent's converter for Kafka Connect shapes them."""

import base64
import subprocess
import sys
from unittest import mock

import pytest
from confluent_kafka.schema_registry import Schema
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, wrappers_pb2

from streamlearn.codecs.protobuf import protobuf_decoder
from streamlearn.codecs.record import RefusedLabel
from streamlearn.records import EVENTS, LABELS
from tests.support.foreign import client_of, config_with, decode, rows_of
from tests.support.registry import LoopbackRegistry

# What the registry's ProtobufSchema.java lists as known, and so takes without a reference.
BUILT_IN = {
    "confluent": "meta type/decimal",
    "google/type": "calendar_period color date datetime dayofweek decimal expr fraction interval latlng money month "
    "phone_number postal_address quaternion timeofday",
    "google/protobuf": "any api descriptor duration empty field_mask source_context struct timestamp type wrappers",
}
PLAIN = "type: TYPE_INT32"
OPTIONAL = "type: TYPE_INT32 proto3_optional: true oneof_index: 0"
WRAPPED = 'type_name: ".google.protobuf.Int32Value"'


@pytest.fixture(scope="module")
def registry():
    with LoopbackRegistry() as running:
        yield running


def file_of(text):
    return text_format.Parse(f'name: "default" syntax: "proto3" {text}', descriptor_pb2.FileDescriptorProto())


def serialized(file):
    return base64.b64encode(file.SerializeToString()).decode()


def frame_of(registry, file):
    schema_id = client_of(registry).register_schema("any", Schema(serialized(file), "PROTOBUF"))
    return b"\0" + schema_id.to_bytes(4) + b"\0"


def decoded(registry, values, source=EVENTS, **layout):
    records = {"events": {"format": "protobuf", **layout}}
    config = config_with(records=records, topics={"labels": "labels"}, schema_registry={"url": registry.url})
    return decode(config, values, source)


def test_every_built_in_file_can_be_imported_in_a_process_that_has_loaded_only_the_worker():
    names = [f"{folder}/{name}.proto" for folder, listed in BUILT_IN.items() for name in listed.split()]
    schema = serialized(file_of(f'dependency: {names} message_type {{ name: "Row" }}'))
    code = "from streamlearn.kafka.registry_client import protobuf_decoder as d\n"
    code += f"print(d({schema!r}, {{}}).read(bytes(1)))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.stdout == "{}\n", done.stderr


def test_both_built_in_decimals_are_numbers(registry):
    file = file_of("""dependency: ["google/type/decimal.proto", "confluent/type/decimal.proto"]
        message_type { name: "Row" field { name: "label" number: 1 type_name: ".google.type.Decimal" }
                                   field { name: "total" number: 2 type_name: ".confluent.type.Decimal" } }""")
    value = frame_of(registry, file) + b"\x0a\x06\x0a\x042.50" + b"\x12\x05\x0a\x01\x7d\x18\x01"
    assert rows_of(decoded(registry, [value], features=".")) == [(None, {"total": 12.5}, 2.5, 0)]


@pytest.mark.parametrize("name", ["shop/place.proto", "google/type/nothing.proto"])
def test_an_import_that_is_neither_built_in_nor_referred_to_is_named(registry, name, monkeypatch):
    monkeypatch.setattr("streamlearn.kafka.registry._CONFIRM_AFTER_S", 0)
    value = frame_of(registry, file_of(f'dependency: "{name}" message_type {{ name: "Row" }}'))
    (letter,) = decoded(registry, [value]).dead_letters
    assert letter.reason == "unknown_schema"
    assert f"it imports {name}, which is neither built in nor among its references" in letter.detail


def message_text(name, fields, nested=""):
    listed = [f'field {{ name: "{key}" number: {at} {kind} }}' for at, (key, kind) in enumerate(fields.items(), 1)]
    return f'name: "{name}" {" ".join(listed)} {nested}' + ' oneof_decl { name: "_o" }' * (OPTIONAL in fields.values())


def writer_of(registry, message):
    file = file_of(f'package: "bank" dependency: "google/protobuf/wrappers.proto" message_type {{ {message} }}')
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(wrappers_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(file)
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(f"bank.{file.message_type[0].name}"))
    frame = frame_of(registry, file)
    return lambda **fields: frame + kind(**fields).SerializeToString()


def changes(registry, label, nullable, labels):
    """`nullable` is how the converter writes a field that may be null, as the envelope's `ts_ms` always may."""
    row = message_text("Value", {"id": PLAIN, "x": PLAIN} | ({"label": label} if label else {}))
    fields = {"after": 'type_name: ".bank.Envelope.Value"', "op": "type: TYPE_STRING", "ts_ms": nullable}
    write = writer_of(registry, message_text("Envelope", fields, f"nested_type {{ {row} }}"))
    return [write(op="c", after={"id": 1, "x": 2} | ({} if each is None else {"label": each})) for each in labels]


@pytest.mark.parametrize("source", [EVENTS, LABELS])
@pytest.mark.parametrize("kind", [PLAIN, "type: TYPE_BOOL", "type: TYPE_DOUBLE"])
def test_change_events_whose_schema_cannot_tell_null_from_zero_are_refused(registry, source, kind):
    values = changes(registry, kind, PLAIN, [None, 0, 1])
    found = decoded(registry, values, source, envelope="debezium")
    assert [(letter.original.value, letter.reason) for letter in found.dead_letters] == [
        (value, "invalid_label") for value in values
    ]
    for words in ("'after.label'", "optional.for.nullables", "wrapper.for.nullables"):
        assert words in found.dead_letters[0].detail


@pytest.mark.parametrize(
    ("label", "nullable", "written", "read"),
    [
        (OPTIONAL, OPTIONAL, [None, 0, 1], [None, 0, 1]),
        (WRAPPED, WRAPPED, [None, {"value": 0}], [None, 0]),
        (PLAIN, OPTIONAL, [0, 1], [0, 1]),
        (PLAIN, WRAPPED, [0, 1], [0, 1]),
    ],
    ids=["optional", "wrapper", "not-null-with-optional", "not-null-with-wrapper"],
)
def test_either_setting_of_the_converter_keeps_null_and_zero_apart(registry, caplog, label, nullable, written, read):
    found = decoded(registry, changes(registry, label, nullable, written), envelope="debezium")
    assert [row[2] for row in rows_of(found)] == read
    assert not caplog.records


def test_change_events_without_a_label_column_are_read_with_one_warning_about_their_features(registry, caplog):
    found = decoded(registry, changes(registry, None, PLAIN, [None, None]), envelope="debezium")
    assert rows_of(found) == [(1, {"x": 2}, None, 0)] * 2
    assert ["optional.for.nullables" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("name", ["Value", "ConnectDefault1"])
def test_a_flattened_row_that_cannot_tell_null_from_zero_is_refused(registry, name):
    value = writer_of(registry, message_text(name, {"x": PLAIN, "label": PLAIN}))(x=2)
    (letter,) = decoded(registry, [value], envelope="connect", features=".").dead_letters
    assert "optional.for.nullables" in letter.detail


@pytest.mark.parametrize(("name", "envelope"), [("Order", "none"), ("Order", "connect"), ("Value", "none")])
def test_a_plain_label_is_refused_on_an_events_topic_and_read_on_a_labels_topic(registry, caplog, name, envelope):
    write = writer_of(registry, message_text(name, {"id": PLAIN, "x": PLAIN, "label": PLAIN}))
    values = [write(id=1, x=2), write(id=2, x=2, label=1)]
    letters = decoded(registry, values, envelope=envelope, features=".").dead_letters
    assert [(letter.reason, "declare it `optional`" in letter.detail) for letter in letters] == [
        ("invalid_label", True)
    ] * 2
    found = decoded(registry, values, LABELS, envelope=envelope, features=".")
    assert [row[2] for row in rows_of(found)] == [0, 1]
    assert not caplog.records


@pytest.mark.parametrize("kind", [PLAIN, "type: TYPE_BOOL", 'type_name: ".Order.Verdict"'])
def test_a_refused_label_takes_only_its_own_place(kind):
    verdict = 'enum_type { name: "Verdict" value { name: "OK" number: 0 } }'
    outcome = f"nested_type {{ {message_text('Outcome', {'fraud': kind})} }}"
    order = message_text("Order", {"x": PLAIN, "outcome": 'type_name: ".Order.Outcome"'}, outcome + verdict)
    decode = protobuf_decoder(serialized(file_of(f"message_type {{ {order} }}")), {}, label="outcome.fraud").read
    assert decode(b"\0\x08\x02") == {"x": 2}
    assert decode(b"\0\x08\x02\x12\x00") == {"x": 2, "outcome": {"fraud": RefusedLabel(mock.ANY)}}
