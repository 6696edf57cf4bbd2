"""scikit-learn estimators on the worker's own model, scaling included."""

from dataclasses import dataclass
from itertools import chain
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamlearn.config.settings import MAX_CLASSES
from streamlearn.errors import ConfigError, InputError, quoted
from streamlearn.estimators.arguments import Parameters
from streamlearn.estimators.held import HeldModel
from streamlearn.estimators.inputs import frame_rows
from streamlearn.features.columns_kernel import MAX_FIELDS
from streamlearn.model.model import Times
from streamlearn.records import Table
from streamlearn.values.labels import MAX_TARGET

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets, unique_labels
    from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data
except ImportError as error:
    raise ImportError("these estimators need scikit-learn 1.6 or later: pip install 'streamlearn[sklearn]'") from error

# Rows are copied and learned this many at a time, so that `fit` needs little memory beyond X.
_ROWS_AT_ONCE = 8192
_NUMBER_RULES = {"dtype": np.float64, "order": "C", "force_writeable": True, "ensure_all_finite": "allow-nan"}
_OBJECT_RULES = {"dtype": object, "ensure_all_finite": False}


@dataclass(kw_only=True, eq=False, repr=False)
class _Estimator(Parameters, BaseEstimator):  # type: ignore[misc]
    shuffle: bool = True
    random_state: Any = 0

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        if self.__sklearn_is_fitted__():
            del self._model
        return self._learn(*self._prepared(X, y), shuffle=self.shuffle)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _start(self, task: str, classes: range | None = None) -> None:
        if self.n_features_in_ > MAX_FIELDS:
            raise InputError(f"X has {self.n_features_in_:,} features, and the limit is {MAX_FIELDS:,}")
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        settings = self._settings(task, classes, seed)
        named = {key: getattr(settings.features, key) for key in ("categorical", "text", "entities")}
        for key, names in (named | {"time": () if self.time is None else (str(self.time),)}).items():
            if unknown := set(names) - set(self._names()):
                raise ConfigError(
                    f"{key}: X has no column {quoted(min(unknown))}. Give names for a data frame, else positions"
                )
        self._model = HeldModel(settings)

    def _learn(self, X: NDArray[Any], labels: NDArray[Any], *, shuffle: bool) -> Self:
        seed = self._model.settings.model.seed
        # An entity's history is that of the rows before.
        shuffle = shuffle and not self._model.settings.features.entities
        order = np.random.default_rng(seed).permutation(len(X)) if shuffle else np.arange(len(X))
        for start in range(0, len(X), _ROWS_AT_ONCE):
            rows = order[start : start + _ROWS_AT_ONCE]
            table, times = self._table_of(X[rows])
            self._model.learn(table, labels[rows].tolist(), times)
        return self

    def _table(self, X: ArrayLike) -> tuple[Table, Times]:
        check_is_fitted(self)
        return self._table_of(self._validated(X, reset=False))

    def _validated(self, X: Any, *y: ArrayLike, **options: bool) -> Any:
        """X as floats, or else as objects if it holds words, lists, dates or codes that a float might round."""
        if isinstance(X, list | tuple) and any(isinstance(row, list | tuple) for row in X[:1]):
            plain = all(isinstance(value, Real | np.bool_) for row in X if np.iterable(row) for value in row)
        else:
            plain = not any(getattr(kind, "kind", "f") in "OUSMmT" for kind in _dtypes_of(X))
        declares_codes = self.categorical is not None or self.entities is not None
        plain = plain and not (declares_codes and getattr(getattr(X, "dtype", None), "kind", "") != "f")
        if plain:
            return validate_data(self, X, *y, **options, **_NUMBER_RULES)
        if isinstance(X, np.ndarray) and X.dtype.kind in "Mm":
            # As objects, nanoseconds would be integers.
            X = X.astype(f"{X.dtype.kind}8[us]")
        if not hasattr(X, "columns"):
            return validate_data(self, X, *y, **options, **_OBJECT_RULES)
        # A data frame's own conversion would first bring its columns to one type.
        validate_data(self, X, reset=options.pop("reset"), skip_check_array=True)
        cells = np.fromiter(chain.from_iterable(row.values() for row in frame_rows(X)), object).reshape(X.shape)
        return check_X_y(cells, *y, **options, **_OBJECT_RULES) if y else check_array(cells, **_OBJECT_RULES)

    def _table_of(self, X: NDArray[Any]) -> tuple[Table, Times]:
        names = self._names()
        if X.dtype != object and self.time is None:
            return Table(names, X), None
        rows = (dict(zip(names, row, strict=True)) for row in X.tolist())
        return self._model.table_of(rows, self.time)

    def _names(self) -> tuple[str, ...]:
        return tuple(map(str, getattr(self, "feature_names_in_", range(self.n_features_in_))))


def _dtypes_of(X: Any) -> list[Any]:
    if not hasattr(X, "columns"):
        return [getattr(X, "dtype", None)]
    if hasattr(X, "notna"):
        return list(X.dtypes)
    # Polars or PyArrow.
    return [np.asarray(column).dtype for column in (X.get_columns() if hasattr(X, "get_columns") else X.columns)]


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """The worker's classifier. X may hold words, text, lists and dates, and NaN is a missing value.

    The parameters are those of a configuration file, with `random_state` for `seed`, and `time` for the column of
    record times. `fit` makes one pass, in random order unless `shuffle` is false or there are `entities`.
    `partial_fit` always keeps the order given.
    """

    def partial_fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> Self:
        """Learn more rows. The first call must list all `classes`."""
        if not self.__sklearn_is_fitted__():
            if classes is None:
                raise InputError("classes must be passed on the first call to partial_fit")
        elif classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise InputError(f"classes must stay as they first were: {quoted(self.classes_.tolist())}")
        return self._learn(*self._prepared(X, y, classes), shuffle=False)

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """The margin of `classes_[1]`, or with more classes a score for each."""
        table, times = self._table(X)
        raw = self._model.score(table, times)
        return raw.scores if len(self.classes_) == 2 else raw.class_scores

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

    def _prepared(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike | None = None) -> tuple[NDArray[Any], ...]:
        first = not self.__sklearn_is_fitted__()
        rows, labels = self._validated(X, y, reset=first)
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
        return rows, np.searchsorted(self.classes_, labels)


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """The worker's regressor, with the parameters of `Classifier`. NaN in X is a missing value."""

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn more rows, in the order given."""
        return self._learn(*self._prepared(X, y), shuffle=False)

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        table, times = self._table(X)
        return self._model.predict(table, times).scores

    def _prepared(self, X: ArrayLike, y: ArrayLike) -> tuple[NDArray[Any], ...]:
        first = not self.__sklearn_is_fitted__()
        rows, targets = self._validated(X, y, reset=first, y_numeric=True)
        targets = targets.astype(np.float64)
        if not (np.abs(targets) <= MAX_TARGET).all():
            raise InputError(f"y must be within ±{MAX_TARGET:g}")
        if first:
            self._start("regression")
        return rows, targets
