"""Raw values and labels in, predictions in the user's own terms out."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import msgspec
import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags, Singles
from streamlearn.compiled.hashing import Integers
from streamlearn.config.settings import ShardSettings
from streamlearn.errors import ConfigError, InputError, StateError
from streamlearn.features.classes import Classes
from streamlearn.features.columns_kernel import AUTO_CATEGORIES, AUTO_FIELD_CATEGORIES, VALUE_COUNTERS, Limits
from streamlearn.features.encoder import Encoder
from streamlearn.features.enricher import Steps
from streamlearn.features.entity_history import NO_TIME
from streamlearn.features.reading import Reader, Reading
from streamlearn.features.scaling import TargetScaler
from streamlearn.learners.calibration import Calibration
from streamlearn.learners.ensemble import Auto
from streamlearn.learners.factory import create_learner, restore_learner
from streamlearn.model.as_scored import AsScored
from streamlearn.model.description import Description, describe_fields
from streamlearn.model.raw_predictions import (
    DEFAULT_MARGIN,
    RawPredictions,
    count_steps,
    decide_binary,
    decide_multiclass,
    sign_codes,
)
from streamlearn.model.stacked import Call, Stacked
from streamlearn.model.threshold import Cut
from streamlearn.records import Cells, Label, Predictions, Rejection, Table
from streamlearn.stored import State, part_of, require, value_of
from streamlearn.values.labels import MAX_TARGET, Codes, read_targets

# The score of a class that must not be predicted.
_IMPOSSIBLE = -1e6
# For each row its record time in milliseconds, or None.
Times = Sequence[int | None] | None


class CodesAhead(NamedTuple):
    """What a class's label does as soon as it comes, although it may be learned later. NaN for a row that does none."""

    # The class becomes known.
    new_classes: Codes
    # The label enters the history of the row's categories. Regression remembers a label when it learns it.
    remembered: Codes


