"""`auto`: members on columns, on tokens and on derived features, and a blend of their scores.

A kernel suffers from every input that says nothing. So the first ensemble never sees a derived feature, and the blend
can always fall back on it.
"""

from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags, Singles
from streamlearn.compiled.key_table import KeyTable
from streamlearn.compiled.sharing import run_all
from streamlearn.config.settings import PAPER_KEYS, ShardSettings
from streamlearn.errors import ConfigError
from streamlearn.features.columns import ColumnMap, FieldDescription
from streamlearn.features.columns_kernel import NONE, Limits
from streamlearn.features.enricher import Enricher
from streamlearn.features.standardising import MOMENTS, standardise
from streamlearn.learners.blend import Blend
from streamlearn.learners.ensemble import Ensemble
from streamlearn.learners.member import (
    DERIVED,
    FOR_TREES,
    INDICATOR,
    NUMBER,
    Examples,
    Member,
    Usage,
    shares,
    stored_members,
)
from streamlearn.learners.rows import MULTICLASS, TASKS
from streamlearn.learners.sparse import DESIGNS, Sparse, TokenRows
from streamlearn.model import members
from streamlearn.model.learner import Learner, LearnerDescription
from streamlearn.steps import AFRESH, Steps
from streamlearn.stored import State, array_of, part_of, require

# In multiclass the sparse scores of so many classes are derived features.
SCORED_CLASSES = 16
# A model that had learned from numbers alone serves as before while its new members learn this many labels.
WARM_UP_LABELS = 200
# These bound the memory for the rows' derived features, and for their tokens.
_ROWS_AT_ONCE, _TOKEN_ROWS_AT_ONCE = 2048, 512
# So many rows are worth a second core.
_LEAST_SHARED_ROWS = 600


