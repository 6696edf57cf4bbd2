"""A file's event and label times. A whole column can settle what one value leaves open."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from streamlearn.datafiles.rows import FileOptions, Findings, Rows
from streamlearn.errors import InputError, quoted
from streamlearn.records import Label
from streamlearn.values.labels import are_alike
from streamlearn.values.record_time import UnknownOrder, epoch_ms, number_in, parse_time_ms
from streamlearn.values.table import finite_or_none
from streamlearn.values.time_spellings import DateOrder, compact_time, is_compact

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
            line, reason = self._findings.first_bad_rows[0]
            raise InputError(f"no event time can be read: line {line:,}: {reason}")
        filled = []
        for time_ms in times_ms:
            self._latest_ms = self._latest_ms if time_ms is None else time_ms
            filled.append(self._latest_ms)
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
                self._order = self._order or _order_of(what, values)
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
        if all(map(_is_date_and_hour, numbers)) or (len(numbers) > 60 and all(map(_has_short_year, numbers))):
            raise InputError(
                f"the {what} time {quoted(min(numbers))} may spell a date, or be an epoch time: write it as ISO 8601"
            )
        if _SERIAL_DAYS[0] <= min(numbers) <= max(numbers) <= _SERIAL_DAYS[1]:
            self._findings.warnings.append(
                f"The {what} times, such as {quoted(max(numbers))}, were read as seconds, but look like a "
                "spreadsheet's days. If they are, format the column as dates and save the file again."
            )
        elif max(numbers) < _LEAST_LIKELY_EPOCH:
            self._findings.note(
                f"The {what} times, such as {quoted(max(numbers))}, were read as seconds since the start of 1970. "
                "If they count another unit or spell dates, write them as ISO 8601."
            )
        return False


def _is_date_and_hour(number: float) -> bool:
    return 1e9 <= number < 1e10 and compact_time(100 * number) is not None


def _has_short_year(number: float) -> bool:
    """As in 240131 or 2401311200. Up to 60 epoch seconds in a row may fit that by chance."""
    if not 1e5 <= number < 1e12 or number % 1 or len(digits := str(int(number))) % 2:
        return False
    return compact_time(int(f"20{digits}".ljust(14, "0"))) is not None


def _order_of(what: str, values: Sequence[Any]) -> DateOrder | None:
    """The order of day and month that fits more of the values. Raises InputError if both fit as many."""
    unsure = list(_without_order({value for value in values if isinstance(value, str)}))
    day_first, month_first = (sum(order in own.fitting for own in unsure) for order in ("day-first", "month-first"))
    if unsure and day_first == month_first:
        raise InputError(
            f"the {what} time {quoted(min(own.text for own in unsure))} may have the day or the month first: "
            "pass --date-order day-first or --date-order month-first"
        )
    return None if not unsure else "day-first" if day_first > month_first else "month-first"


def _without_order(texts: set[str]) -> Iterator[UnknownOrder]:
    for text in texts:
        try:
            parse_time_ms(text)
        except InputError as error:
            if isinstance(error, UnknownOrder):
                yield error
