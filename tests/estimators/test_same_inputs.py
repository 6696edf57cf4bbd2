"""`load` and the estimators read ids, text, tags and times as the worker does."""

import json
from datetime import UTC, datetime

import numpy as np
import pyarrow
import pytest
from msgspec.structs import replace

import streamlearn
from streamlearn.errors import ConfigError, InputError
from streamlearn.estimators import river, sklearn
from streamlearn.estimators.inputs import table_of
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Header, encode_checkpoint
from streamlearn.worker.pipeline import Pipeline
from tests.support.events import messages_of, unbroken_run
from tests.support.shop import shop_events, shop_settings

NAMES = ("amount", "customer", "merchant", "zip", "note", "tags", "joined", "request")


@pytest.mark.parametrize(
    "spell", [int, lambda seconds: datetime.fromtimestamp(seconds, UTC)], ids=["epoch", "datetime"]
)
def test_a_loaded_checkpoint_says_what_the_worker_says_next(tmp_path, spell):
    pipeline, (*events, last) = Pipeline(Shard(shop_settings())), shop_events("binary", 400)
    pipeline.process(messages_of(events))
    (tmp_path / "model").write_bytes(b"".join(encode_checkpoint(Checkpoint(Header(), pipeline.shard))))
    (served,) = map(json.loads, pipeline.process(messages_of([last])).values)
    predictor, features = streamlearn.load(tmp_path / "model"), last["features"]
    assert predictor.scores([features | {"time": spell(last["time"])}] * 2).tolist() == [served["score"]] * 2
    assert predictor.scores([features | {"at": spell(last["time"])}], time="at").tolist() == [served["score"]]
    assert predictor.scores([features]).tolist() != [served["score"]]


def test_a_river_estimator_equals_the_worker():
    events, model = shop_events("regression", 200), river.Regressor(categorical=["zip"], entities=["zip"], time="at")
    served = unbroken_run(shop_settings("regression", entities=("zip",)), events)
    for event, expected in zip(events, served, strict=True):
        row = event["features"] | {"at": event["time"]}
        assert model.predict_one(row) == expected["prediction"]
        model.learn_one(row, event["label"])


def test_a_scikit_learn_estimator_equals_the_worker():
    events = shop_events("binary", 300)
    rows = np.empty((len(events), len(NAMES) + 1), object)
    for row, event in zip(rows, events, strict=True):
        event["features"] = {str(place): event["features"].get(name) for place, name in enumerate(NAMES)}
        for place, value in enumerate([*event["features"].values(), event["time"]]):
            row[place] = value
    settings = shop_settings(categorical=("3",), entities=("1",))
    expected = unbroken_run(replace(settings, model=replace(settings.model, classes=(0, 1))), events)[-1]
    model = sklearn.Classifier(categorical=[3], entities=[1], time=len(NAMES))
    model.fit(rows[:-1], [event["label"] for event in events[:-1]])
    assert model.decision_function(rows[-1:]).tolist() == [expected["score"]]


def test_scikit_learn_tells_apart_declared_ids_that_a_float_would_round():
    ids = 2**62 + np.arange(2000)[:, None] % 20
    assert sklearn.Classifier(categorical=[0]).fit(ids, ids[:, 0] % 2).score(ids, ids[:, 0] % 2) == 1


@pytest.mark.parametrize("named", [{"text": [5]}, {"entities": [5]}, {"time": 5}], ids=str)
def test_a_column_that_x_lacks_is_named(named):
    with pytest.raises(ConfigError, match="X has no column '5'"):
        sklearn.Classifier(**named).fit([[1], [2]], [0, 1])


def test_scikit_learn_reads_an_array_of_nanoseconds_as_dates():
    hours = np.random.default_rng(0).integers(10**5, size=(2000, 1))
    dates, at_night = hours.astype("datetime64[h]").astype("datetime64[ns]"), hours[:, 0] % 24 < 6
    assert sklearn.Classifier().fit(dates, at_night).score(dates, at_night) > 0.98


def test_scikit_learn_reads_the_strings_of_an_arrow_table():
    table, labels = pyarrow.table({"shop": [f"s{at % 20}" for at in range(500)]}), np.arange(500) % 2
    assert sklearn.Classifier().fit(table, labels).score(table, labels) == 1


@pytest.mark.parametrize("labels", [("ok", "fraud"), (True, False), (1, 2), ("yes", "maybe"), (0, -1)], ids=str)
def test_a_binary_estimator_takes_any_two_labels(labels):
    rows, model = [[-1.0], [1.0]], river.Classifier(task="binary")
    assert (model.predict_one({"x": 0}), model.predict_proba_one({"x": 0})) == (None, {})
    for (x,), label in zip(rows * 50, labels * 50, strict=True):
        model.learn_one({"x": x}, label)
    for (x,), label in zip(rows, labels, strict=True):
        assert model.predict_one({"x": x}) is label
        assert model.predict_proba_one({"x": x})[label] > 0.9
    with pytest.raises(InputError, match="a third class"):
        model.learn_one({"x": 0}, "other")
    assert tuple(sklearn.Classifier().fit(rows * 50, labels * 50).predict(rows)) == labels


def test_a_long_double_is_read_as_a_double():
    model = river.Regressor()
    for number in range(200):
        model.learn_one({"x": number % 7}, number % 7)
    assert model.predict_one({"x": np.longdouble(5)}) == model.predict_one({"x": 5}) != model.predict_one({"x": 1})


def test_a_table_with_two_columns_of_one_name_is_refused():
    with pytest.raises(InputError, match="same name"):
        table_of(pyarrow.table([["a", "b"], ["c", "d"]], ["x", "x"]))
