"""Predicting offline from a worker's checkpoint."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import ConfigError, InputError, quoted
from streamlearn.estimators.arguments import plain
from streamlearn.features.values import flatten, table_from_flat_rows
from streamlearn.records import Label, Predictions, Table
from streamlearn.shard.model import Model
from streamlearn.state.checkpoint import read_checkpoint


class Predictor:
    """A trained model that says what its worker would have said of an unlabelled event. It never learns.

    `rows` are events' `features`: dicts, lists, the rows of a 2-D array, or those of a data frame.
    """

    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def classes(self) -> list[Label]:
        """The classes in the order of `predict_proba`'s columns. Empty for regression."""
        return list(self._model.classes.labels)

    def predict(self, rows: Iterable[Any]) -> list[Label | None]:
        """A label or a value for each row, or None if no class is known yet. Raises InputError."""
        return self._predictions(rows).values

    def scores(self, rows: Iterable[Any]) -> NDArray[np.float64]:
        """Each row's `score`, as in a published prediction. Raises InputError."""
        return self._predictions(rows).scores

    def predict_proba(self, rows: Iterable[Any]) -> NDArray[np.float64]:
        """Shape (rows, classes). Raises InputError, or ConfigError if the model gives no probabilities."""
        return class_probabilities(self._model, table_of(rows))

    def _predictions(self, rows: Iterable[Any]) -> Predictions:
        return self._model.predict(table_of(rows))


def load(checkpoint: str | os.PathLike[str]) -> Predictor:
    """Open a checkpoint from a worker or from `evaluate --save`. Raises InputError."""
    return Predictor(read_checkpoint(Path(checkpoint)).shard.model)


def table_of(rows: Iterable[Any]) -> Table:
    """Read Python values as events' features are read. Raises InputError."""
    if hasattr(rows, "columns"):
        rows = _frame_rows(rows)
    if isinstance(rows, Mapping) or not isinstance(rows, Iterable):
        raise InputError("expected a list of rows: put a single row in a list")
    features = [plain(row) for row in rows]
    for number, row in enumerate(features):
        if not isinstance(row, dict | list):
            raise InputError(f"row {number} is {quoted(row)}, not a dict or a list of features")
    return table_from_flat_rows(list(map(flatten, features)))


def class_probabilities(model: Model, table: Table) -> NDArray[np.float64]:
    """A column for each known class, in the model's order. Raises ConfigError if there are none to give."""
    probabilities, known = model.predict(table).probabilities, len(model.classes)
    if probabilities is None:
        raise ConfigError("only a classifier with learner auto or the logistic loss gives probabilities")
    if known < 2:
        return np.ones((len(probabilities), known))
    if probabilities.ndim == 2:
        return probabilities
    columns = np.column_stack([1 - probabilities, probabilities])
    return columns if model.classes.positive_among(known) else columns[:, ::-1]


def _frame_rows(frame: Any) -> list[Any]:
    """The rows of a PyArrow, Polars or pandas table, which when iterated would give its columns."""
    for method in ("to_pylist", "to_dicts"):
        if hasattr(frame, method):
            return list(getattr(frame, method)())
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))
