"""A shard's running totals as the scores that `evaluate` and `inspect` report."""

from math import sqrt
from typing import TYPE_CHECKING, Any

from streamlearn.commands.output.plain_text import counted, figure, name_of, percent, table
from streamlearn.config.settings import TaskName
from streamlearn.quality.report import ClassTotals, Recent, Totals

if TYPE_CHECKING:
    from streamlearn.shard.shard import Shard

# With fewer positives than this, a mistake rate says little.
_RARE_SHARE = 0.1
_CLASSES_SHOWN = 30
# The thresholds that are offered flag about these multiples of the share of positives.
_RATE_MULTIPLES = (0.25, 0.5, 1, 2, 4)
_TITLES = {
    "rmse": "RMSE",
    "mae": "MAE",
    "mistake_rate": "Mistake rate",
    "log_loss": "Log loss",
    "roc_auc": "ROC AUC",
    "average_precision": "Avg. precision",
    "precision": "Precision",
    "recall": "Recall",
    "value_recall": "Value caught",
}
_RANKING = ("roc_auc", "average_precision", "precision", "recall")

Scores = dict[str, Any]


def scores_of(shard: "Shard") -> Scores:
    """Return what the shard has seen, and its scores, which leave out untrained predictions and are None at first."""
    report, probabilities = shard.report(), shard.model.learner.gives_probabilities
    totals, recent = report.totals, report.recent
    task, judged = shard.settings.model.task, totals.judged_weight
    scores: Scores = {
        "task": task,
        "learner": shard.settings.model.learner,
        "positive_class": report.positive_class,
        "records": totals.predictions,
        "labels": totals.labels,
        "untrained_labels": totals.untrained_labels,
        "void_labels": totals.void_labels,
        "void_share": _ratio(totals.void_weight, totals.void_weight + totals.label_weight),
        "learned": totals.learned,
        "waiting_events": report.waiting_events,
        **errors_of(totals, task),
        "baselines": {
            "mean" if task == "regression" else "majority": errors_of(totals, task, "baseline_"),
            "last_label": errors_of(totals, task, "last_label_"),
        },
    }
    if task == "regression":
        interval = {
            "level": shard.settings.predictions.interval,
            "coverage": _ratio(totals.interval_hits, totals.intervals),
            "mean_width": _ratio(totals.interval_width, totals.intervals),
        }
        scores["recent"] = {"rmse": recent.rmse, "mae": recent.mae}
        quantiles = {
            level: {"coverage": _ratio(of.hits, of.labels), "pinball_loss": _ratio(of.pinball_loss, of.labels)}
            for level, of in report.quantiles.items()
        }
        return scores | {"interval": interval if interval["level"] else None, "quantiles": quantiles}
    scores |= {
        "log_loss": _ratio(totals.log_loss, judged) if probabilities else None,
        "recent": {"mistake_rate": recent.mistake_rate, "log_loss": recent.log_loss},
        "classes": {
            name: {
                "labels": counts.labels,
                "recall": _ratio(counts.hits, counts.judged_weight),
                "precision": _ratio(counts.hits, counts.labelled_predictions),
            }
            for name, counts in sorted(report.classes.items(), key=lambda item: (-item[1].labels, item[0]))
        },
    }
    if task != "binary":
        return scores
    positive = scores["classes"].get(report.positive_class, {})
    of_positive = report.classes.get(report.positive_class or "", ClassTotals())
    rate = _ratio(of_positive.label_weight, totals.label_weight) if positive else None
    auc, average_precision = shard.scores.ranking.areas(shard.model.positive)
    scores["recent"] |= {key: getattr(recent, key) for key in (*_RANKING, "value_recall")}
    scores["baselines"]["majority"]["log_loss"] = _ratio(totals.baseline_log_loss, judged)
    if auc is not None:
        scores["baselines"]["majority"] |= {"roc_auc": 0.5, "average_precision": rate}
    return scores | {
        "roc_auc": auc,
        "average_precision": average_precision,
        "precision": positive.get("precision"),
        "recall": positive.get("recall"),
        "value_recall": _ratio(of_positive.hit_value, of_positive.value),
        "positive_rate": rate,
        "threshold": report.threshold,
        "loss_threshold": report.loss_threshold,
        "cuts": [] if auc is None or rate is None else _thresholds(shard, rate),
    }


def errors_of(totals: Totals, task: TaskName, prefix: str = "") -> Scores:
    """The model's errors, or those of the baseline whose totals have this prefix."""

    def mean(name: str) -> float | None:
        return _ratio(getattr(totals, prefix + name), totals.judged_weight)

    if task != "regression":
        return {"mistake_rate": mean("mistakes")}
    squared = mean("squared_error")
    return {"rmse": squared and sqrt(squared), "mae": mean("absolute_error")}


def recent_error(recent: Recent) -> str:
    """The end of a line of progress. Empty before the first label."""
    if recent.rmse is not None:
        return f", RMSE {figure(recent.rmse)} lately"
    return "" if recent.mistake_rate is None else f", {percent(recent.mistake_rate)} mistakes lately"


