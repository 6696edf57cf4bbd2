"""Another model in a shard that has events waiting."""

import copy
import json

import numpy as np
import pytest
from msgspec.structs import replace

from streamlearn.config.settings import PredictionExtras
from streamlearn.errors import StateError
from streamlearn.shard.shard import Shard
from streamlearn.worker.pipeline import Pipeline
from tests.support.batches import frozen_state, settings_for
from tests.support.events import messages_of, ring_events
from tests.support.shop import shop_events, shop_settings, with_late_labels

TASKS = ("binary", "multiclass", "regression")


def copy_of(shard):
    return Shard.from_state(copy.deepcopy(shard.to_state()))


def feed(shard, records):
    processed = Pipeline(shard).process(messages_of(records))
    assert not processed.dead_letters
    return [json.loads(value) for value in processed.values]


def trained(settings, records):
    feed(shard := Shard(settings), records)
    return shard


def unlabelled(events):
    return [{key: value for key, value in event.items() if key != "label"} for event in events]


def labels_of(events):
    return [{"id": event["id"], "label": event["label"]} for event in events]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("late", [{}, {"window_s": 30_000.0}], ids=["ttl", "window"])
def test_a_shard_that_takes_over_its_own_model_goes_on_unchanged(task, late):
    records, settings = with_late_labels(shop_events(task, 700), 40), shop_settings(task, late=late)
    unbroken = trained(settings, records[:800])
    replaced = copy_of(unbroken)
    replaced.replace_model(copy_of(unbroken), settings)
    assert replaced.report().waiting_events > 30
    expected = [prediction | {"generation": 1} for prediction in feed(unbroken, records[800:])]
    assert feed(copy_of(replaced), records[800:]) == expected


@pytest.mark.parametrize("task", TASKS)
def test_after_a_rollback_waiting_events_teach_what_they_would_have_without_the_bad_labels(task):
    settings, events = shop_settings(task, late={"ttl_s": 1e8}), shop_events(task, 1300)
    good, spoiled, waiting, later = events[:500], events[500:800], events[800:1100], events[1100:]
    wrong = [event | {"label": other["label"]} for event, other in zip(spoiled, reversed(spoiled), strict=True)]
    checkpoint = trained(settings, good)
    live, never_wrong = copy_of(checkpoint), copy_of(checkpoint)
    feed(live, wrong + unlabelled(waiting))
    feed(never_wrong, unlabelled(spoiled + waiting))

    before = live.report()
    live.replace_model(checkpoint, settings)
    after = live.report()
    assert (after.generation, after.waiting_events, after.totals.learned) == (1, 300, 500)
    assert (after.totals.predictions, after.recent) == (before.totals.predictions, before.recent)
    scores = [[p["score"] for p in feed(shard, labels_of(waiting) + later)] for shard in (copy_of(live), never_wrong)]
    assert scores[0] == scores[1]


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_what_was_served_is_judged_rightly_by_a_model_with_its_classes_in_another_order(task):
    settings, events = shop_settings(task, late={"ttl_s": 1e8}), shop_events(task, 900)
    live = trained(settings, events[:300])
    first = live.model.classes.labels[0]
    source = trained(settings, sorted(events[300:600], key=lambda event: event["label"] == first))
    assert source.model.classes.labels[0] != first
    served = feed(live, unlabelled(events[600:]))
    live.replace_model(source, settings)
    feed(live := copy_of(live), labels_of(events[600:]))
    mistakes = sum(own["prediction"] != event["label"] for own, event in zip(served, events[600:], strict=True))
    assert (live.report().totals.labels, live.report().totals.mistakes) == (300, mistakes)


@pytest.mark.parametrize(("old", "new"), [("auto", "dualsgd"), ("dualsgd", "auto")])
@pytest.mark.parametrize("task", TASKS)
def test_the_learner_can_change_with_the_model(task, old, new):
    before, after = (settings_for(task, late={"ttl_s": 1e8}, learner=learner) for learner in (old, new))
    events = shop_events(task, 600)
    live = trained(before, events[:200] + unlabelled(events[200:400]))
    live.replace_model(trained(replace(after, late_labels=settings_for().late_labels), events[400:]), after)
    feed(live := copy_of(live), labels_of(events[200:400]))
    assert (live.settings, live.model.learned, live.report().waiting_events) == (after, 400, 0)


