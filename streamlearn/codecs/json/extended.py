"""MongoDB's Extended JSON to plain values, in its strict, relaxed and canonical modes."""

import base64
import uuid
from collections.abc import Callable
from typing import Any

from streamlearn.codecs.json.reader import read_json
from streamlearn.codecs.record import Unusable
from streamlearn.errors import InputError, quoted
from streamlearn.records import Reason
from streamlearn.values.record_time import parse_time_ms

_UUID_SUBTYPE = 4


def read_document(text: str) -> dict[str, Any]:
    """Raises Unusable."""
    document = _plain(read_json(text.encode()))
    if not isinstance(document, dict):
        raise Unusable(Reason.INVALID_RECORD, "it is not an object")
    return document


def _plain(value: Any) -> Any:
    """The JSON reader has limited the depth."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if not isinstance(value, dict):
        return value
    if (kind := next(iter(value), "")) not in _TYPES:
        return {key: _plain(item) for key, item in value.items()}
    try:
        return _TYPES[kind](value)
    except (InputError, KeyError, TypeError, ValueError, OverflowError):
        raise Unusable(Reason.INVALID_RECORD, f"{quoted(value)} is not a valid {kind}") from None


def _date_ms(value: dict[str, Any]) -> int:
    moment = _plain(value["$date"])
    return parse_time_ms(moment) if isinstance(moment, str) else int(moment)


def _binary(value: dict[str, Any]) -> str:
    """Base64, like the bytes of other formats. A UUID is spelled as usual, so that it matches an id from elsewhere."""
    inner = value["$binary"]
    text, subtype = (inner, value["$type"]) if isinstance(inner, str) else (inner["base64"], inner["subType"])
    return str(uuid.UUID(bytes=base64.b64decode(text)) if int(subtype, 16) == _UUID_SUBTYPE else text)


# By the first key of the object that stands for a value.
_TYPES: dict[str, Callable[[dict[str, Any]], Any]] = {
    "$oid": lambda value: value["$oid"],
    "$numberInt": lambda value: int(value["$numberInt"]),
    "$numberLong": lambda value: int(value["$numberLong"]),
    "$numberDouble": lambda value: float(value["$numberDouble"]),
    "$numberDecimal": lambda value: float(value["$numberDecimal"]),
    "$date": _date_ms,
    "$timestamp": lambda value: value["$timestamp"]["t"],
    "$binary": _binary,
    "$regex": lambda value: value["$regex"],
    "$regularExpression": lambda value: value["$regularExpression"]["pattern"],
    "$symbol": lambda value: value["$symbol"],
    "$code": lambda value: value["$code"],
    **dict.fromkeys(("$undefined", "$minKey", "$maxKey"), lambda _: None),
}
