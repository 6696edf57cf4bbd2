"""Python arguments to the checked settings and plain values that the worker's code takes."""

import datetime
import decimal
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np

from streamlearn.config.settings import DEFAULT_TABLE_MIB, PAPER_KEYS, FeaturesConfig, ModelConfig, ShardSettings
from streamlearn.errors import ConfigError, InputError
from streamlearn.features.values import MAX_DEPTH, Moment

_PLAIN = frozenset({float, int, str, bool, type(None)})


def plain(value: Any, depth: int = 0) -> Any:
    """Return a value as JSON would have carried it. A date or a time becomes a `Moment`. Raises InputError."""
    if type(value) in _PLAIN:
        return value
    if depth > MAX_DEPTH:
        raise InputError(f"the features are nested more than {MAX_DEPTH} deep")
    if isinstance(value, Mapping):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, np.datetime64):
        epoch_s = float((value - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
        return None if np.isnat(value) else Moment(epoch_s, str(value.astype("datetime64[s]")))
    if isinstance(value, np.generic | np.ndarray):
        return plain(value.tolist(), depth + 1)
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item, depth + 1) for item in value), key=repr)
    if isinstance(value, datetime.date):
        # pandas' NaT is a date that doesn't equal itself.
        return Moment(_epoch_s(value), value.isoformat()) if value == value else None
    if isinstance(value, datetime.time):
        return value.isoformat()
    if type(value).__name__ == "NAType":
        # pandas' NA, which can't be compared.
        return None
    return float(value) if isinstance(value, decimal.Decimal) else value


class LaterParameters:
    """The defaults of parameters that an estimator pickled by an earlier release doesn't have."""

    text: Any = None
    entities: Any = None
    time: Any = None
    max_table_mib: int = DEFAULT_TABLE_MIB


def model_config(**arguments: Any) -> ModelConfig:
    """Check arguments by the rules for a configuration file's `model`. Raises ConfigError."""
    config: ModelConfig = _checked(arguments, ModelConfig)
    return config


def shard_settings(estimator: Any, task: str, classes: Iterable[Any] | None, seed: int) -> ShardSettings:
    """Gather the parameters that the scikit-learn and River estimators have in common. Raises ConfigError."""
    features = {"scale": estimator.scale, "max_table_mib": estimator.max_table_mib}
    for key in ("categorical", "text", "entities"):
        if isinstance(names := getattr(estimator, key), str):
            raise ConfigError(f"{key} must be a list of features, not one string")
        features[key] = [str(name) for name in (() if names is None else names)]
    paper = {key: getattr(estimator, key, None) for key in PAPER_KEYS}
    classes = None if classes is None else list(classes)
    return ShardSettings(
        model=model_config(task=task, classes=classes, learner=estimator.learner, seed=seed, **paper),
        features=_checked(features, FeaturesConfig),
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
