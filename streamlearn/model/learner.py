"""What a model needs from `auto`, and from the paper's rules."""

import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping

from msgspec import Struct

from streamlearn.compiled.array_types import Doubles, Flags, Singles
from streamlearn.compiled.key_table import KeyTable
from streamlearn.config.settings import ShardSettings
from streamlearn.errors import ConfigError
from streamlearn.features.columns import ColumnMap, FieldDescription
from streamlearn.features.columns_kernel import Limits
from streamlearn.features.enricher import Enricher
from streamlearn.learners.member import Usage
from streamlearn.learners.paper.learner import DualLearner
from streamlearn.steps import Steps
from streamlearn.stored import State, Stored, require

log = logging.getLogger(__name__)


class LearnerDescription(Struct):
    """One of the scores that `auto` blends, and its weight."""

    description: str
    weight: float


class Learner(Stored, ABC):
    """Scores rows and learns their targets. Its results are the same bit for bit however they are cut into calls.

    Creating and configuring one raise ConfigError. `grow` comes before `run` and `load`.
    """

    # Whether scores are log odds: the sigmoid of a binary score, the softmax of multiclass ones.
    gives_probabilities: bool
    # How many categories a new model gives a column.
    limits = Limits()
    enricher: Enricher | None = None
    # How many derived features are kept for a waiting event, and how many numbers for the blend.
    derived_sizes = 0, 0
    # The fields' mean weights over its life, if it can tell.
    usual_weights: Mapping[str, float] = {}

    @abstractmethod
    def configure(self, settings: ShardSettings, learned: int) -> None: ...

    @abstractmethod
    def grow(self, indicators: Flags, outputs: int) -> None:
        """Widen to the encoder's columns, of which the flagged ones are categories, and to so many outputs."""

    @abstractmethod
    def run(self, matrix: Singles, steps: Steps) -> Doubles:
        """Score each step and then learn its target. The shape is (steps, outputs)."""

    def guard(self, steps: Steps) -> None:
        """Have a tape that is to learn a row abandoned, before it changes anything, if that row needs Python."""

    @abstractmethod
    def usage(self) -> Usage: ...

    def tables(self) -> dict[str, KeyTable]:
        return {}

    def influence(self, columns: int) -> Doubles | None:
        """Each of the encoder's columns' share in recent scores, if it can tell."""
        return None

    def describe(self, columns: ColumnMap) -> tuple[list[FieldDescription], list[LearnerDescription]]:
        return columns.fields(), []


class Paper(Learner):
    """DualSGD or FOGD, on the encoder's columns alone."""

    def __init__(self, settings: ShardSettings) -> None:
        self._config = config = settings.model
        if config.learner == "fogd" and (config.budget or config.merge):
            _warn_of_budget()
        self._rule = DualLearner(config)
        self.gives_probabilities = self._rule.gives_probabilities

    def configure(self, settings: ShardSettings, learned: int) -> None:
        if settings.features.entities or settings.features.text:
            raise ConfigError(f"features.{'entities' if settings.features.entities else 'text'} needs `learner: auto`")

    def grow(self, indicators: Flags, outputs: int) -> None:
        self._rule.grow(len(indicators), outputs)

    def run(self, matrix: Singles, steps: Steps) -> Doubles:
        return self._rule.run_checked(matrix, steps.targets, steps.relative_weights)

    def usage(self) -> Usage:
        return self._rule.usage()

    def to_state(self) -> State:
        return self._rule.to_state()

    def load(self, state: State) -> None:
        blank, self._rule = self._rule, DualLearner.from_state(self._config, state)
        require(self._rule.features == blank.features, "the learner has other columns")
        require(self._rule.outputs == blank.outputs, "the learner has other classes")


@functools.cache
def _warn_of_budget() -> None:
    """No error, so that changing `learner` alone compares the two. Once, as every restore creates a learner."""
    log.warning("learner fogd keeps no support vectors, so budget and merge have no effect: frequencies sets its size")
