"""The lemmas and theorems of the paper's supplement, checked on the compiled learner."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamlearn import DualSGD
from streamlearn.config.settings import ModelConfig
from streamlearn.learners.paper.learner import DualLearner
from streamlearn.learners.paper.losses import LOSS_CODES, gradient, multiclass_gradient
from tests.support.learner_streams import stream, task_of
from tests.support.reference_dualsgd import kernel, loss_gradient, loss_value, random_features

A = 1.0


def learner_for(loss, **settings):
    learner = DualLearner(ModelConfig(task=task_of(loss), learner="dualsgd", loss=loss, **settings))
    learner.grow(3, 1)
    return learner


def held_coefficients(learner, lam):
    """Each row's α, or 0 if it isn't a support vector."""
    state = learner.to_state()
    alpha, held = np.zeros(state["steps"]), state["born"] > 0
    alpha[state["born"][held] - 1] = state["coefficients"][0, held].astype(float) / (lam * state["steps"])
    return alpha


@pytest.mark.parametrize("loss", LOSS_CODES)
def test_each_gradient_is_the_slope_of_its_loss_and_at_most_a(loss):
    scores = np.concatenate([np.random.default_rng(0).uniform(-3, 3, 300), [-800, 800]])
    for y in (-1.0, 1.0) if task_of(loss) == "binary" else (-2.5, 0.3):
        slopes = (loss_value(loss, y, scores + 1e-6, 0.7, 0.4) - loss_value(loss, y, scores - 1e-6, 0.7, 0.4)) / 2e-6
        gradients = np.array([gradient(LOSS_CODES[loss], y, score, 0.7, 0.4) for score in scores])
        assert_allclose(gradients, slopes, atol=1e-6)
        assert np.abs(gradients).max() <= A


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_each_multiclass_gradient_is_the_slope_of_its_loss(loss):
    def value(scores):
        return (
            np.logaddexp.reduce(scores) - scores[0] if loss == "logistic" else max(0, 1 + max(scores[1:]) - scores[0])
        )

    for scores in np.random.default_rng(0).normal(0, 2, (100, 4)):
        slopes = [(value(scores + step) - value(scores - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
        multiclass_gradient(LOSS_CODES[loss], 0, scores)
        assert_allclose(scores, slopes, atol=1e-6)


@pytest.mark.parametrize("loss", LOSS_CODES)
def test_lemma_1_the_model_is_each_gradient_over_lambda_t_in_one_space_or_the_other(loss):
    rows, targets = stream(task_of(loss), 300)
    learner = learner_for(loss, lam=0.01, budget=20, merge=6, frequencies=50)
    alpha = -loss_gradient(loss, targets, learner.run(rows, targets)[:, 0]) / (0.01 * 300)
    held = held_coefficients(learner, 0.01)
    merged = held == 0
    assert alpha[merged].any()
    assert_allclose(held[~merged], alpha[~merged], rtol=1e-6)
    provision = learner.to_state()["provision"].ravel() / (0.01 * 300 * np.sqrt(50))
    expected = alpha[merged] @ random_features(rows[merged].astype(float), 1.0, 50, 0)
    assert_allclose(provision, expected, atol=1e-5 * np.abs(alpha).sum() / np.sqrt(50))


@pytest.mark.parametrize("loss", LOSS_CODES)
def test_lemmas_3_and_4_bound_the_model_and_its_gradient_at_every_step(loss):
    lam, (rows, targets) = 2.0, stream(task_of(loss), 60)
    # Near copies of one record, and then its opposite, push both norms up to their bounds.
    rows[:31] *= 0.01
    targets[:30], targets[30] = 1, -1
    gram = kernel(rows.astype(float), rows.astype(float), 1.0)
    learner, model_norms, gradient_norms = learner_for(loss, lam=lam, budget=61), [], []
    for t in range(60):
        step = np.append(lam * held_coefficients(learner, lam), 0)
        step[t] = loss_gradient(loss, targets[t], learner.run(rows[t : t + 1], targets[t : t + 1])[0, 0])
        alpha, known = held_coefficients(learner, lam), gram[: t + 1, : t + 1]
        model_norms.append(np.sqrt(alpha @ known @ alpha))
        gradient_norms.append(np.sqrt(step @ known @ step))
    assert 0.49 * A / lam < max(model_norms) <= A / lam * (1 + 1e-6)
    assert 0.49 * 2 * A < max(gradient_norms) <= 2 * A * (1 + 1e-6)


def gaps_and_bounds(frequencies, seed):
    """At new points: |f - fʰ| for the same coefficients, and the Σ β |α| |K - K̃| of Theorem 2's proof."""
    (rows, targets), probes = stream("binary", 100, seed=seed), stream("binary", 40, seed=1000)[0].astype(float)
    learner = learner_for("logistic", lam=0.05, budget=10, merge=4, frequencies=frequencies, seed=seed)
    alpha = -loss_gradient("logistic", targets, learner.run(rows, targets)[:, 0]) / (0.05 * 100)
    merged = held_coefficients(learner, 0.05) == 0
    exact = kernel(probes, rows.astype(float), 1.0)
    z = random_features(np.vstack([probes, rows]), 1.0, frequencies, seed)
    gaps = np.abs(exact @ alpha - learner.run(probes, np.full(40, np.nan))[:, 0])
    return gaps, np.abs(exact - z[:40] @ z[40:].T) @ np.abs(alpha * merged)


