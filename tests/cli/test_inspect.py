import pytest

from streamlearn.state.checkpoint import Checkpoint, Header, Input, encode_checkpoint, read_checkpoint
from tests.support.command_line import run_command
from tests.support.data_files import learnable_csv, written


@pytest.fixture
def saved(tmp_path):
    """A checkpoint trained on x, y, colour and a constant, and the report of its training."""
    content = learnable_csv("binary", 1500).replace("\n", ",1\n").replace("label,1", "label,same")
    path = tmp_path / "model"
    return path, run_command("evaluate", written(tmp_path, content), "--save", path, "--json").json()


def test_json_has_the_settings_the_scores_and_what_carries_the_weight(saved):
    path, report = saved
    summary = run_command("inspect", path, "--json").json()
    for key in ("task", "learner", "records", "learned", "mistake_rate", "classes", "baselines"):
        assert summary[key] == report[key]
    assert (summary["settings"]["features"]["scale"], summary["positive_class"]) == ("standard", "yes")
    weights = {feature["name"]: feature["weight"] for feature in summary["features"]}
    assert sum(weights.values()) == pytest.approx(1)
    assert min(weights["x"], weights["y"]) > 5 * weights["same"]
    assert list(weights.values()) == sorted(weights.values(), reverse=True)
    assert len(summary["learners"]) > 1


def test_a_workers_checkpoint_shows_its_name_and_offsets(saved):
    path, report = saved
    header = Header(name="shop", partition=3, inputs=(Input("shop.events", "id", 3, 1234),), created_ms=86_400_000)
    path.write_bytes(b"".join(encode_checkpoint(Checkpoint(header, read_checkpoint(path).shard))))
    assert run_command("inspect", path, "--json").json()["offsets"] == {"shop.events": 1234}
    shown = run_command("inspect", path).stdout
    assert "1970-01-02 00:00:00 UTC by shop, partition 3" in shown
    for expected in ("shop.events at 1,234", f"{report['mistake_rate']:.2%}", "category, 3 values", "Learner"):
        assert expected in shown


def test_a_damaged_or_foreign_file_is_refused(saved, tmp_path):
    path, _ = saved
    path.write_bytes(path.read_bytes()[:-10])
    for refused in (path, tmp_path / "data", tmp_path / "absent"):
        status, stdout, stderr = run_command("inspect", refused)
        assert (status, stdout) == (2, "")
        assert str(refused) in stderr
