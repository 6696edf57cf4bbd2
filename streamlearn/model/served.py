"""What is kept of a prediction until its label is evaluated: a row of numbers, of which a task has the first few."""

import numpy as np

from streamlearn.config.settings import TaskName

# The prediction of a model or a baseline that knows no class yet. In regression a baseline has NaN.
NO_CLASS = -1.0

# What each predictor predicted.
MODEL, BASELINE, LAST_LABEL = range(3)
PREDICTORS = 3
# 1 if the model had learned anything, else 0. Then the event's weight, its score, and its value or NaN.
IS_TRAINED, WEIGHT, SCORE, VALUE = range(PREDICTORS, PREDICTORS + 4)

# The row of an event that stands for itself, and has no value.
BLANK = np.where(np.arange(VALUE + 1) == WEIGHT, 1, np.nan)[None]

SIZES: dict[TaskName, int] = {"multiclass": WEIGHT + 1, "binary": VALUE + 1, "regression": WEIGHT + 1}
