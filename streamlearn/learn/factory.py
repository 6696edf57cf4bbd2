"""From settings to a learner."""

import functools
import logging
from typing import TYPE_CHECKING

from streamlearn.config.settings import PAPER_KEYS, ModelConfig
from streamlearn.errors import ConfigError
from streamlearn.learn.paper.learner import DualLearner
from streamlearn.learn.protocol import Learner
from streamlearn.stored import State

if TYPE_CHECKING:
    from streamlearn.learn.auto import Auto

log = logging.getLogger(__name__)


def create_learner(config: ModelConfig) -> Learner:
    """Return a learner that has seen nothing. Raises ConfigError for settings that don't fit together."""
    if config.learner == "auto":
        return _auto(config)(config.task, config.seed)
    if config.learner == "fogd" and (config.budget or config.merge):
        _warn_of_budget()
    return DualLearner(config)


def restore_learner(config: ModelConfig, state: State) -> Learner:
    """Rebuild a learner from its `to_state()`, under the settings that it had. Raises StateError."""
    if config.learner == "auto":
        return _auto(config).from_state(config.task, config.seed, state)
    return DualLearner.from_state(config, state)


@functools.cache
def _warn_of_budget() -> None:
    """No error, so that changing `learner` alone compares the two. Once, as every restore creates a learner."""
    log.warning("learner fogd keeps no support vectors, so budget and merge have no effect: frequencies sets its size")


def _auto(config: ModelConfig) -> "type[Auto]":
    if given := [key for key in PAPER_KEYS if getattr(config, key) is not None]:
        raise ConfigError(
            f"learner auto tunes itself and takes no {', '.join(given)}: remove that, or set learner to dualsgd or fogd"
        )
    from streamlearn.learn.auto import Auto

    return Auto
