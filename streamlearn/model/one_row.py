"""Scoring or learning one event in one compiled call, which replays the kernels that a batch goes through."""

import math
from collections.abc import Container
from typing import Any

import numpy as np

from streamlearn.compiled.tape import Tape
from streamlearn.features.entity_history import NO_TIME
from streamlearn.features.row_reading import RowReader
from streamlearn.model.model import Model
from streamlearn.steps import Steps

# Recording costs about as much as so many rows do without a tape.
_WORTH_A_TAPE = 4
# Until there have been so many labels, nearly each one changes the model's arrays.
_SETTLING_LABELS = 128


class OneRow:
    """`put` takes an event, and `score` or `learn` then gives what the model would, bit for bit. For one thread.

    The model may be used in other ways between one event and the next.
    """

    def __init__(self, model: Model, *, gives_quantiles: bool = False, numeric: Container[str] = ()) -> None:
        """A row needs a table if one of the `numeric` fields has a string that is no number and no plain category."""
        self._model, self._gives_quantiles = model, gives_quantiles
        self.reader = RowReader(model.reader, numeric)
        self._codes, self._values = np.full(1, np.nan), np.full(1, np.nan)
        # The tapes are for this version of the model, and for these arrays of the reader.
        self._version, self._cells = model.version, self.reader.cells
        self._scoring: tuple[Tape, Steps] | None = None
        self._learning: tuple[Tape, Steps] | None = None
        # How many rows this version has scored, and how many the one before it did.
        self._scored = self._scored_before = 0
        self._labels_left = 0
        self._latest: Tape | None = None

    def put(self, row: dict[Any, Any], time_ms: int | None = None, now_ms: int = NO_TIME) -> bool:
        """False if the row needs a table. `now_ms` stands in for a time of its own."""
        if self.reader.source is not self._model.reader:
            self.reader = RowReader(self._model.reader, self.reader.numeric)
        self.time_ms = time_ms
        self.reader.times_ms[0], self.reader.timed[0] = now_ms if time_ms is None else time_ms, time_ms is not None
        return self.reader.put(row)

    def score(self, value: float = math.nan) -> Steps:
        """`value` is what is at stake. The steps' arrays last until the next call."""
        self._drop_stale_tapes()
        self._values[0] = value
        self._scored += 1
        if not self._scoring:
            steps = Steps.scoring(self._cells, self.reader.times_ms)
            steps.values = self._values
            if max(self._scored, self._scored_before) < _WORTH_A_TAPE or not self._model.is_steady:
                return self._run(steps)
            self._latest = tape = Tape(self._latest)
            with tape.recording():
                self._scoring = tape, self._run(steps)
        tape, steps = self._scoring
        steps.learned[0] = self._model.learned
        tape.replay()
        return steps

    def learn(self, code: float) -> None:
        """Learn a label that the model has read. It must be neither frozen nor have void labels."""
        self._drop_stale_tapes()
        self._codes[0], model = code, self._model
        if not self._learning and model.is_steady and model.learned >= _SETTLING_LABELS:
            self._record_learning()
        if self._learning and model.is_steady:
            tape, steps = self._learning
            steps.learned[0] = model.learned
            self._labels_left = self._labels_left or tape.rows_left()
            if self._labels_left and tape.replay():
                self._labels_left -= 1
                model.learned += 1
                return
        self._run(self._labelled())

    def _record_learning(self) -> None:
        steps = self._labelled()
        self._latest = tape = Tape(self._latest)
        with tape.recording():
            self.reader.read()
            self._model.learner.guard(steps)
            self._model.run(steps)
        # That may have made room in the model's arrays.
        self._version, self._scoring = self._model.version, None
        self._learning, self._labels_left = (tape, steps), 0

    def _labelled(self) -> Steps:
        return Steps(self._cells, self.reader.times_ms, np.ones(1, np.bool_), self._codes)

    def _run(self, steps: Steps) -> Steps:
        self.reader.read()
        return self._model.run(steps, gives_quantiles=self._gives_quantiles)

    def _drop_stale_tapes(self) -> None:
        if self._version != self._model.version or self._cells is not self.reader.cells:
            self._version, self._cells = self._model.version, self.reader.cells
            self._scoring = self._learning = None
            self._scored_before, self._scored = self._scored, 0
