"""What a shard says about itself, for the metrics, `evaluate` and `inspect`."""

from msgspec import Struct

from streamlearn.records import TableUsage


class Totals(Struct, kw_only=True):
    """Sums over a shard's whole life. None of them ever falls."""

    predictions: int = 0
    received_labels: int = 0
    # Labels that met their events. A frozen model judges them and doesn't learn.
    labels: int = 0
    # Those of them whose event was scored before anything was learned. No score or baseline counts them.
    untrained_labels: int = 0
    learned: int = 0
    mistakes: int = 0
    # The trivial baselines: the majority class or the mean so far, and the last label.
    baseline_mistakes: int = 0
    last_label_mistakes: int = 0
    log_loss: float = 0.0
    # Binary: of always giving the positive class its share of the labels so far.
    baseline_log_loss: float = 0.0
    squared_error: float = 0.0
    absolute_error: float = 0.0
    baseline_squared_error: float = 0.0
    baseline_absolute_error: float = 0.0
    last_label_squared_error: float = 0.0
    last_label_absolute_error: float = 0.0
    # Labels whose prediction had an interval, those that it held, and the sum of those intervals' widths.
    intervals: int = 0
    interval_hits: int = 0
    interval_width: float = 0.0
    missing_values: int = 0
    clipped_values: int = 0
    # Words in a field that has held mostly numbers, and the reverse.
    type_changes: int = 0
    # Values whose field has no column, or without `auto` whose category has none: too new, too rare, or past a limit.
    ignored_values: int = 0
    merges: int = 0
    drift_alarms: int = 0
    expired_events: int = 0
    overflowed_events: int = 0
    repeated_events: int = 0
    expired_labels: int = 0
    overflowed_labels: int = 0
    duplicate_labels: int = 0
    corrected_labels: int = 0
    too_late_labels: int = 0
    default_labels: int = 0

    @property
    def judged_labels(self) -> int:
        return self.labels - self.untrained_labels


class ClassTotals(Struct):
    """How often one class was the label, was the label and predicted, was predicted, and was so with a label."""

    labels: int = 0
    hits: int = 0
    predictions: int = 0
    labelled_predictions: int = 0
    # As in the Totals. Neither the hits nor the labelled predictions count these.
    untrained_labels: int = 0

    @property
    def judged_labels(self) -> int:
        return self.labels - self.untrained_labels


class Recent(Struct, kw_only=True):
    """Scores over the latest labels. None before the first, and where the task has no such score."""

    mistake_rate: float | None = None
    baseline_mistake_rate: float | None = None
    log_loss: float | None = None
    baseline_log_loss: float | None = None
    # These four are over as many labels as it takes to hold hundreds of the rarer class.
    roc_auc: float | None = None
    average_precision: float | None = None
    precision: float | None = None
    recall: float | None = None
    rmse: float | None = None
    baseline_rmse: float | None = None
    mae: float | None = None
    baseline_mae: float | None = None


class Report(Struct, kw_only=True):
    """A copy of a shard's figures at one moment."""

    generation: int
    totals: Totals
    # The record time of the last usable label that was read.
    last_label_ms: int | None
    classes: dict[str, ClassTotals]
    recent: Recent
    # Whether a drift alarm was raised within the latest labels.
    drifting: bool
    features: int
    support: int
    budget: int
    waiting_events: int
    waiting_labels: int
    # The label window, and how long ago in record time the oldest one should have closed. None without a window.
    window_s: float | None = None
    overdue_s: float | None = None
    # Binary: the positive class's name once both are known, and the probability from which it is predicted now.
    positive_class: str | None = None
    threshold: float | None = None
    # By name. Only `auto` has any.
    tables: dict[str, TableUsage] = {}
