"""No label takes a binary model's class from another, and `model.classes` can be set afterwards."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn.errors import StateError
from streamlearn.records import Reason
from streamlearn.shard.shard import Shard
from tests.support.batches import Record, apply, frozen_state, replay, settings_for

INLINE_AND_LATE = pytest.mark.parametrize("late", [None, {}], ids=["inline", "late"])
WINDOW = {"window_s": 10.0, "default": 0}
PROBES = [Record({"x": -2.0, "shop": "a"}), Record({"x": 2.0, "shop": "a"})]


def stream(low, high, first=(), count=400):
    """`high` goes with a positive x. The `first` labels come before."""
    xs = np.random.default_rng(0).normal(size=count).tolist()
    labels = [*first, *(high if x > 0 else low for x in xs)]
    rows = enumerate(zip([1.0] * len(first) + xs, labels, strict=True))
    return [Record({"x": x, "shop": "ab"[at % 2]}, label, at, 1000 * at) for at, (x, label) in rows]


@INLINE_AND_LATE
@pytest.mark.parametrize(
    ("first", "classes", "low", "high", "rejected"),
    [
        (["YES", "yes", "Yes", "NO"], None, "no", "yes", 0),
        (["yse", "no"], None, "no", "yes", 1),
        (["label", 10, 11], None, 0, 1, 3),
        (["pending"] * 500, None, 0, 1, 500),
        (["ok", "Fraud", *["pending"] * 12], ("ok", "fraud"), "ok", "fraud", 12),
        ([0, 1, "yes"], ("ok", "fraud"), "ok", "fraud", 3),
    ],
)
def test_whatever_comes_first_the_classes_are_the_listed_or_conventional(first, classes, low, high, rejected, late):
    shard, result = replay(settings_for(learner="auto", classes=classes, late=late), stream(low, high, first))
    assert [found[1] for found in result.rejections] == [Reason.UNKNOWN_CLASS] * rejected
    assert len(result.predictions) == 400 + len(first)
    probe = apply(shard, PROBES)
    assert [str(value).lower() for value in probe.values] == [str(low), str(high)]
    assert probe.scores[0] < -1 < 1 < probe.scores[1]


@INLINE_AND_LATE
def test_words_are_not_learned_until_model_classes_says_which_is_positive(late):
    shard, result = replay(settings_for(late=late), stream("ok", "fraud"))
    assert (len(result.predictions), len(result.rejections), shard.model.learned) == (400, 400, 0)
    assert "model.classes" in result.rejections[0][2]


@pytest.mark.parametrize(("default", "high", "first"), [("no", "yes", ["YES", 1, True]), ("ok", "fraud", ["Fraud"])])
def test_with_a_window_every_spelling_of_a_class_is_learned(default, high, first):
    records = [own._replace(label=None) if own.label == default else own for own in stream(default, high, first)]
    classes = None if default == "no" else (default, high)
    shard, result = replay(settings_for(classes=classes, late=WINDOW | {"default": default}), records)
    report = shard.report()
    assert (result.rejections, report.totals.expired_events, report.positive_class.lower()) == ([], 0, high)
    positives = sum(own.label is not None for own in records[: report.totals.labels])
    assert report.classes[report.positive_class].labels == positives > 100


@pytest.mark.parametrize(
    ("task", "classes", "label", "is_taken"),
    [
        ("binary", ("no", "yes"), "YES", True),
        ("multiclass", ("EU", "NA", "APAC"), "apac", True),
        ("multiclass", ("ab", "AB", "c"), "Ab", False),
        ("multiclass", (0.5, 1.5, 2.5), "0.50", True),
        ("multiclass", ("1.1", "1.2", "1.3"), "1.10", False),
    ],
)
def test_another_spelling_of_just_one_listed_class_is_that_class(task, classes, label, is_taken):
    _, result = replay(settings_for(task, classes=classes), [Record({"x": 1.0}, label)])
    assert (not result.rejections) == is_taken


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    seed=st.integers(0, 2**32),
    late=st.sampled_from([None, {}, WINDOW, {"window_s": 10.0}]),
    cuts=st.sets(st.integers(0, 120), max_size=30),
    snapshots=st.sets(st.integers(0, 120), max_size=3),
)
def test_spellings_and_junk_are_dealt_with_alike_wherever_the_stream_is_cut(seed, late, cuts, snapshots):
    rng = np.random.default_rng(seed)
    words = ["no", "NO", "yes", -1, "yse", True, 1.0, *map("junk{}".format, range(20))]
    early, usual = (rng.dirichlet([0.5] * 7 + [0.04] * 20) for _ in range(2))
    records = []
    for at in range(120):
        features, label = {"x": rng.normal()}, words[rng.choice(len(words), p=early if at < 6 else usual)]
        parts = [(features, label), (features, None), (None, label)][rng.integers(3)]
        records.append(Record(*parts, int(rng.integers(at // 2, at // 2 + 6)), 500 * at))
    config = settings_for(late=late, flag_rate=0.2)
    (whole, expected), (cut, result) = replay(config, records), replay(config, records, cuts, snapshots)
    assert result == expected
    assert frozen_state(cut) == frozen_state(whole)


def relisted(shard, classes, task="binary", **options):
    shard.reconfigure(settings_for(task, learner="auto", classes=classes, **options))
    return Shard.from_state(copy.deepcopy(shard.to_state()))


@INLINE_AND_LATE
def test_listing_the_classes_afterwards_chooses_the_positive_one_and_keeps_what_was_learned(late):
    shard, _ = replay(settings_for(learner="auto", classes=("fraud", "ok"), late=late), stream("ok", "fraud"))
    before = apply(shard, PROBES)
    shard = relisted(shard, ("ok", "fraud"), late=late)
    after = apply(shard, PROBES)
    assert (after.values, after.scores) == (["ok", "fraud"], [-score for score in before.scores])
    apply(shard, [own._replace(id=None) for own in stream("ok", "fraud")])
    assert (shard.report().positive_class, shard.report().recent.roc_auc > 0.99) == ("fraud", True)
    assert apply(shard, PROBES).values == ["ok", "fraud"]


def test_events_that_wait_are_ranked_by_the_new_positive_class():
    records = stream("ok", "fraud")
    shard, _ = replay(settings_for(learner="auto", classes=("fraud", "ok"), late={}), records[:300])
    apply(shard, [own._replace(label=None) for own in records[300:]])
    shard = relisted(shard, ("ok", "fraud"), late={})
    apply(shard, [own._replace(features=None) for own in records[300:]])
    assert shard.report().recent.roc_auc > 0.99


@pytest.mark.parametrize("first", [["fruad"] * 50, ["FRAUD"] * 500], ids=["typo", "case"])
def test_listing_the_classes_afterwards_replaces_a_misspelling(first):
    shard, _ = replay(settings_for(learner="auto", classes=("ok", first[0])), stream("ok", "ok", first, 100))
    shard = relisted(shard, ("ok", "fraud"))
    assert apply(shard, stream("ok", "fraud", count=1500)).rejections == []
    assert apply(shard, PROBES).values == ["ok", "fraud"]


@INLINE_AND_LATE
def test_a_multiclass_model_can_drop_a_misspelling_and_gain_classes(late):
    shard, _ = replay(settings_for("multiclass", learner="auto", late=late), stream("cat", "dog", ["dgo"] * 40))
    shard = relisted(shard, ("dog", "cat"), "multiclass", late=late)
    assert apply(shard, [Record({"x": 1.0, "shop": "a"})]).predictions[0][3]["dgo"] == 0
    assert apply(shard, [Record({"x": 1.0}, "dgo")]).rejections[0][1] == Reason.UNKNOWN_CLASS
    shard = relisted(shard, ("dog", "cat", "owl", "elk"), "multiclass", late=late)
    assert shard.model.classes.labels == ["owl", "dog", "cat", "elk"]
    assert apply(shard, [Record({"x": 0.0}, "owl"), Record({"x": 0.0}, "elk")]).rejections == []
    assert apply(shard, PROBES).values == ["cat", "dog"]


@pytest.mark.parametrize("classes", [("ok", "other"), (0, 1)])
def test_a_class_that_was_really_learned_cannot_be_left_out(classes):
    shard, _ = replay(settings_for(learner="auto", classes=("fraud", "ok")), stream("ok", "fraud"))
    with pytest.raises(StateError, match=r"model.classes was \['fraud', 'ok'\]"):
        relisted(shard, classes)


def test_a_model_keeps_its_classes_when_they_are_no_longer_listed():
    shard, _ = replay(settings_for(learner="auto", classes=("ok", "fraud")), stream("ok", "fraud"))
    before, shard = apply(shard, PROBES), relisted(shard, None)
    assert apply(shard, PROBES) == before
    assert [found[0] for found in apply(shard, stream("OK", "fraud", [1, "pending"])).rejections] == [0, 1]
