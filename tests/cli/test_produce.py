import gzip
import json

import pytest

from streamlearn.commands import produce as produce_command
from tests.support.command_line import json_lines, run_command
from tests.support.data_files import learnable_csv, read_path, written
from tests.support.deployment import Deployment

ROWS = 2000
TIMED = ("--event-time", "at", "--label-time", "known")


def produce(deployment, path, *options):
    return run_command("produce", path, "--config", deployment.config_path, *options)


def with_faults(content):
    """A label of no class in one row. If there are times, one of each kind that can't be read."""
    rows = [line.split(",") for line in content.splitlines()]
    rows[500][-1] = "pending"
    if "known" in rows[0]:
        rows[600][3] = rows[700][4] = "soon"
    return "".join(",".join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("task", "labels_go"),
    [
        ("binary", "with events"),
        ("multiclass", "with events"),
        ("regression", "with events"),
        ("binary", "on the events topic"),
        ("binary", "on their own topic"),
    ],
)
def test_a_worker_predicts_what_evaluate_does_on_the_same_file(broker, tmp_path, task, labels_go):
    sections = {
        "with events": {},
        "on the events topic": {"late_labels": {"enabled": True, "ttl": "15s", "max_waiting": 16}},
        "on their own topic": {"topics": {"labels": f"labels-{tmp_path.parent.name}-{tmp_path.name}"}},
    }[labels_go]
    options = (*(TIMED if sections else ()), "--ignore", "colour")
    path = written(tmp_path, with_faults(learnable_csv(task, ROWS, timed=bool(sections))) + "a,bad row\n")
    records = {"predictions": {"copy_fields": ["features.x", "colour"]}}
    with Deployment(broker.address, tmp_path, model={"task": task}, records=records, **sections) as deployment:
        config = ("--config", deployment.config_path)
        assert run_command("evaluate", path, *config, *options, "--predictions", tmp_path / "out").status == 0
        sent = produce(deployment, path, *options)
        assert f"2,000 events to {deployment.topics.events}" in sent.stdout
        assert "line 2,002" in sent.stderr
        deployment.start_worker().wait_for("predictions_total", ROWS)
        assert deployment.predictions(ROWS) == json_lines(tmp_path / "out")


def test_events_are_keyed_by_id_and_spaced_by_the_rate(broker, tmp_path, monkeypatch):
    class Clock:
        now_s = 0.0

        def monotonic(self):
            return self.now_s

        def sleep(self, seconds):
            self.now_s += seconds

    clock = Clock()
    monkeypatch.setattr(produce_command, "time", clock)
    path = written(tmp_path, "id,x,label\n" + "".join(f"k{row},{row},{row % 2}\n" for row in range(21)))
    deployment = Deployment(broker.address, tmp_path)
    assert produce(deployment, path, "--rate", 0.5).status == 0
    messages = deployment.read(deployment.topics.events)
    assert [message.key() for message in messages] == [b"k%d" % row for row in range(21)]
    assert [json.loads(message.value()) for message in messages] == read_path(path).records
    assert clock.now_s == pytest.approx(40)


def test_a_truncated_archive_says_how_much_was_sent(broker, tmp_path):
    path = written(tmp_path, gzip.compress(learnable_csv("binary", 80_000).encode(), 1)[:-100])
    deployment = Deployment(broker.address, tmp_path)
    status, _, stderr = produce(deployment, path)
    assert status == 2
    assert "truncated" in stderr
    assert f"Sent before that: {len(deployment.read(deployment.topics.events)):,} events" in stderr


def test_labels_that_need_their_classes_get_the_line_to_add(broker, tmp_path):
    path = written(tmp_path, "x,label\n1,ok\n2,fraud\n3,ok\n")
    assert 'classes: ["ok", "fraud"]' in produce(Deployment(broker.address, tmp_path), path).stderr


def test_arff_codes_that_the_configuration_does_not_declare_get_a_warning(broker, tmp_path):
    path = written(tmp_path, "@relation r\n@attribute day {1,2}\n@attribute y {a,b}\n@data\n1,a\n2,b\n")
    assert "features.categorical" in produce(Deployment(broker.address, tmp_path), path).stderr
    declared = Deployment(broker.address, tmp_path, features={"categorical": ["day"]})
    assert "features.categorical" not in produce(declared, path).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [(TIMED, "late labels off"), (("--rate", 0), "--rate must be"), (("--rate", "nan"), "--rate must be")],
)
def test_what_cannot_work_is_refused_before_any_topic_is_made(broker, tmp_path, options, cause):
    deployment = Deployment(broker.address, tmp_path)
    status, _, stderr = produce(deployment, written(tmp_path, learnable_csv("binary", 10, timed=True)), *options)
    assert status == 2
    assert cause in stderr
    assert deployment.topics.events not in deployment.admin.list_topics(timeout=60).topics
