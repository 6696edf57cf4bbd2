"""The stored format can change: earlier versions are migrated, and later ones are refused as later."""

import json
import pickle

import pytest

import streamlearn
from streamlearn.errors import InputError, StateError
from streamlearn.shard.late.events import PARTITION
from streamlearn.state import migrations
from streamlearn.state.checkpoint import decode_checkpoint
from streamlearn.state.chunks import Assembler
from streamlearn.state.container import pack, unpack
from streamlearn.state.journal import decode_journal, replay
from streamlearn.state.migrations import Content
from streamlearn.stored import NewerFormatError
from tests.state.samples import read_samples

CHECKPOINT = read_samples(1, "checkpoints")["binary fogd"]["file"]


@pytest.fixture
def release(monkeypatch):
    """Pretends that later releases have added these migrations."""
    released = migrations.MIGRATIONS
    return lambda *later: monkeypatch.setattr(migrations, "MIGRATIONS", [*released, *later])


def renaming(suffix):
    def migration(state):
        return state | {"header": state["header"] | {"name": state["header"]["name"] + suffix}}

    return {Content.CHECKPOINT: migration}


def test_each_version_goes_through_the_migrations_that_follow_it_in_order(release):
    release(renaming("a"))
    second = b"".join(pack(unpack(CHECKPOINT)))
    release(renaming("a"), renaming("b"))
    third = b"".join(pack(unpack(second)))
    assert [decode_checkpoint(data).header.name for data in (CHECKPOINT, second, third)] == ["ab"] * 3
    release(renaming("a"))
    with pytest.raises(NewerFormatError, match="run the release of streamlearn that wrote it"):
        decode_checkpoint(third)


def test_every_way_of_loading_is_migrated_as_what_it_is(release, tmp_path):
    seen = []
    release({content: lambda state, content=content: seen.append(content) or state for content in Content})
    records = read_samples(1, "journals")["partitions"]["fogd"]["records"]
    *_, journal = map(Assembler().add, range(len(records)), records)
    estimators = read_samples(1, "estimators")
    (tmp_path / "model").write_bytes(estimators["DualSGD"]["file"])

    decode_checkpoint(CHECKPOINT)
    decode_journal(journal.data, 0)
    streamlearn.DualSGD.load(tmp_path / "model")
    pickle.loads(estimators["river classifier"]["pickle"])
    assert seen == list(Content)


def test_what_waited_in_format_1_is_of_its_shards_partition(monkeypatch):
    records = read_samples(1, "journals")["partitions"]["fogd"]["records"]
    snapshot, journal = filter(None, map(Assembler().add, range(len(records)), records))
    with monkeypatch.context() as first_release:
        first_release.setattr(migrations, "MIGRATIONS", [])
        state = unpack(snapshot.data)
        data = b"".join(pack(state | {"header": state["header"] | {"partition": 7}}))
    checkpoint = decode_checkpoint(data)
    for batch in decode_journal(journal.data, 7).batches:
        replay(checkpoint.shard, batch)
    join = checkpoint.shard.join
    join.compact()
    assert [source.partition for source in checkpoint.header.inputs] == [7]
    assert join.events.queue.details[: len(join.events.queue), PARTITION].tolist() == [7] * 18
    assert [(label.partition, label.offset) for label in map(join.labels.at, range(2))] == [(7, 31)] * 2


def test_state_that_a_migration_cannot_take_is_damaged(release):
    headless = b"".join(pack({"task": {}}))
    release(renaming("a"))
    with pytest.raises(StateError, match=r"damaged: it doesn't fit format \d+: KeyError"):
        decode_checkpoint(headless)


@pytest.mark.parametrize(
    ("section", "key", "value", "named"),
    [("model", "colour", 1, "colour"), ("features", "colour", [], "colour"), ("model", "learner", "trees", "trees")],
)
def test_a_setting_of_a_later_release_is_named_and_not_called_damage(section, key, value, named, tmp_path):
    state = unpack(CHECKPOINT)
    settings = json.loads(state["task"]["settings"])
    settings[section][key] = value
    state["task"]["settings"] = json.dumps(settings)
    (tmp_path / "later.ckpt").write_bytes(b"".join(pack(state)))
    with pytest.raises(InputError, match=f"this release doesn't know .*{named}.*or a later one") as raised:
        streamlearn.load(tmp_path / "later.ckpt")
    assert "damaged" not in str(raised.value)
