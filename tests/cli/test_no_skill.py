"""`evaluate` and the worker say when the model has learned nothing, and why that may be, and only then."""

import json
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

from streamlearn.codecs.messages import Messages
from streamlearn.commands.demo.payments import DEFAULT_PAYMENTS, payment_days
from streamlearn.shard.no_skill import no_skill_warning
from streamlearn.shard.shard import Shard
from streamlearn.worker import label_warnings
from streamlearn.worker.pipeline import Pipeline
from tests.support.batches import settings_for
from tests.support.command_line import run_command
from tests.support.data_files import written
from tests.support.events import messages_of

ROWS = 4000
RANDOM = np.random.default_rng(0)
X, NOISE, DRAWS = RANDOM.normal(size=ROWS), RANDOM.normal(size=ROWS), RANDOM.random(ROWS)
# No digit of it says anything by itself.
WAVE = (np.sin(40 * X) > 0).astype(int)


def evaluate(folder, columns, *options):
    rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
    content = "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
    return run_command("evaluate", written(folder, content), "--json", *options).json()


@pytest.mark.parametrize(
    ("columns", "evidence", "cause"),
    [
        ({"payload": [json.dumps({"x": x}) for x in X], "label": WAVE}, "ROC AUC", "'payload' holds JSON"),
        ({"sum": [f"{9e9 + 1e5 * x:.1f}".replace(".", ",") for x in X], "label": WAVE}, "ROC AUC", "decimal point"),
        ({"request": [f"r{at}" for at in range(ROWS)], "v": [2] * ROWS, "label": WAVE}, "ROC AUC", "never comes twice"),
        ({"x": X, "label": (DRAWS < 0.1) * 1}, "ROC AUC", "may say nothing about the label"),
        ({"x": X, "label": (DRAWS * 3).astype(int)}, "the majority class", "may say nothing about the label"),
        ({"x": X, "label": NOISE}, "RMSE", "may say nothing about the label"),
    ],
    ids=["json", "decimal comma", "unique", "binary", "multiclass", "regression"],
)
def test_a_model_that_learned_nothing_gets_a_warning_with_the_likely_cause(tmp_path, columns, evidence, cause):
    (warning,) = evaluate(tmp_path, columns)["warnings"]
    assert all(part in warning for part in ("no better than the baseline", evidence, cause)), warning


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ((0.05 * np.exp(0.7 * X) > DRAWS) * 1, ()),
        (np.where(DRAWS < 0.1, 1 + (X > 0), 0), ()),
        (NOISE + 0.25 * X, ()),
        (100 + X, ("--label-delay", "1500")),
        (np.where(np.arange(ROWS) == 2000, 1e9, X), ()),
        ((DRAWS < 0.005) * 1, ()),
    ],
    ids=["rare class", "rare classes", "noisy target", "late labels", "an outlier", "too few to tell"],
)
def test_a_model_that_hardly_beats_the_baselines_error_but_learns_gets_none(tmp_path, labels, options):
    assert evaluate(tmp_path, {"x": X, "label": labels}, *options)["warnings"] == []


@pytest.mark.parametrize("is_informative", [True, False])
def test_a_model_is_not_judged_by_what_it_scored_before_its_windows_closed(is_informative):
    window = {"window_s": 4 * 86_400.0, "ttl_s": 4 * 86_400.0, "default": "ok"}
    settings = settings_for(learner="auto", classes=("ok", "fraud"), late=window)
    pipeline, warnings = Pipeline(Shard(settings)), []
    for day in islice(payment_days(DEFAULT_PAYMENTS), 15):
        records = list(map(json.loads, day.values))
        for record, noise in zip(records, NOISE.tolist() * 2, strict=False):
            if "features" in record and not is_informative:
                record["features"] = {"x": noise}
        pipeline.process(Messages.of_events(day.keys, [json.dumps(record).encode() for record in records]))
        warnings.append(no_skill_warning(pipeline.shard, pipeline.shard.report()))
    assert any(warnings) == bool(warnings[-1]) == (not is_informative)


def test_a_worker_gives_a_hard_stream_ten_thousand_labels_and_then_warns_once(monkeypatch):
    pipeline, warnings, logged = Pipeline(Shard(settings_for(learner="auto"))), label_warnings.LabelWarnings(), []
    monkeypatch.setattr(label_warnings.log, "warning", lambda _, number, text: logged.append(text))
    for rows in np.random.default_rng(1).normal(size=(6, 2500, 2)).tolist():
        pipeline.process(messages_of({"features": {"x": x}, "label": noise > 0} for x, noise in rows))
        warnings.review(SimpleNamespace(number=0, state=pipeline.shard), pipeline.shard.report())
    (text,) = logged
    assert text.startswith("After 12,500 labels the model is no better than the baseline")


def test_json_in_a_string_is_only_noted_while_the_model_learns(tmp_path):
    report = evaluate(tmp_path, {"x": X, "extra": [json.dumps({"y": y}) for y in NOISE], "label": (X > 0) * 1})
    assert report["warnings"] == []
    assert any("'extra' holds JSON" in note for note in report["notes"])


def test_amounts_in_strings_are_learned_without_a_remark(tmp_path):
    report = evaluate(tmp_path, {"sum": [f"${x + 9:.5f}" for x in X], "label": (X > 0) * 1})
    assert report["mistake_rate"] < 0.02
    assert not [remark for remark in report["warnings"] + report["notes"] if "'sum'" in remark]


def test_neighbouring_long_ids_are_named_as_the_cause(tmp_path):
    accounts = (DRAWS * 20).astype(int)
    warnings = evaluate(tmp_path, {"account": 2**62 + accounts, "label": accounts % 2})["warnings"]
    assert "the numbers in 'account' are ids" in warnings[0]


def test_a_misspelling_among_the_first_labels_is_named(tmp_path):
    report = evaluate(tmp_path, {"x": X, "label": ["fruad", *np.where(X[1:] > 0, "fraud", "ok")]})
    (warning,) = report["warnings"]
    assert (report["task"], sorted(report["classes"]), report["rejected"]) == ("binary", ["fraud", "ok"], 1)
    assert "not among the model's classes" in warning
    assert "'fruad'" in report["bad_rows"][0]["reason"]


def test_a_rare_class_that_differs_only_in_letter_case_is_named(tmp_path):
    (warning,) = evaluate(
        tmp_path, {"x": X, "label": ["Low", *np.array(["low", "mid", "top"])[np.digitize(X[1:], (-1, 1))]]}
    )["warnings"]
    assert "'Low' differs from 'low' only in letter case" in warning
