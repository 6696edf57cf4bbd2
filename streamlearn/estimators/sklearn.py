"""scikit-learn estimators on the worker's own model, scaling included."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamlearn.config.settings import MAX_CLASSES, LearnerName, LossName
from streamlearn.errors import ConfigError, InputError, quoted
from streamlearn.estimators.arguments import shard_settings
from streamlearn.estimators.held import HeldModel
from streamlearn.features.columns_kernel import MAX_FIELDS
from streamlearn.features.labels import MAX_TARGET
from streamlearn.records import Table

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets, unique_labels
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("these estimators need scikit-learn 1.6 or later: pip install 'streamlearn[sklearn]'") from error

# Rows are copied and learned this many at a time, so that `fit` needs little memory beyond X.
_ROWS_AT_ONCE = 8192
_X_RULES = {"dtype": np.float64, "order": "C", "force_writeable": True, "ensure_all_finite": "allow-nan"}


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        *,
        learner: LearnerName = "auto",
        scale: str = "standard",
        categorical: Sequence[int | str] | None = None,
        shuffle: bool = True,
        random_state: Any = 0,
        loss: LossName | None = None,
        gamma: float | None = None,
        lam: float | None = None,
        budget: int | None = None,
        merge: int | None = None,
        frequencies: int | None = None,
        horizon: int | None = None,
        average: bool | None = None,
        tau: float | None = None,
        epsilon: float | None = None,
    ) -> None:
        self.learner, self.scale, self.categorical = learner, scale, categorical
        self.shuffle, self.random_state = shuffle, random_state
        self.loss, self.gamma, self.lam, self.tau, self.epsilon = loss, gamma, lam, tau, epsilon
        self.budget, self.merge, self.frequencies = budget, merge, frequencies
        self.horizon, self.average = horizon, average

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _start(self, task: str, classes: range | None = None) -> None:
        if self.n_features_in_ > MAX_FIELDS:
            raise InputError(f"X has {self.n_features_in_:,} features, and the limit is {MAX_FIELDS:,}")
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        settings = shard_settings(self, task, classes, seed)
        if unknown := set(settings.features.categorical) - set(self._names()):
            raise ConfigError(
                f"categorical: X has no column {quoted(min(unknown))}. Give names for a data frame, else positions"
            )
        self._model = HeldModel(settings)

    def _forget(self) -> None:
        if self.__sklearn_is_fitted__():
            del self._model

    def _learn(self, X: NDArray[np.float64], labels: NDArray[Any], *, shuffle: bool) -> Self:
        seed = self._model.settings.model.seed
        order = np.random.default_rng(seed).permutation(len(X)) if shuffle else np.arange(len(X))
        for start in range(0, len(X), _ROWS_AT_ONCE):
            rows = order[start : start + _ROWS_AT_ONCE]
            self._model.learn(Table(self._names(), X[rows]), labels[rows].tolist())
        return self

    def _table(self, X: ArrayLike) -> Table:
        check_is_fitted(self)
        return Table(self._names(), validate_data(self, X, reset=False, **_X_RULES))

    def _names(self) -> tuple[str, ...]:
        return tuple(map(str, getattr(self, "feature_names_in_", range(self.n_features_in_))))


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """The worker's classifier. NaN in X is a missing value.

    The parameters are those of a configuration file, with `random_state` for `seed`. `fit` makes one pass,
    in random order unless `shuffle` is false, and `partial_fit` always keeps the order given.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._forget()
        return self._fit(X, y, classes=None, shuffle=self.shuffle)

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Learn more rows. The first call must list all `classes`."""
        if not self.__sklearn_is_fitted__():
            if classes is None:
                raise InputError("classes must be passed on the first call to partial_fit")
        elif classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise InputError(f"classes must stay as they first were: {quoted(self.classes_.tolist())}")
        return self._fit(X, y, classes, shuffle=False)

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """The margin of `classes_[1]`, or with more classes a score for each."""
        table = self._table(X)
        scores = self._model.class_scores(table)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        scores = self.decision_function(X)
        labels: NDArray[Any] = self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]
        return labels

    @available_if(lambda self: self.loss in (None, "logistic"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        scores = self.decision_function(X)
        if scores.ndim == 1:
            scores = np.column_stack([np.zeros_like(scores), scores])
        odds: NDArray[np.float64] = np.exp(scores - scores.max(axis=1, keepdims=True))
        odds /= odds.sum(axis=1, keepdims=True)
        return odds

    def _fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None, *, shuffle: bool) -> Self:
        first = not self.__sklearn_is_fitted__()
        rows, labels = validate_data(self, X, y, reset=first, **_X_RULES)
        if first:
            check_classification_targets(labels)
            self.classes_ = unique_labels(labels if classes is None else classes)
        if len(unknown := labels[~np.isin(labels, self.classes_)]):
            raise InputError(f"the label {quoted(unknown.tolist()[0])} is not in {quoted(self.classes_.tolist())}")
        if first:
            count = len(self.classes_)
            if not 2 <= count <= MAX_CLASSES:
                raise InputError(f"a classifier needs 2 to {MAX_CLASSES} classes, and got {count} class(es)")
            self._start("binary" if count == 2 else "multiclass", range(count))
        return self._learn(rows, np.searchsorted(self.classes_, labels), shuffle=shuffle)


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """The worker's regressor, with the parameters of `Classifier`. NaN in X is a missing value."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._forget()
        return self._fit(X, y, shuffle=self.shuffle)

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn more rows, in the order given."""
        return self._fit(X, y, shuffle=False)

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        table = self._table(X)
        return self._model.predict(table).scores

    def _fit(self, X: ArrayLike, y: ArrayLike, *, shuffle: bool) -> Self:
        first = not self.__sklearn_is_fitted__()
        rows, targets = validate_data(self, X, y, reset=first, y_numeric=True, **_X_RULES)
        targets = targets.astype(np.float64)
        if not (np.abs(targets) <= MAX_TARGET).all():
            raise InputError(f"y must be within ±{MAX_TARGET:g}")
        if first:
            self._start("regression")
        return self._learn(rows, targets, shuffle=shuffle)
