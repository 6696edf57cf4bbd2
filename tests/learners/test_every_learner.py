"""The one list of checks that every learner must pass."""

import copy
from itertools import pairwise

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamlearn.config.settings import ModelConfig
from streamlearn.errors import InputError, StateError
from streamlearn.learners.paper.learner import DualLearner
from streamlearn.state.container import pack, unpack
from tests.support.learner_streams import OnMatrix, stream

LEARNERS = {
    "auto": {"learner": "auto"},
    "dualsgd": {"learner": "dualsgd", "lam": 1e-3},
    "dualsgd-fading-average": {"learner": "dualsgd", "lam": 0.02, "budget": 37, "horizon": 150, "average": True},
    "fogd": {"learner": "fogd", "lam": 1e-3, "frequencies": 90},
}
TASKS = ("binary", "multiclass", "regression")


@pytest.fixture(params=LEARNERS)
def settings(request):
    return LEARNERS[request.param]


@pytest.fixture(params=TASKS)
def config(request, settings):
    return ModelConfig(task=request.param, **settings)


def outputs_of(config):
    return 4 if config.task == "multiclass" else 1


def create_learner(config):
    return OnMatrix(config.task, config.seed) if config.learner == "auto" else DualLearner(config)


def restore_learner(config, state):
    if config.learner != "auto":
        return DualLearner.from_state(config, state)
    learner = fresh(config)
    learner.load(state)
    return learner


def fresh(config, features=3):
    learner = create_learner(config)
    learner.grow(features, outputs_of(config))
    return learner


def trained(config, rows=400):
    learner = fresh(config)
    learner.run(*stream(config.task, rows, seed=99))
    return learner


def stored(learner):
    return b"".join(pack(learner.to_state()))


def leaves(state, path=()):
    for key, value in state.items():
        yield from leaves(value, (*path, key)) if isinstance(value, dict) else [((*path, key), value)]


def test_learning_a_curved_concept_beats_the_trivial_guess_by_far(config):
    rows, targets = stream(config.task, 4000)
    scores, targets = fresh(config).run(rows, targets)[2000:], targets[2000:]
    if config.task == "regression":
        assert np.std(scores[:, 0] - targets) < 0.65 * np.std(targets)
    else:
        guesses = np.sign(scores[:, 0]) if config.task == "binary" else scores.argmax(axis=1)
        assert np.mean(guesses != targets) < 0.5 * (1 - np.unique(targets, return_counts=True)[1].max() / 2000)


def test_scoring_changes_nothing(config):
    rows, targets = stream(config.task, 600)
    labelled = np.arange(600) % 3 > 0
    mixed, plain = fresh(config), fresh(config)
    scores = mixed.run(rows, np.where(labelled, targets, np.nan))
    assert_array_equal(scores[labelled], plain.run(rows[labelled], targets[labelled]))
    assert stored(mixed) == stored(plain)


def test_a_score_does_not_depend_on_its_own_target(config):
    rows, targets = stream(config.task, 1)
    assert_array_equal(trained(config).run(rows, targets), trained(config).run(rows, np.full(1, np.nan)))


@pytest.mark.parametrize("cuts", [range(501), [0, 0, 1, 99, 100, 101, 333, 500]], ids=["single", "uneven"])
def test_cutting_the_stream_changes_no_bit(config, cuts):
    rows, targets = stream(config.task, 500)
    whole, cut = fresh(config), fresh(config)
    pieces = [cut.run(rows[start:stop], targets[start:stop]) for start, stop in pairwise(cuts)]
    assert_array_equal(np.concatenate(pieces), whole.run(rows, targets))
    assert stored(cut) == stored(whole)


def test_a_seed_repeats_and_another_differs(config):
    data = stream(config.task, 500)
    first, again, other = (fresh(msgspec.structs.replace(config, seed=s)).run(*data) for s in (5, 5, 2**63 - 1))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_memory_stays_the_same_as_the_stream_goes_on(config):
    learner = trained(config, 200_000 if config.learner == "auto" else 400)
    before = len(stored(learner))
    learner.run(*stream(config.task, 10_000))
    assert len(stored(learner)) <= before + 16  # Counts take more bytes as they rise.
    assert learner.usage().support <= learner.usage().budget


@pytest.mark.parametrize("learned", [0, 7, 413])
def test_a_restored_learner_goes_on_bit_for_bit(config, learned):
    learner = trained(config, learned)
    restored = restore_learner(config, unpack(stored(learner)))
    data = stream(config.task, 500)
    assert_array_equal(restored.run(*data), learner.run(*data))
    assert (stored(restored), restored.usage()) == (stored(learner), learner.usage())


