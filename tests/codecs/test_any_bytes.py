"""Whatever bytes a decoder is given, each message is one row, one dead letter or one tombstone."""

import base64
import io
import json
from decimal import Decimal
from functools import partial

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn.codecs import avro
from streamlearn.codecs.messages import PREDICTED_HEADER
from streamlearn.codecs.record import MAX_DECIMAL_BYTES
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.records import Reason
from streamlearn.shard.shard import Shard
from streamlearn.state.journal import JournalEntry, decode_journal, encode_journal
from streamlearn.worker.pipeline import Pipeline
from tests.support.foreign import (
    avro_record,
    client_of,
    config_with,
    decode,
    json_schema_value,
    parsed,
    proto_class,
    proto_writer,
    rows_of,
)
from tests.support.registry import LoopbackRegistry

seeded = settings(derandomize=True, max_examples=120, deadline=None, database=None)

CONNECT_DECIMAL = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "0"}}
AVRO_DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 0}
PLACES = ("id", "label", "time", "x")
ODD_VALUES = [
    None,
    True,
    -1,
    2**63,
    10**400,
    1e308,
    float("nan"),
    float("inf"),
    "",
    "é",
    "\ud800",
    "0001-01-01",
    [],
    {},
]


@pytest.fixture(scope="module")
def registry():
    with LoopbackRegistry() as running:
        yield running


def connect_record(row, decimals):
    fields = [CONNECT_DECIMAL | {"field": name} for name in decimals]
    return {"schema": {"type": "struct", "fields": fields}, "payload": row}


def avro_value(registry, fields, row):
    schema, stream = avro_record("Row", fields), io.BytesIO()
    schema_id = client_of(registry).register_schema("any", Schema(json.dumps(schema), "AVRO"))
    fastavro.schemaless_writer(stream, schema, row)
    return b"\0" + schema_id.to_bytes(4) + stream.getvalue()


def good_value(name, registry):
    """A record of each kind, with the layout that reads it."""
    row = {"id": "a", "label": 1, "time": "2024-01-01", "x": "BOI=", "n": {"k": [1.5, None]}}
    if name == "avro":
        kinds = ["null", "string", "double", "long", AVRO_DECIMAL, {"type": "map", "values": ["bytes", "float"]}]
        row = {"id": "a", "label": Decimal(1), "time": 5, "x": {"k": b"\xff"}}
        return {"format": name, "features": "."}, avro_value(registry, dict.fromkeys(PLACES, kinds), row)
    if name == "protobuf":
        order = proto_class("shop.Outer.Order")
        row = order(id=1, total=1.5, label=1, time={"seconds": 5}, sizes=[2], tags={7: "x"}, tip={"value": 1})
        return {"format": name, "features": "."}, proto_writer(registry, order)(row)
    if name == "json_schema":
        return {"format": name, "features": "."}, json_schema_value(registry)
    layout, record = {
        "default": ({}, row | {"features": {"x": 1.5, "w": "DE"}}),
        "flat": ({"features": "."}, row),
        "connect": ({"features": ".", "envelope": "connect"}, connect_record(row, ["x"])),
        "debezium": ({"envelope": "debezium"}, {"op": "c", "after": row, "source": {"ts_ms": 5}}),
    }[name]
    return layout, json.dumps(record).encode()


def assert_all_are_answered(formats, config, values):
    """They go the whole way, into the journal and out as predictions in both formats."""
    messages = parsed(formats, values)
    assert len(formats.decoder.times_ms(messages)) == len(values)
    processed = Pipeline(Shard(config.shard_settings), formats=formats, needs_keys=True).process(messages)
    waiting = sum(len(batch.originals) for batch in processed.batches)
    unpredicted = [letter for letter in processed.dead_letters if PREDICTED_HEADER not in dict(letter.headers)]
    unanswered = len(values) - len(processed.values) - len(unpredicted) - processed.tombstones
    assert 0 <= unanswered <= waiting
    # That is the decoder's last resort, and means a fault that it doesn't know.
    assert not [letter.detail for letter in processed.dead_letters if "reading the record failed" in letter.detail]
    assert all("score" in json.loads(value) for value in processed.values)
    decode_journal(b"".join(encode_journal(JournalEntry(1, (0,), processed.batches))), 0)

    as_avro = Pipeline(Shard(config.shard_settings), formats=formats)
    as_avro._encode = partial(avro.encode_predictions, b"")
    assert len(as_avro.process(messages).values) == len(processed.values)


def deployment_of(layout, registry, copied=()):
    records = {"events": layout, "predictions": {"copy_fields": list(copied)}}
    config = config_with(records=records, late_labels={"enabled": True}, schema_registry={"url": registry.url})
    return RecordFormats(config), config


@pytest.mark.parametrize("name", ["default", "flat", "connect", "debezium", "avro", "protobuf", "json_schema"])
def test_any_bytes_give_a_row_or_a_dead_letter(registry, name):
    layout, good = good_value(name, registry)
    copied = {"default": (), "debezium": ("after",)}.get(name, ("x", "label"))
    formats, config = deployment_of(layout, registry, copied)
    assert not formats.decoder.decode(parsed(formats, [good])).dead_letters
    # The schema's id stays, since the registry takes a second to deny another.
    places = st.integers(5 if "format" in layout else 0, len(good))
    noise = st.binary(max_size=12) | st.text('{}[]",:\\u0d8-e.9NaA= ', max_size=8).map(str.encode)
    damage = st.tuples(places, noise, st.sampled_from([1, 1, 1, 3000]), st.integers(0, 12))

    @seeded
    @given(st.lists(damage, min_size=1, max_size=6))
    def survives(damages):
        values = [good[:at] + noise * times + good[at + removed :] for at, noise, times, removed in damages]
        assert_all_are_answered(formats, config, values)

    survives()


