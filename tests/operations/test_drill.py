"""The drill of docs/operations.md, with real Kafka, a real Prometheus on the shipped rules, and the chart's values."""

import urllib.request
from datetime import UTC, datetime

import numpy as np
import pytest
import yaml

from tests.support.chart import CHART, only, render
from tests.support.command_line import run_command
from tests.support.events import ring_events
from tests.support.prometheus import Prometheus

DELAY = 50


@pytest.mark.slow
def test_a_spell_of_inverted_labels_is_noticed_and_undone(deploy, tmp_path):
    deployment = deploy(
        model={"task": "binary", "shards": 1},
        late_labels={"enabled": True},
        checkpoint={"dir": str(tmp_path / "checkpoints"), "interval": "300ms", "keep": 100},
    )
    events = ring_events(9000)

    def send(start, stop, *, inverted=False):
        """Each label comes DELAY events after its own."""
        for at in range(start, stop):
            yield {"id": events[at]["id"], "features": events[at]["features"]}
            if at >= DELAY:
                yield {"id": events[at - DELAY]["id"], "label": events[at - DELAY]["label"] ^ inverted}

    def status():
        (shard,) = run_command("status", "--json", "--config", deployment.config_path).json()["shards"]
        return shard

    old = deployment.start_worker()
    deployment.send(send(0, 3000))
    old.wait_for("learned_total", 3000 - DELAY)
    old.wait_until(lambda: old.series("checkpoint_age_seconds") == [0] and old.checkpoints(), "a checkpoint")
    server = deployment.start_serve()
    with Prometheus(tmp_path, [old.url], rules=CHART / "files" / "alerts.yaml") as prometheus:
        prometheus.wait_for("streamlearn_drift_alarms_total == 0")
        assert not prometheus.firing()
        went_wrong = datetime.now(UTC)
        deployment.send(send(3000, 6000, inverted=True))
        (alert,) = prometheus.wait_until(prometheus.firing, "an alert")
        assert (alert["labels"]["alertname"], alert["labels"]["model"]) == ("StreamlearnDrift", deployment.name)
        with urllib.request.urlopen(alert["annotations"]["runbook_url"], timeout=60) as runbook:
            assert b"start_from" in runbook.read()

    # The feed is mended, but the model has learned the opposite of the truth.
    old.wait_for("learned_total", 6000 - DELAY)
    before = status()
    assert (before["waiting_events"], before["lag"], bool(before["owner"])) == (
        DELAY,
        {deployment.topics.events: 0},
        True,
    )
    good = next(own["location"] for own in before["checkpoints"] if datetime.fromisoformat(own["created"]) < went_wrong)
    assert good in run_command("status", "--config", deployment.config_path).stdout
    assert server.wait_current().predict([{"features": {"x": 3, "y": 0}}])[0]["prediction"] == 0

    # What `helm upgrade --set config.model.start_from=...` does: a new pod starts, and then the old one stops.
    manifests = render({"config": {"model": deployment.sections["model"] | {"start_from": good}}})
    model = yaml.safe_load(only("ConfigMap", manifests)["data"]["config.yaml"])["model"]
    assert run_command("check", "--config", deployment.write_config(model=model)).status == 0
    new = deployment.start_worker(model=model).wait_ready()
    assert old.stop() == 0
    new.wait_for("generation", 1)
    deployment.send(send(6000, 9000))
    new.wait_for("learned_total", 3000)

    predictions = deployment.predictions(9000)
    assert [(p["id"], p["generation"]) for p in predictions] == [(str(at), int(at >= 6000)) for at in range(9000)]
    mistakes = np.array([p["prediction"] != event["label"] for p, event in zip(predictions, events, strict=True)])
    # From the very first events on, which no relearning could do.
    assert mistakes[5500:6000].mean() > 0.8
    assert max(mistakes[2500:3000].mean(), mistakes[6000:6200].mean(), mistakes[6000:].mean()) < 0.1
    after = status()
    assert (after["learned"], after["waiting_events"], after["waiting_labels"]) == (6000 - DELAY, DELAY, 0)
    assert after["score"]["model"] < 0.5 * after["score"]["baseline"]
    (answer,) = server.wait_current().predict([{"features": {"x": 3, "y": 0}}])
    assert (answer["prediction"], answer["generation"]) == (1, 1)
    assert not deployment.dead_letters()
