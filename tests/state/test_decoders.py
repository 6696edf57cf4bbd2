"""The checkpoint, journal and chunk decoders: exact on what was written, and a StateError on anything else."""

import contextlib
import copy
import random
import struct
import tracemalloc
import zlib
from functools import partial

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamlearn.config.settings import LateLabelsConfig, ModelConfig, ShardSettings
from streamlearn.errors import InputError, StateError
from streamlearn.shard.shard import Shard
from streamlearn.state import container
from streamlearn.state.checkpoint import Checkpoint, Header, decode_checkpoint, encode_checkpoint, read_checkpoint
from streamlearn.state.chunks import Assembler, Kind, cut
from streamlearn.state.container import pack, unpack
from streamlearn.state.journal import JournalEntry, decode_journal, encode_journal, replay
from streamlearn.worker.pipeline import Pipeline
from tests.state.samples import records
from tests.support.events import messages_of

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

MODELS = [
    ModelConfig(task="binary"),
    ModelConfig(task="multiclass", learner="dualsgd", budget=8, merge=2, frequencies=16, average=True),
    ModelConfig(task="regression", learner="fogd", frequencies=16),
]


def written(model):
    pipeline = Pipeline(Shard(ShardSettings(model=model, late_labels=LateLabelsConfig(enabled=True))))
    pipeline.process(messages_of(records(0)))
    snapshot = b"".join(encode_checkpoint(Checkpoint(Header(), pipeline.shard)))
    journal = b"".join(encode_journal(JournalEntry(2, (62,), pipeline.process(messages_of(records(100))).batches)))
    return snapshot, journal, pipeline.shard


@pytest.fixture(scope="module", params=MODELS, ids=lambda model: model.learner)
def stored(request):
    return written(request.param)


def sealed(body):
    return bytes(body) + struct.pack("<I", zlib.crc32(body))


def test_a_snapshot_and_its_journal_give_the_very_state_that_was_reached(stored):
    snapshot, journal, reached = stored
    shard = decode_checkpoint(snapshot).shard
    for batch in decode_journal(journal, 0).batches:
        replay(shard, batch)
    assert b"".join(pack(shard.to_state())) == b"".join(pack(reached.to_state()))


@seeded
@given(st.data())
def test_any_flipped_bit_or_cut_is_detected(stored, data):
    for whole, decode in ((stored[0], decode_checkpoint), (stored[1], partial(decode_journal, shard=0))):
        at = data.draw(st.integers(0, 40) | st.integers(0, len(whole) - 1))
        flipped = bytearray(whole)
        flipped[at] ^= 1 << data.draw(st.integers(0, 7))
        for damaged in (flipped, whole[:at]):
            with pytest.raises(StateError):
                decode(damaged)


def places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list) and len(value) < 50:
            yield from places(value)


def distortions(value):
    yield from (None, -1, 2**62, "x", [], {}, 1e308)
    if isinstance(value, np.ndarray) and value.size and value.ndim:
        yield from (value[:-1], value.reshape(-1, 1), np.concatenate((value, value)))
        extremes = (np.nan, 1e30, -1e30) if value.dtype.kind == "f" else (-1, 2**31 - 1, 10_000)
        yield from (np.full(value.shape, extreme).astype(value.dtype) for extreme in extremes)


def run_with(snapshot, journal):
    shard = decode_checkpoint(snapshot).shard
    for batch in decode_journal(journal, 0).batches:
        replay(shard, batch)
    Pipeline(shard).process(messages_of(records(200)))
    shard.report()


@pytest.mark.parametrize("which", [0, 1], ids=["snapshot", "journal"])
def test_any_field_made_wrong_under_a_true_checksum_is_refused_or_runs(stored, which):
    tree, pair, refused = copy.deepcopy(unpack(stored[which])), list(stored[:2]), 0
    cases = [(owner, key, wrong) for owner, key in places(tree) for wrong in distortions(owner[key])]
    for owner, key, wrong in random.Random(0).sample(cases, min(400, len(cases))):
        right, owner[key] = owner[key], wrong
        pair[which], owner[key] = b"".join(pack(tree)), right
        try:
            with np.errstate(all="ignore"):
                run_with(*pair)
        except StateError:
            refused += 1
        except Exception as error:
            pytest.fail(f"{key} = {wrong!r:.80}: {error!r}")
    assert refused > 50


@seeded
@given(st.data())
def test_random_bytes_in_the_tree_under_a_true_checksum_raise_nothing_but_state_errors(stored, data):
    which = data.draw(st.integers(0, 1))
    body = bytearray(stored[which][:-4])
    tree_size = struct.unpack_from("<Q", body, 12)[0]
    for _ in range(data.draw(st.integers(1, 3))):
        body[data.draw(st.integers(8, 27 + tree_size))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(StateError):
        decoded = (decode_checkpoint, partial(decode_journal, shard=0))[which](sealed(body))
        assert isinstance(decoded, Checkpoint | JournalEntry)


@pytest.mark.parametrize(
    "tree",
    [
        b"\x81\xa1a\xdd\x7f\xff\xff\xff",
        b"\x81\xa1a\xdf\x7f\xff\xff\xff",
        b"\x81\xa1a" + b"\x91" * 100_000,
        msgspec.msgpack.encode({"a": msgspec.msgpack.Ext(1, msgspec.msgpack.encode(["<f8", [2**40], 0]))}),
        msgspec.msgpack.encode({"a": msgspec.msgpack.Ext(1, msgspec.msgpack.encode(["|O", [0], 0]))}),
    ],
    ids=["long list", "long map", "deep", "large array", "objects"],
)
def test_a_claimed_size_allocates_nothing(tree):
    data = sealed(struct.pack("<8sIQQ", container.MAGIC, 1, len(tree), 0) + tree)
    tracemalloc.start()
    try:
        with pytest.raises(StateError):
            unpack(data)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@seeded
@given(st.lists(st.binary(min_size=0, max_size=40), min_size=1).filter(any), st.integers(1, 50))
def test_chunks_of_any_size_are_put_together_again(pieces, chunk_bytes):
    values, assembler = list(cut(Kind.JOURNAL, pieces, chunk_bytes)), Assembler()
    *unfinished, entry = [assembler.add(7 + at, value) for at, value in enumerate(values)]
    assert (entry.kind, entry.offset, entry.data, any(unfinished)) == (Kind.JOURNAL, 7, b"".join(pieces), False)
    assert max(map(len, values)) <= chunk_bytes + 9


def test_an_unfinished_entry_is_dropped_and_a_missing_chunk_is_an_error():
    first, _, third = cut(Kind.SNAPSHOT, [b"abc"], 1)
    assembler = Assembler()
    assert assembler.add(0, first) is None
    assert assembler.add(1, next(cut(Kind.JOURNAL, [b"z"], 1))).data == b"z"
    assembler.add(2, first)
    with pytest.raises(StateError, match="offset 4 is missing"):
        assembler.add(4, third)


@pytest.mark.parametrize(("content", "cause"), [(None, "can't be read"), (b"", "cut short"), (b"a,b\n", "is not a")])
def test_a_file_that_is_no_checkpoint_is_named_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "model.ckpt"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=f"model.ckpt.*{cause}"):
        read_checkpoint(path)
