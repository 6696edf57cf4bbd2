"""When windows may close, and which events stay when more wait than fit."""

import numpy as np

from streamlearn.compiled.compiling import inlined
from streamlearn.compiled.hashing import Integers
from streamlearn.shard.late.clock import FARTHEST_MS
from streamlearn.shard.late.queue import ALIVE, HEAD, ID, ID_REST, TAIL, Parts, remove

# The places in the watch over the labels topic: its latest time, whether it seems to be behind, the events since its
# last label, its recent labels and the events among those, and how many more windows may close at once.
LATEST_MS, IS_BEHIND, SILENCE, LABELS, EVENTS, CREDIT = range(6)
# It is behind while its labels are older than this share of the window.
LAG_SHARE = 10
# It is also behind once it is silent for so many times its usual count of events, and for so many more.
SILENT_GAPS, SILENT_EVENTS = 30, 100
# Its usual count is taken from at least so many labels, and at most so many.
LEAST_LABELS, MOST_LABELS = 10, 256
# So many windows close at once, and then so many for each record. That keeps a batch within its transaction's time.
BURST, CLOSINGS_PER_RECORD = 32_768, 16

# When too many wait, one in so many more leaves, which pays for the look at them all.
SPARE_SHARE = 16
# An id's rank is the logarithm of 52 bits of its hash, in steps of 1/64 of an octave.
RANKS = 53 * 64


def new_watch() -> Integers:
    return np.array([-FARTHEST_MS, 0, 0, 0, 0, BURST])


@inlined
def labels_until(watch: Integers, now_ms: int, time_ms: int, is_event: bool, is_of_topic: bool, window_ms: int) -> int:
    """Note a record, which may be one of the labels topic. Returns the time up to which all labels seem to be in."""
    watch[LATEST_MS] = min(max(watch[LATEST_MS], time_ms) if is_of_topic else watch[LATEST_MS], now_ms)
    longest = SILENT_EVENTS + SILENT_GAPS * watch[EVENTS] // max(watch[LABELS], 1)
    if is_of_topic:
        watch[IS_BEHIND] = now_ms - watch[LATEST_MS] > window_ms // LAG_SHARE
        watch[EVENTS] += min(watch[SILENCE], longest)
        watch[LABELS], watch[SILENCE] = watch[LABELS] + 1, 0
        if watch[LABELS] >= MOST_LABELS:
            watch[LABELS], watch[EVENTS] = watch[LABELS] // 2, watch[EVENTS] // 2
    elif is_event:
        watch[SILENCE] += 1
        watch[IS_BEHIND] |= watch[LABELS] >= LEAST_LABELS and watch[SILENCE] > longest
    return int(watch[LATEST_MS] if watch[IS_BEHIND] else now_ms)


@inlined
def rank_of(id_rest: int) -> int:
    return int((np.float64((id_rest >> 12 & 2**52 - 1) + 1).view(np.int64) >> 46) - 1023 * 64)


@inlined
def thin_out(events: Parts, most: int, counts: Integers) -> int:
    """Remove the events of the highest ranks until there is room to spare, and return how many.

    Those that stay to the end of their windows are then a uniform sample. `counts` is working space, for each rank.
    """
    entries, _, _, cursors = events
    counts.fill(0)
    for position in range(cursors[HEAD], cursors[TAIL]):
        counts[rank_of(entries[position, ID_REST])] += entries[position, ID] != 0
    excess, bar, removed = cursors[ALIVE] - most + most // SPARE_SHARE, RANKS, 0
    while removed < excess:
        bar -= 1
        removed += counts[bar]
    for position in range(cursors[HEAD], cursors[TAIL]):
        if entries[position, ID] and rank_of(entries[position, ID_REST]) >= bar:
            remove(events, position)
    return int(removed)
