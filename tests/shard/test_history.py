"""Tokens and history depend on the records before, and on nothing else."""

import copy
import json
from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from streamlearn.shard.reshard import inherit
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Header, decode_checkpoint, encode_checkpoint
from streamlearn.state.journal import JournalEntry, decode_journal, encode_journal
from streamlearn.worker.pipeline import Pipeline
from tests.support.batches import frozen_state
from tests.support.events import messages_of, unbroken_run
from tests.support.shop import shop_events, shop_settings, with_late_labels

TASKS = pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
LATE = pytest.mark.parametrize("late", [None, {}], ids=["inline", "late"])


def records_for(task, late, count, seed=0):
    events = shop_events(task, count, seed)
    return events if late is None else with_late_labels(events, 25)


def checkpoint_of(shard):
    return b"".join(encode_checkpoint(Checkpoint(Header(), shard)))


def run(settings, records, cuts=(), restores=()):
    pipeline, messages, values = Pipeline(Shard(settings)), messages_of(records), []
    for start, stop in pairwise(sorted({0, len(records), *cuts, *restores})):
        if start in restores:
            pipeline = Pipeline(decode_checkpoint(checkpoint_of(pipeline.shard)).shard)
        values += pipeline.process(messages[start:stop]).values
    return pipeline.shard, values


@TASKS
@LATE
def test_cuts_and_restores_change_no_bit(task, late):
    settings, records = shop_settings(task, late=late), records_for(task, late, 350)
    whole, expected = run(settings, records)
    random = np.random.default_rng(0)
    for cuts in (range(len(records)), random.integers(len(records), size=12).tolist()):
        cut, values = run(settings, records, cuts, [0, 1, 2, *random.integers(len(records), size=3).tolist()])
        assert values == expected
        assert frozen_state(cut) == frozen_state(whole)


def test_cuts_and_restores_change_no_bit_while_every_table_forgets():
    settings, random = shop_settings(max_table_mib=1), np.random.default_rng(0)
    records = [
        {"features": {"customer": f"c{a}", "b": f"b{b}", "c": f"c{c}", "x": a % 9}, "time": 9e8 + at, "label": a % 2}
        for at, (a, b, c) in enumerate(random.integers(40_000, size=(25_000, 3)).tolist())
    ]
    whole, expected = run(settings, records)
    cut, values = run(settings, records, random.integers(25_000, size=40).tolist(), [9000, 23_000])
    assert all(usage.forgotten for usage in whole.report().tables.values())
    assert values == expected
    assert frozen_state(cut) == frozen_state(whole)


@TASKS
@LATE
def test_changing_a_record_changes_no_earlier_prediction_and_a_label_not_its_own(task, late):
    settings, records = shop_settings(task, late=late), records_for(task, late, 300)
    expected, other = unbroken_run(settings, records), records_for(task, late, 300, seed=1)
    relabelled = [
        own | {"label": new["label"]} if "label" in own else own for own, new in zip(records, other, strict=True)
    ]
    for at in (1, 2, 9, 40, 150, 290):
        earlier = sum("features" in record for record in records[:at])
        served = unbroken_run(settings, records[:at] + other[at:])
        assert served[:earlier] == expected[:earlier]
        assert served[earlier:] != expected[earlier:]

        own = earlier + ("features" in records[at])
        assert unbroken_run(settings, records[:at] + relabelled[at:])[:own] == expected[:own]


def test_a_late_label_is_learned_with_the_history_that_its_event_was_scored_on():
    """A card's first event is positive. By the time that the label comes, the card has had its second."""
    events = [{"id": at, "features": {"customer": f"c{at // 2}"}, "time": 9e8 + at} for at in range(3000)]
    records = with_late_labels([event | {"label": 1 - event["id"] % 2} for event in events], 200)
    served = unbroken_run(shop_settings(late={}, entities=("customer",)), records)[-1000:]
    assert np.mean([own["prediction"] == own["id"] % 2 for own in served]) < 0.01


@pytest.mark.parametrize(("entities", "changes"), [((), False), (("customer",), True)])
def test_an_event_that_is_only_scored_changes_the_model_only_where_there_are_entities(entities, changes):
    shard, _ = run(shop_settings(entities=entities), shop_events("binary", 100))
    before = frozen_state(shard.model)
    Pipeline(shard).process(messages_of([event | {"label": None} for event in shop_events("binary", 50, 1, 100)]))
    assert (frozen_state(shard.model) != before) == changes


@LATE
def test_a_journal_replays_exactly_and_neither_it_nor_a_checkpoint_holds_a_value_as_text(late):
    settings = shop_settings(late=late)
    pipeline, replayed = Pipeline(Shard(settings)), Shard(settings)
    batches = pipeline.process(messages_of(records_for("binary", late, 200))).batches
    journal = b"".join(encode_journal(JournalEntry(1, (0,), batches)))
    for batch in decode_journal(journal, 0).batches:
        replayed.apply(batch)
    assert frozen_state(replayed) == frozen_state(pipeline.shard)
    for stored in (journal, checkpoint_of(replayed)):
        assert b"merchant" in stored
        assert not [text for text in (b"merchant-", b"customer-", b"refund", b"fragile") if text in stored]


@TASKS
def test_after_a_reshard_waiting_events_are_learned_although_the_shards_met_their_fields_in_another_order(task):
    settings, events = shop_settings(task, late={}), shop_events(task, 900)
    for event in events[600:620]:
        event["features"] = {"other": "word", "note": event["features"].get("note")}
    old = [run(settings, with_late_labels(own, 100))[0] for own in (events[:600], events[600:])]
    merged = Shard.from_state(copy.deepcopy(inherit(old, 0, 1).shard.to_state()))
    waiting, learned = merged.report().waiting_events, merged.model.learned
    assert waiting == sum(shard.report().waiting_events for shard in old)
    pipeline = Pipeline(merged)
    pipeline.process(messages_of([{"id": e["id"], "label": e["label"], "time": e["time"]} for e in events]))
    assert merged.model.learned == learned + waiting
    served = pipeline.process(messages_of(shop_events(task, 20, 1, 900))).values
    assert np.isfinite([json.loads(value)["score"] for value in served]).all()


def test_entities_and_the_bound_can_change_on_a_stored_model():
    shard, _ = run(shop_settings(entities=()), shop_events("binary", 7000))
    changed = replace(
        shard.settings, features=replace(shard.settings.features, entities=("merchant",), max_table_mib=1)
    )
    shard.reconfigure(changed)
    restored = decode_checkpoint(checkpoint_of(shard)).shard
    for own in (shard, restored):
        Pipeline(own).process(messages_of(shop_events("binary", 500, 1, 7000)))
    assert frozen_state(restored) == frozen_state(shard)
    tables = shard.report().tables
    assert (tables["entities"].keys, tables["pairs"].keys) == (30, tables["pairs"].most_keys)
