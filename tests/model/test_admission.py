"""Fields reach the members that noise would hurt only as they prove useful, and whole numbers may prove to be ids."""

import json
from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace

from streamlearn.config.settings import FeaturesConfig, ModelConfig, ShardSettings
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Header, decode_checkpoint, encode_checkpoint
from streamlearn.worker.pipeline import Pipeline
from tests.support.batches import frozen_state
from tests.support.events import messages_of
from tests.support.shop import START_S

TASKS = ["binary", "multiclass", "regression"]


def shard_of(task="binary", **features):
    return Shard(ShardSettings(model=ModelConfig(task=task), features=FeaturesConfig(**features)))


def events_of(labels, **columns):
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    pairs = zip(rows, np.asarray(labels).astype(int).tolist(), strict=True)
    return [{"features": dict(zip(columns, row, strict=True)), "label": label} for row, label in pairs]


def words(numbers):
    return [f"k{number}" for number in numbers]


def late_mistakes(shard, events):
    """Over the last quarter. A regression's prediction is rounded."""
    served = [json.loads(value)["prediction"] or 0 for value in Pipeline(shard).process(messages_of(events)).values]
    wrong = np.abs(np.array(served) - [event["label"] for event in events]) > 0.5
    return wrong[-len(wrong) // 4 :].mean()


def codes_of(shard):
    return {field.name for field in shard.model.describe().fields if field.kind == "number" and field.categories}


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("first", [0, 4_000_000_000], ids=["short", "beyond float32"])
def test_an_undeclared_numeric_id_is_learned_and_noise_stays_a_number(task, first):
    random, shard = np.random.default_rng(0), shard_of(task)
    shops, ages, noise = random.integers(1500, size=(3, 20_000))
    labels = random.integers(2 if task == "binary" else 3, size=1500)[shops] * (ages > 150)
    assert late_mistakes(shard, events_of(labels, shop=first + shops, age=ages, noise=noise)) < 0.03
    assert codes_of(shard) - {"age"} == {"shop"}


@pytest.mark.parametrize("spell", [np.asarray, words], ids=["numbers", "strings"])
def test_two_fields_that_matter_only_together_are_found(spell):
    random = np.random.default_rng(0)
    one, other, noise = 2 + random.integers(40, size=(3, 30_000))
    labels = random.integers(2, size=(42, 42))[one, other]
    assert late_mistakes(shard_of(), events_of(labels, a=spell(one), b=spell(other), c=spell(noise))) < 0.02


def test_no_noise_is_admitted_although_a_class_is_rare_and_comes_in_bursts():
    random, shard = np.random.default_rng(0), shard_of()
    labels = np.repeat(random.random(6000) < 0.01, 5)
    columns = {f"n{size}": random.integers(size, size=30_000) for size in (4, 10, 100, 1000, 10**6)}
    late_mistakes(shard, events_of(labels, price=random.exponential(20, 30_000).round(1), **columns))
    assert codes_of(shard) == set()


def test_an_id_is_learned_behind_fifty_categories_and_fifty_numbers_that_say_nothing():
    random, count = np.random.default_rng(0), 10_000
    shops, cities = random.integers(300, size=count), random.integers(5, size=count)
    labels = (random.random((300, 5)) < random.random((300, 1)))[shops, cities]
    noise = {f"a{at}": words(random.integers(3 + 5 * at, size=count)) for at in range(50)}
    noise |= {f"b{at}": random.normal(size=count) for at in range(50)}
    useful = {"shop": words(shops), "city": words(cities)}
    assert late_mistakes(shard_of(), events_of(labels, **useful)) < 0.05
    assert late_mistakes(shard := shard_of(), events_of(labels, **noise, **useful)) < 0.3
    assert max(shard.model.describe().fields, key=lambda field: field.weight).name == "shop"


def test_an_amount_is_compared_with_its_cards_usual_one_behind_many_other_numbers():
    random = np.random.default_rng(0)
    cards, labels = random.integers(400, size=8000), random.random(8000) < 0.2
    amounts = 10 ** random.uniform(0, 3, 400)[cards] * random.uniform(0.8, 1.2, 8000) * 10**labels
    noise = {f"a{at}": random.normal(size=8000) for at in range(20)}
    assert late_mistakes(shard_of(entities=("card",)), events_of(labels, **noise, card=cards, total=amounts)) < 0.03


def test_an_entitys_first_meeting_with_a_category_is_learned():
    random = np.random.default_rng(0)
    cards, is_away = random.integers(500, size=12_000), random.random(12_000) < 0.15
    shops, met, labels = np.where(is_away, random.integers(2000, size=12_000), cards), set(), []
    for pair in zip(cards.tolist(), shops.tolist(), strict=True):
        labels.append(pair not in met)
        met.add(pair)
    events = events_of(labels, card=words(cards), shop=words(shops))
    events = [event | {"time": START_S + 60 * at} for at, event in enumerate(events)]
    assert late_mistakes(shard_of(entities=("card",)), events) < 0.002 < 0.01 < late_mistakes(shard_of(), events)


def declared(shard, name):
    shard.reconfigure(replace(shard.settings, features=FeaturesConfig(categorical=(name,))))
    return Shard.from_state(shard.to_state())


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("learned", [20, 6000])
def test_a_stored_number_that_is_declared_categorical_keeps_what_was_learned_and_is_a_category_at_once(task, learned):
    random, shard = np.random.default_rng(0), shard_of(task)
    shops = random.integers(40, size=learned + 800)
    events = events_of(random.integers(2 if task == "binary" else 3, size=40)[shops], shop=shops)
    late_mistakes(shard, events[:learned])
    shard = declared(shard, "shop")
    if learned > 20:
        assert late_mistakes(shard, events[learned:][:100]) == 0
    assert late_mistakes(shard, events[learned:]) < 0.02
    assert codes_of(shard) == {"shop"}


def test_a_stored_number_becomes_a_category_for_the_papers_learner_too():
    random, shard = np.random.default_rng(0), Shard(ShardSettings(model=ModelConfig(task="binary", learner="dualsgd")))
    shops = random.integers(60, size=9000)
    events = events_of(random.integers(2, size=60)[shops], shop=shops)
    assert late_mistakes(shard, events[:3000]) > 0.2
    assert late_mistakes(declared(shard, "shop"), events[3000:]) < 0.02


def test_a_hundred_categories_that_each_say_little_are_learned_together():
    random = np.random.default_rng(0)
    answers = random.integers(5, size=(100, 4096))
    labels = np.take_along_axis(random.normal(size=(100, 5)), answers, axis=1).sum(axis=0)
    columns = {f"q{at}": words(column) for at, column in enumerate(answers)}
    assert late_mistakes(shard_of(), events_of(labels > np.median(labels), **columns)) < 0.13


@pytest.mark.parametrize("task", TASKS)
def test_fields_are_admitted_at_the_same_label_wherever_batches_and_restores_fall(task):
    random = np.random.default_rng(0)
    shops, cards, cities = 2 + random.integers(80, size=(3, 3000))
    labels = random.integers(2, size=82)[shops] | (cities % 9 == 0)
    events = events_of(labels, shop=shops, card=cards, city=words(cities), x=random.normal(size=3000))
    events = [event | {"time": START_S + at} for at, event in enumerate(events)]
    results = []
    for cuts in ([0, 3000], [*range(0, 600, 13), *range(600, 3001, 200)]):
        shard, served = shard_of(task, entities=("card",)), []
        for start, stop in pairwise(cuts):
            shard = decode_checkpoint(b"".join(encode_checkpoint(Checkpoint(Header(), shard)))).shard
            values = Pipeline(shard).process(messages_of(events[start:stop])).values
            served += [json.loads(value)["score"] for value in values]
        results.append((served, frozen_state(shard.model)))
    assert results[0] == results[1]
    assert len(shard.model.learner.enricher.fields.pairs) > 0
