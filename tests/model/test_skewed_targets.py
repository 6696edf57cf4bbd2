"""`auto` predicts the mean of a target that is mostly zero or has a long tail, and still withstands outliers."""

import copy
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamlearn.errors import StateError
from streamlearn.estimators import river, sklearn
from streamlearn.learners.calibration import Calibration
from streamlearn.model.model import Model
from streamlearn.records import Table
from tests.support.batches import Record, frozen_state, replay, settings_for

SETTINGS = settings_for("regression", learner="auto")
# Each has a mean of 1.
AMOUNTS = {
    "gamma": lambda random, count: random.gamma(2, 0.5, count),
    "log-normal": lambda random, count: random.lognormal(-1.125, 1.5, count),
    "pareto": lambda random, count: 1.2 * random.pareto(2.2, count),
    "count": lambda random, count: random.poisson(1, count),
    "refund": lambda random, count: -random.gamma(2, 0.5, count),
    "either sign": lambda random, count: random.gamma(2, 0.8, count) * random.choice([-0.5, 1, 1, 1], count),
}


class Claims(NamedTuple):
    numbers: np.ndarray
    regions: list | None
    targets: np.ndarray
    is_risky: np.ndarray

    def table(self, rows=slice(None)):
        if self.regions is None:
            return Table(("x", "noise"), self.numbers[rows])
        numbers = np.pad(self.numbers[rows], ((0, 0), (0, 1)), constant_values=np.nan)
        return Table(("x", "noise", "region"), numbers, {2: self.regions[rows]})


def claims(amounts="gamma", share=0.05, *, count=40_000, by_region=False):
    """`share` of the targets aren't 0. The risk sets their chance, or their size if they all are."""
    random = np.random.default_rng(0)
    x, regions = random.random(count), random.integers(6, size=count)
    risk = np.where(regions < 3, 0.5, 1.5) if by_region else 0.25 + 1.5 * x
    factor = random.random(count) < share * risk if share < 1 else risk
    targets = 800.0 * factor * AMOUNTS[amounts](random, count)
    names = [f"region {region}" for region in regions] if by_region else None
    return Claims(np.column_stack([x, random.normal(size=count)]), names, targets, risk > 1)


def served_for(stream, targets=None):
    labels = stream.targets if targets is None else targets
    return np.array(Model(SETTINGS).predict_then_learn(stream.table(), labels.tolist())[0].values)


def assert_unbiased(served, stream):
    """In the second half, in all and in each group: within 3% and two standard errors."""
    is_late = np.arange(len(served)) >= len(served) // 2
    for rows in (is_late, is_late & stream.is_risky, is_late & ~stream.is_risky):
        targets = stream.targets[rows]
        allowed = 0.03 * abs(targets.mean()) + 2 * targets.std() / np.sqrt(len(targets))
        assert served[rows].mean() == pytest.approx(targets.mean(), abs=allowed)


def rmse(served, targets):
    return np.sqrt(np.mean((served - targets) ** 2))


@pytest.mark.parametrize("by_region", [False, True], ids=["numbers", "categories"])
@pytest.mark.parametrize(
    ("amounts", "share"),
    [
        *(("gamma", share) for share in (0.5, 0.05, 0.005)),
        *((amounts, 0.1) for amounts in AMOUNTS),
        ("log-normal", 1),
        ("pareto", 1),
    ],
)
def test_each_groups_mean_is_predicted_and_the_error_falls(amounts, share, by_region, monkeypatch):
    stream = claims(amounts, share, count=120_000 if share < 0.01 else 40_000, by_region=by_region)
    served = served_for(stream)
    assert_unbiased(served, stream)
    monkeypatch.setattr(Calibration, "run", lambda *_: None)
    assert rmse(served, stream.targets) < rmse(served_for(stream), stream.targets)


def test_the_usual_value_need_not_be_zero():
    stream = claims()
    assert_unbiased(served_for(stream, stream.targets + 500) - 500, stream)


def test_rare_large_claims_are_told_from_frequent_small_ones():
    stream, random = claims(by_region=True), np.random.default_rng(1)
    chances, sizes = np.where(stream.is_risky, [[0.02], [2000]], [[0.2], [100]])
    stream = stream._replace(targets=(random.random(len(sizes)) < chances) * random.gamma(2, sizes / 2))
    served, is_risky = served_for(stream)[20_000:], stream.is_risky[20_000:]
    assert [served[is_risky].mean(), served[~is_risky].mean()] == pytest.approx([40, 20], rel=0.15)


