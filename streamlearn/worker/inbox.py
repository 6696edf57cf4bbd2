"""A partition's fetched records, given out in the order in which to apply them.

With a labels topic that is by record time, events first on a tie, so that a backlog is learned as it
happened. A record is held back only while the other topic may still have an earlier one to deliver.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from streamlearn.codecs.messages import Messages
from streamlearn.records import EVENTS, LABELS

# Past either of these an input is paused, until half has been given out.
MAX_HELD_RECORDS = 40_000
MAX_HELD_BYTES = 16 * 2**20

_NEVER = np.iinfo(np.int64)


@dataclass(slots=True)
class Queue:
    """What has been fetched from one input and not yet given out."""

    # Every record below this offset has been fetched.
    reached: int
    # Whether the input is known to have nothing more to deliver for now.
    drained: bool = False
    held: Messages = field(default_factory=lambda: Messages.of_events([], []))
    times_ms: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    held_bytes: int = 0

    @property
    def next_offset(self) -> int:
        """The first offset that hasn't been given out."""
        return int(self.held.offsets[0]) if self.held else self.reached

    @property
    def fullness(self) -> float:
        return max(len(self.held) / MAX_HELD_RECORDS, self.held_bytes / MAX_HELD_BYTES)

    def pop(self, count: int) -> Messages:
        taken = self.held if count >= len(self.held) else self.held[:count]
        self.held, self.times_ms = self.held[count:], self.times_ms[count:]
        self.held_bytes = self.held_bytes - taken.size_bytes() if self.held else 0
        return taken

    def turns(self, limit: int) -> tuple[NDArray[np.int64], int]:
        """When the first records are due, and the earliest that any after them can be.

        A record is due no later than its successor, so one far in the future can't block its topic,
        and no earlier than its predecessor, so a topic's own order stands.
        """
        times = self.times_ms[: limit + 1]
        is_whole = self.drained and len(self.held) <= limit
        due = np.minimum(times[:-1], times[1:])
        due = np.maximum.accumulate(np.concatenate((due, times[-1:])) if is_whole else due)
        return due, int(_NEVER.max if is_whole else due[-1] if len(due) else _NEVER.min)


class Inbox:
    def __init__(self, offsets: list[int], times_of: Callable[[Messages], NDArray[np.int64]]) -> None:
        """`offsets` are where each input resumes."""
        self.queues = [Queue(offset) for offset in offsets]
        self._times_of = times_of

    def add(self, source: int, messages: Messages | None, reached: int) -> None:
        """Take an input's next records, or with None its word that it has no more below `reached`."""
        queue = self.queues[source]
        if messages and messages.offsets[0] < queue.reached:
            messages = messages[int(np.searchsorted(messages.offsets, queue.reached)) :]
        queue.reached, queue.drained = max(queue.reached, reached), messages is None
        if not messages:
            return
        queue.held = Messages.concat([queue.held, messages]) if queue.held else messages
        if len(self.queues) > 1:
            queue.times_ms = np.concatenate((queue.times_ms, self._times_of(messages)))
            queue.held_bytes += messages.size_bytes()

    def take(self, limit: int) -> Messages | None:
        """Up to `limit` records whose turn has come."""
        if not any(queue.held for queue in self.queues):
            return None
        if len(self.queues) == 1:
            return self.queues[EVENTS].pop(limit)
        events, labels = self.queues[EVENTS], self.queues[LABELS]
        (events_due, next_event), (labels_due, next_label) = events.turns(limit), labels.turns(limit)
        events_due, labels_due = events_due[events_due <= next_label], labels_due[labels_due < next_event]
        order = np.argsort(np.concatenate((events_due, labels_due)), kind="stable")[:limit]
        if not len(order):
            return None
        is_label = order >= len(events_due)
        label_count = int(is_label.sum())
        event_count = len(order) - label_count
        both = Messages.concat([events.pop(event_count), labels.pop(label_count)])
        return both.take((order - is_label * (len(events_due) - event_count)).tolist())
