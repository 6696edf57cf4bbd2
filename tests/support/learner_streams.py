"""Small non-linear streams for the learners' tests."""

import numpy as np

from streamlearn.learners.ensemble import Ensemble
from streamlearn.learners.member import NUMBER, Examples
from streamlearn.learners.rows import TASKS
from streamlearn.model.members import on_columns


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


class OnMatrix:
    """`auto`'s first ensemble, or another member on examples, with the calls of the paper's learner."""

    def __init__(self, task, seed=0, member=None):
        self.member = member or Ensemble(TASKS[task], on_columns(TASKS[task], seed))
        self.to_state, self.usage = self.member.to_state, self.member.usage

    def grow(self, features, outputs):
        self.member.grow(np.full(features, NUMBER, np.uint8), outputs)

    def run(self, rows, targets):
        return self.member.run(Examples(np.array(rows, np.float32), np.array(targets, np.float64)))[0]
