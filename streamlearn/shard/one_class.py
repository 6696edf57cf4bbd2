"""The warning for a stream that reports only what happened, and has no default label for the rest."""

from streamlearn.config.settings import ShardSettings
from streamlearn.errors import quoted


def one_class_warning(settings: ShardSettings, labels: dict[str, int], least: int) -> str | None:
    """`labels` are counted by class name. It takes at least `least` of them, all of one class."""
    seen = [name for name, count in labels.items() if count]
    is_expected = settings.model.task == "regression" or settings.late_labels.default is not None
    if is_expected or len(seen) != 1 or labels[seen[0]] < least:
        return None
    return (
        f"All {labels[seen[0]]:,} labels are of one class, {quoted(seen[0])}, and a model that sees only one class "
        "predicts it for every event. If no label means the other class, set late_labels.window and "
        "late_labels.default in the configuration."
    )
