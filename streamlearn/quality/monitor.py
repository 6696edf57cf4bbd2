"""A shard's evidence: the comparison with the incumbent, the segments, and the watch on the fields."""

from collections.abc import Callable

import numpy as np

from streamlearn.compiled.array_types import Doubles, Integers
from streamlearn.config.settings import MAX_CLASSES, ShardSettings
from streamlearn.learners.rows import TASKS
from streamlearn.model import served as kept
from streamlearn.model.model import Model
from streamlearn.quality import sample
from streamlearn.quality.comparison import Comparison, Judged, Sums
from streamlearn.quality.evidence import Evidence, Part
from streamlearn.quality.sample import Sample
from streamlearn.quality.segments import ALL, Segments, field_of, keys_of
from streamlearn.quality.shifts import Shift, Watch
from streamlearn.records import Batch, Label
from streamlearn.steps import Steps
from streamlearn.stored import Stored
from streamlearn.values.labels import read_targets


class Monitor(Stored):
    """Owns all three. The shard keeps an event's `notes` until its label, and calls `update` after each run."""

    STORED = ("_segments", "comparison", "_sample", "watch")
    # Gets each run's steps with their events' times, for a report by day.
    listener: Callable[[Judged, Integers], None] | None = None

    def __init__(self, settings: ShardSettings, sampled: int = sample.STORED_LABELS) -> None:
        self._sampled = sampled
        self.settings, self._segments = settings, Segments(settings.quality.segments)
        self.watch = Watch(len(self._segments)) if settings.quality.watch_fields else None
        self.start_afresh()

    def start_afresh(self) -> None:
        """Forget the labels, for when they would judge another model than they did. The fields' past stays."""
        task, fields = self.settings.model.task, self._segments.fields
        self.comparison = Comparison(TASKS[task], len(self._segments))
        self._sample = Sample(len(fields), self._sampled) if task == "binary" and kept.notes_of(self.settings) else None

    def under(self, settings: ShardSettings) -> "Monitor":
        """This monitor, as far as it fits the new settings, or else a new one."""
        if settings.quality != self.settings.quality:
            return Monitor(settings)
        before, self.settings = self.settings, settings
        if settings.compare != before.compare:
            self.start_afresh()
        return self

    def notes(self, batch: Batch, model: Model) -> Doubles:
        """For each row the incumbent's number, and the key of its value in each field that has segments."""
        notes = np.full((len(batch), kept.notes_of(self.settings)), np.nan)
        if self.settings.compare and batch.compared:
            notes[:, 0] = read_incumbent(batch.compared, model)
        for place, texts in zip(range(1, notes.shape[1]), batch.segments, strict=False):
            notes[:, place] = keys_of(texts)
        return notes

    def update(self, steps: Steps, served: Doubles, losses: Doubles, batch: Batch, model: Model) -> None:
        """`served` and `losses` have a row for each step."""
        task, labels = self.settings.model.task, steps.codes
        notes = served[:, kept.SIZES[task] :][:, : kept.notes_of(self.settings)]
        theirs = notes[:, 0].copy() if self.settings.compare else np.full(len(steps), np.nan)
        if task == "binary":
            labels = np.where(labels >= 0, labels == model.classes.positive, np.nan)
        elif task == "multiclass" and self.settings.compare:
            theirs = _codes_of(theirs, model.classes.hashes_of(model.classes.labels))
        judged, keys = Judged(labels, served, theirs, losses), notes[:, 1:].copy()
        membership = self._segments.assign(steps, keys, batch.segments)
        self.comparison.update(judged, membership)
        if self._sample:
            self._sample.add(judged, keys)
        if self.watch:
            self.watch.update(steps, membership)
        if self.listener:
            self.listener(judged, steps.times_ms if steps.event_times_ms is None else steps.event_times_ms)

    def sums_of(self, segment: int = ALL) -> Sums:
        return Sums(*(array[segment].copy() for array in self.comparison.sums))

    def evidence(self) -> Evidence:
        """A copy."""
        rows = self._sample.rows() if self._sample else np.empty((0, sample.FIRST_KEY + len(self._segments.fields)))
        segments, rows = self._segments.of_keys(rows[:, sample.FIRST_KEY :].copy()), rows[:, : sample.FIRST_KEY]
        parts = {
            name: Part(self.sums_of(segment), rows[segments[:, field_of(segment)] == segment])
            for segment, name in self._segments.names().items()
        }
        return Evidence(self.settings, Part(self.sums_of(), rows), parts)

    def shifts(self, model: Model) -> list[Shift]:
        """Those of the fields that the model relies on at all."""
        return self.watch.shifts(self._segments.names(), model.reliance) if self.watch else []


def _codes_of(hashes: Doubles, of_classes: Doubles) -> Doubles:
    """MAX_CLASSES for a hash of no class. NaN stays."""
    distinct, places = np.unique(hashes, return_inverse=True)
    codes = {known: code for code, known in enumerate(of_classes.tolist())}
    found = np.array([codes.get(given, MAX_CLASSES) for given in distinct.tolist()])
    return np.where(np.isnan(hashes), np.nan, found[places])


def read_incumbent(given: list[Label | None], model: Model) -> Doubles:
    """NaN for what can't be read. In a binary task a class counts as 1 or 0, and in multiclass as its hash."""
    if model.settings.model.task == "multiclass":
        # What can be no class of this model is a wrong answer.
        return np.nan_to_num(model.classes.hashes_of(given), nan=np.nan, neginf=0.5)
    numbers, unread = read_targets(given)
    if model.settings.model.task == "binary":
        rows = [rejection.row for rejection in unread]
        if model.classes.pair not in ((None, None), (0, 1)):
            # The classes may be whole numbers that are in another order, or no probabilities.
            rows += [row for row, answer in enumerate(given) if type(answer) is int and answer in model.classes.pair]
        if rows:
            numbers[rows] = model.classes.sides_of([given[row] for row in rows])
    return numbers
