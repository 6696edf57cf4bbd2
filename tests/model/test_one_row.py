"""One event on a tape gets what it would in a table, bit for bit, and leaves the same model."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from streamlearn.codecs.predictions import Origins, as_records
from streamlearn.config.settings import FeaturesConfig, ModelConfig, ShardSettings
from streamlearn.estimators.predictor import Predictor
from streamlearn.estimators.river import Classifier
from streamlearn.model.model import Model
from streamlearn.model.one_row import OneRow
from streamlearn.shard.shard import Shard
from streamlearn.values.table import flatten, table_from_flat_rows
from streamlearn.worker import workload
from streamlearn.worker.pipeline import Pipeline
from tests.support.batches import frozen_state
from tests.support.events import messages_of
from tests.support.shop import shop_events, shop_settings

NOW_MS = 1_700_000_100_000


def assert_scores_as_a_table_does(shard, one_row, rows):
    """Gives how many of the rows took no Python between the kernels."""
    taped, origins = 0, Origins([None], [0], [None])
    for at, row in enumerate(rows):
        times = np.array([NOW_MS]), np.array([at % 2 == 0])
        expected = shard.predict(table_from_flat_rows([row]), *times, np.array([at / 3]))
        expected.reasons = None
        assert one_row.put(row, None if at % 2 else NOW_MS, NOW_MS)
        steps = one_row.score(at / 3)
        made = shard.model.predictions(steps, steps.rows, shard.generation)
        assert as_records(made, origins) == as_records(expected, origins)
        taped += one_row._scoring is not None
    return taped


@pytest.mark.parametrize("settings", list(workload.all_settings()))
def test_under_any_settings_a_row_is_scored_as_in_a_table_while_the_shard_goes_on_learning(settings):
    pipeline, records, taped = Pipeline(Shard(settings)), workload._records(settings), 0
    one_row = OneRow(pipeline.shard.model, gives_quantiles=True)
    for size in (0, 1, 30, 60, 200):
        batch = list(itertools.islice(records, size))
        pipeline.process(
            messages_of([record | {"label": "void"} if is_void(settings, record) else record for record in batch])
        )
        before, rows = frozen_state(pipeline.shard), [flatten(own["features"]) for own in batch if "features" in own]
        taped += assert_scores_as_a_table_does(pipeline.shard, one_row, [{}, *rows[-12:], {"x": "new", "z": 1}])
        assert frozen_state(pipeline.shard) == before
    assert taped > 20


def is_void(settings, record):
    return settings.late_labels.void and "label" in record and record["id"] % 3 == 0


def test_scores_that_weights_have_shifted_and_a_threshold_are_on_the_tape_too():
    model = Model(ShardSettings(model=ModelConfig(task="binary", threshold=0.2)))
    events = shop_events("binary", 600)
    rows, labels = [flatten(event["features"]) for event in events], [event["label"] for event in events]
    model.predict_then_learn(table_from_flat_rows(rows), labels, weights=10.0 - 9 * np.array(labels))
    assert assert_scores_as_a_table_does(Shard(model.settings, model), OneRow(model), rows[:40]) > 30


def changing_stream(task, count):
    """Fields, categories and a class keep coming, ids fill the tables, and halfway the labels turn round."""
    for at, event in enumerate(shop_events(task, count)):
        row, label = flatten(event["features"]), event["label"]
        row |= {f"late{at // 700}": f"v{at % 3}", "account": at * 7 % 50 + 100, "colour": f"c{at // 100}"}
        if at > count // 2:
            label = 1 - label if task == "binary" else -label if task == "regression" else f"{label}!"
        yield row, label, 1000 * event["time"]


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        (shop_settings("binary", max_table_mib=1), 5000),
        (shop_settings("multiclass", max_table_mib=1), 1500),
        (shop_settings("regression"), 1500),
        (ShardSettings(model=ModelConfig(task="multiclass", learner="dualsgd")), 1000),
        (
            ShardSettings(model=ModelConfig(task="regression", learner="fogd"), features=FeaturesConfig(scale="none")),
            600,
        ),
    ],
    ids=["binary", "multiclass", "regression", "dualsgd", "fogd"],
)
def test_learning_row_by_row_gives_the_scores_and_the_model_that_tables_do(settings, count):
    by_tables, by_rows = Model(settings), Model(settings)
    one_row = OneRow(by_rows)
    for row, label, time_ms in changing_stream(settings.model.task, count):
        table = table_from_flat_rows([row])
        assert one_row.put(row, time_ms)
        assert one_row.score().scores == by_tables.score(table, [time_ms]).scores
        by_tables.predict_then_learn(table, [label], [time_ms])
        one_row.learn(by_rows.read_labels([label])[0].item())
    assert frozen_state(by_rows) == frozen_state(by_tables)
    # Each row that was learned without a tape, and each recording, makes a new version.
    assert by_rows.version < count * 0.6


def test_trees_start_again_on_a_tape_where_they_do_in_a_batch():
    settings, x = (
        ShardSettings(model=ModelConfig(task="binary", classes=(0, 1))),
        np.random.default_rng(0).random(16_000),
    )
    rows, labels = [{"x": own} for own in x.tolist()], [int(own > 0.5) ^ (at > 14_000) for at, own in enumerate(x)]
    by_batch, by_rows = Model(settings), Model(settings)
    by_batch.predict_then_learn(table_from_flat_rows(rows), labels)
    one_row = OneRow(by_rows)
    for row, label in zip(rows, labels, strict=True):
        one_row.put(row)
        one_row.learn(label)
    assert by_rows.learner._members["trees"]._age < 2000
    assert frozen_state(by_rows) == frozen_state(by_batch)
    assert by_rows.version < 500


def test_threads_that_share_a_loaded_model_each_get_their_own_rows_answers():
    events, model = shop_events("binary", 500), Model(shop_settings())
    rows = [flatten(event["features"]) for event in events]
    model.predict_then_learn(table_from_flat_rows(rows), [event["label"] for event in events])
    predictor = Predictor(model)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda row: predictor.predict_proba([row]), rows * 4))
    assert np.array_equal(np.vstack(answers), predictor.predict_proba(rows * 4))


def test_threads_that_share_a_river_estimator_each_get_their_own_rows_answers():
    events, model = shop_events("binary", 500), Classifier(task="binary")
    for event in events:
        model.learn_one(event["features"], event["label"])
    rows = [flatten(event["features"]) for event in events] * 4
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.predict_proba_one, rows)) == list(map(model.predict_proba_one, rows))
