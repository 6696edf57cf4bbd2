"""Consumed records in columns, before they are decoded."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamlearn.records import EVENTS, DeadLetter, KafkaHeaders, Original, Reason


class Extra(msgspec.Struct, gc=False):
    """What goes along with a record whose headers are read, or whose value is translated."""

    # The value as it was consumed.
    original: bytes | None
    # All of them when fetched. Once translated, those that its prediction gets.
    headers: KafkaHeaders = ()
    # The header that names its schema, without which a dead letter couldn't be read.
    schema_headers: KafkaHeaders = ()
    # A JSON object of the fields that its prediction gets.
    fields: bytes | None = None
    # Why it could not be translated. Its value is then empty, which no decoder takes for a record.
    fault: tuple[Reason, str] | None = None


@dataclass(frozen=True, slots=True)
class Messages:
    """Records of one partition, from the events topic, the labels topic or both."""

    keys: Sequence[bytes | None]
    # None is a tombstone.
    values: Sequence[bytes | None]
    offsets: NDArray[np.int64]
    timestamps_ms: NDArray[np.int64]
    sources: NDArray[np.uint8]
    # One for each record, or under the default layout none at all.
    extras: Sequence[Extra] = ()

    @classmethod
    def of_events(cls, keys: Sequence[bytes | None], values: Sequence[bytes | None], first_offset: int = 0) -> Self:
        """Records as they would be read from an events topic, at consecutive offsets."""
        count = len(values)
        offsets = np.arange(first_offset, first_offset + count, dtype=np.int64)
        return cls(keys, values, offsets, np.zeros(count, np.int64), np.full(count, EVENTS, np.uint8))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice) -> "Messages":
        return Messages(
            self.keys[rows],
            self.values[rows],
            self.offsets[rows],
            self.timestamps_ms[rows],
            self.sources[rows],
            self.extras[rows],
        )

    def __add__(self, other: "Messages") -> "Messages":
        return Messages(
            [*self.keys, *other.keys],
            [*self.values, *other.values],
            np.concatenate((self.offsets, other.offsets)),
            np.concatenate((self.timestamps_ms, other.timestamps_ms)),
            np.concatenate((self.sources, other.sources)),
            [*self.extras, *other.extras],
        )

    def take(self, rows: list[int]) -> "Messages":
        return Messages(
            [self.keys[row] for row in rows],
            [self.values[row] for row in rows],
            self.offsets[rows],
            self.timestamps_ms[rows],
            self.sources[rows],
            self.extras and [self.extras[row] for row in rows],
        )

    def size_bytes(self) -> int:
        return sum(map(len, filter(None, self.values))) + sum(len(extra.original or b"") for extra in self.extras)

    def original(self, row: int) -> Original:
        return Original(self.keys[row], (self.extras[row].original if self.extras else self.values[row]) or b"")

    def dead_letter(self, row: int, reason: Reason, detail: str) -> DeadLetter:
        headers = (*self.extras[row].headers, *self.extras[row].schema_headers) if self.extras else ()
        return DeadLetter(self.original(row), int(self.sources[row]), int(self.offsets[row]), reason, detail, headers)


def all_within(items: Sequence[Any], limit_bytes: int) -> bool:
    """Whether no key or value is longer than the limit. Their sum is quicker to find, and usually settles it."""
    with contextlib.suppress(TypeError):
        if sum(map(len, items)) <= limit_bytes:
            return True
    return max(map(len, filter(None, items)), default=0) <= limit_bytes
