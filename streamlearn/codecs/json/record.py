"""One JSON event or label, and why it can't be used if it can't."""

import re
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from streamlearn.records import Reason

MAX_RECORD_BYTES = 8 * 2**20
MAX_ID_LENGTH = 1024

_Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
IdField = Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | _Int64 | None
LabelField = str | bool | _Int64 | float | None
T = TypeVar("T")

# Strings are matched first, so that only the bare words are replaced.
_STRING_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|-?Infinity|NaN', re.DOTALL)
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_AVRO_FILE = b"Obj\x01"

# What msgspec raises on bad bytes.
DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class Record(msgspec.Struct, gc=False):
    """The default layout. Other keys are ignored."""

    id: IdField = None
    features: dict[str, Any] | list[Any] | None = None
    label: LabelField = None
    time: Any = None


class _Timed(msgspec.Struct, gc=False):
    time: Any = None


class Unusable(Exception):
    """A record that goes to the dead-letter topic."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail


_strict = msgspec.json.Decoder(Record)
# The hook reads 1e999 as infinity, where msgspec itself refuses it.
_lenient = msgspec.json.Decoder(Record, float_hook=float)
_strict_any = msgspec.json.Decoder()
_lenient_any = msgspec.json.Decoder(float_hook=float)
_timed = msgspec.json.Decoder(_Timed)


def read_time(value: bytes) -> Any:
    """A record's `time` as written, skipping the rest. Raises Unusable."""
    try:
        return _timed.decode(value).time
    except DECODE_ERRORS:
        return read_record(value).time


def read_record(value: bytes) -> Record:
    """Decode one record of the default layout, reading NaN and Infinity as null. Raises Unusable."""
    return _decode(value, _strict, _lenient)


def read_json(value: bytes) -> Any:
    """Decode any JSON value, reading NaN and Infinity as null. Raises Unusable."""
    return _decode(value, _strict_any, _lenient_any)


def check_size(value: bytes) -> None:
    if len(value) > MAX_RECORD_BYTES:
        raise Unusable(Reason.TOO_LARGE, f"the record has {len(value):,} bytes; the limit is {MAX_RECORD_BYTES:,}")


def _decode(value: bytes, strict: msgspec.json.Decoder[T], lenient: msgspec.json.Decoder[T]) -> T:
    check_size(value)
    try:
        return strict.decode(value)
    except DECODE_ERRORS:
        pass
    try:
        return lenient.decode(_standard_json(value))
    except DECODE_ERRORS as error:
        raise _other_format(value) or _explain(error) from None


def _other_format(value: bytes) -> Unusable | None:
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
    return None


def _standard_json(value: bytes) -> bytes:
    value = value.removeprefix(_BYTE_ORDER_MARK)
    if b"NaN" not in value and b"Infinity" not in value:
        return value
    return _STRING_OR_NON_FINITE.sub(lambda match: match[1] or b"null", value)


def _explain(error: Exception) -> Unusable:
    if isinstance(error, RecursionError):
        return Unusable(Reason.TOO_LARGE, "the record is nested too deeply")
    if isinstance(error, UnicodeDecodeError):
        return Unusable(Reason.INVALID_JSON, "the record is not UTF-8")
    if not isinstance(error, msgspec.ValidationError):
        return Unusable(Reason.INVALID_JSON, str(error))
    return Unusable(Reason.INVALID_LABEL if str(error).endswith("`$.label`") else Reason.INVALID_RECORD, str(error))
