"""Which scores of a binary task are predicted positive, under `model.threshold` or `model.flag_rate`."""

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags
from streamlearn.compiled.compiling import kernel
from streamlearn.config.settings import ModelConfig
from streamlearn.errors import ConfigError
from streamlearn.model.histogram import bin_of, probability_at
from streamlearn.model.quantile import BIN, SEEN, SHORTFALL, Arrays, Quantile, observe
from streamlearn.steps import Steps
from streamlearn.stored import Stored


class Threshold(Stored):
    """A task's decision rule. With a flag rate it owns the recent scores. It never changes what is learned."""

    STORED = ("_recent",)

    def __init__(self, config: ModelConfig, gives_probabilities: bool) -> None:
        """Raises ConfigError."""
        self._gives_probabilities = gives_probabilities
        self._rate: float | None = None
        self._recent: Quantile | None = None
        self.configure(config)

    def configure(self, config: ModelConfig) -> None:
        """Raises ConfigError."""
        keys = [f"model.{key}" for key in ("threshold", "flag_rate") if getattr(config, key) is not None]
        if len(keys) > 1:
            raise ConfigError("give model.threshold or model.flag_rate, not both")
        if keys and config.task != "binary":
            raise ConfigError(f"{keys[0]} is for a binary task, and this one is {config.task}")
        if config.threshold is not None and not self._gives_probabilities:
            raise ConfigError(
                "model.threshold needs probabilities: use `learner: auto` or `loss: logistic`, or set model.flag_rate"
            )
        if self._recent and self._rate not in (None, config.flag_rate):
            self._recent.figures[SHORTFALL] = 0
        self._threshold, self._rate = config.threshold, config.flag_rate
        self._recent = (self._recent or Quantile()) if self._rate else None

    def forget_scores(self) -> None:
        self._recent = self._recent and Quantile()

    @property
    def probability(self) -> float | None:
        """The probability from which events are flagged now. None until a flag rate has seen a score."""
        if self._recent is None:
            return 0.5 if self._threshold is None else self._threshold
        return probability_at(int(self._recent.figures[BIN])) if self._recent.figures[SEEN] else None

    def apply(self, steps: Steps, positive: int) -> None:
        """Overwrite the classes that a threshold of one half gave. A flag rate counts the recorded events.

        Steps that were scored with nothing learned are left alone, since their scores tell none from another.
        """
        if self._threshold is not None:
            classes = np.where(steps.probabilities[:, positive] >= self._threshold, positive, 1 - positive)
            np.copyto(steps.predicted, classes, where=steps.learned > 0)
        elif self._recent and self._rate:
            trained = steps[int(steps.learned.searchsorted(1)) : len(steps)]
            _flag(self._recent.arrays, self._rate, trained.scores, trained.is_recorded, positive, trained.predicted)


@kernel
def _flag(recent: Arrays, rate: float, margins: Doubles, is_recorded: Flags, positive: int, predicted: Doubles) -> None:
    _, figures = recent
    for row in range(len(margins)):
        score_bin = bin_of(margins[row])
        # Of equal scores, as many are flagged as the rate has room for.
        is_flagged = score_bin > figures[BIN] or (score_bin == figures[BIN] and figures[SHORTFALL] >= 0.5)
        predicted[row] = positive if is_flagged else 1 - positive
        if is_recorded[row]:
            observe(recent, rate, margins[row], is_flagged, 0.0)