def test_theorem_2_the_gap_to_the_exact_kernel_is_bounded_and_shrinks_like_one_over_root_d():
    sizes, typical_gaps = [16, 64, 256, 1024], []
    for frequencies in sizes:
        gaps, bounds = np.hstack([gaps_and_bounds(frequencies, seed) for seed in range(12)])
        assert (gaps <= bounds).all()
        typical_gaps.append(np.sqrt(np.mean(gaps**2)))
    assert np.polyfit(np.log(sizes), np.log(typical_gaps), 1)[0] == pytest.approx(-0.5, abs=0.1)


def test_theorem_6_the_averaged_model_nears_the_optimum_where_the_zero_model_does_not():
    lam, steps = 0.1, 8000
    points = (0.3 * stream("binary", 12)[0] + np.where(np.arange(12) < 6, 1, -1)[:, None]).astype(np.float32)
    labels = np.where(np.arange(12) < 6, 1.0, -1.0)
    labels[0] = -1
    gram = kernel(points.astype(float), points.astype(float), 1.0)

    def objective(values):
        return lam / 2 * values @ np.linalg.solve(gram, values) + loss_value("hinge", labels, values).mean()

    # The batch solver: coordinate ascent on the dual, whose value certifies the optimum from below.
    dual = np.zeros(12)
    for i in np.tile(np.arange(12), 2000):
        dual[i] = np.clip(dual[i] + 1 - labels[i] * gram[i] @ (dual * labels), 0, 1 / (lam * 12))
    optimum = lam * (dual.sum() - (dual * labels) @ gram @ (dual * labels) / 2)
    assert objective(gram @ (dual * labels)) == pytest.approx(optimum, abs=1e-6)

    excesses = []
    for seed in range(5):
        draws = np.random.default_rng(seed).integers(12, size=steps)
        model = DualSGD("hinge", lam=lam, budget=steps + 1, frequencies=1, average=True)
        model.predict_then_learn(points[draws], labels[draws])
        excesses.append(objective(model.predict(points)) - optimum)
    bound = 8 * A**2 * (np.log(steps) + 1) / (lam * steps)
    assert 0 <= np.mean(excesses) <= bound < objective(np.zeros(12)) - optimum


def test_theorem_6_the_averaged_model_is_the_mean_of_the_iterates():
    (rows, targets), probes = stream("binary", 80), stream("binary", 5, seed=1)[0]
    latest, averaged = DualSGD(lam=0.01), DualSGD(lam=0.01, average=True)
    iterates = []
    for t in range(80):
        latest.predict_then_learn(rows[t : t + 1], targets[t : t + 1])
        iterates.append(latest.predict(probes))
    averaged.predict_then_learn(rows, targets)
    assert_allclose(averaged.predict(probes), np.mean(iterates, axis=0), atol=1e-4)
