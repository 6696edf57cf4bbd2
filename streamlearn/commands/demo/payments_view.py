"""The screen for the made-up payments: recall by day, the model beside chance, and one flagged payment."""

import json
from collections.abc import Iterable
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from streamlearn.commands.demo.payments import DAYS, DRIFT_DAY, FLAG_RATE, FRAUD, WINDOW_DAYS, Day
from streamlearn.commands.demo.view import View
from streamlearn.commands.output.plain_text import facts, table
from streamlearn.config.settings import Config
from streamlearn.observe.health import Health
from streamlearn.observe.metrics import Metrics
from streamlearn.quality.report import ClassTotals

ABOUT = [
    ("Data", f"{DAYS} days of made-up card payments, each with two ids, an amount and some text"),
    ("Labels", f"Only fraud gets one, 1 to 3 days late. After {WINDOW_DAYS} days without, a payment counts as ok."),
]

_BARS, _CHART_LINES = " ▁▂▃▄▅▆▇█", 5
# Each with its first and last day.
_PERIODS = {
    "Before the drift": (DRIFT_DAY - 7, DRIFT_DAY - 1),
    "Just after it": (DRIFT_DAY, DRIFT_DAY + 2),
    "Two weeks later": (DRIFT_DAY + 13, DAYS - WINDOW_DAYS),
}


class Counts(NamedTuple):
    """Payments whose windows have closed, and of those the frauds, the flagged, and the flagged frauds."""

    payments: int = 0
    frauds: int = 0
    flagged: int = 0
    caught: int = 0

    def since(self, earlier: "Counts") -> "Counts":
        return Counts(*(now - then for now, then in zip(self, earlier, strict=True)))


class PaymentsView(View):
    """The sender calls `end_day` whenever the worker has committed a whole day, and `show_flagged` after the last."""

    def __init__(self, config: Config, metrics: Metrics, health: Health) -> None:
        super().__init__(config, metrics, health)
        self._days = 0
        # At place d, the counts over the payments of the first d days.
        self._counts = [Counts()]
        self._flagged: list[tuple[str, str]] = []

    def end_day(self) -> None:
        self._days += 1
        if self._days > WINDOW_DAYS and (report := self.report):
            fraud = report.classes.get(FRAUD, ClassTotals())
            counts = report.totals.judged_labels, fraud.judged_labels, fraud.labelled_predictions, fraud.hits
            self._counts.append(Counts._make(map(int, counts)))

    def show_flagged(self, day: Day, predictions: Iterable[bytes | None]) -> None:
        """Add the day's payment that has the highest score among these predictions, if any was flagged."""
        records = map(json.loads, day.values)
        predicted = map(json.loads, filter(None, predictions))
        payments = {record["id"]: record["features"] for record in records if "features" in record}
        if flagged := [served for served in predicted if served["id"] in payments and served.get("reasons")]:
            served = max(flagged, key=itemgetter("score"))
            reasons = ", ".join(f"{reason['feature']} {reason['effect']:+.1f}" for reason in served["reasons"])
            self._flagged = [
                ("A payment", ", ".join(f"{name} {value}" for name, value in payments[served["id"]].items())),
                ("Its score", f"{served['probability']:.0%} fraud. Reasons, in log odds: {reasons}"),
            ]

    def _lately(self) -> str:
        return f", on day {self._days} of {DAYS}"

    def screen(self, predictions: str) -> str:
        waiting = self.report.waiting_events if self.report else 0
        labels = f"{self.totals.received_labels:,}. {waiting:,} payments still wait for one."
        rows = [*self._flagged, ("Chargebacks", labels), ("Predictions", predictions)]
        return "\n\n".join((self._chart(), self._table(), facts(rows)))

    def _chart(self) -> str:
        days = [now.since(then) for then, now in pairwise(self._counts)]
        steps = len(_BARS) - 1
        heights = [round(steps * _CHART_LINES * day.caught / max(day.frauds, 1)) for day in days]
        lines = [f"Recall: the share of each day's fraud that is caught by flagging {FLAG_RATE:.0%} of payments"]
        for line in reversed(range(_CHART_LINES)):
            bars = "".join(2 * _BARS[min(max(height - steps * line, 0), steps)] for height in heights)
            lines.append(f"{(line + 1) / _CHART_LINES:4.0%} |{bars}".rstrip())
        axis = f"{'day 1':<{2 * (DRIFT_DAY - 1)}}^ day {DRIFT_DAY}: fraud moves to other terminals and goods"
        return "\n".join([*lines, f"      {axis}"])

    def _table(self) -> str:
        rows = [("", "Days", "Frauds", "Precision", "Recall", "Baseline (random flags): precision", "recall")]
        for name, (first, last) in _PERIODS.items():
            period = self._counts[last].since(self._counts[first - 1]) if last < len(self._counts) else Counts()
            model = _share(period.caught, period.flagged), _share(period.caught, period.frauds)
            baseline = _share(period.frauds, period.payments), _share(period.flagged, period.payments)
            rows.append((name, f"{first}-{last}", f"{period.frauds:,}" if period.payments else "-", *model, *baseline))
        return table(rows)


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "-"
