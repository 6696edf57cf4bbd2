"""The order in which a shard's inputs are applied."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn.codecs.messages import Messages
from streamlearn.records import EVENTS, LABELS
from streamlearn.worker.inbox import Inbox


def new_inbox(inputs=2):
    return Inbox([0] * inputs, lambda messages: messages.timestamps_ms)


def deliver(inbox, source, times):
    start, count = inbox.buffers[source].fetch_offset, len(times)
    columns = (
        np.arange(start, start + count),
        np.array(times, np.int64),
        np.full(count, source, np.uint8),
        np.zeros(count, np.int32),
    )
    inbox.buffers[source].add(Messages([None] * count, [b"{}"] * count, *columns) if times else None, start + count)


def drain(inbox, limit=100, batches=100):
    taken = []
    inbox.merge()
    for messages in filter(None, map(inbox.take, [limit] * batches)):
        assert len(messages) <= limit
        taken += zip(messages.sources.tolist(), messages.offsets.tolist(), strict=True)
    return taken


def due(times):
    """The first one's time, or the earliest of its successors if it is ahead of most of them."""
    first, *successors = times[:101]
    return min(successors) if 2 * sum(time < first for time in successors) > len(successors) else first


def plain_merge(topics):
    """Take whichever head is due first."""
    heads, order = [0] * len(topics), []
    while left := [source for source in range(len(topics)) if heads[source] < len(topics[source])]:
        source = min(left, key=lambda s: due(topics[s][heads[s] :]))
        order.append((source, heads[source]))
        heads[source] += 1
    return order


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.lists(st.lists(st.integers(0, 12), max_size=25), min_size=1, max_size=5),
    st.booleans(),
    st.randoms(use_true_random=False),
)
def test_a_backlog_is_merged_in_one_order_however_it_is_fetched(topics, in_time_order, random):
    topics = [sorted(times) if in_time_order else times for times in topics]
    inbox, taken = new_inbox(len(topics)), []
    while unfinished := [source for source, buffer in enumerate(inbox.buffers) if not buffer.is_idle]:
        source = random.choice(unfinished)
        start = inbox.buffers[source].fetch_offset
        deliver(inbox, source, topics[source][start : start + random.randint(1, 6)])
        taken += drain(inbox, random.randint(1, 8), batches=random.randint(0, 2))
        assert inbox.offsets == [sum(s == own for s, _ in taken) for own in range(len(topics))]
    taken += drain(inbox)
    assert inbox.merged_bytes == 0
    assert taken == plain_merge(topics)
    if in_time_order:
        assert taken == sorted(taken, key=lambda place: (topics[place[0]][place[1]], *place))


@pytest.mark.parametrize("wrong", [2, 49])
@pytest.mark.parametrize("shift", [10**12, -(10**12)])
def test_wrong_times_in_a_row_leave_the_other_records_in_time_order(wrong, shift):
    topics = [list(range(source, 1200, 2)) for source in (EVENTS, LABELS)]
    topics[EVENTS][300 : 300 + wrong] = [time + shift for time in topics[EVENTS][300 : 300 + wrong]]
    inbox, taken = new_inbox(), []
    for start in range(0, 700, 7):
        for source, times in enumerate(topics):
            deliver(inbox, source, times[start : start + 7])
        taken += drain(inbox)
    assert taken == plain_merge(topics)
    assert [time for source, at in taken if 0 <= (time := topics[source][at]) < 1200] == sorted(
        time for times in topics for time in times if 0 <= time < 1200
    )


def test_an_idle_labels_topic_holds_nothing_back():
    inbox = new_inbox()
    deliver(inbox, LABELS, [])
    deliver(inbox, EVENTS, [5, 6])
    deliver(inbox, EVENTS, [])
    assert drain(inbox) == [(EVENTS, 0), (EVENTS, 1)]


def test_what_came_before_an_input_was_idle_does_not_wait_for_successors_once_more_has_come():
    inbox = new_inbox()
    for source, times in ((EVENTS, [1, 3]), (EVENTS, []), (EVENTS, [5]), (LABELS, [2]), (LABELS, [])):
        deliver(inbox, source, times)
    assert drain(inbox) == [(EVENTS, 0), (LABELS, 0), (EVENTS, 1)]


def test_one_event_far_in_the_future_does_not_let_the_labels_run_ahead():
    inbox = new_inbox()
    for source, times in ((EVENTS, [1, 10**15, 3, 5]), (LABELS, [2, 4, 6]), (EVENTS, []), (LABELS, [])):
        deliver(inbox, source, times)
    assert [source for source, _ in drain(inbox)] == [EVENTS, LABELS, EVENTS, EVENTS, LABELS, EVENTS, LABELS]


def test_records_that_do_not_fit_are_left_to_be_fetched_again():
    (buffer,), messages = new_inbox(1).buffers, Messages.of_events([None] * 8, [b"x" * 1000] * 8)
    buffer.add(messages, 9, room_bytes=messages[:5].size_bytes())
    assert (buffer.count, buffer.fetch_offset, buffer.size_bytes) == (4, 4, messages[:4].size_bytes())
    buffer.add(messages[4:], 9, room_bytes=0)
    assert (buffer.count, buffer.fetch_offset) == (4, 4)
    assert [len(part) for count in (1, 3) for part in buffer.pop(count)] == [1, 3]
    assert (buffer.count, buffer.size_bytes, buffer.next_offset) == (0, 0, 4)
