"""The comparison's figures are the true ones, and its verdicts can be trusted however often one looks."""

import json

import numpy as np
import pytest
from sklearn import metrics

from streamlearn.quality import confidence, sample
from streamlearn.quality.evidence import pooled
from streamlearn.shard.shard import Shard
from streamlearn.worker.pipeline import Pipeline
from tests.support.contests import CONTESTS, first_verdict
from tests.support.events import messages_of
from tests.support.monitored import figures_of, monitored, run, shop

EVENTS = shop(5000)


def with_theirs(change, events=EVENTS):
    return [event | {"theirs": change(event)} for event in events]


def compared(events, task="binary", **options):
    return figures_of(run(monitored(task, learner="auto", **options), events))["comparison"]


@pytest.mark.parametrize("name", CONTESTS)
def test_of_two_equally_good_models_neither_wins_in_more_than_one_run_in_twenty(name):
    assert sum(first_verdict(CONTESTS[name], seed, 4000, gain=0)[0] != 0 for seed in range(1000)) <= 50


def test_a_loss_that_is_lower_by_a_twentieth_is_found():
    assert {first_verdict(CONTESTS["balanced"], seed, 15_000, gain=0.05)[0] for seed in range(20)} == {1}


@pytest.mark.parametrize("squares", [0, 1, 100, 1e6, 1e12])
def test_the_boundary_is_just_where_the_mixture_of_bets_has_grown_forty_fold(squares):
    total = confidence._boundary(squares)
    growth = np.exp(confidence._BETS * total - confidence._PENALTIES * squares)
    assert 40 * (1 - 1e-9) < np.average(growth, weights=confidence._PRIOR) < 40.1


