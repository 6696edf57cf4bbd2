"""A shard's running totals as the scores that `evaluate` and `inspect` report."""

from math import sqrt
from typing import Any

from streamlearn.commands.output.plain_text import figure, name_of, percent, table
from streamlearn.config.settings import TaskName
from streamlearn.shard.report import Report

_CLASSES_SHOWN = 30

Scores = dict[str, Any]


def scores_of(report: Report, task: TaskName, *, probabilities: bool) -> Scores:
    """Return the scores over all labels so far. Each is None before the first label."""
    totals = report.totals

    def mean(total: float) -> float | None:
        return total / totals.labels if totals.labels else None

    def errors(squared: float, absolute: float) -> Scores:
        return {"rmse": sqrt(squared / totals.labels) if totals.labels else None, "mae": mean(absolute)}

    if task == "regression":
        return {
            **errors(totals.squared_error, totals.absolute_error),
            "baselines": {
                "mean": errors(totals.baseline_squared_error, totals.baseline_absolute_error),
                "last_label": errors(totals.last_label_squared_error, totals.last_label_absolute_error),
            },
            "recent": {"rmse": report.recent.rmse, "mae": report.recent.mae},
        }
    return {
        "mistake_rate": mean(totals.mistakes),
        "log_loss": mean(totals.log_loss) if probabilities else None,
        "baselines": {
            "majority": {"mistake_rate": mean(totals.baseline_mistakes)},
            "last_label": {"mistake_rate": mean(totals.last_label_mistakes)},
        },
        "recent": {"mistake_rate": report.recent.mistake_rate, "log_loss": report.recent.log_loss},
        "classes": {
            name: {
                "labels": counts.labels,
                "recall": counts.hits / counts.labels if counts.labels else None,
                "precision": counts.hits / counts.predictions if counts.predictions else None,
            }
            for name, counts in sorted(report.classes.items(), key=lambda item: (-item[1].labels, item[0]))
        },
    }


def score_tables(scores: Scores) -> list[str]:
    """Return the errors beside those of the baselines, and the classes, most common first."""
    regression = "rmse" in scores
    columns = {"rmse": "RMSE", "mae": "MAE"} if regression else {"mistake_rate": "Mistake rate"}
    if scores.get("log_loss") is not None:
        columns["log_loss"] = "Log loss"
    usual, last_label = scores["baselines"].values()
    rows = {
        "streamlearn": scores,
        "  on the latest labels": scores["recent"],
        "Always the mean so far" if regression else "Always the majority class": usual,
        "Always the last label": last_label,
    }
    errors = [[name, *(_shown(row, key) for key in columns)] for name, row in rows.items()]
    tables = [table([["", *columns.values()], *errors])]
    return [*tables, _class_table(scores["classes"])] if scores.get("classes") else tables


def _shown(scores: Scores, key: str) -> str:
    if key not in scores:
        return ""
    return percent(scores[key]) if key == "mistake_rate" else figure(scores[key])


def _class_table(classes: dict[str, Scores]) -> str:
    rows = [
        [name_of(name), f"{scores['labels']:,}", percent(scores["recall"]), percent(scores["precision"])]
        for name, scores in list(classes.items())[:_CLASSES_SHOWN]
    ]
    more = len(classes) - len(rows)
    rest = f"\nand {more} rarer ones, which --json lists" if more else ""
    return table([["Class", "Labels", "Recall", "Precision"], *rows]) + rest
