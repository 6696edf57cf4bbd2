"""Every metric, in one place. All have the label `model`; docs/metrics.md is kept equal to this by a test."""

from typing import Literal, NamedTuple


class Metric(NamedTuple):
    """A metric without its `streamlearn_` prefix, and for a counter without `_total`."""

    name: str
    kind: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str

    @property
    def full_name(self) -> str:
        return f"streamlearn_{self.name}" + ("_total" if self.kind == "counter" else "")


_PARTITION = ("partition",)
_CLASS = ("partition", "class")
_FIELD = ("partition", "field")
_TABLE = ("partition", "table")
STAGE_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 10.0)
_WITHIN_A_SECOND = (0.01, 0.025, 0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.3, 0.5, 1.0)
LATENCY_BUCKETS = (*_WITHIN_A_SECOND, 2.5, 5.0, 15.0, 60.0, 300.0, 3600.0)

# These follow the fields of quality.report.Totals with the same names.
TOTALS = (
    Metric("predictions", "counter", _PARTITION, "Predictions committed."),
    Metric("labels", "counter", _PARTITION, "Labels that met their events, and defaults."),
    Metric("received_labels", "counter", _PARTITION, "Usable labels as they are read, before any waiting."),
    Metric(
        "untrained_labels", "counter", _PARTITION, "Labels that no score counts: nothing was learned by their event."
    ),
    Metric("learned", "counter", _PARTITION, "Labels learned."),
    Metric("mistakes", "counter", _PARTITION, "Labels that differed from the predicted class."),
    Metric("baseline_mistakes", "counter", _PARTITION, "Labels that differed from the majority class so far."),
    Metric("intervals", "counter", _PARTITION, "Labels whose prediction had an interval."),
    Metric("interval_hits", "counter", _PARTITION, "Labels within their interval. Over the intervals, the coverage."),
    Metric("interval_width", "counter", _PARTITION, "Sum of the widths of those intervals, in the labels' units."),
    Metric("missing_values", "counter", _PARTITION, "Known features that an event lacked."),
    Metric("clipped_values", "counter", _PARTITION, "Values so far out that they were clipped."),
    Metric("type_changes", "counter", _PARTITION, "Words in a numeric field, and numbers in a field of words."),
    Metric("ignored_values", "counter", _PARTITION, "Values that were left out for lack of a column."),
    Metric("merges", "counter", _PARTITION, "Times that a full budget was merged into the provision vector."),
    Metric("drift_alarms", "counter", _PARTITION, "Times that the error rose beyond chance."),
    Metric("expired_events", "counter", _PARTITION, "Events whose label did not come within the window or ttl."),
    Metric("overflowed_events", "counter", _PARTITION, "Events that stopped waiting because too many were."),
    Metric("repeated_events", "counter", _PARTITION, "Events whose id was already waiting or completed."),
    Metric("expired_labels", "counter", _PARTITION, "Labels whose event did not come within the time to live."),
    Metric("overflowed_labels", "counter", _PARTITION, "Labels dropped, alone or with their event, for lack of room."),
    Metric("duplicate_labels", "counter", _PARTITION, "Labels that repeated the one that their id had."),
    Metric("corrected_labels", "counter", _PARTITION, "Labels that replaced another within the window."),
    Metric("too_late_labels", "counter", _PARTITION, "Labels that came too late to count, and were dead-lettered."),
    Metric("default_labels", "counter", _PARTITION, "Events whose window closed with the default label."),
)

# These follow the fields of quality.report.Recent, and exist only where the task has such a score.
RECENT = (
    Metric("mistake_rate", "gauge", _PARTITION, "Share of the latest labels that were mispredicted."),
    Metric("baseline_mistake_rate", "gauge", _PARTITION, "The same for always predicting the majority class."),
    Metric("log_loss", "gauge", _PARTITION, "Mean log loss over the latest labels, in nats."),
    Metric("baseline_log_loss", "gauge", _PARTITION, "The same for always predicting the share of positives so far."),
    Metric("roc_auc", "gauge", _PARTITION, "Area under the ROC curve of the recent scores."),
    Metric("average_precision", "gauge", _PARTITION, "Average precision of the recent scores."),
    Metric("precision", "gauge", _PARTITION, "Share of the recent positive predictions that were right."),
    Metric("recall", "gauge", _PARTITION, "Share of the recent positive labels that were predicted."),
    Metric("rmse", "gauge", _PARTITION, "Root mean squared error over the latest labels, in their units."),
    Metric("baseline_rmse", "gauge", _PARTITION, "The same for always predicting the mean."),
    Metric("mae", "gauge", _PARTITION, "Mean absolute error over the latest labels, in their units."),
    Metric("baseline_mae", "gauge", _PARTITION, "The same for always predicting the mean."),
)

