"""Without workers, `export` holds each shard's last commit, or else writes what there is and fails."""

import pytest

from streamlearn.kafka.cluster import Cluster
from streamlearn.state.checkpoint import read_checkpoint
from streamlearn.state.chunks import Kind, cut
from tests.failures.test_refusals import create_with_one_partition, delete
from tests.support.deployment import PAPER_MODEL
from tests.support.events import ring_events
from tests.support.servers import wait_until


@pytest.fixture
def killed(deploy):
    """Two shards that have learned 100 events between them, all of which are in their journals."""
    deployment = deploy(topics={"partitions": 2}, model=PAPER_MODEL | {"shards": 2}, checkpoint={"interval": "1h"})
    worker = deployment.start_worker(kafka={"session.timeout.ms": 2000, "heartbeat.interval.ms": 500})
    deployment.send(ring_events(100))
    worker.wait_for("predictions_total", 100).kill()
    wait_until(lambda: not Cluster(deployment.config).group().members, "its session ending")
    return deployment


def export(deployment, folder):
    """The finished command, and by shard the newest checkpoint that it wrote."""
    done = deployment.command("export", "--out", deployment.directory / folder)
    assert "Traceback" not in done.stderr
    return done, {own.header.partition: own for own in map(read_checkpoint, done.stdout.splitlines())}


def learned(newest):
    return sum(checkpoint.shard.model.learned for checkpoint in newest.values())


def test_it_holds_the_journals_unless_the_events_topic_is_gone(killed):
    done, newest = export(killed, "whole")
    assert (done.returncode, learned(newest)) == (0, 100)
    assert newest[0].header.created_ms == newest[1].header.created_ms

    delete(killed, events := killed.topics.events)
    done, newest = export(killed, "stale")
    assert (done.returncode, list(newest), learned(newest)) == (1, [0, 1], 0)
    assert f"lack what came after its last snapshot: topic {events} doesn't exist" in done.stderr

    create_with_one_partition(killed, events)
    done, newest = export(killed, "smaller")
    assert (done.returncode, learned(newest)) == (0, 100)


def test_it_fails_for_a_shard_whose_state_is_gone_and_still_writes_the_other(killed):
    cluster, state = Cluster(killed.config), killed.topics.state
    cluster.trim(state, 0, cluster.span(state, 0).end)
    done, newest = export(killed, "out")
    assert (done.returncode, list(newest)) == (1, [1])
    assert newest[1].shard.model.learned == newest[1].header.inputs[0].offset > 0
    assert f"partition 0 of {state} holds no whole snapshot" in done.stderr


def test_it_fails_for_a_state_topic_that_ends_in_a_snapshot_from_before_the_last_commit(killed):
    """As after a broker has lost the end of its log."""
    export(killed, "whole")
    first = min((killed.directory / "whole").iterdir())
    records = [(killed.name, value) for value in cut(Kind.SNAPSHOT, [first.read_bytes()], 500_000)]
    killed.send(records, killed.topics.state, partition=0)
    done, newest = export(killed, "out")
    assert (done.returncode, newest[0].shard.model.learned) == (1, 0)
    assert "its latest entries are missing" in done.stderr
