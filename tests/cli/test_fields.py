"""What `evaluate` and `inspect` say of ids, text, tags and times."""

import json
import re

import numpy as np
import pytest

from tests.support.command_line import run_command
from tests.support.data_files import written
from tests.support.shop import shop_events


def evaluate_columns(folder, columns, *options):
    lines = [",".join(columns), *(",".join(map(str, row)) for row in zip(*columns.values(), strict=True))]
    return run_command("evaluate", written(folder, "\n".join(lines)), "--json", *options).json()


def test_the_kinds_of_fields_and_the_tables_are_shown(tmp_path):
    content = "\n".join(map(json.dumps, shop_events("binary", 1500)))
    config = tmp_path / "config.yaml"
    config.write_text("features: {entities: [customer, card]}")
    options = "--config", config, "--save", tmp_path / "model", "--json"
    report = run_command("evaluate", written(tmp_path, content), *options).json()
    assert {
        "Read as words: 'note'.",
        "Read as tags: 'tags'.",
        "Left out, because no value comes twice: 'request'.",
    } < set(report["notes"])
    (absent,) = report["warnings"]
    assert "features.entities names 'card'" in absent
    shown = re.sub(" +", " ", run_command("inspect", tmp_path / "model").stdout)
    for line in (
        "customer entity, 40 values",
        "note text",
        "tags tags",
        "joined time",
        "request unique",
        "entities 40 ",
    ):
        assert line in shown


def evaluate_events(folder, events, config, *options):
    (folder / "config.yaml").write_text(config)
    path = written(folder, "\n".join(map(json.dumps, events)))
    return run_command("evaluate", path, "--config", folder / "config.yaml", "--json", *options).json()


def test_entities_that_can_have_no_history_and_lists_of_ids_are_named(tmp_path):
    rows = [{"cards": [f"c{at % 9}"], "product_ids": [at % 50], "campaign": 1 + 20 // (at + 1)} for at in range(400)]
    events = [{"features": row, "label": at % 2} for at, row in enumerate(rows)]
    ids, lists, times = evaluate_events(tmp_path, events, "features: {entities: [cards]}")["warnings"]
    assert ids.startswith("The numbers in 'product_ids' look like ids")
    assert ("'cards', which holds lists" in lists, "--event-time" in times) == (True, True)


def test_a_table_that_forgets_is_named(tmp_path):
    events = [{"features": {"note": f"w{at}x a"}, "label": f"c{at % 40}"} for at in range(2000)]
    warnings = evaluate_events(tmp_path, events, "features: {max_table_mib: 1}")["warnings"]
    assert sum(warning.startswith("The table 'tokens' is full at 1,618 keys") for warning in warnings) == 1


@pytest.mark.parametrize("late", [(), ("--label-delay", "50")], ids=["inline", "late"])
def test_numeric_ids_are_named_for_a_learner_that_reads_them_as_quantities(tmp_path, late):
    random = np.random.default_rng(0)
    codes, ages = random.integers(300, size=(2, 6000))
    labels = random.random(6000) < 0.7 * random.integers(2, size=300)[codes] + ages / 1000
    columns = {"a": codes, "age": ages, "noise": random.integers(300, size=6000), "label": labels.astype(int)}
    assert evaluate_columns(tmp_path, columns, *late, "--save", tmp_path / "model")["warnings"] == []
    assert "a number and category, 300 values" in re.sub(" +", " ", run_command("inspect", tmp_path / "model").stdout)
    (tmp_path / "config.yaml").write_text("model: {learner: dualsgd}")
    warnings = evaluate_columns(tmp_path, columns, *late, "--config", tmp_path / "config.yaml")["warnings"]
    assert sum(warning.startswith("The numbers in 'a' look like ids") for warning in warnings) == 1


@pytest.mark.parametrize("codes", [["1.1", "1.10", "1.2", "1.20"], [2**62 + at for at in range(4)]], ids=str)
def test_declared_codes_that_are_one_as_floats_are_told_apart(tmp_path, codes):
    picks = np.random.default_rng(0).integers(4, size=1000)
    columns = {"code": [codes[pick] for pick in picks], "label": picks % 2}
    assert evaluate_columns(tmp_path, columns, "--categorical", "code")["mistake_rate"] < 0.02


@pytest.mark.parametrize(("name", "most"), [("sms-spam", 0.85), ("amazon-access", 1.08)])
def test_real_text_and_ids_are_learned_about_as_well_as_by_the_best_peer(tmp_path, data_dir, name, most):
    folder = data_dir / "company"
    about, peers = (json.loads((folder / file).read_text())[name] for file in ("index.json", "peers.json"))
    options = ["--categorical", ",".join(about["categorical"])] * bool(about["categorical"])
    report = run_command("evaluate", folder / f"{name}.csv.gz", "--json", *options).json()
    # The peers' figures leave out the first fifth of the rows, and this one doesn't.
    assert report["log_loss"] < most * min(peers.values())
