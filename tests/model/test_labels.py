"""Classes and targets: what is one class, what is refused, and what predictions say."""

import math

import numpy as np
import pytest

from streamlearn.config.settings import MAX_CLASSES
from streamlearn.errors import ConfigError
from streamlearn.learners.paper.learner import DualLearner
from streamlearn.model.model import Model
from streamlearn.records import Reason
from streamlearn.shard.shard import Shard
from streamlearn.state.old_journals import OldBatch, apply_old
from tests.support.batches import Record, apply, batch_of, frozen_state, replay, settings_for, table_of

INLINE_AND_LATE = pytest.mark.parametrize("late", [None, {}], ids=["inline", "late"])


def labelled(*labels):
    return [Record({"x": float(at % 7)}, label) for at, label in enumerate(labels)]


def separable(low, high, count=200):
    xs = np.random.default_rng(0).normal(size=count)
    return [Record({"x": x}, high if x > 0 else low) for x in xs]


@INLINE_AND_LATE
def test_spellings_of_a_number_are_one_class_in_its_first_spelling(late):
    shard, result = replay(settings_for(late=late), labelled("1", 1, 1.0, True, " +1.0", "TRUE", 0, "false", -0.0))
    assert result.rejections == []
    assert list(shard.model.classes.labels) == ["1", 0]
    assert {name: totals.labels for name, totals in shard.report().classes.items()} == {"1": 6, "0": 3}


@INLINE_AND_LATE
def test_codes_that_spell_one_number_are_classes_of_their_own(late):
    labels = ["1.1", "1.10", "007", "7", "1E3", 1000, 2**62, 2**62 + 1, str(2**64), str(2**64 + 1), "NA", "na"]
    again = [1.1, " 1.10", "7.0", "1.000000e+03", f"{2**62 + 1}.0"]
    shard, result = replay(settings_for("multiclass", late=late), labelled(*labels, *again))
    assert (shard.model.classes.labels, result.rejections) == (labels, [])
    assert [own.labels for own in shard.report().classes.values()] == [2, 2, 1, 2, 1, 2, 1, 2, 1, 1, 1, 1]


def test_a_format_1_journal_is_replayed_with_the_classes_that_it_had():
    shard = Shard(settings_for())
    batch = batch_of(labelled("1.1", "1.10", "no", "maybe"))
    apply_old(shard, OldBatch(*(getattr(batch, name) for name in batch.__slots__), version=1))
    assert (shard.model.classes.labels, shard.model.learned, shard.report().totals.predictions) == (["1.1", "no"], 3, 3)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_the_first_prediction_is_null_and_then_the_one_known_class(task):
    learned, result = replay(settings_for(task), labelled("no", "no", "no", "yes"))
    assert result.values == [None, "no", "no", "no"]
    assert [prediction[2] for prediction in result.predictions.values()] == [0, 1, 2, 3]
    assert learned.report().totals.mistakes == 1


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), ("no", "yes"), ("NO", "Yes"), (False, True), ("0", "1.0")])
@pytest.mark.parametrize("first_is_high", [False, True])
def test_the_conventional_class_is_positive_whichever_came_first(low, high, first_is_high):
    first = Record({"x": 1.0}, high) if first_is_high else Record({"x": -1.0}, low)
    shard, _ = replay(settings_for(), [first] * 3 + separable(low, high))
    probe = apply(shard, [Record({"x": -1.0}), Record({"x": 1.0})])
    assert probe.values == [low, high]
    assert probe.scores[0] < 0 < probe.scores[1]
    assert probe.predictions[1][3] == pytest.approx(1 / (1 + math.exp(-probe.scores[1])))
    assert shard.model.describe().positive_class == high


def test_the_second_configured_class_is_positive_and_spelled_as_configured():
    shard, _ = replay(settings_for(classes=(True, False)), separable(1, "0"))
    probe = apply(shard, [Record({"x": 1.0})])
    assert probe.values[0] is False
    assert probe.scores[0] > 0


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("learner", ["dualsgd", "auto"])
def test_the_row_that_brings_a_class_is_predicted_as_if_it_had_no_label(task, learner):
    seen = labelled(1, 1, 1, 1)
    for label in (0, "c"):
        _, with_label = replay(settings_for(task, learner=learner), [*seen, Record({"x": 1.0}, label)])
        _, without = replay(settings_for(task, learner=learner), [*seen, Record({"x": 1.0})])
        assert with_label.predictions == without.predictions


