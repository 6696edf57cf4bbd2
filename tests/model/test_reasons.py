"""The fields that moved a prediction."""

import json

import numpy as np
import pytest
from msgspec.structs import replace

import streamlearn
from streamlearn.config.settings import FeaturesConfig, ModelConfig, PredictionExtras, ShardSettings
from streamlearn.errors import InputError
from streamlearn.estimators.predictor import Predictor
from streamlearn.model.model import Model
from streamlearn.model.reasons import MOST_FIELDS, NUMBERS_TRIED
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Header, encode_checkpoint
from streamlearn.worker.pipeline import Pipeline
from tests.support.batches import frozen_state
from tests.support.causes import STREAMS, caused_events
from tests.support.events import messages_of, ring_events
from tests.support.shop import shop_events, shop_settings, with_late_labels

TASKS = ("binary", "multiclass", "regression")


def served(settings, records, reasons, size=1000):
    pipeline = Pipeline(Shard(replace(settings, predictions=PredictionExtras(reasons=reasons))))
    batches = (messages_of(records[start : start + size]) for start in range(0, len(records), size))
    return pipeline.shard, [json.loads(value) for batch in batches for value in pipeline.process(batch).values]


@pytest.mark.parametrize("name", STREAMS)
def test_the_first_reason_is_the_true_cause(name):
    events, causes = caused_events(name, 20_000)
    features = FeaturesConfig(entities=("card",) * (name == "burst"))
    _, predictions = served(ShardSettings(model=ModelConfig(task="binary"), features=features), events, 3)
    assert all(("reasons" in own) == (own["prediction"] == 1) for own in predictions[1000:])
    firsts = [
        (own["reasons"][0], cause) for own, cause in zip(predictions, causes, strict=True) if cause and "reasons" in own
    ]
    assert len(firsts) > sum(map(bool, causes)) / 2
    assert np.mean([first["feature"] in cause and first["effect"] > 0 for first, cause in firsts]) > 0.9


@pytest.mark.parametrize("late", [None, {}], ids=["inline", "late"])
@pytest.mark.parametrize("task", TASKS)
def test_reasons_name_the_users_fields_and_change_nothing_else(task, late):
    records = shop_events(task, 1200) if late is None else with_late_labels(shop_events(task, 1200), 30)
    (plain, expected), (shard, predictions) = (served(shop_settings(task, late=late), records, n, 200) for n in (0, 2))
    # A regression's prediction that is clipped at 0 may stay there without a field, which then has no effect.
    reasons = [found for own in predictions if (found := own.pop("reasons", None)) and own["score"] != 0][-200:]
    assert predictions == expected
    assert frozen_state(shard.model) == frozen_state(plain.model)
    assert all(abs(own[0]["effect"]) >= abs(own[-1]["effect"]) for own in reasons)
    assert np.mean([len(own) == 2 for own in reasons]) > 0.95
    # Two of the nine fields matter.
    assert np.mean([own[0]["feature"] in ("merchant", "note") for own in reasons]) > 0.6


@pytest.mark.parametrize("learner", ["auto", "dualsgd"])
def test_explain_gives_what_a_prediction_has_and_an_effect_is_what_a_field_adds(learner, tmp_path):
    rows = [{"a": {"b": b}, 'c"\n': c, "d": d} for b, c, d in np.random.default_rng(0).normal(size=(3000, 3)).tolist()]
    events = [{"features": row, "label": 5 * row["a"]["b"] - 2 * row['c"\n']} for row in rows]
    row = {"a": {"b": 1.0}, 'c"\n': 1.0, "d": 1.0}
    settings = ShardSettings(model=ModelConfig(task="regression", learner=learner))
    shard, predictions = served(settings, [*events, {"features": row}], 2)
    (tmp_path / "model").write_bytes(b"".join(encode_checkpoint(Checkpoint(Header(), shard))))
    predictor = streamlearn.load(tmp_path / "model")

    reasons, nothing = predictor.explain([row, {}])
    assert (reasons, nothing) == (predictions[-1]["reasons"], [])
    whole, *without = predictor.scores([row, row | {"a": None}, row | {'c"\n': None}])
    assert reasons == [
        {"feature": name, "effect": pytest.approx(whole - score, rel=1e-3)}
        for name, score in zip(["a.b", 'c"\n'], without, strict=True)
    ]
    assert (len(predictor.explain([row], 3)[0]), predictor.explain([])) == (3, [])
    with pytest.raises(InputError, match="reasons is 0"):
        predictor.explain([row], 0)


def test_a_class_that_a_later_part_of_the_batch_brings_is_no_part_of_an_effect():
    shard, _ = served(ShardSettings(model=ModelConfig(task="multiclass")), shop_events("multiclass", 300), 0)
    rows = [event["features"] for event in shop_events("multiclass", 20, seed=1)]
    expected = Predictor(shard.model).explain(rows)
    shard.model.classes.add("not yet learned")
    assert Predictor(shard.model).explain(rows) == expected


def test_of_a_hundred_numbers_few_are_tried_and_the_cause_is_still_found(tries):
    events, causes = caused_events("thresholds", 20_000, width=100)
    _, predictions = served(ShardSettings(model=ModelConfig(task="binary", flag_rate=0.01)), events, 3)
    assert sum(tries) <= (NUMBERS_TRIED + 1) * sum("reasons" in own for own in predictions)
    pairs = zip(predictions[10_000:], causes[10_000:], strict=True)
    assert np.mean([own["reasons"][0]["feature"] in cause for own, cause in pairs if cause and "reasons" in own]) > 0.9


@pytest.fixture
def tries(monkeypatch):
    """How many rows each call to a model has scored."""
    scored, run = [], Model.run
    monkeypatch.setattr(
        Model,
        "run",
        lambda *given, **more: scored.extend([len(given[1])] * given[1].only_scores) or run(*given, **more),
    )
    return scored


@pytest.mark.parametrize("value", [1.5, "word"])
@pytest.mark.parametrize("learner", ["auto", "dualsgd"])
def test_fields_that_the_model_lacks_are_not_tried(tries, learner, value):
    events = ring_events(300)
    shard, _ = served(ShardSettings(model=ModelConfig(task="binary", learner=learner)), events, 0)
    narrow = events[0]["features"]
    wide = narrow | {f"other{number}": value for number in range(2000)}
    expected, found = Predictor(shard.model).explain([narrow, wide])
    assert found == expected != []
    # Each is predicted, tried whole, and tried without x and without y.
    assert sum(tries) == 2 * 4


@pytest.mark.parametrize("spell", [int, "ab".__getitem__], ids=["numbers", "words"])
@pytest.mark.parametrize("learner", ["auto", "dualsgd"])
def test_a_bounded_number_of_the_models_own_fields_is_tried(tries, learner, spell):
    """All fields but the cause are equal, so that none of them is likelier than another."""
    bits = np.random.default_rng(0).integers(2, size=(400, 2)).tolist()
    rows = [{"cause": spell(cause)} | {f"f{number}": spell(other) for number in range(200)} for cause, other in bits]
    events = [{"features": row, "label": cause} for row, (cause, _) in zip(rows, bits, strict=True)]
    shard, _ = served(ShardSettings(model=ModelConfig(task="binary", learner=learner)), events, 0)
    found = Predictor(shard.model).explain(rows[:10])
    assert sum(tries) <= 10 * (MOST_FIELDS + 2)
    assert all(found)
    if learner == "auto":
        assert {reasons[0]["feature"] for reasons in found} == {"cause"}
