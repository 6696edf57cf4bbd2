"""What the log says when a shard's labels can't be what its user meant."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator

from streamlearn.quality.report import Report
from streamlearn.shard.class_warnings import is_default, one_class_warning, threshold_warning
from streamlearn.shard.no_skill import no_skill_warning
from streamlearn.throttle import Throttle
from streamlearn.values.labels import canonical
from streamlearn.worker.durable import DurableShard

log = logging.getLogger(__name__)

_REPEAT_AFTER_S = 3600.0
# Where positives are rare, a stream with all its labels starts with a long run of negatives.
_LEAST_LABELS, _LEAST_NEGATIVES = 20, 2000
_OVERDUE_SHARE = 0.25
# A stream goes on, and a hard one can take some thousands of labels to show any gain.
_LEAST_TO_JUDGE = 10_000


class LabelWarnings:
    """Logs each warning at most once an hour for a shard."""

    def __init__(self) -> None:
        self._throttles: dict[tuple[int, str], Throttle] = defaultdict(lambda: Throttle(_REPEAT_AFTER_S))

    def review(self, shard: DurableShard, report: Report) -> None:
        for kind, text in _warnings(shard, report):
            if self._throttles[shard.number, kind].is_due(time.monotonic()):
                log.warning("partition %d: %s", shard.number, text)


def _warnings(shard: DurableShard, report: Report) -> Iterator[tuple[str, str]]:
    settings = shard.state.settings
    labels = {name: counts.labels for name, counts in report.classes.items()}
    if text := threshold_warning(settings, report.positive_class, labels):
        yield "threshold", text
    came = {name: max(n - report.totals.default_labels * is_default(settings, name), 0) for name, n in labels.items()}
    first = next(iter(came), "")
    is_negative = came.get(first) and (settings.model.classes or canonical(first) in (0, -1))
    if text := one_class_warning(settings, came, _LEAST_NEGATIVES if is_negative else _LEAST_LABELS):
        yield "one class", text
    if text := no_skill_warning(shard.state, report, _LEAST_TO_JUDGE):
        yield (
            "no skill",
            f"{text} Features may be held as JSON inside a string, ids may be read as quantities, or labels may have "
            "the wrong ids. `streamlearn check` shows how each field is read",
        )
    if report.overdue_s and report.window_s and report.overdue_s > _OVERDUE_SHARE * report.window_s:
        slowest = max(report.labels_topics, key=lambda name: report.labels_topics[name].behind_s, default=None)
        of_topic = f"of {slowest} " if len(report.labels_topics) > 1 else ""
        yield (
            "overdue",
            f"windows are held open, the oldest for {report.overdue_s:,.0f} s of record time, because the labels "
            f"{of_topic}are missing, behind or unreadable. Predictions go on, and learning will when labels do",
        )
