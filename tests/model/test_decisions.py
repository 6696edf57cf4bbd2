"""Cuts, ranking scores and intervals."""

import numpy as np
import pytest
from msgspec.structs import replace
from sklearn.metrics import average_precision_score, precision_score, recall_score, roc_auc_score

from streamlearn.commands.output.scores import scores_of
from streamlearn.config.settings import PredictionExtras
from streamlearn.errors import ConfigError
from streamlearn.shard.shard import Shard
from tests.support.batches import Record, apply, batch_of, frozen_state, replay, settings_for


def rare_positives(count, drift=0.0):
    """With `drift`, the odds of a positive swing by that many nats."""
    random = np.random.default_rng(0)
    xs = random.normal(size=count)
    margins = 2 * xs - 5 + drift * np.sin(np.arange(count) / 3000)
    labels = (random.logistic(size=count) < margins).astype(int).tolist()
    return [Record({"x": x}, label) for x, label in zip(xs.tolist(), labels, strict=True)], labels


def binary(learner="auto", **more):
    return settings_for(classes=(0, 1), learner=learner, **more)


def probabilities(result):
    return np.array([served[3] for served in result.predictions.values()])


def test_a_threshold_moves_the_predictions_and_nothing_that_is_learned():
    records, _ = rare_positives(3000)
    usual, cut = (replay(binary(threshold=threshold), records)[1] for threshold in (None, 0.1))
    assert cut.scores == usual.scores
    assert cut.values[1:] == (probabilities(cut) >= 0.1).astype(int).tolist()[1:] != usual.values[1:]


@pytest.mark.parametrize("model", [{}, {"learner": "dualsgd", "loss": "hinge"}], ids=["auto", "hinge"])
@pytest.mark.parametrize("rate", [0.01, 0.2])
def test_a_flag_rate_is_kept_while_the_scores_drift(rate, model):
    _, result = replay(binary(flag_rate=rate, **model), rare_positives(40_000, drift=2)[0])
    assert np.mean(result.values[8000:]) == pytest.approx(rate, rel=0.1)
    assert np.mean(np.compress(result.values, result.scores)) > np.mean(result.scores)


def test_a_flag_rate_is_kept_when_all_scores_are_equal():
    _, result = replay(binary(flag_rate=0.01), [Record({"x": 1.0}, 0), *[Record({"x": 1.0})] * 10_000])
    assert sum(result.values) == pytest.approx(100, abs=3)


def test_a_flag_rate_spends_nothing_until_something_is_learned():
    records, _ = rare_positives(5000)
    _, result = replay(binary(flag_rate=0.01), [own._replace(label=None) for own in records] + records, [4990, 5010])
    assert sum(result.values[:5001]) == 0
    assert sum(result.values[5001:]) == pytest.approx(50, abs=10)


def test_cuts_can_change_at_a_restart_and_do_not_depend_on_batches():
    records, _ = rare_positives(12_000)
    shard, whole = replay(binary(flag_rate=0.01), records[:4000])
    cut, result = replay(binary(flag_rate=0.01), records[:4000], range(0, 4000, 77), [1000])
    assert (result, frozen_state(cut)) == (whole, frozen_state(shard))
    shard.reconfigure(binary(flag_rate=0.05))
    assert np.mean(apply(shard, records[4000:8000]).values) == pytest.approx(0.05, rel=0.2)
    shard.reconfigure(binary(threshold=0.3))
    result = apply(shard, records[8000:])
    assert result.values == (probabilities(result) >= 0.3).astype(int).tolist()
    assert shard.report().threshold == 0.3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (binary(threshold=0.1, flag_rate=0.1), "not both"),
        (settings_for("multiclass", flag_rate=0.1), "is for a binary task"),
        (binary("dualsgd", loss="hinge", threshold=0.1), "needs probabilities"),
        (replace(binary(), predictions=PredictionExtras(interval=0.9)), "is for regression"),
    ],
)
def test_settings_that_do_not_fit_the_model_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        Shard(settings)


