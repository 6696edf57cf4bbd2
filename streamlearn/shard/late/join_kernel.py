"""The loop that pairs labels with events. It sees ids and times; what they stand for is kept by position."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.calling import typed_once
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.compiled.hashing import Integers
from streamlearn.features.labels import REFUSED
from streamlearn.learn.array_types import Doubles
from streamlearn.records import LABELS, LEARN, SCORE
from streamlearn.shard.late import plan_kernel as plan
from streamlearn.shard.late import windows
from streamlearn.shard.late.clock import FARTHEST_MS, NOW_MS, observe
from streamlearn.shard.late.plan_kernel import Draft, bring_class, code_of, is_new_class, learn, note, remember, step
from streamlearn.shard.late.queue import (
    ABSENT,
    ALIVE,
    ID,
    ID_REST,
    LABEL,
    SINCE_MS,
    Parts,
    clamp_times,
    find,
    oldest,
    pop,
    push,
    remove,
)

# The label of an id that was completed in format 1, which kept none.
UNKNOWN_LABEL = math.inf
# The waiting events, the waiting labels, and the ids that are completed.
Queues = tuple[Parts, Parts, Parts]


class Rows(NamedTuple):
    """A label is given by its hash, or in regression by its value. Rows of kind 0 are skipped."""

    ids: Integers
    times_ms: Integers
    kinds: NDArray[np.uint8]
    sources: NDArray[np.uint8]
    labels: Doubles


class Rules(NamedTuple):
    ttl_ms: int
    most: int
    # 0 for none.
    window_ms: int
    # As in `Rows.labels`. NaN for none.
    default: float
    # No window closes that ends after this.
    labels_until_ms: int


@typed_once
@kernel
def pair(
    rows: Rows, rules: Rules, clock: Integers, watch: Integers, queues: Queues, draft: Draft, scratch: Integers
) -> None:
    """Turn rows into the model's steps: score an event, learn a code for one, or both.

    Every event takes a position in `events`, in order, and so does every label noted WAITS in `labels`.
    """
    events, counters, window_ms = queues[0], draft.counters, rules.window_ms
    for row in range(len(rows.kinds)):
        kind, time_ms = rows.kinds[row], min(max(rows.times_ms[row], -FARTHEST_MS), FARTHEST_MS)
        if kind & LEARN and code_of(draft, rows.labels[row]) == REFUSED:
            note(draft, plan.ROW_REFUSED, row)
            continue
        if not kind:
            continue
        is_event = kind & SCORE != 0
        since_ms = observe(clock, time_ms, is_event, window_ms or rules.ttl_ms)
        # A label that straggles in after a pause must not backdate the windows that have opened since.
        if is_event or not window_ms:
            clamp_times(events, since_ms)
        clamp_times(queues[1], since_ms)
        clamp_times(queues[2], since_ms)
        closing_ms = forgetting_ms = clock[NOW_MS]
        if window_ms:
            # A record that comes late closes only what was due at its own time, since more of its age may follow.
            heard_ms = windows.labels_until(
                watch, closing_ms, time_ms, is_event, rows.sources[row] == LABELS, window_ms
            )
            closing_ms = min(heard_ms, time_ms, rules.labels_until_ms)
            # Likewise, labels that run ahead of the events must not push out those that the events will need.
            forgetting_ms = min(forgetting_ms, time_ms) if is_event else -FARTHEST_MS
        _close(queues, rules, closing_ms - (window_ms or rules.ttl_ms), since_ms, watch, draft)
        _forget(queues, forgetting_ms - rules.ttl_ms, FARTHEST_MS, draft)
        # The labels that a silence held back count, whenever they are dated.
        dated_ms = -FARTHEST_MS if windows.is_catching_up(watch, clock[NOW_MS]) else time_ms
        _take(rows, row, rules, dated_ms, since_ms, queues, draft)
        if window_ms and events[3][ALIVE] > rules.most:
            removed, labelled = windows.thin_out(events, rules.most, scratch)
            counters[plan.OVERFLOWED_EVENTS] += removed
            counters[plan.OVERFLOWED_LABELS] += labelled
        while pop(events, -2 * FARTHEST_MS, rules.most) != ABSENT:
            counters[plan.OVERFLOWED_EVENTS] += 1
        _forget(queues, -2 * FARTHEST_MS, rules.most, draft)


@inlined
def _take(rows: Rows, row: int, rules: Rules, time_ms: int, since_ms: int, queues: Queues, draft: Draft) -> None:
    events, labels, completed = queues
    kind, first, rest, own = rows.kinds[row], rows.ids[row, 0], rows.ids[row, 1], rows.labels[row]
    event = early = done = scored = ABSENT
    if first:
        event = find(events, first, rest)
        early = find(labels, first, rest) if event == ABSENT else ABSENT
        done = find(completed, first, rest) if event == early == ABSENT else ABSENT
    if kind & SCORE:
        repeated = done != ABSENT or event != ABSENT
        draft.counters[plan.REPEATED_EVENTS] += repeated
        scored = push(events, 0 if repeated else first, rest, since_ms)
        for place in range(events[1].shape[1]):
            events[1][scored, place] = math.nan
        step(draft, scored, row)
        event = event if repeated else scored
        if is_new_class(draft, rules.default):
            bring_class(draft, rules.default, plan.DEFAULT_ADDS_CLASS, 0)

    # The label that the id has had, if any, and whether the event has yet to get it.
    label, is_fresh, adds, source = math.nan, False, plan.ROW_ADDS_CLASS, row
    if early != ABSENT:
        label = labels[1][early, LABEL]
    elif done != ABSENT:
        label = completed[1][done, LABEL]
    elif event != ABSENT and rules.window_ms:
        label = events[1][event, LABEL]
    if early != ABSENT and scored != ABSENT:
        remove(labels, early)
        is_fresh, adds, source = True, plan.WAITING_ADDS_CLASS, early
        if code_of(draft, label) == REFUSED:
            note(draft, plan.WAITING_REFUSED, early)
            label, is_fresh = math.nan, False

    if kind & LEARN:
        is_over = done != ABSENT or (label == label and not rules.window_ms)
        if rules.window_ms and event != ABSENT:
            is_over = time_ms > events[0][event, SINCE_MS] + rules.window_ms
        if label in (own, UNKNOWN_LABEL) or (is_over and label != label and own == rules.default):
            draft.counters[plan.DUPLICATES] += 1
        elif is_over:
            draft.counters[plan.TOO_LATE] += 1
            note(draft, plan.ROW_TOO_LATE, row)
        elif code_of(draft, own) == REFUSED:
            # The default label has just taken the last room for a class.
            note(draft, plan.ROW_REFUSED, row)
        else:
            draft.counters[plan.CORRECTIONS] += label == label
            label, is_fresh, adds, source = own, event != ABSENT, plan.ROW_ADDS_CLASS, row
            if event == ABSENT:
                if early != ABSENT:
                    remove(labels, early)
                labels[1][push(labels, first, rest, since_ms), LABEL] = own
                note(draft, plan.WAITS, row)

    if is_fresh:
        # A step brings one class at most, and the one that scores may have brought the default.
        is_new = is_new_class(draft, label)
        if event != scored or (is_new and rules.window_ms):
            step(draft, event, ABSENT)
        if is_new:
            bring_class(draft, label, adds, source)
        remember(draft, code_of(draft, label))
        events[1][event, LABEL] = label
        if not rules.window_ms:
            learn(draft, code_of(draft, label))
            if first:
                _complete(queues, event, since_ms)


@inlined
def _close(queues: Queues, rules: Rules, before_ms: int, since_ms: int, watch: Integers, draft: Draft) -> None:
    """End the wait of the events that came before a time. Those with a label or a default are learned."""
    events = queues[0]
    watch[windows.CREDIT] = min(watch[windows.CREDIT] + windows.CLOSINGS_PER_RECORD, windows.BURST)
    while watch[windows.CREDIT]:
        event = oldest(events)
        if event == ABSENT or events[0][event, SINCE_MS] >= before_ms:
            return
        is_silent = math.isnan(events[1][event, LABEL])
        label = rules.default if is_silent else events[1][event, LABEL]
        if is_silent and is_new_class(draft, label):
            step(draft, event, ABSENT)
            bring_class(draft, label, plan.DEFAULT_ADDS_CLASS, 0)
        # A label that a frozen model took, or another shard's, may be of no class here.
        if math.isnan(label) or is_new_class(draft, label) or code_of(draft, label) == REFUSED:
            draft.counters[plan.EXPIRED_EVENTS] += 1
        else:
            step(draft, event, ABSENT)
            learn(draft, code_of(draft, label))
            remember(draft, code_of(draft, label) if is_silent else math.nan)
            draft.counters[plan.DEFAULTS] += is_silent
        if rules.window_ms or not is_silent:
            watch[windows.CREDIT] -= 1
            _complete(queues, event, since_ms)
        else:
            remove(events, event)


@inlined
def _complete(queues: Queues, event: int, since_ms: int) -> None:
    (entries, details, _, _), _, completed = queues
    position = push(completed, entries[event, ID], entries[event, ID_REST], since_ms)
    completed[1][position, LABEL] = details[event, LABEL]
    remove(queues[0], event)


@inlined
def _forget(queues: Queues, before_ms: int, most: int, draft: Draft) -> None:
    """Drop the labels and completed ids that came before a time, or are more than the most, oldest first."""
    _, labels, completed = queues
    position = pop(labels, before_ms, most)
    while position != ABSENT:
        overflowed = labels[3][ALIVE] >= most
        draft.counters[plan.OVERFLOWED_LABELS if overflowed else plan.EXPIRED_LABELS] += 1
        note(draft, plan.OVERFLOWED if overflowed else plan.EXPIRED, position)
        position = pop(labels, before_ms, most)
    while pop(completed, before_ms, most) != ABSENT:
        pass
