"""Python arguments to the checked settings that the worker's code takes."""

from collections.abc import Iterable
from typing import Any

import msgspec

from streamlearn.codecs.python_values import plain
from streamlearn.config.settings import DEFAULT_TABLE_MIB, PAPER_KEYS, FeaturesConfig, ModelConfig, ShardSettings
from streamlearn.errors import ConfigError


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