def test_a_learner_with_no_features_scores_and_learns(config):
    learner = create_learner(config)
    learner.grow(0, 0 if config.task == "multiclass" else 1)
    nothing = np.zeros((3, 0), np.float32)
    assert learner.run(nothing, np.full(3, np.nan)).shape == (3, 0 if config.task == "multiclass" else 1)
    learner.grow(0, outputs_of(config))
    assert np.isfinite(learner.run(nothing, np.ones(3))).all()


def test_opposite_targets_give_opposite_scores(settings):
    config = ModelConfig(task="binary", **settings)
    rows, targets = stream("binary", 500)
    assert_array_equal(fresh(config).run(rows, -targets), -fresh(config).run(rows, targets))


@pytest.mark.parametrize("settings", [name for name in LEARNERS if name != "auto"], indirect=True)
def test_a_late_feature_equals_one_that_was_always_zero(config):
    """To `auto`'s trees it was missing."""
    rows, targets = stream(config.task, 600, features=21)
    rows[:300, 3:] = 0
    grown = fresh(config)
    early = grown.run(rows[:300, :3], targets[:300])
    grown.grow(21, outputs_of(config))
    assert_array_equal(np.vstack([early, grown.run(rows[300:], targets[300:])]), fresh(config, 21).run(rows, targets))


def test_a_late_feature_is_learned(config):
    (rows, targets), learner = stream(config.task, 3000, features=2), fresh(config, 1)
    learner.run(rows[:500, :1], targets[:500])
    learner.grow(2, outputs_of(config))
    late, always = learner.run(rows[500:], targets[500:]), fresh(config, 2).run(rows, targets)
    assert np.corrcoef(late[-500:].ravel(), always[-500:].ravel())[0, 1] > 0.9


def test_a_late_class_is_learned_and_leaves_the_others_as_they_were(settings):
    learner = trained(ModelConfig(task="multiclass", **settings))
    rows, targets = stream("multiclass", 3000)
    before = learner.run(rows[:50], np.full(50, np.nan))
    learner.grow(3, 5)
    after = learner.run(rows[:50], np.full(50, np.nan))[:, :4]
    assert_allclose(after - after[:, :1], before - before[:, :1], atol=1e-4)
    targets[targets == 0] = 4
    guesses = learner.run(rows, targets).argmax(axis=1)
    assert np.mean(guesses[2000:][targets[2000:] == 4] == 4) > 0.7


def test_huge_finite_values_never_put_nan_in_the_model(config):
    rows, targets = stream(config.task, 900)
    rows[0, 0], rows[5], rows[200, 1], rows[201] = 1e30, -1e30, 3e38, [3e38, -3e38, 1e-44]
    if config.task == "regression":
        targets[[3, 300]] = 1e300, -1e30
    learner = fresh(config)
    assert np.isfinite(learner.run(rows, targets)).all()
    assert stored(restore_learner(config, learner.to_state())) == stored(learner)


@pytest.mark.parametrize("settings", [name for name in LEARNERS if name != "auto"], indirect=True)
def test_unusable_input_is_refused_before_anything_is_learned(config):
    """Programs call the paper's learners directly. `auto`'s members get only what an encoder gives."""
    learner, (rows, targets) = trained(config), stream(config.task, 5)
    before, last = stored(learner), np.arange(5) == 4
    wrong_targets = {"binary": [0, 2], "multiclass": [-1, 4, 0.5], "regression": []}[config.task]
    for bad in [
        (rows[:, :2], targets),
        (rows[0], targets[:3]),
        (rows, targets[:4]),
        (rows, targets[:, None]),
        *[(np.where(last[:, None], np.float32(value), rows), targets) for value in (np.nan, np.inf, -np.inf)],
        *[(rows, np.where(last, value, targets)) for value in (np.inf, *wrong_targets)],
    ]:
        with pytest.raises(InputError):
            learner.run(*bad)
    for sizes in [(2, outputs_of(config)), (10**9, outputs_of(config)), (3, 0), (3, 10**6)]:
        with pytest.raises(InputError):
            learner.grow(*sizes)
    assert stored(learner) == before


def test_damaged_state_is_refused(config):
    state = trained(config).to_state()
    for path, value in (leaf for leaf in leaves(state) if leaf[1] is not None):
        damages = [None, "text"]
        if isinstance(value, np.ndarray):
            damages += [np.zeros_like(value, np.int8), value[..., None]]
            damages += [np.concatenate([value, value], axis=-1)] if value.size else []
            damages += [np.full_like(value, np.nan)] if value.size and value.dtype.kind == "f" else []
        else:
            damages += [-1, 2**62]
        for damage in damages:
            damaged = part = copy.copy(state)
            for key in path[:-1]:
                part[key] = part = copy.copy(part[key])
            part[path[-1]] = damage
            try:
                restore_learner(config, damaged)
            except StateError:
                continue
            pytest.fail(f"{path} was taken as {damage!r}")
