"""Takes every kernel through edge cases. `test_bounds.py` runs it with NUMBA_BOUNDSCHECK=1, and reads its report."""

import copy
import gc
import importlib
import json
import pkgutil
import random

import numpy as np
from msgspec.structs import replace
from numba.extending import is_jitted

import streamlearn
from streamlearn.codecs.avro import avro_decoder
from streamlearn.codecs.json.times import read_times_ms
from streamlearn.compiled.compiling import NEVER_COMPILED, inlined, kernel
from streamlearn.compiled.vector import LANES, load, store
from streamlearn.config.settings import PredictionExtras
from streamlearn.features.cells import count_rows
from streamlearn.model.one_row import OneRow
from streamlearn.shard.late.watermarks import due_times
from streamlearn.shard.shard import Shard
from streamlearn.values.table import flatten
from streamlearn.worker.pipeline import Pipeline
from streamlearn.worker.warm_up import OBJECTS_BETWEEN_COLLECTIONS
from tests.codecs import test_avro_json, test_protobuf_json
from tests.features.test_row_reading import NUMBERS, WORDS
from tests.support.batches import Record, messy_records, replay, settings_for
from tests.support.events import messages_of, ring_events
from tests.support.monitored import monitored, shop
from tests.support.shop import shop_events, shop_settings, with_late_labels

BATCH_SIZES = (1, 2, 3, 15, 16, 17, 63, 64, 65, 300)
TASKS = ("binary", "multiclass", "regression")
LEARNERS = (
    {"learner": "auto"},
    {"learner": "dualsgd", "budget": 17, "merge": 5, "frequencies": 33},
    {"learner": "dualsgd", "budget": 100, "merge": 100, "frequencies": 1, "average": True},
    {"learner": "fogd", "frequencies": 16},
)
AWKWARD_RECORD = (
    '{"id": "a\\"\\u00e9é", "features": {"x": -1.5e-320, "y": 1.7976931348623157e308, "z": 123456789012345678901234567,'
    ' "\\n": "\\ud83d\\ude00", "t": true, "n": null}, "other": [{"a": "]"}], "time": 17e11, "label": 1}'
).encode()


@inlined
def _element(values, at):
    return values[at]


@kernel
def read_in_kernel(values, at):
    return values[at]


@kernel
def read_in_helper(values, at):
    return _element(values, at)


@kernel
def load_vector(values, at):
    store(values, 0, load(values, at))


@kernel
def store_vector(values, at):
    store(values, at, load(values, 0))


def first_index_refused(function):
    """Of an array of 20, with room behind it so that an access which isn't caught does no harm."""
    values = np.zeros(20 + 2 * LANES, np.float32)[:20]
    for at in range(len(values) + 1):
        try:
            function(values, at)
        except IndexError:
            return at
    return None


def stream(task, late):
    """Messy events. With `late`, a label follows its event, precedes it, comes twice, expires or never comes."""
    rng, timed = np.random.default_rng(0), []
    for at, record in enumerate(messy_records(task, 1500, seed=0)):
        event = {"id": at if at % 2 else f"id-{at}", "features": record.features, "time": 1_700_000_000 + at}
        timed.append((at, event if late and at % 9 else event | {"label": record.label}))
        for delay in rng.choice([-3, 0, 5, 40, 400], rng.integers(3) * late).tolist():
            timed.append((at + delay, {"id": event["id"], "label": record.label, "time": event["time"] + delay}))
    return [record for _, record in sorted(timed, key=lambda pair: pair[0])]


def past_every_limit(at):
    """An event with more fields of each sort than get history, and more words than are read."""
    values = {"word": f"w{at % 3}", "number": at, "date": "1/2/2024", "text": "a b2 字"}
    features = {f"{sort}{place}": value for place in range(70) for sort, value in values.items()}
    return {"features": features | {"long": "b52 " * 300, "customer": 1, "tags": ["a"] * 300}, "label": at % 2}


def run(settings, records):
    """Cut into batches around the vectors' width, and restored from its state now and then."""
    pipeline, start, predictions = Pipeline(Shard(settings)), 0, 0
    while start < len(records):
        for size in BATCH_SIZES:
            processed = pipeline.process(messages_of(records[start : start + size]))
            predictions += len(processed.values)
            for batch in processed.batches:
                count_rows(pipeline.shard.model.read(batch.features))
            start += size
        pipeline = Pipeline(Shard.from_state(copy.deepcopy(pipeline.shard.to_state())))
    pipeline.shard.report()
    pipeline.shard.monitor.evidence()
    return predictions


def run_with_stakes(task):
    """Weights, values, void labels, two labels topics and quantiles, on events of which some have too many fields."""
    rng, records = np.random.default_rng(0), []
    for at, record in enumerate(messy_records(task, 900, seed=0)):
        features = past_every_limit(at)["features"] | {"tags": "a"} if at % 100 == 50 else record.features
        weight, value = rng.choice([None, 0, 1e-300, 3, 1e9]), rng.choice([None, 0, 5, 1e18])
        records.append(Record(features, None, at, 1000 * at, weight=weight, value=value))
        if record.label is not None:
            label, topic = record.label if at % 5 else "blocked", "ab"[at % 2]
            records.append(Record(None, label, at + int(rng.integers(-9, 3)), 1000 * at, topic=topic))
    rate = 0.1 if task == "binary" else None
    settings = settings_for(task, learner="auto", flag_rate=rate, late={"window_s": 20.0, "void": ("blocked",)})
    extras = PredictionExtras(quantiles=(0.0001, 0.5, 0.9999) if task == "regression" else ())
    settings = replace(settings, value=rate and "x", predictions=extras)
    return len(replay(settings, records, np.cumsum(BATCH_SIZES).tolist(), [700], topics=("a", "b"))[1].predictions)


