"""What a shard says about itself, for the metrics, `evaluate` and `inspect`.

A figure with a description is also a metric of that name.
"""

from typing import Annotated

from msgspec import Struct

from streamlearn.records import TableUsage

Score = float | None


class Totals(Struct, kw_only=True):
    """Sums over a shard's whole life. None of them ever falls. In each float, a label counts by its weight."""

    predictions: Annotated[int, "Predictions committed."] = 0
    received_labels: Annotated[int, "Usable labels as they are read, before any waiting."] = 0
    labels: Annotated[int, "Labels that met their events, and defaults."] = 0
    untrained_labels: Annotated[int, "Labels that no score counts: nothing was learned by their event."] = 0
    learned: Annotated[int, "Labels learned."] = 0
    judged_weight: Annotated[float, "Weight of the labels that the scores count. Without weights, their number."] = 0.0
    label_weight: Annotated[float, "Weight of all labels that met their events, and of defaults."] = 0.0
    void_labels: Annotated[int, "Events that a void label kept from being learned or judged."] = 0
    void_weight: Annotated[float, "Their weight. Over this and the labels' weight, the void share."] = 0.0
    mistakes: Annotated[float, "Labels that differed from the predicted class."] = 0
    baseline_mistakes: Annotated[float, "Labels that differed from the majority class so far."] = 0
    # The other baseline is the last label. In regression the first is the mean so far.
    last_label_mistakes: float = 0
    log_loss: float = 0.0
    # Binary: of always giving the positive class its share of the labels so far.
    baseline_log_loss: float = 0.0
    squared_error: float = 0.0
    absolute_error: float = 0.0
    baseline_squared_error: float = 0.0
    baseline_absolute_error: float = 0.0
    last_label_squared_error: float = 0.0
    last_label_absolute_error: float = 0.0
    intervals: Annotated[float, "Labels whose prediction had an interval."] = 0
    interval_hits: Annotated[float, "Labels within their interval. Over the intervals, the coverage."] = 0
    interval_width: Annotated[float, "Sum of the widths of those intervals, in the labels' units."] = 0.0
    missing_values: Annotated[int, "Known features that an event lacked."] = 0
    clipped_values: Annotated[int, "Values so far out that they were clipped."] = 0
    type_changes: Annotated[int, "Words in a numeric field, and numbers in a field of words."] = 0
    ignored_values: Annotated[int, "Values that were left out for lack of a column."] = 0
    merges: Annotated[int, "Times that a full budget was merged into the provision vector."] = 0
    drift_alarms: Annotated[int, "Times that the error rose beyond chance."] = 0
    expired_events: Annotated[int, "Events whose label did not come within the window or ttl."] = 0
    overflowed_events: Annotated[int, "Events that stopped waiting because too many were."] = 0
    repeated_events: Annotated[int, "Events whose id was already waiting or completed."] = 0
    expired_labels: Annotated[int, "Labels whose event did not come within the time to live."] = 0
    overflowed_labels: Annotated[int, "Labels dropped, alone or with their event, for lack of room."] = 0
    duplicate_labels: Annotated[int, "Labels that repeated the one that their id had."] = 0
    corrected_labels: Annotated[int, "Labels that replaced another within the window."] = 0
    too_late_labels: Annotated[int, "Labels that came too late to count, and were dead-lettered."] = 0
    default_labels: Annotated[int, "Events whose window closed with the default label."] = 0

    @property
    def judged_labels(self) -> int:
        return self.labels - self.untrained_labels


class ClassTotals(Struct):
    """How often one class was the label, was the label and predicted, was predicted, and was so with a label."""

    labels: Annotated[int, "Labels of a class."] = 0
    hits: Annotated[float, "Labels of a class that were predicted."] = 0
    predictions: Annotated[int, "Predictions of a class."] = 0
    labelled_predictions: Annotated[float, "Those that got a label. Hits over these are its precision."] = 0
    untrained_labels: Annotated[int, "Those left out of its recall, as in untrained_labels."] = 0
    label_weight: float = 0.0
    judged_weight: Annotated[float, "Weight of its labels that the scores count. Hits over this are its recall."] = 0.0
    value: Annotated[float, "Value of those labels' events, in a binary task."] = 0.0
    hit_value: Annotated[float, "The part of that value which was predicted."] = 0.0

    @property
    def judged_labels(self) -> int:
        return self.labels - self.untrained_labels


class QuantileTotals(Struct):
    """How one level's served quantiles have done."""

    labels: Annotated[float, "Labels whose prediction had a quantile of this level."] = 0.0
    hits: Annotated[float, "Those at or below it. Over the labels, its coverage."] = 0.0
    pinball_loss: Annotated[float, "Sum of its pinball losses, in the labels' units."] = 0.0


class TopicTotals(Struct):
    """Of one labels topic."""

    labels: Annotated[int, "Usable labels read from one labels topic."] = 0
    # How far its watermark is behind the events', in record time.
    behind_s: float = 0.0


class Recent(Struct, kw_only=True):
    """Scores over the latest labels. None before the first, and where the task has no such score.

    Those of ranking and of decisions are over as many labels as it takes to hold hundreds of the rarer class.
    """

    mistake_rate: Annotated[Score, "Share of the latest labels that were mispredicted."] = None
    baseline_mistake_rate: Annotated[Score, "The same for always predicting the majority class."] = None
    log_loss: Annotated[Score, "Mean log loss over the latest labels, in nats."] = None
    baseline_log_loss: Annotated[Score, "The same for always predicting the share of positives so far."] = None
    roc_auc: Annotated[Score, "Area under the ROC curve of the recent scores."] = None
    average_precision: Annotated[Score, "Average precision of the recent scores."] = None
    precision: Annotated[Score, "Share of the recent positive predictions that were right."] = None
    recall: Annotated[Score, "Share of the recent positive labels that were predicted."] = None
    value_recall: Annotated[Score, "Share of their value that was predicted."] = None
    rmse: Annotated[Score, "Root mean squared error over the latest labels, in their units."] = None
    baseline_rmse: Annotated[Score, "The same for always predicting the mean."] = None
    mae: Annotated[Score, "Mean absolute error over the latest labels, in their units."] = None
    baseline_mae: Annotated[Score, "The same for always predicting the mean."] = None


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
    # In its place where a flag rate ranks by value: the probability times value from which events are flagged.
    loss_threshold: float | None = None
    # By level, and by name.
    quantiles: dict[str, QuantileTotals] = {}
    labels_topics: dict[str, TopicTotals] = {}
    # By name. Only `auto` has any.
    tables: dict[str, TableUsage] = {}


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
