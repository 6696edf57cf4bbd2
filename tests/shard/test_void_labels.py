"""An event with a void label is neither learned nor judged, and its kind isn't forgotten."""

import numpy as np
import pytest
from msgspec.structs import replace

from streamlearn.commands.output.scores import scores_of
from streamlearn.config.settings import LateLabelsConfig
from streamlearn.errors import ConfigError
from streamlearn.learners.trees import member
from streamlearn.shard.shard import Shard
from tests.support.batches import Record, batch_of, frozen_state, replay, settings_for

WINDOW = {"window_s": 10.0, "default": 0, "void": ("blocked", -9)}


def outcome_of(*labels, late=WINDOW, task="binary"):
    """Of one event with these labels, where None stands for the event itself."""
    records = [Record({"x": 1} if label is None else None, label, "a", 1000) for label in labels]
    later = [Record({"x": 0}, None, "b", 20_000), Record(None, "blocked", "other", 20_000)]
    later = [record._replace(id=f"{record.id}{at}", time_ms=20_000 + 100 * at) for at in range(30) for record in later]
    shard, result = replay(settings_for(task, late=late), records + later, snapshots=range(9))
    report = shard.report()
    learned = [name for name, totals in report.classes.items() if totals.labels] or report.totals.learned
    return learned, report.totals.void_labels, [reason for _, reason, _ in result.rejections]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ((None,), (["0"], 0, [])),
        ((None, "blocked"), (0, 1, [])),
        ((None, " BLOCKED"), (0, 1, [])),
        ((None, "-9"), (0, 1, [])),
        (("blocked", None), (0, 1, [])),
        ((None, "blocked", "blocked"), (0, 1, [])),
        ((None, "blocked", 1), (["1"], 0, [])),
        (("blocked", 1, None), (["1"], 0, [])),
        ((None, 1, "blocked"), (0, 1, [])),
    ],
)
def test_in_a_window_a_void_label_counts_as_the_last_of_any_does(labels, expected):
    assert outcome_of(*labels) == expected


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_without_a_window_a_void_label_ends_the_wait(task):
    assert outcome_of(None, "blocked", 1, late={"void": ("blocked",)}, task=task) == (0, 1, ["late_label"])


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_a_void_label_that_comes_with_its_event_is_as_good_as_none_but_for_its_share(task):
    settings = replace(settings_for(task), late_labels=LateLabelsConfig(void=("blocked",)))
    rows = [Record({"x": at % 7}, at % 2 if at % 4 else "blocked", weight=1 if at % 4 else 2) for at in range(400)]
    shard, result = replay(settings, rows)
    _, expected = replay(settings, [row._replace(label=None) if row.label == "blocked" else row for row in rows])
    assert result == expected
    assert [scores_of(shard)[key] for key in ("labels", "void_labels", "void_share")] == [300, 100, 0.4]


def test_a_void_label_cannot_be_a_class_or_the_default():
    for settings in (
        settings_for(classes=("ok", "Blocked"), late={"void": ("blocked",)}),
        settings_for(late=WINDOW | {"void": (0,)}),
    ):
        with pytest.raises(ConfigError, match="also a class or the default"):
            Shard(settings)


def payments(count, is_void):
    """Large payments are fraud, and so are a few others."""
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, count))
    is_fraud = (x > 2) | (random.random(count) < 1 / (1 + np.exp(5 - 2 * z)))
    rows = enumerate(zip(x.tolist(), z.tolist(), is_fraud.tolist(), is_void(x).tolist(), strict=True))
    records = [Record({"x": x, "z": z}, "blocked" if void else int(fraud), at) for at, (x, z, fraud, void) in rows]
    return records, x > 2


def probabilities(records):
    shard = Shard(settings_for(learner="auto", classes=(0, 1), late={"void": ("blocked",)}))
    return shard.apply(batch_of(records)).predictions.probabilities


def test_a_kind_that_gets_only_void_labels_stays_suspected_long_after_its_last_real_one(monkeypatch):
    """The trees' sample is made smaller, so that the stream fills it several times over."""
    monkeypatch.setattr(member.Trees.__init__, "__defaults__", (member.LONGEST_PERIOD, 12_000))
    records, is_large = payments(200_000, lambda x: (x > 2) & (np.arange(len(x)) > 12_000))
    served = probabilities(records)
    assert min(part.mean() for part in np.array_split(served[30_000:][is_large[30_000:]], 8)) > 0.6
    assert served[-20_000:][~is_large[-20_000:]].mean() < 0.04


@pytest.mark.parametrize(("kind", "others"), [("m0", "m{}"), ("free gift card now", "order of the day w{}")])
def test_a_category_or_a_phrase_that_gets_only_void_labels_stays_suspected(kind, others):
    random = np.random.default_rng(0)
    x, picks = random.normal(size=60_000), random.integers(100, size=60_000)
    is_fraud = random.random(len(x)) < np.where(picks == 0, 0.7, 1 / (1 + np.exp(4 - x)))
    records = [
        Record(
            {"x": value, "m": others.format(pick) if pick else kind},
            int(fraud) if pick or at < 15_000 else "blocked",
            at,
        )
        for at, (value, pick, fraud) in enumerate(zip(x.tolist(), picks.tolist(), is_fraud.tolist(), strict=True))
    ]
    assert probabilities(records)[45_000:][picks[45_000:] == 0].mean() == pytest.approx(0.7, abs=0.15)


def test_labels_that_are_voided_at_random_cost_no_more_than_their_absence():
    random = np.random.default_rng(0)
    x = random.normal(size=30_000)
    labels = np.where(np.arange(len(x)) % 10_000 < 5000, 2, -2) * x + random.normal(size=len(x))
    rows = list(zip(x.tolist(), labels.tolist(), (random.random(len(x)) < 0.8).tolist(), strict=True))
    errors = []
    for absent in ("blocked", None):
        shard = Shard(settings_for("regression", learner="auto", late={"void": ("blocked",)}))
        shard.apply(batch_of([Record({"x": value}, absent if is_void else label) for value, label, is_void in rows]))
        errors.append(scores_of(shard)["rmse"])
    assert errors[0] < 1.01 * errors[1]


def test_what_is_kept_of_a_voided_kind_is_the_same_wherever_batches_are_cut_and_state_is_restored(monkeypatch):
    monkeypatch.setattr(member.Trees.__init__, "__defaults__", (member.LONGEST_PERIOD, 1000))
    records, _ = payments(6000, lambda x: (x > 1) & (np.arange(len(x)) > 500))
    settings = settings_for(learner="auto", classes=(0, 1), late={"void": ("blocked",)})
    whole, cut = replay(settings, records), replay(settings, records, range(0, 6000, 77), range(0, 6000, 1111))
    assert whole[1] == cut[1]
    assert frozen_state(whole[0]) == frozen_state(cut[0])
