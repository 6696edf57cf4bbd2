"""Running scores, baselines and the drift signal."""

import math

import numpy as np
import pytest

from streamlearn.quality.report import ClassTotals, Recent
from streamlearn.quality.scores import Scores
from streamlearn.steps import Steps
from tests.support.batches import Record, apply, replay, settings_for


def judge(scores, choices, labels):
    count = len(labels)
    steps = Steps(None, None, np.ones(count, bool), labels * 1.0)
    steps.slots, steps.learned = np.zeros(count, np.int64), np.ones(count, np.int64)
    steps.predicted = steps.scores = choices * 1.0
    scores.update(steps, np.empty((count, 0)), np.ones((1, 7)))
    return scores


def with_mistakes(*stretches):
    rng = np.random.default_rng(0)
    missed = np.concatenate([rng.random(count) < rate for count, rate in stretches])
    return judge(Scores("multiclass"), missed, np.zeros(len(missed)))


def with_errors(errors):
    return judge(Scores("regression"), errors, np.zeros(len(errors)))


def test_nothing_is_reported_before_the_first_label():
    shard, _ = replay(settings_for(), [Record({"x": 1.0})])
    assert shard.report().recent == Recent()
    assert shard.report().totals.predictions == 1


def test_classification_scores_match_those_worked_out_from_the_predictions():
    rng = np.random.default_rng(0)
    xs = rng.normal(size=1500)
    labels = (xs + rng.normal(size=1500) > 0.5).astype(int).tolist()
    shard, result = replay(settings_for(classes=(0, 1)), [Record({"x": x}, y) for x, y in zip(xs, labels, strict=True)])
    wrong = np.array(result.values) != labels
    probabilities = np.array([prediction[3] for prediction in result.predictions.values()])
    losses = -np.log(np.maximum(np.where(labels, probabilities, 1 - probabilities), 1e-15))
    report = shard.report()
    assert (report.totals.mistakes, report.totals.labels, report.totals.learned) == (wrong[1:].sum(), 1500, 1500)
    assert report.recent.mistake_rate == pytest.approx(wrong[-1000:].mean())
    assert report.recent.baseline_mistake_rate == pytest.approx(np.mean(labels[-1000:]))
    assert report.recent.log_loss == pytest.approx(losses[-1000:].mean())
    assert report.totals.last_label_mistakes == np.count_nonzero(np.diff(labels))
    hits = np.sum(~wrong * labels)
    counts = sum(labels), hits, sum(result.values), sum(result.values), labels[0]
    assert report.classes["1"] == ClassTotals(*counts, label_weight=sum(labels), judged_weight=sum(labels[1:]))
    shares = (np.cumsum([0, *labels[:-1]]) + 0.5) / np.arange(1, 1501)
    baseline_losses = -np.log(np.where(labels, shares, 1 - shares))
    assert report.totals.baseline_log_loss == pytest.approx(baseline_losses[1:].sum())
    assert report.recent.baseline_log_loss == pytest.approx(baseline_losses[-1000:].mean())


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_no_score_counts_the_events_that_came_before_anything_was_learned(task):
    labels = [0 if at % 100 == 50 else 1 for at in range(1000)]
    records = [Record({"x": 1.0}, None, at) for at in range(1000)]
    shard, _ = replay(settings_for(task, late={}), records + [Record(None, y, at) for at, y in enumerate(labels)])
    report = shard.report()
    totals = report.totals
    assert (totals.labels, totals.untrained_labels, totals.learned) == (1000, 1000, 1000)
    assert totals.mistakes == totals.baseline_mistakes == totals.squared_error == totals.baseline_squared_error == 0
    assert report.recent == Recent()
    apply(shard, [Record({"x": 1.0}, 0)])
    totals = shard.report().totals
    assert totals.baseline_mistakes + totals.baseline_absolute_error == pytest.approx(1, abs=0.011)


