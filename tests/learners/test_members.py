"""What `Member` promises, of every member that `model/members.py` names."""

from itertools import pairwise

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_array_equal

from streamlearn.errors import StateError
from streamlearn.learners.rows import TASKS
from streamlearn.model import members
from streamlearn.state.container import pack, unpack
from tests.support.batches import frozen_state
from tests.support.learner_streams import OneMember, OnMatrix, stream

KERNELS = members.new_lineup(0).kernels
CASES = [
    (task, name)
    for task, code in TASKS.items()
    for name in (*KERNELS, *members.members_of(code, 0, members.new_lineup(code)))
    if name != "kernels"
]


def fresh(task, name, features=3):
    lineup = replace(members.new_lineup(TASKS[task]), kernels=(name,) if name in KERNELS else KERNELS)
    member = members.members_of(TASKS[task], 0, lineup)["kernels" if name in KERNELS else name]
    return OneMember(member, features, 4 if task == "multiclass" else 1)


def grown(task):
    auto = OnMatrix(task)
    auto.grow(3, 1)
    return auto


@pytest.mark.parametrize(("task", "name"), CASES)
def test_cuts_restores_and_rows_that_are_only_scored_change_no_bit(task, name):
    (rows, targets), whole, cut = stream(task, 3000), fresh(task, name), fresh(task, name)
    weights = np.random.default_rng(0).choice([0.5, 1, 3], 3000)
    expected, pieces = whole.run(rows, targets, weights), []
    for start, stop in pairwise([0, 1, 99, 100, 333, *range(2000, 3001, 50)]):
        pieces.append(cut.run(rows[start:stop], targets[start:stop], weights[start:stop]))
        cut.run(rows[:20], np.full(20, np.nan))
        state, cut = unpack(b"".join(pack(cut.to_state()))), fresh(task, name)
        cut.member.load(state)
    assert np.ptp(expected) > 0
    assert_array_equal(np.concatenate(pieces), expected)
    assert frozen_state(cut) == frozen_state(whole)


@pytest.mark.parametrize(("task", "name"), CASES)
def test_a_rows_weight_counts(task, name):
    """The features say nothing, and the two labels come equally often. One of them weighs four times as much."""
    random = np.random.default_rng(0)
    is_heavy = random.random(20_000) < 0.5
    targets = is_heavy * 1.0 if task == "multiclass" else 2.0 * is_heavy - 1
    scores = fresh(task, name).run(random.normal(size=(20_000, 3)), targets, np.where(is_heavy, 2, 0.5))[10_000:]
    margins = scores[:, 1] - scores[:, 0] if task == "multiclass" else scores[:, 0]
    # The short memory hardly gets away from 0, and a logarithm's mean is below the mean. Without weights it would be 0.
    least = {"latest": 0.04, "logarithm": 0.3}.get(name, 0.8)
    assert least < margins.mean() / (0.6 if task == "regression" else np.log(4)) < 1.3


@pytest.mark.parametrize(("task", "name"), CASES)
def test_one_absurd_weight_leaves_the_scores_moderate(task, name):
    (rows, targets), weights = stream(task, 3000), np.ones(3000)
    weights[2000], targets[2000] = 1e9, targets[2001]
    plain, weighted = (np.abs(fresh(task, name).run(rows, targets, own)).max() for own in (None, weights))
    assert weighted < 2 * plain + 20


def test_weights_undo_the_sampling_of_a_common_class():
    random = np.random.default_rng(0)
    rows = random.normal(size=(200_000, 3))
    chances = 1 / (1 + np.exp(4 - rows[:, 0]))
    is_positive = random.random(200_000) < chances
    is_kept = is_positive | (random.random(200_000) < 0.1)
    scores = grown("binary").run(rows[is_kept], 2.0 * is_positive[is_kept] - 1, np.where(is_positive, 1, 10)[is_kept])
    served = 1 / (1 + np.exp(-scores[10_000:, 0]))
    assert served.mean() == pytest.approx(chances[is_kept][10_000:].mean(), rel=0.1)


def test_a_model_that_was_stored_without_a_member_scores_as_it_did_and_then_gains_it(monkeypatch):
    rows, _ = stream("binary", 6000)
    targets, todays = np.where(np.floor(9 * rows[:, 0]) % 2, 1.0, -1.0), members.members_of
    with monkeypatch.context() as patch:
        patch.setattr(members, "members_of", lambda *given: {"kernels": todays(*given)["kernels"]})
        earlier = grown("binary")
    earlier.run(rows[:1000], targets[:1000])
    (today := grown("binary")).load(earlier.to_state())
    unlabelled = rows[:50], np.full(50, np.nan)
    assert_array_equal(today.run(*unlabelled), earlier.run(*unlabelled))
    mistakes = [np.mean(own.run(rows, targets)[3000:, 0] * targets[3000:] < 0) for own in (today, earlier)]
    assert mistakes[0] < mistakes[1] / 2


def test_a_member_that_this_release_lacks_is_refused():
    state = grown("binary").to_state()
    state["auto"]["members"]["oracle"] = {}
    with pytest.raises(StateError, match="a member that this release doesn't know"):
        grown("binary").load(state)
