"""Helm knows the worker's keys, and leaves their values to it."""

import pytest
import yaml

from deploy.helm.schema import SCHEMA_PATH, schema_json
from streamlearn.config.load import config_from
from streamlearn.config.sections import settings
from tests.support.chart import ROOT, RefusedError, render, rendered_config

SECTIONS = sorted({path.rpartition(".")[0] for path, _ in settings()})


def nested(path, value):
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


def test_the_committed_schema_has_the_workers_keys():
    assert SCHEMA_PATH.read_text() == schema_json(), "run `make schema`"


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_passes_but_for_a_checkpoint_folder(path):
    config = yaml.safe_load(path.read_text())
    config.get("checkpoint", {}).pop("dir", None)
    assert rendered_config({"config": config})["model"] == config["model"]


@pytest.mark.parametrize("section", SECTIONS)
def test_an_unknown_key_in_any_section_is_refused_by_name(section):
    with pytest.raises(RefusedError, match="misspelt"):
        render(nested(f"config.{section}.misspelt".replace("..", "."), 1))


@pytest.mark.parametrize(
    ("path", "value"),
    [("model.seed", {"key": 1}), ("features.text", [{"key": 1}]), ("topics", "a"), ("checkpoint.keep", 0)],
)
def test_a_value_of_the_wrong_shape_is_refused_by_name(path, value):
    with pytest.raises(RefusedError, match=path.replace(".", "[./]")):
        render({"config": nested(path, value)})


def test_text_nulls_and_free_properties_pass_as_they_do_in_the_worker():
    given = {
        "kafka": {"linger.ms": 5},
        "schema_registry": {"url": "http://registry:8081", "cache.capacity": 10},
        "model": {"shards": "2", "frozen": "yes", "classes": "ok, fraud", "learner": "DualSGD", "seed": None},
        "features": {"categorical": ["zip"], "text": "title"},
        "late_labels": {"ttl": 3600},
        "checkpoint": {"keep": "7", "dir": None, "history": None, "interval": None},
        "records": {"events": None},
        "topics": None,
    }
    config = config_from(rendered_config({"config": given}))
    assert (config.model.shards, config.model.frozen, config.model.classes) == (2, True, ("ok", "fraud"))
    assert (config.checkpoint.keep, config.checkpoint.dir) == (7, "/var/lib/streamlearn/checkpoints")
    assert "topic: fraud.events" in render({"config": given, "keda": {"enabled": True}})
