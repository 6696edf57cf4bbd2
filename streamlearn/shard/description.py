"""What a model holds, in the user's terms."""

from msgspec import Struct

from streamlearn.features.columns import FieldDescription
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
