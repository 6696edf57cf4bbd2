"""What `evaluate` and `inspect` say of rare positives, label windows and intervals."""

import matplotlib.image
import numpy as np
import pytest

from tests.support.command_line import json_lines, run_command
from tests.support.data_files import learnable_csv, written

ROWS = 6000
HOURLY = ("--event-time", "at", "--label-delay")


def payments(negative="0", rows=ROWS):
    """One an hour, of which 2% are fraud."""
    xs = np.random.default_rng(0).normal(size=rows).round(3).tolist()
    lines = (f"{1_700_000_000 + 3600 * at},{x},{1 if x > 2.05 else negative}" for at, x in enumerate(xs))
    return "\n".join(["at,x,label", *lines])


def evaluate(folder, content, *options, config=None):
    if config:
        (folder / "config.yaml").write_text(config)
        options += ("--config", folder / "config.yaml")
    return run_command("evaluate", written(folder, content), *options)


def test_where_positives_are_rare_ranking_leads_in_evaluate_and_inspect(tmp_path):
    outputs = ("--save", tmp_path / "model", "--plot", tmp_path / "plot.png")
    rare = evaluate(tmp_path, payments(), "--ignore", "at", *outputs).stdout
    for shown in (rare, run_command("inspect", tmp_path / "model").stdout):
        assert shown.index("ROC AUC") < shown.index("model.flag_rate") < shown.index("Mistake rate")
    assert matplotlib.image.imread(tmp_path / "plot.png").std() > 0
    even = evaluate(tmp_path, learnable_csv("binary", 500)).stdout
    assert even.index("Mistake rate") < even.index("ROC AUC")


def test_positives_alone_get_a_warning_and_with_a_default_a_model_that_ranks(tmp_path):
    options = (payments(negative=""), *HOURLY, "2d", "--json")
    assert any("late_labels.default" in text for text in evaluate(tmp_path, *options).json()["warnings"])
    report = evaluate(tmp_path, *options, config="late_labels: {window: 3d, default: 0}").json()
    assert (report["task"], report["warnings"], report["too_late_labels"]) == ("binary", [], 0)
    assert report["learned"] + report["waiting_events"] == ROWS
    assert report["average_precision"] > 0.5 > 0.03 > report["positive_rate"] > 0.015


@pytest.mark.parametrize(("negative", "config"), [("0", None), ("", "late_labels: {window: 60d, default: 0}")])
def test_the_cuts_leave_out_what_was_served_before_the_first_label(tmp_path, negative, config):
    options = (payments(negative), *HOURLY, "59d")
    report = evaluate(tmp_path, *options, "--json", config=config).json()
    assert 59 * 24 <= report["untrained_labels"] < 70 * 24
    assert len(report["cuts"]) == 5
    assert max(min(cut["precision"], cut["recall"]) for cut in report["cuts"]) > 0.6
    assert "before anything had been learned" in evaluate(tmp_path, *options, config=config).stdout


def test_labels_that_come_after_the_window_get_a_warning(tmp_path):
    config = "late_labels: {window: 3d, default: 0}"
    report = evaluate(tmp_path, payments("", 2000), *HOURLY, "4d", "--json", config=config).json()
    assert report["too_late_labels"] > 30
    assert any("after their late_labels.window" in text for text in report["warnings"])


@pytest.mark.parametrize(
    ("negative", "config", "warning"),
    [
        ("", "late_labels: {window: 3d, default: 1}", "is late_labels.default too"),
        ("ok", "model: {flag_rate: 0.02, classes: [1, ok]}", "List the class to flag second"),
        ("", "{model: {classes: [1, 0], threshold: 0.1}, late_labels: {window: 3d, default: 0}}", "the usual one"),
        ("0", "model: {task: binary, classes: [ok, fraud]}", "not among the model's classes"),
    ],
)
def test_classes_that_cannot_be_meant_get_a_warning(tmp_path, negative, config, warning):
    content = payments(negative, 1000) + "\n1703600000,0,fraud" * ("fraud" in config)
    assert warning in " ".join(evaluate(tmp_path, content, *HOURLY, "2d", config=config).stderr.split())


@pytest.mark.parametrize(
    ("delay", "warning"), [((), "Each label came with its event"), (("9d",), "came after their late_labels.window")]
)
def test_a_back_test_whose_labels_do_not_fit_the_window_gets_a_warning(tmp_path, delay, warning):
    options = (*HOURLY, *delay) if delay else HOURLY[:-1]
    report = evaluate(tmp_path, payments(), *options, "--json", config="late_labels: {window: 3d, default: 0}").json()
    assert any(warning in own for own in report["warnings"])


def test_a_delay_of_thirty_days_needs_no_configuration(tmp_path):
    report = evaluate(tmp_path, payments(), *HOURLY, "30d", "--json").json()
    assert (report["learned"], report["warnings"]) == (ROWS, [])
    assert report["baselines"]["majority"]["mistake_rate"] == pytest.approx(report["positive_rate"], abs=0.001)


def test_intervals_and_reasons_are_written_with_the_predictions(tmp_path):
    content, config = learnable_csv("regression", 3000), "records: {predictions: {interval: 0.8, reasons: 1}}"
    report = evaluate(tmp_path, content, "--json", "--predictions", tmp_path / "out", config=config).json()
    rows = zip(json_lines(tmp_path / "out"), content.splitlines()[1:], strict=True)
    assert next(rows)[0]["lower"] is None
    holds = [own["lower"] <= float(line.rsplit(",", 1)[1]) <= own["upper"] for own, line in rows]
    assert report["interval"]["coverage"] == pytest.approx(np.mean(holds)) == pytest.approx(0.8, abs=0.02)
    assert json_lines(tmp_path / "out")[-1]["reasons"][0]["feature"] in content.splitlines()[0].split(",")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("late_labels: {default: 0}", "late_labels.window"),
        ("late_labels: {window: 1d, enabled: false}", "late_labels.enabled"),
        ("model: {threshold: 5}", "model.threshold"),
        ("model: {flag_rate: 0.1, threshold: 0.1}", "not both"),
        ("records: {predictions: {interval: 90}}", "records.predictions.interval"),
    ],
)
def test_keys_that_cannot_work_are_named(tmp_path, config, message):
    status, _, stderr = evaluate(tmp_path, payments(rows=300), config=config)
    assert (status, message in stderr) == (2, True)
