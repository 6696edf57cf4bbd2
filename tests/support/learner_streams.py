"""Small non-linear streams for the learners' tests."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from streamlearn.config.settings import FeaturesConfig, ModelConfig, ShardSettings
from streamlearn.learners.member import NUMBER, Examples
from streamlearn.model.model import Model
from streamlearn.records import Table
from streamlearn.steps import Steps
from streamlearn.stored import value_of


def stream(task, rows, features=3, seed=0, classes=4):
    """Rows that float32 holds exactly, and their noisy targets."""
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, (rows, features)).astype(np.float32)
    value = np.sin(3.0 * x[:, 0]) + x[:, 1] * x[:, -1] + 0.1 * random.normal(size=rows)
    if task == "multiclass":
        return x, np.digitize(value, np.linspace(-1.2, 1.2, classes + 1)[1:-1]).astype(float)
    return x, np.sign(value) if task == "binary" else value


def task_of(loss, classes=None):
    return "multiclass" if classes else "regression" if loss in ("l1", "epsilon_insensitive") else "binary"


def examples(rows, targets, weights=None, outputs=1):
    """With a mean label of 0, and every column proven."""
    rows, weights = np.array(rows, np.float32), np.ones(len(rows)) if weights is None else np.array(weights, float)
    means, relevance = np.zeros((len(rows), outputs), np.float32), np.ones(rows.shape[1], np.float32)
    return Examples(rows, rows, np.array(targets, np.float64), weights, means, relevance)


class OneMember:
    """A member of `auto` with the calls of the paper's learner. It gives its last score."""

    def __init__(self, member, features, outputs=1):
        self.member, self.outputs, self.to_state = member, outputs, member.to_state
        member.grow(np.full(features, NUMBER, np.uint8), outputs)

    def run(self, rows, targets, weights=None):
        return self.member.run(examples(rows, targets, weights, self.outputs))[-1]


class OnMatrix:
    """`auto` on scaled numbers, with the calls of the paper's learner."""

    def __init__(self, task, seed=0):
        self._model = Model(ShardSettings(model=ModelConfig(task=task, seed=seed), features=FeaturesConfig()))
        self.auto, self.usage, self.learned = self._model.learner, self._model.learner.usage, 0

    def grow(self, features, outputs):
        self.auto.grow(np.zeros(features, np.bool_), outputs)

    def run(self, rows, targets, weights=None):
        # A task gives it scaled targets.
        rows, targets, count = np.array(rows, np.float32), np.array(targets, np.float64).clip(-12, 255), len(targets)
        if not count:
            return self.run(np.zeros((1, rows.shape[1])), [np.nan])[:0]
        cells = self._model.read(Table((), np.zeros((count, 0))))
        steps = Steps(cells, np.zeros(count, np.int64), np.ones(count, np.bool_), targets)
        steps.targets, steps.remembered_targets, steps.raw = targets, targets, rows.astype(np.float64)
        steps.relative_weights = np.ones(count) if weights is None else np.array(weights, float)
        counts = self.learned + np.append(0, np.cumsum(targets == targets))
        steps.learned, self.learned = counts[:-1], int(counts[-1])
        return self.auto.run(rows, steps)

    def to_state(self):
        return {"auto": self.auto.to_state(), "learned": self.learned}

    def load(self, state):
        self.auto.load(state["auto"])
        self.learned = value_of(state, "learned", Annotated[int, Meta(ge=0, lt=2**62)])
