"""The chart's pod, set to use the test broker, and what it must be able to do."""

import urllib.request
import uuid

import yaml

from tests.support.chart import prepare_pod, render
from tests.support.deployment import PAPER_MODEL, Deployment
from tests.support.events import ring_events, unbroken_run
from tests.support.servers import free_port


def rendered_pod(broker, directory):
    """The worker starts only if both Secrets reach it, one as variables and one as files."""
    kafka = {"bootstrap.servers": "${BROKER}", "client.id": "${file:/etc/streamlearn-secrets/client}"}
    values = {
        "config": {"kafka": kafka, "model": PAPER_MODEL, "metrics": {"host": "127.0.0.1", "port": free_port()}},
        "existingSecret": "variables",
        "mountedSecret": "files",
    }
    secrets = {"variables": {"BROKER": broker.address}, "files": {"client": "pod"}}
    return prepare_pod(render(values, release=f"pod-{uuid.uuid4().hex[:8]}"), directory, secrets)


def exercise_pod(pod, worker, broker):
    """Passes each probe, predicts, and stops cleanly within the grace period, leaving a checkpoint."""
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        worker.wait_until(lambda probe=probe: _passes(pod.probe_url(probe)), f"the {probe} passing", timeout_s=300)
    name = yaml.safe_load((pod.mounts["/etc/streamlearn"].folder / "config.yaml").read_text())["name"]
    topics, events = Deployment(broker.address, worker.log.parent, name=name), ring_events(500)
    topics.send(events)
    served = [record["prediction"] for record in topics.predictions(len(events))]
    assert served == [record["prediction"] for record in unbroken_run(topics.config.shard_settings, events)]
    assert worker.stop(pod.spec["terminationGracePeriodSeconds"]) == 0, worker.output()
    assert list(pod.mounts["/var/lib/streamlearn"].folder.rglob("*.ckpt"))


def _passes(url):
    try:
        with urllib.request.urlopen(url, timeout=5):
            return True
    except OSError:
        return False
