"""The state machine of one model."""

from dataclasses import replace
from typing import Self

import msgspec
import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags
from streamlearn.compiled.hashing import Integers
from streamlearn.config.settings import ShardSettings
from streamlearn.errors import ConfigError, StateError
from streamlearn.features.classes import Classes
from streamlearn.features.columns_kernel import VALUE_COUNTERS
from streamlearn.features.enricher import Steps
from streamlearn.model import served as kept
from streamlearn.model.as_scored import AsScored
from streamlearn.model.changes import check_changes
from streamlearn.model.intervals import Intervals
from streamlearn.model.model import CodesAhead, Model, accepted
from streamlearn.model.raw_predictions import RawPredictions
from streamlearn.model.reasons import USUAL_REASONS, reasons_for
from streamlearn.model.translation import class_codes
from streamlearn.quality.report import Report
from streamlearn.quality.scores import Scores
from streamlearn.records import (
    LEARN,
    SCORE,
    WAS_PREDICTED,
    Batch,
    Cells,
    Outcome,
    Predictions,
    Reason,
    Rejection,
    Table,
)
from streamlearn.shard.late.join import Join, Plan
from streamlearn.shard.late.plan_kernel import JOIN_COUNTERS
from streamlearn.shard.late.queue import ABSENT
from streamlearn.shard.old_journals import labels_as_applied
from streamlearn.shard.replacement import carry_over, check_replacement
from streamlearn.stored import State, array_of, part_of, require, value_of

_UNEXPECTED = "a label came without features, and late_labels is off"
# One record can close many windows, so a plan is run in parts. That bounds the memory.
_STEPS_AT_ONCE = 8192
_COUNTS = ("generation", "received_labels")