# These follow the fields of quality.report.ClassTotals, after `class_`.
CLASSES = (
    Metric("class_labels", "counter", _CLASS, "Labels of a class."),
    Metric("class_hits", "counter", _CLASS, "Labels of a class that were predicted."),
    Metric("class_untrained_labels", "counter", _CLASS, "Those left out of its recall, as in untrained_labels."),
    Metric("class_predictions", "counter", _CLASS, "Predictions of a class."),
    Metric(
        "class_labelled_predictions", "counter", _CLASS, "Those that got a label. Hits over these are its precision."
    ),
)

PARTITIONS = (
    Metric("dead_letters", "counter", ("partition", "reason"), "Records sent to the dead-letter topic."),
    Metric("tombstones", "counter", _PARTITION, "Records without a value, which are skipped."),
    Metric("generation", "gauge", _PARTITION, "How often the shard's model has been replaced."),
    Metric("field_weight", "gauge", _FIELD, "A field's share in recent scores, for the fields that count most."),
    Metric("field_events", "counter", _FIELD, "Events that had a value in such a field."),
    Metric("drift", "gauge", _PARTITION, "1 while a drift alarm is recent, else 0."),
    Metric("features", "gauge", _PARTITION, "Columns of the model: numeric fields and common categories."),
    Metric("budget_used_ratio", "gauge", _PARTITION, "Support vectors held, as a share of the budget."),
    Metric("table_keys", "gauge", _TABLE, "Keys in a table of the `auto` learner."),
    Metric("table_used_ratio", "gauge", _TABLE, "The same as a share of the table's bound. At 1 it forgets."),
    Metric("forgotten_keys", "counter", _TABLE, "Keys that a full table forgot, to make room for new ones."),
    Metric("waiting_events", "gauge", _PARTITION, "Events that wait for their label."),
    Metric("waiting_labels", "gauge", _PARTITION, "Labels that wait for their event."),
    Metric("window_seconds", "gauge", _PARTITION, "The length of the label window, if there is one."),
    Metric(
        "window_overdue_seconds", "gauge", _PARTITION, "Record time for which the oldest window has been held open."
    ),
    Metric("threshold", "gauge", _PARTITION, "Probability from which a binary prediction is positive."),
    Metric("lag_records", "gauge", ("partition", "topic"), "Offsets past the last commit, in all its partitions."),
    Metric("lag_seconds", "gauge", _PARTITION, "Age of the last committed event while more are unread, else 0."),
    Metric("restore_seconds", "gauge", _PARTITION, "How long this worker took to restore the shard."),
    Metric("snapshot_bytes", "gauge", _PARTITION, "Size of the newest snapshot."),
    Metric(
        "checkpoint_age_seconds",
        "gauge",
        _PARTITION,
        "Age of the oldest commit that no checkpoint file holds yet; 0 when there is none.",
    ),
)

WORKER = (
    Metric("info", "gauge", ("version", "task", "learner"), "Always 1."),
    Metric("partitions", "gauge", (), "Shards that this worker is serving."),
    Metric("commits", "counter", (), "Transactions committed."),
    Metric("aborts", "counter", (), "Transactions given up, after which their shards were restored."),
    Metric("rebalances", "counter", (), "Times that the group assigned partitions to this worker."),
    Metric("restores", "counter", (), "Shards loaded from the state topic."),
    Metric("checkpoint_errors", "counter", (), "Checkpoints that could not be written to `checkpoint.dir`."),
    Metric("registry_errors", "counter", (), "Requests to the Schema Registry that failed, and are tried again."),
    Metric("latency_seconds", "histogram", (), "From an event's Kafka timestamp to the commit of its prediction."),
    Metric(
        "stage_seconds",
        "histogram",
        ("stage",),
        "Time for one batch in `decode` and in `model`, and for one transaction in `commit`.",
    ),
)

SERVE = (
    Metric("serve_model_age_seconds", "gauge", (), "Time since this process last knew its models to be current."),
    Metric("serve_step", "gauge", _PARTITION, "Labels that its copy of the shard's model has learned."),
    Metric("serve_generation", "gauge", _PARTITION, "The generation of that copy."),
    Metric("serve_requests", "counter", ("route", "code"), "Requests to `predict` and `explain`, by HTTP status."),
    Metric("serve_predictions", "counter", (), "Events scored."),
    Metric("serve_connections", "gauge", (), "Open connections."),
    Metric(
        "serve_request_seconds", "histogram", (), "From a request's headers to its answer, for those that were scored."
    ),
)

OF_WORKERS = (*TOTALS, *RECENT, *CLASSES, *PARTITIONS, *WORKER)
ALL = (*OF_WORKERS, *SERVE)
