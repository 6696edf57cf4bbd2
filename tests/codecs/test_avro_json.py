"""The compiled conversion of Avro gives what fastavro reads, or leaves the datum to it."""

import io
import json
import math
import random
from decimal import Decimal

import fastavro
import pytest

from streamlearn.codecs.avro import avro_decoder
from streamlearn.values.table import finite_or_none
from tests.support.foreign import avro_record

MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}
COUNT = {"type": "fixed", "name": "Count", "size": 16, "logicalType": "decimal", "precision": 30}
PLACE = avro_record("Place", {"city": ["null", "string"], "nothing": "null"})
SCHEMA = avro_record(
    "Row",
    {
        "id": "long",
        "on": "boolean",
        "x": "double",
        "y": ["float", "null"],
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "kind": {"type": "enum", "name": "Kind", "symbols": ["WEB", "SHOP"]},
        "home": PLACE,
        "visits": {"type": "array", "items": "Place"},
        "sizes": {"type": "map", "values": {"type": "array", "items": "int"}},
        "price": ["null", MONEY],
        "count": COUNT,
    },
)


def written(schema, datum):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, schema, datum)
    return stream.getvalue()


def made_up_row(draw):
    def place():
        return {"city": draw.choice([None, "", "Zürich 東京", 'a"\\\n\0\x1f', "x" * 200]), "nothing": None}

    return {
        "id": draw.choice([0, -1, 2**63 - 1, -(2**63), draw.getrandbits(40)]),
        "on": draw.random() < 0.5,
        "x": draw.choice([draw.gauss(0, 1), 1e300, 5e-324, -0.0, 7.0, math.nan, math.inf]),
        "y": draw.choice([None, draw.random()]),
        "at": 1_700_000_000_000,
        "kind": draw.choice(["WEB", "SHOP"]),
        "home": place(),
        "visits": [place() for _ in range(draw.randrange(3))],
        "sizes": {key: list(range(draw.randrange(3))) for key in draw.sample(["s", '"', ""], draw.randrange(3))},
        "price": draw.choice([None, Decimal("-0.05"), Decimal("12.50"), Decimal(draw.getrandbits(60)) / 100]),
        "count": Decimal(draw.randrange(-(2**62), 2**62)),
    }


def as_text(value):
    def plain(own):
        if isinstance(own, dict):
            return {key: plain(inner) for key, inner in own.items()}
        return list(map(plain, own)) if isinstance(own, list) else finite_or_none(own)

    return repr(plain(value))


def test_every_type_reads_as_fastavro_reads_it():
    draw, decoder = random.Random(0), avro_decoder(json.dumps(SCHEMA), {})
    data = [written(SCHEMA, made_up_row(draw)) for _ in range(1000)]
    texts = decoder.to_json([b"frame" + datum for datum in data], 5)
    assert [as_text(json.loads(text)) for text in texts] == [as_text(decoder.read(datum)) for datum in data]


def test_a_damaged_datum_reads_as_fastavro_reads_it_or_not_at_all():
    draw, decoder, data = random.Random(1), avro_decoder(json.dumps(SCHEMA), {}), []
    for _ in range(5000):
        datum = written(SCHEMA, made_up_row(draw))
        at, noise = draw.randrange(len(datum)), draw.choice([draw.randbytes(1), b"\xff" * 9, b"\1", b""])
        data.append(datum[:at] + noise + datum[at + draw.choice([0, 1, 1, 999]) :])
    converted = [(text, datum) for text, datum in zip(decoder.to_json(data, 0), data, strict=True) if text]
    assert 500 < len(converted) < 3000
    for text, datum in converted:
        assert as_text(json.loads(text)) == as_text(decoder.read(datum))


def test_blocks_may_have_their_sizes_with_them():
    decoder = avro_decoder('{"type": "array", "items": "int"}', {})
    assert decoder.to_json([bytes([3, 4, 2, 4, 2, 6, 0])], 0) == [b"[1,2,3]"]


@pytest.mark.parametrize(
    ("kind", "usual", "unusual"),
    [("bytes", None, b"x"), ("Row", None, {"x": None}), (MONEY, Decimal("0.01"), Decimal(2**64))],
    ids=["bytes", "a type within itself", "a long decimal"],
)
def test_only_a_datum_with_an_unusual_value_is_left_out(kind, usual, unusual):
    schema = avro_record("Row", {"x": ["null", kind]})
    texts = avro_decoder(json.dumps(schema), {}).to_json([written(schema, {"x": x}) for x in (unusual, usual)], 0)
    assert (texts[0], json.loads(texts[1])) == (None, {"x": usual and float(usual)})


def test_json_that_outgrows_its_room_is_left_out():
    schema = {"type": "array", "items": avro_record("Row", {"x" * 500: "boolean"})}
    data = [written(schema, [{"x" * 500: True}] * count) for count in (1000, 1, 1000)]
    assert avro_decoder(json.dumps(schema), {}).to_json(data, 0) == [None, b'[{"%s":true}]' % (b"x" * 500), None]


def test_a_schema_that_doubles_at_every_level_is_not_written_out():
    schema = avro_record("Level0", {"x": "boolean"})
    for level in range(1, 30):
        schema = avro_record(f"Level{level}", {"a": schema, "b": f"Level{level - 1}"})
    assert avro_decoder(json.dumps(schema), {}).to_json([b"\1"], 0) == [None]
