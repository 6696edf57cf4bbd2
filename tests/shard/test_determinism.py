"""A shard's outcomes and state depend on its records alone."""

import json
from unittest.mock import Mock

import numpy as np
import pytest

from streamlearn.codecs.messages import Messages
from streamlearn.compiled import sharing
from streamlearn.shard.shard import Shard
from streamlearn.worker.pipeline import Pipeline
from tests.support.batches import Record, apply, frozen_state, messy_records, replay, settings_for
from tests.support.shop import shop_events, shop_settings

TASKS = ["binary", "multiclass", "regression"]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("options", [{}, {"scale": "none"}, {"learner": "auto"}], ids=str)
def test_cuts_column_orders_and_snapshots_change_no_bit(task, options):
    settings = settings_for(task, categorical=["zip"], **options)
    for seed in range(3):
        records, rng = messy_records(task, 200, seed), np.random.default_rng(seed)
        whole, expected = replay(settings, records)
        assert np.isfinite(expected.scores).all()
        for cuts in (range(200), rng.integers(200, size=12).tolist()):
            cut, result = replay(settings, records, cuts, [0, 1, 2, *rng.integers(200, size=3).tolist()], rng)
            assert result == expected
            assert frozen_state(cut) == frozen_state(whole)
            assert cut.report() == whole.report()


@pytest.mark.parametrize("task", TASKS)
def test_unlabelled_and_rejected_rows_leave_the_model_unchanged(task):
    learned, _ = replay(settings_for(task), messy_records(task, 100, 0))
    before = frozen_state(learned.model)
    novel = {"x": 1e9, "new": 1.0, "colour": "mauve", "id": 7}
    result = apply(learned, [Record(novel), Record(novel, " "), Record(None, 1, "a")] * 5)
    assert (len(result.predictions), len(result.rejections)) == (10, 10)
    assert frozen_state(learned.model) == before


@pytest.mark.parametrize("late", [None, {}], ids=["inline", "late"])
@pytest.mark.parametrize("task", TASKS)
def test_an_empty_batch_changes_nothing(task, late):
    fresh, _ = replay(settings_for(task, late=late), [])
    before = frozen_state(fresh)
    assert apply(fresh, []) == ({}, [], [])
    assert frozen_state(fresh) == before


@pytest.mark.parametrize("task", TASKS)
def test_a_second_core_changes_no_bit(task, monkeypatch):
    values = [json.dumps(event).encode() for event in shop_events(task, 10_000)]
    messages, results, share = Messages.of_events([None] * len(values), values), [], Mock(wraps=sharing._helper_of)
    monkeypatch.setattr(sharing, "_helper_of", share)
    for cores in (1, 2):
        monkeypatch.setattr(sharing, "_CORES", cores)
        pipeline = Pipeline(Shard(shop_settings(task)))
        results.append((pipeline.process(messages).values, frozen_state(pipeline.shard)))
        assert share.called == (cores == 2)
    assert len(results[0][0]) == len(values)
    assert results[0] == results[1]
