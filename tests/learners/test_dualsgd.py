"""The compiled step against the equations, and what only the paper's learners must do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamlearn import FOGD, DualSGD
from streamlearn.config.settings import ModelConfig, ShardSettings
from streamlearn.errors import ConfigError, StateError
from streamlearn.learners.paper.learner import DualLearner, standard_normals
from streamlearn.learners.paper.settings import rule_for
from streamlearn.model import learner as paper
from streamlearn.model.model import Model
from tests.support.learner_streams import stream, task_of
from tests.support.reference_dualsgd import random_features, reference_scores

LOSSES = [(loss, None) for loss in ("hinge", "smooth_hinge", "logistic", "l1", "epsilon_insensitive")]
LOSSES += [("hinge", 4), ("logistic", 4)]
SIZES = {"gamma": 0.8, "lam": 0.011, "budget": 21, "merge": 5, "frequencies": 43, "seed": 3}


def assert_follows_reference(model, settings, features=3):
    rows, targets = stream(task_of(settings["loss"], settings.get("classes")), 200, features)
    expected = reference_scores(rows.astype(float), targets, **settings)
    assert_allclose(model.predict_then_learn(rows, targets), expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(("loss", "classes"), LOSSES)
@pytest.mark.parametrize("horizon", [None, 30])
@pytest.mark.parametrize("average", [False, True])
def test_dualsgd_follows_the_equations(loss, classes, horizon, average):
    settings = SIZES | {"loss": loss, "classes": classes, "horizon": horizon, "average": average}
    assert_follows_reference(DualSGD(**settings), settings)


@pytest.mark.parametrize(
    ("budget", "merge", "frequencies", "features"),
    [(1, 1, 1, 2), (2, 1, 16, 2), (16, 16, 64, 9), (65, 1, 81, 17), (100, 20, 200, 22), (500, 9, 112, 40)],
)
def test_sizes_at_the_edges_of_a_vector_follow_the_equations(budget, merge, frequencies, features):
    sizes = {"budget": budget, "merge": merge, "frequencies": frequencies, "gamma": 2 / features}
    settings = SIZES | sizes | {"loss": "hinge"}
    assert_follows_reference(DualSGD(**settings), settings, features)


def test_the_shortest_horizon_follows_the_equations():
    settings = SIZES | {"loss": "hinge", "horizon": 2, "average": True}
    assert_follows_reference(DualSGD(**settings), settings)


def test_fogd_is_gradient_descent_on_the_random_features():
    rows, targets = stream("binary", 300)
    weights, expected = np.zeros(100), []
    for t, (z, y) in enumerate(zip(random_features(rows.astype(float), 1.0, 50, 0), targets, strict=True), 1):
        expected.append(weights @ z)
        weights -= (0.01 * weights - y * z / (1 + np.exp(y * expected[-1]))) / (0.01 * t)
    assert_allclose(FOGD(lam=0.01, frequencies=50).predict_then_learn(rows, targets), expected, atol=2e-3)


def test_a_horizon_recovers_from_a_flipped_concept_and_no_horizon_does_not():
    rows, targets = stream("binary", 101_000)
    targets[100_000:] *= -1
    fading, steady = (DualSGD(lam=1e-3, horizon=h).predict_then_learn(rows, targets)[-500:] for h in (1000, None))
    assert np.mean(fading * targets[-500:] < 0) < 0.15
    assert np.mean(steady * targets[-500:] < 0) > 0.7


@pytest.mark.parametrize("learner", ["dualsgd", "fogd"])
def test_a_model_with_ten_billion_steps_behind_it_absorbs_an_update(learner):
    config = ModelConfig(task="regression", learner=learner, loss="l1", budget=2, merge=2, frequencies=32)
    young = DualLearner(config)
    young.grow(3, 1)
    old_provision = np.full((1, 2, 32), 5e9)
    old = DualLearner.from_state(config, young.to_state() | {"steps": 10**10, "provision": old_provision})
    rows = stream("regression", 2)[0]
    old.run(rows, np.full(2, 1e9))
    state = old.to_state()
    expected = random_features(rows.astype(float), 1.0, 32, 0).sum(axis=0) * np.sqrt(32)
    assert state["steps"] == 10**10 + 2
    # float32 is 512 apart at this size, and would have lost all of it.
    assert_allclose((state["provision"] - old_provision).ravel(), expected, atol=1e-4)


def test_the_oldest_still_leaves_first_after_ten_billion_steps():
    config = ModelConfig(task="regression", learner="dualsgd", loss="l1", budget=5, merge=2)
    young = DualLearner(config)
    young.grow(3, 1)
    old = DualLearner.from_state(config, young.to_state() | {"steps": 10**10})
    old.run(*stream("regression", 9))
    assert sorted(old.to_state()["born"]) == [0, 0, 10**10 + 7, 10**10 + 8, 10**10 + 9]


@pytest.mark.parametrize("gamma", [1e-12, 1e12])
@pytest.mark.parametrize("lam", [1e-12, 1e12])
def test_extreme_settings_and_values_give_finite_scores(gamma, lam):
    rows, targets = stream("binary", 300, features=50)
    scores = DualSGD(gamma=gamma, lam=lam).predict_then_learn(rows * np.logspace(-300, 300, 300)[:, None], targets)
    assert np.isfinite(scores).all()


def test_the_defaults_behind_stored_models_never_change():
    sizes = {"gamma": 1, "budget": 100, "merge": 20, "frequencies": 200}
    for task, loss, lam in [("binary", "logistic", 3e-5), ("regression", "epsilon_insensitive", 0.01)]:
        spelled_out = ModelConfig(task=task, learner="dualsgd", loss=loss, lam=lam, tau=0.5, epsilon=0.1, **sizes)
        assert rule_for(ModelConfig(task=task, learner="dualsgd")) == rule_for(spelled_out)
    assert rule_for(ModelConfig(task="binary", learner="fogd")).frequencies == 1000


@pytest.mark.parametrize(
    ("learner", "sizes", "warnings"),
    [("fogd", {"budget": 50}, 1), ("fogd", {"merge": 5}, 1), ("fogd", {}, 0), ("dualsgd", {"budget": 50}, 0)],
)
def test_a_budget_that_has_no_effect_is_warned_of_once(monkeypatch, learner, sizes, warnings):
    logged = []
    monkeypatch.setattr(paper.log, "warning", logged.append)
    paper._warn_of_budget.cache_clear()
    for _ in range(2):
        Model(ShardSettings(model=ModelConfig(task="binary", learner=learner, **sizes)))
    assert ["budget and merge have no effect" in text for text in logged] == [True] * warnings


def test_the_draws_behind_stored_models_never_change():
    assert_allclose(
        standard_normals(2**40 + 7, 3, 3), [-0.7014820603317488, -1.397665013940335, 0.4900839633765063], rtol=1e-12
    )
    assert_array_equal(standard_normals(1, 2, 100)[:10], standard_normals(1, 2, 10))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "binary", "loss": "l1"}, "l1 doesn't fit a binary task"),
        ({"task": "regression", "loss": "logistic"}, "use epsilon_insensitive or l1"),
        ({"task": "multiclass", "loss": "smooth_hinge"}, "use logistic or hinge"),
        ({"task": "binary", "budget": 10, "merge": 11}, r"merge \(11\) can't be greater than budget"),
        ({"task": "binary", "budget": 65_536, "frequencies": 65_536}, "1 GiB"),
        ({"task": "binary", "learner": "auto", "gamma": 1.0}, "takes no gamma"),
    ],
)
def test_settings_that_do_not_fit_together_are_refused(settings, message):
    with pytest.raises(ConfigError, match=message):
        Model(ShardSettings(model=ModelConfig(**{"learner": "dualsgd"} | settings)))


@pytest.mark.parametrize("born", [[1, 2, 3], [1, 1, 0], [1, 0, 0], [1, 99, 0], [-1, 2, 0]])
def test_stored_slots_that_contradict_each_other_are_refused(born):
    config = ModelConfig(task="binary", learner="dualsgd", budget=3)
    learner = DualLearner(config)
    learner.grow(3, 1)
    learner.run(*stream("binary", 2))
    with pytest.raises(StateError):
        DualLearner.from_state(config, learner.to_state() | {"steps": 3, "born": np.array(born)})