def test_predictions_without_a_label_do_not_count_against_a_class():
    records = [Record({"x": at % 2}, at % 2 if at % 8 < 2 else None) for at in range(2000)]
    own = replay(settings_for(classes=(0, 1)), records)[0].report().classes["1"]
    assert own.predictions > 3.9 * own.labelled_predictions
    assert own.hits / own.labelled_predictions > 0.98


def test_regression_baselines_are_the_mean_so_far_and_the_last_label():
    totals = judge(Scores("regression"), np.array([1, 1, 1]), np.array([2, 4, 9])).totals()
    assert (totals.absolute_error, totals.squared_error) == (1 + 3 + 8, 1 + 9 + 64)
    assert (totals.baseline_absolute_error, totals.baseline_squared_error) == (2 + 2 + 6, 4 + 4 + 36)
    assert (totals.last_label_absolute_error, totals.last_label_squared_error) == (2 + 2 + 5, 4 + 4 + 25)


@pytest.mark.parametrize("at", [0, 500])
def test_recent_scores_and_the_baseline_recover_from_a_wild_target(at):
    targets = np.random.default_rng(0).normal(10, 1, 1700)
    targets[at] = 1e30
    recent = judge(Scores("regression"), np.full(1700, 10), targets).recent(False, None)
    assert recent.rmse == pytest.approx(math.sqrt(np.mean((targets[-1000:] - 10) ** 2)))
    assert recent.baseline_rmse == pytest.approx(recent.rmse, rel=0.02)


@pytest.mark.parametrize("rate", [0.0, 0.003, 0.05, 0.25, 0.5, 0.9])
def test_a_steady_mistake_rate_raises_no_alarm_in_two_million_labels(rate):
    assert with_mistakes((2_000_000, rate)).totals().drift_alarms == 0


@pytest.mark.parametrize(
    ("before", "after", "within"), [(0.05, 0.5, 100), (0.1, 0.2, 1000), (0.001, 0.05, 1500), (0.3, 0.5, 500)]
)
def test_a_rise_in_mistakes_raises_one_alarm_that_clears(before, after, within):
    assert with_mistakes((20_000, before), (within, after)).drifting
    later = with_mistakes((20_000, before), (20_000, after))
    assert (later.totals().drift_alarms, later.drifting) == (1, False)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("noise", ["standard_normal", "standard_cauchy"])
def test_regression_errors_raise_an_alarm_when_they_triple_and_not_before(noise, scale):
    errors = getattr(np.random.default_rng(0), noise)(1_000_000) * scale
    errors[[0, 5000]] = 1e30
    assert with_errors(errors).totals().drift_alarms == 0
    errors[-500:] *= 3
    assert with_errors(errors).drifting


@pytest.mark.parametrize("labels", [300, 3000, 30_000])
def test_regression_errors_that_shrink_and_then_settle_raise_no_alarm(labels):
    size = 1 + 100 * np.exp(-np.arange(300_000) / labels)
    assert with_errors(size * np.random.default_rng(0).normal(size=len(size))).totals().drift_alarms == 0


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_a_model_is_quiet_while_it_learns_and_raises_an_alarm_when_the_concept_changes(task):
    rng = np.random.default_rng(0)

    def stream(count, sign):
        rows = rng.normal(size=(count, 2))
        values = sign * rows[:, 0] + np.sin(2 * rows[:, 1]) + rng.normal(0, 0.2, count)
        labels = {"binary": values > 0, "multiclass": np.digitize(values, [-1, 0, 1]), "regression": values}[task]
        return [Record({"a": a, "b": b}, y) for (a, b), y in zip(rows.tolist(), labels.tolist(), strict=True)]

    learned, _ = replay(settings_for(task, learner="auto"), stream(15_000, 1))
    assert learned.report().totals.drift_alarms == 0
    apply(learned, stream(500, -1))
    assert learned.report().drifting
