"""A rolling update from the last release, whose workers run from git's history: `make upgrade-test`."""

import os
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from streamlearn.kafka.cluster import Cluster
from streamlearn.kafka.reader import Reader
from streamlearn.kafka.state_topic import StateTopic
from tests.failures import faults
from tests.failures.checker import check_promise
from tests.failures.load import Load
from tests.support.deployment import PAPER_MODEL
from tests.support.history import tree_at
from tests.support.servers import wait_until

RELEASE = "7bb5a89"
# Without -P, the checkout that this runs in would come first.
OLD = (sys.executable, "-P", "-m", "streamlearn")
WINDOW_S = 10


@pytest.fixture(scope="module")
def old_environment(tmp_path_factory):
    folder = tree_at(RELEASE, tmp_path_factory.mktemp("release"))
    environment = os.environ | {"PYTHONPATH": str(folder)}
    locate = [sys.executable, "-P", "-c", "import streamlearn; print(streamlearn.__file__)"]
    assert Path(subprocess.check_output(locate, env=environment, text=True).strip()).is_relative_to(folder)
    return environment


def is_ready(worker):
    return worker.get("/readyz")[0] == 200


def compiled(worker):
    worker.wait_until(lambda: is_ready(worker), "it being ready", timeout_s=900)
    return worker


def standing_by(worker):
    assert "standing by" in compiled(worker).output()
    assert worker.metric("partitions") == 0
    return worker


@pytest.mark.parametrize(
    ("shards", "protocol", "model", "is_killed"),
    [
        (None, "classic", {"task": "binary"}, True),
        (None, "consumer", PAPER_MODEL, False),
        (1, "classic", PAPER_MODEL, False),
        (3, "consumer", PAPER_MODEL, True),
    ],
    ids=["left out, auto, killed", "left out, KIP-848", "one", "three, KIP-848, killed"],
)
def test_a_rolling_update_keeps_the_promise_and_the_shards(deploy, old_environment, shards, protocol, model, is_killed):
    deployment = deploy(
        **faults.sections(
            name=f"upgrade-{uuid.uuid4().hex[:8]}",
            late=True,
            protocol=protocol,
            shards=shards,
            model=model | {"shards": shards},
            late_labels={"window": f"{WINDOW_S}s", "default": "ok"},
            checkpoint={"interval": "1h"},
        )
    )
    count = shards or faults.PARTITIONS
    # The first makes the topics, as that release did.
    old = [compiled(deployment.start_worker(OLD, old_environment)) for _ in range(2)]
    with Load(deployment, rate=500, classes=("ok", "fraud")) as load:
        old[0].wait_until(lambda: sum(own.metric("learned_total") for own in old), "windows closing", 120)
        new = [standing_by(deployment.start_worker())]
        assert old[0].stop() == 0
        new.append(standing_by(deployment.start_worker()))
        faults.wait_for_progress(deployment)
        assert old[1].metric("partitions") == count
        if is_killed:
            cluster = Cluster(deployment.config)
            with closing(Reader(cluster)) as reader:
                assert StateTopic(cluster, reader).latest(0, None).journal
            old[1].kill()
        else:
            assert old[1].stop() == 0
        faults.wait_for_progress(deployment)
        new.append(compiled(deployment.start_worker()))
        assert "standing by" not in new[-1].output()

        # A pod of the earlier release that starts once more gets no shard that it can read.
        straggler = deployment.start_worker(OLD, old_environment)
        wait_until(lambda: not straggler.running or is_ready(straggler), "its end, or its standing by", 180)
        straggler.stop()
        assert "restored a model" not in straggler.output()
        faults.wait_for_progress(deployment)

        def learned():
            return sum(worker.metric("learned_total") for worker in new)

        # Until the windows that the earlier release opened have closed.
        wanted = learned() + 500 * WINDOW_S
        new[0].wait_until(lambda: learned() > wanted, "further windows closing", 120)
    assert check_promise(deployment) > load.events > 0
    assert all(worker.running for worker in new)
    assert sum(worker.metric("partitions") for worker in new) == count
    assert not any("starting a new model" in worker.output() for worker in new)
    assert {prediction["prediction"] for prediction in deployment.predictions()} - {None} == {"ok", "fraud"}
