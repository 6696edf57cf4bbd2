"""What a shard takes over when the partitions are divided anew."""

import numpy as np
import pytest
from msgspec.structs import replace

from streamlearn.config.settings import LateLabelsConfig, ModelConfig, ShardSettings
from streamlearn.errors import StateError
from streamlearn.records import Reason
from streamlearn.shard.reshard import inherit
from streamlearn.shard.shard import Shard
from tests.support.batches import Record, apply, frozen_state

PARTITIONS = 12
DAY_MS = 86_400_000


def settings_for(task="binary", **late):
    loss = {} if task == "regression" else {"loss": "logistic"}
    model = ModelConfig(task=task, learner="dualsgd", **loss)
    return ShardSettings(model=model, late_labels=LateLabelsConfig(enabled=True, **late))


def event(id_, partition=0, time_ms=0, label=None):
    return Record({"x": float(id_ % 7), f"only-{partition}": "word"}, label, id_, time_ms, partition)


def label_for(id_, partition=0, time_ms=0, label=1):
    return Record(None, label, id_, time_ms, partition)


def feed(shards, records):
    for number, shard in enumerate(shards):
        if own := [record for record in records if record.partition % len(shards) == number]:
            apply(shard, own)
    return shards


def resharded(old, count):
    """Each goes through its stored form, which checks it."""
    return [Shard.from_state(inherit(old, number, count).shard.to_state()) for number in range(count)]


def total(shards, name):
    return sum(getattr(shard.report().totals, name) for shard in shards)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize("counts", [(12, 1, 3), (4, 6, 5), (1, 12, 2)])
def test_all_that_waits_goes_with_its_partition_and_is_learned_once(task, counts):
    places = np.random.default_rng(0).integers(PARTITIONS, size=600).tolist()
    events = [event(id_, places[id_], id_) for id_ in range(600)]
    labels = [label_for(id_, places[id_], 600, label=id_ % 2) for id_ in range(600)]
    shards = feed([Shard(settings_for(task)) for _ in range(counts[0])], events[:500] + labels[:200] + labels[550:])
    for count in counts[1:]:
        before = list(map(frozen_state, shards))
        old, shards = shards, resharded(shards, count)
        assert list(map(frozen_state, old)) == before
        assert min(shard.model.learned for shard in shards) > 0
        assert [(shard.report().waiting_events, shard.report().waiting_labels) for shard in shards] == [
            tuple(sum(place % count == number for place in own) for own in (places[200:500], places[550:]))
            for number in range(count)
        ]
    learned = total(shards, "learned")
    feed(shards, events[500:] + labels[:550])
    assert (total(shards, "learned") - learned, total(shards, "duplicate_labels")) == (400, 200)
    assert not any(shard.report().waiting_events or shard.report().waiting_labels for shard in shards)


def test_a_waiting_event_keeps_its_features():
    first, second = feed(
        [Shard(settings_for()) for _ in range(2)], [event(1, 0, label=0), event(2, 0, label=1), event(3, 1)]
    )
    (merged,) = resharded([first, second], 1)
    feed([merged], [label_for(3)])
    feed([first], [event(3, 1, label=1)])
    assert frozen_state(merged.model) == frozen_state(first.model)


def test_a_label_that_waited_in_another_shard_than_its_event_is_learned_or_dead_lettered():
    records = [event(1, 0, label=0), event(2, 0, label=1), event(3, 0), event(4, 0)]
    other = replace(settings_for(), model=replace(settings_for().model, classes=(1, "third")))
    old = [Shard(settings_for()), Shard(other)]
    feed(old, [*records, label_for(3, 1), label_for(4, 1, label="third")])
    shard, origin, (letter,) = inherit(old, 0, 1)
    assert (origin, shard.model.learned, shard.report().waiting_events) == (0, 3, 1)
    assert (letter.reason, letter.partition, letter.offset) == (Reason.UNKNOWN_CLASS, 1, 1)


def test_what_was_served_is_judged_by_its_class_although_the_models_met_the_classes_in_another_order():
    records = [event(at, 0, label=("no", "yes")[at % 2]) for at in range(60)]
    records += [event(100 + at, 1, label="yes" if at != 1 else "no") for at in range(20)] + [event(200, 1)]
    old = feed([Shard(settings_for()) for _ in range(2)], records)
    (merged,), changes = resharded(old, 1), []
    for shard in (old[1], merged):
        before = shard.report().totals
        apply(shard, [label_for(200, label="b")])
        after = shard.report().totals
        changes.append(
            [getattr(after, key) - getattr(before, key) for key in ("mistakes", "baseline_mistakes", "log_loss")]
        )
    assert changes[0][:2] == [0, 0]
    assert changes[1] == pytest.approx(changes[0])


def test_the_events_of_a_shard_whose_clock_was_behind_keep_the_time_that_they_had_left():
    records = [event(at, 0, 30 * DAY_MS) for at in range(10)] + [event(10 + at, 1, DAY_MS) for at in range(10)]
    (merged,) = resharded(feed([Shard(settings_for()) for _ in range(2)], records), 1)
    feed([merged], [label_for(at, time_ms=30 * DAY_MS) for at in range(20)])
    assert merged.model.learned == 20


def test_an_id_that_waits_in_two_shards_waits_once():
    (merged,) = resharded(feed([Shard(settings_for()) for _ in range(2)], [event(1, 0), event(1, 1)]), 1)
    assert merged.report().waiting_events == 1


def test_more_than_may_wait_is_refused():
    old = feed([Shard(settings_for(max_waiting=5)) for _ in range(2)], [event(at, at % 2) for at in range(8)])
    with pytest.raises(StateError, match=r"8 events or labels would wait in shard 0: raise late_labels\.max_waiting"):
        inherit(old, 0, 1)


def test_a_shard_whose_partitions_had_no_labels_takes_the_model_that_learned_most():
    settings = replace(settings_for(), late_labels=LateLabelsConfig())
    old = feed([Shard(settings) for _ in range(4)], [event(at, 1 + 2 * (at > 2), label=at % 2) for at in range(10)])
    assert [inherit(old, number, 2).origin for number in range(2)] == [3, 3]
