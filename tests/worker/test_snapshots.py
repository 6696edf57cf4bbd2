from streamlearn.worker.durable import DurableShard
from streamlearn.worker.snapshots import BYTES_AT_ONCE, due_for_snapshot


def shard_of(number, size, unsaved_since_s):
    blank = {"state": None, "inputs": (), "sequence": 0, "snapshot_offset": 0, "kept": ()}
    return DurableShard(number=number, snapshot_bytes=size, unsaved_since_s=unsaved_since_s, **blank)


def test_small_shards_that_are_due_are_taken_together():
    shards = [shard_of(number, 2**20, 1.0 + number) for number in range(20)]
    assert due_for_snapshot([*shards, shard_of(20, 2**20, None)], 0) == shards


def test_large_shards_are_taken_one_at_a_time_and_the_longest_unsaved_first():
    shards = [shard_of(number, BYTES_AT_ONCE + 1, since_s) for number, since_s in enumerate([2.0, 3.0, 1.0])]
    taken = []
    while due := due_for_snapshot(shards, 0):
        taken.append([shard.number for shard in due])
        due[0].checkpointed(keep=1)
    assert taken == [[2], [0], [1]]
