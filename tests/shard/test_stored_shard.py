"""A stored shard: new settings for it, and damage to it."""

import contextlib
import copy

import numpy as np
import pytest

from streamlearn.errors import StateError
from streamlearn.records import Reason
from streamlearn.shard.shard import Shard
from tests.support.batches import Record, apply, frozen_state, messy_records, replay, settings_for


def trained(**options):
    return replay(settings_for(**options), messy_records(options.get("task", "binary"), 60, 0))[0]


@pytest.mark.parametrize("late", [None, {}], ids=["inline", "late"])
def test_a_frozen_model_scores_and_measures_without_learning(late):
    shard = trained(task="multiclass", late=late)
    before, model = shard.report().totals, frozen_state(shard.model)
    shard.reconfigure(settings_for("multiclass", frozen=True, late=late))
    result = apply(shard, [Record({"x": 1.0, "new": 2.0}, "never seen")] * 3)
    after = shard.report().totals
    assert len(result.predictions) == after.labels - before.labels == after.mistakes - before.mistakes == 3
    assert frozen_state(shard.model) == model
    shard.reconfigure(settings_for("multiclass", late=late))
    apply(shard, [Record({"x": 1.0}, "never seen")])
    assert shard.report().totals.learned == before.learned + 1


def test_writing_out_a_default_or_respelling_a_class_is_no_change():
    shard = trained(task="multiclass", classes=(0, 1, 2))
    new = settings_for("multiclass", classes=("0", 1.0, 2), loss="logistic", gamma=1.0, average=False)
    shard.reconfigure(new)
    assert Shard.from_state(shard.to_state()).settings == new


def test_settings_that_no_longer_fit_are_each_named_with_both_values():
    (shard := trained()).reconfigure(settings_for(categorical=["zip"]))
    before = frozen_state(shard)
    with pytest.raises(StateError) as caught:
        shard.reconfigure(settings_for(gamma=2.0, scale="none", classes=(0, 1), frozen=True))
    for part in (
        "model.gamma was 1.0 and is now 2.0",
        "model.classes was ['yes', 'no'] and is now [0, 1]",
        "features.scale was 'standard' and is now 'none'",
        "features.categorical was ['zip'] and is now []",
    ):
        assert part in str(caught.value)
    assert "frozen" not in str(caught.value)
    assert frozen_state(shard) == before


def test_a_field_not_seen_yet_can_be_declared_categorical():
    shard = trained()
    shard.reconfigure(settings_for(categorical=["shop"]))
    apply(shard, [Record({"shop": 12}, "yes")] * 4)
    assert shard.model.describe().fields[-1].kind == "category"


def test_late_labels_can_be_turned_on_tightened_and_turned_off():
    shard = trained()
    shard.reconfigure(settings_for(late={}))
    apply(shard, [Record({"x": 1.0}, None, n) for n in range(5)])
    shard.reconfigure(settings_for(late={"max_waiting": 2, "ttl_s": 1.0}))
    apply(shard, [Record(None, "yes", "early")], first_offset=40)
    assert (shard.report().waiting_events, shard.report().totals.overflowed_events) == (2, 3)
    shard.reconfigure(settings_for())
    shard = Shard.from_state(shard.to_state())
    (letter,) = apply(shard, [Record({"x": 1.0})]).dead_letters
    assert (letter.offset, letter.reason) == (40, Reason.UNMATCHED_LABEL)
    assert (shard.report().waiting_events, shard.report().totals.expired_events) == (0, 2)


def places(state, path=()):
    for key, value in state.items():
        yield (*path, key)
        if isinstance(value, dict) and key not in ("learner", "scaler", "target_scaler"):
            yield from places(value, (*path, key))


def damages(value, rng):
    yield from (None, "text", -1, [1.5], np.zeros(3))
    if isinstance(value, np.ndarray) and value.size:
        yield value[:-1]
        for wild in (-7, 10**6, 2**62, -(2**63)) * 2:
            changed = value.copy()
            changed.flat[rng.integers(value.size)] = np.array(wild).astype(value.dtype)
            yield changed


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_damaged_state_is_refused_or_goes_on_working(kind):
    shard, rng = trained(task=kind, late={"max_waiting": 4}), np.random.default_rng(0)
    waiting = [Record(r.features, None, n) for n, r in enumerate(messy_records(kind, 4, 1))]
    apply(shard, [*waiting, Record(None, 1, "early"), Record(None, 99, "earlier")])
    more = [*(Record(None, 1, n) for n in range(9)), Record({"x": 1.0}, None, "earlier"), *waiting]
    refused = 0
    for *parents, key in places(shard.to_state()):
        state = holder = copy.deepcopy(shard.to_state())
        for parent in parents:
            holder = holder[parent]
        for holder[key] in damages(holder[key], rng):  # noqa: B020
            refused += 1
            with contextlib.suppress(StateError):
                restored = Shard.from_state(state)
                apply(restored, more)
                restored.report(), restored.model.describe(), restored.to_state()
                restored.monitor.evidence().figures(), restored.monitor.shifts(restored.model)
                refused -= 1
    assert refused > 300
