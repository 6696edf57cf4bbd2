"""With a value at stake, a flag rate goes where the money is."""

import numpy as np
import pytest
from msgspec.structs import replace

from streamlearn.commands.output.scores import scores_of
from streamlearn.errors import ConfigError
from streamlearn.estimators.predictor import Predictor
from streamlearn.shard.shard import Shard
from tests.support.batches import Record, apply, frozen_state, replay, settings_for

COUNT, RATE = 20_000, 0.03
SETTINGS = replace(settings_for(learner="auto", classes=(0, 1), flag_rate=RATE), value="amount")


def payments(unit=1.0):
    random = np.random.default_rng(0)
    x, amounts = random.normal(size=COUNT), unit * random.lognormal(3, 1.2, COUNT)
    risks = 1 / (1 + np.exp(3.5 - 1.5 * x))
    rows = zip(x.tolist(), amounts.tolist(), (random.random(COUNT) < risks).tolist(), strict=True)
    records = [
        Record({"x": x, "amount": amount}, int(is_fraud), at, 1000 * at, value=amount)
        for at, (x, amount, is_fraud) in enumerate(rows)
    ]
    return records, risks * amounts


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
def test_the_flagged_events_have_nearly_the_largest_expected_losses(unit):
    records, losses = payments(unit)
    flags, losses = np.array(replay(SETTINGS, records)[1].values[5000:]) == 1, losses[5000:]
    assert flags.mean() == pytest.approx(RATE, rel=0.1)
    assert losses[flags].sum() > 0.93 * np.sort(losses)[-flags.sum() :].sum()


@pytest.mark.parametrize("late", [None, {"window_s": 50.0}])
def test_the_report_has_the_share_of_value_that_was_caught_and_cuts_by_expected_loss(late):
    records = [record._replace(weight=1 + at % 3) for at, record in enumerate(payments()[0])]
    settings = replace(SETTINGS, late_labels=settings_for(late=late).late_labels)
    shard, result = replay(settings, records, cuts=range(0, COUNT, 999), snapshots=[5000])
    assert frozen_state(shard) == frozen_state(replay(settings, records)[0])
    scores = scores_of(shard)
    judged = slice(scores["untrained_labels"], scores["labels"])
    stolen = np.array([record.label * record.value * record.weight for record in records])[judged]
    assert scores["value_recall"] == pytest.approx(np.average(result.values[judged], weights=stolen))
    (cut,) = (cut for cut in scores["cuts"] if abs(cut["flag_rate"] - RATE) < 0.002)
    assert (cut["threshold"], cut["value_recall"]) == (None, pytest.approx(scores["value_recall"], abs=0.03))
    assert scores["threshold"] is None
    assert scores["loss_threshold"] > 1


def test_an_event_without_a_value_is_ranked_by_a_usual_one_and_load_flags_as_the_shard_does():
    shard, _ = replay(SETTINGS, payments()[0])
    rows = [{"x": 3, "amount": 0.01}, {"x": 0, "amount": 5000}, {"x": 0, "amount": -5000}, {"x": 3.5}, {"x": 0}]
    predicted = Predictor(shard.model).predict(rows)
    events = [Record(row, value=abs(row["amount"]) if "amount" in row else None) for row in rows]
    assert predicted == apply(shard, events).values == [0, 1, 1, 1, 0]
    assert Predictor(shard.model).predict([{"x": 0, "amount": "$5,000.00"}, {"x": 3, "amount": "0.01 USD"}]) == [1, 0]
    with pytest.warns(UserWarning, match="flags by 'amount', which no row has"):
        Predictor(shard.model).predict(rows[-2:])


def test_the_rate_holds_when_a_value_is_added_at_a_restart():
    records, _ = payments()
    shard, _ = replay(replace(SETTINGS, value=None), records[:15_000])
    shard.reconfigure(SETTINGS)
    assert np.mean(apply(shard, records[15_000:17_000]).values) == pytest.approx(RATE, rel=0.25)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (settings_for("regression"), "records.events.value is for a binary task"),
        (settings_for(loss="hinge", flag_rate=0.1), "ranking by a value needs probabilities"),
    ],
)
def test_a_value_that_could_not_be_used_is_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        Shard(replace(settings, value="amount"))