@pytest.mark.parametrize(("amounts", "sign"), [("gamma", 1), ("refund", -1)])
def test_no_prediction_has_a_sign_that_no_target_had(amounts, sign):
    assert (sign * served_for(claims(amounts, count=10_000))[1000:]).min() == 0


@pytest.mark.parametrize(("wild", "rows"), [(1e12, [3000, 9000, 15_000, 21_000, 27_000]), (2e5, [21_000])])
def test_absurd_claims_barely_move_the_other_predictions(wild, rows):
    stream = claims()
    poisoned = stream.targets.copy()
    poisoned[rows] = wild
    clean, served = served_for(stream)[20_000:], served_for(stream, poisoned)[20_000:]
    assert served.mean() == pytest.approx(clean.mean(), rel=0.03)
    assert rmse(served, clean) < 0.2 * clean.mean()


@pytest.mark.parametrize("values", [(0, 1e-160, 1e100), (-1e100, 1e100), (1e15, 1e15 + 1), (0, 5e-324), (7,)])
def test_extreme_targets_leave_the_predictions_and_the_state_finite(values):
    stream, model = claims(count=3000), Model(SETTINGS)
    targets = np.array(values, float)[np.minimum(np.random.default_rng(0).geometric(0.9, 3000), len(values)) - 1]
    assert np.isfinite(model.predict_then_learn(stream.table(), targets.tolist())[0].values).all()
    assert frozen_state(Model(SETTINGS, model.to_state())) == frozen_state(model)


def test_a_new_unit_is_followed():
    stream = claims(share=0.2)
    stream.targets[8000:] *= 1e5
    assert_unbiased(served_for(stream), stream)


def test_claims_that_come_late_with_zero_as_the_default_are_predicted_at_their_mean():
    stream, records = claims(count=30_000, by_region=True), []
    for row, ((x, noise), region) in enumerate(zip(stream.numbers.tolist(), stream.regions, strict=True)):
        records.append(Record({"x": x, "noise": noise, "region": region}, None, row, 1000 * row))
        if row >= 200 and stream.targets[row - 200]:
            records.append(Record(None, float(stream.targets[row - 200]), row - 200, 1000 * row))
    _, result = replay(settings_for("regression", learner="auto", late={"window_s": 500.0, "default": 0}), records)
    assert_unbiased(np.array(result.values), stream)


def test_the_estimators_predict_the_mean_too():
    stream = claims(count=20_000, share=0.1)
    assert_unbiased(sklearn.Regressor().fit(stream.numbers, stream.targets).predict(stream.numbers), stream)
    model, served = river.Regressor(), []
    for (x, noise), target in zip(stream.numbers.tolist(), stream.targets.tolist(), strict=True):
        served.append(model.predict_one({"x": x, "noise": noise}))
        model.learn_one({"x": x, "noise": noise}, target)
    assert_unbiased(np.array(served), stream)


def test_cuts_restores_and_scoring_change_no_bit():
    stream, whole, model, parts = claims(count=3000, by_region=True), Model(SETTINGS), Model(SETTINGS), []
    expected = whole.predict_then_learn(stream.table(), stream.targets.tolist())[0].values
    for start, stop in pairwise([0, 1, 40, 333, 334, 1700, 3000]):
        model.predict(stream.table(slice(50)))
        parts += model.predict_then_learn(stream.table(slice(start, stop)), stream.targets[start:stop].tolist())[
            0
        ].values
        model = Model(SETTINGS, copy.deepcopy(model.to_state()))
    assert_array_equal(parts, expected)
    assert frozen_state(model) == frozen_state(whole)


def blank_like(arrays):
    return {key: np.zeros_like(array) for key, array in arrays.items()}


def test_a_calibration_that_starts_late_catches_up_and_one_of_another_width_is_refused():
    stream, model = claims(), Model(SETTINGS)
    early = model.predict_then_learn(stream.table(slice(5000)), stream.targets[:5000].tolist())[0].values
    state = copy.deepcopy(model.to_state())
    calibration, state["task"]["calibration"] = state["task"]["calibration"], blank_like(state["task"]["calibration"])
    rest = stream.table(slice(5000, None)), stream.targets[5000:].tolist()
    assert_unbiased(np.array(early + Model(SETTINGS, state).predict_then_learn(*rest)[0].values), stream)
    with pytest.raises(StateError, match="weights has shape"):
        Model(
            SETTINGS,
            state | {"task": state["task"] | {"calibration": calibration | {"weights": calibration["weights"][:-1]}}},
        )
