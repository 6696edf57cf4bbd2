"""`streamlearn demo`, as a process."""

import json
import re
import subprocess
import sys

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.command_line import run_command
from tests.support.deployment import STREAMLEARN, streamlearn
from tests.support.events import ring_events
from tests.support.servers import Server, wait_until


@pytest.mark.slow
def test_one_screen_shows_late_labels_learned_a_drift_that_hurts_and_the_recovery(tmp_path):
    done = streamlearn("demo", "--records", 88_000, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr
    introduction = done.stderr.split("\n\n")[0].replace(str(tmp_path), "")
    screen = f"{introduction}\n\n{done.stdout}".splitlines()
    assert len(screen) < 24
    assert max(map(len, screen)) <= 100
    rows = re.findall(r"([\d.]+)% +([\d.]+)% +([\d.]+)% +([\d.]+)%", done.stdout)
    before, after, later = ([float(share) for share in row] for row in rows)
    assert min(*before[:2], *later[:2]) > 55
    assert max(after[:2]) < 20
    assert before[2:] + after[2:] + later[2:] == pytest.approx([2] * 6, abs=0.5)
    assert re.search(r"A payment +card c\d+.*\nIts score .* (terminal|item) \+", done.stdout)
    assert re.search(r"8,[0-2]\d\d payments still wait", done.stdout)
    assert "Predictions  88,000 " in done.stdout


def test_fewer_payments_than_days_are_all_scored(tmp_path):
    done = streamlearn("demo", "--records", 3, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Predictions  3 in " in done.stdout


def test_the_stream_for_a_task_is_learned_far_better_than_the_baseline(tmp_path):
    done = streamlearn("demo", "--task", "binary", "--records", 60_000, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Predictions   60,000 " in done.stdout
    baseline, error = map(float, re.findall(r"([\d.]+)%", done.stdout))
    assert error < 8 < 45 < baseline
    assert len(list(tmp_path.glob("checkpoints/demo-0-*.ckpt"))) == 1


def test_a_files_task_is_inferred_and_its_rmse_is_that_of_evaluate(tmp_path):
    rows = [f"{e['features']['x']};{e['features']['y']};{3 * e['features']['x']:.3f}" for e in ring_events(3000)]
    (tmp_path / "a.csv").write_text("\n".join(["x;y;price", *rows]))
    done = streamlearn("demo", "--data", "a.csv", cwd=tmp_path)
    rmse = json.loads(streamlearn("evaluate", "a.csv", "--json", cwd=tmp_path).stdout)["rmse"]
    assert "regression, inferred" in done.stderr
    assert done.stdout.splitlines()[-1].split() == ["RMSE", f"{rmse:#.4g}"]


def test_with_no_records_it_serves_a_producer_of_the_users_until_stopped(tmp_path):
    with Server([*STREAMLEARN, "demo", "--records", "0"], tmp_path / "log", cwd=tmp_path) as demo:
        address = demo.wait_until(lambda: re.search(r"Broker +(\S+)", demo.output()), "the address")[1]
        producer = Producer({"bootstrap.servers": address})
        producer.produce("demo.events", b'{"features": {"a": 1}, "label": "yes"}', b"mine")
        assert producer.flush(30) == 0
        consumer = Consumer({"bootstrap.servers": address, "group.id": "user", "enable.auto.commit": False})
        consumer.assign([TopicPartition("demo.predictions", number, 0) for number in range(4)])
        message = wait_until(lambda: (m := consumer.poll(0.2)) is not None and not m.error() and m, "a prediction", 180)
        consumer.close()
        assert json.loads(message.value())["id"] == "mine"
        assert demo.stop() == 0
        assert "guarantees nothing" in demo.output()


def test_dead_letters_are_counted_by_reason(tmp_path):
    (tmp_path / "a.csv").write_text("x,label\n1,a\n2,b\n" + "3,c\n4,d\n" * 2)
    (tmp_path / "a.yaml").write_text("model: {task: binary}")
    done = streamlearn("demo", "--data", "a.csv", "-c", "a.yaml", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Dead letters  2 unknown_class" in done.stdout.splitlines()


def test_a_file_of_which_no_row_fits_the_task_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("x,label\n1,a\n2,b\n")
    done = streamlearn("demo", "--data", "a.csv", "--task", "regression", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "no row fits a regression task. Dead letters: 2 invalid_label" in done.stderr


@pytest.mark.parametrize("options", [["--label", "y"], ["--ignore", "a"], ["--shuffle"], ["--no-header"]])
def test_a_files_option_without_a_file_is_refused(options):
    done = run_command("demo", *options)
    assert done.status == 2
    assert "--data FILE" in done.stderr


def test_an_empty_file_name_is_not_taken_for_the_made_up_stream():
    assert run_command("demo", "--data", "").status == 2


def test_help_cuts_no_commands_summary_short(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    _, commands = run_command("--help").stdout.split("Commands:")
    assert "..." not in commands


def test_help_loads_neither_numba_nor_the_kafka_client():
    command = [sys.executable, "-X", "importtime", "-m", "streamlearn", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "restore" in done.stdout
    assert not re.search(r"\| +(numba|confluent_kafka)$", done.stderr, re.MULTILINE)


def test_windows_close_although_the_configuration_has_a_labels_topic(tmp_path):
    events = [event | {"time": 1_700_000_000 + at} for at, event in enumerate(ring_events(3000))]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, events)))
    (tmp_path / "a.yaml").write_text("{topics: {labels: l}, late_labels: {window: 99s}, metrics: {port: 0}}")
    done = streamlearn("demo", "--data", "a.jsonl", "--config", "a.yaml", cwd=tmp_path)
    assert re.search(r"Not learned +100, .*Mistake rate", done.stdout, re.DOTALL), done.stdout + done.stderr
