"""Avro, Protobuf and JSON Schema, from Confluent's own serialisers and a registry on loopback."""

import io
import json
import sys
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamlearn.codecs.avro import PREDICTION_SCHEMA
from streamlearn.errors import BrokerError, ConfigError
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.shard.shard import Shard
from streamlearn.worker.pipeline import Pipeline
from tests.support.events import messages_of
from tests.support.foreign import (
    BY_TOPIC,
    POINT,
    ROW,
    avro_record,
    avro_writer,
    client_of,
    config_with,
    decode,
    json_schema_value,
    proto_class,
    proto_writer,
    rows_of,
    writer,
)
from tests.support.registry import LoopbackRegistry
from tests.support.servers import wait_until

READ = ("a", {"x": 1.5, "y": 2.0}, 1, 0)


@pytest.fixture(scope="module")
def registry():
    with LoopbackRegistry() as running:
        yield running


def config_for(registry, format_name="avro", **more):
    records = {"events": {"format": format_name, "features": "."}, **more.pop("records", {})}
    return config_with(records=records, schema_registry={"url": registry.url}, **more)


def test_an_avro_schema_that_gains_and_loses_an_optional_field_just_works(registry):
    wider = avro_writer(registry, POINT | {"z": ["null", "string"]})
    narrow = avro_writer(registry)
    decoded = decode(
        config_for(registry), [narrow(ROW), wider(ROW | {"z": "new"}), wider(ROW | {"z": None}), narrow(ROW)]
    )
    assert rows_of(decoded) == [READ, ("a", {"x": 1.5, "y": 2.0, "z": "new"}, 1, 0), READ, READ]


def test_avro_decimals_times_enums_and_referenced_records_become_usable_values(registry):
    client = client_of(registry)
    client.register_schema("place", Schema(json.dumps(avro_record("Place", {"country": "string"})), "AVRO"))
    fields = {
        "total": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        "time": {"type": "long", "logicalType": "timestamp-micros"},
        "kind": {"type": "enum", "name": "Kind", "symbols": ["WEB", "SHOP"]},
        "place": ["null", "Place"],
        "ratio": "double",
    }
    schema = Schema(json.dumps(avro_record("Order", fields)), "AVRO", [SchemaReference("Place", "place", 1)])
    order = {"total": Decimal("-12.50"), "time": datetime(2024, 1, 1, tzinfo=UTC), "kind": "SHOP"}
    value = writer(AvroSerializer(client, schema, conf=BY_TOPIC))(order | {"place": {"country": "DE"}, "ratio": 1e999})
    features = {"total": -12.5, "kind": "SHOP", "place.country": "DE"}
    assert rows_of(decode(config_for(registry), [value])) == [(None, features, None, 1_704_067_200_000)]


def test_protobuf_keeps_zeros_and_tells_an_absent_optional_label_from_label_zero(registry):
    order, ping = proto_class("shop.Outer.Order"), proto_class("shop.Ping")
    full = order(
        id=2**60, total=1.5, label=0, kind=1, place={"country": "DE"}, tip={"value": 0}, sizes=[4], tags={7: "x"}
    )
    full.time.FromMilliseconds(1_704_067_200_123)
    values = [*map(proto_writer(registry, order), [full, order(id=2)]), proto_writer(registry, ping)(ping(count=3))]
    features = {"total": 1.5, "kind": "SHOP", "place.country": "DE", "tip": 0, "sizes.0": 4, "tags.7": "x"}
    assert rows_of(decode(config_for(registry, "protobuf"), values)) == [
        (2**60, features, 0, 1_704_067_200_123),
        (2, {"total": 0, "kind": "WEB"}, None, 0),
        (None, {"count": 3}, None, 0),
    ]


def test_json_schema_records_are_read(registry):
    assert rows_of(decode(config_for(registry, "json_schema"), [json_schema_value(registry)])) == [READ]


def test_a_schema_named_in_a_header_is_used_and_goes_with_a_dead_letter(registry):
    conf = BY_TOPIC | {"schema.id.serializer": header_schema_id_serializer}
    context = SerializationContext("t", MessageField.VALUE, [])
    value = AvroSerializer(client_of(registry), json.dumps(avro_record("Row", POINT)), conf=conf)(ROW, context)
    decoded = decode(config_for(registry), [value, value[:4]], headers=[context.headers] * 2)
    assert rows_of(decoded) == [READ]
    assert [list(letter.headers) for letter in decoded.dead_letters] == [context.headers]


