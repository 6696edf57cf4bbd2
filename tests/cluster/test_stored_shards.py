"""Without `model.shards`, a new deployment has one model, and an existing one as many as it has stored."""

import pytest

from streamlearn.config.load import load_config
from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.sharding import stored_shards
from streamlearn.kafka.topics import prepare_topics
from tests.cluster.test_check import check
from tests.failures.test_export import export, learned
from tests.failures.test_refusals import create_with_one_partition, delete, forget_group
from tests.state.samples import read_samples
from tests.state.topic_samples import load_topics
from tests.support.command_line import run_command
from tests.support.events import ring_events
from tests.support.worker_thread import worker_thread


def run(deployment, events, config=None):
    deployment.send(events)
    with worker_thread(config or deployment.config) as wait_for:
        wait_for("predictions_total", len(events))


def command(deployment, *arguments):
    done = run_command(*arguments, "--config", deployment.config_path)
    assert done.status == 0, done.stderr + done.stdout
    return done.stdout


def test_a_new_deployment_has_one_model_however_wide_its_topics_were_made(deploy):
    deployment = deploy(topics={"partitions": 4})
    prepare_topics(Cluster(deployment.config).with_shards(4))
    run(deployment, ring_events(100))
    assert sorted(prediction["step"] for prediction in deployment.predictions(100)) == list(range(100))


def test_every_command_keeps_the_stored_count_when_the_offsets_and_then_the_state_are_lost(deploy, tmp_path):
    deployment = deploy(topics={"partitions": 4})
    two = load_config(deployment.write_config(model={"shards": 2}))
    prepare_topics(Cluster(two))
    run(deployment, ring_events(100), two)
    forget_group(deployment)
    assert "2 models for 4 partitions" in check(deployment, status=0)
    assert "2 shards, 0 workers" in command(deployment, "status")
    assert "already has 2 shards" in command(deployment, "reshard")
    run(deployment, ring_events(100, first_id=100))

    paths = command(deployment, "export", "--out", tmp_path / "exported").split()
    newest = [[path for path in paths if f"{deployment.name}-{number}-" in path][-1] for number in range(2)]
    forget_group(deployment)
    delete(deployment, deployment.topics.state)
    deployment.create_topics()
    assert command(deployment, "restore", *newest).count("installed a model") == 2
    run(deployment, ring_events(100, first_id=200))
    assert sorted(int(prediction["id"]) for prediction in deployment.predictions(300)) == list(range(300))
    assert stored_shards(Cluster(deployment.config)) == 2


def two_shards_of_format(version, deploy):
    sample = read_samples(version, "topics")
    # Other tests put the sample on this broker under its own name.
    old_name, deployment = sample["sections"]["name"], deploy(topics={"partitions": 2})
    renamed = {f"{old_name}.events": deployment.topics.events, f"{old_name}.state": deployment.topics.state}
    key = deployment.name.encode()
    sample["records"] = [
        [renamed[topic], number, offset, key, value]
        for topic, number, offset, _, value in sample["records"]
        if topic in renamed
    ]
    sample["offsets"] = [(renamed[topic], *rest) for topic, *rest in sample["offsets"] if topic in renamed]
    load_topics(deployment, sample)
    return deployment


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_for_each_partition_of_an_earlier_format_counts_also_without_offsets(deploy, version):
    deployment = two_shards_of_format(version, deploy)
    assert stored_shards(Cluster(deployment.config)) == 2
    forget_group(deployment)
    assert stored_shards(Cluster(deployment.config)) == 2


def test_export_holds_the_journal_of_a_shard_that_a_smaller_events_topic_no_longer_counts(deploy):
    deployment = two_shards_of_format(2, deploy)
    _, before = export(deployment, "before")
    delete(deployment, events := deployment.topics.events)
    create_with_one_partition(deployment, events)
    done, after = export(deployment, "after")
    assert (done.returncode, learned(after)) == (0, learned(before))
