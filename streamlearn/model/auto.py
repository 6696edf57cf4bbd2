"""`auto`: the features of each row, the members' scores on them, and one blend of those scores."""

from typing import Any, cast

import numpy as np
from msgspec import to_builtins

from streamlearn.compiled.array_types import Doubles, Flags, Singles
from streamlearn.compiled.key_table import KeyTable
from streamlearn.compiled.sharing import run_all
from streamlearn.config.settings import PAPER_KEYS, ShardSettings
from streamlearn.errors import ConfigError
from streamlearn.features.columns import ColumnMap, FieldDescription
from streamlearn.features.columns_kernel import Limits
from streamlearn.features.enricher import Enricher
from streamlearn.features.screen import Screen
from streamlearn.features.standardising import LEAST_VARIANCE, MOMENTS, standardise
from streamlearn.learners.blend import Blend
from streamlearn.learners.mean import Mean
from streamlearn.learners.member import INDICATOR, NUMBER, Examples, Usage, shares
from streamlearn.learners.relevance import Relevance
from streamlearn.learners.rows import MULTICLASS, REGRESSION, TASKS
from streamlearn.learners.sparse import TokenRows
from streamlearn.learners.trees.member import Trees
from streamlearn.learners.voids import Voids
from streamlearn.model import influence, members
from streamlearn.model.learner import Learner, LearnerDescription
from streamlearn.steps import AFRESH, Steps
from streamlearn.stored import NewerFormatError, State, array_of, part_of, require, value_of

# In multiclass the sparse scores of so many classes are derived features.
SCORED_CLASSES = 16
# What has proved useful is admitted whenever the labels have grown by about an eighth, within these counts.
SHORTEST_REVIEW, LONGEST_REVIEW = 16, 4096
# These bound the memory for the rows' features and scores, and for their tokens.
_ROWS_AT_ONCE, _VALUES_AT_ONCE, _TOKEN_ROWS_AT_ONCE = 4096, 2**19, 512
# So many rows are worth a second core.
_LEAST_SHARED_ROWS = 600
_LARGEST_RAW = 3e38
_FIRST_WEIGHED, _WEIGHED_EVERY = 512, 2**15


