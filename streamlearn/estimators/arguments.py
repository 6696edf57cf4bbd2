"""Python arguments to the checked settings and plain values that the worker's code takes."""

import datetime
import decimal
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from streamlearn.config.settings import PAPER_KEYS, FeaturesConfig, ModelConfig, ShardSettings
from streamlearn.errors import ConfigError, InputError
from streamlearn.features.values import MAX_DEPTH

_PLAIN = frozenset({float, int, str, bool, type(None)})


def plain(value: Any, depth: int = 0) -> Any:
    """Return a value as JSON would have carried it. A date or a time becomes epoch seconds. Raises InputError."""
    if type(value) in _PLAIN:
        return value
    if depth > MAX_DEPTH:
        raise InputError(f"the features are nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mapping):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, np.datetime64):
        return float((value - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if isinstance(value, np.generic | np.ndarray):
        return plain(value.tolist(), depth + 1)
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, datetime.date):
        return _epoch_s(value)
    return float(value) if isinstance(value, decimal.Decimal) else value


def model_config(**arguments: Any) -> ModelConfig:
    """Check arguments by the rules for a configuration file's `model`. Raises ConfigError."""
    config: ModelConfig = _checked(arguments, ModelConfig)
    return config


def shard_settings(estimator: Any, task: str, classes: Iterable[Any] | None, seed: int) -> ShardSettings:
    """Gather the parameters that the scikit-learn and River estimators have in common. Raises ConfigError."""
    if isinstance(estimator.categorical, str):
        raise ConfigError("categorical must be a list of features, not one string")
    categorical = [str(name) for name in (() if estimator.categorical is None else estimator.categorical)]
    paper = {key: getattr(estimator, key, None) for key in PAPER_KEYS}
    classes = None if classes is None else list(classes)
    return ShardSettings(
        model=model_config(task=task, classes=classes, learner=estimator.learner, seed=seed, **paper),
        features=_checked({"scale": estimator.scale, "categorical": categorical}, FeaturesConfig),
    )


def _checked(arguments: dict[str, Any], kind: type[Any]) -> Any:
    try:
        return msgspec.convert(plain(arguments), kind)
    except msgspec.ValidationError as error:
        problem, _, name = str(error).partition(" - at `$.")
        raise ConfigError(f"{name.rstrip('`')}: {problem}") from None


def _epoch_s(day: datetime.date) -> float:
    moment = day if isinstance(day, datetime.datetime) else datetime.datetime(day.year, day.month, day.day)
    # UTC unless it says otherwise, so that no result depends on the machine's zone.
    return (moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)).timestamp()
