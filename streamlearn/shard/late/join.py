"""Pairs labels with events by id, within a time to live and a count."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn.compiled.hashing import Integers, hash_texts
from streamlearn.config.settings import ShardSettings
from streamlearn.features.labels import MAX_TARGET, Classes, Codes, LabelCache, hash_label, read_targets
from streamlearn.learn.array_types import Flags
from streamlearn.records import LEARN, Batch, Cells, DeadLetter, Id, Reason, Rejection
from streamlearn.shard.late import clock
from streamlearn.shard.late import join_kernel as kernel
from streamlearn.shard.late.events import PARTITION, WaitingEvents
from streamlearn.shard.late.labels import WaitingLabels
from streamlearn.shard.late.queue import ABSENT, Queue
from streamlearn.stored import State, array_of, part_of, require

_NO_ID = "a label needs an id, in its value or as its key, to find its event"
_GIVEN_UP = {
    kernel.EXPIRED: "no event with this id came within late_labels.ttl of the label",
    kernel.OVERFLOWED: "no event with this id had come when late_labels.max_waiting newer labels were waiting",
}
_TURNED_OFF = "no event with this id had come when late_labels was turned off"


class Plan(NamedTuple):
    """The model's steps for a batch. Each scores an event, learns a label for one, or does both."""

    # Where each step's event is in `Join.events`, until the next batch.
    positions: Integers
    # NaN where a step only scores.
    codes: Codes
    scored: Flags
    # The batch's row for each step that scores.
    rows: Integers
    rejections: list[Rejection]
    dead_letters: list[DeadLetter]


