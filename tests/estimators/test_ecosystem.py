"""The scikit-learn and River estimators."""

import copy
import datetime
import importlib
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from river import datasets, evaluate, metrics
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from streamlearn.errors import ConfigError, InputError
from streamlearn.estimators import river, sklearn
from tests.support.learner_streams import stream


@pytest.mark.parametrize(
    "estimator",
    [
        sklearn.Classifier(),
        sklearn.Regressor(),
        sklearn.Classifier(learner="dualsgd", loss="hinge", lam=1e-2),
        sklearn.Regressor(learner="fogd", gamma=0.05, lam=1e-2),
    ],
    ids=repr,
)
def test_scikit_learns_own_checks_pass(estimator):
    why = "one weighted step isn't several steps, in any online learner"
    equivalences = {f"check_sample_weight_equivalence_on_{kind}_data": why for kind in ("dense", "sparse")}
    results = check_estimator(estimator, on_skip=None, expected_failed_checks=equivalences)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_a_grid_search_over_a_pipeline_learns_rows_that_are_sorted_by_label():
    rows, targets = stream("multiclass", 1500)
    order = targets.argsort()
    labels = np.array(["1", "1.0", "true", ""])[targets.astype(int)]
    pipeline = make_pipeline(PCA(), sklearn.Classifier(learner="dualsgd", lam=1e-3))
    search = GridSearchCV(pipeline, {"classifier__gamma": [0.5, 500.0]}, cv=2).fit(rows[order], labels[order])
    assert search.best_params_ == {"classifier__gamma": 0.5}
    assert search.best_score_ > 0.65


def test_partial_fit_in_pieces_equals_an_unshuffled_fit_and_skips_a_bad_piece_whole():
    rows, targets = stream("binary", 300)
    model = sklearn.Classifier().partial_fit(rows[:1], targets[:1], classes=[-1, 1])
    with pytest.raises(InputError, match="the label 7"):
        model.partial_fit(rows[:2], [1, 7])
    model.partial_fit(rows[1:], targets[1:])
    assert_array_equal(
        model.predict_proba(rows), sklearn.Classifier(shuffle=False).fit(rows, targets).predict_proba(rows)
    )


def test_numeric_codes_named_as_categorical_are_learned_as_categories():
    codes = np.random.default_rng(0).integers(40, size=(2000, 1))
    assert sklearn.Classifier(categorical=[0]).fit(codes, codes[:, 0] % 2).score(codes, codes[:, 0] % 2) == 1
    with pytest.raises(ConfigError, match="no column 'zip'"):
        sklearn.Classifier(categorical=["zip"]).fit(codes, codes[:, 0] % 2)


def test_a_column_of_the_dtype_category_is_learned_as_categories_although_it_holds_numbers():
    codes = np.random.default_rng(0).integers(200, size=3000)
    frame = pd.DataFrame({"store": pd.Categorical(codes), "x": 0.5})
    assert sklearn.Classifier().fit(frame, codes % 2).score(frame.astype({"store": int}), codes % 2) > 0.99


def test_a_sparse_matrix_gives_the_model_of_its_dense_form():
    rows, targets = stream("regression", 300)
    rows = np.where(rows > 0, rows, 0)
    from_sparse = sklearn.Regressor().fit(sparse.csc_array(rows), targets).predict(sparse.coo_matrix(rows))
    assert_array_equal(from_sparse, sklearn.Regressor().fit(rows, targets).predict(rows))


def test_a_wide_sparse_matrix_is_learned_from_its_non_zeros_and_its_full_columns_keep_their_size():
    random, count = np.random.default_rng(0), 4000
    shops, amounts = random.integers(200, size=count), random.uniform(1, 3, count)
    shop_columns = sparse.csr_array((np.ones(count), (np.arange(count), shops * 10**6)), (count, 10**9))
    X, y = sparse.hstack([shop_columns, sparse.csr_array(amounts[:, None])], "csr"), shops % 2 + amounts
    model = pickle.loads(pickle.dumps(sklearn.Regressor().fit(X, y)))
    assert model.score(X, y) > 0.9
    with pytest.raises(InputError, match="20,000 non-zeros, and the limit is"):
        model.predict(sparse.csr_array((np.ones(20_000), np.arange(20_000), [0, 20_000]), (1, X.shape[1])))
    with pytest.raises(InputError, match="Only the learner auto"):
        sklearn.Regressor(learner="dualsgd").fit(X, y)


