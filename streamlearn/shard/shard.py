"""The state machine of one model."""

from typing import Self

import msgspec
import numpy as np

from streamlearn.compiled.hashing import Integers
from streamlearn.config.settings import ShardSettings
from streamlearn.errors import ConfigError, StateError
from streamlearn.features.columns_kernel import VALUE_COUNTERS
from streamlearn.features.enricher import Steps
from streamlearn.records import LEARN, Batch, Outcome, Reason, Rejection
from streamlearn.shard.changes import check_changes
from streamlearn.shard.late.join import Join
from streamlearn.shard.late.join_kernel import JOIN_COUNTERS
from streamlearn.shard.model import Model, accepted
from streamlearn.shard.report import Report
from streamlearn.shard.scores import Scores
from streamlearn.shard.scores_kernel import SERVED_SIZE
from streamlearn.stored import State, array_of, part_of, require, value_of

_UNEXPECTED = "a label came without features, and late_labels is off"


class Shard:
    """The state machine of one model. It owns a model, its running scores, and the join of late labels.

    The worker, recovery and `evaluate` call `apply`, one thread at a time. It does no I/O and reads no clock, so its
    outcomes and its state are the same bit for bit wherever batches are cut, and across `to_state` and `from_state`.
    A bad record is in the `Outcome`, and raises nothing. Creating one raises ConfigError.
    """

    def __init__(self, settings: ShardSettings) -> None:
        self.model = Model(settings)
        self._scores = Scores(settings.model.task == "regression")
        self._value_counters = np.zeros(len(VALUE_COUNTERS), np.int64)
        self._join_counters = np.zeros(len(JOIN_COUNTERS), np.int64)
        self.join = Join() if settings.late_labels.enabled else None

    @property
    def settings(self) -> ShardSettings:
        return self.model.settings

    def apply(self, batch: Batch) -> Outcome:
        """Score each event and learn each label, in the batch's order."""
        if self.join is None:
            return self._apply_inline(batch)
        if self.settings.late_labels.enabled:
            return self.apply_joined(batch, self.join)
        # Late labels were turned off, and this is the first occasion to hand back the labels that waited.
        outcome = self._apply_inline(batch)
        outcome.dead_letters.extend(self.join.expire_all(self._join_counters))
        self.join = None
        return outcome

    def _apply_inline(self, batch: Batch) -> Outcome:
        labels, strays = batch.labels, (batch.kinds == LEARN).nonzero()[0].tolist()
        if strays:
            labels = list(labels)
            for row in strays:
                labels[row] = None
        cells = self.model.read(batch.features, batch.times_ms, batch.timed)
        codes, rejections = self.model.read_labels(labels)
        if strays:
            rejections = sorted(rejections + [Rejection(r, Reason.UNEXPECTED_LABEL, _UNEXPECTED) for r in strays])
        events = accepted(len(codes), rejections)
        steps = Steps(cells, np.array(batch.times_ms), events, events, not batch.is_of_format_1)
        raw = self.model.run(steps, codes, self._value_counters)
        served, slots = np.empty((1, SERVED_SIZE)), np.zeros(len(codes), np.int64)
        self._scores.update(raw.predicted, codes, raw.probabilities, events, served, slots)
        rows = events.nonzero()[0]
        return Outcome(self.model.predictions(raw, rows, rows), rejections, [])

    def apply_joined(self, batch: Batch, join: Join, id_hashes: Integers | None = None) -> Outcome:
        """`id_hashes` stand in for the batch's ids."""
        cells = self.model.read(batch.features, batch.times_ms, batch.timed)
        plan = join.plan(batch, cells, id_hashes, self.settings, self.model.classes, self._join_counters)
        scoring, times_ms = plan.scored.nonzero()[0], np.zeros(len(plan.scored), np.int64)
        times_ms[scoring] = batch.times_ms[plan.rows]
        steps = Steps(join.events.cells(plan.positions), times_ms, plan.scored, plan.scored, not batch.is_of_format_1)
        as_scored = join.events.as_scored(plan.positions, scoring, self.model.derived_sizes)
        raw = self.model.run(steps, plan.codes, self._value_counters, as_scored)
        join.events.add_served(raw.probabilities[scoring], as_scored.features[scoring], as_scored.scores[scoring])
        probabilities = join.events.probabilities(plan.positions, self.model.probability_columns)
        served = join.events.queue.details
        self._scores.update(raw.predicted, plan.codes, probabilities, plan.scored, served, plan.positions)
        return Outcome(self.model.predictions(raw, scoring, plan.rows), plan.rejections, plan.dead_letters)

    def report(self) -> Report:
        usage, stacked = self.model.learner.usage(), self.model.stacked
        counts = dict(zip(VALUE_COUNTERS, self._value_counters.tolist(), strict=True))
        counts.update(zip(JOIN_COUNTERS, self._join_counters.tolist(), strict=True))
        totals = self._scores.totals()
        return Report(
            totals=msgspec.structs.replace(totals, learned=self.model.learned, merges=usage.merges, **counts),
            classes=self._scores.by_class(self.model.classes.names),
            recent=self._scores.recent(self.model.learner.gives_probabilities),
            drifting=self._scores.drifting,
            features=len(self.model.encoder.columns),
            support=usage.support,
            budget=usage.budget,
            waiting_events=len(self.join.events.queue) if self.join else 0,
            waiting_labels=len(self.join.labels.queue) if self.join else 0,
            tables={name: table.usage() for name, table in stacked.tables.items()} if stacked else {},
        )

    def reconfigure(self, settings: ShardSettings) -> None:
        """Go on under new settings. Raises StateError, naming each key that no longer fits the model."""
        check_changes(self.settings, settings, [field.name for field in self.model.encoder.columns.fields()])
        self.model.configure(settings)
        if settings.late_labels.enabled and self.join is None:
            self.join = Join()

    def to_state(self) -> State:
        """The arrays are views of the shard's own: serialise or copy them before the next batch."""
        return {
            "settings": msgspec.json.encode(self.settings).decode(),
            "model": self.model.to_state(),
            "scores": self._scores.to_state(),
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
        shard._scores = Scores.from_state(settings.model.task == "regression", part_of(state, "scores"))
        shard._value_counters = array_of(state, "value_tally", np.int64, (len(VALUE_COUNTERS),))
        shard._join_counters = array_of(state, "join_tally", np.int64, (len(JOIN_COUNTERS),))
        require(min(*shard._value_counters, *shard._join_counters) >= 0, "a count is negative")
        if settings.late_labels.enabled or state.get("join") is not None:
            widths = shard.model.probability_columns, *shard.model.derived_sizes
            shard.join = Join.from_state(part_of(state, "join"), widths)
        return shard
