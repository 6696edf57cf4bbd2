"""The join against plain dictionaries, over random orders, cuts and snapshot points."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn.records import Reason
from streamlearn.shard.late import queue
from streamlearn.shard.late.join_kernel import JOIN_COUNTERS
from streamlearn.shard.shard import Shard
from tests.support.batches import Record, apply, frozen_state, messy_records, replay, settings_for

TTL_MS = 1000


class Dictionaries:
    """The rules of docs/late-labels.md, one record at a time, around a shard that knows only inline labels."""

    def __init__(self, shard, most):
        self.shard, self.most = Shard(settings_for(shard)), most
        self.class_limit = {"binary": 2, "multiclass": 256, "regression": None}[shard]
        self.events, self.labels, self.completed = {}, {}, {}
        self.now, self.times = -np.inf, [-np.inf] * 4
        self.classes, self.counts = set(), Counter()
        self.predictions, self.rejections, self.dead_letters = {}, [], []

    def refuses(self, label):
        return len(self.classes) == self.class_limit and label not in self.classes

    def take(self, offset, record):
        if record.features is None and record.id is None:
            return self.rejections.append((offset, Reason.MISSING_ID))
        if record.label is not None and self.refuses(record.label):
            return self.rejections.append((offset, Reason.UNKNOWN_CLASS))
        since = self.tell_time(record.time_ms)
        self.drop("expired", lambda _, oldest: oldest["since"] < self.now - TTL_MS)
        self.pair(offset, record, None if record.id is None else str(record.id), since)
        return self.drop("overflowed", lambda waiting, _: len(waiting) > self.most)

    def tell_time(self, time):
        self.times.append(time)
        self.now = max(self.now, min(self.times[-5:]))
        if time <= self.now + TTL_MS / 10:
            self.now = max(self.now, time)
        since = max(self.now, time)
        for entry in [*self.events.values(), *self.labels.values(), *self.completed.values()]:
            entry["since"] = min(entry["since"], since)
        return since

    def drop(self, why, is_due):
        for name, waiting in ("events", self.events), ("labels", self.labels), ("ids", self.completed):
            while waiting and is_due(waiting, next(iter(waiting.values()))):
                entry = waiting.pop(next(iter(waiting)))
                self.counts[f"{why}_{name}"] += 1
                if name == "labels":
                    self.dead_letters.append((entry["offset"], Reason.UNMATCHED_LABEL))

    def pair(self, offset, record, key, since):
        is_event, label = record.features is not None, record.label
        early = self.labels.pop(key, None) if is_event else None
        if early and self.refuses(early["label"]):
            self.dead_letters.append((early["offset"], Reason.UNKNOWN_CLASS))
            early = None
        if label is not None and (early or key in self.completed or key in self.labels):
            self.counts["duplicate_labels"] += 1
            label = None
        label = early["label"] if early else label
        repeated = is_event and (key in self.events or key in self.completed)
        self.counts["repeated_events"] += repeated
        if is_event:
            own_label = None if repeated else label
            self.predictions |= apply(self.shard, [Record(record.features, own_label)], offset).predictions
            if own_label is not None:
                return self.complete(key, self.predictions[offset][0], label, since)
            if key is not None and not repeated:
                self.events[key] = {"since": since, "features": record.features, "offset": offset}
        if label is not None and key in self.events:
            event = self.events.pop(key)
            apply(self.shard, [Record(event["features"], label)])
            self.complete(key, self.predictions[event["offset"]][0], label, since)
        elif label is not None:
            self.labels[key] = {"since": since, "label": label, "offset": offset}
        return None

    def complete(self, key, served, label, since):
        self.classes.add(label)
        self.counts["labels"] += 1
        if self.class_limit:
            self.counts["mistakes"] += served != label
        else:
            self.counts["absolute_error"] += abs(served - label)
        if key is not None:
            self.completed[key] = {"since": since}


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


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    task=st.sampled_from(["binary", "multiclass", "regression"]),
    seed=st.integers(0, 2**32),
    ids=st.sampled_from([3, 12, 40]),
    most=st.sampled_from([1, 3, 100]),
    cuts=st.sets(st.integers(0, 80), max_size=20),
    snapshots=st.sets(st.integers(0, 80), max_size=3),
)
def test_the_join_does_what_dictionaries_do(task, seed, ids, most, cuts, snapshots):
    rng = np.random.default_rng(seed)
    records = random_records(rng, 80, ids)
    expected = Dictionaries(task, most)
    for offset, record in enumerate(records):
        expected.take(offset, record)

    config = settings_for(task, late={"ttl_s": TTL_MS / 1000, "max_waiting": most})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(queue, "_LEAST_WASTE", 2)
        joined, result = replay(config, records, cuts, snapshots, rng)

    assert result.predictions == expected.predictions
    assert [rejection[:2] for rejection in result.rejections] == expected.rejections
    assert [(letter.offset, letter.reason) for letter in result.dead_letters] == expected.dead_letters
    assert all(letter.original.value == b"%d" % letter.offset for letter in result.dead_letters)
    report = joined.report()
    assert (report.waiting_events, report.waiting_labels) == (len(expected.events), len(expected.labels))
    for name in (*JOIN_COUNTERS, "labels", "mistakes", "absolute_error"):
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
