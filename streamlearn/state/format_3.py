"""From format 2 to format 3.

Format 2 had one clock for events and labels, took a binary model's first two labels for its classes, and judged
predictions that were made before anything was learned.
"""

import math
import re
from collections.abc import Iterable

import msgspec
import numpy as np

from streamlearn.features.classes import Pair, pair_of_format_2
from streamlearn.model.histogram import BINS, bin_of
from streamlearn.stored import State
from streamlearn.values.labels import quantity

_NEVER_MS = -(2**61)
# What an untrained model scored.
_UNTRAINED_MARGINS = (-math.log(99), 0.0, math.log(99))
_KINDS_OF_FORMAT_1 = ["epoch", "time"]
_KINDS_OF_FORMAT_2 = [*_KINDS_OF_FORMAT_1, "boolean", "amount", "ISO date", "long code"]
# The fields whose numbers were read as times, `candidate_id` among them.
_TIME_NAME = re.compile(
    r"(?i:time|date|epoch)|(?:^|[_. ])(?i:ts|at|dt|when|day|created|updated)(?:$|_)|[a-z](?:At|Ts)$"
)


def migrate_checkpoint(state: State) -> State:
    shard = state["task"]
    config = msgspec.json.decode(shard["settings"])["model"]
    task, join = config["task"], shard["join"]
    shard = shard | {"model": _model(shard["model"], config), "scores": _scores(shard["scores"], task)}
    return state | {"task": shard | {"join": join and _join(join, task)}}


def migrate_estimator(state: State) -> State:
    return state | {"model": _model(state["model"], state["settings"]["model"])}


def migrate_journal_entry(state: State) -> State:
    batches = [
        {"old_format": 2} | batch | {"read_until_ms": batch.get("labels_until_ms"), "has_labels_topic": False}
        for batch in state["batches"]
    ]
    return state | {"batches": batches}


def shard_count(stored: int | None, partition_counts: Iterable[int]) -> int:
    """Format 2 stored no count where it had a shard for each partition of both the events and the state topic."""
    return stored or min(partition_counts, default=1)


def is_one_of(stored: int | None, count: int | None) -> bool:
    """Whether a checkpoint with this stored count can be one of `count` shards. Without a count, of any but one."""
    return stored == count or (stored is None and count != 1)


def _model(model: State, config: State) -> State:
    labels, negative = model["classes"]["labels"], model["classes"].get("negative")
    pair: Pair = None, None
    is_reversed = model.get("is_reversed", False)
    if config["task"] == "binary" and not config["classes"]:
        pair = pair_of_format_2(labels, None if negative is None else labels[negative])
        if len(labels) == 1:
            # The learners took a lone class for negative only if it was the default or a number up to 0.
            was_negative = negative == 0 or (not isinstance(value := quantity(labels[0]), str) and value <= 0)
            is_reversed ^= was_negative != (pair[0] is not None)
    classes = {"labels": labels, "pair": list(pair)}
    return model | {"classes": classes, "is_reversed": is_reversed, "reading": _reading(model)}


def _reading(model: State) -> State:
    """The model has learned all later kinds of value as categories, and goes on reading them so."""
    began_in_format_1 = model["keeps_format_1"]
    return {
        "kinds": _KINDS_OF_FORMAT_1 if began_in_format_1 else _KINDS_OF_FORMAT_2,
        "keeps_columns": began_in_format_1,
        "time_fields": list(filter(_TIME_NAME.search, model["encoder"]["columns"]["names"])),
    }


def _scores(scores: State, task: str) -> State:
    """The sums can't give back what they took from untrained predictions, so those labels count as judged."""
    counters, sums, ranking = scores["counters"].copy(), scores["sums"].copy(), scores.get("ranking")
    counters[4] = 0
    if task == "binary":
        # The baseline's log loss, which doesn't depend on the labels' order.
        counts = scores["classes"][:2, 0].clip(0).tolist()
        sums[4] = math.lgamma(sum(counts) + 1) - sum(math.lgamma(count + 0.5) - math.lgamma(0.5) for count in counts)
    if ranking:
        bins, counts = ranking["counts"]["bins"], ranking["counts"]["counts"].copy()
        for (code, place), untrained in np.ndenumerate(ranking["untrained"]):
            counts[bins == code * BINS + bin_of(_UNTRAINED_MARGINS[place])] -= untrained
        ranking = ranking | {"counts": {"bins": bins, "counts": counts}}
    classes = np.pad(scores["classes"], ((0, 0), (0, 1)))
    return scores | {"counters": counters, "sums": sums.clip(0), "classes": classes, "ranking": ranking}


def _join(join: State, task: str) -> State:
    """Each watermark starts from one time, so that a clock that had gone wrong is put right by the next records."""
    now_ms, latest_label_ms = join["clock"][0], join["watch"][0]
    rows = np.zeros((2, 103), np.int64)
    for row, time_ms in zip(rows, (now_ms, latest_label_ms), strict=True):
        row[:3] = time_ms, time_ms > _NEVER_MS, time_ms
    events = join["events"]
    details = events["queue"]["details"]
    # The baseline had no answer until the first label.
    is_trained = ~np.isnan(details[:, 1]) if task == "regression" else details[:, 1] >= 0
    details = np.insert(np.insert(details, 3, is_trained, axis=1), -2, np.nan, axis=1)
    return join | {
        "events": events | {"queue": events["queue"] | {"details": details}},
        "watermarks": {"rows": rows, "hold": np.append(join["watch"][6:8], [1, 0])},
        "sample": np.array([53 * 64, 0.0, 0.0, 0.0, 0.0]),
        "closing": np.array([join["watch"][5], 0, 0]),
    }
