"""What is kept of a prediction until its label is evaluated: a row of numbers, whose length depends on the task."""

from streamlearn.config.settings import TaskName

# Who predicted what. A baseline that had seen no label has NO_CLASS, or NaN in regression.
MODEL, BASELINE, LAST_LABEL = range(3)
PREDICTORS = 3
# 1 if the model had learned anything, else 0.
IS_TRAINED = PREDICTORS
# A binary task goes on with the margin.
SCORE = IS_TRAINED + 1
# Regression goes on with the interval, or NaN: how far it reached, the factor of those two, and the errors seen.
BELOW, ABOVE, FACTOR, ERRORS_SEEN = range(IS_TRAINED + 1, IS_TRAINED + 5)

# In place of the errors seen, for a prediction of a model that has been replaced.
OF_ANOTHER_MODEL = -1.0

SIZES: dict[TaskName, int] = {"multiclass": IS_TRAINED + 1, "binary": SCORE + 1, "regression": ERRORS_SEEN + 1}
