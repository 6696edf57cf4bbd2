"""`evaluate` finds a file's classes, does what a worker would, and saves the model that a worker would hold."""

import json
from collections import Counter

import numpy as np
import pytest

import streamlearn
from streamlearn.config.settings import ModelConfig, ShardSettings
from streamlearn.datafiles.labels import binary_classes
from streamlearn.state.checkpoint import read_checkpoint
from tests.support.command_line import json_lines, run_command
from tests.support.data_files import written
from tests.support.events import ring_events, unbroken_run

START = 1_700_000_000


def evaluate(folder, content, *options, config=None):
    configured = ("--config", written(folder, config, "config")) if config else ()
    return run_command("evaluate", written(folder, content), "--json", *configured, *options)


@pytest.mark.parametrize(
    ("counts", "default", "classes"),
    [
        ({"fraud": 5, "ok": 90, "pending": 3}, None, ("ok", "fraud")),
        ({"ok": 50, "Fraud": 2, " fraud ": 4, "pending": 5, "": 30}, None, ("ok", "fraud")),
        ({"fraud": 90, "ok": 5}, "ok", ("ok", "fraud")),
        ({"chargeback": 9}, 0, (0, "chargeback")),
        ({1: 9}, "none", ("none", 1)),
        ({1: 500, 2: 400, 0: 1}, None, (1, 2)),
        ({0: 90, -1: 9}, None, (0, -1)),
        ({"ok": 9}, None, ("ok",)),
        ({1: 900, 0: 5, "pending": 12}, None, None),
        ({"Yes": 90, "no": 5, True: 3}, None, None),
        ({1: 90, "pending": 2}, 0, None),
        ({1: 9}, None, None),
        ({}, None, None),
    ],
    ids=str,
)
def test_the_two_commonest_labels_are_the_classes_unless_the_conventional_pair_fits(counts, default, classes):
    assert binary_classes(Counter(counts), default) == classes


def test_the_rarer_word_is_positive_and_the_note_has_a_line_that_says_the_same(tmp_path):
    labels = ["fraud", *["pending"] * 12, *["ok"] * 150, *["Fraud", "fraud"] * 20]
    content = "x,label\n" + "".join(f"{len(label)},{label}\n" for label in labels)
    report = evaluate(tmp_path, content, "--task", "binary", "--predictions", tmp_path / "found").json()
    assert (report["records"], report["learned"], report["rejected"]) == (203, 191, 12)
    assert report["positive_rate"] == pytest.approx(41 / 191, abs=0.01)
    line = report["notes"][0].rpartition("`model`: ")[2]
    told = evaluate(tmp_path, content, "--predictions", tmp_path / "told", config=f"model:\n  task: binary\n  {line}")
    assert told.json()["notes"] == []
    assert json_lines(tmp_path / "told") == json_lines(tmp_path / "found")


def test_a_default_is_the_negative_class_of_a_file_of_positives(tmp_path):
    content = "x,label\n" + "1,fraud\n0,\n0,\n0,\n" * 100
    report = evaluate(tmp_path, content, "--label-delay", "1", config="late_labels: {window: 9s, default: ok}").json()
    assert (report["positive_rate"], report["rejected"]) == (pytest.approx(0.25, abs=0.01), 0)


def test_one_word_alone_is_refused_with_what_to_set(tmp_path):
    status, _, stderr = evaluate(tmp_path, "x,label\n1,fraud\n2,\n3,fraud\n")
    assert status == 2
    assert "late_labels.default" in stderr


@pytest.mark.parametrize("has_ids", [True, False])
def test_the_slowest_labels_are_in_the_scores_and_not_in_the_saved_model(tmp_path, has_ids):
    random, rows = np.random.default_rng(0), 6000
    minutes = (10 + random.exponential(10, rows)).round(1)
    at = START + np.arange(rows)
    done = at + (60 * minutes).astype(int)
    columns = zip(*[range(rows)] * has_ids, at, done, random.random(rows), minutes, strict=True)
    content = "id," * has_ids + "at,done,x,label\n" + "".join(",".join(map(str, row)) + "\n" for row in columns)
    outputs = ("--save", tmp_path / "model", "--predictions", tmp_path / "out")
    report = evaluate(tmp_path, content, "--event-time", "at", "--label-time", "done", *outputs).json()
    saved, outstanding = read_checkpoint(tmp_path / "model").shard.report(), (done >= at[-1]).sum()
    assert saved.totals.received_labels == rows - outstanding
    assert saved.waiting_events == (rows - saved.totals.learned) * has_ids
    assert has_ids != any(f"lacks {rows - saved.totals.learned:,} waiting" in note for note in report["notes"])
    (predicted,) = streamlearn.load(tmp_path / "model").predict([{"x": 0.5, "time": int(at[-1])}])
    assert predicted == pytest.approx(20, abs=2)
    trained = [(own["prediction"], minutes[row]) for row, own in enumerate(json_lines(tmp_path / "out")) if own["step"]]
    assert report["mae"] == pytest.approx(np.mean([abs(said - true) for said, true in trained]))
    assert report["recent"]["mae"] < 9


def test_the_limits_of_late_labels_stay_as_configured(tmp_path):
    content, options = "x,label\n1,0\n2,1\n", ("--label-delay", "30d", "--save", tmp_path / "model")
    assert evaluate(tmp_path, content, *options).status == 0
    late = read_checkpoint(tmp_path / "model").shard.settings.late_labels
    usual = ShardSettings(model=ModelConfig(task="binary")).late_labels
    assert (late.ttl_s, late.max_waiting) == (usual.ttl_s, usual.max_waiting)


def test_a_topic_dump_gives_what_the_topic_would(tmp_path):
    events = [own | {"time": START + 3600 * row} for row, own in enumerate(ring_events(100))]
    faults = [{"label": ""}, {"label": "NA"}, {"label": [1]}, {"time": "13/02/2024"}, {"time": "soon"}]
    for row, fault in enumerate(faults, 50):
        events[row] |= fault
    content = "".join(json.dumps(event) + "\n" for event in events)
    report = evaluate(tmp_path, content, "--predictions", tmp_path / "out").json()
    assert json_lines(tmp_path / "out") == unbroken_run(ShardSettings(model=ModelConfig(task="binary")), events)
    assert (report["records"], report["learned"]) == (100, 97)
    assert [own["line"] for own in report["bad_rows"]] == [51, 52, 53, 54, 55]


@pytest.mark.parametrize(
    "content",
    [
        "x,order,label\n5,A7,1\n",
        '{"x": 5, "order": "A7", "label": 1}\n',
        '{"features": {"x": 5}, "order": "A7", "label": 1}\n',
    ],
    ids=["csv", "flat", "events"],
)
def test_predictions_copy_fields_also_from_a_column_that_is_ignored(tmp_path, content):
    config = "records: {predictions: {copy_fields: [order, features.x, absent]}}"
    assert evaluate(tmp_path, content, "--ignore", "order", "--predictions", tmp_path / "out", config=config).json()
    assert json_lines(tmp_path / "out")[0]["fields"] == {"order": "A7", "features.x": 5, "absent": None}
