"""From format 1 to format 2.

In format 1 a shard read only the partitions with its own number, so nothing that it stored named one. And `auto`
had no tokens or history: a model gains those as it learns, and goes on reading values as it did besides.
"""

from itertools import pairwise

import msgspec
import numpy as np

from streamlearn.stored import State

# A journal entry doesn't know whose it is, so its reader puts the shard's number in place of this.
OWN_PARTITION = -1


def migrate_checkpoint(state: State) -> State:
    header, join = state["header"], state["task"]["join"]
    partition = header["partition"]
    header = header | {"inputs": [source | {"partition": partition} for source in header["inputs"]]}
    if join:
        join = join | {"events": _events(join["events"], partition), "labels": _labels(join["labels"], partition)}
    return state | {"header": header, "task": migrate_model(state["task"]) | {"join": join}}


def migrate_model(state: State) -> State:
    """Of a shard, or of a pickled estimator."""
    return state | {"model": state["model"] | {"stacked": None, "keeps_format_1": True}}


def migrate_journal_entry(state: State) -> State:
    batches = [
        batch | {"partitions": np.full(len(batch["ids"]), OWN_PARTITION, np.int32), "is_of_format_1": True}
        for batch in state["batches"]
    ]
    return state | {"batches": batches}


def _events(events: State, partition: int) -> State:
    served = events["queue"]["details"]
    details = np.column_stack((served, np.full(len(served), float(partition))))
    starts, nothing = np.zeros(len(served) + 1, np.int64), np.zeros(0, np.float32)
    derived = {"feature_starts": starts, "features": nothing, "score_starts": starts, "scores": nothing}
    return events | derived | {"queue": events["queue"] | {"details": details}}


def _labels(labels: State, partition: int) -> State:
    packed = []
    for start, stop in pairwise(labels["starts"].tolist()):
        *label, offset = msgspec.msgpack.decode(labels["records"][start:stop].data)
        packed.append(msgspec.msgpack.encode((*label, partition, offset)))
    return labels | {"starts": np.cumsum([0, *map(len, packed)]), "records": np.frombuffer(b"".join(packed), np.uint8)}