def test_every_figure_of_a_binary_task_is_what_scikit_learn_makes_of_the_predictions():
    shard = Shard(monitored(learner="auto", flag_rate=0.1))
    served = list(map(json.loads, Pipeline(shard).process(messages_of(EVENTS)).values))
    figures = figures_of(shard)
    for city in (None, "Accra"):
        rows = [
            (e, p) for e, p in zip(EVENTS, served, strict=True) if p["step"] and city in (None, e["features"]["city"])
        ]
        labels = np.array([event["label"] for event, _ in rows])
        found = figures["segments"]["city"][city]["comparison"] if city else figures["comparison"]
        for side, chances in (
            ("ours", [p["probability"] for _, p in rows]),
            ("theirs", [e["theirs"] for e, _ in rows]),
        ):
            assert found[side] == pytest.approx(metrics.log_loss(labels, chances), rel=1e-5)
            assert found["roc_auc"][side] == pytest.approx(metrics.roc_auc_score(labels, chances), abs=1e-4)
            precision = metrics.average_precision_score(labels, chances)
            assert found["average_precision"][side] == pytest.approx(precision, abs=1e-4)
            flagged = labels[np.argsort(chances)[-len(labels) // 10 :]]
            assert found["recall"][side] == pytest.approx(flagged.sum() / labels.sum(), abs=0.002)
        assert found["low"] < found["ours"] - found["theirs"] < found["high"] < 0
        assert (found["labels"], found["leader"]) == (len(rows), "streamlearn")
    flags = [prediction["prediction"] for _, prediction in rows]
    accra = figures["segments"]["city"]["Accra"]
    assert accra["precision"] == pytest.approx(metrics.precision_score(labels, flags))
    assert accra["recall"] == pytest.approx(metrics.recall_score(labels, flags))


@pytest.mark.parametrize(("task", "measure"), [("regression", "mean_squared_error"), ("multiclass", "mistake_rate")])
def test_the_other_tasks_go_by_their_own_loss(task, measure):
    events = shop(3000, task)
    losses = [(e["theirs"] - e["label"]) ** 2 if task == "regression" else e["theirs"] != e["label"] for e in events]
    found = compared(events, task)
    assert (found["measure"], found["leader"]) == (measure, "streamlearn")
    assert found["theirs"] == pytest.approx(np.mean(losses[1:]))


@pytest.mark.parametrize(
    "scale", [lambda p: 100 * p, lambda p: 1e9 + p, lambda p: float(np.log(p / (1 - p))), lambda p: str(999 * p)]
)
def test_a_score_of_any_scale_gets_the_ranking_alone_and_the_same_one(scale):
    found, usual = compared(with_theirs(lambda event: scale(event["theirs"]))), compared(EVENTS)
    assert [found[key] for key in ("measure", "ours", "theirs", "low", "high")] == [None] * 5
    assert (found["roc_auc"], found["leader"]) == (usual["roc_auc"], "streamlearn")
    assert "Only the ranking is compared" in found["verdict"]


def test_a_class_is_a_score_of_two_values():
    answers = [with_theirs(lambda e, pair=pair: pair[e["theirs"] > 0.4]) for pair in ((0, 1), ("no", "yes"))]
    first, second = map(compared, answers)
    assert first == second
    assert (first["measure"], first["answers"]) == (None, "flags")
    assert first["flag_rate"] == pytest.approx(np.mean([event["theirs"] > 0.4 for event in EVENTS[1:]]))


def test_a_rule_that_only_says_yes_or_no_is_judged_at_its_own_flag_rate():
    """It is always right when it flags, and its many ties give it a lower ROC AUC than the model's."""
    found = compared(with_theirs(lambda event: int(event["label"] and event["id"] % 2)))
    assert found["roc_auc"]["theirs"] < found["roc_auc"]["ours"]
    assert (found["leader"], "when it flags the same" in found["verdict"]) == ("incumbent", True)


def test_a_rule_that_is_as_good_as_the_model_does_not_lose():
    events = with_theirs(lambda e: int(e["features"]["x"] + 2 * (e["features"]["city"] == "Accra") > 2), shop(20_000))
    assert compared(events)["leader"] != "streamlearn"


def test_classes_that_are_other_numbers_are_classes_and_no_scores():
    events = [event | {"label": 2 - event["label"], "theirs": 2 - (event["theirs"] > 0.4)} for event in EVENTS]
    assert compared(events, classes=(2, 1))["recall"] == compared(with_theirs(lambda e: e["theirs"] > 0.4))["recall"]


def test_probabilities_that_were_rounded_to_zero_cost_about_what_the_true_ones_do():
    random = np.random.default_rng(0)
    chances = 1 / (1 + np.exp(5.5 - 1.3 * random.normal(size=30_000)))
    rows = zip(chances.round(2).tolist(), (random.random(30_000) < chances).tolist(), strict=True)
    events = [{"features": {"x": at % 3}, "theirs": theirs, "label": label} for at, (theirs, label) in enumerate(rows)]
    true = metrics.log_loss([event["label"] for event in events], chances)
    assert compared(events)["theirs"] == pytest.approx(true, rel=0.02)


def test_the_verdict_says_how_many_labels_had_no_answer_and_waits_for_both_classes():
    assert (
        "The other 25% of the labels" in compared(with_theirs(lambda e: e["theirs"] if e["id"] % 4 else "?"))["verdict"]
    )
    assert compared([event | {"label": 0} for event in EVENTS])["leader"] is None


def test_a_badly_calibrated_incumbent_that_ranks_better_gets_its_due():
    found = compared(with_theirs(lambda event: 0.9 + 0.05 * event["label"]))
    assert found["leader"] == "streamlearn"
    assert "But the incumbent ranks better" in found["verdict"]


@pytest.mark.parametrize(
    ("task", "change", "cause"),
    [
        ("binary", lambda event: "n/a", "usable"),
        ("binary", lambda event: 1 - event["theirs"], "negative class"),
        ("binary", lambda event: event["theirs"] if event["label"] else None, "100% of the positive labels and 0%"),
        ("binary", lambda event: event["theirs"] if event["id"] % 7 else -1, "and also -1"),
        ("binary", lambda event: 0, "has always been 0"),
        ("multiclass", lambda event: 0.7, "100% of the incumbent's answers are none of the classes"),
        ("multiclass", lambda event: event["theirs"].replace("b", "bee"), "none of the classes"),
        ("regression", lambda event: 100 * event["theirs"], "another unit"),
    ],
)
def test_answers_that_allow_no_fair_verdict_get_none(task, change, cause):
    found = compared(with_theirs(change, shop(2000, task)), task)
    assert found["leader"] is None
    assert cause in found["verdict"]


def test_shards_add_up():
    shards = [run(monitored(loss="logistic"), EVENTS[side::2]) for side in range(2)]
    parts = [figures_of(shard)["comparison"] for shard in shards]
    whole = pooled([shard.monitor.evidence() for shard in shards]).figures()
    assert whole["comparison"]["labels"] == sum(part["labels"] for part in parts)
    assert whole["comparison"]["ours"] == pytest.approx(np.mean([part["ours"] for part in parts]))
    assert whole["comparison"]["high"] - whole["comparison"]["low"] < min(part["high"] - part["low"] for part in parts)
    assert sum(scores["labels"] for scores in whole["segments"]["city"].values()) == len(EVENTS)


def test_a_full_sample_still_stands_for_all_labels():
    shard, events = Shard(monitored()), shop(12_000)
    shard.monitor = type(shard.monitor)(shard.settings, 2000)
    rows = run(shard, events).monitor.evidence().whole.rows
    labels, theirs = ([event[key] for event in events] for key in ("label", "theirs"))
    assert len(rows) == 4000
    assert np.average(rows[:, sample.IS_POSITIVE], weights=rows[:, sample.WEIGHT]) == pytest.approx(
        np.mean(labels), 1e-3
    )
    assert sample.ranked(rows, sample.THEIRS).roc_auc == pytest.approx(metrics.roc_auc_score(labels, theirs), abs=0.015)