@pytest.mark.filterwarnings("error")
def test_river_warns_that_entities_lag_once_a_label_is_late():
    model = river.Regressor(entities=["card"], time="at")
    first, second, third = ({"card": "a", "at": 1_700_000_000 + step} for step in range(3))
    model.predict_one(first)
    model.learn_one(first, 1)
    model.predict_one(third)
    with pytest.warns(UserWarning, match="entities' history"):
        model.learn_one(second, 1)


def test_more_features_than_the_model_takes_are_refused():
    with pytest.raises(InputError, match="the limit is"):
        sklearn.Regressor().fit(np.zeros((2, 5000)), [0, 1])


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_rivers_progressive_validation_scores_the_classifier(task):
    metric = metrics.Accuracy() + metrics.LogLoss()
    accuracy, log_loss = evaluate.progressive_val_score(datasets.Phishing(), river.Classifier(task=task), metric).get()
    assert accuracy > 0.87
    assert log_loss < 0.35


def test_rivers_progressive_validation_scores_the_regressor():
    rows, targets = stream("regression", 1000)
    data = [(dict(enumerate(row)), 100 * target) for row, target in zip(rows, targets, strict=True)]
    assert evaluate.progressive_val_score(data, river.Regressor(), metrics.R2()).get() > 0.8


@pytest.mark.parametrize("labels", [("spam", "ham"), ("ham", "spam"), (True, False), (0, 1)])
@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_rivers_probabilities_belong_to_their_labels_whichever_came_first(task, labels):
    model = river.Classifier(task=task)
    assert (model.predict_one({}), model.predict_proba_one({})) == (None, {})
    rows = [{"word": "a", "at": datetime.datetime(2020, 1, 1)}, {"word": "b", "at": datetime.date(2021, 1, 1)}]
    model.learn_one(rows[0], labels[0])
    assert model.predict_proba_one(rows[1]) == {labels[0]: 1.0}
    for turn in range(1, 100):
        model.learn_one(rows[turn % 2], labels[turn % 2])
    for row, label in zip(rows, labels, strict=True):
        assert model.predict_one(row) == label
        assert model.predict_proba_one(row)[label] > 0.8
        assert_allclose(sum(model.predict_proba_one(row).values()), 1)


def test_a_copied_or_pickled_river_model_goes_on_like_the_original_and_a_clone_starts_afresh():
    model = river.Regressor(seed=3)
    for value in range(50):
        model.learn_one({"x": value}, value)
    copies = [model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    for each in copies:
        each.learn_one({"x": 3}, 4)
    assert len({each.predict_one({"x": 7}) for each in copies}) == 1
    assert model.clone().predict_one({"x": 7}) == 0


@pytest.mark.parametrize("label", [None, float("nan"), [1], "third"])
def test_a_label_that_river_cannot_learn_is_refused(label):
    model = river.Classifier(task="binary", classes=["a", "b"])
    with pytest.raises(InputError, match="label"):
        model.learn_one({"x": 1}, label)


@pytest.mark.parametrize("target", [float("nan"), np.float32("nan"), float("inf"), "many"])
def test_a_target_that_river_cannot_learn_is_refused(target):
    with pytest.raises(InputError, match="label"):
        river.Regressor().learn_one({"x": 1}, target)


@pytest.mark.parametrize("extra", ["sklearn", "river"])
def test_a_missing_library_names_the_extra_to_install(monkeypatch, extra):
    for name in [name for name in sys.modules if name.partition(".")[0] == extra]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"streamlearn.estimators.{extra}")
    with pytest.raises(ImportError, match=rf"streamlearn\[{extra}\]"):
        importlib.import_module(f"streamlearn.estimators.{extra}")


def test_long_ids_that_were_a_category_at_first_are_known_again_as_plain_integers():
    ids = 2**62 + np.arange(600) % 6
    model = sklearn.Classifier().fit(pd.DataFrame({"id": pd.Categorical(ids)}), ids % 2)
    assert model.score(pd.DataFrame({"id": ids}), ids % 2) == 1
