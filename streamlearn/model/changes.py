"""Which settings may change on a stored model."""

from collections.abc import Collection, Iterator, Sequence

from streamlearn.config.settings import PAPER_KEYS, ModelConfig, ShardSettings
from streamlearn.errors import StateError, quoted
from streamlearn.learners.paper.settings import LOSSES, rule_for
from streamlearn.records import Label
from streamlearn.values.labels import are_alike, canonical

# `model.classes` may leave out a class with so many labels.
MOST_LABELS_TO_DROP = 100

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


def check_changes(
    stored: ShardSettings, new: ShardSettings, fields: Collection[str], classes: Sequence[tuple[Label, int]]
) -> None:
    """Raise StateError unless a model can go on under the new settings. It has these fields, and classes with counts.

    Free to change are `model.frozen`, `threshold` and `flag_rate`, all of `late_labels`, `predictions` and `quality`,
    and all of `features` but `scale`. These fields must stay in `categorical`, and `model.classes` must keep what was
    learned.
    """
    changes = [*_model_changes(stored.model, new.model)]
    if not _fits(stored.model, new.model, classes):
        known = stored.model.classes or [label for label, _ in classes]
        changes.append(("model.classes", [*known], new.model.classes and [*new.model.classes]))
    if stored.features.scale != new.features.scale:
        changes.append(("features.scale", stored.features.scale, new.features.scale))
    if (set(stored.features.categorical) - set(new.features.categorical)).intersection(fields):
        changes.append(("features.categorical", [*stored.features.categorical], [*new.features.categorical]))
    if changes:
        raise SettingsChanged(changes)


def _model_changes(stored: ModelConfig, new: ModelConfig) -> Iterator[Change]:
    for key in ("task", "learner", "seed"):
        if getattr(stored, key) != getattr(new, key):
            yield f"model.{key}", getattr(stored, key), getattr(new, key)
    if (stored.task, stored.learner) == (new.task, new.learner):
        before, after = _effective(stored), _effective(new)
        yield from ((f"model.{key}", before[key], after[key]) for key in before if before[key] != after[key])


def _fits(stored: ModelConfig, new: ModelConfig, classes: Sequence[tuple[Label, int]]) -> bool:
    """Whether each class is still listed, in some spelling, or has had so few labels that it may be a misspelling."""
    if new.classes is None:
        return stored.classes is None or new.task == "binary"
    had = set(map(canonical, stored.classes or [label for label, _ in classes]))
    counts = [
        count
        for label, count in classes
        if canonical(label) in had and not any(are_alike(label, listed) for listed in new.classes)
    ]
    is_another_stream = len(counts) == len(had) > 1 and any(counts)
    return not is_another_stream and max(counts, default=0) <= MOST_LABELS_TO_DROP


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