class Auto(Learner):
    """The first ensemble runs alone until a field other than a number is learned.

    The later members take one matrix: the encoder's columns and the derived features, in the order in which they came.
    """

    STORED = ("_ensemble", "_sparse", "_members", "_blend", "_moments", "_serves_from")
    # Every category is learned as a token, so only the first that recur get a column.
    limits = Limits(categories=128, field_categories=32, ignores_the_rest=False)
    enricher: Enricher

    def __init__(self, settings: ShardSettings) -> None:
        if given := ", ".join(key for key in PAPER_KEYS if getattr(settings.model, key) is not None):
            raise ConfigError(
                f"learner auto tunes itself and takes no {given}: remove that, or set learner to dualsgd or fogd"
            )
        self.gives_probabilities = settings.model.task != "regression"
        self._task, self._seed = TASKS[settings.model.task], int(settings.model.seed)
        # The first derived features are the sparse scores.
        self._sparse_features = SCORED_CLASSES if self._task == MULTICLASS else len(DESIGNS)
        self.enricher = Enricher(self._task, self._sparse_features, settings.features.max_table_mib * 2**20)
        self._ensemble = Ensemble(self._task, members.on_columns(self._task, self._seed))
        self._sparse = Sparse(self._task, settings.features.max_table_mib * 2**20)
        self._members: dict[str, Member[Examples]] = {}
        self._indicators, self._outputs = np.zeros(0, np.bool_), 0
        # For each column of the matrix the encoder's column, or the complement of a derived feature's place.
        self._columns = np.zeros(0, np.int64)
        self._moments = np.zeros((MOMENTS, 0))
        self._serves_from = 0

    def configure(self, settings: ShardSettings, learned: int) -> None:
        for table in self.tables().values():
            table.bound(settings.features.max_table_mib * 2**20)
        self.enricher.fields.set_entities(settings.features.entities)
        self._follow_fields(learned)

    def grow(self, indicators: Flags, outputs: int) -> None:
        self._columns = np.append(self._columns, np.arange(len(self._indicators), len(indicators)))
        self._indicators, self._outputs = indicators, outputs
        self._grow_members()

    def _follow_fields(self, learned: int) -> None:
        """Make room for the features that the enricher derives now."""
        if not len(fields := self.enricher.fields):
            return
        self._columns = np.append(self._columns, ~np.arange(self._moments.shape[1], len(fields.owners)))
        self._moments = np.pad(self._moments, ((0, 0), (0, len(fields.owners) - self._moments.shape[1])))
        if not self._members:
            self._set_members(members.on_derived_features(self._task, self._seed))
            self._serves_from = learned + min(learned, WARM_UP_LABELS)
            if learned >= WARM_UP_LABELS:
                self._blend.weights[:] = [text in self._ensemble.descriptions for text in self._inputs]
        self._grow_members()

    def _set_members(self, on_matrix: dict[str, Member[Examples]]) -> None:
        self._members = on_matrix
        of_history = [members.MEAN, members.VOTES] if self._task == MULTICLASS else [members.MEAN]
        given = [*self._ensemble.descriptions, *of_history, *self._sparse.descriptions]
        given += [text for member in on_matrix.values() for text in member.descriptions]
        self._inputs = sorted(given, key=list(members.FIRST_WEIGHTS).index)
        self._order = np.array([given.index(text) for text in self._inputs])
        self._blend = Blend(self._task, members.prior_of(self._task, self._inputs))

    def _grow_members(self) -> None:
        roles = np.where(self._indicators, INDICATOR, NUMBER).astype(np.uint8)
        self._ensemble.grow(roles, self._outputs)
        self._sparse.grow(roles, self._outputs)
        if self._members:
            of_derived = np.where(self.enricher.fields.for_trees_alone(), FOR_TREES, DERIVED).astype(np.uint8)
            for member in self._members.values():
                member.grow(self._in_matrix(roles, of_derived), self._outputs)
            self.derived_sizes = len(of_derived), self._outputs * len(self._inputs)

    def _in_matrix(self, of_encoder: Any, of_derived: Any) -> Any:
        """Put values for the encoder's columns and for the derived features in the matrix's order."""
        return np.concatenate((of_encoder, of_derived[..., ::-1]), axis=-1).take(self._columns, axis=-1)

    def run(self, matrix: Singles, steps: Steps) -> Doubles:
        """A run of rows ends where a field is added, which keeps results independent of batches."""
        fields, count, start, parts = self.enricher.fields, len(steps), 0, []
        learns = ~(np.isnan(steps.settled_targets) & np.isnan(steps.remembered_targets))
        due = count if steps.only_scores else fields.next_due(steps.cells, learns, steps.is_recorded, 0, count)
        while start < count:
            if due == start:
                fields.admit(steps.cells, start, learns=bool(learns[start]), records=bool(steps.is_recorded[start]))
                self._follow_fields(int(steps.learned[start]))
                due = fields.next_due(steps.cells, learns, steps.is_recorded, start + 1, count)
            span = slice(start, min(due, start + _ROWS_AT_ONCE) if self._members else due)
            run = self._run_all if self._members else self._run_ensemble
            parts.append(run(matrix[span], steps[span]))
            start = span.stop
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _run_ensemble(self, matrix: Singles, steps: Steps) -> Doubles:
        scores: Doubles = self._ensemble.run(Examples(matrix, steps.targets))[0]
        return scores

    def _run_all(self, matrix: Singles, steps: Steps) -> Doubles:
        is_long, targets = len(steps) >= _LEAST_SHARED_ROWS, steps.settled_targets
        features = np.empty((len(steps), self.derived_sizes[0]), np.float32)
        first_jobs: list[Any] = [partial(self._run_tokens, steps, features), partial(self._run_ensemble, matrix, steps)]
        of_tokens, of_ensemble = run_all(first_jobs, is_long=is_long)
        examples = Examples(self._in_matrix(matrix, self._as_scored(features, steps)), targets)
        of_matrix = run_all([partial(member.run, examples) for member in self._members.values()], is_long=is_long)
        scores = np.concatenate([of_ensemble[None], of_tokens, *of_matrix], dtype=np.float32)[self._order]
        if steps.kept_scores and steps.is_settled:
            # A member's present score may owe much to the labels just before this one, which no prediction can.
            by_step = scores.transpose(1, 2, 0)
            served = steps.kept_scores.recall(steps, by_step.reshape(len(steps), -1))
            targets = np.where(np.isnan(served).any(axis=1), np.nan, targets)
            by_step[...] = np.nan_to_num(served).reshape(by_step.shape)
        blended = self._blend.run(scores, targets)
        if steps.learned[0] >= self._serves_from:
            return blended
        return np.where((steps.learned < self._serves_from)[:, None], of_ensemble, blended)

    def _run_tokens(self, steps: Steps, features: Singles) -> Singles:
        """Fill in the derived features, and return the scores of label history and of the sparse member."""
        parts = []
        for start in range(0, len(steps), _TOKEN_ROWS_AT_ONCE):
            span = slice(start, min(start + _TOKEN_ROWS_AT_ONCE, len(steps)))
            found = self.enricher.enrich(steps[span], self._outputs)
            sparse = self._sparse.run(TokenRows(found.singles, found.pairs, steps.settled_targets[span]))
            as_features = sparse[0, :, :SCORED_CLASSES] if self._task == MULTICLASS else sparse[:, :, 0].T
            features[span] = found.features
            features[span, : as_features.shape[1]] = as_features
            parts.append(np.concatenate([found.scores[: 1 + (self._task == MULTICLASS)], sparse]))
        return np.concatenate(parts, axis=1)

    def _as_scored(self, features: Singles, steps: Steps) -> Singles:
        """Each step's derived features as they were when its event was scored, and then standardised."""
        if steps.history is not None:
            fresh, earlier = features[:, self._sparse_features :], steps.history[:, self._sparse_features :]
            np.copyto(fresh, earlier, where=~np.isnan(fresh) & (earlier != AFRESH))
        if steps.kept_features:
            features = steps.kept_features.recall(steps, features)
        standardise(self._moments, steps.settled_targets, features)
        return features

    def usage(self) -> Usage:
        return self._ensemble.usage()

    def tables(self) -> dict[str, KeyTable]:
        tables = {"tokens": self._sparse.singles, "pairs": self._sparse.pairs}
        return tables | {"labels": self.enricher.labels, "entities": self.enricher.entities}

    def influence(self, columns: int) -> Doubles:
        return self._ensemble.influence(columns)

    def describe(self, columns: ColumnMap) -> tuple[list[FieldDescription], list[LearnerDescription]]:
        """The fields' weights in recent scores sum to 1, and so do those of the blends' inputs."""
        weights, by_name = {"ensemble": 1.0}, defaultdict[str, float](float)
        by_column = self._ensemble.influence(len(columns))
        if self._members:
            weights = dict(zip(self._inputs, shares(self._blend.weights.clip(0)).tolist(), strict=True))
            of_members = sum(
                member.weighted_influence(weights, len(self._columns)) for member in self._members.values()
            )
            # A model that stays near the mean label still says which fields it would use.
            by_column = (weights["ensemble"] + 1e-3) * by_column + np.compress(self._columns >= 0, of_members)
            by_name.update(self._weights_of_fields(weights, np.compress(self._columns < 0, of_members)))
        plain = columns.fields()
        for field, weight in zip(plain, np.bincount(columns.owners, by_column, len(plain)), strict=True):
            by_name[field.name] += float(weight)
        fields, total = {field.name: field for field in (*plain, *self.enricher.describe())}, sum(by_name.values()) or 1
        for name, field in fields.items():
            field.weight = by_name[name] / total
        ensemble = weights.pop("ensemble")
        weights = {text: weight * ensemble for text, weight in self._ensemble.weights().items()} | weights
        return list(fields.values()), [LearnerDescription(*pair) for pair in weights.items()]

    def _weights_of_fields(self, weights: dict[str, float], of_derived: Doubles) -> dict[str, float]:
        fields = self.enricher.fields
        by_owner = np.bincount(fields.owners - NONE, of_derived, len(fields) + 1)
        # The sparse scores belong to no field, and are shared out as the tokens' own part is.
        of_tokens = by_owner[0] + sum(weights[text] for text in self._sparse.descriptions)
        by_field = by_owner[1:] + of_tokens * self._sparse.influence(len(fields))
        return dict(zip(fields.names, by_field.tolist(), strict=True))

    def to_state(self) -> State:
        if not self._members:
            return {"ensemble": self._ensemble.to_state()}
        return super().to_state() | {"enricher": self.enricher.to_state(), "columns": self._columns}

    def load(self, state: State) -> None:
        if "members" not in state:
            self._ensemble.load(part_of(state, "ensemble"))
            return
        self.enricher.load(part_of(state, "enricher"))
        derived, width = len(self.enricher.fields.owners), len(self._indicators)
        self._columns = array_of(state, "columns", np.int64, (width + derived,))
        require((np.sort(self._columns) == np.arange(-derived, width)).all(), "the order of columns")
        self._moments = np.zeros((MOMENTS, derived))
        self._set_members(stored_members(members.on_derived_features(self._task, self._seed), state))
        self._grow_members()
        super().load(state)