def test_records_that_no_schema_can_read_are_dead_letters_with_their_own_bytes(registry):
    good = avro_writer(registry)(ROW)
    cases = {
        b"\0\0\0\x27\x0f" + good[5:]: ("unknown_schema", "the registry has no schema 9999"),
        b"\0\xff\xff\xff\xff" + good[5:]: ("unknown_schema", "4294967295 can't be the id of a schema"),
        json_schema_value(registry): ("unknown_schema", "is of type 'JSON', and the topic's format is avro"),
        good[:-3]: ("invalid_record", "the record doesn't fit schema"),
        good + b"\0": ("invalid_record", "bytes are left over"),
        json.dumps(ROW).encode(): ("wrong_format", "the topic's format is avro, and the record looks like plain JSON"),
        b"": ("wrong_format", "has no schema id"),
    }
    decoded = decode(config_for(registry), [good, *cases, None, good])
    assert (rows_of(decoded), decoded.tombstones) == ([READ, READ], 1)
    for letter, (value, (reason, detail)) in zip(decoded.dead_letters, cases.items(), strict=True):
        assert (letter.original.value, letter.reason) == (value, reason)
        assert detail in letter.detail


@pytest.mark.parametrize("records", [{}, {"events": {"features": "."}}])
def test_registry_bytes_on_a_json_configuration_get_a_reason_that_says_so(registry, records):
    avro, framed = decode(
        config_with(records=records), [avro_writer(registry)(ROW), json_schema_value(registry)]
    ).dead_letters
    assert avro.reason == framed.reason == "wrong_format"
    assert "looks like Avro or Protobuf from a Schema Registry serialiser" in avro.detail
    assert "looks like JSON Schema" in framed.detail


@pytest.mark.parametrize(
    ("fields", "payload", "detail"),
    [
        ({"next": ["null", "Row"]}, b"\2" * 500_000 + b"\0", "nested too deeply"),
        ({"gaps": {"type": "array", "items": "null"}}, b"\xfe\xff\xff\xff\xff\xff\xff\x7f\0", "items are always empty"),
    ],
    ids=["nested-without-end", "countless-empty-items"],
)
def test_a_small_avro_record_cannot_crash_or_stall_the_reader(registry, fields, payload, detail):
    schema_id = client_of(registry).register_schema("odd", Schema(json.dumps(avro_record("Row", fields)), "AVRO"))
    (letter,) = decode(config_for(registry), [b"\0" + schema_id.to_bytes(4) + payload]).dead_letters
    assert detail in letter.detail


def test_a_recursive_avro_record_of_ordinary_depth_is_read(registry):
    value = avro_writer(registry, {"x": "int", "next": ["null", "Row"]})({"x": 1, "next": {"x": 2, "next": None}})
    assert rows_of(decode(config_for(registry), [value])) == [(None, {"x": 1, "next.x": 2}, None, 0)]


@pytest.mark.parametrize(
    "fault",
    [(503, {"error_code": 50003}), (404, b"<html>"), (403, {"error_code": 40301}), (200, b"<html>"), (200, {})],
    ids=str,
)
def test_a_registry_that_fails_holds_records_back_and_rejects_none(fault, monkeypatch):
    monkeypatch.setattr("streamlearn.kafka.registry._CONFIRM_AFTER_S", 0)
    monkeypatch.setattr("streamlearn.kafka.registry._RETRY_AFTER_S", 0.01)
    with LoopbackRegistry() as own:
        errors = []
        formats = RecordFormats(config_for(own), lambda: errors.append(1))
        messages = messages_of([avro_writer(own)(ROW), avro_writer(own, POINT | {"z": "int"})(ROW | {"z": 1})])
        formats.parse_all(messages[:1], 30)
        own.fault = fault
        wait_until(lambda: len(formats.parse(messages)) == 1 and len(errors) >= 3, "three failed requests")
        with pytest.raises(BrokerError, match=f"the Schema Registry at {own.url} failed in fetching schema 2"):
            formats.parse_all(messages, 0)
        own.fault = None
        assert len(rows_of(formats.decoder.decode(formats.parse_all(messages, 30)))) == 2


def test_a_schema_that_a_lagging_registry_at_first_denies_is_waited_for():
    with LoopbackRegistry() as own:
        formats, messages = RecordFormats(config_for(own)), messages_of([avro_writer(own)(ROW)])
        answer, denials = own.answer, [(404, {"error_code": 40403, "message": "Schema not found"})]
        own.answer = lambda *request: denials.pop() if denials else answer(*request)
        assert rows_of(formats.decoder.decode(formats.parse_all(messages, 30))) == [READ]
        assert not denials


