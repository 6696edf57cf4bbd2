"""Applying a journal of format 1 or 2 as it was applied then, which was under other rules for labels."""

from dataclasses import dataclass, replace

from streamlearn.features.classes import Classes
from streamlearn.records import Batch, Label
from streamlearn.shard.shard import Shard
from streamlearn.state.format_3 import pair_of
from streamlearn.values.labels import are_alike, flaw_of, quantity, read_targets


@dataclass(frozen=True, slots=True)
class OldBatch(Batch):
    version: int = 2


def apply_old(shard: Shard, batch: OldBatch) -> None:
    """An event with a bad label was a dead letter and nothing else."""
    model, settings, labels = shard.model, shard.settings, batch.labels
    if settings.model.task == "regression":
        _, rejections = read_targets(labels)
    else:
        labels = _in_first_spellings(labels, model.classes) if batch.version == 1 else labels
        _take_first_classes(shard, labels)
        adds = not (settings.model.frozen or settings.late_labels.enabled)
        _, rejections = Classes(settings.model, model.classes.labels, model.classes.pair).read(labels, add=adds)
    kinds = batch.kinds.copy()
    kinds[[rejection.row for rejection in rejections]] = 0
    shard.apply(replace(batch, kinds=kinds, labels=labels), explains=False)


def _in_first_spellings(labels: list[Label | None], classes: Classes) -> list[Label | None]:
    """In format 1 all spellings of a number were one class."""
    first = {quantity(label): label for label in reversed(classes.labels)}
    return [label if label is None or flaw_of(label) else first.setdefault(quantity(label), label) for label in labels]


def _take_first_classes(shard: Shard, labels: list[Label | None]) -> None:
    """A binary model that lacked a class took any label for it."""
    task, config, default = shard.model.task, shard.settings.model, shard.settings.late_labels.default
    if config.task != "binary" or config.frozen or task.classes.full:
        return
    found, before = list(task.classes.labels), (task.classes, task.is_reversed)
    for label in dict.fromkeys([default, *labels]):
        if label is not None and not flaw_of(label) and not any(are_alike(label, known) for known in found[:2]):
            found.append(label)
    task.adopt_classes(Classes(config, task.classes.labels, pair_of(found[:2], default)))
    shard.follow_classes(*before)
