"""Avro schemas that Java's parser takes and fastavro's doesn't, and defaults that Kafka Connect writes for a NULL."""

import io
import json

import fastavro
import pytest

from streamlearn.codecs.avro import avro_decoder
from tests.support.foreign import avro_record

ENUM = {"type": "enum", "name": "Kind", "symbols": ["A"]}


@pytest.mark.parametrize(
    ("field", "written_as", "value"),
    [
        # Avro 1.12.2 for Java takes these.
        ({"type": {"type": "double"}, "default": 0}, "double", 1.5),
        ({"type": {"type": "float", "connect.default": 1}, "default": 1}, "float", 1.5),
        ({"type": {"type": "double"}, "default": "NaN"}, "double", 1.5),
        ({"type": ENUM | {"default": None}}, ENUM, "A"),
        # It takes these where defaults aren't validated, as the registry does with a schema that it already has.
        ({"type": "string", "default": None}, "string", "a"),
        ({"type": "boolean", "default": "false"}, "boolean", True),
        ({"type": "long", "default": 1.0}, "long", 2),
        ({"type": {"type": "array", "items": "int"}, "default": None}, {"type": "array", "items": "int"}, [1]),
    ],
    ids=str,
)
def test_no_default_keeps_a_schema_or_its_reference_from_being_read(field, written_as, value):
    # A field may itself be called `default`.
    schema = json.dumps({"type": "record", "name": "Row", "fields": [{"name": "default", **field}]})
    fastavro.schemaless_writer(stream := io.BytesIO(), written_as, value)
    assert avro_decoder(schema, {}).read(stream.getvalue()) == {"default": value}
    assert avro_decoder('"Row"', {"Row": schema}).read(stream.getvalue()) == {"default": value}


DEFAULTED = {"type": "boolean", "connect.default": False}


@pytest.mark.parametrize(
    ("kind", "path", "warnings"),
    [
        ([DEFAULTED, "null"], "after.label", 1),
        ([DEFAULTED, "null"], "after.other", 0),
        ([DEFAULTED, "null"], "after.label.inner", 0),
        (DEFAULTED, "after.label", 0),
        (["null", "boolean"], "after.label", 0),
    ],
    ids=str,
)
def test_a_label_whose_null_may_have_become_its_default_gets_a_warning(kind, path, warnings, caplog):
    row = avro_record("Value", {"label": kind}) | {"namespace": "bank"}
    envelope = avro_record("Envelope", {"before": ["null", row], "after": ["null", "bank.Value"]})
    avro_decoder(json.dumps(envelope), {}, path)
    assert ["ignore.default.for.nullables" in message for message in caplog.messages] == [True] * warnings
