"""A data file as a stream of Kafka messages."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain

from streamlearn.config.settings import TaskName
from streamlearn.datafiles import chunks, replay
from streamlearn.datafiles.chunks import Chunk
from streamlearn.datafiles.detect import open_reader
from streamlearn.datafiles.labels import LabelStatistics
from streamlearn.datafiles.roles import categorical_columns, choose_roles, layout_warnings
from streamlearn.datafiles.rows import FileOptions, Findings, Rows
from streamlearn.datafiles.source import STANDARD_INPUT, Source
from streamlearn.datafiles.spool import Spool, shuffled
from streamlearn.datafiles.times import FileTimes
from streamlearn.errors import ConfigError, InputError, quoted
from streamlearn.records import Label

# How far `infer_task` looks ahead, in bytes of events.
LOOK_AHEAD_BYTES = 256 * 2**20


@contextmanager
def open_events(path: str | os.PathLike[str], options: FileOptions | None = None) -> Iterator["EventFile"]:
    """Open a data file, or standard input for `-`. Raises InputError and ConfigError."""
    with ExitStack() as stack:
        yield EventFile(os.fspath(path), options or FileOptions(), stack)


class EventFile:
    """A command iterates once, for chunks of messages. That blocks on the file, and raises InputError."""

    def __init__(self, path: str, options: FileOptions, stack: ExitStack) -> None:
        # Safe to print.
        self.name = "standard input" if path == STANDARD_INPUT else path if path.isprintable() else repr(path)
        # Complete once the last chunk has been read.
        self.findings = Findings()
        # Usable rows read so far.
        self.rows = 0
        self._options, self._stack = options, stack
        self._labels = LabelStatistics()
        with self._named_errors():
            self._source = Source(path, stack)
            self._reader = open_reader(self._source, options, self.findings, stack)
            self._roles = choose_roles(self._reader, options)
            # Features that are categories although they may look like numbers.
            self.categorical = categorical_columns(self._reader, options, self._roles)
        codes = {*self.categorical, *options.declared} - {self._roles.label}
        self._roles = replace(self._roles, codes=frozenset(codes), has_classes=options.task != "regression")
        self.findings.warnings += layout_warnings(self._reader, self._roles)
        self.format = ", ".join(filter(None, [self._reader.format, self._source.compression]))
        self.label_column = self._roles.label
        if options.label is None and (self.label_column or "label").casefold() != "label":
            self.findings.note(
                f"The last column, {quoted(self.label_column)}, was taken as the label. --label names another."
            )
        self._replay, self.label_delay_s = self._plan_replay(), options.label_delay_s or 0.0
        # Whether labels come as records of their own, which only a shard with late labels can use.
        self.late_labels = self._replay is not None or self._reader.has_label_records
        if options.shuffle and self.late_labels:
            raise ConfigError("--shuffle can't be used with late labels, whose order is their meaning")
        self._chunks = shuffled(self._read()) if options.shuffle else self._read()

    def __iter__(self) -> Iterator[Chunk]:
        return self._chunks

    @property
    def labels(self) -> int:
        """How many have been read so far."""
        return self._labels.total

    @property
    def only_label(self) -> Label | None:
        """The label of all labelled rows so far, if they have the same."""
        return self._labels.only()

    def infer_task(self) -> TaskName:
        """Look ahead at the labels, and return the task that they pose. Call it before iterating."""
        ahead = Spool(self._stack)
        for chunk in self._chunks:
            ahead.write(chunk)
            if self._labels.saturated or ahead.size >= LOOK_AHEAD_BYTES or self._options.shuffle:
                break
        self._chunks = chain(ahead, self._chunks)
        with self._named_errors():
            if not self._labels.total:
                advice = "".join(f". {warning}" for warning in layout_warnings(self._reader, self._roles))
                column = quoted(self.label_column)
                raise InputError(f"column {column} holds no labels: name the label column with --label{advice}")
            return self._labels.infer_task(self.label_column, nominal=self.label_column in self._reader.nominal)

    def _plan_replay(self) -> replay.Replay | None:
        options = self._options
        if options.label_time is None and options.label_delay_s is None:
            return None
        if options.label_time is not None and options.label_delay_s is not None:
            raise ConfigError("give --label-time or --label-delay, not both")
        if self._reader.has_label_records:
            raise ConfigError("the file has label records of its own, so it takes no --label-time or --label-delay")
        if options.label_time is not None and self._roles.event_time is None:
            raise ConfigError("--label-time needs --event-time")
        if self._roles.event_time is None:
            self.findings.note("Without --event-time, rows are taken to be one second apart.")
        return replay.Replay(options.label_delay_s)

    def _read(self) -> Iterator[Chunk]:
        required = self._replay is not None or self._options.event_time is not None
        times = FileTimes(self._options, self.findings, required=required)
        with self._named_errors():
            for read in self._reader.read(self._roles):
                rows = chunks.with_usable_ids(chunks.with_usable_labels(read, self.findings), self.findings)
                if chunk := self._encode(times.read(rows)):
                    yield chunk
            if not self.rows:
                reasons = [f": line {line:,}: {reason}" for line, reason in self.findings.first_bad_rows[:1]]
                raise InputError("it has no usable rows" + "".join(reasons))
        if self._replay:
            yield from self._replay.flush()
        self.findings.warnings += self._warnings()

    def _encode(self, rows: Rows) -> Chunk | None:
        if not rows.lines:
            return None
        ids = chunks.ids_of(rows, self.rows)
        absent = [None] * len(ids)
        if self._replay and rows.event_times is None:
            rows = replace(rows, event_times=replay.spaced_times_ms(self.rows, len(ids)))
        times = absent if rows.event_times is None else replay.written_times(rows.event_times)
        keys = list(map(str.encode, map(str, ids)))
        values = chunks.encode_records(ids, rows.features, absent if self._replay else rows.labels, times)
        if faults := chunks.oversized(keys, values):
            return self._encode(chunks.without(rows, faults, self.findings))
        self.rows += len(ids)
        self._labels.add(rows.labels)
        progress = self.rows / self._reader.rows if self._reader.rows else self._source.fraction_read
        chunk = Chunk(keys=keys, values=values, lines=list(rows.lines), progress=progress)
        if self._reader.event_layout and None in rows.features:
            chunk.is_label = [features is None for features in rows.features]
        return self._replay.interleave(rows, ids, chunk) if self._replay else chunk

    def _warnings(self) -> Iterator[str]:
        if self._labels.is_sorted() and not self._options.shuffle:
            yield (
                "The file is sorted by label, so a score on it means nothing: repeating the last label is "
                "nearly always right. Pass --shuffle."
            )
        if self.only_label is not None and self.labels == self.rows > 1:
            yield f"Every label in column {quoted(self.label_column)} is the same. Is --label another column?"
        if self._replay:
            yield from self._replay.warnings()

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
