"""What `evaluate` says about labels that were of no class."""

from collections.abc import Iterator

from streamlearn.config.settings import ModelConfig
from streamlearn.errors import quoted
from streamlearn.features.labels import quantity
from streamlearn.shard.report import Report


def class_warnings(settings: ModelConfig, report: Report, unknown_labels: int) -> Iterator[str]:
    if unknown_labels and settings.task == "binary":
        yield (
            f"Labels other than {' and '.join(map(quoted, report.classes))} were rejected. If they are classes too, "
            "pass --task multiclass or --task regression. Otherwise model.classes says which two count."
        )
    elif unknown_labels and settings.classes:
        yield "Some labels are not among model.classes. Spell the classes there as the file does."
    if settings.task == "multiclass" and not settings.classes:
        first: dict[str, str] = {}
        for name in sorted(report.classes, key=lambda name: -report.classes[name].labels):
            usual = first.setdefault(name.strip().casefold(), name)
            if isinstance(quantity(name), str) and 10 * report.classes[name].labels < report.classes[usual].labels:
                yield (
                    f"The rare class {quoted(name)} differs from {quoted(usual)} only in letter case. "
                    "Listing the classes under model.classes makes them one."
                )
