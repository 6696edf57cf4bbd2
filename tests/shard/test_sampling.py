"""What is learned when more events wait than fit, and there is no window."""

import numpy as np
import pytest

from tests.support.batches import Record, replay, settings_for

ROOM = 1000


def learned(delays, labels, start=0.5):
    """By class, the share of the labels that came after `start` of the stream and were learned.

    There is an event a second. A delay is in seconds too, and NaN for an event that gets no label.
    """
    records = [(at, Record({"x": 1.0}, None, at, 1000 * at)) for at in range(len(delays))]
    for at in np.flatnonzero(delays + np.arange(len(delays)) < len(delays)).tolist():
        records.append((at + delays[at], Record(None, int(labels[at]), at, int(1000 * (at + delays[at])))))
    records = [record for _, record in sorted(records, key=lambda pair: pair[0])]
    config, first = settings_for(late={"max_waiting": ROOM}, classes=(0, 1)), int(start * len(records))
    before, after = (replay(config, own, range(0, len(own), 5000))[0].report() for own in (records[:first], records))
    assert after.waiting_events <= ROOM
    came = np.bincount([record.label for record in records[first:] if record.label is not None])
    return [(after.classes[name].labels - before.classes[name].labels) / came[int(name)] for name in "01"]


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("delay", [1100, 5000])
def test_most_of_what_fits_is_learned(delay, random):
    shares = learned(np.full(40_000, delay + 0.5), random.random(40_000) < 0.5)
    assert all(0.7 * ROOM / delay < share < ROOM / delay for share in shares)


@pytest.mark.parametrize("unlabelled", [0, 0.5])
def test_a_slow_label_is_as_likely_to_be_learned_as_a_quick_one(unlabelled, random):
    labels = random.random(80_000) < 0.3
    delays = np.where(random.random(80_000) < unlabelled, np.nan, np.where(labels, 8000.5, 10.5))
    quick, slow = learned(delays, labels)
    assert 0.05 < quick < 0.5
    assert slow == pytest.approx(quick, rel=0.1)


def test_events_that_never_get_a_label_do_not_crowd_out_the_rest(random):
    delays = np.where(random.random(60_000) < 0.95, np.nan, random.uniform(1, 300, 60_000))
    assert min(learned(delays, random.random(60_000) < 0.5)) > 0.99


def test_all_are_learned_again_once_the_labels_are_quick_again(random):
    delays = np.where(np.arange(60_000) < 20_000, 4000.5, 100.5)
    assert min(learned(delays, random.random(60_000) < 0.5, start=0.75)) > 0.99