@pytest.mark.parametrize(
    ("task", "labels", "extras"),
    [
        ("binary", [True, False], {}),
        ("multiclass", "abc", {"reasons": 1}),
        ("regression", [1, 2.5], {"interval": 0.9, "quantiles": [0.5, 0.9], "reasons": 2}),
    ],
)
def test_avro_predictions_hold_what_json_ones_do(registry, task, labels, extras):
    predictions = {"format": "avro", "copy_fields": ["x", "who", "gone"]} | extras
    records = {"events": {"features": "."}, "predictions": predictions}
    config = config_for(registry, records=records, model={"task": task, "learner": "dualsgd"})
    formats = RecordFormats(config)
    events = messages_of(
        [{"id": row, "x": row, "who": {"a": 1}, "label": label} for row, label in enumerate(labels * 2)]
    )
    events = wait_until(lambda: formats.parse(events), "an id")
    as_json = config_for(registry, records=records | {"predictions": records["predictions"] | {"format": "json"}})
    texts, values = (
        Pipeline(Shard(config.shard_settings), formats=each).process(events).values
        for each in (RecordFormats(as_json), formats)
    )

    read = AvroDeserializer(client_of(registry), conf=BY_TOPIC)
    for row, (text, avro) in enumerate(zip(texts, values, strict=True)):
        optional = ["probability", "probabilities", "lower", "upper", "quantiles", "reasons"]
        expected = dict.fromkeys(optional) | json.loads(text)
        expected["fields"] = {"x": row, "who": '{"a":1}', "gone": None}
        found = read(avro, SerializationContext("n.predictions", MessageField.VALUE))
        assert (found, type(found["prediction"])) == (expected, type(expected["prediction"]))
    registered = registry.requests.count("POST /subjects/n.predictions-value/versions?normalize=False")
    assert registered == len(registry.subjects["n.predictions-value"])
    assert bool(found.get("reasons")) == bool(extras)


# As 0.1.0 registered it.
FIRST_SCHEMA = PREDICTION_SCHEMA | {"fields": PREDICTION_SCHEMA["fields"][:9]}


def test_either_schema_of_predictions_reads_what_the_other_wrote():
    """A registry calls that full compatibility."""
    plain = {"id": "a", "prediction": 1.5, "score": 1.5, "step": 1, "partition": 2, "offset": 3}
    plain |= dict.fromkeys(["probability", "probabilities", "fields"])
    extras = {"lower": 1.0, "upper": 2.0, "quantiles": {"0.5": 1.5}, "reasons": [{"feature": "x", "effect": 0.5}]}
    for old, record, new, expected in (
        (FIRST_SCHEMA, plain, PREDICTION_SCHEMA, plain | dict.fromkeys(extras) | {"generation": 0}),
        (PREDICTION_SCHEMA, plain | extras | {"generation": 3}, FIRST_SCHEMA, plain),
    ):
        fastavro.schemaless_writer(stream := io.BytesIO(), old, record)
        assert fastavro.schemaless_reader(io.BytesIO(stream.getvalue()), old, new) == expected


@pytest.fixture
def empty_registry():
    with LoopbackRegistry() as own:
        yield own


def test_events_wait_until_the_schema_of_predictions_may_be_registered(empty_registry, monkeypatch):
    registry = empty_registry
    client_of(registry).register_schema("n.predictions-value", Schema(json.dumps(FIRST_SCHEMA), "AVRO"))
    post, refusal = registry._post, (403, {"error_code": 40301, "message": "User is denied operation Write"})
    monkeypatch.setattr(registry, "_post", lambda *own, registers: refusal if registers else post(*own, False))
    formats = RecordFormats(config_for(registry, records={"events": {}, "predictions": {"format": "avro"}}))
    events = messages_of([{"features": [1]}])
    wait_until(lambda: formats.parse(events) or formats._registry.failure, "a refusal")
    assert not formats.parse(events)
    monkeypatch.undo()
    wait_until(lambda: formats.parse(events), "an id, once the right is granted")


def test_without_the_extra_the_error_says_what_to_install(registry, monkeypatch):
    monkeypatch.setitem(sys.modules, "streamlearn.kafka.registry_client", None)
    with pytest.raises(ConfigError, match=r"pip install 'streamlearn\[registry\]'"):
        RecordFormats(config_for(registry))
