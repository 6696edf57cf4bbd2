"""What `auto` learns from ids, text, tags and times, and from each entity's history."""

import json
from datetime import UTC, datetime

import numpy as np
import pytest

from streamlearn.config.settings import FeaturesConfig, ModelConfig, ShardSettings
from streamlearn.errors import ConfigError
from streamlearn.shard.shard import Shard
from streamlearn.worker.pipeline import Pipeline
from tests.support.events import messages_of, unbroken_run
from tests.support.shop import START_S, shop_events, shop_settings

TASKS = ["binary", "multiclass", "regression"]


def settings_of(task="binary", **features):
    return ShardSettings(model=ModelConfig(task=task), features=FeaturesConfig(**features))


def late_mistakes(events, task="binary", **features):
    """Over the second half. A regression's prediction is rounded."""
    served = [prediction["prediction"] for prediction in unbroken_run(settings_of(task, **features), events)]
    wrong = [abs((own or 0) - event["label"]) > 0.5 for own, event in zip(served, events, strict=True)]
    return np.mean(wrong[len(wrong) // 2 :])


def by_merchant(count, merchants, classes=2, seed=0):
    random = np.random.default_rng(seed)
    return [
        {"features": {"merchant": f"m{merchant}", "amount": random.normal()}, "label": merchant % classes}
        for merchant in random.integers(merchants, size=count).tolist()
    ]


@pytest.mark.parametrize("task", TASKS)
def test_thousands_of_ids_are_learned(task):
    assert late_mistakes(by_merchant(16_000, 1500, 2 if task == "binary" else 3), task) < 0.02


@pytest.mark.parametrize("join", [" ".join, list, "|".join], ids=["text", "tags", "separated"])
def test_one_word_among_others_is_learned(join):
    random = np.random.default_rng(0)
    bags = [random.choice(300, 6, replace=False) for _ in range(5000)]
    events = [{"features": {"a": join(f"w{word}" for word in bag)}, "label": int(min(bag) < 20)} for bag in bags]
    assert late_mistakes(events) < 0.02


@pytest.mark.parametrize(
    "decides",
    [lambda time: time.hour < 8, lambda time: time.weekday() > 4, lambda time: time.month in (12, 1, 2)],
    ids=["hour", "weekday", "season"],
)
@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M", None])
def test_the_calendar_is_learned_from_a_feature_or_from_the_records_time(decides, spelling):
    events = []
    for seconds in np.random.default_rng(0).integers(START_S, START_S + 10**8, 3000).tolist():
        time = datetime.fromtimestamp(seconds, UTC)
        timed = {"features": {"a": time.strftime(spelling)}} if spelling else {"features": {"a": 1}, "time": seconds}
        events.append(timed | {"label": int(decides(time))})
    assert late_mistakes(events) < 0.02


@pytest.mark.parametrize("time", ["yesterday", 1e300, {"a": 1}, True, ""], ids=repr)
def test_without_late_labels_a_time_that_is_none_is_ignored(time):
    events = by_merchant(40, 3)
    assert unbroken_run(settings_of(), [event | {"time": time} for event in events]) == unbroken_run(
        settings_of(), events
    )


def test_the_records_time_can_be_excluded():
    events = smooth("binary", 100)
    timed = [event | {"time": START_S + 3600 * at} for at, event in enumerate(events)]
    expected = unbroken_run(settings_of(), events)
    assert (
        unbroken_run(settings_of(exclude=("(record time)",)), timed) == expected != unbroken_run(settings_of(), timed)
    )


def bursts(count):
    """Whether an event's card was used in the last ten minutes. Each has cards of its own for a while."""
    random, last_s, now_s, card, events = np.random.default_rng(0), {}, START_S, 0, []
    for at in range(count):
        now_s, card = now_s + int(random.integers(1, 120)), card if random.random() < 0.3 else at // 9 + at % 400
        label, last_s[card] = int(now_s - last_s.get(card, 0) < 600), now_s
        events.append({"features": {"card": card}, "time": now_s, "label": label})
    return events


def unusual_amounts(count):
    """Whether an amount is ten times its card's usual one, which is anywhere from 1 to 10,000."""
    random = np.random.default_rng(0)
    usual, labels = 10 ** random.uniform(0, 4, 400), (random.random(count) < 0.2).tolist()
    return [
        {"features": {"card": card, "amount": usual[card] * random.uniform(0.8, 1.2) * 10**label}, "label": int(label)}
        for card, label in zip(random.integers(400, size=count).tolist(), labels, strict=True)
    ]


@pytest.mark.parametrize("stream", [bursts, unusual_amounts])
def test_an_entitys_history_shows_what_its_id_alone_does_not(stream):
    events = stream(5000)
    assert late_mistakes(events, entities=("card",)) < min(late_mistakes(events, categorical=("card",)) / 3, 0.03)


def test_a_field_that_is_unique_to_each_event_does_no_harm_and_takes_little_room():
    events, shards = by_merchant(12_000, 1500), []
    noisy = [event | {"features": event["features"] | {"request": f"r{at}"}} for at, event in enumerate(events)]
    for records in (events, noisy):
        shards.append(Shard(settings_of()))
        Pipeline(shards[-1]).process(messages_of(records))
    without, with_it = (shard.report() for shard in shards)
    assert with_it.totals.mistakes < 1.05 * without.totals.mistakes
    assert all(usage.keys < without.tables[name].keys + 2100 for name, usage in with_it.tables.items())
    assert {field.name: field.kind for field in shards[1].model.describe().fields}["request"] == "unique"


def smooth(task, count):
    """Numbers that decide the label exactly, which a kernel learns better than anything that derives from tokens."""
    rows = np.random.default_rng(0).uniform(-1, 1, (count, 4))
    values = (rows[:, :2] ** 2).sum(axis=1) + 0.3 * rows[:, 2]
    labels = {"binary": 1 * (values > 0.6), "multiclass": (3 * values).astype(int), "regression": 25 * values}[task]
    return [
        {"features": dict(zip("abcd", row, strict=True)), "label": label}
        for row, label in zip(rows.tolist(), labels.tolist(), strict=True)
    ]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("first", [0, 6000], ids=["from the start", "in a mature model"])
def test_a_string_and_a_time_that_say_nothing_do_not_harm_what_numbers_say(task, first):
    events = smooth(task, 12_000)
    noisy = [
        event | {"features": event["features"] | {"request": f"r{at}"}, "time": START_S + 60 * at}
        for at, event in enumerate(events)
    ]
    assert late_mistakes(events[:first] + noisy[first:], task) < 1.3 * late_mistakes(events, task)


@pytest.mark.parametrize("task", TASKS)
def test_the_one_field_that_matters_outweighs_all_noise_together(task):
    events, random = by_merchant(6000, 1500, 2 if task == "binary" else 3), np.random.default_rng(1)
    for event in events:
        event["features"]["day"] = datetime.fromtimestamp(START_S + int(random.integers(10**7)), UTC).isoformat()
    pipeline = Pipeline(Shard(settings_of(task)))
    pipeline.process(messages_of(events))
    assert {field.name: field.weight for field in pipeline.shard.model.describe().fields}["merchant"] > 0.6


def test_ids_that_start_to_recur_late_are_learned():
    unique = [{"features": {"merchant": f"once{at}"}, "label": at % 2} for at in range(3000)]
    assert late_mistakes(unique + by_merchant(9000, 300)) < 0.01


def test_full_tables_forget_the_ids_that_passed_by_and_keep_those_that_return():
    pipeline, regulars = Pipeline(Shard(settings_of(max_table_mib=1))), by_merchant(4000, 400)
    passing = [
        {"features": {"merchant": "m0" if at % 100 == 0 else f"once{at}", "amount": 0}, "label": at % 2}
        for at in range(60_000)
    ]
    pipeline.process(messages_of(regulars + passing))
    assert all(
        usage.keys == usage.most_keys and usage.forgotten
        for name, usage in pipeline.shard.report().tables.items()
        if name in ("tokens", "labels")
    )
    served = map(json.loads, pipeline.process(messages_of(again := by_merchant(400, 400, seed=1))).values)
    assert np.mean([own["prediction"] != event["label"] for own, event in zip(served, again, strict=True)]) < 0.1


def test_ids_are_learned_again_after_their_labels_swap():
    swapped = [event | {"label": 1 - event["label"]} for event in by_merchant(9000, 200, seed=1)]
    assert late_mistakes(by_merchant(6000, 200) + swapped) < 0.02


@pytest.mark.parametrize("task", TASKS)
def test_each_fields_kind_and_weight_are_described(task):
    pipeline = Pipeline(Shard(shop_settings(task)))
    pipeline.process(messages_of(shop_events(task, 3000)))
    fields = sorted(pipeline.shard.model.describe().fields, key=lambda field: -field.weight)
    kinds = {"amount": "number", "note": "text", "tags": "tags", "request": "unique"}
    kinds |= dict.fromkeys(["customer", "merchant", "zip"], "category")
    kinds |= dict.fromkeys(["joined", "(record time)"], "time")
    assert {field.name: field.kind for field in fields} == kinds
    assert {field.name for field in fields[:2]} == {"merchant", "note"}
    assert sum(field.weight for field in fields) == pytest.approx(1)


@pytest.mark.parametrize("key", ["entities", "text"])
def test_the_papers_learners_refuse_what_only_auto_has(key):
    model = ModelConfig(task="binary", learner="dualsgd")
    with pytest.raises(ConfigError, match=f"features.{key} needs `learner: auto`"):
        Shard(ShardSettings(model=model, features=FeaturesConfig(**{key: ("a",)})))
