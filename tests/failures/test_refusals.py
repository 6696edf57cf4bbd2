"""What could mean a lost model or a skipped record is refused, and the way out that the message names works."""

import struct
import zlib

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import NewTopic

from streamlearn.config.settings import ModelConfig, ShardSettings
from streamlearn.kafka.cluster import Cluster
from streamlearn.shard.shard import Shard
from streamlearn.state.checkpoint import Checkpoint, Header, encode_checkpoint, read_checkpoint
from streamlearn.state.chunks import Kind, cut
from tests.failures.checker import check_promise, wait_until_consumed
from tests.support.deployment import PAPER_MODEL, streamlearn
from tests.support.events import ring_events
from tests.support.servers import free_port, wait_until


@pytest.fixture
def used(deploy):
    """A stopped deployment that has learned 100 events. Its one checkpoint is `used.checkpoint`."""
    deployment = deploy()
    deployment.send(ring_events(100))
    (deployment.checkpoint,) = run_to_the_end(deployment).checkpoints()
    return deployment


def run_to_the_end(deployment, **changes):
    worker = deployment.start_worker(**changes).wait_ready()
    wait_until_consumed(deployment)
    assert worker.stop() == 0
    return worker


def refusal(deployment, **changes):
    worker = deployment.start_worker(**changes)
    assert worker.wait_exit() == 1, worker.output()
    assert "Traceback" not in worker.output()
    return worker.output().splitlines()[-1]