class Join:
    """Turns a shard's batches into steps for its model. It owns all that waits, and the stream's clock.

    An id is in at most one place: among the waiting events, the waiting labels, or the completed ids. Each holds at
    most `late_labels.max_waiting`. A label that can't be used becomes a rejection or a dead letter, and only damaged
    state raises: StateError.
    """

    def __init__(self) -> None:
        self.events = WaitingEvents()
        self.labels = WaitingLabels()
        self.completed = Queue(0)
        self.clock = clock.new_clock()
        self._label_hashes = LabelCache()

    def plan(
        self,
        batch: Batch,
        cells: Cells,
        ids: Integers | None,
        settings: ShardSettings,
        classes: Classes,
        counters: Integers,
    ) -> Plan:
        """Join a batch, by these hashes of ids or else by its own. The classes that it brings are added to `classes`.

        The caller must run the plan, and then call `events.add_served`.
        """
        ids, count = _hash_ids(batch.ids) if ids is None else ids, len(batch)
        regression = settings.model.task == "regression"
        if regression:
            label_hashes, rejections = read_targets(batch.labels)
        else:
            label_hashes = self._label_hashes.read(batch.labels, hash_label)
            rejections = classes.reject(batch.labels, label_hashes)
        kinds = _usable_kinds(batch, ids, rejections)
        self._compact_if_wasteful()
        class_hashes = np.zeros(classes.limit)
        class_hashes[: len(classes)] = self._label_hashes.read(classes.labels, hash_label)
        adds = not regression and not settings.model.frozen
        sizes = np.array([0, 0, len(classes), classes.limit, adds])
        steps, codes = np.empty((2, 2 * count), np.int64), np.empty(2 * count)
        notes = np.empty((2 * count + len(self.labels.queue), 2), np.int64)
        limits = round(settings.late_labels.ttl_s * 1000), settings.late_labels.max_waiting
        queues = self.events.queue.parts(count), self.labels.queue.parts(count), self.completed.parts(count)
        records = ids, np.array(batch.times_ms), kinds, label_hashes
        kernel.pair(records, limits, self.clock, queues, class_hashes, sizes, steps, codes, notes, counters)
        positions, rows = steps[:, : sizes[kernel.STEPS]]
        scored = rows != ABSENT
        plan = Plan(positions, codes[: len(rows)], scored, rows[scored], rejections, [])
        self.events.add_cells(cells, plan.rows)
        self.events.queue.details[positions[scored], PARTITION] = batch.partitions[plan.rows]
        if sizes[kernel.NOTES]:
            self._follow(notes[: sizes[kernel.NOTES]], batch, classes, plan)
        rejections.sort()
        return plan

    def _follow(self, notes: Integers, batch: Batch, classes: Classes, plan: Plan) -> None:
        """Do what the compiled loop noted and left to Python."""
        waits = notes[:, 0] == kernel.WAITS
        if waits.any():
            self.labels.add(batch, notes[waits, 1].tolist())
        for what, where in notes[~waits].tolist():
            own = batch.labels[where] if what in (kernel.ROW_ADDS_CLASS, kernel.ROW_REFUSED) else None
            if own is not None and what == kernel.ROW_ADDS_CLASS:
                classes.add(own)
            elif own is not None:
                plan.rejections.append(Rejection(where, *classes.refusal(own)))
            elif what == kernel.WAITING_ADDS_CLASS:
                classes.add(self.labels.at(where).label)
            elif what == kernel.WAITING_REFUSED:
                waiting = self.labels.at(where)
                plan.dead_letters.append(waiting.dead_letter(*classes.refusal(waiting.label)))
            else:
                letter = self.labels.at(where).dead_letter(Reason.UNMATCHED_LABEL, _GIVEN_UP[what])
                plan.dead_letters.append(letter)

    def compact(self) -> None:
        for store in (self.events, self.labels, self.completed):
            store.compact()

    def _compact_if_wasteful(self) -> None:
        if self.events.queue.wasteful:
            self.events.compact()
        if self.labels.queue.wasteful:
            self.labels.compact()
        if self.completed.wasteful:
            self.completed.compact()

    def expire_all(self, counters: Integers) -> list[DeadLetter]:
        """Count all that waits as expired, and return the labels. The join is not to be used again."""
        self.labels.compact()
        counters[kernel.EXPIRED_EVENTS] += len(self.events.queue)
        counters[kernel.EXPIRED_LABELS] += len(self.labels.queue)
        waiting = map(self.labels.at, range(len(self.labels.queue)))
        return [label.dead_letter(Reason.UNMATCHED_LABEL, _TURNED_OFF) for label in waiting]

    def to_state(self) -> State:
        self.completed.compact()
        return {
            "events": self.events.to_state(),
            "labels": self.labels.to_state(),
            "completed": self.completed.to_state(),
            "clock": self.clock,
        }

    @classmethod
    def from_state(cls, state: State, widths: tuple[int, int, int]) -> Self:
        """`widths` are how many probabilities, derived features and scores the model gives. Raises StateError."""
        join = cls()
        join.events = WaitingEvents.from_state(part_of(state, "events"), widths)
        join.labels = WaitingLabels.from_state(part_of(state, "labels"))
        join.completed = Queue.from_state(0, part_of(state, "completed"))
        join.clock = array_of(state, "clock", np.int64, (clock.SIZE,))
        require(((join.clock >= -clock.FARTHEST_MS) & (join.clock <= clock.FARTHEST_MS)).all(), "the clock")
        for queue in (join.events.queue, join.labels.queue):
            extremes = queue.details.min(initial=0), queue.details.max(initial=0)
            require(max(map(abs, extremes)) <= MAX_TARGET, "a waiting prediction or label")
        return join


def _hash_ids(ids: list[Id | None]) -> Integers:
    """Hash ids as text, so that 7 and "7" match."""
    if int in set(map(type, ids)):
        return hash_texts([None if id_ is None else str(id_) for id_ in ids])
    return hash_texts(ids)  # type: ignore[arg-type]


def _usable_kinds(batch: Batch, ids: Integers, rejections: list[Rejection]) -> NDArray[np.uint8]:
    """Reject labels that have no id, and return the batch's kinds with 0 for every rejected row."""
    kinds = batch.kinds.copy()
    if rejections:
        kinds[[rejection.row for rejection in rejections]] = 0
    for row in ((kinds == LEARN) & (ids[:, 0] == 0)).nonzero()[0].tolist():
        rejections.append(Rejection(row, Reason.MISSING_ID, _NO_ID))
        kinds[row] = 0
    return kinds
