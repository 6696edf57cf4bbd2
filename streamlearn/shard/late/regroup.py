"""Sharing out what waits in several joins among another number of them."""

from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from streamlearn.compiled.array_types import Doubles, Singles
from streamlearn.compiled.hashing import Integers
from streamlearn.config.settings import TaskName
from streamlearn.model.served import PREDICTORS
from streamlearn.shard.late.events import PARTITION, WaitingEvents
from streamlearn.shard.late.join import Join
from streamlearn.shard.late.labels import WaitingLabel
from streamlearn.shard.late.queue import ID, ID_REST, SINCE_MS, Queue
from streamlearn.shard.late.watermarks import FARTHEST_MS, OF_EVENTS, OF_LABELS, WATERMARK_MS


class Share(NamedTuple):
    """An old shard's join, and its number."""

    join: Join
    number: int
    # For each of its classes the code in the new model, or -1 if that lacks it. None in regression.
    codes: list[int] | None
    # For each of its derived features the place in the new model, or -1.
    feature_places: Integers
    # How many members' scores it keeps for an event. They say nothing of another model's members, and are then left.
    scores: int
    is_origin: bool


class WaitingLabelRow(NamedTuple):
    since_ms: int
    id_hash: tuple[int, int]
    label: WaitingLabel


def regroup(
    task: TaskName, shares: Sequence[Share], old_count: int, number: int, count: int
) -> tuple[Join, list[WaitingLabelRow]]:
    """The join of shard `number` of `count`, and the labels that it has yet to be offered, oldest first.

    It takes the latest of the events' watermarks and the earliest of the labels', and all that waits keeps the time
    that it had left. Completed ids have no partition, so it takes them all. Of events with the same id it keeps the
    oldest, as one join would have.
    """
    join, pool, labels = Join(task), WaitingEvents(task), []
    for row, choose in ((OF_EVENTS, max), (OF_LABELS, min)):
        rows_of_all = (share.join.watermarks.rows[row] for share in shares)
        join.watermarks.rows[row] = choose(rows_of_all, key=itemgetter(WATERMARK_MS))
    columns = max(2, *(max(share.codes or [0]) + 1 for share in shares))
    entries, details, served_parts, completed, outcomes = [], [], [], [], []
    widths = max(int(share.feature_places.max(initial=-1)) + 1 for share in shares), max(s.scores for s in shares)
    for share in shares:
        old, old_number, codes = share[:3]
        old.compact()
        now_ms = old.watermarks.events_ms
        shift = np.array([0, 0, join.watermarks.events_ms - now_ms if now_ms > -FARTHEST_MS else 0])
        served = old.events.queue.details[: len(old.events.queue)].copy()
        # An event that came with an installed checkpoint may name a partition that its shard never read.
        served[served[:, PARTITION] % old_count != old_number, PARTITION] = old_number
        rows = np.flatnonzero(served[:, PARTITION] % count == number)
        pool.add_cells(old.events.cells(rows), np.arange(len(rows)))
        entries.append(old.events.queue.entries[rows] + shift)
        details.append(recoded(served[rows], codes))
        served_parts.append(
            (recoded_probabilities(old.events, rows, codes or [], columns), *_derived(share, rows, widths))
        )
        completed.append(old.completed.entries + shift)
        outcomes.append(old.completed.details[: len(old.completed)])
        for position, (first, rest, since_ms) in enumerate((old.labels.queue.entries + shift).tolist()):
            label = old.labels.at(position)
            if (label.partition if label.partition % old_count == old_number else old_number) % count == number:
                labels.append(WaitingLabelRow(since_ms, (first, rest), label))
    waiting = np.concatenate(entries)
    order = _first_of_each(waiting, 0)
    join.events.queue = Queue.of(waiting[order], np.concatenate(details)[order])
    join.events.add_cells(pool.cells(order), np.arange(len(order)))
    join.events.add_served(*(np.concatenate(parts)[order] for parts in zip(*served_parts, strict=True)))
    known = np.concatenate([waiting, *completed])
    done = _first_of_each(known, len(waiting))
    join.completed = Queue.of(known[done], np.concatenate(outcomes)[done - len(waiting)])
    return join, sorted(labels, key=lambda row: row.since_ms)


def _first_of_each(entries: Integers, start: int) -> Integers:
    """Oldest first, the rows from `start` on that are the oldest of their id, and whose id no earlier row has."""
    order = np.lexsort((entries[:, SINCE_MS], np.arange(len(entries)) >= start, entries[:, ID_REST], entries[:, ID]))
    ids = entries[order][:, [ID, ID_REST]]
    is_first = np.ones(len(order), np.bool_)
    is_first[1:] = (ids[1:] != ids[:-1]).any(axis=1)
    rows = np.sort(order[is_first & (order >= start)])
    return rows[np.argsort(entries[rows, SINCE_MS], kind="stable")]


def recoded(details: Doubles, codes: list[int] | None) -> Doubles:
    """Put the classes that were served in another model's codes, in place."""
    if codes is not None:
        # Before any class was known, -1 was served.
        details[:, :PREDICTORS] = np.array([*codes, -1])[details[:, :PREDICTORS].astype(np.int64)]
    return details


def _derived(share: Share, rows: Integers, widths: tuple[int, int]) -> tuple[Singles, Singles]:
    places = share.feature_places
    old_features, old_scores = share.join.events.derived(rows, (len(places), share.scores))
    features, scores = (np.full((len(rows), width), np.nan, np.float32) for width in widths)
    features[:, places[places >= 0]] = old_features[:, places >= 0]
    if share.is_origin:
        scores[:, : share.scores] = old_scores
    return features, scores


def recoded_probabilities(events: WaitingEvents, rows: Integers, codes: list[int], columns: int) -> Doubles:
    """By the new codes. A row ends before the first class for which nothing was served."""
    old, new = events.probabilities(rows, max(2, len(codes))), np.full((len(rows), columns), np.nan)
    for old_code, code in enumerate(codes):
        if code >= 0:
            new[:, code] = old[:, old_code]
    new[np.maximum.accumulate(np.isnan(new), axis=1)] = np.nan
    return new
