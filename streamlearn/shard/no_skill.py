"""Whether a model has learned nothing, which `evaluate` and the worker both say.

A model with a rare class or a noisy target can be useful and still make as many mistakes as the baseline. So it must be
no better by any measure, over all labels and over the recent ones.
"""

from math import log, sqrt

from streamlearn.quality.report import Report
from streamlearn.shard.shard import Shard

# With fewer labels than these, in all and outside the commonest class, a model may just not have learned yet.
LEAST_LABELS, LEAST_OTHERS = 1000, 100
# A score counts as better from so many standard errors.
_STANDARD_ERRORS = 2.5
# Recent scores are of few labels, so they must be better by this share.
_RECENT_GAIN = 0.03


def no_skill_warning(shard: Shard, report: Report, least_labels: int = LEAST_LABELS) -> str | None:
    """It gives the evidence. The caller adds the causes that it can see."""
    totals, task = report.totals, shard.settings.model.task
    # A late label judges the model as it was when the event came, which was about so many labels ago.
    lag = max(totals.untrained_labels, 0 if shard.settings.late_labels.default is None else report.waiting_events)
    if totals.judged_labels < max(least_labels, lag):
        return None
    if task == "regression":
        evidence = _of_regression(report)
    else:
        evidence = _of_classes(report, shard.scores.ranking.areas(shard.model.positive)[0])
    return evidence and f"After {totals.labels:,} labels the model is no better than the baseline: {evidence}."


def _of_classes(report: Report, auc: float | None) -> str | None:
    totals, recent = report.totals, report.recent
    counts = [of_class.judged_labels for of_class in report.classes.values() if of_class.judged_labels]
    if sum(counts) - max(counts, default=0) < LEAST_OTHERS:
        return None
    weights = [of_class.judged_weight for of_class in report.classes.values() if of_class.judged_weight]
    entropy = -sum(weight * log(weight / sum(weights)) for weight in weights)
    mean_weight = totals.judged_weight / totals.judged_labels
    if (
        totals.baseline_mistakes - totals.mistakes > _STANDARD_ERRORS * sqrt(totals.baseline_mistakes * mean_weight)
        or _is_better(recent.mistake_rate, recent.baseline_mistake_rate, 3 * _RECENT_GAIN)
        or (recent.log_loss is not None and totals.log_loss < entropy)
    ):
        return None
    if auc is None:
        rates = totals.mistakes / totals.judged_weight, totals.baseline_mistakes / totals.judged_weight
        return "it makes {:.1%} mistakes, and the majority class {:.1%}".format(*rates)
    # Of the Mann-Whitney statistic, if the scores say nothing.
    noise = _STANDARD_ERRORS * sqrt(sum(1 / count for count in counts) / 12)
    if auc > 0.5 + max(noise, 0.01) or (recent.roc_auc or 0) > 0.5 + max(noise, 2 * _RECENT_GAIN):
        return None
    return f"its ROC AUC is {auc:.2f}, and guessing gives 0.50"


def _of_regression(report: Report) -> str | None:
    totals, recent = report.totals, report.recent
    if (
        not totals.baseline_squared_error
        or totals.squared_error < totals.baseline_squared_error
        or _is_better(totals.absolute_error, totals.baseline_absolute_error, 2 * _RECENT_GAIN)
        or _is_better(recent.rmse, recent.baseline_rmse, _RECENT_GAIN)
    ):
        return None
    errors = (
        sqrt(totals.squared_error / totals.judged_weight),
        sqrt(totals.baseline_squared_error / totals.judged_weight),
    )
    return "its RMSE is {:.4g}, and that of the mean {:.4g}".format(*errors)


def _is_better(error: float | None, baseline: float | None, gain: float) -> bool:
    return error is not None and baseline is not None and error < (1 - gain) * baseline
