"""Whether a model has learned nothing, which `evaluate` and the worker both say.

A model with a rare class or a noisy target can be useful and still make as many mistakes as the baseline. So it must be
no better by any measure.
"""

from math import sqrt

from streamlearn.quality.comparison import RANKING, TO_BASELINE
from streamlearn.quality.confidence import difference_of
from streamlearn.quality.report import Report
from streamlearn.quality.scores import LOG_LOSS, MISTAKES, SQUARED_ERROR
from streamlearn.shard.shard import Shard

# With fewer labels than these, in all and outside the commonest class, a model may just not have learned yet.
LEAST_LABELS, LEAST_OTHERS = 1000, 100
# Recent losses are of few labels, so they must be lower by this share.
_RECENT_GAIN = 0.03


def no_skill_warning(shard: Shard, report: Report, least_labels: int = LEAST_LABELS) -> str | None:
    """It gives the evidence. The caller adds the causes that it can see."""
    totals, found = report.totals, list(map(difference_of, shard.monitor.sums_of().losses[TO_BASELINE]))
    # A late label judges the model as it was when the event came, which was about so many labels ago.
    lag = max(totals.untrained_labels, 0 if shard.settings.late_labels.default is None else report.waiting_events)
    counts = sorted(of_class.judged_labels for of_class in report.classes.values())
    errors = found[SQUARED_ERROR] or found[MISTAKES]
    if not errors or not errors.theirs or errors.labels < max(least_labels, lag):
        return None
    # A model that learns noise has a higher loss than the baseline, so a lower one needs no proof.
    loss = found[SQUARED_ERROR] or found[LOG_LOSS]
    has_skill = bool(loss and loss.ours < loss.theirs) or any(measure and measure.lead > 0 for measure in found)
    # The sums also hold its first days, and any outlier.
    recent = report.recent
    lately = (recent.rmse, recent.baseline_rmse), (recent.log_loss, recent.baseline_log_loss)
    has_skill |= any(theirs and ours is not None and ours < (1 - _RECENT_GAIN) * theirs for ours, theirs in lately)
    if has_skill or (counts and sum(counts[:-1]) < LEAST_OTHERS):
        return None
    if found[SQUARED_ERROR]:
        evidence = f"its RMSE is {sqrt(errors.ours):.4g}, and that of the mean {sqrt(errors.theirs):.4g}"
    elif found[RANKING] and (auc := shard.scores.ranking.areas(shard.model.positive)[0]) is not None:
        evidence = f"its ROC AUC is {auc:.2f}, and guessing gives 0.50"
    else:
        evidence = f"it makes {errors.ours:.1%} mistakes, and the majority class {errors.theirs:.1%}"
    return f"After {totals.labels:,} labels the model is no better than the baseline: {evidence}."