class Shard:
    """The state machine of one model. It owns a model, its running scores, its intervals and the join of late labels.

    The worker, recovery and `evaluate` call `apply`, one thread at a time. It does no I/O and reads no clock, so its
    state and its outcomes, but for their reasons, are the same bit for bit wherever batches are cut, and across
    `to_state` and `from_state`. A bad record is in the `Outcome`, and raises nothing. Creating one raises ConfigError.
    """

    def __init__(self, settings: ShardSettings) -> None:
        self.model = Model(settings)
        self.scores = Scores(settings.model.task)
        # How often the model has been replaced.
        self.generation = 0
        self._received_labels = 0
        self._last_label_ms: int | None = None
        self._intervals = Intervals() if settings.predictions.interval else None
        self._value_counters = np.zeros(len(VALUE_COUNTERS), np.int64)
        self._join_counters = np.zeros(len(JOIN_COUNTERS), np.int64)
        self.join = Join(settings.model.task) if settings.late_labels.enabled else None

    @property
    def settings(self) -> ShardSettings:
        return self.model.settings

    def apply(self, batch: Batch, *, explains: bool = True) -> Outcome:
        """Score each event and learn each label, in the batch's order. Without `explains` no reasons are given."""
        reasons = self.settings.predictions.reasons * explains
        if batch.old_format and self.settings.model.task != "regression":
            before = self.model.classes, self.model.is_reversed
            batch = replace(batch, labels=labels_as_applied(batch, self.model))
            self._follow_classes(*before)
        if self.join and self.settings.late_labels.enabled:
            outcome = self.apply_joined(batch, self.join, reasons=reasons)
        else:
            outcome = self._apply_inline(batch, reasons)
            if self.join:
                # Late labels were turned off, and this is the first occasion to hand back the labels that waited.
                outcome.dead_letters.extend(self.join.expire_all(self._join_counters))
                self.join = None
        if len(labelled := ((batch.kinds >= LEARN) & accepted(len(batch), outcome.rejections)).nonzero()[0]):
            self._received_labels += len(labelled)
            self._last_label_ms = batch.times_ms.item(labelled[-1])
        if batch.marks is None or not (again := batch.marks[outcome.predictions.rows] & WAS_PREDICTED != 0).any():
            return outcome
        return replace(outcome, predictions=outcome.predictions.without(again))

    def _follow_classes(self, before: Classes, was_reversed: bool) -> None:
        """Bring what was served and what waits in line with the model's classes."""
        if self.join and (classes := self.model.classes) is not before:
            pairs = zip(before.labels, classes.labels, strict=False)
            self.join.rename({before.hash_of(old): classes.hash_of(new) for old, new in pairs})
        if self.model.is_reversed != was_reversed:
            self._swap_sides()

    def _swap_sides(self) -> None:
        self.scores.forget_ranking()
        if self.join:
            self.join.events.queue.details[:, kept.SCORE] *= -1

    def _apply_inline(self, batch: Batch, reasons: int) -> Outcome:
        labels, strays = batch.labels, (batch.kinds == LEARN).nonzero()[0].tolist()
        if strays:
            labels = list(labels)
            for row in strays:
                labels[row] = None
        cells = self.model.read(batch.features, batch.times_ms, batch.timed)
        codes, rejections = self.model.read_labels(labels)
        if strays:
            rejections = sorted(rejections + [Rejection(r, Reason.UNEXPECTED_LABEL, _UNEXPECTED) for r in strays])
        events = accepted(len(codes), rejections) if batch.old_format else batch.kinds & SCORE != 0
        slots = np.arange(len(codes))
        steps = _steps(batch, cells, np.array(batch.times_ms), events, slots[events])
        as_scored = AsScored(None, *np.empty((2, len(codes), 0), np.float32)) if reasons else None
        raw = self.model.run(steps, codes, self._value_counters, as_scored)
        served = np.zeros((len(codes), kept.SIZES[self.settings.model.task]))
        predictions = self._serve(steps, raw, codes, raw.probabilities, served, slots, slots[events])
        return Outcome(self._explained(predictions, steps, raw, as_scored, reasons), rejections, [])

    def apply_joined(self, batch: Batch, join: Join, id_hashes: Integers | None = None, reasons: int = 0) -> Outcome:
        """`id_hashes` stand in for the batch's ids."""
        cells = self.model.read(batch.features, batch.times_ms, batch.timed)
        plan = join.plan(batch, cells, id_hashes, self.settings, self.model.classes, self._join_counters)
        starts = range(0, max(len(plan.rows), 1), _STEPS_AT_ONCE)
        parts = [self._run_part(batch, join, plan, slice(start, start + _STEPS_AT_ONCE), reasons) for start in starts]
        return Outcome(Predictions.concat(parts), plan.rejections, plan.dead_letters)

    def _run_part(self, batch: Batch, join: Join, plan: Plan, part: slice, reasons: int) -> Predictions:
        positions, codes, events = plan.positions[part], plan.codes[part], plan.rows[part] != ABSENT
        scoring, rows, times_ms = events.nonzero()[0], plan.rows[part][events], np.zeros(len(events), np.int64)
        times_ms[scoring] = batch.times_ms[rows]
        steps = _steps(batch, join.events.cells(positions), times_ms, events, rows)
        as_scored = join.events.as_scored(positions, scoring, self.model.derived_sizes)
        ahead = CodesAhead(plan.new_classes[part], plan.remembered[part])
        raw = self.model.run(steps, codes, self._value_counters, as_scored, ahead=ahead)
        join.events.add_served(raw.probabilities[scoring], as_scored.features[scoring], as_scored.scores[scoring])
        probabilities = join.events.probabilities(positions, self.model.probability_columns)
        predictions = self._serve(steps, raw, codes, probabilities, join.events.queue.details, positions, rows)
        return self._explained(predictions, steps, raw, as_scored, reasons)

    def _serve(
        self,
        steps: Steps,
        raw: RawPredictions,
        codes: Doubles,
        probabilities: Doubles,
        served: Doubles,
        slots: Integers,
        rows: Integers,
    ) -> Predictions:
        """Evaluate the steps as `Scores.update` does, and give the events' predictions, numbered as `rows`."""
        self.scores.update(raw, codes, probabilities, steps, served, slots)
        predictions = self.model.predictions(raw, steps.events.nonzero()[0], rows, self.generation)
        if self._intervals and (coverage := self.settings.predictions.interval):
            return replace(predictions, bounds=self._intervals.update(coverage, codes, steps.events, served, slots))
        return predictions

    def predict(self, table: Table, times_ms: Integers, timed: Flags | None, *, explains: bool = False) -> Predictions:
        """What `apply` would predict for each row if it came next. Changes nothing.

        With `explains` every row gets reasons, whatever the settings and the class.
        """
        cells, rows = self.model.read(table, times_ms, timed), np.arange(len(times_ms))
        raw = self.model.score_cells(cells, times_ms)
        predictions = self.model.predictions(raw, rows, rows, self.generation)
        if self._intervals and self.settings.predictions.interval:
            predictions = replace(predictions, bounds=self._intervals.bounds(raw.predicted))
        if not (count := self.settings.predictions.reasons or USUAL_REASONS * explains):
            return predictions
        steps = Steps(cells, times_ms, rows >= 0, rows < 0)
        return self._explained(predictions, steps, raw, None, count, of_all=explains)

    def _explained(
        self,
        predictions: Predictions,
        steps: Steps,
        raw: RawPredictions,
        as_scored: AsScored | None,
        count: int,
        *,
        of_all: bool = False,
    ) -> Predictions:
        if not count:
            return predictions
        events = steps.events.nonzero()[0]
        places = np.arange(len(events))
        if self.settings.model.task == "binary" and not of_all:
            places = places[raw.predicted[events] == self.model.classes.positive]
        if not len(places):
            return predictions
        history = as_scored.features if as_scored else None
        found = reasons_for(self.model, *steps[:2], raw.predicted, events[places], count, history)
        return replace(predictions, reasons=dict(zip(places.tolist(), found, strict=True)))

    def report(self) -> Report:
        model, window_s = self.model, self.settings.late_labels.window_s
        usage, probabilities = model.learner.usage(), model.learner.gives_probabilities
        counts: dict[str, float] = dict(zip(VALUE_COUNTERS, self._value_counters.tolist(), strict=True))
        counts.update(zip(JOIN_COUNTERS, self._join_counters.tolist(), strict=True))
        counts.update(self._intervals.totals() if self._intervals else {})
        counts["received_labels"] = self._received_labels
        return Report(
            generation=self.generation,
            last_label_ms=self._last_label_ms,
            totals=msgspec.structs.replace(self.scores.totals(), learned=model.learned, merges=usage.merges, **counts),
            classes=self.scores.by_class(model.classes.names),
            recent=self.scores.recent(probabilities, model.positive),
            drifting=self.scores.drifting,
            features=len(model.encoder.columns),
            support=usage.support,
            budget=usage.budget,
            waiting_events=len(self.join.events.queue) if self.join else 0,
            waiting_labels=len(self.join.labels.queue) if self.join else 0,
            window_s=window_s,
            overdue_s=self.join.overdue_s(window_s) if self.join and window_s else None,
            positive_class=None if model.positive is None else model.classes.names[model.positive],
            threshold=model.cut.threshold if probabilities and self.settings.model.task == "binary" else None,
            tables={name: table.usage() for name, table in model.stacked.tables.items()} if model.stacked else {},
        )

    def reconfigure(self, settings: ShardSettings) -> None:
        """Go on under new settings. Raises StateError, naming each key that no longer fits the model."""
        model, fields = self.model, [field.name for field in self.model.encoder.columns.fields()]
        counts = [own.labels for own in self.scores.by_class(model.classes.names).values()]
        check_changes(self.settings, settings, fields, list(zip(model.classes.labels, counts, strict=True)))
        before = model.classes, model.is_reversed
        try:
            model.configure(settings)
        except ConfigError as error:
            raise StateError(f"the configuration doesn't fit the stored model: {error}. Change that key") from None
        self._follow_classes(*before)
        if settings.late_labels.enabled and self.join is None:
            self.join = Join(settings.model.task)
        if settings.predictions.interval and self._intervals is None:
            self._intervals = Intervals()

    def replace_model(self, source: "Shard", settings: ShardSettings) -> None:
        """Go on with the model of `source`, which is used up. Raises StateError, and then changes nothing here.

        What waits stays, as do the counts and the entities' history, which owe nothing to the model.
        """
        source.reconfigure(settings)
        old, new = self.model, source.model
        check_replacement(old, new)
        if self.join:
            carry_over(self.join.events, old, new, source.join.events if source.join else None)
            hashes = {old.classes.hash_of(label): new.classes.hash_of(label) for label in old.classes.labels}
            self.join.rename(hashes)
        if old.stacked and new.stacked:
            new.stacked.enricher.adopt_entities(old.stacked.enricher)
        codes = class_codes(old, new)
        if codes and old.positive is not None and codes[old.positive] != new.classes.positive:
            self._swap_sides()
        if codes not in (None, list(range(len(old.classes)))):
            self.scores = Scores(settings.model.task)
        self.model, self._intervals = new, source._intervals
        self.generation += 1
        self.reconfigure(settings)

    def take_waiting_from(self, source: "Shard") -> None:
        """For a new shard that goes on with the stream of `source`, before it takes over its model."""
        if self.join and source.join:
            self.join, self.model = source.join, source.model
            self.join.start_warm()

    def to_state(self) -> State:
        """The arrays are views of the shard's own: serialise or copy them before the next batch."""
        return {
            "settings": msgspec.json.encode(self.settings).decode(),
            "model": self.model.to_state(),
            "generation": self.generation,
            "received_labels": self._received_labels,
            "last_label_ms": self._last_label_ms,
            "scores": self.scores.to_state(),
            "intervals": self._intervals and self._intervals.to_state(),
            "value_tally": self._value_counters,
            "join_tally": self._join_counters,
            "join": self.join and self.join.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Raises StateError."""
        try:
            stored = {"settings": msgspec.json.decode(value_of(state, "settings", str))}
            settings = value_of(stored, "settings", ShardSettings)
            shard = cls(settings)
        except (ConfigError, msgspec.DecodeError) as error:
            raise StateError(f"the stored state is damaged: settings: {error}") from None
        shard.model = Model.from_state(settings, part_of(state, "model"))
        shard.scores = Scores.from_state(settings.model.task, part_of(state, "scores"))
        shard.generation, shard._received_labels = (value_of(state, key, int) for key in _COUNTS)
        require(all(0 <= state[key] < 2**62 for key in _COUNTS), "a count is out of range")
        shard._last_label_ms = None if state.get("last_label_ms") is None else value_of(state, "last_label_ms", int)
        if shard._intervals or state.get("intervals") is not None:
            shard._intervals = Intervals.from_state(part_of(state, "intervals"))
        shard._value_counters = array_of(state, "value_tally", np.int64, (len(VALUE_COUNTERS),))
        shard._join_counters = array_of(state, "join_tally", np.int64, (len(JOIN_COUNTERS),))
        require(min(*shard._value_counters, *shard._join_counters) >= 0, "a count is negative")
        if settings.late_labels.enabled or state.get("join") is not None:
            widths = shard.model.probability_columns, *shard.model.derived_sizes
            shard.join = Join.from_state(settings.model.task, part_of(state, "join"), widths)
        return shard


def _steps(batch: Batch, cells: Cells, times_ms: Integers, events: Flags, rows: Integers) -> Steps:
    """`rows` are those of the batch that the `events` score. One that was predicted before doesn't count again."""
    counts = events
    if batch.marks is not None:
        counts = events.copy()
        counts[events] = batch.marks[rows] & WAS_PREDICTED == 0
    return Steps(cells, times_ms, events, counts, admits_fields=batch.old_format != 1)