def run_row_by_row(settings):
    """On tapes, with rows that grow until they outgrow the arrays, and values of every kind."""
    model = Shard(settings).model
    one_row, events = OneRow(model), shop_events(settings.model.task, 400)
    events[300:300] = [past_every_limit(at) | {"label": events[0]["label"]} for at in range(3)]
    for at, event in enumerate(events):
        row = flatten(event["features"]) | {"odd_at": [*WORDS, *NUMBERS][at % (len(WORDS) + len(NUMBERS))]}
        if one_row.put(row, 1000 * at):
            one_row.score()
            one_row.learn(model.read_labels([event["label"]])[0].item())
    return model.learned


def shifting(task):
    """Values that come and go, a shift that returns a day later, and more fields than are watched."""
    events = shop(6000, task)
    for at, event in enumerate(events):
        event["time"] = 1_700_000_000 + 43 * at
        event["features"] |= {"shop": at % 70 if at < 500 else -(at // 40), f"f{at % 200}": 1, "sum": 1 + at % 5}
        event["features"]["sum"] *= 1000 if at % 2000 > 1700 else 1
    return events


def run_cut_short(to_json, data):
    ends = [datum[:end] + tail for datum in data for end in range(len(datum) + 1) for tail in (b"", b"\xff" * 12)]
    return sum(text is not None for datum in ends for text in to_json([datum], 0))


def run_everything():
    """Returns the number of predictions of each run."""
    for task in TASKS:
        for model in LEARNERS:
            yield run(settings_for(task, categorical=["zip"], **model), stream(task, late=False))
        window = {"window_s": 50.0, "ttl_s": 50.0, "default": 0}
        for late in ({"ttl_s": 100.0, "max_waiting": 7}, {"ttl_s": 2000.0}, window, window | {"max_waiting": 20}):
            yield run(settings_for(task, late=late), stream(task, late=True))
        yield run(shop_settings(task, max_table_mib=1), shop_events(task, 2500))
        yield run_with_stakes(task)
        yield run_row_by_row(shop_settings(task, max_table_mib=1))
        yield run(monitored(task, ("city", "shop"), late={}), shifting(task))
        extras = PredictionExtras(reasons=2, interval=0.9 if task == "regression" else None)
        for late in ({}, {"window_s": 30_000.0}):
            explained = replace(shop_settings(task, late=late), predictions=extras)
            yield run(explained, with_late_labels(shop_events(task, 600), 40))
    yield run(settings_for(flag_rate=0.3), ring_events(3000))
    yield run(settings_for(learner="auto", threshold=0.3), ring_events(300))
    yield len(streamlearn.DualSGD().predict_then_learn(np.eye(17), np.ones(17)))
    explained = replace(shop_settings(text=("long",)), predictions=PredictionExtras(reasons=3))
    yield run(explained, [past_every_limit(at) for at in range(12)])
    numbers = np.random.default_rng(0).normal(size=(700, 17)) * 10.0 ** np.arange(-40, 45, 5)
    dense = [{"features": row, "label": row[8]} for row in numbers.tolist()]
    yield run(settings_for("regression", scale="none"), dense)
    # Alone in its batch, a record ends where the scanner's buffer does.
    pipeline = Pipeline(Shard(settings_for("binary")))
    cut_short = [AWKWARD_RECORD[:end] for end in range(len(AWKWARD_RECORD) + 1)]
    for count in (1, 2, 101, 300):
        due_times(np.arange(count, 0, -1), 100, 0, np.empty(count, np.int64))
    for record in cut_short:
        read_times_ms([record, None], np.zeros(2, np.int64))
        read_times_ms([record], np.zeros(1, np.int64))
    yield sum(len(pipeline.process(messages_of([record])).values) for record in cut_short)
    to_json = avro_decoder(json.dumps(test_avro_json.SCHEMA), {}).to_json
    draw = random.Random(0)
    data = [test_avro_json.written(test_avro_json.SCHEMA, test_avro_json.made_up_row(draw)) for _ in range(10)]
    yield run_cut_short(to_json, data)
    data = [test_protobuf_json.made_up_payload(draw) for _ in range(10)]
    yield run_cut_short(test_protobuf_json.decoder_of().to_json, data)
    wide = [{"features": row, "label": row[0] > 0} for row in np.random.default_rng(0).normal(size=(300, 150)).tolist()]
    yield run(settings_for("binary"), wide)


def kernels():
    for module in pkgutil.walk_packages(streamlearn.__path__, "streamlearn."):
        if module.name.split(".")[1] not in (*NEVER_COMPILED, "__main__"):
            for value in vars(importlib.import_module(module.name)).values():
                function = value if is_jitted(value) else getattr(value, "__wrapped__", None)
                if is_jitted(function):
                    yield f"{function.__module__}.{function.__name__}", function


if __name__ == "__main__":
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    planted = (read_in_kernel, read_in_helper, load_vector, store_vector)
    report = {
        "first index refused": {function.__name__: first_index_refused(function) for function in planted},
        "predictions": list(run_everything()),
        "compiled": {name: bool(function.signatures) for name, function in kernels()},
    }
    print(json.dumps(report))
