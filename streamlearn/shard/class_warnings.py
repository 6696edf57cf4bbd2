"""The warnings for labels that can't be what the user meant, which `check`, `evaluate` and the worker share."""

from streamlearn.config.settings import ShardSettings
from streamlearn.errors import quoted
from streamlearn.quality.report import Report
from streamlearn.values.labels import canonical

_USUAL_SHARE, _LEAST_LABELS = 0.9, 100
_OVERDUE_SHARE = 0.25


def one_class_warning(settings: ShardSettings, labels: dict[str, int], least: int) -> str | None:
    """`labels` are those that came, by class name. It takes at least `least` of them, all of one class."""
    seen = [name for name, count in labels.items() if count]
    if settings.model.task == "regression" or len(seen) != 1 or labels[seen[0]] < least:
        return None
    if settings.late_labels.default is None:
        advice = (
            "If no label means the other class, set late_labels.window and late_labels.default in the configuration"
        )
    elif is_default(settings, seen[0]):
        advice = "That class is late_labels.default too, which should be the class of the events that get no label"
    else:
        return None
    return (
        f"All {labels[seen[0]]:,} labels are of one class, {quoted(seen[0])}, and a model that sees only one class "
        f"predicts it for every event. {advice}."
    )


def threshold_warning(settings: ShardSettings, positive: str | None, labels: dict[str, int]) -> str | None:
    """For a threshold or a flag rate that is meant for a rare class, where the `positive` one is the usual one."""
    model, total = settings.model, sum(labels.values())
    key, share = ("threshold", model.threshold) if model.flag_rate is None else ("flag_rate", model.flag_rate)
    if positive is None or share is None or share >= 0.5:
        return None
    if not is_default(settings, positive) and (total < _LEAST_LABELS or labels.get(positive, 0) < _USUAL_SHARE * total):
        return None
    return (
        f"model.{key} applies to the positive class, which is {quoted(positive)}, the usual one. List the class to "
        "flag second in model.classes."
    )


def held_open_warning(report: Report) -> str | None:
    """A clause, which of several labels topics names the slowest."""
    if not (report.overdue_s and report.window_s and report.overdue_s > _OVERDUE_SHARE * report.window_s):
        return None
    topics = report.labels_topics
    of_topic = f"of {max(topics, key=lambda name: topics[name].behind_s)} " if len(topics) > 1 else ""
    return (
        f"windows are held open, the oldest for {report.overdue_s:,.0f} s of record time, because the labels "
        f"{of_topic}are missing, behind or unreadable"
    )


def is_default(settings: ShardSettings, name: str) -> bool:
    default = settings.late_labels.default
    return default is not None and canonical(name) == canonical(default)
