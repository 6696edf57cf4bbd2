"""The boosted trees, beside plain statements of what they compute."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamlearn.learners.rows import TASKS
from streamlearn.learners.trees import sample
from streamlearn.learners.trees.binning import NO_EDGE, edges_of, fill_bins
from streamlearn.learners.trees.member import Trees
from streamlearn.state.container import pack, unpack
from tests.support.batches import frozen_state
from tests.support.learner_streams import OneMember, stream


def trees(task, features=3):
    return OneMember(Trees(TASKS[task], 0, "trees"), features, 4 if task == "multiclass" else 1)


def late_mistakes(rows, truth):
    scores = trees("binary", rows.shape[1]).run(rows, np.where(truth, 1.0, -1.0))[:, 0]
    return np.mean(((scores > 0) != truth)[len(rows) // 2 :])


@pytest.mark.parametrize("task", TASKS)
def test_a_score_is_the_sum_of_the_leaves_that_the_splits_lead_to(task):
    (rows, targets), learner = stream(task, 2000), trees(task)
    rows[::7, 1] = np.nan
    learner.run(rows, targets)
    state = learner.to_state()
    forest, expected = state["served"], np.zeros((100, learner.outputs))
    for tree in range(state["used"]):
        leaves = np.zeros(100, int)
        for split in range(forest["sizes"][tree]):
            is_above = rows[:100, forest["features"][tree, split]] > forest["thresholds"][tree, split]
            leaves[is_above & (leaves == forest["parents"][tree, split])] = split + 1
        expected += forest["leaves"][tree, leaves, : learner.outputs]
    assert forest["sizes"].max() > 10
    assert_allclose(learner.run(rows[:100], np.full(100, np.nan)), expected, atol=1e-4)


def test_each_of_a_few_values_has_a_bin_and_many_share_them_evenly():
    random = np.random.default_rng(0)
    columns = np.array([random.integers(100, size=9000) ** 3, random.lognormal(0, 9, 9000)], np.float32)
    columns[:, :50] = np.nan
    edges, bins = edges_of(columns), np.empty((9000, 2), np.uint8)
    fill_bins(edges, columns, 0, 9000, bins)
    assert (bins[:50] == 0).all()
    assert_array_equal(bins[50:, 0], 1 + np.unique(columns[0, 50:], return_inverse=True)[1])
    assert np.bincount(bins[50:, 1]).max() < 2 * 9000 / 254
    assert (edges[:, -1] == NO_EDGE).all()


def test_a_threshold_is_found_within_each_of_three_distant_clusters():
    random = np.random.default_rng(0)
    centres, offsets = random.choice([-118.25, -87.7, 40.75], 6000), random.normal(0, 0.04, 6000)
    assert late_mistakes((centres + offsets)[:, None], offsets > 0.01) < 0.02


def test_being_missing_is_learned():
    rows = np.random.default_rng(0).normal(size=(2000, 2))
    is_missing = np.arange(2000) % 3 == 0
    rows[is_missing, 0] = np.nan
    assert late_mistakes(rows, is_missing) == 0


def test_a_value_that_was_never_missing_counts_as_a_usual_one_when_it_is():
    rows, learner = np.random.default_rng(0).normal(size=(3000, 1)), trees("regression", 1)
    learner.run(rows, rows[:, 0])
    assert abs(learner.run([[np.nan]], [np.nan]).item()) < 0.2


def test_one_class_alone_makes_them_no_surer_than_its_count_does():
    scores = trees("binary").run(np.random.default_rng(0).normal(size=(1000, 3)), np.full(1000, -1.0))
    assert -np.log(2001) < scores.min() < -5


def test_noise_gets_few_trees_and_stays_near_the_mean():
    random, learner = np.random.default_rng(0), trees("binary", 10)
    scores = learner.run(random.normal(size=(20_000, 10)), np.where(random.random(20_000) < 0.1, 1.0, -1.0))
    assert learner.to_state()["used"] <= 6
    assert np.abs(scores[10_000:] - np.log(1 / 9)).mean() < 0.1


@pytest.mark.parametrize(("wrong", "most_mistakes"), [(range(20_000, 20_300), 0.03), (range(20_000, 26_000), 0.06)])
def test_a_burst_of_other_labels_is_outlived_and_a_lasting_change_is_followed(wrong, most_mistakes):
    rows = np.random.default_rng(0).normal(size=(26_000, 3))
    truth = (rows[:, 0] > 0) ^ np.isin(np.arange(26_000), wrong)
    learner = trees("binary")
    scores = learner.run(rows, np.where(truth, 1.0, -1.0))[:, 0]
    assert np.mean(((scores > 0) != truth)[22_000:]) < most_mistakes
    assert (learner.to_state()["age"] == 26_000) == (len(wrong) == 300)


@pytest.mark.parametrize("task", TASKS)
def test_a_full_sample_a_change_and_new_columns_leave_cuts_and_restores_exact(task, monkeypatch):
    monkeypatch.setattr(sample, "MOST_VALUES", 3000 if task != "multiclass" else 30_000)
    rows, targets = stream(task, 14_000, features=5)
    targets[10_000:] = 3 - targets[10_000:] if task == "multiclass" else -targets[10_000:]
    served = []
    for cuts in ([0, 3000, 14_000], [*range(0, 14_000, 125), 14_000]):
        learner, scores = trees(task, 3), []
        for start, stop in pairwise(cuts):
            state, learner = unpack(b"".join(pack(learner.to_state()))), trees(task, 5 if start > 3000 else 3)
            learner.member.load(state)
            learner = OneMember(learner.member, width := 5 if start >= 3000 else 3, learner.outputs)
            scores.append(learner.run(rows[start:stop, :width], targets[start:stop]))
        served.append((np.concatenate(scores).tolist(), frozen_state(learner)))
    assert served[0] == served[1]
    assert learner.to_state()["age"] < 4000
