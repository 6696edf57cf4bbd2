"""The join against plain dictionaries, over random orders, cuts and snapshot points."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn.shard.late import queue
from streamlearn.shard.late.plan_kernel import JOIN_COUNTERS
from tests.support.batches import Record, frozen_state, messy_records, replay, settings_for
from tests.support.reference_join import TTL_MS, Dictionaries, Windows

SEEDED = settings(derandomize=True, deadline=None, max_examples=100, database=None)
ANY_STREAM = {
    "task": st.sampled_from(["binary", "multiclass", "regression"]),
    "seed": st.integers(0, 2**32),
    "ids": st.sampled_from([3, 12, 40]),
    "most": st.sampled_from([1, 3, 100]),
    "cuts": st.sets(st.integers(0, 80), max_size=20),
    "snapshots": st.sets(st.integers(0, 80), max_size=3),
}


def random_records(rng, count, ids):
    records, time = [], 0
    for _ in range(count):
        time += int(rng.choice([0, 30, 200, 5000], p=[0.3, 0.55, 0.13, 0.02]))
        skew = int(rng.choice([0, -300, -(10**9), 10**12], p=[0.85, 0.07, 0.03, 0.05]))
        number = int(rng.integers(ids))
        features = {"x": rng.normal(), "colour": f"c{rng.integers(3)}", f"f{rng.integers(4)}": rng.normal()}
        label = int(rng.integers(3))
        features, label = [(features, None), (None, label), (features, label)][rng.choice(3, p=[0.5, 0.4, 0.1])]
        records.append(
            Record(features, label, [number, str(number), None][rng.choice(3, p=[0.5, 0.45, 0.05])], time + skew)
        )
    return records


@SEEDED
@given(**ANY_STREAM | {"most": st.just(100)})
def test_the_join_does_what_dictionaries_do(task, seed, ids, most, cuts, snapshots):
    config = settings_for(task, late={"ttl_s": TTL_MS / 1000, "max_waiting": most})
    assert_agrees(Dictionaries(settings_for(task), most), config, seed, ids, cuts, snapshots)


@SEEDED
@given(**ANY_STREAM, default=st.sampled_from([None, 0]))
def test_windows_do_what_dictionaries_do(task, seed, ids, most, cuts, snapshots, default):
    classes = {"binary": {"classes": (0, 1)}, "multiclass": {"classes": (0, 1, 2)}}.get(task, {})
    late = {"ttl_s": TTL_MS / 1000, "window_s": TTL_MS / 1000, "default": default, "max_waiting": most}
    expected = Windows(settings_for(task, **classes), most, default)
    assert_agrees(expected, settings_for(task, late=late, **classes), seed, ids, cuts, snapshots)


@settings(SEEDED, max_examples=40)
@given(**ANY_STREAM, default=st.sampled_from([None, 0, 7, "no window"]))
def test_samples_new_classes_and_label_history_are_the_same_wherever_cut(
    task, seed, ids, most, cuts, snapshots, default
):
    rng = np.random.default_rng(seed)
    records = random_records(rng, 80, ids)
    late = {"window_s": TTL_MS / 1000, "default": default, "max_waiting": most}
    config = settings_for(task, late={"max_waiting": most} if default == "no window" else late, learner="auto")
    (whole, expected), (cut, result) = replay(config, records), replay(config, records, cuts, snapshots, rng)
    assert result == expected
    assert frozen_state(cut) == frozen_state(whole)


def assert_agrees(expected, config, seed, ids, cuts, snapshots):
    rng = np.random.default_rng(seed)
    records = random_records(rng, 80, ids)
    with pytest.MonkeyPatch.context() as patch:
        for offset, record in enumerate(records):
            expected.take(offset, record)
        patch.setattr(queue, "_LEAST_WASTE", 2)
        joined, result = replay(config, records, cuts, snapshots, rng)

    assert result.predictions == expected.predictions
    assert [rejection[:2] for rejection in result.rejections] == expected.rejections
    assert [(letter.offset, letter.reason) for letter in result.dead_letters] == expected.dead_letters
    assert all(letter.original.value == b"%d" % letter.offset for letter in result.dead_letters)
    report = joined.report()
    assert (report.waiting_events, report.waiting_labels) == (len(expected.events), len(expected.labels))
    for name in (*JOIN_COUNTERS, "labels", "untrained_labels", "mistakes", "absolute_error"):
        assert getattr(report.totals, name) == expected.counts[name], name
    assert frozen_state(joined.model) == frozen_state(expected.shard.model)
    whole, whole_result = replay(config, records)
    assert result == whole_result
    assert frozen_state(joined) == frozen_state(whole)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_messy_events_with_hundreds_of_field_names_wait_the_same_wherever_cut(task):
    rng = np.random.default_rng(0)
    timed = []
    for at, event in enumerate(messy_records(task, 600, 1)):
        timed.append((at, Record(event.features, None, at)))
        if event.label is not None:
            timed.append((at + rng.uniform(-20, 500), Record(None, event.label, at)))
    records = [record for _, record in sorted(timed, key=lambda pair: pair[0])]
    config = settings_for(task, late={}, categorical=["zip"])
    for stop in (600, len(records)):
        whole, expected = replay(config, records[:stop])
        cut, result = replay(config, records[:stop], rng.integers(stop, size=40).tolist(), [200, 550], rng)
        assert result == expected
        assert frozen_state(cut) == frozen_state(whole)