def is_rare(scores: Scores) -> bool:
    """Whether the task is binary, and its positives are rare."""
    return scores.get("roc_auc") is not None and scores["positive_rate"] < _RARE_SHARE


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _thresholds(shard: "Shard", positive_rate: float) -> list[Scores]:
    probabilities = shard.model.learner.gives_probabilities
    curve = shard.scores.ranking.curve(shard.model.positive, by_loss=bool(shard.settings.value) and probabilities)
    multiples = _RATE_MULTIPLES if positive_rate < _RARE_SHARE else (0.25, 0.5, 0.75, 1, 1.5)
    wanted = [float(f"{multiple * positive_rate:.1g}") for multiple in multiples]
    places = sorted({int(abs(curve.flag_rates - rate).argmin()) for rate in wanted if rate < 1})
    return [
        {
            "threshold": curve.thresholds.item(at) if probabilities and curve.value_recalls is None else None,
            "flag_rate": curve.flag_rates.item(at),
            "precision": curve.precisions.item(at),
            "recall": curve.recalls.item(at),
            "value_recall": None if curve.value_recalls is None else curve.value_recalls.item(at),
        }
        for at in places
    ]


def score_tables(scores: Scores) -> list[str]:
    """Return the errors beside those of the baselines, and the classes, most common first.

    Where positives are rare, how well they are found comes first, with the thresholds to choose from.
    """
    untrained = scores["untrained_labels"]
    left_out = f"The scores leave out {untrained:,} labels of events that came before anything had been learned."
    voids, share = counted(scores["void_labels"], "event"), percent(scores["void_share"])
    void = f"The scores leave out {voids} with a void label, which is {share} of the labelled events."
    return _tables(scores) + [left_out] * (untrained > 1) + [void] * bool(scores["void_labels"])


def _tables(scores: Scores) -> list[str]:
    if "rmse" in scores:
        others = ((_quantile_table, scores["quantiles"]), (_interval_line, scores["interval"]))
        return [_beside_baselines(scores, ["rmse", "mae"]), *(shown(figures) for shown, figures in others if figures)]
    errors = ["mistake_rate", "log_loss"] if scores["log_loss"] is not None else ["mistake_rate"]
    tables = [_beside_baselines(scores, errors), *([_class_table(scores["classes"])] if scores["classes"] else [])]
    if scores.get("roc_auc") is None:
        return tables
    keys = [*_RANKING, *["value_recall"] * (scores["value_recall"] is not None)]
    ranking = [_beside_baselines(scores, keys), _threshold_table(scores)]
    return ranking + tables if is_rare(scores) else tables + ranking


def _beside_baselines(scores: Scores, keys: list[str]) -> str:
    usual, last_label = scores["baselines"].values()
    constant = "Always the mean so far" if "rmse" in scores else "Always the majority class"
    rows = {
        "streamlearn": scores,
        "  on the latest labels": scores["recent"],
        "A constant score" if "roc_auc" in keys else constant: usual,
        "Always the last label": last_label,
    }
    lines = [[name, *(_shown(row, key) for key in keys)] for name, row in rows.items() if keys[0] in row]
    return table([["", *map(_TITLES.__getitem__, keys)], *lines])


def _shown(scores: Scores, key: str) -> str:
    if key not in scores:
        return ""
    return (
        percent(scores[key]) if key in ("mistake_rate", "precision", "recall", "value_recall") else figure(scores[key])
    )


def _interval_line(interval: Scores) -> str:
    return (
        f"The {interval['level'] * 100:g}% intervals held {percent(interval['coverage'])} of the labels, "
        f"and were {figure(interval['mean_width'])} wide on average."
    )


def _quantile_table(quantiles: dict[str, Scores]) -> str:
    rows = [[level, percent(of["coverage"]), figure(of["pinball_loss"])] for level, of in quantiles.items()]
    return table([["Quantile", "Labels at or below", "Pinball loss"], *rows])


def _threshold_table(scores: Scores) -> str:
    """Without the columns that these cuts don't have."""
    titles = {"threshold": "model.threshold", "flag_rate": "model.flag_rate"} | _TITLES
    keys = [key for key, value in scores["cuts"][0].items() if value is not None]
    rows = [[f"{cut[key]:.3g}" if key == "flag_rate" else _shown(cut, key) for key in keys] for cut in scores["cuts"]]
    how = ", ranked by probability times value" if "value_recall" in keys else ", by either key" * ("threshold" in keys)
    threshold = scores["loss_threshold" if "value_recall" in keys else "threshold"]
    now = "" if threshold is None else f" The threshold is now {threshold:.4g}."
    return f"Cuts to choose from{how}.{now}\n" + table([[titles[key] for key in keys], *rows], text_columns=0)


def _class_table(classes: dict[str, Scores]) -> str:
    rows = [
        [name_of(name), f"{scores['labels']:,}", percent(scores["recall"]), percent(scores["precision"])]
        for name, scores in list(classes.items())[:_CLASSES_SHOWN]
    ]
    more = len(classes) - len(rows)
    rest = f"\nand {more} rarer ones, which --json lists" if more else ""
    return table([["Class", "Labels", "Recall", "Precision"], *rows]) + rest
