"""What is special to `auto`. The checks that every learner passes are in test_every_learner.py."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamlearn.learners import linear, rows
from streamlearn.learners.dual_arrays import (
    BOOST,
    DISTANCE_GRAD,
    KNOWN,
    PENDING,
    WIDTH,
    WIDTH_NEG_GRAD,
    WIDTH_SQUARES,
)
from streamlearn.learners.dualsgd import DualSGD
from streamlearn.learners.grids import Grids
from streamlearn.learners.group import Group
from streamlearn.learners.member import NUMBER
from streamlearn.learners.rows import BINARY
from streamlearn.model import members
from tests.support.batches import frozen_state
from tests.support.learner_streams import OneMember, OnMatrix, examples

BY_FEATURE = "frequencies", "support", "features"
DESIGNS = {name: getattr(members, name.upper()) for name in ("steady", "present", "latest")}


def grown(member, features):
    member.grow(np.full(features, NUMBER, np.uint8), 1)
    return member


def restored(task, features, outputs, state):
    auto = learner(task, features, outputs)
    auto.load(state)
    return auto


def normal(count, features=8, seed=0):
    return np.random.default_rng(seed).normal(size=(count, features)).astype(np.float32)


def signs(truth):
    return np.where(truth, 1.0, -1.0)


def learner(task, features, outputs=1):
    auto = OnMatrix(task)
    auto.grow(features, outputs)
    return auto


def mistakes(x, truth):
    return (learner("binary", x.shape[1]).run(x, signs(truth))[:, 0] > 0) != truth


def admitted(task, x, targets):
    counts = rows.blank_counts(x.shape[1])
    counts.appearances[:] = rows.ADMIT_AFTER
    return rows.sparse_rows(counts, task, examples(x, targets), np.arange(x.shape[1]), np.ones(x.shape[1], np.float32))


class OneDual:
    """One DualSGD learner of the ensemble, trained on sparse rows, beside a plain statement of its function."""

    def __init__(self, design):
        self.design, self.member = design, grown(DualSGD(design, 0, ""), 4)
        self.dual = self.member.arrays._replace(**{name: getattr(self.member.arrays, name)[:4] for name in BY_FEATURE})
        x = normal(1000, 4) * (normal(1000, 4, seed=1) > -0.5)
        self.run(x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2])

    def run(self, x, targets):
        return self.member.run(admitted(rows.REGRESSION, x, targets))[0, :, 0]

    def reference(self, x, widths):
        phases = 2 * np.pi * (widths * x) @ self.dual.frequencies
        fourier = np.concatenate([np.cos(phases), np.sin(phases)]) / np.sqrt(self.design.frequencies)
        distances = (((self.dual.support.T - x) * widths) ** 2).sum(axis=1)
        return self.dual.weights[0, 0] @ np.append(fourier, (1 + distances / 4) ** -2) / (1 + self.dual.clock[BOOST])


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_a_dual_learner_scores_by_its_support_vectors_and_provision_vector(design):
    one, x = OneDual(design), normal(20, 4, seed=2)
    expected = [one.reference(row, one.dual.features[:, WIDTH]) for row in x]
    assert_allclose(one.run(x, np.full(20, np.nan)), expected, atol=1e-3)


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_the_gradient_of_the_widths_matches_finite_differences(design):
    one, x = OneDual(design), np.array([[0.5, 0, -1, 0.3]], np.float32)
    dual, widths = one.dual, one.dual.features[:, WIDTH].copy()
    dual.features[:, WIDTH_NEG_GRAD] = dual.slots[DISTANCE_GRAD] = dual.clock[PENDING] = 0
    nudges = np.exp(1e-5 * np.eye(4))
    slopes = [(one.reference(x[0], widths * nudge) - one.reference(x[0], widths / nudge)) / 2e-5 for nudge in nudges]
    one.run(x, [one.reference(x[0], widths) + 1])
    gathered = dual.features[:, WIDTH_NEG_GRAD] - widths**2 * (dual.support**2 @ dual.slots[DISTANCE_GRAD])
    assert_allclose(gathered, 0.25 * np.array(slopes), atol=1e-3)


def test_the_random_frequencies_stand_for_the_kernel_of_the_support_vectors():
    design = DESIGNS["steady"]._replace(frequencies=8192)
    member = grown(DualSGD(design, 0, ""), 2)
    member.run(admitted(rows.BINARY, np.ones((1, 2), np.float32), [1]))
    dual = member.arrays
    assert dual.clock[KNOWN] == np.count_nonzero(dual.features[:, WIDTH_SQUARES]) == 2
    gaps = np.array([[0.5, 0], [1, -1], [0, 3]])
    kernel = (1 + (gaps**2).sum(axis=1) / 4) ** -2
    assert_allclose(np.cos(2 * np.pi * gaps @ dual.frequencies[:2]).mean(axis=1), kernel, atol=0.025)


def test_the_linear_learner_finds_the_least_squares_line_across_its_blocks():
    x, weights = normal(4000, 40), np.linspace(-0.2, 0.2, 40)
    line = grown(linear.Linear(""), 40)
    data = admitted(rows.REGRESSION, x, 0.5 + x @ weights + 0.1 * normal(4000, 1, seed=1)[:, 0])
    line.run(data)
    assert_allclose(line.arrays.weights[0, :41], [0.5, *weights], atol=0.03)


def test_two_features_that_matter_only_together_are_found_among_thirty_and_explained():
    x, auto = normal(12_000, 30), learner("binary", 30)
    targets = signs(x[:, 3] * x[:, 17] > 0)
    assert np.mean(auto.run(x, targets)[-2000:, 0] * targets[-2000:] <= 0) < 0.05
    assert auto.auto.influence(30)[[3, 17]].min() > 0.3


def test_a_learner_that_has_seen_nothing_explains_every_feature_alike():
    assert_allclose(learner("binary", 4).auto.influence(4), 0.25)


def test_sharp_edges_in_one_feature_are_learned():
    x = normal(15_000, 4)
    assert mistakes(x, np.floor(3 * x[:, 0]) % 2 == 0)[-3000:].mean() < 0.06


def test_probabilities_match_the_true_odds():
    x = normal(20_000, 4)
    probabilities = 1 / (1 + np.exp(3 - 2 * x[:, 0] * x[:, 1] - x[:, 2]))
    targets = signs(np.random.default_rng(1).random(20_000) < probabilities)
    served = 1 / (1 + np.exp(-learner("binary", 4).run(x, targets)[:, 0]))
    assert np.abs(served - probabilities)[10_000:].mean() < 0.025


def test_a_hundred_classes_are_learned():
    classes = np.random.default_rng(1).integers(100, size=6000)
    x = normal(100, 12, seed=2)[classes] + np.float32(0.3) * normal(6000, 12)
    scores = learner("multiclass", 12, 100).run(x, classes.astype(float))
    assert np.mean(scores[-1000:].argmax(axis=1) != classes[-1000:]) < 0.02


def test_a_thousand_sparse_features_are_learned():
    x = (normal(8000, 1000) > 2.3).astype(np.float32)
    assert mistakes(x, x @ normal(1000, 1, seed=1)[:, 0] > 0)[-2000:].mean() < 0.17


def test_labels_that_cycle_with_no_help_from_the_features_are_not_predicted():
    assert mistakes(normal(6000), np.arange(6000) % 2 == 0)[1000:].mean() > 0.45


def test_an_abrupt_change_a_million_records_in_is_overcome_in_five_thousand():
    x, planes = normal(1_005_000), normal(2, seed=1)
    wrong = mistakes(x, np.append(x[:1_000_000] @ planes[0], x[1_000_000:] @ planes[1]) > 0)
    assert wrong[1_000_000:1_000_050].mean() > 0.2
    assert wrong[-1000:].mean() < wrong[990_000:1_000_000].mean() + 0.02


def test_a_short_burst_of_wrong_labels_costs_under_two_points_soon_after():
    x = normal(37_000)
    truth = x[:, 0] ** 2 + x[:, 1] * x[:, 2] > 0.5
    burst = truth ^ (np.arange(37_000) // 100 == 300)
    assert mistakes(x, burst)[34_000:].mean() < mistakes(x, truth)[34_000:].mean() + 0.02


def test_restoring_stays_exact_across_an_abrupt_change():
    x = normal(9000, 3)
    targets = signs((x[:, 0] > 0) ^ (np.arange(9000) >= 6000))
    expected, stored = learner("binary", 3).run(x, targets), learner("binary", 3)
    stored.run(x[:6040], targets[:6040])
    assert_array_equal(restored("binary", 3, 1, stored.to_state()).run(x[6040:], targets[6040:]), expected[6040:])


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_unscaled_constant_and_repeated_features_leave_the_state_finite(task):
    random, outputs = np.random.default_rng(0), 3 if task == "multiclass" else 1
    x = normal(20_000, 6) * np.float32(10.0) ** random.integers(-40, 37, (20_000, 6)).astype(np.float32)
    x[:, 1], x[:, 2], x[:5000, 3:], x[15_000:] = 1e30, x[:, 0], 1e-8, x[15_000]
    targets = {"binary": signs(x[:, 0] > 0), "multiclass": (x[:, 0] > 0) * 2.0, "regression": x[:, 0]}[task]
    auto = learner(task, 6, outputs)
    assert np.isfinite(auto.run(x, targets.astype(float))).all()
    assert frozen_state(restored(task, 6, outputs, auto.to_state())) == frozen_state(auto)


def test_a_wide_row_is_in_the_same_cells_whether_grids_go_by_their_lists_or_by_the_row():
    draw = np.random.default_rng(0)
    rows = (draw.normal(size=(600, 400)) * (draw.random((600, 400)) < 0.7)).astype(np.float32)
    rows[:300, 350:], targets = 0, np.where(rows[:, 0] > 0, 1.0, -1.0)
    grids = Grids(BINARY, 0, ""), Grids(BINARY, 0, "")
    groups = (Group(BINARY, {NUMBER: 1}, {"": own}, starts_from_mean=False) for own in grids)
    by_lists, by_row = (OneMember(group, 400) for group in groups)
    expected = []
    for at in range(600):
        # A list that is longer than the row is not used.
        grids[1]._scratch.cut_counts[:] = 401
        expected += by_row.run(rows[at : at + 1], targets[at : at + 1]).tolist()
    assert by_lists.run(rows, targets).tolist() == expected
    assert 0 < grids[0]._scratch.cut_counts.max() < 200
