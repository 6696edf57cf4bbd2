"""`evaluate` with an incumbent and segments, its warnings of leaks, and its page."""

import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from tests.support.command_line import run_command
from tests.support.monitored import DAY_S, START_S, shop

ROWS = 3000
RANDOM = np.random.default_rng(0)
X, NOISE, DRAWS = RANDOM.normal(size=ROWS).round(4), RANDOM.normal(size=ROWS).round(4), RANDOM.random(ROWS)
FRAUD = (X + NOISE > 2) * 1


def frame_of(task="binary", rows=ROWS):
    frame = pd.DataFrame([e["features"] | {key: e[key] for key in ("theirs", "label")} for e in shop(rows, task)])
    return frame.assign(at=START_S + np.arange(rows) * 10 * DAY_S // rows)


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(columns, *options, **sections):
        pd.DataFrame(columns).to_csv("data.csv", index=False)
        (tmp_path / "c.yaml").write_text(json.dumps(sections))
        return run_command("evaluate", "data.csv", "--label", "label", "-c", "c.yaml", *options)

    return run


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.lines = set(), "", []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        assert dict(attributes).get("href", "#").startswith("#")
        assert "src" not in dict(attributes)
        if tag == "polyline":
            self.lines.append([tuple(map(float, point.split(","))) for point in dict(attributes)["points"].split()])

    def handle_data(self, data):
        self.text += data


def test_options_and_the_configuration_agree_and_the_answer_is_no_feature(evaluate):
    options = "--json", "--event-time", "at", "--label-delay", "1h", "--save", "m.ckpt"
    named = evaluate(frame_of(), *options, "--compare", "THEIRS", "--segments", "City").json()
    configured = evaluate(frame_of(), *options, records={"events": {"compare": "theirs"}}, quality={"segments": "city"})
    stored = run_command("inspect", "m.ckpt", "--json").json()
    for key in ("comparison", "segments"):
        assert named[key] == configured.json()[key] == stored[key]
    assert (named["comparison"]["leader"], named["comparison"]["ours"]) == ("streamlearn", named["log_loss"])
    assert {field["name"] for field in stored["features"]} == {"x", "city", "(record time)"}
    assert "streamlearn is ahead of the incumbent" in run_command("inspect", "m.ckpt").stdout


def test_a_column_that_the_model_must_not_see_can_have_segments(evaluate):
    report = evaluate(frame_of(), "--json", "--ignore", "city,at,theirs", "--segments", "city", "--save", "m").json()
    assert len(report["segments"]["city"]) == 4
    assert [field["name"] for field in run_command("inspect", "m", "--json").json()["features"]] == ["x"]


def test_weights_count_in_the_comparison(evaluate):
    frame = frame_of().assign(w=1 + 9 * (DRAWS < 0.5))
    found = evaluate(frame, "--json", "--compare", "theirs", "--weight", "w").json()["comparison"]
    losses = -np.log(np.where(frame["label"], frame["theirs"], 1 - frame["theirs"]))
    assert found["theirs"] == pytest.approx(np.average(losses[1:], weights=frame["w"][1:]))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--segments", "cty"), "Did you mean 'city'"),
        (("--segments", "label"), "another role"),
        (("--compare", "label"), "one column can't be both"),
        (("--report", "data.csv"), "would overwrite the input"),
    ],
)
def test_what_cannot_be_meant_is_refused(evaluate, options, words):
    done = evaluate(frame_of(rows=50), *options)
    assert (done.status, words in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("label", "leak"),
    [
        (FRAUD, np.where(FRAUD, [f"2024-01-{1 + at % 28:02}" for at in range(ROWS)], None)),
        (FRAUD, np.where(FRAUD * (DRAWS < 0.5), [f"case-{at}" for at in range(ROWS)], None)),
        (FRAUD, np.where(FRAUD, "refunded", np.where(DRAWS < 0.5, "paid", "shipped"))),
        (FRAUD, FRAUD * DRAWS.round(3) * 100),
        (FRAUD, 10 * FRAUD + DRAWS),
        (FRAUD, np.where(FRAUD * (DRAWS < 0.8), "stolen", "no dispute")),
        (FRAUD, np.where((1 - FRAUD) * (DRAWS < 0.9), DRAWS.round(4), None)),
        (
            FRAUD,
            [f"{'chargeback came' if is_fraud else 'order done'} in case {at}" for at, is_fraud in enumerate(FRAUD)],
        ),
        (np.digitize(X + NOISE, (-1, 1)), np.array(["low", "mid", "top"])[np.digitize(X + NOISE, (-1, 1))]),
        (X + NOISE, 60 * (X + NOISE) + DRAWS),
    ],
    ids=[
        "a date",
        "some ids",
        "a status",
        "an amount",
        "a gap",
        "filled in",
        "the usual class",
        "a word",
        "classes",
        "another unit",
    ],
)
def test_a_column_that_gives_the_label_away_is_named(evaluate, label, leak):
    (warning,) = evaluate({"x": X, "later": leak, "label": label}, "--json").json()["warnings"]
    assert warning.startswith("'later' gives the label away")


