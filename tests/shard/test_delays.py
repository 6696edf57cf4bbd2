"""Labels whose delay gives their value away, as a duration's does."""

import json

import numpy as np
import pytest

from streamlearn.shard.reshard import inherit
from streamlearn.shard.shard import Shard
from streamlearn.worker.pipeline import Pipeline
from tests.support.batches import Record, apply, frozen_state, replay, settings_for
from tests.support.events import messages_of

START_S, DAY_S = 1_700_000_000, 86_400


def records_of(labels, delays_s, gap_s=1.0):
    """In the order of their times, up to the last event."""
    at_ms = (1000 * (START_S + gap_s * np.arange(len(labels)))).astype(int).tolist()
    records = [Record({"x": 1.0}, None, at, at_ms[at]) for at in range(len(labels))]
    records += [
        Record(None, label, at, at_ms[at] + int(1000 * delays_s[at])) for at, label in enumerate(labels.tolist())
    ]
    return sorted((record for record in records if record.time_ms <= at_ms[-1]), key=lambda record: record.time_ms)


def held(shard):
    totals = shard.report().totals
    return totals.received_labels - totals.learned - totals.duplicate_labels


@pytest.fixture
def seconds():
    return 300 + np.random.default_rng(0).exponential(300, 12_000)


@pytest.mark.parametrize("has_serial_number", [False, True])
@pytest.mark.parametrize("delay", ["the duration", "a week"])
def test_parcels_are_not_predicted_by_how_new_they_are(has_serial_number, delay):
    random, count = np.random.default_rng(0), 40_000
    x, at = random.normal(size=count), START_S + 100 * np.arange(count)
    expected = 2 + 0.3 * np.tanh(x)
    days = expected - 1 + random.exponential(1, count)
    known_at = at + (DAY_S * (days if delay == "the duration" else 7)) // 1
    features = [{"x": x[row]} | ({"serial": row} if has_serial_number else {}) for row in range(count)]
    records = [{"id": row, "features": features[row], "time": int(at[row])} for row in range(count)]
    records += [{"id": row, "label": days[row], "time": int(known_at[row])} for row in range(count)]
    shard = Shard(settings_for("regression", learner="auto", late={}))
    values = Pipeline(shard).process(messages_of(sorted(records, key=lambda record: record["time"]))).values
    misses = [json.loads(value)["prediction"] for value in values] - expected
    assert np.sqrt(np.mean(misses[count // 2 :] ** 2)) < 0.15


def test_durations_are_held_until_their_slow_neighbours_are_in(seconds):
    shard, _ = replay(settings_for("regression", late={}), records_of(seconds, seconds))
    waiting = shard.report().waiting_events
    assert np.quantile(seconds, 0.99) < waiting < seconds.max()
    assert held(shard) == pytest.approx(waiting - seconds.mean(), rel=0.05)


def test_quick_positives_are_held_until_the_slow_negatives_come():
    labels = np.random.default_rng(0).random(12_000) < 0.2
    shard, _ = replay(settings_for(late={}), records_of(1 * labels, np.where(labels, 10.5, 2000.5)))
    assert shard.report().waiting_events == pytest.approx(2000, abs=20)


@pytest.mark.parametrize("stream", ["unrelated delays", "loosely related delays", "one delay", "few at a time"])
def test_other_labels_are_learned_as_they_come(seconds, stream):
    others = np.random.default_rng(1).permutation(seconds)
    delays = {"unrelated delays": others, "loosely related delays": others + seconds / 2, "one delay": 0 * others + 900}
    records = records_of(seconds, delays.get(stream, seconds), gap_s=10 if stream == "few at a time" else 1)
    assert held(replay(settings_for("regression", late={}), records)[0]) == 0


def test_a_held_label_is_its_events_only_one(seconds):
    records = records_of(seconds, seconds)
    shard, _ = replay(settings_for("regression", late={}), records)
    last, before = [record for record in records if record.label and record.label < 600][-1], held(shard)
    again = apply(shard, [last, last._replace(label=1.0)])
    assert [(row, reason) for row, reason, _ in again.rejections] == [(1, "late_label")]
    assert (shard.report().totals.duplicate_labels, held(shard)) == (1, before)


def test_held_labels_are_learned_once_the_delays_no_longer_give_them_away(seconds):
    delays = np.where(np.arange(len(seconds)) < 6000, seconds, np.random.default_rng(1).permutation(seconds))
    assert held(replay(settings_for("regression", late={}), records_of(seconds, delays))[0]) == 0


def test_the_hold_is_the_same_wherever_batches_are_cut_and_restored(seconds):
    config, records = settings_for("regression", late={}), records_of(seconds, seconds)
    whole, served = replay(config, records)
    cut, served_in_parts = replay(config, records, range(0, len(records), 777), range(0, len(records), 5000))
    assert served_in_parts == served
    assert frozen_state(cut) == frozen_state(whole)


def test_a_new_shard_goes_on_holding(seconds):
    records = records_of(seconds, seconds)
    old, _ = replay(settings_for("regression", late={}), records[:-100])
    new = inherit([old], 0, 1).shard
    for shard in (old, new):
        apply(shard, records[-100:])
    assert held(new) == held(old) > 0
