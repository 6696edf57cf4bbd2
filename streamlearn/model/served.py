"""What is kept of a prediction until its label is evaluated: a row of numbers, of which a task has the first few."""

from streamlearn.config.settings import TaskName

# The prediction of a model or a baseline that knows no class yet. In regression a baseline has NaN.
NO_CLASS = -1.0

# What each predictor predicted.
MODEL, BASELINE, LAST_LABEL = range(3)
PREDICTORS = 3
# 1 if the model had learned anything, else 0. Then its score.
IS_TRAINED, SCORE = range(PREDICTORS, PREDICTORS + 2)
# The interval, or NaN: how far it reached, the factor of those two, and the errors seen.
BELOW, ABOVE, FACTOR, ERRORS_SEEN = range(SCORE + 1, SCORE + 5)

# In place of the errors seen, for a prediction of a model that has been replaced.
OF_ANOTHER_MODEL = -1.0

SIZES: dict[TaskName, int] = {"multiclass": IS_TRAINED + 1, "binary": SCORE + 1, "regression": ERRORS_SEEN + 1}
