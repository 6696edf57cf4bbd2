"""The settings of the paper's learners: their defaults, and which of them fit together."""

from typing import Final, NamedTuple

from streamlearn.config.settings import LossName, ModelConfig, TaskName
from streamlearn.errors import ConfigError
from streamlearn.learners.paper.losses import LOSS_CODES

# The first of each is the default.
LOSSES: Final[dict[TaskName, tuple[LossName, ...]]] = {
    "binary": ("logistic", "hinge", "smooth_hinge"),
    "multiclass": ("logistic", "hinge"),
    "regression": ("epsilon_insensitive", "l1"),
}

# Each support vector keeps its random features for the merge, at 8 bytes a frequency: 1 GiB in all.
MAX_BUDGET_TIMES_FREQUENCIES = 2**27
_NO_HORIZON = 2**62


class Rule(NamedTuple):
    """The settings as the compiled step takes them."""

    loss: int
    multiclass: bool
    gamma: float
    lam: float
    budget: int
    merge: int
    frequencies: int
    horizon: int
    average: bool
    tau: float
    epsilon: float


def rule_for(config: ModelConfig) -> Rule:
    """Fill in the defaults for `dualsgd` or `fogd`. Raises ConfigError.

    A stored model leaves out the settings that weren't given, so these defaults can never change.
    """
    losses = LOSSES[config.task]
    loss = config.loss or losses[0]
    if loss not in losses:
        raise ConfigError(f"loss {loss} doesn't fit a {config.task} task: use {' or '.join(losses)}")
    if config.learner == "fogd":
        # A budget of one is full as soon as a record joins, so all of the model is in random features.
        budget, merge, frequencies = 1, 1, config.frequencies or 1000
    else:
        budget, frequencies = config.budget or 100, config.frequencies or 200
        merge = config.merge or max(1, budget // 5)
    if merge > budget:
        raise ConfigError(f"merge ({merge}) can't be greater than budget ({budget})")
    if budget * frequencies > MAX_BUDGET_TIMES_FREQUENCIES:
        raise ConfigError(
            f"budget × frequencies is {budget * frequencies:,}, and the limit is "
            f"{MAX_BUDGET_TIMES_FREQUENCIES:,} (1 GiB of memory): lower one of them"
        )
    return Rule(
        loss=LOSS_CODES[loss],
        multiclass=config.task == "multiclass",
        gamma=float(config.gamma or 1.0),
        # A regression gradient doesn't shrink near the target, so its steps must start smaller.
        lam=float(config.lam or (1e-2 if config.task == "regression" else 3e-5)),
        budget=budget,
        merge=merge,
        frequencies=frequencies,
        horizon=config.horizon or _NO_HORIZON,
        average=bool(config.average),
        tau=float(config.tau or 0.5),
        epsilon=0.1 if config.epsilon is None else float(config.epsilon),
    )
