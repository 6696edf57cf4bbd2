"""A file's history played again: each label is released when it arrived."""

import heapq
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import count

from streamlearn.datafiles.chunks import Chunk, encode_records
from streamlearn.datafiles.rows import Rows
from streamlearn.errors import InputError
from streamlearn.records import EVENTS, Id

MAX_PENDING_LABELS = 10_000_000
_FLUSH_RECORDS = 4096
# Rows without times are a second apart, from the start of 2020.
_FIRST_TIME_MS = 1_577_836_800_000
# From September 2001 to the year 2286, milliseconds can't be taken for seconds or for microseconds.
_PLAINLY_MS = range(10**12, 10**13)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def written_times(times_ms: Sequence[int | None]) -> list[int | str | None]:
    """Spell each time so that a reader who must guess its unit can't guess wrong."""
    return [
        ms if ms is None or ms in _PLAINLY_MS else (_EPOCH + timedelta(milliseconds=ms)).isoformat() for ms in times_ms
    ]


def spaced_times_ms(first_number: int, rows: int) -> range:
    return range(_FIRST_TIME_MS + 1000 * first_number, _FIRST_TIME_MS + 1000 * (first_number + rows), 1000)


class Replay:
    """Holds labels back for `EventFile`, and merges them with the events by time, events first. It never waits."""

    def __init__(self, delay_s: float | None) -> None:
        self._delay_ms = round((delay_s or 0) * 1000)
        self._pending: list[tuple[int, int, bytes, bytes, int, int]] = []
        self._order = count()
        self._last_event_ms: int | None = None
        self._backward_events = 0
        self._early_labels = 0

    def interleave(self, rows: Rows, ids: Sequence[Id], events: Chunk, sources: list[int]) -> Chunk:
        """Return the rows' `events` with the labels that are due before the last of them. Raises InputError."""
        event_times = rows.event_times or ()
        label_times = self._label_times(rows)
        labels = encode_records(ids, [None] * len(ids), rows.labels, written_times(label_times))
        pending, merged = self._pending, []
        for row, (time_ms, key, line) in enumerate(zip(event_times, events.keys, events.lines, strict=True)):
            while pending and pending[0][0] < time_ms:
                merged.append(heapq.heappop(pending)[2:])
            merged.append((key, events.values[row], line, EVENTS))
            if rows.labels[row] is not None:
                heapq.heappush(pending, (label_times[row], next(self._order), key, labels[row], line, sources[row]))
            self._backward_events += self._last_event_ms is not None and time_ms < self._last_event_ms
            self._last_event_ms = time_ms
        if len(pending) > MAX_PENDING_LABELS:
            raise InputError(f"over {MAX_PENDING_LABELS:,} labels are outstanding at once")
        return Chunk.of(merged, events.progress)

    @property
    def pending(self) -> int:
        """How many labels are held back."""
        return len(self._pending)

    def flush(self) -> Iterator[Chunk]:
        """Yield the labels that arrive after the last event."""
        while self._pending:
            due = range(min(len(self._pending), _FLUSH_RECORDS))
            yield Chunk.of([heapq.heappop(self._pending)[2:] for _ in due], 1.0)

    def warnings(self) -> Iterator[str]:
        if self._backward_events:
            yield (
                f"The event time goes back {self._backward_events:,} times, so labels don't arrive among the "
                "events as they really did. Sort the file by event time."
            )
        if self._early_labels:
            yield f"{self._early_labels:,} labels are timed before their events, and were released with them."

    def _label_times(self, rows: Rows) -> list[int]:
        event_times = rows.event_times or ()
        if rows.label_times is None:
            return [time_ms + self._delay_ms for time_ms in event_times]
        pairs = [
            (event, event if label is None else label)
            for event, label in zip(event_times, rows.label_times, strict=True)
        ]
        self._early_labels += sum(label < event for event, label in pairs)
        return list(map(max, pairs))
