"""The order in which two topics are applied."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn.codecs.messages import Messages
from streamlearn.records import EVENTS, LABELS
from streamlearn.worker.inbox import Inbox


def new_inbox():
    return Inbox([0, 0], lambda messages: messages.timestamps_ms)


def deliver(inbox, source, times):
    start, count = inbox.queues[source].reached, len(times)
    columns = (np.arange(start, start + count), np.array(times, np.int64), np.full(count, source, np.uint8))
    inbox.add(source, Messages([None] * count, [b"{}"] * count, *columns) if times else None, start + count)


def drain(inbox, limit=100):
    taken = []
    while messages := inbox.take(limit):
        assert len(messages) <= limit
        taken += zip(messages.sources.tolist(), messages.offsets.tolist(), strict=True)
    return taken


def plain_merge(topics):
    """Take whichever head is due first, where a record is due no later than its successor."""
    heads, order = [0, 0], []
    while left := [source for source in (EVENTS, LABELS) if heads[source] < len(topics[source])]:
        source = min(left, key=lambda s: min(topics[s][heads[s] : heads[s] + 2]))
        order.append((source, heads[source]))
        heads[source] += 1
    return order


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.tuples(*[st.lists(st.integers(0, 12), max_size=25)] * 2), st.booleans(), st.randoms(use_true_random=False))
def test_a_backlog_is_merged_in_one_order_however_it_is_fetched(topics, in_time_order, random):
    topics = [sorted(times) if in_time_order else times for times in topics]
    inbox, taken = new_inbox(), []
    while unfinished := [source for source, queue in enumerate(inbox.queues) if not queue.drained]:
        source = random.choice(unfinished)
        start = inbox.queues[source].reached
        deliver(inbox, source, topics[source][start : start + random.randint(1, 6)])
        taken += drain(inbox, random.randint(1, 8))
        assert [q.next_offset for q in inbox.queues] == [sum(s == own for s, _ in taken) for own in (EVENTS, LABELS)]
    assert taken == plain_merge(topics)
    if in_time_order:
        assert taken == sorted(taken, key=lambda place: (topics[place[0]][place[1]], *place))


def test_an_idle_labels_topic_holds_nothing_back():
    inbox = new_inbox()
    deliver(inbox, LABELS, [])
    deliver(inbox, EVENTS, [5, 6])
    deliver(inbox, EVENTS, [])
    assert drain(inbox) == [(EVENTS, 0), (EVENTS, 1)]


def test_one_event_far_in_the_future_does_not_let_the_labels_run_ahead():
    inbox = new_inbox()
    for source, times in ((EVENTS, [1, 10**15, 3, 5]), (LABELS, [2, 4, 6]), (EVENTS, []), (LABELS, [])):
        deliver(inbox, source, times)
    assert [source for source, _ in drain(inbox)] == [EVENTS, LABELS, EVENTS, EVENTS, LABELS, EVENTS, LABELS]


def test_records_delivered_twice_are_given_out_once():
    inbox = Inbox([3], lambda messages: messages.timestamps_ms)
    inbox.add(EVENTS, Messages.of_events([None] * 5, [b"{}"] * 5), 5)
    assert drain(inbox) == [(EVENTS, 3), (EVENTS, 4)]
