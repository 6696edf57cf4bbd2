"""What a shard's monitor has found, as metrics and in the log."""

import logging
import time
from collections.abc import Iterator

from streamlearn.observe.metrics import MAX_LABEL_LENGTH, PartitionMetrics, Values
from streamlearn.quality.comparison import TO_BASELINE, TO_INCUMBENT
from streamlearn.quality.confidence import OURS, THEIRS, WEIGHT
from streamlearn.quality.evidence import MAIN_MEASURES, Evidence, Figures, Part
from streamlearn.quality.sample import Ranked
from streamlearn.quality.shifts import Shift, named
from streamlearn.quality.verdict import LEADERS, shift_sentence
from streamlearn.shard.shard import Shard

log = logging.getLogger(__name__)

# The pause between two reviews, and the same as a multiple of the time that one takes.
_LEAST_PAUSE_S, _PAUSE_FACTOR = 5.0, 300
_LEADS = {leader: lead for lead, leader in LEADERS.items()}


def review(number: int, shard: Shard, series: PartitionMetrics, now_s: float) -> None:
    """Refresh the monitor's series now and then, and log each shift and each new leader once."""
    if now_s < series.review_s:
        return
    started_s, evidence = time.thread_time(), shard.monitor.evidence()
    figures, shifts = evidence.figures(), shard.monitor.shifts(shard.model)
    values = dict(_of_evidence(evidence, figures)) | _of_fields(shard, series.monitored)
    for shift in named(shifts, lambda shift: not shift.is_over):
        where = "=".join(shift.segment or ())
        values["field_shift", shift.field[:MAX_LABEL_LENGTH], where] = shift.size * shift.reliance
    series.monitored = values
    _log_shifts(number, shifts, series)
    if comparison := figures["comparison"]:
        _log_verdict(number, comparison, series)
    series.review_s = now_s + max(_LEAST_PAUSE_S, _PAUSE_FACTOR * (time.thread_time() - started_s))


def _log_shifts(number: int, shifts: list[Shift], series: PartitionMetrics) -> None:
    over = {shift.key for shift in shifts if shift.is_over}
    # What was over when the shard came here has been logged before.
    told = over if series.told is None else series.told & {shift.key for shift in shifts}
    past = over.intersection(told)
    news = [shift for shift in named(shifts, lambda shift: shift.key not in past) if shift.key not in told]
    for shift in news:
        log.warning("partition %d: %s", number, shift_sentence(shift))
    series.told = over.union(told, (shift.key for shift in news))


def _log_verdict(number: int, comparison: Figures, series: PartitionMetrics) -> None:
    standing = "no verdict" if comparison["fault"] else comparison["leader"]
    if standing != series.standing:
        level = logging.WARNING if comparison["fault"] else logging.INFO
        log.log(level, "partition %d: %s", number, comparison["verdict"])
    series.standing = standing


def _of_evidence(evidence: Evidence, figures: Figures) -> Iterator[tuple[tuple[str, ...], float]]:
    yield from _compared(evidence, evidence.whole, figures["comparison"], "")
    for field, by_value in figures["segments"].items():
        for value, scores in by_value.items():
            part = evidence.segments[field, value]
            sums = part.sums.losses[TO_BASELINE, evidence.judged_by]
            yield ("segment_labels", field, value), scores["labels"]
            yield ("segment_weight", field, value), sums[WEIGHT]
            yield ("segment_loss", field, value), sums[OURS]
            yield from _compared(evidence, part, scores["comparison"], "segment_", field, value)


def _compared(
    evidence: Evidence, part: Part, comparison: Figures | None, prefix: str, *labels: str
) -> Iterator[tuple[tuple[str, ...], float]]:
    if not comparison:
        return
    sums = part.sums.losses[TO_INCUMBENT, MAIN_MEASURES[evidence.settings.model.task][0]]
    values: Values = {(name,): comparison[name] for name in ("labels", "low", "high")}
    values["lead",] = _LEADS[comparison["leader"]]
    if evidence.has_losses:
        values |= {("weight",): sums[WEIGHT], ("loss", "streamlearn"): sums[OURS], ("loss", "incumbent"): sums[THEIRS]}
    for score in filter(comparison.__contains__, Ranked._fields):
        values["ranking", "streamlearn", score] = comparison[score]["ours"]
        values["ranking", "incumbent", score] = comparison[score]["theirs"]
    for (name, *others), value in values.items():
        if value is not None:
            yield (f"{prefix}comparison_{name}", *labels, *others), value


def _of_fields(shard: Shard, before: Values) -> Values:
    events, values = shard.monitor.watch.events_by_field() if shard.monitor.watch else {}, Values()
    for name, weight in shard.model.heavy_fields().items():
        values["field_weight", name[:MAX_LABEL_LENGTH]] = weight
        if name in events:
            # A counter must not fall when a transaction is aborted.
            key = "field_events", name[:MAX_LABEL_LENGTH]
            values[key] = max(events[name], before.get(key, 0))
    return values