class Model:
    """Predicts and learns in the user's terms. It owns an encoder, the classes, a learner and a target scaler.

    A `Shard` calls `read`, `read_labels`, `run` and `predictions` in turn, and the estimators call
    `predict_then_learn`. Results don't depend on how rows are cut into calls. Creating one raises ConfigError. A bad
    label gives a `Rejection`, and sizes that disagree raise InputError.
    """

    def __init__(self, settings: ShardSettings) -> None:
        self.settings = settings
        self.classes = Classes(settings.model)
        # Whether `model.classes` has swapped the sides since the learners began, so that their scores must be negated.
        self.is_reversed = False
        self.encoder = Encoder(settings.features)
        self.learner = create_learner(settings.model)
        self.learned = 0
        self._task = settings.model.task
        # `auto` has no step size that a user could fit to the targets' unit.
        scaled = settings.features.scale == "standard" or settings.model.learner == "auto"
        self._target_scaler = TargetScaler() if scaled and self._task == "regression" else None
        self._calibration = Calibration() if self._target_scaler and isinstance(self.learner, Auto) else None
        # `classes` gets a whole batch's new classes ahead. These are as of the last row learned.
        self._known = len(self.classes)
        self._width = 0
        self.stacked = Stacked(settings, self.learner) if isinstance(self.learner, Auto) else None
        self.keeps_format_1 = False
        self.reading = Reading()
        self.cut = Cut()
        self._grow()
        self.configure(settings)

    def configure(self, settings: ShardSettings) -> None:
        """Go on under settings that `check_changes` has allowed. Raises ConfigError."""
        features, columns = settings.features, self.encoder.columns
        if self.stacked is None and (features.entities or features.text):
            raise ConfigError(f"features.{'entities' if features.entities else 'text'} needs `learner: auto`")
        is_relisted = settings.model.classes != self.settings.model.classes
        classes = Classes(settings.model, self.classes.labels, self.classes.pair) if is_relisted else self.classes
        # Without `model.classes`, a binary model's classes may yet come from a store.
        if self._task != "binary" or settings.model.classes:
            check_default(settings, classes)
        if settings.predictions.interval and self._task != "regression":
            raise ConfigError(f"records.predictions.interval is for regression, and the task is {self._task}")
        self.cut.configure(settings.model, self.learner.gives_probabilities)
        if is_relisted:
            self.adopt_classes(classes)
        self.settings, columns.categorical = settings, frozenset(features.categorical)
        self.reader = Reader(features, self.reading, gives_terms=self.stacked is not None)
        if self.stacked is not None:
            sizes = () if self.keeps_format_1 else (AUTO_CATEGORIES, AUTO_FIELD_CATEGORIES)
            columns.limits = Limits(*sizes)._replace(ignores_the_rest=False)
            self.stacked.configure(settings, self.learned)

    def adopt_classes(self, classes: Classes) -> None:
        """Go on with classes that have the places of today's, and so get what was learned of those."""
        if self._task == "binary" and classes.positive != self.classes.positive:
            self.is_reversed = not self.is_reversed
            self.cut.forget_scores()
        self.classes, self._known = classes, len(classes)
        self._grow()

    @property
    def positive(self) -> int | None:
        """The code of the positive class. None unless the task is binary and both classes are known."""
        return self.classes.positive if self._task == "binary" and self.classes.full else None

    def _grow(self) -> None:
        if self.stacked is None:
            self.learner.grow(self._width, self._outputs)
        else:
            self.stacked.grow(self.encoder.columns.indicators[: self._width], self._outputs)
        if self._calibration:
            self._calibration.grow(self._width)

    @property
    def _outputs(self) -> int:
        return self._known if self._task == "multiclass" else 1

    @property
    def derived_sizes(self) -> tuple[int, int]:
        """The widths of an `AsScored`."""
        return self.stacked.derived_sizes if self.stacked else (0, 0)

    def read(self, features: Table | Cells, times_ms: Integers | None = None, timed: Flags | None = None) -> Cells:
        """`timed` flags the rows that have a time of their own. Changes nothing."""
        return features if isinstance(features, Cells) else self.reader.read(features, times_ms, timed)

    def predict(self, table: Table, times: Times = None) -> Predictions:
        """Score each row. Changes nothing."""
        rows = np.arange(len(table.numbers))
        return self.predictions(self.score(table, times), rows, rows)

    def score(self, table: Table, times: Times = None) -> RawPredictions:
        """`predict`, with classes still as codes."""
        return self.score_cells(*self.read_rows(table, times))

    def score_cells(self, cells: Cells, times_ms: Integers, history: Singles | None = None) -> RawPredictions:
        """`history` has derived features to use in place of today's, where a row has such a feature at all."""
        events, bad_values = accepted(len(times_ms), []), np.zeros(len(VALUE_COUNTERS), np.int64)
        steps, codes = Steps(cells, times_ms, events, ~events, only_scores=True), np.empty(len(events))
        codes.fill(np.nan)
        raw = self.run(steps, codes, bad_values, history=history)
        return RawPredictions(*raw[:-1], raw.class_scores[:, : self._known])

    def predict_then_learn(
        self, table: Table, labels: Sequence[Label | None], times: Times = None
    ) -> tuple[Predictions, list[Rejection]]:
        """Score each row and then learn its label, if it has one. A rejected row gets neither."""
        if len(labels) != len(table.numbers):
            raise InputError(f"there are {len(table.numbers)} rows and {len(labels)} labels")
        events = accepted(len(labels), [])
        steps = Steps(*self.read_rows(table, times), events, events)
        codes, rejections = self.read_labels(labels)
        events[:] = accepted(len(labels), rejections)
        raw = self.run(steps, codes, np.zeros(len(VALUE_COUNTERS), np.int64))
        rows = events.nonzero()[0]
        return self.predictions(raw, rows, rows), rejections

    def read_rows(self, table: Table, times: Times) -> tuple[Cells, Integers]:
        """`read`, for rows that come from a program. Also gives their times."""
        if times is None:
            return self.read(table), np.full(len(table.numbers), NO_TIME)
        times_ms = np.array([NO_TIME if time is None else time for time in times], np.int64)
        return self.read(table, times_ms, times_ms != NO_TIME), times_ms

    def describe(self) -> Description:
        fields, learners = describe_fields(self.encoder.columns, self.stacked)
        return Description(
            positive_class=None if self.positive is None else self.classes.labels[self.positive],
            columns=len(self.encoder.columns),
            fields=fields,
            learners=learners,
        )

    def read_labels(self, labels: Sequence[Label | None]) -> tuple[Codes, list[Rejection]]:
        """Return the labels' codes and the rows to reject. New classes are added, so `run` must follow."""
        if self._task == "regression":
            return read_targets(labels)
        return self.classes.read(labels, add=not self.settings.model.frozen)

    def run(
        self,
        steps: Steps,
        codes: Codes,
        bad_values: Integers,
        as_scored: AsScored | None = None,
        *,
        ahead: CodesAhead | None = None,
        history: Singles | None = None,
    ) -> RawPredictions:
        """Score each row and then learn its code. `bad_values` has the VALUE_COUNTERS, for the rows that are events.

        Without `ahead`, a label does all in the row that learns it.
        """
        count = len(codes)
        codes = np.full(count, np.nan) if self.settings.model.frozen else codes
        new_classes, remembered = (codes, codes) if ahead is None or self.settings.model.frozen else ahead
        learns, before = np.empty(count, np.bool_), np.empty(count, np.int64)
        learned = count_steps(codes, self.learned, learns, before)
        probabilities = np.empty((count, self.probability_columns))
        class_scores = np.empty((count, len(self.classes) * (self._task == "multiclass")))
        raw = RawPredictions(np.empty(count), np.empty(count), probabilities, np.empty(count), before, class_scores)
        call = Call(steps, before, as_scored, history)
        for first, rows in self.encoder.encode(steps.cells, learns, steps.events, bad_values):
            if rows.shape[1] != self._width:
                self._width = rows.shape[1]
                self._grow()
            for start, stop in self._spans(new_classes, first, first + len(rows)):
                span, brings_class = slice(start, stop), new_classes[start] == self._known
                own_codes = codes[span], remembered[span]
                self._run_span(rows[start - first : stop - first], own_codes, brings_class, call, raw, span)
        self.learned = learned
        return raw

    @property
    def probability_columns(self) -> int:
        """How many probabilities the model gives for each row."""
        if self._task == "regression" or not self.learner.gives_probabilities:
            return 0
        return 2 if self._task == "binary" else len(self.classes)

    def _spans(self, codes: Codes, first: int, last: int) -> list[tuple[int, int]]:
        """Cut a range of rows so that each row that brings a class stands alone."""
        if self._known == len(self.classes):
            return [(first, last)]
        present, rows = np.unique(codes[first:last], return_index=True)
        new = first + rows[present >= self._known]
        return list(pairwise(sorted({first, last, *new.tolist(), *(new + 1).tolist()})))

    def _run_span(
        self, rows: Singles, both: tuple[Codes, Codes], brings_class: bool, call: Call, out: RawPredictions, span: slice
    ) -> None:
        (codes, remembered), known = both, self._known

        def run(targets: Doubles, to_remember: Doubles | None = None) -> Doubles:
            if self.stacked is None:
                return self.learner.run(rows, targets)
            own = targets, targets if to_remember is None else to_remember
            return self.stacked.run(rows, *own, call, span.start, is_settled=self._task != "binary" or known == 2)

        if self._task == "regression":
            out.predicted[span] = out.scores[span] = self._run_regression(run, rows, codes, call.steps)
            return
        if brings_class:
            self._known += 1
            self._grow()
        if self._task == "multiclass":
            outputs = run(codes, remembered)
            if (default := self._default_code(call.learned[span.start], known)) is not None:
                outputs[call.learned[span] == 0, default] = DEFAULT_MARGIN
            for code in self.classes.dropped:
                outputs[:, code] = _IMPOSSIBLE
            out.class_scores[span, : self._known] = outputs
            decide_multiclass(outputs, known, out.predicted[span], out.scores[span], out.probabilities[span])
            return
        positive = self.classes.positive
        signs = np.empty((2, len(codes)))
        sign_codes(codes, remembered, positive ^ self.is_reversed, signs)
        margins = run(signs[0], signs[1])[:, 0]
        out.scores[span] = 0 - margins if self.is_reversed else margins
        if (default := self._default_code(call.learned[span.start], known)) is not None:
            out.scores[span][call.learned[span] == 0] = DEFAULT_MARGIN if default == positive else -DEFAULT_MARGIN
        probabilities = out.probabilities[span], out.positive_probabilities[span]
        decide_binary(out.scores[span], known, positive, out.predicted[span], *probabilities)
        if known == 2:
            rows_of = out.scores[span], probabilities[1], call.steps.records[span], call.learned[span]
            self.cut.apply(*rows_of, positive, out.predicted[span])

    def _default_code(self, learned: int, known: int) -> int | None:
        """The default label's code, while nothing has been learned."""
        if learned or self.settings.late_labels.default is None:
            return None
        (code,), _ = self.classes.read([self.settings.late_labels.default], add=False)
        return int(code) if 0 <= code < known else None

    def _run_regression(
        self, run: Callable[[Doubles], Doubles], rows: Singles, targets: Doubles, steps: Steps
    ) -> Doubles:
        if self._target_scaler is None:
            values = run(targets)[:, 0]
        else:
            scaled, centre, spread = self._target_scaler.transform(targets)
            values = centre + spread * run(scaled)[:, 0]
            if self._calibration:
                # A journal of format 1 must replay as it was served, with nothing added to the model.
                own = targets if steps.admits_fields else np.full(len(targets), np.nan)
                self._calibration.run(rows, own, centre, spread, values)
        return np.fmin(np.fmax(values, -MAX_TARGET), MAX_TARGET)

    def predictions(self, raw: RawPredictions, chosen: Integers, rows: Integers, generation: int = 0) -> Predictions:
        """Put the `chosen` rows of `raw`, in rising order, in the user's terms, numbered as `rows`."""
        if len(chosen) < len(raw.steps):
            raw = RawPredictions._make(column[chosen] for column in raw)
        predicted, scores, probabilities, positive_probabilities, steps, _ = raw
        if self._task == "regression":
            return Predictions(rows, predicted.tolist(), scores, steps, generation=generation)
        values = self.classes.by_code[predicted.astype(np.int64)].tolist()
        served = None
        if self.learner.gives_probabilities:
            served = positive_probabilities if self._task == "binary" else probabilities
        return Predictions(rows, values, scores, steps, served, self.classes.names, generation=generation)

    def to_state(self) -> State:
        return {
            "learned": self.learned,
            "classes": self.classes.to_state(),
            "is_reversed": self.is_reversed,
            "encoder": self.encoder.to_state(),
            "target_scaler": self._target_scaler and self._target_scaler.to_state(),
            "calibration": self._calibration and self._calibration.to_state(),
            "learner": self.learner.to_state(),
            "stacked": self.stacked and self.stacked.to_state(),
            "keeps_format_1": self.keeps_format_1,
            "reading": msgspec.to_builtins(self.reading),
            "cut": self.cut.to_state(),
        }

    @classmethod
    def from_state(cls, settings: ShardSettings, state: State) -> Self:
        """Raises StateError, or ConfigError if the settings can't be used at all."""
        model = cls(settings)
        model.learned = value_of(state, "learned", int)
        require(0 <= model.learned < 2**62, "the count of labels learned")
        model.classes = Classes.from_state(settings.model, part_of(state, "classes"))
        model.is_reversed = value_of(state, "is_reversed", bool)
        model.encoder = Encoder.from_state(settings.features, part_of(state, "encoder"))
        if model._target_scaler is not None:
            model._target_scaler = TargetScaler.from_state(part_of(state, "target_scaler"))
        model.learner = restore_learner(settings.model, part_of(state, "learner"))
        model._known, model._width = len(model.classes), len(model.encoder.columns)
        if isinstance(model.learner, Auto):
            stored = None if state.get("stacked") is None else part_of(state, "stacked")
            sizes = model.encoder.columns.indicators, model._outputs
            model.stacked = Stacked.from_state(settings, model.learner, *sizes, stored)
        if model._calibration:
            model._calibration.grow(model._width)
            if state.get("calibration") is not None:
                model._calibration = Calibration.from_state(model._width, part_of(state, "calibration"))
        try:
            outputs = model.learner.run(np.zeros((0, model._width), np.float32), np.zeros(0)).shape[1]
        except InputError:
            raise StateError("the stored state is damaged: the learner has other columns") from None
        require(outputs == model._outputs, "the learner has other classes")
        model.keeps_format_1 = value_of(state, "keeps_format_1", bool)
        model.reading = value_of({"reading": {}} | state, "reading", Reading)
        model.cut = Cut(None if state.get("cut") is None else part_of(state, "cut"))
        model.configure(settings)
        return model


def check_default(settings: ShardSettings, classes: Classes) -> None:
    """Raise ConfigError unless `late_labels.default` is a label that such a model can learn."""
    labels = [settings.late_labels.default]
    _, faults = read_targets(labels) if settings.model.task == "regression" else classes.read(labels, add=False)
    if faults:
        raise ConfigError(f"late_labels.default: {faults[0].detail}")


def accepted(count: int, rejections: list[Rejection]) -> Flags:
    """Flag the rows that weren't rejected."""
    flags = np.empty(count, np.bool_)
    flags.fill(True)
    if rejections:
        flags[[rejection.row for rejection in rejections]] = False
    return flags
