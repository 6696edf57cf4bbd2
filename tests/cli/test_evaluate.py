import gzip
import math
import os
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest

from streamlearn.state.checkpoint import read_checkpoint
from tests.support.command_line import json_lines, run_command
from tests.support.data_files import learnable_csv, written

ROWS = 1500
TIMED = ("--event-time", "at", "--label-time", "known")


def evaluate(folder, content, *options):
    return run_command("evaluate", written(folder, content), *options)


def labels_of(content):
    return np.array([line.rsplit(",", 1)[1] for line in content.splitlines()[1:]])


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_the_reported_scores_are_those_of_the_written_predictions(tmp_path, task):
    content = learnable_csv(task, ROWS)
    report = evaluate(tmp_path, content, "--json", "--predictions", tmp_path / "out").json()
    labels = labels_of(content)
    predictions = json_lines(tmp_path / "out")
    # The first prediction, made before anything was learned, isn't judged.
    hits = (np.array([prediction["prediction"] for prediction in predictions]) == labels)[1:]
    assert [prediction["id"] for prediction in predictions] == list(map(str, range(ROWS)))
    assert (report["task"], report["task_inferred"], report["records"], report["rejected"]) == (task, True, ROWS, 0)
    assert report["mistake_rate"] == pytest.approx(1 - hits.mean())
    assert report["mistake_rate"] < report["baselines"]["majority"]["mistake_rate"] / 2
    changes = (labels[1:] != labels[:-1]).sum()
    assert report["baselines"]["last_label"]["mistake_rate"] == pytest.approx(changes / (ROWS - 1))
    recalls = {name: scores["recall"] for name, scores in report["classes"].items()}
    assert recalls == pytest.approx({name: hits[labels[1:] == name].mean() for name in set(labels)})


def test_regression_reports_the_error_of_the_written_predictions(tmp_path):
    content = learnable_csv("regression", ROWS)
    report = evaluate(tmp_path, content, "--json", "--predictions", tmp_path / "out").json()
    errors = ([row["prediction"] for row in json_lines(tmp_path / "out")] - labels_of(content).astype(float))[1:]
    assert report["rmse"] == pytest.approx(math.sqrt((errors**2).mean()))
    assert report["mae"] == pytest.approx(abs(errors).mean())
    assert report["rmse"] < report["baselines"]["mean"]["rmse"] / 2
    assert "mistake_rate" not in report


def test_the_text_report_says_what_was_taken_and_shows_bad_rows_on_standard_error(tmp_path):
    content = learnable_csv("binary", 200).replace("label", "bought") + "1,2\n0,50,red,\n0,50,red,maybe\n"
    status, stdout, stderr = evaluate(tmp_path, content, "--task", "binary")
    assert status == 0
    for expected in ("column 'bought'", "202 used (2 without a label", "2 rejected", "majority class", "Recall"):
        assert expected in stdout
    assert "line 202: it has 2 cells" in stderr
    assert "line 204: " in stderr
    assert "--task multiclass" in stderr


def test_a_files_text_never_reaches_the_terminal_as_codes_or_markup(tmp_path):
    content = 'x,"\x1b[2Jy"\n' + '1,"\x1b[31mred"\n2,[bold]b[/bold]\n3,"two\nlines"\n' * 50
    finished = evaluate(tmp_path, content, "--save", tmp_path / "model")
    for shown in (finished.stdout + finished.stderr, run_command("inspect", tmp_path / "model").stdout):
        assert "\x1b" not in shown
        assert "[bold]b[/bold]" in shown
        assert "two\\nlines" in shown


def test_options_override_the_configuration_which_needs_no_broker(tmp_path):
    config = written(tmp_path, "model: {task: regression, gamma: 0.5}\nfeatures: {categorical: [a]}", "config")
    options = ("--config", config, "--task", "binary", "--categorical", "B", "--save", tmp_path / "model")
    assert evaluate(tmp_path, "a,b,c,y\n1,2,3,0\n4,5,6,1\n", *options).status == 0
    settings = read_checkpoint(tmp_path / "model").shard.settings
    assert (settings.model.task, settings.model.gamma) == ("binary", 0.5)
    assert settings.features.categorical == ("a", "b")


