"""From settings to a learner."""

import functools
import logging

from streamlearn.config.settings import PAPER_KEYS, ModelConfig
from streamlearn.errors import ConfigError
from streamlearn.learners.ensemble import Auto
from streamlearn.learners.paper.learner import DualLearner
from streamlearn.learners.protocol import Learner
from streamlearn.stored import State

log = logging.getLogger(__name__)


def create_learner(config: ModelConfig) -> Learner:
    """Return a learner that has seen nothing. Raises ConfigError for settings that don't fit together."""
    if config.learner == "auto":
        if given := ", ".join(key for key in PAPER_KEYS if getattr(config, key) is not None):
            raise ConfigError(
                f"learner auto tunes itself and takes no {given}: remove that, or set learner to dualsgd or fogd"
            )
        return Auto(config.task, config.seed)
    if config.learner == "fogd" and (config.budget or config.merge):
        _warn_of_budget()
    return DualLearner(config)


def restore_learner(config: ModelConfig, state: State) -> Learner:
    """Rebuild a learner from its `to_state()`, under the settings that it had. Raises StateError."""
    if config.learner == "auto":
        return Auto.from_state(config.task, config.seed, state)
    return DualLearner.from_state(config, state)


@functools.cache
def _warn_of_budget() -> None:
    """No error, so that changing `learner` alone compares the two. Once, as every restore creates a learner."""
    log.warning("learner fogd keeps no support vectors, so budget and merge have no effect: frequencies sets its size")
