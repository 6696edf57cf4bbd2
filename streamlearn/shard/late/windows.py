"""When windows may close, and which events stay when more wait than fit."""

import numpy as np

from streamlearn.compiled.compiling import inlined
from streamlearn.compiled.hashing import Integers
from streamlearn.shard.late.clock import FARTHEST_MS
from streamlearn.shard.late.queue import ALIVE, HEAD, ID, ID_REST, LABEL, TAIL, Parts, remove

# The places in the watch over the labels topic: its latest time, whether it seems to be behind, the events since its
# last label, its recent labels and the events among those, and how many more windows may close at once. Then its
# latest time before a silence, and until when it is taken to be catching up after that.
LATEST_MS, IS_BEHIND, SILENCE, LABELS, EVENTS, CREDIT, SILENT_SINCE_MS, CATCHING_UP_UNTIL_MS = range(8)
# It is behind while its labels are older than this share of the window.
LAG_SHARE = 10
# It is also behind once it is silent for so many times its usual count of events, and for so many more.
SILENT_GAPS, SILENT_EVENTS = 30, 100
# It has that share of the window to catch up after a silence, or at most this. Its backlog may be dated when sent.
MOST_CATCHING_UP_MS = 3_600_000
# Its usual count is taken from at least so many labels, and at most so many.
LEAST_LABELS, MOST_LABELS = 10, 256
# So many windows close at once, and then so many for each record. That keeps a batch within its transaction's time.
BURST, CLOSINGS_PER_RECORD = 32_768, 16

# When too many wait, one in so many more leaves, which pays for the look at them all.
SPARE_SHARE = 16
# An id's rank is the logarithm of 52 bits of its hash, in steps of 1/64 of an octave.
RANKS = 53 * 64


def new_watch() -> Integers:
    return np.array([-FARTHEST_MS, 0, 0, 0, 0, BURST, -FARTHEST_MS, -FARTHEST_MS])


@inlined
def labels_until(watch: Integers, now_ms: int, time_ms: int, is_event: bool, is_of_topic: bool, window_ms: int) -> int:
    """Note a record, which may be one of the labels topic. Returns the time up to which all labels seem to be in."""
    longest = SILENT_EVENTS + SILENT_GAPS * watch[EVENTS] // max(watch[LABELS], 1)
    was_silent = watch[LABELS] >= LEAST_LABELS and watch[SILENCE] > longest
    # A clock that was set back takes the deadline along.
    deadline_ms = now_ms + min(window_ms // LAG_SHARE, MOST_CATCHING_UP_MS)
    watch[CATCHING_UP_UNTIL_MS] = min(watch[CATCHING_UP_UNTIL_MS], deadline_ms)
    if is_of_topic and was_silent and not is_catching_up(watch, now_ms):
        watch[SILENT_SINCE_MS], watch[CATCHING_UP_UNTIL_MS] = watch[LATEST_MS], deadline_ms
    watch[LATEST_MS] = min(max(watch[LATEST_MS], time_ms) if is_of_topic else watch[LATEST_MS], now_ms)
    if is_of_topic:
        watch[IS_BEHIND] = now_ms - watch[LATEST_MS] > window_ms // LAG_SHARE
        watch[EVENTS] += min(watch[SILENCE], longest)
        watch[LABELS], watch[SILENCE] = watch[LABELS] + 1, 0
        if watch[LABELS] >= MOST_LABELS:
            watch[LABELS], watch[EVENTS] = watch[LABELS] // 2, watch[EVENTS] // 2
    elif is_event:
        watch[SILENCE] += 1
        watch[IS_BEHIND] |= watch[LABELS] >= LEAST_LABELS and watch[SILENCE] > longest
    heard_ms = watch[LATEST_MS] if watch[IS_BEHIND] else now_ms
    return int(min(heard_ms, watch[SILENT_SINCE_MS]) if is_catching_up(watch, now_ms) else heard_ms)


@inlined
def is_catching_up(watch: Integers, now_ms: int) -> bool:
    return bool(now_ms < watch[CATCHING_UP_UNTIL_MS])


@inlined
def rank_of(id_rest: int) -> int:
    return int((np.float64((id_rest >> 12 & 2**52 - 1) + 1).view(np.int64) >> 46) - 1023 * 64)


@inlined
def thin_out(events: Parts, most: int, counts: Integers) -> tuple[int, int]:
    """Remove the events of the highest ranks until there is room to spare. Returns how many, and how many had a label.

    Those that stay to the end of their windows are then a uniform sample. `counts` is working space, for each rank.
    """
    entries, details, _, cursors = events
    counts.fill(0)
    for position in range(cursors[HEAD], cursors[TAIL]):
        counts[rank_of(entries[position, ID_REST])] += entries[position, ID] != 0
    excess, bar, removed = cursors[ALIVE] - most + most // SPARE_SHARE, RANKS, 0
    while removed < excess:
        bar -= 1
        removed += counts[bar]
    labelled = 0
    for position in range(cursors[HEAD], cursors[TAIL]):
        if entries[position, ID] and rank_of(entries[position, ID_REST]) >= bar:
            labelled += not np.isnan(details[position, LABEL])
            remove(events, position)
    return int(removed), labelled
