"""From format 1 to format 2.

In format 1 a shard read only the partitions with its own number, so nothing that it stored named one. And `auto`
had no tokens or history: a model gains those as it learns, and goes on reading values as it did besides.
It kept no margins, and didn't count the predictions of a class that got a label.
"""

from itertools import pairwise

import msgspec
import numpy as np

from streamlearn.features.classes import hash_label
from streamlearn.stored import State

# A journal entry doesn't know whose it is, so its reader puts the shard's number in place of this.
OWN_PARTITION = -1
_UNKNOWN_LABEL = np.inf
# How many more numbers are kept of a served prediction.
_MORE_SERVED = {"multiclass": 0, "binary": 1, "regression": 4}


def migrate_checkpoint(state: State) -> State:
    header, shard = state["header"], state["task"]
    partition, join, task = header["partition"], shard["join"], msgspec.json.decode(shard["settings"])["model"]["task"]
    header = header | {"inputs": [_input(source, partition) for source in header["inputs"]]}
    if join:
        unknown = np.full((len(join["completed"]["entries"]), 1), _UNKNOWN_LABEL)
        join = join | {
            "events": _events(join["events"], partition, _MORE_SERVED[task]),
            "labels": _labels(join["labels"], partition, task),
            "completed": join["completed"] | {"details": unknown},
            "watch": np.array([-(2**61), 0, 0, 0, 0, 32_768, -(2**61), -(2**61)]),
        }
    tally = np.concatenate((shard["join_tally"], np.zeros(3, np.int64)))
    shard = migrate_model(shard) | {"join": join, "join_tally": tally, "scores": _scores(shard["scores"], task)}
    shard |= {"generation": 0, "received_labels": 0, "last_label_ms": None}
    return state | {"header": header, "task": shard}


def _input(source: State, partition: int) -> State:
    """Brokers that have no topic ids give zeros, which format 1 stored. Since then the name stands in."""
    is_zero = source["topic_id"] == "A" * 22
    return source | {"partition": partition, "topic_id": f"name:{source['topic']}" if is_zero else source["topic_id"]}


def migrate_model(state: State) -> State:
    """Of a shard, or of a pickled estimator."""
    return state | {"model": state["model"] | {"stacked": None, "keeps_format_1": True}}


def migrate_journal_entry(state: State) -> State:
    batches = [
        batch | {"partitions": np.full(len(batch["ids"]), OWN_PARTITION, np.int32), "version": 1}
        for batch in state["batches"]
    ]
    return state | {"batches": batches}


def _scores(scores: State, task: str) -> State:
    labels, hits, predictions = scores["classes"].T
    if task == "binary":
        # A mistake on one class predicted the other.
        labelled = np.minimum(hits + np.pad((labels - hits)[1::-1], (0, len(labels) - 2)), predictions)
    else:
        # The mistakes are shared out among the classes as their other predictions are.
        others = predictions - hits
        labelled = hits + np.rint(others * ((labels - hits).sum() / max(others.sum(), 1))).astype(np.int64)
    # Each recent label gets the baseline's mean log loss.
    shares = (labels[:2].clip(0) + 0.5) / (labels[:2].clip(0).sum() + 1)
    is_filled = np.arange(scores["window"].shape[1]) < scores["counters"][1]
    window = np.vstack((scores["window"], is_filled * abs(shares @ np.log(shares))))
    classes, counters = np.column_stack((scores["classes"], labelled)), np.append(scores["counters"], 0)
    return scores | {"classes": classes, "window": window, "counters": counters}


def _events(events: State, partition: int, more_served: int) -> State:
    served = events["queue"]["details"]
    details = np.column_stack((served, np.full((len(served), more_served + 2), np.nan)))
    details[:, -2] = partition
    starts, nothing = np.zeros(len(served) + 1, np.int64), np.zeros(0, np.float32)
    derived = {"feature_starts": starts, "features": nothing, "score_starts": starts, "scores": nothing}
    return events | derived | {"queue": events["queue"] | {"details": details}}


def _labels(labels: State, partition: int, task: str) -> State:
    packed, hashes = [], labels["queue"]["details"].copy()
    for at, (start, stop) in enumerate(pairwise(labels["starts"].tolist())):
        label, *record, offset = msgspec.msgpack.decode(labels["records"][start:stop].data)
        packed.append(msgspec.msgpack.encode((label, *record, partition, offset)))
        if task != "regression":
            # A code such as "007" had the hash of its number.
            hashes[at] = hash_label(label)
    labels = labels | {"queue": labels["queue"] | {"details": hashes}}
    return labels | {"starts": np.cumsum([0, *map(len, packed)]), "records": np.frombuffer(b"".join(packed), np.uint8)}
