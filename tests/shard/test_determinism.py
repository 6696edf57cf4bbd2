"""A shard's outcomes and state depend on its records alone."""

import numpy as np
import pytest

from tests.support.batches import Record, apply, frozen_state, messy_records, replay, settings_for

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
    assert (len(result.predictions), len(result.rejections)) == (5, 10)
    assert frozen_state(learned.model) == before


@pytest.mark.parametrize("late", [None, {}], ids=["inline", "late"])
@pytest.mark.parametrize("task", TASKS)
def test_an_empty_batch_changes_nothing(task, late):
    fresh, _ = replay(settings_for(task, late=late), [])
    before = frozen_state(fresh)
    assert apply(fresh, []) == ({}, [], [])
    assert frozen_state(fresh) == before
