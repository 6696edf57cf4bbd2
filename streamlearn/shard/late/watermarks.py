"""How far a stream's time has got, when some of its records are dated wrongly."""

import numpy as np

from streamlearn.compiled.array_types import Integers
from streamlearn.compiled.compiling import inlined, kernel
from streamlearn.config.settings import MAX_LABELS_TOPICS
from streamlearn.stored import State, Stored, array_of, require, value_of

# A time is judged among so many neighbours, so fewer than half of them can be wrong in a row.
NEIGHBOURS = 101
# A time is believed up to so many usual gaps past their median, or half as many past the watermark. In a steady stream
# those agree. The first finds the stream again after a pause, and the second follows one that thins out.
_REACH = 100
# Times are held within this, so that no sum of them overflows.
FARTHEST_MS = 2**61

# The rows of the watermarks. Those of further labels topics follow the first, as their sources do.
OF_EVENTS, OF_LABELS = range(2)
# The places in a row: the watermark, how many times it has seen, the latest of those in a ring, and the same in order.
WATERMARK_MS, SEEN, _RING = range(3)
_SORTED = _RING + NEIGHBOURS
# The places in a labels topic's hold: where its watermark stood when it began, the events' time at which it ends,
# whether its labels may be dated by when they were sent, and how many in a row have looked late. Then all its labels.
_HELD_AT_MS, _HELD_UNTIL_MS, _IS_DOUBTED, _LATE_RUN, RECEIVED = range(5)
_BACKLOG_RUN = 10


