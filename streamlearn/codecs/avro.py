"""Avro's binary encoding, for the `registry` extra."""

import io
import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec
from fastavro import _read_py, parse_schema, schemaless_reader, schemaless_writer
from fastavro.read import LOGICAL_READERS

from streamlearn.codecs.avro_json import DECIMAL, AvroToJson
from streamlearn.codecs.null_labels import warn_of_avro_default
from streamlearn.codecs.predictions import Origins, as_records, avro_schema
from streamlearn.codecs.record import SchemaDecoder, encode_copied, read_decimal
from streamlearn.records import Batch, Predictions
from streamlearn.values.table import finite_or_none

PREDICTION_SCHEMA = avro_schema()
_PARSED_PREDICTION = parse_schema(PREDICTION_SCHEMA)


def _read_decimal(data: bytes, schema: Any, _reader_schema: Any) -> object:
    """fastavro's own reader of decimals has no limit, and its time grows with the square of their length."""
    return read_decimal(data, schema.get("scale", 0), Decimal)


LOGICAL_READERS.update({f"bytes-{DECIMAL}": _read_decimal, f"fixed-{DECIMAL}": _read_decimal})


def avro_decoder(schema: str, references: dict[str, str], label: str = "label", copies: bool = False) -> SchemaDecoder:
    """`references` are the schemas that this one uses, each after its own.

    Logs a warning if a NULL at the path `label` may have been written as a default. `copies` says that predictions
    copy fields, among which a decimal keeps its digits.
    """
    named: dict[str, Any] = {}
    for text in references.values():
        parse_schema(_with_plain_types(text), named)
    # Only a record keeps the named types that it was parsed with, and one around the datum takes no bytes.
    fields = [{"name": "datum", "type": _with_plain_types(schema)}]
    parsed: Any = parse_schema({"type": "record", "name": "StreamlearnDatum", "fields": fields}, named)
    survey = _Survey(named)
    survey.takes_bytes(parsed)
    warn_of_avro_default(parsed["fields"][0]["type"], named, label)
    # On a deeply nested datum the compiled reader overflows the stack, where the Python one raises.
    read: Any = _read_py.schemaless_reader if survey.is_recursive else schemaless_reader

    def decode(payload: bytes) -> Any:
        stream = io.BytesIO(payload)
        datum = read(stream, parsed)["datum"]
        if stream.tell() != len(payload):
            raise ValueError("bytes are left over")
        # This makes words of bytes, in Base64.
        return msgspec.to_builtins(datum, builtin_types=[Decimal]) if survey.has_binary else datum

    return SchemaDecoder(decode, AvroToJson(parsed["fields"][0]["type"], named, takes_decimals=not copies))


class _Survey:
    """Finds a schema's binary values, and what would let a few bytes cost any amount of stack or time."""

    def __init__(self, named: dict[str, Any]) -> None:
        self._named = named
        # By record, whether it takes bytes. None while its fields are being walked.
        self._records: dict[str, bool | None] = {}
        self.is_recursive = self.has_binary = False

    def takes_bytes(self, kind: Any) -> bool:
        """Raises ValueError for an array whose items take none, since its count alone could be 2⁶³."""
        match kind:
            case str() if kind in self._named:
                return self.takes_bytes(self._named[kind])
            case {"type": "record" | "error"}:
                return self._record_takes_bytes(kind)
            case {"type": "array"}:
                if not self.takes_bytes(kind["items"]):
                    raise ValueError("it has an array whose items are always empty")
            case {"type": "map"}:
                self.takes_bytes(kind["values"])
            case list():
                for branch in kind:
                    self.takes_bytes(branch)
            case "bytes" | {"type": "bytes" | "fixed"}:
                self.has_binary = True
                return bool(kind == "bytes" or kind.get("size") != 0)
            case "null" | {"type": "null"}:
                return False
        return True

    def _record_takes_bytes(self, record: dict[str, Any]) -> bool:
        if (name := record["name"]) not in self._records:
            self._records[name] = None
            self._records[name] = sum(self.takes_bytes(field["type"]) for field in record["fields"]) > 0
        self.is_recursive |= self._records[name] is None
        return self._records[name] is not False


def _with_plain_types(text: str) -> Any:
    """Times stay the numbers that they are stored as, which the model can use.

    Defaults are dropped. Reading with the writer's schema needs none, and fastavro refuses some that Java takes.
    """

    def plain(node: dict[str, Any]) -> dict[str, Any]:
        node.pop("default", None)
        return node | {"logicalType": DECIMAL} if node.pop("logicalType", None) == "decimal" else node

    return json.loads(text, object_hook=plain)


def encode_predictions(
    prefix: bytes, batch: Batch, predictions: Predictions, copied: Sequence[Any] = ()
) -> list[bytes]:
    """One datum for each prediction, after the `prefix` that names its schema. `copied` has each one's `fields`."""
    values = []
    for record in as_records(predictions, Origins.of(batch, predictions, copied)):
        if fields := record.get("fields"):
            record["fields"] = {path: _as_scalar(value) for path, value in fields.items()}
        stream = io.BytesIO()
        schemaless_writer(stream, _PARSED_PREDICTION, record)
        values.append(prefix + stream.getvalue())
    return values


def _as_scalar(value: Any) -> Any:
    """NaN and infinity are null, as in JSON. What no branch of the union holds becomes JSON text."""
    fits = not isinstance(value, dict | list) and not (isinstance(value, int) and not -(2**63) <= value < 2**63)
    return finite_or_none(value) if fits else encode_copied(value).decode()