def test_late_labels_are_all_learned_and_only_once_they_have_arrived(tmp_path):
    content = learnable_csv("binary", ROWS, timed=True)
    report = evaluate(tmp_path, content, *TIMED, "--json", "--predictions", tmp_path / "out").json()
    at, known = np.array([line.split(",")[3:5] for line in content.splitlines()[1:]], np.int64).T
    assert [row["step"] for row in json_lines(tmp_path / "out")] == [(known < time).sum() for time in at]
    assert (report["records"], report["learned"], report["rejected"]) == (ROWS, ROWS, 0)


def test_a_delay_past_the_time_to_live_says_which_setting_to_raise(tmp_path):
    config = written(tmp_path, "late_labels: {ttl: 10s}", "config")
    finished = evaluate(tmp_path, learnable_csv("binary", ROWS), "--label-delay", "5m", "--config", config)
    assert "late_labels.ttl" in finished.stderr


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_the_plot_is_drawn_and_changes_no_prediction(tmp_path, task):
    content = learnable_csv(task, ROWS)
    evaluate(tmp_path, content, "--predictions", tmp_path / "plain")
    evaluate(tmp_path, content, "--predictions", tmp_path / "plotted", "--plot", tmp_path / "curve.png")
    assert json_lines(tmp_path / "plotted") == json_lines(tmp_path / "plain")
    red, _, blue, _ = matplotlib.image.imread(tmp_path / "curve.png").T
    assert (blue - red > 0.5).any(axis=1).mean() > 0.8, "the model's line spans the picture"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--predictions", "data"], "would overwrite the input file"),
        (["--save", "link"], "would overwrite the input file"),
        (["--config", "config", "--save", "config"], "would overwrite the configuration"),
        (["--predictions", "out", "--save", "./out"], "would overwrite the output of --predictions"),
        (["--save", "absent/model"], "its folder doesn't exist"),
        (["--plot", "."], "it is a folder"),
        (["--save", "pipe"], "isn't a regular file"),
        (["--plot", "curve.bmp"], "must end in .png"),
        (["--label-delay", "soon"], "--label-delay: 'soon' is not a duration"),
    ],
)
def test_bad_options_are_refused_before_the_file_is_read(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, "", "config")
    os.symlink(written(tmp_path, b"PK\x03\x04"), "link")
    os.mkfifo("pipe")
    status, stdout, stderr = run_command("evaluate", "data", *options)
    assert (status, stdout) == (2, "")
    assert cause in stderr
    assert sorted(os.listdir()) == ["config", "data", "link", "pipe"]


@pytest.mark.parametrize(
    ("content", "task", "cause"),
    [
        (gzip.compress(learnable_csv("binary", 40_000).encode(), 1)[:-100], "binary", "truncated"),
        ("x,label\n1,a\n2,b\n", "regression", "no row fits a regression task: line 2"),
    ],
    ids=["truncated", "wrong task"],
)
def test_a_run_that_fails_prints_no_score_and_leaves_an_older_output_alone(tmp_path, content, task, cause):
    older = written(tmp_path, "older", "out")
    status, stdout, stderr = evaluate(tmp_path, content, "--task", task, "--predictions", older)
    assert (status, stdout, older.read_text()) == (2, "", "older")
    assert cause in stderr
    assert sorted(os.listdir(tmp_path)) == ["data", "out"]


# The peak that `wait4` reports starts from the parent's, so the child reads its own.
PEAK_MEMORY = """
import atexit, pathlib, re
from streamlearn.cli import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]))
main()
"""


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads the peak memory from /proc")
@pytest.mark.slow
def test_memory_is_flat_at_ten_times_the_size(tmp_path):
    header, body = learnable_csv("binary", 40_000).split("\n", 1)
    options = ["--config", written(tmp_path, "model: {learner: dualsgd}", "config"), "--predictions", tmp_path / "out"]
    # Compiling takes far more memory than a run, so it is done here first.
    assert evaluate(tmp_path, learnable_csv("binary", 100), *options).status == 0

    def peak_mb(copies):
        command = [sys.executable, "-c", PEAK_MEMORY, "evaluate", "-", *options]
        done = subprocess.run(command, input=f"{header}\n{body * copies}", capture_output=True, text=True, check=True)
        assert f"{40_000 * copies:,} used" in done.stdout
        return int(done.stdout.split()[-1]) / 1024

    assert peak_mb(10) - peak_mb(1) < 12
