"""Predicting offline from a worker's checkpoint."""

import os
import threading
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn.config.settings import USUAL_REASONS
from streamlearn.errors import ConfigError, InputError, quoted
from streamlearn.estimators.inputs import put_row, table_of
from streamlearn.features.reading import RECORD_TIME_FIELD
from streamlearn.model.model import Model, Times
from streamlearn.model.one_row import OneRow
from streamlearn.model.reasons import reasons_for
from streamlearn.records import Effect, Label, Table
from streamlearn.state.checkpoint import read_checkpoint
from streamlearn.steps import Steps
from streamlearn.values.numbers import spellings_of
from streamlearn.values.record_time import epoch_unit


class Predictor:
    """A trained model that says what its worker would have said of an unlabelled event. It never learns.

    `rows` are events' `features`: dicts, lists, the rows of a 2-D array, or those of a data frame. `time` names the
    field that holds a row's record time, which by default is `time` if the model learned from record times. Each row
    is scored by the entities' history as it was stored, and doesn't add to it. Threads may share it, and take turns.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._order = np.array(_usual_order(model), np.int64)
        kinds = {field.name: field.kind for field in model.describe().fields}
        self._time = "time" if RECORD_TIME_FIELD in kinds and "time" not in kinds else None
        self._numeric = {name for name, kind in kinds.items() if kind == "number"}
        self._epoch_units = {name: epoch_unit(centre) for name, centre in model.encoder.centres().items()}
        self._one_row = OneRow(model, numeric=self._numeric)
        # A model scores in working space of its own.
        self._turn = threading.Lock()

    @property
    def classes(self) -> list[Label]:
        """The classes in the order of `predict_proba`'s columns. Empty for regression.

        A binary model's positive class is the second. Other classes are as in `model.classes`, or else sorted.
        """
        return [self._model.classes.labels[code] for code in self._order]

    @property
    def classes_(self) -> NDArray[Any]:
        """`classes`, as scikit-learn has them."""
        classes = self.classes
        return np.array(classes, object if len(set(map(type, classes))) > 1 else None)

    def predict(self, rows: Iterable[Any], *, time: str | None = None) -> list[Label | None]:
        """A label or a value for each row, or None if no class is known yet. Raises InputError."""
        settings = self._model.settings
        if not (settings.value and settings.model.flag_rate):
            with self._turn:
                return self._model.labels_of(self._scored(rows, time).predicted)
        table, times = self._table_of(rows, time)
        if len(table.numbers) and settings.value not in table.names:
            warnings.warn(f"The model flags by {quoted(settings.value)}, which no row has.", stacklevel=2)
        with self._turn:
            return self._model.predict(table, times).values

    def predict_quantiles(self, rows: Iterable[Any], *, time: str | None = None) -> dict[float, NDArray[np.float64]]:
        """Each row's quantile by level, for `records.predictions.quantiles` and the ends of its `interval`.

        Raises InputError, or ConfigError if the model has learned none.
        """
        with self._turn:
            quantiles = self._model.score(*self._table_of(rows, time), gives_quantiles=True).quantiles
        if quantiles is None:
            raise ConfigError("only a model with records.predictions.quantiles or interval gives quantiles")
        return dict(zip(self._model.settings.predictions.levels, quantiles.T, strict=True))

    def scores(self, rows: Iterable[Any], *, time: str | None = None) -> NDArray[np.float64]:
        """Each row's `score`, as in a published prediction. Raises InputError."""
        with self._turn:
            return self._scored(rows, time).scores.copy()

    def predict_proba(self, rows: Iterable[Any], *, time: str | None = None) -> NDArray[np.float64]:
        """Shape (rows, classes). Raises InputError, or ConfigError if the model gives no probabilities."""
        with self._turn:
            return class_probabilities(self._model, self._scored(rows, time)).take(self._order, 1)

    def explain(
        self, rows: Iterable[Any], reasons: int | None = None, *, time: str | None = None
    ) -> list[list[Effect]]:
        """Each row's `reasons`, as in a published prediction, whichever class is predicted. Raises InputError.

        `reasons` is how many at most: by default the model's `records.predictions.reasons`, or else 3.
        """
        count = self._model.settings.predictions.reasons or USUAL_REASONS if reasons is None else reasons
        if type(count) is not int or count < 1:
            raise InputError(f"reasons is {quoted(count)}: expected a whole number of at least 1")
        with self._turn:
            steps = self._model.score(*self._table_of(rows, time))
            return reasons_for(self._model, steps, steps.rows, count)

    def _scored(self, rows: Iterable[Any], time: str | None) -> Steps:
        """The arrays last until the next call. No value is at stake in a lone row."""
        is_lone = (type(rows) is list or type(rows) is np.ndarray) and len(rows) == 1
        if is_lone and put_row(self._one_row, next(iter(rows)), time or self._time, self._epoch_units.get):
            return self._one_row.score()
        return self._model.score(*self._table_of(rows, time, 4))

    def _table_of(self, rows: Iterable[Any], time: str | None, depth: int = 3) -> tuple[Table, Times]:
        table, times = table_of(rows, time or self._time, self._epoch_units.get)
        # In a file, a whole column shows that `12,5` is a number. One value doesn't.
        has_words = any(table.names[column] in self._numeric for column in table.words)
        for name, words in self._model.reader.categories([table] if has_words else []).items():
            if name in self._numeric and (unread := min(filter(spellings_of, words), default=None)):
                warnings.warn(
                    f"The model learned {quoted(name)} as numbers, but {quoted(unread)} is read as text. "
                    "Convert the field to numbers first.",
                    stacklevel=depth,
                )
        return table, times


def load(checkpoint: str | os.PathLike[str]) -> Predictor:
    """Open a checkpoint from a worker or from `evaluate --save`, by its path or URL. Raises InputError."""
    return Predictor(read_checkpoint(os.fspath(checkpoint)).shard.model)


def _usual_order(model: Model) -> list[int]:
    """The classes' codes, which are in the order first learned, in an order that doesn't depend on that."""
    if model.positive is not None:
        return [1 - model.positive, model.positive]
    labels = model.classes.labels
    listed = model.settings.model.classes or sorted(labels, key=lambda label: (isinstance(label, str), label))
    return [int(model.classes.code_of(label)) for label in listed]


def class_probabilities(model: Model, steps: Steps) -> NDArray[np.float64]:
    """A column for each known class, in the model's order. Raises ConfigError if there are none to give."""
    if not model.learner.gives_probabilities:
        raise ConfigError("only a classifier with learner auto or the logistic loss gives probabilities")
    known = len(model.task.classes.labels)
    return steps.probabilities if known > 1 else np.ones((len(steps), known))
