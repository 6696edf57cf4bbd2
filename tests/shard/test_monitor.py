"""The monitor is state: it is the same however the stream is cut, and follows labels, settings and models."""

from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from streamlearn.config.settings import QualityConfig
from streamlearn.shard.reshard import inherit
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Header, decode_checkpoint, encode_checkpoint
from streamlearn.state.journal import JournalEntry, decode_journal, encode_journal, replay
from streamlearn.worker.pipeline import Pipeline
from tests.support.batches import frozen_state
from tests.support.events import messages_of
from tests.support.monitored import figures_of, monitored, run, shop

EVENTS = shop(600)


def restored(shard):
    return decode_checkpoint(b"".join(encode_checkpoint(Checkpoint(Header(), shard)))).shard


def split(events, with_label=False):
    """The events and their labels, with the incumbent's answer among either."""
    parts = ("id", "features", *["theirs"] * (not with_label)), ("id", "label", *["theirs"] * with_label)
    return [[{key: event[key] for key in keys} for event in events] for keys in parts]


@pytest.mark.parametrize(("task", "late"), [("binary", None), ("binary", {}), ("multiclass", {}), ("regression", None)])
def test_batches_snapshots_and_the_journal_change_nothing(task, late):
    random, records = np.random.default_rng(0), shop(4200, task)
    for at, event in enumerate(records):
        event["features"] |= {"shop": f"s{random.zipf(1.2) + at // 1000}", "amount": (1 + at % 7) * 100 ** (at > 3500)}
    if late is not None:
        events, labels = split(records, with_label=True)
        records = events[:50] + [record for pair in zip(events[50:], labels, strict=False) for record in pair]
    settings = monitored(task, ("city", "shop"), learner="auto", late=late)
    whole, cut, follower = run(settings, records, len(records)), Shard(settings), Shard(settings)
    ends = [0, 1, 2, *sorted(random.choice(range(3, len(records)), 12, replace=False).tolist()), len(records)]
    for start, stop in pairwise(ends):
        entry = JournalEntry(0, (), Pipeline(cut).process(messages_of(records[start:stop])).batches)
        for batch in decode_journal(b"".join(encode_journal(entry)), 0).batches:
            replay(follower, batch.part(0, len(batch) // 2))
            replay(follower, batch.part(len(batch) // 2, len(batch)))
        cut = restored(cut)
    assert frozen_state(whole) == frozen_state(cut) == frozen_state(follower)
    assert figures_of(whole) == figures_of(cut)
    assert "amount" in {shift.field for shift in cut.monitor.watch.shifts({}, dict) if shift.size}


@pytest.mark.parametrize("order", ["events first", "labels first"])
@pytest.mark.parametrize("with_label", [False, True])
def test_the_answer_may_come_with_the_event_or_with_a_label_that_is_late_or_early(order, with_label):
    events, labels = split(EVENTS[100:], with_label)
    shard = run(monitored(loss="logistic", late={}), EVENTS[:100] + (events if order == "events first" else labels))
    found = figures_of(run(restored(shard), labels if order == "events first" else events))
    chances = [event["theirs"] if event["label"] else 1 - event["theirs"] for event in EVENTS[1:]]
    assert found["comparison"]["theirs"] == pytest.approx(-np.log(chances).mean())
    assert found["segments"]["city"]["Accra"]["labels"] == sum(e["features"]["city"] == "Accra" for e in EVENTS)


def test_waiting_events_keep_their_answers_when_segments_are_added_and_are_pooled():
    events, labels = split(EVENTS[100:])
    settings = monitored(segments=(), late={})
    shard = run(settings, EVENTS[:100] + events)
    shard.reconfigure(replace(settings, quality=QualityConfig(segments=("city",))))
    found = figures_of(run(restored(shard), labels))
    assert found["comparison"]["labels"] == len(labels)
    assert {value: scores["labels"] for value, scores in found["segments"]["city"].items()} == {"(other)": len(labels)}


def test_another_incumbent_or_model_starts_the_comparison_afresh_and_another_threshold_does_not():
    settings = monitored(loss="logistic", late={})
    shard = run(settings, EVENTS[:300] + split(EVENTS[300:])[0])
    shard.reconfigure(replace(settings, model=replace(settings.model, threshold=0.2)))
    assert figures_of(shard)["comparison"]["labels"] == 299
    replaced = restored(shard)
    replaced.replace_model(restored(shard), settings)
    assert figures_of(replaced)["comparison"]["labels"] == 0
    shard.reconfigure(replace(settings, compare="newer"))
    assert figures_of(run(restored(shard), split(EVENTS[300:])[1]))["comparison"]["labels"] == 0


def test_no_label_counts_twice_after_resharding_and_what_waits_keeps_its_answer():
    events, labels = split(EVENTS[300:], with_label=True)
    old = run(monitored(late={}), EVENTS[:300] + labels)
    heirs = [inherit([old], number, 2).shard for number in range(2)]
    assert [figures_of(heir)["comparison"]["labels"] for heir in heirs] == [299, 0]
    assert figures_of(run(heirs[0], events))["comparison"]["labels"] == 599
