"""One event or label in whatever format it came, its limits, and why it can't be used if it can't."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from streamlearn.features.values import Row
from streamlearn.records import Id, Label, Reason

MAX_RECORD_BYTES = 8 * 2**20
# A prediction carries its event's key, fields and headers. With these it fits the smallest record that a topic takes.
MAX_KEY_BYTES = 65_536
MAX_COPIED_BYTES = 32_768
MAX_ID_LENGTH = 1024
# That is 4,299 digits. Python converts no longer integer to text, since the time for it grows with the square.
MAX_DECIMAL_BYTES = 1785

_Int64 = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
IdField = Annotated[str, Meta(max_length=MAX_ID_LENGTH)] | _Int64 | None
LabelField = str | bool | _Int64 | float | None


class Unusable(Exception):
    """A record that goes to the dead-letter topic."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail


class SchemaPending(Exception):
    """The record's schema has been asked for, and hasn't come yet."""


class Record(msgspec.Struct, gc=False):
    """A message's checked parts. With neither features, a label nor a fault, it is skipped as a tombstone."""

    id: Id | None = None
    features: Row | None = None
    label: Label | None = None
    time_ms: int | None = None
    # By path, the values that its prediction gets.
    copied: dict[str, Any] | None = None
    fault: tuple[Reason, str] | None = None


def read_decimal(unscaled: bytes, scale: int) -> int | float:
    """A decimal as Avro, Protobuf and Kafka Connect write it, in two's complement. Raises Unusable."""
    if len(unscaled) > MAX_DECIMAL_BYTES:
        raise Unusable(Reason.TOO_LARGE, f"a decimal has {len(unscaled):,} bytes; the limit is {MAX_DECIMAL_BYTES:,}")
    digits = int.from_bytes(unscaled, signed=True)
    return float(f"{digits}e{-scale}") if scale else digits
