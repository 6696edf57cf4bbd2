"""What `Member` promises, of every member that `model/members.py` names."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamlearn.compiled.vector import LANES
from streamlearn.errors import StateError
from streamlearn.learners.ensemble import Ensemble
from streamlearn.learners.rows import TASKS
from streamlearn.model import members
from streamlearn.state.container import pack, unpack
from tests.support.batches import frozen_state
from tests.support.learner_streams import OnMatrix, stream

CASES = [
    (task, name)
    for task, code in TASKS.items()
    for name in members.on_columns(code, 0) | members.on_derived_features(code, 0)
]


def fresh(task, name):
    on_columns = members.on_columns(TASKS[task], 0)
    if name in on_columns:
        learner = OnMatrix(task, member=Ensemble(TASKS[task], {name: on_columns[name]}))
    else:
        learner = OnMatrix(task, member=members.on_derived_features(TASKS[task], 0)[name])
    learner.grow(3, 4 if task == "multiclass" else 1)
    return learner


@pytest.mark.parametrize(("task", "name"), CASES)
def test_cuts_restores_and_rows_that_are_only_scored_change_no_bit(task, name):
    (rows, targets), whole, cut = stream(task, 500), fresh(task, name), fresh(task, name)
    expected, pieces = whole.run(rows, targets), []
    for start, stop in pairwise([0, 1, 99, 100, 333, 500]):
        pieces.append(cut.run(rows[start:stop], targets[start:stop]))
        cut.run(rows[:20], np.full(20, np.nan))
        state, cut = unpack(b"".join(pack(cut.to_state()))), fresh(task, name)
        cut.member.load(state)
    assert np.ptp(expected) > 0
    assert_array_equal(np.concatenate(pieces), expected)
    assert frozen_state(cut) == frozen_state(whole)


@pytest.mark.parametrize("task", TASKS.values())
def test_the_first_blend_has_room_for_its_members(task):
    assert sum(len(member.descriptions) for member in members.on_columns(task, 0).values()) <= LANES


def test_a_model_keeps_the_members_that_it_was_stored_with():
    rows, targets = stream("binary", 300)
    earlier = fresh("binary", "steady")
    earlier.run(rows[:200], targets[:200])
    today = OnMatrix("binary")
    today.grow(3, 1)
    today.member.load(earlier.to_state())
    assert_array_equal(today.run(rows[200:], targets[200:]), earlier.run(rows[200:], targets[200:]))


def test_a_member_that_this_release_lacks_is_refused():
    later = OnMatrix("binary")
    later.grow(3, 1)
    with pytest.raises(StateError, match="members"):
        fresh("binary", "steady").member.load(later.to_state())
