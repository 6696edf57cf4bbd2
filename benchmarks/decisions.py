"""How true the outputs are that people act on: ranking scores, default labels and reasons."""

import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

import streamlearn
from benchmarks.measuring import note
from benchmarks.offline import after_first_fifth, column, evaluate, served_for
from benchmarks.streams import encoded, public_streams, read_rows
from tests.support.causes import STREAMS, caused_events

DAY_S = 86_400
LABEL_DELAY_EVENTS = 500
# With more numbers than this, `auto` looks for reasons among the likeliest alone.
SCREENED_FROM = 24
EXPLAINED_ROWS = 500


def ranking(only=()):
    """ROC AUC and average precision against scikit-learn's, and what a flag rate of 1% flags."""
    figures = {}
    for name, stream in public_streams("streams", "company", only=only, task="binary").items():
        note(name)
        rows = read_rows(stream["path"])
        labels = column(rows, "label", str)
        negative, positive = sorted(set(labels.tolist()))
        report, served = evaluate(stream, rows, {"classes": [negative, positive], "flag_rate": 0.01})
        is_trained = column(served, "step") > 0
        is_positive, scores = labels[is_trained] == positive, column(served, "score")[is_trained]
        figures[name] = {
            "roc_auc_gap": report["roc_auc"] - roc_auc_score(is_positive, scores),
            "average_precision_gap": report["average_precision"] - average_precision_score(is_positive, scores),
            "flagged": np.mean(column(after_first_fifth(served), "prediction", str) == positive),
        }
    return figures


def windows():
    """What it costs on fraud-handbook when only positives get a label, and a window gives the rest theirs."""
    stream = public_streams("company")["fraud-handbook"]
    rows = read_rows(stream["path"])
    positives_labelled = [row | {"label": ""} if row["label"] == "0" else row for row in rows]
    events_in_a_week = len(rows) * 7 * DAY_S / np.ptp(column(rows, "time"))
    window = {"window": "7d", "default": 0}
    runs = {
        "all labels, after 7 days": (rows, 7, {}),
        "positives after 6 days, with a window of 7": (positives_labelled, 6, window),
        "the same, with room for a fifth": (
            positives_labelled,
            6,
            window | {"max_waiting": round(events_in_a_week / 5)},
        ),
    }
    figures, labels = {}, column(after_first_fifth(rows), "label")
    for name, (given, days, late_labels) in runs.items():
        note(name)
        report, served = evaluate(stream | {"label_delay": days * DAY_S}, given, late_labels=late_labels)
        probabilities = column(after_first_fifth(served), "probability")
        figures[name] = {
            "learned": report["learned"],
            "log_loss": log_loss(labels, probabilities),
            "mean_probability_over_true_rate": probabilities.mean() / labels.mean(),
        }
    return figures


def with_late_labels(events):
    for number, event in enumerate(events):
        yield {key: value for key, value in event.items() if key != "label"}
        if (earlier := number - LABEL_DELAY_EVENTS) >= 0:
            yield {"id": earlier, "label": events[earlier]["label"], "time": event.get("time")}


def causes(records=40_000):
    """How often the first reason is the true cause, on made-up streams."""
    figures = {}
    for name in STREAMS:
        note(name)
        events, true_causes = caused_events(name, records)
        for is_late in (False, True):
            served = served_for(
                encoded(with_late_labels(events) if is_late else events),
                model={"task": "binary", "classes": [0, 1]},
                features={"entities": ["card"] if "card" in events[0]["features"] else []},
                late_labels={"enabled": is_late},
                records={"predictions": {"reasons": 3}},
            )
            hits = [
                any(reason["feature"] in fields for reason in prediction["reasons"][:1])
                for prediction, fields in zip(served, true_causes, strict=True)
                if fields and prediction["prediction"] == 1
            ]
            figures[f"{name}, with late labels" if is_late else name] = {
                "positives_flagged": len(hits) / sum(event["label"] for event in events),
                "first_reason_is_true": fmean(hits),
            }
    return figures


def screening(only=()):
    """How often the reasons among a few likely numbers are those among all, on the last rows of each wide stream."""
    figures = {}
    for name, stream in public_streams("streams", "company", only=only).items():
        rows = read_rows(stream["path"])
        fields = len(rows[0]) - 1
        if fields - len(stream["categorical"]) <= SCREENED_FROM:
            continue
        note(name)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.checkpoint")
            evaluate(stream | {"categorical": []}, rows[:-EXPLAINED_ROWS], options=["--save", path])
            predictor = streamlearn.load(path)
        explained = [{key: value for key, value in row.items() if key != "label"} for row in rows[-EXPLAINED_ROWS:]]
        pairs = zip(predictor.explain(explained, 3), predictor.explain(explained, fields), strict=True)
        figures[name] = {"fields": fields, "same_first_reason": fmean(few[:1] == every[:1] for few, every in pairs)}
    return figures
