"""River estimators, which take raw dicts as the worker takes an event's features."""

from collections.abc import Sequence
from typing import Any

from streamlearn.codecs.python_values import plain
from streamlearn.config.settings import DEFAULT_TABLE_MIB, LearnerName, LossName
from streamlearn.errors import ConfigError, InputError, quoted
from streamlearn.estimators.arguments import LaterParameters, shard_settings
from streamlearn.estimators.held import HeldModel
from streamlearn.estimators.predictor import class_probabilities
from streamlearn.features.labels import are_alike, flaw_of, side_of
from streamlearn.records import Label

try:
    from river import base
except ImportError as error:
    raise ImportError("these estimators need River: pip install 'streamlearn[river]'") from error


class _Estimator(LaterParameters):
    _model: HeldModel

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        """Raises InputError for a label that can't be used, and then nothing has been learned."""
        label = plain(y)
        # To the model, a NaN target is a row without a label.
        if not isinstance(label, Label) or label != label:
            raise InputError(f"a label must be a string, a number or a boolean, not {quoted(y)}")
        table, times = self._model.table_of([x], self.time)
        self._model.learn(table, [self._for_model(label)], times)

    def _for_model(self, label: Label) -> Label:
        return label

    def predict_one(self, x: dict[Any, Any], **_: Any) -> Any:
        """The label or the value, or None while no class is known. Changes nothing."""
        return self._model.predict(*self._model.table_of([x], self.time)).values[0]


class Classifier(_Estimator, base.Classifier):
    """The worker's classifier. The parameters are those of a configuration file. Raises ConfigError.

    `time` names the feature that holds the record time. An event enters its entities' history when it is learned.
    With two classes, `task="binary"` is quicker and learns one margin for both.
    """

    # A binary model without `classes` knows 0 and 1. This has the caller's label for each, once that has come.
    _labels: dict[int, Label] | None = None

    def __init__(
        self,
        *,
        task: str = "multiclass",
        classes: Sequence[Label] | None = None,
        learner: LearnerName = "auto",
        scale: str = "standard",
        categorical: Sequence[str] | None = None,
        text: Sequence[str] | None = None,
        entities: Sequence[str] | None = None,
        time: str | None = None,
        max_table_mib: int = DEFAULT_TABLE_MIB,
        seed: int = 0,
        loss: LossName | None = None,
        gamma: float | None = None,
        lam: float | None = None,
        budget: int | None = None,
        merge: int | None = None,
        frequencies: int | None = None,
        horizon: int | None = None,
        average: bool | None = None,
        tau: float | None = None,
    ) -> None:
        self.task, self.classes, self.learner = task, classes, learner
        self.scale, self.categorical, self.seed = scale, categorical, seed
        self.loss, self.gamma, self.lam, self.tau = loss, gamma, lam, tau
        self.budget, self.merge, self.frequencies = budget, merge, frequencies
        self.horizon, self.average = horizon, average
        self.text, self.entities, self.time, self.max_table_mib = text, entities, time, max_table_mib
        if task not in ("binary", "multiclass"):
            raise ConfigError(f"task must be binary or multiclass, not {quoted(task)}")
        if task == "binary" and classes is None:
            self._labels, classes = {}, (0, 1)
        self._model = HeldModel(shard_settings(self, task, classes, seed))

    def _for_model(self, label: Label) -> Label:
        """Raises InputError."""
        if self._labels is None or flaw_of(label):
            return label
        for side, known in self._labels.items():
            if are_alike(label, known):
                return side
        free = [side for side in (0, 1) if side not in self._labels]
        if not free:
            known_labels = " and ".join(map(quoted, self._labels.values()))
            raise InputError(f"the label {quoted(label)} is a third class in a binary task, after {known_labels}")
        side = free[-1] if side_of(label) == 1 else free[0]
        self._labels[side] = label
        return side

    def predict_one(self, x: dict[Any, Any], **_: Any) -> Any:
        """The label, or None while no class is known. Changes nothing."""
        if self._labels is None:
            return super().predict_one(x)
        if len(self._labels) < 2:
            return next(iter(self._labels.values()), None)
        return self._labels[super().predict_one(x)]

    @property
    def _multiclass(self) -> bool:
        return self.task == "multiclass"

    def predict_proba_one(self, x: dict[Any, Any], **_: Any) -> dict[Any, float]:
        """The probability of each class known so far. Changes nothing."""
        if not self._model.learner.gives_probabilities:
            # This is how River's own classifiers say that they have none.
            raise NotImplementedError(f"the {self.loss} loss gives no probabilities")
        probabilities = class_probabilities(self._model, *self._model.table_of([x], self.time))[0]
        if self._labels is None:
            return dict(zip(self._model.classes.labels, probabilities.tolist(), strict=True))
        if len(self._labels) < 2:
            return dict.fromkeys(self._labels.values(), 1.0)
        return {label: probabilities.item(side) for side, label in self._labels.items()}


class Regressor(_Estimator, base.Regressor):
    """The worker's regressor. The parameters are those of a configuration file. Raises ConfigError."""

    def __init__(
        self,
        *,
        learner: LearnerName = "auto",
        scale: str = "standard",
        categorical: Sequence[str] | None = None,
        text: Sequence[str] | None = None,
        entities: Sequence[str] | None = None,
        time: str | None = None,
        max_table_mib: int = DEFAULT_TABLE_MIB,
        seed: int = 0,
        loss: LossName | None = None,
        gamma: float | None = None,
        lam: float | None = None,
        budget: int | None = None,
        merge: int | None = None,
        frequencies: int | None = None,
        horizon: int | None = None,
        average: bool | None = None,
        epsilon: float | None = None,
    ) -> None:
        self.learner, self.scale, self.categorical, self.seed = learner, scale, categorical, seed
        self.loss, self.gamma, self.lam, self.epsilon = loss, gamma, lam, epsilon
        self.budget, self.merge, self.frequencies = budget, merge, frequencies
        self.horizon, self.average = horizon, average
        self.text, self.entities, self.time, self.max_table_mib = text, entities, time, max_table_mib
        self._model = HeldModel(shard_settings(self, "regression", None, seed))
