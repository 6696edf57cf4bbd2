"""A file's messages through the worker's pipeline, as one partition would get them."""

from collections import Counter
from dataclasses import replace
from time import perf_counter

import numpy as np

from streamlearn.codecs.messages import Messages
from streamlearn.commands.evaluate.compile_watch import CompileWatch
from streamlearn.commands.field_sample import FieldSample
from streamlearn.commands.packed_fields import packed_fields
from streamlearn.config.settings import Config
from streamlearn.datafiles import Chunk, Findings
from streamlearn.kafka.record_formats import RecordFormats
from streamlearn.quality.monitor import Monitor
from streamlearn.quality.report import Totals
from streamlearn.quality.sample import BACK_TEST_LABELS
from streamlearn.records import EVENTS, DeadLetter, Reason
from streamlearn.shard.shard import Shard
from streamlearn.worker.pipeline import Pipeline

_MAX_CURVE_POINTS = 400
_REHEARSED_RECORDS = 100


class Feed:
    def __init__(self, config: Config, findings: Findings, watch: CompileWatch, *, keeps_curve: bool) -> None:
        """Dead letters go to `findings`."""
        self.shard = Shard(config.shard_settings)
        self.shard.monitor = Monitor(self.shard.settings, BACK_TEST_LABELS)
        self.sample = FieldSample(self.shard.model)
        self.model_s = 0.0
        self.rejected: Counter[Reason] = Counter()
        self.packed_fields: list[str] = []
        self._formats = RecordFormats(config)
        self._pipeline = Pipeline(self.shard, self._formats)
        self._findings = findings
        self._last_source = len(config.topics.labels)
        self._next_offsets = dict.fromkeys(range(self._last_source + 1), 0)
        self._fed = 0
        self._watch = watch
        self._started = perf_counter() - watch.waited_s
        # The totals after every so many records. The spacing doubles whenever there are too many.
        self._points: list[Totals] | None = [] if keeps_curve else None
        self._spacing = 1

    def process(self, chunk: Chunk) -> list[bytes]:
        """Return the predictions as the predictions topic would hold them."""
        messages = self._messages(chunk)
        if messages and not self._fed:
            self._rehearse(messages[:_REHEARSED_RECORDS])
            first = self._formats.decoder.decode_each(messages[:_REHEARSED_RECORDS]).parts
            self.packed_fields = packed_fields([batch for _, batch in first], self.shard.model)
        values: list[bytes] = []
        start = 0
        while start < len(messages):
            size = len(messages) if self._points is None else self._spacing - self._fed % self._spacing
            part = messages[start : start + size]
            waited_s = self._watch.model_waited_s
            processed = self._pipeline.process(part)
            self.model_s += max(0.0, processed.model_s - (self._watch.model_waited_s - waited_s))
            values += processed.values
            for batch in processed.batches:
                self.sample.add(batch)
            self._reject(processed.dead_letters, messages, chunk)
            self._fed += len(part)
            start += len(part)
            self._extend_curve()
        return values

    def running_s(self) -> float:
        return perf_counter() - self._watch.waited_s - self._started

    def curve(self) -> list[Totals]:
        return [*(self._points or ()), self.shard.report().totals]

    def _rehearse(self, messages: Messages) -> None:
        """Off the clock and on a throwaway shard, because a kernel's first call is slow even after it is loaded."""
        running_s = self.running_s()
        Pipeline(Shard(self.shard.settings), self._formats).process(messages)
        self._started += self.running_s() - running_s

    def _messages(self, chunk: Chunk) -> Messages:
        sources = np.minimum(np.array(chunk.sources or [EVENTS] * len(chunk), np.uint8), self._last_source)
        offsets = np.empty(len(chunk), np.int64)
        for source, first in self._next_offsets.items():
            rows = np.flatnonzero(sources == source)
            offsets[rows] = np.arange(first, first + len(rows))
            self._next_offsets[source] += len(rows)
        return replace(Messages.of_events(chunk.keys, chunk.values), offsets=offsets, sources=sources)

    def _reject(self, letters: list[DeadLetter], messages: Messages, chunk: Chunk) -> None:
        if not letters:
            return
        places = zip(messages.sources.tolist(), messages.offsets.tolist(), strict=True)
        lines = dict(zip(places, chunk.lines, strict=True))
        is_sampling = self.shard.report().totals.overflowed_events
        for letter in letters:
            # These rows were used. A warning counts the labels that came too late, and the events that were dropped.
            if letter.reason == Reason.LATE_LABEL or (is_sampling and letter.reason == Reason.UNMATCHED_LABEL):
                continue
            self.rejected[letter.reason] += 1
            if line := lines.get((letter.source, letter.offset)):
                self._findings.reject(line, letter.detail)
            else:
                self._findings.reject(chunk.lines[-1], f"a label above this line: {letter.detail}")

    def _extend_curve(self) -> None:
        if self._points is None or self._fed % self._spacing:
            return
        self._points.append(self.shard.report().totals)
        if len(self._points) == _MAX_CURVE_POINTS:
            del self._points[::2]
            self._spacing *= 2
