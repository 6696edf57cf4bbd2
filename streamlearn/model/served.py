"""What is kept of a prediction until its label is evaluated: a row of numbers, of which a task has the first few."""

import numpy as np

from streamlearn.compiled.array_types import Doubles
from streamlearn.config.settings import ShardSettings, TaskName
from streamlearn.records import Batch

# The prediction of a model or a baseline that knows no class yet. In regression a baseline has NaN.
NO_CLASS = -1.0

# What each predictor predicted.
MODEL, BASELINE, LAST_LABEL = range(3)
PREDICTORS = 3
# 1 if the model had learned anything, else 0. Then the event's weight, its score, and its value or NaN.
IS_TRAINED, WEIGHT, SCORE, VALUE = range(PREDICTORS, PREDICTORS + 4)

SIZES: dict[TaskName, int] = {"multiclass": WEIGHT + 1, "binary": VALUE + 1, "regression": WEIGHT + 1}


def notes_of(settings: ShardSettings) -> int:
    """How many **notes** follow: the incumbent's number, and a key for each field that has segments."""
    return 1 + len(settings.quality.segments) if settings.compare or settings.quality.segments else 0


def rows_of(batch: Batch, notes: Doubles, task: TaskName) -> Doubles:
    """For each of a batch's rows, what is known of it before it is scored."""
    rows = np.full((len(batch), SIZES[task] + notes.shape[1]), np.nan)
    rows[:, WEIGHT], rows[:, SIZES[task] :] = 1 if batch.weights is None else batch.weights, notes
    if batch.values is not None and task == "binary":
        rows[:, VALUE] = batch.values
    return rows
