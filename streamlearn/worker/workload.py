"""Made-up streams that call every kernel with every type of argument that some configuration gives it.

`precompile` compiles what these call, and nothing else. A test names any kernel or signature that they miss.
`warm_up` runs the one stream that fits a worker's settings.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import msgspec
import numpy as np
from msgspec.structs import replace

from streamlearn.codecs import protobuf_kernel
from streamlearn.codecs.avro_json import AvroToJson
from streamlearn.codecs.json.times import read_times_ms
from streamlearn.codecs.messages import Messages
from streamlearn.codecs.program import ProgramToJson
from streamlearn.config.settings import (
    FeaturesConfig,
    LateLabelsConfig,
    LearnerName,
    ModelConfig,
    PredictionExtras,
    QualityConfig,
    ShardSettings,
    TaskName,
)
from streamlearn.features.cells import count_rows
from streamlearn.learners.inputs import checked_rows, checked_targets
from streamlearn.shard.late.watermarks import due_times
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Header, decode_checkpoint, encode_checkpoint
from streamlearn.state.journal import JournalEntry, decode_journal, encode_journal
from streamlearn.values.table import MAX_FIELDS, table_from_flat_rows
from streamlearn.worker.pipeline import Pipeline

Record = dict[str, Any]

# A slice of one row is contiguous where a longer one isn't, and Numba compiles for each.
_BATCH_SIZES = (1, 2, 30, 1, 50)
_START_S = 1_700_000_000


def run_workload() -> None:
    for settings in all_settings():
        run_stream(settings, _BATCH_SIZES)
    run_avro()
    run_protobuf()
    # The library's estimators check their arrays.
    checked_rows([[1]], features=1)
    checked_targets([1], rows=1, task="binary", outputs=1)
    # A waiting event's fields take one, two or four bytes each, by how many names there are.
    late = ShardSettings(model=ModelConfig(task="binary"), late_labels=LateLabelsConfig(enabled=True))
    pipeline = Pipeline(Shard(late))
    for row in range(2**16 // MAX_FIELDS + 1):
        pipeline.process(_messages([{"id": row, "features": {f"{row}-{at}": 1 for at in range(MAX_FIELDS)}}]))


def run_avro() -> None:
    AvroToJson({"type": "array", "items": "long"}, {})([b"\x02\x02\x00"])


def run_protobuf() -> None:
    """With no instructions, since a type's descriptor needs the `registry` extra."""
    ProgramToJson(protobuf_kernel.write_json)([b""])


def all_settings() -> Iterator[ShardSettings]:
    waiting = LateLabelsConfig(enabled=True, ttl_s=20.0)
    late_labels = LateLabelsConfig(), waiting, replace(waiting, window_s=10.0, default=0, void=("void",))
    for task, learner, late in itertools.product(get_args(TaskName), get_args(LearnerName), late_labels):
        model, extras = ModelConfig(task=task, learner=learner), PredictionExtras(reasons=2)
        yield ShardSettings(model=model, features=FeaturesConfig(scale="none"), late_labels=late, predictions=extras)
        yield ShardSettings(
            model=replace(model, flag_rate=0.5 if task == "binary" else None),
            features=FeaturesConfig(categorical=("code",), entities=("user",) if learner == "auto" else ()),
            late_labels=late,
            predictions=replace(extras, interval=0.9 if task == "regression" else None),
            quality=QualityConfig(segments=("user", "code")),
            value="x" if task == "binary" else None,
            compare="theirs",
        )
    yield ShardSettings(model=ModelConfig(task="binary", threshold=0.3))


def _records(settings: ShardSettings) -> Iterator[Record]:
    """Plain numbers at first, and then fields of every kind. Some late labels never come."""
    classes = 2 if settings.model.task == "binary" else 3
    for row in itertools.count():
        event: Record = {"id": row, "features": {"x": row % 7, "y": row / 3}, "theirs": row % 4 / 4}
        if row > 10:
            event["time"] = _START_S + row
            event["features"] |= {"user": f"u{row % 3}", "code": row % 4, "text": f"a b{row % 5}", "day": "2024-01-31"}
        if row > 40:
            event["features"] |= {"tags": ["a", "b"], **{f"n{at}": row * at % 11 for at in range(30)}}
        if not settings.late_labels.enabled:
            yield event | {"label": row % classes}
            continue
        yield event
        if row % 5:
            yield {"id": row - 1, "label": row % classes, "time": event.get("time")}


def run_stream(settings: ShardSettings, batch_sizes: Sequence[int]) -> None:
    """Do what a worker does, and follow it by snapshot and journal as `serve` and the next owner do."""
    pipeline, records = Pipeline(Shard(settings)), _records(settings)
    for size in batch_sizes:
        snapshot = b"".join(encode_checkpoint(Checkpoint(Header(), pipeline.shard)))
        replica = decode_checkpoint(snapshot).shard
        messages = _messages(list(itertools.islice(records, size)))
        times_ms, _ = read_times_ms(messages.values, messages.timestamps_ms)
        due_times(times_ms, 1, 0, np.empty_like(times_ms))
        entry = JournalEntry(0, (), pipeline.process(messages).batches)
        for batch in decode_journal(b"".join(encode_journal(entry)), 0).batches:
            # The settings don't say whether events have weights.
            replica.apply(dataclasses.replace(batch, weights=np.ones(len(batch))), explains=False)
            count_rows(replica.model.read(batch.features))
        for count in (1, 3) if settings.predictions.reasons else ():
            table = table_from_flat_rows([{"x": 1, "user": "u1"}] * count)
            replica.predict(table, np.full(count, 1000 * _START_S), np.ones(count, np.bool_), explains=True)
        replica.report()
        replica.monitor.evidence()


def _messages(records: list[Record]) -> Messages:
    return Messages.of_events([None] * len(records), list(map(msgspec.json.encode, records)))
