"""Which settings may change on a stored model."""

from collections.abc import Collection, Iterator

from streamlearn.config.settings import PAPER_KEYS, ModelConfig, ShardSettings
from streamlearn.errors import StateError, quoted
from streamlearn.features.labels import canonical
from streamlearn.learn.paper.settings import LOSSES, rule_for

Change = tuple[str, object, object]


class SettingsChanged(StateError):
    """Settings under which a model can't go on, each with the model's value and the configured one."""

    def __init__(self, changes: list[Change]) -> None:
        self.changes = [(key, _shown(old), _shown(now)) for key, old, now in changes]
        listed = "; ".join(f"{key} was {old} and is now {now}" for key, old, now in self.changes)
        super().__init__(
            f"the configuration no longer fits the stored model: {listed}. "
            "Put the stored values back, or start a new model under another name"
        )


def check_changes(stored: ShardSettings, new: ShardSettings, fields: Collection[str]) -> None:
    """Raise StateError unless a model that has these fields can go on under the new settings.

    Free to change are `model.frozen`, `threshold` and `flag_rate`, all of `late_labels` and `predictions`, and all of
    `features` but `scale` and, for these fields, `categorical`.
    """
    changes = [*_model_changes(stored.model, new.model)]
    if stored.features.scale != new.features.scale:
        changes.append(("features.scale", stored.features.scale, new.features.scale))
    if (set(stored.features.categorical) ^ set(new.features.categorical)).intersection(fields):
        changes.append(("features.categorical", [*stored.features.categorical], [*new.features.categorical]))
    if changes:
        raise SettingsChanged(changes)


def _model_changes(stored: ModelConfig, new: ModelConfig) -> Iterator[Change]:
    for key in ("task", "learner", "seed"):
        if getattr(stored, key) != getattr(new, key):
            yield f"model.{key}", getattr(stored, key), getattr(new, key)
    if _classes(stored) != _classes(new):
        yield "model.classes", stored.classes and [*stored.classes], new.classes and [*new.classes]
    if (stored.task, stored.learner) == (new.task, new.learner):
        before, after = _effective(stored), _effective(new)
        yield from ((f"model.{key}", before[key], after[key]) for key in before if before[key] != after[key])


def _classes(config: ModelConfig) -> object:
    return [canonical(label) for label in config.classes or ()]


def _effective(config: ModelConfig) -> dict[str, object]:
    """The learner's settings, with its defaults written out."""
    given = {key: getattr(config, key) for key in PAPER_KEYS}
    if config.learner == "auto":
        return given
    rule = rule_for(config)._asdict()
    return {key: rule[key] for key in given} | {
        "loss": config.loss or LOSSES[config.task][0],
        "horizon": config.horizon,
    }


def _shown(value: object) -> str:
    return "unset" if value is None else quoted(value, 200)
