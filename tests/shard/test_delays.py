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


def error_of_auto(expected, labels, at_s, delays_s, **columns):
    """Its distance from the expected labels over the second half of the stream, in the labels' standard deviations."""
    count, at_s = len(labels), START_S + at_s
    features = [{name: column[row].item() for name, column in columns.items()} for row in range(count)]
    records = [{"id": row, "features": features[row], "time": int(at_s[row])} for row in range(count)]
    records += [{"id": row, "label": labels[row], "time": int(at_s[row] + delays_s[row])} for row in range(count)]
    shard = Shard(settings_for("regression", learner="auto", late={}))
    values = Pipeline(shard).process(messages_of(sorted(records, key=lambda record: record["time"]))).values
    misses = [json.loads(value)["prediction"] for value in values] - expected
    return np.sqrt(np.mean(misses[count // 2 :] ** 2)) / labels.std()


@pytest.mark.parametrize("stream", ["parcels", "reported later still", "after a week", "in a daily burst"])
def test_durations_are_not_predicted_by_how_new_their_events_are(stream):
    random, rows = np.random.default_rng(0), np.arange(40_000)
    x = random.normal(size=len(rows))
    expected = 2 + 0.3 * np.tanh(x)
    days = expected - 1 + random.exponential(1, len(rows))
    at_s, delays_s = {
        "parcels": (100 * rows, DAY_S * days),
        "reported later still": (100 * rows, DAY_S * (days + random.exponential(1, len(rows)))),
        "after a week": (100 * rows, np.full(len(rows), 7 * DAY_S)),
        "in a daily burst": (rows // 1000 * DAY_S, 3600 * days),
    }[stream]
    assert error_of_auto(expected, days, at_s, delays_s, x=x, serial=rows) < 0.15


@pytest.mark.parametrize("seed", [0, 1])
def test_the_slowest_of_a_heavy_tail_do_not_throw_the_model_off(seed):
    random, rows = np.random.default_rng(seed), np.arange(100_000)
    x = random.normal(size=len(rows))
    hours = np.exp(x / 2 + random.normal(size=len(rows)))
    assert error_of_auto(np.exp(x / 2 + 0.5), hours, 5 * rows, 3600 * hours, x=x) < 0.15


def test_durations_are_held_until_their_slow_neighbours_are_in(seconds):
    shard, _ = replay(settings_for("regression", late={}), records_of(seconds, seconds))
    waiting = shard.report().waiting_events
    assert np.quantile(seconds, 0.99) < waiting < seconds.max()
    assert held(shard) == pytest.approx(waiting - seconds.mean(), rel=0.05)


def test_reports_that_are_late_for_another_reason_do_not_lengthen_the_hold():
    random = np.random.default_rng(0)
    seconds = 300 + random.exponential(300, 60_000)
    delays = seconds + 20_000 * (random.random(len(seconds)) < 0.01)
    shard, _ = replay(settings_for("regression", late={}), records_of(seconds, delays))
    assert 0 < held(shard) < seconds.max()


@pytest.mark.parametrize(("task", "classes"), [("binary", 2), ("multiclass", 3), ("multiclass", 8)])
def test_a_quick_class_is_held_until_the_slow_ones_come(task, classes):
    random = np.random.default_rng(0)
    labels = random.integers(classes, size=12_000)
    delays = np.where(labels == 1, 10, 2000) + 20 * random.random(len(labels))
    shard, _ = replay(settings_for(task, late={}), records_of(labels, delays))
    assert shard.report().waiting_events == pytest.approx(2020, rel=0.03)


def test_a_rare_class_that_takes_days_is_not_underrated_although_few_of_its_events_wait():
    random = np.random.default_rng(0)
    x, at_s = random.normal(size=8000), START_S + 1800 * np.arange(8000)
    labels = x + random.normal(0, 0.4, 8000) > 1.5
    records = [{"id": row, "features": {"x": x[row]}, "time": int(at_s[row])} for row in range(8000)]
    known_s = at_s + np.where(labels, 10 * DAY_S, 3600)
    records += [{"id": row, "label": int(labels[row]), "time": int(known_s[row])} for row in range(8000)]
    shard = Shard(settings_for(learner="auto", late={}))
    values = Pipeline(shard).process(messages_of(sorted(records, key=lambda record: record["time"]))).values
    chances = [json.loads(value)["probability"] for value in values[4000:]]
    assert np.mean(chances) == pytest.approx(labels[4000:].mean(), rel=0.12)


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


def test_a_warm_start_on_another_stream_counts_the_held_labels_as_expired(seconds):
    config, records = settings_for("regression", late={}), records_of(seconds, seconds)
    old, new = replay(config, records)[0], Shard(config)
    count = held(old)
    new.take_waiting_from(old)
    new.replace_model(old, config)
    apply(new, [record._replace(id=-1 - record.id, time_ms=record.time_ms + 10**8) for record in records])
    assert new.report().totals.expired_labels == count > 0
