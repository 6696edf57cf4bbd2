"""The default model's accuracy, from raw values."""

import numpy as np
import pytest

from streamlearn.model.model import Model
from streamlearn.records import Table
from tests.support.batches import settings_for

ROWS = 8000
WILD_ROWS = [0, 1, 2, 700, 4000]


def signal():
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, 5))
    return x, np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.2 * random.normal(size=ROWS)


def predictions(task, numbers, labels, words=None, scale="standard"):
    table = Table(tuple(f"x{column}" for column in range(numbers.shape[1])), numbers, words or {})
    model = Model(settings_for(task, learner="auto", scale=scale))
    return np.array(model.predict_then_learn(table, labels.tolist())[0].values)


def mistake_rate(numbers, value, words=None, first=0):
    return np.mean((predictions("binary", numbers, value > 0, words) != (value > 0))[first:])


def late_rmse(served, value):
    return np.sqrt(np.mean((served - value)[1000:] ** 2))


@pytest.mark.parametrize("wild", [1e12, -1e30, np.nan])
def test_wild_features_move_the_mistake_rate_by_under_half_a_point(wild):
    x, value = signal()
    poisoned = x.copy()
    poisoned[WILD_ROWS] = wild
    assert mistake_rate(poisoned, value) < mistake_rate(x, value) + 0.005


@pytest.mark.parametrize("wild", [1e12, -1e30])
def test_wild_targets_barely_move_the_error_on_the_others(wild):
    x, value = signal()
    poisoned = value.copy()
    poisoned[WILD_ROWS] = wild
    clean, served = predictions("regression", x, value), predictions("regression", x, poisoned)
    assert late_rmse(served, value) < 1.05 * late_rmse(clean, value)


def test_a_feature_that_shifts_in_level_is_used_again():
    x, value = signal()
    shifted = x.copy()
    shifted[4000:, 1] += 1e6
    assert mistake_rate(shifted, value, first=6000) < mistake_rate(x, value, first=6000) + 0.02


def test_columns_of_ids_and_times_cost_little():
    x, value = signal()
    random = np.random.default_rng(1)
    useless = [np.arange(ROWS) + 1.7e9, random.integers(10**15, size=ROWS), np.full((ROWS, 2), np.nan)]
    words = {7: [f"order-{row}" for row in range(ROWS)], 8: [f"user-{n}" for n in random.integers(300, size=ROWS)]}
    assert mistake_rate(np.column_stack([x, *useless]), value, words) < mistake_rate(x, value) + 0.02


def test_large_targets_are_learned_although_features_are_not_scaled():
    x, value = signal()
    served = predictions("regression", x, 1e6 + 1e4 * value, scale="none")
    assert late_rmse((served - 1e6) / 1e4, value) < 0.4
