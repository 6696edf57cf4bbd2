"""Putting another model in a shard: whether it can serve the same stream, and what becomes of the waiting events."""

from collections.abc import Iterator

import numpy as np

from streamlearn.compiled.array_types import Doubles, Singles
from streamlearn.compiled.hashing import Integers
from streamlearn.errors import StateError, quoted
from streamlearn.features.columns_kernel import VALUE_COUNTERS
from streamlearn.features.enricher import Steps
from streamlearn.features.entity_history import NO_TIME
from streamlearn.model.as_scored import AsScored
from streamlearn.model.model import Model
from streamlearn.model.served import ERRORS_SEEN, OF_ANOTHER_MODEL
from streamlearn.model.stacked import AFRESH
from streamlearn.model.translation import class_codes, feature_places
from streamlearn.shard.late.events import WaitingEvents
from streamlearn.shard.late.queue import ABSENT, ID, ID_REST
from streamlearn.shard.late.regroup import recoded, recoded_probabilities

_EVENTS_AT_ONCE = 8192
_NAMES_SHOWN = 5


def check_replacement(old: Model, new: Model) -> None:
    """Raise StateError if `new` is plainly of another stream than `old` has learned."""
    if (task := old.settings.model.task) != new.settings.model.task:
        raise StateError(f"the stored model is for a {task} task, and a shard can't change its task")
    if new.settings.model.classes is None and len(new.classes) and set(class_codes(old, new) or [0]) == {-1}:
        theirs, ours = (quoted(model.classes.labels[:_NAMES_SHOWN], 200) for model in (new, old))
        raise StateError(f"its classes, such as {theirs}, are none of the stream's, such as {ours}")
    before, after = ({field.name for field in model.describe().fields} for model in (old, new))
    if before and after and before.isdisjoint(after):
        theirs, ours = (quoted(sorted(names)[:_NAMES_SHOWN], 200) for names in (after, before))
        raise StateError(f"its fields, such as {theirs}, are none of the stream's, such as {ours}")


def carry_over(events: WaitingEvents, old: Model, new: Model, known: WaitingEvents | None) -> None:
    """Make the events that `old` scored fit for `new` to learn from. `known` are those that waited with `new`.

    What was served for them stays, since their labels are judged against it. What was derived from labels doesn't:
    it would teach the new model to read the old one's history and members.
    """
    events.compact()
    count, codes = len(events.queue), class_codes(old, new)
    details = recoded(events.queue.details[:count], codes)
    twins = _positions_in(known, events.queue.entries) if known else np.full(count, ABSENT)
    if codes is None:
        # The old model's errors must not set the new one's intervals.
        details[twins == ABSENT, ERRORS_SEEN] = OF_ANOTHER_MODEL

    def parts() -> Iterator[tuple[Doubles, Singles, Singles]]:
        for start in range(0, count, _EVENTS_AT_ONCE):
            rows = np.arange(start, min(start + _EVENTS_AT_ONCE, count))
            features, scores = (np.empty((len(rows), width), np.float32) for width in new.derived_sizes)
            is_new = twins[rows] == ABSENT
            if features.size and is_new.any():
                fresh = _scored_again(events, rows[is_new], old, new)
                features[is_new], scores[is_new] = fresh.features, fresh.scores
            if known and not is_new.all():
                kept = known.as_scored(twins[rows[~is_new]], rows[:0], new.derived_sizes)
                features[~is_new], scores[~is_new] = kept.features, kept.scores
            probabilities = recoded_probabilities(events, rows, codes or [], max(2, len(new.classes)))
            yield probabilities[:, : new.probability_columns], features, scores

    events.replace_served(parts())


def _positions_in(known: WaitingEvents, entries: Integers) -> Integers:
    """For each of a queue's entries the position of the same id among `known`, or ABSENT."""
    known.compact()
    if not len(theirs := known.queue.entries):
        return np.full(len(entries), ABSENT)
    order = np.argsort(theirs[:, ID])
    found = order[theirs[order[:-1], ID].searchsorted(entries[:, ID])]
    return np.where((theirs[found][:, [ID, ID_REST]] == entries[:, [ID, ID_REST]]).all(axis=1), found, ABSENT)


def _scored_again(events: WaitingEvents, rows: Integers, old: Model, new: Model) -> AsScored:
    """What the new model derives for these events, with their entities' history as it was when they came."""
    assert new.stacked
    count, places = len(rows), feature_places(old, new)
    history = np.full((count, new.derived_sizes[0]), AFRESH, np.float32)
    stays = (places >= 0) & new.stacked.enricher.fields.of_entities()[places]
    history[:, places[stays]] = events.as_scored(rows, rows[:0], old.derived_sizes).features[:, stays]
    derived = AsScored(np.arange(count), *(np.full((count, width), np.nan, np.float32) for width in new.derived_sizes))
    steps = Steps(events.cells(rows), np.full(count, NO_TIME), np.ones(count, np.bool_), np.zeros(count, np.bool_))
    new.run(steps, np.full(count, np.nan), np.zeros(len(VALUE_COUNTERS), np.int64), derived, history=history)
    return derived
