"""`evaluate` with weights, values, void labels, several labels topics, quantiles and reasons."""

import json

import pandas as pd
import pytest

import streamlearn
from tests.support.command_line import json_lines, run_command

ROWS = [{"x": at % 10, "w": 1 + at % 3, "amount": 10.5 * (at % 7), "label": int(at % 10 > 6)} for at in range(600)]


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(rows, *options, form="csv", **sections):
        path = tmp_path / f"data.{form}"
        if form == "jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        else:
            getattr(pd.DataFrame(rows), f"to_{form}")(path, index=False)
        (tmp_path / "c.yaml").write_text(json.dumps(sections))
        return run_command("evaluate", path, "-c", "c.yaml", "--predictions", "p.jsonl", "--save", "m.ckpt", *options)

    return run


def test_every_way_to_name_the_weight_and_the_value_gives_the_same_model(evaluate, tmp_path):
    model, named = {"task": "binary", "flag_rate": 0.1}, ("--weight", "w", "--value", "amount")
    events = [{"features": {"x": r["x"], "amount": r["amount"]}, "w": r["w"], "label": r["label"]} for r in ROWS]
    outputs = set()
    for rows, form, options, layout in (
        (ROWS, "csv", named, {}),
        (ROWS, "parquet", named, {}),
        (ROWS, "jsonl", (), {"weight": "w", "value": "features.amount"}),
        (ROWS, "csv", (), {"features": ".", "weight": "w", "value": "amount"}),
        (events, "jsonl", named, {}),
        (events, "jsonl", ("--value", "features.amount"), {"weight": "w"}),
    ):
        report = evaluate(rows, "--json", *options, form=form, model=model, records={"events": layout}).json()
        outputs.add(((tmp_path / "p.jsonl").read_text(), report["value_recall"], report["positive_rate"]))
        assert streamlearn.load("m.ckpt").predict([{"x": 9, "amount": 63}, {"x": 9, "amount": 1}]) == [1, 0]
        assert {field["name"] for field in run_command("inspect", "m.ckpt", "--json").json()["features"]} == {
            "x",
            "amount",
        }
    assert len(outputs) == 1


def test_a_value_that_is_ignored_as_a_feature_still_ranks(evaluate):
    report = evaluate(
        ROWS, "--json", "--value", "amount", "--ignore", "amount,w", model={"task": "binary", "flag_rate": 0.1}
    ).json()
    assert report["value_recall"] > 1.3 * report["recall"]
    assert [field["name"] for field in run_command("inspect", "m.ckpt", "--json").json()["features"]] == ["x"]


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_a_bad_weight_costs_its_label_and_not_its_prediction(evaluate, form):
    weights = [-1.0, float("inf"), 1e30, None, 0.0]
    rows = [row | {"w": weight} for row, weight in zip(ROWS, weights, strict=False)] + ROWS[5:]
    report = evaluate(rows, "--json", "--weight", "w", form=form).json()
    assert (report["records"], report["rejected"], report["learned"]) == (600, 3, 596)
    assert all("a weight is a number from 0 to" in row["reason"] for row in report["bad_rows"])


def test_a_configured_weight_that_the_file_lacks_is_warned_of(evaluate):
    report = evaluate(ROWS, "--json", records={"events": {"weight": "share"}}).json()
    assert report["warnings"] == [
        "The file has no column 'share' for records.events.weight, so no event has a weight. --weight names another."
    ]


@pytest.mark.parametrize("options", [("--weight", "label"), ("--weight", "w", "--value", "w"), ("--value", "label")])
def test_a_column_with_two_roles_is_refused(evaluate, options):
    done = evaluate(ROWS, "--label", "label", *options)
    assert (done.status, "one column can't be both" in done.stderr) == (2, True)


@pytest.mark.parametrize(("labels", "task"), [(("no", "yes"), "binary"), ((1.5, 2.5, 4.25), "regression")])
def test_void_labels_are_no_class_and_do_not_decide_the_task(evaluate, labels, task):
    rows = [{"x": at % 6, "label": labels[at % len(labels)] if at % 5 else "blocked"} for at in range(300)]
    report = evaluate(rows, "--json", late_labels={"void": ["blocked"]}).json()
    assert [report[key] for key in ("task", "rejected", "labels", "void_share")] == [task, 0, 240, 0.2]
    assert (
        "leave out 60 events with a void label, which is 20.00%"
        in evaluate(rows, late_labels={"void": ["blocked"]}).stdout
    )


@pytest.mark.parametrize("form", ["csv", "jsonl"])
@pytest.mark.parametrize("word", ["N/A", "NA", "?", "null"])
def test_a_void_label_that_looks_like_a_gap_is_still_void(evaluate, form, word):
    rows = [{"x": at % 6, "label": at % 2 if at % 5 else word} for at in range(300)]
    assert evaluate(rows, "--json", form=form, late_labels={"void": [word]}).json()["void_labels"] == 60


def test_a_configured_weight_is_found_deep_among_an_events_features(evaluate):
    events = [{"features": {"x": row["x"], "sample": {"w": row["w"]}}, "label": row["label"]} for row in ROWS]
    report = evaluate(events, "--json", form="jsonl", records={"events": {"weight": "features.sample.w"}}).json()
    assert (report["weight_column"], report["warnings"]) == ("features.sample.w", [])
    assert [field["name"] for field in run_command("inspect", "m.ckpt", "--json").json()["features"]] == ["x"]


def test_weights_that_are_all_0_are_warned_of(evaluate):
    report = evaluate([row | {"w": 0} for row in ROWS], "--json", "--weight", "w").json()
    assert "Every label has the weight 0 in column 'w'" in report["warnings"][0]


def test_labels_are_one_feed_unless_a_column_names_their_topics(evaluate):
    rows = [{"x": at % 10, "topic": "b" if at < 300 and at % 2 else "a", "label": at % 2} for at in range(600)]
    sections = {"topics": {"labels": ["a", "b"]}, "late_labels": {"window": "20s", "default": 0}}
    options = "--json", "--label-delay", "5s"
    assert evaluate(rows, *options, "--ignore", "topic", **sections).json()["learned"] > 570
    report = evaluate(rows, *options, "--label-topic", "topic", **sections).json()
    assert 270 < report["learned"] < 290
    assert "because the labels of b are missing" in report["warnings"][0]
    done = evaluate([*rows, rows[0] | {"topic": "c"}], *options, "--label-topic", "topic", **sections)
    assert "the label's topic 'c' is not in the configuration's topics.labels" in done.stderr


def test_predictions_have_their_quantiles_by_level(evaluate, tmp_path):
    done = evaluate(
        ROWS, "--label", "amount", "--task", "regression", records={"predictions": {"quantiles": [0.9, 0.25]}}
    )
    first, *_, last = json_lines(tmp_path / "p.jsonl")
    assert (first["quantiles"], list(last["quantiles"]), "lower" in last) == ({}, ["0.25", "0.9"], False)
    assert "Quantile   Labels at or below   Pinball loss" in done.stdout


def test_approved_events_get_reasons_only_when_they_are_for_all(evaluate, tmp_path):
    for predictions, expected in (({"reasons": 2}, {1}), ({"reasons_for": "all"}, {0, 1})):
        evaluate(ROWS, records={"predictions": predictions})
        assert {
            served["prediction"] for served in json_lines(tmp_path / "p.jsonl")[1:] if served.get("reasons")
        } == expected
