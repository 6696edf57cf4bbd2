"""A file's event and label times. A whole column can settle what one value leaves open."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from streamlearn.datafiles.rows import FileOptions, Findings, Rows
from streamlearn.errors import InputError, quoted
from streamlearn.records import Label
from streamlearn.values.labels import are_alike
from streamlearn.values.record_time import epoch_ms, number_in, parse_time_ms
from streamlearn.values.table import finite_or_none
from streamlearn.values.times import compact_time, is_compact, spelled_time

_YEAR_1_MS = -62_135_596_800_000
# As epoch seconds, smaller numbers are before 1974.
_LEAST_LIKELY_EPOCH = 1.3e8
# The years 1982 to 2064, as a spreadsheet counts their days.
_SERIAL_DAYS = 30_000, 60_000


class FileTimes:
    """Turns times into epoch milliseconds. Each column's first values decide how it is read."""

    def __init__(self, options: FileOptions, findings: Findings) -> None:
        self._order, self._findings, self._default = options.date_order, findings, options.settings.late_labels.default
        # By column, whether its numbers spell dates, as 20240131 does.
        self._spells_dates: dict[str, bool] = {}
        self._latest_ms: int | None = None
        # Whether `read` has seen the event time rise, and whether it has seen it fall.
        self.has_risen = self.has_fallen = False

    def read(self, rows: Rows) -> Rows:
        """A time that can't be read is reported, and costs no row. Raises InputError for a column that is ambiguous."""
        if rows.event_times is not None:
            times_ms = self._column("event", rows.event_times, [True] * len(rows.lines), rows.lines)
            rows = replace(rows, event_times=self._filled(times_ms))
        if rows.label_times is not None:
            labels = list(map(self._unless_silent, rows.labels, rows.label_times))
            times_ms = self._column("label", rows.label_times, [label is not None for label in labels], rows.lines)
            # Any guess at when such a label came might give it away early.
            labels = [None if time_ms is None else label for label, time_ms in zip(labels, times_ms, strict=True)]
            rows = replace(rows, labels=labels, label_times=times_ms)
        return rows

    def check(self, rows: Rows) -> None:
        """Report the times that a worker can't read as they stand."""
        for line, value in zip(rows.lines, rows.event_times or (), strict=False):
            try:
                if value is not None:
                    parse_time_ms(value)
            except InputError as error:
                self._findings.reject(line, f"the event time {error}")

    def _filled(self, times_ms: list[int | None]) -> list[int]:
        """A file has no Kafka timestamps to fall back on, so a row without a time takes its neighbour's."""
        if self._latest_ms is None:
            self._latest_ms = next((time_ms for time_ms in times_ms if time_ms is not None), None)
        if self._latest_ms is None:
            raise InputError(f"no event time can be read: {self._findings.first_bad_rows[0]}")
        filled = []
        for time_ms in times_ms:
            time_ms = self._latest_ms if time_ms is None else time_ms
            self.has_risen |= time_ms > self._latest_ms
            self.has_fallen |= time_ms < self._latest_ms
            filled.append(time_ms)
            self._latest_ms = time_ms
        return filled

    def _unless_silent(self, label: Label | None, time: Any) -> Label | None:
        """The default label without a time was never reported, so it isn't sent."""
        if not isinstance(label, Label) or self._default is None or finite_or_none(time) is not None:
            return label
        return None if are_alike(label, self._default) else label

    def _column(self, what: str, values: Sequence[Any], needed: list[bool], lines: Sequence[int]) -> list[int | None]:
        times_ms: list[int | None] = [None] * len(values)
        for row, value in enumerate(values):
            if value is None or value != value:
                if needed[row]:
                    self._findings.reject(lines[row], f"the {what} time is missing")
                continue
            if what not in self._spells_dates:
                self._spells_dates[what] = self._judge_numbers(what, values)
                self._settle_order(what, values)
            try:
                times_ms[row] = max(self._time_ms(value, self._spells_dates[what]), _YEAR_1_MS)
            except InputError as error:
                if needed[row]:
                    self._findings.reject(lines[row], f"the {what} time {error}")
        return times_ms

    def _time_ms(self, value: Any, spells_dates: bool) -> int:
        if (number := number_in(value)) is None:
            return parse_time_ms(value, self._order)
        if not spells_dates:
            return epoch_ms(number)
        if not is_compact(number):
            raise InputError(f"{quoted(value)} is not a date like the others of its column")
        return parse_time_ms(number)

    def _judge_numbers(self, what: str, values: Sequence[Any]) -> bool:
        """Whether they spell dates. A counter of seconds passes through some that do, and through more that don't."""
        numbers = {number for number in map(number_in, values) if number is not None and number == number}
        if not numbers:
            return False
        if 2 * sum(compact_time(number) is not None for number in numbers) > len(numbers):
            return True
        if _may_spell_dates(numbers):
            raise InputError(
                f"the {what} time {quoted(min(numbers))} may spell a date, or be an epoch time: write it as ISO 8601"
            )
        if max(numbers) < _LEAST_LIKELY_EPOCH:
            are_days = _SERIAL_DAYS[0] <= min(numbers) <= max(numbers) <= _SERIAL_DAYS[1]
            (self._findings.warnings if are_days else self._findings.notes).append(
                f"The {what} times, such as {quoted(max(numbers))}, were read as seconds since the start of 1970. "
                "If they are a spreadsheet's days or count another unit, write them as ISO 8601."
            )
        return False

    def _settle_order(self, what: str, values: Sequence[Any]) -> None:
        """Take the order of day and month that fits more of the values. Raises InputError if both fit as many."""
        times = {text: spelled_time(text) for text in values if isinstance(text, str)}
        unsure = {text: time for text, time in times.items() if time and time.needs_order}
        if self._order or not unsure:
            return
        fitting = Counter(order for time in unsure.values() for order in time.moments)
        if fitting["day-first"] == fitting["month-first"]:
            raise InputError(
                f"the {what} time {quoted(min(unsure))} may have the day or the month first: "
                "pass --date-order day-first or --date-order month-first"
            )
        self._order = fitting.most_common()[0][0]
        self._findings.note(f"The {what} times are read {self._order}. On a topic they must be ISO 8601.")


def _may_spell_dates(numbers: set[float]) -> bool:
    """As 2024013112 does with its hour, and 240131 with a short year. Up to 60 epoch seconds may fit that by chance."""
    texts = [f"{number:.15g}" for number in numbers]
    if not all(text.isdigit() and len(text) in (6, 8, 10, 12) for text in texts):
        return False

    def spell_dates(century: str) -> bool:
        return all(compact_time(int(f"{century}{text}".ljust(14, "0"))) for text in texts)

    return (len(texts[0]) == 10 and spell_dates("")) or (len(texts) > 60 and spell_dates("20"))