class Watermarks(Stored):
    """The watermark of a shard's events, and one for each labels topic. The join's kernel moves them.

    Where there is no labels topic, the labels have a watermark without a name.
    """

    def __init__(self) -> None:
        self.topics: tuple[str, ...] = ("",)
        self.rows = np.zeros((2, _SORTED + NEIGHBOURS), np.int64)
        self.rows[:, WATERMARK_MS] = -FARTHEST_MS
        # A row for each of the labels' watermarks.
        self.holds = np.array([[-FARTHEST_MS, -FARTHEST_MS, 0, 0, 0]])

    @property
    def events_ms(self) -> int:
        return int(self.rows[OF_EVENTS, WATERMARK_MS])

    def follow(self, topics: tuple[str, ...]) -> None:
        """Go on with these topics. A new one starts where the slowest stands."""
        slowest = int(self.rows[OF_LABELS:, WATERMARK_MS].argmin())
        places = np.array([self.topics.index(name) if name in self.topics else slowest for name in topics])
        self.rows, self.holds = self.rows[[OF_EVENTS, *(OF_LABELS + places)]], self.holds[places]
        self.holds[:, RECEIVED] *= [name in self.topics for name in topics]
        self.topics = topics

    def to_state(self) -> State:
        return {"topics": list(self.topics), "rows": self.rows[:, :_SORTED].copy(), "holds": self.holds}

    def load(self, state: State) -> None:
        topics = value_of(state, "topics", tuple[str, ...])
        require(0 < len(topics) <= MAX_LABELS_TOPICS, "the count of labels topics")
        self.follow(topics)
        self.rows[:, :_SORTED] = array_of(state, "rows", np.int64, (len(self.rows), _SORTED))
        self.holds = array_of(state, "holds", np.int64, self.holds.shape)
        require(are_times(self.rows) and are_times(self.holds // 2), "a watermark")
        for row in self.rows:
            require(row[SEEN] >= 0, "a watermark's count")
            latest = row[_RING:_SORTED][: row[SEEN]]
            row[_SORTED:][: len(latest)] = np.sort(latest)


def are_times(values: Integers) -> bool:
    return bool(((values >= -FARTHEST_MS) & (values <= FARTHEST_MS)).all())


@inlined
def observe(row: Integers, time_ms: int) -> int:
    """Move a watermark by a record's time. Returns that time, or the neighbours' median if it is far ahead of them.

    The watermark never falls once it has all its neighbours. Before that it does, if they show it to be far ahead.
    """
    before_ms = row[WATERMARK_MS] if row[SEEN] >= NEIGHBOURS else -FARTHEST_MS
    last = _add_neighbour(row, time_ms) - 1
    median_ms = row[_SORTED + last // 2]
    # By the nearer quartile, since old records and wrong ones each widen only one side.
    quarter_ms = min(median_ms - row[_SORTED + last // 4], row[_SORTED + last - last // 4] - median_ms)
    reach_ms = _REACH * (quarter_ms / max(last / 4, 1))
    if row[WATERMARK_MS] - median_ms <= reach_ms:
        before_ms = row[WATERMARK_MS]
    believed_ms = time_ms if time_ms - median_ms <= reach_ms or time_ms - before_ms <= reach_ms / 2 else median_ms
    row[WATERMARK_MS] = max(believed_ms, median_ms, before_ms)
    return int(believed_ms)


@inlined
def _add_neighbour(row: Integers, time_ms: int) -> int:
    """It takes the place of the earliest to have come, once there is no room. Returns how many there are."""
    ordered, slot = row[_SORTED:], _RING + row[SEEN] % NEIGHBOURS
    count, at = min(row[SEEN] + 1, NEIGHBOURS), row[SEEN]
    if at >= NEIGHBOURS:
        at = 0
        while ordered[at] != row[slot]:
            at += 1
    while at + 1 < count and ordered[at + 1] < time_ms:
        ordered[at] = ordered[at + 1]
        at += 1
    while at and ordered[at - 1] > time_ms:
        ordered[at] = ordered[at - 1]
        at -= 1
    ordered[at] = row[slot] = time_ms
    row[SEEN] += 1
    return int(count)


@inlined
def present(row: Integers) -> int:
    """The time from which an old record waits. While the watermark may still fall, that is the latest time seen."""
    return int(row[_SORTED + row[SEEN] - 1] if 0 < row[SEEN] <= NEIGHBOURS else row[WATERMARK_MS])


@inlined
def observe_label(rows: Integers, holds: Integers, topic: int, time_ms: int, is_timed: bool, grace_ms: int) -> int:
    """`observe` for a topic's labels. Those that end a gap get a grace, in which their watermark counts as it stood.

    The labels that the gap held back may be dated when they were sent, or come a partition at a time. So once
    one of them has no time of its own or is far ahead, none is believed to be later than that watermark.
    """
    row, hold = rows[OF_LABELS + topic], holds[topic]
    before_ms, events_ms = row[WATERMARK_MS], rows[OF_EVENTS, WATERMARK_MS]
    believed_ms = observe(row, time_ms)
    now_ms = max(events_ms, row[WATERMARK_MS])
    hold[RECEIVED] += 1
    if events_ms >= hold[_HELD_UNTIL_MS] and before_ms < now_ms - grace_ms:
        hold[_HELD_AT_MS], hold[_HELD_UNTIL_MS], hold[_IS_DOUBTED] = before_ms, now_ms + grace_ms, 0
    # A watermark that falls takes the hold's end along.
    hold[_HELD_UNTIL_MS] = min(hold[_HELD_UNTIL_MS], now_ms + grace_ms)
    hold[_IS_DOUBTED] |= not is_timed or believed_ms < time_ms
    return min(believed_ms, _topic_until(rows, holds, topic)) if hold[_IS_DOUBTED] else believed_ms


@inlined
def observe_match(rows: Integers, hold: Integers, looks_late: bool, grace_ms: int) -> None:
    """For a label that has found its event. While all such labels look late, a doubted backlog is still being sent."""
    events_ms = rows[OF_EVENTS, WATERMARK_MS]
    hold[_LATE_RUN] = hold[_LATE_RUN] + 1 if looks_late else 0
    if hold[_IS_DOUBTED] and hold[_LATE_RUN] >= _BACKLOG_RUN and events_ms < hold[_HELD_UNTIL_MS]:
        hold[_HELD_UNTIL_MS] = max(hold[_HELD_UNTIL_MS], events_ms + grace_ms)


@inlined
def labels_until(rows: Integers, holds: Integers) -> int:
    """The time up to which the labels of all topics are in."""
    until_ms = FARTHEST_MS
    for topic in range(len(holds)):
        until_ms = min(until_ms, _topic_until(rows, holds, topic))
    return until_ms


@inlined
def _topic_until(rows: Integers, holds: Integers, topic: int) -> int:
    is_held = rows[OF_EVENTS, WATERMARK_MS] < holds[topic, _HELD_UNTIL_MS]
    return int(min(holds[topic, _HELD_AT_MS] if is_held else FARTHEST_MS, rows[OF_LABELS + topic, WATERMARK_MS]))


@kernel
def due_times(times_ms: Integers, successors: int, floor_ms: int, due_ms: Integers) -> None:
    """When each of a partition's records is due in a merge: at its time, and never before its predecessor.

    One that is ahead of most of so many successors is due with the earliest of them, so it can't block its partition.
    """
    for row in range(len(times_ms)):
        following, earliest_ms, passed = times_ms[row + 1 : row + 1 + successors], times_ms[row], 0
        for other_ms in following:
            earliest_ms = min(earliest_ms, other_ms)
            passed += other_ms < times_ms[row]
        floor_ms = due_ms[row] = max(floor_ms, earliest_ms if 2 * passed > len(following) else times_ms[row])
