"""`status` beside a worker's first start, which is when a new user first runs it."""

import pytest

from streamlearn.commands.status import facts
from streamlearn.kafka.sender import Sender
from streamlearn.worker.recovery import Recovery
from tests.support.command_line import run_command
from tests.support.events import ring_events
from tests.support.worker_thread import worker_thread


@pytest.mark.parametrize(
    ("owner", "step", "has_topics", "learned"),
    [(facts, "warm_up", False, 10), (facts, "_files", False, 10), (Recovery, "stored", True, None)],
    ids=["while compiling", "after listing the topics", "after finding no snapshot"],
)
def test_a_first_commit_during_status_is_not_taken_for_lost_state(
    deploy, monkeypatch, owner, step, has_topics, learned
):
    deployment, original = deploy(), getattr(owner, step)
    # As `produce` does, this creates the events topic alone.
    with Sender(deployment.config):
        pass
    if has_topics:
        deployment.create_topics()

    def then_a_worker_runs(*arguments, **options):
        result = original(*arguments, **options)
        deployment.send(ring_events(10))
        with worker_thread(deployment.config) as wait_for:
            wait_for("learned_total", 10)
        return result

    monkeypatch.setattr(owner, step, then_a_worker_runs)
    (shard,) = run_command("status", "--json", "--config", deployment.config_path).json()["shards"]
    assert (shard["error"], shard["learned"]) == (None, learned)