def succeed(deployment, *arguments):
    done = deployment.command(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def export(deployment):
    return succeed(deployment, "export", "--out", deployment.directory / "exported").splitlines()


def delete(deployment, topic):
    deployment.admin.delete_topics([topic])[topic].result()
    cluster = Cluster(deployment.config)
    wait_until(lambda: not cluster.topics([topic]), "the topic's deletion")


def create_with_one_partition(deployment, topic):
    deployment.admin.create_topics([NewTopic(topic, 1)])[topic].result(60)
    cluster = Cluster(deployment.config)
    wait_until(lambda: cluster.topics([topic]), "the topic showing")


def empty(deployment, topic):
    cluster = Cluster(deployment.config)
    cluster.trim(topic, 0, cluster.span(topic, 0).end)


def forget_group(deployment):
    deployment.admin.delete_consumer_groups([deployment.name])[deployment.name].result()


def reset_group(deployment, offset):
    request = ConsumerGroupTopicPartitions(deployment.name, [TopicPartition(deployment.topics.events, 0, offset)])
    deployment.admin.alter_consumer_group_offsets([request])[deployment.name].result()


def append_snapshot(deployment, data):
    records = [(deployment.name, value) for value in cut(Kind.SNAPSHOT, [data], 500_000)]
    deployment.send(records, deployment.topics.state, partition=0)


def test_a_deleted_state_topic_is_refused_and_restore_with_relearn_gives_the_unbroken_run(used):
    used.send(ring_events(50, seed=1, first_id=100))
    run_to_the_end(used)
    delete(used, used.topics.state)
    assert "deleted or emptied" in (message := refusal(used))
    assert "streamlearn restore" in message

    assert "150 labels; resumes from offset 150" in succeed(used, "restore", used.checkpoint, "--relearn")
    used.send(ring_events(50, seed=2, first_id=150))
    used.start_worker()
    assert check_promise(used) == 200


def test_an_emptied_state_topic_is_refused_even_when_the_group_is_gone_too(used):
    empty(used, used.topics.state)
    forget_group(used)
    assert "deleted or emptied" in refusal(used)


def test_without_the_state_topic_reset_offsets_or_a_checkpoint_on_disk_still_prevent_a_fresh_start(used):
    delete(used, used.topics.state)
    reset_group(used, 0)
    assert "deleted or emptied" in refusal(used)
    forget_group(used)
    assert str(used.checkpoint) in refusal(used, checkpoint={"dir": str(used.checkpoint.parent)})


@pytest.mark.parametrize("fate", ["is gone", "was reset to 10"])
def test_expired_or_reset_group_offsets_are_overruled_by_the_state_with_a_warning(used, fate):
    if fate == "is gone":
        forget_group(used)
    else:
        reset_group(used, 10)
    used.send(ring_events(50, seed=1, first_id=100))
    worker = used.start_worker()
    assert check_promise(used) == 150
    assert fate in worker.output()


def test_unread_input_removed_by_retention_is_refused_until_the_skip_is_asked_for(used):
    used.send(ring_events(30, first_id=100))
    empty(used, used.topics.events)
    used.send(ring_events(5, first_id=130))
    assert "retention removed offsets 100 to 129" in refusal(used)

    assert "--from available" in used.command("restore", used.checkpoint).stderr
    assert "resumes from offset 130" in succeed(used, "restore", export(used)[-1], "--from", "available")
    run_to_the_end(used)
    assert [(p["offset"], p["step"]) for p in used.predictions(105)[100:]] == [(130 + n, 100 + n) for n in range(5)]


def test_a_recreated_events_topic_stops_a_running_worker_and_is_refused_until_restored(used):
    worker = used.start_worker().wait_ready()
    delete(used, used.topics.events)
    used.create_topics().send(ring_events(120, first_id=100))
    assert worker.wait_exit() == 1
    assert "deleted and re-created" in refusal(used)

    assert "resumes from offset 0" in succeed(used, "restore", used.checkpoint, "--from", "available")
    assert read_checkpoint(run_to_the_end(used).checkpoints()[-1]).shard.report().totals.learned == 220


def test_a_setting_that_no_longer_fits_the_model_is_refused_by_name(used):
    assert "model.gamma" in refusal(used, model={"gamma": 7})


def test_a_flipped_bit_in_the_newest_snapshot_is_refused_and_export_gives_the_one_before(used):
    data = bytearray(used.checkpoint.read_bytes())
    data[len(data) // 2] ^= 4
    append_snapshot(used, data)
    assert "checksum does not match" in refusal(used)

    exported = used.command("export", "--out", used.directory / "exported")
    assert (exported.returncode, "the files lack" in exported.stderr) == (1, True)
    succeed(used, "restore", exported.stdout.splitlines()[-1], "--relearn")
    used.send(ring_events(50, seed=1, first_id=100))
    used.start_worker()
    assert check_promise(used) == 150


def test_state_of_a_newer_format_is_refused_and_left_alone(used):
    data = bytearray(used.checkpoint.read_bytes()[:-4])
    data[8:12] = struct.pack("<I", 99)
    append_snapshot(used, data + struct.pack("<I", zlib.crc32(data)))
    end = Cluster(used.config).span(used.topics.state, 0).end
    assert "has format 99" in refusal(used)
    assert Cluster(used.config).span(used.topics.state, 0).end == end


def test_a_second_deployment_is_refused_the_first_ones_state_topic(used, deploy):
    other = deploy(topics={"state": used.topics.state})
    assert f"belongs to the deployment '{used.name}'" in refusal(other)
    assert "belongs to the deployment" in other.command("restore", used.checkpoint).stderr


def test_restore_refuses_while_a_worker_runs_and_then_rolls_back_without_repeating_an_event(used):
    used.send(ring_events(50, seed=1, first_id=100))
    worker = used.start_worker().wait_for("predictions_total", 50)
    refused = used.command("restore", used.checkpoint)
    assert (refused.returncode, "stop them all" in refused.stderr) == (1, True)
    assert worker.stop() == 0

    assert "50 offsets after the checkpoint" in succeed(used, "restore", used.checkpoint)
    used.send(ring_events(1, first_id=150))
    run_to_the_end(used)
    assert [(p["offset"], p["step"]) for p in used.predictions(151)[149:]] == [(149, 149), (150, 100)]


def test_a_model_saved_by_evaluate_starts_every_shard_and_frozen_it_measures_without_learning(deploy, tmp_path):
    deployment = deploy(topics={"partitions": 2}, model=PAPER_MODEL | {"shards": 2})
    rows = [f"{e['features']['x']},{e['features']['y']},{e['label']}" for e in ring_events(2000)]
    (tmp_path / "history.csv").write_text("\n".join(["x,y,label", *rows]))
    succeed(deployment, "evaluate", tmp_path / "history.csv", "--save", tmp_path / "warm.ckpt")
    assert succeed(deployment, "restore", tmp_path / "warm.ckpt").count("model of 2,000 labels") == 2

    deployment.send(ring_events(400, seed=1))
    worker = deployment.start_worker(model={"frozen": True}).wait_for("labels_total", 400)
    assert {p["step"] for p in deployment.predictions(400)} == {2000}
    assert worker.metric("learned_total") == 0
    assert 0 < worker.metric("mistakes_total") < 60


def test_a_cut_checkpoint_is_refused_before_kafka_is_touched(tmp_path):
    path = tmp_path / "cut.ckpt"
    path.write_bytes(
        b"".join(encode_checkpoint(Checkpoint(Header(), Shard(ShardSettings(model=ModelConfig(task="binary"))))))
    )
    path.write_bytes(path.read_bytes()[:-100])
    (tmp_path / "c.yaml").write_text(
        f"name: a\nkafka: {{bootstrap.servers: '127.0.0.1:{free_port()}'}}\nmodel: {{task: binary}}"
    )
    done = streamlearn("restore", path, "--config", tmp_path / "c.yaml")
    assert (done.returncode, "cut short" in done.stderr) == (2, True)
