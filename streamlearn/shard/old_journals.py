"""The labels of a journal of format 1 or 2, which is replayed as it was applied."""

from streamlearn.features.classes import Classes, pair_of_format_2
from streamlearn.model.model import Model
from streamlearn.records import Batch, Label
from streamlearn.values.labels import are_alike, flaw_of, quantity


def labels_as_applied(batch: Batch, model: Model) -> list[Label | None]:
    """A binary model that lacked a class took any label for it, and so gets the one that this batch brought."""
    labels, classes, settings = batch.labels, model.classes, model.settings
    if batch.old_format == 1:
        # All spellings of a number were one class.
        first = {quantity(label): label for label in reversed(classes.labels)}
        labels = [own if own is None or flaw_of(own) else first.setdefault(quantity(own), own) for own in labels]
    if settings.model.task == "binary" and not (classes.full or settings.model.frozen):
        found, default = list(classes.labels), settings.late_labels.default
        for label in dict.fromkeys([default, *labels]):
            if label is not None and not flaw_of(label) and not any(are_alike(label, own) for own in found[:2]):
                found.append(label)
        model.adopt_classes(Classes(settings.model, classes.labels, pair_of_format_2(found[:2], default)))
    return labels
