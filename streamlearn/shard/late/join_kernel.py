"""The loop that pairs labels with events. It sees ids and times; what they stand for is kept by position."""

import math

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.compiled.hashing import Integers
from streamlearn.features.labels import REFUSED, UNSEEN
from streamlearn.learn.array_types import Doubles
from streamlearn.records import LEARN, SCORE
from streamlearn.shard.late.clock import FARTHEST_MS, NOW_MS, observe
from streamlearn.shard.late.queue import ABSENT, ALIVE, Parts, clamp_times, find, pop, push, remove

# The counters of what didn't go as it should, named as in `Totals`, and their places.
JOIN_COUNTERS = (
    "expired_events",
    "overflowed_events",
    "repeated_events",
    "expired_labels",
    "overflowed_labels",
    "duplicate_labels",
)
EXPIRED_EVENTS, OVERFLOWED_EVENTS, REPEATED_EVENTS, EXPIRED_LABELS, OVERFLOWED_LABELS, DUPLICATES = range(6)
# What a note can say. The first three are about a row, and the rest about a waiting label's position.
WAITS, ROW_REFUSED, ROW_ADDS_CLASS, WAITING_REFUSED, WAITING_ADDS_CLASS, EXPIRED, OVERFLOWED = range(7)
# The places in the sizes: steps and notes written, classes known, the most classes, and whether to add any.
STEPS, NOTES, CLASSES, MOST_CLASSES, ADDS_CLASSES = range(5)
# The rows of the steps: the event's position, and the row that is scored, or ABSENT.
POSITION, ROW = range(2)
# The waiting events, the waiting labels, and the ids that have had both.
Queues = tuple[Parts, Parts, Parts]


@kernel
def pair(
    rows: tuple[Integers, Integers, NDArray[np.uint8], Doubles],
    limits: tuple[int, int],
    clock: Integers,
    queues: Queues,
    class_hashes: Doubles,
    sizes: Integers,
    steps: Integers,
    codes: Doubles,
    notes: Integers,
    counters: Integers,
) -> None:
    """Turn rows into the model's steps: score an event, learn a code for one, or both.

    A row's label is given by its hash, or in regression by its value. Rows of kind 0 are skipped.
    Every event takes a position in `events`, in order, and so does every label noted WAITS in `labels`.
    """
    ids, times_ms, kinds, label_hashes = rows
    ttl_ms, most = limits
    events, labels, completed = queues
    for row in range(len(kinds)):
        kind, first, rest = kinds[row], ids[row, 0], ids[row, 1]
        if kind & LEARN and _code_of(label_hashes[row], class_hashes, sizes) == REFUSED:
            _note(notes, sizes, ROW_REFUSED, row)
            continue
        if not kind:
            continue
        since_ms = observe(clock, times_ms[row], kind & SCORE != 0, ttl_ms)
        for queue in queues:
            clamp_times(queue, since_ms)
        _evict(queues, clock[NOW_MS] - ttl_ms, FARTHEST_MS, sizes, notes, counters)

        event = label = ABSENT
        done = False
        if first:
            event = find(events, first, rest)
            if event == ABSENT:
                label = find(labels, first, rest)
                done = label == ABSENT and find(completed, first, rest) != ABSENT

        scored = ABSENT
        if kind & SCORE:
            repeated = done or event != ABSENT
            counters[REPEATED_EVENTS] += repeated
            scored = push(events, 0 if repeated else first, rest, since_ms)
            _step(steps, codes, sizes, scored, row)
            event = event if repeated else scored

        # The label to learn: one that waited for this event, or else the row's own.
        label_hash, adds, source = math.nan, ROW_ADDS_CLASS, row
        if label != ABSENT and scored != ABSENT:
            remove(labels, label)
            if _code_of(labels[1][label, 0], class_hashes, sizes) == REFUSED:
                _note(notes, sizes, WAITING_REFUSED, label)
                label = ABSENT
            else:
                label_hash, adds, source = labels[1][label, 0], WAITING_ADDS_CLASS, label
        if kind & LEARN:
            if done or label != ABSENT:
                counters[DUPLICATES] += 1
            elif event != ABSENT:
                label_hash = label_hashes[row]
            else:
                labels[1][push(labels, first, rest, since_ms), 0] = label_hashes[row]
                _note(notes, sizes, WAITS, row)

        if label_hash == label_hash:
            if event != scored:
                _step(steps, codes, sizes, event, ABSENT)
            code = _code_of(label_hash, class_hashes, sizes)
            if code == UNSEEN and sizes[ADDS_CLASSES]:
                code, class_hashes[sizes[CLASSES]] = sizes[CLASSES], label_hash
                sizes[CLASSES] += 1
                _note(notes, sizes, adds, source)
            codes[sizes[STEPS] - 1] = code
            if first:
                remove(events, event)
                push(completed, first, rest, since_ms)
        _evict(queues, -2 * FARTHEST_MS, most, sizes, notes, counters)


@inlined
def _code_of(label_hash: float, class_hashes: Doubles, sizes: Integers) -> float:
    if not sizes[MOST_CLASSES]:
        return label_hash
    for code in range(sizes[CLASSES]):
        if class_hashes[code] == label_hash:
            return code
    return UNSEEN if sizes[CLASSES] < sizes[MOST_CLASSES] else REFUSED


@inlined
def _step(steps: Integers, codes: Doubles, sizes: Integers, position: int, row: int) -> None:
    steps[POSITION, sizes[STEPS]], steps[ROW, sizes[STEPS]], codes[sizes[STEPS]] = position, row, math.nan
    sizes[STEPS] += 1


@inlined
def _note(notes: Integers, sizes: Integers, what: int, where: int) -> None:
    notes[sizes[NOTES], 0], notes[sizes[NOTES], 1] = what, where
    sizes[NOTES] += 1


@inlined
def _evict(queues: Queues, before_ms: int, most: int, sizes: Integers, notes: Integers, counters: Integers) -> None:
    """Drop what came before a time, or is more than the most, oldest first."""
    events, labels, completed = queues
    while pop(events, before_ms, most) != ABSENT:
        counters[OVERFLOWED_EVENTS if events[3][ALIVE] >= most else EXPIRED_EVENTS] += 1
    position = pop(labels, before_ms, most)
    while position != ABSENT:
        overflowed = labels[3][ALIVE] >= most
        counters[OVERFLOWED_LABELS if overflowed else EXPIRED_LABELS] += 1
        _note(notes, sizes, OVERFLOWED if overflowed else EXPIRED, position)
        position = pop(labels, before_ms, most)
    while pop(completed, before_ms, most) != ABSENT:
        pass
