"""The monitor, live: in the metrics, the log, the alert, `status`, `check` and `serve`."""

import logging
import uuid

import pytest
import yaml

from streamlearn.observe.metrics import PartitionMetrics
from streamlearn.worker.monitoring import review
from tests.failures.checker import wait_until_consumed
from tests.support.chart import CHART
from tests.support.command_line import run_command
from tests.support.monitored import monitored, run, shop
from tests.support.prometheus import Prometheus

ALERT = "StreamlearnFieldShifted"


def without_x(events, city=None):
    return [
        event | {"features": {"city": event["features"]["city"]}}
        if city in (None, event["features"]["city"])
        else event
        for event in events
    ]


def test_a_shift_and_a_verdict_are_logged_once_and_the_shifts_series_goes_when_it_ends(caplog):
    caplog.set_level(logging.INFO, "streamlearn")
    events = shop(7000)
    shard = run(monitored(learner="auto"), events[:4000])
    series, shifted = PartitionMetrics(shard.report()), []
    for at, part in enumerate((without_x(events[4000:4500]), without_x(events[4500:5000]), events[5000:])):
        review(0, run(shard, part), series, 1000 * at)
        shifted.append(("field_shift", "x", "") in series.monitored)
    assert shifted == [True, True, False]
    assert series.monitored["field_events", "x"] == 6000
    shift, verdict = caplog.messages
    assert "The field 'x' changed, from about event 3,968 until now: it was missing" in shift
    assert "streamlearn is ahead" in verdict
    review(0, shard, PartitionMetrics(shard.report()), 0)
    assert caplog.messages[2:] == [caplog.messages[-1]]
    assert "ahead" in caplog.messages[-1]


def test_two_shards_add_up_through_a_kill_and_a_fault_in_one_city_fires_the_alert(deploy, tmp_path):
    deployment = deploy(
        topics={"partitions": 2},
        model={"task": "binary", "shards": 2},
        records={"events": {"compare": "theirs"}},
        quality={"segments": ["city"]},
        kafka={"session.timeout.ms": 2000, "heartbeat.interval.ms": 200},
    )
    events = [event | {"id": str(event["id"])} for event in shop(24_000)]
    deployment.create_topics().send(events[:20_000])
    deployment.start_worker().wait_for("predictions_total", 1).kill()
    deployment.send(without_x(events[20_000:], "Cairo"))
    worker = deployment.start_worker()
    wait_until_consumed(deployment)
    worker.wait_for("segment_labels", len(events))

    rules = yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())["groups"][0]["rules"]
    rules = [rule | {"for": "0s"} for rule in rules if rule["alert"] == ALERT]
    (tmp_path / "rule.yaml").write_text(yaml.safe_dump({"groups": [{"name": "streamlearn", "rules": rules}]}))
    with Prometheus(tmp_path, [worker.url], tmp_path / "rule.yaml") as prometheus:
        prometheus.wait_for('ALERTS{alertstate="firing"}')
        assert [(a["labels"]["field"], a["labels"]["segment"]) for a in prometheus.firing()] == [("x", "city=Cairo")]
    assert "The field 'x' changed where 'city' is 'Cairo'" in worker.output()

    status = run_command("status", "--json", "--config", deployment.config_path).json()
    comparison = status["comparison"]
    assert (comparison["leader"], comparison["labels"]) == ("streamlearn", len(events) - 2)
    assert worker.metric("comparison_labels") == comparison["labels"]
    theirs = worker.metric("comparison_loss", predictor="incumbent") / worker.metric("comparison_weight")
    assert theirs == pytest.approx(comparison["theirs"])
    assert status["segments"]["city"]["Accra"]["labels"] == sum(e["features"]["city"] == "Accra" for e in events)
    assert [[shift["segment"] for shift in shard["shifts"]] for shard in status["shards"]] == [[["city", "Cairo"]]] * 2

    server = deployment.start_serve().wait_current()
    server.predict([{"features": {"x": 1}}, {"features": {"x": 1, "city": "Accra"}}, {"features": {"x": 2}}])
    assert [server.metric("serve_missing_fields_total", field=name) for name in ("x", "city")] == [0, 2]


def test_check_names_a_leak_whose_labels_are_on_another_topic_and_what_the_configuration_misses(deploy):
    labels = f"labels-{uuid.uuid4().hex}"
    deployment = deploy(
        topics={"labels": labels}, records={"events": {"compare": "old"}}, quality={"segments": ["town"]}
    )
    events = shop(800)
    for event in events:
        event["features"]["chargeback_date"] = "2024-03-01" if event["label"] else None
    deployment.send({"id": event["id"], "features": event["features"]} for event in events)
    deployment.send(({"id": event["id"], "label": event["label"]} for event in events), labels)
    printed = " ".join(run_command("check", "--config", deployment.config_path).stdout.split())
    assert "warn leaks 'chargeback_date' gives the label away" in printed
    assert "warn segments quality.segments names 'town'" in printed
    assert "warn incumbent no sampled record has a usable answer at 'old'" in printed
