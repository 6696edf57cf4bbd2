"""What a model holds, in the user's terms."""

import numpy as np
from msgspec import Struct

from streamlearn.config.settings import LearnerName, ModelConfig, TaskName
from streamlearn.features.columns import Columns
from streamlearn.features.labels import Classes
from streamlearn.learn.protocol import Learner
from streamlearn.records import Label


class FieldDescription(Struct):
    """One of the user's fields. `kind` is "number" or "category". Only `auto` gives a weight."""

    name: str
    kind: str
    categories: int
    weight: float | None


class LearnerDescription(Struct):
    """One learner of `auto`'s bank, and its weight in the blend."""

    description: str
    weight: float


class Description(Struct, kw_only=True):
    task: TaskName
    learner: LearnerName
    learned: int
    # In the order of the columns of multiclass probabilities.
    classes: list[Label]
    # None unless the task is binary and both classes are known.
    positive_class: Label | None
    columns: int
    fields: list[FieldDescription]
    learners: list[LearnerDescription]


def describe(config: ModelConfig, classes: Classes, columns: Columns, learner: Learner, learned: int) -> Description:
    fields = columns.fields()
    weights: list[float | None] = [None] * len(fields)
    learners = []
    if hasattr(learner, "explain"):
        explanation = learner.explain()
        weights = np.bincount(columns.owners, explanation.feature_weights, len(fields)).tolist()
        learners = [LearnerDescription(text, float(weight)) for text, weight in explanation.learners]
    settled = config.task == "binary" and classes.full
    return Description(
        task=config.task,
        learner=config.learner,
        learned=learned,
        classes=list(classes.labels),
        positive_class=classes.labels[classes.positive_among(2)] if settled else None,
        columns=len(columns),
        fields=[FieldDescription(*field, weight) for field, weight in zip(fields, weights, strict=True)],
        learners=learners,
    )
