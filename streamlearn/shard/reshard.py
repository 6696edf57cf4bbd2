"""A shard of a new division of the partitions, made from the shards of the old one."""

import math
from collections.abc import Collection, Sequence
from copy import deepcopy
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from streamlearn.compiled.array_types import Doubles, Integers
from streamlearn.config.settings import ShardSettings
from streamlearn.errors import StateError
from streamlearn.model import served
from streamlearn.records import LEARN, Batch, DeadLetter, Original, Table
from streamlearn.shard.late.events import PARTITION, WaitingEvents
from streamlearn.shard.late.join import Join
from streamlearn.shard.late.labels import EARLY_THEIRS, WaitingLabel
from streamlearn.shard.late.queue import ID, ID_REST, SINCE_MS
from streamlearn.shard.late.watermarks import FARTHEST_MS, OF_EVENTS, WATERMARK_MS
from streamlearn.shard.replacement import carry_over
from streamlearn.shard.shard import Shard

# A queue's entries and their details.
_Queued = tuple[Integers, Doubles]


class _EarlyLabel(NamedTuple):
    since_ms: int
    id_hash: tuple[int, int]
    label: WaitingLabel
    theirs: float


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
    shard.generation = max(earlier.generation for earlier in old)
    if origin % count != number:
        # No label may count in the comparisons of two shards.
        shard.monitor.start_afresh()
    joins = {at: join for at in related if (join := old[at].join)}
    if not joins:
        shard.join = None
        return Heir(shard, origin, [])
    settings, labels = shard.settings, []
    shard.join = _with_watermarks_of(joins.values(), settings)
    pool, waiting, completed = WaitingEvents(settings), [], []
    for at, join in joins.items():
        join.compact()
        # All that waits keeps the time that it had left.
        now_ms = join.watermarks.events_ms
        shift = np.array([0, 0, shard.join.watermarks.events_ms - now_ms if now_ms > -FARTHEST_MS else 0])
        details = join.events.queue.details[: len(join.events.queue)].copy()
        # An event that came with an installed checkpoint may name a partition that its shard never read.
        details[details[:, PARTITION] % len(old) != at, PARTITION] = at
        rows, events = np.flatnonzero(details[:, PARTITION] % count == number), WaitingEvents(settings)
        events.queue.fill(join.events.queue.entries[rows] + shift, details[rows])
        events.add_from(join.events, rows)
        events.fit_notes(old[at].settings, settings)
        if at != origin:
            carry_over(events, old[at].model, shard.model, None)
        pool.add_from(events, np.arange(len(rows)))
        waiting.append((events.queue.entries, events.queue.details))
        completed.append((join.completed.entries + shift, join.completed.details[: len(join.completed)]))
        for position, (first, rest, since_ms) in enumerate((join.labels.queue.entries + shift).tolist()):
            label = join.labels.at(position)
            if (label.partition if label.partition % len(old) == at else at) % count == number:
                theirs = join.labels.queue.details.item(position, EARLY_THEIRS)
                labels.append(_EarlyLabel(since_ms, (first, rest), label, theirs))
    _fill(shard.join, pool, waiting, completed)
    if (most := max(len(shard.join.events.queue), len(labels))) > shard.settings.late_labels.max_waiting:
        raise StateError(f"{most:,} events or labels would wait in shard {number}: raise late_labels.max_waiting")
    return Heir(shard, origin, _offer(shard, sorted(labels, key=lambda row: row.since_ms)) if labels else [])


def _with_watermarks_of(joins: Collection[Join], settings: ShardSettings) -> Join:
    """A new join with the latest of the events' watermarks, and the earliest of each labels topic's."""
    new = Join(settings)
    new.delays[:] = max(joins, key=lambda join: len(join.events.queue)).delays
    marks = [deepcopy(join.watermarks) for join in joins]
    for each in (new.watermarks, *marks):
        each.follow(max((mark.topics for mark in marks), key=any))
    for row in range(len(new.watermarks.rows)):
        choose = max if row == OF_EVENTS else min
        new.watermarks.rows[row] = choose((mark.rows[row] for mark in marks), key=itemgetter(WATERMARK_MS))
    return new


def _fill(join: Join, pool: WaitingEvents, waiting: list[_Queued], completed: list[_Queued]) -> None:
    """Of events with the same id it keeps the oldest, as one join would have. Completed ids have no partition."""
    entries, details = map(np.concatenate, zip(*waiting, strict=True))
    kept = _first_of_each(entries, 0)
    join.events.queue.fill(entries[kept], details[kept])
    join.events.add_from(pool, kept)
    done_entries, outcomes = map(np.concatenate, zip(*completed, strict=True))
    done = _first_of_each(np.concatenate([entries, done_entries]), len(entries)) - len(entries)
    join.completed.fill(done_entries[done], outcomes[done])


def _first_of_each(entries: Integers, start: int) -> Integers:
    """Oldest first, the rows from `start` on that are the oldest of their id, and whose id no earlier row has."""
    order = np.lexsort((entries[:, SINCE_MS], np.arange(len(entries)) >= start, entries[:, ID_REST], entries[:, ID]))
    ids = entries[order][:, [ID, ID_REST]]
    is_first = np.ones(len(order), np.bool_)
    is_first[1:] = (ids[1:] != ids[:-1]).any(axis=1)
    rows = np.sort(order[is_first & (order >= start)])
    return rows[np.argsort(entries[rows, SINCE_MS], kind="stable")]


def _offer(shard: Shard, rows: list[_EarlyLabel]) -> list[DeadLetter]:
    """Apply the labels as if they had just come. Only the hashes of their ids were kept."""
    assert shard.join is not None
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
        labels_topics=tuple(filter(None, shard.join.watermarks.topics)),
    )
    # They have moved the watermarks once already.
    watermarks = deepcopy(shard.join.watermarks)
    known = shard.served_rows(batch)
    if shard.settings.compare:
        known[:, served.SIZES[shard.settings.model.task]] = [row.theirs for row in rows]
    outcome = shard.apply_joined(batch, shard.join, known, np.array([row.id_hash for row in rows], np.int64))
    shard.join.watermarks = watermarks
    return [
        labels[row].dead_letter(reason, detail) for row, reason, detail in outcome.rejections
    ] + outcome.dead_letters
