"""Samples of everything that is stored, one folder for each format version.

`python -m tests.state.samples` writes those that the current version lacks. Never rewrite a released one.
Format 2 also has `words`: binary models whose classes were never listed, which no later release can write. Its
`calibrated` is a regression model on skewed targets, with enough labels for its calibration to be served. Its
`shops` are models with trees, tokens and history, and their scores for events without labels.
"""

import itertools
import lzma
import pickle
import tempfile
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

import streamlearn
from streamlearn.config.settings import LateLabelsConfig, ModelConfig, PredictionExtras, ShardSettings
from streamlearn.estimators import river, sklearn
from streamlearn.kafka.state_topic import Mark
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Header, Input, encode_checkpoint
from streamlearn.state.chunks import Kind, cut
from streamlearn.state.journal import JournalEntry, encode_journal
from streamlearn.state.migrations import current_version
from streamlearn.worker.pipeline import Pipeline
from tests.state.topic_samples import topics_sample
from tests.support.events import messages_of, ring_events
from tests.support.shop import shop_events, shop_settings, with_late_labels

FOLDER = Path(__file__).parent / "released"
SMALL = {"budget": 8, "merge": 2, "frequencies": 16}
MODELS = {
    "auto binary": ModelConfig(task="binary"),
    "auto multiclass": ModelConfig(task="multiclass"),
    "auto regression": ModelConfig(task="regression"),
    "dualsgd": ModelConfig(task="multiclass", learner="dualsgd", average=True, **SMALL),
    "fogd": ModelConfig(task="regression", learner="fogd", frequencies=16),
}
TASKS = ("binary", "multiclass", "regression")
TASKS_AND_LEARNERS = list(itertools.product(TASKS, ("auto", "dualsgd", "fogd")))
ROWS = [[0.1, 0.2], [1.5, -1.0], [-0.3, 0.9], [0.0, 2.0]]


def records(first_id):
    """Events with a category, a third of them left waiting, a late label, and a label that must wait."""
    events = ring_events(30, seed=first_id, first_id=first_id)
    for row, event in enumerate(events):
        event["features"]["side"] = "left" if event["features"]["x"] < 0 else "right"
        if row % 3 == 0:
            del event["label"]
    return [*events, {"id": str(first_id), "label": 1}, {"id": f"early-{first_id}", "label": 0}]


def partition_sample(model):
    """A state topic's records, and what the shard that wrote them did next."""
    pipeline = Pipeline(Shard(ShardSettings(model=model, late_labels=LateLabelsConfig(enabled=True))))
    pipeline.process(messages_of(records(0)))
    header = Header(name="sample", inputs=(Input("sample.events", "id", 0, 32),), sequence=1, created_ms=0)
    values = list(cut(Kind.SNAPSHOT, encode_checkpoint(Checkpoint(header, pipeline.shard)), 500_000))
    entry = JournalEntry(2, (64,), pipeline.process(messages_of(records(100))).batches)
    values += cut(Kind.JOURNAL, encode_journal(entry), 1000)
    probe = [{"id": "3", "label": 1}, {"id": "early-0", "features": {"x": 1}}]
    probe += [{"features": {"x": x, "y": y, "side": "left"}} for x, y in ROWS]
    return {
        "records": values,
        "mark": Mark(0, 2).encode(),
        "probe": probe,
        "predictions": [msgspec.json.decode(value) for value in pipeline.process(messages_of(probe)).values],
        "report": msgspec.to_builtins(pipeline.shard.report()),
    }


def labelled_events(task, count, first_id):
    events = ring_events(count, seed=first_id, first_id=first_id)
    for event in events:
        x, y = event["features"].values()
        event["features"]["side"] = "left" if x < 0 else "right"
        event["label"] = {"binary": "yes" if x * y > 0 else "no", "multiclass": round(x), "regression": x * y}[task]
    return events


def checkpoint_sample(task, learner):
    """A file as `evaluate --save` writes it, and what its model then predicted as it went on learning."""
    sizes = {"auto": {}, "dualsgd": SMALL, "fogd": {"frequencies": 16}}[learner]
    pipeline = Pipeline(Shard(ShardSettings(model=ModelConfig(task=task, learner=learner, **sizes))))
    pipeline.process(messages_of(labelled_events(task, 150, 0)))
    file = b"".join(encode_checkpoint(Checkpoint(Header(), pipeline.shard)))
    probe = labelled_events(task, 12, 1000)
    predictions = [msgspec.json.decode(value) for value in pipeline.process(messages_of(probe)).values]
    return {"file": file, "probe": probe, "predictions": predictions}


