"""A shard of a new division of the partitions, made from the shards of the old one."""

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from streamlearn.errors import StateError
from streamlearn.model.translation import class_codes, feature_places
from streamlearn.records import LEARN, Batch, DeadLetter, Original, Table
from streamlearn.shard.late.regroup import Share, WaitingLabelRow, regroup
from streamlearn.shard.late.watermarks import FARTHEST_MS
from streamlearn.shard.shard import Shard


class Heir(NamedTuple):
    shard: Shard
    # The old shard whose model and running scores it has.
    origin: int
    # Waiting labels that its model can't take, as when a binary one has two other classes.
    dead_letters: list[DeadLetter]


def inherit(old: Sequence[Shard], number: int, count: int) -> Heir:
    """Shard `number` of `count`. The old ones are left as they are. Raises StateError if too much would wait in it.

    Kernel models can't be added up, so it takes the one that has learned most, of those that read any of its
    partitions or else of all. It takes all that waits in its partitions, and learns each label that meets its event.
    """
    step = math.gcd(len(old), count)
    related = range(number % step, len(old), step)
    origin = max(related, key=lambda at: old[at].model.learned)
    if not old[origin].model.learned:
        origin = max(range(len(old)), key=lambda at: (old[at].model.learned, at == origin))
    shard = Shard.from_state(old[origin].to_state())
    shard.generation, new = max(earlier.generation for earlier in old), shard.model
    shares = [
        Share(
            join, at, class_codes(model, new), feature_places(model, new), model.learner.derived_sizes[1], at == origin
        )
        for at, join, model in ((at, old[at].join, old[at].model) for at in related)
        if join is not None
    ]
    shard.join, labels = regroup(shard.settings.model.task, shares, len(old), number, count) if shares else (None, [])
    if shard.join is None:
        return Heir(shard, origin, [])
    if (waiting := max(len(shard.join.events.queue), len(labels))) > shard.settings.late_labels.max_waiting:
        raise StateError(f"{waiting:,} events or labels would wait in shard {number}: raise late_labels.max_waiting")
    return Heir(shard, origin, _offer(shard, labels) if labels else [])


def _offer(shard: Shard, rows: list[WaitingLabelRow]) -> list[DeadLetter]:
    """Apply the labels as if they had just come. Only the hashes of their ids were kept."""
    labels, count = [row.label for row in rows], len(rows)
    batch = Batch(
        ids=[None] * count,
        times_ms=np.array([row.since_ms for row in rows], np.int64),
        kinds=np.full(count, LEARN, np.uint8),
        features=Table((), np.zeros((count, 0))),
        labels=[label.label for label in labels],
        sources=np.array([label.source for label in labels], np.uint8),
        partitions=np.array([label.partition for label in labels], np.int32),
        offsets=np.array([label.offset for label in labels], np.int64),
        originals={at: Original(label.key, label.value) for at, label in enumerate(labels)},
        read_until_ms=-FARTHEST_MS,
    )
    assert shard.join is not None
    # They have moved the watermarks once already.
    watermarks = deepcopy(shard.join.watermarks)
    outcome = shard.apply_joined(batch, shard.join, np.array([row.id_hash for row in rows], np.int64))
    shard.join.watermarks = watermarks
    return [
        labels[row].dead_letter(reason, detail) for row, reason, detail in outcome.rejections
    ] + outcome.dead_letters
