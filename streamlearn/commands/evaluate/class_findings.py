"""What `evaluate` says about labels that were of no class, or that may be slips."""

from collections.abc import Iterator

from streamlearn.errors import quoted
from streamlearn.features.labels import quantity
from streamlearn.shard.class_warnings import slip_warning
from streamlearn.shard.label_review import LEAST_RATIO, MOST_SLIPS
from streamlearn.shard.model import Model
from streamlearn.shard.report import Report


def class_warnings(model: Model, report: Report, unknown_labels: int) -> Iterator[str]:
    settings, classes, slips = model.settings.model, model.classes, model.review.slips
    yield from (slip_warning(*slip) for slip in slips)
    if unknown_labels and settings.classes:
        yield "Some labels are not among model.classes. Spell the classes there as the file does."
    elif unknown_labels > LEAST_RATIO * MOST_SLIPS * len(slips) and settings.task == "binary":
        yield (
            f"There are more than two labels, and rows with another than {' and '.join(map(quoted, classes.labels))} "
            "were rejected. Pass --task multiclass or --task regression, or list the two under model.classes."
        )
    if settings.task == "multiclass" and not settings.classes:
        first: dict[str, str] = {}
        for name in sorted(report.classes, key=lambda name: -report.classes[name].labels):
            usual = first.setdefault(name.strip().casefold(), name)
            if isinstance(quantity(name), str) and 10 * report.classes[name].labels < report.classes[usual].labels:
                yield (
                    f"The rare class {quoted(name)} differs from {quoted(usual)} only in letter case. "
                    "Listing the classes under model.classes makes them one."
                )
