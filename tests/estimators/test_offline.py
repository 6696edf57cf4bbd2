"""`streamlearn.load`, and the examples in docs/library.md."""

import doctest
from pathlib import Path

import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamlearn
from streamlearn.config.settings import ModelConfig, ShardSettings
from streamlearn.errors import ConfigError, InputError
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Header, encode_checkpoint, read_checkpoint
from streamlearn.values.table import table_from_flat_rows
from tests.state.samples import read_samples

ROWS = [{"amount": 900.0, "country": "XX"}, {"amount": 12.5, "country": "DE"}]


def save_trained(path, labels, **model):
    shard = Shard(ShardSettings(model=ModelConfig(**model)))
    shard.model.predict_then_learn(table_from_flat_rows(ROWS * 100), labels * 100)
    path.write_bytes(b"".join(encode_checkpoint(Checkpoint(Header(), shard))))
    return shard.model


@pytest.mark.parametrize(
    ("model", "labels", "classes"),
    [
        ({"task": "binary"}, [1, 0], [0, 1]),
        ({"task": "binary"}, [0, 1], [0, 1]),
        ({"task": "binary", "classes": ("ok", "fraud")}, ["fraud", "ok"], ["ok", "fraud"]),
        ({"task": "multiclass"}, ["ok", "fraud"], ["fraud", "ok"]),
        ({"task": "multiclass"}, [10, 9], [9, 10]),
        ({"task": "multiclass", "classes": ("ok", "fraud")}, ["fraud", "ok"], ["ok", "fraud"]),
    ],
)
def test_a_loaded_checkpoint_predicts_as_its_task_did_with_classes_in_a_fixed_order(tmp_path, model, labels, classes):
    expected = save_trained(tmp_path / "model", labels, **model).predict(table_from_flat_rows(ROWS))
    predictor = streamlearn.load(str(tmp_path / "model"))
    assert predictor.predict(ROWS) == predictor.predict(pa.Table.from_pylist(ROWS)) == labels
    assert predictor.classes == predictor.classes_.tolist() == classes
    assert_array_equal(predictor.scores(ROWS), expected.scores)
    assert_allclose(predictor.predict_proba(ROWS), [[own == label for own in classes] for label in labels], atol=0.1)
    assert (predictor.predict([]), predictor.predict_proba([]).shape) == ([], (0, 2))


def test_misuse_of_a_checkpoint_is_explained(tmp_path):
    save_trained(tmp_path / "model", [5.0, 7.0], task="regression")
    predictor = streamlearn.load(tmp_path / "model")
    assert predictor.predict(ROWS) == pytest.approx([5, 7], abs=0.2)
    with pytest.raises(ConfigError, match="gives probabilities"):
        predictor.predict_proba(ROWS)
    with pytest.raises(InputError, match="put a single row in a list"):
        predictor.predict(ROWS[0])
    with pytest.raises(InputError, match=r"row 0 is 1\.5"):
        predictor.predict([1.5, 2.5])
    with pytest.raises(InputError, match=r"open it with streamlearn\.load"):
        streamlearn.DualSGD.load(tmp_path / "model")


def test_the_examples_in_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_trained(tmp_path / "fraud.checkpoint", ["fraud", "ok"], task="binary", classes=("ok", "fraud"))
    text = (Path(__file__).parents[2] / "docs" / "library.md").read_text().replace("\n```\n", "\n\n")
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, "library.md", None, 0))
    assert result.attempted > 20
    assert not result.failed


@pytest.mark.parametrize(("version", "file"), [(1, "checkpoints"), (2, "checkpoints"), (2, "words")])
def test_the_second_column_of_a_released_binary_model_is_its_published_probability(tmp_path, version, file):
    compared = 0
    for sample in read_samples(version, file).values():
        (tmp_path / "model").write_bytes(sample.get("file") or sample["snapshot"])
        shard, predictor = read_checkpoint(tmp_path / "model").shard, streamlearn.load(tmp_path / "model")
        published = shard.model.predict(table_from_flat_rows(ROWS)).probabilities
        if shard.model.positive is not None and published is not None:
            assert str(predictor.classes[1]) == shard.report().positive_class
            assert_array_equal(predictor.predict_proba(ROWS)[:, 1], published)
            compared += 1
    assert compared
