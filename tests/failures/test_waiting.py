"""A worker that can't go on says what it waits for, also when no connection fails."""

import signal

import pytest

from tests.support.broker import Broker
from tests.support.deployment import Deployment
from tests.support.events import ring_events


@pytest.fixture
def broker_without_transactions(kafka_runtime, tmp_path):
    with Broker(tmp_path / "broker", properties={"transaction.state.log.replication.factor": 3}) as own:
        yield own


def test_a_missing_transaction_coordinator_is_named(broker_without_transactions, tmp_path):
    with Deployment(broker_without_transactions.address, tmp_path) as deployment:
        worker = deployment.start_worker()
        worker.wait_until(lambda: "waiting for a transaction coordinator" in worker.output(), "the warning", 120)
        assert (worker.get("/healthz")[0], worker.get("/readyz")[0]) == (200, 503)
        assert worker.stop() == 0


def test_a_rebalance_that_does_not_end_is_named(deploy):
    deployment = deploy(kafka={"session.timeout.ms": 180_000})
    frozen = deployment.start_worker().wait_ready()
    frozen.process.send_signal(signal.SIGSTOP)
    worker = deployment.start_worker()
    worker.wait_until(lambda: f"waiting for group {deployment.name} to assign" in worker.output(), "the warning", 120)
    frozen.process.send_signal(signal.SIGCONT)
    worker.wait_ready()
    deployment.send(ring_events(10))
    assert len(deployment.predictions(10)) == 10
