"""Whether one field's values in one segment have left their own past.

A **histogram** has the shares of the last 500 events or so, as 16-bit fractions. An **envelope** has each bin's largest
share in the histograms of some period, so that the envelope of a week holds every hour and weekday.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.array_types import Doubles, Integers
from streamlearn.compiled.compiling import inlined

Shares = NDArray[np.uint16]

# A field is judged after each window of events, and then the histogram loses an eighth.
WINDOW, _MEMORY, WHOLE = 64, 8, 2**15
ONE_EVENT = WHOLE // _MEMORY // WINDOW
# The first bin is of the events without the field. The last three hold the measures of a shift, so that an envelope
# also knows how far the field usually strays: the share of events that is outside the past, the share that is far
# outside it, and the part of the field's events that has gone.
BINS = 128
MISSING, VALUE_BINS = 0, 124
MOVED, NOVEL, GONE = range(VALUE_BINS + 1, BINS)
# The envelopes. The present period and the last one join the past later, or a gradual shift would take it along.
# At the end of an era, that era becomes the whole past.
PAST, ERA, LAST_PERIOD, PERIOD, OF_SHIFT = range(5)
ENVELOPES = 5
# A field's status. How many windows it has had and when they began, and the same for its present period. Its periods.
WINDOWS, FIRST_MS, PERIOD_WINDOW, PERIOD_MS, PERIODS = range(5)
# The last moment at which it was calm, the windows since a shift last stood out, and whether it has had a burst.
CALM_EVENT, CALM_MS, QUIET, IS_BURSTY = range(5, 9)
# Its latest shift: when that began, when it was found, when it last stood out, and in how many windows.
BEGAN_EVENT, BEGAN_MS, FOUND_MS, LAST_EVENT, LAST_MS, LASTED = range(9, 15)
# Its size, which is 0 for none, the bin that grew most, and that bin's share halfway up.
SIZE, NEW_BIN, HALFWAY = range(15, 18)
# Whether it has lasted so long that it joined the past. While it is back as a rhythm would be, since when.
IS_USUAL, BACK_EVENT, BACK_MS = range(18, 21)
# The last window's three measures. Then, of the shift, a usual and a new number.
LAST_MOVED, OLD_EXAMPLE, NEW_EXAMPLE = 21, 24, 25
STATUS = 26
# What is known of a field's runs, over all events: its last bin, and in this window its values and changes of bin.
LAST_BIN, VALUES, CHANGES = range(3)
# A window is held if its bin changes once at most. The last such bin, and how many more steps were to new bins than
# to known ones. Then whether the last window was held, and a count that is positive while nearly all were.
HELD_BIN, STEPS, WAS_HELD, HELD_LEAD = range(3, 7)
RUNS = 7

_DAY_MS = 86_400_000
_MEASURED_FROM, _JUDGED_FROM = 9, 20
# The least of each measure that is a shift, and the same before a week has shown what is rhythm.
_LEAST, _LEAST_IN_FIRST_WEEK = (0.2, 0.08, 0.3), (0.6, 0.2, 0.3)
_FIRST_WEEK_MS = 8 * _DAY_MS
_FAR, _TIMES_THE_USUAL, _LEAST_PRESENCE = 16, 1.5, 0.05
# After so many quiet windows a shift is over, and has left the histogram.
OVER, _FADED = 8, 32
# One that is over within both of these was a burst, such as the lines of one large order. From then on, the field's
# shifts must last for these windows.
_BURST_WINDOWS, _BURST_MS = 10, 1_800_000
# A shift that lasts so long is the field's new way.
_ACCEPTED_WINDOWS, _ACCEPTED_MS = 48, 4 * _DAY_MS
_PERIODS_OF_ERA = 32
# A field may hold one value at a time. It is taken for a counter once it has moved on so many times more than back.
_LEAST_STEPS, _HELD_FOR_EACH_OTHER = 3, 16
# A rhythm of the first week, of which only a part may have been seen, can last so long.
_LONGEST_RHYTHM_MS = 3 * _DAY_MS


@inlined
def follow_runs(runs: Integers, past: Shares) -> None:
    """At the end of a window of all events."""
    if runs[VALUES] >= WINDOW // 4:
        runs[WAS_HELD] = runs[CHANGES] <= 1
        runs[HELD_LEAD] += 1 if runs[WAS_HELD] else -_HELD_FOR_EACH_OTHER
        if not runs[CHANGES] and runs[LAST_BIN] != runs[HELD_BIN]:
            runs[STEPS] = max(runs[STEPS] + (-1 if past[runs[LAST_BIN] % BINS] else 1), 0)
            runs[HELD_BIN] = runs[LAST_BIN]
    runs[VALUES] = runs[CHANGES] = 0


@inlined
def close_window(
    now: Shares, envelopes: Shares, status: Doubles, runs: Integers, examples: Integers, event: int, time_ms: int
) -> None:
    """A time of 0 is unknown. `examples` has a cell for each bin."""
    status[WINDOWS] += 1
    if status[WINDOWS] == 1:
        # The field may have come in the middle of it.
        status[FIRST_MS] = status[PERIOD_MS] = time_ms
        status[QUIET] = _FADED
        now.fill(0)
        return
    if status[WINDOWS] == 2:
        for at in range(BINS):
            now[at] *= _MEMORY
    _measure(now, envelopes[PAST], status[WINDOWS] >= _MEASURED_FROM)
    excess = _excess(now, envelopes[PAST], status, runs, time_ms) if status[WINDOWS] >= _JUDGED_FROM else 0.0
    if excess <= 0.5:
        status[CALM_EVENT], status[CALM_MS] = event, time_ms
    if not status[BACK_MS] and _is_back(now, envelopes[PAST], status, excess > 1, time_ms):
        status[BACK_EVENT], status[BACK_MS] = status[CALM_EVENT], time_ms
        # Its first time was no shift either, if no earlier week could have shown the rhythm.
        status[SIZE] *= not _is_early(status)
    if status[BACK_MS]:
        _follow_return(now, envelopes, status, excess > 1, time_ms)
    elif excess > 1:
        _follow_shift(now, envelopes, status, examples, event, time_ms)
    else:
        status[QUIET] += 1
        is_brief = status[LASTED] < _BURST_WINDOWS and abs(status[LAST_MS] - status[BEGAN_MS]) < _BURST_MS
        if status[QUIET] == OVER and is_brief and time_ms:
            status[SIZE], status[IS_BURSTY] = 0, 1
        if status[QUIET] > _FADED:
            _remember(now, envelopes, status, time_ms)
    now[MISSING] = now[MOVED] = now[NOVEL] = now[GONE] = 0
    for at in range(BINS):
        now[at] -= np.uint16(now[at] + _MEMORY // 2) // np.uint16(_MEMORY)


@inlined
def _measure(now: Shares, past: Shares, has_past: bool) -> None:
    present = moved = novel = np.int32(0)
    for at in range(BINS):
        present = np.int32(present + now[at])
    now[MISSING] = max(WHOLE - int(present), 0)
    if not has_past:
        return
    for at in range(BINS):
        moved = np.int32(moved + max(np.int32(np.int32(now[at]) - past[at]), np.int32(0)))
        novel = np.int32(novel + max(np.int32(np.int32(now[at]) - _FAR * past[at]), np.int32(0)))
    # A field that few events have must lose more of them.
    gone = max(np.int32(now[MISSING]) - past[MISSING], 0) / (max(1 - past[MISSING] / WHOLE, 0) + _LEAST_PRESENCE)
    now[MOVED], now[NOVEL], now[GONE] = moved, novel, min(gone, WHOLE)


@inlined
def _excess(now: Shares, past: Shares, status: Doubles, runs: Integers, time_ms: int) -> float:
    """The largest of the measures, as a multiple of what it takes for a shift."""
    is_first_week = time_ms != 0 and abs(time_ms - status[FIRST_MS]) < _FIRST_WEEK_MS
    # New values are the way of a counter, and of a field that holds one at a time, such as the month.
    moves_on = runs[STEPS] >= _LEAST_STEPS or (runs[HELD_LEAD] > 0 and (is_first_week or runs[WAS_HELD] != 0))
    excess, presence = 0.0, max(1 - past[MISSING] / WHOLE, _LEAST_PRESENCE)
    for measure in range(GONE if moves_on else MOVED, BINS):
        least = (_LEAST_IN_FIRST_WEEK if is_first_week else _LEAST)[measure - MOVED]
        least *= WHOLE * (1.0 if measure == GONE else math.sqrt(presence))
        # A shift that has ended takes a while to leave the histogram.
        if now[measure] > 0.97 * status[LAST_MOVED + measure - MOVED]:
            excess = max(excess, now[measure] / max(least, _TIMES_THE_USUAL * past[measure]))
        status[LAST_MOVED + measure - MOVED] = now[measure]
    return excess


@inlined
def _is_early(status: Doubles) -> bool:
    return bool(status[BEGAN_MS] - status[FIRST_MS] <= _FIRST_WEEK_MS)


@inlined
def _is_back(now: Shares, past: Shares, status: Doubles, stands_out: bool, time_ms: int) -> bool:
    """Whether the last shift is back a day or a week later. One of the first week may have been found late."""
    if not status[FOUND_MS] or status[QUIET] < OVER:
        return False
    days, grown = (time_ms - status[FOUND_MS]) / _DAY_MS, int(status[NEW_BIN]) % BINS
    is_due = 0.75 < days < 2.5 or 5.25 < days < 8 if _is_early(status) else abs(days - 1) < 1 / 8 or abs(days - 7) < 0.5
    return bool(is_due and now[grown] > (past[grown] if stands_out else status[HALFWAY]))


@inlined
def _follow_return(now: Shares, envelopes: Shares, status: Doubles, stands_out: bool, time_ms: int) -> None:
    """A shift that is back is a rhythm once it ends again. If it goes on for too long, it is a shift of its own."""
    longest_ms = _LONGEST_RHYTHM_MS if _is_early(status) else 2 * (status[LAST_MS] - status[BEGAN_MS])
    if not stands_out and now[int(status[NEW_BIN]) % BINS] <= status[HALFWAY]:
        _accept(envelopes, status)
    elif stands_out and abs(time_ms - status[BACK_MS]) > longest_ms:
        status[CALM_EVENT], status[CALM_MS] = status[BACK_EVENT], status[BACK_MS]
        status[QUIET], status[FOUND_MS], status[BACK_MS] = _FADED, 0, 0
    else:
        _widen(envelopes[OF_SHIFT], now, VALUE_BINS + 1)


@inlined
def _follow_shift(
    now: Shares, envelopes: Shares, status: Doubles, examples: Integers, event: int, time_ms: int
) -> None:
    past, since_ms = envelopes[PAST], time_ms - status[FOUND_MS]
    if status[QUIET] >= _FADED:
        status[BEGAN_EVENT], status[BEGAN_MS], status[SIZE] = status[CALM_EVENT], status[CALM_MS], 0
        status[LASTED], status[IS_USUAL], status[FOUND_MS], since_ms = 0, 0, time_ms, 0.0
        # The periods hold the shift's start.
        for envelope in range(LAST_PERIOD, OF_SHIFT + 1):
            envelopes[envelope].fill(0)
    status[QUIET], status[LAST_EVENT], status[LAST_MS] = 0, event, time_ms
    status[LASTED] += 1
    _widen(envelopes[OF_SHIFT], now, VALUE_BINS + 1)
    size = max(now[MOVED], now[GONE]) / WHOLE
    if size > status[SIZE] and status[LASTED] >= _BURST_WINDOWS * status[IS_BURSTY]:
        grown = MISSING
        for at in range(VALUE_BINS + 1):
            grown = at if np.int32(now[at]) - past[at] > np.int32(now[grown]) - past[grown] else grown
        if not status[SIZE]:
            status[OLD_EXAMPLE] = _number_in(examples[1 + np.argmax(past[1 : VALUE_BINS + 1])])
        status[SIZE], status[NEW_BIN], status[NEW_EXAMPLE] = size, grown, _number_in(examples[grown])
        status[HALFWAY] = now[grown] / 2 + past[grown] / 2
    has_lasted = since_ms > _ACCEPTED_MS if time_ms else status[LASTED] > status[WINDOWS] / 5
    if has_lasted and status[LASTED] > _ACCEPTED_WINDOWS:
        status[IS_USUAL] = 1
        _accept(envelopes, status)


@inlined
def _number_in(cell: int) -> float:
    """NaN for a word."""
    return float(np.int64(cell).view(np.float64)) + 0.0


@inlined
def _accept(envelopes: Shares, status: Doubles) -> None:
    for envelope in (PAST, ERA):
        _widen(envelopes[envelope], envelopes[OF_SHIFT], BINS)
    status[QUIET], status[FOUND_MS], status[BACK_MS] = _FADED, 0, 0


@inlined
def _remember(now: Shares, envelopes: Shares, status: Doubles, time_ms: int) -> None:
    """A period is an eighth of the field's life so far, or else a day."""
    _widen(envelopes[PERIOD], now, BINS)
    windows = status[WINDOWS] - status[PERIOD_WINDOW]
    if windows < 2 or (windows < status[WINDOWS] / 8 and (windows < 4 or abs(time_ms - status[PERIOD_MS]) < _DAY_MS)):
        return
    status[PERIOD_WINDOW], status[PERIOD_MS] = status[WINDOWS], time_ms
    status[PERIODS] += 1
    for at in range(BINS):
        past, last = np.int64(envelopes[PAST, at]), np.int64(envelopes[LAST_PERIOD, at])
        era = max(np.int64(envelopes[ERA, at]), last)
        if at > VALUE_BINS:
            # A young field strays far by chance, which must soon be forgotten.
            past += (last - past) // _PERIODS_OF_ERA
        elif status[PERIODS] % _PERIODS_OF_ERA == 0:
            past, era = era, last
        envelopes[PAST, at], envelopes[ERA, at] = max(past, last), era
        envelopes[LAST_PERIOD, at], envelopes[PERIOD, at] = envelopes[PERIOD, at], 0


@inlined
def _widen(envelope: Shares, shares: Shares, bins: int) -> None:
    for at in range(bins):
        envelope[at] = max(envelope[at], shares[at])
