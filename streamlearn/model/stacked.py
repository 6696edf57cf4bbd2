"""`auto` on a stream with ids, text, tags or times: tokens and history beside the ensemble, and a blend above."""

from collections import Counter
from typing import NamedTuple, Self

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags, Singles
from streamlearn.compiled.hashing import Integers
from streamlearn.compiled.key_table import KeyTable
from streamlearn.compiled.sharing import run_all
from streamlearn.config.settings import ShardSettings
from streamlearn.features.columns import ColumnMap
from streamlearn.features.columns_kernel import NONE
from streamlearn.features.enricher import Enricher, Steps
from streamlearn.features.standardising import MOMENTS, standardise
from streamlearn.learners import stack
from streamlearn.learners.ensemble import Auto, shares
from streamlearn.learners.rows import MULTICLASS, TASKS
from streamlearn.learners.sparse import DESIGNS, Sparse
from streamlearn.model.as_scored import AsScored
from streamlearn.stored import State, array_of, part_of, require, value_of

# In multiclass the second ensemble sees the sparse scores of so many classes.
SCORED_CLASSES = 16
# A model that had learned without the stack serves as before while the stack learns this many labels.
WARM_UP_LABELS = 200
# These bound the memory for the rows' derived features, and for their tokens.
_ROWS_AT_ONCE, _TOKEN_ROWS_AT_ONCE = 2048, 512
# In a call's `history`, stands for what the model derives now.
AFRESH = np.inf


class Call(NamedTuple):
    """One call to a model: its steps, the labels learned before each, and with late labels what was derived."""

    steps: Steps
    learned: Integers
    as_scored: AsScored | None
    # For rows that are scored again: the derived features that each one's event had, or AFRESH.
    history: Singles | None = None


