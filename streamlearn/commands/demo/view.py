"""What the demo shows while it runs, and when it ends."""

import math
import sys
import time
from collections import Counter

from rich.console import Console
from rich.live import Live
from rich.text import Text

from streamlearn.commands.output.plain_text import facts, figure, percent
from streamlearn.config.settings import Config
from streamlearn.observe.health import Health
from streamlearn.observe.metrics import Metrics
from streamlearn.shard.report import Report

_BARS = "▁▂▃▄▅▆▇█"
_HISTORY = 50


class View:
    """A live panel on a terminal, and a line every two seconds elsewhere. The caller enters `live`, if there is one."""

    def __init__(self, config: Config, metrics: Metrics, health: Health) -> None:
        self._metrics, self._health = metrics, health
        self._regression = config.model.task == "regression"
        self._names = ("RMSE", "the mean") if self._regression else ("Mistake rate", "the majority class")
        self._shown = figure if self._regression else percent
        console = Console(stderr=True)
        self.live = Live(console=console, auto_refresh=False, transient=True) if console.is_terminal else None
        self._every_s = 0.2 if self.live else 2.0
        self._ready_s: float | None = None
        self._last_s, self._last_count = -math.inf, -1
        self._history: list[float] = []

    def refresh(self) -> None:
        now_s = time.monotonic()
        if self._ready_s is None and self._health.ready:
            self._ready_s = self._last_s = now_s
        if now_s - self._last_s < self._every_s:
            return
        count = self.total("predictions")
        rows = self._rows(count, now_s)
        if self.live:
            self.live.update(Text(self._panel(rows)), refresh=True)
        elif count != self._last_count:
            print(self._line(rows), file=sys.stderr)
        self._last_s, self._last_count = now_s, count

    def summary(self) -> str:
        labels, rows = self.total("judged_labels"), [("Predictions", self._throughput())]
        if dead_letters := self.dead_letters():
            rows.append(("Dead letters", dead_letters))
        if waiting := sum(report.waiting_events for report in self._reports() if report.window_s):
            rows.append(("Not learned", f"{waiting:,}, whose windows are still open in record time"))
        if labels:
            field = "squared_error" if self._regression else "mistakes"
            means = [self.total(name) / labels for name in (field, f"baseline_{field}")]
            error, baseline = map(math.sqrt, means) if self._regression else means
            rows += [
                ("Baseline", f"{self._shown(baseline)} for {self._names[1]}"),
                (self._names[0], self._shown(error)),
            ]
        return facts(rows)

    def dead_letters(self) -> str:
        """How many there were for each reason. Empty if there were none."""
        counts: Counter[str] = Counter()
        for series in list(self._metrics.partitions.values()):
            counts.update({key[1]: int(n) for key, n in series.values.items() if key[0] == "dead_letters" and n})
        return ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())

    def total(self, name: str) -> int:
        return sum(getattr(report.totals, name) for report in self._reports())

    def _throughput(self) -> str:
        count, took_s = self.total("predictions"), time.monotonic() - (self._ready_s or 0)
        return f"{count:,} in {took_s:.1f} s, {count / took_s:,.0f} a second" if count else "0"

    def _panel(self, rows: list[tuple[str, str]]) -> str:
        return facts(rows)

    def _line(self, rows: list[tuple[str, str]]) -> str:
        return ", ".join(f"{topic.lower()} {fact}" for topic, fact in rows[:3])

    def _reports(self) -> list[Report]:
        return [series.report for series in list(self._metrics.partitions.values())]

    def _rows(self, count: int, now_s: float) -> list[tuple[str, str]]:
        if self._ready_s is None:
            return [("Starting", "the worker; the first run compiles the model")]
        rate = (count - max(self._last_count, 0)) / (now_s - self._last_s)
        rows = [("Predictions", f"{count:,}"), ("Throughput", f"{rate:,.0f} a second")]
        busiest = max(self._reports(), key=lambda report: report.totals.labels, default=None)
        field = "rmse" if self._regression else "mistake_rate"
        if busiest is None or (error := getattr(busiest.recent, field)) is None:
            return rows
        baseline = getattr(busiest.recent, f"baseline_{field}")
        if count != self._last_count:
            self._history = [*self._history[1 - _HISTORY :], error]
        top = max(self._history) or 1.0
        return [
            *rows,
            (self._names[0], f"{self._shown(error)} lately, against {self._shown(baseline)} for {self._names[1]}"),
            ("", "".join(_BARS[round(value / top * (len(_BARS) - 1))] for value in self._history)),
        ]