def test_any_value_or_decimal_in_any_part_gives_a_row_or_a_dead_letter(registry):
    formats, config = deployment_of({"features": ".", "envelope": "connect"}, registry, PLACES)
    sizes = st.sampled_from([0, 1, 9, 200, MAX_DECIMAL_BYTES, MAX_DECIMAL_BYTES + 1, 3000])
    unscaled = st.builds(lambda size, byte: base64.b64encode(bytes([byte]) * size).decode(), sizes, st.integers(0, 255))
    odd = st.sampled_from(ODD_VALUES)
    value = odd | unscaled | st.fixed_dictionaries({"value": unscaled | odd, "scale": odd | st.integers(-400, 400)})

    @seeded
    @given(st.lists(st.dictionaries(st.sampled_from(PLACES), value), max_size=6), st.sets(st.sampled_from(PLACES)))
    def survives(rows, decimals):
        assert_all_are_answered(formats, config, [connect_record(row, sorted(decimals)) for row in rows])

    survives()


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", ["connect", "avro"])
def test_a_decimal_of_thousands_of_digits_is_a_dead_letter_that_says_so(registry, name, place):
    unscaled = b"\x7f" * 3000
    if name == "connect":
        layout, value = {"envelope": name}, connect_record({place: base64.b64encode(unscaled).decode()}, [place])
    else:
        layout, value = {"format": name}, avro_value(registry, {place: AVRO_DECIMAL}, {place: unscaled})
    (letter,) = decode(deployment_of(layout | {"features": "."}, registry)[1], [value]).dead_letters
    assert (letter.reason, letter.detail) == (Reason.TOO_LARGE, "a decimal has 3,000 bytes; the limit is 1,785")


def test_avro_bytes_are_words_and_a_whole_decimal_can_be_an_id(registry):
    fields = {"id": AVRO_DECIMAL, "label": "double", "x": "bytes", "y": {"type": "fixed", "name": "Y", "size": 1}}
    value = avro_value(registry, fields, {"id": Decimal(7), "label": float("nan"), "x": b"\xff\0", "y": b"a"})
    _, config = deployment_of({"format": "avro", "features": "."}, registry)
    assert rows_of(decode(config, [value])) == [(7, {"x": "/wA=", "y": "YQ=="}, None, 0)]


@pytest.mark.parametrize(
    ("kind", "given", "features"),
    [
        ("bytes", b"a", {"x": "YQ=="}),
        (["null", {"type": "bytes"}], b"a", {"x": "YQ=="}),
        ({"type": "fixed", "name": "X", "size": 1}, b"a", {"x": "YQ=="}),
        ({"type": "array", "items": "bytes"}, [b"a"], {"x.0": "YQ=="}),
        ({"type": "map", "values": "bytes"}, {"k": b"a"}, {"x.k": "YQ=="}),
        ({"type": "record", "name": "X", "fields": [{"name": "k", "type": "bytes"}]}, {"k": b"a"}, {"x.k": "YQ=="}),
    ],
)
def test_a_schemas_only_binary_value_is_a_word_wherever_it_is(registry, kind, given, features):
    value = avro_value(registry, {"id": "int", "x": kind}, {"id": 7, "x": given})
    _, config = deployment_of({"format": "avro", "features": "."}, registry)
    assert rows_of(decode(config, [value])) == [(7, features, None, 0)]


def test_a_fault_that_the_decoder_does_not_know_is_a_dead_letter_too(monkeypatch):
    monkeypatch.setattr("streamlearn.codecs.layout.flatten", lambda features: {"x": 1 / features["x"]})

    decoded = decode(config_with(records={"events": {"features": "0"}}), [b'[{"x": 0}]', b'[{"x": 2}]'])
    assert [letter.detail for letter in decoded.dead_letters] == [
        "reading the record failed: ZeroDivisionError('division by zero')"
    ]
    assert rows_of(decoded) == [(None, {"x": 0.5}, None, 0)]


def test_an_avro_decimal_is_a_number_to_the_model_and_keeps_its_digits_when_copied(registry):
    money = AVRO_DECIMAL | {"precision": 30, "scale": 2}
    row = {"label": Decimal("1.50"), "time": Decimal("2.50"), "x": Decimal("12345678901234567.89")}
    value = avro_value(registry, dict.fromkeys(row, money), row)
    formats, config = deployment_of({"format": "avro", "features": "."}, registry, ("x", "label"))
    assert rows_of(decode(config, [value])) == [(None, {"x": 12345678901234567.89}, 1.5, 2500)]
    (prediction,) = Pipeline(Shard(config.shard_settings), formats=formats).process(parsed(formats, [value])).values
    assert prediction.endswith(b'"fields":{"x":12345678901234567.89,"label":1.50}}')
    assert_all_are_answered(formats, config, [value])
