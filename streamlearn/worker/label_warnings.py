"""What the log says when a shard's labels can't be what its user meant."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator

from streamlearn.quality.report import Report
from streamlearn.shard.class_warnings import held_open_warning, is_default, one_class_warning, threshold_warning
from streamlearn.shard.no_skill import no_skill_warning
from streamlearn.throttle import Throttle
from streamlearn.values.labels import canonical
from streamlearn.worker.durable import DurableShard

log = logging.getLogger(__name__)

_REPEAT_AFTER_S = 3600.0
# Where positives are rare, a stream with all its labels starts with a long run of negatives.
_LEAST_LABELS, _LEAST_NEGATIVES = 20, 2000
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
    if text := held_open_warning(report):
        yield "overdue", f"{text}. Predictions go on, and learning will when labels do"
