"""What a model holds, in the user's terms."""

from msgspec import Struct

from streamlearn.features.columns import ColumnMap, FieldDescription
from streamlearn.model.stacked import Stacked
from streamlearn.records import Label


class LearnerDescription(Struct):
    """One learner of `auto`'s ensemble, and its weight in the blend."""

    description: str
    weight: float


class Description(Struct, kw_only=True):
    # None unless the task is binary and both classes are known.
    positive_class: Label | None
    columns: int
    fields: list[FieldDescription]
    learners: list[LearnerDescription]


def describe_fields(
    columns: ColumnMap, stacked: Stacked | None
) -> tuple[list[FieldDescription], list[LearnerDescription]]:
    """The fields, and with `auto` their weights and its learners."""
    if stacked is None:
        return columns.fields(), []
    fields = {field.name: field for field in (*columns.fields(), *stacked.enricher.describe())}
    weights, learners = stacked.explain(columns)
    for name, field in fields.items():
        field.weight = weights[name]
    return list(fields.values()), [LearnerDescription(text, float(weight)) for text, weight in learners]
