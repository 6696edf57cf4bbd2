"""What `evaluate` says about labels that were of no class."""

from collections.abc import Iterator

from streamlearn.config.settings import ModelConfig
from streamlearn.errors import quoted
from streamlearn.quality.report import Report
from streamlearn.values.labels import quantity


def class_warnings(settings: ModelConfig, report: Report, unknown_labels: int) -> Iterator[str]:
    if unknown_labels:
        more = " If they are classes too, pass --task multiclass or --task regression." * (settings.task == "binary")
        yield f"Some labels are not among the model's classes, which model.classes can list.{more}"
    if settings.task == "multiclass" and not settings.classes:
        first: dict[str, str] = {}
        for name in sorted(report.classes, key=lambda name: -report.classes[name].labels):
            usual = first.setdefault(name.strip().casefold(), name)
            if isinstance(quantity(name), str) and 10 * report.classes[name].labels < report.classes[usual].labels:
                yield (
                    f"The rare class {quoted(name)} differs from {quoted(usual)} only in letter case. "
                    "Listing the classes under model.classes makes them one."
                )
