"""The time of a stream, as its records tell it, when any one of them may be wrong."""

import numpy as np

from streamlearn.compiled.compiling import inlined
from streamlearn.compiled.hashing import Integers

# A step of more than this share of the time to live counts once so many records in a row have made it.
STEP_SHARE, WITNESSES = 10, 5
# So many events in a row that are older than the time to live show that the clock itself went wrong.
REWIND_EVENTS = 1000
# Times are held within this, so that no sum of them overflows.
FARTHEST_MS = 2**61

# The places in the clock's array. The latest times follow, newest first.
NOW_MS, STALE_EVENTS, LATEST_MS = range(3)
SIZE = LATEST_MS + WITNESSES


def new_clock() -> Integers:
    clock = np.full(SIZE, -FARTHEST_MS)
    clock[STALE_EVENTS] = 0
    return clock


@inlined
def observe(clock: Integers, time_ms: int, is_event: bool, ttl_ms: int) -> int:
    """Advance by a record's time. Returns the time that it waits from: its own, or the clock's if later."""
    earliest = latest = time_ms = min(max(time_ms, -FARTHEST_MS), FARTHEST_MS)
    for place in range(SIZE - 1, LATEST_MS, -1):
        clock[place] = clock[place - 1]
        earliest, latest = min(earliest, clock[place]), max(latest, clock[place])
    clock[LATEST_MS] = time_ms
    now_ms = int(clock[NOW_MS])
    clock[STALE_EVENTS] = clock[STALE_EVENTS] + is_event if time_ms < now_ms - ttl_ms else 0
    if clock[STALE_EVENTS] >= REWIND_EVENTS:
        now_ms, clock[STALE_EVENTS] = latest, 0
    now_ms = max(now_ms, earliest)
    if time_ms <= now_ms + ttl_ms // STEP_SHARE:
        now_ms = max(now_ms, time_ms)
    clock[NOW_MS] = now_ms
    return max(now_ms, time_ms)