def test_the_intervals_are_the_new_models():
    settings = replace(shop_settings("regression", late={}), predictions=PredictionExtras(interval=0.9))
    events = shop_events("regression", 900)
    live = trained(settings, [event | {"label": 1e6 * event["label"]} for event in events[:400]])
    feed(live, unlabelled(events[400:500]))
    live.replace_model(trained(settings, events[:400]), settings)
    widths = [own["upper"] - own["lower"] for own in feed(live, labels_of(events[400:500]) + events[500:])]
    assert np.median(widths) < 100


@pytest.mark.parametrize(
    ("settings", "events", "named"),
    [
        (settings_for("multiclass"), ring_events(50), "model.task"),
        (settings_for(seed=1), ring_events(50), "model.seed"),
        (
            settings_for(classes=("a", "b")),
            [own | {"label": "ab"[own["label"]]} for own in ring_events(50)],
            "its classes",
        ),
        (settings_for(), [own | {"features": {"z": 1}} for own in ring_events(50)], "its fields"),
    ],
)
def test_a_model_that_does_not_fit_changes_nothing(settings, events, named):
    live = trained(ours := settings_for(late={}), ring_events(50) + unlabelled(ring_events(9, first_id=50)))
    before = frozen_state(live)
    with pytest.raises(StateError, match=named):
        live.replace_model(trained(settings, events), ours)
    assert frozen_state(live) == before


def test_labels_in_open_windows_and_served_scores_follow_a_model_that_has_the_other_class_positive():
    events = [own | {"label": ("no", "yes")[own["label"]], "time": 1e9 + at} for at, own in enumerate(ring_events(900))]
    listed = settings_for(classes=("yes", "no"), late={"window_s": 200.0}, learner="auto")
    live = trained(settings := settings_for(late={"window_s": 200.0}, learner="auto"), events[:700])
    live.replace_model(trained(listed, events[:700]), settings)
    feed(live, events[700:])
    report = live.report()
    assert (report.positive_class, report.totals.expired_events, report.totals.learned) == ("no", 0, 699)
    assert report.recent.roc_auc > 0.9


@pytest.mark.parametrize("is_same_stream", [True, False])
def test_a_warm_start_learns_the_checkpoints_waiting_events_if_their_labels_come(is_same_stream):
    settings, events = settings_for(late={"window_s": 200.0, "default": 0}), ring_events(1500)
    stream = [{"id": own["id"], "features": own["features"], "time": 1e9 + at} for at, own in enumerate(events)]
    stream += [{"id": own["id"], "label": 1, "time": 1e9 + at + 150.5} for at, own in enumerate(events) if own["label"]]
    stream.sort(key=lambda record: record["time"])
    checkpoint, unbroken, shard = trained(settings, stream[:1000]), trained(settings, stream), Shard(settings)
    waiting = checkpoint.report().waiting_events
    shard.take_waiting_from(checkpoint)
    shard.replace_model(checkpoint, settings)
    rest = stream[1000:] if is_same_stream else [own | {"id": f"other-{own['id']}"} for own in stream[1000:]]
    feed(shard := copy_of(shard), rest)
    totals = shard.report().totals
    assert totals.expired_events == (0 if is_same_stream else waiting)
    assert totals.learned + totals.expired_events == unbroken.report().totals.learned
    assert (shard.report().waiting_labels == 0) == is_same_stream


def test_a_shard_keeps_its_task():
    live, other = trained(settings_for(), ring_events(50)), settings_for("regression")
    with pytest.raises(StateError, match="can't change its task"):
        live.replace_model(trained(other, ring_events(50)), other)


def test_labels_are_counted_as_they_come_and_not_as_their_windows_close():
    shard = trained(shop_settings(late={"window_s": 1e8}), with_late_labels(events := shop_events("binary", 50), 45))
    report = copy_of(shard).report()
    assert (report.totals.received_labels, report.totals.labels) == (8 + 4, 0)
    assert report.last_label_ms == 1000 * events[-1]["time"]


def test_waiting_events_of_plain_numbers_are_scored_again_for_the_new_models_blend():
    settings, events = settings_for(learner="auto", late={}), ring_events(900)
    live, never_replaced = trained(settings, ring_events(50, 1, 5000)), trained(settings, events[:300])
    source = copy_of(never_replaced)
    for shard in (live, never_replaced):
        feed(shard, unlabelled(events[300:600]))
    live.replace_model(source, settings)
    rest = labels_of(events[300:600]) + events[600:]
    assert [own["score"] for own in feed(live, rest)] == [own["score"] for own in feed(never_replaced, rest)]
