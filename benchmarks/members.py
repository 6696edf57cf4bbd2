"""What each part of `auto` adds: the same streams are learned with all of it, and then without one part at a time."""

import contextlib
import json
from statistics import geometric_mean
from unittest import mock

import numpy as np
from msgspec.structs import replace

from benchmarks.accuracy import changes, company_error, error_of
from benchmarks.measuring import note
from benchmarks.offline import column, served_for
from benchmarks.streams import encoded, events_of, public_streams, read_events, read_rows
from streamlearn.features import fields
from streamlearn.learners.sparse import Sparse
from streamlearn.model import members as lineups

RECORDS_BEFORE_CHANGE, RECORDS_AFTER_CHANGE = 50_000, 2000


def without_kernel(name):
    whole = lineups.new_lineup

    def lineup(task):
        return replace(whole(task), kernels=tuple(kernel for kernel in whole(task).kernels if kernel != name))

    return mock.patch.object(lineups, "new_lineup", lineup)


def without_members(*names):
    whole = lineups.members_of

    def members_of(*given):
        return {name: member for name, member in whole(*given).items() if name not in names}

    return mock.patch.object(lineups, "members_of", members_of)


def offsets_alone(sparse, rows):
    return np.stack([rows.offsets] * len(sparse.descriptions))


PARTS = {
    "trees": lambda: without_members("trees", "logarithm"),
    "logarithm": lambda: without_members("logarithm"),
    **{name: lambda name=name: without_kernel(name) for name in lineups.new_lineup(0).kernels},
    "tokens": lambda: mock.patch.object(Sparse, "run", offsets_alone),
    "pair-history": lambda: mock.patch.object(fields, "MAX_ENTITY_PAIRS", 0),
}


def messages_for(stream, rows):
    """What `produce` would send, with each label as late as the stream's are."""
    values = read_events(stream["path"])
    if not stream.get("label_delay"):
        return values
    timed = []
    for number, (event, row) in enumerate(zip(map(json.loads, values), rows, strict=True)):
        event["features"].pop("time", None)
        label = {"id": number, "label": event.pop("label"), "time": int(row["time"]) + stream["label_delay"]}
        timed += [event | {"id": number, "time": int(row["time"])}, label]
    return encoded(sorted(timed, key=lambda record: record["time"]))


def cases():
    """Yields each case's group, its messages, its configuration, and how to get its error from what was served."""
    for group, judge in (("streams", error_of), ("company", company_error)):
        for stream in public_streams(group).values():
            rows, task = read_rows(stream["path"]), stream["task"]
            classes = sorted(set(column(rows, "label", str).tolist())) if task == "binary" else None
            sections = {
                "model": {"task": task, "classes": classes},
                "features": {"categorical": stream["categorical"], "entities": stream.get("entities", [])},
                "late_labels": {"enabled": bool(stream.get("label_delay")), "ttl": "90d"},
            }
            yield group, messages_for(stream, rows), sections, lambda served, j=judge, t=task, r=rows: j(t, served, r)
    for _, rows, old, new in changes(RECORDS_BEFORE_CHANGE + RECORDS_AFTER_CHANGE):
        labels = np.append(old[:RECORDS_BEFORE_CHANGE], new[RECORDS_BEFORE_CHANGE:]).astype(int)
        sections = {"model": {"task": "binary" if labels.max() == 1 else "multiclass"}}

        def mistakes(served, labels=labels):
            return np.mean((column(served, "prediction") != labels)[RECORDS_BEFORE_CHANGE:])

        yield "changes", encoded(events_of(rows, labels)), sections, mistakes


def members(parts=PARTS):
    """The error without each part of `auto` over that with all: the geometric mean in each group, and the largest.

    The groups are the streams of `accuracy` and of `company`, and the 2,000 records after each change of `recovery`.
    """
    ratios = {name: {} for name in parts}
    for number, (group, values, sections, error) in enumerate(cases()):
        note(f"{group}, case {number + 1}")
        errors = {}
        for name, patch in ({None: contextlib.nullcontext} | parts).items():
            with patch():
                errors[name] = error(list(served_for(values, **sections)))
        for name in parts:
            ratios[name].setdefault(group, []).append(errors[name] / errors[None])
    return {
        name: {group: {"mean": geometric_mean(own), "largest": max(own)} for group, own in groups.items()}
        for name, groups in ratios.items()
    }
