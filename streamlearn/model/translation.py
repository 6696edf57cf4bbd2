"""Where one model keeps the classes and the derived features of another."""

import numpy as np

from streamlearn.compiled.hashing import Integers
from streamlearn.model.model import Model


def class_codes(old: Model, new: Model) -> list[int] | None:
    """For each class of the old model its code in the new, or -1. None in regression."""
    if new.settings.model.task == "regression":
        return None
    return [int(max(new.classes.code_of(label), -1)) for label in old.classes.labels]


def feature_places(old: Model, new: Model) -> Integers:
    """For each derived feature of the old model its place in the new, or -1."""
    before, after, count = old.learner.enricher, new.learner.enricher, old.learner.derived_sizes[0]
    if before is None or after is None or not count or not new.learner.derived_sizes[0]:
        return np.full(count, -1)
    places = before.fields.features_in(after.fields)
    # The sparse scores come first, in multiclass by class.
    scores = np.count_nonzero(before.fields.owners < 0)
    codes = class_codes(old, new) if new.settings.model.task == "multiclass" else None
    for place, code in enumerate((range(scores) if codes is None else codes)[:scores]):
        places[place] = code if code < scores else -1
    return places