@INLINE_AND_LATE
@pytest.mark.parametrize(
    ("options", "label", "reason", "detail"),
    [
        ({}, 2, Reason.UNKNOWN_CLASS, "name the two classes in model.classes"),
        ({"task": "multiclass", "classes": (0, 1, 5)}, 2, Reason.UNKNOWN_CLASS, "not in model.classes"),
        ({"task": "multiclass"}, "x" * 257, Reason.INVALID_LABEL, "longer than 256"),
        ({"task": "multiclass"}, "", Reason.INVALID_LABEL, "is empty"),
        ({"task": "multiclass"}, "\ud800", Reason.INVALID_LABEL, "not valid Unicode"),
        ({"task": "regression"}, "tall", Reason.INVALID_LABEL, "'tall'"),
        ({"task": "regression"}, "nan", Reason.INVALID_LABEL, "needs a number"),
        ({"task": "regression"}, -1e200, Reason.INVALID_LABEL, "within ±1e+100"),
    ],
)
def test_an_unusable_label_is_rejected_and_its_event_goes_on_as_one_without(options, label, reason, detail, late):
    config, event = settings_for(late=late, **options), Record({"x": 5.0, "new": 1.0}, label, "id", 99)
    shard, result = replay(config, [*labelled(0, 1, 0, 1), event])
    unlabelled, expected = replay(config, [*labelled(0, 1, 0, 1), event._replace(label=None)])
    assert result.predictions == expected.predictions
    assert [rejection[:2] for rejection in result.rejections] == [(4, reason)]
    assert detail in result.rejections[0][2]
    assert frozen_state(shard) == frozen_state(unlabelled)


@INLINE_AND_LATE
def test_classes_past_the_limit_are_rejected(late):
    shard, result = replay(settings_for("multiclass", late=late), labelled(*range(MAX_CLASSES + 2), 0))
    assert [rejection[0] for rejection in result.rejections] == [MAX_CLASSES, MAX_CLASSES + 1]
    assert len(shard.report().classes) == MAX_CLASSES


def test_multiclass_probabilities_cover_the_classes_known_at_each_row():
    _, result = replay(settings_for("multiclass"), labelled("a", "b", "c", "a"))
    probabilities = [prediction[3] for prediction in result.predictions.values()]
    assert ["".join(row) for row in probabilities] == ["", "a", "ab", "abc"]
    assert [sum(row.values()) for row in probabilities] == pytest.approx([0, 1, 1, 1])


def test_a_loss_without_probabilities_gives_none():
    shard, result = replay(settings_for(loss="hinge"), labelled(0, 1))
    assert result.predictions[1][3] is None
    assert shard.report().recent.log_loss is None


def test_a_class_configured_twice_is_refused():
    with pytest.raises(ConfigError, match="repeated"):
        Shard(settings_for(classes=(1, "1.0")))


def test_regression_reads_numbers_in_strings_and_predicts_in_the_users_units():
    xs = np.random.default_rng(0).uniform(-1, 1, 3000)
    shard, _ = replay(settings_for("regression", lam=0.01), [Record({"x": x}, str(5e6 + 1e5 * x)) for x in xs])
    assert apply(shard, [Record({"x": 0.5})]).values == [pytest.approx(5.05e6, abs=2e4)]


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_without_scaling_scores_are_exactly_the_learners(task):
    rng = np.random.default_rng(0)
    rows, targets = rng.normal(size=(300, 22)), rng.choice([-1.0, 1.0], 300)
    settings = settings_for(task, scale="none", gamma=0.05)
    learner = DualLearner(settings.model)
    learner.grow(22, 1)
    expected = learner.run(rows.astype(np.float32), targets)[:, 0]
    table = table_of([{f"f{at + 1}": value for at, value in enumerate(row)} for row in rows], rng)
    predictions, _ = Model(settings).predict_then_learn(table, targets.tolist())
    assert predictions.scores.tolist() == expected.tolist()


@pytest.mark.parametrize("scale", ["standard", "none"])
@pytest.mark.parametrize("learner", ["dualsgd", "auto"])
@pytest.mark.parametrize("task", ["binary", "regression"])
def test_wild_values_leave_every_score_finite(task, learner, scale):
    rng = np.random.default_rng(0)
    wild = [1.7e308, -1.7e308, 1e-320, 0.0, 1.0]
    labels = [1e100, -1e100, 0.0] if task == "regression" else [0, 1]
    records = [Record({"a": rng.choice(wild), "b": rng.choice(wild)}, float(rng.choice(labels))) for _ in range(400)]
    learned, result = replay(settings_for(task, learner=learner, scale=scale), records)
    assert np.isfinite(result.scores).all()
    assert Shard.from_state(learned.to_state()).report() == learned.report()


def test_auto_describes_its_weight_by_the_users_fields():
    rng = np.random.default_rng(0)
    colours = rng.choice(["red", "green", "blue"], 3000).tolist()
    records = [Record({"noise": rng.normal(), "colour": colour}, colour == "red") for colour in colours]
    description = replay(settings_for(learner="auto"), records)[0].model.describe()
    colour, noise = description.fields
    assert (colour.name, colour.kind, colour.categories, noise.kind) == ("colour", "category", 3, "number")
    assert colour.weight > noise.weight
    assert colour.weight + noise.weight == pytest.approx(1)
    assert description.learners
