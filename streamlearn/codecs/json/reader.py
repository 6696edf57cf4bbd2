"""A JSON message to plain values."""

import codecs
from typing import Any

import jiter

from streamlearn.codecs.record import Unusable
from streamlearn.records import Reason

_AVRO_FILE = b"Obj\x01"


def read_json(value: bytes) -> Any:
    """Takes NaN and Infinity too, which Python's `json.dumps` writes. Raises Unusable."""
    try:
        return jiter.from_json(value.removeprefix(codecs.BOM_UTF8), cache_mode="keys")
    except ValueError as error:
        raise _explained(value, str(error)) from None


def _explained(value: bytes, problem: str) -> Unusable:
    if value.startswith(_AVRO_FILE):
        return Unusable(Reason.WRONG_FORMAT, "the record is an Avro container file, not JSON")
    # The registry's framing is a zero and then an id, whose first byte is zero too unless it is over 16 million.
    if len(value) > 5 and value.startswith(b"\0\0"):
        kind = "JSON Schema" if value[5:7] == b'{"' else "Avro or Protobuf"
        detail = (
            f"the record is not plain JSON: it looks like {kind} from a Schema Registry serialiser, with schema id "
            f"{int.from_bytes(value[1:5])}. Set the topic's `format` under `records`, and schema_registry.url"
        )
        return Unusable(Reason.WRONG_FORMAT, detail)
    if problem.startswith("recursion limit"):
        return Unusable(Reason.TOO_LARGE, "the record is nested too deeply")
    if problem.startswith("invalid unicode"):
        return Unusable(Reason.INVALID_JSON, "the record is not UTF-8")
    return Unusable(Reason.INVALID_JSON, f"the JSON is malformed: {problem}")
