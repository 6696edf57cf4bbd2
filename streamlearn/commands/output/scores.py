"""A shard's running totals as the scores that `evaluate` and `inspect` report."""

from math import sqrt
from typing import TYPE_CHECKING, Any

from streamlearn.commands.output.plain_text import counted, figure, name_of, percent, table
from streamlearn.commands.output.titles import TITLES, Rows, shown
from streamlearn.config.settings import TaskName
from streamlearn.quality.report import ClassTotals, Recent, Totals, ratio

if TYPE_CHECKING:
    from streamlearn.shard.shard import Shard

# With fewer positives than this, a mistake rate says little.
_RARE_SHARE = 0.1
_CLASSES_SHOWN = 30
# The thresholds that are offered flag about these multiples of the share of positives.
_RATE_MULTIPLES = (0.25, 0.5, 1, 2, 4)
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
        "void_share": ratio(totals.void_weight, totals.void_weight + totals.label_weight),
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
            "coverage": ratio(totals.interval_hits, totals.intervals),
            "mean_width": ratio(totals.interval_width, totals.intervals),
        }
        scores["recent"] = {"rmse": recent.rmse, "mae": recent.mae}
        quantiles = {
            level: {"coverage": ratio(of.hits, of.labels), "pinball_loss": ratio(of.pinball_loss, of.labels)}
            for level, of in report.quantiles.items()
        }
        return scores | {"interval": interval if interval["level"] else None, "quantiles": quantiles}
    scores |= {
        "log_loss": ratio(totals.log_loss, judged) if probabilities else None,
        "recent": {"mistake_rate": recent.mistake_rate, "log_loss": recent.log_loss},
        "classes": {
            name: {
                "labels": counts.labels,
                "recall": ratio(counts.hits, counts.judged_weight),
                "precision": ratio(counts.hits, counts.labelled_predictions),
            }
            for name, counts in sorted(report.classes.items(), key=lambda item: (-item[1].labels, item[0]))
        },
    }
    if task != "binary":
        return scores
    positive = scores["classes"].get(report.positive_class, {})
    of_positive = report.classes.get(report.positive_class or "", ClassTotals())
    rate = ratio(of_positive.label_weight, totals.label_weight) if positive else None
    auc, average_precision = shard.scores.ranking.areas(shard.model.positive)
    scores["recent"] |= {key: getattr(recent, key) for key in (*_RANKING, "value_recall")}
    scores["baselines"]["majority"]["log_loss"] = ratio(totals.baseline_log_loss, judged)
    if auc is not None:
        scores["baselines"]["majority"] |= {"roc_auc": 0.5, "average_precision": rate}
    return scores | {
        "roc_auc": auc,
        "average_precision": average_precision,
        "precision": positive.get("precision"),
        "recall": positive.get("recall"),
        "value_recall": ratio(of_positive.hit_value, of_positive.value),
        "positive_rate": rate,
        "threshold": report.threshold,
        "loss_threshold": report.loss_threshold,
        "cuts": [] if auc is None or rate is None else _thresholds(shard, rate),
    }


def errors_of(totals: Totals, task: TaskName, prefix: str = "") -> Scores:
    """The model's errors, or those of the baseline whose totals have this prefix."""

    def mean(name: str) -> float | None:
        return ratio(getattr(totals, prefix + name), totals.judged_weight)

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
    errors, *ranking = map(table, baseline_tables(scores))
    if "rmse" in scores:
        quantiles = [table(quantile_rows(scores["quantiles"]))] if scores["quantiles"] else []
        return [errors, *quantiles, *([_interval_line(scores["interval"])] if scores["interval"] else [])]
    more = len(scores["classes"]) - _CLASSES_SHOWN
    rest = f"\nand {more} rarer ones, which --json lists" * (more > 0)
    tables = [errors, *([table(class_rows(scores["classes"])) + rest] if scores["classes"] else [])]
    ranking += [_threshold_table(scores)] if ranking else []
    return ranking + tables if is_rare(scores) else tables + ranking


def baseline_tables(scores: Scores) -> list[Rows]:
    """The errors beside those of the baselines, and then the ranking scores if there are any."""
    errors = [key for key in ("rmse", "mae", "mistake_rate") if key in scores]
    tables = [_beside_baselines(scores, errors + ["log_loss"] * (scores.get("log_loss") is not None))]
    if scores.get("roc_auc") is not None:
        tables.append(_beside_baselines(scores, [*_RANKING, *["value_recall"] * (scores["value_recall"] is not None)]))
    return tables


def _beside_baselines(scores: Scores, keys: list[str]) -> Rows:
    usual, last_label = scores["baselines"].values()
    constant = "Always the mean so far" if "rmse" in scores else "Always the majority class"
    rows = {
        "streamlearn": scores,
        "  on the latest labels": scores["recent"],
        "A constant score" if "roc_auc" in keys else constant: usual,
        "Always the last label": last_label,
    }
    lines = [[name, *(_shown(row, key) for key in keys)] for name, row in rows.items() if keys[0] in row]
    return [["", *map(TITLES.__getitem__, keys)], *lines]


def _shown(scores: Scores, key: str) -> str:
    return shown(key, scores[key]) if key in scores else ""


def _interval_line(interval: Scores) -> str:
    return (
        f"The {interval['level'] * 100:g}% intervals held {percent(interval['coverage'])} of the labels, "
        f"and were {figure(interval['mean_width'])} wide on average."
    )


def quantile_rows(quantiles: dict[str, Scores]) -> Rows:
    rows = [[level, percent(of["coverage"]), figure(of["pinball_loss"])] for level, of in quantiles.items()]
    return [["Quantile", "Labels at or below", "Pinball loss"], *rows]


def threshold_rows(scores: Scores) -> Rows:
    """Without the columns that these cuts don't have."""
    titles = {"threshold": "model.threshold", "flag_rate": "model.flag_rate"} | TITLES
    keys = [key for key, value in scores["cuts"][0].items() if value is not None]
    rows = [[f"{cut[key]:.3g}" if key == "flag_rate" else _shown(cut, key) for key in keys] for cut in scores["cuts"]]
    return [[titles[key] for key in keys], *rows]


def _threshold_table(scores: Scores) -> str:
    by_value, by_either = (scores["cuts"][0][key] is not None for key in ("value_recall", "threshold"))
    how = ", ranked by probability times value" if by_value else ", by either key" * by_either
    threshold = scores["loss_threshold" if by_value else "threshold"]
    now = "" if threshold is None else f" The threshold is now {threshold:.4g}."
    return f"Cuts to choose from{how}.{now}\n" + table(threshold_rows(scores), text_columns=0)


def class_rows(classes: dict[str, Scores]) -> Rows:
    rows = [
        [name_of(name), f"{scores['labels']:,}", percent(scores["recall"]), percent(scores["precision"])]
        for name, scores in list(classes.items())[:_CLASSES_SHOWN]
    ]
    return [["Class", "Labels", "Recall", "Precision"], *rows]