def test_two_shifts_in_one_field_are_both_named_by_their_rows_where_the_times_are_made_up(evaluate):
    rows = np.arange(12_000)
    amounts = (1 + rows % 9) * np.where(np.isin(rows // 1000, (4, 9)), 1000, 1)
    report = evaluate({"amount": amounts, "label": rows % 9 > 4}, "--json", "--label-delay", "1m").json()
    assert sorted(round(shift["first_event"], -3) for shift in report["shifts"]) == [4000, 9000]
    assert ["from about event" in text for text in report["warnings"]] == [True, True]


def test_a_leak_is_found_where_only_positives_get_a_label(evaluate):
    columns = {"at": START_S + 60 * np.arange(ROWS), "x": X, "refund": FRAUD * 5, "label": np.where(FRAUD, "1", "")}
    late = {"window": "1h", "default": 0}
    report = evaluate(
        columns, "--json", "--event-time", "at", "--label-delay", "10m", late_labels=late, model={"task": "binary"}
    )
    assert any(text.startswith("'refund' gives the label away") for text in report.json()["warnings"])


@pytest.mark.parametrize(
    ("label", "honest"),
    [
        ((X + NOISE / 4 > 0) * 1, X),
        (X + NOISE / 8, X),
        (np.cumsum(20 + NOISE), np.r_[0, np.cumsum(20 + NOISE)[:-1]]),
        ((DRAWS * 300).astype(int) % 2, [f"shop-{int(draw * 300)}" for draw in DRAWS]),
    ],
    ids=["a strong number", "a close estimate", "the last reading", "an id"],
)
def test_a_strong_honest_column_is_no_leak(evaluate, label, honest):
    report = evaluate({"z": DRAWS[::-1], "strong": honest, "label": label}, "--json").json()
    assert not [text for text in report["warnings"] + report["notes"] if "'strong'" in text and "outcome" in text]


def test_the_page_opens_with_the_verdict_and_keeps_users_text_as_text(evaluate, tmp_path):
    hostile = '<script src="//x">{{7*7}}</script>'
    frame = frame_of().replace("Dakar", hostile).rename(columns={"x": "<img src=x>"})
    report = evaluate(
        frame, "--json", "--compare", "theirs", "--segments", "city", "--event-time", "at", "--report", "r"
    )
    page = Page(tmp_path / "r")
    parts = (
        "streamlearn is ahead",
        "Log loss by day",
        "ROC AUC by day",
        "Segments",
        "Calibration",
        "Choosing a threshold",
    )
    places = [page.text.index(part) for part in (*parts, "The fields that matter", "Warnings")]
    assert places == sorted(places)
    assert not page.tags & {"script", "img", "link"}
    assert hostile in page.text
    assert f"{report.json()['comparison']['theirs']:#.4g}" in page.text
    theirs, ours = page.lines[:2]
    # Ten days, of which the first is drawn twice. Down is up in SVG.
    assert len(ours) == 11
    assert all(our[1] > their[1] for our, their in zip(ours[2:], theirs[2:], strict=True))


@pytest.mark.parametrize("rows", [2, 40, 1500])
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
@pytest.mark.parametrize(
    ("learner", "options"), [("auto", ()), ("dualsgd", ("--compare", "theirs", "--segments", "city"))]
)
def test_any_run_gives_a_page(evaluate, tmp_path, task, rows, learner, options):
    done = evaluate(frame_of(task, rows), "--report", "r", *options, model={"task": task, "learner": learner})
    assert done.status == 0, done.stderr
    page = Page(tmp_path / "r")
    assert not re.search(r"\b(nan|inf|None)\b", page.text)
    assert all(0 <= value <= 100 for line in page.lines for point in line for value in point)
    assert page.lines
