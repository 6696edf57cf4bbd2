"""`streamlearn.DualSGD` and `streamlearn.FOGD`."""

import doctest
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import streamlearn
from streamlearn import FOGD, DualSGD
from streamlearn.config.settings import FeaturesConfig, ModelConfig, ShardSettings
from streamlearn.errors import ConfigError, InputError
from streamlearn.estimators import paper
from streamlearn.model.model import Model
from streamlearn.records import Table
from tests.support.learner_streams import stream


def test_importing_the_package_loads_neither_numba_nor_numpy():
    code = "import sys, streamlearn; print(streamlearn.__version__, *{'numba', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [streamlearn.__version__]


def test_the_docstring_example_runs():
    result = doctest.testmod(paper)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize(
    ("kind", "task", "settings"),
    [
        (DualSGD, "binary", {"loss": "smooth_hinge", "tau": 0.3, "gamma": 2, "seed": np.int64(4)}),
        (DualSGD, "multiclass", {"classes": 4, "average": True, "horizon": 50}),
        (FOGD, "regression", {"loss": "l1", "frequencies": 33}),
    ],
)
@pytest.mark.parametrize("saved_after", [0, 333])
def test_a_saved_model_goes_on_bit_for_bit(tmp_path, kind, task, settings, saved_after):
    rows, targets = stream(task, 600)
    model = kind(**settings)
    model.predict_then_learn(rows[:saved_after], targets[:saved_after])
    model.save(str(tmp_path / "model"))
    rest = kind.load(tmp_path / "model").predict_then_learn(rows[saved_after:], targets[saved_after:])
    assert_array_equal(rest, kind(**settings).predict_then_learn(rows, targets)[saved_after:])


@pytest.mark.parametrize("setting", ["budget", "merge"])
def test_fogd_refuses_the_settings_of_support_vectors(setting):
    with pytest.raises(ConfigError, match="no budget or merge"):
        FOGD(**{setting: 5})


def test_loading_anything_else_names_the_cause(tmp_path):
    path = tmp_path / "model"
    with pytest.raises(InputError, match="can't be read"):
        DualSGD.load(path)
    FOGD().save(path)
    with pytest.raises(InputError, match="holds a fogd model"):
        DualSGD.load(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        FOGD.load(path)


def test_the_workers_model_gives_the_same_scores_bit_for_bit():
    rows, targets = stream("binary", 2000, features=12)
    model = Model(
        ShardSettings(model=ModelConfig(task="binary", learner="dualsgd"), features=FeaturesConfig(scale="none"))
    )
    predictions, _ = model.predict_then_learn(Table(tuple(map(str, range(12))), rows.astype(float)), targets.tolist())
    assert_array_equal(predictions.scores, DualSGD().predict_then_learn(rows, targets))


def test_any_layout_of_the_same_numbers_gives_the_same_scores():
    rows, targets = stream("binary", 200)
    expected, read_only = DualSGD().predict_then_learn(rows, targets), rows.copy()
    read_only.flags.writeable = False
    for same in (rows.tolist(), np.asfortranarray(rows), rows.astype(">f8"), rows.astype(object), read_only):
        assert_array_equal(DualSGD().predict_then_learn(same, targets.astype(np.int8)), expected)


@pytest.mark.parametrize(
    ("rows", "targets", "message"),
    [
        ([1.0, 2.0], [1], r"not shape \(2,\)"),
        ([[1.0], [1.0, 2.0]], [1, 1], "dense array of numbers"),
        ([["a"]], [1], "real numbers"),
        ([[1j]], [1], "real numbers"),
        ([[1.0, None]], [1], "row 0, column 1 is nan"),
        ([[1.0], [2.0]], [1, 0], r"-1 or \+1, but row 1 has 0"),
        ([[1.0], [2.0]], [1, np.nan], "y is NaN in row 1"),
        ([[1.0], [2.0]], [1], "one for each row"),
    ],
)
def test_bad_input_is_named_and_does_not_even_fix_the_width(rows, targets, message):
    model, data = DualSGD(), stream("binary", 20)
    with pytest.raises(InputError, match=message):
        model.predict_then_learn(rows, targets)
    assert model.predict([[1.0]]).tolist() == [0.0]
    assert_array_equal(model.predict_then_learn(*data), DualSGD().predict_then_learn(*data))
    with pytest.raises(InputError, match=r"shape \(n, 3\)"):
        model.predict([[1.0]])


@pytest.mark.parametrize(
    "setting",
    [
        {"loss": "squared"},
        {"gamma": 0},
        {"gamma": float("nan")},
        {"lam": float("inf")},
        {"budget": 2.5},
        {"frequencies": 10**9},
        {"horizon": 1},
        {"seed": -1},
        {"classes": 1},
        {"classes": ["a", "b"]},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ConfigError, match=f"^{next(iter(setting))}"):
        DualSGD(**setting)


@pytest.mark.parametrize(("name", "lam", "most"), [("cod-rna", 3.36e-5, 0.047), ("ijcnn1", 5.71e-5, 0.073)])
def test_the_papers_settings_beat_the_published_mistake_rate(data_dir, name, lam, most):
    data = np.loadtxt(data_dir / "paper" / f"{name}.csv.gz", delimiter=",", skiprows=1)
    rows, targets = data[:, :-1], data[:, -1]
    models = [DualSGD(gamma=1.0, lam=lam, budget=100, merge=20, frequencies=200, seed=seed) for seed in range(10)]
    assert np.mean([model.predict_then_learn(rows, targets) * targets <= 0 for model in models]) <= most