class Stacked:
    """Runs a `Model`'s ensemble, and owns all that is added to it once a field other than a number is learned.

    Until then it passes rows straight on. The stack's columns are the encoder's and the derived features, in the
    order in which they came. Only `from_state` raises: StateError.
    """

    def __init__(self, settings: ShardSettings, ensemble: Auto) -> None:
        self._ensemble, self._task, self._seed = ensemble, TASKS[settings.model.task], settings.model.seed
        self._task_name = settings.model.task
        self._first_feature = SCORED_CLASSES if self._task == MULTICLASS else len(DESIGNS)
        self._most_bytes = settings.features.max_table_mib * 2**20
        self.enricher = Enricher(self._task, self._first_feature, self._most_bytes)
        self._outputs = 0
        self._sparse = Sparse(self._task, 0, self._most_bytes)
        self._stack: stack.Stack | None = None
        self._moments = np.zeros((MOMENTS, 0))
        self._indicators = np.zeros(0, np.bool_)
        # For each of the stack's columns the encoder's column, or the complement of a derived feature's place.
        self._columns = np.zeros(0, np.int64)
        self._serves_from = 0

    @property
    def derived_sizes(self) -> tuple[int, int]:
        """How many features and how many scores are derived for an event."""
        if self._stack is None:
            return 0, 0
        return len(self.enricher.fields.owners), self._outputs * len(self._stack.descriptions)

    @property
    def tables(self) -> dict[str, KeyTable]:
        tokens, pairs = self._sparse.tables
        return {"tokens": tokens, "pairs": pairs, "labels": self.enricher.labels, "entities": self.enricher.entities}

    def configure(self, settings: ShardSettings, learned: int) -> None:
        """Take the entities and the tables' bound."""
        self._most_bytes = settings.features.max_table_mib * 2**20
        for table in self.tables.values():
            table.bound(self._most_bytes)
        self.enricher.fields.set_entities(settings.features.entities)
        self._fit_fields(learned)

    def grow(self, indicators: Flags, outputs: int) -> None:
        """Widen to the encoder's columns, of which the flagged ones are categories, and to so many outputs."""
        self._columns = np.append(self._columns, np.arange(len(self._indicators), len(indicators)))
        self._indicators, self._outputs = indicators, outputs
        self._sparse.grow(outputs)
        self._fit_learners()

    def run(
        self, rows: Singles, targets: Doubles, remembered: Doubles, call: Call, first: int, *, is_settled: bool
    ) -> Doubles:
        """Score and then learn the call's rows from `first` on, as a `Learner` does. Label history takes `remembered`.

        Until a binary task has met both classes it is not settled, and only the ensemble learns.
        """
        steps, fields, stop = call.steps, self.enricher.fields, first + len(rows)
        own_targets, remembered = (targets, remembered) if is_settled else np.full((2, len(rows)), np.nan)
        learns, start, due, parts = np.zeros(len(steps.events), np.bool_), first, stop, []
        if not steps.only_scores:
            learns[first:stop] = ((own_targets == own_targets) | (remembered == remembered)) & steps.admits_fields
            due = fields.next_due(steps.cells, learns, steps.records, start, stop)
        while start < stop:
            if due == start:
                fields.admit(steps.cells, start, learns=bool(learns[start]), records=bool(steps.records[start]))
                self._fit_fields(int(call.learned[start]))
                due = fields.next_due(steps.cells, learns, steps.records, start + 1, stop)
            end = due if self._stack is None else min(due, start + _ROWS_AT_ONCE)
            part = slice(start - first, end - first)
            if self._stack is None:
                parts.append(self._ensemble.run(rows[part], targets[part]))
            else:
                labels = targets[part], own_targets[part], remembered[part]
                parts.append(self._run_stack(self._stack, rows[part], labels, call, slice(start, end), is_settled))
            start = end
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _run_stack(
        self,
        top: stack.Stack,
        rows: Singles,
        labels: tuple[Doubles, Doubles, Doubles],
        call: Call,
        span: slice,
        is_settled: bool,
    ) -> Doubles:
        (ensemble_targets, targets, remembered), events = labels, call.steps.events[span]
        members = np.zeros((len(top.descriptions), len(rows), self._outputs), np.float32)
        features = np.empty((len(rows), len(self.enricher.fields.owners)), np.float32)
        alone = np.empty((len(rows), self._outputs))

        def run_tokens() -> None:
            for start in range(0, len(rows), _TOKEN_ROWS_AT_ONCE):
                part = slice(start, min(start + _TOKEN_ROWS_AT_ONCE, len(rows)))
                own = slice(span.start + part.start, span.start + part.stop)
                features[part] = self._run_tokens(call.steps, own, targets[part], remembered[part], members[:, part])

        def run_ensemble() -> None:
            members[stack.ENSEMBLE] = alone[:] = self._ensemble.run(rows, ensemble_targets)

        run_all([run_tokens, run_ensemble], is_long=len(rows) >= stack.LEAST_SHARED_ROWS)
        if call.history is not None:
            own, earlier = features[:, self._first_feature :], call.history[span, self._first_feature :]
            np.copyto(own, earlier, where=(own == own) & (earlier != AFRESH))
        if call.as_scored:
            features = call.as_scored.recall_features(span, events, features)
        standardise(self._moments, targets, features)
        top.score(np.concatenate((rows, features[:, ::-1]), axis=1).take(self._columns, axis=1), targets, members)
        if call.as_scored and call.as_scored.sources is not None and is_settled:
            # A member's present score may owe much to the labels just before this one, which no prediction can.
            by_row = members.transpose(1, 2, 0)
            served = call.as_scored.recall_scores(span, events, by_row.reshape(len(rows), -1))
            targets = np.where(np.isnan(served).any(axis=1), np.nan, targets)
            by_row[...] = np.nan_to_num(served).reshape(by_row.shape)
        blended = top.blend(members, targets)
        if call.learned[span.start] >= self._serves_from:
            return blended
        return np.where((call.learned[span] < self._serves_from)[:, None], alone, blended)

    def _run_tokens(
        self, steps: Steps, span: slice, targets: Doubles, remembered: Doubles, members: Singles
    ) -> Singles:
        """Fill in the members that go by tokens and history, and give the derived features."""
        found = self.enricher.enrich(steps, span, targets, remembered, self._outputs)
        sparse = self._sparse.run(found.singles, found.pairs, targets)
        members[stack.BASE], members[stack.VOTES] = found.base_scores, found.votes
        members[stack.SPARSE : stack.SPARSE + sparse.shape[2]] = sparse.transpose(2, 0, 1)
        inputs = sparse[:, :SCORED_CLASSES, 0] if self._task == MULTICLASS else sparse[:, 0]
        found.features[:, : inputs.shape[1]] = inputs
        return found.features

    def _fit_fields(self, learned: int) -> None:
        fields = self.enricher.fields
        if not len(fields):
            return
        self._columns = np.append(self._columns, ~np.arange(np.count_nonzero(self._columns < 0), len(fields.owners)))
        self._moments = np.pad(self._moments, ((0, 0), (0, len(fields.owners) - self._moments.shape[1])))
        if self._stack is None:
            self._stack = stack.Stack(self._task_name, self._seed, trusts_ensemble=learned >= WARM_UP_LABELS)
            self._serves_from = learned + min(learned, WARM_UP_LABELS)
        self._fit_learners()

    def _fit_learners(self) -> None:
        self._ensemble.grow(len(self._indicators), self._outputs)
        if self._stack is not None:
            self._stack.grow(self._roles(), self._outputs)

    def _roles(self) -> stack.Roles:
        of_encoder = np.where(self._indicators, stack.INDICATOR, stack.NUMBER)
        of_derived = np.where(self.enricher.fields.for_trees_alone(), stack.FOR_TREES, stack.DERIVED)
        return np.concatenate([of_encoder, of_derived[::-1]]).astype(np.uint8)[self._columns]

    def explain(self, columns: ColumnMap) -> tuple[dict[str, float], list[tuple[str, float]]]:
        """Shares that sum to 1: of each field by name in recent scores, and of each learner in the blends."""
        by_column, learners = self._ensemble.explain()
        fields, by_name = self.enricher.fields, Counter[str]()
        if self._stack is not None:
            weights, of_stack = shares(self._stack.weights), self._stack.explain()
            learners = [(name, weight * weights[stack.ENSEMBLE]) for name, weight in learners]
            learners += list(zip(self._stack.descriptions, weights.tolist(), strict=True))[1:]
            # A model that stays near the mean label still says which fields it would use.
            by_column = (weights[stack.ENSEMBLE] + 1e-3) * by_column + of_stack[self._columns >= 0]
            derived = np.bincount(fields.owners - NONE, of_stack[self._columns < 0], len(fields) + 1)
            # The sparse scores belong to no field, and are shared out as the tokens' own part is.
            of_tokens = derived[0] + weights[stack.SPARSE :][: len(self._sparse.designs)].sum()
            by_field = derived[1:] + of_tokens * shares(self._sparse.influence(len(fields)))
            by_name.update(dict(zip(fields.names, by_field.tolist(), strict=True)))
        plain = columns.fields()
        for field, weight in zip(plain, np.bincount(columns.owners, by_column, len(plain)), strict=True):
            by_name[field.name] += weight
        total = by_name.total() or 1
        return {name: float(weight / total) for name, weight in by_name.items()}, learners

    def to_state(self) -> State | None:
        """None while nothing has been added to the ensemble."""
        if self._stack is None:
            return None
        return {
            "enricher": self.enricher.to_state(),
            "sparse": self._sparse.to_state(),
            "stack": self._stack.to_state(),
            "moments": self._moments,
            "columns": self._columns,
            "serves_from": self._serves_from,
        }

    @classmethod
    def from_state(
        cls, settings: ShardSettings, ensemble: Auto, indicators: Flags, outputs: int, state: State | None
    ) -> Self:
        """Raises StateError."""
        self = cls(settings, ensemble)
        self._indicators, self._outputs, self._columns = indicators, outputs, np.arange(len(indicators))
        if state is None:
            self._sparse.grow(outputs)
            return self
        sizes = self._task, self._first_feature, self._most_bytes
        self.enricher = Enricher.from_state(*sizes, part_of(state, "enricher"))
        self._sparse = Sparse.from_state(self._task, outputs, self._most_bytes, part_of(state, "sparse"))
        features = len(self.enricher.fields.owners)
        self._moments = array_of(state, "moments", np.float64, (MOMENTS, features))
        self._columns = array_of(state, "columns", np.int64, (len(indicators) + features,))
        require((np.sort(self._columns) == np.arange(-features, len(indicators))).all(), "the order of columns")
        self._stack = stack.Stack.from_state(
            self._task_name, self._seed, self._roles(), outputs, part_of(state, "stack")
        )
        self._serves_from = value_of(state, "serves_from", int)
        return self