@pytest.mark.parametrize("model", [{}, {"learner": "dualsgd", "loss": "hinge"}], ids=["auto", "hinge"])
def test_ranking_scores_and_cuts_agree_with_scikit_learn_on_late_labels(model):
    records, labels = rare_positives(20_000)
    stream = []
    for at, record in enumerate(records + [None] * 300):
        stream += [Record(record.features, None, at)] if record else []
        stream += [Record(None, labels[at - 300], at - 300)] if at >= 300 else []
    shard, result = replay(binary(late={}, flag_rate=0.03, **model), stream)
    scores, labels, margins, values = scores_of(shard), labels[301:], result.scores[301:], result.values[301:]
    assert scores["roc_auc"] == pytest.approx(roc_auc_score(labels, margins), abs=0.002)
    assert scores["average_precision"] == pytest.approx(average_precision_score(labels, margins), abs=0.002)
    assert scores["precision"] == pytest.approx(precision_score(labels, values))
    assert scores["recall"] == pytest.approx(recall_score(labels, values))
    assert len(scores["cuts"]) >= 4
    assert scores["untrained_labels"] == 301
    for cut in scores["cuts"] if not model else ():
        flagged = probabilities(result)[301:] >= cut["threshold"]
        expected = flagged.mean(), precision_score(labels, flagged), recall_score(labels, flagged)
        assert (cut["flag_rate"], cut["precision"], cut["recall"]) == pytest.approx(expected, rel=0.01)


def test_recent_ranking_scores_forget():
    records, _ = rare_positives(60_000)
    shard, _ = replay(binary(), records)
    shard.reconfigure(binary(frozen=True))
    apply(shard, [Record({"x": -record.features["x"]}, record.label) for record in records])
    assert shard.report().recent.roc_auc < 0.25 < 0.45 < scores_of(shard)["roc_auc"]


NOISES = {
    "steady": lambda random, x, at: random.normal(size=len(x)),
    "heavy tails": lambda random, x, at: random.standard_cauchy(len(x)),
    "a jump in scale": lambda random, x, at: random.normal(size=len(x)) * np.where(at < len(x) / 2, 0.1, 10),
    "skewed, and larger with the prediction": lambda random, x, at: random.exponential(np.exp(x)),
    "a trend": lambda random, x, at: at / 50 + random.normal(size=len(x)),
}


def with_intervals(noise, level=0.9, delay=0, cuts=(), count=12_000):
    """The shard, and the bounds and target of each event that came after the first label."""
    random = np.random.default_rng(0)
    xs = random.normal(size=count)
    targets, stream = 3 * xs + NOISES[noise](random, xs, np.arange(count)), []
    for at in range(count + delay):
        stream += [Record({"x": xs[at]}, None if delay else targets[at], at)] if at < count else []
        stream += [Record(None, targets[at - delay], at - delay)] if at >= delay > 0 else []
    settings = settings_for("regression", learner="auto", late={} if delay else None)
    shard, bounds = Shard(replace(settings, predictions=PredictionExtras(interval=level))), []
    for part in np.split(np.arange(len(stream)), cuts):
        shard = Shard.from_state(shard.to_state())
        bounds.append(shard.apply(batch_of(stream[part[0] : part[-1] + 1])).predictions.bounds)
    bounds = np.concatenate(bounds)
    assert np.isnan(bounds[: delay + 1]).all()
    return shard, *bounds[delay + 1 :].T, targets[delay + 1 :]


@pytest.mark.parametrize("delay", [0, 100])
@pytest.mark.parametrize("noise", NOISES)
def test_intervals_cover_their_share_of_the_labels(noise, delay):
    shard, lower, upper, targets = with_intervals(noise, delay=delay)
    coverage = np.mean((lower <= targets) & (targets <= upper))
    assert 0.88 < coverage < 0.92
    expected = {"level": 0.9, "coverage": coverage, "mean_width": np.mean(upper - lower)}
    assert scores_of(shard)["interval"] == pytest.approx(expected)


@pytest.mark.parametrize(("level", "reach"), [(0.5, 0.674), (0.9, 1.645), (0.99, 2.576)])
def test_intervals_are_no_wider_than_the_noise_needs(level, reach):
    _, lower, upper, _ = with_intervals("steady", level)
    assert np.mean((upper - lower)[4000:]) == pytest.approx(2 * reach, rel=0.1)


def test_intervals_are_the_same_wherever_batches_are_cut():
    whole, cut = (with_intervals("a trend", delay=30, cuts=cuts, count=900) for cuts in ([], [1, 40, 700]))
    assert np.array_equal(whole[1:], cut[1:])
    assert frozen_state(whole[0]) == frozen_state(cut[0])
