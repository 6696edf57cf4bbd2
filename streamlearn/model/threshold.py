"""Which scores of a binary task are predicted positive, under `model.threshold` or `model.flag_rate`."""

import numpy as np

from streamlearn.compiled.array_types import Doubles, Flags
from streamlearn.compiled.compiling import kernel
from streamlearn.compiled.hashing import Integers
from streamlearn.config.settings import ModelConfig
from streamlearn.errors import ConfigError
from streamlearn.model.histogram import bin_of, probability_at
from streamlearn.model.quantile import BIN, SEEN, SHORTFALL, Quantile, observe
from streamlearn.stored import State


class Cut:
    """A `Model`'s decision rule. With a flag rate it owns the recent scores. It never changes what is learned."""

    def __init__(self, state: State | None = None) -> None:
        """`configure` must follow. Raises StateError."""
        self._threshold: float | None = None
        self._rate: float | None = None
        self._recent = None if state is None else Quantile.from_state(state)

    def configure(self, config: ModelConfig, gives_probabilities: bool) -> None:
        """Raises ConfigError."""
        keys = [f"model.{key}" for key in ("threshold", "flag_rate") if getattr(config, key) is not None]
        if len(keys) > 1:
            raise ConfigError("give model.threshold or model.flag_rate, not both")
        if keys and config.task != "binary":
            raise ConfigError(f"{keys[0]} is for a binary task, and this one is {config.task}")
        if config.threshold is not None and not gives_probabilities:
            raise ConfigError(
                "model.threshold needs probabilities: use `learner: auto` or `loss: logistic`, or set model.flag_rate"
            )
        if self._recent and self._rate not in (None, config.flag_rate):
            self._recent.figures[SHORTFALL] = 0
        self._threshold, self._rate = config.threshold, config.flag_rate
        self._recent = (self._recent or Quantile.blank()) if self._rate else None

    def forget_scores(self) -> None:
        self._recent = self._recent and Quantile.blank()

    @property
    def threshold(self) -> float | None:
        """The probability from which events are flagged now. None until a flag rate has seen a score."""
        if self._recent is None:
            return 0.5 if self._threshold is None else self._threshold
        return probability_at(int(self._recent.figures[BIN])) if self._recent.figures[SEEN] else None

    def apply(
        self,
        margins: Doubles,
        probabilities: Doubles,
        events: Flags,
        learned: Integers,
        positive: int,
        predicted: Doubles,
    ) -> None:
        """Overwrite the classes that a cut at one half gave. A flag rate counts the rows flagged in `events`.

        Rows that were scored with nothing `learned` are left alone, since their scores tell none from another.
        """
        if self._threshold is not None:
            np.copyto(predicted, np.where(probabilities >= self._threshold, positive, 1 - positive), where=learned > 0)
        elif self._recent and self._rate:
            trained = slice(learned.searchsorted(1), None)
            _flag(self._recent, self._rate, margins[trained], events[trained], positive, predicted[trained])

    def to_state(self) -> State | None:
        return None if self._recent is None else self._recent.to_state()


@kernel
def _flag(recent: Quantile, rate: float, margins: Doubles, events: Flags, positive: int, predicted: Doubles) -> None:
    for row in range(len(margins)):
        own, at = bin_of(margins[row]), recent.figures[BIN]
        # Of equal scores, as many are flagged as the rate has room for.
        is_flagged = own > at or (own == at and recent.figures[SHORTFALL] >= 0.5)
        predicted[row] = positive if is_flagged else 1 - positive
        if events[row]:
            observe(recent, rate, margins[row], is_flagged, 0.0)