def tokens_sample(task):
    """A snapshot and a journal with text, tags, times and entities, and what their shard predicted next.

    The binary one has open windows, void labels and a flag rate, and the regression one has an interval and a quantile.
    """
    stream, settings = with_late_labels(shop_events(task, 100), 15), shop_settings(task, late={})
    if task == "binary":
        stream = [record for record in stream if record.get("label") != 0 or "features" in record]
        settings = shop_settings(task, late={"window_s": 12_000.0, "default": 0, "void": ("blocked",)})
        settings = replace(settings, model=ModelConfig(task=task, flag_rate=0.3))
    elif task == "regression":
        settings = replace(settings, predictions=PredictionExtras(interval=0.9, quantiles=(0.95,)))
    pipeline = Pipeline(Shard(settings))
    pipeline.process(messages_of(stream[:100]))
    snapshot = b"".join(encode_checkpoint(Checkpoint(Header(), pipeline.shard)))
    journal = b"".join(encode_journal(JournalEntry(1, (), pipeline.process(messages_of(stream[100:140])).batches)))
    predictions = [msgspec.json.decode(value) for value in pipeline.process(messages_of(stream[140:])).values]
    return {"snapshot": snapshot, "journal": journal, "probe": stream[140:], "predictions": predictions}


def library_sample(kind=streamlearn.DualSGD, **settings):
    model = kind(**settings or SMALL)
    model.predict_then_learn(ROWS * 5, [-1, 1, -1, 1] * 5)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model"))
        return {"file": path.read_bytes(), "rows": ROWS, "scores": model.predict(ROWS).tolist()}


def go_on(estimator, labels):
    """What a scikit-learn or River estimator says of ROWS once it has learned these labels for them."""
    if hasattr(estimator, "partial_fit"):
        estimator.partial_fit(ROWS, labels)
        return getattr(estimator, "decision_function", estimator.predict)(ROWS).tolist()
    rows = [{"x": x, "y": y} for x, y in ROWS]
    for row, label in zip(rows, labels, strict=True):
        estimator.learn_one(row, label)
    return list(map(getattr(estimator, "predict_proba_one", estimator.predict_one), rows))


def estimator_sample(estimator, labels):
    if hasattr(estimator, "fit"):
        estimator.fit(np.array(ROWS * 10), labels * 10)
    for _ in range(10):
        go_on(estimator, labels)
    return {"pickle": pickle.dumps(estimator), "labels": labels, "answers": go_on(estimator, labels)}


def estimator_samples():
    classes, targets = ["a", "b", "a", "b"], [1.5, -2.0, 0.5, 4.0]
    return {
        "DualSGD": library_sample(),
        "FOGD": library_sample(streamlearn.FOGD, frequencies=16),
        "sklearn classifier": estimator_sample(sklearn.Classifier(), classes),
        "sklearn regressor": estimator_sample(sklearn.Regressor(learner="dualsgd", **SMALL), targets),
        "river classifier": estimator_sample(river.Classifier(learner="fogd", frequencies=16), classes),
        "river regressor": estimator_sample(river.Regressor(), targets),
    }


WRITERS = {
    "journals": lambda: {
        "library": library_sample(),
        "partitions": {n: partition_sample(m) for n, m in MODELS.items()},
    },
    "checkpoints": lambda: {" ".join(pair): checkpoint_sample(*pair) for pair in TASKS_AND_LEARNERS},
    "estimators": estimator_samples,
    "topics": topics_sample,
    "tokens": lambda: {task: tokens_sample(task) for task in TASKS},
}


def path_of(version, name):
    return FOLDER / f"format-{version}" / f"{name}.msgpack.xz"


def read_samples(version, name):
    return msgspec.msgpack.decode(lzma.decompress(path_of(version, name).read_bytes()))


if __name__ == "__main__":
    for name, write in WRITERS.items():
        if not (path := path_of(current_version(), name)).exists():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(lzma.compress(msgspec.msgpack.encode(write())))
