"""Python arguments to the checked settings that the worker's code takes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from streamlearn.config import settings
from streamlearn.errors import ConfigError
from streamlearn.values.python_values import plain

T = TypeVar("T")


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters:
    """What the scikit-learn and River estimators all take. An earlier release's pickle gets the defaults it lacks."""

    learner: settings.LearnerName = "auto"
    scale: str = "standard"
    categorical: Sequence[int | str] | None = None
    text: Sequence[int | str] | None = None
    entities: Sequence[int | str] | None = None
    time: int | str | None = None
    max_table_mib: int = settings.DEFAULT_TABLE_MIB
    loss: settings.LossName | None = None
    gamma: float | None = None
    lam: float | None = None
    budget: int | None = None
    merge: int | None = None
    frequencies: int | None = None
    horizon: int | None = None
    average: bool | None = None
    tau: float | None = None
    epsilon: float | None = None

    def _settings(self, task: str, classes: Iterable[Any] | None, seed: int) -> settings.ShardSettings:
        """Raises ConfigError."""
        features: dict[str, Any] = {"scale": self.scale, "max_table_mib": self.max_table_mib}
        for key in ("categorical", "text", "entities"):
            if isinstance(names := getattr(self, key), str):
                raise ConfigError(f"{key} must be a list of features, not one string")
            features[key] = [str(name) for name in (() if names is None else names)]
        paper = {key: getattr(self, key) for key in settings.PAPER_KEYS}
        classes = None if classes is None else list(classes)
        model = checked(settings.ModelConfig, task=task, classes=classes, learner=self.learner, seed=seed, **paper)
        return settings.ShardSettings(model=model, features=checked(settings.FeaturesConfig, **features))


def checked(kind: type[T], **arguments: Any) -> T:
    """Check arguments by the rules for that section of a configuration file. Raises ConfigError."""
    try:
        return msgspec.convert(plain(arguments), kind)
    except msgspec.ValidationError as error:
        problem, _, name = str(error).partition(" - at `$.")
        raise ConfigError(f"{name.rstrip('`')}: {problem}") from None
