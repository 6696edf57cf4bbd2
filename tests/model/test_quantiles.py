"""A regression's quantiles hold for each kind of event, and are nearly as tight as the true ones."""

import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace
from scipy import stats

from streamlearn.commands.output.scores import scores_of
from streamlearn.config.settings import PredictionExtras
from streamlearn.errors import ConfigError
from streamlearn.estimators.predictor import Predictor
from streamlearn.shard.shard import Shard
from tests.support.batches import Record, batch_of, frozen_state, settings_for

COUNT, LEVELS = 16_000, (0.1, 0.5, 0.9)
LATER = slice(COUNT // 2, None)
# Each gives the noise at a level, for a city and a distance.
NOISES = {
    "cities with their own spreads": lambda u, city, km: (1 + 3 * (city % 4)) * (stats.expon.ppf(u) - 1),
    "cities with their own shapes": lambda u, city, km: stats.norm.ppf(u) + 20 * (u > 1 - 0.06 * (city % 4)),
    "a spread for a city and a distance together": lambda u, city, km: (
        (1 + 4 * (city % 2 ^ (km > 4.5))) * stats.norm.ppf(u)
    ),
}


def settings_with(quantiles=LEVELS, learner="auto", late=None, **extras):
    predictions = PredictionExtras(quantiles=quantiles, **extras)
    return replace(settings_for("regression", learner=learner, late=late), predictions=predictions)


def deliveries(noise, cities=4, count=COUNT):
    random = np.random.default_rng(0)
    city, km = random.integers(cities, size=count), random.uniform(1, 8, count)
    labels = 40 + 2 * km + NOISES[noise](random.random(count), city, km)
    rows = enumerate(zip(city.tolist(), km.tolist(), labels.tolist(), strict=True))
    records = [Record({"city": f"c{city}", "km": km}, label, at, 1000 * at) for at, (city, km, label) in rows]
    return records, city, km, labels


def delayed(records, delay):
    stream = []
    for at, record in enumerate(records):
        stream.append(record._replace(label=None))
        stream += [Record(None, records[at - delay].label, at - delay, record.time_ms)] * (at >= delay)
    return stream


def pinball_loss(level, labels, served):
    return np.maximum(level * (labels - served), (level - 1) * (labels - served)).mean()


@pytest.mark.parametrize(("cities", "delay"), [(4, 0), (60, 0), (4, 500)])
@pytest.mark.parametrize("noise", NOISES)
def test_a_promise_holds_for_each_kind_of_event(noise, cities, delay):
    records, city, km, labels = deliveries(noise, cities)
    shard = Shard(settings_with(late={} if delay else None))
    served = shard.apply(batch_of(delayed(records, delay) if delay else records)).predictions.quantiles
    assert (np.diff(served[delay + 1 :]) >= 0).all()
    for level, quantiles in zip(LEVELS, served[LATER].T, strict=True):
        true = 40 + 2 * km + NOISES[noise](np.full(COUNT, level), city, km)
        assert pinball_loss(level, labels[LATER], quantiles) < 1.2 * pinball_loss(level, labels[LATER], true[LATER])
        for kind in range(4):
            assert np.mean((labels[LATER] <= quantiles)[city[LATER] % 4 == kind]) == pytest.approx(
                level, abs=0.045 if cities == 4 else 0.07
            )


@pytest.mark.parametrize("learner", ["auto", "dualsgd"])
def test_the_report_judges_what_was_served_by_weight_and_the_interval_is_two_quantiles(learner):
    records, _, _, labels = deliveries("cities with their own spreads", count=6000)
    weights = np.where(labels > 55, 1.0, 5.0)
    shard = Shard(settings_with((0.9, 0.1), learner, interval=0.8))
    made = shard.apply(dataclasses.replace(batch_of(records), weights=weights)).predictions
    assert made.levels == ("0.1", "0.9")
    assert np.array_equal(made.bounds, made.quantiles, equal_nan=True)
    for name, served in zip(made.levels, made.quantiles[1:].T, strict=True):
        level, errors = float(name), labels[1:] - served
        coverage, loss = (
            np.average(each, weights=weights[1:]) for each in (errors <= 0, errors * (level - (errors <= 0)))
        )
        assert scores_of(shard)["quantiles"][name] == pytest.approx({"coverage": coverage, "pinball_loss": loss})
        assert coverage == pytest.approx(level, abs=0.01)


@pytest.mark.parametrize("sign", [1, -1])
def test_no_quantile_has_a_sign_that_no_label_had(sign):
    random = np.random.default_rng(0)
    x = random.normal(size=3000)
    records = [
        Record({"x": x}, sign * count) for x, count in zip(x.tolist(), random.poisson(np.exp(x)).tolist(), strict=True)
    ]
    made = Shard(settings_with(interval=0.9)).apply(batch_of(records)).predictions
    assert (sign * np.hstack([made.bounds, made.quantiles])[1:]).min() == 0


def test_a_busy_kind_keeps_its_interval_beside_one_whose_counts_are_nearly_all_0():
    random = np.random.default_rng(3)
    means = random.choice([0.05, 3, 100], 40_000, p=[0.8, 0.17, 0.03])
    records = [
        Record({"kind": f"k{mean}"}, count) for mean, count in zip(means, random.poisson(means).tolist(), strict=True)
    ]
    bounds = Shard(settings_with((), interval=0.8)).apply(batch_of(records)).predictions.bounds[20_000:]
    assert np.abs(bounds[means[20_000:] == 100] - [87, 113]).mean() < 4
    assert bounds.max() < 150


def test_levels_that_lie_close_together_each_hold():
    records, _, _, labels = deliveries("cities with their own spreads")
    levels = 0.89, 0.9, 0.91, 0.95
    served = Shard(settings_with(levels)).apply(batch_of(records)).predictions.quantiles
    assert (labels[:, None] <= served)[LATER].mean(axis=0) == pytest.approx(levels, abs=0.01)


def test_quantiles_do_not_swing_when_the_label_is_its_own_long_delay():
    random = np.random.default_rng(0)
    x = random.normal(size=60_000)
    seconds = np.exp(6 + 0.5 * x + 0.7 * random.normal(size=len(x))).round() + 1
    stream = [Record({"x": value}, None, at, 1000 * at) for at, value in enumerate(x.tolist())]
    stream += [Record(None, took, at, int(1000 * (at + took))) for at, took in enumerate(seconds.tolist())]
    stream.sort(key=lambda record: record.time_ms)
    served = Shard(settings_with(late={})).apply(batch_of(stream)).predictions.quantiles
    for part in np.array_split(seconds[:, None] <= served, 6)[1:]:
        assert part.mean(axis=0) == pytest.approx(LEVELS, abs=0.04)


def test_constant_labels_are_their_own_quantiles():
    made = Shard(settings_with()).apply(batch_of([Record({"x": at % 3}, 7.0) for at in range(300)])).predictions
    assert made.quantiles[100:] == pytest.approx(7.0)


def test_waiting_events_keep_their_quantiles_across_cuts_and_restores_and_load_gives_the_next():
    stream = delayed(deliveries("cities with their own spreads", count=1500)[0], 100)
    whole, cut, parts = Shard(settings_with(late={})), Shard(settings_with(late={})), []
    expected = whole.apply(batch_of(stream)).predictions.quantiles
    for start in range(0, len(stream), 333):
        cut = Shard.from_state(cut.to_state())
        parts.append(cut.apply(batch_of(stream[start : start + 333], start)).predictions.quantiles)
    assert np.array_equal(np.concatenate(parts), expected, equal_nan=True)
    assert frozen_state(cut) == frozen_state(whole)
    row = {"city": "c3", "km": 2.5}
    loaded = Predictor(whole.model).predict_quantiles([row])
    assert frozen_state(cut) == frozen_state(whole)
    assert list(loaded) == list(LEVELS)
    assert np.array_equal(
        np.column_stack(list(loaded.values())), cut.apply(batch_of([Record(row)])).predictions.quantiles
    )


def test_levels_can_change_while_events_wait():
    records, _, _, labels = deliveries("cities with their own spreads", count=9000)
    stream, shard = delayed(records, 200), Shard(settings_with((0.9,), late={}))
    shard.apply(batch_of(stream[:11_800]))
    judged = shard.report().quantiles["0.9"].labels
    shard.reconfigure(settings_with((0.2, 0.9), late={}))
    shard = Shard.from_state(shard.to_state())
    served = shard.apply(batch_of(stream[11_800:])).predictions.quantiles
    assert (labels[6000:, None] <= served).mean(axis=0) == pytest.approx([0.2, 0.9], abs=0.03)
    assert [totals.labels for totals in shard.report().quantiles.values()] == [2800, judged + 2800]


def test_quantiles_are_for_a_regression_that_has_learned_them():
    with pytest.raises(ConfigError, match=r"records\.predictions\.quantiles is for regression"):
        Shard(replace(settings_for(), predictions=PredictionExtras(quantiles=(0.5,))))
    with pytest.raises(ConfigError, match=r"only a model with records\.predictions\.quantiles"):
        Predictor(Shard(settings_for("regression")).model).predict_quantiles([{"x": 1}])
