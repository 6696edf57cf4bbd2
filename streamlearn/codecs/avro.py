"""Avro's binary encoding, for the `registry` extra."""

import io
import json
from collections.abc import Callable
from typing import Any

import msgspec
from fastavro import _read_py, parse_schema, schemaless_reader, schemaless_writer

_SCALAR = ["null", "string", "boolean", "long", "double"]
PREDICTION_SCHEMA = {
    "type": "record",
    "name": "Prediction",
    "namespace": "streamlearn",
    "fields": [
        {"name": "id", "type": ["null", "string", "long"]},
        {"name": "prediction", "type": _SCALAR},
        {"name": "score", "type": "double"},
        {"name": "step", "type": "long"},
        {"name": "partition", "type": "int"},
        {"name": "offset", "type": "long"},
        {"name": "probability", "type": ["null", "double"], "default": None},
        {"name": "probabilities", "type": ["null", {"type": "map", "values": "double"}], "default": None},
        {"name": "fields", "type": ["null", {"type": "map", "values": _SCALAR}], "default": None},
    ],
}
_PARSED_PREDICTION = parse_schema(PREDICTION_SCHEMA)


def avro_decoder(schema: str, references: dict[str, str]) -> Callable[[bytes], Any]:
    """A function that reads one datum. `references` are the schemas that this one uses, each after its own."""
    named: dict[str, Any] = {}
    for text in references.values():
        parse_schema(_without_time_types(text), named)
    # Only a record keeps the named types that it was parsed with, and one around the datum takes no bytes.
    fields = [{"name": "datum", "type": _without_time_types(schema)}]
    parsed = parse_schema({"type": "record", "name": "StreamlearnDatum", "fields": fields}, named)
    survey = _Survey(named)
    survey.takes_bytes(parsed)
    # On a deeply nested datum the compiled reader overflows the stack, where the Python one raises.
    read: Any = _read_py.schemaless_reader if survey.is_recursive else schemaless_reader

    def decode(payload: bytes) -> Any:
        stream = io.BytesIO(payload)
        record = read(stream, parsed)
        if stream.tell() != len(payload):
            raise ValueError("bytes are left over")
        return record["datum"]

    return decode


class _Survey:
    """Finds what would let a few bytes cost any amount of stack or time."""

    def __init__(self, named: dict[str, Any]) -> None:
        self._named = named
        # By record, whether it takes bytes. None while its fields are being walked.
        self._records: dict[str, bool | None] = {}
        self.is_recursive = False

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
            case "null" | {"type": "null"} | {"type": "fixed", "size": 0}:
                return False
        return True

    def _record_takes_bytes(self, record: dict[str, Any]) -> bool:
        if (name := record["name"]) not in self._records:
            self._records[name] = None
            self._records[name] = sum(self.takes_bytes(field["type"]) for field in record["fields"]) > 0
        self.is_recursive |= self._records[name] is None
        return self._records[name] is not False


def _without_time_types(text: str) -> Any:
    """Times stay the numbers that they are stored as, which the model can use."""

    def plain(node: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in node.items() if key != "logicalType" or value == "decimal"}

    return json.loads(text, object_hook=plain)


def prediction_as_avro(prediction: bytes) -> bytes:
    record = msgspec.json.decode(prediction)
    if fields := record.get("fields"):
        record["fields"] = {path: _as_scalar(value) for path, value in fields.items()}
    stream = io.BytesIO()
    schemaless_writer(stream, _PARSED_PREDICTION, record)
    return stream.getvalue()


def _as_scalar(value: Any) -> Any:
    """What no branch of the union holds becomes JSON text."""
    fits = not isinstance(value, dict | list) and not (isinstance(value, int) and not -(2**63) <= value < 2**63)
    return value if fits else msgspec.json.encode(value).decode()