class Auto(Learner):
    """Its members take one matrix: the encoder's columns and the derived features, in the order in which they came.

    Nothing is derived, and there are no tokens, until a field is learned that is more than a number.
    """

    STORED = ("_sparse", "_mean", "_blend", "_moments", "_relevance", "_screen", "_voids")
    # Every category is learned as a token, so only the first that recur get a column.
    limits = Limits(categories=128, field_categories=32, ignores_the_rest=False)
    enricher: Enricher

    def __init__(self, settings: ShardSettings, columns: ColumnMap) -> None:
        """`columns` are the encoder's, which it only reads."""
        if given := ", ".join(key for key in PAPER_KEYS if getattr(settings.model, key) is not None):
            raise ConfigError(
                f"learner auto tunes itself and takes no {given}: remove that, or set learner to dualsgd or fogd"
            )
        self.gives_probabilities = settings.model.task != "regression"
        self._task, self._seed = TASKS[settings.model.task], int(settings.model.seed)
        self._encoded, self._table_bytes = columns, settings.features.max_table_mib * 2**20
        self._indicators, self._outputs = np.zeros(0, np.bool_), 0
        # For each column of the matrix the encoder's column, or the complement of a derived feature's place.
        self._columns = np.zeros(0, np.int64)
        self._moments = np.zeros((MOMENTS, 0))
        self._mean, self._relevance, self._screen = Mean(self._task), Relevance(self._task), Screen(self._task)
        self._voids = Voids(self._seed) if settings.late_labels.void else None
        self._line_up(members.new_lineup(self._task))
        self._fit_blend(is_new=True)

    def _line_up(self, lineup: members.Lineup) -> None:
        self._lineup, self._members = lineup, members.members_of(self._task, self._seed, lineup)
        self._sparse = members.sparse_of(self._task, lineup, self._table_bytes)
        # The first derived features are the sparse scores.
        self._sparse_features = SCORED_CLASSES if self._task == MULTICLASS else len(lineup.sparse)
        self.enricher = Enricher(self._task, self._sparse_features, self._table_bytes)
        self._blend, self._inputs = Blend(self._task), list[str]()

    def configure(self, settings: ShardSettings, learned: int) -> None:
        self._sparse.bound(settings.features.max_table_mib * 2**20)
        self.enricher.bound(settings.features.max_table_mib * 2**20)
        self.enricher.fields.set_entities(settings.features.entities)
        self._voids = (self._voids or Voids(self._seed)) if settings.late_labels.void else None
        if isinstance(trees := self._members.get("trees"), Trees):
            trees.keeps_old_rows = bool(self._voids)
        self._follow_fields(learned)

    def grow(self, indicators: Flags, outputs: int) -> None:
        self._columns = np.append(self._columns, np.arange(len(self._indicators), len(indicators)))
        self._indicators, self._outputs = indicators, outputs
        self._grow_members()

    def _follow_fields(self, learned: int) -> None:
        """Make room for the features that the enricher derives now."""
        had, derived = self._moments.shape[1], len(self.enricher.fields.owners) * bool(self.enricher.fields)
        self._columns = np.append(self._columns, ~np.arange(had, derived))
        self._moments = np.pad(self._moments, ((0, 0), (0, derived - had)))
        # A score that hardly varies says little, and must not be blown up.
        self._moments[LEAST_VARIANCE, had : self._sparse_features] = 1
        self._fit_blend(is_new=not learned)
        self._grow_members()

    def _scored_by(self) -> list[str]:
        """The descriptions of the scores, in the order in which `_run_span` gets them."""
        given = [members.MEAN, *(text for member in self._members.values() for text in member.descriptions)]
        of_tokens = [*[members.VOTES] * (self._task == MULTICLASS), *self._sparse.descriptions]
        return given + of_tokens if self._moments.size else given

    def _fit_blend(self, *, is_new: bool) -> None:
        """Scores that join a blend which has learned start at zero weight."""
        given = self._scored_by()
        if len(given) > len(self._inputs):
            self._inputs += [text for text in given if text not in self._inputs]
            self._blend.grow(members.first_weights(self._inputs), starts_again=is_new)
        self._order = np.array([given.index(text) for text in self._inputs])

    def _grow_members(self) -> None:
        of_encoder = np.where(self._indicators, INDICATOR, NUMBER).astype(np.uint8)
        self._roles = self._in_matrix(of_encoder, self.enricher.fields.roles[: self._moments.shape[1]])
        self._sparse.grow(self._roles, self._outputs)
        for member in self._members.values():
            member.grow(self._roles, self._outputs)
        self._relevance.grow(self._roles)
        if self._voids:
            self._voids.grow(self._roles)
        self.derived_sizes = self._moments.shape[1], 1 + self._outputs * len(self._inputs)

    def _in_matrix(self, of_encoder: Any, of_derived: Any) -> Any:
        """Put values for the encoder's columns and for the derived features in the matrix's order."""
        return np.concatenate((of_encoder, of_derived[..., ::-1]), axis=-1).take(self._columns, axis=-1)

    def run(self, matrix: Singles, steps: Steps) -> Doubles:
        """A run of rows ends where a field is added and at each review, which keeps results independent of batches."""
        fields, count, start, parts = self.enricher.fields, len(steps), 0, []
        learns = ~(np.isnan(steps.targets) & np.isnan(steps.remembered_targets))
        while start < count:
            review = _next_review(int(steps.learned[start]))
            most = min(_ROWS_AT_ONCE, _VALUES_AT_ONCE // (len(self._columns) + self.derived_sizes[1]) + 1)
            stop = min(start + most, int(steps.learned.searchsorted(review)))
            if not steps.only_scores:
                if fields.next_due(steps.cells, learns, steps.is_recorded, start, start + 1) == start:
                    fields.admit(steps.cells, start, learns=bool(learns[start]), records=bool(steps.is_recorded[start]))
                    self._follow_fields(int(steps.learned[start]))
                stop = fields.next_due(steps.cells, learns, steps.is_recorded, start + 1, stop)
            parts.append(self._run_span(matrix[start:stop], steps[start:stop]))
            if steps.learned[stop - 1] + 1 == review and not np.isnan(steps.targets[stop - 1]):
                self._review(review)
            start = stop
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _review(self, learned: int) -> None:
        fields, derived = self.enricher.fields, len(self.enricher.fields.owners)
        proven = self._relevance.review()
        if self._voids:
            self._voids.keep_rows(cast(Trees, self._members["trees"]), LONGEST_REVIEW)
        for column in self._columns[proven & (self._roles == NUMBER)].tolist() if fields.has_entities else ():
            fields.compare(*self._encoded.field_of(column))
        if self._screen.admit_to(fields) or len(fields.owners) > derived:
            self._follow_fields(learned)
        if learned % _WEIGHED_EVERY == 0 or (learned >= _FIRST_WEIGHED and learned.bit_count() == 1):
            self._weigh_fields(min(_WEIGHED_EVERY / learned, 0.5) if self.usual_weights else 1.0)

    def _weigh_fields(self, share: float) -> None:
        """`share` is that of the labels since the last time, among all."""
        now = {field.name: round(field.weight or 0, 4) for field in self.describe(self._encoded)[0]}
        usual = {name: (1 - share) * self.usual_weights.get(name, 0) + share * now[name] for name in sorted(now)}
        self.usual_weights = {name: weight for name, weight in usual.items() if weight}

    def _run_span(self, matrix: Singles, steps: Steps) -> Doubles:
        means, of_tokens = self._mean.run(steps.targets, steps.relative_weights, self._outputs), []
        in_order = steps.targets
        if self._task == REGRESSION and steps.is_straggler is not None:
            # These are all huge, and would be the last that members learn of their hour and weekday.
            in_order = np.where(steps.is_straggler, np.nan, in_order)
        if self._voids:
            steps.void_targets = np.where(np.isnan(steps.targets), np.nan, -1.0)
            if steps.is_void is not None:
                steps.void_targets[steps.is_void] = 1
            steps.void_log_odds = np.full(len(steps), -np.inf, np.float32)
        raw = steps.raw.clip(-_LARGEST_RAW, _LARGEST_RAW).astype(np.float32)
        if self._moments.size:
            features = np.empty((len(steps), self.derived_sizes[0]), np.float32)
            of_tokens.append(self._run_tokens(steps, in_order, means * self._lineup.starts_from_mean, features))
            features = self._as_scored(features, steps)
            raw = self._in_matrix(raw, features)
            standardise(self._moments, steps.targets, features)
            matrix = self._in_matrix(matrix, features)
        examples = Examples(matrix, raw, in_order, steps.relative_weights, means, self._relevance.factors)
        jobs = [job for member in self._members.values() for job in member.jobs(examples)]
        of_matrix = run_all(jobs, is_long=len(steps) >= _LEAST_SHARED_ROWS)
        scores = np.concatenate([means[None], *of_matrix, *of_tokens], dtype=np.float32)[self._order]
        lasting = [members.TREES, *self._sparse.descriptions * len(of_tokens)] if self._voids else []
        remembered = scores[list(map(self._inputs.index, lasting))]
        blended = self._blend.run(
            scores, steps.targets, steps.relative_weights, steps.learned, self._as_served(scores, steps)
        )
        if not steps.only_scores:
            self._relevance.observe(matrix, steps.targets, steps.relative_weights)
            self._screen.observe(steps, self.enricher.fields, blended)
        if self._voids:
            self._voids.run(examples, steps.void_targets, steps.void_log_odds, remembered, blended)
        return blended

    def _run_tokens(self, steps: Steps, targets: Doubles, offsets: Singles, features: Singles) -> Singles:
        """Fill in the derived features, and return the categories' votes in multiclass, and the sparse scores."""
        parts = []
        for start in range(0, len(steps), _TOKEN_ROWS_AT_ONCE):
            span = slice(start, min(start + _TOKEN_ROWS_AT_ONCE, len(steps)))
            found = self.enricher.enrich(steps[span], self._outputs)
            rows = TokenRows(found.singles, found.pairs, targets[span], steps.relative_weights[span], offsets[span])
            sparse = self._sparse.run(rows)
            if self._voids:
                steps.void_log_odds[span] = self._voids.run_tokens(rows, steps.void_targets[span])
            as_features = sparse[0, :, :SCORED_CLASSES] if self._task == MULTICLASS else sparse[:, :, 0].T
            features[span] = found.features
            features[span, : as_features.shape[1]] = as_features - offsets[span, :SCORED_CLASSES]
            parts.append(np.concatenate([found.votes[None], sparse]) if self._task == MULTICLASS else sparse)
        return np.concatenate(parts, axis=1)

    def _as_scored(self, features: Singles, steps: Steps) -> Singles:
        """Each step's derived features as they were when its event was scored."""
        if steps.history is not None:
            fresh, earlier = features[:, self._sparse_features :], steps.history[:, self._sparse_features :]
            np.copyto(fresh, earlier, where=~np.isnan(fresh) & (earlier != AFRESH))
        return steps.kept_features.recall(steps, features) if steps.kept_features else features

    def _as_served(self, scores: Singles, steps: Steps) -> Singles:
        """Put back the scores that each step's event got, and return how many labels had been learned by then.

        A member's present score may owe much to the labels just before this one, which no prediction can. The count is
        NaN, and the present scores stay, where not all were kept or they are of a model with under half today's labels.
        """
        learned = steps.learned.astype(np.float32)
        if not steps.kept_scores:
            return learned
        by_step = scores.transpose(1, 2, 0)
        served = steps.kept_scores.recall(steps, np.column_stack([learned, by_step.reshape(len(steps), -1)]))
        is_usable = ~np.isnan(served[:, -1]) & (2 * served[:, 0] >= learned)
        np.copyto(by_step, served[:, 1:].reshape(by_step.shape), where=is_usable[:, None, None])
        return np.where(is_usable, served[:, 0], np.float32(np.nan))

    def usage(self) -> Usage:
        return self._members["kernels"].usage()

    def tables(self) -> dict[str, KeyTable]:
        tables = {"tokens": self._sparse.singles, "pairs": self._sparse.pairs, "labels": self.enricher.labels}
        return tables | {"entities": self.enricher.entities, "entity_pairs": self.enricher.pair_events}

    def _influence(self) -> tuple[influence.Weights, Doubles, Doubles]:
        """That of the blend's inputs, of the encoder's columns and of the derived features."""
        weights = influence.of_inputs(self._inputs, self._blend.weights)
        by_column = influence.of_columns(self._members.values(), weights, len(self._columns))
        return weights, by_column[self._columns >= 0], by_column[self._columns < 0]

    def influence(self, columns: int) -> Doubles:
        return shares(self._influence()[1])

    def describe(self, columns: ColumnMap) -> tuple[list[FieldDescription], list[LearnerDescription]]:
        weights, of_encoded, of_derived = self._influence()
        by_tokens = influence.of_tokens(self.enricher, self._sparse, weights, of_derived) if self._moments.size else {}
        fields = influence.weighted_fields(columns, of_encoded, self.enricher, by_tokens)
        return fields, [LearnerDescription(*pair) for pair in weights.items()]

    def to_state(self) -> State:
        return super().to_state() | {
            "lineup": to_builtins(self._lineup),
            "members": {name: member.to_state() for name, member in self._members.items()},
            "inputs": list(self._inputs),
            "enricher": self.enricher.to_state(),
            "columns": self._columns,
            "usual_weights": self.usual_weights,
        }

    def load(self, state: State) -> None:
        stored, inputs = part_of(state, "members"), value_of(state, "inputs", list[str])
        try:
            self._line_up(value_of(state, "lineup", members.Lineup))
            loaded = {name: self._members[name] for name in stored}
        except KeyError as error:
            raise NewerFormatError(f"the model has a member that this release doesn't know ({error})") from None
        self.enricher.load(part_of(state, "enricher"))
        derived, width = len(self.enricher.fields.owners) * bool(self.enricher.fields), len(self._indicators)
        self._columns = array_of(state, "columns", np.int64, (width + derived,))
        require((np.sort(self._columns) == np.arange(-derived, width)).all(), "the order of columns")
        self._moments = np.zeros((MOMENTS, derived))
        is_listed = inputs[:1] == [members.MEAN] and len(set(inputs) & set(self._scored_by())) == len(inputs) > 1
        require(is_listed, "the blend's inputs")
        self._inputs, self.usual_weights = inputs, value_of(state, "usual_weights", dict[str, float])
        self._blend.grow(members.first_weights(inputs), starts_again=False)
        self._grow_members()
        super().load(state)
        for name, member in loaded.items():
            member.load(part_of(stored, name))
        self._fit_blend(is_new=False)
        self._grow_members()


def _next_review(learned: int) -> int:
    period = min(max(1 << learned.bit_length() >> 4, SHORTEST_REVIEW), LONGEST_REVIEW)
    return learned - learned % period + period
