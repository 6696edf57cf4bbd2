"""A rolling update: which shards move, and what the move costs."""

import uuid

import pytest

from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.state_topic import StateTopic
from tests.failures import faults, faulty
from tests.failures.checker import check_promise
from tests.failures.load import Load

both_protocols = pytest.mark.parametrize("protocol", ["classic", "consumer"])


def patient(deploy, protocol, shards):
    """Nothing times out, and no snapshot falls due."""
    sections = faults.sections(name=f"test-{uuid.uuid4().hex[:10]}", shards=shards, topics={"partitions": 3})
    return deploy(**sections | {"kafka": {"group.protocol": protocol}, "checkpoint": {"interval": "1h"}})


def shards_of(worker):
    return {sample.labels["partition"] for sample in worker.samples("streamlearn_restore_seconds")}


@both_protocols
def test_a_rollout_moves_each_shard_once_and_only_when_its_worker_stops(deploy, protocol):
    deployment = patient(deploy, protocol, shards=2)
    with Load(deployment):
        old = [deployment.start_worker().wait_ready() for _ in range(2)]
        faults.wait_until_balanced(deployment)
        for leaving in old:
            restores = {worker: worker.metric("restores_total") for worker in faults.running(deployment)}
            new, moving = deployment.start_worker().wait_ready(), shards_of(leaving)
            faults.wait_for_progress(deployment)
            assert (len(moving), shards_of(new)) == (1, set())
            assert restores.pop(leaving) == leaving.metric("restores_total")
            assert leaving.stop() == 0
            faults.wait_for_progress(deployment)
            assert (shards_of(new), new.metric("restores_total")) == (moving, 1)
            assert {worker: worker.metric("restores_total") for worker in restores} == restores
    assert check_promise(deployment)


def test_a_large_state_is_loaded_before_the_handover_and_written_by_the_last_worker_alone(deploy):
    deployment, command = patient(deploy, "classic", shards=1), faulty.command("large-snapshots")
    with Load(deployment):
        old = deployment.start_worker(command).wait_for("commits_total", 5)
        new = deployment.start_worker(command).wait_ready()
        faults.wait_for_progress(deployment)
        assert (old.stop(), old.checkpoints()) == (0, [])
        faults.wait_for_progress(deployment)
        before, _, after = new.output().partition("assigned shards")
        assert (before.count("loaded a snapshot"), after.count("loaded a snapshot")) == (1, 0)
    assert check_promise(deployment)
    assert (new.stop(), len(new.checkpoints())) == (0, 1)
    with Reader(cluster := Cluster(deployment.config)) as reader:
        assert not StateTopic(cluster, reader).latest(0, None).journal


@both_protocols
def test_a_commit_that_a_rebalance_overtakes_is_written_again_and_costs_no_restore(deploy, protocol):
    deployment = patient(deploy, protocol, shards=1)
    with Load(deployment):
        owner = deployment.start_worker(faulty.command("rebalance-overtakes-commit"))
        owner.wait_until(lambda: "holding a commit" in owner.output(), "a commit being held", 180)
        deployment.start_worker().wait_ready()
        faults.wait_for_progress(deployment)
        assert "written again" in owner.output()
        assert "TXNERR" not in owner.output()
        assert (owner.metric("aborts_total"), owner.metric("restores_total")) == (0, 0)
    assert check_promise(deployment)
